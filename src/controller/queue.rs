//! The work queue. An object is queued at most once, and is never reconciled twice at the same time.
//!
//! kube's scheduler has one lane, in which a person's edit would wait behind a thousand Components that a Template edit
//! has just woken.

use std::{
    collections::{BTreeSet, HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use stackgate_model::{Id, Kind};
use tokio::{sync::Notify, time::Instant};

const FIRST_RETRY: Duration = Duration::from_millis(25);
const LONGEST_RETRY: Duration = Duration::from_secs(30);

/// When to look at an object again, besides whenever it or its inputs change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    OnChange,
    After(Duration),
    /// Retry after a delay that grows with each consecutive failure.
    Retry,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    /// Someone has just edited this very object.
    Edited,
    Woken,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Waiting(Lane),
    /// The object is being reconciled. If it has been queued again meanwhile, this holds the lane.
    Running(Option<Lane>),
    /// The object was queued again during its last reconcile, and becomes due when its timer ends.
    Resting,
}

#[derive(Default)]
pub struct Queue {
    state: Mutex<State>,
    wake: Notify,
}

#[derive(Default)]
struct State {
    lanes: [VecDeque<Id>; 2],
    places: HashMap<Id, Place>,
    timers: BTreeSet<(Instant, Id)>,
    due: HashMap<Id, Instant>,
    failures: HashMap<Id, u32>,
}

impl State {
    fn add(&mut self, id: Id, lane: Lane) {
        match self.places.get_mut(&id) {
            Some(Place::Running(again)) => *again = Some(again.map_or(lane, |earlier| earlier.min(lane))),
            Some(Place::Waiting(present)) if *present <= lane => {}
            Some(Place::Resting) if lane == Lane::Woken => {}
            _ => {
                self.places.insert(id.clone(), Place::Waiting(lane));
                self.lanes[lane as usize].push_back(id);
            }
        }
    }

    fn set_timer(&mut self, id: &Id, delay: Option<Duration>) {
        if let Some(due) = self.due.remove(id) {
            self.timers.remove(&(due, id.clone()));
        }
        if let Some(due) = delay.and_then(|delay| Instant::now().checked_add(delay)) {
            self.due.insert(id.clone(), due);
            self.timers.insert((due, id.clone()));
        }
    }

    fn pop(&mut self) -> Option<Id> {
        while let Some((_, id)) = self.timers.first().filter(|(due, _)| *due <= Instant::now()).cloned() {
            self.set_timer(&id, None);
            if self.places.get(&id) == Some(&Place::Resting) {
                self.places.remove(&id);
            }
            self.add(id, Lane::Woken);
        }
        for lane in [Lane::Edited, Lane::Woken] {
            // An object that moved to the faster lane leaves a stale entry in the slower one, which is skipped here.
            while let Some(id) = self.lanes[lane as usize].pop_front() {
                if let Some(place) = self.places.get_mut(&id).filter(|place| **place == Place::Waiting(lane)) {
                    *place = Place::Running(None);
                    return Some(id);
                }
            }
        }
        None
    }
}

impl Queue {
    pub fn add(&self, id: Id, lane: Lane) {
        self.state.lock().add(id, lane);
        self.wake.notify_one();
    }

    pub fn len(&self) -> usize {
        self.state.lock().lanes.iter().map(VecDeque::len).sum()
    }

    /// Waits for the next object to reconcile. The caller must hand it back with [`Self::finish`].
    pub async fn take(&self) -> Id {
        loop {
            let due = {
                let mut state = self.state.lock();
                if let Some(id) = state.pop() {
                    // Wake another worker, since there may be more objects, or a timer that no worker is waiting for.
                    self.wake.notify_one();
                    return id;
                }
                state.timers.first().map(|(due, _)| *due)
            };
            match due {
                Some(due) => drop(tokio::time::timeout_at(due, self.wake.notified()).await),
                None => self.wake.notified().await,
            }
        }
    }

    /// Ends an object's reconcile. If the object was queued again meanwhile, it runs again after `rest`.
    pub fn finish(&self, id: Id, next: Next, rest: Duration) {
        let mut state = self.state.lock();
        let failures = state.failures.remove(&id).unwrap_or_default();
        let delay = match next {
            Next::OnChange => None,
            Next::After(delay) => Some(delay),
            Next::Retry => {
                state.failures.insert(id.clone(), failures.saturating_add(1));
                Some(FIRST_RETRY.saturating_mul(2_u32.saturating_pow(failures)).min(LONGEST_RETRY))
            }
        };
        match state.places.remove(&id) {
            Some(Place::Running(Some(Lane::Woken))) if !rest.is_zero() => {
                state.set_timer(&id, Some(rest));
                state.places.insert(id, Place::Resting);
            }
            Some(Place::Running(Some(lane))) => state.add(id, lane),
            _ => state.set_timer(&id, delay),
        }
        self.wake.notify_one();
    }
}

/// A queue for each kind, so that none waits behind another.
pub struct Queues(Vec<(Kind, Arc<Queue>)>);

impl Queues {
    pub fn new(kinds: impl Iterator<Item = Kind>) -> Self {
        Self(kinds.map(|kind| (kind, Arc::default())).collect())
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Queue>> {
        self.0.iter().map(|(_, queue)| queue)
    }

    /// Queues an object, unless its kind has no controller.
    pub fn add(&self, id: Id, lane: Lane) {
        if let Some((_, queue)) = self.0.iter().find(|(kind, _)| *kind == id.kind) {
            queue.add(id, lane);
        }
    }

    pub fn wake(&self, ids: impl IntoIterator<Item = Id>) {
        for id in ids {
            self.add(id, Lane::Woken);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(name: &str) -> Id {
        Kind::Component.id("shop", name)
    }

    fn drain(queue: &Queue) -> Vec<Box<str>> {
        std::iter::from_fn(|| queue.state.lock().pop()).map(|id| id.name).collect()
    }

    #[test]
    fn an_edit_overtakes_the_woken_and_nobody_waits_twice() {
        let queue = Queue::default();
        for name in ["a", "b", "a", "c"] {
            queue.add(id(name), Lane::Woken);
        }
        queue.add(id("c"), Lane::Edited);
        assert_eq!(drain(&queue), ["c", "a", "b"].map(Box::from));
    }

    #[test]
    fn a_change_during_a_run_gives_one_more_run_after_it() {
        let queue = Queue::default();
        queue.add(id("a"), Lane::Woken);
        assert_eq!(drain(&queue).len(), 1);
        queue.add(id("a"), Lane::Woken);
        queue.add(id("a"), Lane::Woken);
        assert_eq!(drain(&queue).len(), 0);
        queue.finish(id("a"), Next::OnChange, Duration::ZERO);
        assert_eq!(drain(&queue).len(), 1);
    }

    #[tokio::test]
    async fn a_failure_is_tried_again_by_itself() {
        let queue = Queue::default();
        queue.add(id("a"), Lane::Woken);
        queue.finish(queue.take().await, Next::Retry, Duration::ZERO);
        assert_eq!(queue.take().await, id("a"));
    }
}
