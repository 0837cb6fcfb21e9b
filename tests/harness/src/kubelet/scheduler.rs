//! Which node a pod goes to. Resources, other pods, and taints that a test sets play no part.

use k8s_openapi::api::core::v1::{
    Node, NodeSelector, NodeSelectorRequirement, PersistentVolume, PersistentVolumeClaim, Pod, PodSpec,
};
use kube::{Api, Client, ResourceExt, api::ListParams};

use super::NOT_READY;

/// A node's name, or why there is none.
pub async fn choose_node(client: &Client, pod: &Pod, spec: &PodSpec) -> kube::Result<Result<String, String>> {
    let mut nodes = Api::<Node>::all(client.clone()).list(&ListParams::default()).await?.items;
    let total = nodes.len();
    let no_fit = |why: &str| Ok(Err(format!("0/{total} nodes are available: {why}.")));

    // The pods of a DaemonSet tolerate a cordon.
    if !tolerates(spec, "node.kubernetes.io/unschedulable") {
        nodes.retain(|node| node.spec.as_ref().is_none_or(|spec| spec.unschedulable != Some(true)));
    }
    if nodes.is_empty() {
        return no_fit(&format!("{total} node(s) were unschedulable"));
    }
    nodes.retain(|node| !has_taint(node, NOT_READY));
    if nodes.is_empty() {
        return no_fit(&format!("{total} node(s) had untolerated taint {{{NOT_READY}: }}"));
    }
    let affinity = spec.affinity.as_ref().and_then(|affinity| affinity.node_affinity.as_ref());
    let affinity = affinity.and_then(|affinity| affinity.required_during_scheduling_ignored_during_execution.as_ref());
    nodes.retain(|node| {
        spec.node_selector.iter().flatten().all(|(label, value)| node.labels().get(label) == Some(value))
            && affinity.is_none_or(|selector| selects(selector, node))
    });
    if nodes.is_empty() {
        return no_fit(&format!("{total} node(s) didn't match Pod's node affinity/selector"));
    }

    let claims = Api::<PersistentVolumeClaim>::namespaced(client.clone(), &pod.namespace().unwrap_or_default());
    for volume in spec.volumes.iter().flatten() {
        let Some(source) = &volume.persistent_volume_claim else { continue };
        let Some(claim) = claims.get_opt(&source.claim_name).await? else {
            return no_fit(&format!("persistentvolumeclaim {:?} not found", source.claim_name));
        };
        if claim.metadata.deletion_timestamp.is_some() {
            return no_fit(&format!("persistentvolumeclaim {:?} is being deleted", source.claim_name));
        }
        let bound = claim.status.is_some_and(|status| status.phase.as_deref() == Some("Bound"));
        let Some(name) = claim.spec.and_then(|spec| spec.volume_name).filter(|_| bound) else {
            return no_fit("pod has unbound immediate PersistentVolumeClaims");
        };
        let volume = Api::<PersistentVolume>::all(client.clone()).get(&name).await?;
        if let Some(selector) = volume.spec.and_then(|spec| spec.node_affinity?.required) {
            nodes.retain(|node| selects(&selector, node));
        }
    }
    match nodes.first() {
        Some(node) => Ok(Ok(node.name_any())),
        None => no_fit(&format!("{total} node(s) didn't match PersistentVolume's node affinity")),
    }
}

fn tolerates(spec: &PodSpec, taint: &str) -> bool {
    spec.tolerations.iter().flatten().any(|toleration| toleration.key.as_deref() == Some(taint))
}

fn has_taint(node: &Node, key: &str) -> bool {
    let taints = node.spec.as_ref().and_then(|spec| spec.taints.as_ref());
    taints.into_iter().flatten().any(|taint| taint.key == key)
}

fn selects(selector: &NodeSelector, node: &Node) -> bool {
    selector.node_selector_terms.iter().any(|term| {
        // The only field that a term may name is `metadata.name`.
        term.match_fields.iter().flatten().all(|rule| allows(rule, node.metadata.name.as_ref()))
            && term.match_expressions.iter().flatten().all(|rule| allows(rule, node.labels().get(&rule.key)))
    })
}

fn allows(rule: &NodeSelectorRequirement, value: Option<&String>) -> bool {
    let values = rule.values.as_deref().unwrap_or_default();
    let number = |text: Option<&String>| text?.parse::<i64>().ok();
    let numbers = number(value).zip(number(values.first()));
    match rule.operator.as_str() {
        "In" => value.is_some_and(|value| values.contains(value)),
        "NotIn" => value.is_none_or(|value| !values.contains(value)),
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => numbers.is_some_and(|(value, bound)| value > bound),
        "Lt" => numbers.is_some_and(|(value, bound)| value < bound),
        _ => false,
    }
}
