//! Versions that do not reach their Component, and versions that its data may not survive.

use std::collections::BTreeSet;

use super::{
    Code, Planned, Policy,
    images::{repository, tag},
    policy::{Fault, check_allowed},
};
use crate::{
    Cause, Kind, Observed, Path, Problem, Problems,
    api::{Stored, VersionSet},
    observed::Query,
    wording::nearest,
};

/// A major version of at least this is a year or a build number, and says nothing about compatibility.
const LEAST_YEAR: u64 = 1000;

/// Warns of an entry whose name is a typo for an existing one. Other unknown names may be for objects that are applied
/// later.
pub(crate) fn check_version_set(set: &VersionSet, observed: &dyn Observed) -> Problems {
    let mut problems = Problems::default();
    check_allowed(set, &mut problems);
    let policy = Policy::of(set);
    let templates: BTreeSet<Box<str>> =
        observed.find(&Query::All(Kind::Template)).into_iter().map(|id| id.name).collect();
    let mut components = BTreeSet::new();
    for stack in observed.find(&Query::Referring(Kind::VersionSet.named(set.name()))) {
        components.extend(observed.find(&Query::In(Kind::Component, stack.name)).into_iter().map(|id| id.name));
    }
    let sections = [
        ("templates", Kind::Template, &set.spec.templates, &templates, ("components", &components)),
        ("components", Kind::Component, &set.spec.components, &components, ("templates", &templates)),
    ];
    for (section, kind, entries, known, (other_section, others)) in sections {
        let unknown = entries.keys().filter(|name| !known.contains(name.as_str()));
        for name in unknown.take(Problems::MOST_OF_A_CAUSE) {
            let unlisted = known.iter().map(|known| &**known).filter(|known| !entries.contains_key(*known));
            let fix = match nearest(name, unlisted) {
                Some(likely) => format!("did you mean {likely:?}?"),
                None if others.contains(name.as_str()) && !known.is_empty() => {
                    format!("it may belong under spec.{other_section}")
                }
                None => continue,
            };
            let message = format!("there is no {kind} {name:?}, so this version reaches nothing; {fix}");
            let problem = Problem::new(Cause::Notice, Path::new("spec").field(section).field(name), message);
            problems.extend(policy.apply(Code::VersionUnused, problem, true));
        }
    }
    problems
}

/// The numbers that a tag begins with, such as 17 and 2 in `v17.2-alpine`.
fn numbers(tag: &str) -> Vec<u64> {
    let version = tag.trim_start_matches('v').split(['-', '_']).next().unwrap_or_default();
    let numbers: Option<Vec<u64>> = version.split('.').map(|number| number.parse().ok()).collect();
    numbers.unwrap_or_default()
}

/// Compares the image of the first container before and after an edit, if the Component has retained data.
pub(super) fn check_change(before: Planned<'_>, after: Planned<'_>) -> Option<Fault> {
    let has_data =
        |planned: Planned<'_>| planned.plan.children.iter().any(|child| child.id.kind.is_volume() && child.retained);
    // What a Job writes, such as a dump, is not read by its next run.
    if !has_data(before) || !has_data(after) || after.plan.workload()?.id.kind.runs_to_completion() {
        return None;
    }
    let [old, new] =
        [before, after].map(|planned| planned.plan.pod_template()?.spec.as_ref()?.containers.first()?.image.as_deref());
    let (old, new) = old.zip(new).filter(|(old, new)| repository(old) == repository(new))?;
    let (old, new) = tag(old).zip(tag(new))?;
    let pairs: Vec<(u64, u64)> = numbers(old).into_iter().zip(numbers(new)).collect();
    let (code, message) = match pairs.iter().enumerate().find(|(_, (was, is))| was != is)? {
        (_, (was, is)) if is < was => (
            Code::VersionDowngrade,
            format!(
                "goes back from {old} to {new} on retained data, which an older version may not read; restore a backup of that version, or keep {old}"
            ),
        ),
        (0, (was, _)) if *was < LEAST_YEAR => (
            Code::VersionMajor,
            format!(
                "goes from {old} to {new} on retained data, which another major version may not read, or may change for good; back it up, and follow the program's upgrade guide"
            ),
        ),
        _ => return None,
    };
    let in_pod = Path::new("containers").index(0).field("image");
    let inputs = after.resolved.template.as_ref()?.runtime()?.pod.as_ref()?.spec.inputs_at(&in_pod);
    Some(Fault { code, field: Path::new("spec.runtime.pod").join(&in_pod), message, inputs: Some(inputs) })
}
