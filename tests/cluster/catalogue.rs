//! The Templates in `templates/` and their examples, applied as they are.

use std::{fs, path::PathBuf, process::Command};

use serde_json::{Value, json};
use stackgate_harness::{Cluster, Output, eventually};

use crate::{STACKGATE, setup};

/// In the order that they depend on each other.
const EXAMPLES: [&str; 9] = [
    "postgresql",
    "valkey",
    "web-service",
    "worker",
    "cron-job",
    "one-off-job",
    "static-site",
    "node-agent",
    "helm-release",
];

fn folder() -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("templates")
}

fn read(file: &str) -> String {
    fs::read_to_string(folder().join(format!("{file}.yaml"))).unwrap()
}

fn env(ns: &Cluster, workload: &str, name: &str) -> Value {
    let workload = ns.get(workload);
    let mut env = workload["spec"]["template"]["spec"]["containers"][0]["env"].as_array().unwrap().iter();
    env.find(|variable| variable["name"] == name).unwrap_or_else(|| panic!("no {name} in {workload:#}")).clone()
}

#[test]
fn every_template_has_an_example_and_check_finds_nothing() {
    for entry in fs::read_dir(folder()).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        assert!(name.strip_suffix(".yaml").is_none_or(|name| EXAMPLES.contains(&name)), "{name} has no example");
    }
    let flux = folder().join("../tests/harness/crds/flux-helmreleases.yaml");
    let mut check = Command::new(STACKGATE);
    check.args(["check", "-n", "shop", "-o", "json"]).arg(folder()).arg(flux);
    let report: Value = serde_json::from_str(&Output::of(&mut check, "").succeeded().stdout).unwrap();
    assert_eq!(report["problems"], json!([]));
}

#[test]
fn every_example_becomes_ready_under_restricted_pod_security_and_gives_no_warning() {
    // Private, because the Templates keep their own names and one comes with a ClusterRole for Stackgate.
    let cluster = setup().crd("flux-helmreleases").start();
    let ns = cluster.namespace("catalogue");
    let levels = ["enforce", "warn"].map(|mode| format!("pod-security.kubernetes.io/{mode}=restricted"));
    ns.kubectl(&["label", "namespace", ns.name(), &levels[0], &levels[1]]);

    // The ClusterRole goes first, since its Template is warned of until that is in force.
    let helm_release = read("helm-release");
    ns.accepts(helm_release.split("\n---\n").next().unwrap());
    let stackgate = "--as=system:serviceaccount:stackgate-system:stackgate";
    let is_allowed = || ns.try_kubectl(&["auth", "can-i", "create", "helmreleases", stackgate], "").success();
    eventually("the right to be in force", is_allowed, |allowed| *allowed);
    for name in EXAMPLES {
        assert_eq!(ns.accepts(&read(name)), [""; 0], "{name}");
    }
    for name in EXAMPLES {
        assert_eq!(ns.accepts(&read(&format!("examples/{name}"))), [""; 0], "{name}");
    }

    // Flux does not run here, so the test reports in its place.
    let release = ns.wait_for("helmrelease/podinfo");
    assert_eq!(release["spec"]["values"], json!({"replicaCount": 2, "ui": {"message": "Hello"}}));
    let ready = json!({"type": "Ready", "status": "True", "reason": "InstallSucceeded", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    let status = json!({"status": {"observedGeneration": 1, "conditions": [ready]}}).to_string();
    ns.kubectl(&["patch", "helmrelease/podinfo", "--subresource=status", "--type=merge", "-p", &status]);
    for name in ns.names("component", "") {
        ns.wait_ready(&format!("component/{name}"));
    }

    for workload in ["deployment/api", "deployment/mailer", "job/import-products"] {
        assert_eq!(env(&ns, workload, "DATABASE_URL")["value"], "postgresql://shop:$(PGPASSWORD)@db:5432/shop");
        assert_eq!(env(&ns, workload, "PGPASSWORD")["valueFrom"]["secretKeyRef"]["name"], "db-app");
    }
    let image = &ns.get("deployment/mailer")["spec"]["template"]["spec"]["containers"][0]["image"];
    assert_eq!(image, "registry.example.com/shop:1.4.2");
    assert_eq!(ns.names("cronjob", ""), ["db-backup", "nightly-report"]);
    assert_eq!(ns.get("hpa/api-autoscaler")["spec"]["maxReplicas"], 6);
    let scaled = read("examples/postgresql").replace("template: postgresql\n", "template: postgresql\n  replicas: 2\n");
    ns.rejects(&scaled, "spec.replicas", "does not replicate");
}
