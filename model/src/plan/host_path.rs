//! `hostPath`: a directory on one node, as a PersistentVolume that outlives its namespace and is found again.

use k8s_openapi::api::core::v1::{
    HostPathVolumeSource, NodeSelector, NodeSelectorRequirement, NodeSelectorTerm, ObjectReference, PersistentVolume,
    PersistentVolumeSpec, VolumeNodeAffinity,
};

use super::{
    Child, Object, Planner,
    storage::{mode_names, single_node, storage},
};
use crate::{
    Fact, Id, Kind, Subject,
    api::Storage,
    observed::{Claim, HOSTNAME, Query, State},
};

/// On a claim that waits for its volume: the volume's `resourceVersion`.
const VOLUME_VERSION: &str = "stackgate.dev/volume-version";

/// None of the three parts can hold a dot, so no two volumes share a name. Data is found again by it.
pub(super) fn id(component: &Id, volume: &str) -> Id {
    Kind::PersistentVolume.named(&format!("stackgate.{}.{}.{volume}", component.namespace, component.name))
}

fn claim_id(component: &Id, volume: &str) -> Id {
    Kind::PersistentVolumeClaim.id(&component.namespace, &format!("{}-{volume}", component.name))
}

/// Whether the PersistentVolume, and the copies of the keys before it, are in the plan yet. They are never deleted and
/// count in no quota, so they wait until the namespace has accepted the claim.
pub(super) fn is_due(subject: &Subject<'_>, volume: &str) -> bool {
    // The plan of a Component that is not stored is never applied, and shows all that it will have.
    if subject.component.metadata.creation_timestamp.is_none() {
        return true;
    }
    let claim = subject.observed.child(&subject.id, &claim_id(&subject.id, volume));
    claim.is_some_and(|claim| !claim.terminating) || subject.observed.get(&id(&subject.id, volume)).is_some()
}

/// An annotation that changes an unbound claim whenever its volume changes. Without it, Kubernetes looks at a claim
/// that is older than its volume only every 15 seconds.
pub(super) fn binding_reminder(subject: &Subject<'_>, volume: &str) -> Option<(String, String)> {
    let claim = subject.observed.child(&subject.id, &claim_id(&subject.id, volume))?;
    if matches!(&claim.state, State::Claim(claim) if claim.bound) {
        return None;
    }
    let volume = subject.observed.child(&subject.id, &id(&subject.id, volume))?;
    Some((VOLUME_VERSION.to_owned(), volume.resource_version.clone()))
}

/// Why a volume cannot be a `hostPath`, as the field at fault and the fix.
pub(super) fn fault(declared: &Storage, class: bool) -> Option<(&'static str, &'static str)> {
    if !declared.retain {
        Some(("retain", "Stackgate never erases a hostPath, so it requires `retain`; leave that true"))
    } else if !single_node(&declared.access_modes) {
        Some(("accessModes", "a hostPath is on one node; use ReadWriteOnce"))
    } else {
        class.then_some(("storageClassName", "a hostPath has no StorageClass; set only one of the two"))
    }
}

impl Planner<'_> {
    /// Adds the PersistentVolume for a claim.
    pub(super) fn add_host_path(&mut self, volume: &str, claim_id: &Id, claim: &Claim) -> &mut Child {
        let (owner, observed) = (&self.subject.id, self.subject.observed);
        let id = id(owner, volume);
        let existing = observed.child(owner, &id);
        let kept =
            existing.as_ref().and_then(|child| if let State::Volume(kept) = &child.state { Some(kept) } else { None });
        let root = observed.install().host_path_root.trim_end_matches('/');
        let path = format!("{root}/{}/{}/{volume}", owner.namespace, owner.name);
        let spec = PersistentVolumeSpec {
            access_modes: Some(mode_names(&claim.access_modes)),
            capacity: Some(storage(&claim.size)),
            // The name reserves it. The uid of a claim that is gone is cleared, or the next one could not bind.
            claim_ref: Some(ObjectReference {
                api_version: Some("v1".to_owned()),
                kind: Some(claim_id.kind.to_string()),
                namespace: Some(claim_id.namespace.to_string()),
                name: Some(claim_id.name.to_string()),
                uid: observed.child(owner, claim_id).map(|claim| claim.uid.clone()).or(kept.map(|_| String::new())),
                ..ObjectReference::default()
            }),
            host_path: Some(HostPathVolumeSource {
                path: kept.and_then(|kept| kept.path.clone()).unwrap_or(path),
                type_: Some("DirectoryOrCreate".to_owned()),
            }),
            node_affinity: kept
                .and_then(|kept| kept.affinity.clone())
                .or_else(|| self.first_node(claim_id).map(pinned_to)),
            persistent_volume_reclaim_policy: Some("Retain".to_owned()),
            ..PersistentVolumeSpec::default()
        };
        let object = PersistentVolume { spec: Some(spec), ..PersistentVolume::default() };
        self.add(&id.name, Object::PersistentVolume(Box::new(object)))
    }

    /// The hostname of the node where the oldest pod that uses a claim was placed.
    fn first_node(&self, claim: &Id) -> Option<String> {
        let pods = self.subject.observed.pods(&Query::Pods(self.subject.id.clone()));
        let users = pods
            .iter()
            .filter_map(|(_, pod)| pod.ours.as_ref())
            .filter(|pod| pod.claims.iter().any(|c| **c == *claim.name));
        let (_, node) = users.filter_map(|pod| Some((pod.created, pod.node.as_ref()?))).min()?;
        // A pin is for good, so it waits until the node is known: its hostname need not be its name.
        match self.subject.observed.get(&Kind::Node.named(node))? {
            Fact::Node { hostname: Some(hostname) } => Some(hostname.to_string()),
            _ => Some(node.clone()),
        }
    }
}

fn pinned_to(hostname: String) -> VolumeNodeAffinity {
    let node =
        NodeSelectorRequirement { key: HOSTNAME.to_owned(), operator: "In".to_owned(), values: Some(vec![hostname]) };
    let term = NodeSelectorTerm { match_expressions: Some(vec![node]), match_fields: None };
    VolumeNodeAffinity { required: Some(NodeSelector { node_selector_terms: vec![term] }) }
}
