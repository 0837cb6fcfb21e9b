//! Which of a Component's children are created, changed, run and deleted.

use std::{collections::BTreeSet, sync::Arc};

use serde_json::{Map, Value, json};

use super::{
    Action, Comparison, FieldChange,
    fields::{self, Versions},
    outcome::Change,
};
use crate::{
    Id, Kind, Observed, Plan, ResolvedComponent,
    api::Stored,
    decide::{
        children::{Manifest, Takeover, is_disposable, is_needed, is_retained},
        component::{RunState, run_state},
        scale::{DesiredReplicas, Scale},
    },
    inventory::Identity,
    labels,
    observed::{LiveChild, Manager},
    plan::{Child, ChildRole, Hold},
    template::child_rules::may_hold_data,
    workload,
};

/// A Component with its plan, in one of the two worlds.
pub(super) struct Planned<'a> {
    pub resolved: ResolvedComponent<'a>,
    pub plan: Plan,
}

/// A Component that has a plan after the files are applied.
pub(super) struct Transition<'a> {
    pub comparison: &'a Comparison,
    /// The plan before the files are applied. It is `None` if the Component is new, or has no plan now.
    pub earlier: Option<&'a Planned<'a>>,
    pub next: &'a Planned<'a>,
}

impl Planned<'_> {
    fn manifest(&self, id: &Id) -> Option<Value> {
        let child = self.plan.children.iter().find(|child| child.id == *id)?;
        let mut manifest = Manifest::of(child, &self.plan, &self.resolved, None).body;
        // A workload without replicas is stopped and started by a patch.
        if child.role == ChildRole::Workload
            && let Some(stop) = workload::stop(id.kind, true)
        {
            set_stopped(&mut manifest, &stop, self.resolved.disabled());
        }
        Some(shown_part(id, manifest))
    }
}

/// Sets or removes the one field that the patch `stop` holds.
fn set_stopped(object: &mut Value, stop: &Value, is_stopped: bool) {
    for (name, below) in stop.as_object().into_iter().flatten() {
        if below.is_object() && (is_stopped || object.get(name).is_some()) {
            set_stopped(&mut object[name], below, is_stopped);
        } else if is_stopped {
            object[name] = below.clone();
        } else if let Some(fields) = object.as_object_mut() {
            fields.remove(name);
        }
    }
}

impl Transition<'_> {
    pub fn existing(&self, id: &Id) -> Option<Arc<LiveChild>> {
        let resolved = &self.next.resolved;
        resolved.observed.child(&resolved.id, id).filter(|child| !child.terminating)
    }

    /// Whether the live object cannot be compared with a plan: it was not read, or the plan lacks the Stack.
    pub fn is_blind_to(&self, child: &Id) -> bool {
        let stack = Kind::Stack.named(&self.next.resolved.id.namespace);
        let has_stack = self.next.resolved.component.status.as_ref().is_some_and(|s| s.stack_generation.is_some());
        !self.comparison.bodies.contains_key(child) || (has_stack && !self.comparison.can_see(&stack))
    }

    /// Whether the controller has reported that it has applied the earlier plan.
    pub fn is_settled(&self) -> bool {
        let Some(Planned { resolved, plan }) = self.earlier else { return false };
        let Some(status) = &resolved.component.status else { return false };
        !resolved.skipped() && resolved.is_reflected_in(status) && status.pod_hash == Some(plan.pod_hash())
    }

    pub fn changes(&self) -> Vec<Change> {
        let is_settled = self.is_settled();
        let mut changes = Vec::new();
        for child in &self.next.plan.children {
            if child.id.kind == Kind::Job {
                changes.extend(self.run(child, is_settled));
            } else if let Some(existing) = self.existing(&child.id) {
                changes.extend(self.update(child, &existing, is_settled));
            } else {
                changes.push(self.create(child));
            }
        }
        leave_out_repeats(&self.next.plan, &mut changes);
        changes.extend(self.obsolete().iter().map(|child| Change::deletion(&child.id)));
        changes
    }

    fn create(&self, child: &Child) -> Change {
        let mut object = self.next.manifest(&child.id).unwrap_or_default();
        if let Some(labels) = object["metadata"]["labels"].as_object_mut() {
            labels.retain(|key, _| !labels::reserved(key));
        }
        if let Some([_, replicas]) = self.replicas(child) {
            object["spec"]["replicas"] = replicas.into();
        }
        let nothing = json!({"metadata": {}});
        let versions = Versions { live: &nothing, earlier: &Value::Null, planned: &object, owned: &Value::Null };
        Change { action: Action::Create, object: child.id.clone(), fields: fields::changes(versions, false) }
    }

    fn update(&self, child: &Child, existing: &LiveChild, is_settled: bool) -> Option<Change> {
        let resource = self.next.plan.resource(&child.id);
        let is_left = resource.is_some_and(|one| one.create_only || matches!(one.hold, Some(Hold::Unrendered(_))));
        let mut fields = Vec::new();
        // The value of a key is in no plan, and never changes.
        if !is_left && child.role != ChildRole::Key {
            fields = self.fields(&child.id, is_settled);
        }
        if let Some([before, after]) = self.replicas(child)
            && before != after
        {
            fields.push(FieldChange { path: "spec.replicas".to_owned(), before: before.into(), after: after.into() });
        }
        if child.retained != is_retained(existing) && (child.retained || existing.record.is_some()) {
            let path = "(outlives its Component)".to_owned();
            fields.push(FieldChange { path, before: (!child.retained).into(), after: child.retained.into() });
        }
        if fields.is_empty() { None } else { Some(Change { action: Action::Update, object: child.id.clone(), fields }) }
    }

    /// Returns the change for a Job that is due to run. A Job is never updated but recreated, whether or not the last
    /// one still exists.
    fn run(&self, job: &Child, is_settled: bool) -> Option<Change> {
        let earlier = self.earlier.and_then(|earlier| earlier.plan.children.iter().find(|child| child.id == job.id));
        let is_due = if self.is_blind_to(&job.id) && self.existing(&job.id).is_some() {
            earlier.is_none_or(|earlier| earlier.annotation(labels::RUN) != job.annotation(labels::RUN))
                || self.is_rerun()
        } else {
            run_state(job, &self.next.resolved) == RunState::Due
        };
        if !is_due || self.next.resolved.disabled() {
            return None;
        }
        let has_run = earlier.is_some() || self.existing(&job.id).is_some();
        let fields = if has_run { self.fields(&job.id, is_settled) } else { self.create(job).fields };
        Some(Change { action: Action::Run, object: job.id.clone(), fields })
    }

    /// Whether the files give `stackgate.dev/rerun` a new value.
    pub fn is_rerun(&self) -> bool {
        let stored = (&self.comparison.before as &dyn Observed).component(&self.next.resolved.id);
        let wanted = self.next.resolved.component.annotation(labels::RERUN);
        wanted.is_some() && wanted != stored.as_ref().and_then(|stored| stored.annotation(labels::RERUN))
    }

    fn fields(&self, id: &Id, is_settled: bool) -> Vec<FieldChange> {
        let planned = self.next.manifest(id).unwrap_or_default();
        let earlier = self.earlier.and_then(|earlier| earlier.manifest(id)).unwrap_or_default();
        if self.is_blind_to(id) && !earlier.is_null() {
            let versions = Versions { live: &earlier, earlier: &earlier, planned: &planned, owned: &Value::Null };
            return fields::changes(versions, false);
        }
        // Most children do not change, and that can be told without decoding them again.
        if is_settled && earlier == planned && self.existing(id).is_some_and(|live| live.fields.holds(&planned)) {
            return Vec::new();
        }
        let Some(live) = self.comparison.body(id) else { return Vec::new() };
        let owned = self.owned_fields(id, &live);
        let live = shown_part(id, live);
        let versions =
            Versions { live: &live, earlier: &earlier, planned: &planned, owned: &owned.unwrap_or_default() };
        fields::changes(versions, is_settled)
    }

    /// Stackgate's entry in `managedFields`, with what the controller takes from others before it applies.
    fn owned_fields(&self, id: &Id, live: &Value) -> Option<Value> {
        let Planned { resolved, plan } = self.next;
        let child = plan.children.iter().find(|child| child.id == *id)?;
        let mut patch = None;
        if self.existing(id).is_some_and(|existing| Takeover::may_be_needed(&existing)) {
            patch = Takeover::of(&Manifest::of(child, plan, resolved, None), live).patch;
        }
        let mut managers = patch.iter().chain([live]).flat_map(Manager::all);
        managers.find(|manager| manager.is_our_apply()).map(|manager| manager.fields().clone())
    }

    /// How many pods a workload with replicas asks for, now and afterwards.
    pub fn replicas(&self, child: &Child) -> Option<[i32; 2]> {
        if child.role != ChildRole::Workload || !child.id.kind.has_replicas() {
            return None;
        }
        let Planned { resolved, plan } = self.next;
        let existing = resolved.workload().filter(|live| live.id.kind.has_replicas());
        let present = existing.as_deref().and_then(LiveChild::workload).map(Scale::of);
        let mut desired = DesiredReplicas::of(resolved, Some(plan));
        // Only a Stack that cannot be read can tell why the pods are stopped.
        let stack = Kind::Stack.named(&resolved.id.namespace);
        desired.disabled |= !self.comparison.can_see(&stack) && present.is_some_and(|scale| scale.resume.is_some());
        Some([present.map_or(0, |scale| scale.replicas), Scale::wanted(desired, present).replicas])
    }

    /// The children that are pruned, once no old pod needs them.
    fn obsolete(&self) -> Vec<Arc<LiveChild>> {
        let mut children = self.unplanned();
        children.retain(|child| goes_with_its_component(child, &self.next.resolved.id));
        children
    }

    /// The children that the plan no longer has.
    pub fn unplanned(&self) -> Vec<Arc<LiveChild>> {
        let Planned { resolved, plan } = self.next;
        let is_planned = |child: &LiveChild| {
            let Some(live) = child.resource() else { return is_needed(&child.id, &resolved.id, plan) };
            plan.resources.iter().any(|resource| {
                // The name of an object whose kind is unknown is only a guess.
                let is_unknown =
                    matches!(resource.hold, Some(Hold::UnknownKind(_))) && *resource.name == *live.resource;
                is_unknown || Identity::of(&resource.id) == Identity::of(&child.id)
            })
        };
        let mut children = live_children(&resolved.id, resolved.observed);
        children.retain(|child| !is_planned(child));
        children
    }
}

/// Each child once, although a resource may have been read in two versions of its kind.
pub(super) fn live_children(component: &Id, observed: &dyn Observed) -> Vec<Arc<LiveChild>> {
    let mut seen = BTreeSet::new();
    let mut children = observed.children(component);
    children.retain(|child| !child.terminating && seen.insert((Identity::of(&child.id), child.id.namespace.clone())));
    children
}

pub(super) fn goes_with_its_component(child: &LiveChild, component: &Id) -> bool {
    if child.id.kind.is_custom() { !is_retained(child) } else { is_disposable(child, component) }
}

/// Whether deleting this child loses what cannot be made again from the files.
pub(super) fn holds_data(child: &Id, component: &Id) -> bool {
    match ChildRole::of(child, component) {
        ChildRole::Key | ChildRole::Storage => true,
        ChildRole::Resource => may_hold_data(&child.kind.group(), child.kind.name()),
        _ => false,
    }
}

/// A hook has the workload's pod and a copy of its config, so what changes in those is shown only there.
fn leave_out_repeats(plan: &Plan, changes: &mut Vec<Change>) {
    let role = |change: &Change| plan.children.iter().find(|child| child.id == change.object).map(|child| child.role);
    let workload = changes.iter().find(|change| role(change) == Some(ChildRole::Workload));
    let is_new = workload.is_some_and(|workload| workload.action == Action::Create);
    let shown: Vec<FieldChange> = workload.map(|workload| workload.fields.clone()).unwrap_or_default();
    changes.retain(|change| role(change) != Some(ChildRole::HookConfig) || change.action == Action::Create);
    for change in changes {
        match role(change) {
            Some(ChildRole::HookConfig) => change.fields.clear(),
            Some(ChildRole::Hook(_)) if is_new => change.fields.clear(),
            Some(ChildRole::Hook(_)) => change.fields.retain(|field| !shown.contains(field)),
            _ => {}
        }
    }
}

/// An object without its identity, its status, and what Stackgate notes on it for itself.
fn shown_part(id: &Id, mut object: Value) -> Value {
    let metadata = json!({"labels": object["metadata"]["labels"], "annotations": object["metadata"]["annotations"]});
    let Some(fields) = object.as_object_mut() else { return object };
    fields.retain(|name, _| !["apiVersion", "kind", "status"].contains(&name.as_str()));
    fields.insert("metadata".to_owned(), metadata);

    let pods = workload::pod_template_pointer(id.kind);
    for place in ["", "/spec/jobTemplate"].into_iter().chain(pods) {
        if let Some(metadata) = map_at(&mut object, &format!("{place}/metadata")) {
            remove_notes(metadata);
        }
    }
    // `replicas` is compared separately, and the deprecated `serviceAccount` only repeats `serviceAccountName`.
    if id.kind.has_replicas()
        && let Some(spec) = map_at(&mut object, "/spec")
    {
        spec.remove("replicas");
    }
    if let Some(pod) = pods.and_then(|pods| map_at(&mut object, &format!("{pods}/spec"))) {
        pod.remove("serviceAccount");
    }
    object
}

fn map_at<'a>(object: &'a mut Value, pointer: &str) -> Option<&'a mut Map<String, Value>> {
    object.pointer_mut(pointer)?.as_object_mut()
}

fn remove_notes(metadata: &mut Map<String, Value>) {
    if let Some(Value::Object(annotations)) = metadata.get_mut("annotations") {
        annotations.retain(|key, _| !labels::reserved(key) || key == labels::CONFIG_FILE);
    }
    // An empty map is added, so that annotations are compared one by one rather than as a whole.
    if metadata.get("annotations").is_none_or(Value::is_null) {
        metadata.insert("annotations".to_owned(), json!({}));
    }
}
