//! Which fields of a live object an apply would change.
//!
//! A planned field changes if the live one differs. A live field goes if it is Stackgate's and no longer planned.
//! Defaults and what others have added stay, so they are never shown.

use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::observed::{Fingerprint, merge_key};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct FieldChange {
    /// The items of a list are named by their key where they have one: `spec.ports[80].targetPort`.
    pub path: String,
    /// Null for a field that is added.
    pub before: Value,
    /// Null for a field that is removed.
    pub after: Value,
}

/// One place in an object, in each of its versions.
#[derive(Clone, Copy)]
pub(super) struct Versions<'a> {
    pub live: &'a Value,
    /// What the earlier plan has.
    pub earlier: &'a Value,
    pub planned: &'a Value,
    /// This place in Stackgate's entry of `managedFields`. It is null if Stackgate owns nothing here.
    pub owned: &'a Value,
}

/// The fields that the API server sets to these values when they are left out.
const DEFAULTS: [(&str, &str); 13] = [
    ("restartPolicy", r#""Always""#),
    ("dnsPolicy", r#""ClusterFirst""#),
    ("failureThreshold", "3"),
    ("periodSeconds", "10"),
    ("protocol", r#""TCP""#),
    ("schedulerName", r#""default-scheduler""#),
    ("scheme", r#""HTTP""#),
    ("successThreshold", "1"),
    ("terminationGracePeriodSeconds", "30"),
    ("terminationMessagePath", r#""/dev/termination-log""#),
    ("terminationMessagePolicy", r#""File""#),
    ("timeoutSeconds", "1"),
    ("defaultMode", "420"),
];

/// Returns the fields that an apply would change. `is_settled` says that the earlier plan is known to be the one that
/// was last applied.
pub(super) fn changes(versions: Versions<'_>, is_settled: bool) -> Vec<FieldChange> {
    let mut walk = Walk { names: Vec::new(), is_settled, changes: Vec::new() };
    walk.compare("", versions);
    walk.changes
}

struct Walk<'a> {
    /// The names of the fields above the present place, with `[]` for a list's item.
    names: Vec<&'a str>,
    is_settled: bool,
    changes: Vec<FieldChange>,
}

impl<'a> Walk<'a> {
    fn compare(&mut self, path: &str, at: Versions<'a>) {
        // An edit by someone else would have taken the field from Stackgate's manager. So a field that Stackgate still
        // owns can differ only through defaulting or a mutating webhook, which would happen again.
        if self.is_settled && is_leaf(at.owned) && at.earlier == at.planned {
            return;
        }
        match (at.live, at.planned) {
            (Value::Null, Value::Null) => {}
            (_, Value::Null) => self.remove(path, at),
            (Value::Object(_), Value::Object(_)) if self.names != ["spec", "selector"] => self.compare_fields(path, at),
            (Value::Array(live), Value::Array(planned)) if live.iter().chain(planned).all(Value::is_object) => {
                self.compare_items(path, at);
            }
            (live, planned) if Fingerprint::is_stored_as(&self.names, planned, live) => {}
            (live, planned) => self.push(path, live.clone(), planned.clone()),
        }
    }

    /// Whether the present place is in a pod's `spec`, or among a Service's ports.
    fn has_known_defaults(&self) -> bool {
        self.names.starts_with(&["spec", "ports"]) || self.names.windows(2).any(|pair| pair == ["template", "spec"])
    }

    fn push(&mut self, path: &str, before: Value, after: Value) {
        self.changes.push(FieldChange { path: path.to_owned(), before, after });
    }

    fn remove(&mut self, path: &str, at: Versions<'a>) {
        let removed = ours(at.live, at.earlier, at.owned);
        if !Fingerprint::is_stored_as(&self.names, &removed, &Value::Null) {
            self.push(path, removed, Value::Null);
        }
    }

    fn compare_fields(&mut self, path: &str, at: Versions<'a>) {
        let mut names: Vec<&'a String> = fields(at.planned).chain(fields(at.live)).map(|(name, _)| name).collect();
        names.sort();
        names.dedup();
        for name in names {
            let planned = &at.planned[name];
            let is_dropped_default = planned.is_null() && is_default(name, at.live);
            let is_added_default = at.live[name].is_null() && is_default(name, at.planned);
            if self.has_known_defaults() && (is_dropped_default || is_added_default) {
                continue;
            }
            // The parts of a map that is owned as a whole are not listed, and may well be defaults.
            let is_whole = is_leaf(at.owned) && !planned.is_null();
            let owned = if is_whole { at.owned } else { &at.owned[format!("f:{name}")] };
            self.names.push(name);
            self.compare(
                &join(path, name),
                Versions { live: &at.live[name], earlier: &at.earlier[name], planned, owned },
            );
            self.names.pop();
        }
    }

    fn compare_items(&mut self, path: &str, at: Versions<'a>) {
        let key = merge_key(&self.names)
            .or(Some("name"))
            .filter(|key| tells_apart(key, at.live) && tells_apart(key, at.planned));
        let is_merged = at.owned.as_object().is_some_and(|owned| !owned.is_empty()) || merge_key(&self.names).is_some();
        let live = items(at.live, key);
        let earlier = items(at.earlier, key);
        let planned = items(at.planned, key);
        self.names.push("[]");
        for (name, item) in &planned {
            let owned = if is_leaf(at.owned) { at.owned } else { owned_item(at.owned, item) };
            let versions = Versions { live: find(&live, name), earlier: find(&earlier, name), planned: item, owned };
            self.compare(&format!("{path}[{name}]"), versions);
        }
        for (name, item) in live.iter().filter(|(name, _)| find(&planned, name).is_null()) {
            let earlier = find(&earlier, name);
            let owned = owned_item(at.owned, item);
            // An apply replaces a list that has no merge key. Items that others add to a pod template are either kept
            // or added again.
            let is_replaced = !is_merged && !self.names.contains(&"template");
            if !earlier.is_null() || !owned.is_null() {
                self.push(&format!("{path}[{name}]"), ours(item, earlier, owned), Value::Null);
            } else if is_replaced {
                self.push(&format!("{path}[{name}]"), (*item).clone(), Value::Null);
            }
        }
        self.names.pop();

        let live_order = order(&live, &planned);
        let planned_order = order(&planned, &live);
        if live_order != planned_order {
            self.push(&format!("{path} (order)"), live_order.into(), planned_order.into());
        }
    }
}

fn fields(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

fn join(path: &str, name: &str) -> String {
    if path.is_empty() { name.to_owned() } else { format!("{path}.{name}") }
}

/// Whether a part of `managedFields` is owned with all that is in it.
fn is_leaf(owned: &Value) -> bool {
    owned.as_object().is_some_and(Map::is_empty)
}

/// Whether a field of this object has the value that it would get if it were left out.
fn is_default(name: &str, object: &Value) -> bool {
    if name == "imagePullPolicy" {
        let image = object["image"].as_str().unwrap_or_default().rsplit('/').next().unwrap_or_default();
        let is_latest = !image.contains(':') || image.ends_with(":latest");
        return object[name] == if is_latest { "Always" } else { "IfNotPresent" };
    }
    DEFAULTS
        .iter()
        .any(|(field, json)| *field == name && serde_json::from_str(json).is_ok_and(|v: Value| v == object[name]))
}

/// The part of a live value that the earlier plan has, or that Stackgate owns.
fn ours(live: &Value, earlier: &Value, owned: &Value) -> Value {
    if earlier.is_null() && owned.is_null() {
        return Value::Null;
    }
    if !live.is_object() || (earlier.is_null() && is_leaf(owned)) {
        return live.clone();
    }
    let mut part = Map::new();
    for (name, field) in fields(live) {
        part.insert(name.clone(), ours(field, &earlier[name], &owned[format!("f:{name}")]));
    }
    part.retain(|_, field| !field.is_null());
    json!(part)
}

type Items<'a> = Vec<(String, &'a Value)>;

/// The items of a list, each with its key or else its index.
fn items<'a>(list: &'a Value, key: Option<&str>) -> Items<'a> {
    let name = |index: usize, item: &Value| match key.map(|key| &item[key]) {
        Some(Value::String(name)) => name.clone(),
        Some(number) => number.to_string(),
        None => index.to_string(),
    };
    list.as_array().into_iter().flatten().enumerate().map(|(index, item)| (name(index, item), item)).collect()
}

fn tells_apart(key: &str, list: &Value) -> bool {
    let all = items(list, Some(key));
    let is_first = |index: usize| all[..index].iter().all(|(name, _)| *name != all[index].0);
    all.iter().all(|(_, item)| !item[key].is_null()) && (0..all.len()).all(is_first)
}

fn find<'a>(items: &Items<'a>, name: &str) -> &'a Value {
    items.iter().find(|(known, _)| known == name).map_or(&Value::Null, |(_, item)| item)
}

/// The names of those items that the other list has too.
fn order(items: &Items<'_>, other: &Items<'_>) -> Vec<String> {
    items.iter().map(|(name, _)| name).filter(|name| !find(other, name).is_null()).cloned().collect()
}

/// The part of `managedFields` for an item of a list with keys. A key that the item lacks has been defaulted.
fn owned_item<'a>(owned: &'a Value, item: &Value) -> &'a Value {
    let is_its_step = |step: &str| {
        let keys: Option<Map<String, Value>> = step.strip_prefix("k:").and_then(|keys| serde_json::from_str(keys).ok());
        keys.is_some_and(|keys| keys.iter().all(|(key, value)| item[key].is_null() || item[key] == *value))
    };
    fields(owned).find(|(step, _)| is_its_step(step)).map_or(&Value::Null, |(_, below)| below)
}
