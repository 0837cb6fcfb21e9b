//! `hostPath`: a directory on one node, as a PersistentVolume that outlives its namespace and is found again.

use k8s_openapi::api::core::v1::{
    HostPathVolumeSource, NodeSelector, NodeSelectorRequirement, NodeSelectorTerm, ObjectReference, PersistentVolume,
    PersistentVolumeSpec, VolumeNodeAffinity,
};

use super::{
    Child, Inputs, Object,
    claim::{mode_names, storage},
};
use crate::{
    CachedObject, Id, Kind,
    observed::{Claim, HOSTNAME, Query, State},
};

/// On a claim that waits for its volume: the volume's `resourceVersion`.
const VOLUME_VERSION: &str = "stackgate.dev/volume-version";

/// Returns the id by which a PersistentVolume is found again. None of its three parts can hold a dot, so it is unique.
pub(super) fn id(component: &Id, volume: &str) -> Id {
    Kind::PersistentVolume.named(&format!("stackgate.{}.{}.{volume}", component.namespace, component.name))
}

/// Whether the PersistentVolume, and the copies of the keys before it, are in the plan yet. They are never deleted and
/// count in no quota, so they wait until the namespace has accepted the claim.
pub(super) fn is_due(inputs: &Inputs<'_>, volume: &str) -> bool {
    // The plan of a Component that is not stored is never applied, so it can show the volume right away.
    if inputs.component.metadata.creation_timestamp.is_none() {
        return true;
    }
    let claim = inputs.observed.child(inputs.id, &inputs.child_id(Kind::PersistentVolumeClaim, volume));
    claim.is_some_and(|claim| !claim.terminating) || inputs.observed.get(&id(inputs.id, volume)).is_some()
}

/// An annotation that changes an unbound claim whenever its volume changes. Without it, Kubernetes looks at a claim
/// that is older than its volume only every 15 seconds.
pub(super) fn binding_reminder(inputs: &Inputs<'_>, volume: &str) -> Option<(String, String)> {
    let claim = inputs.observed.child(inputs.id, &inputs.child_id(Kind::PersistentVolumeClaim, volume))?;
    if matches!(&claim.state, State::Claim(claim) if claim.bound) {
        return None;
    }
    let volume = inputs.observed.child(inputs.id, &id(inputs.id, volume))?;
    Some((VOLUME_VERSION.to_owned(), volume.resource_version.clone()))
}

/// Returns the PersistentVolume for a claim. An existing one keeps its directory and its node.
pub(super) fn child(inputs: &Inputs<'_>, volume: &str, claim: &Claim) -> Child {
    let id = id(inputs.id, volume);
    let claim_id = inputs.child_id(Kind::PersistentVolumeClaim, volume);
    let existing = inputs.observed.child(inputs.id, &id);
    let kept = match existing.as_ref().map(|child| &child.state) {
        Some(State::Volume(kept)) => Some(kept),
        _ => None,
    };
    let root = inputs.observed.install().host_path_root.trim_end_matches('/');
    let path = format!("{root}/{}/{}/{volume}", inputs.id.namespace, inputs.id.name);
    // The uid of a deleted claim is cleared, or a new claim could not bind. The claim's name still reserves the volume.
    let claim_uid = match inputs.observed.child(inputs.id, &claim_id) {
        Some(claim) => Some(claim.uid.clone()),
        None if kept.is_some() => Some(String::new()),
        None => None,
    };
    let node_affinity = kept.and_then(|kept| kept.affinity.clone());
    let spec = PersistentVolumeSpec {
        access_modes: Some(mode_names(&claim.access_modes)),
        capacity: Some(storage(&claim.size)),
        claim_ref: Some(ObjectReference {
            api_version: Some("v1".to_owned()),
            kind: Some(claim_id.kind.to_string()),
            namespace: Some(claim_id.namespace.to_string()),
            name: Some(claim_id.name.to_string()),
            uid: claim_uid,
            ..ObjectReference::default()
        }),
        host_path: Some(HostPathVolumeSource {
            path: kept.and_then(|kept| kept.path.clone()).unwrap_or(path),
            type_: Some("DirectoryOrCreate".to_owned()),
        }),
        node_affinity: node_affinity.or_else(|| first_node(inputs, &claim_id).map(pinned_to)),
        persistent_volume_reclaim_policy: Some("Retain".to_owned()),
        ..PersistentVolumeSpec::default()
    };
    let object = PersistentVolume { spec: Some(spec), ..PersistentVolume::default() };
    inputs.child(&id.name, Object::PersistentVolume(Box::new(object)))
}

/// The hostname of the node where the oldest pod that uses a claim was placed.
fn first_node(inputs: &Inputs<'_>, claim: &Id) -> Option<String> {
    let pods = inputs.observed.pods(&Query::Pods(inputs.id.clone()));
    let users = pods
        .iter()
        .filter_map(|(_, pod)| pod.ours.as_ref())
        .filter(|pod| pod.claims.iter().any(|c| **c == *claim.name));
    let (_, node) = users.filter_map(|pod| Some((pod.created, pod.node.as_ref()?))).min()?;
    // Node affinity cannot be changed, so this waits until the node is cached: its hostname may differ from its name.
    match inputs.observed.get(&Kind::Node.named(node))? {
        CachedObject::Node { hostname: Some(hostname), .. } => Some(hostname.to_string()),
        _ => Some(node.clone()),
    }
}

fn pinned_to(hostname: String) -> VolumeNodeAffinity {
    let node =
        NodeSelectorRequirement { key: HOSTNAME.to_owned(), operator: "In".to_owned(), values: Some(vec![hostname]) };
    let term = NodeSelectorTerm { match_expressions: Some(vec![node]), match_fields: None };
    VolumeNodeAffinity { required: Some(NodeSelector { node_selector_terms: vec![term] }) }
}
