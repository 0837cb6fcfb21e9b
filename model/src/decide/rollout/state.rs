//! What an edit, a restore and `rollout resume` do to the state of a Template or VersionSet.

use super::schedule::Member;
use crate::{
    Observed,
    api::{Rollout, RolloutState},
    labels,
    observed::Revisioned,
};

pub(super) fn advance(owner: Revisioned<'_>, observed: &dyn Observed) -> RolloutState {
    let present = RolloutState {
        name: owner.name.to_owned(),
        uid: owner.metadata.uid.clone().unwrap_or_default(),
        revision: owner.next_number(observed),
        hash: owner.history.hash.clone(),
        resumed: owner.annotation(labels::RESUME).map(str::to_owned),
        paused: owner.is_paused(),
        ..RolloutState::default()
    };
    let Some(last) = owner.state() else { return RolloutState { restored: present.revision > 1, ..present } };
    let restored = present.uid != last.uid || (last.restored && present.revision == last.revision);
    let mut state = RolloutState { serial: last.serial, restored, ..present };
    if !owner.is_staged() {
        return state;
    }
    if state.revision == last.revision {
        state.rollout.clone_from(&last.rollout);
        state.failed = last.failed;
    } else {
        state.rollout = Some(start(owner, last));
    }
    let Some(rollout) = &mut state.rollout else { return state };

    if state.uid != last.uid {
        // Restored Components come back one by one and none is Ready at first, so they would all be moved untested.
        rollout.restored = true;
    } else if state.resumed.is_some() && state.resumed != last.resumed {
        resume(rollout);
    } else if last.paused && !state.paused {
        rollout.restored = false;
    }
    state
}

/// Starts the rollout of a new revision. It supersedes an unfinished one, whose Components stay put until their turn.
fn start(owner: Revisioned<'_>, last: &RolloutState) -> Rollout {
    let mut rollout = Rollout { stable: last.revision, waves: owner.wave_names(), ..Rollout::default() };
    if let Some(superseded) = &last.rollout {
        rollout.stable = superseded.stable;
        rollout.earlier.clone_from(&superseded.earlier);
    }
    rollout.earlier.insert(last.revision);
    rollout
}

/// Approves the wave that has been reached and no later one, and tries again after a halt.
fn resume(rollout: &mut Rollout) {
    rollout.restored = false;
    if rollout.halted.take().is_some() {
        rollout.attempt = rollout.attempt.saturating_add(1);
        rollout.soaking_since = None;
    }
    if std::mem::take(&mut rollout.went_back) {
        rollout.wave = 0;
    }
    rollout.approved = rollout.wave + 1;
}

/// Drops the earlier revisions that nobody runs or can go back to, so that they may expire.
pub(super) fn forget_unused(rollout: &mut Rollout, members: &[Member]) {
    if rollout.restored {
        return;
    }
    let stable = rollout.stable;
    let is_used = |number: i64| members.iter().any(|member| [member.turn.revision, member.turn.from].contains(&number));
    rollout.earlier.retain(|number| *number == stable || is_used(*number));
}
