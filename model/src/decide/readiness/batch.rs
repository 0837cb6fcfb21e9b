//! The health of a Job and of a CronJob.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::api::batch::v1::CronJobSpec;

use super::{live_pods, newest_stuck, not_created};
use crate::{
    Id, Kind, Plan, ResolvedComponent,
    api::{Health, Reason},
    decide::component::{RunState, describe_failure, run_state},
    labels,
    observed::LiveChild,
    plan::{Child, Object},
};

/// Why a Job's pod does not start, if one does not.
pub(crate) fn stuck_job(resolved: &ResolvedComponent<'_>, job: &Id) -> Option<Health> {
    let mut pods = live_pods(resolved);
    pods.retain(|(_, pod)| pod.job() == Some(&job.name));
    newest_stuck(&pods)
}

pub(super) fn job(resolved: &ResolvedComponent<'_>, plan: &Plan, job: &Child) -> Health {
    match run_state(job, resolved) {
        RunState::Succeeded => Reason::Completed.ready("its Job has succeeded"),
        RunState::Failed(why) => {
            let retry = format!("change the spec or the annotation {} to try again", labels::RERUN);
            Reason::JobFailed.stalled(format!("its Job has failed: {why}, and {retry}"))
        }
        RunState::Running => {
            stuck_job(resolved, &job.id).unwrap_or_else(|| Reason::Progressing.reconciling("its Job is running"))
        }
        RunState::Due if resolved.observed.get(&job.id).is_some() => {
            Reason::Progressing.reconciling("its Job starts once the run before it has ended")
        }
        RunState::Due => not_created(resolved, plan, job.id.kind),
    }
}

pub(super) fn cron_job(resolved: &ResolvedComponent<'_>, plan: &Plan, live: &LiveChild) -> Health {
    if live.workload().is_some_and(|status| status.stopped) {
        return Reason::Progressing.reconciling("its CronJob is suspended; set spec.suspend to false there to go on");
    }
    if let Some(stuck) = present_runs(resolved, plan).iter().find_map(|run| stuck_job(resolved, &run.id)) {
        return stuck;
    }
    if let Some(failed) = failed_run(resolved, plan).and_then(|run| failure(&run, None)) {
        return failed;
    }
    let schedule = cron_job_spec(plan).map(|spec| spec.schedule.as_str()).unwrap_or_default();
    Reason::Scheduled.ready(format!("runs at {schedule:?}"))
}

fn cron_job_spec(plan: &Plan) -> Option<&CronJobSpec> {
    let Object::CronJob(cron_job) = &plan.workload()?.object else { return None };
    cron_job.spec.as_ref()
}

/// Returns the Jobs of the CronJob's present spec, oldest first. It is empty if the workload is not a CronJob.
fn present_runs(resolved: &ResolvedComponent<'_>, plan: &Plan) -> Vec<Arc<LiveChild>> {
    let Some(metadata) = cron_job_spec(plan).and_then(|spec| spec.job_template.metadata.as_ref()) else {
        return Vec::new();
    };
    let attempt = metadata.annotations.as_ref().and_then(|annotations| annotations.get(labels::ATTEMPT));
    let mut runs = resolved.observed.runs_of(&Id { kind: Kind::CronJob, ..resolved.id.clone() });
    runs.retain(|run| run.job().is_some_and(|status| Some(&status.attempt) == attempt));
    runs.sort_by_key(|run| run.job().and_then(|status| status.created));
    runs
}

/// Returns the latest finished Job of the CronJob's present spec, if that Job failed.
pub(crate) fn failed_run(resolved: &ResolvedComponent<'_>, plan: &Plan) -> Option<Arc<LiveChild>> {
    for run in present_runs(resolved, plan).into_iter().rev() {
        match run.job()?.outcome {
            Some(Ok(())) => return None,
            Some(Err(_)) => return Some(run),
            None => {}
        }
    }
    None
}

fn failure(run: &LiveChild, exit: Option<&str>) -> Option<Health> {
    let Some(Err(why)) = &run.job()?.outcome else { return None };
    Some(Reason::JobFailed.stalled(format!("its last run has failed: {}", describe_failure(&run.id, why, exit))))
}

/// Adds the exit code to the health of a CronJob whose run has failed. Finished pods are not cached, so only the
/// controller, which has read `exits`, can tell it.
pub(crate) fn add_exit_of_failed_run(
    resolved: &ResolvedComponent<'_>,
    plan: &Plan,
    health: &mut Health,
    exits: &BTreeMap<Id, Option<String>>,
) {
    if health.is(Reason::JobFailed)
        && let Some(run) = failed_run(resolved, plan)
        && let Some(exit) = exits.get(&run.id)
        && let Some(with_exit) = failure(&run, exit.as_deref())
    {
        *health = with_exit;
    }
}
