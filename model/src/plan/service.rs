//! `runtime.port` and its kin: the Service.

use std::collections::BTreeSet;

use k8s_openapi::{
    api::core::v1::{Service, ServicePort, ServiceSpec},
    apimachinery::pkg::util::intstr::IntOrString,
};
use serde_json::Value;

use super::{Child, Inputs, Object, scope::Unresolved};
use crate::{
    Cause, Path, Problems,
    api::{Exposure, Protocol, Runtime, Scalar, ServiceType},
    field::{Compiler, Field, Fields, Renderer},
    language::{Scope, Shape},
    syntax,
};

const MAIN: &str = "main";

#[derive(Debug)]
pub(super) struct Template {
    main: Port,
    extra: Vec<Port>,
    annotations: Fields,
}

#[derive(Debug)]
struct Port {
    name: String,
    protocol: Protocol,
    number: Option<Field<u16>>,
    target: Option<Field<IntOrString>>,
    app_protocol: Option<Field<String>>,
}

#[derive(Default)]
pub(super) struct Ports {
    pub main: Option<u16>,
    pub all: Vec<ServicePort>,
    /// Whether the main port is missing only because it could not be rendered.
    failed: bool,
}

fn target(text: &str) -> Result<IntOrString, String> {
    if text.chars().all(|c| c.is_ascii_digit()) {
        syntax::port_number(text).map(|port| IntOrString::Int(port.into()))
    } else {
        syntax::port_name(text).map(|()| IntOrString::String(text.to_owned()))
    }
}

fn app_protocol(text: &str) -> Result<String, String> {
    syntax::label_key(text).map(|()| text.to_owned())
}

impl Template {
    pub fn compile(runtime: &Runtime, compiler: &mut Compiler) -> Self {
        let at = Path::new("spec.runtime");
        let number = compiler.optional(at.field("port"), runtime.port.as_ref(), syntax::port_number);
        let shape = number.is_some().then_some(Shape::Scalar);
        compiler.offer("Port", shape.clone());
        let main =
            Port::compile(&at, MAIN, number, runtime.target_port.as_ref(), runtime.app_protocol.as_ref(), compiler);
        compiler.offer("TargetPort", shape);

        let mut names = BTreeSet::from([MAIN]);
        let mut extra = Vec::new();
        for (index, port) in runtime.extra_ports.iter().enumerate() {
            let at = at.field("extraPorts").index(index);
            compiler.problems.check(at.field("name"), syntax::dns_label(&port.name));
            if !names.insert(&port.name) {
                compiler
                    .problems
                    .invalid(at.field("name"), format!("is taken ({MAIN:?} by the main port); choose another"));
            }
            let number = compiler.optional(at.field("port"), Some(&port.port), syntax::port_number);
            let compiled =
                Port::compile(&at, &port.name, number, port.target_port.as_ref(), port.app_protocol.as_ref(), compiler);
            extra.push(Port { protocol: port.protocol, ..compiled });
        }
        if main.number.is_none() {
            let idle = [
                ("targetPort", runtime.target_port.is_some()),
                ("appProtocol", runtime.app_protocol.is_some()),
                ("extraPorts", !extra.is_empty()),
                ("serviceType", runtime.service_type != ServiceType::ClusterIP),
            ];
            for (field, _) in idle.into_iter().filter(|(_, set)| *set) {
                compiler
                    .problems
                    .invalid(at.field(field), "needs a Service, and so a main port; set spec.runtime.port");
            }
        }
        let mut numbers = BTreeSet::new();
        for port in [&main].into_iter().chain(&extra) {
            if let Some((field, number)) = port.number.as_ref().and_then(|field| Some((field, field.constant()?)))
                && !numbers.insert((number, port.protocol.to_string()))
            {
                compiler.problems.invalid(&field.path, repeated(number));
            }
        }
        Self {
            main,
            extra,
            annotations: compiler.annotations(&at.field("serviceAnnotations"), &runtime.service_annotations),
        }
    }

    /// Whether the main port may be made from a variable, by its name or as part of `.Variables` or `.`.
    pub fn port_reads(&self, variable: &str) -> bool {
        self.port_inputs()
            .iter()
            .any(|input| input.iter().zip(["Variables", variable]).all(|(read, step)| read == step))
    }

    fn port_inputs(&self) -> &[Vec<String>] {
        self.main.number.as_ref().map_or(&[], Field::inputs)
    }
}

fn repeated(number: u16) -> String {
    format!("the Service would have port {number} twice; choose another")
}

impl Port {
    fn compile(
        at: &Path,
        name: &str,
        number: Option<Field<u16>>,
        target_port: Option<&Scalar>,
        protocol: Option<&String>,
        compiler: &mut Compiler,
    ) -> Self {
        Self {
            name: name.to_owned(),
            protocol: Protocol::Tcp,
            number,
            target: compiler.optional(at.field("targetPort"), target_port, target),
            app_protocol: compiler.optional(at.field("appProtocol"), protocol, app_protocol),
        }
    }

    fn render(&self, number: u16, renderer: &mut Renderer) -> ServicePort {
        ServicePort {
            name: Some(self.name.clone()),
            port: number.into(),
            protocol: Some(self.protocol.to_string()),
            target_port: Some(renderer.optional(self.target.as_ref()).unwrap_or(IntOrString::Int(number.into()))),
            app_protocol: renderer.optional(self.app_protocol.as_ref()),
            node_port: None,
        }
    }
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
            // The input to blame may as well be one that the main port is made from.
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
    child.annotate(renderer.map(&inputs.compiled.service.annotations));
    Some(child)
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
