//! The objects that a tree is drawn from, kept current by watches.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use futures::StreamExt;
use futures::future::select_all;
use futures::stream::BoxStream;
use kube::api::DynamicObject;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Config, Event};
use kube::{Api, Client, ResourceExt};
use stackgate_model::observed::Install;
use stackgate_model::overview::Tree;
use stackgate_model::{CachedObject, Id, Kind, Snapshot};

use crate::connection::{explain, status_code};

pub struct Objects(Vec<Watch>);

impl Objects {
    /// Follows one Stack and its namespace, or all of them.
    pub fn follow(client: &Client, stack: Option<&str>) -> Self {
        let stacks = match stack {
            Some(name) => Config::default().fields(&format!("metadata.name={name}")),
            None => Config::default(),
        };
        Self(vec![
            Watch::start(client, Kind::Component, stack, Config::default()),
            Watch::start(client, Kind::WorkloadMonitor, stack, Config::default()),
            Watch::start(client, Kind::Stack, None, stacks),
            Watch::start(client, Kind::Template, None, Config::default()),
            Watch::start(client, Kind::TemplateRevision, None, Config::default()),
            Watch::start(client, Kind::VersionSet, None, Config::default()),
        ])
    }

    /// Waits until each kind has been listed once.
    pub async fn list(&mut self) -> Result<()> {
        for watch in &mut self.0 {
            while watch.progress == Progress::Listing {
                watch.next().await?;
            }
        }
        Ok(())
    }

    /// Waits for the next watch event, and applies it.
    pub async fn next(&mut self) -> Result<()> {
        let (result, ..) = select_all(self.0.iter_mut().map(|watch| Box::pin(watch.next()))).await;
        result
    }

    /// The kinds that the user may not list.
    pub fn forbidden(&self) -> Vec<Kind> {
        self.0.iter().filter(|watch| watch.progress == Progress::Forbidden).map(|watch| watch.kind).collect()
    }

    pub fn tree(&self) -> Tree {
        let mut snapshot = Snapshot::default();
        for (id, cached) in self.0.iter().flat_map(|watch| &watch.present) {
            snapshot.insert(id.clone(), cached.clone(), 0);
        }
        Tree::of(&snapshot, &self.forbidden())
    }
}

#[derive(PartialEq, Eq)]
enum Progress {
    Listing,
    Listed,
    Forbidden,
}

struct Watch {
    kind: Kind,
    events: BoxStream<'static, watcher::Result<Event<DynamicObject>>>,
    present: BTreeMap<Id, CachedObject>,
    /// The objects of a list that is under way. They replace `present` when it ends.
    incoming: BTreeMap<Id, CachedObject>,
    progress: Progress,
}

impl Watch {
    fn start(client: &Client, kind: Kind, namespace: Option<&str>, config: Config) -> Self {
        let api = match namespace {
            Some(namespace) => Api::namespaced_with(client.clone(), namespace, &kind.resource()),
            None => Api::all_with(client.clone(), &kind.resource()),
        };
        let events = watcher::watcher(api, config).default_backoff().boxed();
        Self { kind, events, present: BTreeMap::new(), incoming: BTreeMap::new(), progress: Progress::Listing }
    }

    async fn next(&mut self) -> Result<()> {
        match self.events.next().await.context("the watch has ended")? {
            Ok(event) => self.apply(event),
            // An app team may have rights in its namespace alone, and an earlier Stackgate has no revisions.
            Err(watcher::Error::InitialListFailed(kube::Error::Api(status)))
                if (status.code == 403 && !self.kind.is_namespaced())
                    || (status.code == 404 && self.kind == Kind::TemplateRevision) =>
            {
                self.present.clear();
                self.progress = Progress::Forbidden;
                Ok(())
            }
            Err(error) => Err(self.failure(error)),
        }
    }

    fn apply(&mut self, event: Event<DynamicObject>) -> Result<()> {
        let id = |object: &DynamicObject| self.kind.id(&object.namespace().unwrap_or_default(), &object.name_any());
        let cached = |object: &DynamicObject| {
            CachedObject::read(&id(object), &serde_json::to_string(object)?, &Install::default())
        };
        match event {
            Event::Init => self.incoming.clear(),
            Event::InitApply(object) => drop(self.incoming.insert(id(&object), cached(&object)?)),
            Event::InitDone => {
                self.present = std::mem::take(&mut self.incoming);
                self.progress = Progress::Listed;
            }
            Event::Apply(object) => drop(self.present.insert(id(&object), cached(&object)?)),
            Event::Delete(object) => drop(self.present.remove(&id(&object))),
        }
        Ok(())
    }

    fn failure(&self, error: watcher::Error) -> anyhow::Error {
        use watcher::Error::{InitialListFailed, WatchFailed, WatchStartFailed};
        let error = match error {
            InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => explain(error),
            other => other.into(),
        };
        let hint = if status_code(&error) == Some(404) { " (is Stackgate installed in this cluster?)" } else { "" };
        error.context(format!("cannot read {}s{hint}", self.kind))
    }
}
