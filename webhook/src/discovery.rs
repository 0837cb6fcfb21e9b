//! Asking the cluster about the kinds that Templates name, one API group and version at a time.

use std::{collections::HashSet, sync::Arc, time::Duration};

use futures::future::{join_all, try_join_all};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroup, APIResourceList};
use kube::{
    Client,
    core::{GroupVersion, GroupVersionKind},
};
use serde::de::DeserializeOwned;
use stackgate_model::schemas::{OpenApi, Schemas, is_built_in};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout_at},
};

/// How long to wait before reading OpenAPI again. A new CRD appears there up to a second or two after it appears in
/// discovery.
const OPENAPI_RETRY: Duration = Duration::from_millis(200);

/// Reads and remembers the schemas of kinds. All clones share the same schemas.
#[derive(Clone)]
pub struct Discovery {
    client: Client,
    schemas: watch::Sender<Arc<Schemas>>,
}

impl Discovery {
    pub fn new(client: Client) -> Self {
        Self { client, schemas: watch::Sender::new(Arc::new(Schemas::for_cluster())) }
    }

    pub fn subscribe(&self) -> watch::Receiver<Arc<Schemas>> {
        self.schemas.subscribe()
    }

    pub fn schemas(&self) -> Arc<Schemas> {
        self.schemas.borrow().clone()
    }

    /// Forgets the kinds that are no longer needed.
    pub fn retain(&self, needed: &HashSet<GroupVersionKind>) {
        self.update(|schemas| schemas.retain(|kind| needed.contains(kind)));
    }

    /// Reads the schemas of these kinds again. If a read fails, the earlier schema is kept and the first error is
    /// returned.
    pub async fn refresh(
        &self,
        kinds: impl IntoIterator<Item = &GroupVersionKind>,
        deadline: Instant,
    ) -> Result<(), String> {
        let mut kinds: Vec<&GroupVersionKind> = kinds.into_iter().collect();
        kinds.sort_by_key(|kind| kind.api_version());
        let versions = kinds.chunk_by(|one, other| one.api_version() == other.api_version());
        let reads = versions.map(|kinds| async move {
            let cause = match timeout_at(deadline, self.read_version(kinds)).await {
                Ok(Ok(())) => return Ok(()),
                Ok(Err(error)) => error.to_string(),
                Err(_) => "no answer in time".to_owned(),
            };
            Err(format!("the schemas of {} could not be read ({cause})", kinds[0].api_version()))
        });
        join_all(reads.collect::<Vec<_>>()).await.into_iter().collect()
    }

    /// Reads the schemas for a Template that is being applied. A CRD may have been applied just before it, so all but
    /// the built-in kinds are read again.
    pub(crate) async fn for_template(&self, kinds: &[GroupVersionKind], deadline: Instant) -> Result<(), String> {
        let known = self.schemas();
        let due: Vec<_> = kinds.iter().filter(|kind| known.awaits(kind) || !is_built_in(&kind.group)).collect();
        self.refresh(due, deadline).await
    }

    /// Reads the schemas of `kinds`, which must all have the same group and version.
    async fn read_version(&self, kinds: &[&GroupVersionKind]) -> kube::Result<()> {
        let path = path(&GroupVersion::gv(&kinds[0].group, &kinds[0].version));
        loop {
            let discovery: APIResourceList = self.get(&path).await?.unwrap_or_default();
            let is_served = |kind: &&GroupVersionKind| {
                discovery.resources.iter().any(|r| r.kind == kind.kind && !r.name.contains('/'))
            };
            let (served, unknown): (Vec<_>, Vec<_>) = kinds.iter().copied().partition(is_served);
            if let Some(first) = unknown.first() {
                let group = self.group(&first.group).await?;
                self.update(|schemas| unknown.iter().for_each(|kind| schemas.learn_unknown(kind, &group)));
            }
            if served.is_empty() {
                return Ok(());
            }
            let openapi: OpenApi = self.get(&format!("/openapi/v3{path}")).await?.unwrap_or_default();
            let mut is_complete = true;
            self.update(|schemas| {
                for kind in &served {
                    is_complete &= schemas.learn(kind, &discovery, &openapi);
                }
            });
            if is_complete {
                return Ok(());
            }
            sleep(OPENAPI_RETRY).await;
        }
    }

    /// Returns the resources of each version of an API group, the preferred version first. The list is empty for a
    /// group that is not served.
    pub async fn group(&self, group: &str) -> kube::Result<Vec<APIResourceList>> {
        let mut versions = vec!["v1".to_owned()];
        if !group.is_empty() {
            let found: APIGroup = self.get(&format!("/apis/{group}")).await?.unwrap_or_default();
            versions = found.versions.into_iter().map(|version| version.version).collect();
        }
        let lists =
            versions.iter().map(|version| async move { self.get(&path(&GroupVersion::gv(group, version))).await });
        Ok(try_join_all(lists.collect::<Vec<_>>()).await?.into_iter().flatten().collect())
    }

    async fn get<T: DeserializeOwned>(&self, path: &str) -> kube::Result<Option<T>> {
        let request = http::Request::get(path).header("accept", "application/json").body(Vec::new());
        match self.client.request_text(request.map_err(kube::Error::HttpError)?).await {
            Ok(json) => serde_json::from_str(&json).map_err(kube::Error::SerdeError),
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Changes the schemas. Subscribers are notified only of a real change, since each notification makes them compile
    /// Templates again.
    fn update(&self, change: impl FnOnce(&mut Schemas)) {
        self.schemas.send_if_modified(|present| {
            let mut changed = Schemas::clone(present);
            change(&mut changed);
            let differs = changed != **present;
            if differs {
                *present = Arc::new(changed);
            }
            differs
        });
    }
}

fn path(version: &GroupVersion) -> String {
    let root = if version.group.is_empty() { "api" } else { "apis" };
    format!("/{root}/{}", version.api_version())
}
