//! The rules that keep pods apart or together: affinity between pods, spread constraints and host ports.

use std::collections::BTreeSet;

use k8s_openapi::{api::core::v1::PodAffinityTerm, apimachinery::pkg::apis::meta::v1::LabelSelector};

use super::{
    Code, Planned,
    cluster_object::Node,
    finding::{Findings, Place},
    nodes::meets,
    pod::{Pod, items},
    quota::needs_an_extra_pod,
};
use crate::{Path, api::Strings, labels, observed::HOSTNAME, wording::quoted};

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
pub(super) fn required_topology_keys<'a>(pod: &Pod<'a>) -> Vec<(Path, &'a str)> {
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

/// Checks that there are enough nodes or zones for pods with anti-affinity, which need one each.
pub(super) fn check_spreading(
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
pub(super) fn check_selectors(planned: Planned<'_>, pod: &Pod<'_>, pod_labels: &Strings, findings: &mut Findings) {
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
