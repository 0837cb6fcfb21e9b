//! What preflight sends as a dry run.

use k8s_openapi::api::apps::v1::Deployment;

use crate::{
    Plan, ResolvedComponent,
    decide::{
        children::Manifest,
        scale::{DesiredReplicas, Scale},
    },
    observed::LiveChild,
    plan::ChildRole,
};

/// The plan's Deployment as the controller would send it, at the size that it will run at.
#[expect(clippy::needless_pass_by_value, reason = "the signature is public")]
pub fn preflight_deployment(resolved: &ResolvedComponent<'_>, plan: Plan) -> Option<Box<Deployment>> {
    let child = plan.children.iter().find(|child| child.role == ChildRole::Workload)?;
    let mut manifest = Manifest::of(child, &plan, resolved, None);
    let existing = resolved.observed.workload(&resolved.id);
    let present = existing.as_deref().and_then(LiveChild::workload).map(Scale::of);
    // A disabled Stack will be enabled without a review of this Component, so now is the time to try its real size.
    let desired = DesiredReplicas { disabled: false, ..DesiredReplicas::of(resolved, Some(&plan)) };
    manifest.body["spec"]["replicas"] = Scale::wanted(desired, present).replicas.into();
    serde_json::from_value(manifest.body).ok()
}
