//! Whether a Component can be rolled back without harm.

use std::{fmt::Display, sync::Arc};

use super::schedule::WayBack;
use crate::{
    Id, Kind, Plan, ResolvedComponent,
    api::{Component, HookTime},
    decide::{
        children::is_retained,
        component::{has_begun, last_success},
    },
    inventory::{Identity, Inventory},
    labels,
    observed::LiveChild,
    plan::plan_after,
    template::child_rules::may_hold_data,
    wording::{clip, some_of},
};

/// Says whether a Component can be rolled back from `present` to `earlier`. `had_run_jobs` means that all Jobs and
/// hooks of `earlier` had succeeded before it was moved, so that they need not run again.
pub(super) fn way(present: &ResolvedComponent<'_>, earlier: &ResolvedComponent<'_>, had_run_jobs: bool) -> WayBack {
    let observed = present.observed;
    let children = observed.children(&present.id);
    // What a running Job does cannot be known before it has ended.
    if children.iter().any(|job| job.is_unrecorded() && has_begun(job, &present.id, observed)) {
        return WayBack::Later;
    }
    // The plan itself refuses to shrink a volume or change an immutable value.
    let plan = match plan_after(None, earlier) {
        Ok(plan) => plan,
        Err(problems) => return WayBack::Blocked(clip(&some_of(problems.obstacles(), "; "), 400)),
    };
    let obstacle = loss_of_data(present.component, &children, &plan)
        .or_else(|| irreversible_hook(present, &plan))
        .or_else(|| if had_run_jobs { None } else { due_job(present, &plan) });
    obstacle.map_or(WayBack::Clear, WayBack::Blocked)
}

/// Names the first volume or resource whose data the earlier plan would put at risk.
fn loss_of_data(component: &Component, children: &[Arc<LiveChild>], earlier: &Plan) -> Option<String> {
    for volume in children.iter().filter(|child| child.id.kind.is_volume()) {
        let planned = earlier.children.iter().find(|planned| planned.id == volume.id);
        if let Some(loss) = loss(&volume.id, is_retained(volume), planned.map(|planned| planned.retained)) {
            return Some(loss);
        }
    }
    for entry in Inventory::of(component).0 {
        if !entry.retained && !may_hold_data(&entry.group, &entry.kind) {
            continue;
        }
        for object in entry.identities() {
            let planned = earlier.resources.iter().find(|planned| Identity::of(&planned.id) == object);
            if let Some(loss) = loss(&object, entry.retained, planned.map(|planned| planned.retained)) {
                return Some(loss);
            }
        }
    }
    None
}

/// Says how a rollback would endanger an object. `will_be_retained` is `None` if the earlier plan does not have it.
fn loss(object: &impl Display, is_retained: bool, will_be_retained: Option<bool>) -> Option<String> {
    match (is_retained, will_be_retained) {
        (false, None) => Some(format!("going back would delete {object}")),
        (true, Some(false)) => Some(format!("after going back, {object} would no longer outlive its Component")),
        _ => None,
    }
}

/// The hash of the run that a plan has for this Job.
fn planned_run<'a>(plan: &'a Plan, job: &Id) -> Option<&'a str> {
    plan.children.iter().find(|child| child.id == *job)?.annotation(labels::RUN)
}

fn irreversible_hook(present: &ResolvedComponent<'_>, earlier: &Plan) -> Option<String> {
    let hooks = &present.template.as_ref()?.template.spec.hooks;
    for hook in hooks.iter().filter(|hook| hook.when == HookTime::BeforeRollout && !hook.reversible) {
        let job = Kind::Job.id(&present.id.namespace, &format!("{}-{}", present.id.name, hook.name));
        if let Some(run) = last_success(present.component, &job)
            && planned_run(earlier, &job) != Some(&run)
        {
            return Some(format!("its BeforeRollout hook {:?} has succeeded, and is not `reversible`", hook.name));
        }
    }
    None
}

fn due_job(present: &ResolvedComponent<'_>, earlier: &Plan) -> Option<String> {
    let mut jobs = earlier.children.iter().filter(|child| child.id.kind == Kind::Job);
    let due = jobs.find(|job| last_success(present.component, &job.id).as_deref() != job.annotation(labels::RUN))?;
    Some(format!("going back would have to run {}", due.id))
}
