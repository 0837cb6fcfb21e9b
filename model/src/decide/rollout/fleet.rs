//! The Components of a rollout as the cluster has them, and the patches that change their turns.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{
    going_back,
    schedule::{Effect, Fleet, Member, Move, Rules, Standing, Trial, WayBack},
};
use crate::{
    Id, Kind, Observed, Plan, ResolvedComponent,
    api::{Component, ComponentSpec, Health, Phase, Reason, Rollout, Step, Stored, Turn},
    decide::{
        component::{RunState, has_begun, run_state, runs_for_going_back, runs_for_retry},
        reload::HashKey,
    },
    labels,
    observed::{Query, Revisioned},
    plan::plan_after,
    resolved::revision::{pin, reported, revision_during},
};

pub(super) struct Cluster<'a> {
    owner: Revisioned<'a>,
    target: i64,
    observed: &'a dyn Observed,
    key: &'a HashKey,
    /// The Components of the rollout, in the order of their waves.
    pub members: Vec<Member>,
    /// Each member as it was read, so that its patch fails if it has changed since.
    components: BTreeMap<Id, Arc<Component>>,
}

/// The Components that take part in a rollout: all that use the Template or VersionSet, unless pinned or being deleted.
pub(super) fn components(owner: Revisioned<'_>, observed: &dyn Observed) -> Vec<Arc<Component>> {
    let users = Query::Referring(owner.id());
    let mut components = observed.components(&users);
    if owner.kind == Kind::VersionSet {
        for stack in observed.find(&users) {
            components.extend(observed.components(&Query::In(Kind::Component, stack.name)));
        }
    }
    components.retain(|component| pin(component, owner.kind).is_none() && !component.terminating());
    components
}

impl<'a> Cluster<'a> {
    pub fn read(
        owner: Revisioned<'a>,
        target: i64,
        rollout: &Rollout,
        observed: &'a dyn Observed,
        key: &'a HashKey,
    ) -> Self {
        let mut cluster = Self { owner, target, observed, key, members: Vec::new(), components: BTreeMap::new() };
        let stored: BTreeSet<i64> = owner.revisions(observed).iter().map(|revision| revision.number).collect();
        for component in components(owner, observed) {
            let mut member = cluster.member(&component, rollout);
            if member.turn.revision != target && !stored.contains(&member.turn.revision) {
                member.standing = Standing::Stranded;
            }
            cluster.components.insert(member.id.clone(), component);
            cluster.members.push(member);
        }
        cluster.members.sort_by_key(|member| member.turn.wave);
        cluster
    }

    fn member(&self, component: &Component, rollout: &Rollout) -> Member {
        let id = Kind::Component.id_of(component);
        let written = Turn::read(component, self.owner.kind, self.owner.name);
        let is_signed =
            written.as_ref().is_some_and(|turn| turn.signature == self.signature(self.owner.kind, &id, turn));
        // A backup may have been restored without the hash key. Its turns are then signed anew.
        let last = if is_signed || rollout.restored { written } else { None };
        let revision = revision_during(rollout, self.target, component, self.owner, self.observed);
        let mut standing = self.standing(component, revision);

        let (turn, is_enrolled) = match last {
            Some(turn) if turn.to == self.target && turn.revision == revision && turn.wave < rollout.waves.len() => {
                (turn, is_signed)
            }
            last => (self.first_turn(component, revision, standing, last, rollout), false),
        };
        if turn.step == Step::Waiting && self.is_in_other_rollout(component) {
            standing = Standing::Busy;
        }
        let rolls_after =
            component.spec.roll_after.iter().map(|name| Kind::Component.id(&id.namespace, name)).collect();
        Member { id, turn, is_enrolled, standing, rolls_after }
    }

    /// The turn of a Component that has none in this rollout yet. `last` is its turn in an earlier one.
    fn first_turn(
        &self,
        component: &Component,
        revision: i64,
        standing: Standing,
        last: Option<Turn>,
        rollout: &Rollout,
    ) -> Turn {
        let is_ready = Health::of(component.conditions()).is_some_and(|health| health.phase == Phase::Ready);
        let mut turn = Turn {
            of: self.owner.name.to_owned(),
            revision,
            to: self.target,
            from: revision,
            wave: self.owner.wave_of(component, &rollout.waves, self.observed),
            was_ready: is_ready || self.is_in_other_rollout(component),
            ..Turn::default()
        };
        if revision == self.target {
            // A new Component starts on the target only once its wave is done. So any other one in the present wave was
            // moved, and `kubectl replace` has dropped its turn. It still has to become Ready on the revision.
            let created = component.metadata.creation_timestamp.as_ref().map(|time| time.0.as_second());
            let is_new = rollout.soaking_since.is_some_and(|since| created >= Some(since.as_second()));
            turn.step = if turn.wave == rollout.wave && !is_new { Step::Trying } else { Step::Passed };
            turn.attempt = rollout.attempt;
            turn.from = rollout.stable;
        } else if let Some(last) = last
            && last.to > rollout.stable
            && rollout.earlier.contains(&last.from)
        {
            let is_fine = standing.is_fine();
            // An edit may arrive while a later wave is busy with a good revision. Those Components have not failed, so
            // they must not get the untested revision before the canary does.
            let is_interrupted = match last.step {
                Step::Trying => {
                    !last.first && turn.wave > 0 && matches!(standing, Standing::Changing | Standing::Unreported)
                }
                Step::Waiting => !last.first && !is_fine && last.from != last.revision,
                Step::Failed | Step::Passed => false,
            };
            turn.first = match last.step {
                Step::Waiting => last.first,
                Step::Trying | Step::Failed => !is_fine && !is_interrupted,
                Step::Passed => false,
            };
            turn.was_ready |= is_interrupted && (last.step == Step::Trying || last.was_ready);
            // A rollback must not return it to a revision on which it has never been Ready.
            if turn.first || is_interrupted || last.step == Step::Passed {
                turn.from = last.from;
            }
        }
        turn
    }

    fn standing(&self, component: &Component, revision: i64) -> Standing {
        let conditions = component.conditions();
        let reported = reported(component, self.owner.kind);
        if revision != self.target && reported == Some(self.target) {
            return Standing::Ahead;
        }
        let is_current = component.status.as_ref().is_some_and(|s| s.observed_generation == component.generation());
        let (Some(health), true) = (Health::of(conditions), is_current && reported == Some(revision)) else {
            return Standing::Unreported;
        };
        if is_idle(component) {
            return Standing::Idle;
        }
        match conditions.iter().find(|condition| condition.type_ == "Ready") {
            Some(ready) if health.phase == Phase::Ready => Standing::Ready { since: ready.last_transition_time.0 },
            _ if health.is(Reason::Progressing) || health.is(Reason::RunningHook) => Standing::Changing,
            _ => Standing::Down,
        }
    }

    fn other_kind(&self) -> Kind {
        if self.owner.kind == Kind::Template { Kind::VersionSet } else { Kind::Template }
    }

    /// Whether another rollout has moved the Component and waits for it to be Ready: that of its VersionSet if this is
    /// its Template's, or the reverse.
    fn is_in_other_rollout(&self, component: &Component) -> bool {
        let kind = self.other_kind();
        let written = component.annotation(Turn::key(kind)).and_then(|json| serde_json::from_str::<Turn>(json).ok());
        let Some(turn) = written else { return false };
        let is_ready = Health::of(component.conditions()).is_some_and(|health| health.phase == Phase::Ready);
        if turn.step != Step::Trying || (is_ready && reported(component, kind) == Some(turn.revision)) {
            return false;
        }
        if turn.signature != self.signature(kind, &Kind::Component.id_of(component), &turn) {
            return false;
        }
        let other = self.observed.get(&kind.named(&turn.of));
        let Some(state) = other.as_ref().and_then(|other| other.revisioned()?.state()) else { return false };
        state.revision == turn.to && state.rollout.as_ref().is_some_and(|rollout| rollout.halted.is_none())
    }

    fn signature(&self, kind: Kind, component: &Id, turn: &Turn) -> String {
        let unsigned = serde_json::to_string(&Turn { signature: String::new(), ..turn.clone() }).unwrap_or_default();
        let parts = [Turn::key(kind), &component.namespace, &component.name, &unsigned];
        self.key.digest(parts.map(str::as_bytes))[..32].to_owned()
    }

    fn on(&self, member: &Member, revision: i64) -> ResolvedComponent<'_> {
        ResolvedComponent::new(&self.components[&member.id], self.observed).on_revision(self.owner, revision)
    }

    /// Returns a hash of the Component's inputs other than this rollout. If it changes, a failure is
    /// not blamed on the rollout.
    fn other_inputs(&self, resolved: &ResolvedComponent<'_>) -> String {
        let stack = resolved.stack.as_ref().map(|stack| &stack.spec);
        let revision = resolved.revision_of(self.other_kind()).and_then(|revision| revision.number);
        // An autoscaler changes `replicas` all the time, and would excuse every failure of a canary.
        let spec = ComponentSpec { replicas: None, ..resolved.component.spec.clone() };
        hex::encode(&Sha256::digest(json!([spec, stack, revision]).to_string())[..8])
    }

    fn has_other_inputs(&self, member: &Member, resolved: &ResolvedComponent<'_>) -> bool {
        member.is_enrolled && member.turn.inputs != self.other_inputs(resolved)
    }

    pub fn patches(&self, moves: &[(usize, Move)], rules: &Rules, rollout: &Rollout) -> Vec<(Id, Value)> {
        let mut patches = Vec::new();
        for (index, change) in moves {
            let member = &self.members[*index];
            let mut turn = member.turn_after(change, rules, rollout);
            let resolved = self.on(member, turn.revision);
            if *change == Move::Try || turn.inputs.is_empty() {
                turn.inputs = self.other_inputs(&resolved);
            }
            turn.signature = self.signature(self.owner.kind, &member.id, &turn);
            let mut annotations = json!({Turn::key(self.owner.kind): serde_json::to_string(&turn).ok()});

            // `stackgate.dev/runs` changes in the same write as the turn, so that no reconcile sees one
            // without the other.
            let component = resolved.component;
            let runs = match change {
                Move::Try if turn.first => runs_for_retry(component),
                Move::GoBack => plan_after(None, &resolved).ok().and_then(|plan| runs_for_going_back(component, &plan)),
                _ => None,
            };
            if let Some(runs) = runs {
                annotations[labels::RUNS] = runs.into();
            }
            let metadata = json!({"resourceVersion": component.metadata.resource_version, "annotations": annotations});
            patches.push((member.id.clone(), json!({"metadata": metadata})));
        }
        patches
    }
}

impl Fleet for Cluster<'_> {
    fn effect(&self, member: &Member) -> Effect {
        let resolved = self.on(member, member.turn.revision);
        let present = plan_after(None, &resolved);
        let newest = plan_after(present.as_ref().ok(), &self.on(member, self.target));
        match (present, newest) {
            (Ok(present), Ok(newest)) if has_same_children(&present, &newest) => Effect::Nothing,
            (Err(problems), Ok(_)) if problems.refuses() => Effect::Needed,
            (_, Err(_)) if self.has_other_inputs(member, &resolved) => Effect::Unfit,
            _ => Effect::Change,
        }
    }

    fn trial(&self, member: &Member) -> Trial {
        let resolved = self.on(member, self.target);
        let children = self.observed.children(&member.id);
        let mut hooks = children.iter().filter(|child| child.is_unrecorded() && child.id.name != member.id.name);
        let mut trial = Trial {
            // A hook whose pod cannot start is not running, and is timed like any other pod.
            is_in_hook: hooks.any(|hook| has_begun(hook, &member.id, self.observed)),
            is_excused: self.has_other_inputs(member, &resolved),
            why: "it has not reported on this revision".to_owned(),
            has_failed: false,
        };
        if member.standing != Standing::Unreported
            && let Some(health) = Health::of(resolved.component.conditions())
        {
            // After a resume the status may still describe the previous attempt, so only a recorded Job failure counts.
            trial.has_failed =
                health.phase == Phase::Stalled && (member.turn.attempt == 0 || has_failed_job(&resolved));
            trial.why = format!("{}: {}", health.reason, health.message);
        }
        trial
    }

    fn way_back(&self, member: &Member) -> WayBack {
        let from = member.turn.from;
        if from < self.owner.earliest(self.target) {
            return WayBack::Blocked(format!("revision {from} is below rollout.minRevision"));
        }
        let present = self.on(member, self.target);
        // A Component that was Ready when it moved had already run all the Jobs of its earlier revision.
        let had_run_jobs = member.turn.step != Step::Passed && !self.has_other_inputs(member, &present);
        going_back::way(&present, &self.on(member, from), had_run_jobs)
    }
}

/// Whether the Component's status says that it runs no pods, so that it cannot show whether a revision works.
pub(super) fn is_idle(component: &Component) -> bool {
    let idle = [Reason::Disabled, Reason::ScaledToZero, Reason::NoNodes, Reason::Scheduled].map(Reason::as_str);
    let mut holding = component.conditions().iter().filter(|condition| condition.status == "True");
    holding.any(|condition| condition.type_ == "Skipped" || idle.contains(&condition.reason.as_str()))
}

fn has_failed_job(resolved: &ResolvedComponent<'_>) -> bool {
    let Ok(plan) = plan_after(None, resolved) else { return false };
    let mut jobs = plan.children.iter().filter(|child| child.id.kind == Kind::Job);
    jobs.any(|job| matches!(run_state(job, resolved), RunState::Failed(_)))
}

pub(super) fn has_same_children(one: &Plan, other: &Plan) -> bool {
    !one.restarts(other)
        && one.category == other.category
        && one.outputs == other.outputs
        && one.children.iter().map(|child| &child.object).eq(other.children.iter().map(|child| &child.object))
}
