//! The state of one HelmRelease with respect to one digest.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::history::History;
use crate::{labels, observed::HelmRelease};

const FIRST_PAUSE: Duration = Duration::from_secs(3);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// After this many requests without an upgrade, another is made only if the release has changed.
const MOST_ATTEMPTS: u32 = 3;

/// The keys of the annotations that one ConfigDigest puts on its targets.
pub(super) struct Keys {
    pub digest: String,
    pub request: String,
}

impl Keys {
    pub fn of(name: &str) -> Self {
        Self { digest: format!("{}{name}", labels::DIGEST), request: format!("{}{name}", labels::FORCED) }
    }
}

/// The last upgrade that was requested.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Request {
    pub at: Timestamp,
    /// The newest revision at that time. Flux also marks a request handled when it drops it, so only a newer revision
    /// proves an upgrade.
    pub revision: i64,
    /// That revision's `firstDeployed`, which tells it from a revision of the same number after a new install.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub installed: String,
    pub attempt: u32,
    /// The release's state at the final attempt, so that a later change of the release can be noticed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_seen: Option<LastSeen>,
}

/// The parts of a release whose change makes another request worthwhile.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct LastSeen {
    generation: i64,
    ready_since: String,
}

impl LastSeen {
    fn of(release: &HelmRelease) -> Self {
        Self { generation: release.generation, ready_since: release.ready_since().to_owned() }
    }
}

impl Request {
    pub fn new(release: &HelmRelease, at: Timestamp, attempt: u32) -> Self {
        let installed = release.status.history.first().map(|newest| newest.first_deployed.clone()).unwrap_or_default();
        let last_seen = if attempt >= MOST_ATTEMPTS { Some(LastSeen::of(release)) } else { None };
        Self { at, revision: release.newest_revision(), installed, attempt, last_seen }
    }

    fn recorded_on(release: &HelmRelease, keys: &Keys) -> Option<Self> {
        serde_json::from_str(release.annotation(&keys.request)?).ok()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReleaseState {
    /// The release has been installed or upgraded with the digest.
    Current,
    /// The release lacks the digest, but its install will read the sources anyway.
    NotInstalled,
    /// The release lacks the digest. It may still be in flight for an earlier one.
    Due {
        in_flight: bool,
    },
    /// The release lacks the digest, and Helm is working with sources that it read earlier. A request has to wait,
    /// because the revision that Helm is making would be mistaken for its result.
    Busy {
        in_flight: bool,
    },
    /// Flux has not taken up the request yet.
    Requested,
    Upgrading,
    /// Flux took the request and did not upgrade. It is repeated after `wait`.
    Dropped {
        attempt: u32,
        wait: Duration,
    },
    Failed,
    Suspended,
    Unreadable,
    /// Flux dropped the request, and cannot upgrade at present: it lacks the chart, the values or a dependency.
    Blocked,
    /// Flux dropped several requests in a row although nothing is in its way, as it does after drift in `warn` mode.
    Ignored,
}

impl ReleaseState {
    /// Classifies a release. `reported` is whether the ConfigDigest's status counts it as up to date with this digest.
    pub(super) fn of(release: &HelmRelease, keys: &Keys, digest: &str, reported: bool, now: Timestamp) -> Self {
        if release.unreadable.is_some() {
            return Self::Unreadable;
        }
        let outcome = Self::of_last_request(release, keys, reported, now);
        let carried = release.annotation(&keys.digest);
        if carried == Some(digest) {
            let suspended = release.spec.suspend && outcome != Self::Current;
            return if suspended { Self::Suspended } else { outcome };
        }
        // Flux gives up on a failing install until it is forced, so a failed install counts as installed.
        let installed = !release.status.history.is_empty() || release.has_failed();
        // A new release is usually being installed by the time that we first see it.
        if !installed && (carried.is_none() || !release.is_busy()) {
            return Self::NotInstalled;
        }
        if release.spec.suspend {
            return Self::Suspended;
        }
        if release.is_busy() {
            // While Flux retries a failed upgrade, the release keeps its slot, so that it tries the new digest first.
            return Self::Busy { in_flight: outcome.in_flight() || outcome == Self::Failed };
        }
        Self::Due { in_flight: outcome.in_flight() }
    }

    /// What has become of the last request, whichever digest it was for.
    pub(super) fn of_last_request(release: &HelmRelease, keys: &Keys, reported: bool, now: Timestamp) -> Self {
        let Some(request) = Request::recorded_on(release, keys) else { return Self::Current };
        // Flux keeps a short history, so later failures can push out the upgrade that was requested.
        let truncated = release.status.history.last().is_some_and(|oldest| oldest.version - 1 > request.revision);
        if reported && truncated {
            return Self::Current;
        }
        let history = History::after(&request, release, reported);
        let awaits_install = release.status.history.is_empty() && !release.has_failed() && !release.is_busy();
        if history.has_success() || awaits_install {
            return Self::Current;
        }
        if history.has_failure() {
            return Self::Failed;
        }
        if release.is_busy() {
            return Self::Upgrading;
        }
        if has_unhandled_request(release) {
            return Self::Requested;
        }
        if release.newest_revision() != request.revision || release.has_failed() {
            return Self::Failed;
        }
        Self::after_drop(release, &request, now)
    }

    fn after_drop(release: &HelmRelease, request: &Request, now: Timestamp) -> Self {
        if release.ready().0 == "False" {
            return Self::Blocked;
        }
        let doublings = request.attempt.saturating_sub(1);
        let pause = FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(doublings)).min(LONGEST_PAUSE);
        // A timestamp that is ahead of our clock must not delay the next attempt for ever.
        let waited = now.duration_since(request.at).unsigned_abs();
        let wait = pause.saturating_sub(waited);
        if wait.is_zero() && request.last_seen == Some(LastSeen::of(release)) {
            return Self::Ignored;
        }
        Self::Dropped { attempt: request.attempt, wait }
    }

    /// Whether the release counts towards `maxInFlight`.
    pub(super) fn in_flight(self) -> bool {
        match self {
            Self::Due { in_flight } | Self::Busy { in_flight } => in_flight,
            // After the wait it has to get a slot again, because it may have been blocked meanwhile.
            Self::Dropped { wait, .. } => !wait.is_zero(),
            other => matches!(other, Self::Requested | Self::Upgrading),
        }
    }

    /// The reason and message in `status.pending`.
    pub(super) fn explain(self, release: &HelmRelease, halted: bool) -> (&'static str, String) {
        let (reason, message) = match self {
            Self::Due { .. } if halted => ("Halted", "waits until no upgrade is failing"),
            Self::Current | Self::NotInstalled | Self::Due { .. } => ("Queued", "waits for its turn"),
            Self::Busy { .. } => ("Busy", "waits until Helm has finished what it began before the change"),
            Self::Requested => ("Requested", "Flux has not taken up the request yet"),
            Self::Upgrading => ("Upgrading", "Helm is at work"),
            Self::Dropped { .. } => ("Dropped", "Flux took the request and did not upgrade; it will be made again"),
            Self::Blocked => ("Dropped", "Flux cannot upgrade it now; it is asked again once Flux has recovered"),
            Self::Ignored if release.only_warns_of_drift() => (
                "Ignored",
                "Flux does not upgrade a release that has drifted while driftDetection.mode is warn; change the mode, \
                 or undo the drift and run `flux reconcile helmrelease --force`",
            ),
            Self::Ignored => (
                "Ignored",
                "Flux took several requests and did not upgrade; see the release's events, then run \
                 `flux reconcile helmrelease --force`",
            ),
            Self::Failed => ("Failed", "the upgrade has failed"),
            Self::Suspended => ("Suspended", "waits until it is resumed"),
            Self::Unreadable => return ("Unreadable", release.unreadable.iter().map(ToString::to_string).collect()),
        };
        match release.failure_reason() {
            Some(why) if matches!(self, Self::Blocked | Self::Failed) => {
                (reason, format!("{message} (Flux says {why})"))
            }
            _ => (reason, message.to_owned()),
        }
    }
}

/// Whether Flux has yet to act on a force request, which may be ours or a later one.
fn has_unhandled_request(release: &HelmRelease) -> bool {
    let Some(token) = release.annotation(labels::FORCE_AT) else { return false };
    release.annotation(labels::REQUESTED_AT) == Some(token)
        && release.status.last_handled_force_at != token
        && release.status.last_handled_reconcile_at != token
}
