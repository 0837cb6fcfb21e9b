//! Every request that the controllers send. Each has a deadline, and each answer goes into the cache.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::api::apps::v1::ReplicaSet;
use kube::{
    Client, Resource,
    api::{DeleteParams, GetParams, ListParams, Patch, PatchParams, PostParams, Preconditions, PropagationPolicy},
    core::{ObjectList, ObjectMeta, PartialObjectMeta, Status, request},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned, de::IgnoredAny};
use serde_json::{Value, json};
use stackgate_model::{Fact, Id, Kind, labels};

use crate::cache::Caches;

const DEADLINE: Duration = Duration::from_secs(20);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The cluster is not as the cache had it. Looking again mends that.
    #[error("{0} has changed meanwhile")]
    Stale(Id),
    #[error("{0} differs from the plan, and is left alone while stackgate.dev/skip is set")]
    Frozen(Id),
    #[error("the cluster refuses to {action} {id}: {}", status.message)]
    Refused { action: &'static str, id: Id, status: Box<Status> },
    #[error("cannot {action} {id}: {cause}")]
    Failed { action: &'static str, id: Id, cause: String },
}

impl Error {
    pub fn is_stale(&self) -> bool {
        matches!(self, Self::Stale(_))
    }

    pub fn failed(action: &'static str, id: &Id, cause: &impl ToString) -> Self {
        Self::Failed { action, id: id.clone(), cause: cause.to_string() }
    }
}

#[derive(Clone)]
pub struct Api {
    client: Client,
    caches: Arc<Caches>,
    frozen: bool,
}

type Request = Result<http::Request<Vec<u8>>, request::Error>;

fn as_manager(manager: &str) -> PatchParams {
    PatchParams { field_manager: Some(manager.to_owned()), ..PatchParams::default() }
}

impl Api {
    pub fn new(client: Client, caches: Arc<Caches>) -> Self {
        Self { client, caches, frozen: false }
    }

    /// If `frozen`, every write fails with [`Error::Frozen`] and is not sent.
    pub fn frozen(&self, frozen: bool) -> Self {
        Self { frozen, ..self.clone() }
    }

    /// The object as it is now, past the cache.
    pub async fn get<T: DeserializeOwned>(&self, id: &Id) -> Result<Option<T>, Error> {
        match self.exchange("read", id, id.requests().get(&id.name, &GetParams::default())).await {
            // The error could quote a Secret's value.
            Ok((json, _)) => {
                serde_json::from_str(&json).map(Some).map_err(|_| Error::failed("read", id, &"it does not decode"))
            }
            Err(Error::Stale(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Whether any such object exists now, past the cache. An empty namespace means all.
    pub async fn any(&self, kind: Kind, namespace: &str, fields: &str) -> Result<bool, Error> {
        #[derive(Deserialize)]
        struct List {
            items: Option<Vec<IgnoredAny>>,
        }
        let all = kind.id(namespace, "");
        let json = self
            .send("list", &all, all.requests().list_metadata(&ListParams::default().fields(fields).limit(1)))
            .await?;
        let list: List = serde_json::from_str(&json).map_err(|error| Error::failed("list", &all, &error))?;
        Ok(list.items.is_some_and(|items| !items.is_empty()))
    }

    /// The metadata of a namespace's objects as they are now, past the cache.
    pub async fn list(&self, kind: Kind, namespace: &str) -> Result<Vec<ObjectMeta>, Error> {
        let all = kind.id(namespace, "");
        let json = self.send("list", &all, all.requests().list_metadata(&ListParams::default())).await?;
        let list: ObjectList<PartialObjectMeta> =
            serde_json::from_str(&json).map_err(|error| Error::failed("list", &all, &error))?;
        Ok(list.items.into_iter().map(|item| item.metadata).collect())
    }

    pub async fn create(&self, id: &Id, object: &(impl Serialize + Sync)) -> Result<(), Error> {
        let params = PostParams { field_manager: Some(labels::STACKGATE.to_owned()), dry_run: false };
        let body = serde_json::to_vec(object).map_err(request::Error::SerializeBody);
        self.exchange("create", id, body.and_then(|body| id.requests().create(&params, body))).await.map(drop)
    }

    /// Server-side apply, which gives the object as it then is. Only our main manager takes fields from others.
    pub async fn apply(&self, id: &Id, manager: &str, object: &Value) -> Result<Option<Fact>, Error> {
        let params = PatchParams { force: manager == labels::STACKGATE, ..as_manager(manager) };
        self.exchange("apply", id, id.requests().patch(&id.name, &params, &Patch::Apply(object)))
            .await
            .map(|(_, fact)| fact)
    }

    /// A JSON merge patch. A `resourceVersion` or `uid` in its metadata is a precondition.
    pub async fn merge(&self, id: &Id, manager: &str, patch: &Value) -> Result<(), Error> {
        self.exchange("patch", id, id.requests().patch(&id.name, &as_manager(manager), &Patch::Merge(patch)))
            .await
            .map(drop)
    }

    /// Replaces the status, unless the object has been replaced by another of its name.
    pub async fn set_status(&self, id: &Id, uid: &str, status: &(impl Serialize + Sync)) -> Result<(), Error> {
        let patch = json!([{"op": "test", "path": "/metadata/uid", "value": uid}, {"op": "add", "path": "/status", "value": status}]);
        let request = serde_json::from_value(patch).map_err(request::Error::SerializeBody).and_then(|patch| {
            id.requests().patch_subresource(
                "status",
                &id.name,
                &as_manager(labels::STACKGATE),
                &Patch::Json::<()>(patch),
            )
        });
        self.exchange("report on", id, request).await.map(drop)
    }

    /// Deletes exactly the object that was looked at. A Deployment stays until its pods are gone.
    pub async fn delete(&self, id: &Id, uid: &str, resource_version: Option<&str>) -> Result<(), Error> {
        let foreground = id.kind == Kind::Deployment;
        let params = DeleteParams {
            preconditions: Some(Preconditions {
                uid: Some(uid.to_owned()),
                resource_version: resource_version.map(str::to_owned),
            }),
            propagation_policy: Some(if foreground {
                PropagationPolicy::Foreground
            } else {
                PropagationPolicy::Background
            }),
            ..DeleteParams::default()
        };
        self.send("delete", id, id.requests().delete(&id.name, &params)).await.map(drop)
    }

    /// ReplicaSets are not watched, so one is known only by the name that its pods give.
    pub async fn delete_replica_set(&self, deployment: &Id, name: &str) -> Result<(), Error> {
        let requests = request::Request::new(ReplicaSet::url_path(&(), Some(&deployment.namespace)));
        let request = requests.delete(name, &DeleteParams::background());
        match self.send("delete a ReplicaSet of", deployment, request).await {
            Err(error) if !error.is_stale() => Err(error),
            _ => Ok(()),
        }
    }

    async fn exchange(&self, action: &'static str, id: &Id, request: Request) -> Result<(String, Option<Fact>), Error> {
        let asked = Instant::now();
        let json = self.send(action, id, request).await?;
        let fact = self.caches.learn(id, &json, asked);
        Ok((json, fact))
    }

    async fn send(&self, action: &'static str, id: &Id, request: Request) -> Result<String, Error> {
        let request = request.map_err(|error| Error::failed(action, id, &error))?;
        let writes = request.method() != http::Method::GET;
        if writes && self.frozen {
            return Err(Error::Frozen(id.clone()));
        }
        match tokio::time::timeout(DEADLINE, self.client.request_text(request)).await {
            Ok(Ok(json)) => {
                if writes {
                    tracing::debug!(action, kind = %id.kind, name = id.qualified(), "wrote");
                }
                Ok(json)
            }
            Ok(Err(kube::Error::Api(status))) => Err(match status.code {
                404 => Error::Stale(id.clone()),
                409 if writes => Error::Stale(id.clone()),
                422 if status.message.contains("metadata.uid") => Error::Stale(id.clone()),
                400 | 403 | 413 | 422 => Error::Refused { action, id: id.clone(), status },
                code => Error::failed(action, id, &format!("the API server answered {code}: {}", status.message)),
            }),
            Ok(Err(error)) => Err(Error::failed(action, id, &crate::output::causes(&error))),
            Err(_) => Err(Error::failed(action, id, &"no answer in time")),
        }
    }
}
