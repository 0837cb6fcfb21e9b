//! Tying a failure in a Template's field to the input that caused it.

use super::{Inputs, scope::Unresolved, variables::Variables};
use crate::{
    Cause, Path, Problem, ResolvedComponent,
    api::Stored,
    language::{Failure, ITEM},
    problem::Step,
    template::variables::wiring,
    wording::{some_of, suggest},
};

/// Returns the Component's fields that feed these inputs: those that it sets, or if it sets none, those that it could.
fn fields(resolved: &ResolvedComponent<'_>, inputs: &[Vec<String>]) -> Vec<Path> {
    let spec = &resolved.component.spec;
    let field = |input: &Vec<String>| match (input.first()?.as_str(), input.get(1)) {
        ("Variables", Some(_)) => {
            let declared = &resolved.template.as_ref()?.template.spec.variables;
            Some(wiring::field_behind(declared, &spec.variables, &input[1..]))
        }
        ("Version", _) => Some((spec.version.is_some(), Path::new("spec.version"))),
        ("Replicas", _) => Some((spec.replicas.is_some(), Path::new("spec.replicas"))),
        ("Name", _) => Some((false, Path::new("metadata.name"))),
        _ => None,
    };
    let mut candidates: Vec<(bool, Path)> = inputs.iter().filter_map(field).collect();
    if candidates.iter().any(|(set, _)| *set) {
        candidates.retain(|(set, _)| *set);
    }
    let mut seen = std::collections::BTreeSet::new();
    candidates.into_iter().map(|(_, path)| path).filter(|path| seen.insert(path.clone())).collect()
}

/// Reports a failure in the Template's field `at` as a problem of the Component's field that feeds one of its inputs.
pub(crate) fn blame_inputs(
    resolved: &ResolvedComponent<'_>,
    cause: Cause,
    at: &Path,
    inputs: &[Vec<String>],
    message: &str,
) -> Problem {
    let fields = fields(resolved, inputs);
    let others = if fields.len() > 1 { format!(", with {}", some_of(&fields[1..], ", ")) } else { String::new() };
    let message = format!("{message} (in {at} of Template {:?}{others})", resolved.component.spec.template);
    Problem::new(cause, fields.into_iter().next().unwrap_or_else(|| Path::new("spec.template")), message)
}

/// Reports the API server's complaint about a field of the PodSpec at the Component's field that feeds it.
pub fn blame(resolved: &ResolvedComponent<'_>, cause: Cause, in_pod: &Path, message: &str) -> Problem {
    let runtime = resolved.template.as_ref().and_then(|compiled| compiled.runtime());
    let inputs = runtime.and_then(|runtime| Some(runtime.pod.as_ref()?.spec.inputs_at(&in_template(resolved, in_pod))));
    let at = Path::new("spec.runtime.pod").join(in_pod);
    blame_inputs(resolved, cause, &at, &inputs.unwrap_or_default(), message)
}

/// Like [`blame`], for a field in the object of the resource called `name`.
pub fn blame_resource(
    resolved: &ResolvedComponent<'_>,
    cause: Cause,
    name: &str,
    field: &Path,
    message: &str,
) -> Problem {
    let Some(resource) = resolved.template.as_ref().and_then(|compiled| compiled.resource(name)) else {
        return Problem::new(cause, "spec.template", message);
    };
    let mut inputs = resource.object.inputs_at(field);
    if inputs.iter().any(|input| input.first().is_some_and(|root| root == "Item" || root == "Key")) {
        inputs.extend(resource.for_each.iter().flat_map(crate::field::Field::inputs).cloned());
    }
    blame_inputs(resolved, cause, &resource.at.field("object").join(field), &inputs, message)
}

/// Maps a path in the rendered pod to the Template's. The keys' variables come first in the first container's `env`,
/// which shifts its indices.
fn in_template(resolved: &ResolvedComponent<'_>, in_pod: &Path) -> Path {
    let keys = resolved.template.iter().flat_map(|compiled| &compiled.template.spec.keys);
    let shift = keys.filter(|key| key.env.is_some()).count();
    let env = Path::new("containers").index(0).field("env");
    let mut steps = in_pod.steps().to_vec();
    if in_pod.starts_with(&env)
        && let Some(Step::Index(index)) = steps.get_mut(3)
    {
        *index = index.checked_sub(shift).unwrap_or(usize::MAX);
    }
    steps.into_iter().collect()
}

/// Turns the failures of a Template's fields into problems at the Component's fields.
pub(super) fn failures(
    inputs: &Inputs<'_>,
    failures: Vec<Failure>,
    variables: &Variables,
    unresolved: &Unresolved,
) -> Vec<Problem> {
    let mut problems = Vec::new();
    for Failure { path, inputs: mut reads, message, missing } in failures {
        if reads.iter().any(|read| unresolved.covers(read)) {
            continue;
        }
        let Some(missing) = missing else {
            problems.push(blame_inputs(inputs.resolved, Cause::Invalid, &path, &reads, &message));
            continue;
        };
        let missing: Vec<String> = missing.split('.').skip(1).map(str::to_owned).collect();
        let mut message = explain_missing(inputs, variables, &missing).unwrap_or(message);
        let cause = match missing.first().map(String::as_str) {
            Some("Stack" | "Version") if inputs.resolved.stack.is_none() => Cause::StackNotFound,
            Some("Stack") => Cause::Unmatched,
            _ => Cause::Invalid,
        };
        if cause == Cause::StackNotFound {
            message = format!("{message}; Stack {:?} may not have been applied yet", inputs.id.namespace);
        }
        if missing == ["Port"] || missing == ["TargetPort"] {
            reads = inputs.compiled.service.port_inputs().to_vec();
        } else if reads.contains(&missing) {
            reads = vec![missing];
        }
        problems.push(blame_inputs(inputs.resolved, cause, &path, &reads, &message));
    }
    problems
}

/// Says where a missing value would have to come from.
fn explain_missing(inputs: &Inputs<'_>, variables: &Variables, missing: &[String]) -> Option<String> {
    let steps: Vec<&str> = missing.iter().map(String::as_str).collect();
    Some(match steps[..] {
        ["Version"] => ".Version is missing; set it here, or in the Stack, its VersionSet or the Template".to_owned(),
        [port @ ("Port" | "TargetPort")] => format!(
            "the Template's runtime.port gives no port here, so there is no .{port}; give it one, or ask the Template's \
             authors to test for that with `if .Port`"
        ),
        ["Replicas"] => ".Replicas is missing; set it here".to_owned(),
        ["Stack", "Variables", name] => {
            let stack = &inputs.id.namespace;
            format!(".Stack.Variables.{name} is missing; set spec.variables.{name} in Stack {stack:?}")
        }
        ["Variables", name, ..] if variables.accepted.contains_key(name.trim_end_matches(ITEM)) => {
            explain_missing_in_sibling(inputs, &steps)?
        }
        ["Resources", name, ..] => {
            format!("the resource {name:?} is not made, since its `condition` is false, and so has no value")
        }
        _ => return None,
    })
}

/// Says which Component lacks the port, key or output that is read of a value of type `component`.
fn explain_missing_in_sibling(inputs: &Inputs<'_>, missing: &[&str]) -> Option<String> {
    // An error writes an item as `peers[]`, and a route as two steps.
    let split = |step: &&'_ str| -> Vec<String> {
        match step.strip_suffix(ITEM) {
            Some(list) => vec![list.to_owned(), ITEM.to_owned()],
            None => vec![(*step).to_owned()],
        }
    };
    let missing: Vec<String> = missing.iter().flat_map(split).collect();
    let missing: Vec<&str> = missing.iter().map(String::as_str).collect();
    inputs.resolved.wires().iter().find_map(|wire| {
        let route = wire.route();
        let rest = missing.strip_prefix(&route[..])?;
        let sibling = inputs.resolved.sibling(wire.target)?;
        let template = ResolvedComponent::new(&sibling, inputs.observed).template?;
        let spec = &template.template.spec;
        let name = sibling.name();
        match *rest {
            ["Port"] if !route.contains(&ITEM) || spec.runtime_or_empty().port.is_none() => {
                Some(format!("Component {name:?} has no port; name one that has"))
            }
            ["Keys", key, ..] if spec.keys.iter().all(|known| known.name != key) => {
                let fix = suggest(key, spec.keys.iter().map(|key| key.name.as_str()));
                Some(format!("Component {name:?} has no key {key:?}; {fix}"))
            }
            ["Outputs", output] if !spec.outputs.contains_key(output) => {
                let fix = suggest(output, spec.outputs.keys().map(String::as_str));
                Some(format!("Component {name:?} has no output {output:?}; {fix}"))
            }
            _ => None,
        }
    })
}
