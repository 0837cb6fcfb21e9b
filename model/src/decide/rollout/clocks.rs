//! How long each Component has kept a rollout waiting.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use crate::{Id, api::Step};

/// The clocks of one rollout. They live in the leader's memory, so time without a leader never counts, and a new
/// leader gives each Component the whole timeout again.
#[derive(Debug, Default)]
pub struct Clocks {
    /// The revision and the attempt that the clocks belong to.
    rollout: (i64, u32),
    spent: BTreeMap<(Id, Step), Duration>,
    /// The clocks that have been running since `last_round`.
    running: Vec<(Id, Step)>,
    last_round: Timestamp,
}

impl Clocks {
    /// Adds the time since the last round to the clocks that ran, and stops them all.
    pub(super) fn start_round(&mut self, revision: i64, attempt: u32, now: Timestamp) {
        if self.rollout != (revision, attempt) {
            *self = Self { rollout: (revision, attempt), ..Self::default() };
        }
        let elapsed = Duration::try_from(now.duration_since(self.last_round)).unwrap_or_default();
        for clock in self.running.drain(..) {
            *self.spent.entry(clock).or_default() += elapsed;
        }
        self.last_round = now;
    }

    /// Lets a Component's clock for this step run until the next round. Returns the time that is left, if any is.
    pub(super) fn run(&mut self, component: &Id, step: Step, timeout: Duration) -> Option<Duration> {
        let clock = (component.clone(), step);
        let spent = self.spent.get(&clock).copied().unwrap_or_default();
        if spent >= timeout {
            return None;
        }
        self.running.push(clock);
        timeout.checked_sub(spent)
    }
}
