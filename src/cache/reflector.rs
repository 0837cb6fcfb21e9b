//! Reflectors list and watch one kind each, and copy what they see into the cache.
//!
//! A kind that Components have children of gets two. One reads our own objects whole. The other asks only for the
//! metadata of everyone else's, and keeps only their names and versions.

use std::{collections::HashSet, sync::Arc, time::Duration};

use futures::{StreamExt, stream::BoxStream};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    Api, Client,
    core::ApiResource,
    runtime::{
        utils::Backoff,
        watcher::{self, DefaultBackoff, Event, watcher},
    },
};
use stackgate_model::{CachedObject, Id, Kind, labels};
use tokio::sync::{Notify, mpsc, watch};
use tracing::{Instrument, info, warn};

use super::{
    Caches,
    object::{Object, Wire},
};

/// A watch is renewed this often, and a list or watch that stays silent for longer is given up.
const TIMEOUT_SECONDS: u32 = 45;
/// How often the list of another project's kind may fail before the cache stops waiting for it. An API server that has
/// just started refuses the first list of a custom resource.
pub const OPTIONAL_ATTEMPTS: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Reflector {
    pub kind: Kind,
    /// Whether this reflector watches the objects that lack Stackgate's `managed-by` label.
    pub foreign: bool,
}

/// What a reflector has received of the list that it is reading.
#[derive(Default)]
pub struct List {
    pub ids: HashSet<Id>,
    pub newest_version: u64,
}

impl Reflector {
    pub fn all() -> impl Iterator<Item = Self> {
        let ours = Kind::ALL.iter().map(|&kind| Self { kind, foreign: false });
        let foreign = Kind::ALL.iter().filter(|kind| is_split(**kind)).map(|&kind| Self { kind, foreign: true });
        ours.chain(foreign)
    }

    /// Returns the reflector that is responsible for this object.
    pub fn of(kind: Kind, cached: &CachedObject) -> Self {
        Self { kind, foreign: matches!(cached, CachedObject::Foreign) }
    }

    /// Whether the kind comes from a CRD that may be installed or removed at any time.
    pub fn is_optional(self) -> bool {
        self.kind.is_optional()
    }

    /// Lists and watches the kind, and never returns.
    pub async fn run(self, client: Client, caches: Arc<Caches>) {
        let span = tracing::info_span!("watch", kind = %self.kind, names_only = self.foreign);
        if self.kind.is_custom() {
            self.follow_resources(&client, &caches).instrument(span).await;
        } else if self.is_optional() {
            self.follow_while_installed(&client, &caches).instrument(span).await;
        } else {
            self.follow(&client, &caches).instrument(span).await;
        }
    }

    async fn follow_while_installed(self, client: &Client, caches: &Caches) {
        let resource = self.kind.resource();
        let config = config().fields(&format!("metadata.name={}.{}", resource.plural, resource.group));
        let crds = ApiResource::erase::<CustomResourceDefinition>(&());
        let (sender, mut installed) = watch::channel(false);
        let mut crd_is_listed = false;
        let follow_crd = keep_watching(
            || events::<true>(client, &crds, &config),
            |event| match event {
                Event::Init => crd_is_listed = false,
                Event::InitApply(_) => crd_is_listed = true,
                Event::InitDone if !crd_is_listed => {
                    sender.send_replace(false);
                    self.uninstalled(caches);
                }
                Event::InitDone | Event::Apply(_) => drop(sender.send_replace(true)),
                Event::Delete(_) => drop(sender.send_replace(false)),
            },
            || caches.record_failure(self.kind),
        );
        let follow_objects = async {
            while installed.wait_for(|installed| *installed).await.is_ok() {
                tokio::select! {
                    () = self.follow(client, caches) => {}
                    _ = async { installed.wait_for(|installed| !installed).await.is_ok() } => {}
                }
                self.uninstalled(caches);
            }
        };
        tokio::join!(follow_crd, follow_objects);
    }

    /// Watches a kind that Templates name in `resources`. Stackgate's RBAC rights to it can be withdrawn, so a watch
    /// that keeps failing is replaced by a new list. If that fails too, the kind counts as not served.
    async fn follow_resources(self, client: &Client, caches: &Caches) {
        loop {
            let broken = Notify::new();
            let mut list = List::default();
            let mut failures = 0_u32;
            let on_failure = || {
                failures = failures.saturating_add(1);
                self.failed(failures, caches);
                if failures >= OPTIONAL_ATTEMPTS && caches.has_listed(self.kind) {
                    broken.notify_one();
                }
            };
            tokio::select! {
                () = keep_watching(|| self.events(client), |event| self.reflect(event, &mut list, caches), on_failure) => {}
                () = broken.notified() => drop(caches.state.write().progress.remove(&self)),
            }
        }
    }

    fn uninstalled(self, caches: &Caches) {
        caches.set_served(self.kind, false);
        caches.finish_list(self, &List::default());
        caches.set_synced(self);
    }

    async fn follow(self, client: &Client, caches: &Caches) {
        let mut list = List::default();
        let on_event = |event| self.reflect(event, &mut list, caches);
        let mut failures = 0_u32;
        let on_failure = || {
            failures = failures.saturating_add(1);
            self.failed(failures, caches);
        };
        keep_watching(|| self.events(client), on_event, on_failure).await;
    }

    /// Copies one event into the cache.
    pub fn reflect(self, event: Event<Object>, list: &mut List, caches: &Caches) {
        let store = |object: &Object, listed: bool| {
            caches.store(self, self.id(object), object.head.version(), listed, |id| self.read(id, object, caches));
        };
        match event {
            Event::Init => *list = List::default(),
            Event::InitApply(object) if self.is_unwanted(&object) => {
                list.newest_version = list.newest_version.max(object.head.version());
            }
            Event::InitApply(object) => {
                list.ids.insert(self.id(&object));
                list.newest_version = list.newest_version.max(object.head.version());
                store(&object, true);
            }
            Event::InitDone => {
                caches.finish_list(self, &std::mem::take(list));
                if !self.foreign {
                    caches.set_served(self.kind, true);
                }
                caches.set_synced(self);
            }
            Event::Apply(object) if !self.is_unwanted(&object) => store(&object, false),
            Event::Apply(object) | Event::Delete(object) => {
                caches.delete(self, self.id(&object), object.head.version());
            }
        }
    }

    fn is_unwanted(self, object: &Object) -> bool {
        self.kind == Kind::Pod && stackgate_model::observed::Pod::is_spent(object.json.get())
    }

    pub fn failed(self, failures: u32, caches: &Caches) {
        caches.record_failure(self.kind);
        // A failure in another project's API must not keep Stackgate from starting.
        if self.is_optional() && failures >= OPTIONAL_ATTEMPTS {
            caches.go_on_without(self);
        }
    }

    fn id(self, object: &Object) -> Id {
        let metadata = &object.head.metadata;
        self.kind.id(&metadata.namespace, &metadata.name)
    }

    fn read(self, id: &Id, object: &Object, caches: &Caches) -> Option<CachedObject> {
        if self.foreign {
            return Some(CachedObject::Foreign);
        }
        CachedObject::read(id, object.json.get(), &caches.install)
            // The error could quote a value, so only its column is logged.
            .inspect_err(|error| warn!(object = id.qualified(), column = error.column(), "cannot be read"))
            .ok()
    }

    fn events(self, client: &Client) -> Events {
        // Even metadata can be large, when `kubectl apply` has put a copy of the object in an annotation.
        let page = if matches!(self.kind, Kind::Secret | Kind::ConfigMap | Kind::HelmRelease) { 25 } else { 200 };
        let mut config = config().page_size(page);
        if self.foreign {
            config = config.labels(&format!("{}!={}", labels::MANAGED_BY, labels::STACKGATE));
        } else if self.kind.is_custom() {
            config = config.labels(&format!("{},{}", labels::OURS, labels::RESOURCE));
        } else if is_split(self.kind) || self.kind == Kind::EndpointSlice {
            config = config.labels(labels::OURS);
        }
        if self.foreign || self.kind == Kind::Namespace {
            events::<true>(client, &self.kind.resource(), &config)
        } else {
            events::<false>(client, &self.kind.resource(), &config)
        }
    }
}

/// Sends the API group of each CRD that is created, changed or deleted. Never returns.
pub async fn follow_crds(client: Client, groups: mpsc::UnboundedSender<String>) {
    let crds = ApiResource::erase::<CustomResourceDefinition>(&());
    let on_event = |event: Event<Object>| {
        if let Event::InitApply(crd) | Event::Apply(crd) | Event::Delete(crd) = event
            && let Some((_, group)) = crd.head.metadata.name.split_once('.')
        {
            groups.send(group.to_owned()).ok();
        }
    };
    let config = config().page_size(25);
    keep_watching(|| events::<true>(&client, &crds, &config), on_event, || {}).await;
}

/// Whether the kind has a second reflector for other people's objects.
fn is_split(kind: Kind) -> bool {
    kind.is_child() && kind != Kind::WorkloadMonitor
}

fn config() -> watcher::Config {
    watcher::Config::default().timeout(TIMEOUT_SECONDS)
}

type Events = BoxStream<'static, watcher::Result<Event<Object>>>;

fn events<const METADATA: bool>(client: &Client, resource: &ApiResource, config: &watcher::Config) -> Events {
    let unwrap = |event: Event<Wire<METADATA>>| match event {
        Event::Init => Event::Init,
        Event::InitDone => Event::InitDone,
        Event::InitApply(wire) => Event::InitApply(wire.0),
        Event::Apply(wire) => Event::Apply(wire.0),
        Event::Delete(wire) => Event::Delete(wire.0),
    };
    let api = Api::<Wire<METADATA>>::all_with(client.clone(), resource);
    watcher(api, config.clone()).map(move |event| event.map(unwrap)).boxed()
}

/// Runs a watch for ever, calling `on_event` for each event and `on_failure` for each failure. After a failure it logs
/// the cause and backs off.
async fn keep_watching(
    start: impl Fn() -> Events,
    mut on_event: impl FnMut(Event<Object>),
    mut on_failure: impl FnMut(),
) {
    let mut backoff = DefaultBackoff::default();
    let mut events = start();
    let mut listing = true;
    loop {
        // The watcher has a deadline for a silent watch, but none for a silent list.
        let limit = if listing { Duration::from_secs(TIMEOUT_SECONDS.into()) } else { Duration::MAX };
        match tokio::time::timeout(limit, events.next()).await {
            Ok(Some(Ok(event))) => {
                listing = matches!(event, Event::Init | Event::InitApply(_));
                // Every attempt to list begins with `Init`, so that is no sign of success.
                if !listing {
                    backoff.reset();
                }
                on_event(event);
            }
            Ok(Some(Err(watcher::Error::WatchError(status)))) if matches!(status.code, 410 | 504) => {
                info!(cause = status.message, "the watch has expired; listing again");
                tokio::time::sleep(backoff.next().unwrap_or_default()).await;
                events = start();
            }
            Ok(Some(Err(error))) => {
                let pause = backoff.next().unwrap_or_default();
                warn!(%error, retry_in_seconds = pause.as_secs_f32(), "the watch has failed");
                on_failure();
                tokio::time::sleep(pause).await;
            }
            Ok(None) | Err(_) => {
                warn!("the list has gone silent; starting again");
                on_failure();
                events = start();
            }
        }
    }
}
