//! The health of a Job and of a CronJob.

use super::{live_pods, newest_stuck, not_created};
use crate::{
    Id, Plan, ResolvedComponent,
    api::{Health, Reason},
    decide::component::{RunState, logs_command, run_state},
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

pub(super) fn cron_job(resolved: &ResolvedComponent<'_>, planned: &Child, live: &LiveChild) -> Health {
    let Object::CronJob(cron_job) = &planned.object else { return Reason::Scheduled.ready("is scheduled") };
    if live.workload().is_some_and(|status| status.stopped) {
        return Reason::Progressing.reconciling("its CronJob is suspended; set spec.suspend to false there to go on");
    }
    let spec = cron_job.spec.clone().unwrap_or_default();
    let annotations = spec.job_template.metadata.and_then(|metadata| metadata.annotations).unwrap_or_default();
    let mut runs = resolved.observed.runs_of(&live.id);
    runs.retain(|run| run.job().is_some_and(|status| Some(&status.attempt) == annotations.get(labels::ATTEMPT)));
    runs.sort_by_key(|run| run.job().and_then(|status| status.created));
    if let Some(stuck) = runs.iter().find_map(|run| stuck_job(resolved, &run.id)) {
        return stuck;
    }
    match runs.iter().rev().find_map(|run| Some((run, run.job()?.outcome.as_ref()?))) {
        Some((run, Err(why))) => Reason::JobFailed.stalled(format!(
            "its last run has failed: {} ({}); see `{}`",
            why.message,
            why.reason,
            logs_command(&run.id)
        )),
        _ => Reason::Scheduled.ready(format!("runs at {:?}", spec.schedule)),
    }
}
