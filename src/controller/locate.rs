//! Reading a resource's object from the API server, since the cache holds only Stackgate's own objects of the kinds in
//! use.

use std::collections::BTreeMap;

use futures::{StreamExt, stream};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResourceList;
use kube::core::{ApiResource, GroupVersion};
use serde_json::value::RawValue;
use stackgate_model::{
    CachedObject, Id, Kind, Observed,
    decide::component::{Identity, Located},
};

use super::Context;

impl Context {
    /// Reads each wanted object. One that has no `Id` is read in the API version that the cluster prefers now.
    pub async fn locate(&self, component: &Id, wanted: Vec<(Identity, Option<Id>)>) -> BTreeMap<Identity, Located> {
        let mut groups = BTreeMap::new();
        for (identity, _) in wanted.iter().filter(|(_, id)| id.is_none()) {
            if !groups.contains_key(&identity.group) {
                groups.insert(identity.group.clone(), self.api.discover(&identity.group).await);
            }
        }
        let groups = &groups;
        let reads = stream::iter(wanted).map(|(identity, id)| async move {
            let id = match groups.get(&identity.group) {
                _ if id.is_some() => id,
                Some(Ok(versions)) => {
                    kind(versions, &identity).map(|kind| kind.id(&component.namespace, &identity.name))
                }
                Some(Err(cause)) => {
                    return (identity.clone(), Located::Unreadable(format!("cannot find {identity}: {cause}")));
                }
                None => None,
            };
            let located = match id {
                Some(id) => self.read(component, &id).await,
                // The kind's CRD has been deleted, and all its objects with it.
                None => Located::Absent,
            };
            (identity, located)
        });
        reads.buffer_unordered(8).collect().await
    }

    async fn read(&self, component: &Id, id: &Id) -> Located {
        let json = match self.api.get::<Box<RawValue>>(id).await {
            Ok(Some(json)) => json,
            Ok(None) => return Located::Absent,
            Err(error) => return Located::Unreadable(error.to_string()),
        };
        match CachedObject::read(id, json.get(), self.caches.install()) {
            Ok(CachedObject::Child(child)) if child.component.as_ref() == Some(component) => Located::Own(child),
            _ => Located::Foreign,
        }
    }
}

fn kind(versions: &[APIResourceList], identity: &Identity) -> Option<Kind> {
    versions.iter().find_map(|list| {
        let found =
            list.resources.iter().find(|resource| resource.kind == identity.kind && !resource.name.contains('/'))?;
        let kind = list.group_version.parse::<GroupVersion>().ok()?.with_kind(&found.kind);
        Some(Kind::custom(&ApiResource::from_gvk_with_plural(&kind, &found.name), found.namespaced))
    })
}
