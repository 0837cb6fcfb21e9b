//! Creates a revision for each `spec` of a Template or VersionSet, and deletes old revisions.

use std::{collections::BTreeSet, sync::Arc};

use serde_json::{Value, json};

use crate::{
    CachedObject, Id, Kind, Observed,
    api::API_VERSION,
    labels,
    observed::{Query, Revisioned, StoredRevision, revision_id},
    resolved::revision::{pin, pinned},
    syntax,
};

/// This many of the latest revisions are kept, besides those in use.
const KEPT: usize = 10;

#[derive(Debug)]
pub enum RevisionWrite {
    Create {
        id: Id,
        object: Value,
    },
    /// A merge patch that gives a restored revision its owner back.
    Adopt {
        id: Id,
        patch: Value,
    },
    Delete {
        id: Id,
        uid: String,
    },
}

/// The writes that bring the revisions of a valid Template or VersionSet up to date.
pub fn revision_writes(object: &CachedObject, observed: &dyn Observed) -> Vec<RevisionWrite> {
    let Some(owner) = object.revisioned() else { return Vec::new() };
    // In a foreground deletion the garbage collector deletes every revision first, so none must be recreated.
    if owner.metadata.finalizers.iter().flatten().any(|finalizer| finalizer == "foregroundDeletion") {
        return Vec::new();
    }
    let delete = |revision: &StoredRevision| RevisionWrite::Delete { id: revision.id(), uid: revision.uid.clone() };
    let (left_over, own): (Vec<_>, Vec<_>) =
        observed.revisions(&owner.id()).into_iter().partition(|revision| owner.is_left_over(revision));
    let mut writes: Vec<RevisionWrite> = left_over.iter().map(|revision| delete(revision)).collect();

    let newest = owner.next_number(observed);
    let is_stored = own.last().is_some_and(|last| last.number == newest);
    if !is_stored {
        writes.push(RevisionWrite::Create { id: revision_id(&owner.id(), newest), object: revision(owner, newest) });
    }
    let expired = expired(owner, &own[..own.len() - usize::from(is_stored)], newest, observed);
    for revision in &own {
        if expired.contains(&revision.number) {
            writes.push(delete(revision));
        } else if revision.owner_uid != owner.metadata.uid {
            let patch = json!({"metadata": {"uid": revision.uid, "ownerReferences": [owner_reference(owner)]}});
            writes.push(RevisionWrite::Adopt { id: revision.id(), patch });
        }
    }
    writes
}

/// Returns the numbers of the earlier revisions that are neither recent nor in use.
fn expired(
    owner: Revisioned<'_>,
    earlier: &[Arc<StoredRevision>],
    newest: i64,
    observed: &dyn Observed,
) -> BTreeSet<i64> {
    // After a restore, the Components that use old revisions may not be back yet. So none expires until the next edit.
    let Some(state) = owner.state() else { return BTreeSet::new() };
    if owner.metadata.uid.as_ref() != Some(&state.uid) || (state.restored && owner.is_recorded()) {
        return BTreeSet::new();
    }
    let mut expired: BTreeSet<i64> = earlier.iter().rev().skip(KEPT - 1).map(|revision| revision.number).collect();
    if let Some(rollout) = &state.rollout {
        expired.retain(|number| !rollout.earlier.contains(number));
    }
    if expired.is_empty() {
        return expired;
    }
    for component in observed.components(&Query::Referring(owner.id())) {
        let Some(pin) = pin(&component, owner.kind) else { continue };
        // A pin below `minRevision` keeps its revision too, so that lowering `minRevision` makes the
        // Component valid again.
        if let Ok(number) = pinned(pin, Revisioned { strategy: None, ..owner }, newest, observed) {
            expired.remove(&number);
        }
    }
    expired
}

fn revision(owner: Revisioned<'_>, number: i64) -> Value {
    let id = revision_id(&owner.id(), number);
    let (field, label) =
        if owner.kind == Kind::Template { ("template", labels::TEMPLATE) } else { ("versionSet", labels::VERSION_SET) };
    let data: Value = serde_json::from_str(&owner.history.content).unwrap_or_default();
    let mut object = json!({
        "apiVersion": API_VERSION,
        "kind": id.kind.name(),
        "metadata": {"name": id.name, "ownerReferences": [owner_reference(owner)]},
        "spec": {field: owner.name, "revision": number, "hash": owner.history.hash, "data": data},
    });
    if syntax::label_value(owner.name).is_ok() {
        object["metadata"]["labels"][label] = owner.name.into();
    }
    if let Some(cause) = owner.annotation(labels::CHANGE_CAUSE) {
        object["metadata"]["annotations"][labels::CHANGE_CAUSE] = cause.into();
    }
    object
}

fn owner_reference(owner: Revisioned<'_>) -> Value {
    let uid = &owner.metadata.uid;
    json!({"apiVersion": API_VERSION, "kind": owner.kind.name(), "name": owner.name, "uid": uid, "controller": true})
}
