//! Writing the metadata, status and Events of Stackgate's own kinds.

use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::runtime::events::{Event, EventType, Recorder};
use serde_json::{Map, Value, json};
use stackgate_model::{
    CachedObject, Id,
    api::{Health, Stored},
    labels,
    metadata::{Entry, MetadataChanges},
};

use super::{Context, api::Error};

impl Context {
    /// Brings the labels, annotations and finalizer up to date, whatever the webhook did or someone undid.
    pub async fn update_metadata(
        &self,
        id: &Id,
        object: &(impl Stored + Sync),
        cached: &CachedObject,
    ) -> Result<(), Error> {
        let changes = MetadataChanges::of(cached, self.observed());
        if changes.is_empty() {
            return Ok(());
        }
        let entries = |entries: &[Entry]| -> Map<String, Value> {
            entries.iter().map(|(key, value)| ((*key).to_owned(), json!(value))).collect()
        };
        let finalizers: Vec<&str> = object.finalizers().iter().map(String::as_str).chain(changes.finalizer).collect();
        let metadata = json!({
            "resourceVersion": object.meta().resource_version,
            "labels": entries(&changes.labels),
            "annotations": entries(&changes.annotations),
            "finalizers": finalizers,
        });
        self.api.merge(id, labels::STACKGATE, &json!({"metadata": metadata})).await
    }

    /// Removes a finalizer from a terminating object.
    pub async fn release(&self, id: &Id, object: &(impl Stored + Sync), finalizer: &str) -> Result<(), Error> {
        let others: Vec<&String> = object.finalizers().iter().filter(|present| *present != finalizer).collect();
        let metadata = json!({"resourceVersion": object.meta().resource_version, "finalizers": others});
        self.api.merge(id, labels::STACKGATE, &json!({"metadata": metadata})).await
    }

    /// Writes the status if it has changed.
    pub async fn write_status<K: Stored + Sync>(
        &self,
        id: &Id,
        object: &K,
        status: K::Status,
        health: &Health,
        skipped: bool,
    ) -> Result<(), Error> {
        let now = Timestamp::try_from(SystemTime::now()).unwrap_or_default();
        let status =
            K::with_conditions(status, health.conditions(skipped, object.generation(), object.conditions(), now));
        if object.status() == Some(&status) {
            return Ok(());
        }
        self.api.set_status(id, object.uid(), &status).await
    }

    /// Writes the status if it has changed, and sends an Event if its reason has changed.
    pub async fn report<K: Stored + Sync>(
        &self,
        id: &Id,
        object: &K,
        status: K::Status,
        health: &Health,
        skipped: bool,
    ) -> Result<(), Error> {
        self.write_status(id, object, status, health, skipped).await?;
        if health.is_news(object.conditions()) {
            let type_ = if health.is_warning() { EventType::Warning } else { EventType::Normal };
            self.event(&object.object_ref(&()), type_, &health.reason, &health.message).await;
        }
        Ok(())
    }

    /// Sends an Event. A failure is only logged, so that it holds up nothing.
    pub async fn event(&self, about: &ObjectReference, type_: EventType, reason: &str, note: &str) {
        tracing::info!(reason, "{note}");
        let note = Some(note[..note.floor_char_boundary(1024)].to_owned());
        let event = Event { type_, reason: reason.to_owned(), note, action: "Reconcile".to_owned(), secondary: None };
        // Each Event gets a new recorder, because a recorder merges Events with the same reason and keeps only the
        // first note.
        let recorder = Recorder::new(self.client.clone(), labels::STACKGATE.into());
        let sent = tokio::time::timeout(Duration::from_secs(5), recorder.publish(&event, about)).await;
        if !matches!(sent, Ok(Ok(()))) {
            tracing::debug!(reason, "an event was not recorded");
        }
    }
}
