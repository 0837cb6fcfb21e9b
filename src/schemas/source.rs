//! Reading one cluster's discovery and OpenAPI documents.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::{StreamExt, stream};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroupList, APIResource, APIResourceList};
use kube::Client;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::definitions::Kind;
use crate::output::causes;

/// How long one answer may take. A group whose server hangs holds the others up no longer than this.
const DEADLINE: Duration = Duration::from_secs(20);
pub const REQUESTS_AT_ONCE: usize = 8;

/// A cluster, or one workspace of kcp.
#[derive(Clone)]
pub struct Source {
    client: Client,
    prefix: String,
}

/// An API group at its preferred version. While this stays the same, so do its schemas.
#[derive(Clone, Debug, Hash)]
pub struct Group {
    pub name: String,
    /// Such as `apis/apps/v1`.
    pub path: String,
    /// The group's URL in the OpenAPI index, which includes a hash of its schemas. A new group has none at first.
    pub published: Option<String>,
    /// Its kinds, or why they cannot be listed.
    pub kinds: Result<Vec<Kind>, String>,
}

#[derive(Deserialize)]
struct Index {
    paths: BTreeMap<String, IndexEntry>,
}

#[derive(Deserialize)]
struct IndexEntry {
    #[serde(rename = "serverRelativeURL")]
    url: String,
}

#[derive(Deserialize)]
struct Document {
    components: Components,
}

#[derive(Deserialize)]
struct Components {
    #[serde(default)]
    schemas: BTreeMap<String, Value>,
}

impl Source {
    /// `prefix` comes before every path, as in `/clusters/root`.
    pub fn new(client: Client, prefix: String) -> Self {
        Self { client, prefix }
    }

    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        let path = format!("{}/{path}", self.prefix);
        let answer = async {
            let request = http::Request::get(&path).header(http::header::ACCEPT, "application/json").body(Vec::new())?;
            let text = tokio::time::timeout(DEADLINE, self.client.request_text(request)).await;
            let text = text.with_context(|| format!("no answer within {DEADLINE:?}"))?;
            anyhow::Ok(serde_json::from_str(&text.map_err(crate::connection::explain)?)?)
        };
        answer.await.with_context(|| format!("cannot get {path}"))
    }

    /// The core group, and then the others in the server's order of priority.
    pub async fn groups(&self) -> Result<Vec<Group>> {
        let listed: APIGroupList = self.get("apis").await?;
        let index: Index = self.get("openapi/v3").await?;
        let named = listed.groups.into_iter().filter_map(|group| {
            let preferred = group.preferred_version.or_else(|| group.versions.into_iter().next())?;
            Some((group.name, preferred.version))
        });
        let all: Vec<_> = std::iter::once((String::new(), "v1".to_owned())).chain(named).collect();
        let groups = stream::iter(all).map(|(name, version)| self.group(name, version, &index));
        Ok(groups.buffered(REQUESTS_AT_ONCE).collect().await)
    }

    async fn group(&self, name: String, version: String, index: &Index) -> Group {
        let path = if name.is_empty() { format!("api/{version}") } else { format!("apis/{name}/{version}") };
        let kind = |resource: APIResource| Kind {
            group: name.clone(),
            version: version.clone(),
            name: resource.kind,
            namespaced: resource.namespaced,
            categories: resource.categories.unwrap_or_default(),
        };
        let kinds = self.get::<APIResourceList>(&path).await.map_err(|error| causes(error.as_ref())).map(|list| {
            let resources = list.resources.into_iter().filter(|resource| !resource.name.contains('/'));
            let mut kinds: Vec<Kind> = resources.map(kind).collect();
            kinds.sort();
            kinds
        });
        Group { published: index.paths.get(&path).map(|entry| entry.url.clone()), name, path, kinds }
    }

    pub async fn schemas(&self, group: &Group) -> Result<BTreeMap<String, Value>> {
        // The URL omits the index's hash, because an outdated hash would be answered with a redirect.
        Ok(self.get::<Document>(&format!("openapi/v3/{}", group.path)).await?.components.schemas)
    }
}
