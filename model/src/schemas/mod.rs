//! What is known of the kinds that Templates name: whether they are served, how, and the type of each field.
//!
//! In a cluster that comes from discovery and OpenAPI v3, and offline from the CRDs among the files. Kubernetes' own
//! kinds are known without either.

mod built_in;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

pub use built_in::is_built_in;
use k8s_openapi::{
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    apimachinery::pkg::apis::meta::v1::{APIResourceList, ObjectMeta},
};
use kube::core::{ApiResource, GroupVersion, GroupVersionKind};
use serde::Deserialize;

use crate::{
    Kind,
    language::{Schema, Type},
    wording::nearest,
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Schemas {
    kinds: HashMap<GroupVersionKind, Lookup>,
    /// Whether there is a cluster in which a kind that is not known yet can be looked up.
    has_cluster: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Lookup {
    Served(Arc<KindSchema>),
    /// The kind is not served. The string, if any, suggests what may have been meant.
    Unknown(Option<String>),
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct KindSchema {
    pub kind: Kind,
    pub object: Arc<Type>,
}

/// An OpenAPI v3 document of one group and version.
#[derive(Default, Deserialize)]
pub struct OpenApi {
    components: Components,
}

#[derive(Default, Deserialize)]
struct Components {
    schemas: BTreeMap<String, Schema>,
}

impl KindSchema {
    fn new(resource: &ApiResource, namespaced: bool, mut object: Type) -> Self {
        // A CRD's schema says little or nothing of the fields that every object has.
        if let Type::Object(root) = &mut object {
            root.fields.insert("apiVersion".to_owned(), Type::String.into());
            root.fields.insert("kind".to_owned(), Type::String.into());
            root.fields.insert("metadata".to_owned(), Type::of::<ObjectMeta>().into());
            root.required.retain(|name| !["metadata", "status"].contains(&name.as_str()));
        }
        Self { kind: Kind::custom(resource, namespaced), object: object.into() }
    }

    /// Stands in for a kind that is not served: it is taken to be namespaced, and to have any field.
    pub fn guess(kind: &GroupVersionKind) -> Self {
        Self::new(&ApiResource::from_gvk(kind), true, Type::open_object())
    }

    /// Whether it is a custom resource whose controller reports conditions.
    pub fn has_conditions(&self) -> bool {
        let conditions = self.object.field("status").and_then(|status| status.field("conditions"));
        conditions.is_some() && !is_built_in(&self.kind.resource().group)
    }
}

impl Schemas {
    /// Schemas that a cluster's discovery will fill.
    pub fn for_cluster() -> Self {
        Self { has_cluster: true, ..Self::default() }
    }

    /// Whether a cluster has yet to be asked about this kind.
    pub fn awaits(&self, kind: &GroupVersionKind) -> bool {
        self.has_cluster && !self.kinds.contains_key(kind)
    }

    pub(crate) fn has_cluster(&self) -> bool {
        self.has_cluster
    }

    /// Returns what discovery or a CRD has reported for a kind, without falling back to the built-in schemas.
    pub(crate) fn told(&self, kind: &GroupVersionKind) -> Option<&Lookup> {
        self.kinds.get(kind)
    }

    pub(crate) fn look_up(&self, kind: &GroupVersionKind) -> Lookup {
        if let Some(told) = self.told(kind) {
            return told.clone();
        }
        if let Some(built_in) = built_in::find(kind) {
            return Lookup::Served(built_in.into());
        }
        let served = self.kinds.iter().filter(|(_, lookup)| matches!(lookup, Lookup::Served(_)));
        let served: Vec<_> = served.map(|(known, _)| (known.api_version(), known.kind.clone())).collect();
        Lookup::Unknown(hint(kind, &served))
    }

    /// Takes a kind from what the cluster says of its group and version. Returns false, and changes nothing, if
    /// discovery has the kind and OpenAPI does not yet.
    pub fn learn(&mut self, kind: &GroupVersionKind, discovery: &APIResourceList, openapi: &OpenApi) -> bool {
        let mut resources = discovery.resources.iter().filter(|resource| !resource.name.contains('/'));
        let definitions = &openapi.components.schemas;
        let describes = |schema: &&Schema| {
            let mut named = schema.kinds.iter();
            named.any(|named| (&named.group, &named.version, &named.kind) == (&kind.group, &kind.version, &kind.kind))
        };
        let Some(resource) = resources.find(|resource| resource.kind == kind.kind) else { return false };
        let Some(schema) = definitions.values().find(describes) else { return false };
        let object = Type::from_schema(schema, definitions, is_built_in(&kind.group));
        let schema =
            KindSchema::new(&ApiResource::from_gvk_with_plural(kind, &resource.name), resource.namespaced, object);
        self.kinds.insert(kind.clone(), Lookup::Served(schema.into()));
        true
    }

    /// Notes that the cluster does not serve a kind. `group` is what it serves in the other versions of that group.
    pub fn learn_unknown(&mut self, kind: &GroupVersionKind, group: &[APIResourceList]) {
        let mut served = Vec::new();
        for list in group {
            served.extend(list.resources.iter().map(|resource| (list.group_version.clone(), resource.kind.clone())));
        }
        self.kinds.insert(kind.clone(), Lookup::Unknown(hint(kind, &served)));
    }

    /// Adds each version that a CRD serves.
    pub fn add_crd(&mut self, crd: &CustomResourceDefinition) -> Result<(), serde_json::Error> {
        let names = &crd.spec.names;
        for version in crd.spec.versions.iter().filter(|version| version.served) {
            let kind = GroupVersion::gv(&crd.spec.group, &version.name).with_kind(&names.kind);
            let object = match version.schema.as_ref().and_then(|schema| schema.open_api_v3_schema.as_ref()) {
                Some(schema) => {
                    let schema = serde_json::from_value(serde_json::to_value(schema)?)?;
                    Type::from_schema(&schema, &BTreeMap::new(), false)
                }
                None => Type::open_object(),
            };
            let resource = ApiResource::from_gvk_with_plural(&kind, &names.plural);
            let schema = KindSchema::new(&resource, crd.spec.scope == "Namespaced", object);
            self.kinds.insert(kind, Lookup::Served(schema.into()));
        }
        Ok(())
    }

    pub fn retain(&mut self, is_needed: impl Fn(&GroupVersionKind) -> bool) {
        self.kinds.retain(|kind, _| is_needed(kind));
    }
}

/// Suggests a kind that an unknown one may be a typo for. The candidates are the built-in kinds and those in `served`,
/// each with its `apiVersion`.
fn hint(unknown: &GroupVersionKind, served: &[(String, String)]) -> Option<String> {
    let api_version = unknown.api_version();
    let mut known: Vec<(&str, &str)> = served.iter().map(|(version, kind)| (&**version, &**kind)).collect();
    known.sort_unstable();
    known.extend(built_in::kinds().map(|(version, kind)| (version as &str, kind as &str)));
    // Another project may well have a kind with the name of a built-in one.
    let is_related = |version: &str| is_built_in(&unknown.group) || version.starts_with(&format!("{}/", unknown.group));
    known.retain(|(version, kind)| is_related(version) && (*version, *kind) != (&api_version, &unknown.kind));
    if let Some((version, _)) = known.iter().rfind(|(_, kind)| *kind == unknown.kind) {
        return Some(format!("did you mean apiVersion {version:?}?"));
    }
    nearest(&unknown.kind, known.iter().map(|(_, kind)| *kind)).map(|kind| format!("did you mean {kind:?}?"))
}
