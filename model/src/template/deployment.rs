//! `runtime.strategy` and `runtime.progressDeadlineSeconds`.

use super::{pod_checks::check_share, storage::single_node};
use crate::{
    Cause, Path, Problems,
    api::{Runtime, StrategyType, TemplateSpec},
};

pub(super) fn check(spec: &TemplateSpec, runtime: &Runtime, problems: &mut Problems) {
    if let Some(strategy) = &runtime.strategy {
        let at = Path::new("spec.runtime.strategy");
        if let Some(pace) = &strategy.rolling_update {
            let at = at.field("rollingUpdate");
            let surge = check_share(at.field("maxSurge"), pace.max_surge.as_ref(), i32::MAX, problems);
            let unavailable = check_share(at.field("maxUnavailable"), pace.max_unavailable.as_ref(), 100, problems);
            if strategy.type_ == StrategyType::Recreate {
                problems.invalid(&at, "does not go with the type Recreate; remove it");
            } else if surge == Some(0) && unavailable == Some(0) {
                problems.invalid(&at, "with maxSurge and maxUnavailable both 0, no pod could be replaced; raise one");
            }
        }
        if strategy.type_ == StrategyType::RollingUpdate
            && let Some(volume) = spec.storage.iter().find(|volume| single_node(&volume.access_modes))
        {
            let message = format!(
                "a rolling update would put two writers on the single-node volume {:?}; use Recreate, or remove `strategy`",
                volume.name
            );
            problems.add(Cause::Storage, at, message);
        }
    }
    if let Some(seconds) = runtime.progress_deadline_seconds
        && seconds < 1
    {
        problems.invalid("spec.runtime.progressDeadlineSeconds", format!("is {seconds}; use 1 or more"));
    }
}
