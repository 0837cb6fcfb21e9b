//! What is kept of a Flux HelmRelease.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

use super::{Id, Kind};
use crate::{
    Cause, Path, Problem,
    api::{ConfigDigestSpec, SourceKind, Strings},
    labels,
};

#[derive(Debug)]
pub struct HelmRelease {
    pub id: Id,
    pub uid: String,
    pub resource_version: String,
    pub generation: i64,
    pub terminating: bool,
    pub labels: Strings,
    /// Only the annotations that request an upgrade are kept.
    pub annotations: Strings,
    /// Why the HelmRelease does not decode. `spec` and `status` are then empty, and must not be acted on.
    pub unreadable: Option<Problem>,
    pub spec: ReleaseSpec,
    pub status: ReleaseStatus,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReleaseSpec {
    chart: Option<ChartTemplate>,
    release_name: String,
    target_namespace: String,
    kube_config: Option<serde::de::IgnoredAny>,
    pub suspend: bool,
    /// The inline values. They are kept as text, which takes a fraction of the memory of parsed JSON.
    pub values: Option<Box<RawValue>>,
    pub values_from: Vec<ValuesReference>,
    upgrade: Upgrade,
    test: Test,
    drift_detection: DriftDetection,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Upgrade {
    strategy: UpgradeStrategy,
    remediation: Remediation,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct UpgradeStrategy {
    name: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Remediation {
    /// A negative number means no limit.
    retries: i64,
    strategy: String,
    remediate_last_failure: Option<bool>,
    ignore_test_failures: Option<bool>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Test {
    ignore_failures: bool,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct DriftDetection {
    mode: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct ChartTemplate {
    spec: ChartSpec,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct ChartSpec {
    chart: String,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ValuesReference {
    pub kind: SourceKind,
    pub name: String,
    #[serde(default)]
    pub values_key: String,
    #[serde(default)]
    pub target_path: String,
    #[serde(default)]
    pub literal: bool,
    #[serde(default)]
    pub optional: bool,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReleaseStatus {
    /// The release's revisions, newest first.
    pub history: Vec<ReleaseSnapshot>,
    conditions: Vec<Condition>,
    pub last_handled_reconcile_at: String,
    pub last_handled_force_at: String,
    upgrade_failures: i64,
}

/// One install, upgrade or rollback.
#[derive(Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReleaseSnapshot {
    pub version: i64,
    pub status: String,
    /// Empty before Flux 2.8.
    pub action: String,
    pub namespace: String,
    pub chart_name: String,
    pub chart_version: String,
    pub first_deployed: String,
    pub app_version: String,
    /// A checksum of the values.
    pub config_digest: String,
    #[serde(rename = "testHooks", deserialize_with = "any_test_failed")]
    pub tests_failed: bool,
}

fn any_test_failed<'de, D: Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    #[derive(Deserialize)]
    struct TestHook {
        phase: Option<String>,
    }
    let hooks: Option<BTreeMap<String, TestHook>> = Deserialize::deserialize(deserializer)?;
    Ok(hooks.unwrap_or_default().values().any(|hook| hook.phase.as_deref() == Some("Failed")))
}

/// A condition without its message, in which Helm may quote values.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    #[serde(rename = "type")]
    type_: String,
    status: String,
    reason: String,
    last_transition_time: String,
}

#[derive(Deserialize)]
struct Head {
    #[serde(default)]
    metadata: k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta,
}

#[derive(Default, Deserialize)]
struct Body {
    spec: Option<ReleaseSpec>,
    status: Option<ReleaseStatus>,
}

impl Body {
    /// The error is only a path, because serde's message could quote a value.
    fn read(json: &str) -> Result<Self, Path> {
        let body: Self = serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json))
            .map_err(|error| Path::from(error.path()))?;
        let values = body.spec.as_ref().and_then(|spec| spec.values.as_ref());
        if values.is_some_and(|values| !values.get().starts_with('{')) {
            Err(Path::new("spec.values"))
        } else {
            Ok(body)
        }
    }
}

impl HelmRelease {
    pub(super) fn read(id: &Id, json: &str) -> Result<Self, serde_json::Error> {
        let meta = serde_json::from_str::<Head>(json)?.metadata;
        let (body, unreadable) = match Body::read(json) {
            Ok(body) => (body, None),
            Err(at) => {
                (Body::default(), Some(Problem::new(Cause::Invalid, at, "has a form that Stackgate cannot read")))
            }
        };
        let mut annotations = meta.annotations.unwrap_or_default();
        annotations.retain(|key, _| {
            [labels::DIGEST, labels::FORCED, labels::REQUESTED_AT, labels::FORCE_AT].iter().any(|k| key.starts_with(k))
        });
        Ok(Self {
            id: id.clone(),
            uid: meta.uid.unwrap_or_default(),
            resource_version: meta.resource_version.unwrap_or_default(),
            generation: meta.generation.unwrap_or_default(),
            terminating: meta.deletion_timestamp.is_some(),
            labels: meta.labels.unwrap_or_default(),
            annotations,
            unreadable,
            spec: body.spec.unwrap_or_default(),
            status: body.status.unwrap_or_default(),
        })
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(String::as_str)
    }

    /// Whether it installs into another cluster.
    pub fn is_remote(&self) -> bool {
        self.spec.kube_config.is_some()
    }

    /// The name that Flux gives Helm.
    pub fn release_name(&self) -> String {
        let name = match (self.spec.release_name.as_str(), self.spec.target_namespace.as_str()) {
            ("", "") => self.id.name.to_string(),
            ("", target) => format!("{target}-{}", self.id.name),
            (given, _) => given.to_owned(),
        };
        shortened(&name, 53)
    }

    pub fn release_namespace(&self) -> &str {
        if self.spec.target_namespace.is_empty() { &self.id.namespace } else { &self.spec.target_namespace }
    }

    /// The value of `stackgate.dev/release` on its monitors.
    pub fn as_label(&self) -> String {
        shortened(&self.id.name, 63)
    }

    /// The newest revision that succeeded, unless it has been uninstalled since.
    pub fn deployed(&self) -> Option<&ReleaseSnapshot> {
        let mut since = self.status.history.iter().take_while(|revision| revision.status != "uninstalled");
        since.find(|revision| revision.succeeded())
    }

    /// The chart's name and version. A `chartRef` has neither until it is deployed.
    pub fn chart(&self) -> (&str, &str) {
        // In a Git repository or a bucket, the chart is named by its path.
        let path = self.spec.chart.as_ref().map_or("", |chart| chart.spec.chart.trim_end_matches('/'));
        let asked = path.rsplit('/').next().unwrap_or_default();
        self.deployed().map_or((asked, ""), |revision| (&revision.chart_name, &revision.chart_version))
    }

    /// The objects behind `valuesFrom`.
    pub fn sources(&self) -> impl Iterator<Item = Id> + '_ {
        self.spec.values_from.iter().map(|source| Kind::from(source.kind).id(&self.id.namespace, &source.name))
    }

    /// The status and reason of its `Ready` condition, which are empty if it has none.
    pub fn ready(&self) -> (&str, &str) {
        self.condition("Ready").map_or(("", ""), |ready| (&ready.status, &ready.reason))
    }

    /// When its `Ready` condition last changed.
    pub(crate) fn ready_since(&self) -> &str {
        self.condition("Ready").map_or("", |ready| &ready.last_transition_time)
    }

    fn condition(&self, type_: &str) -> Option<&Condition> {
        self.status.conditions.iter().find(|condition| condition.type_ == type_)
    }

    fn stalled(&self) -> Option<&Condition> {
        self.condition("Stalled").filter(|stalled| stalled.status == "True")
    }

    /// The number of the newest revision, or 0 if there is none.
    pub(crate) fn newest_revision(&self) -> i64 {
        self.status.history.first().map_or(0, |newest| newest.version)
    }

    /// Whether Helm's last action failed. An action that fails while the chart is rendered leaves no revision.
    pub(crate) fn has_failed(&self) -> bool {
        const ACTIONS: [&str; 5] = ["Install", "Upgrade", "Test", "Rollback", "Uninstall"];
        match self.ready() {
            ("False", reason) if ACTIONS.iter().any(|action| reason.starts_with(action)) => true,
            ("False", _) => self.stalled().is_some_and(|stalled| stalled.reason == "RetriesExceeded"),
            // When the chart or a dependency comes back, Flux sets `Ready` to Unknown. It leaves it so if it then finds
            // that it is out of retries.
            _ => self.stalled().is_some(),
        }
    }

    /// Flux's reason for being not ready, or for having stalled.
    pub(crate) fn failure_reason(&self) -> Option<&str> {
        match self.ready() {
            ("False", reason) => Some(reason),
            _ => self.stalled().map(|stalled| stalled.reason.as_str()),
        }
    }

    /// Whether Helm is working on it.
    pub(crate) fn is_busy(&self) -> bool {
        if self.stalled().is_some() {
            return false;
        }
        if self.status.history.first().is_some_and(ReleaseSnapshot::is_pending) {
            return true;
        }
        let (ready, _) = self.ready();
        ready == "Unknown" || (ready == "True" && self.is_progressing())
    }

    /// Whether the conditions say that Flux's last completed action was a rollback.
    pub(crate) fn reports_rollback(&self) -> bool {
        let (ready, reason) = self.ready();
        let remediated = self.condition("Remediated").is_some_and(|known| known.reason.starts_with("Rollback"));
        reason.starts_with("Rollback") || (remediated && ready != "True")
    }

    /// Whether the spec makes Flux roll back its latest failed upgrade.
    pub(crate) fn rolls_back_failures(&self) -> bool {
        let Upgrade { strategy, remediation } = &self.spec.upgrade;
        if strategy.name == "RetryOnFailure" || remediation.strategy == "uninstall" {
            return false;
        }
        let retries = remediation.retries;
        let has_retries_left = retries < 0 || (1..=retries).contains(&self.status.upgrade_failures);
        has_retries_left || remediation.remediate_last_failure.unwrap_or(retries > 0)
    }

    pub(crate) fn ignores_test_failures(&self) -> bool {
        self.spec.upgrade.remediation.ignore_test_failures.unwrap_or(self.spec.test.ignore_failures)
    }

    pub(crate) fn only_warns_of_drift(&self) -> bool {
        self.spec.drift_detection.mode == "warn"
    }

    /// Whether Flux is in the middle of a reconcile. Flux sets `Ready` a moment before it writes the
    /// history and clears this.
    pub fn is_progressing(&self) -> bool {
        let progressing = |c: &Condition| [&c.type_, &c.status, &c.reason] == ["Reconciling", "True", "Progressing"];
        self.status.conditions.iter().any(progressing)
    }

    pub fn awaits_dependency(&self) -> bool {
        self.ready() == ("False", "DependencyNotReady")
    }
}

impl ConfigDigestSpec {
    /// Whether any of its `targets` matches this HelmRelease.
    pub fn targets(&self, release: &HelmRelease) -> bool {
        self.targets.iter().any(|target| {
            target.namespace.as_deref().is_none_or(|namespace| namespace == &*release.id.namespace)
                && target.name.as_deref().is_none_or(|name| name == &*release.id.name)
                && target.selector.as_ref().is_none_or(|selector| selector.matches(|key| release.label(key)))
        })
    }
}

impl ReleaseSnapshot {
    pub fn succeeded(&self) -> bool {
        matches!(self.status.as_str(), "deployed" | "superseded")
    }

    pub(crate) fn is_pending(&self) -> bool {
        self.status.starts_with("pending")
    }
}

/// Shortens a name that is longer than `most` to its beginning and 12 digits of its hash.
fn shortened(name: &str, most: usize) -> String {
    if name.len() <= most {
        return name.to_owned();
    }
    format!("{}-{}", &name[..name.floor_char_boundary(most - 13)], hex::encode(&Sha256::digest(name)[..6]))
}
