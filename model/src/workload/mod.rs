//! What Stackgate needs to know of a workload, whatever its kind. Each kind implements it in a file of its own.

mod cron_job;
mod daemon_set;
mod deployment;
mod job;
mod sources;
mod stateful_set;
mod status;

pub use job::JobStatus;
use k8s_openapi::api::{
    apps::v1::{DaemonSet, Deployment, StatefulSet},
    batch::v1::{CronJob, Job},
    core::v1::PodTemplateSpec,
};
use serde_json::Value;
pub use sources::Sources;
pub use stateful_set::StatefulSetStatus;
pub(crate) use status::Condition;
pub use status::{Stuck, WorkloadStatus};

use crate::Kind;

/// A planned workload.
pub(crate) trait Workload {
    fn pod_template(&self) -> Option<&PodTemplateSpec>;

    fn pod_template_mut(&mut self) -> &mut PodTemplateSpec;

    /// A merge patch that has to come before this can be applied over the live workload, if one does.
    fn prepare_update(&self, _live: &WorkloadStatus) -> Option<Value> {
        None
    }
}

/// What holds for every object of a kind.
trait KindOfWorkload {
    /// Where the pod template is, as a JSON pointer.
    const POD_TEMPLATE: &str = "/spec/template";

    /// Reads the status of a live object of this kind.
    fn observe(object: &Value) -> Result<WorkloadStatus, serde_json::Error>;

    /// Whether a pod with this owner belongs to the workload called `name`.
    fn runs_pod(name: &str, owner_kind: &str, owner_name: &str) -> bool;

    /// For a kind without replicas: the merge patch that makes it run no pods, or run them again.
    fn stop(_stopped: bool) -> Option<Value> {
        None
    }
}

/// Evaluates `$body` with `$T` as the type of a kind. It gives none for a kind that runs no pods.
macro_rules! with_type {
    ($kind:expr, $T:ident => $body:expr) => {
        with_type!($kind, $T => $body; Deployment, StatefulSet, DaemonSet, Job, CronJob)
    };
    ($kind:expr, $T:ident => $body:expr; $($workload:ident),*) => {
        match $kind {
            $(Kind::$workload => {
                type $T = $workload;
                Some($body)
            })*
            _ => None,
        }
    };
}

/// Reads a live object, if it is of a kind that runs pods.
pub(crate) fn observe(kind: Kind, object: &Value) -> Result<Option<WorkloadStatus>, serde_json::Error> {
    let Some((observed, pointer)) = with_type!(kind, T => (T::observe(object), T::POD_TEMPLATE)) else {
        return Ok(None);
    };
    observed?.with_pod_template(object.pointer(pointer).unwrap_or(&Value::Null)).map(Some)
}

/// Where the pod template of a kind is, as a JSON pointer.
pub(crate) fn pod_template_pointer(kind: Kind) -> Option<&'static str> {
    with_type!(kind, T => T::POD_TEMPLATE)
}

/// The kind of the workload called `name`, if a pod with this owner belongs to it.
pub(crate) fn kind_from_owner(name: &str, owner_kind: &str, owner_name: &str) -> Option<Kind> {
    Kind::workloads().find(|kind| with_type!(kind, T => T::runs_pod(name, owner_kind, owner_name)) == Some(true))
}

/// For a kind without replicas: the merge patch that makes it run no pods, or run them again.
pub(crate) fn stop(kind: Kind, stopped: bool) -> Option<Value> {
    with_type!(kind, T => T::stop(stopped))?
}

/// Whether the workload's controller has seen its present generation.
fn is_current(object: &Value) -> bool {
    let generation = |value: &Value| value.as_i64().unwrap_or_default();
    generation(&object["status"]["observedGeneration"]) >= generation(&object["metadata"]["generation"])
}

/// A count in a status, which is left out when it is zero.
fn count(value: &Value) -> i32 {
    value.as_i64().and_then(|count| count.try_into().ok()).unwrap_or_default()
}
