//! What preflight sends as a dry run.

use k8s_openapi::api::apps::v1::Deployment;

use crate::{
    Kind, Plan, ResolvedComponent,
    decide::{
        children::Manifest,
        scale::{DesiredReplicas, Scale},
    },
    observed::LiveChild,
    plan::Child,
};

/// The children that run pods: the workload, and the Jobs of its hooks.
fn tried(plan: &Plan) -> impl Iterator<Item = &Child> {
    plan.workload().into_iter().chain(plan.hooks())
}

/// Whether any of them is new or differs.
pub(super) fn is_needed(plan: &Plan, previous: Option<&Plan>) -> bool {
    let spec =
        |child: &Child| (child.id.clone(), serde_json::to_value(&child.object).unwrap_or_default()["spec"].take());
    previous.is_none_or(|previous| !tried(plan).map(spec).eq(tried(previous).map(spec)))
}

/// The plan's workload and hooks as the controller would send them, at the size that they will run at.
pub fn manifests(resolved: &ResolvedComponent<'_>, plan: &Plan) -> Vec<Manifest> {
    let mut manifests = Vec::new();
    for child in tried(plan) {
        let mut manifest = Manifest::of(child, plan, resolved, None);
        if child.id.kind.has_replicas() {
            let existing = resolved.workload().filter(|existing| existing.id.kind.has_replicas());
            let present = existing.as_deref().and_then(LiveChild::workload).map(Scale::of);
            // A disabled Stack will be enabled without a review of this Component, so its real size is tried now.
            let desired = DesiredReplicas { disabled: false, ..DesiredReplicas::of(resolved, Some(plan)) };
            manifest.body["spec"]["replicas"] = Scale::wanted(desired, present).replicas.into();
        }
        // Each run is a new Job. Under the name of the last one, which may exist, the dry run would be an update.
        if child.id.kind == Kind::Job {
            let name = &child.id.name[..child.id.name.floor_char_boundary(55)];
            manifest.id.name = format!("{name}-dry-run").into();
            manifest.body["metadata"]["name"] = (*manifest.id.name).into();
        }
        manifests.push(manifest);
    }
    manifests
}

pub(super) fn deployment_among(manifests: &[Manifest]) -> Option<Box<Deployment>> {
    let manifest = manifests.iter().find(|manifest| manifest.id.kind == Kind::Deployment)?;
    serde::Deserialize::deserialize(&manifest.body).ok()
}

/// The Deployment that preflight tries, if the plan has one.
#[expect(clippy::needless_pass_by_value, reason = "the signature is public")]
pub fn preflight_deployment(resolved: &ResolvedComponent<'_>, plan: Plan) -> Option<Box<Deployment>> {
    deployment_among(&manifests(resolved, &plan))
}
