//! The Component controller's decisions: given what was observed, what to write next and what to report.
//!
//! The controller calls [`next`], performs the actions, and calls it again until there are none. So each action is
//! decided on the result of the ones before it.

mod action;
mod converge;
mod cron;
mod data;
mod inventory;
mod pods;
mod resources;
mod runs;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

pub use action::{Action, KeyValue, Purpose};
use converge::{Convergence, Pass};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
pub(crate) use runs::{
    RunState, describe_failure, has_begun, last_success, runs_for_going_back, runs_for_retry, state as run_state,
};

use super::{
    adoption,
    children::{Cleanup, Digests, Manifest, cleanup, is_retained, replica_sets_in_doubt, replica_sets_left},
    readiness, reload,
};
pub use crate::inventory::Identity;
use crate::{
    Cause, Id, Observed, Plan, Problems, ResolvedComponent,
    api::{ComponentStatus, Health, Phase, Reason, Stored},
    labels,
    observed::LiveChild,
};

/// How soon to reconcile again when no watch would report a change. For example, a refusal can be caused by a distant
/// Component in a dependency cycle, whose changes do not wake this one.
const LOOK_AGAIN: Duration = Duration::from_secs(10);

/// How often to check on an object that is being deleted, since its kind may no longer be watched.
const POLL_DELETION: Duration = Duration::from_secs(3);

/// What has to be read from the API server before [`next`] can decide.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Reads {
    /// The ConfigMaps and Secrets whose digests are needed.
    pub sources: Vec<Id>,
    /// ReplicaSets, which are not watched, to see whether they have an owner.
    pub replica_sets: BTreeSet<String>,
    /// The objects to read afresh, because a stale cache would lead to a wrong decision.
    pub fresh: Vec<Id>,
    /// The failed Jobs, each with its uid, whose pods have to be read for the exit code.
    pub failed_jobs: Vec<(Id, String)>,
    /// The objects of resources that the cache may lack. A planned one comes with its id, which gives its API version.
    pub resources: Vec<(Identity, Option<Id>)>,
}

/// What the API server has under the name of a resource's object.
#[derive(Debug)]
pub enum Located {
    Absent,
    Own(Arc<LiveChild>),
    Foreign,
    /// The object could not be read, for this reason.
    Unreadable(String),
}

/// What the controller knows besides the cache.
pub struct Inputs<'a> {
    pub digests: Digests<'a>,
    /// For each ReplicaSet of [`Reads`] that exists: its owner, if it has one.
    pub replica_sets: BTreeMap<String, Option<OwnerReference>>,
    /// Whether the cluster is known to rewrite this manifest into this object, so that an apply would change nothing.
    pub is_rewritten: &'a (dyn Fn(&Manifest, &LiveChild) -> bool + Sync),
    /// For each failed Job of [`Reads`]: how its last pod ended, if that pod still exists.
    pub exits: BTreeMap<Id, Option<String>>,
    /// What was found for each resource of [`Reads`].
    pub located: BTreeMap<Identity, Located>,
    pub now: Timestamp,
    pub progress: &'a Progress,
}

/// How far one reconcile has come.
#[derive(Debug, Default)]
pub struct Progress {
    /// The actions tried so far. None is tried twice in one reconcile, so every reconcile ends.
    attempted: BTreeSet<(Id, Purpose)>,
    /// The write that failed. After it, only what protects data or stops pods is still tried.
    pub failure: Option<Failure>,
    /// Says which object keeps being changed back, if one does.
    pub contended: Option<String>,
}

impl Progress {
    pub fn attempt(&mut self, action: &Action) {
        self.attempted.insert(action.key());
    }

    fn pending(&self, mut actions: Vec<Action>) -> Vec<Action> {
        actions.retain(|action| !self.attempted.contains(&action.key()));
        actions
    }
}

#[derive(Debug)]
pub enum Failure {
    /// The API server will not take a child as it is.
    Refused(String),
    /// Trying again may help.
    Transient(String),
}

#[derive(Debug)]
pub enum Next {
    /// Perform these in order, and ask again.
    Perform(Vec<Action>),
    Report(Box<Report>),
    /// There is nothing to write and no status to report.
    Nothing,
}

#[derive(Debug)]
pub struct Report {
    pub status: ComponentStatus,
    pub health: Health,
    /// Whether the condition `Skipped` is set.
    pub skipped: bool,
    /// When to look again although nothing has changed.
    pub after: Option<Duration>,
}

/// Whether the Component's own labels, annotations and finalizer are kept current.
pub fn keeps_metadata(resolved: &ResolvedComponent<'_>) -> bool {
    !resolved.skipped() && !resolved.component.terminating() && !namespace_is_terminating(resolved)
}

fn namespace_is_terminating(resolved: &ResolvedComponent<'_>) -> bool {
    resolved.observed.namespace(&resolved.id.namespace).is_some_and(|namespace| namespace.terminating)
}

pub fn reads(resolved: &ResolvedComponent<'_>, planned: &Result<Plan, Problems>) -> Reads {
    let observed = resolved.observed;
    let workload = resolved.workload();
    let mut reads = Reads::default();
    if resolved.component.terminating() {
        reads.resources = inventory::to_locate(resolved, None);
        // If retained data has just gained an owner reference, deleting the workload could garbage-collect it too.
        if workload.is_some_and(|workload| !workload.terminating) {
            let children = observed.children(&resolved.id);
            reads.fresh = children.iter().filter(|child| is_retained(child)).map(|child| child.id.clone()).collect();
        }
        return reads;
    }
    let failed = runs::unrecorded_failures(&resolved.id, observed);
    reads.failed_jobs = failed.iter().map(|job| (job.id.clone(), job.uid.clone())).collect();
    let Ok(plan) = planned else {
        let live = workload.as_deref().and_then(LiveChild::workload);
        reads.sources.extend(live.into_iter().flat_map(|live| live.sources.ids(&resolved.id.namespace)));
        return reads;
    };
    reads.failed_jobs.extend(readiness::failed_run(resolved, plan).map(|run| (run.id.clone(), run.uid.clone())));
    let is_yet_to_be_made = |id: &Id| plan.children.iter().any(|child| child.id == *id) && observed.get(id).is_none();
    reads.sources = reload::sources(plan).iter().map(|source| source.id.clone()).collect();
    reads.sources.retain(|id| !is_yet_to_be_made(id));
    reads.resources = inventory::to_locate(resolved, Some(plan));
    // The pods must roll only once when a resource that they read changes together with them.
    for resource in plan.resources.iter().filter(|resource| plan.is_read_by_pods(&resource.id)) {
        reads.fresh.extend(resource.id.kind.built_in().map(|kind| Id { kind, ..resource.id.clone() }));
    }
    reads.replica_sets = replica_sets_in_doubt(&resolved.id, observed);
    if plan.single_writer {
        reads.replica_sets.extend(replica_sets_left(&resolved.id, observed));
    }
    reads
}

/// Returns the actions that remain for a Component that no longer exists.
pub fn after_deletion(component: &Id, observed: &dyn Observed) -> Vec<Action> {
    let mut actions = data::key_copies(component, observed);
    actions.extend(runs::record(component, observed, &BTreeMap::new()));
    actions
}

pub fn next(resolved: &ResolvedComponent<'_>, planned: &Result<Plan, Problems>, inputs: &Inputs<'_>) -> Next {
    let progress = inputs.progress;
    // Retained data and the results of Jobs are looked after whatever state their Component is in.
    let mut protection = progress.pending(data::protect(&resolved.id, resolved.observed));
    protection.extend(progress.pending(runs::record(&resolved.id, resolved.observed, &inputs.exits)));
    if !protection.is_empty() {
        return Next::Perform(protection);
    }
    if resolved.component.terminating() {
        return finalize(resolved, inputs);
    }
    if namespace_is_terminating(resolved) {
        return Next::Nothing;
    }

    let only = |actions| Convergence { actions: progress.pending(actions), ..Convergence::default() };
    let Convergence { mut actions, blocked, unfinished, has_hook_to_come } = match (planned, &progress.failure) {
        (Ok(plan), None) => converge::to_plan(&Pass::new(resolved, plan, inputs)),
        (Ok(_), Some(Failure::Transient(_))) => only(pods::resize_only(resolved)),
        // New pods could not start without a lost key, and the running ones may hold its last copy. So
        // they are only scaled.
        (Err(problems), _) if problems.iter().any(|p| matches!(p.cause, Cause::KeyLost | Cause::Conflict)) => {
            only(pods::resize_only(resolved))
        }
        _ => only(pods::keep_last_good(resolved, &inputs.digests)),
    };
    if !resolved.skipped() && !actions.is_empty() {
        return Next::Perform(actions);
    }
    // A missing category label, which an upgrade of Stackgate may add, is not worth reporting as a difference.
    actions.retain(|action| action.key().1 != Purpose::Category);

    let mut report = Report {
        status: readiness::status_of_last_plan(resolved),
        health: Reason::Progressing.reconciling(""),
        skipped: resolved.skipped(),
        after: None,
    };
    report.health = match (planned, &progress.failure, actions.first(), blocked) {
        // An object whose adoption has just failed still looks like someone else's, and must not be called that.
        (Err(problems), Some(Failure::Transient(message)), ..)
            if adoption::is_requested(resolved.component) && problems.iter().any(|p| p.cause == Cause::Conflict) =>
        {
            Reason::Progressing.reconciling(message)
        }
        (Err(problems), ..) => {
            report.after = problems.refuses().then_some(LOOK_AGAIN);
            readiness::unplanned_with_children(resolved, problems)
        }
        (_, Some(Failure::Refused(message)), ..) => Reason::Invalid
            .stalled(format!("{message}. The children that come after it wait, and are not restored meanwhile")),
        (_, Some(Failure::Transient(message)), ..) => Reason::Progressing.reconciling(message),
        (_, _, Some(action), _) => {
            let id = action.key().0;
            Reason::Skipped
                .reconciling(format!("{id} differs from the plan, and is left alone while {} is set", labels::SKIP))
        }
        (.., Some(waiting)) => waiting,
        (Ok(plan), ..) => {
            report.status = ComponentStatus { pod_hash: Some(plan.pod_hash()), ..readiness::base_status(resolved) };
            let contended = progress.contended.as_ref().map(|message| Reason::Contended.reconciling(message));
            contended.or(unfinished).unwrap_or_else(|| {
                let mut health = readiness::applied(resolved, plan);
                // The pods may have rolled out since the hook was looked at. That change wakes the Component again.
                if has_hook_to_come && health.phase == Phase::Ready {
                    return Reason::Progressing.reconciling("its pods have rolled out, and a hook comes next");
                }
                readiness::add_exit_of_failed_run(resolved, plan, &mut health, &inputs.exits);
                report.after = readiness::enforce_deadline(resolved, plan, &mut health, inputs.now);
                health
            })
        }
    };
    if let Ok(plan) = planned
        && Pass::new(resolved, plan, inputs).has_planned_pods()
    {
        report.status = ComponentStatus { pod_hash: Some(plan.pod_hash()), ..readiness::base_status(resolved) };
    }
    if let Ok(plan) = planned {
        add_resources(&Pass::new(resolved, plan, inputs), &mut report);
    }
    Next::Report(Box::new(report))
}

/// Adds the resources to the report. A Component is Ready only when all of its resources are.
fn add_resources(pass: &Pass<'_>, report: &mut Report) {
    let resources = pass.resource_report();
    if pass.inputs.progress.failure.is_none() && !report.health.is(Reason::Skipped) {
        report.health = resources.overall(report.health.clone());
    }
    // No watch tells when someone else's object goes, or when a missing right is granted.
    if pass.inputs.located.values().any(|located| matches!(located, Located::Unreadable(_))) || resources.has_conflict()
    {
        report.after = report.after.into_iter().chain([LOOK_AGAIN]).min();
    } else if !report.skipped && inventory::prune(pass).is_under_way() {
        report.after = report.after.into_iter().chain([POLL_DELETION]).min();
    }
    report.status.resources = resources.statuses;
    report.status.outputs = pass.plan.outputs.clone();
}

fn finalize(resolved: &ResolvedComponent<'_>, inputs: &Inputs<'_>) -> Next {
    let progress = inputs.progress;
    if !resolved.component.finalizers().iter().any(|finalizer| finalizer == labels::COMPONENT_FINALIZER) {
        return Next::Nothing;
    }
    let report = |health| {
        let status = readiness::status_of_last_plan(resolved);
        Next::Report(Box::new(Report { status, health, skipped: false, after: None }))
    };
    match &progress.failure {
        Some(Failure::Refused(message)) => return report(Reason::Deleting.stalled(message)),
        Some(Failure::Transient(message)) => return report(Reason::Deleting.reconciling(message)),
        None => {}
    }
    // A child must not go while it still owns retained data, which the garbage collector would delete with it.
    if let Some(message) = &progress.contended {
        return report(Reason::Deleting.reconciling(message));
    }
    // The order of deletion is: resources that come after the workload, the pods, the other resources, the keys.
    let cleanup = cleanup(resolved.component, resolved.observed);
    let has_pods = match &cleanup {
        Cleanup::Delete(children) => children.iter().any(|child| child.id.kind.is_workload()),
        Cleanup::Wait { .. } => true,
        Cleanup::Done => false,
    };
    let removal = inventory::tear_down(resolved, &inputs.located, has_pods);
    if !removal.is_done() {
        let health = Reason::Deleting.reconciling(removal.message());
        let deletions = progress.pending(removal.deletions);
        if !deletions.is_empty() {
            return Next::Perform(deletions);
        }
        let status = readiness::status_of_last_plan(resolved);
        return Next::Report(Box::new(Report { status, health, skipped: false, after: Some(POLL_DELETION) }));
    }
    let (actions, waiting) = match cleanup {
        Cleanup::Delete(children) => (children.into_iter().map(Action::Delete).collect(), None),
        Cleanup::Wait { what, strays } => {
            (strays.into_iter().map(|name| Action::delete_replica_set(&resolved.id, name)).collect(), Some(what))
        }
        Cleanup::Done => (vec![Action::RemoveFinalizer(resolved.id.clone())], None),
    };
    let actions = progress.pending(actions);
    if !actions.is_empty() {
        return Next::Perform(actions);
    }
    waiting.map_or(Next::Nothing, |what| report(Reason::Deleting.reconciling(what)))
}
