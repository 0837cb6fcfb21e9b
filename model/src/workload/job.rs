//! A Job as a workload. Hooks and the runs of a CronJob are read the same way.

use jiff::Timestamp;
use k8s_openapi::api::{batch::v1::Job, core::v1::PodTemplateSpec};
use serde::Deserialize;
use serde_json::Value;

use super::{Condition, KindOfWorkload, Stuck, Workload, WorkloadStatus, count};
use crate::labels;

/// What a live Job was started for, and how it has ended.
#[derive(Debug)]
pub struct JobStatus {
    /// The annotations `stackgate.dev/run`, `stackgate.dev/attempt` and `stackgate.dev/rerun`.
    pub run: String,
    pub attempt: String,
    pub rerun: Option<String>,
    /// The Job's result, which is `None` until it has finished.
    pub outcome: Option<Result<(), Stuck>>,
    /// Whether any of its pods has succeeded or failed.
    pub has_ended_pods: bool,
    /// How many of its pods are pending or running, and how many of those are Ready.
    pub active: i32,
    pub ready: i32,
    /// The CronJob that it is a run of.
    pub cron_job: Option<String>,
    pub created: Option<Timestamp>,
}

impl Workload for Job {
    fn pod_template(&self) -> Option<&PodTemplateSpec> {
        Some(&self.spec.as_ref()?.template)
    }

    fn pod_template_mut(&mut self) -> &mut PodTemplateSpec {
        &mut self.spec.get_or_insert_default().template
    }
}

impl KindOfWorkload for Job {
    fn observe(job: &Value) -> Result<WorkloadStatus, serde_json::Error> {
        let metadata = &job["metadata"];
        let status = &job["status"];
        let annotation = |key: &str| metadata["annotations"][key].as_str().map(str::to_owned);
        let conditions = Condition::all(job);
        let outcome = match Condition::stuck(&conditions, "Failed", "True") {
            Some(why) => Some(Err(why)),
            None => Condition::stuck(&conditions, "Complete", "True").map(|_| Ok(())),
        };
        let mut owners = metadata["ownerReferences"].as_array().into_iter().flatten();
        let cron_job = owners.find(|owner| owner["kind"] == "CronJob").and_then(|owner| owner["name"].as_str());
        let uncounted = status["uncountedTerminatedPods"].as_object().is_some_and(|pods| !pods.is_empty());
        let details = JobStatus {
            run: annotation(labels::RUN).unwrap_or_default(),
            attempt: annotation(labels::ATTEMPT).unwrap_or_default(),
            rerun: annotation(labels::RERUN),
            outcome,
            has_ended_pods: count(&status["succeeded"]) + count(&status["failed"]) > 0 || uncounted,
            active: count(&status["active"]),
            ready: count(&status["ready"]),
            cron_job: cron_job.map(str::to_owned),
            created: Option::deserialize(&metadata["creationTimestamp"])?,
        };
        Ok(WorkloadStatus { current: true, job: Some(Box::new(details)), ..WorkloadStatus::default() })
    }

    fn runs_pod(name: &str, owner_kind: &str, owner_name: &str) -> bool {
        owner_kind == "Job" && owner_name == name
    }
}
