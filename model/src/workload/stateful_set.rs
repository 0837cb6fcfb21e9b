//! A StatefulSet as a workload.

use k8s_openapi::api::{
    apps::v1::StatefulSet,
    core::v1::{PersistentVolumeClaim, PodTemplateSpec},
};
use serde::Deserialize;
use serde_json::Value;

use super::{KindOfWorkload, Workload, WorkloadStatus, count, is_current};

/// What is kept of a live StatefulSet besides its counts.
#[derive(Debug)]
pub struct StatefulSetStatus {
    /// The revision that all pods had when a rollout last finished.
    pub current_revision: String,
    pub update_revision: String,
    /// This field and `claim_templates` are immutable in Kubernetes.
    pub pod_management_policy: String,
    pub claim_templates: Vec<PersistentVolumeClaim>,
}

impl Workload for StatefulSet {
    fn pod_template(&self) -> Option<&PodTemplateSpec> {
        Some(&self.spec.as_ref()?.template)
    }

    fn pod_template_mut(&mut self) -> &mut PodTemplateSpec {
        &mut self.spec.get_or_insert_default().template
    }
}

impl KindOfWorkload for StatefulSet {
    fn observe(set: &Value) -> Result<WorkloadStatus, serde_json::Error> {
        let spec = &set["spec"];
        let status = &set["status"];
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let wanted = Option::deserialize(&spec["replicas"])?.unwrap_or(1);
        let strategy = &spec["updateStrategy"];
        let partition = count(&strategy["rollingUpdate"]["partition"]);
        let details = StatefulSetStatus {
            current_revision: text(&status["currentRevision"]),
            update_revision: text(&status["updateRevision"]),
            pod_management_policy: spec["podManagementPolicy"].as_str().unwrap_or("OrderedReady").to_owned(),
            claim_templates: Option::deserialize(&spec["volumeClaimTemplates"])?.unwrap_or_default(),
        };
        Ok(WorkloadStatus {
            wanted,
            current: is_current(set),
            total: count(&status["replicas"]),
            updated: count(&status["updatedReplicas"]),
            available: count(&status["availableReplicas"]),
            ready: count(&status["readyReplicas"]),
            may_stay_old: if strategy["type"] == "OnDelete" { wanted } else { partition.min(wanted) },
            stateful_set: Some(Box::new(details)),
            ..WorkloadStatus::default()
        })
    }

    fn runs_pod(name: &str, owner_kind: &str, owner_name: &str) -> bool {
        owner_kind == "StatefulSet" && owner_name == name
    }
}
