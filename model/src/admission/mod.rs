//! Whether an object may be stored. The webhook and `stackgate check` both ask here.

mod component;
mod config_digest;
mod dry_runs;
mod impact;
mod preflight;
mod releases;
mod service_account;
mod stack;
mod template;
#[cfg(test)]
mod tests;

pub use component::relax;
pub use config_digest::check as check_config_digest;
pub use impact::{Edit, Impact};
use k8s_openapi::api::apps::v1::Deployment;
pub use preflight::trial;
pub use releases::ReleaseImpact;
pub use stack::{check as check_stack, check_versions};

use crate::{
    Blueprint, Cause, Fact, Id, Observed, Path, Plan, Problem, Problems,
    api::{Stored, WorkloadMonitor},
    labels,
    observed::State,
};

/// All that can be said of an object without asking the API server, and what is left to ask it.
#[derive(Debug, Default)]
pub struct Judgement {
    pub problems: Problems,
    /// What the requester must be allowed to do by hand.
    pub access: Vec<Access>,
    /// The Deployment to try as a dry run, if it is new or changed.
    pub preflight: Option<Box<Deployment>>,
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
pub fn judge(new: &Fact, old: Option<&Fact>, observed: &dyn Observed) -> Judgement {
    let only = |problems| Judgement { problems, ..Judgement::default() };
    match new {
        Fact::Component(new) => match old {
            Some(Fact::Component(old)) => component::judge(new, Some(old), observed),
            _ => component::judge(new, None, observed),
        },
        Fact::Template(blueprint) => only(judge_template(blueprint, observed)),
        Fact::Stack(stack) => stack::judge(stack, old, observed),
        Fact::VersionSet(set) => only(stack::check_versions(set)),
        Fact::ConfigDigest(digest) => only(config_digest::judge(digest, observed)),
        Fact::Child(child) if let State::Monitor(monitor) = &child.state => only(check_monitor(monitor)),
        _ => Judgement::default(),
    }
}

/// Why an object does not decode, if the cause is one that its CRD's schema refuses too: a wrong type, a value that is
/// not among an enum's, or a missing field. The schema takes anything for a field that may be a template.
pub fn schema_violation(object: &Fact) -> Option<&Problem> {
    let unreadable = match object {
        Fact::Template(blueprint) => blueprint.template.unreadable(),
        Fact::Component(component) => component.unreadable(),
        Fact::Stack(stack) => stack.unreadable(),
        Fact::VersionSet(set) => set.unreadable(),
        Fact::ConfigDigest(digest) => digest.unreadable(),
        Fact::Child(child) => child.monitor()?.unreadable(),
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
fn judge_template(blueprint: &Blueprint, observed: &dyn Observed) -> Problems {
    let relax = |problem: Problem| {
        if relaxed(&blueprint.template) && problem.cause.refuses() && !blueprint.problems.contains(&problem) {
            return Problem { cause: Cause::Waiting, ..problem };
        }
        problem
    };
    template::check(blueprint, observed).into_iter().map(relax).collect()
}

fn changed_deployment<'a>(plan: &'a Plan, previous: Option<&Plan>) -> Option<&'a Deployment> {
    plan.deployment().filter(|new| previous.and_then(Plan::deployment).is_none_or(|old| old.spec != new.spec))
}

pub fn check_monitor(monitor: &WorkloadMonitor) -> Problems {
    if let Some(problem) = monitor.unreadable() {
        return problem.clone().into();
    }
    let mut problems = Problems::default();
    let spec = &monitor.spec;
    if spec.selector.is_empty() {
        problems.invalid("spec.selector", "is empty and would select every pod; give the labels of the pods to count");
    }
    spec.selector.check(&Path::new("spec.selector"), &mut problems);
    for (field, count) in [("spec.replicas", spec.replicas), ("spec.minReplicas", spec.min_replicas)] {
        if let Some(count) = count.filter(|count| *count < 0) {
            problems.invalid(field, format!("is {count}; use 0 or more"));
        }
    }
    problems
}
