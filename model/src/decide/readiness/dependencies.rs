//! Whether a Component's dependencies allow it to start, and allow its pods to change.

use super::current_health;
use crate::{
    ResolvedComponent,
    api::{Phase, Reason},
    plan::plan_after,
};

/// Returns the dependencies that a new workload waits for, each with the reason. An existing workload waits for none.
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

/// Returns the Components of `rollAfter` and `inherit` that are not Ready on their present inputs, each
/// with the reason.
pub(crate) fn rolls_after(resolved: &ResolvedComponent<'_>) -> Vec<String> {
    let mut awaited = Vec::new();
    for name in resolved.rolls_after() {
        let Some(sibling) = resolved.sibling(name) else {
            awaited.push(format!("{name} (does not exist)"));
            continue;
        };
        let other = ResolvedComponent::new(&sibling, resolved.observed);
        let health = current_health(&other);
        // A disabled Component runs no hooks, so its being Ready does not show that its present inputs work.
        if health.phase != Phase::Ready || health.is(Reason::Disabled) {
            awaited.push(format!("{name} ({})", health.reason));
            continue;
        }
        // The sibling's pods may also depend on a third Component, whose generation its status does not record.
        let reported = sibling.status.as_ref().and_then(|status| status.pod_hash.clone());
        if plan_after(None, &other).ok().map(|plan| plan.pod_hash()) != reported {
            awaited.push(format!("{name} ({})", Reason::Progressing.as_str()));
        }
    }
    awaited
}
