//! Gives a value the type of its field.

use std::sync::{Arc, LazyLock};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Map, Value as Json};

use super::types::{Object, Type};
use crate::language::expansion::escape;
use crate::language::scope::whole;
use crate::problem::Path;
use crate::quantity::Amount;
use crate::syntax;
use crate::wording::{quoted, suggest};

pub(super) const REQUIRED: &str = "this field is required; set it";

static ANY: LazyLock<Arc<Type>> = LazyLock::new(|| Type::Any.into());

impl Type {
    /// Reads text as a scalar of this type.
    pub(super) fn read(&self, text: String) -> Result<Json, String> {
        let integer = |least: i64, most: i64| {
            let number = text.trim().parse::<i64>().ok().filter(|number| (least..=most).contains(number));
            number.map(Json::from).ok_or_else(|| match text.trim().parse::<i128>() {
                Ok(_) => format!("{} is out of range; use a whole number from {least} to {most}", quoted(&text)),
                Err(_) => format!("{} is not a whole number; use one like 8080", quoted(&text)),
            })
        };
        match self {
            Self::String | Self::Expanded | Self::Any => Ok(text.into()),
            // The text may be a secret, so the message does not repeat it. Go's decoder passes over line breaks.
            Self::Base64 => match BASE64_STANDARD.decode(text.replace(['\r', '\n'], "")) {
                Ok(_) => Ok(text.into()),
                Err(_) => {
                    Err("this field takes base64; pass the value to b64enc, or in a Secret use `stringData`".to_owned())
                }
            },
            // The API server takes an empty string for a field that is not set.
            Self::Enum(values) if text.is_empty() || values.contains(&text) => Ok(text.into()),
            Self::Enum(values) => Err(format!(
                "the field has no value {}; {}",
                quoted(&text),
                suggest(&text, values.iter().map(String::as_str))
            )),
            Self::Number => match text.trim().parse::<serde_json::Number>() {
                Ok(number) => Ok(number.into()),
                Err(_) => Err(format!("{} is not a number; use one like 0.5", quoted(&text))),
            },
            Self::IntOrText => match text.parse::<i64>() {
                Ok(number) if number.to_string() == text => Ok(number.into()),
                _ => Ok(text.into()),
            },
            Self::Image => syntax::image(&text).map(|()| text.into()),
            Self::IntOrString if text.trim().is_empty() => Err(self.mismatch("an empty string")),
            Self::IntOrString if text.trim().parse::<i128>().is_err() => Ok(text.into()),
            Self::Int32 | Self::IntOrString => integer(i32::MIN.into(), i32::MAX.into()),
            Self::Int64 => integer(i64::MIN, i64::MAX),
            Self::Boolean => match text.trim().parse::<bool>() {
                Ok(flag) => Ok(flag.into()),
                Err(_) => Err(format!("{} is not a boolean; use true or false", quoted(&text))),
            },
            Self::Quantity => Amount::parse(text.trim()).map(|_| text.trim().into()),
            Self::List(_) | Self::Map(_) | Self::Object(_) => Err(self.mismatch("a string")),
        }
    }

    /// Reads rendered text, in which only what `shadow` marks is the Template's own.
    pub(super) fn read_rendered(&self, text: String, shadow: Option<&str>) -> Result<Json, String> {
        self.read(if matches!(self, Self::Expanded) && text.contains('$') { escape(&text, shadow) } else { text })
    }

    /// Converts a value that is neither a string nor a list or map of the expected type.
    pub(super) fn read_other(&self, value: &Json) -> Result<Json, String> {
        match (self, value) {
            (Self::Any, _) => Ok(value.clone()),
            (Self::IntOrString | Self::IntOrText, Json::Bool(_)) => Err(self.mismatch("a boolean")),
            (_, Json::Bool(flag)) if self.is_scalar() => self.read(flag.to_string()),
            (_, Json::Number(number)) if self.is_scalar() => match number.as_f64().filter(|_| number.is_f64()) {
                Some(float) if whole(float).is_none() && matches!(self, Self::IntOrString) => {
                    Err(self.mismatch("a fraction"))
                }
                Some(float) => self.read(float.to_string()),
                None => self.read(number.to_string()),
            },
            (_, Json::Bool(_)) => Err(self.mismatch("a boolean")),
            (_, Json::Number(_)) => Err(self.mismatch("a number")),
            (_, Json::Array(_)) => Err(self.mismatch("a list")),
            _ => Err(self.mismatch("a map")),
        }
    }

    fn mismatch(&self, given: &str) -> String {
        format!("this field takes {}, not {given}", self.name())
    }

    /// The type of an entry of this map or object.
    pub(super) fn entry(&self, key: &str) -> Result<&Arc<Self>, String> {
        match self {
            Self::Object(Object { fields, open, .. }) => match fields.get(key) {
                Some(field) => Ok(field),
                None if *open => Ok(&ANY),
                None => Err(format!("there is no such field; {}", suggest(key, fields.keys().map(String::as_str)))),
            },
            Self::Map(entry) => Ok(entry),
            Self::Any => Ok(&ANY),
            _ => Err(self.mismatch("a map")),
        }
    }

    /// The type of the items, if this may be a list.
    pub(super) fn item(&self) -> Option<&Arc<Self>> {
        match self {
            Self::List(item) => Some(item),
            Self::Any => Some(&ANY),
            _ => None,
        }
    }

    pub(super) fn required(&self) -> &[String] {
        match self {
            Self::Object(object) => &object.required,
            _ => &[],
        }
    }

    /// Checks and converts what `toJson` gave. Nothing in it is evaluated, and null is left out.
    pub(super) fn fill(
        &self,
        value: Json,
        shadow: &Json,
        path: &Path,
        refuse: &mut impl FnMut(Path, String),
    ) -> Option<Json> {
        let scalar = match (self, value) {
            (_, Json::Null) => return None,
            (Self::List(of), Json::Array(items)) => {
                let fill = |(index, item)| of.fill(item, &shadow[index], &path.index(index), refuse);
                return Some(items.into_iter().enumerate().filter_map(fill).collect());
            }
            (Self::Map(_) | Self::Object(_), Json::Object(entries)) => {
                for name in self.required().iter().filter(|name| entries.get(*name).is_none_or(Json::is_null)) {
                    refuse(path.field(name), REQUIRED.to_owned());
                }
                let mut filled = Map::new();
                for (key, item) in entries {
                    let path = path.field(&key);
                    match self.entry(&key) {
                        Ok(of) => filled.extend(of.fill(item, &shadow[&key], &path, refuse).map(|item| (key, item))),
                        Err(message) => refuse(path, message),
                    }
                }
                return Some(filled.into());
            }
            (_, Json::String(text)) => {
                let shadow = shadow.as_str().filter(|shadow| shadow.len() == text.len());
                self.read_rendered(text, shadow)
            }
            (_, other) => self.read_other(&other),
        };
        Some(scalar.unwrap_or_else(|message| {
            refuse(path.clone(), message);
            Json::Null
        }))
    }
}
