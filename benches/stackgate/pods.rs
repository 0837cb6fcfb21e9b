//! What other people's pods cost, and how soon a monitor follows one.

use std::time::Instant;

use serde_json::{Value, json};

use crate::{
    figures::{Samples, absolute, mebibytes, milliseconds},
    load::{post, send_all},
    setup,
};

const PODS: usize = 10_000;

fn pod(name: &str, app: &str) -> Value {
    let labels = json!({
        "app.kubernetes.io/name": app, "app.kubernetes.io/instance": format!("{app}-production"),
        "app.kubernetes.io/version": "1.27.0", "app.kubernetes.io/managed-by": "Helm", "pod-template-hash": "56964b7ddc",
    });
    let env: Vec<Value> =
        (0..20).map(|number| json!({"name": format!("SETTING_{number}"), "value": "some value"})).collect();
    let spec = json!({"schedulerName": "nobody", "containers": [{"name": "app", "image": "app:1", "env": env}]});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": labels}, "spec": spec})
}

pub fn run(rounds: usize) {
    let cluster = setup().start();
    cluster.create(&json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}}));
    let idle = cluster.stackgate.peak_memory();
    let unrelated =
        |number| pod(&format!("service-{}-56964b7ddc-{number:05}", number % 500), &format!("service-{}", number % 500));
    send_all(
        &cluster.client(),
        (0..PODS).map(|number| vec![post("/api/v1/namespaces/default/pods", &unrelated(number))]),
    );

    cluster.create(&pod("watched", "watched"));
    let spec = json!({"selector": {"app.kubernetes.io/name": "watched"}});
    cluster.create(&json!({"apiVersion": "stackgate.dev/v1alpha1", "kind": "WorkloadMonitor", "metadata": {"name": "watched"}, "spec": spec}));
    let (mut delays, mut grown) = (Samples::default(), Samples::default());
    for _ in 0..rounds {
        cluster.wait_until("workloadmonitor/watched", |now| now["status"]["observedReplicas"] == 1);
        for (status, operational) in [("True", true), ("False", false)] {
            let started = Instant::now();
            cluster
                .patch("pod/watched/status", &json!({"status": {"conditions": [{"type": "Ready", "status": status}]}}));
            cluster.wait_until("workloadmonitor/watched", |now| now["status"]["operational"] == operational);
            delays.push(milliseconds(started.elapsed()));
        }
        // The first process has seen the pods arrive, and the later ones list them.
        grown.push(mebibytes(cluster.stackgate.peak_memory().saturating_sub(idle)));
        cluster.stackgate.restart();
    }
    absolute("a monitor follows a pod, among 10,000", "ms", &delays, 1000.0);
    absolute("peak memory added by 10,000 unrelated pods", "MiB", &grown, 15.0);
}
