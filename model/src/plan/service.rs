//! The Service, from `runtime.port` and the related fields.

use k8s_openapi::api::core::v1::{Service, ServicePort, ServiceSpec};
use serde_json::Value;

use super::{Child, Inputs, Object, scope::Unresolved};
use crate::{
    Cause, Problems,
    api::{Exposure, ServiceType},
    field::Renderer,
    language::Scope,
    template::service::repeated,
};

#[derive(Default)]
pub(super) struct Ports {
    pub main: Option<u16>,
    pub all: Vec<ServicePort>,
    /// Whether the main port is missing only because it could not be rendered.
    failed: bool,
}

pub(super) fn main_port(inputs: &Inputs<'_>, renderer: &mut Renderer) -> Option<u16> {
    renderer.optional(inputs.compiled.service.main.number.as_ref())
}

/// The Service's ports, and the renderer for all other fields, whose scope also has `.Port` and `.TargetPort`.
pub(super) fn ports(inputs: &Inputs<'_>, scope: Scope, unresolved: &mut Unresolved) -> (Ports, Renderer) {
    let template = &inputs.compiled.service;
    let mut renderer = Renderer::new(scope);
    let Some(number) = main_port(inputs, &mut renderer) else {
        let failed = !renderer.failures.is_empty();
        if failed {
            unresolved.insert(&["Port"]);
            unresolved.insert(&["TargetPort"]);
        }
        return (Ports { failed, ..Ports::default() }, renderer);
    };
    renderer.scope = renderer.scope.with("Port", &number.into());
    let main = template.main.render(number, &mut renderer);
    let target: Value = serde_json::to_value(&main.target_port).unwrap_or_default();
    renderer.scope = renderer.scope.with("TargetPort", &target);

    let mut all = vec![main];
    for extra in &template.extra {
        let Some(field) = &extra.number else { continue };
        let Some(number) = renderer.optional(Some(field)) else { continue };
        let port = extra.render(number, &mut renderer);
        if all.iter().any(|other| other.port == port.port && other.protocol == port.protocol) {
            renderer.fail(field, repeated(number));
            // The clash may also be caused by an input of the main port.
            if let Some(failure) = renderer.failures.last_mut() {
                failure.inputs.extend_from_slice(template.port_inputs());
            }
        }
        all.push(port);
    }
    (Ports { main: Some(number), all, failed: false }, renderer)
}

pub(super) fn child(
    inputs: &Inputs<'_>,
    ports: &Ports,
    renderer: &mut Renderer,
    problems: &mut Problems,
) -> Option<Child> {
    let type_ = inputs.component.spec.service_type.unwrap_or(inputs.runtime.service_type);
    let exposure = match type_ {
        ServiceType::NodePort => Some(Exposure::NodePort),
        ServiceType::LoadBalancer => Some(Exposure::LoadBalancer),
        ServiceType::ClusterIP => None,
    };
    if type_ != inputs.runtime.service_type
        && let Some(exposure) = exposure
    {
        check_exposure(inputs, "spec.serviceType", exposure, ports, problems);
    }
    ports.main?;
    let spec = ServiceSpec {
        type_: Some(format!("{type_:?}")),
        selector: Some(inputs.selector()),
        ports: Some(ports.all.clone()),
        ..ServiceSpec::default()
    };
    let service = Service { spec: Some(spec), ..Service::default() };
    let mut child = inputs.child(&inputs.id.name, Object::Service(Box::new(service)));
    child.label(renderer.map(&inputs.compiled.service.labels));
    child.annotate(renderer.map(&inputs.compiled.service.annotations));
    Some(child)
}

/// The headless Service by which the pods of a StatefulSet find each other, also before they are Ready.
pub(super) fn peers(inputs: &Inputs<'_>, ports: &Ports) -> Option<Child> {
    if !inputs.has_claims_per_pod() || inputs.compiled.service.governing.is_some() {
        return None;
    }
    let spec = ServiceSpec {
        cluster_ip: Some("None".to_owned()),
        publish_not_ready_addresses: Some(true),
        selector: Some(inputs.selector()),
        ports: ports.main.map(|_| ports.all.clone()),
        ..ServiceSpec::default()
    };
    let service = Service { spec: Some(spec), ..Service::default() };
    Some(inputs.child(&inputs.child_name(super::stateful_set::PEERS), Object::Service(Box::new(service))))
}

pub(super) fn check_exposure(
    inputs: &Inputs<'_>,
    at: &str,
    exposure: Exposure,
    ports: &Ports,
    problems: &mut Problems,
) {
    let template = inputs.template_id();
    let newest = inputs.newest_template();
    let allowed = &newest.template.spec.runtime.as_ref().unwrap_or(inputs.runtime).expose;
    if !allowed.contains(&exposure) {
        let message = format!(
            "{template} does not allow {exposure:?}: its runtime.expose is {allowed:?}; \
             remove this, or ask its authors to add {exposure:?} there"
        );
        problems.add(Cause::Forbidden, at, message);
    } else if ports.main.is_none() && !ports.failed {
        problems.invalid(at, format!("{template} has no port, so there is no Service to expose; remove this"));
    }
}
