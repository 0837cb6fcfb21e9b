use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Scalar, any_object, anything};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Variable {
    /// The type of its value (default `string`). A `component` names a Component in the same namespace.
    #[serde(rename = "type")]
    pub type_: VariableType,
    /// For an `array`: the type of its elements, such as `string`. The rules then apply to each element.
    #[schemars(schema_with = "anything")]
    pub items: Option<Items>,
    /// For a `component`, or an array of them: the Template that it must use.
    pub template: Option<String>,
    /// Its value where a Component gives none. Without a default the variable is required.
    #[schemars(schema_with = "anything")]
    pub default: Option<Value>,
    /// What it means, as refusals and `stackgate explain` show it.
    pub description: Option<String>,
    /// The only values allowed.
    #[serde(rename = "enum")]
    pub allowed: Vec<Scalar>,
    /// A regular expression that a string must match. Anchor it with `^` and `$`.
    pub pattern: Option<String>,
    /// The least integer, number or quantity allowed.
    pub minimum: Option<Scalar>,
    /// The greatest integer, number or quantity allowed.
    pub maximum: Option<Scalar>,
    /// Whether its value may never change, for as long as the Component or its retained data exists.
    pub immutable: bool,
    /// For an `object`, or an array's objects: its fields. Each is a variable with all of these settings.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "nested_variables")]
    pub properties: BTreeMap<String, Variable>,
    /// The Stack variable that gives its value where a Component gives none. It comes before `default`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from_stack: Option<String>,
    /// Its earlier names. A Component may still use one, and gets a warning.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub formerly: Vec<String>,
    /// What to do instead, or `true`. A Component that sets the variable gets a warning.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deprecated: Option<Scalar>,
    /// The fields that a variable does not have. The API server cannot find those under `properties`.
    #[serde(flatten)]
    #[schemars(skip)]
    pub unknown_fields: BTreeMap<String, Value>,
}

/// A CRD's schema cannot refer to itself, so the API server keeps whatever a nested variable holds.
fn nested_variables(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "additionalProperties": any_object(generator)})
}

impl Variable {
    /// The type that its rules apply to: that of an array's elements, or else its own. None takes anything.
    pub(crate) fn element_type(&self) -> Option<VariableType> {
        match (self.type_, self.items) {
            (VariableType::Array, Some(items)) => Some(items.0),
            (VariableType::Array, None) if self.properties.is_empty() => None,
            (VariableType::Array, None) => Some(VariableType::Object),
            (other, _) => Some(other),
        }
    }

    /// Whether it is an object that is made from the defaults of its properties where nobody gives it.
    pub(crate) fn is_group(&self) -> bool {
        self.type_ == VariableType::Object && !self.properties.is_empty()
    }

    /// Whether a Component has to set it, whatever its Stack has.
    pub(crate) fn is_required(&self) -> bool {
        if self.default.is_some() || self.from_stack.is_some() {
            return false;
        }
        !self.is_group() || self.properties.values().any(Self::is_required)
    }

    /// Whether it, or one of its properties, names a Component.
    pub(crate) fn names_components(&self) -> bool {
        self.element_type() == Some(VariableType::Component) || self.properties.values().any(Self::names_components)
    }

    /// What to do instead of setting it, if it is deprecated. That may be empty.
    pub(crate) fn deprecation(&self) -> Option<&str> {
        match self.deprecated.as_ref()?.0.trim() {
            "false" => None,
            "true" => Some(""),
            advice => Some(advice),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum VariableType {
    #[default]
    String,
    Integer,
    Number,
    Boolean,
    Quantity,
    Array,
    Object,
    Component,
}

impl std::fmt::Display for VariableType {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// An array's element type: `items: string`, or as in JSON Schema, `items: {type: string}`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Items(pub VariableType);

impl<'de> Deserialize<'de> for Items {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(deserializer)?;
        let name = match value.as_object() {
            Some(fields) if fields.len() == 1 => fields.get("type").unwrap_or(&value),
            _ => &value,
        };
        let fix = if name.is_object() {
            "takes only a type; put `properties` and the other rules beside `items`"
        } else {
            "use one of string, integer, number, boolean, quantity, object and component"
        };
        VariableType::deserialize(name).map(Self).map_err(|_| serde::de::Error::custom(fix))
    }
}
