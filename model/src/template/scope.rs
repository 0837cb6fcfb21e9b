//! The names that a `runtime` Template's strings may read.

use std::collections::BTreeMap;

use crate::{
    api::{TemplateSpec, Variable, VariableType},
    language::Shape,
};

/// Returns the shape of the scope, which must match the values that `plan::scope` builds. The Service adds `.Port` and
/// `.TargetPort`.
pub(super) fn shape(spec: &TemplateSpec) -> Shape {
    use Shape::{Map, Scalar};
    fields([
        ("Name", Scalar),
        ("Namespace", Scalar),
        ("Version", Scalar),
        ("Replicas", Scalar),
        ("Variables", variables(&spec.variables)),
        ("Stack", fields([("Name", Scalar), ("Debug", Scalar), ("Dev", Scalar), ("Variables", Map(Box::new(Scalar)))])),
    ])
}

fn variables(declared: &BTreeMap<String, Variable>) -> Shape {
    Shape::Fields(declared.iter().map(|(name, declared)| (name.clone(), variable(declared))).collect())
}

fn variable(declared: &Variable) -> Shape {
    use Shape::{Any, List, Map, Scalar};
    let element = match declared.element_type() {
        Some(VariableType::Object) if !declared.properties.is_empty() => variables(&declared.properties),
        Some(VariableType::Object) => Map(Box::new(Any)),
        Some(VariableType::Component) => {
            let key = fields([("Secret", Scalar), ("Key", Scalar)]);
            fields([
                ("Name", Scalar),
                ("Port", Scalar),
                ("Keys", Map(Box::new(key))),
                ("Outputs", Map(Box::new(Scalar))),
            ])
        }
        Some(_) => Scalar,
        None => Any,
    };
    if declared.type_ == VariableType::Array { List(Box::new(element)) } else { element }
}

fn fields<const N: usize>(fields: [(&str, Shape); N]) -> Shape {
    Shape::Fields(fields.into_iter().map(|(name, shape)| (name.to_owned(), shape)).collect())
}
