//! Whether a Component is Ready, and if not, why.

mod batch;
mod daemon_set;
mod deadline;
mod dependencies;

use std::sync::Arc;

pub(crate) use batch::{add_exit_of_failed_run, failed_run, stuck_job};
pub(crate) use deadline::enforce_deadline;
pub use dependencies::awaited;
pub(crate) use dependencies::rolls_after;

#[allow(deprecated)]
pub use crate::compat::facts;
use crate::{
    CachedObject, Cause, Id, Kind, Plan, Problems, ResolvedComponent,
    api::{ComponentStatus, Health, Phase, Reason, Stored},
    labels,
    observed::{LiveChild, Pod, Query, State},
    quantity::Amount,
    wording::{count, some_of},
    workload::WorkloadStatus,
};

#[cfg(test)]
mod tests;

pub const WAITING: &str = Reason::WaitingForDependency.as_str();
pub const PROGRESSING: &str = Reason::Progressing.as_str();

type Pods = [(Id, Arc<Pod>)];

/// Returns the health of a Component that has no plan because of these problems.
pub fn unplanned(problems: &Problems) -> Health {
    let message = some_of(problems.obstacles(), "; ");
    let has = |cause| problems.iter().any(|problem| problem.cause == cause);
    if has(Cause::TemplateNotFound) {
        Reason::TemplateNotFound.reconciling(message)
    } else if has(Cause::KeyLost) {
        Reason::KeyLost.stalled(message)
    } else if has(Cause::Conflict) {
        Reason::Conflict.stalled(message)
    } else if problems.refuses() {
        Reason::Invalid.stalled(message)
    } else {
        Reason::WaitingForDependency.reconciling(message)
    }
}

/// Like [`unplanned`], and adds to the message what happens to the children of an earlier plan.
pub(super) fn unplanned_with_children(resolved: &ResolvedComponent<'_>, problems: &Problems) -> Health {
    let mut health = unplanned(problems);
    // An owned child shows that this Component has run, since only retained ones outlive an earlier one of its name.
    let has_run = resolved.observed.children(&resolved.id).iter().any(|child| child.owned_by_component);
    if resolved.workload().is_some() {
        health.message +=
            ". Meanwhile its children stay as they are, and one that is edited or deleted is not restored";
    } else if has_run && resolved.template.as_ref().is_none_or(|compiled| compiled.template.spec.resources.is_empty()) {
        let kind = resolved.workload_kind().unwrap_or(Kind::Deployment);
        health.message = format!("{}. It has no {kind}, and none is made meanwhile", health.message);
    }
    health
}

/// The health of a Component whose plan is applied, as far as its dependencies allow. Hooks are not looked at.
pub fn applied(resolved: &ResolvedComponent<'_>, plan: &Plan) -> Health {
    let observed = resolved.observed;
    let mut children: Vec<_> = plan.children.iter().filter_map(|child| observed.existing(&child.id)).collect();
    // A Job that has finished may be cleaned up at any time.
    children.retain(|child| child.id.kind != Kind::Job);
    // Resources are judged separately, since some of them wait for this result.
    children.retain(|child| !child.id.kind.is_custom());
    if let Some(terminating) = children.iter().find(|child| child.terminating) {
        return Reason::Progressing.reconciling(held(&terminating.id, &terminating.finalizers));
    }
    let mut health = of_workload(resolved, plan);
    if !health.is(Reason::Available) {
        return health;
    }
    let has_service = plan.children.iter().any(|child| child.id == Id { kind: Kind::Service, ..resolved.id.clone() });
    if has_service && !has_ready_endpoint(resolved) {
        return Reason::Progressing.reconciling("its Service has no ready endpoint yet");
    }
    if plan.has(Kind::Certificate) && !observed.serves(Kind::Certificate) {
        let message = "spec.ingress.issuerRef needs cert-manager, which is not installed";
        return Reason::WaitingForDependency.reconciling(message);
    }
    if let Some(health) = children.iter().find_map(|child| not_ready(child)) {
        return health;
    }
    health.message = some_of([health.message].into_iter().chain(children.iter().filter_map(|c| growing(c))), "; ");
    health
}

fn of_workload(resolved: &ResolvedComponent<'_>, plan: &Plan) -> Health {
    let Some(planned) = plan.workload() else { return Reason::Available.ready("runs no pods") };
    let kind = planned.id.kind;
    let existing = resolved.observed.child(&resolved.id, &planned.id);
    let workload = existing.as_deref().and_then(LiveChild::workload);
    let mut pods = live_pods(resolved);
    if resolved.disabled() {
        return idle(workload, &pods, Reason::Disabled.ready("its Stack is disabled"));
    }
    pods.retain(|(_, pod)| pod.workload_kind() == Some(kind));
    let wanted = workload.map_or(resolved.component.spec.replicas, |workload| Some(workload.wanted));
    if kind.has_replicas() && wanted == Some(0) {
        return idle(workload, &pods, Reason::ScaledToZero.ready("no pods are wanted"));
    }
    if kind == Kind::Job {
        return batch::job(resolved, plan, planned);
    }
    let Some((existing, workload)) = existing.as_deref().zip(workload) else {
        return not_created(resolved, plan, kind);
    };
    match kind {
        Kind::CronJob => batch::cron_job(resolved, plan, existing),
        Kind::DaemonSet => daemon_set::health(workload, &pods, resolved.observed),
        _ if workload.complete() => {
            let ready = format!("{} ready", count(workload.wanted.unsigned_abs() as usize, "pod"));
            Reason::Available.ready(some_of([ready].into_iter().chain(old_pods(workload)), "; "))
        }
        _ => rolling(workload, &pods),
    }
}

/// The pods of the Component's workloads and hooks that have not ended.
fn live_pods(resolved: &ResolvedComponent<'_>) -> Vec<(Id, Arc<Pod>)> {
    let mut pods = resolved.observed.pods(&Query::Pods(resolved.id.clone()));
    pods.retain(|(_, pod)| pod.terminating || !pod.finished);
    pods
}

fn idle(workload: Option<&WorkloadStatus>, pods: &Pods, at_rest: Health) -> Health {
    if !pods.is_empty() {
        Reason::Progressing.reconciling(lingering(pods))
    } else if !workload.is_none_or(WorkloadStatus::complete) {
        Reason::Progressing.reconciling("scaling to zero")
    } else {
        at_rest
    }
}

fn not_created(resolved: &ResolvedComponent<'_>, plan: &Plan, kind: Kind) -> Health {
    let awaited = awaited(resolved);
    let pods = live_pods(resolved);
    if !awaited.is_empty() {
        Reason::WaitingForDependency.reconciling(format!("waits for {}", some_of(awaited, ", ")))
    } else if pods.is_empty() {
        Reason::Progressing.reconciling(format!("its {kind} is about to be created"))
    } else if plan.single_writer {
        Reason::Progressing.reconciling(format!("{}, since its volume takes only one writer", lingering(&pods)))
    } else {
        Reason::Progressing.reconciling(lingering(&pods))
    }
}

/// Says how many pods the strategy has left on an earlier spec, if any.
fn old_pods(workload: &WorkloadStatus) -> Option<String> {
    if workload.may_stay_old == 0 || workload.updated >= workload.total {
        return None;
    }
    let old = count((workload.total - workload.updated).unsigned_abs() as usize, "old pod");
    Some(format!("{old}, which the strategy does not update"))
}

fn rolling(workload: &WorkloadStatus, pods: &Pods) -> Health {
    if workload.paused {
        return Reason::Progressing.reconciling("its Deployment is paused; `kubectl rollout resume` goes on");
    }
    if !workload.current {
        return Reason::Progressing.reconciling("rolling out a change");
    }
    let terminating: Vec<_> = pods.iter().filter(|(_, pod)| pod.terminating).cloned().collect();
    let mut health = if let Some(stuck) = newest_stuck(pods) {
        stuck
    } else if let Some(stuck) = workload.refused.as_ref().or(workload.overdue.as_ref()) {
        Health::reconciling(&stuck.reason, &stuck.message)
    } else if workload.recreates && !terminating.is_empty() {
        Reason::Progressing.reconciling(lingering(&terminating))
    } else {
        let WorkloadStatus { wanted, total, updated, available, .. } = workload;
        Reason::Progressing.reconciling(format!("{updated} of {wanted} pods updated, {available} of {total} available"))
    };
    if workload.overdue.is_some() {
        health.phase = Phase::Stalled;
    }
    health
}

/// Returns Kubernetes' own reason and message for the newest pod that is stuck.
fn newest_stuck(pods: &Pods) -> Option<Health> {
    let stuck = pods.iter().filter(|(_, pod)| !pod.terminating).filter_map(|(id, pod)| {
        let replica = pod.ours.as_ref()?;
        Some((replica.created, id, replica.stuck.as_ref()?))
    });
    let (_, pod, stuck) = stuck.max_by_key(|(created, id, _)| (*created, *id))?;
    Some(Health::reconciling(&stuck.reason, format!("pod {}: {}", pod.name, stuck.message)))
}

fn has_ready_endpoint(resolved: &ResolvedComponent<'_>) -> bool {
    let slices = resolved.observed.find(&Query::Endpoints(resolved.id.clone()));
    slices.iter().any(|id| matches!(resolved.observed.get(id), Some(CachedObject::Endpoints { ready: true, .. })))
}

/// Reports a child whose own controller says that it is not ready, as cert-manager does of a
/// Certificate with no issuer.
fn not_ready(child: &LiveChild) -> Option<Health> {
    let State::NotReady(why) = &child.state else { return None };
    let reason = if child.id.kind == Kind::Certificate { Reason::CertificateNotReady } else { Reason::Progressing };
    Some(reason.reconciling(format!("{} is not ready ({}): {}", child.id, why.reason, why.message)))
}

/// Returns a remark about a claim that has not grown to its size yet. Pods keep running, so it does not affect Ready.
fn growing(child: &LiveChild) -> Option<String> {
    let State::Claim(claim) = &child.state else { return None };
    let capacity = claim.capacity.as_ref()?;
    if Amount::parse(capacity).ok()? >= Amount::parse(&claim.size).ok()? {
        return None;
    }
    Some(format!("{} has {capacity}, and has not grown to {} yet", child.id, claim.size))
}

/// Returns the message for waiting on an object's deletion, with the finalizers that hold it.
pub fn held(id: &Id, finalizers: &[String]) -> String {
    if finalizers.is_empty() {
        return format!("waits for {id} to go");
    }
    format!("waits for {id} to go, held by the finalizer {}", finalizers.join(", "))
}

/// Returns the message for waiting on these pods' deletion. Those with finalizers come first, as they may be stuck.
pub fn lingering(pods: &[(Id, Arc<Pod>)]) -> String {
    let mut pods: Vec<_> =
        pods.iter().map(|(id, pod)| (id, pod.ours.as_ref().map_or(&[][..], |pod| &pod.finalizers))).collect();
    pods.sort_by_key(|(_, finalizers)| finalizers.is_empty());
    some_of(pods.into_iter().map(|(id, finalizers)| held(id, finalizers)), "; ")
}

/// Returns the Component's status without its conditions.
pub fn base_status(resolved: &ResolvedComponent<'_>) -> ComponentStatus {
    let existing = resolved.workload();
    let workload = existing.as_deref().and_then(LiveChild::workload);
    ComponentStatus {
        role: resolved.role(),
        version: resolved.effective_version().ok().flatten(),
        depends_on: resolved.depends_on(),
        replicas: workload.map_or(0, |workload| workload.wanted),
        ready_replicas: workload.map_or(0, |workload| workload.ready),
        selector: Some(format!("{}={}", labels::COMPONENT, resolved.id.name)),
        pod_hash: resolved.component.status.as_ref().and_then(|last| last.pod_hash.clone()),
        resources: resolved.component.status.as_ref().map(|last| last.resources.clone()).unwrap_or_default(),
        outputs: resolved.component.status.as_ref().map(|last| last.outputs.clone()).unwrap_or_default(),
        ..resolved.input_versions()
    }
}

/// Returns the status of a Component whose present plan is not applied. Its pods still run the last applied version.
pub(super) fn status_of_last_plan(resolved: &ResolvedComponent<'_>) -> ComponentStatus {
    let mut status = base_status(resolved);
    if resolved.workload().is_some() {
        status.version = resolved.component.status.as_ref().and_then(|last| last.version.clone());
    }
    status
}

/// What a Component's status says, provided that it reflects the present generation of all its inputs.
pub fn current_health(resolved: &ResolvedComponent<'_>) -> Health {
    let status = resolved.component.status.as_ref();
    let reported = status.and_then(|status| Health::of(&status.conditions));
    if resolved.component.terminating() {
        let deleting = reported.filter(|health| health.is(Reason::Deleting));
        return deleting.unwrap_or_else(|| Reason::Deleting.reconciling("is being deleted"));
    }
    match reported {
        Some(health) if status.is_some_and(|status| resolved.is_reflected_in(status)) => health,
        _ => Reason::Progressing.reconciling("the latest change is not applied yet"),
    }
}
