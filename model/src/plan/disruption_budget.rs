//! `runtime.disruptionBudget`: the PodDisruptionBudget.

use k8s_openapi::{
    api::policy::v1::{PodDisruptionBudget, PodDisruptionBudgetSpec},
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};

use super::{Child, Inputs, Object, pod_checks::check_share};
use crate::{Path, Problems, api::Runtime};

pub(super) fn check(runtime: &Runtime, problems: &mut Problems) {
    let Some(budget) = &runtime.disruption_budget else { return };
    let at = Path::new("spec.runtime.disruptionBudget");
    check_share(at.field("minAvailable"), budget.min_available.as_ref(), 100, problems);
    check_share(at.field("maxUnavailable"), budget.max_unavailable.as_ref(), 100, problems);
    if budget.min_available.is_some() == budget.max_unavailable.is_some() {
        problems.invalid(at, "needs exactly one of minAvailable and maxUnavailable");
    }
}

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
