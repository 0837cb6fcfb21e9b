//! A staged rollout, seen by a client of the canary.

use serde_json::{Value, json};
use stackgate_harness::{Cluster, eventually};

use crate::apps::{busybox, exec, fetch, object, pod, serve, start, template, url};
use crate::installation::shared;

/// Writes a line for each request: what the server has answered, or that it has not.
fn client(cluster: &Cluster, url: &str) -> String {
    let request = format!("timeout 5 wget -qO- {url}/config.yaml || echo FAILED");
    let requests = format!("while true; do {request}; usleep 50000; done >>/www/answers");
    template(cluster, "client", &format!("mkdir /www; ({requests}) & {}", serve("/www")), &json!({}))
}

/// Waits until the client's last answer has this greeting, and returns all answers.
fn wait_for_answer(ns: &Cluster, greeting: &str) -> String {
    let answers = || exec(ns, "client", "cat /www/answers");
    eventually(greeting, answers, |answers| answers.lines().last().is_some_and(|line| line.contains(greeting)))
}

#[test]
fn a_client_of_the_canary_sees_no_failed_request_in_a_bad_rollout_or_the_good_one_after_it() {
    let cluster = shared();
    let ns = cluster.namespace("rollout");
    // An old pod serves on until the node has stopped sending requests to it. Its files are its own, as in an image.
    let script = "mkdir /www; cp /etc/web/config.yaml /www; trap 'sleep 3; exit' TERM; httpd -f -p 8080 -h /www & wait";
    let waves = json!([{"name": "canary", "selector": {"tier": "canary"}}]);
    let spec = json!({
        "config": {"mountPath": "/etc/web", "defaults": {"greeting": "first"}},
        "rollout": {"waves": waves, "onFailure": "Rollback"},
    });
    let web = template(&cluster, "web", script, &spec);
    let mut canary = object("Component", "canary", &json!({"template": web}));
    canary["metadata"]["labels"] = json!({"tier": "canary"});
    ns.accepts(&canary.to_string());
    ns.wait_ready("component/canary");
    start(&ns, "other", &web);
    let address = url(&ns, "canary");
    fetch(&ns, "other", &format!("{address}/config.yaml"));
    start(&ns, "client", &client(&cluster, &address));
    wait_for_answer(&ns, "first");

    let name = format!("template/{web}");
    let edit = |image: &str, greeting: &str, timeout: &str| -> Value {
        let config = json!({"defaults": {"greeting": greeting}});
        let spec =
            json!({"variables": {"image": {"default": image}}, "config": config, "rollout": {"timeout": timeout}});
        ns.patch(&name, &json!({"spec": spec}))
    };
    edit("localhost/absent:1", "second", "10s");
    let message = ns.wait_condition(&name, "Stalled", true, "RolledBack");
    assert!(message.contains(&format!("{ns}/canary")) && message.contains("Image"), "{message}");
    ns.wait_ready("component/canary");
    assert_eq!(ns.get("deployment/other")["metadata"]["generation"], 1);

    edit(&busybox(), "third", "10m");
    ns.wait_ready(&name);
    pod(&ns, "canary");
    let answers = wait_for_answer(&ns, "third");
    let failed = answers.lines().filter(|line| *line == "FAILED").count();
    assert_eq!(failed, 0, "of {} requests", answers.lines().count());
    println!("none of {} requests failed", answers.lines().count());
}
