//! Reading objects from the API server before refusing a request, since the cache may lag.
//!
//! A decision is a pure function of the objects that it looks up. So it is run again while its lookups are recorded,
//! and those objects are read from the API server. That repeats until the decision looks up nothing new.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, PoisonError},
};

use futures::{StreamExt, TryStreamExt, stream};
use kube::{Client, api::GetParams};
use stackgate_model::{
    CachedObject, Cause, Id, Kind, Observed, Path, Problem,
    observed::{Install, Overlay, Query},
    schemas::Schemas,
};
use tokio::time::{Instant, timeout_at};

use crate::Admission;

/// Reads an object from the API server as JSON. Returns `None` if it does not exist.
pub async fn get(client: &Client, id: &Id) -> kube::Result<Option<String>> {
    let request = id.requests().get(&id.name, &GetParams::default()).map_err(kube::Error::BuildRequest)?;
    match client.request_text(request).await {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
        other => other.map(Some),
    }
}

/// The objects that a decision has used in place of the cache's.
type Reads = BTreeMap<Id, Option<CachedObject>>;

struct Fresh<'a> {
    cache: &'a dyn Observed,
    read: Reads,
    unread: Mutex<BTreeSet<Id>>,
}

impl Observed for Fresh<'_> {
    fn install(&self) -> &Install {
        self.cache.install()
    }

    fn get(&self, id: &Id) -> Option<CachedObject> {
        if let Some(cached) = self.read.get(id) {
            return cached.clone();
        }
        // No refusal depends on pods, nodes or EndpointSlices, and no object can have a malformed name.
        let readable = !matches!(id.kind, Kind::Pod | Kind::Node | Kind::EndpointSlice)
            && (id.kind.is_custom() || self.serves(id.kind));
        if readable && stackgate_model::syntax::subdomain(&id.name).is_ok() {
            self.unread.lock().unwrap_or_else(PoisonError::into_inner).insert(id.clone());
        }
        self.cache.get(id)
    }

    fn find(&self, query: &Query) -> Vec<Id> {
        self.cache.find(query)
    }

    fn serves(&self, kind: Kind) -> bool {
        self.cache.serves(kind)
    }

    fn schemas(&self) -> Arc<Schemas> {
        self.cache.schemas()
    }
}

impl Admission {
    /// Decides on the cache, and once more on fresh reads if the result is in doubt.
    pub(crate) async fn decide<T>(
        &self,
        deadline: Instant,
        decide: impl Fn(&dyn Observed) -> T,
        in_doubt: impl Fn(&T) -> bool,
    ) -> (T, Option<Problem>, Reads) {
        let decision = if self.assumed.is_empty() {
            decide(&*self.cache)
        } else {
            decide(&Overlay { base: &*self.cache, changes: &self.assumed })
        };
        if !in_doubt(&decision) {
            return (decision, None, self.assumed.clone());
        }
        self.read_and_decide(deadline, decide).await
    }

    /// Decides on objects read from the API server. Also returns a notice if some of them could not be read.
    pub(crate) async fn decide_afresh<T>(
        &self,
        deadline: Instant,
        decide: impl Fn(&dyn Observed) -> T,
    ) -> (T, Option<Problem>) {
        let (decision, unconfirmed, _) = self.read_and_decide(deadline, decide).await;
        (decision, unconfirmed)
    }

    async fn read_and_decide<T>(
        &self,
        deadline: Instant,
        decide: impl Fn(&dyn Observed) -> T,
    ) -> (T, Option<Problem>, Reads) {
        let mut fresh = Fresh { cache: &*self.cache, read: self.assumed.clone(), unread: Mutex::default() };
        loop {
            let decision = decide(&fresh);
            let unread = std::mem::take(fresh.unread.get_mut().unwrap_or_else(PoisonError::into_inner));
            if unread.is_empty() {
                return (decision, None, fresh.read);
            }
            let reads = stream::iter(unread).map(|id| self.read_afresh(id)).buffer_unordered(8).try_collect::<Vec<_>>();
            let why = match timeout_at(deadline, reads).await {
                Ok(Ok(objects)) => {
                    fresh.read.extend(objects);
                    continue;
                }
                Ok(Err(error)) => error.to_string(),
                Err(_) => "no answer in time".to_owned(),
            };
            let message = format!("the cluster could not be read again ({why}); if you have just changed it, retry");
            return (decision, Some(Problem::new(Cause::Notice, Path::default(), message)), fresh.read);
        }
    }

    async fn read_afresh(&self, id: Id) -> kube::Result<(Id, Option<CachedObject>)> {
        let json = match get(&self.client, &id).await {
            // Stackgate may lack RBAC rights to a resource's kind. The Template got a warning about that when it was
            // applied.
            Err(kube::Error::Api(status)) if status.code == 403 && id.kind.is_custom() => None,
            answer => answer?,
        };
        let cached = json.map(|json| CachedObject::read(&id, &json, self.cache.install())).transpose();
        let mut cached = cached.map_err(kube::Error::SerdeError)?;
        if let Some(cached) = &mut cached {
            cached.apply_schemas(&self.discovery.schemas());
        }
        Ok((id, cached))
    }
}
