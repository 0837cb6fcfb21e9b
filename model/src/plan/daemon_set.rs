//! The DaemonSet around the pod template.

use k8s_openapi::api::{
    apps::v1::{DaemonSet, DaemonSetSpec, DaemonSetUpdateStrategy, RollingUpdateDaemonSet},
    core::v1::PodTemplateSpec,
};

use super::{Child, Inputs, Object};

pub(super) fn child(inputs: &Inputs<'_>, pod: PodTemplateSpec) -> Child {
    let strategy = inputs.runtime.strategy.clone().unwrap_or_default();
    let rolling_update = strategy
        .rolling_update
        .map(|pace| RollingUpdateDaemonSet { max_surge: pace.max_surge, max_unavailable: pace.max_unavailable });
    let spec = DaemonSetSpec {
        selector: inputs.label_selector(),
        update_strategy: Some(DaemonSetUpdateStrategy { type_: Some(format!("{:?}", strategy.type_)), rolling_update }),
        template: pod,
        ..DaemonSetSpec::default()
    };
    inputs.child(&inputs.id.name, Object::DaemonSet(Box::new(DaemonSet { spec: Some(spec), ..DaemonSet::default() })))
}
