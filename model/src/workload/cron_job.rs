//! A CronJob as a workload.

use k8s_openapi::api::{batch::v1::CronJob, core::v1::PodTemplateSpec};
use serde_json::{Value, json};

use super::{KindOfWorkload, Workload, WorkloadStatus};

impl Workload for CronJob {
    fn pod_template(&self) -> Option<&PodTemplateSpec> {
        Some(&self.spec.as_ref()?.job_template.spec.as_ref()?.template)
    }

    fn pod_template_mut(&mut self) -> &mut PodTemplateSpec {
        &mut self.spec.get_or_insert_default().job_template.spec.get_or_insert_default().template
    }
}

impl KindOfWorkload for CronJob {
    const POD_TEMPLATE: &str = "/spec/jobTemplate/spec/template";

    fn observe(cron_job: &Value) -> Result<WorkloadStatus, serde_json::Error> {
        Ok(WorkloadStatus { current: true, stopped: cron_job["spec"]["suspend"] == true, ..WorkloadStatus::default() })
    }

    /// A run is called `<cronjob>-<number>`: the minute that it was due, or a hash for one that was asked for.
    fn runs_pod(name: &str, owner_kind: &str, owner_name: &str) -> bool {
        let Some((cron_job, number)) = owner_name.rsplit_once('-') else { return false };
        owner_kind == "Job" && cron_job == name && number.bytes().all(|digit| digit.is_ascii_hexdigit())
    }

    fn stop(stopped: bool) -> Option<Value> {
        Some(json!({"spec": {"suspend": stopped}}))
    }
}
