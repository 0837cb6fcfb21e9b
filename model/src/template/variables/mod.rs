//! `variables`: the rules that a value must satisfy.
//!
//! This file checks and compiles the declarations. `source` finds a variable's value, `values` validates it against the
//! rules, and `wiring` finds the Components that it names.

mod source;
#[cfg(test)]
mod tests;
mod values;
pub(crate) mod wiring;

use std::collections::BTreeMap;

use regex::{Regex, RegexBuilder};
use serde_json::Value;

pub(crate) use self::source::Given;
pub(crate) use self::values::{Origin, Variables, magnitude};
use crate::{
    Path, Problems,
    api::{Scalar, Variable, VariableType as Type},
    quantity::Amount,
    syntax,
    wording::{quoted, suggest},
};

/// The fields of a variable's declaration.
const FIELDS: [&str; 14] = [
    "type",
    "items",
    "template",
    "default",
    "description",
    "enum",
    "pattern",
    "minimum",
    "maximum",
    "immutable",
    "properties",
    "fromStack",
    "formerly",
    "deprecated",
];

/// A Template's variables, or the properties of one.
#[derive(Debug)]
pub(crate) struct Rules(pub BTreeMap<String, Rule>);

#[derive(Debug)]
pub(crate) struct Rule {
    pub declared: Variable,
    /// The type that the rules below apply to: that of an array's elements, or else of the value. `None` accepts any
    /// type.
    element: Option<Type>,
    pattern: Option<Regex>,
    allowed: Vec<Value>,
    minimum: Option<f64>,
    maximum: Option<f64>,
    pub properties: Rules,
    /// Whether any part of the value goes into secret config, so that messages must not quote it.
    pub hidden: bool,
}

impl Rules {
    /// `secrets` are the inputs that secret config reads, such as `["Variables", "token"]`.
    pub fn compile(variables: &BTreeMap<String, Variable>, secrets: Vec<Vec<String>>, problems: &mut Problems) -> Self {
        let secrets = with_aliases(variables, secrets);
        Self::compile_at(variables, &Path::new("spec.variables"), &["Variables".to_owned()], &secrets, problems)
    }

    /// `input` is how a template reads the map that holds these variables.
    fn compile_at(
        variables: &BTreeMap<String, Variable>,
        at: &Path,
        input: &[String],
        secrets: &[Vec<String>],
        problems: &mut Problems,
    ) -> Self {
        check_names(variables, at, problems);
        let mut rules = BTreeMap::new();
        for (name, variable) in variables {
            let at = at.field(name);
            // The unknown fields of a top-level variable are reported by the API server.
            if input.len() > 1 {
                for unknown in variable.unknown_fields.keys() {
                    problems.invalid(at.field(unknown), format!("unknown field; {}", suggest(unknown, FIELDS)));
                }
            }
            let input = [input, std::slice::from_ref(name)].concat();
            let properties = Self::compile_at(&variable.properties, &at.field("properties"), &input, secrets, problems);
            let hidden = secrets.iter().any(|secret| overlaps(secret, &input));
            rules.insert(name.clone(), Rule::compile(variable, properties, hidden, &at, problems));
        }
        Self(rules)
    }

    /// Returns the variable that has this name, or lists it in `formerly`.
    pub fn named(&self, name: &str) -> Option<(&String, &Rule)> {
        let had_it = |(_, rule): &(&String, &Rule)| rule.declared.formerly.iter().any(|former| former == name);
        self.0.get_key_value(name).or_else(|| self.0.iter().find(had_it))
    }
}

fn check_names(variables: &BTreeMap<String, Variable>, at: &Path, problems: &mut Problems) {
    let mut owners: BTreeMap<&str, &str> = variables.keys().map(|name| (name.as_str(), name.as_str())).collect();
    for (name, variable) in variables {
        problems.check(at.field(name), syntax::data_key(name));
        for (index, former) in variable.formerly.iter().enumerate() {
            let at = at.field(name).field("formerly").index(index);
            problems.check(&at, syntax::data_key(former));
            if let Some(owner) = owners.insert(former, name) {
                problems.invalid(at, format!("is already a name of the variable {}; remove it", quoted(owner)));
            }
        }
    }
}

/// Whether one input is the other, or a part of it.
pub(super) fn overlaps(one: &[String], other: &[String]) -> bool {
    one.starts_with(other) || other.starts_with(one)
}

/// Adds the aliases of these inputs. A variable with `fromStack` and its Stack variable are two ways to read the same
/// value.
pub(super) fn with_aliases(variables: &BTreeMap<String, Variable>, mut inputs: Vec<Vec<String>>) -> Vec<Vec<String>> {
    let mut aliases = Vec::new();
    for declaration in wiring::declarations(variables) {
        if let Some(name) = &declaration.variable.from_stack {
            aliases.push((declaration.input(), ["Stack", "Variables", name].map(str::to_owned).to_vec()));
        }
    }
    for (variable, in_stack) in &aliases {
        if inputs.iter().any(|input| overlaps(input, variable)) {
            inputs.push(in_stack.clone());
        }
    }
    for (variable, in_stack) in aliases {
        if inputs.iter().any(|input| overlaps(input, &in_stack)) {
            inputs.push(variable);
        }
    }
    inputs
}

/// The innermost declared variable that an input goes through, with the rest of the input.
pub(crate) fn declared_at<'a, 'i>(
    variables: &'a BTreeMap<String, Variable>,
    input: &'i [String],
) -> Option<(&'a Variable, &'i [String])> {
    let (name, rest) = input.split_first()?;
    let variable = variables.get(name)?;
    declared_at(&variable.properties, rest).or(Some((variable, rest)))
}

/// Compiles a user's regular expression, within a size that keeps matching quick.
pub(super) fn pattern(source: &str) -> Result<Regex, String> {
    RegexBuilder::new(source).size_limit(4 << 20).build().map_err(|error| {
        let error = error.to_string();
        let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
        format!("is not a usable regular expression: {cause}; use RE2 syntax")
    })
}

impl Rule {
    fn compile(variable: &Variable, properties: Rules, hidden: bool, at: &Path, problems: &mut Problems) -> Self {
        let element = variable.element_type();
        let numeric = matches!(element, Some(Type::Integer | Type::Number | Type::Quantity));
        let textual = matches!(element, Some(Type::String | Type::Component));
        let plain = numeric || textual || element == Some(Type::Boolean);
        let fits = [
            ("items", variable.items.is_none() || variable.type_ == Type::Array, "type array"),
            (
                "items",
                element != Some(Type::Array),
                "elements of type string, integer, number, boolean, quantity, object and component",
            ),
            ("template", variable.template.is_none() || element == Some(Type::Component), "type component"),
            ("pattern", variable.pattern.is_none() || textual, "strings"),
            ("enum", variable.allowed.is_empty() || plain, "strings, numbers, booleans and quantities"),
            ("minimum", variable.minimum.is_none() || numeric, "the types integer, number and quantity"),
            ("maximum", variable.maximum.is_none() || numeric, "the types integer, number and quantity"),
            (
                "properties",
                variable.properties.is_empty() || element == Some(Type::Object),
                "type object, and arrays of objects",
            ),
        ];
        for (field, _, what) in fits.into_iter().filter(|(_, fits, _)| !fits) {
            problems.invalid(at.field(field), format!("applies only to {what}; remove it, or change the type"));
        }
        check_from_stack(variable, &at.field("fromStack"), problems);
        let mut bound = |field: &str, bound: Option<&Scalar>| {
            if !numeric {
                return None;
            }
            problems.check(at.field(field), Amount::parse(&bound?.0)).map(Amount::approximate)
        };
        let minimum = bound("minimum", variable.minimum.as_ref());
        let maximum = bound("maximum", variable.maximum.as_ref());
        if minimum.zip(maximum).is_some_and(|(minimum, maximum)| minimum > maximum) {
            problems.invalid(at.field("minimum"), "is above `maximum`, so no value would do; lower it");
        }
        let pattern = variable.pattern.as_ref().and_then(|source| problems.check(at.field("pattern"), pattern(source)));
        let mut rule = Self {
            declared: variable.clone(),
            element,
            pattern,
            allowed: Vec::new(),
            minimum,
            maximum,
            properties,
            hidden,
        };
        if plain {
            let entry = |(index, entry): (usize, &Scalar)| {
                problems.check(at.field("enum").index(index), rule.one(&entry.0.as_str().into()))
            };
            rule.allowed = variable.allowed.iter().enumerate().filter_map(entry).collect();
        }
        if let Some(default) = &variable.default {
            rule.check(default, &at.field("default"), None, problems);
        }
        rule
    }
}

fn check_from_stack(variable: &Variable, at: &Path, problems: &mut Problems) {
    let Some(name) = &variable.from_stack else { return };
    problems.check(at, syntax::data_key(name));
    if variable.names_components() && variable.type_ != Type::Component {
        problems
            .invalid(at, "a Stack variable can name only one Component; put `fromStack` on a variable of that type");
    }
}
