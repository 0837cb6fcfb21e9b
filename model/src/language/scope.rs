//! The values that a template reads.

use std::collections::BTreeMap;
use std::sync::Arc;

use gotmpl::Value;
use serde_json::Value as Json;

/// What `.` and `$` are at the start of a template. Clones share their values.
#[derive(Clone, Debug)]
pub struct Scope(pub(super) Value);

impl Scope {
    /// The fields of a JSON object.
    #[expect(clippy::needless_pass_by_value, reason = "callers build the object for this alone")]
    pub fn new(fields: Json) -> Self {
        Self(convert(&fields))
    }

    /// Adds or replaces a top-level field.
    pub fn with(&self, name: &str, value: &Json) -> Self {
        self.with_value(name, convert(value))
    }

    /// Adds a top-level map of other scopes, which share their values with it.
    pub(crate) fn with_all<'a>(&self, name: &str, entries: impl IntoIterator<Item = (&'a str, &'a Self)>) -> Self {
        let entries = entries.into_iter().map(|(key, entry)| (key.into(), entry.0.clone()));
        self.with_value(name, Value::Map(Arc::new(entries.collect())))
    }

    fn with_value(&self, name: &str, value: Value) -> Self {
        let mut fields = match &self.0 {
            Value::Map(fields) => BTreeMap::clone(fields),
            _ => BTreeMap::new(),
        };
        fields.insert(name.into(), value);
        Self(Value::Map(Arc::new(fields)))
    }
}

pub(super) fn convert(json: &Json) -> Value {
    match json {
        Json::Null => Value::Nil,
        Json::Bool(flag) => Value::Bool(*flag),
        Json::Number(number) => match (number.as_i64(), number.as_u64(), number.as_f64()) {
            (Some(integer), ..) => Value::Int(integer),
            (_, Some(large), _) => Value::Uint(large),
            (.., Some(float)) => whole(float).map_or(Value::Float(float), Value::Int),
            _ => Value::Nil,
        },
        Json::String(text) => Value::String(text.as_str().into()),
        Json::Array(items) => Value::List(items.iter().map(convert).collect()),
        Json::Object(entries) => {
            Value::Map(Arc::new(entries.iter().map(|(key, value)| (key.as_str().into(), convert(value))).collect()))
        }
    }
}

/// Returns a float as an integer, if it is a whole number that fits.
#[expect(clippy::cast_possible_truncation, reason = "it is whole and in range")]
pub(super) fn whole(number: f64) -> Option<i64> {
    (number.fract() == 0.0 && number.abs() < 9e18).then_some(number as i64)
}
