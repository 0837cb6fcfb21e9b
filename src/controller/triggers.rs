//! Following the cache, and queueing the objects that the model says each change wakes.

use stackgate_model::{Kind, decide::triggers, observed::Query};

use super::{
    CONTROLLERS, Context,
    queue::{Lane, Queues},
    release::CONFLICT,
};
use crate::cache::Change;

/// Wakes everything once, and then follows the cache.
pub async fn run(context: &Context, queues: &Queues) {
    let mut changes = context.caches.subscribe();
    let observed = context.observed();
    queues.wake(CONTROLLERS.iter().flat_map(|(kind, _)| observed.find(&Query::All(*kind))));
    queues.wake(triggers::monitored_releases(observed));
    queues.wake(triggers::with_held_jobs(observed));
    while let Some(change) = changes.recv().await {
        match change {
            Change::Served(kind) => queues.wake(triggers::on_served(kind, observed)),
            Change::Schemas => queues.wake(triggers::on_schemas(observed)),
            Change::Object { id, old, new } => {
                context.rollouts.follow(&id, old.as_ref(), new.as_ref());
                if new.is_none() {
                    context.digests.forget(&id);
                    context.rewritten.forget(&id);
                    context.bursts.forget(&id);
                }
                // Deleting a monitor frees its name, so the releases that had a name conflict try again.
                if new.is_none() && id.kind == Kind::WorkloadMonitor {
                    let problems = context.release_problems.reasons().into_iter();
                    queues.wake(problems.filter(|(_, reason)| *reason == CONFLICT).map(|(release, _)| release));
                }
                let change = triggers::Change { id: &id, old: old.as_ref(), new: new.as_ref() };
                queues.wake(change.wakes(observed));
                if change.wakes_itself() {
                    queues.add(id.clone(), if change.is_edit() { Lane::Edited } else { Lane::Woken });
                }
            }
        }
    }
}
