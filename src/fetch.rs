//! Reading objects once, for a command whose user may have rights in a few namespaces only. It never writes.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use futures::{StreamExt, TryStreamExt, stream};
use kube::Client;
use kube::api::{GetParams, ListParams};
use kube::core::{ApiResource, GroupVersion, GroupVersionKind};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::value::RawValue;
use stackgate_model::schemas::Schemas;
use stackgate_model::wording::some_of;
use stackgate_model::{Id, Kind, syntax};
use stackgate_webhook::discovery::Discovery;
use tokio::time::{Instant, timeout};

use crate::connection::{Connection, explain, status_code};
use crate::progress::Progress;

const DEADLINE: Duration = Duration::from_mins(1);
const PAGE: u32 = 1000;
const AT_ONCE: usize = 8;
/// For more namespaces or names than this, one list of the whole cluster is quicker than a request for each.
const FEW: usize = 10;

/// An object as the API server has sent it.
pub type Fetched = (Id, Box<str>);

pub struct Fetcher {
    client: Client,
    /// The context's namespace, or in a pod its own.
    pub namespace: String,
    /// The objects that the user was forbidden to read. An empty name or namespace stands for all.
    unseen: Mutex<BTreeSet<Id>>,
    unserved: Mutex<BTreeSet<Kind>>,
    count: AtomicUsize,
    progress: Progress,
}

/// Which objects of a kind to list.
#[derive(Clone, Copy, Default)]
pub struct Filter<'a> {
    pub labels: Option<&'a str>,
    pub only_metadata: bool,
}

#[derive(Deserialize)]
struct Page {
    metadata: Metadata,
    items: Option<Vec<Box<RawValue>>>,
}

#[derive(Deserialize)]
struct Item {
    metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    name: String,
    namespace: String,
    r#continue: String,
}

impl Fetcher {
    pub async fn connect(connection: &Connection) -> Result<Self> {
        let client = connection.client().await?;
        Ok(Self {
            namespace: client.default_namespace().to_owned(),
            client,
            unseen: Mutex::default(),
            unserved: Mutex::default(),
            count: AtomicUsize::new(0),
            progress: Progress::start(),
        })
    }

    /// Lists a kind in all namespaces. If that is forbidden, it lists the kind in `namespaces`.
    pub async fn everywhere(&self, kind: Kind, namespaces: &BTreeSet<Box<str>>) -> Result<Vec<Fetched>> {
        if let Some(all) = self.list(kind, "", Filter::default()).await? {
            return Ok(all);
        }
        self.unseen.lock().insert(kind.id("", ""));
        self.in_each(kind, namespaces, Filter::default()).await
    }

    /// The objects of a kind in these namespaces, or all of a cluster-scoped kind.
    pub async fn within(
        &self,
        kind: Kind,
        namespaces: &BTreeSet<Box<str>>,
        filter: Filter<'_>,
    ) -> Result<Vec<Fetched>> {
        if !kind.is_namespaced() {
            return self.in_each(kind, &["".into()].into(), filter).await;
        }
        if namespaces.len() > FEW
            && let Some(mut all) = self.list(kind, "", filter).await?
        {
            all.retain(|(id, _)| namespaces.contains(&id.namespace));
            return Ok(all);
        }
        self.in_each(kind, namespaces, filter).await
    }

    async fn in_each(&self, kind: Kind, namespaces: &BTreeSet<Box<str>>, filter: Filter<'_>) -> Result<Vec<Fetched>> {
        let mut lists = Vec::new();
        // A malformed name is skipped, since no namespace can have it and it must not become part of a URL.
        for namespace in namespaces.iter().filter(|name| name.is_empty() || syntax::dns_label(name).is_ok()) {
            lists.push(async move {
                let listed = self.list(kind, namespace, filter).await?;
                if listed.is_none() {
                    self.unseen.lock().insert(kind.id(namespace, ""));
                }
                Ok(listed.unwrap_or_default())
            });
        }
        stream::iter(lists).buffered(AT_ONCE).try_concat().await
    }

    /// Fetches these objects, and leaves out those that do not exist.
    pub async fn named(&self, ids: &BTreeSet<Id>) -> Result<Vec<Fetched>> {
        if let Some(first) = ids.first()
            && ids.len() > FEW
            && !first.kind.is_namespaced()
            && ids.iter().all(|id| id.kind == first.kind)
            && let Some(mut all) = self.list(first.kind, "", Filter::default()).await?
        {
            all.retain(|(id, _)| ids.contains(id));
            return Ok(all);
        }
        let reads: Vec<_> = ids.iter().map(|id| self.get(id)).collect();
        let found: Vec<Option<Fetched>> = stream::iter(reads).buffered(AT_ONCE).try_collect().await?;
        Ok(found.into_iter().flatten().collect())
    }

    /// The revisions of the Templates and VersionSets among these objects.
    pub async fn revisions_of(&self, objects: &[Fetched]) -> Result<Vec<Fetched>> {
        let mut revisions = Vec::new();
        for (owner, kind) in [(Kind::Template, Kind::TemplateRevision), (Kind::VersionSet, Kind::VersionSetRevision)] {
            let owners: BTreeSet<&str> =
                objects.iter().filter(|(id, _)| id.kind == owner).map(|(id, _)| &*id.name).collect();
            if !owners.is_empty() {
                let mut all = self.within(kind, &BTreeSet::new(), Filter::default()).await?;
                all.retain(|(id, _)| id.name.rsplit_once('-').is_some_and(|(name, _)| owners.contains(name)));
                revisions.extend(all);
            }
        }
        Ok(revisions)
    }

    async fn get(&self, id: &Id) -> Result<Option<Fetched>> {
        let has_bad_namespace = id.kind.is_namespaced() && syntax::dns_label(&id.namespace).is_err();
        if has_bad_namespace || syntax::subdomain(&id.name).is_err() {
            return Ok(None);
        }
        match self.send(id.requests().get(&id.name, &GetParams::default())?).await {
            Ok(json) => Ok(Some((id.clone(), json.into()))),
            Err(error) if status_code(&error) == Some(404) => Ok(None),
            Err(error) if status_code(&error) == Some(403) => {
                self.unseen.lock().insert(id.clone());
                Ok(None)
            }
            Err(error) => Err(error.context(format!("cannot read {id}"))),
        }
    }

    /// Lists a kind, page by page. Returns `None` if that is forbidden.
    async fn list(&self, kind: Kind, namespace: &str, filter: Filter<'_>) -> Result<Option<Vec<Fetched>>> {
        let requests = kind.id(namespace, "").requests();
        let mut params =
            ListParams { label_selector: filter.labels.map(str::to_owned), ..ListParams::default() }.limit(PAGE);
        let mut objects = Vec::new();
        loop {
            let request = if filter.only_metadata { requests.list_metadata(&params) } else { requests.list(&params) };
            let json = match self.send(request?).await {
                Ok(json) => json,
                Err(error) if status_code(&error) == Some(403) => return Ok(None),
                Err(error) if status_code(&error) == Some(404) => {
                    if matches!(kind, Kind::Template | Kind::Component) {
                        bail!("Stackgate is not installed in this cluster");
                    }
                    self.unserved.lock().insert(kind);
                    return Ok(Some(objects));
                }
                Err(error) => return Err(error.context(format!("cannot list {}", kind.resource().plural))),
            };
            // The cause of a failure could quote a Secret.
            let unreadable = |_| anyhow!("the cluster's list of {} is not readable", kind.resource().plural);
            let page: Page = serde_json::from_str(&json).map_err(unreadable)?;
            for item in page.items.unwrap_or_default() {
                let Item { metadata } = serde_json::from_str(item.get()).map_err(unreadable)?;
                objects.push((kind.id(&metadata.namespace, &metadata.name), item.into()));
                let count = self.count.fetch_add(1, Ordering::Relaxed);
                self.progress.show(format_args!("Reading the cluster: {count} objects"));
            }
            if page.metadata.r#continue.is_empty() {
                return Ok(Some(objects));
            }
            params.continue_token = Some(page.metadata.r#continue);
        }
    }

    async fn send(&self, request: http::Request<Vec<u8>>) -> Result<String> {
        let answer = timeout(DEADLINE, self.client.request_text(request)).await;
        answer.context("the cluster does not answer")?.map_err(explain)
    }

    /// Reads the schemas of these kinds from the cluster.
    pub async fn schemas(&self, kinds: impl IntoIterator<Item = &GroupVersionKind>) -> Result<Schemas> {
        let discovery = Discovery::new(self.client.clone());
        discovery.refresh(kinds, Instant::now() + DEADLINE).await.map_err(|cause| anyhow!(cause))?;
        Ok(Schemas::clone(&discovery.schemas()))
    }

    /// Looks up a kind in the API version that the cluster prefers. Returns `None` if it is not served.
    pub async fn kind(&self, group: &str, kind: &str) -> Result<Option<Kind>> {
        let versions = timeout(DEADLINE, Discovery::new(self.client.clone()).group(group)).await;
        for list in versions.context("the cluster does not answer")?.map_err(explain)? {
            let mut resources = list.resources.iter().filter(|resource| !resource.name.contains('/'));
            if let Some(found) = resources.find(|resource| resource.kind == kind) {
                let kind = list.group_version.parse::<GroupVersion>()?.with_kind(kind);
                return Ok(Some(Kind::custom(
                    &ApiResource::from_gvk_with_plural(&kind, &found.name),
                    found.namespaced,
                )));
            }
        }
        Ok(None)
    }

    pub fn unseen(&self) -> BTreeSet<Id> {
        self.unseen.lock().clone()
    }

    pub fn unserved(&self) -> BTreeSet<Kind> {
        self.unserved.lock().clone()
    }
}

/// Says what a user may not read, a kind at a time: `secrets in shop`.
pub fn describe_unseen(unseen: &BTreeSet<Id>) -> Vec<String> {
    let ids: Vec<&Id> = unseen.iter().collect();
    let mut lines = Vec::new();
    for of_kind in ids.chunk_by(|one, other| one.kind == other.kind) {
        let kind = of_kind[0].kind;
        let plural = kind.resource().plural;
        let (lists, objects): (Vec<&Id>, Vec<&Id>) = of_kind.iter().partition(|id| id.name.is_empty());
        let namespaces: Vec<&str> = lists.iter().map(|id| &*id.namespace).filter(|name| !name.is_empty()).collect();
        if namespaces.len() < lists.len() {
            lines.push(if kind.is_namespaced() { format!("{plural} in other namespaces") } else { plural.clone() });
        }
        if !namespaces.is_empty() {
            lines.push(format!("{plural} in {}", some_of(namespaces, ", ")));
        }
        if !objects.is_empty() {
            lines.push(format!("{kind} {}", some_of(objects.iter().map(|id| id.qualified()), ", ")));
        }
    }
    lines.sort();
    lines.dedup();
    lines
}
