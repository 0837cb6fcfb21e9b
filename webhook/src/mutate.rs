//! A [`MetadataChanges`] as a JSON patch that touches nothing else.

use json_patch::{AddOperation, Patch, PatchOperation, RemoveOperation, jsonptr::PointerBuf};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Map, Value};
use stackgate_model::metadata::{Entry, MetadataChanges};

/// Which parts of `metadata` the object has. A JSON patch cannot add a key to a map that does not exist.
#[derive(Deserialize)]
struct Present {
    metadata: Option<Metadata>,
}

#[derive(Default, Deserialize)]
struct Metadata {
    labels: Option<IgnoredAny>,
    annotations: Option<IgnoredAny>,
    finalizers: Option<IgnoredAny>,
}

pub(crate) fn patch(object: &str, changes: &MetadataChanges) -> Option<Patch> {
    if changes.is_empty() {
        return None;
    }
    let metadata = serde_json::from_str::<Present>(object).ok()?.metadata;
    let mut operations = Vec::new();
    if metadata.is_none() {
        operations.push(add(&[], Map::new().into()));
    }
    let metadata = metadata.unwrap_or_default();
    operations.extend(entries("labels", metadata.labels.is_some(), &changes.labels));
    operations.extend(entries("annotations", metadata.annotations.is_some(), &changes.annotations));
    operations.extend(changes.finalizer.map(|finalizer| match metadata.finalizers {
        Some(_) => add(&["finalizers", "-"], finalizer.into()),
        None => add(&["finalizers"], [finalizer].into()),
    }));
    Some(Patch(operations))
}

fn entries(map: &str, exists: bool, entries: &[Entry]) -> Vec<PatchOperation> {
    if !exists && !entries.is_empty() {
        return vec![add(&[map], entries.iter().map(|(key, value)| (*key, value.clone())).collect())];
    }
    let operation = |(key, value): &Entry| match value {
        Some(value) => add(&[map, key], value.as_str().into()),
        None => PatchOperation::Remove(RemoveOperation { path: pointer(&[map, key]) }),
    };
    entries.iter().map(operation).collect()
}

fn add(path: &[&str], value: Value) -> PatchOperation {
    PatchOperation::Add(AddOperation { path: pointer(path), value })
}

fn pointer(in_metadata: &[&str]) -> PointerBuf {
    PointerBuf::from_tokens(["metadata"].iter().chain(in_metadata).copied())
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use stackgate_model::{CachedObject, Kind, Observed, Snapshot};

    use super::*;

    fn patch_for(kind: Kind, object: &Value, observed: &Snapshot) -> Option<Patch> {
        let json = object.to_string();
        let cached = CachedObject::read(&kind.id("shop", "web"), &json, observed.install()).unwrap();
        patch(&json, &MetadataChanges::of(&cached, observed))
    }

    fn any_map(rng: &mut fastrand::Rng) -> Option<Value> {
        let keys = ["a", "a/b", "a~b", "stackgate.dev/role", "stackgate.dev/category", "stackgate.dev/monitors"];
        match rng.u8(..4) {
            0 => None,
            1 => Some(Value::Null),
            _ => Some(keys.into_iter().filter(|_| rng.bool()).map(|key| (key, "theirs")).collect()),
        }
    }

    #[test]
    fn the_patch_always_applies_keeps_all_else_and_is_idempotent() {
        let pod = json!({"containers": [{"name": "app", "image": "app:1"}]});
        let template = json!({"runtime": {"pod": pod}});
        let mut observed = Snapshot::default();
        let stored = json!({"metadata": {"name": "web"}, "spec": template});
        observed.read(Kind::Template.named("web"), &stored.to_string()).unwrap();
        let specs = [
            (Kind::Component, json!({"template": "web", "fromTheFuture": 1})),
            (Kind::Component, json!({"template": "absent", "category": "front"})),
            (Kind::Template, template),
            (Kind::Stack, json!({})),
        ];
        for seed in 0..500 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (kind, spec) = &specs[rng.usize(..specs.len())];
            let mut before = json!({"metadata": {"name": "web", "namespace": "shop"}, "spec": spec, "unknown": [1]});
            let finalizers = rng.choice([None, Some(Value::Null), Some(json!([])), Some(json!(["a/b"]))]).flatten();
            for (field, value) in
                [("labels", any_map(&mut rng)), ("annotations", any_map(&mut rng)), ("finalizers", finalizers)]
            {
                before["metadata"].as_object_mut().unwrap().extend(value.map(|value| (field.to_owned(), value)));
            }

            let mut after = before.clone();
            json_patch::patch(&mut after, &patch_for(*kind, &before, &observed).unwrap()).unwrap();
            assert_eq!(patch_for(*kind, &after, &observed), None, "seed {seed}");
            assert_eq!((&after["spec"], &after["unknown"]), (&before["spec"], &before["unknown"]), "seed {seed}");
            for map in ["labels", "annotations"] {
                for key in ["a", "a/b", "a~b"] {
                    assert_eq!(after["metadata"][map][key], before["metadata"][map][key], "seed {seed}");
                }
            }
            let theirs = before["metadata"]["finalizers"].as_array().map_or(0, Vec::len);
            assert_eq!(after["metadata"]["finalizers"].as_array().unwrap().len(), theirs + 1, "seed {seed}");
        }
    }

    #[test]
    fn a_terminating_object_is_left_alone() {
        let object = json!({"metadata": {"name": "web", "deletionTimestamp": "2026-01-01T00:00:00Z"}, "spec": {"template": "t"}});
        assert_eq!(patch_for(Kind::Component, &object, &Snapshot::default()), None);
    }
}
