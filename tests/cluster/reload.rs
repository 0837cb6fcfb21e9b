//! Pods roll exactly once when what they read changes, and for nothing else.

use serde_json::{Value, json};
use stackgate_harness::Cluster;

use crate::{
    fixtures::{Web, revisions},
    private, shared,
};

const READER: &str = "
runtime:
  pod:
    volumes: [{name: rules, configMap: {name: rules}}]
    containers:
      - name: web
        image: nginx:1.27
        envFrom: [{configMapRef: {name: extras, optional: true}}]
        env: [{name: TOKEN, valueFrom: {secretKeyRef: {name: token, key: value}}}]";

fn create(ns: &Cluster, kind: &str, name: &str) {
    ns.create(&json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "data": {"value": "b25l"}}));
}

fn hash(deployment: &Value) -> &Value {
    &deployment["spec"]["template"]["metadata"]["annotations"]["stackgate.dev/reload-hash"]
}

/// How often the pods have rolled, once the controller has looked at the Component again.
fn rolls(ns: &Cluster) -> usize {
    ns.bump_generation("component/web");
    ns.wait_ready("component/web");
    revisions(ns, "web") - 1
}

#[track_caller]
fn rolls_once(ns: &Cluster, change: impl FnOnce()) {
    let (before, count) = (ns.get("deployment/web"), revisions(ns, "web") - 1);
    change();
    ns.wait_until("deployment/web", |now| hash(now) != hash(&before));
    assert_eq!(rolls(ns), count + 1);
}

#[test]
fn pods_roll_once_for_each_change_of_content_and_never_for_metadata() {
    let ns = shared().namespace("reload");
    let web = Web::applied(&ns, READER);
    create(&ns, "ConfigMap", "rules");
    ns.accepts(&web.component("web", "{}"));
    ns.wait_for("deployment/web");
    create(&ns, "Secret", "token");
    create(&ns, "Secret", "unrelated");
    for source in ["secret/token", "configmap/rules"] {
        ns.patch(source, &json!({"metadata": {"labels": {"a": "b"}, "annotations": {"a": "b"}}}));
    }
    assert_eq!(rolls(&ns), 0);

    rolls_once(&ns, || drop(ns.patch("secret/token", &json!({"stringData": {"value": "two"}}))));
    rolls_once(&ns, || drop(ns.patch("secret/token", &json!({"stringData": {"value": "one"}}))));
    rolls_once(&ns, || drop(ns.patch("configmap/rules", &json!({"binaryData": {"blob": "AAEC"}}))));
    rolls_once(&ns, || create(&ns, "ConfigMap", "extras"));
    rolls_once(&ns, || ns.delete("configmap/extras"));

    ns.delete("secret/token");
    assert_eq!(rolls(&ns), 5, "new pods could not start without it");
    create(&ns, "Secret", "token");
    ns.patch("secret/unrelated", &json!({"stringData": {"value": "two"}}));
    assert_eq!(rolls(&ns), 5);
    let reads = shared().audit().requests();
    assert!(!reads.iter().any(|read| read.namespace == ns.name() && read.name == "unrelated"));
}

#[test]
fn turning_reload_off_and_on_rolls_nothing_and_off_means_off() {
    let ns = shared().namespace("no-reload");
    create(&ns, "ConfigMap", "rules");
    create(&ns, "Secret", "token");
    let web = Web::applied(&ns, READER);
    web.run(&ns, "web", "{}");
    rolls_once(&ns, || drop(ns.patch("secret/token", &json!({"stringData": {"value": "two"}}))));

    assert!(ns.accepts(&web.template("{runtime: {reload: false}}")).is_empty());
    ns.wait_until("component/web", |component| component["status"]["templateGeneration"] == 2);
    ns.patch("secret/token", &json!({"stringData": {"value": "three"}}));
    assert_eq!(rolls(&ns), 1);
    assert!(ns.accepts(&web.template("{}")).is_empty());
    ns.wait_until("component/web", |component| component["status"]["templateGeneration"] == 3);
    assert_eq!(rolls(&ns), 1);
}

#[test]
fn a_restart_writes_nothing_and_changes_made_meanwhile_roll_pods_once() {
    let cluster = private();
    let ns = cluster.namespace("downtime");
    create(&ns, "ConfigMap", "rules");
    create(&ns, "Secret", "token");
    let web = Web::new(READER);
    let stateful = "{config: {secret: true}, keys: [{name: admin, env: ADMIN}], storage: [{name: data, size: 1Gi, hostPath: true}]}";
    ns.accepts(&web.template(stateful));
    web.run(&ns, "web", "{}");
    ns.wait_until(&format!("pv/stackgate.{ns}.web.data"), |volume| volume["spec"]["nodeAffinity"].is_object());

    cluster.stackgate.stop();
    ns.patch("secret/token", &json!({"metadata": {"labels": {"a": "b"}}}));
    let audit = cluster.audit_from_now();
    cluster.stackgate.start();
    assert_eq!(rolls(&ns), 0);
    let mut writes = audit.writes();
    writes.retain(|write| !["components", "events"].contains(&write.resource.as_str()));
    assert_eq!(writes, []);

    rolls_once(&ns, || {
        cluster.stackgate.stop();
        ns.patch("secret/token", &json!({"stringData": {"value": "two"}}));
        ns.patch("configmap/rules", &json!({"data": {"value": "two"}}));
        cluster.stackgate.start();
    });
}
