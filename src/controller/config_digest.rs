//! ConfigDigests: follow the sources, force the targets, and report.

use std::{
    collections::{BTreeMap, HashMap},
    time::{Duration, SystemTime},
};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use kube::{Resource, runtime::events::EventType};
use parking_lot::Mutex;
use stackgate_model::{
    Id, Kind,
    admission::check_config_digest,
    api::{ConfigDigest, ConfigDigestStatus, DigestSource, Health, Reason, Stored},
    decide::force::{self, ForcedUpgrades, Patch},
    labels,
    wording::{count, some_of},
};
use tokio::time::Instant;

use super::{Context, api::Error, queue::Next, release};

/// The ConfigDigests that are waiting for their `debounce` to pass. After a restart the wait begins again.
#[derive(Default)]
pub struct Bursts(Mutex<HashMap<Id, Burst>>);

struct Burst {
    digest: String,
    first_change: Instant,
    last_change: Instant,
}

impl Bursts {
    fn remaining(&self, id: &Id, digest: &str, quiet_time: Duration) -> Duration {
        let now = Instant::now();
        let mut bursts = self.0.lock();
        let burst =
            bursts.entry(id.clone()).or_insert(Burst { digest: String::new(), first_change: now, last_change: now });
        if burst.digest != digest {
            digest.clone_into(&mut burst.digest);
            burst.last_change = now;
        }
        force::debounce(quiet_time, now - burst.last_change, now - burst.first_change)
    }

    pub fn forget(&self, id: &Id) {
        self.0.lock().remove(id);
    }
}

pub async fn reconcile(context: &Context, id: &Id) -> Result<Next, Error> {
    let Some(object) = context.observed().config_digest(&id.name).filter(|object| !object.terminating()) else {
        return Ok(Next::OnChange);
    };
    let (status, health, next) = advance(context, id, &object).await;
    let status = ConfigDigestStatus { observed_generation: object.generation(), ..status };
    context.report(id, &*object, status, &health, false).await?;
    next
}

async fn advance(
    context: &Context,
    id: &Id,
    object: &ConfigDigest,
) -> (ConfigDigestStatus, Health, Result<Next, Error>) {
    let last = object.status.clone().unwrap_or_default();
    let problems = check_config_digest(object);
    if problems.refuses() {
        return (last, Reason::Invalid.stalled(some_of(problems.refusals(), "; ")), Ok(Next::OnChange));
    }
    let mut sources = BTreeMap::new();
    for source in object.spec.sources.iter().map(DigestSource::id) {
        match context.digest(&source).await {
            Ok(digest) => sources.insert(source, digest),
            Err(error) => return (last, Reason::SourceUnreadable.reconciling(error.to_string()), Err(error)),
        };
    }
    let digest = force::digest(&context.digests.key, &sources);
    if digest == last.digest {
        context.bursts.forget(id);
    } else {
        let wait = context.bursts.remaining(id, &digest, object.spec.quiet_time().unwrap_or_default());
        if !wait.is_zero() {
            return (last, Reason::Debouncing.reconciling("waits for the sources to be quiet"), Ok(Next::After(wait)));
        }
    }
    if !context.observed().serves(Kind::HelmRelease) {
        let health = Reason::FluxUnavailable.reconciling("Flux is not installed, or its HelmReleases cannot be listed");
        return (ConfigDigestStatus { digest, ..ConfigDigestStatus::default() }, health, Ok(Next::OnChange));
    }

    let now = Timestamp::try_from(SystemTime::now()).unwrap_or_default();
    let patches = ForcedUpgrades::new(object, &digest, context.observed(), now).patches(now);
    let errors = send(context, object, patches).await;
    let refused = errors.iter().filter(|(_, error)| !error.is_stale());
    let unpatched = refused.map(|(id, error)| (id.clone(), error.to_string())).collect();
    let upgrades = ForcedUpgrades::new(object, &digest, context.observed(), now);
    let (status, health) = upgrades.status(&unpatched);
    let next = upgrades.next_attempt().map_or(Next::OnChange, Next::After);
    (status, health, errors.into_values().next().map_or(Ok(next), Err))
}

/// Sends the patches, and returns the error of each that failed. One failure does not hold up the others.
async fn send(context: &Context, object: &ConfigDigest, patches: Vec<Patch>) -> BTreeMap<Id, Error> {
    let send = |patch: Patch| async move {
        let result = context.api.merge(&patch.release.id, labels::STACKGATE, &patch.body).await;
        if result.is_ok() && patch.forces {
            let note = format!("ConfigDigest {:?} asks for an upgrade", object.name());
            context
                .event(&release::reference(&patch.release), EventType::Normal, Reason::UpgradeRequested.as_str(), &note)
                .await;
        }
        (patch, result)
    };
    let mut forced = Vec::new();
    let mut errors = BTreeMap::new();
    for (patch, result) in stream::iter(patches).map(send).buffered(8).collect::<Vec<_>>().await {
        if let Err(error) = result {
            errors.insert(patch.release.id.clone(), error);
        } else if patch.forces {
            forced.push(patch.release.id.qualified());
        }
    }
    if !forced.is_empty() {
        let note = format!("asked Flux to upgrade {}: {}", count(forced.len(), "HelmRelease"), some_of(&forced, ", "));
        context.event(&object.object_ref(&()), EventType::Normal, Reason::UpgradeRequested.as_str(), &note).await;
    }
    errors
}
