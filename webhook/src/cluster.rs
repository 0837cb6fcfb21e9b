//! Answering the checks' questions about the cluster.
//!
//! The kinds that every pod is checked against are watched, so that a review needs no request for them. Other objects
//! are fetched when a pod refers to them, and are forgotten after the review.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, PoisonError, RwLock},
    time::{SystemTime, UNIX_EPOCH},
};

use futures::{StreamExt, future::join_all, stream};
use k8s_openapi::api::authentication::v1::UserInfo;
use kube::{
    Api, Client,
    core::{
        DynamicObject, Request, Resource,
        params::{GetParams, ListParams},
    },
    runtime::{
        utils::Backoff,
        watcher::{self, DefaultBackoff, Event, watcher},
    },
};
use serde_json::Value;
use stackgate_model::{
    Kind,
    admission::{Plans, Worlds},
    checks::{Checked, ClusterKind, ClusterObject, ClusterObjects, ClusterView, Lookup},
};
use tokio::time::{Instant, timeout_at};
use tracing::{debug, warn};

use crate::Admission;

const WATCHED: [ClusterKind; 5] = [
    ClusterKind::Node,
    ClusterKind::ResourceQuota,
    ClusterKind::LimitRange,
    ClusterKind::HorizontalPodAutoscaler,
    ClusterKind::Ingress,
];
/// A watch is renewed this often.
const TIMEOUT_SECONDS: u32 = 45;
/// The checks run several times, because one answer can raise another question. If a Secret is missing, for example,
/// they ask whether another object will create it.
const MOST_ROUNDS: usize = 3;
/// Bounds the requests of one review, however much its pod refers to.
const MOST_LOOKUPS: usize = 64;

type Answer = Option<Vec<Arc<ClusterObject>>>;

/// The watched kinds. A kind is in here only while its watch works.
#[derive(Clone, Default)]
pub(crate) struct Watches(Arc<RwLock<BTreeMap<ClusterKind, ClusterObjects>>>);

impl Watches {
    fn find(&self, lookup: &Lookup) -> Answer {
        self.0.read().unwrap_or_else(PoisonError::into_inner).get(&lookup.kind).map(|objects| objects.matching(lookup))
    }

    fn change(&self, change: impl FnOnce(&mut BTreeMap<ClusterKind, ClusterObjects>)) {
        change(&mut self.0.write().unwrap_or_else(PoisonError::into_inner));
    }

    /// Lists and watches one kind, and never returns. After any failure it lists again, since etcd may have been
    /// restored meanwhile.
    async fn follow(&self, client: &Client, kind: ClusterKind) {
        let Some(resource) = kind.resources().into_iter().next() else { return };
        let config = watcher::Config::default().timeout(TIMEOUT_SECONDS).page_size(100);
        let read = |object: &DynamicObject| read(kind, &serde_json::to_value(object).unwrap_or_default());
        let mut backoff = DefaultBackoff::default();
        loop {
            let mut events = watcher(Api::<DynamicObject>::all_with(client.clone(), &resource), config.clone()).boxed();
            let mut listed = ClusterObjects::default();
            while let Some(event) = events.next().await {
                match event {
                    Ok(Event::Init) => listed = ClusterObjects::default(),
                    Ok(Event::InitApply(object)) => listed.insert(read(&object)),
                    Ok(Event::InitDone) => self.change(|all| drop(all.insert(kind, std::mem::take(&mut listed)))),
                    Ok(Event::Apply(object)) => {
                        backoff.reset();
                        let object = read(&object);
                        self.change(|all| all.entry(kind).or_default().insert(object));
                    }
                    Ok(Event::Delete(object)) => self.change(|all| all.entry(kind).or_default().remove(&read(&object))),
                    Err(error) => {
                        warn!(kind = kind.name(), %error, "the checks cannot watch this kind, and will fetch it instead");
                        break;
                    }
                }
            }
            self.change(|all| drop(all.remove(&kind)));
            tokio::time::sleep(backoff.next().unwrap_or_default()).await;
        }
    }
}

/// The cluster as the checks of one review see it. It records each lookup that it cannot answer yet.
struct View<'a> {
    watches: &'a Watches,
    answers: &'a BTreeMap<Lookup, Answer>,
    open: RefCell<BTreeSet<Lookup>>,
}

impl ClusterView for View<'_> {
    fn find(&self, lookup: &Lookup) -> Answer {
        if let Some(answer) = self.answers.get(lookup) {
            return answer.clone();
        }
        let watched = self.watches.find(lookup);
        if watched.is_none() {
            self.open.borrow_mut().insert(lookup.clone());
        }
        watched
    }

    fn now(&self) -> Option<i64> {
        SystemTime::now().duration_since(UNIX_EPOCH).ok()?.as_secs().try_into().ok()
    }
}

impl Admission {
    /// Watches the nodes, quotas, limit ranges, autoscalers and Ingresses that the checks read. The future never ends.
    /// If it is not running, each review lists those kinds itself.
    pub fn watch_cluster(&self, client: Client) -> impl Future<Output = ()> + Send + use<> {
        let watches = self.watches.clone();
        async move { drop(join_all(WATCHED.map(|kind| watches.follow(&client, kind))).await) }
    }

    /// Runs the checks, fetches what they asked for, and runs them again. What cannot be fetched in time is not checked.
    pub(crate) async fn check(&self, plans: &Plans, worlds: Worlds<'_>, user: &UserInfo, deadline: Instant) -> Checked {
        let mut answers = BTreeMap::new();
        let mut round = 0;
        loop {
            let (checked, open) = {
                let view = View { watches: &self.watches, answers: &answers, open: RefCell::default() };
                (plans.check(worlds, &view), view.open.into_inner())
            };
            if open.is_empty() || round == MOST_ROUNDS {
                return checked;
            }
            round += 1;
            let open: Vec<Lookup> = open.into_iter().take(MOST_LOOKUPS.saturating_sub(answers.len())).collect();
            let fetches = stream::iter(open).map(|lookup| async move {
                let answer = timeout_at(deadline, self.answer(&lookup, user)).await;
                (lookup, answer.unwrap_or_default())
            });
            answers.extend(fetches.buffer_unordered(8).collect::<Vec<_>>().await);
        }
    }

    async fn answer(&self, lookup: &Lookup, user: &UserInfo) -> Answer {
        if lookup.kind == ClusterKind::Secret {
            let id = Kind::Secret.id(&lookup.namespace, lookup.name.as_deref()?);
            // A user who may not read the object learns only whether it exists, which any pod that refers to it would
            // reveal too.
            if !self.may(user, &["get"], &id).await.ok()? {
                let existing = self.cache.get(&id).map(|_| ClusterObject::unread(lookup.kind, &id.namespace, &id.name));
                return Some(existing.into_iter().map(Arc::new).collect());
            }
        }
        let fetched = self.fetch(lookup).await;
        fetched.inspect_err(|error| debug!(kind = lookup.kind.name(), %error, "a check goes without this kind")).ok()
    }

    /// Fetches the objects that a lookup asks for. Returns none if the cluster does not serve their kind.
    async fn fetch(&self, lookup: &Lookup) -> kube::Result<Vec<Arc<ClusterObject>>> {
        let namespace = (!lookup.namespace.is_empty()).then_some(lookup.namespace.as_str());
        for resource in lookup.kind.resources() {
            let requests = Request::new(DynamicObject::url_path(&resource, namespace));
            let request = match &lookup.name {
                Some(name) => requests.get(name, &GetParams::default()),
                None => requests.list(&ListParams::default()),
            };
            let text = match self.client.request_text(request.map_err(kube::Error::BuildRequest)?).await {
                Err(kube::Error::Api(status)) if status.code == 404 => continue,
                answer => answer?,
            };
            let answer: Value = serde_json::from_str(&text).map_err(kube::Error::SerdeError)?;
            let objects = answer["items"].as_array().map_or(std::slice::from_ref(&answer), Vec::as_slice);
            return Ok(objects.iter().map(|object| Arc::new(read(lookup.kind, object))).collect());
        }
        Ok(Vec::new())
    }
}

fn read(kind: ClusterKind, object: &Value) -> ClusterObject {
    ClusterObject::read(kind, object["metadata"]["namespace"].as_str().unwrap_or_default(), object)
}
