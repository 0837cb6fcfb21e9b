//! The Deployment around the pod template: its strategy and its deadline.

use k8s_openapi::api::{
    apps::v1::{Deployment, DeploymentSpec, DeploymentStrategy, RollingUpdateDeployment},
    core::v1::PodTemplateSpec,
};

use super::{Child, Inputs, Object};
use crate::api::{Runtime, StrategyType};

pub(super) fn child(inputs: &Inputs<'_>, pod: PodTemplateSpec, single_writer: bool) -> Child {
    let spec = DeploymentSpec {
        selector: inputs.label_selector(),
        strategy: Some(strategy(inputs.runtime, single_writer)),
        progress_deadline_seconds: inputs.runtime.progress_deadline_seconds,
        template: pod,
        ..DeploymentSpec::default()
    };
    let deployment = Deployment { spec: Some(spec), ..Deployment::default() };
    inputs.child(&inputs.id.name, Object::Deployment(Box::new(deployment)))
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
