//! The records on a Component's live children, including those left by an earlier Component of the same name.

use std::collections::BTreeMap;

use super::Record;
use super::claim_names;
use crate::{Id, Kind, ResolvedComponent, inventory::Inventory};

pub(super) struct ExistingData {
    /// Each child that has a record and is not being deleted. Volumes come first, so that messages name the data
    /// rather than its key.
    pub records: Vec<(Id, Record)>,
}

/// A key that a volume was made with.
pub(super) struct RecordedKey<'a> {
    /// The entry in its Secret if it was generated, and the Secret's name if it was brought along.
    pub place: &'a str,
    pub volume: &'a Id,
}

impl ExistingData {
    pub fn of(resolved: &ResolvedComponent<'_>) -> Self {
        let mut records = Vec::new();
        for child in resolved.observed.children(&resolved.id) {
            if !child.terminating
                && !child.is_copy
                && let Some(record) = &child.record
            {
                records.push((child.id.clone(), Record::clone(record)));
            }
        }
        records.sort_by_key(|(id, _)| !holds_data(id));
        Self { records }
    }

    /// The claims and `hostPath` volumes.
    pub fn volumes(&self) -> impl Iterator<Item = &(Id, Record)> {
        self.records.iter().filter(|(id, _)| is_volume(id))
    }

    pub fn has_host_path(&self) -> bool {
        self.volumes().any(|(id, _)| id.kind == Kind::PersistentVolume)
    }

    pub fn generated_keys(&self) -> BTreeMap<&str, RecordedKey<'_>> {
        self.keys(|record| &record.keys)
    }

    pub fn brought_keys(&self) -> BTreeMap<&str, RecordedKey<'_>> {
        self.keys(|record| &record.brought)
    }

    fn keys(&self, of: fn(&Record) -> &BTreeMap<String, String>) -> BTreeMap<&str, RecordedKey<'_>> {
        let mut keys = BTreeMap::new();
        for (volume, record) in self.records.iter().filter(|(id, _)| holds_data(id)) {
            for (name, place) in of(record) {
                keys.entry(name.as_str()).or_insert(RecordedKey { place, volume });
            }
        }
        keys
    }

    /// Whether any data outlives the Component: by `retain` for a volume that the Template declares, and by its own
    /// record for one that has left the Template.
    pub fn is_retained(&self, resolved: &ResolvedComponent<'_>) -> bool {
        let declared = resolved.template.as_ref().map(|compiled| &compiled.template.spec.storage[..]);
        let declared = declared.unwrap_or_default();
        let per_pod = resolved.workload_kind() == Some(Kind::StatefulSet);
        let is_declared = |id: &Id| {
            declared.iter().any(|volume| claim_names::is_of(&id.name, resolved.component, &volume.name, per_pod))
        };
        declared.iter().any(|volume| volume.retain)
            || has_retained_resource(resolved)
            || self.volumes().any(|(id, record)| record.retained && !is_declared(id))
    }
}

/// Whether the Template retains a resource, or one that it no longer has was retained.
fn has_retained_resource(resolved: &ResolvedComponent<'_>) -> bool {
    let declared = resolved.template.as_ref().map_or(&[][..], |compiled| &compiled.template.spec.resources);
    let is_declared = |name: &str| declared.iter().any(|resource| resource.name == name);
    declared.iter().any(|resource| resource.retain == Some(true))
        || Inventory::of(resolved.component).0.iter().any(|entry| entry.retained && !is_declared(&entry.resource))
}

/// Whether a child that has a record holds data. The object of a resource has a record only if it is retained.
fn holds_data(id: &Id) -> bool {
    is_volume(id) || id.kind.is_custom()
}

fn is_volume(id: &Id) -> bool {
    matches!(id.kind, Kind::PersistentVolumeClaim | Kind::PersistentVolume)
}
