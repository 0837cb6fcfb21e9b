//! A Deployment as a [`Workload`].

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use k8s_openapi::api::{apps::v1::Deployment, core::v1::PodTemplateSpec};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Condition, Workload, WorkloadStatus};
use crate::labels;

const RECREATE: &str = "Recreate";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    observed_generation: i64,
    replicas: i32,
    updated_replicas: i32,
    available_replicas: i32,
    ready_replicas: i32,
    conditions: Vec<Condition>,
}

impl Workload for Deployment {
    fn pod_template_pointer(&self) -> &'static str {
        "/spec/template"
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

    fn observe(deployment: &Value) -> Result<WorkloadStatus, serde_json::Error> {
        let spec = &deployment["spec"];
        let pods = &spec["template"];
        let status = Option::<Status>::deserialize(&deployment["status"])?.unwrap_or_default();
        let generation = deployment["metadata"]["generation"].as_i64().unwrap_or_default();
        Ok(WorkloadStatus {
            wanted: Option::deserialize(&spec["replicas"])?.unwrap_or(1),
            recreates: spec["strategy"]["type"] == RECREATE,
            paused: spec["paused"] == true,
            current: status.observed_generation >= generation,
            total: status.replicas,
            updated: status.updated_replicas,
            available: status.available_replicas,
            ready: status.ready_replicas,
            refused: Condition::stuck(&status.conditions, "ReplicaFailure", "True"),
            overdue: Condition::stuck(&status.conditions, "Progressing", "False"),
            reload_hash: Option::deserialize(&pods["metadata"]["annotations"][labels::RELOAD_HASH])?,
            pod_category: Option::deserialize(&pods["metadata"]["labels"][labels::CATEGORY])?,
            pod_template_hash: BuildHasherDefault::<DefaultHasher>::new().hash_one(pods),
            ..WorkloadStatus::default()
        })
    }

    /// A Deployment's pods belong to a ReplicaSet that is called `<deployment>-<hash>`.
    fn behind<'a>(owner_kind: &str, owner_name: &'a str) -> Option<&'a str> {
        if owner_kind != "ReplicaSet" {
            return None;
        }
        owner_name.rsplit_once('-').map(|(deployment, _hash)| deployment)
    }
}
