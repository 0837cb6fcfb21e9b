//! The parts of a Template that choose the kind of workload, and that run Jobs around its rollouts.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Scalar, anything};
use crate::Kind;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum WorkloadKind {
    #[default]
    Deployment,
    StatefulSet,
    DaemonSet,
    Job,
    CronJob,
}

impl From<WorkloadKind> for Kind {
    fn from(kind: WorkloadKind) -> Self {
        match kind {
            WorkloadKind::Deployment => Self::Deployment,
            WorkloadKind::StatefulSet => Self::StatefulSet,
            WorkloadKind::DaemonSet => Self::DaemonSet,
            WorkloadKind::Job => Self::Job,
            WorkloadKind::CronJob => Self::CronJob,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PodManagementPolicy {
    #[default]
    OrderedReady,
    Parallel,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ConcurrencyPolicy {
    Allow,
    #[default]
    Forbid,
    Replace,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct JobSettings {
    /// How often a failed pod is tried again (default 6).
    pub backoff_limit: Option<i32>,
    /// How long a run may take before it is stopped and counts as failed.
    pub active_deadline_seconds: Option<i64>,
    /// How many pods have to succeed (default 1).
    pub completions: Option<i32>,
    /// How many pods may run at once (default 1).
    pub parallelism: Option<i32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Hook {
    /// Its Job is called `<component>-<name>`.
    pub name: String,
    /// Whether it runs before the pods change, or after they have rolled out.
    pub when: HookTime,
    /// Whether it runs. A template that gives `true`, `1` or `yes`, or else nothing, `false`, `0` or `no`.
    pub condition: Option<Scalar>,
    /// How often a failed pod is tried again (default 2).
    pub backoff_limit: Option<i32>,
    /// How long it may take before it is stopped and counts as failed (default 900).
    pub active_deadline_seconds: Option<i64>,
    /// Whether the earlier version still works after it has succeeded (default false).
    #[serde(default)]
    pub reversible: bool,
    /// What differs from the first container of the pod. Every string in it is a template.
    pub container: Option<HookContainer>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum HookTime {
    BeforeRollout,
    AfterRollout,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct HookContainer {
    /// In place of the container's image.
    pub image: Option<String>,
    /// In place of the container's command.
    #[schemars(schema_with = "anything")]
    pub command: Option<Value>,
    /// In place of the container's arguments.
    #[schemars(schema_with = "anything")]
    pub args: Option<Value>,
    /// In place of the container's requests and limits.
    #[schemars(schema_with = "anything")]
    pub resources: Option<Value>,
    /// Environment variables, merged with the container's by name.
    #[schemars(schema_with = "anything")]
    pub env: Option<Value>,
}
