//! A running application becomes a Component while its clients go on.

use std::fs;

use serde_json::{Value, json};
use stackgate_harness::{Cluster, Output, Tool, eventually, unique};

use crate::apps::{apply, busybox, exec, fetch, pod, serve, start, template, url, web};
use crate::installation::shared;

/// The pod goes on serving until the node has stopped sending it requests, as any pod must for a rollout without a gap.
fn container(name: &str) -> Value {
    json!({
        "name": name,
        "image": busybox(),
        "command": ["sh", "-c", serve("/data")],
        "readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1},
        "lifecycle": {"preStop": {"exec": {"command": ["sleep", "5"]}}},
    })
}

/// Installs a Deployment, a Service and a claim with Helm.
fn install_chart(ns: &Cluster) {
    let volume = unique("shared");
    let size = json!({"storage": "10Mi"});
    ns.create(&json!({
        "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": volume},
        "spec": {
            "capacity": size, "accessModes": ["ReadWriteMany"], "storageClassName": "",
            "hostPath": {"path": format!("/var/lib/stackgate/{volume}"), "type": "DirectoryOrCreate"},
        },
    }));
    let labels = json!({"app": "legacy"});
    let mut container = container("legacy");
    container["volumeMounts"] = json!([{"name": "files", "mountPath": "/data"}]);
    let pod = json!({"containers": [container], "volumes": [{"name": "files", "persistentVolumeClaim": {"claimName": "files"}}]});
    let objects = [
        json!({
            "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "files"},
            "spec": {"accessModes": ["ReadWriteMany"], "storageClassName": "", "volumeName": volume, "resources": {"requests": size}},
        }),
        json!({
            "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "site"},
            "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}},
        }),
        json!({
            "apiVersion": "v1", "kind": "Service", "metadata": {"name": "site"},
            "spec": {"selector": labels, "ports": [{"name": "http", "port": 80, "targetPort": 8080}]},
        }),
    ];
    let chart = ns.sandbox().path().join(unique("chart"));
    fs::create_dir_all(chart.join("templates")).unwrap();
    fs::write(chart.join("Chart.yaml"), "{apiVersion: v2, name: site, version: 1.0.0}").unwrap();
    for (index, object) in objects.iter().enumerate() {
        fs::write(chart.join(format!("templates/{index}.yaml")), serde_saphyr::to_string(object).unwrap()).unwrap();
    }
    Output::of(ns.command(Tool::Helm.path()).args(["install", "site", "-n", ns.name()]).arg(&chart), "").succeeded();
    ns.wait_until("deployment/site", |now| now["status"]["availableReplicas"] == 1);
}

#[test]
fn a_helm_release_becomes_a_component_with_no_failed_request_and_keeps_its_data() {
    let cluster = shared();
    let ns = cluster.namespace("adopt");
    install_chart(&ns);
    ns.kubectl(&["exec", "deployment/site", "--", "sh", "-c", "echo kept > /data/file"]);
    start(&ns, "client", &web(&cluster));
    let file = format!("{}/file", url(&ns, "site"));
    fetch(&ns, "client", &file);
    let calls = format!("while true; do timeout 3 wget -qO- {file} || echo failed; sleep 0.05; done");
    exec(&ns, "client", &format!("touch /answers; ({calls}) >> /answers 2>/dev/null < /dev/null &"));
    let answers = || exec(&ns, "client", "cat /answers");
    let more_calls = || {
        let before = answers().lines().count();
        eventually("further calls", answers, |now| now.lines().count() >= before + 10)
    };
    more_calls();

    let storage = json!([{"name": "data", "size": "10Mi", "mountPath": "/data", "accessModes": ["ReadWriteMany"]}]);
    let site = template(
        &cluster,
        "site",
        "",
        &json!({"storage": storage, "runtime": {"pod": {"containers": [container("main")]}}}),
    );
    apply(
        &ns,
        "Component",
        "site",
        &json!({"template": site, "adopt": true, "storage": {"data": {"claimName": "files"}}}),
    );
    ns.wait_ready("component/site");
    ns.kubectl(&["delete", "secret", "-l", "owner=helm,name=site"]);
    eventually("the old pod to go", || ns.names("pods", "app=legacy"), |pods| pods.len() == 1);

    let answers = more_calls();
    assert!(answers.lines().all(|line| line == "kept"), "{answers}");
    assert_eq!(pod(&ns, "site")["spec"]["containers"][0]["name"], "main");
    assert_eq!(ns.names("replicasets", "app=legacy").len(), 2);
    let releases = Output::of(ns.command(Tool::Helm.path()).args(["list", "-q", "-n", ns.name()]), "").succeeded();
    assert_eq!(releases.stdout, "");
}
