//! Roles and bindings among the resources. Tenants write a Component's values, so those must never decide what is
//! granted.

use serde_json::Value;

use super::{resources::kind_of, variables};
use crate::{
    Path, Problems,
    api::{ResourceTemplate, TemplateSpec, Variable, VariableType},
    field::{Compiler, Field},
    labels,
    language::{Text, Tree},
    monitors::Entries,
    problem::Step,
};

pub(crate) const GROUP: &str = "rbac.authorization.k8s.io";

/// Returns the forbidden fields of a role or binding, each as its path and a message.
pub(super) fn faults(object: &Value) -> Vec<(Path, String)> {
    let mut faults = Vec::new();
    if !object["aggregationRule"].is_null() {
        faults.push((Path::new("aggregationRule"), "would take its rules from other roles; write `rules`".to_owned()));
    }
    let own_name = ("metadata.name", &object["kind"], &object["metadata"]["name"]);
    let bound = ("roleRef.name", &object["roleRef"]["kind"], &object["roleRef"]["name"]);
    for (path, kind, name) in [own_name, bound] {
        if kind.as_str().is_some_and(|kind| kind.starts_with("Cluster")) && name.as_str().is_some_and(is_stackgates) {
            faults.push((Path::new(path), "is a name of Stackgate's own roles; choose another".to_owned()));
        }
    }
    faults
}

/// Returns true if this is the name of one of Stackgate's own roles. A resource's default name has dots, so the roles
/// made for a namespace such as `stackgate-demo` do not match.
fn is_stackgates(role: &str) -> bool {
    role == labels::STACKGATE || (role.starts_with("stackgate-") && !role.contains('.'))
}

/// Returns true if a binding is meant for a role that the same Template creates. Planning then enforces that, since a
/// Component named `admin` could otherwise be bound to the cluster's role of that name.
pub(crate) fn binds_own_role(spec: &TemplateSpec, binding: &Value, compiler: &Compiler) -> bool {
    let role = &binding["roleRef"];
    let Some(name) = role["name"].as_str() else { return false };
    let is_derived =
        |text: Text| text.inputs().iter().any(|input| input.first().is_some_and(|root| root != "Variables"));
    let has_that_name = |other: &ResourceTemplate| {
        kind_of(&other.object).is_ok_and(|kind| kind.group == GROUP && role["kind"] == kind.kind)
            && other.object["metadata"]["name"] == name
    };
    compiler.text(name).is_ok_and(is_derived) || spec.resources.iter().any(has_that_name)
}

/// Refuses each input of `rules`, `roleRef` and `subjects` that a tenant is free to choose.
pub(super) fn check_inputs(
    spec: &TemplateSpec,
    source: &ResourceTemplate,
    at: &Path,
    object: &Tree,
    for_each: Option<&Field<Entries>>,
    problems: &mut Problems,
) {
    let is_fixed = |input: &[String]| match input {
        [root, rest @ ..] if root == "Variables" => {
            variables::declared_at(&spec.variables, rest).is_some_and(|(variable, rest)| is_enumerated(variable, rest))
        }
        _ => false,
    };
    let items_are_fixed =
        for_each.is_some_and(|list| !list.reads_everything() && list.inputs().iter().all(|input| is_fixed(input)));
    let makes_a_role = |kind: &Value| spec.resources.iter().any(|other| other.object["kind"] == *kind);
    let depth = at.field("object").steps().len();
    for (path, text) in object.texts() {
        let within = path.steps().get(depth..).unwrap_or_default();
        let fields: Vec<&str> = within.iter().filter_map(field_name).collect();
        // The Component's name is safe where it selects the Component's own objects, and its namespace is safe because
        // the tenant has access there already.
        let (name_is_safe, namespace_is_safe) = match (&fields[..], within) {
            // A ClusterRole could be bound everywhere, and the name would then pick objects of other namespaces.
            (["rules", "resourceNames"], _) => (source.object["kind"] == "Role", true),
            (["roleRef", "name"], _) => {
                let has_role = makes_a_role(&source.object["roleRef"]["kind"]);
                (has_role, has_role)
            }
            (["subjects", "name"], [_, Step::Index(index), _]) => {
                (source.object["subjects"][index]["kind"] == "ServiceAccount", true)
            }
            (["subjects", ..], _) => (false, true),
            (["rules" | "roleRef", ..], _) => (false, false),
            _ => continue,
        };
        let is_safe = |input: &&Vec<String>| match input.first().map(String::as_str) {
            Some("Name") => name_is_safe,
            Some("Namespace") => namespace_is_safe,
            Some("Key" | "Item") => items_are_fixed,
            _ => is_fixed(input),
        };
        let free = text.inputs().iter().find(|input| !is_safe(input)).map(|input| input.join("."));
        if let Some(free) = free.or_else(|| text.reads_everything().then(String::new)) {
            let message = format!(
                "reads .{free}, by which a tenant could choose what is granted; write it out, or use a variable with `enum`"
            );
            problems.invalid(path, message);
        }
    }
}

/// Returns true if the Template's `enum` lists every value that the part `rest` of a variable can have.
fn is_enumerated(variable: &Variable, rest: &[String]) -> bool {
    if !variable.properties.is_empty() {
        return variable.properties.values().all(|property| is_enumerated(property, &[]));
    }
    // `enum` fixes a Component's name, but its port, keys and outputs are a tenant's to choose.
    let reads_more_than_a_name = variable.element_type() == Some(VariableType::Component) && rest != ["Name"];
    !variable.allowed.is_empty() && !reads_more_than_a_name
}

fn field_name(step: &Step) -> Option<&str> {
    if let Step::Field(name) = step { Some(name) } else { None }
}
