//! What is kept of an object that a Template's `resources` made, and whether it is ready as kstatus sees it.

use serde_json::{Value, json};

use super::{Kind, Manager};
use crate::workload::{self, Condition};

#[derive(Debug)]
pub struct LiveResource {
    /// The object without `managedFields`, as text because that is far smaller. Of a Secret it is only the metadata.
    json: Box<str>,
    /// Stackgate's entry in `managedFields`.
    applied_fields: Box<str>,
    /// The name of its entry in the Template's `resources`.
    pub(crate) resource: Box<str>,
    /// The annotation `stackgate.dev/content`.
    pub(crate) content_hash: Box<str>,
    /// Whether its status is from an earlier generation.
    pub(crate) is_stale: bool,
    /// Whether its controller has written any condition or `observedGeneration`.
    has_status: bool,
    not_ready: Option<NotReady>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct NotReady {
    /// The rest of a sentence that starts with the object's name, such as "is not ready (Pending): ...".
    pub why: String,
    /// Whether its controller has given up.
    pub stalled: bool,
}

impl NotReady {
    pub fn because(why: impl Into<String>) -> Self {
        Self { why: why.into(), stalled: false }
    }

    pub fn stale() -> Self {
        Self::because("has no status for its present generation yet")
    }
}

impl LiveResource {
    pub(super) fn of(kind: Kind, object: &Value) -> Self {
        let built_in = kind.built_in();
        let applied = Manager::all(object).find(|manager| manager.is_our_apply());
        let mut kept = object.clone();
        if built_in == Some(Kind::Secret) {
            kept = json!({"metadata": object["metadata"]});
        }
        if let Some(metadata) = kept["metadata"].as_object_mut() {
            metadata.remove("managedFields");
        }
        let metadata = &object["metadata"];
        let status = &object["status"];
        let conditions = status["conditions"].as_array().map_or(&[][..], Vec::as_slice);
        let is_behind = |part: &Value| {
            part["observedGeneration"].as_i64().is_some_and(|seen| Some(seen) < metadata["generation"].as_i64())
        };
        let ready = conditions.iter().find(|condition| condition["type"] == "Ready");
        // An unchanged condition may keep its old generation. So without `Ready`, one current condition is enough.
        let all_behind = !conditions.is_empty() && conditions.iter().all(is_behind);
        // A HorizontalPodAutoscaler updates `observedGeneration` only when it scales.
        let is_stale = kind.name() != "HorizontalPodAutoscaler"
            && (is_behind(status) || ready.map_or(all_behind && status["observedGeneration"].is_null(), is_behind));
        Self {
            json: kept.to_string().into(),
            applied_fields: applied.map(|manager| manager.fields().to_string()).unwrap_or_default().into(),
            resource: metadata["labels"][crate::labels::RESOURCE].as_str().unwrap_or_default().into(),
            content_hash: metadata["annotations"][crate::labels::CONTENT].as_str().unwrap_or_default().into(),
            is_stale,
            has_status: !conditions.is_empty() || status["observedGeneration"].is_i64(),
            not_ready: built_in.and_then(|kind| built_in_not_ready(kind, object)).or_else(|| by_conditions(object)),
        }
    }

    pub(crate) fn object(&self) -> Value {
        serde_json::from_str(&self.json).unwrap_or_default()
    }

    pub(crate) fn applied_fields(&self) -> Value {
        serde_json::from_str(&self.applied_fields).unwrap_or_default()
    }

    /// Says why the object is not ready, if it is not. kstatus counts an object with no status as ready, which is wrong
    /// for a kind whose controller `reports_conditions`.
    pub(crate) fn not_ready(&self, reports_conditions: bool) -> Option<NotReady> {
        if self.is_stale || (reports_conditions && !self.has_status) {
            return Some(NotReady::stale());
        }
        self.not_ready.clone()
    }
}

fn by_conditions(object: &Value) -> Option<NotReady> {
    let conditions = Condition::all(object);
    let signs = [("Stalled", "True"), ("Ready", "False"), ("Reconciling", "True"), ("Ready", "Unknown")];
    signs.into_iter().find_map(|(type_, status)| {
        let found = Condition::stuck(&conditions, type_, status)?;
        let message = if found.message.is_empty() { String::new() } else { format!(": {}", found.message) };
        Some(NotReady { why: format!("is not ready ({}){message}", found.reason), stalled: type_ == "Stalled" })
    })
}

/// Says why a claim or workload is not ready. These kinds do not report it through a `Ready` condition.
fn built_in_not_ready(kind: Kind, object: &Value) -> Option<NotReady> {
    if kind == Kind::PersistentVolumeClaim {
        return (object["status"]["phase"] != "Bound").then(|| NotReady::because("is not bound yet"));
    }
    let workload = workload::observe(kind, object).ok()??;
    if kind.runs_to_completion() || workload.complete() {
        return None;
    }
    let why = format!("has {} of {} pods available", workload.available, workload.wanted);
    Some(NotReady { why, stalled: workload.overdue.is_some() })
}
