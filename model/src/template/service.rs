//! `runtime.port` and the related fields: the Service's ports and annotations.

use std::collections::BTreeSet;

use k8s_openapi::{api::core::v1::ServicePort, apimachinery::pkg::util::intstr::IntOrString};

use crate::{
    Path,
    api::{Protocol, Runtime, Scalar, ServiceType},
    field::{Compiler, Field, Fields, Renderer},
    language::Shape,
    syntax,
};

const MAIN: &str = "main";

#[derive(Debug)]
pub(crate) struct Template {
    pub main: Port,
    pub extra: Vec<Port>,
    pub annotations: Fields,
    pub labels: Fields,
    /// `runtime.serviceName`.
    pub governing: Option<Field<String>>,
}

#[derive(Debug)]
pub(crate) struct Port {
    name: String,
    protocol: Protocol,
    pub number: Option<Field<u16>>,
    target: Option<Field<IntOrString>>,
    app_protocol: Option<Field<String>>,
}

impl Template {
    pub fn compile(runtime: &Runtime, compiler: &mut Compiler) -> Self {
        let at = Path::new("spec.runtime");
        let number = compiler.optional(at.field("port"), runtime.port.as_ref(), syntax::port_number);
        let shape = number.is_some().then_some(Shape::Scalar);
        compiler.offer("Port", shape.clone());
        let main_name = runtime.port_name.as_deref().unwrap_or(MAIN);
        compiler.problems.check(at.field("portName"), syntax::dns_label(main_name));
        let main = Port::compile(
            &at,
            main_name,
            number,
            runtime.target_port.as_ref(),
            runtime.app_protocol.as_ref(),
            compiler,
        );
        compiler.offer("TargetPort", shape);

        let mut names = BTreeSet::from([main_name]);
        let mut extra = Vec::new();
        for (index, port) in runtime.extra_ports.iter().enumerate() {
            let at = at.field("extraPorts").index(index);
            compiler.problems.check(at.field("name"), syntax::dns_label(&port.name));
            if !names.insert(&port.name) {
                compiler
                    .problems
                    .invalid(at.field("name"), format!("is taken ({main_name:?} by the main port); choose another"));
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
                ("portName", runtime.port_name.is_some()),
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
            governing: compiler.optional(at.field("serviceName"), runtime.service_name.as_ref(), governing),
            labels: compiler.labels(&at.field("serviceLabels"), &runtime.service_labels),
            annotations: compiler.annotations(&at.field("serviceAnnotations"), &runtime.service_annotations),
        }
    }

    /// Whether the main port may be made from a variable, by its name or as part of `.Variables` or `.`.
    pub fn port_reads(&self, variable: &str) -> bool {
        self.port_inputs()
            .iter()
            .any(|input| input.iter().zip(["Variables", variable]).all(|(read, step)| read == step))
    }

    pub fn port_inputs(&self) -> &[Vec<String>] {
        self.main.number.as_ref().map_or(&[], Field::inputs)
    }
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

    pub fn render(&self, number: u16, renderer: &mut Renderer) -> ServicePort {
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

fn target(text: &str) -> Result<IntOrString, String> {
    if text.chars().all(|c| c.is_ascii_digit()) {
        syntax::port_number(text).map(|port| IntOrString::Int(port.into()))
    } else {
        syntax::port_name(text).map(|()| IntOrString::String(text.to_owned()))
    }
}

fn governing(text: &str) -> Result<String, String> {
    syntax::dns_label(text).map(|()| text.to_owned())
}

fn app_protocol(text: &str) -> Result<String, String> {
    syntax::label_key(text).map(|()| text.to_owned())
}

pub(crate) fn repeated(number: u16) -> String {
    format!("the Service would have port {number} twice; choose another")
}
