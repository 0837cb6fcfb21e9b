//! Facts in memory.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{Fact, Id, Install, Kind, Observed, Pod, Query};
use crate::api::Selector;

#[derive(Debug, Default)]
pub struct Snapshot {
    install: Install,
    /// Each with the `resourceVersion` that it was read at.
    facts: BTreeMap<Id, (Fact, u64)>,
    /// No row has none for its object: that is only the bound from which the rows of a query are found.
    index: BTreeSet<(Query, Option<Id>)>,
    unserved: BTreeSet<Kind>,
}

impl Snapshot {
    pub fn new(install: Install) -> Self {
        Self { install, ..Self::default() }
    }

    /// Adds an object as the API server would send it.
    pub fn read(&mut self, id: Id, json: &str) -> Result<(), serde_json::Error> {
        let fact = Fact::read(&id, json, &self.install)?;
        self.insert(id, fact, 0);
        Ok(())
    }

    /// Gives the fact that this replaces.
    pub fn insert(&mut self, id: Id, fact: Fact, version: u64) -> Option<Fact> {
        let old = self.remove(&id);
        self.index.extend(fact.indexed_by().into_iter().map(|query| (query, Some(id.clone()))));
        self.facts.insert(id, (fact, version));
        old
    }

    pub fn remove(&mut self, id: &Id) -> Option<Fact> {
        let (fact, _) = self.facts.remove(id)?;
        for query in fact.indexed_by() {
            self.index.remove(&(query, Some(id.clone())));
        }
        Some(fact)
    }

    pub fn entry(&self, id: &Id) -> Option<&(Fact, u64)> {
        self.facts.get(id)
    }

    /// Gives whether that is news.
    pub fn set_served(&mut self, kind: Kind, served: bool) -> bool {
        if served { self.unserved.remove(&kind) } else { self.unserved.insert(kind) }
    }
}

impl Observed for Snapshot {
    fn install(&self) -> &Install {
        &self.install
    }

    fn get(&self, id: &Id) -> Option<Fact> {
        self.facts.get(id).map(|(fact, _)| fact.clone())
    }

    fn find(&self, query: &Query) -> Vec<Id> {
        let from = |first: Id| self.facts.range(first..).map(|(id, _)| id);
        match query {
            Query::All(kind) => from(kind.named("")).take_while(|id| id.kind == *kind).cloned().collect(),
            Query::In(kind, namespace) => {
                let within = |id: &&Id| id.kind == *kind && id.namespace == *namespace;
                from(kind.id(namespace, "")).take_while(within).cloned().collect()
            }
            _ => {
                let rows = self.index.range((query.clone(), None)..);
                rows.take_while(|(found, _)| found == query).filter_map(|(_, id)| id.clone()).collect()
            }
        }
    }

    fn serves(&self, kind: Kind) -> bool {
        !self.unserved.contains(&kind)
    }

    /// Copies nothing of the other pods, however many share the namespace.
    fn select(&self, namespace: &str, selector: &Selector) -> Vec<Arc<Pod>> {
        let from_first = self.facts.range(Kind::Pod.id(namespace, "")..);
        let pods = from_first.take_while(|(id, _)| id.kind == Kind::Pod && &*id.namespace == namespace);
        pods.filter_map(|(_, (fact, _))| fact.selected_by(selector).cloned()).collect()
    }
}

/// The world as it would be with some objects changed, added (a fact) or gone (none). Queries still answer from
/// the base, which is enough to judge the objects that exist, but for the Templates that those might get.
pub struct Overlay<'a> {
    pub base: &'a dyn Observed,
    pub changes: &'a BTreeMap<Id, Option<Fact>>,
}

impl Observed for Overlay<'_> {
    fn install(&self) -> &Install {
        self.base.install()
    }

    fn get(&self, id: &Id) -> Option<Fact> {
        self.changes.get(id).cloned().unwrap_or_else(|| self.base.get(id))
    }

    fn find(&self, query: &Query) -> Vec<Id> {
        let mut found = self.base.find(query);
        if *query == Query::ReleaseTemplates {
            let listed = |fact: Option<&Fact>| fact.is_some_and(|fact| fact.indexed_by().contains(query));
            found.retain(|id| !self.changes.contains_key(id));
            found.extend(self.changes.iter().filter(|(_, fact)| listed(fact.as_ref())).map(|(id, _)| id.clone()));
            found.sort();
        }
        found
    }

    fn serves(&self, kind: Kind) -> bool {
        self.base.serves(kind)
    }
}
