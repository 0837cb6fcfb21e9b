//! What Stackgate needs of an object that runs pods, whatever its kind. Each kind answers in a file of its own.

mod deployment;
mod sources;

use k8s_openapi::api::{apps::v1::Deployment, core::v1::PodTemplateSpec};
use serde::Deserialize;
use serde_json::Value;
pub use sources::Sources;

use crate::Kind;

pub(crate) trait Workload {
    /// Where the pod template is, as a JSON pointer.
    fn pod_template_pointer(&self) -> &'static str;

    fn pod_template_mut(&mut self) -> &mut PodTemplateSpec;

    /// A merge patch that has to come before this can be applied over the live workload, if one does.
    fn prepare_update(&self, live: &WorkloadStatus) -> Option<Value>;

    /// Reads a live object of this kind.
    fn observe(object: &Value) -> Result<WorkloadStatus, serde_json::Error>
    where
        Self: Sized;

    /// The name of the workload that a pod belongs to, given the kind and name of the pod's owner.
    fn behind<'a>(owner_kind: &str, owner_name: &'a str) -> Option<&'a str>
    where
        Self: Sized;
}

/// Reads a live object, if it is of a kind that runs pods.
pub(crate) fn observe(kind: Kind, object: &Value) -> Result<Option<WorkloadStatus>, serde_json::Error> {
    match kind {
        Kind::Deployment => Deployment::observe(object).map(Some),
        _ => Ok(None),
    }
}

/// The name of the workload, of whichever kind, that a pod with this owner belongs to.
pub(crate) fn behind<'a>(owner_kind: &str, owner_name: &'a str) -> Option<&'a str> {
    Deployment::behind(owner_kind, owner_name)
}

/// How many pods a live workload wants, and how far it has got.
#[derive(Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
pub struct WorkloadStatus {
    /// `spec.replicas`.
    pub wanted: i32,
    /// The size to come back at, while its Stack is disabled.
    pub resume: Option<i32>,
    /// Whether Stackgate's apply owns `spec.replicas`, and so would reset it by leaving it out.
    pub applies_replicas: bool,
    /// Whether old pods end before new ones start.
    pub recreates: bool,
    pub paused: bool,
    /// Whether its controller has seen this generation. If not, the counts are about an older one.
    pub current: bool,
    pub total: i32,
    pub updated: i32,
    pub available: i32,
    pub ready: i32,
    /// Why pods cannot be created, such as quota or pod security.
    pub refused: Option<Stuck>,
    /// Present once the progress deadline has passed.
    pub overdue: Option<Stuck>,
    pub sources: Sources,
    pub reload_hash: Option<String>,
    /// The label `stackgate.dev/category` in its pod template.
    pub pod_category: Option<String>,
    /// A hash of its pod template, which changes exactly when pods are replaced. It lives in memory only.
    pub pod_template_hash: u64,
}

impl WorkloadStatus {
    /// Whether it has rolled out: all the pods that it wants are updated and available, and there are no others.
    pub fn complete(&self) -> bool {
        self.current && [self.total, self.updated, self.available] == [self.wanted; 3]
    }
}

/// Why a pod does not start, or another object is not ready, in Kubernetes' own words.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Stuck {
    pub reason: String,
    pub message: String,
}

/// A condition in another controller's status.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Condition {
    #[serde(rename = "type")]
    pub type_: String,
    pub status: String,
    pub reason: String,
    pub message: String,
}

impl Condition {
    /// The reason and message of the condition with this type and status, if there is one.
    pub fn stuck(conditions: &[Self], type_: &str, status: &str) -> Option<Stuck> {
        let found = conditions.iter().find(|condition| condition.type_ == type_ && condition.status == status)?;
        let reason = if found.reason.is_empty() { "Progressing" } else { &found.reason };
        Some(Stuck { reason: reason.to_owned(), message: found.message.clone() })
    }
}
