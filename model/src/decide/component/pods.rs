//! The writes to a Component's workload: creating, updating and sizing it, and freeing it of a stuck pod.

use std::sync::Arc;

use serde_json::json;

use super::{
    Action, Purpose,
    converge::Pass,
    cron,
    runs::{self, RunState, Way},
};
use crate::{
    Kind, ResolvedComponent,
    decide::{
        children::Digests,
        readiness,
        reload::Reload,
        scale::{DesiredReplicas, Scale},
    },
    labels,
    observed::{LiveChild, Pod, Query},
    plan::{Child, Reference},
    workload::{self, WorkloadStatus},
};

/// Returns the actions that the planned workload needs, in order.
pub(super) fn steps(pass: &Pass<'_>, child: &Child, existing: Option<&Arc<LiveChild>>) -> Vec<Action> {
    if child.id.kind == Kind::Job {
        return run_job(pass, child);
    }
    match existing {
        Some(existing) => update(pass, child, existing),
        None => match make_way(pass, child) {
            Way::Blocked(deletions) => deletions,
            Way::Clear => {
                vec![Action::Apply { manifest: Box::new(pass.manifest(child)), existing: None, if_pods_roll: None }]
            }
        },
    }
}

/// A Job cannot be changed, so it is deleted and made again for each run.
fn run_job(pass: &Pass<'_>, job: &Child) -> Vec<Action> {
    let resolved = pass.resolved;
    if resolved.disabled() || runs::state(job, resolved) != RunState::Due {
        return resize_only(resolved);
    }
    match (make_way(pass, job), runs::way_for(job, pass.plan, resolved)) {
        (Way::Blocked(deletions), _) | (_, Way::Blocked(deletions)) => deletions,
        (Way::Clear, Way::Clear) => Vec::from_iter(runs::start(pass.manifest(job), resolved)),
    }
}

/// Says whether a new workload can be created. It waits for its dependencies, and for whatever cannot run beside it.
fn make_way(pass: &Pass<'_>, child: &Child) -> Way {
    let resolved = pass.resolved;
    if !readiness::awaited(resolved).is_empty() {
        return Way::Blocked(Vec::new());
    }
    let mut earlier = resolved.observed.workloads(&resolved.id);
    earlier.retain(|old| old.id.kind != child.id.kind && !pass.plan.can_run_beside(old.id.kind));
    if !earlier.is_empty() {
        earlier.retain(|old| !old.terminating && !old.is_unrecorded());
        return Way::Blocked(earlier.into_iter().map(Action::Delete).collect());
    }
    if pass.plan.single_writer && has_other_writers(pass) {
        let left_behind = pass.inputs.replica_sets.iter().filter(|(_, owner)| owner.is_some());
        let deletions = left_behind.map(|(name, _)| Action::delete_replica_set(&resolved.id, name.clone()));
        return Way::Blocked(deletions.collect());
    }
    Way::Clear
}

/// Whether pods of a deleted workload may still write to the volume. Those of an orphaned ReplicaSet do not count,
/// because the new workload adopts it.
fn has_other_writers(pass: &Pass<'_>) -> bool {
    let pods = pass.resolved.observed.pods(&Query::Pods(pass.resolved.id.clone()));
    pods.iter().any(|(_, pod)| {
        let owner = pod.ours.as_ref().and_then(|ours| pass.inputs.replica_sets.get(&ours.replica_set));
        let is_orphaned = owner == Some(&None);
        !pod.finished && pod.workload_kind().is_some() && (pod.terminating || !is_orphaned)
    })
}

/// Returns the actions for an existing workload. Scaling down comes before the update, and scaling up after it.
fn update(pass: &Pass<'_>, child: &Child, existing: &Arc<LiveChild>) -> Vec<Action> {
    let Some(live) = existing.workload() else { return Vec::new() };
    let manifest = pass.manifest(child);
    let mut steps = Vec::new();
    if !pass.is_current(&manifest, existing) {
        let preparation = child.object.workload().and_then(|workload| workload.prepare_update(live));
        steps.extend(preparation.map(|patch| Action::patch(existing, Purpose::PrepareUpdate, patch)));
        let mut if_pods_roll = None;
        if live.pod_category != pass.plan.category {
            if_pods_roll = Some(Box::new(manifest.clone().with_pod_category(pass.plan.category.as_deref())));
        }
        steps.push(Action::Apply { manifest: Box::new(manifest), existing: Some(existing.clone()), if_pods_roll });
    } else if child.id.kind == Kind::CronJob {
        steps = cron::steps(&manifest, existing, pass.resolved);
    } else {
        steps.extend(replace_stuck_pod(pass.resolved, live));
        steps.extend(delete_missed_replica_sets(pass, existing));
    }
    let desired = DesiredReplicas::of(pass.resolved, Some(pass.plan));
    if let Some(resize) = resize(existing, desired) {
        let fewer = Scale::wanted(desired, Some(Scale::of(live))).replicas < live.wanted;
        let shrinks = desired.disabled || (fewer && existing.id.kind.has_replicas());
        steps.insert(if shrinks { 0 } else { steps.len() }, resize);
    }
    steps
}

/// Kubernetes' garbage collector misses a Deployment that is deleted and created again while its watch is down. The old
/// Deployment's pods would then stay behind the Service for good, on their old version.
fn delete_missed_replica_sets(pass: &Pass<'_>, deployment: &LiveChild) -> Vec<Action> {
    let mut deletions = Vec::new();
    for (name, owner) in &pass.inputs.replica_sets {
        let Some(owner) = owner else { continue };
        if owner.kind == Kind::Deployment.name() && *owner.name == *deployment.id.name && owner.uid != deployment.uid {
            deletions.push(Action::delete_replica_set(&pass.resolved.id, name.clone()));
        }
    }
    deletions
}

/// A StatefulSet waits for ever for a pod that never becomes Ready, even after the edit that mends it. So such a pod is
/// deleted: one at a time, and only if the strategy would update it.
fn replace_stuck_pod(resolved: &ResolvedComponent<'_>, live: &WorkloadStatus) -> Option<Action> {
    let set = live.stateful_set.as_ref()?;
    let mut pods = resolved.observed.pods(&Query::Pods(resolved.id.clone()));
    pods.retain(|(_, pod)| pod.workload_kind() == Some(Kind::StatefulSet));
    if !live.current || pods.iter().any(|(_, pod)| pod.terminating) {
        return None;
    }
    let is_stuck_on_an_old_revision = |pod: &Pod| {
        let revision = pod.labels.get("controller-revision-hash").unwrap_or_default();
        // After a first install that failed, the broken revision is also the current one.
        let nothing_works = live.ready == 0 && pod.ours.as_ref().is_some_and(|ours| ours.stuck.is_some());
        !pod.ready && revision != set.update_revision && (revision != set.current_revision || nothing_works)
    };
    let ordinal = |name: &str| name.rsplit_once('-')?.1.parse::<i32>().ok();
    let (id, pod) = pods.iter().find(|(id, pod)| {
        ordinal(&id.name).is_some_and(|ordinal| ordinal >= live.may_stay_old) && is_stuck_on_an_old_revision(pod)
    })?;
    Some(Action::DeletePod { id: id.clone(), uid: pod.ours.as_ref()?.uid.clone() })
}

fn resize(existing: &Arc<LiveChild>, desired: DesiredReplicas) -> Option<Action> {
    let live = existing.workload()?;
    if existing.terminating {
        return None;
    }
    let present = Scale::of(live);
    let wanted = Scale::wanted(desired, Some(present));
    let annotations = json!({labels::RESUME_REPLICAS: wanted.resume.map(|size| size.to_string())});
    if existing.id.kind.has_replicas() {
        let patch = json!({"metadata": {"annotations": annotations}, "spec": {"replicas": wanted.replicas}});
        return (wanted != present).then(|| Action::patch(existing, Purpose::Scale, patch));
    }
    // The annotation shows that Stackgate stopped the workload. A CronJob that a person has suspended stays suspended.
    let is_right = if desired.disabled { live.stopped } else { live.resume.is_none() };
    if is_right {
        return None;
    }
    let mut patch = workload::stop(existing.id.kind, desired.disabled)?;
    patch["metadata"]["annotations"] = annotations;
    Some(Action::patch(existing, Purpose::Stop, patch))
}

/// Scales the old pods to the planned replicas while a change is held back, as far as their own volumes allow.
pub(super) fn resize_held(pass: &Pass<'_>) -> Vec<Action> {
    let mut desired = DesiredReplicas::of(pass.resolved, Some(pass.plan));
    desired.single_writer |= DesiredReplicas::of(pass.resolved, None).single_writer;
    Vec::from_iter(pass.resolved.workload().and_then(|existing| resize(&existing, desired)))
}

/// Scales a workload whose plan cannot be applied: a disabled Stack still stops it, and a single-node volume still
/// limits it to one pod.
pub(super) fn resize_only(resolved: &ResolvedComponent<'_>) -> Vec<Action> {
    let existing = resolved.workload();
    Vec::from_iter(existing.and_then(|existing| resize(&existing, DesiredReplicas::of(resolved, None))))
}

/// Returns the actions for a Component without a plan. Its children stay as they are, but its pods are still scaled,
/// and restarted when a ConfigMap or Secret that they read changes.
pub(super) fn keep_last_good(resolved: &ResolvedComponent<'_>, digests: &Digests<'_>) -> Vec<Action> {
    let resize = resize_only(resolved);
    if !resize.is_empty() {
        return resize;
    }
    Vec::from_iter(resolved.workload().and_then(|existing| reload(&existing, digests)))
}

fn reload(existing: &Arc<LiveChild>, digests: &Digests<'_>) -> Option<Action> {
    let live = existing.workload()?;
    // Only the plan knows which sources are optional. So all count as required, and deleting one restarts no pods.
    let required = |id| Reference { id, optional: false };
    let references: Vec<Reference> = live.sources.ids(&existing.id.namespace).map(required).collect();
    let sources: Vec<_> = references.iter().map(|source| (source, digests.sources.get(&source.id).cloned())).collect();
    let reload = Reload::of(&sources, Some(live));
    if reload.hash == live.reload_hash || existing.terminating {
        return None;
    }
    let patch = json!({
        "metadata": {"annotations": {labels::RELOAD_SOURCES: reload.sources}},
        "spec": {"template": {"metadata": {"annotations": {labels::RELOAD_HASH: reload.hash}}}},
    });
    Some(Action::patch(existing, Purpose::Reload, patch))
}
