//! When the objects of a Template's `resources` are created and updated, and what the status says of them.

use std::sync::Arc;

use serde_json::json;

use super::{Action, Located, Purpose, converge::Pass};
use crate::{
    Kind,
    api::{Health, Phase, Reason, ResourceStatus},
    decide::{children::Manifest, readiness},
    inventory::{Identity, WORKLOAD},
    labels,
    observed::LiveChild,
    plan::{Child, Hold, PlannedResource},
    wording::{clip, some_of},
};

impl Pass<'_> {
    fn existing(&self, resource: &PlannedResource) -> Option<Arc<LiveChild>> {
        self.resolved.observed.child(&self.resolved.id, &resource.id)
    }

    /// The write that a resource's object needs now, if any.
    pub(super) fn resource_step(&self, child: &Child) -> Option<Action> {
        let resource = self.plan.resource(&child.id)?;
        if self.obstacle(resource).is_some() {
            return None;
        }
        let manifest = self.manifest(child);
        let Some(existing) = self.existing(resource) else {
            let identity = Identity::of(&child.id);
            let is_free = matches!(self.inputs.located.get(&identity), Some(Located::Absent));
            let is_recorded = self.inventory.contains(&identity);
            let create = Action::Apply { manifest: Box::new(manifest), existing: None, if_pods_roll: None };
            return (is_free && is_recorded).then_some(create);
        };
        if resource.create_only {
            return keep_owner_and_record(&manifest, &existing);
        }
        if self.is_current(&manifest, &existing) {
            return None;
        }
        Some(Action::Apply { manifest: Box::new(manifest), existing: Some(existing), if_pods_roll: None })
    }

    /// Returns the reason why a resource's object cannot be written as planned, if there is one.
    pub(super) fn obstacle(&self, resource: &PlannedResource) -> Option<Health> {
        let id = &resource.id;
        let waits = |why: String| Some(Reason::WaitingForDependency.reconciling(why));
        if let Some(Hold::UnknownKind(unknown)) = &resource.hold {
            return waits(format!("cannot be made, since {unknown}"));
        }
        if !self.resolved.observed.serves(id.kind) {
            return waits(format!(
                "waits until Stackgate can watch its kind; if that lasts, grant it {} with a ClusterRole labelled {}",
                id.kind.resource().plural,
                labels::AGGREGATE
            ));
        }
        let exists = self.existing(resource).is_some();
        if !exists && let Some(waiting) = self.awaited_before(&resource.after) {
            return Some(waiting);
        }
        if let Some(hold) = &resource.hold
            && !(exists && resource.create_only)
        {
            return waits(hold.why().to_owned());
        }
        if !exists {
            match self.inputs.located.get(&Identity::of(id)) {
                Some(Located::Foreign) => {
                    let message = "exists and is someone else's; choose another name for this Component";
                    return Some(Reason::Conflict.stalled(message));
                }
                Some(Located::Unreadable(why)) => return waits(why.clone()),
                _ => {}
            }
        }
        // In a Component without a workload, it is the resources that wait for `dependsOn` and `rollAfter`.
        if self.plan.workload().is_some() {
            return None;
        }
        let mut awaited = if exists { Vec::new() } else { readiness::awaited(self.resolved) };
        if awaited.is_empty() {
            awaited = readiness::rolls_after(self.resolved);
        }
        let is_due = || {
            self.existing(resource)
                .is_none_or(|existing| !resource.create_only && !self.is_applied(resource, &existing))
        };
        if awaited.is_empty() || !is_due() { None } else { waits(format!("waits for {}", some_of(awaited, ", "))) }
    }

    fn is_applied(&self, resource: &PlannedResource, existing: &LiveChild) -> bool {
        let child = self.plan.children.iter().find(|child| child.id == resource.id);
        child.is_some_and(|child| self.is_current(&self.manifest(child), existing))
    }

    /// Says which of these resources, or the workload, is not ready.
    pub(super) fn awaited_before<'n>(&self, after: impl IntoIterator<Item = &'n String>) -> Option<Health> {
        for name in after {
            let is_ready = if name == WORKLOAD {
                self.workload_is_ready()
            } else {
                self.plan.resources.iter().all(|resource| resource.name != *name || resource.not_ready.is_none())
            };
            if !is_ready {
                let what = if name == WORKLOAD { "the workload".to_owned() } else { format!("the resource {name:?}") };
                return Some(Reason::ResourceNotReady.reconciling(format!("waits for {what} to be ready")));
            }
        }
        None
    }

    fn workload_is_ready(&self) -> bool {
        let has_started =
            self.resolved.workload().is_some() || self.plan.workload().is_some_and(|w| w.id.kind.runs_to_completion());
        has_started && readiness::applied(self.resolved, self.plan).phase == Phase::Ready
    }

    /// Returns the reason why the workload and its hooks cannot be written as planned, if there is one.
    pub(super) fn workload_obstacle(&self) -> Option<Health> {
        if self.resolved.workload().is_none()
            && let Some(waiting) =
                self.awaited_before(self.plan.workload_after.iter().filter(|name| !self.awaits_a_pod(name)))
        {
            return Some(Health { message: format!("the workload {}", waiting.message), ..waiting });
        }
        let awaited = self.plan.awaited_by_pods.as_ref()?;
        Some(Reason::WaitingForDependency.reconciling(format!("the workload {}", awaited.why)))
    }

    /// Whether a resource is an existing claim. The workload must not wait for it, since it may bind
    /// only once it is mounted.
    fn awaits_a_pod(&self, name: &str) -> bool {
        let mut objects = self.plan.resources.iter().filter(|resource| resource.name == name);
        objects.all(|one| one.id.kind.built_in() == Some(Kind::PersistentVolumeClaim) && self.existing(one).is_some())
    }

    /// Whether this resource is updated before the `BeforeRollout` hooks, as one that the workload comes after. A
    /// resource that the running pods read still waits for the hooks, unless they cannot be planned without its update.
    pub(super) fn precedes_hooks(&self, child: &Child) -> bool {
        let is_before =
            self.plan.resource(&child.id).is_some_and(|resource| self.plan.workload_after.contains(&resource.name));
        is_before && (self.plan.awaited_by_pods.is_some() || !self.plan.is_read_by_pods(&child.id))
    }

    /// Whether retained objects may exist that cannot be seen yet. A new key would not open their data.
    pub(super) fn may_have_unseen_data(&self) -> bool {
        let is_unseen = |resource: &PlannedResource| {
            !matches!(resource.hold, Some(Hold::UnknownKind(_))) && !self.resolved.observed.serves(resource.id.kind)
        };
        self.plan.resources.iter().any(|resource| resource.retained && is_unseen(resource))
    }

    /// Each resource's line of the status, and the health of those that are not ready.
    pub(super) fn resource_report(&self) -> ResourceReport {
        let mut report = ResourceReport::default();
        for resource in &self.plan.resources {
            let not_ready = resource.not_ready.as_ref().map(|not_ready| Health {
                phase: if not_ready.stalled { Phase::Stalled } else { Phase::Reconciling },
                ..Reason::ResourceNotReady.reconciling(&not_ready.why)
            });
            let is_in_line = self.existing(resource).is_none() && self.awaited_before(&resource.after).is_some();
            let health = self.obstacle(resource).or(not_ready);
            report.statuses.push(ResourceStatus {
                resource: resource.name.clone(),
                kind: resource.id.kind.to_string(),
                name: resource.id.name.to_string(),
                ready: health.is_none(),
                message: health.as_ref().map(|health| clip(&health.message, 500)).unwrap_or_default(),
            });
            let Some(health) = health else { continue };
            // A resource that only waits for an earlier one is not named as a cause, unless its kind is missing too.
            if !is_in_line || !health.is(Reason::ResourceNotReady) {
                let message = format!("{} (resource {:?}) {}", resource.id, resource.name, health.message);
                report.causes.push(Health { message, ..health });
            }
        }
        report.causes.sort_by_key(|health| health.phase != Phase::Stalled);
        report
    }
}

#[derive(Default)]
pub(super) struct ResourceReport {
    pub statuses: Vec<ResourceStatus>,
    /// Why resources are not ready, with the stalled ones first.
    causes: Vec<Health>,
}

impl ResourceReport {
    /// The health of the whole Component, given that of its workload.
    pub fn overall(&self, workload: Health) -> Health {
        let Some(worst) = self.causes.first() else {
            let is_done = workload.phase != Phase::Ready || self.statuses.iter().all(|status| status.ready);
            return if is_done {
                workload
            } else {
                Reason::ResourceNotReady.reconciling("its resources are about to be made")
            };
        };
        let of_resources = some_of(self.causes.iter().map(|health| &health.message), "; ");
        if workload.phase == Phase::Ready || workload.is(Reason::ResourceNotReady) {
            return Health { message: of_resources, ..worst.clone() };
        }
        // A pod may be stuck because a resource is missing, so the message names both.
        let message = format!("{}; {of_resources}", workload.message);
        if workload.phase == Phase::Stalled || (worst.phase != Phase::Stalled && !workload.is(Reason::Progressing)) {
            return Health { message, ..workload };
        }
        Health { message, ..worst.clone() }
    }

    pub fn has_conflict(&self) -> bool {
        self.causes.iter().any(|health| health.is(Reason::Conflict))
    }
}

/// Patches the owner reference and record of a `createOnly` object. Its content is never updated, but whether it is
/// deleted with its Component must still follow the Template.
fn keep_owner_and_record(manifest: &Manifest, existing: &Arc<LiveChild>) -> Option<Action> {
    let metadata = &manifest.body["metadata"];
    let record = &metadata["annotations"][labels::RECORD];
    let planned_record = record.as_str().and_then(|json| serde_json::from_str(json).ok());
    if existing.owner == manifest.owner && existing.record == planned_record {
        return None;
    }
    let annotations = json!({labels::RECORD: record, labels::APPLIED: metadata["annotations"][labels::APPLIED]});
    let patch = json!({"metadata": {"ownerReferences": metadata["ownerReferences"], "annotations": annotations}});
    Some(Action::patch(existing, Purpose::Apply, patch))
}
