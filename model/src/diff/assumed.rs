//! Stand-ins for what cannot be seen: all children when the base is files, and what the user may not read.
//!
//! Each is taken to be as the earlier plan has it. So the rules for existing data and for pruning hold as in a cluster.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::Comparison;
use crate::{
    CachedObject, Id, Kind, Observed, Plan, ResolvedComponent,
    api::{Component, Stored},
    decide::{
        children::{Digests, Manifest},
        reload::HashKey,
    },
    labels,
    observed::{Query, State},
    plan::{Child, ChildRole},
};

pub(super) fn fill_in(comparison: &mut Comparison) {
    for namespace in comparison.namespaces() {
        let components =
            (&comparison.before as &dyn Observed).components(&Query::In(Kind::Component, namespace.clone()));
        let components: Vec<&Component> = components.iter().map(|component| &**component).collect();
        assume_versions(comparison, &namespace, &components);
        if comparison.has_unseen_children() {
            for component in components {
                assume_keys(comparison, &Kind::Component.id_of(component));
                assume_children(comparison, component);
            }
        }
        assume_storage_classes(comparison, &namespace);
    }
}

fn add(comparison: &mut Comparison, id: &Id, object: &Value) {
    if comparison.before.get(id).is_none()
        && let Ok(cached) = CachedObject::read(id, &object.to_string(), comparison.before.install())
    {
        comparison.add_existing(id.clone(), cached, None);
    }
}

/// Makes stand-ins for a Stack or VersionSet that cannot be read. A version in a Component's status that is neither its
/// own nor its Template's must have come from one of them.
fn assume_versions(comparison: &mut Comparison, namespace: &str, components: &[&Component]) {
    let before: &dyn Observed = &comparison.before;
    let stack = Kind::Stack.named(namespace);
    let named_set = before.stack(namespace).and_then(|stack| stack.spec.versions_from.clone());
    let is_set_unseen = named_set.as_ref().is_some_and(|name| !comparison.can_see(&Kind::VersionSet.named(name)));
    if comparison.can_see(&stack) && !is_set_unseen {
        return;
    }
    let mut versions = BTreeMap::new();
    for component in components.iter().filter(|component| component.spec.version.is_none()) {
        let template = ResolvedComponent::new(component, before).template;
        let default = template.as_ref().and_then(|compiled| compiled.template.spec.version.as_ref());
        let running = component.status.as_ref().and_then(|status| status.version.as_ref());
        if running.is_some() && running != default {
            versions.insert(component.name(), running);
        }
    }
    if versions.is_empty() && !is_set_unseen {
        return;
    }
    let name = named_set.unwrap_or_else(|| format!("unseen.{namespace}"));
    let set = json!({"metadata": {"name": name}, "spec": {"components": versions}});
    add(comparison, &Kind::VersionSet.named(&name), &set);
    add(comparison, &stack, &json!({"metadata": {"name": namespace}, "spec": {"versionsFrom": name}}));
}

/// Adds stand-ins for the Secrets of the keys that existing data was made with. Without them the Component would have
/// no plan.
fn assume_keys(comparison: &mut Comparison, component: &Id) {
    for child in (&comparison.before as &dyn Observed).children(component) {
        let Some(record) = &child.record else { continue };
        for (key, entry) in &record.keys {
            let secret = Kind::Secret.id(&component.namespace, &format!("{}-{key}", component.name));
            let labels = json!({labels::MANAGED_BY: labels::STACKGATE, labels::COMPONENT: *component.name});
            let annotations = json!({labels::APPLIED: "/", labels::RECORD: json!(record).to_string()});
            let object = json!({"metadata": {"labels": labels, "annotations": annotations}, "data": {entry: "key"}});
            if !comparison.can_see(&secret) {
                add(comparison, &secret, &object);
            }
        }
    }
}

fn assume_children(comparison: &mut Comparison, component: &Component) {
    let Ok(plan) = crate::plan(component, &comparison.before) else { return };
    let resolved = ResolvedComponent::new(component, &comparison.before);
    let unseen = plan.children.iter().filter(|child| comparison.is_offline || !comparison.can_see(&child.id));
    let objects: Vec<(&Id, Value)> = unseen.map(|child| (&child.id, as_applied(child, &plan, &resolved))).collect();
    for (id, object) in objects {
        add(comparison, id, &object);
    }
}

/// Returns a child as the cluster would have it after a successful apply.
fn as_applied(child: &Child, plan: &Plan, resolved: &ResolvedComponent<'_>) -> Value {
    // No hash of a stand-in is ever compared, so any key will do.
    let key = HashKey::new(&[]);
    let digests = key.as_ref().map(|key| Digests { key, sources: BTreeMap::new() });
    let mut object = Manifest::of(child, plan, resolved, digests.as_ref()).body;
    object["metadata"]["managedFields"] = json!([{"manager": labels::STACKGATE, "operation": "Apply"}]);
    if !child.retained && child.id.kind.is_namespaced() {
        let owner = json!({"kind": Kind::Component.name(), "uid": resolved.component.uid(), "controller": true});
        object["metadata"]["ownerReferences"] = json!([owner]);
    }
    if child.id.kind == Kind::PersistentVolumeClaim {
        object["status"] = json!({"phase": "Bound"});
    }
    if child.role == ChildRole::Key {
        for generated in plan.keys.iter().filter(|key| key.secret == child.id || key.copy.as_ref() == Some(&child.id)) {
            object["data"][generated.key.entry()] = "key".into();
        }
    }
    object
}

/// Adds stand-ins for the unreadable storage classes. They allow volume expansion, so that nothing is refused that may
/// work.
fn assume_storage_classes(comparison: &mut Comparison, namespace: &str) {
    let before: &dyn Observed = &comparison.before;
    let mut classes = BTreeSet::new();
    for id in before.find(&Query::In(Kind::PersistentVolumeClaim, namespace.into())) {
        if let Some(child) = before.existing(&id)
            && let State::Claim(claim) = &child.state
        {
            classes.insert(Kind::StorageClass.named(claim.class.as_deref().unwrap_or_default()));
        }
    }
    for class in classes {
        if comparison.is_offline || !comparison.can_see(&class) {
            add(comparison, &class, &json!({"allowVolumeExpansion": true}));
        }
    }
}
