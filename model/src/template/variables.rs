//! `variables`: the rules that a value must keep to.

use std::collections::BTreeMap;

use regex::{Regex, RegexBuilder};
use serde_json::Value;

use crate::{
    Path, Problems,
    api::{Scalar, Variable, VariableType as Type},
    quantity::Amount,
    syntax,
    wording::{clip, some_of},
};

#[derive(Debug)]
pub(crate) struct Rules(pub BTreeMap<String, Rule>);

#[derive(Debug)]
pub(crate) struct Rule {
    pub declared: Variable,
    /// The type that the rules below apply to: an array's elements, or else the value. None takes anything.
    element: Option<Type>,
    pattern: Option<Regex>,
    allowed: Vec<Value>,
    minimum: Option<f64>,
    maximum: Option<f64>,
    pub default: Option<Value>,
    /// Whether it feeds secret config, so that messages must not repeat it.
    hidden: bool,
}

impl Rules {
    pub fn compile(
        variables: &BTreeMap<String, Variable>,
        is_secret: impl Fn(&str) -> bool,
        problems: &mut Problems,
    ) -> Self {
        let compile = |(name, variable): (&String, &Variable)| {
            let at = Path::new("spec.variables").field(name);
            problems.check(&at, syntax::data_key(name));
            (name.clone(), Rule::compile(variable, is_secret(name), &at, problems))
        };
        Self(variables.iter().map(compile).collect())
    }

    pub fn hides(&self, name: &str) -> bool {
        self.0.get(name).is_some_and(|rule| rule.hidden)
    }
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
    fn compile(variable: &Variable, hidden: bool, at: &Path, problems: &mut Problems) -> Self {
        let element =
            if variable.type_ == Type::Array { variable.items.map(|items| items.0) } else { Some(variable.type_) };
        let numeric = matches!(element, Some(Type::Integer | Type::Number | Type::Quantity));
        let plain = numeric || matches!(element, Some(Type::String | Type::Boolean | Type::Component));
        let nested = matches!(variable.items.map(|items| items.0), Some(Type::Array | Type::Component));
        let fits = [
            ("items", variable.items.is_none() || variable.type_ == Type::Array, "type array"),
            ("items", !nested, "elements of type string, integer, number, boolean, quantity and object"),
            ("template", variable.template.is_none() || variable.type_ == Type::Component, "type component"),
            (
                "pattern",
                variable.pattern.is_none() || matches!(element, Some(Type::String | Type::Component)),
                "strings",
            ),
            ("enum", variable.allowed.is_empty() || plain, "strings, numbers, booleans and quantities"),
            ("minimum", variable.minimum.is_none() || numeric, "the types integer, number and quantity"),
            ("maximum", variable.maximum.is_none() || numeric, "the types integer, number and quantity"),
        ];
        for (field, _, what) in fits.into_iter().filter(|(_, fits, _)| !fits) {
            problems.invalid(at.field(field), format!("applies only to {what}; remove it, or change the type"));
        }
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
            default: None,
            hidden,
        };
        if plain {
            let entry = |(index, entry): (usize, &Scalar)| {
                problems.check(at.field("enum").index(index), rule.one(&entry.0.as_str().into()))
            };
            rule.allowed = variable.allowed.iter().enumerate().filter_map(entry).collect();
        }
        rule.default = variable.default.as_ref().and_then(|value| rule.accept(value, &at.field("default"), problems));
        rule
    }

    pub fn accept(&self, value: &Value, at: &Path, problems: &mut Problems) -> Option<Value> {
        match (self.declared.type_, value) {
            (Type::Array, Value::Array(items)) => {
                let accept = |(index, item)| problems.check(at.index(index), self.one(item));
                let accepted: Vec<Option<Value>> = items.iter().enumerate().map(accept).collect();
                accepted.into_iter().collect::<Option<Vec<Value>>>().map(Value::Array)
            }
            (Type::Array, _) => {
                problems.check(at, Err(format!("{} is not a list; write it as [a, b]", self.show(value))))
            }
            _ => problems.check(at, self.one(value)),
        }
    }

    /// The value in its type's own form as far as it has one, whatever the other rules say of it.
    pub fn normalize(&self, value: &Value) -> Value {
        let one = |value: &Value| {
            self.element.and_then(|element| coerce(element, value).ok()).unwrap_or_else(|| value.clone())
        };
        match (self.declared.type_, value) {
            (Type::Array, Value::Array(items)) => items.iter().map(one).collect(),
            _ => one(value),
        }
    }

    fn one(&self, given: &Value) -> Result<Value, String> {
        let Some(element) = self.element else { return Ok(given.clone()) };
        let shown = || self.show(given);
        let value = coerce(element, given).map_err(|fix| format!("{} {fix}", shown()))?;
        if element == Type::Component && value == "" {
            return Ok(value);
        }
        let size = magnitude(element, &value);
        let same = |allowed: &Value| *allowed == value || (size.is_some() && magnitude(element, allowed) == size);
        if !self.allowed.is_empty() && !self.allowed.iter().any(same) {
            return Err(format!("{} is not allowed; use one of {}", shown(), some_of(&self.allowed, ", ")));
        }
        if let Some(pattern) = self.pattern.as_ref().filter(|pattern| !pattern.is_match(value.as_str().unwrap_or(""))) {
            return Err(format!("{} does not match the pattern {pattern}; use a value that does", shown()));
        }
        match (size, &self.declared.minimum, &self.declared.maximum) {
            (Some(size), Some(Scalar(least)), _) if self.minimum.is_some_and(|minimum| size < minimum) => {
                Err(format!("{} is below the minimum; use at least {least}", shown()))
            }
            (Some(size), _, Some(Scalar(most))) if self.maximum.is_some_and(|maximum| size > maximum) => {
                Err(format!("{} is above the maximum; use at most {most}", shown()))
            }
            _ => Ok(value),
        }
    }

    fn show(&self, value: &Value) -> String {
        if self.hidden { "the value".to_owned() } else { clip(&value.to_string(), 80) }
    }
}

/// The value in its type's own form, or the rest of a sentence that begins with the value.
fn coerce(type_: Type, value: &Value) -> Result<Value, &'static str> {
    let text = match value {
        Value::String(text) => text.clone(),
        Value::Number(_) | Value::Bool(_) => value.to_string(),
        _ => String::new(),
    };
    match (type_, value) {
        (Type::String, Value::String(_)) | (Type::Object, Value::Object(_)) | (Type::Array, Value::Array(_)) => {
            Ok(value.clone())
        }
        (Type::String, Value::Number(_)) => Err("is a number, not a string; quote it (YAML reads 1.10 as 1.1)"),
        (Type::String, Value::Bool(_)) => Err("is a boolean, not a string; quote it (YAML reads yes and on as true)"),
        (Type::String, _) => Err("is not a string; give text"),
        (Type::Integer, _) => {
            let whole = if value.is_number() { text.strip_suffix(".0").unwrap_or(&text) } else { &text };
            whole.parse::<i64>().map(Value::from).map_err(|_| "is not an integer; use a whole number")
        }
        (Type::Number, _) => text.parse().map(Value::Number).map_err(|_| "is not a number; use one like 2 or 0.5"),
        (Type::Boolean, _) => text.parse().map(Value::Bool).map_err(|_| "is not a boolean; use true or false"),
        (Type::Quantity, _) if Amount::parse(&text).is_ok() => Ok(text.into()),
        (Type::Quantity, _) => Err("is not a quantity; write one like 500m, 2, 128Mi or 1.5Gi"),
        (Type::Component, Value::String(name)) if name.is_empty() || syntax::service_name(name).is_ok() => {
            Ok(value.clone())
        }
        (Type::Component, _) => Err("is not the name of a Component; name one in this namespace"),
        (Type::Object, _) => Err("is not an object; write it as {key: value}"),
        (Type::Array, _) => Err("is not a list; write it as [a, b]"),
    }
}

/// For comparing values that have more than one spelling.
pub(crate) fn magnitude(type_: Type, value: &Value) -> Option<f64> {
    match type_ {
        Type::Quantity => Amount::parse(value.as_str()?).ok().map(Amount::approximate),
        _ => value.as_f64(),
    }
}
