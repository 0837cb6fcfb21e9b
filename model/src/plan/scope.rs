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
    api::{Stored, Strings},
    field::Renderer,
    language::{ITEM, Scope},
    problem::Step,
    template::variables::wiring::Wire,
};

/// At most this many Components are followed for one variable, since a port may be derived from another Component's,
/// and that one from a third's.
const MOST_FOLLOWED: usize = 32;

/// A Component's variables may name at most this many Components, since each is partly planned whenever it is.
const MOST_WIRED: usize = 500;

/// The inputs, such as `.Variables.workers`, that have no value because of a problem that is reported already. A field
/// that fails for lack of one is not reported as well.
#[derive(Default)]
pub(super) struct Unresolved(Vec<Vec<String>>);

impl Unresolved {
    pub fn insert(&mut self, input: &[&str]) {
        self.0.push(input.iter().map(|step| (*step).to_owned()).collect());
    }

    pub fn covers(&self, read: &[String]) -> bool {
        self.0.iter().any(|input| read.starts_with(input) || (read.len() > 1 && input.starts_with(read)))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// The root of the scope. A field that is added here must be added to `template::scope` too.
#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Root<'a> {
    name: &'a str,
    namespace: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    replicas: Option<i32>,
    variables: Value,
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

/// Builds the scope that template strings read, except for the ports.
pub(super) fn build(inputs: &Inputs<'_>, variables: &Variables, problems: &mut Problems) -> (Scope, Unresolved) {
    let wires = accepted_wires(inputs, variables);
    let mut views = Vec::new();
    for (number, wire) in wires.iter().enumerate() {
        if number == MOST_WIRED {
            problems.invalid(&wire.at, format!("the variables name more than the limit of {MOST_WIRED} Components"));
        }
        views.push((wire, if number < MOST_WIRED { view(inputs, wire, &mut 0, problems) } else { None }));
    }
    assemble(inputs, variables, views, problems)
}

/// Returns the values of type `component` among the variables that are valid.
fn accepted_wires<'a>(inputs: &Inputs<'a>, variables: &Variables) -> Vec<Wire<'a>> {
    let mut wires = inputs.resolved.wires();
    wires.retain(|wire| variables.accepted.contains_key(wire.variable()));
    wires
}

/// Replaces the value at a place within `.Variables`.
fn put(values: &mut Value, place: &Path, view: Value) {
    let mut steps = place.steps().iter().peekable();
    let mut value = values;
    while let Some(step) = steps.next() {
        // A variable that names no Component is left out, so that `if` can test for it.
        if let (Step::Field(name), None, Value::Null, Some(fields)) = (step, steps.peek(), &view, value.as_object_mut())
        {
            fields.remove(name.as_str());
            return;
        }
        let inner = match step {
            Step::Field(name) => value.get_mut(name.as_str()),
            Step::Index(index) => value.get_mut(index),
        };
        let Some(inner) = inner else { return };
        value = inner;
    }
    *value = view;
}

/// Puts the scope together. `views` has the view of each value of type `component`, or `None` if that
/// could not be read.
fn assemble(
    inputs: &Inputs<'_>,
    variables: &Variables,
    views: Vec<(&Wire<'_>, Option<Value>)>,
    problems: &mut Problems,
) -> (Scope, Unresolved) {
    let mut unresolved = Unresolved::default();
    let version = inputs.resolved.effective_version().unwrap_or_else(|waiting| {
        unresolved.insert(&["Version"]);
        problems.push(waiting);
        None
    });
    for name in inputs.template.variables.keys().filter(|name| !variables.accepted.contains_key(*name)) {
        unresolved.insert(&["Variables", name]);
    }
    let mut values: Value = variables.accepted.clone().into_iter().collect();
    for (wire, view) in views {
        if view.is_none() {
            // A field that reads a list depends on all of its items, so the whole list counts as unresolved.
            let mut input = wire.route();
            input.truncate(input.iter().position(|step| *step == ITEM).unwrap_or(input.len()));
            unresolved.insert(&input);
        }
        put(&mut values, &wire.place, view.unwrap_or_default());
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

/// Returns what templates can read of the Component that `wire` names, or null if it names none. `followed` counts the
/// Components that are read for it.
fn view(inputs: &Inputs<'_>, wire: &Wire<'_>, followed: &mut usize, problems: &mut Problems) -> Option<Value> {
    let Wire { target, at, .. } = wire;
    if target.is_empty() {
        return Some(Value::Null);
    }
    let Some(sibling) = inputs.resolved.sibling(target) else {
        problems.add(Cause::Waiting, at, absent(inputs.resolved, target));
        return None;
    };
    let resolved = ResolvedComponent::new(&sibling, inputs.observed);
    let uses = &sibling.spec.template;
    if let Some(wanted) = wire.template
        && sibling.unreadable().is_none()
        && wanted != uses
        && !resolved.template.as_ref().is_some_and(|template| template.succeeds(wanted))
    {
        problems.invalid(at, format!("Component {target:?} uses Template {uses:?}; name one that uses {wanted:?}"));
        return None;
    }
    let compiled = inputs.compiled_template;
    let reads = || compiled.reads.iter().chain(&compiled.item_reads).map(|(_, input)| input);
    let outputs = [&wire.route()[..], &["Outputs"]].concat();
    let with_outputs = reads().any(|input| may_read(input, &outputs));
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
            let output = [&outputs[..], &[name]].concat();
            let is_named = |input: &Vec<String>| input.len() >= outputs.len() && may_read(input, &output);
            // Under a `forEach` over a list of Components, each is `.Item`.
            let is_of_item = |input: &Vec<String>| outputs.contains(&ITEM) && *input == ["Item", "Outputs", name];
            reads().any(|input| is_named(input) || (with_outputs && is_of_item(input)))
        };
        let mut declared = template.template.spec.outputs.keys();
        if let Some(missing) = declared.find(|name| is_read(name) && view["Outputs"].get(name).is_none()) {
            problems.add(Cause::Waiting, at, format!("waits for the output {missing:?} of Component {target:?}"));
            return None;
        }
    }
    view
}

/// Whether an input reads this path, something below it, or something above it.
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
    // The sibling reports its problems in its own status.
    let mut ignored = Problems::default();
    let variables = variables::resolve(&inputs, &mut ignored);
    let wires = accepted_wires(&inputs, &variables);
    let mut views = Vec::new();
    for wire in &wires {
        let fixed_outputs = inputs.compiled.outputs.iter().filter(|output| with_outputs && !output.is_live());
        let route = wire.route();
        let feeds_an_output =
            fixed_outputs.flat_map(|output| output.value.inputs()).any(|input| may_read(input, &route));
        if feeds_an_output || inputs.compiled.service.port_reads(wire.variable()) {
            views.push((wire, view(&inputs, wire, followed, &mut ignored)));
        } else {
            views.push((wire, Some(Value::Null)));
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
