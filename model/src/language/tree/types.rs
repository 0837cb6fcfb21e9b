//! The type of every field of a Kubernetes object.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value as Json, json};

use crate::language::Shape;

/// Stands for a string that only a live object can give.
pub(crate) const PLACEHOLDER: &str = "stackgate-placeholder";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Type {
    String,
    /// A string in which the kubelet expands `$(X)`.
    Expanded,
    Image,
    Base64,
    Enum(Vec<String>),
    Int32,
    Int64,
    Number,
    Boolean,
    /// A port or a percentage, in a built-in kind.
    IntOrString,
    /// `x-kubernetes-int-or-string`, which custom resources also use for quantities.
    IntOrText,
    Quantity,
    List(Arc<Type>),
    Map(Arc<Type>),
    Object(Object),
    /// The schema says nothing, as for a HelmRelease's `values`.
    Any,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Object {
    pub fields: BTreeMap<String, Arc<Type>>,
    pub required: Vec<String>,
    /// Whether it may have fields besides these: `x-kubernetes-preserve-unknown-fields`.
    pub open: bool,
}

impl Type {
    /// An object that may have any field.
    pub fn open_object() -> Self {
        Self::Object(Object { open: true, ..Object::default() })
    }

    pub fn is_scalar(&self) -> bool {
        !matches!(self, Self::List(_) | Self::Map(_) | Self::Object(_))
    }

    pub fn is_string(&self) -> bool {
        matches!(self, Self::String | Self::Expanded | Self::Image | Self::Base64 | Self::Enum(_))
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::String | Self::Expanded | Self::Image | Self::Base64 | Self::Enum(_) => "a string",
            Self::Int32 | Self::Int64 => "a whole number",
            Self::Number => "a number",
            Self::Boolean => "true or false",
            Self::IntOrString => "a whole number or a name",
            Self::IntOrText => "a whole number or a string",
            Self::Quantity => "a quantity",
            Self::List(_) => "a list",
            Self::Map(_) => "a map",
            Self::Object(_) => "an object",
            Self::Any => "any value",
        }
    }

    /// The type of a field that the schema declares.
    pub fn field(&self, name: &str) -> Option<&Arc<Self>> {
        if let Self::Object(object) = self { object.fields.get(name) } else { None }
    }

    /// The type at a path of fields, or that of its items if it is a list.
    pub(in crate::language) fn at_mut(&mut self, path: &[&str]) -> Option<&mut Self> {
        match (self, path) {
            (Self::List(item), _) => Arc::make_mut(item).at_mut(path),
            (Self::Object(object), [name, rest @ ..]) => Arc::make_mut(object.fields.get_mut(*name)?).at_mut(rest),
            (found, []) => Some(found),
            _ => None,
        }
    }

    /// Adds the fields that only `newer` has, at any depth.
    pub(in crate::language) fn extend(&mut self, newer: &Self) {
        match (self, newer) {
            (Self::List(item), Self::List(newer)) | (Self::Map(item), Self::Map(newer)) => {
                Arc::make_mut(item).extend(newer);
            }
            (Self::Object(object), Self::Object(newer)) => {
                for (name, newer) in &newer.fields {
                    match object.fields.get_mut(name) {
                        Some(known) => Arc::make_mut(known).extend(newer),
                        None => drop(object.fields.insert(name.clone(), newer.clone())),
                    }
                }
            }
            _ => {}
        }
    }

    /// What a template may read of a value of this type.
    pub fn shape(&self) -> Shape {
        match self {
            Self::List(item) => Shape::List(Box::new(item.shape())),
            Self::Map(entry) => Shape::Map(Box::new(entry.shape())),
            Self::Any | Self::Object(Object { open: true, .. }) => Shape::Any,
            Self::Object(object) => {
                Shape::Fields(object.fields.iter().map(|(name, field)| (name.clone(), field.shape())).collect())
            }
            _ => Shape::Scalar,
        }
    }

    /// Puts a placeholder of the right type at a path of fields in `value`, unless something is there.
    pub fn fill_placeholder(&self, value: &mut Json, path: &[String]) {
        let Some((name, rest)) = path.split_first() else {
            if value.is_null() {
                *value = self.placeholder(4);
            }
            return;
        };
        if let Ok(field) = self.entry(name)
            && (value.is_null() || value.is_object())
        {
            field.fill_placeholder(&mut value[name], rest);
        }
    }

    fn placeholder(&self, depth: usize) -> Json {
        match self {
            Self::Enum(values) => json!(values.first()),
            Self::Int32 | Self::Int64 | Self::Number | Self::IntOrString | Self::IntOrText => json!(1),
            Self::Quantity => json!("1"),
            Self::Base64 => json!(BASE64_STANDARD.encode(PLACEHOLDER)),
            Self::Boolean => json!(true),
            Self::List(item) => json!([item.placeholder(depth)]),
            Self::Object(object) if depth > 0 => {
                object.fields.iter().map(|(name, field)| (name.clone(), field.placeholder(depth - 1))).collect()
            }
            Self::Map(_) | Self::Object(_) => json!({}),
            Self::String | Self::Expanded | Self::Image | Self::Any => json!(PLACEHOLDER),
        }
    }
}
