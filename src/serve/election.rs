//! Leader election with a Lease. Every write carries the `resourceVersion` that was read, so of two candidates one
//! fails.
//!
//! No clocks are compared. A candidate waits until it has itself seen the Lease unchanged for its whole duration. The
//! leader trusts a renewal for two thirds of that duration, counted from before the renewal was sent.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

use super::leadership::Leadership;
use crate::cache::Caches;
use crate::install::{self, NAME};
use crate::output::causes;

/// How often a replica that does not lead looks at the Lease, which is how long a handover takes.
const LOOK_EVERY: Duration = Duration::from_millis(500);
/// The longest pause after a failed attempt, however long the Lease is.
const RETRY_LIMIT: Duration = Duration::from_secs(3);
const RELEASE_LIMIT: Duration = Duration::from_secs(5);

/// This process's name in the Lease. A restarted container gets a new one, and waits for the Lease like any rival.
pub fn identity() -> Result<String> {
    let host = fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_else(|_| NAME.to_owned());
    let random = getrandom::u64().map_err(|error| anyhow!("cannot get random bytes: {error}"))?;
    Ok(format!("{}_{random:016x}", host.trim()))
}

pub struct Election {
    api: Api<Lease>,
    identity: String,
    duration: Duration,
    leadership: Leadership,
    /// The Lease as it was last read, and when it was first seen in that state. If the Lease is deleted, this is kept.
    seen: Option<(LeaseSpec, Instant)>,
    /// The Lease's `resourceVersion` at the last read, or 0 if it did not exist.
    seen_version: u64,
    caches: Arc<Caches>,
}

impl Election {
    pub fn new(
        client: Client,
        namespace: &str,
        identity: String,
        duration: Duration,
        leadership: Leadership,
        caches: &Arc<Caches>,
    ) -> Self {
        let api = Api::namespaced(client, namespace);
        Self { api, identity, duration, leadership, seen: None, seen_version: 0, caches: caches.clone() }
    }

    /// Takes the Lease whenever it is free, and renews it. Never returns.
    pub async fn campaign(&mut self) {
        let mut reported = None;
        loop {
            let (held, trouble) = match timeout(self.duration / 2, self.attempt()).await {
                Ok(Ok(held)) => (held, None),
                // Another replica wrote the Lease first. The next read shows which.
                Ok(Err(kube::Error::Api(status))) if status.code == 409 => (false, None),
                Ok(Err(kube::Error::Api(status))) => (false, Some(status.message)),
                Ok(Err(error)) => (false, Some(causes(&error))),
                Err(_) => (false, Some("the API server did not answer in time".to_owned())),
            };
            if let Some(error) = &trouble
                && trouble != reported
            {
                warn!(error, "cannot take or renew the Lease");
            }
            let renew_every = self.duration / 5;
            let pause = if held {
                renew_every
            } else if trouble.is_some() {
                renew_every.min(RETRY_LIMIT)
            } else {
                renew_every.min(LOOK_EVERY)
            };
            sleep(pause).await;
            reported = trouble;
        }
    }

    /// Frees the Lease, so that a successor need not wait. Call it once the controllers have stopped.
    pub async fn resign(&self) {
        self.leadership.give_up();
        let release = async || {
            let mut lease = self.api.get_opt(NAME).await?.unwrap_or_default();
            if let Some(spec) = lease.spec.as_mut().filter(|spec| holder(spec) == self.identity) {
                spec.holder_identity = None;
                self.api.replace(NAME, &PostParams::default(), &lease).await?;
                info!("released the Lease");
            }
            Ok::<_, kube::Error>(())
        };
        // The release is tried twice, since a cancelled renewal may still land between its read and its write.
        let twice = async { release().await.is_ok() || release().await.is_ok() };
        if self.seen.is_some() && timeout(RELEASE_LIMIT, twice).await != Ok(true) {
            warn!("cannot release the Lease; it will expire");
        }
    }

    /// Tries to take or renew the Lease. Returns true if this replica holds it afterwards.
    async fn attempt(&mut self) -> kube::Result<bool> {
        let found = self.api.get_opt(NAME).await?;
        self.observe_version(found.as_ref());
        if let Some(lease) = &found {
            self.observe(lease.spec.clone().unwrap_or_default());
        }
        if !self.seen.as_ref().is_none_or(|(spec, since)| may_take(spec, since.elapsed(), &self.identity)) {
            self.leadership.give_up();
            return Ok(false);
        }
        let before = found.as_ref().and_then(|lease| lease.spec.clone()).unwrap_or_default();
        let spec = Some(claim(before, &self.identity, self.duration, Timestamp::now()));
        let params = PostParams::default();
        let sent = Instant::now();
        let written = if let Some(lease) = found {
            self.api.replace(NAME, &params, &Lease { spec, ..lease }).await?
        } else {
            let metadata =
                ObjectMeta { name: Some(NAME.into()), labels: Some(install::labels()), ..Default::default() };
            self.api.create(&params, &Lease { metadata, spec }).await?
        };
        self.observe_version(Some(&written));
        self.observe(written.spec.unwrap_or_default());
        self.leadership.hold_until(sent + self.duration * 2 / 3);
        Ok(true)
    }

    /// Invalidates the cache if the Lease's `resourceVersion` has gone back. The Lease changes every few seconds, so
    /// this reveals a restore of etcd even if this process was frozen or cut off and saw no outage.
    fn observe_version(&mut self, lease: Option<&Lease>) {
        let version = lease.and_then(|lease| lease.metadata.resource_version.as_ref()?.parse().ok()).unwrap_or(0);
        if version < self.seen_version {
            self.caches.invalidate("the Lease has gone back to an earlier version");
        }
        self.seen_version = version;
    }

    fn observe(&mut self, spec: LeaseSpec) {
        let known = self.seen.as_ref().map(|(known, _)| known);
        if known.map(holder) != Some(holder(&spec)) && !holder(&spec).is_empty() {
            info!(holder = holder(&spec), ours = holder(&spec) == self.identity, "the Lease has a holder");
        }
        if known != Some(&spec) {
            self.seen = Some((spec, Instant::now()));
        }
    }
}

fn holder(spec: &LeaseSpec) -> &str {
    spec.holder_identity.as_deref().unwrap_or_default()
}

fn may_take(spec: &LeaseSpec, unchanged_for: Duration, identity: &str) -> bool {
    let duration = Duration::from_secs(spec.lease_duration_seconds.unwrap_or(0).try_into().unwrap_or(0));
    let holder = holder(spec);
    holder.is_empty() || holder == identity || unchanged_for >= duration
}

fn claim(before: LeaseSpec, name: &str, duration: Duration, now: Timestamp) -> LeaseSpec {
    let mut spec = before;
    if holder(&spec) != name {
        spec.holder_identity = Some(name.to_owned());
        spec.acquire_time = Some(MicroTime(now));
        spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
    }
    spec.renew_time = Some(MicroTime(now));
    spec.lease_duration_seconds = Some(duration.as_millis().div_ceil(1000).try_into().unwrap_or(i32::MAX));
    spec
}

#[cfg(test)]
mod tests {
    use super::*;

    const DURATION: Duration = Duration::from_secs(15);

    #[test]
    fn a_lease_is_taken_when_free_our_own_or_unchanged_for_its_duration_whatever_its_times_say() {
        let held_by = |name| claim(LeaseSpec::default(), name, DURATION, Timestamp::UNIX_EPOCH);
        assert!(may_take(&held_by(""), Duration::ZERO, "us"));
        assert!(may_take(&held_by("us"), Duration::ZERO, "us"));
        assert!(!may_take(&held_by("rival"), Duration::from_secs(14), "us"));
        assert!(may_take(&held_by("rival"), DURATION, "us"));
    }

    #[test]
    fn only_a_change_of_holder_counts_as_a_transition() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let renewed = claim(claim(LeaseSpec::default(), "a", DURATION, at(1)), "a", DURATION, at(2));
        assert_eq!((renewed.lease_transitions, &renewed.acquire_time), (Some(0), &Some(MicroTime(at(1)))));
        let taken = claim(renewed, "b", Duration::from_millis(1500), at(3));
        assert_eq!((taken.lease_transitions, taken.lease_duration_seconds), (Some(1), Some(2)));
    }
}
