//! Who moves next. [`next`] is a pure function of the rules, the rollout so far, and where each Component stands.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;

use super::Clocks;
use crate::{
    Id,
    api::{InFlight, LAST_WAVE, OnFailure, Rollout, RolloutStrategy, Step, Turn},
    observed::Revisioned,
    wording::{clip, some_of},
};

/// One round moves at most this many Components, so that a failure among them is seen before more are moved.
const MOST_MOVES: usize = 256;

/// `spec.rollout`, with its defaults.
#[derive(Clone, Debug)]
pub(super) struct Rules {
    /// The revision that is being rolled out.
    pub target: i64,
    /// For each wave: whether it waits for approval.
    pub approve: Vec<bool>,
    pub max_in_flight: InFlight,
    pub soak: Duration,
    pub timeout: Duration,
    pub max_failures: usize,
    pub on_failure: OnFailure,
    pub paused: bool,
}

impl Rules {
    pub fn of(owner: Revisioned<'_>, target: i64, rollout: &Rollout) -> Self {
        let default = RolloutStrategy::default();
        let strategy = owner.strategy.unwrap_or(&default);
        // A wave that is gone from the `spec` may only have been renamed, and that must not skip its approval.
        let has_new_gate = strategy.waves.iter().any(|wave| wave.approve && !rollout.waves.contains(&wave.name));
        let needs_approval = |name: &String| match strategy.waves.iter().find(|wave| wave.name == *name) {
            Some(wave) => wave.approve,
            None => has_new_gate && name != LAST_WAVE,
        };
        Self {
            target,
            approve: rollout.waves.iter().map(needs_approval).collect(),
            max_in_flight: strategy.in_flight().unwrap_or(InFlight::Count(1)),
            soak: strategy.soak_time().unwrap_or_default(),
            timeout: strategy.time_limit().unwrap_or(Duration::MAX),
            max_failures: strategy.max_failures.unwrap_or_default().try_into().unwrap_or_default(),
            on_failure: strategy.on_failure,
            paused: owner.is_paused(),
        }
    }
}

/// A Component in a rollout, with what can be known of it without planning it.
#[derive(Clone, Debug)]
pub(super) struct Member {
    pub id: Id,
    pub turn: Turn,
    /// Whether `turn` is already written on the Component. If not, it is about to be.
    pub is_enrolled: bool,
    pub standing: Standing,
    /// The Components in its `rollAfter`.
    pub rolls_after: Vec<Id>,
}

/// What a Component's status says of the revision that it runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    Ready {
        since: Timestamp,
    },
    /// The Component runs no pods, or is skipped.
    Idle,
    /// The status is for another revision or an earlier `spec`.
    Unreported,
    /// The Component waits for its turn, but its status is for the newest revision.
    Ahead,
    /// The Component is still rolling out, and nothing is known to be wrong.
    Changing,
    Down,
    /// The Component is in flight in another rollout: its VersionSet's if this is its Template's, or the reverse.
    Busy,
    /// The revision that it runs is gone, so its status says nothing of its pods.
    Stranded,
}

/// The questions that need a plan to answer. Planning is costly, so they are asked only where the answer matters.
pub(super) trait Fleet {
    fn effect(&self, member: &Member) -> Effect;
    /// Returns the state of a Component that has been moved and is not Ready.
    fn trial(&self, member: &Member) -> Trial;
    fn way_back(&self, member: &Member) -> WayBack;
}

/// What the newest revision would do to a Component.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Effect {
    Nothing,
    Change,
    /// The Component's own edit is valid only on the newest revision.
    Needed,
    /// The Component's own edit has made it invalid on the newest revision, which is not the revision's fault.
    Unfit,
}

#[derive(Debug, Default)]
pub(super) struct Trial {
    pub is_in_hook: bool,
    /// Whether the Component has failed for good, so that waiting longer cannot help.
    pub has_failed: bool,
    /// Whether another of its inputs has changed since it was moved, so that a failure is not blamed on the rollout.
    pub is_excused: bool,
    /// The reason and the message of its status.
    pub why: String,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum WayBack {
    Clear,
    /// A Job or hook has to end first.
    Later,
    Blocked(String),
}

/// A change of a Component's turn.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Move {
    /// Writes the Component's first turn, which fixes its wave.
    Enrol,
    /// Moves the Component to the new revision, where it counts towards `maxInFlight` until it is Ready.
    Try,
    /// Moves the Component, or leaves it moved, without counting it towards `maxInFlight`.
    Pass,
    Fail,
    GoBack,
    Stay(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Activity {
    Moving,
    Soaking { until: Timestamp },
    AwaitingApproval,
    Paused,
    Halted,
    GoingBack,
    RolledBack,
    Finished,
}

#[derive(Debug)]
pub(super) struct Outcome {
    /// The moves to make, each with the index of its member.
    pub moves: Vec<(usize, Move)>,
    pub activity: Activity,
    /// How many Components have failed, if this round has counted them.
    pub failed: Option<usize>,
    pub after: Option<Duration>,
}

impl Standing {
    pub fn is_fine(self) -> bool {
        matches!(self, Self::Ready { .. } | Self::Idle)
    }
}

impl Member {
    /// Whether the Component has been moved, and has not become Ready since.
    pub fn is_unproven(&self) -> bool {
        matches!(self.turn.step, Step::Trying | Step::Failed) && !self.standing.is_fine()
    }

    /// Whether it has yet to be moved in this attempt.
    fn is_waiting(&self, rollout: &Rollout) -> bool {
        self.turn.step == Step::Waiting || (self.is_unproven() && self.turn.attempt < rollout.attempt)
    }

    fn goes_first(&self) -> bool {
        self.turn.first || (self.turn.step != Step::Waiting && self.is_unproven())
    }

    /// Returns the Component's turn as it is after this move.
    pub fn turn_after(&self, change: &Move, rules: &Rules, rollout: &Rollout) -> Turn {
        let turn = self.turn.clone();
        let moved = Turn { revision: rules.target, attempt: rollout.attempt, stays: None, ..turn.clone() };
        match change {
            Move::Enrol => turn,
            Move::Try => Turn { step: Step::Trying, first: self.goes_first(), ..moved },
            Move::Pass => Turn { step: Step::Passed, first: false, ..moved },
            Move::Fail => Turn { step: Step::Failed, ..turn },
            Move::GoBack => {
                let first = self.is_unproven() || (turn.step == Step::Waiting && turn.first);
                Turn { revision: turn.from, step: Step::Waiting, first, ..turn }
            }
            Move::Stay(why) => Turn { stays: Some(why.clone()), ..turn },
        }
    }
}

/// Decides one round of moves, and updates `rollout`. `members` must be in the order of their waves.
pub(super) fn next(
    rules: &Rules,
    rollout: &mut Rollout,
    members: &[Member],
    fleet: &dyn Fleet,
    clocks: &mut Clocks,
    now: Timestamp,
) -> Outcome {
    clocks.start_round(rules.target, rollout.attempt, now);
    let mut round = Round {
        rules,
        rollout,
        members,
        fleet,
        clocks,
        now,
        moves: Vec::new(),
        decided: BTreeSet::new(),
        failed: None,
        after: None,
    };
    let activity = round.run();
    Outcome { moves: round.moves, activity, failed: round.failed, after: round.after }
}

struct Round<'a> {
    rules: &'a Rules,
    rollout: &'a mut Rollout,
    members: &'a [Member],
    fleet: &'a dyn Fleet,
    clocks: &'a mut Clocks,
    now: Timestamp,
    moves: Vec<(usize, Move)>,
    /// The indexes of the members that already have a move in this round.
    decided: BTreeSet<usize>,
    failed: Option<usize>,
    after: Option<Duration>,
}

impl Round<'_> {
    fn run(&mut self) -> Activity {
        self.follow_own_edits();
        let is_held = self.rules.paused || self.rollout.restored;
        let activity = match (self.rollout.halted.is_some(), is_held) {
            (true, false) if self.rules.on_failure == OnFailure::Rollback => self.go_back(),
            (true, _) => self.after_the_halt().unwrap_or(Activity::Halted),
            (false, true) => Activity::Paused,
            (false, false) => self.go_on(),
        };
        self.enrol();
        match activity {
            Activity::AwaitingApproval | Activity::Finished if !self.moves.is_empty() => Activity::Moving,
            _ => activity,
        }
    }

    /// Records a move, unless the round is full or already has a move for this member.
    fn make(&mut self, index: usize, change: Move) {
        if self.is_open_for(index) {
            self.decided.insert(index);
            self.moves.push((index, change));
        }
    }

    fn is_open_for(&self, index: usize) -> bool {
        self.moves.len() < MOST_MOVES && !self.decided.contains(&index)
    }

    fn look_again(&mut self, wait: Duration) {
        self.after = Some(self.after.map_or(wait, |earlier| earlier.min(wait)));
    }

    /// Runs the member's clock, and returns whether it has time left.
    fn has_time(&mut self, member: &Member, step: Step) -> bool {
        let Some(left) = self.clocks.run(&member.id, step, self.rules.timeout) else { return false };
        self.look_again(left);
        true
    }

    /// Updates the turn of each Component that took the newest revision by itself, because its own edit fits no other.
    fn follow_own_edits(&mut self) {
        for (index, member) in self.members.iter().enumerate() {
            if member.standing == Standing::Ahead && self.fleet.effect(member) == Effect::Needed {
                self.make(index, Move::Pass);
            }
        }
    }

    fn go_on(&mut self) -> Activity {
        let (in_flight, failures) = self.watch_trials();
        self.failed = Some(failures.len());
        if failures.len() > self.rules.max_failures {
            self.rollout.halted = Some(some_of(failures, "; "));
            self.rollout.soaking_since = None;
            return if self.rules.on_failure == OnFailure::Rollback { Activity::GoingBack } else { Activity::Halted };
        }
        let activity = self.advance_wave(&in_flight);
        self.move_waiting(&in_flight);
        activity
    }

    /// Returns the members that are in flight, and a line for each that has failed.
    fn watch_trials(&mut self) -> (BTreeSet<usize>, Vec<String>) {
        let mut in_flight = BTreeSet::new();
        let mut failures = Vec::new();
        for (index, member) in self.members.iter().enumerate() {
            if !member.is_unproven() || member.is_waiting(self.rollout) {
                continue;
            }
            let trial = self.fleet.trial(member);
            let name = member.id.qualified();
            let why = clip(&trial.why, 400);
            let failure = if member.turn.step == Step::Failed || trial.has_failed {
                format!("{name} ({why})")
            } else if trial.is_in_hook || self.has_time(member, Step::Trying) {
                in_flight.insert(index);
                continue;
            } else {
                let timeout = jiff::SignedDuration::try_from(self.rules.timeout).unwrap_or_default();
                format!("{name} was not Ready within {timeout:#} ({why})")
            };
            if member.turn.step == Step::Failed {
                failures.push(failure);
                continue;
            }
            // The member counts as in flight until its new turn is stored, since that write may fail.
            in_flight.insert(index);
            if trial.is_excused {
                self.make(index, Move::Pass);
            } else {
                self.make(index, Move::Fail);
                failures.push(failure);
            }
        }
        (in_flight, failures)
    }

    /// Goes on to the next wave for as long as the present one is done and has soaked.
    fn advance_wave(&mut self, in_flight: &BTreeSet<usize>) -> Activity {
        let mut first_unfinished = usize::MAX;
        let mut last_waiting = None;
        for (index, member) in self.members.iter().enumerate() {
            let is_waiting = member.is_waiting(self.rollout);
            // The rollout also waits for a passed member to report the revision, so that "finished"
            // means it reached all.
            let is_arriving = member.turn.step == Step::Passed
                && member.standing == Standing::Unreported
                && self.has_time(member, Step::Passed);
            if is_waiting || is_arriving || in_flight.contains(&index) || !member.is_enrolled {
                first_unfinished = first_unfinished.min(member.turn.wave);
            }
            if is_waiting {
                last_waiting = Some(member.turn.wave);
            }
        }
        while self.rollout.wave < first_unfinished {
            let wave = self.rollout.wave;
            if last_waiting.is_some_and(|last| last > wave)
                && let Some(until) = self.soak()
            {
                return Activity::Soaking { until };
            }
            self.rollout.soaking_since = None;
            if wave + 1 >= self.rollout.waves.len() {
                return Activity::Finished;
            }
            self.rollout.wave += 1;
        }
        self.rollout.soaking_since = None;

        let wave = self.rollout.wave;
        let is_at_the_gate = |member: &Member| member.turn.wave == wave && member.is_waiting(self.rollout);
        if !self.is_approved() && in_flight.is_empty() && self.members.iter().any(is_at_the_gate) {
            return Activity::AwaitingApproval;
        }
        Activity::Moving
    }

    /// Returns when the present wave's soak ends, if that is in the future. A wave in which no
    /// Component was tried has no soak.
    fn soak(&mut self) -> Option<Timestamp> {
        let wave = self.members.iter().filter(|member| member.turn.wave == self.rollout.wave);
        let ready_since = |member: &Member| match (member.turn.step, member.standing) {
            (Step::Trying, Standing::Ready { since }) => Some(since),
            _ => None,
        };
        // A Component may have been unready between two rounds, or while nobody was leading.
        let last_ready = wave.filter_map(ready_since).max()?;
        let since = last_ready.min(self.now).max(*self.rollout.soaking_since.get_or_insert(self.now));
        let until = since.checked_add(self.rules.soak).unwrap_or(Timestamp::MAX);
        if until <= self.now {
            return None;
        }
        self.look_again(until.duration_since(self.now).unsigned_abs());
        Some(until)
    }

    fn is_approved(&self) -> bool {
        let wave = self.rollout.wave;
        wave < self.rollout.approved || self.rules.approve.get(wave) != Some(&true)
    }

    /// Moves the members whose turn it is, as far as `maxInFlight` allows.
    fn move_waiting(&mut self, in_flight: &BTreeSet<usize>) {
        let members = self.members;
        let wave = self.rollout.wave;
        let open_waves = wave + usize::from(self.is_approved());
        let is_pending = |index: &usize| members[*index].is_waiting(self.rollout) || in_flight.contains(index);
        let mut due: Vec<usize> = (0..members.len()).filter(is_pending).collect();

        // The Components that an earlier attempt left failed go first, before any healthy one is put at risk.
        let is_repair =
            |index: &usize| members[*index].turn.first || (members[*index].is_unproven() && !in_flight.contains(index));
        let repairs_first = due.iter().any(is_repair);
        due.retain(|index| if repairs_first { is_repair(index) } else { members[*index].turn.wave < open_waves });

        let wave_size = members.iter().filter(|member| member.turn.wave == wave).count();
        let mut places = self.rules.max_in_flight.of(wave_size).saturating_sub(in_flight.len());
        let unfinished: BTreeSet<&Id> = due.iter().map(|index| &members[*index].id).collect();
        for index in due {
            let member = &members[index];
            if in_flight.contains(&index) || !self.is_open_for(index) {
                continue;
            }
            let follows_another = !repairs_first && member.rolls_after.iter().any(|other| unfinished.contains(other));
            let is_interrupted = member.turn.was_ready && !member.standing.is_fine() && self.reruns_a_trial(member);
            let change = match member.standing {
                Standing::Busy => continue,
                Standing::Idle => Move::Pass,
                _ if repairs_first => Move::Try,
                Standing::Ready { .. } if places == 0 || follows_another => continue,
                Standing::Ready { .. } if self.fleet.effect(member) == Effect::Change => Move::Try,
                Standing::Ready { .. } if self.reruns_a_trial(member) => Move::Try,
                Standing::Stranded => Move::Try,
                // It may never become Ready on the superseded revision, and has to prove the newest all the same.
                _ if is_interrupted && follows_another => continue,
                _ if is_interrupted => Move::Try,
                // Once the Component is Ready again it can test the revision, so the rollout waits for that.
                Standing::Unreported | Standing::Ahead if self.has_time(member, Step::Waiting) => continue,
                Standing::Changing if member.turn.was_ready && self.has_time(member, Step::Waiting) => continue,
                _ => Move::Pass,
            };
            if change == Move::Try {
                let Some(fewer) = places.checked_sub(1) else { continue };
                places = fewer;
            }
            self.make(index, change);
        }
    }

    /// Whether the member runs a superseded revision. That never proved itself, so the newest has to be tried on this
    /// member even if it changes nothing.
    fn reruns_a_trial(&self, member: &Member) -> bool {
        member.turn.revision > self.rollout.stable
    }

    /// Fixes the wave of each member that has no turn yet. One whose children would not change is moved right away.
    fn enrol(&mut self) {
        let is_going_on = !self.rules.paused && !self.rollout.is_stopped();
        for (index, member) in self.members.iter().enumerate() {
            if member.is_enrolled || !self.is_open_for(index) {
                continue;
            }
            let may_pass = member.turn.step == Step::Waiting && !member.turn.first && !self.reruns_a_trial(member);
            let passes = is_going_on && may_pass && self.fleet.effect(member) == Effect::Nothing;
            self.make(index, if passes { Move::Pass } else { Move::Enrol });
        }
    }

    fn go_back(&mut self) -> Activity {
        let mut waits_for_a_job = false;
        for (index, member) in self.members.iter().enumerate() {
            if !self.is_to_go_back(member) || !self.is_open_for(index) {
                continue;
            }
            match self.fleet.way_back(member) {
                WayBack::Clear => {
                    self.rollout.went_back = true;
                    self.make(index, Move::GoBack);
                }
                WayBack::Blocked(why) => self.make(index, Move::Stay(why)),
                WayBack::Later => waits_for_a_job = true,
            }
        }
        // A rollback is quick, but a Job may take long. So the rollout reports its failure while it waits for one.
        self.after_the_halt().unwrap_or(if waits_for_a_job { Activity::Halted } else { Activity::GoingBack })
    }

    fn is_to_go_back(&self, member: &Member) -> bool {
        member.turn.revision == self.rules.target
            && member.turn.from != self.rules.target
            && member.turn.stays.is_none()
    }

    /// How a halted rollout has ended. Returns none while any Component could still go back, or is on its way.
    fn after_the_halt(&self) -> Option<Activity> {
        if self.members.iter().any(|member| self.is_to_go_back(member) || member.standing == Standing::Ahead) {
            return None;
        }
        let failed_and_stays = self.members.iter().any(|member| member.turn.stays.is_some() && member.is_unproven());
        let failed_and_returned =
            self.members.iter().any(|member| member.turn.first && member.turn.step == Step::Waiting);
        if self.rollout.went_back && (failed_and_returned || !failed_and_stays) {
            return Some(Activity::RolledBack);
        }
        Some(Activity::Halted)
    }
}
