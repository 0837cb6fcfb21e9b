//! What Templates and VersionSets have in common: keeping their revisions, and moving their Components.

use std::collections::HashMap;

use futures::{StreamExt, stream};
use jiff::Timestamp;
use parking_lot::Mutex;
use stackgate_model::{
    CachedObject, Id,
    api::Reason,
    decide::rollout::{self, Clocks, Decision, RevisionWrite, Superseded},
    labels,
};

use super::{Context, api::Error, queue::Next};

/// How many Components have their rollout annotation written concurrently.
const CONCURRENT_WRITES: usize = 8;

/// What the leader remembers of each Template and VersionSet.
#[derive(Default)]
pub struct Rollouts {
    clocks: Mutex<HashMap<Id, Clocks>>,
    superseded: Mutex<HashMap<Id, Superseded>>,
}

impl Rollouts {
    /// Updates the remembered state after an object in the cache has changed.
    pub fn follow(&self, id: &Id, old: Option<&CachedObject>, new: Option<&CachedObject>) {
        match (old, new) {
            (Some(old), Some(new)) if Superseded::is_by(old, new) => {
                self.superseded.lock().entry(id.clone()).or_default().push(old.clone());
            }
            (_, None) => {
                self.clocks.lock().remove(id);
                self.superseded.lock().remove(id);
            }
            _ => {}
        }
    }
}

/// The outcome of one round of a rollout, for the caller to report.
pub struct Round {
    pub decision: Decision,
    /// The error of a failed write, if any. The caller reports the status first, and then returns this error.
    pub error: Option<Error>,
}

impl Round {
    /// Returns the empty round of an invalid object, which gets no revision and moves no Components.
    pub fn none() -> Self {
        Self { decision: Decision::default(), error: None }
    }

    pub fn end(self) -> Result<Next, Error> {
        match self.error {
            Some(error) => Err(error),
            None => Ok(self.decision.after.map_or(Next::OnChange, Next::After)),
        }
    }
}

/// Writes the revisions of a valid Template or VersionSet, and moves the Components that are due.
pub async fn advance(context: &Context, id: &Id, object: CachedObject) -> Result<Round, Error> {
    let observed = context.observed();
    let superseded = context.rollouts.superseded.lock().entry(id.clone()).or_default().take(&object);
    for version in superseded.iter().chain([&object]) {
        match write_revisions(context, version).await {
            Ok(()) => {}
            Err(error @ Error::Refused { .. }) => {
                let mut decision = Decision::default();
                decision.health = Some(Reason::Progressing.reconciling(error.to_string()));
                return Ok(Round { decision, error: Some(error) });
            }
            Err(error) => return Err(error),
        }
    }

    // One object is never reconciled twice at once, so its clocks can be taken out meanwhile.
    let mut clocks = context.rollouts.clocks.lock().remove(id).unwrap_or_default();
    let mut decision = rollout::next(&object, observed, &context.digests.key, &mut clocks, Timestamp::now());
    context.rollouts.clocks.lock().insert(id.clone(), clocks);

    if let Some(patch) = &decision.patch {
        context.api.merge(id, labels::STACKGATE, patch).await?;
    }
    let write = |(component, patch)| async move { context.api.merge(&component, labels::STACKGATE, &patch).await };
    let writes = stream::iter(std::mem::take(&mut decision.turns)).map(write).buffer_unordered(CONCURRENT_WRITES);
    let results: Vec<Result<(), Error>> = writes.collect().await;
    // A conflict is ignored, since the Component that changed wakes this object again.
    let error = results.into_iter().filter_map(Result::err).find(|error| !error.is_stale());
    if let (Some(error), Some(health)) = (&error, &mut decision.health) {
        health.message = format!("{}; {error}", health.message);
    }
    Ok(Round { decision, error })
}

async fn write_revisions(context: &Context, object: &CachedObject) -> Result<(), Error> {
    for write in rollout::revision_writes(object, context.observed()) {
        let result = match &write {
            RevisionWrite::Create { id, object } => context.api.create(id, object).await,
            RevisionWrite::Adopt { id, patch } => context.api.merge(id, labels::STACKGATE, patch).await,
            RevisionWrite::Delete { id, uid } => context.api.delete(id, uid, None).await,
        };
        match result {
            // The garbage collector, or an earlier round, has deleted it already.
            Err(Error::Stale(_)) if !matches!(write, RevisionWrite::Create { .. }) => {}
            other => other?,
        }
    }
    Ok(())
}
