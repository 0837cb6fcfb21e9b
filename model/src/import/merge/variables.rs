//! The variables of a merged Template, with each Component's value.

use serde_json::{Value, json};

use crate::{
    api::VariableType,
    import::{
        json::{has_only, is_blank, items, printed},
        names::{common, first_free, identifier},
    },
};

#[derive(Clone, Debug)]
pub(super) struct Variable {
    /// The name that the variable gets unless another variable has it.
    pub wanted_name: String,
    pub type_: VariableType,
    /// The variable's value for each Component.
    pub values: Vec<Value>,
    pub default: Option<Value>,
    pub description: String,
    /// Whether its values seem to be credentials.
    pub is_secret: bool,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Variables(pub Vec<(String, Variable)>);

impl Variables {
    /// Adds a variable and returns its name. Fields that would get the same name and have the same values share one
    /// variable.
    pub fn add(&mut self, variable: Variable) -> String {
        let wanted = identifier(&variable.wanted_name);
        let is_same = |known: &Variable| identifier(&known.wanted_name) == wanted && known.values == variable.values;
        if let Some((name, _)) = self.0.iter().find(|(_, known)| is_same(known)) {
            return name.clone();
        }
        let name = first_free(&wanted, "", |name| self.0.iter().all(|(taken, _)| taken != name));
        self.0.push((name.clone(), variable));
        name
    }

    /// Returns the Template's `variables`.
    pub fn declarations(&self) -> Value {
        self.0.iter().map(|(name, variable)| (name.clone(), variable.declaration())).collect()
    }

    /// Returns the `variables` of the Component at this index, without the values that equal the default.
    pub fn values_of(&self, member: usize) -> Value {
        let set = self.0.iter().filter(|(_, variable)| variable.default.as_ref() != Some(&variable.values[member]));
        set.map(|(name, variable)| (name.clone(), variable.values[member].clone())).collect()
    }
}

impl Variable {
    fn declaration(&self) -> Value {
        let mut declaration = json!({"type": self.type_, "description": self.description});
        if let Some(default) = &self.default {
            declaration["default"] = default.clone();
        }
        if self.type_ == VariableType::Array {
            let holds_objects = self.values.iter().flat_map(items).any(Value::is_object);
            declaration["items"] = if holds_objects { "object" } else { "string" }.into();
            // If every environment variable has a plain value, the properties are fixed, so that a Component's author
            // cannot add a reference to a Secret.
            let is_plain = |item: &Value| item["name"].is_string() && has_only(item, &["name", "value"]);
            if self.values.iter().flat_map(items).all(is_plain) {
                declaration["properties"] =
                    json!({"name": {"type": "string"}, "value": {"type": "string", "default": ""}});
            }
        }
        declaration
    }
}

/// Converts the values to one common type, and returns that type. Returns `None` if they have none.
pub(super) fn unify(values: &mut [Value], wanted: Option<VariableType>) -> Option<VariableType> {
    let type_of = |value: &Value| match value {
        Value::Bool(_) => VariableType::Boolean,
        Value::Number(number) if number.is_i64() => VariableType::Integer,
        Value::Number(_) => VariableType::Number,
        Value::Array(_) => VariableType::Array,
        Value::Object(_) => VariableType::Object,
        Value::String(_) | Value::Null => VariableType::String,
    };
    if wanted.is_none()
        && let Some(type_) = common(values.iter().map(type_of))
    {
        return Some(type_);
    }
    // A port may be a number for one Component and a name for another.
    for value in values {
        *value = printed(value)?.into();
    }
    Some(wanted.unwrap_or(VariableType::String))
}

/// The value that more than half of the Components have.
pub(super) fn majority(values: &[Value]) -> Option<&Value> {
    let mut sorted: Vec<(String, &Value)> = values.iter().map(|value| (value.to_string(), value)).collect();
    sorted.sort_by(|(one, _), (other, _)| one.cmp(other));
    // In a sorted list, a value that has the majority is always at the middle.
    let (_, middle) = sorted.get(sorted.len() / 2)?;
    let count = values.iter().filter(|value| value == middle).count();
    (2 * count > values.len()).then_some(*middle)
}

/// Whether a template's `default` would replace it.
pub(super) fn is_empty(value: &Value) -> bool {
    is_blank(value) || value == ""
}
