//! The Deployment around the pod template: its strategy and its deadline.

use k8s_openapi::{
    api::{
        apps::v1::{Deployment, DeploymentSpec, DeploymentStrategy, RollingUpdateDeployment},
        core::v1::PodTemplateSpec,
    },
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};

use super::{Child, Inputs, Object, Record, pod_checks::check_share, storage::single_node};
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

pub(super) fn child(inputs: &Inputs<'_>, pod: PodTemplateSpec, single_writer: bool, record: &Record) -> Child {
    let spec = DeploymentSpec {
        selector: LabelSelector { match_labels: Some(inputs.selector()), match_expressions: None },
        strategy: Some(strategy(inputs.runtime, single_writer)),
        progress_deadline_seconds: inputs.runtime.progress_deadline_seconds,
        template: pod,
        ..DeploymentSpec::default()
    };
    let deployment = Deployment { spec: Some(spec), ..Deployment::default() };
    let mut child = inputs.child(&inputs.id.name, Object::Deployment(Box::new(deployment)));
    if !record.immutable.is_empty() {
        child.record(record, false);
    }
    child
}

fn strategy(runtime: &Runtime, single_writer: bool) -> DeploymentStrategy {
    let declared = runtime.strategy.clone().unwrap_or_default();
    if single_writer || declared.type_ == StrategyType::Recreate {
        return DeploymentStrategy { type_: Some("Recreate".to_owned()), rolling_update: None };
    }
    let rolling_update = declared
        .rolling_update
        .map(|pace| RollingUpdateDeployment { max_surge: pace.max_surge, max_unavailable: pace.max_unavailable });
    DeploymentStrategy { type_: Some("RollingUpdate".to_owned()), rolling_update }
}
