//! What is kept of a pod: its labels and readiness, and a little more if it is a Component's.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::PersistentVolumeClaimVolumeSource;
use serde::Deserialize;

use super::{Id, Kind};
use crate::{
    api::Strings,
    labels,
    workload::{self, Condition, Stuck},
};

/// The label by which a volume is pinned to a node.
pub(crate) const HOSTNAME: &str = "kubernetes.io/hostname";

/// A pod's labels, packed into one allocation because every pod of the cluster is cached.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Labels(Box<str>);

impl Labels {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.split(',').find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))
    }
}

impl From<&Strings> for Labels {
    fn from(labels: &Strings) -> Self {
        Self(labels.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",").into())
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Pod {
    pub labels: Labels,
    pub ready: bool,
    /// Whether its phase is `Succeeded` or `Failed`.
    pub finished: bool,
    pub terminating: bool,
    /// The details that are kept only if a Component's workload or hook made the pod.
    pub ours: Option<Box<Replica>>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Replica {
    pub component: Id,
    pub uid: String,
    /// The kind of the Component's workload that it belongs to, or none if it is a hook's.
    pub workload: Option<Kind>,
    /// The name of its ReplicaSet. This is empty unless the pod belongs to a Deployment.
    pub replica_set: String,
    pub job: Option<String>,
    /// Whether its phase is still `Pending`.
    pub pending: bool,
    /// When it was created, or last became Ready or stopped being so.
    pub changed: Option<Timestamp>,
    pub created: Option<Timestamp>,
    pub node: Option<String>,
    pub claims: Vec<String>,
    pub finalizers: Vec<String>,
    pub stuck: Option<Stuck>,
}

impl Pod {
    pub fn component(&self) -> Option<&Id> {
        self.ours.as_ref().map(|replica| &replica.component)
    }

    pub(crate) fn workload_kind(&self) -> Option<Kind> {
        self.ours.as_ref()?.workload
    }

    /// The name of the Job that it belongs to, if it is a Component's.
    pub(crate) fn job(&self) -> Option<&str> {
        self.ours.as_ref()?.job.as_deref()
    }

    /// Whether it is stuck before its first container has run.
    pub(crate) fn cannot_start(&self) -> bool {
        self.ours.as_ref().is_some_and(|ours| ours.pending && ours.stuck.is_some())
    }

    /// Whether this is a finished pod of any Job. Those pile up, and no decision reads them, so they are not cached.
    pub fn is_spent(json: &str) -> bool {
        if !json.contains(r#""Job""#) {
            return false;
        }
        serde_json::from_str::<Wire>(json).is_ok_and(|pod| {
            pod.status.is_finished() && pod.metadata.owner_references.iter().any(|owner| owner.kind == "Job")
        })
    }

    pub(super) fn read(id: &Id, json: &str) -> Result<Self, serde_json::Error> {
        let Wire { metadata, spec, status } = serde_json::from_str(json)?;
        let mut ours = None;
        if let Some((component, workload, owner)) = metadata.maker() {
            let ready = status.conditions.iter().find(|condition| condition.type_ == "Ready");
            ours = Some(Replica {
                component: Kind::Component.id(&id.namespace, component),
                uid: metadata.uid.clone(),
                workload,
                replica_set: if owner.kind == "ReplicaSet" { owner.name.clone() } else { String::new() },
                job: (owner.kind == "Job").then(|| owner.name.clone()),
                pending: matches!(status.phase.as_str(), "" | "Pending"),
                changed: metadata.creation_timestamp.max(ready.and_then(|ready| ready.last_transition_time)),
                created: metadata.creation_timestamp,
                stuck: status.stuck(&spec),
                node: spec.node_name,
                claims: spec.volumes.into_iter().filter_map(|v| Some(v.persistent_volume_claim?.claim_name)).collect(),
                finalizers: metadata.finalizers.clone(),
            });
        }
        Ok(Self {
            labels: Labels::from(&metadata.labels),
            ready: status.conditions.iter().any(|condition| condition.type_ == "Ready" && condition.status == "True"),
            finished: status.is_finished(),
            terminating: metadata.deletion_timestamp.is_some(),
            ours: ours.map(Box::new),
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    uid: String,
    labels: Strings,
    finalizers: Vec<String>,
    owner_references: Vec<Owner>,
    creation_timestamp: Option<Timestamp>,
    deletion_timestamp: Option<Timestamp>,
}

impl Metadata {
    /// The Component that the pod was made for, the kind of its workload unless the pod is a hook's, and the pod's
    /// owner. The labels alone do not tell, because a copy of the workload under another name gives its pods the same.
    fn maker(&self) -> Option<(&str, Option<Kind>, &Owner)> {
        // Any value will do, since an adopted workload may select its pods by another tool's value of this label.
        self.labels.get(labels::MANAGED_BY)?;
        let mut owners = self.owner_references.iter();
        if let Some((component, hook)) = self.labels.get(labels::HOOK_OF).zip(self.labels.get(labels::HOOK)) {
            let job = owners.find(|owner| owner.kind == "Job" && owner.name == format!("{component}-{hook}"))?;
            return Some((component, None, job));
        }
        let component = self.labels.get(labels::COMPONENT)?.as_str();
        owners.find_map(|owner| {
            Some((component, Some(workload::kind_from_owner(component, &owner.kind, &owner.name)?), owner))
        })
    }
}

#[derive(Deserialize)]
struct Owner {
    kind: String,
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: Option<String>,
    volumes: Vec<Volume>,
    containers: Vec<ContainerSpec>,
    init_containers: Vec<ContainerSpec>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContainerSpec {
    name: String,
    resources: Resources,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Resources {
    limits: Limits,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Limits {
    memory: Option<String>,
}

impl Spec {
    fn memory_limit(&self, container: &str) -> Option<&str> {
        let container = self.containers.iter().chain(&self.init_containers).find(|spec| spec.name == container)?;
        container.resources.limits.memory.as_deref()
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Volume {
    persistent_volume_claim: Option<PersistentVolumeClaimVolumeSource>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    conditions: Vec<Condition>,
    init_container_statuses: Vec<Container>,
    container_statuses: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    name: String,
    ready: bool,
    restart_count: i64,
    state: ContainerState,
    last_state: ContainerState,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContainerState {
    waiting: Option<Stuck>,
    terminated: Option<Exit>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Exit {
    exit_code: i64,
    reason: String,
}

impl Status {
    fn is_finished(&self) -> bool {
        matches!(self.phase.as_str(), "Succeeded" | "Failed")
    }

    fn stuck(&self, spec: &Spec) -> Option<Stuck> {
        if let Some(unscheduled) = Condition::stuck(&self.conditions, "PodScheduled", "False") {
            return Some(unscheduled);
        }
        let containers = self.init_container_statuses.iter().chain(&self.container_statuses);
        containers.filter(|container| !container.ready).find_map(|container| container.stuck(spec))
    }
}

const CRASH_LOOP: &str = "CrashLoopBackOff";
const OOM_KILLED: &str = "OOMKilled";

impl Container {
    /// Says why the container is stuck, if it is. Its termination message may hold secrets, so that is never read.
    fn stuck(&self, spec: &Spec) -> Option<Stuck> {
        let (reason, detail) = match (self.crash(), &self.state.waiting) {
            (Some(exit), _) if exit.reason == OOM_KILLED => match spec.memory_limit(&self.name) {
                Some(limit) => (OOM_KILLED, format!("was killed at its memory limit of {limit}; raise the limit")),
                None => (OOM_KILLED, "was killed when its node ran out of memory; request what it needs".to_owned()),
            },
            (Some(exit), None) => (CRASH_LOOP, exit.to_string()),
            (Some(exit), Some(waiting)) => (CRASH_LOOP, format!("{exit}; {}", waiting.message)),
            (None, Some(waiting)) if !["", "ContainerCreating", "PodInitializing"].contains(&&*waiting.reason) => {
                (waiting.reason.as_str(), waiting.message.clone())
            }
            (None, _) => return None,
        };
        Some(Stuck { reason: reason.to_owned(), message: format!("container {:?}: {detail}", self.name) })
    }

    /// Returns the container's last exit, if it is in a crash loop.
    fn crash(&self) -> Option<&Exit> {
        match &self.state {
            ContainerState { waiting: Some(waiting), .. } if waiting.reason == CRASH_LOOP => {
                self.last_state.terminated.as_ref()
            }
            // Between two back-offs a crashing container shows as terminated.
            ContainerState { terminated: Some(exit), .. } if exit.exit_code != 0 && self.restart_count > 0 => {
                Some(exit)
            }
            _ => None,
        }
    }
}

impl std::fmt::Display for Exit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "exited with code {} ({})", self.exit_code, self.reason)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_finished_pods_of_jobs_are_kept_out_of_the_cache() {
        let table = [
            ("Job", "Succeeded", true),
            ("Job", "Failed", true),
            ("Job", "Running", false),
            ("ReplicaSet", "Failed", false),
        ];
        for (owner, phase, expected) in table {
            let pod =
                json!({"metadata": {"ownerReferences": [{"kind": owner, "name": "a"}]}, "status": {"phase": phase}});
            assert_eq!(Pod::is_spent(&pod.to_string()), expected, "{owner} {phase}");
        }
    }
}
