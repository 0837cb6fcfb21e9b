//! Following the kinds that Templates name in `resources`: their schemas, and while a Component uses one, its objects.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use kube::{Client, core::GroupVersionKind};
use stackgate_model::{Kind, Observed, decide::kinds, schemas::is_built_in};
use stackgate_webhook::discovery::Discovery;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, sleep_until},
};
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};

use super::{
    Caches, Change,
    reflector::{self, Reflector},
};

const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(10);
/// No watch event announces an upgrade of the API server or of an aggregated API, so all schemas are read again this
/// often.
const REFRESH_ALL: Duration = Duration::from_mins(10);
/// Discovery and OpenAPI lag behind a changed CRD, so its group is read again after each of these delays.
const AFTER_A_CRD_CHANGE: [Duration; 4] =
    [Duration::ZERO, Duration::from_millis(500), Duration::from_secs(2), Duration::from_secs(6)];
const RETRY: Duration = Duration::from_secs(5);
/// Changes that come within this time are handled together.
const SETTLE: Duration = Duration::from_millis(50);

/// Keeps the schemas and watches of the Templates' kinds up to date, and never returns.
pub async fn run(client: Client, caches: Arc<Caches>, discovery: Discovery) {
    caches.wait_listed().await;
    let mut changes = caches.subscribe();
    let mut schemas = discovery.subscribe();
    let (crd_sender, mut changed_groups) = mpsc::unbounded_channel();
    let mut follower = Follower {
        client,
        caches: caches.clone(),
        discovery,
        crd_sender,
        crd_watch: None,
        watches: HashMap::new(),
        due: BTreeSet::new(),
    };
    follower.start().await;
    let mut refresh_all = Instant::now() + REFRESH_ALL;
    loop {
        let wake_at = follower.due.first().map_or(refresh_all, |(due, _)| refresh_all.min(*due));
        tokio::select! {
            Some(change) = changes.recv() => {
                if !matches!(&change, Change::Object { id, old, new } if kinds::may_change(id, old.as_ref(), new.as_ref())) {
                    continue;
                }
            }
            Some(group) = changed_groups.recv() => follower.schedule(&group),
            _ = schemas.changed() => {}
            () = sleep_until(wake_at) => {}
        }
        while changes.try_recv().is_ok() {}
        while let Ok(group) = changed_groups.try_recv() {
            follower.schedule(&group);
        }
        let is_time_for_all = Instant::now() >= refresh_all;
        if is_time_for_all {
            refresh_all = Instant::now() + REFRESH_ALL;
        }
        follower.update_schemas(is_time_for_all).await;
        follower.watch(&kinds::watched(&*caches)).await;
        sleep(SETTLE).await;
    }
}

struct Follower {
    client: Client,
    caches: Arc<Caches>,
    discovery: Discovery,
    crd_sender: mpsc::UnboundedSender<String>,
    /// CRDs are watched only while a Template names a kind that could come from one.
    crd_watch: Option<AbortOnDropHandle<()>>,
    watches: HashMap<Kind, AbortOnDropHandle<()>>,
    /// The API groups that are to be read again, each with the time at which it is due.
    due: BTreeSet<(Instant, String)>,
}

impl Follower {
    /// Reads the schemas and starts the watches. The controllers wait for this, since each Component would otherwise
    /// first be reported as waiting for its kinds.
    async fn start(&mut self) {
        self.update_schemas(true).await;
        let watched = kinds::watched(&*self.caches);
        self.caches.await_only(watched.iter().map(|&kind| Reflector { kind, foreign: false }));
        self.watch(&watched).await;
    }

    fn schedule(&mut self, group: &str) {
        let named = kinds::named(&*self.caches);
        if named.iter().any(|kind| kind.group == group) {
            let now = Instant::now();
            self.due.retain(|(_, due)| due != group);
            self.due.extend(AFTER_A_CRD_CHANGE.map(|delay| (now + delay, group.to_owned())));
        }
    }

    async fn update_schemas(&mut self, all: bool) {
        // Schemas that a review has just read go into the cache first, so that they do not wait for the requests below.
        self.caches.set_schemas(self.discovery.schemas());
        let named = kinds::named(&*self.caches);
        if named.iter().all(|kind| is_built_in(&kind.group)) {
            self.crd_watch = None;
        } else if self.crd_watch.is_none() {
            let watch = reflector::follow_crds(self.client.clone(), self.crd_sender.clone());
            self.crd_watch = Some(AbortOnDropHandle::new(tokio::spawn(watch)));
        }
        self.read_schemas(&named, all).await;
        self.caches.set_schemas(self.discovery.schemas());
    }

    async fn read_schemas(&mut self, named: &HashSet<GroupVersionKind>, all: bool) {
        let now = Instant::now();
        let later = self.due.split_off(&(now + Duration::from_nanos(1), String::new()));
        let groups: HashSet<String> =
            std::mem::replace(&mut self.due, later).into_iter().map(|(_, group)| group).collect();
        if all {
            self.discovery.retain(named);
        }
        let known = self.discovery.schemas();
        let waits_for_a_retry = |kind: &GroupVersionKind| self.due.iter().any(|(_, group)| *group == kind.group);
        let is_due = |kind: &&GroupVersionKind| {
            all || groups.contains(&kind.group) || (known.awaits(kind) && !waits_for_a_retry(kind))
        };
        let due: Vec<&GroupVersionKind> = named.iter().filter(is_due).collect();
        if let Err(cause) = self.discovery.refresh(due.clone(), now + DISCOVERY_TIMEOUT).await {
            warn!(cause, "discovery has failed");
            let retry_at = Instant::now() + RETRY;
            self.due.extend(due.iter().map(|kind| (retry_at, kind.group.clone())));
        }
    }

    async fn watch(&mut self, kinds: &BTreeSet<Kind>) {
        for (kind, watch) in self.watches.extract_if(|kind, _| !kinds.contains(kind)).collect::<Vec<_>>() {
            info!(%kind, "no Component needs this kind any more");
            watch.abort();
            // Wait for the watch to end, or it could put an object back into the cache.
            watch.await.ok();
            self.caches.forget_kind(kind);
        }
        for &kind in kinds {
            self.watches.entry(kind).or_insert_with(|| {
                let reflector = Reflector { kind, foreign: false };
                AbortOnDropHandle::new(tokio::spawn(reflector.run(self.client.clone(), self.caches.clone())))
            });
        }
    }
}

impl Caches {
    /// Compiles the Templates against these schemas, if they are new.
    fn set_schemas(&self, schemas: Arc<stackgate_model::schemas::Schemas>) {
        if !Arc::ptr_eq(&self.schemas(), &schemas) {
            self.state.write().snapshot.set_schemas(schemas);
            self.announce(&Change::Schemas);
        }
    }

    /// Drops the objects of a kind that is no longer watched.
    pub(super) fn forget_kind(&self, kind: Kind) {
        let reflector = Reflector { kind, foreign: false };
        let mut state = self.state.write();
        state.snapshot.set_served(kind, false);
        state.progress.remove(&reflector);
        self.remove_unlisted(&mut state, reflector, &reflector::List::default());
        drop(state);
        self.set_synced(reflector);
    }
}
