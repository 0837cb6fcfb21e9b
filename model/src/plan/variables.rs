//! `variables`: a Component's values, under its Template's rules.

use std::collections::BTreeMap;

use serde_json::Value;

use super::Inputs;
use crate::{
    Cause, Path, Problems,
    api::Variable,
    wording::{clip, suggest},
};

/// A Component's variables. One that is required and not given is in neither map.
#[derive(Default)]
pub(super) struct Variables {
    /// The values that keep to their rules, given or by default, each in its type's own form.
    pub accepted: BTreeMap<String, Value>,
    /// The values that were given and break a rule.
    pub refused: BTreeMap<String, Value>,
}

/// Holds the Component's values to the Template's rules, and fills in the defaults.
pub(super) fn resolve(inputs: &Inputs<'_>, problems: &mut Problems) -> Variables {
    let rules = &inputs.compiled.variables.0;
    let given = &inputs.component.spec.variables;
    let at = |name| Path::new("spec.variables").field(name);
    for name in given.keys().filter(|name| !rules.contains_key(*name)).take(Problems::MOST_OF_A_CAUSE) {
        let fix = suggest(name, rules.keys().map(String::as_str));
        problems.add(Cause::Unmatched, at(name), format!("{} has no such variable; {fix}", inputs.template_id()));
    }
    let mut variables = Variables::default();
    for (name, rule) in rules {
        if let Some(value) = given.get(name).filter(|value| !value.is_null()) {
            match rule.accept(value, &at(name), problems) {
                Some(accepted) => variables.accepted.insert(name.clone(), accepted),
                None => variables.refused.insert(name.clone(), rule.normalize(value)),
            };
        } else if let Some(default) = &rule.default {
            variables.accepted.insert(name.clone(), default.clone());
        } else {
            let Variable { type_, description, .. } = &rule.declared;
            let about = description.as_ref().map(|about| format!(" ({})", clip(about.trim(), 200))).unwrap_or_default();
            let message = format!("is required by {}; set it to a value of type {type_}{about}", inputs.template_id());
            problems.add(Cause::Unmatched, at(name), message);
        }
    }
    variables
}
