//! Which kinds the Templates' `resources` need a schema for, and which of them have to be watched.

use std::collections::{BTreeSet, HashSet};

use kube::core::GroupVersionKind;

use crate::{CachedObject, CompiledTemplate, Id, Kind, Observed, ResolvedComponent, observed::Query};

/// The kinds that any Template, or any of its revisions, names.
pub fn named(observed: &dyn Observed) -> HashSet<GroupVersionKind> {
    let mut named = HashSet::new();
    for id in Kind::with_templates().flat_map(|kind| observed.find(&Query::All(kind))) {
        if let Some(object) = observed.get(&id) {
            named.extend(object.named_kinds().iter().cloned());
        }
    }
    named
}

/// The kinds of the resources that some Component's Template has.
pub fn watched(observed: &dyn Observed) -> BTreeSet<Kind> {
    users(observed).into_iter().flat_map(|(_, kinds)| kinds).collect()
}

/// The Components whose Template names a kind, each with the served kinds of its resources.
pub(super) fn users(observed: &dyn Observed) -> Vec<(Id, Vec<Kind>)> {
    if named(observed).is_empty() {
        return Vec::new();
    }
    let mut users = Vec::new();
    for component in observed.components(&Query::All(Kind::Component)) {
        let resolved = ResolvedComponent::new(&component, observed);
        if let Some(compiled) = resolved.template.as_deref().filter(|compiled| !compiled.named_kinds().is_empty()) {
            users.push((resolved.id.clone(), served_kinds(compiled)));
        }
    }
    users
}

fn served_kinds(compiled: &CompiledTemplate) -> Vec<Kind> {
    let resources = compiled.runtime().into_iter().flat_map(|runtime| &runtime.resources);
    resources.filter(|resource| resource.unknown.is_none()).map(|resource| resource.schema.kind).collect()
}

/// Whether a change of this object may change which kinds are named or watched. A Component's status cannot.
pub fn may_change(id: &Id, old: Option<&CachedObject>, new: Option<&CachedObject>) -> bool {
    if let (Some(CachedObject::Component(old)), Some(CachedObject::Component(new))) = (old, new) {
        return old.metadata.generation != new.metadata.generation
            || old.metadata.annotations != new.metadata.annotations;
    }
    id.kind == Kind::Component || Kind::with_templates().any(|kind| kind == id.kind)
}
