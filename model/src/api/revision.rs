//! The kinds that keep each `spec` that a Template or VersionSet has had.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use super::{RolloutState, any_object};
use crate::labels;

/// The number of characters in a content hash.
pub(crate) const HASH_LENGTH: usize = 16;

/// What the Template was. Stackgate writes it, and it cannot be edited.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "stackgate.dev",
    version = "v1alpha1",
    kind = "TemplateRevision",
    doc = "A TemplateRevision keeps one `spec` that a Template has had, for the Components that still run it.",
    printcolumn(name = "Template", type_ = "string", json_path = ".spec.template"),
    printcolumn(name = "Revision", type_ = "integer", json_path = ".spec.revision"),
    printcolumn(name = "Hash", type_ = "string", json_path = ".spec.hash"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
pub struct TemplateRevisionSpec {
    /// The Template's name.
    pub template: String,
    /// Its number. Numbers start at 1 and only rise.
    pub revision: i64,
    /// A hash of `data`, which is the same in every cluster.
    pub hash: String,
    /// The Template's `spec`, without `rollout`.
    #[schemars(schema_with = "any_object")]
    pub data: Value,
}

/// What the VersionSet was. Stackgate writes it, and it cannot be edited.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "stackgate.dev",
    version = "v1alpha1",
    kind = "VersionSetRevision",
    doc = "A VersionSetRevision keeps one `spec` that a VersionSet has had, for the Components that still run it.",
    printcolumn(name = "VersionSet", type_ = "string", json_path = ".spec.versionSet"),
    printcolumn(name = "Revision", type_ = "integer", json_path = ".spec.revision"),
    printcolumn(name = "Hash", type_ = "string", json_path = ".spec.hash"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct VersionSetRevisionSpec {
    /// The VersionSet's name.
    pub version_set: String,
    /// Its number. Numbers start at 1 and only rise.
    pub revision: i64,
    /// A hash of `data`, which is the same in every cluster.
    pub hash: String,
    /// The VersionSet's `spec`, without `rollout`.
    #[schemars(schema_with = "any_object")]
    pub data: Value,
}

/// What a Template or VersionSet says of its own revisions. It is worked out once, when the object is read.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct History {
    /// The `spec` as its author wrote it, without `rollout`, as JSON with sorted keys.
    pub(crate) content: Arc<str>,
    pub(crate) hash: String,
    pub(crate) state: Option<Arc<RolloutState>>,
    /// Set by admission alone, to ask what an edit will do once it has reached every Component.
    pub(crate) is_rolled_out: bool,
}

impl History {
    /// `reported` is `status.rolloutState`.
    pub(super) fn read(metadata: &ObjectMeta, spec: &str, reported: Option<&str>) -> Self {
        let mut fields: Map<String, Value> = serde_json::from_str(spec).unwrap_or_default();
        fields.remove("rollout");
        let content = Value::Object(fields).to_string();

        // A restore drops the status. `kubectl replace` drops the annotation, and applying an old export brings back
        // an old one. So both hold the state, and the later counts.
        let annotated = metadata.annotations.as_ref().and_then(|all| all.get(labels::ROLLOUT_STATE));
        let copies = reported.into_iter().chain(annotated.map(String::as_str));
        let states = copies.filter_map(|json| serde_json::from_str::<RolloutState>(json).ok());
        let own = states.filter(|state| Some(&state.name) == metadata.name.as_ref() && state.is_sound());
        let state = own.max_by_key(|state| state.serial).map(Arc::new);
        Self { hash: content_hash(&content), content: content.into(), state, is_rolled_out: false }
    }
}

/// Users write this in pins, so how it is made must never change. It begins with a letter, so that YAML never takes
/// it for a number.
fn content_hash(content: &str) -> String {
    let digest = Sha256::digest(content);
    let letter = char::from(b'a' + digest[0] % 6);
    format!("{letter}{}", &hex::encode(&digest[1..])[..HASH_LENGTH - 1])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hash_depends_on_the_content_and_not_on_its_order_or_its_rollout() {
        let hash = |spec| History::read(&ObjectMeta::default(), spec, None).hash;
        assert_eq!(
            hash(r#"{"a": 1, "b": {"c": 2, "d": 3}}"#),
            hash(r#"{"b": {"d": 3, "c": 2}, "rollout": {}, "a": 1}"#)
        );
        assert_ne!(hash(r#"{"a": 1}"#), hash(r#"{"a": 2}"#));
        // SHA-256 of `{}` begins with 44136fa355b3678a1.
        assert_eq!(hash("{}"), "c136fa355b3678a1");
    }
}
