//! What every replica knows of the cluster: one [`Snapshot`], kept current by watches.

pub mod hash_key;
mod object;
mod reflector;
mod resources;
mod resync;
#[cfg(test)]
mod tests;

use std::{collections::HashMap, sync::Arc, time::Instant};

use kube::Client;
use parking_lot::{Mutex, RwLock};
use prometheus_client::{
    metrics::{counter::Counter, family::Family},
    registry::Registry,
};
use stackgate_model::{
    CachedObject, Id, Kind, Observed, Snapshot,
    api::Selector,
    observed::{Install, Pod, Query},
    schemas::Schemas,
};
use stackgate_webhook::discovery::Discovery;
use tokio::sync::{mpsc, watch};

use self::{
    object::Head,
    reflector::{List, Reflector},
    resync::Status,
};

pub struct Caches {
    install: Install,
    state: RwLock<State>,
    status: watch::Sender<Status>,
    subscribers: Mutex<Vec<mpsc::UnboundedSender<Change>>>,
    failures: Family<[(&'static str, &'static str); 1], Counter>,
}

struct State {
    snapshot: Snapshot,
    /// A reflector is in here once it has finished a list.
    progress: HashMap<Reflector, Progress>,
    /// When all `resourceVersion`s were last forgotten. The response to an earlier request may predate a restore of
    /// etcd.
    reset_at: Instant,
}

struct Progress {
    /// The newest `resourceVersion` that the reflector has delivered.
    version: u64,
    listed_at: Instant,
}

#[derive(Clone)]
pub enum Change {
    Object {
        id: Id,
        old: Option<CachedObject>,
        new: Option<CachedObject>,
    },
    /// Another project's CRD was installed or removed.
    Served(Kind),
    /// The schemas that Templates are compiled against have changed.
    Schemas,
}

impl Caches {
    pub fn start(
        client: &Client,
        discovery: Discovery,
        namespace: &str,
        host_path_root: &str,
        registry: &mut Registry,
    ) -> Arc<Self> {
        let install = Install { namespace: namespace.to_owned(), host_path_root: host_path_root.to_owned() };
        let caches = Arc::new(Self::new(install));
        for kind in Kind::ALL {
            // A counter that first appears at one shows no increase, so each series starts at zero.
            caches.failures.get_or_create(&[("kind", kind.name())]).inc_by(0);
        }
        registry.register("stackgate_watch_failures", "Lists and watches that failed", caches.failures.clone());
        tokio::spawn(resync::run_reflectors(client.clone(), caches.clone(), discovery));
        caches
    }

    fn new(install: Install) -> Self {
        let mut snapshot = Snapshot::new(install.clone());
        snapshot.set_schemas(Arc::new(Schemas::for_cluster()));
        for reflector in Reflector::all().filter(|reflector| reflector.is_optional()) {
            snapshot.set_served(reflector.kind, false);
        }
        Self {
            install,
            state: RwLock::new(State { snapshot, progress: HashMap::new(), reset_at: Instant::now() }),
            status: watch::Sender::new(Status::new()),
            subscribers: Mutex::default(),
            failures: Family::default(),
        }
    }

    /// Returns true once another project's kind has been listed, or its CRD has been found to be missing.
    pub fn has_listed(&self, kind: Kind) -> bool {
        self.state.read().progress.keys().any(|reflector| reflector.kind == kind)
    }

    /// Returns a channel that receives every change from now on.
    pub fn subscribe(&self) -> mpsc::UnboundedReceiver<Change> {
        let (sender, receiver) = mpsc::unbounded_channel();
        self.subscribers.lock().push(sender);
        receiver
    }

    /// Returns an object's `resourceVersion`. For someone else's object, this is the only sign of a change.
    pub fn version(&self, id: &Id) -> Option<u64> {
        self.state.read().snapshot.entry(id).map(|(_, version)| *version)
    }

    /// Caches the response to a request that was sent at `asked`, so that the next decision does not wait for the
    /// watch, and nothing is written twice.
    pub fn learn(&self, id: &Id, json: &str, asked: Instant) -> Option<CachedObject> {
        let version = serde_json::from_str::<Head>(json).ok()?.version();
        let cached = CachedObject::read(id, json, &self.install).ok()?;
        let mut state = self.state.write();
        if asked < state.reset_at {
            return None;
        }
        let progress = state.progress.get(&Reflector::of(id.kind, &cached))?;
        let is_news = match state.snapshot.entry(id) {
            Some((_, known)) => *known < version,
            // If the reflector is past this version, or has listed since, it may already have seen the object's
            // deletion.
            None => progress.version < version && progress.listed_at <= asked,
        };
        if is_news {
            self.insert(&mut state, id.clone(), cached.clone(), version);
        }
        Some(cached)
    }

    /// Stores an object from a list or a watch. `read` decodes it, and is called only if the cache needs this version.
    fn store(
        &self,
        reflector: Reflector,
        id: Id,
        version: u64,
        listed: bool,
        read: impl FnOnce(&Id) -> Option<CachedObject>,
    ) {
        let is_news = |state: &State| match state.snapshot.entry(&id) {
            // An object that gains or loses our label leaves one reflector and joins the other at the same version.
            Some((cached, known)) if Reflector::of(id.kind, cached) != reflector => *known <= version,
            // A list wins even if it is older, since its watch will bring all that came after it.
            Some((_, known)) if listed => *known != version,
            Some((_, known)) => *known < version,
            None => true,
        };
        let worth_reading = is_news(&self.state.read());
        let cached = if worth_reading { read(&id) } else { None };
        let mut state = self.state.write();
        state.advance(reflector, version);
        // `learn` may have stored a newer version while the lock was released.
        if let Some(cached) = cached
            && is_news(&state)
        {
            self.insert(&mut state, id, cached, version);
        }
    }

    /// Removes an object, unless it has been recreated or the kind's other reflector has taken it over.
    fn delete(&self, reflector: Reflector, id: Id, version: u64) {
        let mut state = self.state.write();
        state.advance(reflector, version);
        if let Some((cached, known)) = state.snapshot.entry(&id)
            && Reflector::of(id.kind, cached) == reflector
            && *known <= version
        {
            self.remove(&mut state, id);
        }
    }

    fn finish_list(&self, reflector: Reflector, list: &List) {
        let mut state = self.state.write();
        state.progress.insert(reflector, Progress { version: list.newest_version, listed_at: Instant::now() });
        self.remove_unlisted(&mut state, reflector, list);
    }

    fn remove_unlisted(&self, state: &mut State, reflector: Reflector, list: &List) {
        for id in state.snapshot.find(&Query::All(reflector.kind)) {
            let Some((cached, _)) = state.snapshot.entry(&id) else { continue };
            if Reflector::of(id.kind, cached) == reflector && !list.ids.contains(&id) {
                self.remove(state, id);
            }
        }
    }

    /// Stops waiting for a reflector's first list. The objects that it delivered before a resync cannot be trusted, and
    /// are removed.
    fn go_on_without(&self, reflector: Reflector) {
        if self.state.read().progress.contains_key(&reflector) {
            return;
        }
        if !reflector.foreign {
            self.set_served(reflector.kind, false);
        }
        self.remove_unlisted(&mut self.state.write(), reflector, &List::default());
        self.set_synced(reflector);
    }

    /// Forgets every version, so that the next lists replace all objects. Until then the webhook can still read them.
    fn forget_versions(&self) {
        let mut state = self.state.write();
        state.progress.clear();
        state.reset_at = Instant::now();
        for kind in Kind::ALL {
            for id in state.snapshot.find(&Query::All(*kind)) {
                if let Some(cached) = state.snapshot.get(&id) {
                    state.snapshot.insert(id, cached, 0);
                }
            }
        }
    }

    fn set_served(&self, kind: Kind, served: bool) {
        if self.state.write().snapshot.set_served(kind, served) {
            tracing::info!(%kind, served, "a kind that is not always there has come or gone");
            self.announce(&Change::Served(kind));
        }
    }

    fn insert(&self, state: &mut State, id: Id, cached: CachedObject, version: u64) {
        let old = state.snapshot.insert(id.clone(), cached.clone(), version);
        self.announce(&Change::Object { id, old, new: Some(cached) });
    }

    fn remove(&self, state: &mut State, id: Id) {
        let old = state.snapshot.remove(&id);
        self.announce(&Change::Object { id, old, new: None });
    }

    fn announce(&self, change: &Change) {
        self.subscribers.lock().retain(|subscriber| subscriber.send(change.clone()).is_ok());
    }
}

impl State {
    fn advance(&mut self, reflector: Reflector, version: u64) {
        if let Some(progress) = self.progress.get_mut(&reflector) {
            progress.version = progress.version.max(version);
        }
    }
}

impl Observed for Caches {
    fn install(&self) -> &Install {
        &self.install
    }

    fn get(&self, id: &Id) -> Option<CachedObject> {
        self.state.read().snapshot.get(id)
    }

    fn find(&self, query: &Query) -> Vec<Id> {
        self.state.read().snapshot.find(query)
    }

    fn serves(&self, kind: Kind) -> bool {
        self.state.read().snapshot.serves(kind)
    }

    fn schemas(&self) -> Arc<Schemas> {
        self.state.read().snapshot.schemas()
    }

    fn select(&self, namespace: &str, selector: &Selector) -> Vec<Arc<Pod>> {
        self.state.read().snapshot.select(namespace, selector)
    }
}
