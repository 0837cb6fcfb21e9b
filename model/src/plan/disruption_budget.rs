//! `runtime.disruptionBudget`: the PodDisruptionBudget.

use k8s_openapi::{
    api::policy::v1::{PodDisruptionBudget, PodDisruptionBudgetSpec},
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};

use super::{Child, Inputs, Object};

pub(super) fn child(inputs: &Inputs<'_>) -> Option<Child> {
    let budget = inputs.runtime.disruption_budget.as_ref()?;
    let spec = PodDisruptionBudgetSpec {
        selector: Some(LabelSelector { match_labels: Some(inputs.selector()), match_expressions: None }),
        min_available: budget.min_available.clone(),
        max_unavailable: budget.max_unavailable.clone(),
        unhealthy_pod_eviction_policy: budget.unhealthy_pod_eviction_policy.map(|policy| format!("{policy:?}")),
    };
    let budget = PodDisruptionBudget { spec: Some(spec), ..PodDisruptionBudget::default() };
    Some(inputs.child(&inputs.id.name, Object::PodDisruptionBudget(Box::new(budget))))
}
