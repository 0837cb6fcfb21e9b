//! A workload as `runtime`, with its ServiceAccount and its budget.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::Draft;
use crate::import::{
    json::{self, has_only, put, text},
    notes::Notes,
    owners::{self, Bundle},
    secrets::Secrets,
    source::Source,
};

/// The fields of a workload's `spec` that `runtime` has too.
const SAME_IN_RUNTIME: [&str; 6] = [
    "progressDeadlineSeconds",
    "podManagementPolicy",
    "serviceName",
    "schedule",
    "timeZone",
    "startingDeadlineSeconds",
];

/// The settings of a Job that `runtime.job` has too.
const JOB_SETTINGS: [&str; 4] = ["backoffLimit", "activeDeadlineSeconds", "completions", "parallelism"];

/// Fields that `runtime` lacks, and without which other pods would run, or would run at other times.
const INDISPENSABLE: [&str; 6] = [
    "spec.paused",
    "spec.suspend",
    "spec.ordinals",
    "spec.completionMode",
    "spec.jobTemplate.spec.completionMode",
    "spec.jobTemplate.spec.suspend",
];

impl Draft {
    pub(super) fn add_workload(&mut self, bundle: &Bundle) -> Result<(), String> {
        let workload = &bundle.main;
        if !workload.is_workload() {
            return Err("it selects the pods of no single workload".to_owned());
        }
        if workload.name != self.name {
            return Err("its Component cannot have its name".to_owned());
        }
        if let Some(path) = INDISPENSABLE.iter().find(|path| !json::all(&workload.object, path).is_empty()) {
            return Err(format!("`runtime` has no field for {path}"));
        }

        let spec = workload.spec();
        let mut runtime = json!({"pod": workload.pod()});
        if !workload.is("Deployment") {
            runtime["kind"] = workload.kind.as_str().into();
        }
        // Kubernetes has service links on by default, and Stackgate has them off.
        if runtime["pod"]["enableServiceLinks"].is_null() {
            runtime["pod"]["enableServiceLinks"] = true.into();
        }
        put(&mut runtime, "labels", workload.pod_labels());
        put(&mut runtime, "annotations", &workload.pod_template()["metadata"]["annotations"]);
        put(&mut runtime, "strategy", &spec["strategy"]);
        put(&mut runtime, "strategy", &spec["updateStrategy"]);
        for field in SAME_IN_RUNTIME {
            put(&mut runtime, field, &spec[field]);
        }
        if workload.is("CronJob") {
            runtime["concurrencyPolicy"] = spec["concurrencyPolicy"].as_str().unwrap_or("Allow").into();
            put(&mut runtime, "job", &job_settings(&spec["jobTemplate"]["spec"]));
        } else if workload.is("Job") {
            put(&mut runtime, "job", &job_settings(spec));
        }
        self.spec["runtime"] = runtime;
        self.add_replicas(bundle);
        Ok(())
    }

    fn add_replicas(&mut self, bundle: &Bundle) {
        let replicas = &bundle.main.spec()["replicas"];
        if !is_autoscaled(bundle) {
            put(&mut self.component, "replicas", replicas);
        } else if !replicas.is_null() {
            self.notes.differs(&bundle.main, "spec.replicas is left to its autoscaler");
        }
    }

    pub(super) fn add_service_account(&mut self, account: &Source) -> bool {
        let is_used = self.spec["runtime"]["pod"]["serviceAccountName"] == account.name;
        let mut fields = account.object.clone();
        json::remove_if(&mut fields, "automountServiceAccountToken", |mounts| mounts == true);
        if !is_used || !has_only(&fields, &["apiVersion", "kind", "metadata"]) {
            return false;
        }
        let mut settings = json!({});
        put(&mut settings, "annotations", account.annotations());
        self.spec["runtime"]["serviceAccount"] = settings;
        json::remove(&mut self.spec, "runtime.pod.serviceAccountName");
        true
    }

    pub(super) fn add_disruption_budget(&mut self, budget: &Source, workload: &Source) -> bool {
        if !workload.is_any(&["Deployment", "StatefulSet"]) {
            return false;
        }
        let mut settings = budget.spec().clone();
        json::remove(&mut settings, "selector");
        self.spec["runtime"]["disruptionBudget"] = settings;
        true
    }
}

pub(super) fn is_autoscaled(bundle: &Bundle) -> bool {
    bundle.companions.iter().any(|companion| owners::scales(companion, &bundle.main))
}

fn job_settings(job: &Value) -> Value {
    let mut settings = json!({});
    for field in JOB_SETTINGS {
        put(&mut settings, field, &job[field]);
    }
    settings
}

/// Changes what a pod must not have in a Template, in ways that its containers do not notice.
pub(super) fn repair_pod(workload: &mut Source, secrets: &Secrets, notes: &mut Notes) {
    let namespace = workload.namespace.clone();
    let mut changes = Vec::new();
    let Some(pod) = workload.pod_mut() else { return };
    for list in ["containers", "initContainers"] {
        json::each_map(pod, list, &mut |container| {
            for secret in secrets.refer_to(&namespace, container) {
                changes.push(format!("a value that is also in Secret {secret:?} is now read from there"));
            }
            for name in container.get_mut("env").map(keep_last_of_each_name).unwrap_or_default() {
                changes.push(format!("of the environment variables named {name} only the last is kept, which counted"));
            }
        });
    }
    for name in pod.get_mut("imagePullSecrets").map(keep_last_of_each_name).unwrap_or_default() {
        changes.push(format!("the image pull secret {name:?} is listed once"));
    }
    for change in changes {
        notes.differs(workload, change);
    }
}

/// Removes all but the last item of each name, since server-side apply rejects duplicates. Returns the names that were
/// repeated.
fn keep_last_of_each_name(list: &mut Value) -> Vec<String> {
    let Value::Array(list) = list else { return Vec::new() };
    let mut seen = BTreeSet::new();
    let mut repeated = Vec::new();
    list.reverse();
    list.retain(|item| {
        let name = text(&item["name"]);
        let is_new = seen.insert(name.to_owned());
        if !is_new {
            repeated.push(name.to_owned());
        }
        is_new
    });
    list.reverse();
    repeated
}
