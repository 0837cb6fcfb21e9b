//! Jobs and hooks: when one is due, and remembering how each has ended.
//!
//! The memory is the annotation `stackgate.dev/runs` on the Component, which outlasts a Job's clean-up and a restore.
//! A finalizer holds each Job until its result is in there, so that no result is lost while Stackgate is down.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Action, Purpose};
use crate::{
    Id, Kind, Observed, Plan, ResolvedComponent,
    api::{Component, Stored},
    decide::children::Manifest,
    labels,
    observed::{LiveChild, Query},
    plan::Child,
    wording::clip,
    workload::Stuck,
};

/// The result of each Job, by name. This is stored in users' objects, so fields may be added but never change meaning.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Runs(BTreeMap<String, Run>);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Run {
    /// The `stackgate.dev/run` of the last Job that succeeded.
    #[serde(skip_serializing_if = "Option::is_none")]
    succeeded: Option<String>,
    /// Present if the last Job failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    failed: Option<Failed>,
    /// The last value of `stackgate.dev/rerun` that has been acted on.
    #[serde(skip_serializing_if = "Option::is_none")]
    rerun: Option<String>,
    /// The uid of the last Job.
    #[serde(skip_serializing_if = "String::is_empty")]
    job: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Failed {
    attempt: String,
    message: String,
}

impl Runs {
    pub fn of(component: &Component) -> Self {
        component.annotation(labels::RUNS).and_then(|runs| serde_json::from_str(runs).ok()).unwrap_or_default()
    }

    fn run(&self, job: &Id) -> Run {
        self.0.get(&*job.name).cloned().unwrap_or_default()
    }

    /// Returns the value of `stackgate.dev/rerun`, unless this Job or CronJob has already been run for it.
    pub fn rerun<'a>(&self, component: &'a Component, job: &Id) -> Option<&'a str> {
        component.annotation(labels::RERUN).filter(|value| self.run(job).rerun.as_deref() != Some(value))
    }

    fn store(mut self, component: &Arc<Component>, job: &Id, run: Run) -> Action {
        self.0.insert(job.name.to_string(), run);
        self.write(component)
    }

    fn write(&self, component: &Arc<Component>) -> Action {
        Action::RecordRuns { component: component.clone(), runs: serde_json::to_string(self).unwrap_or_default() }
    }

    pub fn store_rerun(self, component: &Arc<Component>, job: &Id, rerun: &str) -> Action {
        let run = Run { rerun: Some(rerun.to_owned()), ..self.run(job) };
        self.store(component, job, run)
    }
}

/// Where a planned Job stands.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum RunState {
    Succeeded,
    /// The message says why the Job failed, and gives the command that shows its logs.
    Failed(String),
    Running,
    Due,
}

pub(crate) fn state(job: &Child, resolved: &ResolvedComponent<'_>) -> RunState {
    let attempt = job.annotation(labels::ATTEMPT);
    if let Some(live) = resolved.observed.child(&resolved.id, &job.id)
        && is_unsettled(&live)
    {
        let is_planned = live.job().is_some_and(|status| Some(&*status.attempt) == attempt) && !live.terminating;
        return if is_planned { RunState::Running } else { RunState::Due };
    }
    // This reconcile may have recorded a result since it began.
    let latest = resolved.observed.component(&resolved.id);
    let runs = Runs::of(latest.as_deref().unwrap_or(resolved.component));
    let run = runs.run(&job.id);
    match run.failed {
        _ if runs.rerun(resolved.component, &job.id).is_some() => RunState::Due,
        Some(failed) if Some(&*failed.attempt) == attempt => RunState::Failed(failed.message),
        _ if run.succeeded.as_deref() == job.annotation(labels::RUN) => RunState::Succeeded,
        _ => RunState::Due,
    }
}

/// Whether a Job still runs, or its result has yet to be recorded.
fn is_unsettled(job: &LiveChild) -> bool {
    job.is_unrecorded() || job.job().is_some_and(|status| status.outcome.is_none())
}

fn jobs(component: &Id, observed: &dyn Observed) -> Vec<Arc<LiveChild>> {
    let mut children = observed.children(component);
    children.retain(|child| child.id.kind == Kind::Job);
    children
}

/// Returns the Jobs whose result is not recorded. Those are the Jobs with the finalizer, and any that the Component has
/// no entry for because `kubectl replace` has dropped its annotations.
fn unrecorded(component: &Id, observed: &dyn Observed) -> Vec<Arc<LiveChild>> {
    let mut jobs = jobs(component, observed);
    if jobs.is_empty() {
        return jobs;
    }
    let runs = observed.component(component).filter(|stored| !stored.terminating()).map(|stored| Runs::of(&stored));
    let is_forgotten = |job: &LiveChild| {
        let is_unknown = runs.as_ref().is_some_and(|runs| !runs.0.contains_key(&*job.id.name));
        is_unknown && job.made_by_stackgate() && !job.terminating
    };
    jobs.retain(|job| job.is_unrecorded() || is_forgotten(job));
    jobs
}

/// The Jobs that have failed, and whose pods have to be read for the exit code.
pub(super) fn unrecorded_failures(component: &Id, observed: &dyn Observed) -> Vec<Arc<LiveChild>> {
    let mut jobs = unrecorded(component, observed);
    jobs.retain(|job| job.job().is_some_and(|status| matches!(status.outcome, Some(Err(_)))));
    jobs
}

/// Records the result of each finished Job, and then removes that Job's finalizer. `exits` says how the last pod of
/// each failed Job ended, if that is known.
pub(super) fn record(component: &Id, observed: &dyn Observed, exits: &BTreeMap<Id, Option<String>>) -> Vec<Action> {
    let stored = observed.component(component).filter(|stored| !stored.terminating());
    let mut runs = stored.as_deref().map(Runs::of).unwrap_or_default();
    let mut has_news = false;
    let mut actions = Vec::new();
    for job in &unrecorded(component, observed) {
        let Some(status) = job.job() else { continue };
        let mut run = runs.run(&job.id);
        let was_cut_short = job.terminating && status.outcome.is_none();
        if stored.is_none() || was_cut_short || run.job == job.uid {
            actions.push(release(job));
            continue;
        }
        match (&status.outcome, exits.get(&job.id)) {
            (Some(Ok(())), _) => {
                run.succeeded = Some(status.run.clone());
                run.failed = None;
            }
            (Some(Err(why)), Some(exit)) => {
                let message = describe_failure(&job.id, why, exit.as_deref());
                run.failed = Some(Failed { attempt: status.attempt.clone(), message });
            }
            _ => continue,
        }
        run.rerun = status.rerun.clone().or(run.rerun);
        run.job.clone_from(&job.uid);
        runs.0.insert(job.id.name.to_string(), run);
        has_news = true;
    }
    // All results go into one write, since a reconcile writes this annotation only once.
    if has_news && let Some(stored) = &stored {
        actions.push(runs.write(stored));
    }
    actions
}

fn release(job: &Arc<LiveChild>) -> Action {
    let others: Vec<&String> = job.finalizers.iter().filter(|name| *name != labels::RUN_FINALIZER).collect();
    Action::patch(job, Purpose::ReleaseJob, json!({"metadata": {"finalizers": others}}))
}

/// Says why a Job has failed, by how its last pod has ended if that is known, and how to see its logs.
pub(crate) fn describe_failure(job: &Id, why: &Stuck, exit: Option<&str>) -> String {
    let cause = exit.map_or_else(|| clip(&why.message, 200), str::to_owned);
    format!("{cause} ({}); see `kubectl -n {} logs job/{}`", why.reason, job.namespace, job.name)
}

/// Forgets a failure once the plan has gone back to what last succeeded, so that the failed spec is tried again if it
/// returns.
pub(super) fn forget_failure(job: &Child, resolved: &ResolvedComponent<'_>) -> Option<Action> {
    let stored = resolved.observed.component(&resolved.id)?;
    let runs = Runs::of(&stored);
    let mut run = runs.run(&job.id);
    run.failed.take()?;
    Some(runs.store(&stored, &job.id, run))
}

/// The `stackgate.dev/run` with which this Job has last succeeded.
pub(crate) fn last_success(component: &Component, job: &Id) -> Option<String> {
    Runs::of(component).run(job).succeeded
}

/// Returns the `stackgate.dev/runs` that marks all Jobs and hooks of `earlier` as succeeded, so that a rollback does
/// not run them again. Returns `None` if the annotation already says so.
pub(crate) fn runs_for_going_back(component: &Component, earlier: &Plan) -> Option<String> {
    let mut runs = Runs::of(component);
    for job in earlier.children.iter().filter(|child| child.id.kind == Kind::Job) {
        let run = runs.0.entry(job.id.name.to_string()).or_default();
        run.succeeded = job.annotation(labels::RUN).map(str::to_owned);
        run.failed = None;
        run.rerun = component.annotation(labels::RERUN).map(str::to_owned);
    }
    if runs == Runs::of(component) { None } else { serde_json::to_string(&runs).ok() }
}

/// Returns the `stackgate.dev/runs` with all failures cleared, so that they are retried. Returns `None`
/// if nothing failed.
pub(crate) fn runs_for_retry(component: &Component) -> Option<String> {
    let mut runs = Runs::of(component);
    for run in runs.0.values_mut() {
        run.failed = None;
    }
    if runs == Runs::of(component) { None } else { serde_json::to_string(&runs).ok() }
}

/// Whether a Job or workload can be created now.
pub(super) enum Way {
    Clear,
    /// These deletions have to happen first. If there are none, something has to finish by itself.
    Blocked(Vec<Action>),
}

/// Says whether `job` can start. Two Jobs of a Component never run at once, and one that has begun is left to finish
/// even if the plan has changed.
pub(super) fn way_for(job: &Child, plan: &Plan, resolved: &ResolvedComponent<'_>) -> Way {
    let observed = resolved.observed;
    let mut blocked = false;
    let mut deletions = Vec::new();
    for live in jobs(&resolved.id, observed) {
        let planned = plan.children.iter().find(|child| child.id == live.id);
        let attempt = planned.and_then(|child| child.annotation(labels::ATTEMPT));
        let is_outdated = live.job().is_some_and(|status| Some(&*status.attempt) != attempt);
        let is_in_the_way = is_unsettled(&live) || live.id == job.id;
        let may_go = !is_unsettled(&live) || (is_outdated && !has_begun(&live, &resolved.id, observed));
        blocked |= is_in_the_way;
        if is_in_the_way && may_go && !live.terminating {
            deletions.push(Action::Delete(live));
        }
    }
    // A Job that someone has deleted leaves pods that are still stopping.
    let pods = observed.pods(&Query::Pods(resolved.id.clone()));
    blocked |= pods.iter().any(|(_, pod)| pod.job().is_some_and(|_| pod.workload_kind() != Some(Kind::CronJob)));
    if blocked { Way::Blocked(deletions) } else { Way::Clear }
}

/// Whether any container of a Job may have run. One whose pods are all stuck before their start can be replaced.
pub(crate) fn has_begun(job: &LiveChild, component: &Id, observed: &dyn Observed) -> bool {
    let Some(status) = job.job() else { return false };
    if status.outcome.is_some() || status.has_ended_pods || status.ready > 0 {
        return true;
    }
    let mut pods = observed.pods(&Query::Pods(component.clone()));
    pods.retain(|(_, pod)| pod.job() == Some(&job.id.name));
    // The cache of pods may be behind, so a pod that only the Job knows of may be running.
    let has_unseen_pods = pods.len() < status.active.unsigned_abs() as usize;
    has_unseen_pods || pods.iter().any(|(_, pod)| !pod.cannot_start())
}

/// Creates a Job with the finalizer that keeps it until its result is recorded.
pub(super) fn start(mut manifest: Manifest, resolved: &ResolvedComponent<'_>) -> Option<Action> {
    let metadata = &mut manifest.body["metadata"];
    metadata["finalizers"] = json!([labels::RUN_FINALIZER]);
    if let Some(rerun) = resolved.component.annotation(labels::RERUN) {
        metadata["annotations"][labels::RERUN] = rerun.into();
    }
    Some(Action::StartJob { manifest: Box::new(manifest), component: resolved.observed.component(&resolved.id)? })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::world::World;

    #[test]
    fn a_job_has_begun_unless_all_its_pods_are_seen_to_be_stuck_before_their_start() {
        let labels = "labels: {app.kubernetes.io/managed-by: stackgate, stackgate.dev/component: task}";
        let stuck = "{phase: Pending, containerStatuses: [{state: {waiting: {reason: ErrImagePull}}}]}";
        let table = [
            ("{}", None, false),
            ("{active: 1}", None, true),
            ("{failed: 1}", None, true),
            ("{active: 1}", Some(stuck), false),
            ("{active: 1, ready: 1}", Some(stuck), true),
            ("{active: 1}", Some("{phase: Pending}"), true),
        ];
        for (status, pod, expected) in table {
            let mut world = World::of(&format!("{{kind: Job, metadata: {{name: task, {labels}}}, status: {status}}}"));
            if let Some(pod) = pod {
                let owner = "ownerReferences: [{kind: Job, name: task}]";
                world = world.with(&format!("{{kind: Pod, metadata: {{name: p, {labels}, {owner}}}, status: {pod}}}"));
            }
            let job = world.observed().existing(&Kind::Job.id("shop", "task")).unwrap();
            let component = Kind::Component.id("shop", "task");
            assert_eq!(has_begun(&job, &component, world.observed()), expected, "{status} {pod:?}");
        }
    }
}
