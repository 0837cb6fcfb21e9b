//! Nothing is deleted by a refusal, for a label that was copied, or with an owner that someone else has added.

use serde_json::{Value, json};
use stackgate_harness::{Cluster, PodStep, eventually, unique};

use crate::{
    fixtures::{Web, merged, object},
    setup, shared,
};

const DATABASE: &str = "
keys: [{name: admin, key: password, env: PASSWORD}]
storage: [{name: data, size: 1Gi, mountPath: /data}]";

fn uid(ns: &Cluster, object: &str) -> Value {
    let metadata = &ns.get(object)["metadata"];
    assert_eq!(metadata["deletionTimestamp"], Value::Null, "{object} is being deleted");
    metadata["uid"].clone()
}

fn owner_reference(owner: &Value, controller: bool) -> Value {
    let metadata = &owner["metadata"];
    json!([{
        "apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": metadata["name"], "uid": metadata["uid"],
        "controller": controller,
    }])
}

#[test]
fn apply_with_force_deletes_nothing_that_is_refused() {
    let name = unique("force");
    let ns = shared().within(&name);
    let stack = |spec: &str| merged(object("Stack", &name, "{deletionPolicy: Delete}"), spec).to_string();
    ns.accepts(&stack("{}"));
    ns.wait_for(&format!("namespace/{name}"));
    let web = Web::applied(&ns, &format!("{DATABASE}\nvariables: {{region: {{default: eu, immutable: true}}}}"));
    web.run(&ns, "db", "{}");
    let objects =
        [format!("stack/{name}"), format!("template/{}", web.name), "component/db".into(), "pvc/db-data".into()];
    let before = objects.each_ref().map(|object| uid(&ns, object));

    let edits = [
        (web.component("db", "{variables: {workers: 400, memory: 2Gx}}"), "spec.variables.workers", "at most 64"),
        (web.component("db", "{variables: {region: us}}"), "spec.variables.region", r#"keep "eu""#),
        (web.template("{runtime: {port: 0}}"), "spec.runtime.port", "is not a port"),
        (stack("spec: {namespaceLabels: {team: 'a b'}}"), "spec.namespaceLabels.team", "not a valid label value"),
        // The CRD's schema would refuse these with a 422.
        (stack("spec: {deletionPolicy: Delte}"), "spec.deletionPolicy", "expected `Retain` or `Delete`"),
        (web.component("db", "{replicas: two}"), "spec.replicas", "invalid type"),
    ];
    for (edit, path, message) in edits {
        let denial = ns.apply(&edit, &["--force"]).denied(path, message);
        assert!(!denial.contains("is immutable") && !denial.contains("immutable field"), "Flux would delete: {denial}");
        assert_eq!(objects.each_ref().map(|object| uid(&ns, object)), before, "{edit}");
    }
}

#[test]
fn what_other_controllers_make_with_our_labels_stays_and_a_certificate_that_fails_is_reported() {
    let cluster = setup().crd("cert-manager-certificates").start();
    let ns = cluster.namespace("copied");
    let web =
        Web::applied(&ns, "runtime: {expose: [Ingress], ingressAnnotations: {cert-manager.io/cluster-issuer: ca}}");
    let spec = "ingress: {host: a.example.com, tlsSecretName: web-tls}";
    web.run(&ns, "web", spec);
    let ingress = ns.get("ingress/web");
    let labels = &ingress["metadata"]["labels"];
    ns.create(&json!({
        "apiVersion": "cert-manager.io/v1", "kind": "Certificate",
        "metadata": {"name": "web-tls", "labels": labels, "ownerReferences": owner_reference(&ingress, true)},
        "spec": {"secretName": "web-tls", "dnsNames": ["a.example.com"], "issuerRef": {"name": "ca"}},
    }));
    let config = ns.get("configmap/web-env")["metadata"].take();
    let metadata = json!({"name": "web-env-backup", "labels": config["labels"], "annotations": config["annotations"]});
    ns.create(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}));
    let metadata = json!({"name": "web-preview", "labels": labels});
    ns.create(&json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"ports": [{"port": 1}]}}));
    let theirs = ["certificate/web-tls", "configmap/web-env-backup", "service/web-preview"];
    let before = theirs.map(|object| ns.get(object));

    // After a restart Stackgate has seen all three, and the ConfigMaps that it prunes show that pruning has run.
    cluster.stackgate.restart();
    ns.accepts(&web.template("{config: null}"));
    ns.wait_gone("configmap/web-config");
    ns.wait_ready("component/web");
    assert_eq!(theirs.map(|object| ns.get(object)), before);
    ns.delete("component/web");
    ns.wait_gone("component/web");
    assert_eq!([ns.get(theirs[1]), ns.get(theirs[2])], before[1..]);

    web.run(&ns, "api", "ingress: {host: b.example.com, issuerRef: {name: absent}}");
    let report = |status: &str| {
        let ready = json!({
            "type": "Ready", "status": status, "reason": "DoesNotExist", "message": "no such issuer",
            "lastTransitionTime": "2026-01-01T00:00:00Z",
        });
        ns.patch("certificate/api-tls/status", &json!({"status": {"conditions": [ready]}}));
    };
    report("False");
    assert!(ns.wait_condition("component/api", "Ready", false, "CertificateNotReady").contains("no such issuer"));
    report("True");
    ns.wait_ready("component/api");
}

#[test]
fn retained_data_does_not_go_with_an_owner_that_another_controller_has_added() {
    let ns = shared().namespace("owned");
    Web::applied(&ns, DATABASE).run(&ns, "db", "{}");
    let retained = ["secret/db-admin", "pvc/db-data"];
    let before = retained.map(|object| uid(&ns, object));
    let deployment = ns.get("deployment/db");
    for (object, controller) in retained.into_iter().zip([false, true]) {
        ns.patch(object, &json!({"metadata": {"ownerReferences": owner_reference(&deployment, controller)}}));
    }
    ns.delete("component/db");
    ns.wait_gone("component/db");
    assert_eq!(retained.map(|object| uid(&ns, object)), before);
    assert_eq!(retained.map(|object| ns.get(object)["metadata"]["ownerReferences"].take()), [Value::Null, Value::Null]);
}

#[test]
fn the_copy_of_a_key_follows_a_rotation_while_its_component_is_invalid_skipped_or_gone() {
    let ns = shared().namespace("rotated");
    let web = Web::applied(&ns, &DATABASE.replace("mountPath: /data", "mountPath: /data, hostPath: true"));
    web.run(&ns, "db", "{}");
    let rotate = |password: &str| {
        let rotated = ns.patch("secret/db-admin", &json!({"stringData": {"password": password}}));
        let copy = format!("secret/key.{ns}.db.admin");
        ns.within("stackgate-system").wait_until(&copy, |copy| copy["data"] == rotated["data"]);
    };
    let invalid = web.object("db", "{variables: {typo: 1}}");
    ns.accepts(&merged(invalid, "metadata: {annotations: {stackgate.dev/admission: warn}}").to_string());
    ns.wait_condition("component/db", "Stalled", true, "Invalid");
    rotate("while invalid");
    ns.kubectl(&["annotate", "component/db", "stackgate.dev/skip=true"]);
    ns.wait_condition("component/db", "Skipped", true, "Skipped");
    rotate("while skipped");
    ns.delete("component/db");
    ns.wait_gone("component/db");
    rotate("while gone");

    let password = ns.get("secret/db-admin")["data"].take();
    let namespace = format!("namespace/{ns}");
    ns.delete(&namespace);
    ns.wait_gone(&namespace);
    ns.kubectl(&["create", "namespace", ns.name()]);
    web.run(&ns, "db", "{}");
    assert_eq!(ns.get("secret/db-admin")["data"], password);
}

#[test]
fn a_deleted_deployment_comes_back_only_once_its_volume_has_no_writer() {
    let ns = shared().namespace("writer");
    Web::applied(&ns, DATABASE).run(&ns, "db", "{}");
    let old = ns.names("pod", "").remove(0);
    shared().kubelet.hold_termination(&ns, &old);
    ns.delete("deployment/db");
    ns.wait_until("component/db", |now| now["status"].to_string().contains("only one writer"));
    assert!(!ns.exists("deployment/db"));
    shared().kubelet.release_termination(&ns, &old);
    eventually("a second pod", || shared().kubelet.order(&ns, PodStep::Started).len(), |started| *started == 2);
    ns.wait_ready("component/db");

    // The pods of an orphaned ReplicaSet are adopted, and need not go.
    let pods = ns.names("pod", "");
    ns.kubectl(&["delete", "deployment/db", "--cascade=orphan"]);
    ns.wait_until("deployment/db", |now| now["status"]["readyReplicas"] == 1);
    assert_eq!(ns.names("pod", ""), pods);
}

#[test]
fn a_lost_key_leaves_the_pod_running_and_backups_survive_a_stack_that_erases() {
    let ns = shared().namespace("backups");
    ns.accepts(&object("Stack", ns.name(), "{deletionPolicy: Delete}").to_string());
    Web::applied(&ns, DATABASE).run(&ns, "db", "{}");
    for (original, name) in [("secret/db-admin", "my-password"), ("pvc/db-data", "my-backup")] {
        let mut copy = merged(ns.get(original), "{metadata: {uid: null, resourceVersion: null}, status: null}");
        copy["metadata"]["name"] = name.into();
        ns.create(&copy);
    }
    let pods = ns.get("deployment/db")["spec"]["template"].take();
    ns.patch("secret/db-admin", &json!({"data": {"password": null}}));
    ns.wait_condition("component/db", "Stalled", true, "KeyLost");
    assert_eq!(ns.get("deployment/db")["spec"]["template"], pods);

    let backups = ["secret/my-password", "pvc/my-backup"];
    let before = backups.map(|object| uid(&ns, object));
    ns.delete(&format!("stack/{ns}"));
    ns.wait_gone(&format!("stack/{ns}"));
    assert!(!ns.exists("secret/db-admin") && !ns.exists("pvc/db-data"));
    assert_eq!(backups.map(|object| uid(&ns, object)), before);
}
