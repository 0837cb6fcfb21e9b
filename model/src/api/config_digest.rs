use std::time::Duration;

use jiff::SignedDuration;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Condition, Selector, Unreadable, conditions_schema};
use crate::{Id, Kind, wording::quoted};

/// The configuration to follow, and the releases to force.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "stackgate.dev",
    version = "v1alpha1",
    kind = "ConfigDigest",
    category = "stackgate",
    status = "ConfigDigestStatus",
    doc = "A ConfigDigest forces Flux HelmReleases to upgrade when configuration changes that Flux cannot see.",
    printcolumn(name = "Targets", type_ = "integer", json_path = ".status.targets"),
    printcolumn(name = "Up-to-date", type_ = "integer", json_path = ".status.upToDate"),
    printcolumn(name = "In-flight", type_ = "integer", json_path = ".status.inFlight"),
    printcolumn(name = "Ready", type_ = "string", json_path = r#".status.conditions[?(@.type=="Ready")].status"#),
    printcolumn(name = "Reason", type_ = "string", json_path = r#".status.conditions[?(@.type=="Ready")].reason"#),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct ConfigDigestSpec {
    /// The ConfigMaps and Secrets whose content the digest covers. A missing one counts as absent.
    pub sources: Vec<DigestSource>,
    /// The HelmReleases to force. Any entry may match.
    pub targets: Vec<DigestTarget>,
    /// How long the sources must be quiet before releases are forced (default `2s`).
    pub debounce: Option<String>,
    /// How many releases may be upgrading at once. With it, a failed upgrade halts the rest.
    pub max_in_flight: Option<i32>,
    #[serde(skip)]
    pub unreadable: Unreadable,
}

impl ConfigDigestSpec {
    /// `debounce`, or its default.
    pub fn quiet_time(&self) -> Result<Duration, String> {
        let text = self.debounce.as_deref().unwrap_or("2s");
        let duration = text.parse::<SignedDuration>().ok().and_then(|duration| duration.try_into().ok());
        duration.ok_or_else(|| format!("{} is not a duration; use one such as 0s, 500ms, 2s or 1m30s", quoted(text)))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct DigestSource {
    /// `ConfigMap` or `Secret`.
    pub kind: SourceKind,
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
}

impl DigestSource {
    pub fn id(&self) -> Id {
        Kind::from(self.kind).id(&self.namespace, &self.name)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub enum SourceKind {
    ConfigMap,
    Secret,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DigestTarget {
    /// The HelmRelease's labels.
    pub selector: Option<Selector>,
    /// The HelmRelease's namespace.
    pub namespace: Option<String>,
    /// The HelmRelease's name.
    pub name: Option<String>,
}

/// The digest, and how far it has reached the targets.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ConfigDigestStatus {
    /// The generation that this status reflects.
    pub observed_generation: i64,
    /// `Ready`, `Reconciling` and `Stalled`.
    #[schemars(schema_with = "conditions_schema")]
    pub conditions: Vec<Condition>,
    /// The digest of the sources.
    pub digest: String,
    /// How many HelmReleases match.
    pub targets: i32,
    /// Of those, how many have been installed or upgraded with the digest.
    pub up_to_date: i32,
    /// How many were asked to upgrade, and have not yet.
    pub in_flight: i32,
    /// How many have failed to upgrade.
    pub failed: i32,
    /// The first 100 of those that are not up to date.
    pub pending: Vec<PendingRelease>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PendingRelease {
    /// The HelmRelease's namespace.
    pub namespace: String,
    /// The HelmRelease's name.
    pub name: String,
    /// Why it is not up to date, in a word.
    pub reason: String,
    /// The same in a sentence.
    pub message: String,
}
