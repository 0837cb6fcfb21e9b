//! What `kubectl apply` makes of an object that exists.
//!
//! It removes a field that the file lacks only if an earlier apply has set it. So what someone has scaled, patched or
//! annotated stays.

use serde_json::{Map, Value, json};

use crate::observed::Manager;

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// The live object once the file has been applied to it.
pub(super) fn merge(live: &Value, file: &Value) -> Value {
    let earlier = EarlierApplies::of(live);
    let mut merged = live.clone();
    let parts: [&[&str]; 6] = [
        &["spec"],
        &["data"],
        &["binaryData"],
        &["allowVolumeExpansion"],
        &["metadata", "labels"],
        &["metadata", "annotations"],
    ];
    for path in parts {
        let value = merge_value(at(live, path), at(file, path), &mut path.to_vec(), &earlier);
        *path.iter().fold(&mut merged, |object, name| &mut object[name]) = value;
    }
    // A Secret's `stringData` is written over its `data`, and is never stored.
    merged["stringData"] = file["stringData"].clone();
    merged
}

fn at<'a>(object: &'a Value, path: &[&str]) -> &'a Value {
    path.iter().fold(object, |object, name| &object[name])
}

fn merge_value<'a>(live: &'a Value, file: &Value, path: &mut Vec<&'a str>, earlier: &EarlierApplies<'_>) -> Value {
    let (Value::Object(live_fields), Value::Object(_) | Value::Null) = (live, file) else {
        let stays = file.is_null() && !earlier.have_set(path);
        return if stays { live.clone() } else { file.clone() };
    };
    let mut merged: Map<String, Value> = file.as_object().cloned().unwrap_or_default();
    for (name, live_field) in live_fields {
        // An explicit null removes a field, whoever has set it.
        if file.get(name).is_some_and(Value::is_null) {
            continue;
        }
        path.push(name);
        merged.insert(name.clone(), merge_value(live_field, &file[name], path, earlier));
        path.pop();
    }
    merged.retain(|_, value| !value.is_null());
    if file.is_null() && merged.is_empty() && earlier.have_set(path) { Value::Null } else { json!(merged) }
}

/// What client-side and server-side applies have left on an object.
struct EarlierApplies<'a> {
    last_applied: Option<Value>,
    server_side: Vec<&'a Value>,
    was_scaled: bool,
}

impl<'a> EarlierApplies<'a> {
    fn of(live: &'a Value) -> Self {
        let annotation = live["metadata"]["annotations"][LAST_APPLIED].as_str();
        let appliers =
            Manager::all(live).filter(|manager| manager.0["operation"] == "Apply" && !manager.is_our_apply());
        Self {
            last_applied: annotation.and_then(|json| serde_json::from_str(json).ok()),
            server_side: appliers.map(Manager::fields).collect(),
            was_scaled: Manager::all(live).any(|manager| manager.0["subresource"] == "scale"),
        }
    }

    fn have_set(&self, path: &[&str]) -> bool {
        if let Some(last_applied) = &self.last_applied {
            return !at(last_applied, path).is_null();
        }
        // Helm keeps its own record of what it has set, which is most likely all but the metadata and the scale.
        if self.server_side.is_empty() {
            return path[0] != "metadata" && !(self.was_scaled && path == ["spec", "replicas"]);
        }
        self.server_side.iter().any(|fields| owns(fields, path))
    }
}

fn owns(fields: &Value, path: &[&str]) -> bool {
    path.iter().try_fold(fields, |fields, name| fields.get(format!("f:{name}"))).is_some()
}
