//! Taking fields back from other field managers before an apply.
//!
//! A server-side apply removes a field only if the applier is its sole owner. So a field that the plan has dropped
//! would stay for good once someone else owned it too, or had brought it back with `kubectl rollout undo` or from a
//! backup. Such fields are moved to Stackgate's entry in `managedFields`, and the apply then removes them. What others
//! have merely added stays theirs.

use serde_json::{Map, Value, json};

use super::{
    Manifest,
    applied_fields::{AppliedFields, FieldPath},
};
use crate::{
    Kind, labels,
    observed::{LiveChild, Manager, merge_key},
    template::child_rules::may_hold_data,
};

/// What has to happen to a live object's metadata before a manifest is applied to it.
#[derive(Debug, Default)]
pub struct Takeover {
    /// A merge patch of nothing but owner references and `managedFields`, if either has to change.
    pub patch: Option<Value>,
    /// The field managers whose changes the apply will revert.
    pub overridden: Vec<String>,
}

/// The annotation that every apply sets. Another manager that owns it has written an earlier copy of the object.
const APPLIED: [&str; 3] = ["f:metadata", "f:annotations", "f:stackgate.dev/applied"];

impl Takeover {
    /// Whether a takeover may be needed, so that the live object has to be read.
    pub fn may_be_needed(existing: &LiveChild) -> bool {
        existing.shared || !existing.managed
    }

    pub fn of(manifest: &Manifest, live: &Value) -> Self {
        let applied_before = Manager::all(live).find(|manager| manager.is_our_apply()).map(Manager::fields);
        let mut ours = applied_before.cloned().unwrap_or_else(|| json!({}));
        let annotation = live["metadata"]["annotations"][labels::APPLIED_FIELDS].as_str();
        let applied_fields = AppliedFields::decode(annotation.unwrap_or_default());
        let mut managers = Vec::new();
        let mut overridden = Vec::new();
        let mut changed = false;
        for manager in Manager::all(live).filter(|manager| !manager.is_our_apply()) {
            let mut entry = manager.0.clone();
            if manager.shares_the_object() {
                let theirs = &mut entry["fieldsV1"];
                let mut taken = take_from(manager, theirs, applied_before, manifest);
                let edited =
                    take_edited(theirs, &applied_fields, &mut Vec::new(), FieldPath::default(), &manifest.body);
                add_fields(&mut taken, edited);
                if let Some(before) = applied_before
                    && manager.name() != labels::STACKGATE
                    && overrides(manager.fields(), before, &manifest.body)
                {
                    overridden.push(manager.name().to_owned());
                }
                changed |= entry != *manager.0;
                add_fields(&mut ours, taken);
            }
            if entry["fieldsV1"] != json!({}) {
                managers.push(entry);
            }
        }

        let mut metadata = Map::new();
        if changed {
            let api_version = manifest.id.kind.resource().api_version;
            managers.push(json!({
                "manager": labels::STACKGATE, "operation": "Apply", "apiVersion": api_version,
                "fieldsType": "FieldsV1", "fieldsV1": ours,
            }));
            metadata.insert("managedFields".to_owned(), managers.into());
        }
        // A restored child may still name its former owner, and the garbage collector would then delete it.
        let owners = live["metadata"]["ownerReferences"].as_array().map_or(&[][..], Vec::as_slice);
        let kept: Vec<&Value> = owners.iter().filter(|owner| !is_former_owner(owner, manifest)).collect();
        if kept.len() < owners.len() {
            metadata.insert("ownerReferences".to_owned(), json!(kept));
        }
        if metadata.is_empty() {
            return Self { patch: None, overridden };
        }
        metadata.insert("resourceVersion".to_owned(), live["metadata"]["resourceVersion"].clone());
        Self { patch: Some(json!({"metadata": metadata})), overridden }
    }
}

fn is_former_owner(owner: &Value, manifest: &Manifest) -> bool {
    let makes_children = [Kind::Component, Kind::HelmRelease].iter().any(|kind| owner["kind"] == kind.name());
    makes_children && owner["uid"].as_str() != manifest.owner.as_deref()
}

/// Removes from `theirs` the fields that are Stackgate's to keep or drop, and returns them.
fn take_from(manager: Manager<'_>, theirs: &mut Value, applied_before: Option<&Value>, manifest: &Manifest) -> Value {
    // Stackgate's patches have a `managedFields` entry of their own, separate from that of its applies.
    if manager.name() == labels::STACKGATE {
        return std::mem::replace(theirs, json!({}));
    }
    let mut taken = json!({});
    let wrote_an_earlier_copy = move_field(theirs, &APPLIED, &mut taken);
    if wrote_an_earlier_copy || applied_before.is_none() {
        for path in [["f:spec", "f:ports"], ["f:spec", "f:tls"]] {
            move_field(theirs, &path, &mut taken);
        }
        // The entries of an adopted ConfigMap or Secret may exist nowhere else.
        if wrote_an_earlier_copy || manifest.body["metadata"]["annotations"][labels::ADOPTED].is_null() {
            move_field(theirs, &["f:data"], &mut taken);
        } else if is_replaced_when_adopted(manifest.id.kind) {
            move_field(theirs, &["f:spec"], &mut taken);
        }
        for annotation in [labels::RECORD, labels::RELOAD_SOURCES] {
            move_field(theirs, &["f:metadata", "f:annotations", &format!("f:{annotation}")], &mut taken);
        }
        if let Some(pointer) = manifest.pod_template() {
            let mut path: Vec<String> = pointer.split('/').skip(1).map(|field| format!("f:{field}")).collect();
            // A restore must not restart pods, so they keep the annotations that others gave them. An undo replaces
            // the pods anyway.
            if applied_before.is_none() {
                path.push("f:spec".to_owned());
            }
            move_field(theirs, &path.iter().map(String::as_str).collect::<Vec<_>>(), &mut taken);
        }
    }
    if let Some(before) = applied_before {
        add_fields(&mut taken, take_dropped(theirs, before, &manifest.to_apply("")));
    }
    taken
}

/// Whether adopting a resource replaces its whole `spec`, so that, for example, no rule of an old policy survives.
/// Workloads are exempt so that they keep their replicas, and kinds that hold data so that they stay bound to it.
fn is_replaced_when_adopted(kind: Kind) -> bool {
    kind.is_custom() && !may_hold_data(&kind.group(), kind.name()) && !kind.built_in().is_some_and(Kind::is_workload)
}

/// Moves the field at `path` with all that is below it. Returns true if `from` had it.
fn move_field(from: &mut Value, path: &[&str], to: &mut Value) -> bool {
    let Some((step, rest)) = path.split_first() else { return false };
    let Some(fields) = from.as_object_mut() else { return false };
    let mut moved = json!({});
    if rest.is_empty() {
        let Some(field) = fields.remove(*step) else { return false };
        moved = field;
    } else if fields.get_mut(*step).is_some_and(|below| move_field(below, rest, &mut moved)) {
        remove_if_empty(fields, step);
    } else {
        return false;
    }
    add_fields(to, json!({*step: moved}));
    true
}

/// Removes a parent field that has no children left. While another manager owned it, no apply could drop it.
fn remove_if_empty(fields: &mut Map<String, Value>, name: &str) {
    if fields[name].as_object().is_some_and(|below| below.keys().all(|key| key == ".")) {
        fields.remove(name);
    }
}

/// Removes from `theirs` the fields that the last apply set and `body` no longer has, and returns them. A list item is
/// taken whole, with any fields that others have added to it.
fn take_dropped(theirs: &mut Value, before: &Value, body: &Value) -> Value {
    let mut taken = Map::new();
    let Some((theirs, before)) = theirs.as_object_mut().zip(before.as_object()) else { return taken.into() };
    for (name, applied) in before.iter().filter(|(name, _)| *name != ".") {
        let Some(owned) = theirs.get_mut(name) else { continue };
        let planned = lookup(body, name);
        if planned.is_null() && (name.starts_with("k:") || is_leaf(owned)) {
            taken.extend(theirs.remove_entry(name));
            continue;
        }
        let below = take_dropped(owned, applied, planned);
        if !is_leaf(&below) {
            taken.insert(name.clone(), below);
            remove_if_empty(theirs, name);
        }
    }
    taken.into()
}

/// Removes from `theirs`, and returns, the fields that Stackgate last applied, that the other manager has edited since,
/// and that `body` no longer has. `names` and `path` both give the present position in the object.
fn take_edited(
    theirs: &mut Value,
    applied: &AppliedFields,
    names: &mut Vec<String>,
    path: FieldPath,
    body: &Value,
) -> Value {
    let mut taken = Map::new();
    let Some(theirs) = theirs.as_object_mut() else { return taken.into() };
    for step in theirs.keys().cloned().collect::<Vec<_>>() {
        let field = step.strip_prefix("f:");
        let Some(name) = field.map(str::to_owned).or_else(|| item_name(&step, names)) else { continue };
        let path = path.then(&name);
        if !applied.contains(path) {
            continue;
        }
        let planned = lookup(body, &step);
        if planned.is_null() && (field.is_none() || is_leaf(&theirs[&step])) {
            taken.extend(theirs.remove_entry(&step));
            continue;
        }
        let depth = names.len();
        names.extend(field.map(str::to_owned));
        let below = take_edited(&mut theirs[&step], applied, names, path, planned);
        names.truncate(depth);
        if !is_leaf(&below) {
            remove_if_empty(theirs, &step);
            taken.insert(step, below);
        }
    }
    taken.into()
}

/// The merge key of the list item that a step `k:<keys>` names, as JSON.
fn item_name(step: &str, list: &[String]) -> Option<String> {
    let keys: Value = serde_json::from_str(step.strip_prefix("k:")?).ok()?;
    Some(keys[merge_key(&list.iter().map(String::as_str).collect::<Vec<_>>())?].to_string())
}

/// Whether another manager owns a field that `body` sets and Stackgate does not own, which means that it changed it.
fn overrides(theirs: &Value, ours: &Value, body: &Value) -> bool {
    theirs.as_object().into_iter().flatten().any(|(name, owned)| {
        let planned = lookup(body, name);
        if planned.is_null() {
            return false;
        }
        if is_leaf(owned) { ours.get(name).is_none() } else { overrides(owned, &ours[name], planned) }
    })
}

fn is_leaf(fields: &Value) -> bool {
    fields.as_object().is_some_and(Map::is_empty)
}

/// The part of an object that a step of `managedFields` names: `f:<field>`, or `k:<keys of a list item>`.
fn lookup<'a>(object: &'a Value, step: &str) -> &'a Value {
    if let Some(field) = step.strip_prefix("f:") {
        return &object[field];
    }
    let keys: Option<Map<String, Value>> = step.strip_prefix("k:").and_then(|keys| serde_json::from_str(keys).ok());
    let Some((keys, items)) = keys.zip(object.as_array()) else { return &Value::Null };
    // A key that the item lacks has been defaulted, as a port's protocol is.
    let has_keys = |item: &&Value| keys.iter().all(|(key, value)| item[key].is_null() || item[key] == *value);
    items.iter().find(has_keys).unwrap_or(&Value::Null)
}

/// The union of two sets of fields.
fn add_fields(into: &mut Value, fields: Value) {
    let (Some(into), Value::Object(fields)) = (into.as_object_mut(), fields) else { return };
    for (name, below) in fields {
        add_fields(into.entry(name).or_insert_with(|| json!({})), below);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::world::World;

    /// A Deployment whose one container has the variable `KEPT`.
    fn manifest() -> Manifest {
        let world = World::of(
            "
            kind: Template
            metadata: {name: t}
            spec: {runtime: {pod: {containers: [{name: app, image: app, env: [{name: KEPT, value: a}]}]}}}
            ---
            {kind: Component, metadata: {name: web}, spec: {template: t}}",
        );
        Manifest::new(&world.plan("web").unwrap().children[0], None)
    }

    /// Returns the `fieldsV1` of a manager that owns the values of these environment variables.
    fn variables(names: &[&str]) -> Value {
        let env: Value =
            names.iter().map(|name| (format!(r#"k:{{"name":"{name}"}}"#), json!({"f:value": {}}))).collect();
        json!({"f:spec": {"f:template": {"f:spec": {"f:containers": {r#"k:{"name":"app"}"#: {"f:env": env}}}}}})
    }

    fn with_annotation(mut fields: Value) -> Value {
        fields[APPLIED[0]][APPLIED[1]][APPLIED[2]] = json!({});
        fields
    }

    fn take_over(ours: Option<Value>, manager: &str, theirs: &Value) -> Takeover {
        let mut managers = vec![json!({"manager": manager, "operation": "Update", "fieldsV1": theirs})];
        managers.extend(ours.map(|ours| json!({"manager": "stackgate", "operation": "Apply", "fieldsV1": ours})));
        Takeover::of(&manifest(), &json!({"metadata": {"managedFields": managers}}))
    }

    fn owners(takeover: &Takeover) -> Vec<Value> {
        let managers = takeover.patch.as_ref().unwrap()["metadata"]["managedFields"].as_array().unwrap();
        managers.iter().map(|entry| entry["fieldsV1"].clone()).collect()
    }

    #[test]
    fn what_others_have_added_stays_theirs() {
        let takeover = take_over(Some(variables(&["KEPT"])), "kubectl-set", &variables(&["THEIRS"]));
        assert!(takeover.patch.is_none() && takeover.overridden.is_empty(), "{takeover:?}");
    }

    #[test]
    fn a_dropped_field_is_taken_from_one_who_owns_it_too() {
        let before = variables(&["KEPT", "DROPPED"]);
        let takeover = take_over(Some(before.clone()), "argocd", &variables(&["KEPT", "DROPPED", "THEIRS"]));
        assert_eq!(owners(&takeover), [variables(&["KEPT", "THEIRS"]), before]);
        assert_eq!(takeover.overridden, [""; 0]);
    }

    #[test]
    fn an_undo_or_a_restore_loses_all_that_it_brought_back() {
        let earlier = with_annotation(variables(&["KEPT", "DROPPED"]));
        let undo = take_over(Some(json!({})), "kubectl", &earlier);
        assert_eq!((owners(&undo), undo.overridden), (vec![earlier.clone()], vec!["kubectl".to_owned()]));
        let restore = take_over(None, "velero", &earlier);
        assert_eq!((owners(&restore), restore.overridden), (vec![earlier], Vec::new()));
    }

    #[test]
    fn stackgates_own_patches_join_its_apply() {
        let takeover = take_over(Some(variables(&["A"])), "stackgate", &variables(&["KEPT"]));
        assert_eq!((owners(&takeover), takeover.overridden), (vec![variables(&["A", "KEPT"])], Vec::new()));
    }
}
