//! `outputs`: what a Component tells those that name it.

use super::{config, resources::Resource};
use crate::{
    Path,
    api::{TemplateSpec, VariableType},
    field::{self, Compiler, Field},
    syntax,
};

#[derive(Debug)]
pub(crate) struct Output {
    pub name: String,
    pub value: Field<String>,
}

impl Output {
    /// Whether it reads a live object, and so cannot be known at admission.
    pub fn is_live(&self) -> bool {
        self.value.inputs().iter().any(|input| input.first().is_some_and(|root| root == "Resources"))
    }
}

pub(super) fn compile_all(
    spec: &TemplateSpec,
    config: Option<&config::Template>,
    resources: &[Resource],
    compiler: &mut Compiler,
) -> Vec<Output> {
    let secrets = config.map(|config| secret_inputs(spec, config)).unwrap_or_default();
    let mut outputs = Vec::new();
    for (name, source) in &spec.outputs {
        let at = Path::new("spec.outputs").field(name);
        compiler.problems.check(&at, syntax::data_key(name));
        let value = compiler.field(at.clone(), &source.0, field::text);
        let mut inputs = value.inputs().to_vec();
        inputs.extend(value.inputs().iter().flat_map(|input| written_into(input, resources)));
        if value.reads_everything() {
            inputs.push(Vec::new());
        }
        let overlaps =
            |secret: &&Vec<String>| inputs.iter().any(|read| read.starts_with(secret) || secret.starts_with(read));
        if let Some(secret) = secrets.iter().find(overlaps) {
            let message = format!(
                "would show .{} in the status, and that feeds secret config; pass the name of a Secret instead",
                secret.join(".")
            );
            compiler.problems.invalid(&at, message);
        }
        outputs.push(Output { name: name.clone(), value });
    }
    outputs
}

/// The inputs of secret config, but for names and ports, which are no secret wherever they are used.
fn secret_inputs(spec: &TemplateSpec, config: &config::Template) -> Vec<Vec<String>> {
    if !config.declared.secret {
        return Vec::new();
    }
    let is_component = |name: &str| spec.variables.get(name).is_some_and(|v| v.type_ == VariableType::Component);
    let mut secrets = Vec::new();
    for (_, field) in config.defaults.iter().chain(&config.files) {
        if field.reads_everything() {
            secrets.push(vec!["Variables".to_owned()]);
        }
        for input in field.inputs() {
            let steps: Vec<&str> = input.iter().map(String::as_str).collect();
            let is_secret = match steps[..] {
                ["Variables", name, ..] => !is_component(name),
                ["Resources", _, "metadata", ..] => false,
                ["Variables"] | ["Resources", ..] | ["Stack"] | ["Stack", "Variables", ..] => true,
                _ => false,
            };
            if is_secret {
                secrets.push(input.clone());
            }
        }
    }
    secrets
}

/// The inputs that the Template writes into the part of a resource that `read` names.
fn written_into(read: &[String], resources: &[Resource]) -> Vec<Vec<String>> {
    if read.first().is_none_or(|root| root != "Resources") {
        return Vec::new();
    }
    let within = read.iter().skip(2).fold(Path::default(), |path, name| path.field(name));
    let named = resources.iter().filter(|resource| read.get(1).is_none_or(|name| *name == resource.name));
    named.flat_map(|resource| resource.object.inputs_at(&within)).collect()
}
