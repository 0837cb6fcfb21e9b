//! `runtime.disruptionBudget`.

use super::pod_checks::check_share;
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
