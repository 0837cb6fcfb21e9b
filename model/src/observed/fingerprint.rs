//! Telling whether a live object still holds what was applied, without keeping the object.
//!
//! Values are compared exactly. The few places where the API server rewrites or omits a value are known by their path
//! in Kubernetes' schema, and never by a key that a user could have chosen.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::quantity::Amount;

/// A hash of each field's path and of its value. It lives in memory only.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Fingerprint(Box<[(u64, u64)]>);

/// The fields that the API server leaves out when they are false or zero.
const OMITTED_WHEN_ZERO: [&str; 14] = [
    "hostIPC",
    "hostNetwork",
    "hostPID",
    "hostPort",
    "initialDelaySeconds",
    "readOnly",
    "stdin",
    "stdinOnce",
    "tty",
    "failureThreshold",
    "periodSeconds",
    "successThreshold",
    "timeoutSeconds",
    "partition",
];

/// The maps whose keys users choose. An empty string is a value like any other in them.
const STRING_MAPS: [&str; 7] =
    ["annotations", "data", "labels", "matchLabels", "nodeSelector", "options", "volumeAttributes"];

const NAMED_ITEMS: [&str; 8] = [
    "claims",
    "containers",
    "env",
    "imagePullSecrets",
    "initContainers",
    "resourceClaims",
    "schedulingGates",
    "volumes",
];

/// The field by which server-side apply tells the items of a list apart. The items of any other list are compared by
/// their position.
pub(crate) fn merge_key(path: &[&str]) -> Option<&'static str> {
    match path {
        ["spec", "ports"] => Some("port"),
        [.., "ports"] => Some("containerPort"),
        [.., list] if NAMED_ITEMS.contains(list) => Some("name"),
        [.., "volumeMounts"] => Some("mountPath"),
        [.., "volumeDevices"] => Some("devicePath"),
        [.., "hostAliases"] => Some("ip"),
        [.., "topologySpreadConstraints"] => Some("topologyKey"),
        _ => None,
    }
}

/// Whether the API server rewrites the value at this path to the canonical form of its quantity.
fn is_quantity(path: &[&str]) -> bool {
    matches!(
        path,
        [.., "resources", "limits" | "requests", _]
            | [.., "spec", "overhead" | "capacity", _]
            | [.., "emptyDir", "sizeLimit"]
            | [.., "resourceFieldRef", "divisor"]
    )
}

/// Whether the API server treats this value like no value.
fn is_omitted(path: &[&str], value: &Value) -> bool {
    match (path, value) {
        ([.., parent, _], _) if STRING_MAPS.contains(parent) => false,
        (_, Value::String(text)) => text.is_empty(),
        (_, Value::Array(items)) => items.is_empty(),
        ([.., field], _) => (value == false || value == 0) && OMITTED_WHEN_ZERO.contains(field),
        _ => false,
    }
}

/// One field of an object, as hashes of its path and its value.
struct Entry {
    path: u64,
    value: u64,
    comparison: Comparison,
}

#[derive(Clone, Copy, PartialEq)]
enum Comparison {
    Equal,
    /// The live object may lack this field although it was applied.
    EqualOrAbsent,
    /// The value is an item's index, in a list whose order matters. Others may put items in between.
    Position {
        is_first: bool,
    },
}

fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}

/// The labels, the annotations, and every top-level field that holds content.
fn parts(object: &Value) -> Vec<(&str, &Value)> {
    let mut parts = Vec::new();
    for (name, value) in object.as_object().into_iter().flatten() {
        match name.as_str() {
            "apiVersion" | "kind" | "status" => {}
            "metadata" => parts.extend(["labels", "annotations"].map(|part| (part, &value[part]))),
            name => parts.push((name, value)),
        }
    }
    parts
}

fn entries(object: &Value) -> Vec<Entry> {
    let mut entries = Vec::new();
    for (name, value) in parts(object) {
        collect(&mut vec![name], hash(name), value, &mut entries);
    }
    entries
}

/// `path` has the names of the fields above `value`. `place` is a hash of those and of the list items between them.
fn collect<'a>(path: &mut Vec<&'a str>, place: u64, value: &'a Value, entries: &mut Vec<Entry>) {
    let entry = |value| Entry { path: place, value, comparison: Comparison::Equal };
    match value {
        Value::Null => {}
        // A label that is added to a selector changes what it selects.
        Value::Object(_) if path[..] == ["spec", "selector"] => entries.push(entry(hash(value))),
        Value::Object(fields) => {
            // An empty `emptyDir` still sets the volume's type, so its presence is recorded.
            if path.last() == Some(&"emptyDir") {
                entries.push(entry(0));
            }
            for (name, field) in fields {
                path.push(name);
                collect(path, hash((place, name)), field, entries);
                path.pop();
            }
        }
        Value::Array(items) if items.first().is_some_and(Value::is_object) => {
            let key = merge_key(path);
            // An added rule changes what an Ingress means. What others add to a pod, such as a toleration, may stay.
            if key.is_none() && !path.contains(&"template") {
                entries.push(entry(hash(items.len())));
            }
            let is_ordered = matches!(path.last(), Some(&"env" | &"initContainers"));
            path.push("[]");
            let place_of = |(index, item): (usize, &Value)| {
                hash((place, key.map_or_else(|| hash(index), |key| item_identity(item, key))))
            };
            let places: Vec<u64> = items.iter().enumerate().map(place_of).collect();
            if is_ordered {
                for (index, place) in (0..).zip(&places) {
                    let comparison = Comparison::Position { is_first: index == 0 };
                    entries.push(Entry { path: *place, value: index, comparison });
                }
            }
            for (item, place) in items.iter().zip(places) {
                collect(path, place, item, entries);
            }
            path.pop();
        }
        Value::String(text)
            if is_quantity(path)
                && let Ok(amount) = Amount::parse(text) =>
        {
            entries.push(entry(hash(amount)));
        }
        _ if is_omitted(path, value) => {
            entries.push(Entry { comparison: Comparison::EqualOrAbsent, ..entry(hash(value)) });
        }
        _ => entries.push(entry(hash(value))),
    }
}

/// Returns a hash that identifies a list item. Ports and spread constraints have a second key, and the API server
/// defaults a port's protocol.
fn item_identity(item: &Value, key: &str) -> u64 {
    let protocol = item["protocol"].as_str().filter(|protocol| !protocol.is_empty()).unwrap_or("TCP");
    hash((&item[key], protocol, &item["whenUnsatisfiable"]))
}

impl Fingerprint {
    pub fn of(object: &Value) -> Self {
        let mut prints: Vec<_> = entries(object).into_iter().map(|entry| (entry.path, entry.value)).collect();
        prints.sort_unstable();
        Self(prints.into())
    }

    /// Whether the live object has every field of `wanted`, with the same value. Fields that others
    /// added do not matter.
    pub fn holds(&self, wanted: &Value) -> bool {
        let mut last_position = 0;
        entries(wanted).into_iter().all(|entry| {
            let Ok(found) = self.0.binary_search_by_key(&entry.path, |(path, _)| *path) else {
                return entry.comparison == Comparison::EqualOrAbsent;
            };
            let live = self.0[found].1;
            match entry.comparison {
                Comparison::Position { is_first } => std::mem::replace(&mut last_position, live) < live || is_first,
                Comparison::Equal | Comparison::EqualOrAbsent => live == entry.value,
            }
        })
    }

    /// Whether the API server stores a value as `live`, which is null if it is left out. `path` has the names of the
    /// fields above it.
    pub(crate) fn is_stored_as(path: &[&str], applied: &Value, live: &Value) -> bool {
        match (applied, live) {
            (Value::Object(fields), Value::Null) => {
                let is_left_out = |(name, field): (&String, &Value)| {
                    Self::is_stored_as(&[path, &[name.as_str()]].concat(), field, &Value::Null)
                };
                path.last() != Some(&"emptyDir") && fields.iter().all(is_left_out)
            }
            (_, Value::Null) => applied.is_null() || is_omitted(path, applied),
            (Value::String(applied), Value::String(live)) if is_quantity(path) => {
                applied == live || Amount::parse(applied).is_ok_and(|amount| Amount::parse(live) == Ok(amount))
            }
            _ => applied == live,
        }
    }

    /// A digest of which fields an object sets, in which order. It shows that one was dropped, which [`Self::holds`]
    /// cannot, and it says nothing about their values. Children carry it, so it must be the same in every release.
    pub fn outline(object: &Value) -> String {
        let mut digest = Sha256::new();
        for (name, value) in parts(object) {
            outline(name, value, &mut digest);
        }
        hex::encode(&digest.finalize()[..8])
    }
}

fn outline(path: &str, value: &Value, digest: &mut Sha256) {
    match value {
        Value::Null => {}
        Value::Object(fields) if !fields.is_empty() && path != "spec\0selector" => {
            for (name, field) in fields {
                outline(&format!("{path}\0{name}"), field, digest);
            }
        }
        Value::Array(items) if items.first().is_some_and(Value::is_object) => {
            for (index, item) in items.iter().enumerate() {
                let identity = ["mountPath", "name", "containerPort"].iter().find_map(|key| item.get(key));
                let identity = identity.map_or_else(|| index.to_string(), Value::to_string);
                outline(&format!("{path}\0{identity}"), item, digest);
            }
        }
        _ => digest.update(format!("{path}\n")),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pod(container: &Value) -> Value {
        json!({"spec": {"containers": [container]}})
    }

    #[test]
    fn defaults_additions_and_canonical_forms_are_no_drift() {
        let wanted = pod(&json!({
            "name": "app", "tty": false, "env": [{"name": "A", "value": ""}], "ports": [{"containerPort": 53}],
            "resources": {"limits": {"memory": "1024Mi", "cpu": "0.5"}}, "securityContext": {},
        }));
        let live = json!({"spec": {"dnsPolicy": "ClusterFirst", "containers": [
            {"name": "sidecar"},
            {
                "name": "app", "env": [{"name": "THEIRS"}, {"name": "A"}],
                "ports": [{"containerPort": 53, "protocol": "UDP"}, {"containerPort": 53, "protocol": "TCP"}],
                "resources": {"limits": {"memory": "1Gi", "cpu": "500m"}},
            },
        ]}});
        assert!(Fingerprint::of(&live).holds(&wanted));
    }

    #[test]
    fn a_changed_or_removed_value_is_drift() {
        let wanted =
            json!({"name": "app", "args": ["a"], "env": [{"name": "A", "value": "1000m"}], "privileged": false});
        let edits = [
            ("args", json!(["a", "b"])),
            ("env", json!([{"name": "A", "value": "1"}])),
            ("env", json!([])),
            ("privileged", Value::Null),
        ];
        for (field, value) in edits {
            let mut live = wanted.clone();
            live[field] = value;
            assert!(!Fingerprint::of(&pod(&live)).holds(&pod(&wanted)), "{live}");
        }
        assert!(!Fingerprint::of(&json!({"data": {}})).holds(&json!({"data": {"empty": ""}})));
    }

    #[test]
    fn text_under_a_key_that_a_user_chose_is_never_read_as_a_quantity_or_a_zero() {
        let places: [fn(Value) -> Value; 4] = [
            |map| json!({"data": map}),
            |map| json!({"metadata": {"annotations": map}}),
            |map| json!({"spec": {"template": {"metadata": {"labels": map}}}}),
            |map| json!({"spec": {"volumes": [{"name": "v", "csi": {"volumeAttributes": map}}]}}),
        ];
        for place in places {
            for key in ["capacity", "divisor", "limits", "overhead", "requests", "sizeLimit", "tty"] {
                let live = Fingerprint::of(&place(json!({key: "1.10"})));
                assert!(live.holds(&place(json!({key: "1.10"}))));
                assert!(!live.holds(&place(json!({key: "1.1"}))), "{}", place(json!(key)));
                assert!(!Fingerprint::of(&place(json!({}))).holds(&place(json!({key: ""}))));
            }
        }
    }

    #[test]
    fn a_list_that_has_grown_or_changed_its_order_is_drift_where_that_changes_its_meaning() {
        let header = |value| json!({"name": "Accept", "value": value});
        let table = [
            ("rules", json!([{"host": "a"}]), json!([{"host": "a"}, {"host": "b"}])),
            ("httpHeaders", json!([header("a"), header("b")]), json!([header("b"), header("a")])),
            ("env", json!([{"name": "A"}, {"name": "B"}]), json!([{"name": "B"}, {"name": "A"}])),
            ("volumes", json!([{"name": "v", "emptyDir": {}}]), json!([{"name": "v", "hostPath": {"path": "/"}}])),
        ];
        for (field, wanted, live) in table {
            let wanted = json!({"spec": {field: wanted}});
            assert!(Fingerprint::of(&wanted).holds(&wanted), "{field}");
            assert!(!Fingerprint::of(&json!({"spec": {field: live}})).holds(&wanted), "{field}");
        }
    }

    #[test]
    fn the_outline_follows_fields_and_not_values() {
        let outline = |data| Fingerprint::outline(&json!({"data": data}));
        assert_eq!(outline(json!({"a": "1"})), outline(json!({"a": "2"})));
        assert_ne!(outline(json!({"a": "1"})), outline(json!({"a": "1", "b": {}})));
        assert_ne!(outline(json!({"a": "1"})), outline(json!({"a": "1", "b": "1"})));
    }
}
