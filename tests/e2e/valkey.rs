//! `examples/valkey.yaml`: the pods of a StatefulSet find each other by name.

use serde_json::json;
use stackgate_harness::{Cluster, eventually};

use crate::examples::{start, stop};
use crate::installation::shared;

fn valkey(ns: &Cluster, ordinal: usize, command: &str) -> String {
    let script = format!("valkey-cli {command}");
    ns.kubectl(&["exec", &format!("cache-{ordinal}"), "--", "sh", "-c", &script])
}

fn wait_replicated(ns: &Cluster, pods: usize, key: &str, value: &str) {
    for ordinal in 0..pods {
        let read = || valkey(ns, ordinal, &format!("get {key}"));
        eventually(&format!("{key} on cache-{ordinal}"), read, |found| found.trim_end() == value);
    }
}

#[test]
fn three_pods_find_each_other_and_replicate_also_after_a_new_version_and_scaling() {
    let cluster = shared();
    let ns = start(&cluster, "valkey", include_str!("../../examples/valkey.yaml"));
    assert_eq!(valkey(&ns, 2, "-h cache-0.cache-peers set first 1"), "OK\n");
    wait_replicated(&ns, 3, "first", "1");
    let replication = valkey(&ns, 0, "info replication");
    for replica in ["ip=cache-1.cache-peers", "ip=cache-2.cache-peers"] {
        assert!(replication.contains(replica), "{replication}");
    }

    // The primary comes back with its data, at a new address.
    ns.patch("component/cache", &json!({"spec": {"version": "8.1.3"}}));
    ns.wait_ready("component/cache");
    for pod in ns.list("pods", "") {
        assert_eq!(pod["spec"]["containers"][0]["image"], "valkey/valkey:8.1.3");
    }
    assert_eq!(valkey(&ns, 0, "set second 2"), "OK\n");
    wait_replicated(&ns, 3, "second", "2");

    ns.kubectl(&["scale", "component/cache", "--replicas=4"]);
    ns.wait_ready("component/cache");
    wait_replicated(&ns, 4, "first", "1");

    stop(&ns);
    assert_eq!(ns.names("pvc", ""), ["data-cache-0", "data-cache-1", "data-cache-2", "data-cache-3"]);
}
