//! Every request that the controllers send. Each has a deadline, and each answer goes into the cache.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash},
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::{
    api::{apps::v1::ReplicaSet, core::v1::Pod},
    apimachinery::pkg::apis::meta::v1::{APIResourceList, OwnerReference},
};
use kube::{
    Client,
    api::{DeleteParams, GetParams, ListParams, Patch, PatchParams, PostParams, Preconditions, PropagationPolicy},
    core::{ApiResource, ObjectList, ObjectMeta, PartialObjectMeta, Status, request},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned, de::IgnoredAny};
use serde_json::{Value, json, value::RawValue};
use stackgate_model::{
    CachedObject, Id, Kind, Observed,
    api::{Component, Stored},
    decide::children::{Manifest, apply_patch},
    labels,
    observed::LiveChild,
};
use stackgate_webhook::discovery::Discovery;

use super::throttle::{Throttle, Verb};
use crate::cache::Caches;

const DEADLINE: Duration = Duration::from_secs(20);

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The object has changed since it was cached. Reconciling again fixes that.
    #[error("{0} has changed meanwhile")]
    Stale(Id),
    /// The same write has been needed again and again, so the next has to wait.
    #[error("{id} keeps being changed back by another controller or a mutating webhook")]
    Contended { id: Id, wait: Duration },
    #[error("the cluster refuses to {action} {id}: {}", status.message)]
    Refused { action: &'static str, id: Id, status: Box<Status>, retry_in: Option<Duration> },
    #[error("cannot {action} {id}: {cause}")]
    Failed { action: &'static str, id: Id, cause: String, retry_in: Option<Duration> },
}

impl Error {
    pub fn is_stale(&self) -> bool {
        matches!(self, Self::Stale(_))
    }

    /// Whether the API server's validation has refused a field, as opposed to a policy or a lack of rights.
    pub fn names_a_field(&self) -> bool {
        let Self::Refused { status, .. } = self else { return false };
        let mut causes = status.details.iter().flat_map(|details| &details.causes);
        status.code == 422 && causes.any(|cause| !cause.field.is_empty())
    }

    /// How long the write has to wait, if it was not even sent because it has been repeated too often.
    pub fn retry_in(&self) -> Option<Duration> {
        match self {
            Self::Contended { wait, .. } => Some(*wait),
            Self::Refused { retry_in, .. } | Self::Failed { retry_in, .. } => *retry_in,
            Self::Stale(_) => None,
        }
    }

    pub fn failed(action: &'static str, id: &Id, cause: &impl ToString) -> Self {
        Self::Failed { action, id: id.clone(), cause: cause.to_string(), retry_in: None }
    }
}

#[derive(Clone)]
pub struct Api {
    client: Client,
    caches: Arc<Caches>,
    throttle: Arc<Throttle>,
    /// A hash of what this client's writes are meant to achieve. If it is `None`, the throttle compares the content of
    /// the writes instead.
    intent: Option<u64>,
}

type Request = Result<http::Request<Vec<u8>>, request::Error>;

fn as_manager(manager: &str) -> PatchParams {
    PatchParams { field_manager: Some(manager.to_owned()), ..PatchParams::default() }
}

fn apply_request(id: &Id, object: &Value, params: &PatchParams) -> Request {
    let body = apply_patch(object).map_err(request::Error::SerializeBody)?;
    id.requests().patch(&id.name, params, &Patch::Apply(body))
}

fn json_patch<'a>(id: &Id, operations: &Value) -> Result<Patch<&'a Value>, Error> {
    json_patch::Patch::deserialize(operations).map(Patch::Json).map_err(|error| Error::failed("patch", id, &error))
}

fn replica_set(namespace: &str, name: &str) -> Id {
    Kind::of_resource(&ApiResource::erase::<ReplicaSet>(&()), true).id(namespace, name)
}

impl Api {
    pub fn new(client: Client, caches: Arc<Caches>) -> Self {
        Self { client, caches, throttle: Arc::default(), intent: None }
    }

    /// Returns a client whose writes to one object all count as repeats while the intent stays the same, even if their
    /// content differs.
    pub fn with_intent(&self, intent: u64) -> Self {
        Self { intent: Some(intent), ..self.clone() }
    }

    /// Sends a write, unless it has been repeated so often that it has to wait.
    pub async fn throttled<T>(
        &self,
        id: &Id,
        verb: Verb,
        content: impl Hash,
        write: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let intent = self.intent.unwrap_or_else(|| BuildHasherDefault::<DefaultHasher>::new().hash_one(content));
        self.throttle.admit(id, verb, intent, Instant::now())?;
        let decided_on = self.caches.version(id);
        let result = write.await;
        if result.as_ref().is_err_and(Error::is_stale) {
            // Read the object now, so that the next attempt need not wait for the watch. A conflict with someone else's
            // write does not count as a repeat.
            if matches!(verb, Verb::Apply | Verb::Patch) {
                self.get::<IgnoredAny>(id).await.ok();
            }
            if self.caches.version(id) != decided_on {
                return result;
            }
        }
        match self.throttle.record(id, verb, intent, result.as_ref().err().cloned(), Instant::now()) {
            Some(error) => Err(error),
            None => result,
        }
    }

    /// Returns how long until an object that keeps being changed back counts as settled, or `None` if it does already.
    pub fn unsettled(&self, id: &Id) -> Option<Duration> {
        self.throttle.unsettled(id, Instant::now())
    }

    /// Reads an object from the API server, bypassing the cache.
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

    /// Returns the resources that each version of an API group serves.
    pub async fn discover(&self, group: &str) -> Result<Vec<APIResourceList>, String> {
        match tokio::time::timeout(DEADLINE, Discovery::new(self.client.clone()).group(group)).await {
            Ok(versions) => versions.map_err(|error| crate::output::causes(&error)),
            Err(_) => Err("no answer in time".to_owned()),
        }
    }

    /// Reads an object from the API server. Fails with `Stale` unless it still has this `resourceVersion`.
    pub async fn get_exactly(&self, id: &Id, resource_version: &str) -> Result<Value, Error> {
        match self.get::<Value>(id).await? {
            Some(live) if live["metadata"]["resourceVersion"] == resource_version => Ok(live),
            _ => Err(Error::Stale(id.clone())),
        }
    }

    /// Reads an object from the API server. Fails with `Stale` if it is gone, replaced, or being deleted.
    pub async fn confirm_not_deleted(&self, id: &Id, uid: &str) -> Result<(), Error> {
        let metadata = self.get::<PartialObjectMeta>(id).await?.map(|live| live.metadata).unwrap_or_default();
        if metadata.uid.as_deref() == Some(uid) && metadata.deletion_timestamp.is_none() {
            Ok(())
        } else {
            Err(Error::Stale(id.clone()))
        }
    }

    /// Asks the API server whether any Component uses this Template. It selects by the label that the webhook adds,
    /// since a field selector on a custom resource needs Kubernetes 1.31.
    pub async fn is_used(&self, template: &str) -> Result<bool, Error> {
        #[derive(Deserialize)]
        struct List {
            items: Vec<Box<RawValue>>,
        }
        let all = Kind::Component.id("", "");
        // No Component is admitted with a Template name that is not a valid label value.
        if stackgate_model::syntax::label_value(template).is_err() {
            return Ok(false);
        }
        let params = ListParams::default().labels(&format!("{}={template}", labels::TEMPLATE));
        let json = self.send("list", &all, all.requests().list(&params)).await?;
        let list: List = serde_json::from_str(&json).map_err(|error| Error::failed("list", &all, &error))?;
        let mut labelled = list.items.iter().filter_map(|item| Component::decode(item.get()).ok());
        Ok(labelled.any(|component| component.spec.template == template))
    }

    /// Lists the metadata of a namespace's objects from the API server, bypassing the cache.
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

    /// A forced server-side apply, which returns the object as it then is. The caller throttles it.
    pub async fn apply(&self, id: &Id, object: &Value) -> Result<Option<CachedObject>, Error> {
        let request = apply_request(id, object, &PatchParams::apply(labels::STACKGATE).force());
        self.exchange("apply", id, request).await.map(|(_, applied)| applied)
    }

    /// Whether applying the manifest would replace a workload's pods, as a dry run shows.
    pub async fn replaces_pods(&self, manifest: &Manifest, existing: &LiveChild) -> Result<bool, Error> {
        let id = &manifest.id;
        let request = apply_request(id, &manifest.body, &PatchParams::apply(labels::STACKGATE).force().dry_run());
        let json = match self.send("apply", id, request).await {
            // The real apply will either replace the pod spec, which rolls the pods, or report the refusal.
            Err(Error::Refused { .. }) => return Ok(true),
            result => result?,
        };
        let pods = |child: &LiveChild| child.workload().map(|workload| workload.pod_template_hash);
        let after = CachedObject::read(id, &json, self.caches.install());
        Ok(matches!(after, Ok(CachedObject::Child(after)) if pods(&after) != pods(existing)))
    }

    /// A JSON merge patch. A `resourceVersion` or `uid` in its metadata is a precondition.
    pub async fn merge(&self, id: &Id, manager: &str, patch: &Value) -> Result<(), Error> {
        let mut content = patch.clone();
        content["metadata"]["resourceVersion"].take();
        self.throttled(id, Verb::Patch, content, self.patch(id, manager, patch)).await.map(drop)
    }

    /// A JSON patch if `patch` is a list, and else a merge patch. It returns the object as it then is. The caller
    /// throttles it.
    pub async fn patch(&self, id: &Id, manager: &str, patch: &Value) -> Result<Value, Error> {
        let patch = if patch.is_array() { json_patch(id, patch)? } else { Patch::Merge(patch) };
        let request = id.requests().patch(&id.name, &as_manager(manager), &patch);
        let (json, _) = self.exchange("patch", id, request).await?;
        serde_json::from_str(&json).map_err(|_| Error::failed("patch", id, &"the answer does not decode"))
    }

    /// Replaces the status, unless the object has been replaced by another of its name.
    pub async fn set_status(&self, id: &Id, uid: &str, status: &(impl Serialize + Sync)) -> Result<(), Error> {
        let operations = json!([
            {"op": "test", "path": "/metadata/uid", "value": uid},
            {"op": "add", "path": "/status", "value": status},
        ]);
        let params = as_manager(labels::STACKGATE);
        let request = id.requests().patch_subresource("status", &id.name, &params, &json_patch(id, &operations)?);
        self.throttled(id, Verb::Status, &operations, self.exchange("report on", id, request)).await.map(drop)
    }

    /// Deletes exactly the object that was looked at. A workload stays until its pods are gone.
    pub async fn delete(&self, id: &Id, uid: &str, resource_version: Option<&str>) -> Result<(), Error> {
        let propagation =
            if id.kind.is_workload() { PropagationPolicy::Foreground } else { PropagationPolicy::Background };
        let params = DeleteParams {
            preconditions: Some(Preconditions {
                uid: Some(uid.to_owned()),
                resource_version: resource_version.map(str::to_owned),
            }),
            propagation_policy: Some(propagation),
            ..DeleteParams::default()
        };
        let delete = self.send("delete", id, id.requests().delete(&id.name, &params));
        self.throttled(id, Verb::Delete, uid, delete).await.map(drop)
    }

    /// Reads a ReplicaSet's metadata. ReplicaSets are not watched, so the name comes from a pod's owner reference.
    pub async fn replica_set(&self, namespace: &str, name: &str) -> Result<Option<ObjectMeta>, Error> {
        let id = replica_set(namespace, name);
        let json = match self.send("read", &id, id.requests().get_metadata(name, &GetParams::default())).await {
            Err(Error::Stale(_)) => return Ok(None),
            result => result?,
        };
        let object: PartialObjectMeta =
            serde_json::from_str(&json).map_err(|error| Error::failed("read", &id, &error))?;
        Ok(Some(object.metadata))
    }

    /// Lists a Job's pods from the API server, since the cache has only those that have not finished.
    pub async fn pods_of(&self, job: &Id, uid: &str) -> Result<Vec<Pod>, Error> {
        let all = Kind::Pod.id(&job.namespace, "");
        let params = ListParams::default().labels(&format!("batch.kubernetes.io/controller-uid={uid}"));
        let json = self.send("list the pods of", job, all.requests().list(&params)).await?;
        let list: ObjectList<Pod> =
            serde_json::from_str(&json).map_err(|_| Error::failed("list the pods of", job, &"they do not decode"))?;
        Ok(list.items)
    }

    /// Deletes a ReplicaSet of a Deployment that no longer exists.
    pub async fn delete_replica_set(&self, deployment: &Id, name: &str) -> Result<(), Error> {
        // The cache may lack a Deployment that has just been created, or that has just lost Stackgate's label.
        if let Some(live) = self.get::<PartialObjectMeta>(deployment).await? {
            let owners = self.replica_set(&deployment.namespace, name).await?.and_then(|meta| meta.owner_references);
            let is_of_another = |owner: &OwnerReference| live.metadata.uid.as_ref() != Some(&owner.uid);
            // The live Deployment adopts a ReplicaSet that has no owner.
            if !owners.is_some_and(|owners| owners.iter().all(is_of_another)) {
                return Err(Error::Stale(deployment.clone()));
            }
        }
        let id = replica_set(&deployment.namespace, name);
        match self.send("delete", &id, id.requests().delete(name, &DeleteParams::background())).await {
            Err(error) if !error.is_stale() => Err(error),
            _ => Ok(()),
        }
    }

    async fn exchange(
        &self,
        action: &'static str,
        id: &Id,
        request: Request,
    ) -> Result<(String, Option<CachedObject>), Error> {
        let asked = Instant::now();
        let json = self.send(action, id, request).await?;
        let cached = self.caches.learn(id, &json, asked);
        Ok((json, cached))
    }

    async fn send(&self, action: &'static str, id: &Id, request: Request) -> Result<String, Error> {
        let request = request.map_err(|error| Error::failed(action, id, &error))?;
        let writes = request.method() != http::Method::GET;
        match tokio::time::timeout(DEADLINE, self.client.request_text(request)).await {
            Ok(Ok(json)) => {
                if writes {
                    tracing::debug!(action, kind = %id.kind, name = id.qualified(), "wrote");
                }
                Ok(json)
            }
            Ok(Err(kube::Error::Api(status))) => Err(match status.code {
                // Any other 404 on a write is about something that the object needs, such as its namespace or its CRD.
                404 if !writes || status.details.as_ref().is_some_and(|details| *details.name == *id.name) => {
                    Error::Stale(id.clone())
                }
                409 if writes => Error::Stale(id.clone()),
                422 if status.message.contains("metadata.uid") => Error::Stale(id.clone()),
                400 | 403 | 413 | 422 => Error::Refused { action, id: id.clone(), status, retry_in: None },
                code => Error::failed(action, id, &format!("the API server answered {code}: {}", status.message)),
            }),
            Ok(Err(error)) => Err(Error::failed(action, id, &crate::output::causes(&error))),
            Err(_) => Err(Error::failed(action, id, &"no answer in time")),
        }
    }
}
