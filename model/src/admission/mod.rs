//! Whether an object may be stored. The webhook and `stackgate check` both ask here.

mod component;
mod config_digest;
mod dry_runs;
mod impact;
mod plans;
mod preflight;
mod releases;
pub mod rights;
mod service_account;
mod stack;
mod template;
#[cfg(test)]
mod tests;

pub use component::relax;
pub use config_digest::check as check_config_digest;
pub use impact::{Edit, Impact};
use k8s_openapi::api::apps::v1::Deployment;
pub use plans::{Plans, Worlds};
pub use preflight::{Refusal, preflight_deployment};
pub use releases::ReleaseImpact;
pub use stack::{check as check_stack, check_versions};

#[allow(deprecated)]
pub use crate::compat::trial;
use crate::{
    CachedObject, Cause, CompiledTemplate, Id, Observed, Path, Problem, Problems,
    api::{Stored, WorkloadMonitor},
    checks, labels, monitors,
    observed::State,
};

/// All that can be said of an object without asking the API server, and what is left to ask it.
#[derive(Debug, Default)]
pub struct Judgement {
    pub problems: Problems,
    /// What the requester must be allowed to do by hand.
    pub access: Vec<Access>,
    /// The Deployment that preflight tries, if it is new or changed.
    pub preflight: Option<Box<Deployment>>,
    /// For a Component that can be planned: what the checks and preflight go on with.
    pub plans: Option<Plans>,
    /// Whether it needs the name of a resource, which others may have taken without the cache knowing.
    pub needs_unwatched_name: bool,
}

/// One SubjectAccessReview.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Access {
    /// Any one of them will do.
    pub verbs: &'static [&'static str],
    /// With an empty name: any object of the kind.
    pub target: Id,
    /// The field that needs it.
    pub path: Path,
    /// What the field would let the requester do, and the fix.
    pub because: String,
}

/// Judges `new`, which replaces `old` or else is created. Impact is judged apart, with [`Edit`].
pub fn judge(new: &CachedObject, old: Option<&CachedObject>, observed: &dyn Observed) -> Judgement {
    let only = |problems| Judgement { problems, ..Judgement::default() };
    match new {
        CachedObject::Component(new) => match old {
            Some(CachedObject::Component(old)) => component::judge(new, Some(old), observed),
            _ => component::judge(new, None, observed),
        },
        CachedObject::Template(compiled) => {
            let mut problems = judge_template(compiled, observed);
            let earlier = if let Some(CachedObject::Template(old)) = old { Some(&**old) } else { None };
            problems.extend(checks::check_template(compiled, earlier));
            only(problems)
        }
        CachedObject::Stack(stack) => stack::judge(stack, old, observed),
        CachedObject::Revision(revision) => only(template::check_revision(revision, old)),
        CachedObject::VersionSet(set) => {
            only(stack::check_versions(set).into_iter().chain(checks::check_version_set(set, observed)).collect())
        }
        CachedObject::ConfigDigest(digest) => only(config_digest::judge(digest, observed)),
        CachedObject::Child(child) if let State::Monitor(monitor) = &child.state => only(check_monitor(monitor)),
        _ => Judgement::default(),
    }
}

/// Why an object does not decode, if the cause is one that its CRD's schema refuses too: a wrong type, a value that is
/// not among an enum's, or a missing field. The schema takes anything for a field that may be a template.
pub fn schema_violation(object: &CachedObject) -> Option<&Problem> {
    let unreadable = match object {
        CachedObject::Template(compiled) => compiled.template.unreadable(),
        CachedObject::Component(component) => component.unreadable(),
        CachedObject::Stack(stack) => stack.unreadable(),
        CachedObject::VersionSet(set) => set.unreadable(),
        CachedObject::ConfigDigest(digest) => digest.unreadable(),
        CachedObject::Child(child) => child.monitor()?.unreadable(),
        _ => None,
    }?;
    let causes = ["invalid type", "invalid value", "has the wrong type", "unknown variant", "missing field"];
    causes.iter().any(|cause| unreadable.message.starts_with(cause)).then_some(unreadable)
}

/// Whether the object asks for warnings in place of the denials that `stackgate.dev/admission: warn` relaxes.
fn relaxed(object: &impl Stored) -> bool {
    object.annotation(labels::ADMISSION) == Some("warn")
}

const RELAX: &str = "annotate it with stackgate.dev/admission: warn";

/// What another Template's change in the same commit could cure is relaxed. The Template's own faults never are.
fn judge_template(compiled: &CompiledTemplate, observed: &dyn Observed) -> Problems {
    let relax = |problem: Problem| {
        if relaxed(&compiled.template) && problem.cause.refuses() && !compiled.problems.contains(&problem) {
            return Problem { cause: Cause::Waiting, ..problem };
        }
        problem
    };
    template::check(compiled, observed).into_iter().map(relax).collect()
}

pub fn check_monitor(monitor: &WorkloadMonitor) -> Problems {
    monitors::check(monitor)
}
