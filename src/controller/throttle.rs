//! Slowing down writes that keep being repeated, whatever makes them necessary: another controller that changes the
//! same field, a mutating webhook, or a refusal that never ends.
//!
//! The queue's own back-off cannot do this. Each such write is followed by a change that wakes its owner at once.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use stackgate_model::Id;

use super::api::Error;

/// This many repeated writes are sent without delay.
const BURST: u32 = 5;
const FIRST_DELAY: Duration = Duration::from_millis(500);
const LONGEST_DELAY: Duration = Duration::from_mins(1);
/// One repeat is forgotten for each interval of this length in which a write was allowed but not needed.
const FORGET_EVERY: Duration = Duration::from_secs(10);
/// An object counts as contended until a write has gone this long without being reverted.
const SETTLE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Verb {
    Apply,
    Patch,
    Status,
    Delete,
}

#[derive(Default)]
pub struct Throttle(Mutex<Histories>);

#[derive(Default)]
struct Histories {
    by_write: HashMap<(Id, Verb), History>,
    swept: Option<Instant>,
}

struct History {
    /// A hash of what the writes were meant to achieve. A new intent starts afresh, so that no edit has to wait.
    intent: u64,
    repeats: u32,
    last: Instant,
    /// How the last write failed, if it did.
    failure: Option<Box<Error>>,
}

impl History {
    fn due(&self) -> Instant {
        let Some(excess) = self.repeats.checked_sub(BURST) else { return self.last };
        self.last + FIRST_DELAY.saturating_mul(2_u32.saturating_pow(excess)).min(LONGEST_DELAY)
    }

    fn repeats_remembered(&self, now: Instant) -> u32 {
        let forgotten = now.saturating_duration_since(self.due()).as_secs() / FORGET_EVERY.as_secs();
        self.repeats.saturating_sub(forgotten.try_into().unwrap_or(u32::MAX))
    }
}

impl Throttle {
    /// Fails if the write has to wait. If the last attempt failed, its error is returned again, so that the status
    /// which reports it does not change.
    pub fn admit(&self, id: &Id, verb: Verb, intent: u64, now: Instant) -> Result<(), Error> {
        let histories = self.0.lock();
        let Some(history) = histories.by_write.get(&(id.clone(), verb)) else { return Ok(()) };
        if history.intent != intent || now >= history.due() {
            return Ok(());
        }
        let wait = history.due() - now;
        let mut error = history.failure.as_deref().cloned().unwrap_or(Error::Contended { id: id.clone(), wait });
        if let Error::Refused { retry_in, .. } | Error::Failed { retry_in, .. } = &mut error {
            *retry_in = Some(wait);
        }
        Err(error)
    }

    /// Notes how a write has ended, and returns the error to act on.
    pub fn record(&self, id: &Id, verb: Verb, intent: u64, mut failure: Option<Error>, now: Instant) -> Option<Error> {
        let mut histories = self.0.lock();
        if histories.swept.is_none_or(|swept| now >= swept + FORGET_EVERY) {
            histories.by_write.retain(|_, history| history.repeats_remembered(now) > 0);
            histories.by_write.shrink_to_fit();
            histories.swept = Some(now);
        }
        let key = (id.clone(), verb);
        let mut repeats = 1;
        // The first success after failures is no sign of contention.
        if let Some(history) = histories.by_write.get(&key)
            && history.intent == intent
            && (failure.is_some() || history.failure.as_deref().is_none_or(Error::is_stale))
        {
            repeats += history.repeats_remembered(now);
        }
        // A lagging cache explains a few 404s or 409s. More than that must show in the status.
        if repeats > BURST && failure.as_ref().is_some_and(Error::is_stale) {
            failure = Some(Error::failed("write", id, &"the API server keeps answering 404 Not Found or 409 Conflict"));
        }
        histories.by_write.insert(key, History { intent, repeats, last: now, failure: failure.clone().map(Box::new) });
        failure
    }

    /// Returns how long until the object counts as settled, if it has just been rewritten more often than [`BURST`]
    /// allows.
    pub fn unsettled(&self, id: &Id, now: Instant) -> Option<Duration> {
        let histories = self.0.lock();
        let remaining = |verb| {
            let history = histories.by_write.get(&(id.clone(), verb))?;
            let contended = history.repeats > BURST && history.failure.is_none();
            if contended { (history.last + SETTLE).checked_duration_since(now) } else { None }
        };
        [Verb::Apply, Verb::Patch, Verb::Delete].into_iter().filter_map(remaining).max()
    }
}

#[cfg(test)]
mod tests {
    use stackgate_model::Kind;

    use super::*;

    fn id() -> Id {
        Kind::Deployment.id("shop", "web")
    }

    /// How many writes go out when one is wanted at every step, for ten minutes.
    fn writes(every: Duration, intent: impl Fn(u32) -> u64, failure: Option<&Error>) -> u32 {
        let throttle = Throttle::default();
        let start = Instant::now();
        let mut sent = 0;
        for step in (0..).take_while(|step| every * *step < Duration::from_mins(10)) {
            let now = start + every * step;
            if throttle.admit(&id(), Verb::Apply, intent(step), now).is_ok() {
                throttle.record(&id(), Verb::Apply, intent(step), failure.cloned(), now);
                sent += 1;
            }
        }
        sent
    }

    #[test]
    fn only_what_is_repeated_quickly_and_for_the_same_intent_slows_down() {
        let often = Duration::from_millis(100);
        assert_eq!(writes(often, |_| 1, None), 20);
        assert_eq!(writes(often, |_| 1, Some(&Error::failed("apply", &id(), &"no"))), 20);
        assert_eq!(writes(often, u64::from, None), 6000);
        assert_eq!(writes(Duration::from_secs(12), |_| 1, None), 50);
    }

    #[test]
    fn a_conflict_that_lasts_is_reported_and_its_end_is_no_contention() {
        let throttle = Throttle::default();
        let now = Instant::now();
        let record = |failure| throttle.record(&id(), Verb::Patch, 1, failure, now);
        let stale: Vec<bool> = (0..6).map(|_| record(Some(Error::Stale(id()))).unwrap().is_stale()).collect();
        assert_eq!(stale, [true, true, true, true, true, false]);
        assert!(throttle.admit(&id(), Verb::Patch, 1, now).unwrap_err().to_string().contains("keeps answering"));
        record(None);
        assert_eq!(throttle.unsettled(&id(), now), None);
    }
}
