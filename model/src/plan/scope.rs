//! What a Component's templates can read.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;

use super::{Planner, keys};
use crate::{
    Cause, Path, Problems, Subject,
    api::{Component, Stored, Strings, TemplateSpec, Variable, VariableType},
    language::{Scope, Shape},
};

/// A port may be made from another Component's, and that one from a third's. So many are followed for one variable.
const MOST_FOLLOWED: usize = 32;

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Root<'a> {
    name: &'a str,
    namespace: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<&'a str>,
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

/// What a variable of type `component` gives: names, never values.
#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct SiblingView<'a> {
    name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    port: Option<u16>,
    keys: BTreeMap<&'a str, keys::Location>,
}

fn fields<const N: usize>(fields: [(&str, Shape); N]) -> Shape {
    Shape::Fields(fields.into_iter().map(|(name, shape)| (name.to_owned(), shape)).collect())
}

/// The views above, for the static check. The Service adds `.Port` and `.TargetPort`.
pub(super) fn shape(spec: &TemplateSpec) -> Shape {
    use Shape::{Any, List, Map, Scalar};
    let variable = |variable: &Variable| match (variable.type_, variable.items.map(|items| items.0)) {
        (VariableType::Object, _) => Map(Box::new(Any)),
        (VariableType::Array, None | Some(VariableType::Object)) => List(Box::new(Any)),
        (VariableType::Array, Some(_)) => List(Box::new(Scalar)),
        (VariableType::Component, _) => {
            let key = fields([("Secret", Scalar), ("Key", Scalar)]);
            fields([("Name", Scalar), ("Port", Scalar), ("Keys", Map(Box::new(key)))])
        }
        _ => Scalar,
    };
    let variables = spec.variables.iter().map(|(name, declared)| (name.clone(), variable(declared))).collect();
    fields([
        ("Name", Scalar),
        ("Namespace", Scalar),
        ("Version", Scalar),
        ("Variables", Shape::Fields(variables)),
        ("Stack", fields([("Name", Scalar), ("Debug", Scalar), ("Dev", Scalar), ("Variables", Map(Box::new(Scalar)))])),
    ])
}

impl Planner<'_> {
    pub(super) fn enter_scope(&mut self, wire: &dyn Fn(&str) -> bool, mut followed: Option<&mut usize>) {
        let version = self.subject.version().unwrap_or_else(|waiting| {
            self.spoilt.insert(".Version".to_owned());
            self.problems.push(waiting);
            None
        });
        let mut variables = self.variables.clone();
        for (name, declared) in self.spec().variables.iter().filter(|(_, v)| v.type_ == VariableType::Component) {
            let Some(Value::String(target)) = variables.remove(name) else { continue };
            if target.is_empty() || !wire(name) {
                continue;
            }
            match self.wire(name, declared, &target, followed.as_deref_mut().unwrap_or(&mut 0)) {
                Some(view) => drop(variables.insert(name.clone(), view)),
                None => drop(self.spoilt.insert(format!(".Variables.{name}"))),
            }
        }
        let (id, stack, none) =
            (&self.subject.id, self.subject.stack.as_ref().map(|stack| &stack.spec), Strings::new());
        let stack = StackView {
            name: &id.namespace,
            debug: stack.is_some_and(|stack| stack.debug),
            dev: stack.is_some_and(|stack| stack.dev),
            variables: stack.map_or(&none, |stack| &stack.variables),
        };
        let root = Root { name: &id.name, namespace: &id.namespace, version, variables, stack };
        self.renderer.scope = Scope::new(serde_json::to_value(root).unwrap_or_default());
    }

    /// The view of the Component that a variable names.
    fn wire(&mut self, variable: &str, declared: &Variable, target: &str, followed: &mut usize) -> Option<Value> {
        let at = Path::new("spec.variables").field(variable);
        let Some(sibling) = self.subject.sibling(target) else {
            self.problems.add(Cause::Waiting, at, super::dependencies::absent(target));
            return None;
        };
        let subject = Subject::new(&sibling, self.subject.observed);
        let uses = &sibling.spec.template;
        let fits = |wanted: &String| wanted == uses || subject.template.as_ref().is_some_and(|t| t.succeeds(wanted));
        if let Some(wanted) =
            declared.template.as_ref().filter(|wanted| !fits(wanted) && sibling.unreadable().is_none())
        {
            let message = format!("Component {target:?} uses Template {uses:?}; name one that uses {wanted:?}");
            self.problems.invalid(at, message);
            return None;
        }
        let view = sibling_view(&sibling, &subject, followed);
        if *followed > MOST_FOLLOWED {
            let message = format!(
                "the port of Component {target:?} is made from others' ports in a circle, or from more than the limit \
                 of {MOST_FOLLOWED}; give one of them a port of its own"
            );
            self.problems.invalid(at, message);
        } else if view.is_none() {
            let message = format!("waits for Component {target:?}, which cannot be planned yet; see its status");
            self.problems.add(Cause::Waiting, at, message);
        }
        view
    }
}

fn sibling_view(sibling: &Component, subject: &Subject<'_>, followed: &mut usize) -> Option<Value> {
    *followed += 1;
    if *followed > MOST_FOLLOWED {
        return None;
    }
    let reads = subject.template.as_ref()?.workload()?.service.port_inputs();
    let wire = |name: &str| {
        reads
            .iter()
            .any(|input| input.first().is_none_or(|root| root == "Variables") && input.get(1).is_none_or(|n| n == name))
    };
    let mut planner = Planner::new(subject, Problems::default(), wire, Some(followed))
        .ok()
        .filter(|_| sibling.unreadable().is_none())?;
    let port = planner.main_port();
    let keys = planner.spec().keys.iter().map(|key| (key.name.as_str(), keys::locate(key, sibling))).collect();
    let view = SiblingView { name: sibling.name(), port, keys };
    planner.renderer.failures.is_empty().then(|| serde_json::to_value(view).ok())?
}
