//! The health of a DaemonSet. Nodes that are not Ready do not keep it from being Ready.

use super::{Pods, old_pods, rolling};
use crate::{
    CachedObject, Kind, Observed,
    api::{Health, Reason},
    observed::Pod,
    wording::{count, some_of},
    workload::WorkloadStatus,
};

pub(super) fn health(set: &WorkloadStatus, pods: &Pods, observed: &dyn Observed) -> Health {
    let down_node = |pod: &Pod| {
        let node = pod.ours.as_ref()?.node.clone()?;
        matches!(observed.get(&Kind::Node.named(&node)), Some(CachedObject::Node { ready: false, .. })).then_some(node)
    };
    let mut down: Vec<String> = pods.iter().filter_map(|(_, pod)| down_node(pod)).collect();
    down.sort();
    down.dedup();
    let working: Vec<_> = pods.iter().filter(|(_, pod)| down_node(pod).is_none()).cloned().collect();

    let is_updated = |pod: &Pod| {
        set.updated + set.may_stay_old >= set.wanted
            || pod.labels.get("pod-template-generation") == set.template_generation.as_deref()
    };
    let covers_its_nodes = working.len() + down.len() >= set.wanted.unsigned_abs() as usize;
    let is_rolled_out = working.iter().all(|(_, pod)| pod.ready && !pod.terminating && is_updated(pod));
    let mut remarks = Vec::new();
    if !down.is_empty() {
        remarks.push(format!("{} not Ready: {}", count(down.len(), "node"), some_of(&down, ", ")));
    }
    if !set.current || !covers_its_nodes || !is_rolled_out {
        // Kubernetes counts a pod on a node that is not Ready as unavailable, so that node may be blocking the rollout.
        let mut health = rolling(set, &working);
        remarks.insert(0, health.message);
        health.message = remarks.join("; ");
        return health;
    }
    remarks.extend(old_pods(set));
    if working.is_empty() {
        remarks.insert(0, "it selects no node that is Ready".to_owned());
        return Reason::NoNodes.ready(remarks.join("; "));
    }
    remarks.insert(0, format!("{} ready", count(working.len(), "pod")));
    Reason::Available.ready(remarks.join("; "))
}
