//! The names that a `runtime` Template's strings may read.

use crate::{
    api::{TemplateSpec, Variable, VariableType},
    language::Shape,
};

/// It must match the values that `plan::scope` builds. The Service adds `.Port` and `.TargetPort`.
pub(super) fn shape(spec: &TemplateSpec) -> Shape {
    use Shape::{Any, List, Map, Scalar};
    let variable = |variable: &Variable| match (variable.type_, variable.items.map(|items| items.0)) {
        (VariableType::Object, _) => Map(Box::new(Any)),
        (VariableType::Array, None | Some(VariableType::Object)) => List(Box::new(Any)),
        (VariableType::Array, Some(_)) => List(Box::new(Scalar)),
        (VariableType::Component, _) => {
            let key = fields([("Secret", Scalar), ("Key", Scalar)]);
            fields([
                ("Name", Scalar),
                ("Port", Scalar),
                ("Keys", Map(Box::new(key))),
                ("Outputs", Map(Box::new(Scalar))),
            ])
        }
        _ => Scalar,
    };
    let variables = spec.variables.iter().map(|(name, declared)| (name.clone(), variable(declared))).collect();
    fields([
        ("Name", Scalar),
        ("Namespace", Scalar),
        ("Version", Scalar),
        ("Replicas", Scalar),
        ("Variables", Shape::Fields(variables)),
        ("Stack", fields([("Name", Scalar), ("Debug", Scalar), ("Dev", Scalar), ("Variables", Map(Box::new(Scalar)))])),
    ])
}

fn fields<const N: usize>(fields: [(&str, Shape); N]) -> Shape {
    Shape::Fields(fields.into_iter().map(|(name, shape)| (name.to_owned(), shape)).collect())
}
