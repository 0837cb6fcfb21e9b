//! Cached objects in memory, with their indexes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{CachedObject, Id, Install, Kind, Observed, Pod, Query};
use crate::{api::Selector, schemas::Schemas};

#[derive(Debug, Default)]
pub struct Snapshot {
    install: Install,
    /// Each object with the `resourceVersion` that it was read at.
    objects: BTreeMap<Arc<Id>, (CachedObject, u64)>,
    /// The objects that answer each query. The ids are shared with `objects`, since copies would take more memory than
    /// many objects do.
    index: BTreeMap<Query, BTreeSet<Arc<Id>>>,
    unserved: BTreeSet<Kind>,
    /// The kinds of resources that have been listed. In a cluster, no others count as served.
    listed: BTreeSet<Kind>,
    schemas: Arc<Schemas>,
}

impl Snapshot {
    pub fn new(install: Install) -> Self {
        Self { install, ..Self::default() }
    }

    /// Adds an object as the API server would send it.
    pub fn read(&mut self, id: Id, json: &str) -> Result<(), serde_json::Error> {
        let cached = CachedObject::read(&id, json, &self.install)?;
        self.insert(id, cached, 0);
        Ok(())
    }

    /// Returns the object that this replaces.
    pub fn insert(&mut self, id: Id, mut cached: CachedObject, version: u64) -> Option<CachedObject> {
        cached.apply_schemas(&self.schemas);
        let old = self.remove(&id);
        let id = Arc::new(id);
        for query in cached.indexed_by() {
            self.index.entry(query).or_default().insert(id.clone());
        }
        self.objects.insert(id, (cached, version));
        old
    }

    pub fn remove(&mut self, id: &Id) -> Option<CachedObject> {
        let (cached, _) = self.objects.remove(id)?;
        for query in cached.indexed_by() {
            let Some(ids) = self.index.get_mut(&query) else { continue };
            ids.remove(id);
            if ids.is_empty() {
                self.index.remove(&query);
            }
        }
        Some(cached)
    }

    pub fn entry(&self, id: &Id) -> Option<&(CachedObject, u64)> {
        self.objects.get(id)
    }

    /// Records whether the API server serves a kind. Returns true if that has changed.
    pub fn set_served(&mut self, kind: Kind, served: bool) -> bool {
        match (kind.is_custom(), served) {
            (true, true) => self.listed.insert(kind),
            (true, false) => self.listed.remove(&kind),
            (false, true) => self.unserved.remove(&kind),
            (false, false) => self.unserved.insert(kind),
        }
    }

    /// Compiles the Templates against these schemas, also those that are added later.
    pub fn set_schemas(&mut self, schemas: Arc<Schemas>) {
        for id in Kind::with_templates().flat_map(|kind| self.find(&Query::All(kind))).collect::<Vec<_>>() {
            if let Some((cached, _)) = self.objects.get_mut(&id) {
                cached.apply_schemas(&schemas);
            }
        }
        self.schemas = schemas;
    }

    /// Returns the custom kinds that have been listed or have a cached object.
    pub fn custom_kinds(&self) -> BTreeSet<Kind> {
        self.objects.keys().map(|id| id.kind).filter(|kind| kind.is_custom()).chain(self.listed.clone()).collect()
    }
}

impl Observed for Snapshot {
    fn install(&self) -> &Install {
        &self.install
    }

    fn get(&self, id: &Id) -> Option<CachedObject> {
        self.objects.get(id).map(|(cached, _)| cached.clone())
    }

    fn find(&self, query: &Query) -> Vec<Id> {
        let from = |first: Id| self.objects.range(first..).map(|(id, _)| &**id);
        match query {
            Query::All(kind) => from(kind.named("")).take_while(|id| id.kind == *kind).cloned().collect(),
            Query::In(kind, namespace) => {
                let within = |id: &&Id| id.kind == *kind && id.namespace == *namespace;
                from(kind.id(namespace, "")).take_while(within).cloned().collect()
            }
            Query::Prefixed(prefix) => {
                let has_prefix = |id: &&Id| {
                    id.kind == prefix.kind && id.namespace == prefix.namespace && id.name.starts_with(&*prefix.name)
                };
                from(prefix.clone()).take_while(has_prefix).cloned().collect()
            }
            _ => self.index.get(query).into_iter().flatten().map(|id| Id::clone(id)).collect(),
        }
    }

    fn serves(&self, kind: Kind) -> bool {
        if kind.is_custom() && self.schemas.has_cluster() {
            return self.listed.contains(&kind);
        }
        !self.unserved.contains(&kind)
    }

    fn schemas(&self) -> Arc<Schemas> {
        self.schemas.clone()
    }

    /// Uses a range lookup, so the cost does not grow with the size of the namespace.
    fn neighbours(&self, id: &Id, count: usize) -> Vec<Id> {
        let before = self.objects.range::<Id, _>(..id).rev().take(count);
        let near = before.chain(self.objects.range::<Id, _>(id..).take(count)).map(|(other, _)| &**other);
        near.filter(|other| other.kind == id.kind && other.namespace == id.namespace).cloned().collect()
    }

    /// Clones only the matching pods, however many share the namespace.
    fn select(&self, namespace: &str, selector: &Selector) -> Vec<Arc<Pod>> {
        let from_first = self.objects.range(Kind::Pod.id(namespace, "")..);
        let pods = from_first.take_while(|(id, _)| id.kind == Kind::Pod && &*id.namespace == namespace);
        pods.filter_map(|(_, (cached, _))| cached.selected_by(selector).cloned()).collect()
    }
}

/// The cluster as it would be with some objects changed, added or deleted. Queries are answered from the base, which is
/// enough to judge existing objects. Only [`Query::ReleaseTemplates`] sees the changes.
pub struct Overlay<'a> {
    pub base: &'a dyn Observed,
    pub changes: &'a BTreeMap<Id, Option<CachedObject>>,
}

impl Observed for Overlay<'_> {
    fn install(&self) -> &Install {
        self.base.install()
    }

    fn get(&self, id: &Id) -> Option<CachedObject> {
        self.changes.get(id).cloned().unwrap_or_else(|| self.base.get(id))
    }

    fn find(&self, query: &Query) -> Vec<Id> {
        let mut found = self.base.find(query);
        if *query == Query::ReleaseTemplates {
            let listed =
                |cached: Option<&CachedObject>| cached.is_some_and(|cached| cached.indexed_by().contains(query));
            found.retain(|id| !self.changes.contains_key(id));
            found.extend(self.changes.iter().filter(|(_, cached)| listed(cached.as_ref())).map(|(id, _)| id.clone()));
            found.sort();
        }
        found
    }

    fn serves(&self, kind: Kind) -> bool {
        self.base.serves(kind)
    }

    fn schemas(&self) -> Arc<Schemas> {
        self.base.schemas()
    }
}
