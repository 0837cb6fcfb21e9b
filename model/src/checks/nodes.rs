//! Whether any node could run the pods. Nodes come and go, so these checks only warn, and their messages reveal no
//! details of the nodes.

use k8s_openapi::api::core::v1::{NodeSelectorRequirement, NodeSelectorTerm, Taint, Toleration};

use super::{
    ClusterKind, Code, Planned,
    cluster_object::{Detail, Node},
    finding::Findings,
    namespace::Namespace,
    pod::Pod,
    quota::{largest, of_pod},
    spreading::{check_selectors, check_spreading, required_topology_keys},
};
use crate::{
    Kind, Path,
    api::Strings,
    observed::HOSTNAME,
    quantity::Amount,
    wording::{nearest, quoted},
};

/// The labels by which clouds name a pool of nodes, which may be scaled to zero.
const POOL_LABELS: [&str; 7] = [
    "cloud.google.com/",
    "eks.amazonaws.com/",
    "karpenter.",
    "kubernetes.azure.com/",
    "agentpool",
    "alpha.eksctl.io/",
    "doks.digitalocean.com/",
];
/// The prefixes of taints that last only while a node is starting, unhealthy or being drained.
const PASSING_TAINTS: [&str; 5] =
    ["node.kubernetes.io/", "node.cloudprovider.", "node.cilium.io/", "ToBeDeleted", "karpenter.sh/"];

pub(super) fn check(
    planned: Planned<'_>,
    pod: &Pod<'_>,
    pod_labels: &Strings,
    namespace: &Namespace<'_>,
    findings: &mut Findings,
) {
    check_selectors(planned, pod, pod_labels, findings);
    let scheduler = pod.spec.scheduler_name.as_deref().unwrap_or("default-scheduler");
    if scheduler != "default-scheduler" {
        if scheduler == "default"
            || scheduler == "kube-scheduler"
            || nearest(scheduler, ["default-scheduler"]).is_some()
        {
            let message = format!(
                "no pod is scheduled unless a scheduler is called {}; did you mean \"default-scheduler\"?",
                quoted(scheduler)
            );
            findings.add(Code::NoNode, Path::new("schedulerName"), message);
        }
        return;
    }
    let objects = namespace.list(ClusterKind::Node);
    let mut nodes: Vec<(&str, &Node)> = Vec::new();
    for object in &objects {
        if let Detail::Node(node) = &object.detail {
            nodes.push((&object.name, node));
        }
    }
    if nodes.is_empty() || planned.pods() == 0 {
        return;
    }
    let cluster_autoscaler = Kind::ConfigMap.id("kube-system", "cluster-autoscaler-status");
    let is_autoscaled = || {
        planned.resolved.observed.get(&cluster_autoscaler).is_some()
            || nodes.iter().any(|(_, node)| node.labels.contains_key("karpenter.sh/nodepool"))
    };
    if let Some((at, message)) = misspelt_label(pod, &nodes) {
        findings.add(Code::NoNode, at, message);
        return;
    }
    let mut unfit = Findings::default();
    let fitting = fitting_nodes(pod, nodes.clone(), &mut unfit);
    if !fitting.is_empty() && pod.kind.has_replicas() {
        check_spreading(planned, pod, pod_labels, &fitting, &mut unfit);
    }
    if !unfit.0.is_empty() && !asks_for_a_pool(pod, &nodes) && !is_autoscaled() {
        findings.0.extend(unfit.0);
    }
}

/// Whether the pod asks for a pool that has no node now, and that may get one for it. The signs are a cloud's label for
/// pools, and a toleration for a taint that no node has, since dedicated pools are tainted.
fn asks_for_a_pool(pod: &Pod<'_>, nodes: &[(&str, &Node)]) -> bool {
    let is_unused = |toleration: &&Toleration| {
        let is_built_in =
            toleration.key.as_ref().is_none_or(|key| key.starts_with("node.") || key.starts_with("node-role."));
        !is_built_in && nodes.iter().flat_map(|(_, node)| &node.taints).all(|taint| !tolerates(toleration, taint))
    };
    let unused: Vec<&Toleration> = pod.spec.tolerations.iter().flatten().filter(is_unused).collect();
    let requests = of_pod(pod.spec, &[]).requests;
    if unused.iter().any(|toleration| toleration.key.as_ref().is_some_and(|key| requests.contains_key(key))) {
        return true;
    }
    let required = required_terms(pod).iter().flat_map(|term| term.match_expressions.iter().flatten());
    let mut keys = pod.spec.node_selector.iter().flatten().map(|(key, _)| key).chain(required.map(|rule| &rule.key));
    let names_a_pool = keys.any(|key| POOL_LABELS.iter().any(|start| key.starts_with(start)));
    let is_empty = !nodes.iter().any(|(name, node)| has_selected_labels(pod, node) && has_affinity(pod, name, node));
    is_empty && (names_a_pool || !unused.is_empty())
}

/// Finds a `nodeSelector` entry that is a typo for a label that nodes have. No node that an autoscaler adds would match
/// it.
fn misspelt_label(pod: &Pod<'_>, nodes: &[(&str, &Node)]) -> Option<(Path, String)> {
    let is_slip = |typed: &str, known: &str| {
        let letters = |text: &str| text.replace(char::is_numeric, "");
        let is_swap = strsim::osa_distance(typed, known) == 1 && strsim::hamming(typed, known) != Ok(1);
        letters(typed) != letters(known) && (typed.eq_ignore_ascii_case(known) || (is_swap && known.len() > 3))
    };
    for (key, value) in pod.spec.node_selector.iter().flatten() {
        let labels = || nodes.iter().flat_map(|(_, node)| &node.labels);
        let is_near = |(known, has): (&String, &String)| {
            if known == key { is_slip(value, has) } else { has == value && is_slip(key, known) }
        };
        if nodes.iter().all(|(_, node)| node.labels.get(key) != Some(value)) && labels().any(is_near) {
            return Some((
                Path::new("nodeSelector").field(key),
                format!("no node has the label {key}={value}; check its spelling"),
            ));
        }
    }
    None
}

/// Narrows the nodes down as the scheduler does, and reports the step that leaves none.
fn fitting_nodes<'a>(
    pod: &Pod<'_>,
    mut nodes: Vec<(&'a str, &'a Node)>,
    findings: &mut Findings,
) -> Vec<(&'a str, &'a Node)> {
    let mut narrow = |fits: &dyn Fn(&str, &Node) -> bool, code, fault: &dyn Fn() -> (Path, String)| {
        let had_some = !nodes.is_empty();
        nodes.retain(|(name, node)| fits(name, node));
        if had_some && nodes.is_empty() {
            let (at, message) = fault();
            findings.add(code, at, message);
        }
    };
    let node_name = pod.spec.node_name.as_deref().unwrap_or_default();
    narrow(&|name, _| node_name.is_empty() || name == node_name, Code::NoNode, &|| {
        (Path::new("nodeName"), format!("no node is called {}; correct it, or remove it", quoted(node_name)))
    });
    narrow(&|_, node| has_selected_labels(pod, node), Code::NoNode, &|| {
        let labels: Vec<String> =
            pod.spec.node_selector.iter().flatten().map(|(key, value)| format!("{key}={value}")).collect();
        (
            Path::new("nodeSelector"),
            format!("no node has {}, so the pods stay Pending; correct it, or label a node", labels.join(" and ")),
        )
    });
    narrow(&|name, node| has_affinity(pod, name, node), Code::NoNode, &|| {
        let message =
            "no node meets the required node affinity, so the pods stay Pending; correct it, or make it preferred";
        (Path::new("affinity.nodeAffinity"), message.to_owned())
    });
    // A RuntimeClass may add tolerations, and so does the API server for extended resources.
    let requests = of_pod(pod.spec, &[]).requests;
    let is_tolerated = |taint: &Taint| {
        let own = pod.spec.tolerations.iter().flatten().any(|toleration| tolerates(toleration, taint));
        let is_harmless =
            taint.effect == "PreferNoSchedule" || PASSING_TAINTS.iter().any(|start| taint.key.starts_with(start));
        own || is_harmless || pod.spec.runtime_class_name.is_some() || !node_name.is_empty()
    };
    narrow(&|_, node| node.taints.iter().all(is_tolerated), Code::NoNode, &|| {
        let message =
            "each node that the pods could run on has a taint that they do not tolerate; add a toleration for it";
        (Path::new("tolerations"), message.to_owned())
    });
    for (at, key) in required_topology_keys(pod) {
        narrow(&|_, node| node.labels.contains_key(key), Code::NoNode, &|| {
            (
                at.clone(),
                format!("no node that the pods could run on has the label {}; use one like {HOSTNAME}", quoted(key)),
            )
        });
    }
    for (resource, request) in &requests {
        // A node that has not reported its size yet may fit anything.
        let has_room = |node: &Node| {
            node.allocatable.is_empty() || node.allocatable.get(resource).unwrap_or(&Amount::ZERO) >= request
        };
        narrow(&|_, node| has_room(node), Code::NodeTooSmall, &|| {
            let message = format!(
                "no node that the pods could run on has {} of {resource}; ask for less",
                request.show(resource)
            );
            (largest(pod.spec, "requests", resource), message)
        });
    }
    nodes
}

fn has_selected_labels(pod: &Pod<'_>, node: &Node) -> bool {
    pod.spec.node_selector.iter().flatten().all(|(key, value)| node.labels.get(key) == Some(value))
}

fn required_terms<'a>(pod: &Pod<'a>) -> &'a [NodeSelectorTerm] {
    let affinity = pod.spec.affinity.as_ref().and_then(|affinity| affinity.node_affinity.as_ref());
    let required = affinity.and_then(|affinity| affinity.required_during_scheduling_ignored_during_execution.as_ref());
    required.map_or(&[], |selector| &selector.node_selector_terms)
}

fn has_affinity(pod: &Pod<'_>, name: &str, node: &Node) -> bool {
    let holds =
        |rule: &NodeSelectorRequirement, value: Option<&str>| meets(&rule.operator, rule.values.as_ref(), value);
    let matches = |term: &NodeSelectorTerm| {
        term.match_expressions.iter().flatten().all(|rule| holds(rule, node.labels.get(&rule.key).map(String::as_str)))
            && term.match_fields.iter().flatten().all(|rule| holds(rule, Some(name)))
    };
    let terms = required_terms(pod);
    terms.is_empty() || terms.iter().any(matches)
}

pub(super) fn meets(operator: &str, values: Option<&Vec<String>>, value: Option<&str>) -> bool {
    let is_listed = values.into_iter().flatten().any(|listed| Some(listed.as_str()) == value);
    let bound = values.and_then(|values| values.first()?.parse::<i64>().ok());
    let numbers = value.and_then(|value| value.parse::<i64>().ok()).zip(bound);
    match operator {
        "In" => is_listed,
        "NotIn" => !is_listed,
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => numbers.is_some_and(|(number, bound)| number > bound),
        "Lt" => numbers.is_some_and(|(number, bound)| number < bound),
        _ => true,
    }
}

fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    let is_any_or = |own: &Option<String>, wanted: &str| own.as_ref().is_none_or(|own| own.is_empty() || own == wanted);
    let compares = matches!(toleration.operator.as_deref(), None | Some("" | "Equal"));
    let has_value = toleration.value.as_deref().unwrap_or_default() == taint.value.as_deref().unwrap_or_default();
    is_any_or(&toleration.key, &taint.key) && is_any_or(&toleration.effect, &taint.effect) && (!compares || has_value)
}
