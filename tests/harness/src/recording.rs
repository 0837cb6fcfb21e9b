//! Every state that some objects go through, for what must hold all the time and not only at the end.

use std::{pin::pin, sync::Arc};

use futures::StreamExt;
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind},
    runtime::{WatchStreamExt, watcher},
};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{
    cluster::Cluster,
    wait::{Task, eventually},
};

/// A watch of one kind in all namespaces, until this is dropped.
pub struct Recording {
    _watch: Task,
    cluster: Cluster,
    resource: String,
    states: Arc<Mutex<Vec<Value>>>,
}

impl Cluster {
    /// Starts to record a kind, and waits until the objects that exist now are on record.
    #[track_caller]
    pub fn record(&self, group: &str, version: &str, kind: &str) -> Recording {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        let api = Api::<DynamicObject>::all_with(self.client(), &resource);
        let states = Arc::<Mutex<Vec<Value>>>::default();
        let recorded = states.clone();
        let watch = Task::spawn(async move {
            let mut objects = pin!(watcher(api, watcher::Config::default()).default_backoff().touched_objects());
            while let Some(object) = objects.next().await {
                if let Ok(object) = object {
                    recorded.lock().push(json!(object));
                }
            }
        });
        let recording = Recording { _watch: watch, cluster: self.clone(), resource: resource.plural, states };
        recording.states();
        recording
    }
}

impl Recording {
    /// Waits until the watch has caught up with the cluster, and returns every state of every object, oldest first.
    #[track_caller]
    pub fn states(&self) -> Vec<Value> {
        let count_missing = || {
            let current = self.cluster.list_everywhere(&self.resource, "");
            let states = self.states.lock();
            let version = |object: &Value| object["metadata"]["resourceVersion"].clone();
            current.iter().filter(|object| !states.iter().any(|state| version(state) == version(object))).count()
        };
        eventually(&format!("the watch of {} to catch up", self.resource), count_missing, |missing| *missing == 0);
        self.states.lock().clone()
    }
}
