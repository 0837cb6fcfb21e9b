//! `progressDeadlineSeconds` for the kinds that have none of their own.

use std::time::Duration;

use jiff::Timestamp;

use super::live_pods;
use crate::{
    Kind, Plan, ResolvedComponent,
    api::{Health, Phase, Reason},
};

/// Sets `health` to `Stalled` if the pods have made no progress for too long. Otherwise it returns the time left, if
/// the deadline applies. The time of the last progress is read from the objects, so nothing is kept in memory.
pub(crate) fn enforce_deadline(
    resolved: &ResolvedComponent<'_>,
    plan: &Plan,
    health: &mut Health,
    now: Timestamp,
) -> Option<Duration> {
    let existing = resolved.observed.child(&resolved.id, &plan.workload()?.id)?;
    let workload = existing.workload()?;
    let awaits_something_else = health.is(Reason::WaitingForDependency) || health.is(Reason::CertificateNotReady);
    if existing.id.kind == Kind::Deployment || health.phase != Phase::Reconciling || awaits_something_else {
        return None;
    }
    let pods = live_pods(resolved);
    // The deadline does not apply to a running Job, which may take any time, or to a suspended CronJob.
    let is_working = health.is(Reason::Progressing) && (!pods.is_empty() || workload.stopped);
    if existing.id.kind.runs_to_completion() && is_working {
        return None;
    }
    let changes = pods.iter().filter_map(|(_, pod)| pod.ours.as_ref()?.changed);
    let last_progress = changes.chain(workload.changed).max()?;
    let still_for = Duration::try_from(now.duration_since(last_progress)).unwrap_or_default();
    if still_for < plan.progress_deadline {
        return plan.progress_deadline.checked_sub(still_for);
    }
    if health.is(Reason::Progressing) {
        let kind = existing.id.kind.name().to_lowercase();
        let name = &existing.id.name;
        let events = format!("`kubectl -n {} describe {kind}/{name}` shows its events", existing.id.namespace);
        *health = Reason::ProgressDeadlineExceeded.stalled(format!("{}; {events}", health.message));
    }
    health.phase = Phase::Stalled;
    None
}
