//! What is kept of an object that Stackgate made.

use std::hash::{DefaultHasher, Hash, Hasher};

use k8s_openapi::api::core::v1::VolumeNodeAffinity;
use serde::Deserialize;
use serde_json::Value;

use super::{Fingerprint, Id, Install, Kept, Kind, LiveResource, Manager};
use crate::{
    api::{AccessMode, Stored, Strings, WorkloadMonitor},
    labels,
    record::Record,
    workload::{self, Condition, JobStatus, Stuck, WorkloadStatus},
};

#[derive(Debug)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
pub struct LiveChild {
    pub id: Id,
    pub uid: String,
    pub resource_version: String,
    /// The Component whose labels it carries, unless another controller has made it and copied them.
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
    /// Whether it is a copy, which carries Stackgate's annotations from an object of another name.
    pub is_copy: bool,
    /// Whether another field manager owns any of its fields, status and replicas aside.
    pub shared: bool,
    /// The other field manager that changed it last.
    pub last_editor: Option<Box<str>>,
    /// Whether it has an owner reference to anything, and so is deleted when that is.
    pub has_owners: bool,
    /// The label `stackgate.dev/category`.
    pub category: Option<Box<str>>,
    pub terminating: bool,
    pub finalizers: Vec<String>,
    pub record: Option<Box<Record>>,
    /// What the object keeps from before its adoption, if it was adopted.
    pub kept: Option<Box<Kept>>,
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
    /// A workload of any kind, not only a Deployment.
    Deployment(Box<WorkloadStatus>),
    Monitor(Box<WorkloadMonitor>),
    /// Its own controller says `Ready: False`.
    NotReady(Box<Stuck>),
    /// The object of one of a Template's `resources`.
    Resource(Box<LiveResource>),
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

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    uid: String,
    resource_version: String,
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

impl Owner {
    /// Whether this owner is a Component or a HelmRelease, the kinds that Stackgate makes children for.
    fn is_ours(&self) -> bool {
        [Kind::Component, Kind::HelmRelease].map(Kind::name).contains(&self.kind.as_str())
    }
}

impl Metadata {
    fn label(&self, key: &str) -> Option<&str> {
        self.labels.as_ref()?.get(key).map(String::as_str)
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.as_ref()?.get(key).map(String::as_str)
    }

    /// The Component or HelmRelease that the labels name.
    fn holder(&self, id: &Id, install: &Install) -> Option<Id> {
        let named_namespace = self.label(labels::NAMESPACE).unwrap_or(&id.namespace);
        if let Some(component) = self.label(labels::COMPONENT) {
            // An object may name an owner in another namespace only where tenants cannot write it.
            let trusted = id.namespace.is_empty() || *id.namespace == install.namespace;
            return Some(Kind::Component.id(if trusted { named_namespace } else { &id.namespace }, component));
        }
        if id.kind != Kind::WorkloadMonitor {
            return None;
        }
        // These labels need no trust: forging them on a monitor achieves nothing but that monitor's deletion.
        let label = self.label(labels::RELEASE)?;
        let name = self.annotation(labels::RELEASE).unwrap_or(label);
        crate::syntax::subdomain(name).and(crate::syntax::dns_label(named_namespace)).ok()?;
        Some(Kind::HelmRelease.id(named_namespace, name))
    }
}

impl LiveChild {
    /// Returns none for an object without our label, unless it is a monitor.
    pub(super) fn read(id: &Id, json: &str, install: &Install) -> Result<Option<Self>, serde_json::Error> {
        let mut object: Value = serde_json::from_str(json)?;
        let meta = Metadata::deserialize(&object["metadata"])?;
        let labelled = meta.label(labels::MANAGED_BY) == Some(labels::STACKGATE);
        if !labelled && id.kind != Kind::WorkloadMonitor {
            return Ok(None);
        }
        // The watch of a custom kind selects by this label, so it would never report this object's deletion.
        if id.kind.is_custom() && meta.label(labels::RESOURCE).is_none() {
            return Ok(None);
        }
        if let Some(annotations) = object.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut) {
            annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
        }
        let owners = meta.owner_references.as_deref().unwrap_or_default();
        let owner = owners.iter().find(|owner| owner.controller);
        let managed = Manager::all(&object).any(Manager::is_our_apply);
        // Controllers copy labels to what they make, as cert-manager does from an Ingress to its Certificate.
        // A CronJob's runs are the CronJob's, even one that Stackgate has started.
        let copied = owner.is_some_and(|owner| !owner.is_ours() && (!managed || id.kind == Kind::Job));
        let is_copy = meta.annotation(labels::APPLIED_NAME).is_some_and(|name| name != &*id.name);
        // The object of a resource is a child only under its custom kind. It may have any name, so it needs more than
        // our labels to prove that it is ours.
        let is_resource = meta.label(labels::RESOURCE).is_some();
        let is_proven = !is_copy && meta.annotation(labels::CONTENT).is_some();
        let is_child = if id.kind.is_custom() { is_proven } else { !is_resource };
        let holder = if labelled && !copied && is_child { meta.holder(id, install) } else { None };
        Ok(Some(Self {
            id: id.clone(),
            component: holder.clone().filter(|holder| holder.kind == Kind::Component),
            release: holder.filter(|holder| holder.kind == Kind::HelmRelease),
            owner: owner.map(|owner| owner.uid.clone()),
            owned_by_component: owner.is_some_and(Owner::is_ours),
            has_owners: !owners.is_empty(),
            applied: meta.annotation(labels::APPLIED).unwrap_or_default().to_owned(),
            record: meta.annotation(labels::RECORD).and_then(|record| serde_json::from_str(record).ok()),
            kept: meta.annotation(labels::ADOPTED).and_then(|kept| serde_json::from_str(kept).ok()),
            category: meta.label(labels::CATEGORY).map(Box::from),
            managed,
            is_copy,
            shared: Manager::all(&object).any(Manager::shares_the_object),
            last_editor: Manager::last_editor(&object).map(Box::from),
            fields: Fingerprint::of(&object),
            state: state(id.kind, &object, json, &meta)?,
            terminating: meta.deletion_timestamp.is_some(),
            finalizers: meta.finalizers.unwrap_or_default(),
            uid: meta.uid,
            resource_version: meta.resource_version,
        }))
    }

    /// The Component or HelmRelease that it was made for.
    pub fn holder(&self) -> Option<&Id> {
        self.component.as_ref().or(self.release.as_ref())
    }

    /// Whether Stackgate made it, or made the object that it was restored from. Labels alone do not prove that, since
    /// other controllers copy them, and a backup under another name has the annotations too.
    pub(crate) fn made_by_stackgate(&self) -> bool {
        !self.is_copy && (self.managed || !self.applied.is_empty())
    }

    pub(crate) fn resource(&self) -> Option<&LiveResource> {
        if let State::Resource(resource) = &self.state { Some(resource) } else { None }
    }

    pub fn monitor(&self) -> Option<&WorkloadMonitor> {
        if let State::Monitor(monitor) = &self.state { Some(monitor) } else { None }
    }

    pub fn workload(&self) -> Option<&WorkloadStatus> {
        if let State::Deployment(workload) = &self.state { Some(workload) } else { None }
    }

    pub fn job(&self) -> Option<&JobStatus> {
        self.workload()?.job.as_deref()
    }

    /// Whether it is a Job whose result is not on record yet, most likely because it still runs.
    pub(crate) fn is_unrecorded(&self) -> bool {
        self.finalizers.iter().any(|finalizer| finalizer == labels::RUN_FINALIZER)
    }

    /// The CronJob that it is a run of.
    pub(crate) fn cron_job(&self) -> Option<Id> {
        Some(Kind::CronJob.id(&self.id.namespace, self.job()?.cron_job.as_ref()?))
    }

    /// A hash of one entry of a Secret, if it holds a value.
    pub fn entry(&self, name: &str) -> Option<u64> {
        let State::Secret(entries) = &self.state else { return None };
        entries.iter().find(|(entry, _)| entry == name).map(|(_, hash)| *hash)
    }
}

fn state(kind: Kind, object: &Value, json: &str, meta: &Metadata) -> Result<State, serde_json::Error> {
    if let Some(mut workload) = workload::observe(kind, object)? {
        let ours = Manager::all(object).find(|manager| manager.is_our_apply());
        workload.applies_replicas = ours.is_some_and(|ours| ours.fields()["f:spec"].get("f:replicas").is_some());
        workload.changed = Manager::last_change(object);
        workload.resume = meta.annotation(labels::RESUME_REPLICAS).and_then(|size| size.parse().ok());
        let sources = meta.annotation(labels::RELOAD_SOURCES).and_then(|all| serde_json::from_str(all).ok());
        workload.sources = sources.unwrap_or_default();
        return Ok(State::Deployment(Box::new(workload)));
    }
    Ok(match kind {
        Kind::Custom(_) => State::Resource(Box::new(LiveResource::of(kind, object))),
        Kind::Secret => State::Secret(entries(object)),
        Kind::PersistentVolumeClaim => State::Claim(Box::new(claim(object, meta))),
        Kind::PersistentVolume => State::Volume(Box::new(Volume {
            size: text(&object["spec"]["capacity"]["storage"]).unwrap_or_default(),
            path: text(&object["spec"]["hostPath"]["path"]),
            affinity: Option::deserialize(&object["spec"]["nodeAffinity"])?,
        })),
        Kind::WorkloadMonitor => State::Monitor(Box::new(WorkloadMonitor::decode(json)?)),
        _ => {
            let conditions = Condition::all(object);
            Condition::stuck(&conditions, "Ready", "False").map_or(State::Plain, |why| State::NotReady(Box::new(why)))
        }
    })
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
