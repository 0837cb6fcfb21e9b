//! Whether a ConfigDigest may be stored.

use std::collections::BTreeSet;

use crate::{
    Cause, Observed, Path, Problems,
    api::{ConfigDigest, Selector, Stored},
    syntax,
    wording::quoted,
};

/// Adds to [`check`] a warning for each source that does not exist, since a misspelt one would silently force nothing.
pub(super) fn judge(digest: &ConfigDigest, observed: &dyn Observed) -> Problems {
    let mut problems = check(digest);
    if problems.refuses() {
        return problems;
    }
    for (index, source) in digest.spec.sources.iter().map(crate::api::DigestSource::id).enumerate() {
        if observed.get(&source).is_none() {
            let message = format!("{} {} does not exist yet, and counts as absent", source.kind, source.qualified());
            problems.add(Cause::Waiting, Path::new("spec.sources").index(index), message);
        }
    }
    problems
}

pub fn check(digest: &ConfigDigest) -> Problems {
    if let Some(problem) = digest.unreadable() {
        return problem.clone().into();
    }
    let (mut problems, spec) = (Problems::default(), &digest.spec);
    if syntax::label_value(digest.name()).is_err() {
        let name = quoted(digest.name());
        problems.invalid("metadata.name", format!("{name} cannot end an annotation's key; use at most 63 characters"));
    }
    if spec.sources.is_empty() {
        problems.invalid("spec.sources", "is empty; name at least one ConfigMap or Secret");
    }
    let mut seen = BTreeSet::new();
    for (index, source) in spec.sources.iter().enumerate() {
        let at = Path::new("spec.sources").index(index);
        problems.check(at.field("namespace"), syntax::dns_label(&source.namespace));
        problems.check(at.field("name"), syntax::subdomain(&source.name));
        if !seen.insert(source) {
            problems.invalid(at, "is listed twice; remove one");
        }
    }
    if spec.targets.is_empty() {
        problems.invalid("spec.targets", "is empty; give at least one `selector`, `namespace` or `name`");
    }
    for (index, target) in spec.targets.iter().enumerate() {
        let at = Path::new("spec.targets").index(index);
        if target.selector.as_ref().is_none_or(Selector::is_empty)
            && target.namespace.is_none()
            && target.name.is_none()
        {
            problems.invalid(&at, "is empty and would force every HelmRelease; give `selector`, `namespace` or `name`");
        }
        if let Some(selector) = &target.selector {
            selector.check(&at.field("selector"), &mut problems);
        }
        problems.check(at.field("namespace"), target.namespace.as_deref().map_or(Ok(()), syntax::dns_label));
        problems.check(at.field("name"), target.name.as_deref().map_or(Ok(()), syntax::subdomain));
    }
    problems.check("spec.debounce", spec.quiet_time());
    if let Some(most) = spec.max_in_flight.filter(|most| *most < 1) {
        problems.invalid("spec.maxInFlight", format!("is {most}; use 1 or more, or leave it out for no limit"));
    }
    problems
}
