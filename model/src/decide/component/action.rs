//! The writes that the Component controller can make.

use std::sync::Arc;

use serde_json::Value;

use crate::{
    Id, Kind, api::Component, decide::children::Manifest, labels, observed::LiveChild, plan::GeneratedKey,
    wording::some_of,
};

/// One write to the cluster. It holds the object that it was decided on, and fails if that has changed since.
#[derive(Debug)]
pub enum Action {
    /// A server-side apply, which creates the child if `existing` is none.
    Apply {
        manifest: Box<Manifest>,
        existing: Option<Arc<LiveChild>>,
        /// The manifest to apply instead if a dry run shows that `manifest` replaces the pods anyway.
        if_pods_roll: Option<Box<Manifest>>,
    },
    /// Applies a key's Secret with the value filled in, which no plan and no cache holds.
    ApplyKey {
        manifest: Box<Manifest>,
        existing: Option<Arc<LiveChild>>,
        key: Box<GeneratedKey>,
        value: KeyValue,
    },
    /// Copies the entries of a key's Secret to its copy.
    CopyKey {
        from: Arc<LiveChild>,
        to: Arc<LiveChild>,
    },
    /// A merge patch.
    Patch {
        existing: Arc<LiveChild>,
        purpose: Purpose,
        patch: Value,
    },
    Delete(Arc<LiveChild>),
    /// Deletes a ReplicaSet that has outlived its Deployment, which had this name.
    DeleteReplicaSet {
        deployment: Id,
        name: String,
    },
    /// Deletes a pod that blocks its StatefulSet's rollout.
    DeletePod {
        id: Id,
        uid: String,
    },
    /// Creates a Job, provided that the Component, which records the earlier runs, has not changed.
    StartJob {
        manifest: Box<Manifest>,
        component: Arc<Component>,
    },
    /// Sets the Component's annotation `stackgate.dev/runs`.
    RecordRuns {
        component: Arc<Component>,
        runs: String,
    },
    /// Sets the Component's annotation `stackgate.dev/inventory`, or removes it.
    RecordInventory {
        component: Arc<Component>,
        inventory: Option<String>,
    },
    /// Removes the Component's finalizer, so that its deletion can finish.
    RemoveFinalizer(Id),
}

/// Where the value of a key comes from.
#[derive(Debug)]
pub enum KeyValue {
    Generate,
    CopyFrom(Arc<LiveChild>),
    /// The key's value has vanished since planning, and existing data depends on it. The next plan reports that.
    Lost,
}

/// Why an object is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Purpose {
    Apply,
    Category,
    CopyKey,
    Delete,
    PrepareUpdate,
    RecordInventory,
    RecordRuns,
    ReleaseJob,
    Reload,
    RemoveOwners,
    Scale,
    Stop,
}

impl Purpose {
    /// Returns the field manager for this write. Replicas have their own, so that no apply resets them.
    pub fn field_manager(self) -> &'static str {
        if self == Self::Scale { labels::SCALER } else { labels::STACKGATE }
    }
}

impl Action {
    pub(super) fn patch(existing: &Arc<LiveChild>, purpose: Purpose, mut patch: Value) -> Self {
        patch["metadata"]["resourceVersion"] = existing.resource_version.as_str().into();
        Self::Patch { existing: existing.clone(), purpose, patch }
    }

    pub(super) fn delete_replica_set(component: &Id, name: String) -> Self {
        Self::DeleteReplicaSet { deployment: Id { kind: Kind::Deployment, ..component.clone() }, name }
    }

    /// Returns the object that the action writes, and why.
    pub fn key(&self) -> (Id, Purpose) {
        match self {
            Self::Apply { manifest, .. } | Self::ApplyKey { manifest, .. } | Self::StartJob { manifest, .. } => {
                (manifest.id.clone(), Purpose::Apply)
            }
            Self::CopyKey { to, .. } => (to.id.clone(), Purpose::CopyKey),
            Self::Patch { existing, purpose, .. } => (existing.id.clone(), *purpose),
            Self::Delete(existing) => (existing.id.clone(), Purpose::Delete),
            Self::DeleteReplicaSet { deployment, name } => {
                (Id { name: name.as_str().into(), ..deployment.clone() }, Purpose::Delete)
            }
            Self::DeletePod { id, .. } | Self::RemoveFinalizer(id) => (id.clone(), Purpose::Delete),
            Self::RecordInventory { component, .. } => (Kind::Component.id_of(&**component), Purpose::RecordInventory),
            Self::RecordRuns { component, .. } => (Kind::Component.id_of(&**component), Purpose::RecordRuns),
        }
    }

    /// Whether the action makes the Component the owner of an existing object that has none.
    pub fn adds_owner(&self) -> bool {
        match self {
            Self::Apply { manifest, existing: Some(existing), .. }
            | Self::ApplyKey { manifest, existing: Some(existing), .. } => {
                existing.owner.is_none() && manifest.owner.is_some()
            }
            Self::Patch { existing, patch, .. } => {
                existing.owner.is_none() && patch["metadata"]["ownerReferences"].is_array()
            }
            _ => false,
        }
    }

    /// Whether the action changes an object's content, as opposed to labelling, scaling or stopping it.
    pub(super) fn is_change(&self) -> bool {
        !matches!(self.key().1, Purpose::Category | Purpose::Scale | Purpose::Stop)
    }

    /// Returns the event message for an apply that has reverted the changes of these field managers, if there are any.
    pub fn reverted(&self, managers: &[String]) -> Option<String> {
        if managers.is_empty() {
            return None;
        }
        let managers = some_of(managers.iter().map(|manager| format!("{manager:?}")), ", ");
        let id = self.key().0;
        let how = if id.kind.is_workload() { "an edit or `kubectl rollout undo`" } else { "an edit" };
        Some(format!("reverted {how} of {id} by {managers}; change the Component or its Template instead"))
    }

    /// What the status says when this action has had to be repeated again and again.
    pub fn contention(&self) -> String {
        let existing = match self {
            Self::Apply { existing, .. } | Self::ApplyKey { existing, .. } => existing.as_ref(),
            Self::Patch { existing, .. } | Self::CopyKey { to: existing, .. } | Self::Delete(existing) => {
                Some(existing)
            }
            _ => None,
        };
        let id = self.key().0;
        let cause = match existing.map(|existing| &existing.last_editor) {
            None => "keeps being deleted; stop whatever deletes it".to_owned(),
            Some(Some(manager)) => format!(
                "keeps being changed, last by the field manager {manager:?}; stop that, or a mutating webhook, from \
                 changing the fields that Stackgate sets"
            ),
            Some(None) => "keeps being changed; stop the mutating webhook or controller that changes the fields that \
                           Stackgate sets"
                .to_owned(),
        };
        format!("{id} {cause}. Stackgate puts it back less and less often")
    }
}
