//! Reading, changing and waiting for objects, straight through the API: starting kubectl for each would be slow.

use std::{collections::HashMap, sync::Arc};

use anyhow::{Context, Result, anyhow, bail};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResourceList;
use kube::Resource;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{cluster::Cluster, request::in_time, wait::eventually_ok};

const JSON: &str = "application/json";
const MERGE_PATCH: &str = "application/merge-patch+json";

/// The kinds that the API server offers, by every name that kubectl knows them by.
#[derive(Clone, Default)]
pub(crate) struct Discovery(Arc<Mutex<HashMap<String, Kind>>>);

#[derive(Clone)]
struct Kind {
    /// Such as `/apis/apps/v1`.
    prefix: String,
    plural: String,
    namespaced: bool,
}

impl Discovery {
    pub fn forget(&self) {
        self.0.lock().clear();
    }
}

/// The condition of this type in an object's status, or null.
pub fn condition<'a>(object: &'a Value, condition_type: &str) -> &'a Value {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == condition_type).unwrap_or(&Value::Null)
}

/// Returns true if all of `wanted` is in `live`, which has the API server's defaults too.
pub fn contains(live: &Value, wanted: &Value) -> bool {
    match wanted {
        Value::Null => true,
        Value::Object(fields) => fields.iter().all(|(name, wanted)| contains(&live[name], wanted)),
        Value::Array(items) => {
            live.as_array().map_or(0, Vec::len) == items.len()
                && items.iter().enumerate().all(|(index, wanted)| contains(&live[index], wanted))
        }
        _ => live == wanted || (live.is_null() && wanted == ""),
    }
}

/// An `object` is `kind/name`. A `kind` is anything kubectl takes: `Deployment`, `pods`, `pvc`, `stacks.stackgate.dev`.
impl Cluster {
    #[track_caller]
    pub fn get(&self, object: &str) -> Value {
        let found = self.find(object);
        assert!(found.is_some(), "there is no {object} (in namespace {self})");
        found.unwrap_or_default()
    }

    #[track_caller]
    pub fn find(&self, object: &str) -> Option<Value> {
        self.must("get", object, self.try_get(object))
    }

    #[track_caller]
    pub fn exists(&self, object: &str) -> bool {
        self.find(object).is_some()
    }

    /// `ns.get_as::<Deployment>("web")`
    #[track_caller]
    pub fn get_as<K: Resource<DynamicType = ()> + DeserializeOwned>(&self, name: &str) -> K {
        let object = format!("{}/{name}", qualified::<K>());
        self.must("decode", &object, serde_json::from_value(self.get(&object)).map_err(Into::into))
    }

    /// The objects in this namespace that match a label selector, which may be empty.
    #[track_caller]
    pub fn list(&self, kind: &str, selector: &str) -> Vec<Value> {
        self.must("list", kind, self.try_list(kind, Some(&self.namespace), selector))
    }

    /// The same in all namespaces.
    #[track_caller]
    pub fn list_everywhere(&self, kind: &str, selector: &str) -> Vec<Value> {
        self.must("list", kind, self.try_list(kind, None, selector))
    }

    #[track_caller]
    pub fn list_as<K: Resource<DynamicType = ()> + DeserializeOwned>(&self, selector: &str) -> Vec<K> {
        let kind = qualified::<K>();
        self.must("decode", &kind, serde_json::from_value(self.list(&kind, selector).into()).map_err(Into::into))
    }

    /// The names of what [`list`](Self::list) finds, sorted.
    #[track_caller]
    pub fn names(&self, kind: &str, selector: &str) -> Vec<String> {
        let objects = self.list(kind, selector);
        objects.iter().filter_map(|object| object["metadata"]["name"].as_str()).map(str::to_owned).collect()
    }

    /// Creates an object, here unless it names a namespace. Much quicker than kubectl, for fixtures.
    #[track_caller]
    pub fn create(&self, object: &Value) -> Value {
        self.must("create", &object.to_string(), self.try_create(object))
    }

    pub fn try_create(&self, object: &Value) -> Result<Value> {
        let kind = object["kind"].as_str().context("it has no kind")?;
        let api_version = object["apiVersion"].as_str().context("it has no apiVersion")?;
        let kind = api_version.split_once('/').map_or_else(|| kind.to_owned(), |(group, _)| format!("{kind}.{group}"));
        let namespace = object["metadata"]["namespace"].as_str().unwrap_or(&self.namespace);
        self.send("POST", &self.collection(&kind, Some(namespace))?, JSON, Some(object))
    }

    /// Sends a merge patch, and returns the result. A subresource is `kind/name/status` or `kind/name/scale`.
    #[track_caller]
    pub fn patch(&self, object: &str, patch: &Value) -> Value {
        self.must("patch", object, self.try_patch(object, patch))
    }

    /// Gives a Component without dependencies a new generation that means the same, so that a wait for it to be
    /// Ready is a wait for a reconcile that starts after this call.
    #[track_caller]
    pub fn bump_generation(&self, component: &str) {
        let before = self.get(component);
        let depends_on = if before["spec"]["dependsOn"].is_null() { json!([]) } else { Value::Null };
        let after = self.patch(component, &json!({"spec": {"dependsOn": depends_on}}));
        assert_ne!(after["metadata"]["generation"], before["metadata"]["generation"]);
    }

    pub fn try_patch(&self, object: &str, patch: &Value) -> Result<Value> {
        self.send("PATCH", &self.path(object)?, MERGE_PATCH, Some(patch))
    }

    /// Starts a deletion, in the background as kubectl's is, and does not wait for it.
    #[track_caller]
    pub fn delete(&self, object: &str) {
        self.must("delete", object, self.try_delete(object));
    }

    pub fn try_delete(&self, object: &str) -> Result<Value> {
        self.send("DELETE", &self.path(object)?, JSON, Some(&json!({"propagationPolicy": "Background"})))
    }

    /// Waits until the object exists, and returns it.
    #[track_caller]
    pub fn wait_for(&self, object: &str) -> Value {
        self.wait(object, "exist", |_| true)
    }

    /// Waits until the object exists and `holds`, and returns it.
    #[track_caller]
    pub fn wait_until(&self, object: &str, holds: impl Fn(&Value) -> bool) -> Value {
        self.wait(object, "be as expected", holds)
    }

    /// Waits until `Ready` is true for the current generation, and returns the object.
    #[track_caller]
    pub fn wait_ready(&self, object: &str) -> Value {
        self.wait(object, "be Ready", |seen| current_condition(seen, "Ready")["status"] == "True")
    }

    /// Waits for a condition's status and reason at the current generation, and returns its message.
    #[track_caller]
    pub fn wait_condition(&self, object: &str, condition_type: &str, status: bool, reason: &str) -> String {
        let status = if status { "True" } else { "False" };
        let seen = self.wait(object, &format!("have {condition_type}={status} with reason {reason}"), |seen| {
            let condition = current_condition(seen, condition_type);
            condition["status"] == status && condition["reason"] == reason
        });
        condition(&seen, condition_type)["message"].as_str().unwrap_or_default().to_owned()
    }

    #[track_caller]
    pub fn wait_gone(&self, object: &str) {
        eventually_ok(&format!("{object} (in namespace {self}) to be gone"), || match self.try_get(object)? {
            Some(seen) => Err(describe(seen)),
            None => Ok(()),
        });
    }

    #[track_caller]
    fn wait(&self, object: &str, goal: &str, holds: impl Fn(&Value) -> bool) -> Value {
        eventually_ok(&format!("{object} (in namespace {self}) to {goal}"), || {
            let seen = self.try_get(object)?.context("it does not exist")?;
            if holds(&seen) { Ok(seen) } else { Err(describe(seen)) }
        })
    }

    #[track_caller]
    fn must<T>(&self, verb: &str, what: &str, result: Result<T>) -> T {
        match result {
            Ok(value) => value,
            Err(error) => panic!("cannot {verb} {what} (in namespace {self}): {error:#}"),
        }
    }

    fn try_get(&self, object: &str) -> Result<Option<Value>> {
        match self.send("GET", &self.path(object)?, JSON, None) {
            Err(error) if matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == 404) => {
                Ok(None)
            }
            other => other.map(Some),
        }
    }

    pub(crate) fn try_list(&self, kind: &str, namespace: Option<&str>, selector: &str) -> Result<Vec<Value>> {
        let selector: String = form_urlencoded::byte_serialize(selector.as_bytes()).collect();
        let path = format!("{}?labelSelector={selector}", self.collection(kind, namespace)?);
        Ok(serde_json::from_value(self.send("GET", &path, JSON, None)?["items"].take())?)
    }

    pub(crate) fn send(&self, method: &str, path: &str, content_type: &str, body: Option<&Value>) -> Result<Value> {
        let request = http::Request::builder().method(method).uri(path).header("content-type", content_type);
        let request = request.body(body.map(|body| body.to_string().into_bytes()).unwrap_or_default())?;
        in_time(async { Ok(self.client.request(request).await?) })
    }

    fn path(&self, object: &str) -> Result<String> {
        let (kind, name) = object.split_once('/').context("name an object as kind/name")?;
        Ok(format!("{}/{name}", self.collection(kind, Some(&self.namespace))?))
    }

    fn collection(&self, kind: &str, namespace: Option<&str>) -> Result<String> {
        let name = kind.to_lowercase();
        let mut kinds = self.discovery.0.lock();
        if !kinds.contains_key(&name) {
            *kinds = self.discover()?;
        }
        let Some(Kind { prefix, plural, namespaced }) = kinds.get(&name) else {
            bail!("the API server has no kind {kind:?}");
        };
        Ok(match namespace.filter(|_| *namespaced) {
            Some(namespace) => format!("{prefix}/namespaces/{namespace}/{plural}"),
            None => format!("{prefix}/{plural}"),
        })
    }

    fn discover(&self) -> Result<HashMap<String, Kind>> {
        let groups = in_time(async { Ok(self.client.list_api_groups().await?) })?.groups;
        let groups = groups.into_iter().filter_map(|group| {
            Some((format!("/apis/{}", group.preferred_version?.group_version), format!(".{}", group.name)))
        });
        let mut kinds = HashMap::new();
        // The core group comes first and keeps its names, as it does in kubectl.
        for (prefix, suffix) in [("/api/v1".to_owned(), String::new())].into_iter().chain(groups) {
            // One group that is down must not hide the others.
            let Ok(list) = self.send("GET", &prefix, JSON, None) else { continue };
            let resources = serde_json::from_value::<APIResourceList>(list)?.resources;
            for resource in resources.into_iter().filter(|resource| !resource.name.contains('/')) {
                let kind =
                    Kind { prefix: prefix.clone(), plural: resource.name.clone(), namespaced: resource.namespaced };
                let names = [resource.name, resource.kind.to_lowercase()];
                for name in names.into_iter().chain(resource.short_names.unwrap_or_default()) {
                    kinds.entry(format!("{name}{suffix}")).or_insert_with(|| kind.clone());
                    kinds.entry(name).or_insert_with(|| kind.clone());
                }
            }
        }
        Ok(kinds)
    }
}

fn qualified<K: Resource<DynamicType = ()>>() -> String {
    format!("{}.{}", K::plural(&()), K::group(&())).trim_end_matches('.').to_owned()
}

/// The condition, or null while the status is about an earlier generation.
fn current_condition<'a>(object: &'a Value, condition_type: &str) -> &'a Value {
    let found = condition(object, condition_type);
    let observed = [&object["status"]["observedGeneration"], &found["observedGeneration"]];
    let current = observed.iter().all(|seen| seen.is_null() || **seen == object["metadata"]["generation"]);
    if current { found } else { &Value::Null }
}

fn describe(mut object: Value) -> anyhow::Error {
    if let Some(metadata) = object["metadata"].as_object_mut() {
        metadata.remove("managedFields");
    }
    anyhow!("{object:#}")
}
