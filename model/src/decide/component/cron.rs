//! The runs of a CronJob: starting one on request, and clearing away one that can never start.

use k8s_openapi::{
    api::batch::v1::{Job, JobTemplateSpec},
    apimachinery::pkg::apis::meta::v1::OwnerReference,
};
use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::{
    Action,
    runs::{Runs, has_begun},
};
use crate::{
    Kind, ResolvedComponent,
    decide::children::Manifest,
    labels,
    observed::LiveChild,
    plan::{Child, Object},
};

/// Returns the actions for the runs of a CronJob. `live` must already match the CronJob's `manifest`.
pub(super) fn steps(manifest: &Manifest, live: &LiveChild, resolved: &ResolvedComponent<'_>) -> Vec<Action> {
    let observed = resolved.observed;
    let template = &manifest.body["spec"]["jobTemplate"];
    let mut active = observed.runs_of(&live.id);
    active.retain(|run| run.job().is_some_and(|status| status.outcome.is_none()));

    // A run of an earlier spec that cannot start never ends, and under `Forbid` no other would ever begin.
    let attempt = &template["metadata"]["annotations"][labels::ATTEMPT];
    for run in active.iter().filter(|run| !run.terminating) {
        let is_outdated = run.job().is_some_and(|status| !status.attempt.is_empty() && *attempt != status.attempt);
        let is_scheduled = crate::workload::kind_from_owner(&live.id.name, "Job", &run.id.name).is_some();
        if is_outdated && is_scheduled && !has_begun(run, &resolved.id, observed) {
            return vec![Action::Delete(run.clone())];
        }
    }

    let Some(component) = observed.component(&resolved.id) else { return Vec::new() };
    let runs = Runs::of(&component);
    let Some(rerun) = runs.rerun(&component, &live.id) else { return Vec::new() };
    // The Job's name is derived from the request, so that a crash before it is recorded cannot start a second run.
    let name = format!("{}-{}", live.id.name, hex::encode(&Sha256::digest(format!("{}{rerun}", live.uid))[..5]));
    let id = Kind::Job.id(&live.id.namespace, &name);
    if observed.get(&id).is_some() {
        return vec![runs.store_rerun(&component, &live.id, rerun)];
    }
    if !active.is_empty() || resolved.disabled() {
        return Vec::new();
    }
    let Ok(template) = JobTemplateSpec::deserialize(template) else { return Vec::new() };
    let mut job = Child::new(id, Object::Job(Box::new(Job { spec: template.spec, ..Job::default() })), &resolved.id);
    job.annotate(template.metadata.and_then(|metadata| metadata.annotations).unwrap_or_default());
    job.annotate([("cronjob.kubernetes.io/instantiate".to_owned(), "manual".to_owned())]);
    let owner = OwnerReference {
        api_version: Kind::CronJob.resource().api_version,
        kind: Kind::CronJob.to_string(),
        name: live.id.name.to_string(),
        uid: live.uid.clone(),
        controller: Some(true),
        block_owner_deletion: None,
    };
    vec![Action::StartJob { manifest: Box::new(Manifest::new(&job, Some(&owner))), component }]
}
