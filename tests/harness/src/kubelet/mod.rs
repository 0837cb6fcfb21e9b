//! The one part of the cluster that is played: kubelet, scheduler and storage driver. No container runs.

mod jobs;
mod needs;
mod pods;
mod scheduler;
mod status;
mod storage;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1::{Node, Pod, Taint};
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
};
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::watch;

use crate::{
    cluster::Cluster,
    wait::{Task, block_on},
};

const NOT_READY: &str = "node.kubernetes.io/not-ready";

/// Binds pods to nodes, makes them Ready and finishes their deletion.
///
/// | A pod with | is |
/// |---|---|
/// | `never-pulls` in an image | waiting in `ImagePullBackOff` |
/// | `crash-loops` in an image | waiting in `CrashLoopBackOff` |
/// | `never-ready` in an image | running, but not Ready |
/// | `completes` in an image | `Succeeded` |
/// | a node selector or affinity that no node fits, or an unbound claim | `Unschedulable` until that changes |
/// | a missing ConfigMap, Secret or key | `ContainerCreating` or `CreateContainerConfigError` until it is there |
/// | a `schedulerName` of its own | left alone |
///
/// The pod of a Job exits with 0 at once, unless the image, command, args or an env value of its first container has
/// `fails` (it exits with 3) or `keeps-running` (it runs until [`finish`](Self::finish)).
///
/// Claims of the classes `standard` (the default, expandable) and `fixed` get volumes.
///
/// Where a method takes `pods`, that is a pod's name, `label=value`, or `""` for the whole namespace. It also holds
/// for pods that come later, and the latest call wins.
pub struct Kubelet {
    _tasks: [Task; 2],
    cluster: Cluster,
    stage: Arc<Stage>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PodStep {
    Started,
    /// Its deletion was asked for.
    Terminating,
    /// Its containers are gone, though a finalizer may keep the object.
    Ended,
}

#[derive(Clone, Debug)]
pub struct PodEvent {
    pub step: PodStep,
    pub pod: String,
    /// Its label `stackgate.dev/component`, if any.
    pub component: String,
    pub labels: BTreeMap<String, String>,
    pub at: Instant,
    uid: String,
}

/// What tests and the pods' tasks share.
#[derive(Default)]
struct Stage {
    directions: watch::Sender<Directions>,
    history: Mutex<BTreeMap<String, Vec<PodEvent>>>,
}

#[derive(Default)]
struct Directions {
    ready: Vec<(Selection, bool)>,
    termination: Vec<(Selection, Duration)>,
    finish: Vec<(Selection, Option<i32>)>,
    unready_nodes: BTreeSet<String>,
}

struct Selection {
    namespace: String,
    pods: String,
}

impl Kubelet {
    /// The node that every cluster starts with.
    pub const NODE: &str = "node-1";

    pub(crate) fn start(cluster: &Cluster) -> Self {
        let stage = Arc::<Stage>::default();
        storage::create_classes(cluster);
        let tasks =
            [Task::spawn(pods::run(cluster.client(), stage.clone())), Task::spawn(storage::run(cluster.client()))];
        let kubelet = Self { _tasks: tasks, cluster: cluster.clone(), stage };
        kubelet.add_node(Self::NODE, &[]);
        kubelet
    }

    /// Adds a node. A pod goes to the first by name that fits it, is Ready and is not cordoned.
    pub fn add_node(&self, name: &str, labels: &[(&str, &str)]) {
        let standard = [("kubernetes.io/hostname", name), ("kubernetes.io/os", "linux")];
        let labels: BTreeMap<_, _> = standard.iter().chain(labels).copied().collect();
        self.cluster.create(&json!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": name, "labels": labels},
        }));
        self.set_node_ready(name, true);
    }

    /// Takes a node down, or brings it back. While it is down its pods are not Ready, and neither start nor end.
    pub fn set_node_ready(&self, name: &str, ready: bool) {
        self.stage.directions.send_modify(|all| {
            if ready {
                all.unready_nodes.remove(name);
            } else {
                all.unready_nodes.insert(name.to_owned());
            }
        });

        let (status, reason) = if ready { ("True", "KubeletReady") } else { ("False", "KubeletNotReady") };
        let patch = json!({"status": {"conditions": [{"type": "Ready", "status": status, "reason": reason}]}});
        let nodes = Api::<Node>::all(self.cluster.client());
        block_on(nodes.patch_status(name, &PatchParams::default(), &Patch::Strategic(patch)))
            .expect("set the node's Ready condition");

        // The node lifecycle controller, which does not run here, would keep this taint in step with the condition.
        let mut taints = self.cluster.get_as::<Node>(name).spec.and_then(|spec| spec.taints).unwrap_or_default();
        taints.retain(|taint| taint.key != NOT_READY);
        if !ready {
            taints.push(Taint { key: NOT_READY.to_owned(), effect: "NoSchedule".to_owned(), ..Taint::default() });
        }
        self.cluster.patch(&format!("node/{name}"), &json!({"spec": {"taints": taints}}));
    }

    /// Makes the Jobs' pods that are marked `keeps-running` exit with this code.
    pub fn finish(&self, namespace: impl Display, pods: &str, exit_code: i32) {
        self.stage.directions.send_modify(|all| all.finish.push((Selection::new(namespace, pods), Some(exit_code))));
    }

    /// Takes back [`finish`](Self::finish) for the pods that have not ended yet.
    pub fn keep_running(&self, namespace: impl Display, pods: &str) {
        self.stage.directions.send_modify(|all| all.finish.push((Selection::new(namespace, pods), None)));
    }

    /// Makes running pods pass or fail their readiness probe.
    pub fn set_ready(&self, namespace: impl Display, pods: &str, ready: bool) {
        self.stage.directions.send_modify(|all| all.ready.push((Selection::new(namespace, pods), ready)));
    }

    /// Makes pods take this long to end.
    pub fn delay_termination(&self, namespace: impl Display, pods: &str, delay: Duration) {
        self.stage.directions.send_modify(|all| all.termination.push((Selection::new(namespace, pods), delay)));
    }

    /// Keeps terminating pods from ending.
    pub fn hold_termination(&self, namespace: impl Display, pods: &str) {
        self.delay_termination(namespace, pods, Duration::MAX);
    }

    pub fn release_termination(&self, namespace: impl Display, pods: &str) {
        self.delay_termination(namespace, pods, Duration::ZERO);
    }

    /// What happened to the pods that started in a namespace, in order.
    pub fn history(&self, namespace: impl Display) -> Vec<PodEvent> {
        self.stage.history.lock().get(&namespace.to_string()).cloned().unwrap_or_default()
    }

    /// The Component of each pod that took this step, in order.
    pub fn order(&self, namespace: impl Display, step: PodStep) -> Vec<String> {
        self.history(namespace).into_iter().filter(|event| event.step == step).map(|event| event.component).collect()
    }
}

impl Stage {
    /// Records a step once, and later steps only for a pod that started.
    fn record(&self, pod: &Pod, step: PodStep) {
        let uid = pod.uid().unwrap_or_default();
        let mut history = self.history.lock();
        let events = history.entry(pod.namespace().unwrap_or_default()).or_default();
        let has = |step| events.iter().any(|event| event.step == step && event.uid == uid);
        if !has(step) && (step == PodStep::Started || has(PodStep::Started)) {
            let component = pod.labels().get("stackgate.dev/component").cloned().unwrap_or_default();
            let labels = pod.labels().clone();
            events.push(PodEvent { step, pod: pod.name_any(), component, labels, at: Instant::now(), uid });
        }
    }

    fn is_ready(&self, pod: &Pod) -> bool {
        latest(&self.directions.borrow().ready, pod).unwrap_or(true)
    }

    fn is_node_ready(&self, node: &str) -> bool {
        !self.directions.borrow().unready_nodes.contains(node)
    }

    fn finish(&self, pod: &Pod) -> Option<i32> {
        latest(&self.directions.borrow().finish, pod).flatten()
    }

    fn termination_delay(&self, pod: &Pod) -> Duration {
        latest(&self.directions.borrow().termination, pod).unwrap_or_default()
    }
}

fn latest<T: Copy>(directions: &[(Selection, T)], pod: &Pod) -> Option<T> {
    directions.iter().rev().find(|(selection, _)| selection.matches(pod)).map(|(_, direction)| *direction)
}

impl Selection {
    fn new(namespace: impl Display, pods: &str) -> Self {
        Self { namespace: namespace.to_string(), pods: pods.to_owned() }
    }

    fn matches(&self, pod: &Pod) -> bool {
        pod.metadata.namespace.as_ref() == Some(&self.namespace)
            && match self.pods.split_once('=') {
                Some((label, value)) => pod.labels().get(label).is_some_and(|found| found == value),
                None => self.pods.is_empty() || self.pods == pod.name_any(),
            }
    }
}
