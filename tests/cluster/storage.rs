//! Volumes: growth, what may not change, one writer, and `hostPath`.

use serde_json::{Value, json};
use stackgate_harness::{Cluster, ClusterOnly, PodStep, eventually, unique};

use crate::{
    fixtures::{Web, revisions},
    shared,
};

const CLAIM: &str = "{storage: [{name: data, size: 1Gi, mountPath: /data}]}";
const HOST_PATH: &str = "{storage: [{name: data, size: 1Gi, mountPath: /data, hostPath: true}]}";

fn size(claim: &Value) -> &Value {
    &claim["spec"]["resources"]["requests"]["storage"]
}

fn bound(ns: &Cluster, claim: &str) -> Value {
    ns.wait_until(claim, |claim| claim["status"]["phase"] == "Bound")
}

#[test]
fn a_claim_grows_without_a_restart_and_never_shrinks() {
    let ns = shared().namespace("grow");
    let web = Web::applied(&ns, CLAIM);
    web.run(&ns, "db", "{}");
    let pod = &ns.get("deployment/db")["spec"]["template"]["spec"];
    assert_eq!(pod["containers"][0]["volumeMounts"][1], json!({"name": "data", "mountPath": "/data"}));
    assert_eq!(pod["volumes"][1]["persistentVolumeClaim"]["claimName"], "db-data");

    web.run(&ns, "db", "{storage: {data: {size: 2Gi}}}");
    ns.wait_until("pvc/db-data", |claim| claim["status"]["capacity"]["storage"] == "2Gi");
    assert!(ns.accepts(&web.component("db", "{storage: {data: {size: 2048Mi}}}")).is_empty());
    for smaller in ["{storage: {data: {size: 1500Mi}}}", "{}"] {
        ns.rejects_in_cluster(
            ClusterOnly::LiveObject,
            &web.component("db", smaller),
            "spec.storage.data.size",
            "has 2Gi and cannot shrink",
        );
    }
    assert_eq!(revisions(&ns, "db"), 1);
}

#[test]
fn a_claim_keeps_its_class_and_grows_only_if_that_allows() {
    let ns = shared().namespace("class");
    let web = Web::applied(
        &ns,
        "{variables: {class: {default: fixed}}, storage: [{name: data, size: 1Gi, storageClassName: '{{ .Variables.class }}'}]}",
    );
    web.run(&ns, "db", "{}");
    assert_eq!(ns.get("pvc/db-data")["spec"]["storageClassName"], "fixed");
    let grown = web.component("db", "{storage: {data: {size: 2Gi}}}");
    ns.rejects_in_cluster(
        ClusterOnly::LiveObject,
        &grown,
        "spec.storage.data.size",
        r#"StorageClass "fixed" does not allow volume expansion; keep 1Gi"#,
    );
    let moved = web.component("db", "{variables: {class: standard}}");
    ns.rejects_in_cluster(
        ClusterOnly::LiveObject,
        &moved,
        "spec.storage.data",
        r#"cannot change its class to "standard""#,
    );

    let warnings = ns.accepts(&web.component("typo", "{variables: {class: standrad}}"));
    assert_eq!(warnings, [r#"spec.storage.data: StorageClass "standrad" does not exist yet [class-missing]"#]);
    ns.wait_for("pvc/typo-data");
    let mended = web.component("typo", "{variables: {class: standard}}");
    ns.rejects_in_cluster(
        ClusterOnly::LiveObject,
        &mended,
        "spec.storage.data",
        "not bound yet, delete the Component and then the claim",
    );
}

#[test]
fn a_claim_that_was_grown_by_hand_is_left_alone_while_the_image_rolls() {
    let ns = shared().namespace("by-hand");
    let web = Web::applied(&ns, CLAIM);
    web.run(&ns, "db", "{storage: {data: {size: 2Gi}}}");
    ns.patch("pvc/db-data", &json!({"spec": {"resources": {"requests": {"storage": "5Gi"}}}}));
    ns.wait_until("pvc/db-data", |claim| claim["status"]["capacity"]["storage"] == "5Gi");

    let audit = shared().audit_from_now();
    web.run(&ns, "db", "{version: '1.28', storage: {data: {size: 2Gi}}}");
    assert_eq!(ns.get("deployment/db")["spec"]["template"]["spec"]["containers"][0]["image"], "nginx:1.28");
    assert_eq!(size(&ns.get("pvc/db-data")), "5Gi");
    assert!(audit.writes_in(&ns).iter().all(|write| write.resource != "persistentvolumeclaims"));
}

#[test]
fn a_single_node_volume_has_one_writer_and_a_shared_one_many() {
    let ns = shared().namespace("writers");
    let web = Web::applied(&ns, CLAIM);
    ns.rejects(&web.component("db", "{replicas: 2}"), "spec.replicas", "two writers would corrupt it");
    let rolling = web.template("{runtime: {strategy: {type: RollingUpdate}}}");
    ns.rejects(&rolling, "spec.runtime.strategy", "would put two writers on the single-node volume");

    web.run(&ns, "db", "{}");
    web.run(&ns, "db", "{version: '1.28'}");
    let steps: Vec<_> = shared().kubelet.history(&ns).iter().map(|event| event.step).collect();
    assert_eq!(steps, [PodStep::Started, PodStep::Terminating, PodStep::Ended, PodStep::Started]);
    ns.patch("deployment/db/scale", &json!({"spec": {"replicas": 3}}));
    ns.wait_until("deployment/db", |deployment| deployment["spec"]["replicas"] == 1);

    let many = Web::applied(&ns, "{storage: [{name: data, size: 1Gi, accessModes: [ReadWriteMany]}]}");
    many.run(&ns, "files", "{replicas: 2}");
    assert_eq!(ns.get("deployment/files")["spec"]["strategy"]["type"], "RollingUpdate");
}

#[test]
fn storage_can_be_added_to_a_running_component_and_removed_again() {
    let ns = shared().namespace("add");
    let web = Web::applied(&ns, "{}");
    web.run(&ns, "db", "{}");
    ns.patch("deployment/db/scale", &json!({"spec": {"replicas": 2}}));
    ns.wait_until("component/db", |component| component["status"]["replicas"] == 2);
    assert!(ns.get("deployment/db")["spec"]["strategy"]["rollingUpdate"].is_object());

    let both = "{storage: [{name: data, size: 1Gi}, {name: scratch, size: 1Gi, retain: false}]}";
    let warnings = [format!("will run fewer pods: {ns}/db (2 to 1)"), format!("will restart: {ns}/db")];
    assert_eq!(ns.accepts(&web.template(both)), warnings.map(|warning| format!("1 Component {warning}")));
    let deployment = ns.wait_until("deployment/db", |d| d["spec"]["template"]["spec"]["volumes"][2].is_object());
    assert_eq!(deployment["spec"]["strategy"], json!({"type": "Recreate"}));
    assert_eq!(deployment["spec"]["replicas"], 1);
    ns.wait_until("component/db", |component| component["status"]["templateGeneration"] == 2);
    ns.wait_ready("component/db");

    let warnings = ns.accepts(&web.template("{}")).join("\n");
    assert!(warnings.contains(r#""db-scratch" will be deleted, as it has `retain: false`"#), "{warnings}");
    assert!(warnings.contains(r#""db-data" will no longer be mounted, and stays"#), "{warnings}");
    ns.wait_gone("pvc/db-scratch");
    assert!(ns.get("pvc/db-data")["metadata"]["deletionTimestamp"].is_null());
    assert_eq!(ns.get("deployment/db")["spec"]["strategy"]["type"], "RollingUpdate");
}

#[test]
fn component_c_in_a_b_and_b_c_in_a_get_two_volumes_and_two_directories() {
    let a = shared().namespace("a");
    let a_b = a.within(&format!("{a}-b"));
    a.create(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": a_b.name()}}));
    let web = Web::applied(&a, HOST_PATH);
    for (ns, name) in [(&a_b, "c"), (&a, "b-c")] {
        web.run(ns, name, "{}");
        let volume = format!("stackgate.{ns}.{name}.data");
        assert_eq!(bound(ns, &format!("pvc/{name}-data"))["spec"]["volumeName"], volume);
        let spec = &ns.get(&format!("pv/{volume}"))["spec"];
        assert_eq!(spec["hostPath"]["path"], format!("/var/lib/stackgate/{ns}/{name}/data"));
        assert_eq!(spec["persistentVolumeReclaimPolicy"], "Retain");
    }
    let grown = web.component("b-c", "{storage: {data: {size: 2Gi}}}");
    a.rejects_in_cluster(ClusterOnly::LiveObject, &grown, "spec.storage.data.size", "a hostPath is fixed in size");
    a.rejects_in_cluster(
        ClusterOnly::Impact,
        &web.template(CLAIM),
        "spec.storage",
        "is a hostPath and cannot change that",
    );
    let erased = web.template("{storage: [{name: data, size: 1Gi, hostPath: true, retain: false}]}");
    a.rejects(&erased, "spec.storage[0].retain", "never erases a hostPath");
}

#[test]
fn a_host_path_is_pinned_once_to_the_node_where_its_pod_first_ran() {
    let ns = shared().namespace("pin");
    // The name sorts after the first node's, so that other tests' pods stay there.
    let (node, hostname) = (unique("other"), unique("host"));
    shared().kubelet.add_node(&node, &[("disk", &node)]);
    ns.patch(&format!("node/{node}"), &json!({"metadata": {"labels": {"kubernetes.io/hostname": hostname}}}));
    let web = Web::new(HOST_PATH);
    ns.accepts(&web.template(&format!("{{runtime: {{pod: {{nodeSelector: {{disk: {node}}}}}}}}}")));
    web.run(&ns, "db", "{}");
    let volume = format!("pv/stackgate.{ns}.db.data");
    let pinned = ns.wait_until(&volume, |volume| volume["spec"]["nodeAffinity"].is_object());
    let term = &pinned["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"][0]["matchExpressions"];
    assert_eq!(*term, json!([{"key": "kubernetes.io/hostname", "operator": "In", "values": [hostname]}]));

    ns.accepts(&web.template("{}"));
    let started = || shared().kubelet.order(&ns, PodStep::Started).len();
    eventually("a second pod", started, |started| *started == 2);
    assert_eq!(ns.list("pod", "")[0]["spec"]["nodeName"], node);
    assert_eq!(ns.get(&volume)["spec"]["nodeAffinity"], pinned["spec"]["nodeAffinity"]);
}

#[test]
fn a_released_host_path_binds_to_its_claim_again_and_to_no_other() {
    let ns = shared().namespace("rebind");
    let web = Web::applied(&ns, HOST_PATH);
    web.run(&ns, "db", "{}");
    let name = format!("stackgate.{ns}.db.data");
    let volume = format!("pv/{name}");
    let first = ns.get(&volume);
    ns.delete("component/db");
    ns.wait_gone("component/db");
    ns.delete("pvc/db-data");
    ns.wait_until(&volume, |volume| volume["status"]["phase"] == "Released");

    let spec = json!({
        "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}},
        "storageClassName": "", "volumeName": name,
    });
    ns.create(
        &json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "other"}, "spec": spec}),
    );
    web.run(&ns, "db", "{}");
    let (claim, again) = (bound(&ns, "pvc/db-data"), ns.get(&volume));
    assert_eq!(again["metadata"]["uid"], first["metadata"]["uid"]);
    assert_eq!(again["spec"]["claimRef"]["uid"], claim["metadata"]["uid"]);
    assert_eq!(ns.get("pvc/other")["status"]["phase"], "Pending");
}
