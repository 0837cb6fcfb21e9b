//! The objects that a pod will find: its Component's children, those of other Components, and the cluster's.

use std::{cell::RefCell, collections::BTreeMap, sync::Arc};

use serde_json::Value;

use super::{
    ClusterKind, ClusterObject, ClusterView, Lookup,
    cluster_object::{Data, Detail},
};
use crate::{
    Kind, Observed, Plan, ResolvedComponent,
    plan::{Child, ChildRole, Object, claimants},
    syntax,
    wording::nearest,
};

/// To suggest a fix for a missing name, it is compared with this many names on each side of it in alphabetical order.
const NEIGHBOURS: usize = 32;

#[derive(Clone)]
pub(super) enum Found {
    Object(Arc<ClusterObject>),
    Missing,
    /// It is unknown whether the object exists, or a controller is about to create it.
    Unknown,
}

impl Found {
    pub fn data(&self) -> Option<&Data> {
        if let Self::Object(object) = self { object.data() } else { None }
    }

    pub fn detail(&self) -> &Detail {
        if let Self::Object(object) = self { &object.detail } else { &Detail::None }
    }
}

pub(super) struct Namespace<'a> {
    pub cluster: &'a dyn ClusterView,
    /// None while a Template is checked without a Component.
    component: Option<(&'a ResolvedComponent<'a>, &'a Plan)>,
    found: RefCell<BTreeMap<Lookup, Found>>,
}

impl<'a> Namespace<'a> {
    pub fn of(resolved: &'a ResolvedComponent<'a>, plan: &'a Plan, cluster: &'a dyn ClusterView) -> Self {
        Self { cluster, component: Some((resolved, plan)), found: RefCell::default() }
    }

    /// A namespace of which only these objects are known.
    pub fn with_only(objects: Vec<ClusterObject>) -> Self {
        let entry = |object: ClusterObject| {
            let lookup = Lookup { kind: object.kind, namespace: String::new(), name: Some(object.name.clone()) };
            (lookup, Found::Object(Arc::new(object)))
        };
        Self { cluster: &NoCluster, component: None, found: RefCell::new(objects.into_iter().map(entry).collect()) }
    }

    pub fn name(&self) -> &str {
        self.component.map_or("", |(resolved, _)| &resolved.id.namespace)
    }

    fn observed(&self) -> Option<&dyn Observed> {
        self.component.map(|(resolved, _)| resolved.observed)
    }

    /// The Component's children of a kind.
    pub fn children(&self, kind: ClusterKind) -> impl Iterator<Item = &'a Child> + use<'a> {
        let children = self.component.into_iter().flat_map(|(_, plan)| &plan.children);
        children.filter(move |child| child.id.kind.name() == kind.name())
    }

    pub fn is_child(&self, kind: ClusterKind, name: &str) -> bool {
        self.children(kind).any(|child| *child.id.name == *name)
    }

    /// Looks up an object of this namespace, or a cluster-scoped one.
    pub fn get(&self, kind: ClusterKind, name: &str) -> Found {
        self.get_in(self.name(), kind, name)
    }

    pub fn get_in(&self, namespace: &str, kind: ClusterKind, name: &str) -> Found {
        let namespace = if kind.is_namespaced() { namespace } else { "" };
        let lookup = Lookup { kind, namespace: namespace.to_owned(), name: Some(name.to_owned()) };
        let mut found = self.found.borrow_mut();
        found.entry(lookup).or_insert_with_key(|lookup| self.search(lookup, name)).clone()
    }

    /// Whether an object is known not to exist. One that the cache has costs no lookup.
    pub fn lacks(&self, kind: ClusterKind, name: &str) -> bool {
        !self.is_child(kind, name) && !self.is_cached(kind, name) && matches!(self.get(kind, name), Found::Missing)
    }

    /// Returns true if nothing shows that an object exists or will be created. Unlike `lacks`, it is also true if the
    /// view cannot answer.
    pub fn is_nowhere(&self, kind: ClusterKind, name: &str) -> bool {
        let Some((resolved, _)) = self.component else { return false };
        let lookup = Lookup { kind, namespace: self.name().to_owned(), name: Some(name.to_owned()) };
        let is_found = matches!(self.get(kind, name), Found::Object(_)) || self.is_cached(kind, name);
        !is_found && planned_by_another(resolved, &lookup, name).is_none() && !self.will_be_made(kind, name)
    }

    pub fn has_component(&self, name: &str) -> bool {
        self.component.is_some_and(|(resolved, _)| *resolved.id.name == *name || resolved.sibling(name).is_some())
    }

    pub fn is_cached(&self, kind: ClusterKind, name: &str) -> bool {
        let Some((observed, kind)) = self.observed().zip(cached_kind(kind)) else { return false };
        observed.get(&kind.id(self.name(), name)).is_some()
    }

    /// All objects of a kind in this namespace, with those that the Component is about to make.
    pub fn list(&self, kind: ClusterKind) -> Vec<Arc<ClusterObject>> {
        let namespace = if kind.is_namespaced() { self.name() } else { "" };
        let mut all =
            self.cluster.find(&Lookup { kind, namespace: namespace.to_owned(), name: None }).unwrap_or_default();
        all.retain(|object| !self.is_child(kind, &object.name));
        all.extend(self.children(kind).map(|child| Arc::new(read(kind, child))));
        all
    }

    /// Returns the name of an object in this namespace that `name` is likely a typo for.
    pub fn nearest(&self, kind: ClusterKind, name: &str) -> Option<String> {
        let neighbours = self.observed()?.neighbours(&cached_kind(kind)?.id(self.name(), name), NEIGHBOURS);
        nearest(name, neighbours.iter().map(|id| &*id.name)).map(str::to_owned)
    }

    fn search(&self, lookup: &Lookup, name: &str) -> Found {
        let Some((resolved, plan)) = self.component else { return Found::Unknown };
        // An invalid name is refused by validation, and must not end up in a URL.
        if syntax::subdomain(name).is_err() {
            return Found::Unknown;
        }
        if let Some(child) = planned(plan, lookup, name) {
            return Found::Object(Arc::new(child));
        }
        let answer = self.cluster.find(lookup);
        if let Some(object) = answer.as_ref().and_then(|objects| objects.first()) {
            return Found::Object(object.clone());
        }
        if let Some(found) = planned_by_another(resolved, lookup, name) {
            return found;
        }
        if answer.is_none() || self.will_be_made(lookup.kind, name) { Found::Unknown } else { Found::Missing }
    }

    /// Whether another controller has been asked to make the object.
    fn will_be_made(&self, kind: ClusterKind, name: &str) -> bool {
        let Some((_, plan)) = self.component else { return false };
        if plan.children.iter().any(|child| may_create(child, name)) {
            return true;
        }
        if kind != ClusterKind::Secret {
            return false;
        }
        let makers = [ClusterKind::Certificate, ClusterKind::ExternalSecret, ClusterKind::SealedSecret];
        let makers = makers.map(|kind| self.list(kind));
        makers.iter().flatten().any(|maker| matches!(&maker.detail, Detail::MakesSecret(secret) if secret == name))
    }
}

struct NoCluster;

impl ClusterView for NoCluster {
    fn find(&self, _: &Lookup) -> Option<Vec<Arc<ClusterObject>>> {
        None
    }
}

/// Returns the matching `Kind`, if the cache knows the name of every object of that kind.
fn cached_kind(kind: ClusterKind) -> Option<Kind> {
    match kind {
        ClusterKind::Secret => Some(Kind::Secret),
        ClusterKind::ConfigMap => Some(Kind::ConfigMap),
        ClusterKind::ServiceAccount => Some(Kind::ServiceAccount),
        ClusterKind::PersistentVolumeClaim => Some(Kind::PersistentVolumeClaim),
        ClusterKind::Service => Some(Kind::Service),
        _ => None,
    }
}

fn read(kind: ClusterKind, child: &Child) -> ClusterObject {
    ClusterObject::read(kind, &child.id.namespace, &serde_json::to_value(&child.object).unwrap_or_default())
}

fn planned(plan: &Plan, lookup: &Lookup, name: &str) -> Option<ClusterObject> {
    let is_wanted = |child: &&Child| {
        child.id.kind.name() == lookup.kind.name() && *child.id.namespace == lookup.namespace && *child.id.name == *name
    };
    let child = plan.children.iter().find(is_wanted)?;
    let mut object = read(lookup.kind, child);
    // The plan does not hold a generated key's value, but it knows the name of its entry.
    if child.role == ChildRole::Key
        && let Detail::Data(data) = &mut object.detail
    {
        let generated = plan.keys.iter().filter(|generated| generated.secret == child.id);
        data.keys.extend(generated.map(|generated| generated.key.entry().to_owned()));
    }
    Some(object)
}

/// Looks for a child that another Component plans but does not have yet, as when both are applied in one file.
fn planned_by_another(resolved: &ResolvedComponent<'_>, lookup: &Lookup, name: &str) -> Option<Found> {
    let observed = resolved.observed;
    for id in claimants(&cached_kind(lookup.kind)?.id(&lookup.namespace, name), observed) {
        if id == resolved.id {
            continue;
        }
        let Some(other) = observed.component(&id) else { continue };
        let Ok(plan) = crate::plan(&other, observed) else { return Some(Found::Unknown) };
        if let Some(child) = planned(&plan, lookup, name) {
            // The content of another Component's secret config is never inspected.
            let is_key = plan.keys.iter().any(|generated| *generated.secret.name == *name);
            let is_hidden = lookup.kind == ClusterKind::Secret && !is_key;
            return Some(if is_hidden { Found::Unknown } else { Found::Object(Arc::new(child)) });
        }
        if plan.children.iter().any(|child| may_create(child, name)) {
            return Some(Found::Unknown);
        }
    }
    None
}

/// Whether the controller of this child may make an object of that name. Operators name what they make after their
/// custom resource, or take the name from one of its fields.
fn may_create(child: &Child, name: &str) -> bool {
    match &child.object {
        Object::Certificate(certificate) => certificate.spec.secret_name == name,
        Object::Service(service) => service.metadata.annotations.iter().flatten().any(|(_, value)| value == name),
        Object::Custom(kind, object) => {
            let group = kind.resource().group;
            let has_operator = group.contains('.') && !group.ends_with(".k8s.io");
            has_operator && (name.contains(&*child.id.name) || holds(&object.data, name))
        }
        _ => false,
    }
}

fn holds(value: &Value, wanted: &str) -> bool {
    match value {
        Value::String(text) => text == wanted,
        Value::Array(items) => items.iter().any(|item| holds(item, wanted)),
        Value::Object(fields) => fields.values().any(|field| holds(field, wanted)),
        _ => false,
    }
}
