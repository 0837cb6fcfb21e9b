//! The objects that a Component's `resources` have made, or are about to.
//!
//! The Component carries this in an annotation, which is written before each create. So an object is found again when
//! its entry has left the Template, and nothing watches its kind any more. An entry alone deletes nothing: the object
//! must also be the Component's own. So there is nothing to gain by forging one, and it needs no signature.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{
    Id,
    api::{Component, Stored},
    labels, syntax,
};

/// What `after` calls the Component's pods.
pub(crate) const WORKLOAD: &str = "workload";

/// This is stored in users' objects, so fields may be added but never change meaning.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Inventory(pub Vec<Entry>);

/// The objects of one entry of `resources`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Entry {
    pub resource: String,
    pub group: String,
    pub kind: String,
    pub names: BTreeSet<String>,
    /// The resources that this one comes after, directly or indirectly. It is deleted before them.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub after: BTreeSet<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub retained: bool,
}

/// Identifies an object within a Component, whichever API version it is read in.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Identity {
    pub group: String,
    pub kind: String,
    pub name: String,
}

impl Identity {
    pub(crate) fn of(id: &Id) -> Self {
        Self { group: id.kind.resource().group, kind: id.kind.name().to_owned(), name: id.name.to_string() }
    }
}

impl std::fmt::Display for Identity {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {:?}", self.kind, self.name)
    }
}

impl Entry {
    pub fn identities(&self) -> impl Iterator<Item = Identity> {
        self.names.iter().map(|name| Identity {
            group: self.group.clone(),
            kind: self.kind.clone(),
            name: name.clone(),
        })
    }
}

impl Inventory {
    /// An annotation that does not decode counts as empty, and is then rebuilt from the objects that are watched.
    pub fn of(component: &Component) -> Self {
        let annotation = component.annotation(labels::INVENTORY);
        let mut inventory: Self = annotation.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
        // Groups and names become parts of URLs, so malformed ones are dropped.
        inventory.0.retain(|entry| entry.group.is_empty() || syntax::subdomain(&entry.group).is_ok());
        inventory.retain(|identity| syntax::object_name(&identity.name).is_ok());
        inventory
    }

    /// The value of the annotation, or none for an empty inventory.
    pub fn encode(&self) -> Option<String> {
        if self.0.is_empty() { None } else { serde_json::to_string(self).ok() }
    }

    pub fn identities(&self) -> impl Iterator<Item = Identity> {
        self.0.iter().flat_map(Entry::identities)
    }

    pub fn retain(&mut self, keep: impl Fn(&Identity) -> bool) {
        for entry in &mut self.0 {
            entry.names = entry.identities().filter(&keep).map(|identity| identity.name).collect();
        }
        self.0.retain(|entry| !entry.names.is_empty());
    }

    /// Adds the names of an entry, which must not be in the inventory yet.
    pub fn add(&mut self, mut new: Entry) {
        let names = std::mem::take(&mut new.names);
        let is_alike = |entry: &&mut Entry| {
            (&entry.resource, &entry.group, &entry.kind) == (&new.resource, &new.group, &new.kind)
                && (&entry.after, entry.retained) == (&new.after, new.retained)
        };
        match self.0.iter_mut().find(is_alike) {
            Some(entry) => entry.names.extend(names),
            None => self.0.push(Entry { names, ..new }),
        }
        self.0.sort_by(|one, other| (&one.resource, &one.names).cmp(&(&other.resource, &other.names)));
    }
}
