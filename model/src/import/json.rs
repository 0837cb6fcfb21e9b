//! Helpers for JSON values. The input is kept as JSON, since it may be of any kind and have fields newer than our
//! types.

use serde_json::{Map, Value};

use crate::problem::{Path, Step};

/// The items of a list. Anything else has none.
pub(super) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The entries of a map. Anything else has none.
pub(super) fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

/// The text of a string. Anything else is empty.
pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A string, number or boolean as it would be printed.
pub(super) fn printed(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

/// Whether it is null, or a list or map with nothing in it.
pub(super) fn is_blank(value: &Value) -> bool {
    value.is_null() || value.as_array().is_some_and(Vec::is_empty) || value.as_object().is_some_and(Map::is_empty)
}

/// Whether a map has no keys but these.
pub(super) fn has_only(value: &Value, keys: &[&str]) -> bool {
    entries(value).all(|(key, _)| keys.contains(&key.as_str()))
}

/// Sets an entry of a map, unless the value is blank.
pub(super) fn put(map: &mut Value, key: &str, value: &Value) {
    if !is_blank(value) {
        map[key] = value.clone();
    }
}

/// Appends to the list under a key.
pub(super) fn push(map: &mut Value, key: &str, item: Value) {
    match &mut map[key] {
        Value::Array(list) => list.push(item),
        other => *other = Value::Array(vec![item]),
    }
}

/// Every value at a path of dotted fields. A list on the way, or at the end, stands for each of its items.
pub(super) fn all<'a>(value: &'a Value, path: &str) -> Vec<&'a Value> {
    match value {
        Value::Null => Vec::new(),
        Value::Array(list) => list.iter().flat_map(|item| all(item, path)).collect(),
        _ if path.is_empty() => vec![value],
        _ => {
            let (field, rest) = path.split_once('.').unwrap_or((path, ""));
            all(&value[field], rest)
        }
    }
}

/// Visits each map at a path of dotted fields, which is read as in [`all`].
pub(super) fn each_map(value: &mut Value, path: &str, visit: &mut dyn FnMut(&mut Map<String, Value>)) {
    match value {
        Value::Array(list) => list.iter_mut().for_each(|item| each_map(item, path, visit)),
        Value::Object(map) if path.is_empty() => visit(map),
        Value::Object(map) => {
            let (field, rest) = path.split_once('.').unwrap_or((path, ""));
            if let Some(inner) = map.get_mut(field) {
                each_map(inner, rest, visit);
            }
        }
        _ => {}
    }
}

/// Removes the field at a dotted path wherever its value meets a condition.
pub(super) fn remove_if(value: &mut Value, path: &str, condition: impl Fn(&Value) -> bool) {
    let (parent, field) = path.rsplit_once('.').unwrap_or(("", path));
    each_map(value, parent, &mut |map| {
        if map.get(field).is_some_and(&condition) {
            map.remove(field);
        }
    });
}

pub(super) fn remove(value: &mut Value, path: &str) {
    remove_if(value, path, |_| true);
}

/// Removes the field that a problem names.
pub(super) fn remove_at(value: &mut Value, path: &Path) {
    let Some((Step::Field(field), parents)) = path.steps().split_last() else { return };
    let parent = parents.iter().try_fold(value, |value, step| match step {
        Step::Field(name) => value.get_mut(name.as_str()),
        Step::Index(index) => value.get_mut(*index),
    });
    if let Some(Value::Object(map)) = parent {
        map.remove(field.as_str());
    }
}

/// Visits each entry of each map, at any depth and the outer ones first.
pub(super) fn walk<'a>(value: &'a Value, visit: &mut dyn FnMut(&'a str, &'a Value)) {
    for item in items(value) {
        walk(item, visit);
    }
    for (key, inner) in entries(value) {
        visit(key, inner);
        walk(inner, visit);
    }
}

/// Visits a value and all that is in it, the inner ones first.
pub(super) fn walk_mut(value: &mut Value, visit: &mut dyn FnMut(&mut Value)) {
    match value {
        Value::Array(list) => list.iter_mut().for_each(|item| walk_mut(item, visit)),
        Value::Object(map) => map.values_mut().for_each(|inner| walk_mut(inner, visit)),
        _ => {}
    }
    visit(value);
}

/// Whether any string in a value, at any depth, meets a condition.
pub(super) fn any_text(value: &Value, condition: &dyn Fn(&str) -> bool) -> bool {
    match value {
        Value::String(text) => condition(text),
        Value::Array(list) => list.iter().any(|item| any_text(item, condition)),
        Value::Object(map) => map.values().any(|inner| any_text(inner, condition)),
        _ => false,
    }
}
