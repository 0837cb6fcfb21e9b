//! What is kept of an object that Stackgate made.

use std::hash::{DefaultHasher, Hash, Hasher};

use k8s_openapi::api::core::v1::VolumeNodeAffinity;
use serde::Deserialize;
use serde_json::Value;

use super::{Fingerprint, Id, Install, Kind, Stuck, pod::Condition};
use crate::{
    api::{AccessMode, Stored, Strings, WorkloadMonitor},
    decide::reload::Sources,
    labels,
    plan::Record,
};

#[derive(Debug)]
pub struct Existing {
    pub id: Id,
    pub uid: String,
    pub resource_version: String,
    /// The Component whose labels it carries.
    pub component: Option<Id>,
    /// The HelmRelease whose labels it carries.
    pub release: Option<Id>,
    /// The uid in its controlling owner reference.
    pub owner: Option<String>,
    /// Whether that owner is of a kind that Stackgate makes children for: a Component or a HelmRelease.
    pub owned_by_component: bool,
    /// The annotation `stackgate.dev/applied`.
    pub applied: String,
    /// Whether our field manager has applied it. If not, it was restored or made by hand.
    pub managed: bool,
    pub terminating: bool,
    pub finalizers: Vec<String>,
    pub record: Option<Box<Record>>,
    pub fields: Fingerprint,
    pub state: State,
}

#[derive(Debug)]
pub enum State {
    Plain,
    /// The entries that are not empty, each with a hash of its value that lives in memory only.
    Secret(Vec<(String, u64)>),
    Claim(Box<Claim>),
    Volume(Box<Volume>),
    Deployment(Box<Rollout>),
    Monitor(Box<WorkloadMonitor>),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Claim {
    pub size: String,
    /// The size that its Component last asked for. It is less if someone grew the claim by hand.
    pub asked: Option<String>,
    /// `status.capacity`: what the volume really has. It is less than `size` until an expansion has succeeded.
    pub capacity: Option<String>,
    pub class: Option<String>,
    pub access_modes: Vec<AccessMode>,
    pub volume: Option<String>,
    pub bound: bool,
}

#[derive(Debug)]
pub struct Volume {
    pub size: String,
    pub path: Option<String>,
    pub affinity: Option<VolumeNodeAffinity>,
}

#[derive(Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
pub struct Rollout {
    /// `spec.replicas`.
    pub wanted: i32,
    /// The size to come back at, while its Stack is disabled.
    pub resume: Option<i32>,
    /// Whether our main apply, which created it, still owns `spec.replicas`.
    pub applies_replicas: bool,
    pub recreates: bool,
    pub paused: bool,
    /// Whether the Deployment controller has seen this generation. If not, all below is about an older one.
    pub current: bool,
    pub total: i32,
    pub updated: i32,
    pub available: i32,
    pub ready: i32,
    /// Why pods cannot be created, such as quota or pod security.
    pub refused: Option<Stuck>,
    pub overdue: Option<Stuck>,
    pub sources: Sources,
    pub reload_hash: Option<String>,
}

impl Rollout {
    pub fn complete(&self) -> bool {
        self.current && [self.total, self.updated, self.available] == [self.wanted; 3]
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    uid: String,
    resource_version: String,
    generation: i64,
    labels: Option<Strings>,
    annotations: Option<Strings>,
    finalizers: Option<Vec<String>>,
    owner_references: Option<Vec<Owner>>,
    deletion_timestamp: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Owner {
    uid: String,
    kind: String,
    controller: bool,
}

impl Metadata {
    fn label(&self, key: &str) -> Option<&str> {
        self.labels.as_ref()?.get(key).map(String::as_str)
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.as_ref()?.get(key).map(String::as_str)
    }

    /// Anyone may claim that their monitor is a release's, and gains nothing by it but its removal.
    fn release(&self, id: &Id) -> Option<Id> {
        let label = self.label(labels::RELEASE)?;
        let name = self.annotation(labels::RELEASE).unwrap_or(label);
        let namespace = self.label(labels::NAMESPACE).unwrap_or(&id.namespace);
        crate::syntax::subdomain(name).and(crate::syntax::dns_label(namespace)).ok()?;
        Some(Kind::HelmRelease.id(namespace, name))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DeploymentStatus {
    observed_generation: i64,
    replicas: i32,
    updated_replicas: i32,
    available_replicas: i32,
    ready_replicas: i32,
    conditions: Vec<Condition>,
}

impl Existing {
    /// Nothing, for someone else's object.
    pub(super) fn read(id: &Id, json: &str, install: &Install) -> Result<Option<Self>, serde_json::Error> {
        let mut object: Value = serde_json::from_str(json)?;
        let meta = Metadata::deserialize(&object["metadata"])?;
        let managed = meta.label(labels::MANAGED_BY) == Some(labels::STACKGATE);
        if !managed && id.kind != Kind::WorkloadMonitor {
            return Ok(None);
        }
        // Only where tenants cannot write may an object claim to belong to another namespace.
        let kept_for = meta.label(labels::NAMESPACE).filter(|_| ["", &install.namespace].contains(&&*id.namespace));
        let component = meta.label(labels::COMPONENT).filter(|_| managed);
        let owner = meta.owner_references.iter().flatten().find(|owner| owner.controller);
        let state = match id.kind {
            Kind::Secret => State::Secret(entries(&object)),
            Kind::PersistentVolumeClaim => State::Claim(Box::new(claim(&object, &meta))),
            Kind::PersistentVolume => State::Volume(Box::new(Volume {
                size: text(&object["spec"]["capacity"]["storage"]).unwrap_or_default(),
                path: text(&object["spec"]["hostPath"]["path"]),
                affinity: Option::deserialize(&object["spec"]["nodeAffinity"])?,
            })),
            Kind::Deployment => State::Deployment(Box::new(rollout(&object, &meta)?)),
            Kind::WorkloadMonitor => State::Monitor(Box::new(WorkloadMonitor::decode(json)?)),
            _ => State::Plain,
        };
        if let Some(annotations) = object.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut) {
            annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
        }
        Ok(Some(Self {
            id: id.clone(),
            component: component.map(|name| Kind::Component.id(kept_for.unwrap_or(&id.namespace), name)),
            release: meta.release(id).filter(|_| managed && component.is_none() && id.kind == Kind::WorkloadMonitor),
            owner: owner.map(|owner| owner.uid.clone()),
            owned_by_component: owner
                .is_some_and(|owner| [Kind::Component, Kind::HelmRelease].map(Kind::name).contains(&&*owner.kind)),
            applied: meta.annotation(labels::APPLIED).unwrap_or_default().to_owned(),
            record: meta.annotation(labels::RECORD).and_then(|record| serde_json::from_str(record).ok()),
            terminating: meta.deletion_timestamp.is_some(),
            finalizers: meta.finalizers.unwrap_or_default(),
            uid: meta.uid,
            resource_version: meta.resource_version,
            managed: applied_fields(&object).is_some(),
            fields: Fingerprint::of(&object),
            state,
        }))
    }

    /// The Component or HelmRelease that it was made for.
    pub fn holder(&self) -> Option<&Id> {
        self.component.as_ref().or(self.release.as_ref())
    }

    /// Whether Stackgate made it, or made the object that it was restored from. Labels alone do not prove that, since
    /// other controllers copy them.
    pub(crate) fn made_by_stackgate(&self) -> bool {
        self.managed || !self.applied.is_empty()
    }

    pub fn monitor(&self) -> Option<&WorkloadMonitor> {
        if let State::Monitor(monitor) = &self.state { Some(monitor) } else { None }
    }

    pub fn rollout(&self) -> Option<&Rollout> {
        if let State::Deployment(rollout) = &self.state { Some(rollout) } else { None }
    }

    /// A hash of one entry of a Secret, if it holds a value.
    pub fn entry(&self, name: &str) -> Option<u64> {
        let State::Secret(entries) = &self.state else { return None };
        entries.iter().find(|(entry, _)| entry == name).map(|(_, hash)| *hash)
    }
}

/// The fields that our main apply owns.
fn applied_fields(object: &Value) -> Option<&Value> {
    let ours = |entry: &&Value| entry["manager"] == labels::STACKGATE && entry["operation"] == "Apply";
    Some(&object["metadata"]["managedFields"].as_array()?.iter().find(ours)?["fieldsV1"])
}

fn text(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned)
}

fn entries(secret: &Value) -> Vec<(String, u64)> {
    let entry = |(name, value): (&String, &Value)| {
        let mut hasher = DefaultHasher::new();
        value.as_str().filter(|value| !value.is_empty())?.hash(&mut hasher);
        Some((name.clone(), hasher.finish()))
    };
    ["data", "stringData"].iter().filter_map(|part| secret[part].as_object()).flatten().filter_map(entry).collect()
}

fn claim(claim: &Value, meta: &Metadata) -> Claim {
    let spec = &claim["spec"];
    Claim {
        size: text(&spec["resources"]["requests"]["storage"]).unwrap_or_default(),
        asked: meta.annotation(labels::SIZE).map(str::to_owned),
        capacity: text(&claim["status"]["capacity"]["storage"]),
        class: text(&spec["storageClassName"]),
        access_modes: Vec::deserialize(&spec["accessModes"]).unwrap_or_default(),
        volume: text(&spec["volumeName"]),
        bound: claim["status"]["phase"] == "Bound",
    }
}

fn rollout(deployment: &Value, meta: &Metadata) -> Result<Rollout, serde_json::Error> {
    let spec = &deployment["spec"];
    let status = Option::<DeploymentStatus>::deserialize(&deployment["status"])?.unwrap_or_default();
    Ok(Rollout {
        wanted: Option::deserialize(&spec["replicas"])?.unwrap_or(1),
        resume: meta.annotation(labels::RESUME_REPLICAS).and_then(|size| size.parse().ok()),
        applies_replicas: applied_fields(deployment).is_some_and(|fields| fields["f:spec"].get("f:replicas").is_some()),
        recreates: spec["strategy"]["type"] == "Recreate",
        paused: spec["paused"] == true,
        current: status.observed_generation >= meta.generation,
        total: status.replicas,
        updated: status.updated_replicas,
        available: status.available_replicas,
        ready: status.ready_replicas,
        refused: Condition::stuck(&status.conditions, "ReplicaFailure", "True"),
        overdue: Condition::stuck(&status.conditions, "Progressing", "False"),
        sources: meta
            .annotation(labels::RELOAD_SOURCES)
            .and_then(|all| serde_json::from_str(all).ok())
            .unwrap_or_default(),
        reload_hash: text(&spec["template"]["metadata"]["annotations"][labels::RELOAD_HASH]),
    })
}
