//! A Deployment as a workload.

use k8s_openapi::api::{apps::v1::Deployment, core::v1::PodTemplateSpec};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Condition, KindOfWorkload, Workload, WorkloadStatus, count, is_current};

const RECREATE: &str = "Recreate";

impl Workload for Deployment {
    fn pod_template(&self) -> Option<&PodTemplateSpec> {
        Some(&self.spec.as_ref()?.template)
    }

    fn pod_template_mut(&mut self) -> &mut PodTemplateSpec {
        &mut self.spec.get_or_insert_default().template
    }

    /// The API server defaults `rollingUpdate`, and refuses it beside `Recreate`. No apply can remove a default.
    fn prepare_update(&self, live: &WorkloadStatus) -> Option<Value> {
        let strategy = self.spec.as_ref()?.strategy.as_ref()?;
        if live.recreates || strategy.type_.as_deref() != Some(RECREATE) {
            return None;
        }
        Some(json!({"spec": {"strategy": {"type": RECREATE, "rollingUpdate": null}}}))
    }
}

impl KindOfWorkload for Deployment {
    fn observe(deployment: &Value) -> Result<WorkloadStatus, serde_json::Error> {
        let spec = &deployment["spec"];
        let status = &deployment["status"];
        let conditions = Condition::all(deployment);
        Ok(WorkloadStatus {
            wanted: Option::deserialize(&spec["replicas"])?.unwrap_or(1),
            recreates: spec["strategy"]["type"] == RECREATE,
            paused: spec["paused"] == true,
            current: is_current(deployment),
            total: count(&status["replicas"]),
            updated: count(&status["updatedReplicas"]),
            available: count(&status["availableReplicas"]),
            ready: count(&status["readyReplicas"]),
            refused: Condition::stuck(&conditions, "ReplicaFailure", "True"),
            overdue: Condition::stuck(&conditions, "Progressing", "False"),
            ..WorkloadStatus::default()
        })
    }

    /// A Deployment's pods belong to a ReplicaSet that is called `<deployment>-<hash>`.
    fn runs_pod(name: &str, owner_kind: &str, owner_name: &str) -> bool {
        owner_kind == "ReplicaSet" && owner_name.rsplit_once('-').is_some_and(|(deployment, _)| deployment == name)
    }
}
