//! Revisions as they are cached, and the Templates and VersionSets that have them.

use std::sync::{Arc, OnceLock};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::core::GroupVersionKind;
use serde::Deserialize;
use serde_json::{Value, value::RawValue};
use sha2::{Digest, Sha256};

use super::{CachedObject, Id, Install, Kind, Observed, Query};
use crate::{
    api::{Component, History, Rollout, RolloutState, RolloutStrategy, Stored, Template, VersionSet},
    labels,
    schemas::Schemas,
    template,
};

/// An object's name has at most 253 characters, and a revision's ends in a dash and up to ten digits.
const LONGEST_PREFIX: usize = 242;

/// A `TemplateRevision` or `VersionSetRevision`. Most never run again, so each stays text until it is needed.
#[derive(Clone, Debug)]
pub struct StoredRevision {
    /// The Template or VersionSet that this is a revision of.
    pub(crate) owner: Id,
    pub(crate) number: i64,
    pub(crate) hash: String,
    pub(crate) data: Box<RawValue>,
    pub(crate) uid: String,
    /// The uid in its owner reference. A restore drops that.
    pub(crate) owner_uid: Option<String>,
    pub(super) named_kinds: Vec<GroupVersionKind>,
    /// The schemas to compile the revision against, if it names any kind.
    schemas: Option<Schemas>,
    compiled: OnceLock<Option<CachedObject>>,
}

#[derive(Deserialize)]
struct Wire {
    #[serde(default)]
    metadata: ObjectMeta,
    spec: WireSpec,
}

#[derive(Deserialize)]
struct WireSpec {
    #[serde(alias = "versionSet")]
    template: String,
    revision: i64,
    hash: String,
    data: Box<RawValue>,
}

impl StoredRevision {
    pub(super) fn read(id: &Id, json: &str) -> Result<Self, serde_json::Error> {
        let Wire { metadata, spec } = serde_json::from_str(json)?;
        let kind = if id.kind == Kind::TemplateRevision { Kind::Template } else { Kind::VersionSet };
        let mut owners = metadata.owner_references.into_iter().flatten();
        let mut named_kinds = Vec::new();
        if kind == Kind::Template {
            named_kinds = template::named_kinds(&Template::decode(&as_object(&spec.template, &spec.data))?.spec);
        }
        Ok(Self {
            named_kinds,
            schemas: None,
            owner: kind.named(&spec.template),
            number: spec.revision,
            hash: spec.hash,
            data: spec.data,
            uid: metadata.uid.unwrap_or_default(),
            owner_uid: owners.find(|owner| owner.kind == kind.name()).map(|owner| owner.uid),
            compiled: OnceLock::new(),
        })
    }

    pub(crate) fn id(&self) -> Id {
        revision_id(&self.owner, self.number)
    }

    pub(crate) fn has_the_spec_of(&self, other: &Self) -> bool {
        let data = |revision: &Self| serde_json::from_str::<Value>(revision.data.get()).ok();
        self.id() == other.id() && self.hash == other.hash && data(self) == data(other)
    }

    /// The Template or VersionSet as it was, read and compiled as a stored one is.
    pub(crate) fn object(&self, install: &Install) -> Option<CachedObject> {
        let read = || {
            let mut object = CachedObject::read(&self.owner, &as_object(&self.owner.name, &self.data), install).ok()?;
            if let Some(schemas) = &self.schemas {
                object.apply_schemas(schemas);
            }
            Some(object)
        };
        self.compiled.get_or_init(read).clone()
    }

    pub(super) fn set_schemas(&mut self, schemas: &Schemas) {
        self.schemas = Some(schemas.clone());
        self.compiled = OnceLock::new();
    }
}

/// The JSON of an object that has this name and `spec`.
fn as_object(name: &str, spec: &RawValue) -> String {
    format!(r#"{{"metadata": {{"name": {}}}, "spec": {spec}}}"#, Value::from(name))
}

/// The name of a revision: `<name>-<number>`.
pub(crate) fn revision_id(owner: &Id, number: i64) -> Id {
    let kind = if owner.kind == Kind::Template { Kind::TemplateRevision } else { Kind::VersionSetRevision };
    let name = &*owner.name;
    if name.len() <= LONGEST_PREFIX {
        return kind.named(&format!("{name}-{number}"));
    }
    let digest = hex::encode(&Sha256::digest(name)[..8]);
    let start = &name[..name.floor_char_boundary(LONGEST_PREFIX - digest.len())];
    kind.named(&format!("{start}{digest}-{number}"))
}

/// The view of a Template or VersionSet that revisions and rollouts need.
#[derive(Clone, Copy)]
pub(crate) struct Revisioned<'a> {
    pub kind: Kind,
    pub name: &'a str,
    pub metadata: &'a ObjectMeta,
    pub strategy: Option<&'a RolloutStrategy>,
    pub history: &'a History,
}

impl<'a> From<&'a Template> for Revisioned<'a> {
    fn from(template: &'a Template) -> Self {
        Self {
            kind: Kind::Template,
            name: template.name(),
            metadata: &template.metadata,
            strategy: template.spec.rollout.as_ref(),
            history: &template.spec.history,
        }
    }
}

impl<'a> From<&'a VersionSet> for Revisioned<'a> {
    fn from(set: &'a VersionSet) -> Self {
        Self {
            kind: Kind::VersionSet,
            name: set.name(),
            metadata: &set.metadata,
            strategy: set.spec.rollout.as_ref(),
            history: &set.spec.history,
        }
    }
}

impl CachedObject {
    pub(crate) fn revisioned(&self) -> Option<Revisioned<'_>> {
        match self {
            Self::Template(compiled) => Some((&compiled.template).into()),
            Self::VersionSet(set) => Some((&**set).into()),
            _ => None,
        }
    }
}

impl<'a> Revisioned<'a> {
    pub fn id(self) -> Id {
        self.kind.named(self.name)
    }

    pub fn annotation(self, key: &str) -> Option<&'a str> {
        self.metadata.annotations.as_ref()?.get(key).map(String::as_str)
    }

    pub fn state(self) -> Option<&'a RolloutState> {
        self.history.state.as_deref()
    }

    /// The rollout that has not finished.
    pub fn rollout(self) -> Option<&'a Rollout> {
        self.state()?.rollout.as_ref()
    }

    pub fn is_paused(self) -> bool {
        self.annotation(labels::ROLLOUT) == Some(labels::PAUSED)
    }

    /// Whether an edit reaches a Component only when the controller moves it.
    pub fn is_staged(self) -> bool {
        self.strategy.is_some() || self.is_paused()
    }

    /// Whether the controller has recorded the present `spec` as a revision.
    pub fn is_recorded(self) -> bool {
        self.state().is_some_and(|state| state.hash == self.history.hash)
    }

    /// Whether it comes from a file, so that nothing is known of its revisions.
    pub fn is_offline(self) -> bool {
        self.metadata.uid.is_none() && self.state().is_none()
    }

    /// Returns the revision number of the present `spec`, or the number that it will get if it is not recorded yet.
    pub fn newest(self, observed: &dyn Observed) -> i64 {
        match self.state() {
            Some(state) if self.is_recorded() => state.revision,
            None if self.is_offline() => 1,
            _ => self.next_number(observed),
        }
    }

    /// The number that the present content has or must get, given the revisions that are stored.
    pub fn next_number(self, observed: &dyn Observed) -> i64 {
        let recorded = self.state().map_or(0, |state| state.revision);
        let revisions = self.revisions(observed);
        match revisions.last() {
            Some(last) if last.number >= recorded && last.hash == self.history.hash => last.number,
            Some(last) if last.number >= recorded => last.number.saturating_add(1),
            _ if self.is_recorded() => recorded,
            _ => recorded + 1,
        }
    }

    /// Returns the earliest revision that may be pinned or rolled back to. It is never later than `newest`.
    pub fn earliest(self, newest: i64) -> i64 {
        self.strategy.and_then(|strategy| strategy.min_revision).unwrap_or(1).min(newest)
    }

    pub fn revision(self, number: i64, observed: &dyn Observed) -> Option<Arc<StoredRevision>> {
        observed.revision(&revision_id(&self.id(), number))
    }

    /// Its stored revisions, oldest first.
    pub fn revisions(self, observed: &dyn Observed) -> Vec<Arc<StoredRevision>> {
        let mut revisions = observed.revisions(&self.id());
        revisions.retain(|revision| !self.is_left_over(revision));
        revisions
    }

    /// Whether the revision belongs to a deleted object of this name, and waits for the garbage collector.
    pub fn is_left_over(self, revision: &StoredRevision) -> bool {
        self.state().is_none() && revision.owner_uid.is_some() && revision.owner_uid != self.metadata.uid
    }

    /// Returns the index of the Component's wave in `waves`. The last wave takes the Components that no other selects.
    pub fn wave_of(self, component: &Component, waves: &[String], observed: &dyn Observed) -> usize {
        let namespace = observed.namespace(component.namespace());
        let namespace_labels = namespace.as_ref().map(|namespace| &namespace.labels);
        let listed = self.strategy.into_iter().flat_map(|strategy| &strategy.waves);
        let mut taking = listed.filter(|wave| wave.takes(component.metadata.labels.as_ref(), namespace_labels));
        let index = taking.find_map(|wave| waves.iter().position(|name| *name == wave.name));
        index.unwrap_or(waves.len().saturating_sub(1))
    }

    /// The names of the waves that a rollout would have if it began now.
    pub fn wave_names(self) -> Vec<String> {
        let listed = self.strategy.into_iter().flat_map(|strategy| &strategy.waves);
        listed.map(|wave| wave.name.clone()).chain([crate::api::LAST_WAVE.to_owned()]).collect()
    }
}

impl dyn Observed + '_ {
    /// Looks up a revision. One whose name does not match the owner and number in its `spec` is ignored.
    fn revision(&self, id: &Id) -> Option<Arc<StoredRevision>> {
        match self.get(id)? {
            CachedObject::Revision(revision) if revision.id() == *id => Some(revision),
            _ => None,
        }
    }

    /// All revisions under this Template's or VersionSet's name, oldest first.
    pub(crate) fn revisions(&self, owner: &Id) -> Vec<Arc<StoredRevision>> {
        let ids = self.find(&Query::Revisions(owner.clone()));
        let mut revisions: Vec<_> = ids.iter().filter_map(|id| self.revision(id)).collect();
        revisions.sort_by_key(|revision| revision.number);
        revisions
    }
}
