//! Objects as the API server sends them, of which only the name and version have been decoded.

use std::borrow::Cow;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::{
    Resource,
    core::{ApiResource, DynamicResourceScope},
};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

/// The metadata that can be decoded from any object, even if the rest of it cannot.
#[derive(Clone, Deserialize)]
pub struct Head {
    pub metadata: Metadata,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub namespace: String,
    resource_version: String,
}

impl Head {
    /// Returns the `resourceVersion` as a number. Within one kind it only grows, unless etcd is restored.
    pub fn version(&self) -> u64 {
        self.metadata.resource_version.parse().unwrap_or_default()
    }
}

/// An object left undecoded, so that one that does not fit our types cannot fail a whole list.
#[derive(Clone)]
pub struct Object {
    pub head: Head,
    pub json: Box<RawValue>,
}

/// An [`Object`] as kube's watcher needs it. With `METADATA`, only the metadata is asked for.
#[derive(Clone)]
pub struct Wire<const METADATA: bool>(pub Object, ObjectMeta);

impl<const METADATA: bool> std::fmt::Debug for Wire<METADATA> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0.head.metadata.name)
    }
}

impl<'de, const METADATA: bool> Deserialize<'de> for Wire<METADATA> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = Box::<RawValue>::deserialize(deserializer)?;
        let head: Head = serde_json::from_str(json.get()).map_err(serde::de::Error::custom)?;
        let meta =
            ObjectMeta { resource_version: Some(head.metadata.resource_version.clone()), ..ObjectMeta::default() };
        Ok(Self(Object { head, json }, meta))
    }
}

impl<const METADATA: bool> Resource for Wire<METADATA> {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        resource.kind.as_str().into()
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        resource.group.as_str().into()
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        resource.version.as_str().into()
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        resource.plural.as_str().into()
    }

    fn metadata_api() -> bool {
        METADATA
    }

    fn meta(&self) -> &ObjectMeta {
        &self.1
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.1
    }
}
