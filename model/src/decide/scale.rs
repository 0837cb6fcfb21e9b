//! How many pods a Component's workload should ask for.

#[allow(deprecated)]
pub use crate::compat::Wish;
use crate::{
    Kind, Plan, ResolvedComponent,
    observed::{Query, State, WorkloadStatus},
    template::storage::single_node,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scale {
    pub replicas: i32,
    /// While the Stack is disabled, the replicas to restore when it is enabled again.
    pub resume: Option<i32>,
}

/// What the Component, its Stack and its volumes require of the number of replicas.
#[derive(Clone, Copy, Debug, Default)]
pub struct DesiredReplicas {
    /// `None` leaves the replicas to an autoscaler or a person.
    pub replicas: Option<i32>,
    pub disabled: bool,
    pub single_writer: bool,
}

impl DesiredReplicas {
    /// Without a plan, `spec.replicas` is ignored. Disabling the Stack still counts, and so do the
    /// volumes of the live pods.
    pub fn of(resolved: &ResolvedComponent<'_>, plan: Option<&Plan>) -> Self {
        Self {
            replicas: plan.and(resolved.component.spec.replicas),
            disabled: resolved.disabled(),
            single_writer: plan.map_or_else(|| mounts_single_node(resolved), |plan| plan.single_writer),
        }
    }
}

fn mounts_single_node(resolved: &ResolvedComponent<'_>) -> bool {
    let mut pods = resolved.observed.pods(&Query::Pods(resolved.id.clone()));
    // Each pod of a StatefulSet has a claim of its own.
    pods.retain(|(_, pod)| pod.workload_kind() != Some(Kind::StatefulSet));
    pods.iter().filter_map(|(_, pod)| pod.ours.as_ref()).flat_map(|pod| &pod.claims).any(|name| {
        let claim =
            resolved.observed.child(&resolved.id, &Kind::PersistentVolumeClaim.id(&resolved.id.namespace, name));
        claim.is_some_and(|claim| matches!(&claim.state, State::Claim(claim) if single_node(&claim.access_modes)))
    })
}

impl Scale {
    pub fn of(workload: &WorkloadStatus) -> Self {
        Self { replicas: workload.wanted, resume: workload.resume }
    }

    /// Returns the scale that the workload should have. `present` is `None` before the workload exists.
    pub fn wanted(desired: DesiredReplicas, present: Option<Self>) -> Self {
        // `kubectl rollout undo` brings back old annotations, so `resume` counts only while the workload is stopped.
        let size = match (desired.replicas, present) {
            (Some(replicas), _) => replicas,
            (None, None) => 1,
            (None, Some(Self { replicas, resume: Some(size) })) if desired.disabled || replicas == 0 => size,
            (None, Some(present)) => present.replicas,
        };
        let size = if desired.single_writer { size.min(1) } else { size };
        if desired.disabled { Self { replicas: 0, resume: Some(size) } } else { Self { replicas: size, resume: None } }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_is_kept_through_a_pause_and_never_reset() {
        let running = |replicas| Scale { replicas, resume: None };
        let paused = |size| Scale { replicas: 0, resume: Some(size) };
        let (free, disabled) =
            (DesiredReplicas::default(), DesiredReplicas { disabled: true, ..DesiredReplicas::default() });
        let table = [
            (free, None, running(1)),
            (free, Some(running(5)), running(5)),
            (free, Some(running(0)), running(0)),
            (DesiredReplicas { replicas: Some(2), ..free }, Some(running(5)), running(2)),
            (DesiredReplicas { single_writer: true, ..free }, Some(running(5)), running(1)),
            (disabled, None, paused(1)),
            (disabled, Some(running(5)), paused(5)),
            (disabled, Some(Scale { replicas: 2, resume: Some(5) }), paused(5)),
            (free, Some(paused(5)), running(5)),
            (free, Some(Scale { replicas: 6, resume: Some(2) }), running(6)),
            (DesiredReplicas { replicas: Some(3), ..free }, Some(paused(5)), running(3)),
        ];
        for (desired, present, expected) in table {
            assert_eq!(Scale::wanted(desired, present), expected, "{desired:?} {present:?}");
        }
    }
}
