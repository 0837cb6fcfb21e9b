//! Whether any node could run the pods. Nodes come and go, so this only ever warns, and it tells nothing about them
//! but the fact.

use std::collections::BTreeSet;

use k8s_openapi::{
    api::core::v1::{NodeSelectorRequirement, NodeSelectorTerm, PodAffinityTerm, Taint, Toleration},
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};

use super::{
    ClusterKind, Code, Planned,
    cluster::{Detail, Node},
    finding::{Findings, Place},
    namespace::Namespace,
    pod::{Pod, items},
    quota::{largest, needs_an_extra_pod, of_pod},
};
use crate::{
    Kind, Path,
    api::Strings,
    labels,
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
/// Taints that begin so last only while a node starts, ails or is drained.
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

/// Whether the pod asks for a pool that has no node now, and that may get one for it: by a cloud's label for pools, or
/// by a label that it also tolerates as a taint.
fn asks_for_a_pool(pod: &Pod<'_>, nodes: &[(&str, &Node)]) -> bool {
    let tolerations = pod.spec.tolerations.as_deref().unwrap_or_default();
    let selected = pod.spec.node_selector.iter().flatten().map(|(key, value)| (key, Some(value)));
    let required = required_terms(pod).iter().flat_map(|term| term.match_expressions.iter().flatten());
    let mut wanted = selected.chain(required.map(|rule| (&rule.key, rule.values.iter().flatten().next())));
    let is_pool = wanted.any(|(key, value)| {
        let is_tolerated =
            |own: &Toleration| own.key.as_ref() == Some(key) || (value.is_some() && own.value.as_ref() == value);
        POOL_LABELS.iter().any(|start| key.starts_with(start)) || tolerations.iter().any(is_tolerated)
    });
    is_pool && !nodes.iter().any(|(name, node)| has_selected_labels(pod, node) && has_affinity(pod, name, node))
}

/// A selector that is one slip away from a label that nodes have is wrong whatever an autoscaler adds.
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

fn meets(operator: &str, values: Option<&Vec<String>>, value: Option<&str>) -> bool {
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

/// The required terms of `podAffinity` or `podAntiAffinity`.
fn pod_terms<'a>(pod: &Pod<'a>, field: &str) -> Vec<(Path, &'a PodAffinityTerm)> {
    let Some(affinity) = &pod.spec.affinity else { return Vec::new() };
    let terms = match field {
        "podAffinity" => {
            affinity.pod_affinity.as_ref().map(|own| &own.required_during_scheduling_ignored_during_execution)
        }
        _ => affinity.pod_anti_affinity.as_ref().map(|own| &own.required_during_scheduling_ignored_during_execution),
    };
    let at = Path::new("affinity").field(field);
    items(&at, "requiredDuringSchedulingIgnoredDuringExecution", terms.and_then(Option::as_ref)).collect()
}

/// The labels without which a node gets none of the pods.
fn required_topology_keys<'a>(pod: &Pod<'a>) -> Vec<(Path, &'a str)> {
    let spreads = items(&Path::default(), "topologySpreadConstraints", pod.spec.topology_spread_constraints.as_ref());
    let spreads = spreads.filter(|(_, spread)| spread.when_unsatisfiable == "DoNotSchedule");
    let spreads = spreads.map(|(at, spread)| (at, &spread.topology_key));
    let affinities = pod_terms(pod, "podAffinity").into_iter().map(|(at, term)| (at, &term.topology_key));
    spreads.chain(affinities).map(|(at, key)| (at.field("topologyKey"), key.as_str())).collect()
}

fn selects(selector: Option<&LabelSelector>, labels: &Strings) -> bool {
    let Some(selector) = selector else { return false };
    let mut rules = selector.match_expressions.iter().flatten();
    selector.match_labels.iter().flatten().all(|(key, value)| labels.get(key) == Some(value))
        && rules.all(|rule| meets(&rule.operator, rule.values.as_ref(), labels.get(&rule.key).map(String::as_str)))
}

/// Pods that keep away from each other need a node, or a zone, each.
fn check_spreading(
    planned: Planned<'_>,
    pod: &Pod<'_>,
    pod_labels: &Strings,
    nodes: &[(&str, &Node)],
    findings: &mut Findings,
) {
    let mut limits = Vec::new();
    let mut ports = pod.containers().flat_map(|(_, container)| container.ports.iter().flatten());
    if ports.any(|port| pod.is_on_host_network() || port.host_port > Some(0)) {
        limits.push(("its host port allows one pod on each node".to_owned(), nodes.len(), true));
    }
    for (at, term) in pod_terms(pod, "podAntiAffinity") {
        let key = &term.topology_key;
        let domains: BTreeSet<_> = nodes.iter().map(|(_, node)| node.labels.get(key)).collect();
        if domains.iter().all(Option::is_none) {
            let message =
                format!("no node has the label {}, so this keeps no pods apart; use one like {HOSTNAME}", quoted(key));
            findings.add(Code::NoNode, at.field("topologyKey"), message);
        } else if selects(term.label_selector.as_ref(), pod_labels) && !domains.contains(&None) {
            let rule = format!("its required anti-affinity allows one pod for each {key}");
            limits.push((rule, domains.len(), term.match_label_keys.is_none()));
        }
    }
    let pods = usize::try_from(planned.pods()).unwrap_or_default();
    for (rule, room, counts_old_pods) in limits {
        let message = if pods > room {
            format!("{rule}, and there are too few for {pods} pods; lower it, or add nodes")
        } else if pods == room && counts_old_pods && needs_an_extra_pod(planned) {
            format!(
                "{rule}, so a rollout finds no room for a new pod, and stalls; set maxUnavailable: 1 in the Template's strategy"
            )
        } else {
            continue;
        };
        findings.add(Code::TooFewNodes, Place::component("spec.replicas"), message);
    }
}

/// A selector that was copied from a plain Deployment names labels that these pods do not have.
fn check_selectors(planned: Planned<'_>, pod: &Pod<'_>, pod_labels: &Strings, findings: &mut Findings) {
    let name = &*planned.resolved.id.name;
    let fix = format!("select {}: {name}, or add the labels in runtime.labels", labels::COMPONENT);
    // A Component's category is added to its pods later.
    let misses = |selector: Option<&LabelSelector>| {
        !selects(selector, pod_labels) && !format!("{selector:?}").contains(labels::CATEGORY)
    };
    for (at, spread) in
        items(&Path::default(), "topologySpreadConstraints", pod.spec.topology_spread_constraints.as_ref())
    {
        if misses(spread.label_selector.as_ref()) {
            findings.add(
                Code::SelectorMismatch,
                at.field("labelSelector"),
                format!("does not select these pods, so it spreads nothing; {fix}"),
            );
        }
    }
    for (at, term) in pod_terms(pod, "podAntiAffinity") {
        let mut values = term.label_selector.iter().flat_map(|selector| selector.match_labels.iter().flatten());
        if values.any(|(_, value)| value == name) && misses(term.label_selector.as_ref()) {
            findings.add(
                Code::SelectorMismatch,
                at.field("labelSelector"),
                format!("does not select these pods, so it keeps none apart; {fix}"),
            );
        }
    }
    for (at, term) in pod_terms(pod, "podAffinity") {
        let Some(wanted) = term.label_selector.as_ref().and_then(|selector| selector.match_labels.as_ref()) else {
            continue;
        };
        let is_elsewhere = term.namespaces.is_some() || term.namespace_selector.is_some();
        let names_a_component = wanted.values().any(|value| planned.resolved.sibling(value).is_some());
        let is_met =
            || !planned.resolved.observed.select(&planned.resolved.id.namespace, &wanted.clone().into()).is_empty();
        if !is_elsewhere && !names_a_component && misses(term.label_selector.as_ref()) && !is_met() {
            let message = "no pod in the namespace has these labels yet, so the pods stay Pending; correct them, or start that pod";
            findings.add(Code::NoNode, at.field("labelSelector"), message);
        }
    }
}
