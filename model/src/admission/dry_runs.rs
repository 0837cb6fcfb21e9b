//! Which of the workloads that an edit changes can share one dry run.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::PodTemplateSpec;
use serde::Serialize;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::preflight;
use crate::{
    Id, Plan, ResolvedComponent,
    api::Stored,
    checks, labels,
    plan::{Child, ChildRole, references},
};

/// The changed Components, grouped by a hash of the [`Shape`] of their workload and then by namespace.
#[derive(Debug, Default)]
pub(super) struct DryRuns(BTreeMap<[u8; 32], BTreeMap<Box<str>, Vec<Id>>>);

impl DryRuns {
    pub fn add(&mut self, resolved: &ResolvedComponent<'_>, plan: &Plan) {
        let shapes: Vec<_> = preflight::workloads(plan).map(|child| shape(child, resolved, plan)).collect();
        let others: Vec<_> = preflight::others(plan).filter_map(shape_of_other).collect();
        // The result of the checks also depends on the Component's policy annotations and on the
        // version that it runs now.
        let component = resolved.component;
        let policy = [checks::ALLOW, labels::ADMISSION].map(|key| component.annotation(key));
        let version = component.status.as_ref().and_then(|status| status.version.as_ref());
        let text = serde_json::to_vec(&(shapes, others, &plan.category, policy, version)).unwrap_or_default();
        let shape = Sha256::digest(text).into();
        self.0.entry(shape).or_default().entry(resolved.id.namespace.clone()).or_default().push(resolved.id.clone());
    }

    /// Returns one group for each shape and namespace, since admission policies differ by namespace. The review may run
    /// out of time, so every shape comes once before any comes a second time.
    pub fn into_groups(self) -> Vec<Vec<Id>> {
        let mut groups: Vec<_> =
            self.0.into_values().flat_map(|by_namespace| by_namespace.into_values().enumerate()).collect();
        groups.sort();
        groups.into_iter().map(|(_, group)| group).collect()
    }
}

/// Returns a child that runs no pods, without its name and selector. Returns `None` for config and keys, which differ
/// for nearly every Component.
fn shape_of_other(child: &Child) -> Option<Value> {
    if matches!(child.role, ChildRole::Config | ChildRole::HookConfig | ChildRole::Key) {
        return None;
    }
    let mut object = serde_json::to_value(&child.object).ok()?;
    for derived in
        ["/metadata/name", "/metadata/namespace", "/metadata/labels/stackgate.dev~1component", "/spec/selector"]
    {
        object.pointer_mut(derived).map(Value::take);
    }
    Some(object)
}

#[derive(Serialize)]
struct Shape {
    kind: &'static str,
    replicas: Option<i32>,
    /// The workload's `spec`, with an empty pod template.
    spec: Value,
    pod: PodTemplateSpec,
    is_own: Vec<bool>,
}

/// Returns the `spec` that a dry run would send, without what Stackgate derives from the Component's name and config.
/// Everything that the Template's author wrote is kept, even where it contains that name.
fn shape(workload: &Child, resolved: &ResolvedComponent<'_>, plan: &Plan) -> Option<Shape> {
    let mut object = workload.object.clone();
    // The pod is most of the workload, and is quicker to change as a type than as JSON.
    let mut pod = std::mem::take(object.workload_mut()?.pod_template_mut());
    let metadata = pod.metadata.get_or_insert_default();
    metadata.labels.get_or_insert_default().retain(|key, _| key != labels::COMPONENT && key != labels::HOOK_OF);
    metadata.annotations.get_or_insert_default().remove(labels::CONFIG_HASH);
    // A reference to one of the Component's own children is reduced to its suffix. `is_own` tells those apart from
    // names that the Template spells like a suffix.
    let mut is_own = Vec::new();
    for (kind, name) in references::names_mut(pod.spec.as_mut()?) {
        let is_child = plan.children.iter().any(|child| child.id.kind == kind && *child.id.name == **name);
        is_own.push(is_child);
        if is_child && let Some(suffix) = name.strip_prefix(&*resolved.id.name) {
            *name = suffix.to_owned();
        }
    }
    let mut spec = serde_json::to_value(&object).ok()?["spec"].take();
    for derived in ["/selector", "/serviceName", "/jobTemplate/metadata"] {
        spec.pointer_mut(derived).map(Value::take);
    }
    for claim in spec.get_mut("volumeClaimTemplates").and_then(Value::as_array_mut).into_iter().flatten() {
        claim["metadata"]["labels"].take();
    }
    let replicas = workload.id.kind.has_replicas().then(|| preflight::replicas(resolved, plan));
    Some(Shape { kind: workload.id.kind.name(), replicas, spec, pod, is_own })
}
