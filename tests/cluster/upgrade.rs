//! Taking over from the baseline commit, which `scripts/baseline` names and builds.
//!
//! Both versions are installed from their unchanged manifests or chart. Their pods are played like any others, and a
//! process with the Deployment's arguments stands behind the Service for each version.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::{Value, json};
use stackgate_harness::{
    Cluster, Environment, HelmController, Output, Recording, Replica, Setup, Tool, condition, eventually, eventually_ok,
};

use crate::{
    STACKGATE,
    fixtures::{Web, object},
    releases::source,
    serving_traffic::{start, throughout, wait_leading},
};

const SYSTEM: &str = "stackgate-system";
const DIGEST: &str = "configdigest/branding";
/// Stackgate's kinds that the examples have, and that have a `Ready` condition.
const KINDS: [&str; 5] = ["Template", "Stack", "Component", "WorkloadMonitor", "ConfigDigest"];

#[test]
fn an_upgrade_by_yaml_disturbs_nothing() {
    upgrade(
        |cluster| apply_manifests(cluster, &baseline("binary"), "old"),
        |cluster| apply_manifests(cluster, Path::new(STACKGATE), "new"),
    );
}

#[test]
fn an_upgrade_by_helm_disturbs_nothing() {
    upgrade(
        |cluster| helm(cluster, &["install", "--create-namespace"], &baseline("source").join("manifests/chart"), "old"),
        |cluster| helm(cluster, &["upgrade"], Path::new("manifests/chart"), "new"),
    );
}

/// The path of the baseline's `source` or `binary`.
fn baseline(part: &str) -> PathBuf {
    Output::of(Command::new("scripts/baseline").arg(part), "").succeeded().stdout.trim_end().into()
}

fn apply_manifests(cluster: &Cluster, binary: &Path, tag: &str) {
    let image = format!("--image=localhost/stackgate:{tag}");
    cluster.install(&Output::of(cluster.command(binary).args(["manifests", &image]), "").succeeded().stdout);
}

fn helm(cluster: &Cluster, action: &[&str], chart: &Path, tag: &str) {
    let mut helm = cluster.command(Tool::Helm.path());
    helm.args(action).arg("stackgate").arg(chart).args(["--namespace", SYSTEM, &format!("--set=image.tag={tag}")]);
    Output::of(&mut helm, "").succeeded();
    cluster.kubectl(&["wait", "--for=condition=Established", "crd", "--selector=app.kubernetes.io/name=stackgate"]);
}

fn upgrade(install_baseline: fn(&Cluster), install_today: fn(&Cluster)) {
    let cluster = Setup::new(baseline("binary")).crd("flux-helmreleases").installed_by(install_baseline).start();
    let old = &cluster.stackgate;
    let _flux = run_examples(&cluster);
    run_reader_of_secrets(&cluster);
    wait_all_ready(&cluster);
    wait_idle(&cluster, old);
    let before = what_must_stay(&cluster);
    let recordings = KINDS.map(|kind| cluster.record("stackgate.dev", "v1alpha1", kind));
    let audit = cluster.audit_from_now();

    install_today(&cluster);
    cluster.within(SYSTEM).kubectl(&["rollout", "status", "deployment/stackgate", "--timeout=5m"]);
    let new = old.replica_of(STACKGATE);
    let probe = object("Component", "probe", "template: absent").to_string();
    let review = |_| {
        let output = cluster.apply(&probe, &["--dry-run=server"]);
        anyhow::ensure!(output.success(), "{output}");
        Ok(())
    };
    throughout(review, || {
        start(&new, &[]);
        assert!(old.stop().success());
        wait_leading(&new, true);
    });
    wait_all_reconciled(&cluster, &new);
    wait_idle(&cluster, &new);

    assert_same(&before, &what_must_stay(&cluster));
    for recording in &recordings {
        assert_always_ready(recording);
    }
    assert_eq!(audit.forbidden(), []);
    for template in cluster.list("template", "") {
        assert_eq!(template["status"]["revision"], 1, "{template}");
        assert!(cluster.exists(&format!("templaterevision/{}-1", template["metadata"]["name"].as_str().unwrap())));
    }
    for component in cluster.list_everywhere("component", "") {
        assert_eq!(component["status"]["templateRevision"], 1, "{component}");
    }

    // The new version goes on from the old one's records, so that one change is still one upgrade and one rollout.
    change_branding(&cluster, "After the upgrade", 3);
    change_token(&cluster.within("reader"), "after the upgrade", 3);
}

/// Applies every example of the baseline, and plays Flux for their HelmReleases until the result is dropped.
fn run_examples(cluster: &Environment) -> Vec<HelmController> {
    cluster.kubectl(&["apply", "--filename", baseline("source").join("examples").to_str().unwrap()]);
    // Without the wait, a wrong digest is forced at once, and cannot hide behind the end of the test.
    cluster.patch(DIGEST, &json!({"spec": {"debounce": "0s"}}));
    cluster.wait_until(DIGEST, |digest| digest["status"]["upToDate"] == 1);
    let flux = ["platform", "accounting"].map(|namespace| HelmController::start(&cluster.within(namespace)));
    wait_revision(cluster, 1);
    change_branding(cluster, "Before the upgrade", 2);

    // The stand-in installs no chart, so these are the pods that the release's monitors count.
    let accounting = cluster.within("accounting");
    for name in ["books", "books-invoices", "books-reports"] {
        let spec = accounting.wait_for(&format!("workloadmonitor/{name}"))["spec"].take();
        let pod = json!({"containers": [{"name": "ledger", "image": "ledger"}]});
        accounting.create(&json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": {
            "replicas": spec["replicas"],
            "selector": {"matchLabels": spec["selector"]},
            "template": {"metadata": {"labels": spec["selector"]}, "spec": pod},
        }}));
    }
    flux.into()
}

/// Adds what no example has: pods that carry hashes of secret config, and of a Secret that has changed.
fn run_reader_of_secrets(cluster: &Cluster) {
    cluster.create(&source("Namespace", "reader", "{}"));
    let ns = cluster.within("reader");
    ns.create(&source("Secret", "token", "{stringData: {token: first}}"));
    let pod = "{containers: [{name: web, image: nginx, envFrom: [{secretRef: {name: token}}]}]}";
    Web::applied(&ns, &format!("{{config: {{secret: true}}, runtime: {{pod: {pod}}}}}")).run(&ns, "reader", "{}");
    change_token(&ns, "before the upgrade", 2);
}

fn change_token(ns: &Cluster, token: &str, replica_sets: usize) {
    ns.patch("secret/token", &json!({"stringData": {"token": token}}));
    eventually("the pods to roll", || ns.names("replicasets", ""), |names| names.len() == replica_sets);
    ns.kubectl(&["rollout", "status", "deployment/reader", "--timeout=5m"]);
    eventually("the old pod to go", || ns.names("pods", ""), |names| names.len() == 1);
}

fn change_branding(cluster: &Cluster, title: &str, revision: u32) {
    cluster.within("platform").patch("configmap/branding", &json!({"data": {"title": title}}));
    wait_revision(cluster, revision);
}

fn wait_revision(cluster: &Cluster, revision: u32) {
    let platform = cluster.within("platform");
    platform.wait_until("helmrelease/dashboard", |release| release["status"]["history"][0]["version"] == revision);
    cluster.wait_ready(DIGEST);
}

fn wait_all_ready(cluster: &Cluster) {
    for kind in KINDS {
        let objects = cluster.list_everywhere(kind, "");
        assert!(!objects.is_empty(), "the examples have no {kind}");
        for object in objects {
            let metadata = &object["metadata"];
            let ns = cluster.within(metadata["namespace"].as_str().unwrap_or("default"));
            ns.wait_ready(&format!("{kind}/{}", metadata["name"].as_str().unwrap()));
        }
    }
    eventually_ok("every Deployment to have all its pods", || {
        let mut deployments = cluster.list_everywhere("deployments", "").into_iter();
        match deployments.find(|found| found["status"]["readyReplicas"] != found["spec"]["replicas"]) {
            Some(deployment) => Err(deployment),
            None => Ok(()),
        }
    });
}

/// Waits until a new leader has reconciled as many objects of each kind as there are.
fn wait_all_reconciled(cluster: &Cluster, leader: &Replica) {
    for kind in KINDS.into_iter().chain(["HelmRelease"]) {
        let objects = f64::from(u32::try_from(cluster.list_everywhere(kind, "").len()).unwrap());
        let reconciles = || leader.metric("stackgate_reconciles_total", &[("kind", kind), ("result", "success")]);
        eventually(&format!("every {kind} to be reconciled"), reconciles, |count| *count >= Some(objects));
    }
}

/// Waits until the leader has reconciled nothing from one renewal of its Lease to the next.
fn wait_idle(cluster: &Cluster, leader: &Replica) {
    let system = cluster.within(SYSTEM);
    let reconciles_at_next_renewal = || {
        let lease = system.get("lease/stackgate");
        system.wait_until("lease/stackgate", |renewed| renewed["spec"] != lease["spec"]);
        leader.metric("stackgate_reconciles_total", &[])
    };
    let mut earlier = reconciles_at_next_renewal();
    eventually_ok("the controllers to be idle", || {
        let now = reconciles_at_next_renewal();
        if std::mem::replace(&mut earlier, now) == now { Ok(()) } else { Err("they are still reconciling") }
    });
}

/// The fields that an upgrade must leave as they are, by object and JSON pointer. Every object must also keep its uid,
/// and none of these kinds may come or go.
fn what_must_stay(cluster: &Cluster) -> BTreeMap<String, Value> {
    let kinds: [(&str, &[&str]); 15] = [
        ("pods", &["/metadata/deletionTimestamp"]),
        ("replicasets", &["/spec/replicas"]),
        ("deployments", &["/metadata/generation", "/spec"]),
        // These include the generated keys, the hash key and the CA.
        ("secrets", &["/data", "/metadata/ownerReferences"]),
        ("configmaps", &["/data"]),
        ("persistentvolumeclaims", &["/spec", "/metadata/ownerReferences", "/metadata/deletionTimestamp"]),
        ("persistentvolumes", &["/spec"]),
        ("services", &["/spec"]),
        ("ingresses", &["/spec"]),
        ("poddisruptionbudgets", &["/spec"]),
        ("workloadmonitors", &["/spec"]),
        ("helmreleases", &["/metadata/annotations", "/status/history"]),
        ("configdigests", &["/status/digest"]),
        ("mutatingwebhookconfigurations", &["/webhooks/0/clientConfig/caBundle"]),
        ("validatingwebhookconfigurations", &["/webhooks/0/clientConfig/caBundle"]),
    ];
    let mut fields = BTreeMap::new();
    for (kind, pointers) in kinds {
        for object in cluster.list_everywhere(kind, "") {
            let namespace = object["metadata"]["namespace"].as_str().unwrap_or_default();
            let name = object["metadata"]["name"].as_str().unwrap();
            // Stackgate's own pods do roll, and Helm keeps a Secret for each revision.
            if namespace == SYSTEM && (kind != "secrets" || object["type"] == "helm.sh/release.v1") {
                continue;
            }
            for pointer in pointers.iter().chain(&["/metadata/uid"]) {
                let value = object.pointer(pointer).cloned().unwrap_or_default();
                fields.insert(format!("{kind} {namespace}/{name} {pointer}"), value);
            }
        }
    }
    for name in ["stackgate-ca", "stackgate-hash-key", "key.shop.db.admin"] {
        assert!(fields.contains_key(&format!("secrets {SYSTEM}/{name} /data")), "there is no Secret {name}");
    }
    fields
}

fn assert_same(before: &BTreeMap<String, Value>, after: &BTreeMap<String, Value>) {
    let mut changes = Vec::new();
    for (field, was) in before {
        match after.get(field) {
            Some(now) if now == was => {}
            Some(now) => changes.push(format!("{field} was {was}, and is {now}")),
            None => changes.push(format!("{field} is gone")),
        }
    }
    changes.extend(after.keys().filter(|field| !before.contains_key(*field)).map(|field| format!("{field} is new")));
    assert!(changes.is_empty(), "the upgrade has changed:\n{}", changes.join("\n"));
}

fn assert_always_ready(recording: &Recording) {
    let mut ready_since = BTreeMap::new();
    for object in recording.states() {
        let ready = condition(&object, "Ready");
        assert_eq!(ready["status"], "True", "{object:#}");
        // Changing a CRD ends its watches. A lapse in that gap would still show in this time.
        let since = &ready["lastTransitionTime"];
        let first = ready_since.entry(object["metadata"]["uid"].to_string()).or_insert_with(|| since.clone());
        assert_eq!(since, first, "{object:#}");
    }
}
