//! A DaemonSet as a workload.

use k8s_openapi::api::{apps::v1::DaemonSet, core::v1::PodTemplateSpec};
use serde_json::{Value, json};

use super::{KindOfWorkload, Workload, WorkloadStatus, count, is_current};
use crate::labels;

impl Workload for DaemonSet {
    fn pod_template(&self) -> Option<&PodTemplateSpec> {
        Some(&self.spec.as_ref()?.template)
    }

    fn pod_template_mut(&mut self) -> &mut PodTemplateSpec {
        &mut self.spec.get_or_insert_default().template
    }
}

impl KindOfWorkload for DaemonSet {
    fn observe(set: &Value) -> Result<WorkloadStatus, serde_json::Error> {
        let spec = &set["spec"];
        let status = &set["status"];
        let wanted = count(&status["desiredNumberScheduled"]);
        let generation = &set["metadata"]["annotations"]["deprecated.daemonset.template.generation"];
        Ok(WorkloadStatus {
            wanted,
            current: is_current(set),
            total: count(&status["currentNumberScheduled"]),
            updated: count(&status["updatedNumberScheduled"]),
            available: count(&status["numberAvailable"]),
            ready: count(&status["numberReady"]),
            may_stay_old: if spec["updateStrategy"]["type"] == "OnDelete" { wanted } else { 0 },
            stopped: spec["template"]["spec"]["nodeSelector"][labels::DISABLED].is_string(),
            template_generation: generation.as_str().map(str::to_owned),
            ..WorkloadStatus::default()
        })
    }

    fn runs_pod(name: &str, owner_kind: &str, owner_name: &str) -> bool {
        owner_kind == "DaemonSet" && owner_name == name
    }

    /// Stops a DaemonSet by making it select a label that no node has.
    fn stop(stopped: bool) -> Option<Value> {
        Some(json!({"spec": {"template": {"spec": {"nodeSelector": {labels::DISABLED: stopped.then_some("true")}}}}}))
    }
}
