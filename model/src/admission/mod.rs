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
pub(crate) use impact::cannot_be_relaxed;
pub use impact::{Edit, Impact};
use k8s_openapi::api::apps::v1::Deployment;
pub use plans::{Plans, Worlds};
pub use preflight::{Refusal, preflight_deployment};
pub use releases::ReleaseImpact;
pub use stack::{check as check_stack, check_versions};

#[allow(deprecated)]
pub use crate::compat::{judge, trial};
use crate::{
    CachedObject, Cause, CompiledTemplate, Id, Observed, Path, Problem, Problems,
    api::{Stored, WorkloadMonitor},
    checks, labels, monitors,
    observed::State,
};

/// The result of admission as far as the cache can tell, and what the webhook still has to ask the API server.
#[derive(Debug, Default)]
pub struct Judgement {
    pub problems: Problems,
    /// What the requester must be allowed to do by hand.
    pub access: Vec<Access>,
    /// The Deployment that preflight tries, if it is new or changed. Only the deprecated `judge` fills this in.
    pub preflight: Option<Box<Deployment>>,
    /// The Component's plans, which the checks and preflight need. It is `None` unless a Component could be planned.
    pub plans: Option<Plans>,
    /// Whether a resource needs a name that someone else may have taken without the cache knowing.
    pub needs_unwatched_name: bool,
}

/// One SubjectAccessReview.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Access {
    /// The requester needs any one of these verbs.
    pub verbs: &'static [&'static str],
    /// The object to be accessed. An empty name means any object of the kind.
    pub target: Id,
    /// The field that needs this access.
    pub path: Path,
    /// What the field would let the requester do, and the fix.
    pub because: String,
}

/// Judges the creation of `new`, or the update of `old` to `new`. [`Edit`] judges the impact on other objects.
pub fn judge_object(new: &CachedObject, old: Option<&CachedObject>, observed: &dyn Observed) -> Judgement {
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

/// Checks a Template. With `stackgate.dev/admission: warn`, a problem that a change to another Template in the same
/// commit could fix only warns. The Template's own mistakes always refuse.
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
