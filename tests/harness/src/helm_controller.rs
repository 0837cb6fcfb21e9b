//! A stand-in for Flux's helm-controller. It writes the status that the real one would, and runs no Helm.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    thread,
    time::Duration,
};

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{cluster::Cluster, objects::condition};

const TIME: &str = "2026-01-01T00:00:00Z";

/// Plays helm-controller for one namespace, until it is dropped.
///
/// It installs each new HelmRelease, and upgrades one whose `forceAt` is new and equals `requestedAt`. As the real
/// one does, it marks every request handled, also those that it does not act on. An edit of `spec` upgrades nothing.
/// All that it installs is a ServiceAccount with Flux's labels, for a release that has a `targetNamespace`.
pub struct HelmController(Arc<Charts>);

type Charts = Mutex<HashMap<String, Chart>>;

/// How a release's installs and upgrades go.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Chart {
    #[default]
    Succeeds,
    /// Begins, and ends only once it is told another way.
    Hangs,
    Fails,
    /// Fails, and is remediated by a rollback, which is a newer revision still.
    RollsBack,
    /// Does not begin, so requests are dropped.
    AwaitsDependency,
    /// Does not begin either, because its source is not ready.
    AwaitsChart,
    /// Stays Ready and drops requests, as after drift with `driftDetection.mode: warn`.
    Drifted,
    /// Fails, is rolled back, and then hangs in a retry with `Ready=Unknown`.
    RollsBackAndRetries,
    /// Fails and runs out of retries, with `Ready=Unknown` and `Stalled=True`.
    Stalls,
}

impl HelmController {
    /// The version of every chart. It is no valid label value.
    pub const CHART_VERSION: &str = "1.2.3+abc";

    pub const APP_VERSION: &str = "4.5";

    pub fn start(namespace: &Cluster) -> Self {
        Self::spawn(namespace, true)
    }

    /// Plays a Flux before 2.8, whose history does not name each revision's `action`.
    pub fn start_without_actions(namespace: &Cluster) -> Self {
        Self::spawn(namespace, false)
    }

    /// Puts into `target` what Flux would install there for a HelmRelease of `namespace`.
    pub fn install_into(namespace: &Cluster, release: &str, target: &str) {
        let labels =
            json!({"helm.toolkit.fluxcd.io/name": release, "helm.toolkit.fluxcd.io/namespace": namespace.name()});
        let metadata = json!({"name": release, "namespace": target, "labels": labels});
        // It may be there already, or its namespace may not be there yet.
        drop(namespace.try_create(&json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})));
    }

    fn spawn(namespace: &Cluster, names_actions: bool) -> Self {
        let charts = Arc::default();
        let (cluster, alive): (_, Weak<Charts>) = (namespace.clone(), Arc::downgrade(&charts));
        thread::spawn(move || {
            while let Some(charts) = alive.upgrade() {
                for release in cluster.try_list("helmreleases", Some(cluster.name()), "").unwrap_or_default() {
                    let name = release["metadata"]["name"].as_str().unwrap_or_default();
                    let mut status = reconcile(&release, charts.lock().get(name).copied().unwrap_or_default());
                    if !names_actions && let Some(Value::Array(history)) = status.get_mut("history") {
                        for revision in history.iter_mut().filter_map(Value::as_object_mut) {
                            revision.remove("action");
                        }
                    }
                    if let Some(target) = release["spec"]["targetNamespace"].as_str() {
                        Self::install_into(&cluster, name, target);
                    }
                    if status != release["status"] {
                        let metadata = json!({"resourceVersion": release["metadata"]["resourceVersion"]});
                        // After a conflict, the next round looks again.
                        drop(cluster.try_patch(
                            &format!("helmrelease/{name}/status"),
                            &json!({"metadata": metadata, "status": status}),
                        ));
                    }
                }
                drop(charts);
                thread::sleep(Duration::from_millis(100));
            }
        });
        Self(charts)
    }

    pub fn set(&self, release: &str, chart: Chart) {
        self.0.lock().insert(release.to_owned(), chart);
    }
}

/// The status after one step.
fn reconcile(release: &Value, chart: Chart) -> Value {
    let mut status = release["status"].clone();
    status["observedGeneration"] = release["metadata"]["generation"].clone();
    if condition(release, "Ready")["status"] == "Unknown" && condition(release, "Stalled").is_null() {
        finish(release, chart, &mut status);
        return status;
    }
    let [requested, force] =
        ["requestedAt", "forceAt"].map(|key| &release["metadata"]["annotations"][format!("reconcile.fluxcd.io/{key}")]);
    let mut forced = requested == force;
    for (token, field) in [(requested, "lastHandledReconcileAt"), (force, "lastHandledForceAt")] {
        forced &= token.is_string() && release["status"][field] != *token;
        if token.is_string() {
            status[field] = token.clone();
        }
    }
    if release["spec"]["suspend"] == true {
        return status;
    }
    if chart == Chart::AwaitsDependency {
        set_ready(&mut status, "False", "DependencyNotReady");
    } else if chart == Chart::AwaitsChart {
        set_ready(&mut status, "False", "SourceNotReady");
    } else if (forced && chart != Chart::Drifted) || release["status"]["history"][0].is_null() {
        set_ready(&mut status, "Unknown", "Progressing");
    } else if matches!(condition(release, "Ready")["reason"].as_str(), Some("DependencyNotReady" | "SourceNotReady")) {
        set_ready(&mut status, "True", "UpgradeSucceeded");
    }
    status
}

fn finish(release: &Value, chart: Chart, status: &mut Value) {
    let first = release["status"]["history"][0].is_null();
    let (action, done, failed) = if first {
        ("install", "InstallSucceeded", "InstallFailed")
    } else {
        ("upgrade", "UpgradeSucceeded", "UpgradeFailed")
    };
    let (revisions, ready, reason): (&[_], _, _) = match chart {
        Chart::Hangs | Chart::AwaitsDependency | Chart::AwaitsChart => return,
        Chart::RollsBackAndRetries if !condition(release, "Remediated").is_null() => return,
        Chart::RollsBackAndRetries => (&[(action, "failed"), ("rollback", "deployed")], "Unknown", "Progressing"),
        Chart::Stalls => (&[(action, "failed")], "Unknown", "Progressing"),
        Chart::Succeeds | Chart::Drifted => (&[(action, "deployed")], "True", done),
        Chart::Fails => (&[(action, "failed")], "False", failed),
        Chart::RollsBack => (&[(action, "failed"), ("rollback", "deployed")], "False", "RollbackSucceeded"),
    };
    let (metadata, spec) = (&release["metadata"], &release["spec"]);
    let mut history = release["status"]["history"].as_array().cloned().unwrap_or_default();
    for (action, outcome) in revisions {
        for earlier in history.iter_mut().filter(|earlier| *outcome == "deployed" && earlier["status"] == "deployed") {
            earlier["status"] = "superseded".into();
        }
        let revision = json!({
            "version": history.len() + 1,
            "action": action,
            "status": outcome,
            "name": metadata["name"],
            "namespace": spec.get("targetNamespace").unwrap_or(&metadata["namespace"]),
            // A chart that is referred to is called as its source is.
            "chartName": spec.pointer("/chart/spec/chart").unwrap_or(&spec["chartRef"]["name"]),
            "chartVersion": HelmController::CHART_VERSION,
            "appVersion": HelmController::APP_VERSION,
            "digest": "sha256:0",
            "configDigest": "sha256:0",
            "firstDeployed": TIME,
            "lastDeployed": TIME,
        });
        history.insert(0, revision);
    }
    status["history"] = history.into();
    set_ready(status, ready, reason);
    let beside = match chart {
        Chart::RollsBackAndRetries => new_condition("Remediated", "True", "RollbackSucceeded"),
        Chart::Stalls => new_condition("Stalled", "True", "RetriesExceeded"),
        _ => return,
    };
    status["conditions"] = json!([status["conditions"][0], beside]);
}

fn set_ready(status: &mut Value, ready: &str, reason: &str) {
    status["conditions"] = json!([new_condition("Ready", ready, reason)]);
}

fn new_condition(type_: &str, status: &str, reason: &str) -> Value {
    json!({"type": type_, "status": status, "reason": reason, "message": reason, "lastTransitionTime": TIME})
}
