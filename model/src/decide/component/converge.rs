//! The writes that bring a Component's children to its plan.
//!
//! The order is: new objects, `BeforeRollout` hooks, changes to objects, the workload, `AfterRollout` hooks, pruning.

use std::collections::BTreeSet;

use serde_json::json;

use super::{
    Action, Identity, Inputs, KeyValue, Purpose, inventory, pods,
    runs::{self, RunState, Way},
};
use crate::{
    Kind, Plan, ResolvedComponent,
    api::{Health, HookTime, Phase, Reason},
    decide::{
        children::{Manifest, obsolete},
        readiness,
    },
    labels,
    observed::LiveChild,
    plan::{Child, ChildRole, GeneratedKey},
    wording::some_of,
};

#[derive(Default)]
pub(super) struct Convergence {
    /// The actions that can be decided now.
    pub actions: Vec<Action>,
    /// What the plan waits for, if the workload has not been updated to it yet.
    pub blocked: Option<Health>,
    /// What is left to do although the workload is up to date.
    pub unfinished: Option<Health>,
    /// Whether an `AfterRollout` hook waits for the pods to roll out.
    pub has_hook_to_come: bool,
}

/// The inputs that every step of convergence reads.
pub(super) struct Pass<'a> {
    pub resolved: &'a ResolvedComponent<'a>,
    pub plan: &'a Plan,
    pub inputs: &'a Inputs<'a>,
    /// The objects that the Component's inventory has now.
    pub inventory: BTreeSet<Identity>,
}

pub(super) fn to_plan(pass: &Pass<'_>) -> Convergence {
    let Pass { resolved, plan, inputs, .. } = pass;
    let actions = inputs.progress.pending(Vec::from_iter(inventory::record(pass)));
    if !actions.is_empty() {
        return Convergence { actions, ..Convergence::default() };
    }
    let before = pass.next_hook(HookTime::BeforeRollout);
    let mut convergence = pass.children(before.is_some());
    if !convergence.actions.is_empty() {
        return convergence;
    }
    if let Some(waiting) = pass.workload_obstacle() {
        return Convergence { blocked: Some(waiting), ..convergence };
    }
    if let Some((hook, state)) = before {
        let (actions, health) = pass.run_hook(hook, state);
        return Convergence { actions, blocked: Some(health), ..Convergence::default() };
    }
    if convergence.blocked.is_some() {
        return convergence;
    }

    let is_rolled_out = || readiness::applied(resolved, plan).phase == Phase::Ready;
    if let Some((hook, state)) = pass.next_hook(HookTime::AfterRollout) {
        if is_rolled_out() {
            let (actions, health) = pass.run_hook(hook, state);
            return Convergence { actions, unfinished: Some(health), ..Convergence::default() };
        }
        return Convergence { has_hook_to_come: true, ..convergence };
    }
    let jobs = plan.children.iter().filter(|child| child.id.kind == Kind::Job);
    let mut succeeded = jobs.filter(|job| runs::state(job, resolved) == RunState::Succeeded);
    let mut actions = Vec::from_iter(succeeded.find_map(|job| runs::forget_failure(job, resolved)));
    for child in obsolete(&resolved.id, plan, resolved.observed) {
        // After a change of kind, the old workload keeps serving until the new one has rolled out.
        if !child.id.kind.is_workload() || resolved.disabled() || is_rolled_out() {
            actions.push(Action::Delete(child));
        }
    }
    actions.extend(inventory::prune(pass).deletions);
    convergence.actions = inputs.progress.pending(actions);
    convergence
}

impl<'a> Pass<'a> {
    pub fn new(resolved: &'a ResolvedComponent<'a>, plan: &'a Plan, inputs: &'a Inputs<'a>) -> Self {
        Self { resolved, plan, inputs, inventory: inventory::recorded(resolved) }
    }

    pub fn manifest(&self, child: &Child) -> Manifest {
        Manifest::of(child, self.plan, self.resolved, Some(&self.inputs.digests))
    }

    /// Returns the first `BeforeRollout` or `AfterRollout` hook that has not succeeded.
    fn next_hook(&self, when: HookTime) -> Option<(&'a Child, RunState)> {
        let hooks = self.plan.children.iter().filter(|child| child.role == ChildRole::Hook(when));
        hooks.map(|hook| (hook, runs::state(hook, self.resolved))).find(|(_, state)| *state != RunState::Succeeded)
    }

    /// The actions for all children but hooks, in the plan's order.
    fn children(&self, awaits_hook: bool) -> Convergence {
        let mut convergence = Convergence::default();
        let has_workload = self.resolved.workload().is_some();
        let awaits_resources = self.workload_obstacle().is_some();
        for child in self.plan.children.iter().filter(|child| self.resolved.observed.serves(child.id.kind)) {
            if child.role == ChildRole::Key && self.may_have_unseen_data() {
                let waiting = "its keys wait until Stackgate can see whether retained resources exist";
                convergence.blocked = Some(Reason::WaitingForDependency.reconciling(waiting));
                break;
            }
            let mut steps = self.steps(child);
            let changes_pods = child.role == ChildRole::Workload || (child.role == ChildRole::Config && has_workload);
            let mut is_held = (awaits_hook && self.comes_after_hooks(child, has_workload))
                || (awaits_resources && child.role == ChildRole::Workload)
                || self.plan.awaited_by_pods.as_ref().is_some_and(|awaited| awaited.holds(child));
            if !is_held && changes_pods && steps.iter().any(Action::is_change) {
                convergence.blocked = convergence.blocked.or_else(|| self.roll_after());
                is_held = convergence.blocked.is_some();
            }
            if is_held && child.role == ChildRole::Workload {
                steps = pods::resize_held(self);
            } else if is_held {
                steps.retain(|step| !step.is_change());
            }

            let mut steps = self.inputs.progress.pending(steps).into_iter();
            let Some(first) = steps.next() else { continue };
            convergence.actions.push(first);
            // Stop here if the result of this write is needed by the child's next step, a key's copy,
            // or pods that read it.
            let is_read = child.role == ChildRole::Resource && self.plan.is_read_by_pods(&child.id);
            if steps.next().is_some() || child.role == ChildRole::Key || is_read {
                break;
            }
        }
        convergence
    }

    /// Whether a write of this child waits for the `BeforeRollout` hooks, so that the running pods see
    /// no change until then.
    fn comes_after_hooks(&self, child: &Child, has_workload: bool) -> bool {
        match child.role {
            ChildRole::Workload => true,
            ChildRole::Config => has_workload,
            // A key never changes its value.
            ChildRole::Key => false,
            ChildRole::Resource if self.precedes_hooks(child) => false,
            _ => has_workload && self.resolved.observed.get(&child.id).is_some(),
        }
    }

    /// Returns the status to report while the pods must not change, because `rollAfter` or `inherit` is not Ready.
    fn roll_after(&self) -> Option<Health> {
        let awaited = readiness::rolls_after(self.resolved);
        if awaited.is_empty() {
            return None;
        }
        // The change still waits, but a disabled Component counts as Ready once it runs no pods.
        if self.resolved.disabled() {
            return Some(readiness::applied(self.resolved, self.plan));
        }
        Some(Reason::WaitingForDependency.reconciling(format!("waits for {}", some_of(awaited, ", "))))
    }

    /// Returns the actions that one child needs, in order.
    fn steps(&self, child: &Child) -> Vec<Action> {
        let existing = self.resolved.observed.child(&self.resolved.id, &child.id);
        // A terminating child cannot be recreated until it is gone.
        if existing.as_ref().is_some_and(|existing| existing.terminating) {
            return Vec::new();
        }
        let mut steps = match child.role {
            ChildRole::Hook(_) => Vec::new(),
            // The hooks' copies of the config change only between hooks, so that no running hook sees them change.
            ChildRole::HookConfig
                if self.resolved.observed.children(&self.resolved.id).iter().any(|c| c.is_unrecorded()) =>
            {
                Vec::new()
            }
            ChildRole::Resource => Vec::from_iter(self.resource_step(child)),
            ChildRole::Workload => pods::steps(self, child, existing.as_ref()),
            _ => Vec::from_iter(self.apply(child)),
        };
        // The label gets a patch of its own, since an apply could change more: a mutating webhook may act on each one.
        if let Some(existing) = existing
            && existing.category.as_deref() != self.plan.category.as_deref()
        {
            let patch = json!({"metadata": {"uid": existing.uid, "labels": {labels::CATEGORY: self.plan.category}}});
            steps.push(Action::Patch { existing, purpose: Purpose::Category, patch });
        }
        steps
    }

    /// Whether the live workload matches the plan, whatever the state of the other children.
    pub fn has_planned_pods(&self) -> bool {
        let mut workloads = self.plan.children.iter().filter(|child| child.role == ChildRole::Workload);
        let is_applied = |child: &Child| {
            let existing = self.resolved.observed.child(&self.resolved.id, &child.id);
            existing.is_some_and(|existing| self.is_current(&self.manifest(child), &existing))
        };
        workloads.next().is_some_and(is_applied)
    }

    pub fn is_current(&self, manifest: &Manifest, existing: &LiveChild) -> bool {
        manifest.is_held_by(existing) || (self.inputs.is_rewritten)(manifest, existing)
    }

    fn apply(&self, child: &Child) -> Option<Action> {
        let manifest = self.manifest(child);
        let existing = self.resolved.observed.child(&self.resolved.id, &child.id);
        let current = existing.as_deref().is_some_and(|existing| self.is_current(&manifest, existing));
        let is_its_key = |key: &&GeneratedKey| key.secret == child.id || key.copy.as_ref() == Some(&child.id);
        let Some(key) = self.plan.keys.iter().find(is_its_key) else {
            return (!current).then(|| Action::Apply { manifest: Box::new(manifest), existing, if_pods_roll: None });
        };

        // A key has the value that its Secret has, or else its copy's. Only if neither has one is it generated.
        let entry = key.key.entry();
        let secrets = [&key.secret].into_iter().chain(&key.copy);
        let mut secrets = secrets.filter_map(|id| self.resolved.observed.child(&self.resolved.id, id));
        let holder = secrets.find(|secret| secret.entry(entry).is_some());
        if let (Some(existing), Some(holder)) = (&existing, &holder)
            && current
            && existing.entry(entry) == holder.entry(entry)
        {
            return None;
        }
        let value = match holder {
            Some(holder) => KeyValue::CopyFrom(holder),
            None if key.is_in_use => KeyValue::Lost,
            None => KeyValue::Generate,
        };
        Some(Action::ApplyKey { manifest: Box::new(manifest), existing, key: Box::new(key.clone()), value })
    }

    /// The next steps of a hook that has not succeeded, and what the status says meanwhile.
    fn run_hook(&self, hook: &Child, state: RunState) -> (Vec<Action>, Health) {
        let resolved = self.resolved;
        let name = hook.id.name.strip_prefix(&format!("{}-", resolved.id.name)).unwrap_or_default();
        if resolved.disabled() {
            return (Vec::new(), readiness::applied(resolved, self.plan));
        }
        match state {
            RunState::Failed(why) => {
                let retry = format!("change the spec or the annotation {} to try again", labels::RERUN);
                return (
                    Vec::new(),
                    Reason::HookFailed.stalled(format!("hook {name:?} has failed: {why}, and {retry}")),
                );
            }
            RunState::Running | RunState::Succeeded => {
                let stuck = readiness::stuck_job(resolved, &hook.id).map(|why| format!(", but {}", why.message));
                let message = format!("hook {name:?} is running{}", stuck.unwrap_or_default());
                return (Vec::new(), Reason::RunningHook.reconciling(message));
            }
            RunState::Due => {}
        }
        let awaited = readiness::awaited(resolved);
        if !awaited.is_empty() {
            let message = format!("waits for {}", some_of(awaited, ", "));
            return (Vec::new(), Reason::WaitingForDependency.reconciling(message));
        }
        if let Some(waiting) = self.roll_after() {
            return (Vec::new(), waiting);
        }
        let actions = match runs::way_for(hook, self.plan, resolved) {
            Way::Blocked(deletions) => deletions,
            Way::Clear => {
                // The hook starts only once its copies of the config are seen to be current.
                let copies = self.plan.children.iter().filter(|child| child.role == ChildRole::HookConfig);
                let copies: Vec<Action> = copies.filter_map(|copy| self.apply(copy)).collect();
                if copies.is_empty() { Vec::from_iter(runs::start(self.manifest(hook), resolved)) } else { copies }
            }
        };
        let health = Reason::RunningHook.reconciling(format!("hook {name:?} starts once the Job before it has gone"));
        (self.inputs.progress.pending(actions), health)
    }
}
