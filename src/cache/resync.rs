//! Whether the cache can be trusted, and reading everything again when it cannot.
//!
//! When etcd is restored from a snapshot, objects go back to earlier states and no watch says so. A watch that resumes
//! from a version of the lost history just stays silent until the cluster has reached that number again.
//!
//! A restore restarts the API server, and so breaks every watch. After any watch has failed, writes therefore wait for
//! one probe. If the API server is away, or its revision has gone back, the cache is invalidated: the controllers stop,
//! and start afresh once every kind has been listed again. An outage alone is enough for that, since a busy cluster may
//! pass the old revision before we could see it lower.

use std::{collections::HashSet, sync::Arc, time::Duration};

use kube::{Client, api::ListParams, client::Body};
use stackgate_model::{Kind, api::GROUP};
use stackgate_webhook::discovery::Discovery;
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};
use tracing::{info, warn};

use super::{Caches, object::Head, reflector::Reflector, resources};

const PROBE_TIMEOUT: Duration = Duration::from_secs(10);
/// How often an unreachable API server is probed.
const PROBE_INTERVAL: Duration = Duration::from_secs(1);

pub struct Status {
    /// The reflectors that have yet to list, since the start or since the last resync.
    unsynced: HashSet<Reflector>,
    /// Whether the reflectors for the kinds in Templates' `resources` have yet to be added to `unsynced`.
    awaits_resources: bool,
    /// Whether every reflector has listed at least once. A resync does not reset this.
    filled: bool,
    /// Whether a resync is due, and has not begun.
    invalid: bool,
    /// How often the cache has been invalidated.
    epoch: u64,
    /// How many lists and watches have failed.
    failures: u64,
    /// How many of the failures are known not to have come from a restore.
    cleared_failures: u64,
}

impl Status {
    pub fn new() -> Self {
        let unsynced = Reflector::all().collect();
        Self {
            unsynced,
            awaits_resources: false,
            filled: false,
            invalid: false,
            epoch: 0,
            failures: 0,
            cleared_failures: 0,
        }
    }

    fn is_synced(&self) -> bool {
        !self.invalid && self.has_listed_all()
    }

    fn has_listed_all(&self) -> bool {
        self.unsynced.is_empty() && !self.awaits_resources
    }

    fn needs_probe(&self) -> bool {
        self.cleared_failures < self.failures
    }

    pub fn allows_writes(&self) -> bool {
        self.is_synced() && !self.needs_probe()
    }
}

impl Caches {
    /// Whether every kind has been listed once.
    pub fn filled(&self) -> bool {
        self.status.borrow().filled
    }

    pub async fn wait_filled(&self) {
        self.wait_until(|status| status.filled).await;
    }

    /// Stops the controllers, and has everything listed again.
    pub fn invalidate(&self, cause: &str) {
        self.status.send_if_modified(|status| {
            if status.invalid {
                return false;
            }
            warn!(cause, "etcd may have been restored: everything will be read again");
            status.invalid = true;
            status.epoch += 1;
            true
        });
    }

    /// Starts `work` whenever the cache is in sync, and drops it when the cache is invalidated. So nothing that it
    /// has queued or remembered outlives a restore.
    pub async fn whenever_synced<F: Future<Output = ()>>(&self, work: impl Fn() -> F) {
        loop {
            let epoch = self.status.borrow().epoch;
            let synced_work = async {
                self.wait_until(Status::is_synced).await;
                work().await;
            };
            tokio::select! {
                biased;
                () = self.wait_until(|status| status.epoch != epoch) => {}
                () = synced_work => return,
            }
        }
    }

    /// Wraps a client so that its writes wait while the cache may be invalid. Reads are never held up.
    pub fn fence(self: &Arc<Self>, client: Client) -> Client {
        let caches = self.clone();
        let namespace = client.default_namespace().to_owned();
        let send = move |request: http::Request<Body>| {
            let caches = caches.clone();
            let client = client.clone();
            async move {
                if !request.method().is_safe() {
                    caches.wait_until(Status::allows_writes).await;
                }
                client.send(request).await
            }
        };
        Client::new(tower::service_fn(send), namespace)
    }

    pub(super) fn set_synced(&self, reflector: Reflector) {
        self.status.send_modify(|status| {
            status.unsynced.remove(&reflector);
            status.filled |= status.has_listed_all();
        });
    }

    /// Waits until the kinds that are always watched have been listed.
    pub(super) async fn wait_listed(&self) {
        self.wait_until(|status| status.unsynced.is_empty()).await;
    }

    /// Makes the cache wait for these reflectors, which must not have been started yet, and for no others.
    pub(super) fn await_only(&self, reflectors: impl Iterator<Item = Reflector>) {
        self.status.send_modify(|status| {
            status.unsynced.extend(reflectors);
            status.awaits_resources = false;
            status.filled |= status.has_listed_all();
        });
    }

    pub(super) fn record_failure(&self, kind: Kind) {
        self.failures.get_or_create(&[("kind", kind.name())]).inc();
        self.status.send_modify(|status| status.failures += 1);
    }

    /// Prepares for new reflectors. The old ones must have ended.
    pub(super) fn reset(&self) {
        let custom_kinds = self.state.read().snapshot.custom_kinds();
        for kind in custom_kinds {
            self.forget_kind(kind);
        }
        self.forget_versions();
        self.status.send_modify(|status| {
            status.unsynced = Reflector::all().collect();
            status.invalid = false;
            status.cleared_failures = status.failures;
        });
    }

    /// Finds out whether the failures so far may have come from a restore, and invalidates the cache if so.
    pub(super) async fn check_failures(&self, client: &Client) {
        let failures = self.status.borrow().failures;
        let newest_seen = self.newest_version();
        match probe(client).await {
            Probe::Unreachable => self.invalidate("the API server is away"),
            Probe::Revision(revision) if revision < newest_seen => self.invalidate("the revision has gone back"),
            Probe::Revision(_) | Probe::Refused => self.status.send_modify(|status| status.cleared_failures = failures),
        }
    }

    /// Returns the newest `resourceVersion` seen for Stackgate's own kinds. Built-in kinds are left out, since they may
    /// be in another etcd with other revisions.
    fn newest_version(&self) -> u64 {
        let state = self.state.read();
        let ours = state.progress.iter().filter(|(reflector, _)| reflector.kind.resource().group == GROUP);
        ours.map(|(_, progress)| progress.version).max().unwrap_or_default()
    }

    async fn wait_until(&self, holds: impl Fn(&Status) -> bool) {
        // `self` owns the sender, so the channel cannot close.
        let _ = self.status.subscribe().wait_for(holds).await;
    }
}

/// Runs all reflectors, and replaces them with new ones whenever the cache is invalidated. Never returns.
pub async fn run_reflectors(client: Client, caches: Arc<Caches>, discovery: Discovery) {
    loop {
        let mut reflectors = JoinSet::new();
        caches.status.send_modify(|status| status.awaits_resources = true);
        reflectors.spawn(resources::run(client.clone(), caches.clone(), discovery.clone()));
        for reflector in Reflector::all() {
            reflectors.spawn(reflector.run(client.clone(), caches.clone()));
        }
        loop {
            caches.wait_until(|status| status.invalid || status.needs_probe()).await;
            if caches.status.borrow().invalid {
                break;
            }
            caches.check_failures(&client).await;
        }
        // The old reflectors keep running during an outage, so that their failures show in the log and the metrics.
        loop {
            sleep(PROBE_INTERVAL).await;
            if probe(&client).await != Probe::Unreachable {
                break;
            }
        }
        reflectors.shutdown().await;
        info!("reading everything again");
        caches.reset();
    }
}

#[derive(PartialEq, Eq)]
enum Probe {
    /// The revision that etcd is at.
    Revision(u64),
    /// The API server is reachable, but answered with an error such as 429.
    Refused,
    Unreachable,
}

/// Makes the smallest request whose answer has the current revision.
async fn probe(client: &Client) -> Probe {
    let list = async {
        let request = Kind::VersionSet.named("").requests().list_metadata(&ListParams::default().limit(1));
        client.request::<Head>(request.map_err(kube::Error::BuildRequest)?).await
    };
    match timeout(PROBE_TIMEOUT, list).await {
        Ok(Ok(list)) => Probe::Revision(list.version()),
        // A load balancer answers with these codes when it has no API server.
        Ok(Err(kube::Error::Api(status))) if !matches!(status.code, 502..=504) => Probe::Refused,
        Ok(Err(_)) | Err(_) => Probe::Unreachable,
    }
}
