//! Validating values against their variables' rules, and filling in those that are not given.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::{
    Rule, Rules,
    source::{Given, Source},
};
use crate::{
    Cause, Path, Problem, Problems,
    api::{Scalar, Strings, Variable, VariableType as Type},
    quantity::{Amount, not_a_quantity},
    syntax,
    wording::{clip, some_of, suggest},
};

/// The values of a Component's variables. One that is required and not given is in neither map.
#[derive(Default)]
pub(crate) struct Variables {
    /// The valid values, whether given or defaulted, each converted to its declared type.
    pub accepted: BTreeMap<String, Value>,
    /// The values that were given and break a rule.
    pub refused: BTreeMap<String, Value>,
}

/// The Component that the values are for. There is none while a Template's own defaults are checked.
pub(crate) struct Origin<'a> {
    pub template: &'a str,
    pub namespace: &'a str,
    /// The variables of its Stack, if that exists.
    pub stack: Option<&'a Strings>,
}

/// A value converted to its declared type as far as possible, even if it breaks another rule.
pub(crate) struct Checked {
    pub value: Value,
    is_valid: bool,
}

impl Rules {
    /// Validates the values that are given at `at`, and fills in the others.
    pub fn resolve(&self, given: Given<'_>, at: &Path, origin: Option<&Origin>, problems: &mut Problems) -> Variables {
        let mut variables = Variables::default();
        self.check_keys(given, at, origin, problems);
        for (name, rule) in &self.0 {
            let Some(checked) = rule.resolve(name, given, at, origin, problems) else { continue };
            let values = if checked.is_valid { &mut variables.accepted } else { &mut variables.refused };
            values.insert(name.clone(), checked.value);
        }
        variables
    }

    fn check_keys(&self, given: Given<'_>, at: &Path, origin: Option<&Origin>, problems: &mut Problems) {
        let mut keys = given.keys();
        keys.retain(|key| self.named(key).is_none());
        for key in keys.into_iter().take(Problems::MOST_OF_A_CAUSE) {
            let fix = suggest(key, self.0.keys().map(String::as_str));
            match origin {
                Some(Origin { template, .. }) => {
                    let message = format!("Template {template:?} has no such variable; {fix}");
                    problems.add(Cause::Unmatched, at.field(key), message);
                }
                None => problems.invalid(at.field(key), format!("is not among the `properties`; {fix}")),
            }
        }
    }
}

impl Rule {
    /// Returns none if the variable has no value.
    fn resolve(
        &self,
        name: &str,
        given: Given<'_>,
        parent: &Path,
        origin: Option<&Origin>,
        problems: &mut Problems,
    ) -> Option<Checked> {
        let at = parent.field(name);
        match Source::of(name, &self.declared, given, origin.and_then(|origin| origin.stack)) {
            Some(Source::Given { key, value }) => {
                let mut checked = self.check(value, &parent.field(key), origin, problems);
                checked.is_valid &= self.check_spellings(name, value, given, parent, problems);
                self.warn_if_deprecated(&parent.field(key), problems);
                Some(checked)
            }
            Some(Source::Stack { key, text }) => {
                let stack = origin.map_or("", |origin| origin.namespace);
                let mut found = Problems::default();
                let checked = self.check(&self.read_text(text), &at, origin, &mut found);
                for problem in found {
                    let message = format!("{} (from spec.variables.{key} of Stack {stack:?})", problem.message);
                    problems.push(Problem { message, ..problem });
                }
                Some(checked)
            }
            Some(Source::Default(value)) => {
                // Warnings about the Template's own default, such as for a former name, are not shown to the
                // Component's author.
                let mut found = Problems::default();
                let checked = self.check(value, &at, origin, &mut found);
                problems.extend(found.obstacles().cloned());
                Some(checked)
            }
            None => {
                problems.extend(self.missing(at, origin));
                None
            }
        }
    }

    /// Warns of each former name that is used. Returns false if the names do not agree on the value.
    fn check_spellings(&self, name: &str, value: &Value, given: Given<'_>, at: &Path, problems: &mut Problems) -> bool {
        let mut agree = true;
        for former in &self.declared.formerly {
            match given.get(former) {
                Some(other) if other == value => problems.push(
                    Problem::new(Cause::Notice, at.field(former), format!("is now called {name:?}; rename it"))
                        .with_code("variable-renamed"),
                ),
                Some(_) => {
                    let message =
                        format!("is a former name of {name:?}, which is given another value too; keep only {name:?}");
                    problems.invalid(at.field(former), message);
                    agree = false;
                }
                None => {}
            }
        }
        agree
    }

    fn warn_if_deprecated(&self, at: &Path, problems: &mut Problems) {
        let message = match self.declared.deprecation() {
            Some("") => "is deprecated; remove it".to_owned(),
            Some(advice) => format!("is deprecated: {}", one_line(advice)),
            None => return,
        };
        problems.push(Problem::new(Cause::Notice, at, message).with_code("variable-deprecated"));
    }

    /// A Stack's variables are strings, so a list or an object is written there as YAML or JSON.
    fn read_text(&self, text: &str) -> Value {
        if matches!(self.declared.type_, Type::Array | Type::Object)
            && let Some(value) = serde_json::from_str(text).ok().or_else(|| serde_saphyr::from_str(text).ok())
        {
            return value;
        }
        text.into()
    }

    /// Returns the problem to report for a required variable that has no value.
    fn missing(&self, at: Path, origin: Option<&Origin>) -> Option<Problem> {
        let Variable { type_, description, from_stack, .. } = &self.declared;
        let about = description.as_ref().map(|about| format!(" ({})", clip(about.trim(), 200))).unwrap_or_default();
        let fix = format!("set it to a value of type {type_}{about}");
        let Some(Origin { template, namespace, stack }) = origin else {
            // Without a Component there is no Stack, so a variable with `fromStack` may still get a value.
            return from_stack.is_none().then(|| Problem::new(Cause::Invalid, at, format!("is required; {fix}")));
        };
        let mut message = format!("is required by Template {template:?}; {fix}");
        let mut cause = Cause::Unmatched;
        if let Some(key) = from_stack {
            message = format!("{message}, or set spec.variables.{key} in Stack {namespace:?}");
            if stack.is_none() {
                message = format!("{message}, which may not have been applied yet");
                cause = Cause::StackNotFound;
            }
        }
        Some(Problem::new(cause, at, message))
    }

    pub fn check(&self, value: &Value, at: &Path, origin: Option<&Origin>, problems: &mut Problems) -> Checked {
        if self.declared.type_ != Type::Array {
            return self.check_element(value, at, origin, problems);
        }
        let Value::Array(items) = value else {
            problems.invalid(at, format!("{} is not a list; write it as [a, b]", self.show(value)));
            return Checked { value: value.clone(), is_valid: false };
        };
        let mut is_valid = true;
        let mut values = Vec::new();
        for (index, item) in items.iter().enumerate() {
            let checked = self.check_element(item, &at.index(index), origin, problems);
            is_valid &= checked.is_valid;
            values.push(checked.value);
        }
        Checked { value: values.into(), is_valid }
    }

    fn check_element(&self, value: &Value, at: &Path, origin: Option<&Origin>, problems: &mut Problems) -> Checked {
        if let Value::Object(fields) = value
            && !self.properties.0.is_empty()
        {
            let given = Given::Properties(fields);
            let Variables { accepted, refused } = self.properties.resolve(given, at, origin, problems);
            let is_valid = accepted.len() == self.properties.0.len();
            return Checked { value: accepted.into_iter().chain(refused).collect::<Map<_, _>>().into(), is_valid };
        }
        if let Some(value) = problems.check(at, self.one(value)) {
            return Checked { value, is_valid: true };
        }
        let typed = self.element.and_then(|element| coerce(element, value).ok());
        Checked { value: typed.unwrap_or_else(|| value.clone()), is_valid: false }
    }

    /// Checks a single value, or one element of a list. Its properties are not checked here.
    pub(super) fn one(&self, given: &Value) -> Result<Value, String> {
        let Some(element) = self.element else { return Ok(given.clone()) };
        let shown = || self.show(given);
        let value = coerce(element, given).map_err(|fix| format!("{} {fix}", shown()))?;
        if element == Type::Component && value == "" {
            let is_in_list = self.declared.type_ == Type::Array;
            return if is_in_list {
                Err("is empty; name a Component, or remove the item".to_owned())
            } else {
                Ok(value)
            };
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

/// A warning travels in an HTTP header, which takes no line breaks.
fn one_line(text: &str) -> String {
    clip(&text.split_whitespace().collect::<Vec<_>>().join(" "), 200)
}

/// Converts a value to this type. The error is the rest of a sentence that begins with the value.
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
        (Type::Quantity, _) => Err(not_a_quantity(&text)),
        (Type::Component, Value::String(name)) if name.is_empty() || syntax::service_name(name).is_ok() => {
            Ok(value.clone())
        }
        (Type::Component, _) => Err("is not the name of a Component; name one in this namespace"),
        (Type::Object, _) => Err("is not an object; write it as {key: value}"),
        (Type::Array, _) => Err("is not a list; write it as [a, b]"),
    }
}

/// Returns a value as a number, so that different spellings such as `1Gi` and `1024Mi` can be compared.
pub(crate) fn magnitude(type_: Type, value: &Value) -> Option<f64> {
    match type_ {
        Type::Quantity => Amount::parse(value.as_str()?).ok().map(Amount::approximate),
        _ => value.as_f64(),
    }
}
