//! Undoing a quirk of server-side apply: when an apply removes the last entry of a map, the API server turns the map
//! into `null`, although the applier wrote `{}`. A `serviceAccount: {}` would so come to mean no ServiceAccount.

use json_patch::{Patch, PatchOperation, ReplaceOperation, jsonptr::PointerBuf};
use serde_json::{Value, json, value::RawValue};

/// Returns the patch that turns each emptied map back into `{}`, and the patched object. Returns `None` if no map was
/// emptied.
pub(crate) fn restore(new: &RawValue, old: Option<&RawValue>) -> Option<(Patch, Box<RawValue>)> {
    // Few objects hold a null at all, and the others need not be decoded.
    if !new.get().contains("null") {
        return None;
    }
    let old: Value = serde_json::from_str(old?.get()).ok()?;
    let mut new: Value = serde_json::from_str(new.get()).ok()?;
    let mut emptied = Vec::new();
    for manager in new["metadata"]["managedFields"].as_array()? {
        if manager["operation"] == "Apply" {
            find("spec", &manager["fieldsV1"], &new, &old, &PointerBuf::new(), &mut emptied);
        }
    }
    if emptied.is_empty() {
        return None;
    }
    let replace = |path| PatchOperation::Replace(ReplaceOperation { path, value: json!({}) });
    let patch = Patch(emptied.into_iter().map(replace).collect());
    json_patch::patch(&mut new, &patch).ok()?;
    Some((patch, serde_json::value::to_raw_value(&new).ok()?))
}

/// Adds the emptied maps at or below the field `name` to `emptied`. `applied`, `new`, `old` and `parent` all describe
/// the map that holds that field.
fn find(name: &str, applied: &Value, new: &Value, old: &Value, parent: &PointerBuf, emptied: &mut Vec<PointerBuf>) {
    let Some(applied) = applied.get(format!("f:{name}")) else { return };
    let Some(old) = old.get(name).filter(|old| old.is_object()) else { return };
    let path = parent.with_trailing_token(name);
    match new.get(name) {
        Some(Value::Null) if *old != json!({}) => emptied.push(path),
        Some(new @ Value::Object(fields)) => {
            for name in fields.keys() {
                find(name, applied, new, old, &path, emptied);
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_map_that_an_apply_has_just_emptied_is_restored() {
        let restored = |operation: &str, old: Value| {
            let managers = json!([{"operation": operation, "fieldsV1": {"f:spec": {"f:runtime": {"f:a/b": {}}}}}]);
            let new = json!({"metadata": {"managedFields": managers}, "spec": {"runtime": {"a/b": null}}});
            let old = json!({"spec": {"runtime": {"a/b": old}}});
            let [new, old] = [new, old].map(|object| serde_json::value::to_raw_value(&object).unwrap());
            restore(&new, Some(&old)).map(|(patch, _)| json!(patch))
        };
        let patch = json!([{"op": "replace", "path": "/spec/runtime/a~1b", "value": {}}]);
        assert_eq!(restored("Apply", json!({"a": "b"})), Some(patch));
        assert_eq!(restored("Update", json!({"a": "b"})), None);
        for old in [json!({}), json!("text"), Value::Null] {
            assert_eq!(restored("Apply", old), None);
        }
    }
}
