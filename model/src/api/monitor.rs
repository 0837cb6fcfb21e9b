use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Condition, Selector, Unreadable, conditions_schema};

/// Which pods to count, and how many are enough.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "stackgate.dev",
    version = "v1alpha1",
    kind = "WorkloadMonitor",
    namespaced,
    category = "stackgate",
    status = "WorkloadMonitorStatus",
    derive = "PartialEq",
    doc = "A WorkloadMonitor says whether enough of a set of pods are ready.",
    printcolumn(name = "Kind", type_ = "string", json_path = ".spec.kind"),
    printcolumn(name = "Type", type_ = "string", json_path = ".spec.type"),
    printcolumn(name = "Version", type_ = "string", json_path = ".spec.version"),
    printcolumn(name = "Replicas", type_ = "integer", json_path = ".spec.replicas"),
    printcolumn(name = "Min", type_ = "integer", json_path = ".spec.minReplicas"),
    printcolumn(name = "Available", type_ = "integer", json_path = ".status.availableReplicas"),
    printcolumn(name = "Observed", type_ = "integer", json_path = ".status.observedReplicas"),
    printcolumn(name = "Operational", type_ = "boolean", json_path = ".status.operational"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadMonitorSpec {
    /// The labels of the pods to count, in this namespace. Not empty.
    pub selector: Selector,
    /// What is monitored, such as `postgres`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    /// Its part in the whole, such as `primary`.
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    pub type_: Option<String>,
    /// The version of what is monitored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// How many pods are expected.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replicas: Option<i32>,
    /// How many pods must be ready for it to be operational (default 1, or 0 if `replicas` is 0).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_replicas: Option<i32>,
    #[serde(skip)]
    pub unreadable: Unreadable,
}

impl WorkloadMonitorSpec {
    /// `minReplicas`, or its default.
    pub fn needed(&self) -> i32 {
        self.min_replicas.unwrap_or(i32::from(self.replicas != Some(0)))
    }
}

/// What was counted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct WorkloadMonitorStatus {
    /// The generation that this status reflects.
    pub observed_generation: i64,
    /// `Ready`, `Reconciling` and `Stalled`.
    #[schemars(schema_with = "conditions_schema")]
    pub conditions: Vec<Condition>,
    /// The matching pods that are neither finished nor terminating.
    pub observed_replicas: i32,
    /// Of those, the ones that are Ready.
    pub available_replicas: i32,
    /// Whether at least `minReplicas` are available.
    pub operational: bool,
}
