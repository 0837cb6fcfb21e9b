//! ConfigDigests: the digest, and which HelmReleases to force for it.
//!
//! The patch that requests an upgrade also records the request on the HelmRelease. So nothing is kept in memory,
//! and a crash can neither lose nor repeat a request.

mod history;
mod state;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use serde_json::{Value, json};

pub use self::state::ReleaseState;
use self::state::{Keys, Request};
use super::reload::HashKey;
#[allow(deprecated)]
pub use crate::compat::{ForceRollout as Rollout, Standing};
use crate::{
    Id, Kind, Observed,
    api::{ConfigDigest, ConfigDigestStatus, Health, PendingRelease, Reason, Stored},
    labels,
    observed::{HelmRelease, Query},
    wording::{count, some_of},
};

/// How many releases `status.pending` names.
const MOST_PENDING: usize = 100;

/// Recorded in place of a digest on a release whose first install read the sources before they changed. It matches no
/// digest, so the release is forced to upgrade once it is installed.
const OUTDATED: &str = "outdated";

/// Combines the digests of the sources, which are `None` where a source is absent. Changing this function would force
/// an upgrade of every user's releases.
pub fn digest(key: &HashKey, sources: &BTreeMap<Id, Option<String>>) -> String {
    let mut parts: Vec<[&str; 4]> = (sources.iter())
        .map(|(id, content)| [id.kind.name(), &id.namespace, &id.name, content.as_deref().unwrap_or("absent")])
        .collect();
    parts.sort_unstable();
    key.digest(parts.into_iter().flatten().map(str::as_bytes))
}

/// How much longer to wait for the sources to be quiet. The wait ends even if they never are.
pub fn debounce(quiet_time: Duration, since_last_change: Duration, since_first_change: Duration) -> Duration {
    let patience = quiet_time.saturating_mul(10).max(Duration::from_mins(1));
    quiet_time.saturating_sub(since_last_change).min(patience.saturating_sub(since_first_change))
}

/// How far a digest has reached its targets.
pub struct ForcedUpgrades<'a> {
    digest: &'a str,
    /// The digest that was being rolled out before, if it differs from `digest`.
    earlier: Option<String>,
    keys: Keys,
    limit: Option<usize>,
    /// The targeted releases, in the order in which they get a slot of `maxInFlight`.
    targets: Vec<Target>,
}

struct Target {
    release: Arc<HelmRelease>,
    state: ReleaseState,
    /// Whether Flux's last attempt failed, whichever digest that was for.
    failed_before: bool,
    /// Whether its first install is under way, and may have read the sources before they changed.
    outdated_install: bool,
}

/// One merge patch of a HelmRelease.
#[derive(Debug)]
pub struct Patch {
    pub release: Arc<HelmRelease>,
    pub body: Value,
    /// Whether the patch requests an upgrade. If not, it only records the digest.
    pub forces: bool,
}

impl<'a> ForcedUpgrades<'a> {
    pub fn new(object: &ConfigDigest, digest: &'a str, observed: &dyn Observed, now: Timestamp) -> Self {
        let keys = Keys::of(object.name());
        let last = object.status.as_ref().filter(|last| !last.digest.is_empty());
        let mut targets = Vec::new();
        for id in observed.find(&Query::All(Kind::HelmRelease)) {
            let Some(release) = observed.release(&id) else { continue };
            if release.terminating || !object.spec.targets(&release) {
                continue;
            }
            let reported = last.is_some_and(|last| counts_as_up_to_date(last, digest, &id));
            let state = ReleaseState::of(&release, &keys, digest, reported, now);
            let last_request = ReleaseState::of_last_request(&release, &keys, reported, now);
            let installing = state == ReleaseState::NotInstalled && release.is_busy();
            targets.push(Target {
                state,
                failed_before: release.has_failed() || last_request == ReleaseState::Failed,
                outdated_install: installing && last.is_some_and(|last| may_have_missed_change(last, digest, &id)),
                release,
            });
        }
        // A release that failed tries the next digest first, and then come those that have been asked already. One that
        // waits for a dependency comes last, because its request would be dropped.
        targets.sort_by_key(|target| {
            let asked = matches!(target.state, ReleaseState::Dropped { .. });
            (!target.failed_before, !asked, target.release.awaits_dependency())
        });
        let earlier = last.filter(|last| last.digest != digest).map(|last| last.digest.clone());
        let limit = object.spec.max_in_flight.and_then(|most| most.try_into().ok());
        Self { digest, earlier, keys, limit, targets }
    }

    fn count(&self, state: ReleaseState) -> usize {
        self.targets.iter().filter(|target| target.state == state).count()
    }

    fn in_flight(&self) -> usize {
        self.targets.iter().filter(|target| target.state.in_flight()).count()
    }

    fn halted(&self) -> bool {
        self.limit.is_some() && self.count(ReleaseState::Failed) > 0
    }

    pub fn patches(&self, now: Timestamp) -> Vec<Patch> {
        let mut free_places = self.limit.unwrap_or(usize::MAX).saturating_sub(self.in_flight());
        if self.halted() {
            free_places = 0;
        }
        let mut patches = Vec::new();
        for Target { release, state, outdated_install, .. } in &self.targets {
            let attempt = match *state {
                ReleaseState::NotInstalled => {
                    let earlier = self.earlier.as_deref().unwrap_or(OUTDATED);
                    patches.push(self.patch(release, if *outdated_install { earlier } else { self.digest }, None));
                    continue;
                }
                ReleaseState::Due { .. } => 1,
                ReleaseState::Dropped { attempt, wait } if wait.is_zero() => attempt.saturating_add(1),
                _ => continue,
            };
            if !state.in_flight() {
                if free_places == 0 {
                    continue;
                }
                free_places -= 1;
            }
            patches.push(self.patch(release, self.digest, Some(&Request::new(release, now, attempt))));
        }
        patches
    }

    fn patch(&self, release: &Arc<HelmRelease>, digest: &str, request: Option<&Request>) -> Patch {
        let record = request.and_then(|request| serde_json::to_string(request).ok());
        let mut annotations = json!({&self.keys.digest: digest, &self.keys.request: record});
        if let Some(request) = request {
            for key in [labels::REQUESTED_AT, labels::FORCE_AT] {
                annotations[key] = request.at.to_string().into();
            }
        }
        // The `resourceVersion` is a precondition, so the recorded revision is accurate and a repeated
        // patch is harmless.
        let body = json!({"metadata": {"resourceVersion": release.resource_version, "annotations": annotations}});
        Patch { release: release.clone(), body, forces: request.is_some() }
    }

    /// Returns the time until the next dropped request is repeated. One that is already due waits for a
    /// slot, and is ignored.
    pub fn next_attempt(&self) -> Option<Duration> {
        let waits = self.targets.iter().filter_map(|target| match target.state {
            ReleaseState::Dropped { wait, .. } if !wait.is_zero() => Some(wait),
            _ => None,
        });
        waits.min()
    }

    /// Returns the ConfigDigest's status. `unpatched` holds the cause for each release whose patch has just failed.
    pub fn status(&self, unpatched: &BTreeMap<Id, String>) -> (ConfigDigestStatus, Health) {
        let mut pending = self.pending(unpatched);
        let health = self.health(&pending, unpatched);
        pending.truncate(MOST_PENDING);
        let number = |count: usize| i32::try_from(count).unwrap_or(i32::MAX);
        let status = ConfigDigestStatus {
            digest: self.digest.to_owned(),
            targets: number(self.targets.len()),
            up_to_date: number(self.count(ReleaseState::Current)),
            in_flight: number(self.in_flight()),
            failed: number(self.count(ReleaseState::Failed)),
            pending,
            ..ConfigDigestStatus::default()
        };
        (status, health)
    }

    fn pending(&self, unpatched: &BTreeMap<Id, String>) -> Vec<PendingRelease> {
        let halted = self.halted();
        let mut pending = Vec::new();
        for Target { release, state, outdated_install, .. } in &self.targets {
            let (reason, message) = match unpatched.get(&release.id) {
                _ if *state == ReleaseState::Current => continue,
                Some(why) => ("PatchFailed", why.clone()),
                None if *outdated_install => ReleaseState::Busy { in_flight: false }.explain(release, halted),
                None => state.explain(release, halted),
            };
            pending.push(PendingRelease {
                namespace: release.id.namespace.to_string(),
                name: release.id.name.to_string(),
                reason: reason.to_owned(),
                message,
            });
        }
        pending.sort_by_key(|release| matches!(release.reason.as_str(), "Queued" | "Halted"));
        pending
    }

    fn health(&self, pending: &[PendingRelease], unpatched: &BTreeMap<Id, String>) -> Health {
        let describe =
            |release: &PendingRelease| format!("{}/{} ({})", release.namespace, release.name, release.reason);
        if self.halted() {
            let failed = some_of(pending.iter().filter(|release| release.reason == "Failed").map(describe), ", ");
            let message = format!("halted by {failed}; mend it or the sources, or suspend it");
            return Reason::UpgradeFailed.stalled(message);
        }
        if self.targets.is_empty() {
            return Reason::NoTargets.ready("no HelmRelease matches");
        }
        let total = count(self.targets.len(), "HelmRelease");
        if pending.is_empty() {
            return Reason::UpToDate.ready(format!("{total} up to date"));
        }
        let done = self.count(ReleaseState::Current);
        let names = some_of(pending.iter().map(describe), ", ");
        let progress = format!("{done} of {total} up to date; waiting for {names}");
        if self.count(ReleaseState::Failed) > 0 {
            Reason::UpgradeFailed.reconciling(progress)
        } else if let Some(why) = unpatched.values().next() {
            Reason::PatchFailed.reconciling(why.clone())
        } else if self.count(ReleaseState::Ignored) == pending.len() {
            Reason::UpgradeIgnored.stalled(format!("{progress}: {}", pending[0].message))
        } else {
            Reason::Progressing.reconciling(progress)
        }
    }
}

fn pending_reason<'a>(status: &'a ConfigDigestStatus, release: &Id) -> Option<&'a str> {
    let entry = status.pending.iter().find(|one| *one.namespace == *release.namespace && *one.name == *release.name);
    entry.map(|entry| entry.reason.as_str())
}

fn counts_as_up_to_date(status: &ConfigDigestStatus, digest: &str, release: &Id) -> bool {
    status.digest == digest && status.pending.len() < MOST_PENDING && pending_reason(status, release).is_none()
}

/// Whether a first install that is under way may have begun before the sources last changed. The status moves on to
/// the new digest even if the release could not be patched, and its entry in `pending` then carries this knowledge.
fn may_have_missed_change(status: &ConfigDigestStatus, digest: &str, release: &Id) -> bool {
    if status.digest != digest {
        return true;
    }
    match pending_reason(status, release) {
        Some(reason) => matches!(reason, "Busy" | "PatchFailed"),
        None => status.pending.len() == MOST_PENDING,
    }
}
