//! Whether the Components that one depends on let it start, and let its pods change.

use super::current_health;
use crate::{
    ResolvedComponent,
    api::{Phase, Reason},
    plan::plan_after,
};

/// The dependencies that hold back the workload, each with why. Once it exists, none do.
pub fn awaited(resolved: &ResolvedComponent<'_>) -> Vec<String> {
    if resolved.workload().is_some() {
        return Vec::new();
    }
    let mut awaited = Vec::new();
    for name in resolved.depends_on() {
        let Some(sibling) = resolved.sibling(&name) else {
            awaited.push(format!("{name} (does not exist)"));
            continue;
        };
        let other = ResolvedComponent::new(&sibling, resolved.observed);
        let health = current_health(&other);
        let has_pods = sibling.status.as_ref().is_some_and(|status| status.ready_replicas > 0);
        let needs_no_pods =
            health.is(Reason::Completed) || health.is(Reason::Scheduled) || other.workload_kind().is_none();
        if health.phase != Phase::Ready || !(has_pods || needs_no_pods) {
            awaited.push(format!("{name} ({})", health.reason));
        }
    }
    awaited
}

/// The Components of `rollAfter` and `inherit` that are not Ready on their present inputs, each with why.
pub(crate) fn rolls_after(resolved: &ResolvedComponent<'_>) -> Vec<String> {
    let mut awaited = Vec::new();
    for name in resolved.rolls_after() {
        let Some(sibling) = resolved.sibling(name) else {
            awaited.push(format!("{name} (does not exist)"));
            continue;
        };
        let other = ResolvedComponent::new(&sibling, resolved.observed);
        let health = current_health(&other);
        // One that is disabled runs no hooks, so it has proved nothing of its present inputs.
        if health.phase != Phase::Ready || health.is(Reason::Disabled) {
            awaited.push(format!("{name} ({})", health.reason));
            continue;
        }
        // Its pods may also follow a third Component, whose generation its status does not name.
        let reported = sibling.status.as_ref().and_then(|status| status.pod_hash.clone());
        if plan_after(None, &other).ok().map(|plan| plan.pod_hash()) != reported {
            awaited.push(format!("{name} ({})", Reason::Progressing.as_str()));
        }
    }
    awaited
}
