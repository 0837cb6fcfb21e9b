//! What preflight sends as a dry run.

use k8s_openapi::api::apps::v1::Deployment;

use crate::{
    Plan, Subject,
    decide::{
        children::Manifest,
        scale::{Scale, Wish},
    },
    observed::Existing,
    plan::ChildRole,
};

/// The plan's Deployment as the controller would send it, at the size that it will run at.
#[expect(clippy::needless_pass_by_value, reason = "the signature is public")]
pub fn trial(subject: &Subject<'_>, plan: Plan) -> Option<Box<Deployment>> {
    let child = plan.children.iter().find(|child| child.role == ChildRole::Workload)?;
    let mut manifest = Manifest::of(child, &plan, subject, None);
    let existing = subject.observed.workload(&subject.id);
    let present = existing.as_deref().and_then(Existing::workload).map(Scale::of);
    // A disabled Stack will be enabled without a review of this Component, so now is the time to try its real size.
    let desired = Wish { disabled: false, ..Wish::of(subject, Some(&plan)) };
    manifest.body["spec"]["replicas"] = Scale::wanted(desired, present).replicas.into();
    serde_json::from_value(manifest.body).ok()
}
