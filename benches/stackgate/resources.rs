//! What other people's objects cost when their kinds are in use as resources, and that nothing is written at rest.

use std::{thread::sleep, time::Duration};

use serde_json::{Value, json};
use stackgate_harness::{Cluster, Setup};

use crate::{
    figures::{Samples, absolute, mebibytes},
    load::{post, send_all},
};

const KINDS: usize = 20;
const UNRELATED: usize = 10_000;
const COMPONENTS: usize = 10;
const GROUP: &str = "bench.example.com";
const AT_REST: Duration = Duration::from_secs(10);

fn crd(number: usize) -> Value {
    let fields = json!({"size": {"type": "integer", "default": 1}, "note": {"type": "string"}});
    let schema = json!({"type": "object", "properties": {"spec": {"type": "object", "properties": fields}}});
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}});
    let names = json!({"kind": format!("Thing{number}"), "plural": format!("things{number}")});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("things{number}.{GROUP}")},
        "spec": {"group": GROUP, "scope": "Namespaced", "names": names, "versions": [version]},
    })
}

fn thing(number: usize) -> Value {
    json!({"apiVersion": format!("{GROUP}/v1"), "kind": format!("Thing{number}"), "spec": {"note": "x".repeat(1000)}})
}

fn run_components(cluster: &Cluster) {
    for number in 0..KINDS {
        cluster.install(&crd(number).to_string());
    }
    cluster.create(&json!({
        "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole",
        "metadata": {"name": "things", "labels": {"stackgate.dev/aggregate-to-controller": "true"}},
        "rules": [{"apiGroups": [GROUP], "resources": ["*"], "verbs": ["*"]}],
    }));
    let resource = |number| json!({"name": format!("thing-{number}"), "retain": false, "object": thing(number)});
    let mut resources: Vec<Value> = (0..KINDS).map(resource).collect();
    // The server rewrites both of these quantities.
    let limits = json!({"limits": [{"type": "Container", "default": {"cpu": "1000m", "memory": "1.5Gi"}}]});
    resources.push(json!({"name": "limits", "object": {"apiVersion": "v1", "kind": "LimitRange", "spec": limits}}));
    cluster.create(&json!({
        "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole",
        "metadata": {"name": "limits", "labels": {"stackgate.dev/aggregate-to-controller": "true"}},
        "rules": [{"apiGroups": [""], "resources": ["limitranges"], "verbs": ["*"]}],
    }));
    let ours = |kind: &str, name: &str, spec: Value| json!({"apiVersion": "stackgate.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec});
    cluster.create(&ours("Template", "things", json!({"resources": resources})));
    for number in 0..COMPONENTS {
        cluster.create(&ours("Component", &format!("app-{number}"), json!({"template": "things"})));
        cluster.wait_ready(&format!("component/app-{number}"));
    }
}

pub fn run(rounds: usize) {
    // The controller manager aggregates the ClusterRole, and the audit log counts the writes.
    let cluster = Setup::new(env!("CARGO_BIN_EXE_stackgate")).start();
    run_components(&cluster);
    let mut writes = 0;
    let mut peak_after_restart = || {
        let mut peaks = Samples::default();
        for _ in 0..rounds {
            cluster.stackgate.stop();
            let audit = cluster.audit_from_now();
            cluster.stackgate.start();
            sleep(AT_REST);
            writes += audit.writes_in("default").len();
            peaks.push(mebibytes(cluster.stackgate.peak_memory()));
        }
        peaks
    };
    let alone = peak_after_restart().median();
    let create = |number: usize| {
        let mut object = thing(number % KINDS);
        object["metadata"] = json!({"name": format!("unrelated-{number}")});
        vec![post(&format!("/apis/{GROUP}/v1/namespaces/default/things{}", number % KINDS), &object)]
    };
    send_all(&cluster.client(), (0..UNRELATED).map(create));
    let among_others = peak_after_restart();
    absolute(
        "peak memory added by 10,000 unrelated objects of 20 kinds in use",
        "MiB",
        &among_others.map(|peak| peak - alone),
        10.0,
    );
    absolute("writes at rest and on a restart, with 210 resources", "writes", &Samples::one(writes as f64), 0.0);
}
