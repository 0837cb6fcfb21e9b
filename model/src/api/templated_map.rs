//! Labels and annotations that are either written out, or one template that gives them all.
//!
//! Both forms are kept as [`Strings`]. The template has the key [`WHOLE_MAP`], which no label or annotation can have.

use std::fmt;

use schemars::{Schema, SchemaGenerator, json_schema};
use serde::{Deserializer, Serialize, Serializer, de};

use super::Strings;

pub(crate) const WHOLE_MAP: &str = "";

pub(super) fn schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"x-kubernetes-preserve-unknown-fields": true, "additionalProperties": {"type": "string"}})
}

pub(super) fn serialize<S: Serializer>(map: &Strings, serializer: S) -> Result<S::Ok, S::Error> {
    match map.get(WHOLE_MAP) {
        Some(template) => template.serialize(serializer),
        None => map.serialize(serializer),
    }
}

pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Strings, D::Error> {
    deserializer.deserialize_any(Visitor)
}

struct Visitor;

impl<'de> de::Visitor<'de> for Visitor {
    type Value = Strings;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map, or a template that gives one with toJson")
    }

    fn visit_str<E: de::Error>(self, template: &str) -> Result<Strings, E> {
        Ok([(WHOLE_MAP.to_owned(), template.to_owned())].into())
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut entries: A) -> Result<Strings, A::Error> {
        let mut map = Strings::new();
        while let Some((key, value)) = entries.next_entry::<String, String>()? {
            if key == WHOLE_MAP {
                return Err(de::Error::custom("has an empty key; give it a name"));
            }
            map.insert(key, value);
        }
        Ok(map)
    }
}
