//! The writes that bring a Component's children to its plan.

use std::sync::Arc;

use serde_json::json;

use super::{Action, Inputs, KeyValue, Purpose};
use crate::{
    Plan, ResolvedComponent,
    decide::{
        children::{Digests, Manifest, obsolete},
        readiness,
        reload::Reload,
        scale::{DesiredReplicas, Scale},
    },
    labels,
    observed::{LiveChild, Query},
    plan::{Child, ChildRole, GeneratedKey, Reference},
};

/// The actions that can be decided now. Children are taken in the plan's order, and pruning comes last.
pub(super) fn to_plan(resolved: &ResolvedComponent<'_>, plan: &Plan, inputs: &Inputs<'_>) -> Vec<Action> {
    let mut actions = Vec::new();
    for child in plan.children.iter().filter(|child| resolved.observed.serves(child.id.kind)) {
        let mut steps = inputs.progress.pending(steps(child, resolved, plan, inputs)).into_iter();
        let Some(first) = steps.next() else { continue };
        actions.push(first);
        // The child's next step has to see the result of this one. So do a key's copy, and the pods that read the key.
        if steps.next().is_some() || child.role == ChildRole::Key {
            return actions;
        }
    }
    if actions.is_empty() {
        let obsolete = obsolete(&resolved.id, plan, resolved.observed);
        return inputs.progress.pending(obsolete.into_iter().map(Action::Delete).collect());
    }
    actions
}

/// All that one child needs, in order.
fn steps(child: &Child, resolved: &ResolvedComponent<'_>, plan: &Plan, inputs: &Inputs<'_>) -> Vec<Action> {
    let existing = resolved.observed.child(&resolved.id, &child.id);
    // Nothing can be done for one that is terminating until it is gone.
    if existing.as_ref().is_some_and(|existing| existing.terminating) {
        return Vec::new();
    }
    let manifest = Manifest::of(child, plan, resolved, Some(&inputs.digests));
    let is_current = |existing: &LiveChild| manifest.is_held_by(existing) || (inputs.is_rewritten)(&manifest, existing);
    let current = existing.as_deref().is_some_and(is_current);
    let key = plan.keys.iter().find(|key| key.secret == child.id || key.copy.as_ref() == Some(&child.id));
    let mut steps = match (key, child.role, &existing) {
        (Some(key), ..) => Vec::from_iter(apply_key(key, manifest, current, resolved)),
        (_, ChildRole::Workload, None) => create_workload(manifest, resolved, plan, inputs),
        (_, ChildRole::Workload, Some(existing)) => {
            let update = if current { None } else { Some(manifest) };
            update_workload(child, update, existing, resolved, plan)
        }
        _ if current => Vec::new(),
        _ => vec![Action::Apply { manifest: Box::new(manifest), existing: existing.clone(), if_pods_roll: None }],
    };
    // The label is patched by itself, since an apply could change more: a webhook may have its own say each time.
    if let Some(existing) = &existing
        && existing.category.as_deref() != plan.category.as_deref()
    {
        let patch = json!({"metadata": {"uid": existing.uid, "labels": {labels::CATEGORY: plan.category}}});
        steps.push(Action::Patch { existing: existing.clone(), purpose: Purpose::Category, patch });
    }
    steps
}

/// Whether the workload is as planned, whatever has become of the other children.
pub(super) fn has_planned_pods(resolved: &ResolvedComponent<'_>, plan: &Plan, inputs: &Inputs<'_>) -> bool {
    plan.children.iter().filter(|child| child.role == ChildRole::Workload).all(|child| {
        let manifest = Manifest::of(child, plan, resolved, Some(&inputs.digests));
        let existing = resolved.observed.child(&resolved.id, &child.id);
        existing.is_some_and(|existing| manifest.is_held_by(&existing) || (inputs.is_rewritten)(&manifest, &existing))
    })
}

/// A key has the value that its Secret has, or else its copy's. Only if neither has one is it generated.
fn apply_key(
    key: &GeneratedKey,
    manifest: Manifest,
    current: bool,
    resolved: &ResolvedComponent<'_>,
) -> Option<Action> {
    let entry = key.key.entry();
    let child = |id| resolved.observed.child(&resolved.id, id);
    let holder = [&key.secret].into_iter().chain(&key.copy).filter_map(child).find(|one| one.entry(entry).is_some());
    let existing = resolved.observed.child(&resolved.id, &manifest.id);
    if let (Some(existing), Some(holder)) = (&existing, &holder)
        && current
        && existing.entry(entry) == holder.entry(entry)
    {
        return None;
    }
    let value = holder.map_or(KeyValue::Generate, KeyValue::CopyFrom);
    Some(Action::ApplyKey { manifest: Box::new(manifest), existing, key: Box::new(key.clone()), value })
}

fn create_workload(
    manifest: Manifest,
    resolved: &ResolvedComponent<'_>,
    plan: &Plan,
    inputs: &Inputs<'_>,
) -> Vec<Action> {
    if !readiness::awaited(resolved).is_empty() {
        return Vec::new();
    }
    if plan.single_writer && has_other_writers(resolved, inputs) {
        let left_behind = inputs.replica_sets.iter().filter(|(_, has_owner)| **has_owner);
        return left_behind.map(|(name, _)| Action::delete_replica_set(&resolved.id, name.clone())).collect();
    }
    vec![Action::Apply { manifest: Box::new(manifest), existing: None, if_pods_roll: None }]
}

/// Whether pods of a deleted workload may still write to the volume. Those of an orphaned ReplicaSet do not count,
/// because the new workload adopts it.
fn has_other_writers(resolved: &ResolvedComponent<'_>, inputs: &Inputs<'_>) -> bool {
    let pods = resolved.observed.pods(&Query::Pods(resolved.id.clone()));
    pods.iter().any(|(_, pod)| {
        let orphaned = pod.ours.as_ref().is_some_and(|ours| inputs.replica_sets.get(&ours.replica_set) == Some(&false));
        !pod.finished && (pod.terminating || !orphaned)
    })
}

/// Pods that are too many go before an update, and missing ones come after it.
fn update_workload(
    child: &Child,
    update: Option<Manifest>,
    existing: &Arc<LiveChild>,
    resolved: &ResolvedComponent<'_>,
    plan: &Plan,
) -> Vec<Action> {
    let Some(live) = existing.workload() else { return Vec::new() };
    let mut steps = Vec::new();
    if let Some(manifest) = update {
        let preparation = child.object.workload().and_then(|workload| workload.prepare_update(live));
        steps.extend(preparation.map(|patch| Action::patch(existing, Purpose::PrepareUpdate, patch)));
        let mut if_pods_roll = None;
        if live.pod_category != plan.category {
            if_pods_roll = Some(Box::new(manifest.clone().with_pod_category(plan.category.as_deref())));
        }
        steps.push(Action::Apply { manifest: Box::new(manifest), existing: Some(existing.clone()), if_pods_roll });
    }
    let desired = DesiredReplicas::of(resolved, Some(plan));
    if let Some(resize) = resize(existing, desired) {
        let shrinks = Scale::wanted(desired, Some(Scale::of(live))).replicas < live.wanted;
        steps.insert(if shrinks { 0 } else { steps.len() }, resize);
    }
    steps
}

fn resize(existing: &Arc<LiveChild>, desired: DesiredReplicas) -> Option<Action> {
    let present = Scale::of(existing.workload()?);
    let wanted = Scale::wanted(desired, Some(present));
    if wanted == present || existing.terminating {
        return None;
    }
    let annotations = json!({labels::RESUME_REPLICAS: wanted.resume.map(|size| size.to_string())});
    let patch = json!({"metadata": {"annotations": annotations}, "spec": {"replicas": wanted.replicas}});
    Some(Action::patch(existing, Purpose::Scale, patch))
}

/// Where the plan cannot be applied, a disabled Stack still stops the pods, and a volume keeps to one writer.
pub(super) fn resize_only(resolved: &ResolvedComponent<'_>) -> Vec<Action> {
    let existing = resolved.observed.workload(&resolved.id);
    Vec::from_iter(existing.and_then(|existing| resize(&existing, DesiredReplicas::of(resolved, None))))
}

/// Without a plan the children stay as they are, but the pods still follow their size and what they read.
pub(super) fn keep_last_good(resolved: &ResolvedComponent<'_>, digests: &Digests<'_>) -> Vec<Action> {
    let resize = resize_only(resolved);
    if !resize.is_empty() {
        return resize;
    }
    Vec::from_iter(resolved.observed.workload(&resolved.id).and_then(|existing| reload(&existing, digests)))
}

fn reload(existing: &Arc<LiveChild>, digests: &Digests<'_>) -> Option<Action> {
    let live = existing.workload()?;
    // Only the plan knows which sources are optional. So none counts as that, and one that goes rolls nothing.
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
