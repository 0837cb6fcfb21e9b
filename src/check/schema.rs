//! The schema validation that the API server does before it calls a validating webhook. The rules come from the CRDs
//! that `stackgate manifests` installs.

use std::sync::LazyLock;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    JSONSchemaProps as Schema, JSONSchemaPropsOrArray, JSONSchemaPropsOrBool,
};
use serde_json::{Map, Value};
use stackgate_model::wording::{quoted, suggest};
use stackgate_model::{Cause, Path, Problems, api};

use crate::files::Node;

struct Definition {
    kind: String,
    namespaced: bool,
    schema: Schema,
}

static DEFINITIONS: LazyLock<Vec<Definition>> = LazyLock::new(|| {
    let definitions = api::crds().into_iter().filter_map(|crd| {
        let mut schema = crd.spec.versions.into_iter().next()?.schema?.open_api_v3_schema?;
        let anything = Schema { x_kubernetes_preserve_unknown_fields: Some(true), ..Schema::default() };
        let implied = ["apiVersion", "kind", "metadata"].map(|field| (field.to_owned(), anything.clone()));
        schema.properties.get_or_insert_default().extend(implied);
        Some(Definition { kind: crd.spec.names.kind, namespaced: crd.spec.scope == "Namespaced", schema })
    });
    definitions.collect()
});

pub fn kinds() -> impl Iterator<Item = &'static str> {
    DEFINITIONS.iter().map(|definition| definition.kind.as_str())
}

pub fn is_namespaced(kind: &str) -> bool {
    DEFINITIONS.iter().any(|definition| definition.kind == kind && definition.namespaced)
}

/// Returns the values of the unknown fields at the top level of an object and in its `spec`.
pub fn unknown_fields(object: &Node) -> Vec<&Node> {
    let definition = DEFINITIONS.iter().find(|definition| object.text("kind") == Some(&definition.kind));
    let (mut unknown, mut level) = (Vec::new(), Some(object).zip(definition.map(|definition| &definition.schema)));
    while let Some((node, Schema { properties: Some(known), .. })) = level {
        unknown
            .extend(node.entries().iter().filter(|entry| !known.contains_key(&*entry.key)).map(|entry| &entry.value));
        level = node.get("spec").zip(known.get("spec"));
    }
    unknown
}

/// Validates everything but `metadata`. Like the API server, it drops `status`, and nulls in fields that are not
/// nullable.
pub fn check(kind: &str, object: &mut Value) -> Problems {
    let mut problems = Problems::default();
    for definition in DEFINITIONS.iter().filter(|definition| definition.kind == kind) {
        walk(&definition.schema, object, &Path::default(), &mut problems);
    }
    object.as_object_mut().map(|fields| fields.remove("status"));
    // The API server looks for unknown fields before it drops the status, and validates everything else afterwards.
    let status = Path::new("status");
    problems
        .into_iter()
        .filter(|problem| problem.cause == Cause::Unmatched || !problem.path.starts_with(&status))
        .collect()
}

fn walk(schema: &Schema, value: &mut Value, at: &Path, problems: &mut Problems) {
    if value.is_null() && schema.nullable == Some(true) {
        return;
    }
    if problems.check(at, check_type(schema, value)).is_none() {
        return;
    }
    problems.check(at, check_enum(schema, value).and_then(|()| check_bounds(schema, value)));
    match (value, &schema.items) {
        (Value::Object(fields), _) => walk_fields(schema, fields, at, problems),
        (Value::Array(items), Some(JSONSchemaPropsOrArray::Schema(each))) => {
            for (index, item) in items.iter_mut().enumerate() {
                walk(each, item, &at.index(index), problems);
            }
        }
        _ => {}
    }
}

fn walk_fields(schema: &Schema, fields: &mut Map<String, Value>, at: &Path, problems: &mut Problems) {
    let schema_of = |name: &str| match (
        schema.properties.as_ref().and_then(|known| known.get(name)),
        &schema.additional_properties,
    ) {
        (None, Some(JSONSchemaPropsOrBool::Schema(each))) => Some(&**each),
        (known, _) => known,
    };
    fields.retain(|name, value| !value.is_null() || schema_of(name).is_none_or(|field| field.nullable == Some(true)));
    for (name, value) in fields.iter_mut() {
        match schema_of(name) {
            Some(field) => walk(field, value, &at.field(name), problems),
            None if schema.x_kubernetes_preserve_unknown_fields == Some(true) => {}
            None => {
                let known = schema.properties.iter().flatten().map(|(known, _)| known.as_str());
                problems.add(Cause::Unmatched, at.field(name), format!("unknown field; {}", suggest(name, known)));
            }
        }
    }
    for name in schema.required.iter().flatten().filter(|name| !fields.contains_key(*name)) {
        problems.invalid(at.field(name), "is required; add it");
    }
}

fn check_type(schema: &Schema, value: &Value) -> Result<(), String> {
    let (wanted, fits) = match schema.type_.as_deref() {
        _ if schema.x_kubernetes_int_or_string == Some(true) => {
            ("an integer or a string", value.is_i64() || value.is_string())
        }
        Some("string") => ("a string", value.is_string()),
        Some("integer") => ("an integer", value.is_i64()),
        Some("number") => ("a number", value.is_number()),
        Some("boolean") => ("true or false", value.is_boolean()),
        Some("array") => ("a list", value.is_array()),
        Some("object") => ("a map", value.is_object()),
        _ => return Ok(()),
    };
    if fits { Ok(()) } else { Err(wrong_type(wanted, value)) }
}

/// Returns the message for a value of the wrong type. It never quotes the value, which may be secret config.
pub fn wrong_type(wanted: &str, value: &Value) -> String {
    let found = match value {
        Value::Null => "null",
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(_) => "a string",
        Value::Array(_) => "a list",
        Value::Object(_) => "a map",
    };
    let fix = match (wanted, value) {
        ("a string", Value::Bool(_)) => "; quote it, since YAML reads yes, no, on, off, y and n as booleans too",
        ("a string", Value::Number(_)) => "; quote it",
        ("an integer", Value::Number(_)) => " with a fraction, or one this large",
        ("an integer" | "a number" | "true or false", Value::String(_)) => "; write it without quotes",
        ("a list", Value::String(_)) => "; put it in [ ]",
        _ => "",
    };
    format!("must be {wanted}, not {found}{fix}")
}

fn check_enum(schema: &Schema, value: &Value) -> Result<(), String> {
    let Some(allowed) = schema.enum_.as_ref().filter(|all| all.iter().all(|one| one.0 != *value)) else {
        return Ok(());
    };
    let typed = value.as_str().unwrap_or_default();
    Err(format!(
        "the field has no value {}; {}",
        quoted(typed),
        suggest(typed, allowed.iter().filter_map(|one| one.0.as_str()))
    ))
}

fn check_bounds(schema: &Schema, value: &Value) -> Result<(), String> {
    let count = |count: usize| i64::try_from(count).unwrap_or(i64::MAX);
    match value {
        Value::Number(number) => within(&number.as_f64().unwrap_or_default(), schema.minimum, schema.maximum, ""),
        Value::String(text) => {
            within(&count(text.chars().count()), schema.min_length, schema.max_length, " characters")
        }
        Value::Array(items) => within(&count(items.len()), schema.min_items, schema.max_items, " items"),
        _ => Ok(()),
    }
}

fn within<T: PartialOrd + std::fmt::Display>(
    found: &T,
    least: Option<T>,
    most: Option<T>,
    unit: &str,
) -> Result<(), String> {
    match (least, most) {
        (Some(least), _) if *found < least => Err(format!("is {found}{unit}; use at least {least}")),
        (_, Some(most)) if *found > most => Err(format!("is {found}{unit}; use at most {most}")),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn assert_understood(schema: &Value) {
        const PLAIN: [&str; 14] = [
            "description",
            "enum",
            "format",
            "maxItems",
            "maxLength",
            "maximum",
            "minItems",
            "minLength",
            "minimum",
            "nullable",
            "required",
            "type",
            "x-kubernetes-int-or-string",
            "x-kubernetes-preserve-unknown-fields",
        ];
        for (keyword, inner) in schema.as_object().unwrap() {
            match keyword.as_str() {
                "properties" => inner.as_object().unwrap().values().for_each(assert_understood),
                "items" | "additionalProperties" => assert_understood(inner),
                other => assert!(PLAIN.contains(&other), "a CRD uses {other}, which `check` must learn"),
            }
        }
    }

    #[test]
    fn the_crds_use_no_keyword_that_is_not_checked() {
        assert_eq!(DEFINITIONS.len(), api::crds().len());
        for definition in DEFINITIONS.iter() {
            assert_understood(&json!(definition.schema)["properties"]["spec"]);
        }
    }

    #[test]
    fn bounds_are_inclusive() {
        let schema = Schema { minimum: Some(1.0), max_length: Some(2), ..Schema::default() };
        let verdicts = [json!(1), json!(0), json!("öß"), json!("abc")].map(|value| check_bounds(&schema, &value).err());
        let expected = [None, Some("is 0; use at least 1"), None, Some("is 3 characters; use at most 2")];
        assert_eq!(verdicts.each_ref().map(Option::as_deref), expected);
    }

    #[test]
    fn nulls_and_the_status_are_dropped() {
        let mut object =
            json!({"spec": {"template": "t", "config": {"a": null}, "dependsOn": null}, "status": {"replicas": "x"}});
        assert_eq!(check("Component", &mut object), Problems::default());
        assert_eq!(object, json!({"spec": {"template": "t", "config": {}}}));
    }
}
