//! A restored etcd, a garbage collector that has missed a deletion, and a hash key that is deleted or changed.

use rustix::process::Signal;
use serde_json::{Value, json};
use stackgate_harness::{Cluster, Environment, Fault, Requests, eventually};

use crate::{
    fixtures::Web,
    releases::source,
    serving_traffic::{start, wait_leading},
    setup,
};

const HASH_KEY: &str = "secret/stackgate-hash-key";
const READS_TOKEN: &str =
    "{runtime: {pod: {containers: [{name: web, image: nginx, envFrom: [{secretRef: {name: token}}]}]}}}";

/// Starts the Component `reader`, whose pods roll when the Secret `token` changes.
fn start_reader(ns: &Cluster) -> Web {
    ns.create(&source("Secret", "token", "{stringData: {token: first}}"));
    let web = Web::applied(ns, READS_TOKEN);
    create(ns, &web, "reader");
    web
}

/// Applies a Component, and waits for its Deployment and its status.
fn create(ns: &Cluster, web: &Web, name: &str) {
    ns.accepts(&web.component(name, "{}"));
    ns.wait_for(&format!("deployment/{name}"));
    ns.wait_until(&format!("component/{name}"), |component| component["status"]["observedGeneration"] == 1);
}

fn pod_template(ns: &Cluster) -> Value {
    ns.get("deployment/reader")["spec"]["template"].take()
}

fn change_token_and_see_pods_roll(ns: &Cluster, token: &str) {
    let before = pod_template(ns);
    ns.patch("secret/token", &json!({"stringData": {"token": token}}));
    ns.wait_until("deployment/reader", |deployment| deployment["spec"]["template"] != before);
}

/// Waits until the controllers have dealt with an edit of the Component that leaves its pods as they are.
fn reconcile(ns: &Cluster, name: &str, replicas: u32) {
    ns.patch(&format!("component/{name}"), &json!({"spec": {"replicas": replicas}}));
    ns.wait_until(&format!("deployment/{name}"), |deployment| deployment["spec"]["replicas"] == replicas);
    ns.wait_until(&format!("component/{name}"), |component| {
        component["status"]["observedGeneration"] == component["metadata"]["generation"]
    });
}

/// Raises etcd's revision by writes that do not concern Stackgate.
fn advance_revision(ns: &Cluster, writes: u32) {
    for count in 0..writes {
        ns.patch("serviceaccount/default", &json!({"metadata": {"annotations": {"count": count.to_string()}}}));
    }
}

fn wait_for_renewal(cluster: &Environment) {
    let system = cluster.within("stackgate-system");
    let before = system.get("lease/stackgate");
    system.wait_until("lease/stackgate", |lease| lease["spec"]["renewTime"] != before["spec"]["renewTime"]);
}

#[test]
fn after_a_restore_every_replica_reads_all_again_and_acts_on_no_edit_that_was_undone() {
    // Under so long a Lease the leader neither steps down nor learns anything from it.
    let cluster = setup().without_controllers().with_proxy().with_balancer().flag("--lease-duration=1h").start();
    wait_leading(&cluster.stackgate, true);
    let follower = cluster.stackgate.replica();
    start(&follower, &[]);
    let ns = cluster.namespace("restore");
    let web = start_reader(&ns);
    let database = Web::applied(&ns, "{storage: [{name: data, size: 1Gi, mountPath: /data}]}");
    create(&ns, &database, "db");
    let claim = ns.wait_for("pvc/db-data");
    let pods = pod_template(&ns);
    cluster.snapshot_etcd();

    advance_revision(&ns, 300);
    create(&ns, &web, "undone");
    change_token_and_see_pods_roll(&ns, "undone");
    // The leader is still trying to apply this edit to the claim when the API server goes.
    let refusal = cluster.proxy().inject(Requests::to("/persistentvolumeclaims/").method("PATCH"), Fault::Status(500));
    ns.accepts(&database.template("{storage: [{name: data, size: 1Gi, mountPath: /data, retain: false}]}"));
    refusal.wait_hits(1);
    cluster.stop_api_server();
    refusal.lift();
    let audit = cluster.audit_from_now();
    cluster.restore_etcd();
    cluster.stackgate.wait_until_called();

    let assert_restored = |new_component: &str, replicas: u32| {
        create(&ns, &web, new_component);
        reconcile(&ns, "reader", replicas);
        assert_eq!(pod_template(&ns), pods);
        assert_eq!(ns.get("pvc/db-data")["metadata"]["ownerReferences"], claim["metadata"]["ownerReferences"]);
        let mut writes = audit.writes_in(&ns);
        writes.retain(|write| write.resource == "persistentvolumeclaims" || write.name.starts_with("undone"));
        assert_eq!(writes, []);
    };
    assert_restored("first", 2);
    assert!(cluster.stackgate.stop().success());
    wait_leading(&follower, true);
    cluster.stackgate.wait_until_called();
    assert_restored("second", 3);
    change_token_and_see_pods_roll(&ns, "second");
}

#[test]
fn a_leader_that_was_frozen_during_a_restore_notices_it_though_the_revision_is_higher_than_before() {
    let cluster = setup().without_controllers().start();
    let ns = cluster.namespace("frozen");
    let web = start_reader(&ns);
    let pods = pod_template(&ns);
    cluster.snapshot_etcd();

    change_token_and_see_pods_roll(&ns, "undone");
    wait_for_renewal(&cluster);
    // The second renewal shows that the leader has had the answer to the first.
    wait_for_renewal(&cluster);
    cluster.stackgate.process().signal(Signal::STOP);
    cluster.restore_etcd();
    advance_revision(&ns, 300);
    cluster.stackgate.process().signal(Signal::CONT);

    eventually("a resync", || cluster.stackgate.logs(), |logs| logs.contains("reading everything again"));
    cluster.stackgate.wait_until_called();
    create(&ns, &web, "new");
    reconcile(&ns, "reader", 2);
    assert_eq!(pod_template(&ns), pods);
}

#[test]
fn the_leader_puts_back_a_hash_key_that_is_deleted_changed_or_emptied_and_no_pod_rolls() {
    let cluster = setup().without_controllers().start();
    let system = cluster.within("stackgate-system");
    let ns = cluster.namespace("key");
    start_reader(&ns);
    let pods = pod_template(&ns);
    let key = system.get(HASH_KEY)["data"].take();
    let wait_for_key = || system.wait_until(HASH_KEY, |secret| secret["data"] == key);

    system.delete(HASH_KEY);
    wait_for_key();
    for entry in [json!("b3RoZXI="), json!(""), Value::Null] {
        system.patch(HASH_KEY, &json!({"data": {"key": entry}}));
        wait_for_key();
    }

    // The process still knows the key when it comes to lead again.
    system.patch("lease/stackgate", &json!({"spec": {"holderIdentity": "rival", "leaseDurationSeconds": 3600}}));
    wait_leading(&cluster.stackgate, false);
    system.delete(HASH_KEY);
    system.patch("lease/stackgate", &json!({"spec": {"holderIdentity": null}}));
    wait_for_key();

    cluster.stackgate.restart();
    reconcile(&ns, "reader", 2);
    assert_eq!(pod_template(&ns), pods);
    assert_eq!(cluster.audit().forbidden(), []);
}

#[test]
fn a_new_process_waits_while_the_hash_key_is_empty_and_takes_the_one_that_is_restored() {
    let cluster = setup().without_controllers().install();
    let system = cluster.within("stackgate-system");
    system.create(&source("Secret", "stackgate-hash-key", "{stringData: {key: ''}}"));
    cluster.stackgate.start();
    eventually("the cause in the log", || cluster.stackgate.logs(), |logs| logs.contains("is missing or empty"));

    let restored = system.patch(HASH_KEY, &json!({"stringData": {"key": "from a backup"}}));
    start_reader(&cluster.namespace("key"));
    assert_eq!(system.get(HASH_KEY)["data"], restored["data"]);
}

/// When the garbage collector lists again, a Deployment that has been replaced looks to it like one that was updated. So
/// it never learns that the old one is gone, and leaves that one's ReplicaSet running.
#[test]
fn the_pods_of_a_deployment_that_the_garbage_collector_has_missed_are_stopped() {
    let cluster = setup().start();
    let ns = cluster.namespace("missed");
    let web = Web::applied(&ns, "{}");
    let old_uids = ["live", "frozen", "control"].map(|name| {
        web.run(&ns, name, "{}");
        ns.get(&format!("deployment/{name}"))["metadata"]["uid"].take()
    });
    let [old_live, old_frozen, _] = &old_uids;
    let freeze = |name: &str| {
        ns.kubectl(&["annotate", &format!("component/{name}"), "stackgate.dev/skip=true"]);
        ns.wait_condition(&format!("component/{name}"), "Skipped", true, "Skipped");
    };
    freeze("control");

    cluster.hidden_from_controllers(|| {
        ns.delete("deployment/control");
        for (name, old) in [("deployment/live", old_live), ("deployment/frozen", old_frozen)] {
            ns.delete(name);
            ns.wait_until(name, |deployment| deployment["metadata"]["uid"] != *old);
        }
        freeze("frozen");
    });
    let owners = |component: &str| -> Vec<Value> {
        let sets = ns.list("replicaset", &format!("stackgate.dev/component={component}"));
        sets.iter().map(|set| set["metadata"]["ownerReferences"][0]["uid"].clone()).collect()
    };
    // The Deployment that stays deleted shows when the garbage collector has caught up.
    eventually("the garbage collector", || owners("control"), Vec::is_empty);
    eventually(
        "a live Component's old pods to go",
        || owners("live"),
        |now| !now.is_empty() && !now.contains(old_live),
    );
    ns.wait_ready("component/live");

    assert!(owners("frozen").contains(old_frozen), "this version of Kubernetes no longer misses the Deployment");
    ns.delete("component/frozen");
    ns.wait_gone("component/frozen");
    assert_eq!(ns.names("pod", "stackgate.dev/component=frozen"), [""; 0]);
}
