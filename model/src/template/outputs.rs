//! `outputs`: the values that a Component offers to the Components that refer to it.

use super::{config, resources::Resource, variables};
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
        let overlaps = |secret: &&Vec<String>| inputs.iter().any(|read| variables::overlaps(read, secret));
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

/// Returns the inputs of secret config, except names and ports, which are not secret wherever they are used.
fn secret_inputs(spec: &TemplateSpec, config: &config::Template) -> Vec<Vec<String>> {
    let mut secrets = config.secret_inputs();
    secrets.retain(|input| {
        let steps: Vec<&str> = input.iter().map(String::as_str).collect();
        match steps[..] {
            ["Resources", _, "metadata", ..] => false,
            ["Variables", ..] => variables::declared_at(&spec.variables, &input[1..])
                .is_none_or(|(variable, _)| variable.element_type() != Some(VariableType::Component)),
            ["Resources", ..] | ["Stack"] | ["Stack", "Variables", ..] => true,
            _ => false,
        }
    });
    variables::with_aliases(&spec.variables, secrets)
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
