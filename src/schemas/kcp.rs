//! kcp: one file for each workspace, found through the APIBindings of all logical clusters.

use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, stream};
use http::Uri;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::runtime::watcher::Event;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use serde::Deserialize;
use stackgate_model::wording::quoted;
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use tracing::warn;

use super::export::{Export, Pace};
use super::folder::{FileName, Folder};
use super::source::Source;
use crate::connection::{is_not_found, status_code};
use crate::output::causes;

const WORKSPACES_AT_ONCE: usize = 4;
const RETRY: Duration = Duration::from_secs(5);

/// Returns the server's URL without `/clusters/...`. A kubeconfig for kcp usually points into one workspace, and the
/// export needs them all.
pub fn base_url(server: &Uri) -> Result<Uri> {
    let path = server.path();
    let base = path.rfind("/clusters/").map_or(path, |start| &path[..start]);
    let mut parts = server.clone().into_parts();
    parts.path_and_query = Some(format!("{}/", base.trim_end_matches('/')).parse()?);
    Ok(Uri::from_parts(parts)?)
}

pub async fn once(client: Client, folder: Arc<Folder>) -> Result<ExitCode> {
    let mut events = watcher(binding_api(&client).await?, watcher::Config::default()).boxed();
    let mut bound = BTreeSet::new();
    while let Some(event) = events.next().await {
        match event.context("cannot list APIBindings")? {
            Event::InitApply(binding) => bound.extend(cluster_of(&binding)),
            Event::InitDone => break,
            _ => {}
        }
    }
    // Deleted workspaces are handled first, since a new workspace may have taken the path of a deleted one.
    let unbound = &folder.clusters() - &bound;
    let mut failures = 0;
    for (clusters, bound) in [(unbound, false), (bound, true)] {
        let exports = stream::iter(clusters).map(|cluster| Workspace::new(&client, &folder, cluster).once(bound));
        failures += exports.buffer_unordered(WORKSPACES_AT_ONCE).filter(|done| std::future::ready(!done)).count().await;
    }
    Ok(if failures == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

pub async fn watch(client: Client, folder: Arc<Folder>) -> Result<()> {
    let api = loop {
        match binding_api(&client).await {
            Ok(api) => break api,
            Err(error) => warn!("{}", causes(error.as_ref())),
        }
        tokio::time::sleep(RETRY).await;
    };
    let mut events = watcher(api, watcher::Config::default()).default_backoff().boxed();
    let mut bindings = Bindings::default();
    let mut followed: BTreeMap<String, watch::Sender<bool>> = BTreeMap::new();
    let mut tasks = JoinSet::new();
    let turns = Arc::new(Semaphore::new(WORKSPACES_AT_ONCE));
    loop {
        let touched = tokio::select! {
            Some(event) = events.next() => match event {
                Ok(event) => bindings.apply(event, &folder),
                Err(error) => {
                    warn!("cannot watch APIBindings: {}", causes(&error));
                    continue;
                }
            },
            Some(ended) = tasks.join_next() => {
                let cluster: String = ended.context("a workspace's export failed")?;
                followed.remove(&cluster);
                // An APIBinding may have been created just as the workspace's task ended.
                bindings.present.contains_key(&cluster).then_some(cluster).into_iter().collect()
            }
            else => return Ok(()),
        };
        for cluster in touched {
            let bound = bindings.present.contains_key(&cluster);
            let sender = followed.entry(cluster.clone()).or_insert_with(|| {
                let (sender, changes) = watch::channel(bound);
                tasks.spawn(Workspace::new(&client, &folder, cluster).follow(Pace::new(changes), Arc::clone(&turns)));
                sender
            });
            sender.send_replace(bound);
        }
    }
}

/// The APIBindings of all logical clusters, at the newest version that this kcp serves.
async fn binding_api(client: &Client) -> Result<Api<DynamicObject>> {
    let everywhere = Source::new(client.clone(), "/clusters/*".to_owned());
    let probe = async |version: &'static str| {
        let path = format!("apis/apis.kcp.io/{version}/apibindings?limit=1");
        everywhere.get::<serde::de::IgnoredAny>(&path).await.map(|_| version)
    };
    let version = match probe("v1alpha2").await {
        Err(error) if status_code(&error) == Some(404) => probe("v1alpha1").await,
        result => result,
    };
    let version = version.context(
        "cannot list APIBindings across logical clusters, as --kcp needs; connect directly to a shard, as a member of \
         system:masters",
    )?;
    let kind = GroupVersionKind::gvk("apis.kcp.io", version, "APIBinding");
    let resource = ApiResource::from_gvk_with_plural(&kind, "apibindings");

    let inner = client.clone();
    let prefixed = tower::service_fn(move |mut request: http::Request<kube::client::Body>| {
        let client = inner.clone();
        async move {
            *request.uri_mut() = format!("/clusters/*{}", request.uri()).parse()?;
            Ok::<_, tower::BoxError>(client.send(request).await?)
        }
    });
    Ok(Api::all_with(Client::new(prefixed, "default"), &resource))
}

fn cluster_of(binding: &DynamicObject) -> Option<String> {
    binding.annotations().get("kcp.io/cluster").filter(|cluster| !cluster.starts_with("system:")).cloned()
}

/// The names of the bindings in each logical cluster. A name alone is not unique across them.
#[derive(Default)]
struct Bindings {
    present: BTreeMap<String, BTreeSet<String>>,
    listing: BTreeMap<String, BTreeSet<String>>,
}

impl Bindings {
    /// Applies a watch event, and returns the logical clusters that have to be polled again.
    fn apply(&mut self, event: Event<DynamicObject>, folder: &Folder) -> BTreeSet<String> {
        match event {
            Event::Init => self.listing.clear(),
            Event::InitApply(binding) => {
                if let Some(cluster) = cluster_of(&binding) {
                    self.listing.entry(cluster).or_default().insert(binding.name_any());
                }
            }
            Event::InitDone => {
                let before = std::mem::replace(&mut self.present, std::mem::take(&mut self.listing));
                return before.into_keys().chain(self.present.keys().cloned()).chain(folder.clusters()).collect();
            }
            Event::Apply(binding) => {
                if let Some(cluster) = cluster_of(&binding) {
                    self.present.entry(cluster.clone()).or_default().insert(binding.name_any());
                    return [cluster].into();
                }
            }
            Event::Delete(binding) => {
                if let Some(cluster) = cluster_of(&binding) {
                    let names = self.present.entry(cluster.clone()).or_default();
                    names.remove(&binding.name_any());
                    if names.is_empty() {
                        self.present.remove(&cluster);
                    }
                    return [cluster].into();
                }
            }
        }
        BTreeSet::new()
    }
}

#[derive(Deserialize)]
struct LogicalCluster {
    metadata: ObjectMeta,
}

struct Workspace {
    cluster: String,
    source: Source,
    folder: Arc<Folder>,
    export: Export,
}

impl Workspace {
    fn new(client: &Client, folder: &Arc<Folder>, cluster: String) -> Self {
        let source = Source::new(client.clone(), format!("/clusters/{cluster}"));
        Self { cluster, export: Export::new(source.clone(), Arc::clone(folder)), source, folder: Arc::clone(folder) }
    }

    /// Exports the workspace once, and returns true if that succeeded.
    async fn once(mut self, bound: bool) -> bool {
        let result = match self.locate(bound).await {
            Ok(Some(name)) => self.export.once(&name).await,
            other => other.map(drop),
        };
        result.inspect_err(|error| self.complain(error)).is_ok()
    }

    /// Keeps the file current until the workspace is gone. `pace` tells whether it has bindings.
    async fn follow(mut self, mut pace: Pace<bool>, turns: Arc<Semaphore>) -> String {
        pace.quiet().await;
        loop {
            let turn = turns.acquire().await;
            let bound = *pace.changes.borrow_and_update();
            let result = match self.locate(bound).await {
                Ok(Some(name)) => self.export.refresh(&name).await,
                Ok(None) if !bound => return self.cluster,
                other => other.map(|_| false),
            };
            drop(turn);
            // A workspace without APIBindings is polled more often, since no event will announce its deletion.
            pace.next(result.inspect_err(|error| self.complain(error)).unwrap_or(false) && bound).await;
        }
    }

    /// Claims the workspace's file, and removes its files of other names. Returns `None` if the workspace is gone.
    async fn locate(&self, bound: bool) -> Result<Option<FileName>> {
        let name = self.path(bound).await?.map(FileName::try_from).transpose()?;
        if let Some(name) = &name {
            self.folder.claim(name, &self.cluster)?;
        }
        self.folder.release(&self.cluster, name.as_ref())?;
        Ok(name)
    }

    async fn path(&self, bound: bool) -> Result<Option<String>> {
        let fits_url = self.cluster.chars().all(|c| c.is_ascii_alphanumeric() || ":-".contains(c));
        ensure!(fits_url && !self.cluster.is_empty(), "{} is no name of a logical cluster", quoted(&self.cluster));
        if self.cluster == "root" {
            return Ok(Some("root".to_owned()));
        }
        match self.source.get::<LogicalCluster>("apis/core.kcp.io/v1alpha1/logicalclusters/cluster").await {
            Ok(LogicalCluster { metadata }) if metadata.deletion_timestamp.is_some() && !bound => Ok(None),
            Ok(LogicalCluster { metadata }) => {
                let path = metadata.annotations.unwrap_or_default().remove("kcp.io/path");
                path.context("its LogicalCluster has no annotation kcp.io/path").map(Some)
            }
            // kcp may answer 403 for a workspace that does not exist. One that still has bindings does exist.
            Err(error) if is_not_found(&error) || (!bound && matches!(status_code(&error), Some(403 | 404))) => {
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    fn complain(&self, error: &anyhow::Error) {
        warn!(cluster = ?self.cluster, "cannot export a workspace: {}", causes(error.as_ref()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_workspace_in_a_kubeconfig_is_dropped_and_a_proxy_prefix_kept() {
        let base = |server| base_url(&Uri::from_static(server)).unwrap().to_string();
        assert_eq!(base("https://kcp.test:6443/clusters/root:org"), "https://kcp.test:6443/");
        assert_eq!(base("https://kcp.test/proxy/clusters/root/"), "https://kcp.test/proxy/");
        assert_eq!(base("https://kcp.test"), "https://kcp.test/");
    }
}
