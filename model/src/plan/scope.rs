//! What a Component's templates can read.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;

use super::{
    Inputs,
    dependencies::absent,
    keys, outputs, service,
    variables::{self, Variables},
};
use crate::{
    Cause, Path, Problems, ResolvedComponent,
    api::{Stored, Strings, VariableType},
    field::Renderer,
    language::Scope,
};

/// A port may be made from another Component's, and that one from a third's. So many are followed for one variable.
const MOST_FOLLOWED: usize = 32;

/// The inputs, such as `.Variables.workers`, that have no value because of a problem that is reported already. A field
/// that fails for lack of one is not reported as well.
#[derive(Default)]
pub(super) struct Unresolved(Vec<Vec<String>>);

impl Unresolved {
    pub fn insert(&mut self, input: &[&str]) {
        self.0.push(input.iter().map(|step| (*step).to_owned()).collect());
    }

    pub fn covers(&self, read: &[String]) -> bool {
        self.0.iter().any(|input| read.starts_with(input))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// A field that is added here must be added to `template::scope` too.
#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Root<'a> {
    name: &'a str,
    namespace: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    replicas: Option<i32>,
    variables: BTreeMap<String, Value>,
    stack: StackView<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct StackView<'a> {
    name: &'a str,
    debug: bool,
    dev: bool,
    variables: &'a Strings,
}

/// What a variable of type `component` gives: names and outputs, never the value of a key or of config.
#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct SiblingView<'a> {
    name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    port: Option<u16>,
    keys: BTreeMap<&'a str, keys::Location>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    outputs: Strings,
}

/// All that template strings can read, but for the ports.
pub(super) fn build(inputs: &Inputs<'_>, variables: &Variables, problems: &mut Problems) -> (Scope, Unresolved) {
    let mut views = BTreeMap::new();
    for (name, target) in targets(inputs, variables) {
        views.insert(name, view(inputs, name, target, &mut 0, problems));
    }
    assemble(inputs, variables, views, problems)
}

/// Each variable of type `component` that names one, with that name.
fn targets<'a>(inputs: &Inputs<'a>, variables: &'a Variables) -> Vec<(&'a str, &'a str)> {
    let mut targets = Vec::new();
    for (name, declared) in &inputs.template.variables {
        if declared.type_ == VariableType::Component
            && let Some(Value::String(target)) = variables.accepted.get(name)
            && !target.is_empty()
        {
            targets.push((name.as_str(), target.as_str()));
        }
    }
    targets
}

/// `views` has what the variables of type `component` give, or none for one whose Component could not be read.
fn assemble(
    inputs: &Inputs<'_>,
    variables: &Variables,
    mut views: BTreeMap<&str, Option<Value>>,
    problems: &mut Problems,
) -> (Scope, Unresolved) {
    let mut unresolved = Unresolved::default();
    let version = inputs.resolved.effective_version().unwrap_or_else(|waiting| {
        unresolved.insert(&["Version"]);
        problems.push(waiting);
        None
    });
    let mut values = BTreeMap::new();
    for (name, declared) in &inputs.template.variables {
        let mut value = variables.accepted.get(name).cloned();
        if value.is_some() && declared.type_ == VariableType::Component {
            // One that names no Component is left out, so that `if` can test for it.
            let Some(view) = views.remove(name.as_str()) else { continue };
            value = view;
        }
        if let Some(value) = value {
            values.insert(name.clone(), value);
        } else {
            unresolved.insert(&["Variables", name]);
        }
    }
    let no_variables = Strings::new();
    let stack = inputs.resolved.stack.as_ref().map(|stack| &stack.spec);
    let stack = StackView {
        name: &inputs.id.namespace,
        debug: stack.is_some_and(|stack| stack.debug),
        dev: stack.is_some_and(|stack| stack.dev),
        variables: stack.map_or(&no_variables, |stack| &stack.variables),
    };
    let root = Root {
        name: &inputs.id.name,
        namespace: &inputs.id.namespace,
        version,
        replicas: inputs.component.spec.replicas,
        variables: values,
        stack,
    };
    (Scope::new(serde_json::to_value(root).unwrap_or_default()), unresolved)
}

/// What a variable gives of the Component that it names. `followed` counts the Components that are read for it.
fn view(
    inputs: &Inputs<'_>,
    variable: &str,
    target: &str,
    followed: &mut usize,
    problems: &mut Problems,
) -> Option<Value> {
    let at = Path::new("spec.variables").field(variable);
    let Some(sibling) = inputs.resolved.sibling(target) else {
        problems.add(Cause::Waiting, at, absent(target));
        return None;
    };
    let resolved = ResolvedComponent::new(&sibling, inputs.observed);
    let uses = &sibling.spec.template;
    if let Some(wanted) = &inputs.template.variables.get(variable)?.template
        && sibling.unreadable().is_none()
        && wanted != uses
        && !resolved.template.as_ref().is_some_and(|template| template.succeeds(wanted))
    {
        problems.invalid(at, format!("Component {target:?} uses Template {uses:?}; name one that uses {wanted:?}"));
        return None;
    }
    let reads = || inputs.compiled_template.reads.iter().map(|(_, input)| input);
    let with_outputs = reads().any(|input| may_read(input, &["Variables", variable, "Outputs"]));
    let view = sibling_view(&resolved, with_outputs, followed);
    if *followed > MOST_FOLLOWED {
        let message = format!(
            "the port or an output of Component {target:?} is made from others' in a circle, or from more than the limit \
             of {MOST_FOLLOWED}; give one of them a value of its own"
        );
        problems.invalid(at, message);
    } else if view.is_none() {
        let message = format!("waits for Component {target:?}, which cannot be planned yet; see its status");
        problems.add(Cause::Waiting, at, message);
    } else if let Some(view) = &view
        && let Some(template) = &resolved.template
    {
        // A missing output must not count as false or empty, or a `condition` that reads it would delete a child.
        let is_read = |name: &str| {
            reads().any(|input| input.len() > 2 && may_read(input, &["Variables", variable, "Outputs", name]))
        };
        let mut declared = template.template.spec.outputs.keys();
        if let Some(missing) = declared.find(|name| is_read(name) && view["Outputs"].get(name).is_none()) {
            problems.add(Cause::Waiting, at, format!("waits for the output {missing:?} of Component {target:?}"));
            return None;
        }
    }
    view
}

/// Whether an input is this path, a part of it, or something that holds it.
fn may_read(input: &[String], path: &[&str]) -> bool {
    input.iter().zip(path).all(|(read, step)| read == step)
}

/// Plans another Component just far enough to know its port, and if asked for, its outputs.
fn sibling_view(sibling: &ResolvedComponent<'_>, with_outputs: bool, followed: &mut usize) -> Option<Value> {
    *followed += 1;
    if *followed > MOST_FOLLOWED || sibling.component.unreadable().is_some() {
        return None;
    }
    let inputs = Inputs::of(sibling).ok()?;
    // Its problems are for its own status to report.
    let mut ignored = Problems::default();
    let variables = variables::resolve(&inputs, &mut ignored);
    let mut views = BTreeMap::new();
    for (name, target) in targets(&inputs, &variables) {
        let fixed_outputs = inputs.compiled.outputs.iter().filter(|output| with_outputs && !output.is_live());
        let feeds_an_output =
            fixed_outputs.flat_map(|output| output.value.inputs()).any(|input| may_read(input, &["Variables", name]));
        if feeds_an_output || inputs.compiled.service.port_reads(name) {
            views.insert(name, view(&inputs, name, target, followed, &mut ignored));
        }
    }
    let (scope, mut unresolved) = assemble(&inputs, &variables, views, &mut ignored);
    let mut outputs = Strings::new();
    if with_outputs && !inputs.compiled.outputs.is_empty() {
        let (_, mut renderer) = service::ports(&inputs, scope.clone(), &mut unresolved);
        outputs = outputs::for_others(&inputs, &unresolved, &mut renderer);
    }
    let mut renderer = Renderer::new(scope);
    let port = service::main_port(&inputs, &mut renderer);
    if !renderer.failures.is_empty() {
        return None;
    }
    let keys = inputs.template.keys.iter().map(|key| (key.name.as_str(), keys::locate(key, inputs.component)));
    serde_json::to_value(SiblingView { name: &inputs.id.name, port, keys: keys.collect(), outputs }).ok()
}
