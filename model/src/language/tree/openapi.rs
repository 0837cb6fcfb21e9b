//! Reads types from OpenAPI v3: a cluster's document, a CRD's schema, or what `k8s-openapi` has of a built-in kind.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value as Json;

use super::types::{Object, Type};

/// Kubernetes' schemas call these required, but the API server does without them.
const NOT_REALLY_REQUIRED: [&str; 3] = ["apiGroup", "podSelector", "serviceName"];

/// The parts of a schema that give a type. Descriptions, which are most of its size, are passed over.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Schema {
    #[serde(rename = "$ref")]
    reference: Option<String>,
    all_of: Vec<Schema>,
    #[serde(rename = "type")]
    type_: Option<String>,
    format: Option<String>,
    #[serde(rename = "enum")]
    allowed: Vec<Json>,
    default: Option<Json>,
    items: Option<Box<Schema>>,
    properties: BTreeMap<String, Schema>,
    additional_properties: Option<AdditionalProperties>,
    required: Vec<String>,
    #[serde(rename = "x-kubernetes-int-or-string")]
    int_or_string: bool,
    #[serde(rename = "x-kubernetes-preserve-unknown-fields")]
    preserve_unknown_fields: bool,
    #[serde(rename = "x-kubernetes-embedded-resource")]
    embedded_resource: bool,
    #[serde(rename = "x-kubernetes-group-version-kind")]
    pub kinds: Vec<GroupVersionKind>,
    #[serde(rename = "$defs")]
    definitions: BTreeMap<String, Schema>,
}

#[derive(Debug, Deserialize)]
#[serde(untagged)]
enum AdditionalProperties {
    Allowed(bool),
    Schema(Box<Schema>),
}

#[derive(Debug, Deserialize)]
pub(crate) struct GroupVersionKind {
    pub group: String,
    pub version: String,
    pub kind: String,
}

impl Type {
    /// The type of a built-in kind, or of a part of one, as `k8s-openapi` has it.
    pub fn of<T: schemars::JsonSchema>() -> Self {
        let schema = Schema::deserialize(schemars::schema_for!(T).as_value()).unwrap_or_default();
        Self::from_schema(&schema, &schema.definitions, true)
    }

    /// `definitions` are the schemas that references may name.
    pub fn from_schema(schema: &Schema, definitions: &BTreeMap<String, Schema>, is_built_in: bool) -> Self {
        Arc::unwrap_or_clone(Reader { definitions, is_built_in, known: BTreeMap::new() }.read(schema))
    }
}

struct Reader<'a> {
    definitions: &'a BTreeMap<String, Schema>,
    is_built_in: bool,
    /// Each definition is read once, and shared by all fields that have it.
    known: BTreeMap<&'a str, Arc<Type>>,
}

impl<'a> Reader<'a> {
    fn read(&mut self, schema: &'a Schema) -> Arc<Type> {
        if let Some(reference) = &schema.reference {
            return self.follow(reference);
        }
        // A cluster wraps a reference like this to give it a description.
        if let (None, [only]) = (&schema.type_, &schema.all_of[..])
            && only.reference.is_some()
        {
            return self.read(only);
        }
        Arc::new(match schema.type_.as_deref() {
            _ if schema.int_or_string => Type::IntOrText,
            Some("string") if schema.format.as_deref() == Some("byte") => Type::Base64,
            Some("string") if schema.allowed.is_empty() => Type::String,
            Some("string") => Type::Enum(schema.allowed.iter().filter_map(Json::as_str).map(str::to_owned).collect()),
            Some("integer") if schema.format.as_deref() == Some("int32") => Type::Int32,
            Some("integer") => Type::Int64,
            Some("number") => Type::Number,
            Some("boolean") => Type::Boolean,
            Some("array") => Type::List(schema.items.as_ref().map_or_else(|| Type::Any.into(), |item| self.read(item))),
            Some("object") => self.object(schema),
            _ => Type::Any,
        })
    }

    fn follow(&mut self, reference: &'a str) -> Arc<Type> {
        let name = reference.rsplit('/').next().unwrap_or_default();
        if name.ends_with(".api.resource.Quantity") {
            return Type::Quantity.into();
        }
        if name.ends_with(".intstr.IntOrString") {
            return Type::IntOrString.into();
        }
        if let Some(known) = self.known.get(name) {
            return known.clone();
        }
        // A definition that holds itself finds this entry, which ends the recursion.
        self.known.insert(name, Type::Any.into());
        let found = self.definitions.get(name).map_or_else(|| Type::Any.into(), |schema| self.read(schema));
        self.known.insert(name, found.clone());
        found
    }

    fn object(&mut self, schema: &'a Schema) -> Type {
        let open = match &schema.additional_properties {
            Some(AdditionalProperties::Schema(entry)) => return Type::Map(self.read(entry)),
            Some(AdditionalProperties::Allowed(allowed)) => *allowed,
            // A built-in object with no fields holds raw JSON.
            None => self.is_built_in && schema.properties.is_empty(),
        };
        let fields = schema.properties.iter().map(|(name, field)| (name.clone(), self.read(field))).collect();
        let mut required = schema.required.clone();
        if self.is_built_in {
            required.retain(|name| !NOT_REALLY_REQUIRED.contains(&name.as_str()));
        } else {
            required.retain(|name| schema.properties.get(name).is_none_or(|field| field.default.is_none()));
        }
        Type::Object(Object {
            fields,
            required,
            open: open || schema.preserve_unknown_fields || schema.embedded_resource,
        })
    }
}
