//! Runs a file of `examples/` in a namespace of a test's own.

use serde_json::{Value, json};
use stackgate_harness::{Cluster, eventually, unique};

/// Applies an example under a new name for its namespace and Stack, and waits until its Components are Ready.
pub fn start(cluster: &Cluster, prefix: &str, example: &str) -> Cluster {
    let ns = cluster.within(&unique(prefix));
    let mut objects: Vec<Value> = serde_saphyr::from_multiple(example).unwrap();
    for object in &mut objects {
        match object["kind"].as_str() {
            Some("Namespace" | "Stack") => object["metadata"]["name"] = json!(ns.name()),
            Some("Component") => object["metadata"]["namespace"] = json!(ns.name()),
            _ => {}
        }
    }
    // Server-side, because another test may be creating the same Templates.
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
    ns.apply(&list.to_string(), &["--server-side"]).succeeded();
    for name in ns.names("components", "") {
        ns.wait_ready(&format!("component/{name}"));
    }
    ns
}

/// Deletes the Components, whose servers would slow down later tests, and waits until no pod of any kind is left.
pub fn stop(ns: &Cluster) {
    ns.kubectl(&["delete", "components", "--all", "--timeout=2m"]);
    eventually("no pods", || ns.names("pods", ""), Vec::is_empty);
}
