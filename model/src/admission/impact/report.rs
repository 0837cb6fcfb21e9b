//! Wording an edit's impact as a denial or as warnings.

use super::{Edit, Impact, cannot_be_relaxed};
use crate::{
    Cause, Id, Kind, Path, Problem, Problems,
    admission::{RELAX, service_account},
    wording::{NAMED, count, some_of},
};

impl Edit {
    /// Turns the impact into a denial, or else into warnings.
    pub fn report(&self, impact: &Impact) -> Problems {
        let mut problems = Problems::default();
        let (refused, waved): (Vec<_>, Vec<_>) = impact.broken.iter().partition(|(_, why)| self.is_refused_for(why));
        if !refused.is_empty() {
            let how = if refused.iter().any(|(_, why)| cannot_be_relaxed(*why)) {
                "stackgate.dev/admission: warn does not relax immutability, storage or name conflicts".to_owned()
            } else {
                format!("mend them first, or if they change in the same commit, {RELAX}")
            };
            self.name(&refused, Cause::Invalid, "would break", &how, &mut problems);
            // The edit is denied, so warnings about its other effects would be misleading.
            return problems;
        }
        let warnings = [
            (impact.at_risk.iter().collect(), "puts at risk the data of", "back up what is needed first"),
            (waved, "will break", "they keep their last good children until mended"),
            (impact.waiting.iter().collect(), "will hold up", "they keep their last good children meanwhile"),
            (impact.unfit.iter().collect(), "does not fit", "they do not work without it either"),
        ];
        for (hit, verb, how) in warnings.iter().filter(|(hit, ..)| !hit.is_empty()) {
            self.name(hit, Cause::Notice, verb, how, &mut problems);
        }
        if !impact.shrinking.is_empty() {
            let each = impact.shrinking.iter().map(|(id, [now, then])| format!("{} ({now} to {then})", id.qualified()));
            let those = count(impact.shrinking.len(), "Component");
            problems.notice(Path::default(), format!("{those} will run fewer pods: {}", some_of(each, ", ")));
        }
        if !impact.running_jobs.is_empty() {
            let names = some_of(impact.running_jobs.iter().map(Id::qualified), ", ");
            let those = count(impact.running_jobs.len(), "Component");
            problems.notice(Path::default(), format!("{those} will run a Job or hook: {names}"));
        }
        if !impact.restarting.is_empty() {
            let names = some_of(impact.restarting.iter().map(Id::qualified), ", ");
            problems.notice(
                Path::default(),
                format!("{} will restart: {names}", count(impact.restarting.len(), "Component")),
            );
        }
        impact.rollout.warn(&mut problems);
        if !impact.keeping_identity.is_empty() {
            problems.notice(Path::default(), service_account::warning(&impact.keeping_identity));
        }
        problems
    }

    fn name(&self, hit: &[(&Id, &Vec<Problem>)], cause: Cause, verb: &str, how: &str, problems: &mut Problems) {
        let rest = hit.len().saturating_sub(NAMED);
        let rest =
            if rest > 0 { format!(" (the first {NAMED} are named, and {rest} more are not)") } else { String::new() };
        problems.add(
            cause,
            "spec",
            format!(
                "this {} {verb} {}{rest}; {how}",
                self.id.kind,
                count(hit.len(), hit.first().map_or(Kind::Component, |(id, _)| id.kind).name())
            ),
        );
        for (id, why) in hit.iter().take(NAMED) {
            let reasons = some_of(why.iter(), "; ");
            problems.add(cause, self.field_behind(why), format!("{verb} {}: {reasons}", id.qualified()));
        }
    }

    /// The edited object's field that a Component's problem comes from, as far as that can be told.
    fn field_behind(&self, why: &[Problem]) -> Path {
        let (Kind::Template, Some(Problem { path, cause, .. })) = (self.id.kind, why.first()) else {
            return Path::new("spec");
        };
        let under = |field| path.starts_with(&Path::new(field));
        let first = |steps| path.steps().iter().take(steps).cloned().collect();
        match cause {
            Cause::Forbidden if under("spec.templateRevision") => Path::new("spec.rollout.minRevision"),
            Cause::Forbidden if under("spec.template") => Path::new("spec.namespaceSelector"),
            Cause::Forbidden => Path::new("spec.runtime.expose"),
            Cause::Storage if under("spec.template") => Path::new("spec.replaces"),
            Cause::Storage if under("spec.replicas") => Path::new("spec.storage"),
            _ if under("spec.monitors") => first(4),
            _ if under("spec.variables") => first(3),
            _ if under("spec.config") || under("spec.storage") || under("spec.keys") => first(2),
            _ => Path::new("spec"),
        }
    }
}
