//! Who decides how many pods run: a budget that blocks every drain, and an autoscaler that cannot do its work.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::{
    ClusterKind, Code, Planned,
    cluster_object::Detail,
    finding::{Findings, Place},
    namespace::Namespace,
    pod::{Pod, amount_path, amounts},
};
use crate::{Kind, api::Runtime};

const BLOCKS: &str = "so no pod may ever be evicted, and every drain of its node hangs";

/// Returns how many of `pods` a number or percentage stands for. Kubernetes rounds a budget's percentages up.
fn count(share: &IntOrString, pods: i64) -> i64 {
    match share {
        IntOrString::Int(count) => (*count).into(),
        IntOrString::String(percent) => (percent.trim_end_matches('%').parse::<i64>().unwrap_or(0) * pods + 99) / 100,
    }
}

/// Finds the budgets that block a drain however many pods there are.
pub(super) fn check_template(runtime: &Runtime, findings: &mut Findings) {
    let Some(budget) = &runtime.disruption_budget else { return };
    if budget.max_unavailable.as_ref().is_some_and(|most| count(most, 1) == 0) {
        let at = Place::template("spec.runtime.disruptionBudget.maxUnavailable");
        findings.add(Code::BudgetBlocksDrain, at, format!("is 0, {BLOCKS}; use 1"));
    }
    if budget.min_available == Some(IntOrString::String("100%".to_owned())) {
        let at = Place::template("spec.runtime.disruptionBudget.minAvailable");
        findings.add(Code::BudgetBlocksDrain, at, format!("is 100%, {BLOCKS}; use maxUnavailable: 1"));
    }
}

pub(super) fn check(planned: Planned<'_>, pod: &Pod<'_>, namespace: &Namespace<'_>, findings: &mut Findings) {
    let resolved = planned.resolved;
    let Some(runtime) = resolved.template.as_ref().and_then(|compiled| compiled.template.spec.runtime.as_ref()) else {
        return;
    };
    if !pod.kind.has_replicas() {
        return;
    }
    let mut pods = i64::from(planned.pods());
    for object in namespace.list(ClusterKind::HorizontalPodAutoscaler) {
        let Detail::Autoscaler(autoscaler) = &object.detail else { continue };
        let scales_workload = autoscaler.target_kind == pod.kind.name();
        if autoscaler.target_name != *resolved.id.name
            || !(scales_workload || autoscaler.target_kind == Kind::Component.name())
        {
            continue;
        }
        let name = &object.name;
        match resolved.component.spec.replicas {
            None => pods = pods.max(autoscaler.min_replicas),
            // An autoscaler does not scale a workload that has zero replicas.
            Some(1..) if scales_workload => {
                let message = format!(
                    "HorizontalPodAutoscaler {name:?} sets the replicas too, and the two would fight; remove this"
                );
                findings.add(Code::ReplicasAutoscaled, Place::component("spec.replicas"), message);
            }
            Some(_) => {}
        }
        for resource in &autoscaler.utilization_of {
            let has_it =
                |container| ["requests", "limits"].iter().any(|field| amounts(container, field).contains_key(resource));
            if let Some((at, _)) = pod.running_containers().find(|(_, container)| !has_it(container))
                && pod.spec.resources.is_none()
                && namespace.list(ClusterKind::LimitRange).is_empty()
            {
                let message = format!(
                    "HorizontalPodAutoscaler {name:?} compares the use of {resource} with the request, and cannot scale without one; set it"
                );
                findings.add(Code::AutoscalerNeedsRequests, amount_path(&at, "requests", resource), message);
            }
        }
    }

    let known = findings.0.len();
    check_template(runtime, findings);
    if let Some(least) = runtime.disruption_budget.as_ref().and_then(|budget| budget.min_available.as_ref())
        && findings.0.len() == known
        && pods > 0
        && count(least, pods) >= pods
    {
        let message = format!(
            "the Template's disruptionBudget needs {} of its {pods} pods available, {BLOCKS}; run more, or have the Template use maxUnavailable: 1",
            count(least, pods)
        );
        findings.add(Code::BudgetBlocksDrain, Place::component("spec.replicas"), message);
    }
}
