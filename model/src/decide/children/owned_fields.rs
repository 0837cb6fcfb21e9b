//! Telling whether an object of any kind still holds what Stackgate applied.
//!
//! Values cannot be compared, since only the kind's own server knows how it defaults and normalises them. But whoever
//! changes or removes a field takes it out of Stackgate's entry in `managedFields`. So an object has not drifted for as
//! long as that entry covers every field that was applied.

use serde_json::{Map, Value};

/// Stackgate's entry in an object's `managedFields`.
pub(super) struct OwnedFields {
    /// The entry's `fieldsV1`.
    pub fields: Value,
    /// Whether another field manager owns any field.
    pub is_shared: bool,
}

impl OwnedFields {
    pub fn cover(&self, object: &Value) -> bool {
        object.as_object().into_iter().flatten().all(|(name, value)| match name.as_str() {
            "apiVersion" | "kind" => true,
            "metadata" => ["labels", "annotations"]
                .iter()
                .all(|map| self.covers_field(&self.fields["f:metadata"], map, &value[map])),
            name => self.covers_field(&self.fields, name, value),
        })
    }

    fn covers_field(&self, parent: &Value, name: &str, value: &Value) -> bool {
        match (parent.get(format!("f:{name}")), value) {
            (Some(owned), _) => self.covers(owned, value),
            (None, Value::Null) => true,
            // `managedFields` never records an empty keyed list. It records an empty atomic list until
            // someone fills it.
            (None, Value::Array(items)) => items.is_empty() && !self.is_shared,
            (None, Value::Object(fields)) => {
                !fields.is_empty() && fields.iter().all(|(name, field)| self.covers_field(&Value::Null, name, field))
            }
            (None, _) => false,
        }
    }

    fn covers(&self, owned: &Value, value: &Value) -> bool {
        let Some(parts) = owned.as_object() else { return false };
        // An atomic list or map is owned as a whole.
        if parts.is_empty() {
            return true;
        }
        match value {
            Value::Object(fields) => fields.iter().all(|(name, field)| self.covers_field(owned, name, field)),
            Value::Array(items) => items.iter().all(|item| parts.iter().any(|part| self.covers_item(part, item))),
            _ => true,
        }
    }

    /// Whether one entry of `fieldsV1` covers this list item. `step` is `k:<keys>` in a keyed list, and
    /// `v:<value>` in a set.
    fn covers_item(&self, (step, owned): (&String, &Value), item: &Value) -> bool {
        if let Some(value) = step.strip_prefix("v:") {
            return serde_json::from_str::<Value>(value).is_ok_and(|value| value == *item);
        }
        let keys: Option<Map<String, Value>> = step.strip_prefix("k:").and_then(|keys| serde_json::from_str(keys).ok());
        // A key that the item lacks has been defaulted, as a port's protocol is.
        let has_keys =
            keys.is_some_and(|keys| keys.iter().all(|(key, value)| item[key].is_null() || item[key] == *value));
        has_keys && self.covers(owned, item)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_field_or_item_that_another_manager_has_taken_is_drift() {
        let object = json!({
            "kind": "Service", "metadata": {"name": "a", "labels": {"x": "y"}},
            "spec": {"ports": [{"port": 80, "name": "http"}], "selector": {"a": "b"}, "tags": ["one"], "none": []},
        });
        let owned = json!({
            "f:metadata": {"f:labels": {"f:x": {}}},
            "f:spec": {
                "f:ports": {r#"k:{"port":80,"protocol":"TCP"}"#: {".": {}, "f:port": {}, "f:name": {}}},
                "f:selector": {}, "f:tags": {r#"v:"one""#: {}},
            },
        });
        let cover = |fields: &Value, object| OwnedFields { fields: fields.clone(), is_shared: false }.cover(object);
        assert!(cover(&owned, &object));
        assert!(!OwnedFields { fields: owned.clone(), is_shared: true }.cover(&object));
        let port = r#"/f:spec/f:ports/k:{"port":80,"protocol":"TCP"}"#;
        for (parent, taken) in
            [("/f:metadata", "f:labels"), ("/f:spec", "f:selector"), (port, "f:name"), ("/f:spec", "f:tags")]
        {
            let mut rest = owned.clone();
            rest.pointer_mut(parent).unwrap().as_object_mut().unwrap().remove(taken);
            assert!(!cover(&rest, &object), "{taken}");
        }
    }
}
