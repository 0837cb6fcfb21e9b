//! What is kept of a live workload.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::{JobStatus, Sources, StatefulSetStatus};
use crate::labels;

/// How many pods a live workload wants, and how far it has got.
#[derive(Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
pub struct WorkloadStatus {
    /// `spec.replicas`, or how many nodes a DaemonSet selects.
    pub wanted: i32,
    /// While the Stack is disabled, the replicas to restore when it is enabled again.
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
    /// The reason and message, once the progress deadline has passed.
    pub overdue: Option<Stuck>,
    pub sources: Sources,
    pub reload_hash: Option<String>,
    /// The label `stackgate.dev/category` in its pod template.
    pub pod_category: Option<String>,
    /// A hash of its pod template, which changes exactly when pods are replaced. It lives in memory only.
    pub pod_template_hash: u64,
    /// How many pods its strategy never updates by itself: those below a `partition`, or all under `OnDelete`.
    pub may_stay_old: i32,
    /// For a kind without replicas: whether it is set to run no pods.
    pub stopped: bool,
    /// When anything but its status was last written.
    pub changed: Option<Timestamp>,
    /// For a DaemonSet: the value of `pod-template-generation` on the pods that it makes now.
    pub template_generation: Option<String>,
    pub stateful_set: Option<Box<StatefulSetStatus>>,
    pub job: Option<Box<JobStatus>>,
}

impl WorkloadStatus {
    /// Whether it has rolled out: all the pods that it wants are available and, as far as its strategy goes, updated.
    pub fn complete(&self) -> bool {
        let is_updated = self.updated + self.may_stay_old >= self.wanted;
        self.current && self.total == self.wanted && self.available == self.wanted && is_updated
    }

    pub(super) fn with_pod_template(mut self, pods: &Value) -> Result<Self, serde_json::Error> {
        self.reload_hash = Option::deserialize(&pods["metadata"]["annotations"][labels::RELOAD_HASH])?;
        self.pod_category = Option::deserialize(&pods["metadata"]["labels"][labels::CATEGORY])?;
        self.pod_template_hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(pods);
        Ok(self)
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
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Condition {
    pub last_transition_time: Option<Timestamp>,
    #[serde(rename = "type")]
    pub type_: String,
    pub status: String,
    pub reason: String,
    pub message: String,
}

impl Condition {
    pub fn all(object: &Value) -> Vec<Self> {
        Vec::deserialize(&object["status"]["conditions"]).unwrap_or_default()
    }

    /// The reason and message of the condition with this type and status, if there is one.
    pub fn stuck(conditions: &[Self], type_: &str, status: &str) -> Option<Stuck> {
        let found = conditions.iter().find(|condition| condition.type_ == type_ && condition.status == status)?;
        let reason = if found.reason.is_empty() { "Progressing" } else { &found.reason };
        Some(Stuck { reason: reason.to_owned(), message: found.message.clone() })
    }
}
