//! The played kubelet with the pods of Jobs, DaemonSets and StatefulSets.

use serde_json::{Value, json};
use stackgate_harness::{Cluster, PodStep, condition, eventually, unique};

use crate::PLANE;

fn pod_template(name: &str, spec: &Value) -> Value {
    json!({"metadata": {"labels": {"stackgate.dev/component": name}}, "spec": spec})
}

fn selector(name: &str) -> Value {
    json!({"matchLabels": {"stackgate.dev/component": name}})
}

/// Creates a Job with a native sidecar. `fields` are set on its container.
fn create_job(ns: &Cluster, name: &str, fields: &Value) {
    let mut container = json!({"name": "main", "image": "app"});
    container.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    let sidecar = json!({"name": "proxy", "image": "proxy", "restartPolicy": "Always"});
    let pod = json!({"restartPolicy": "Never", "initContainers": [sidecar], "containers": [container]});
    let spec = json!({"backoffLimit": 0, "podReplacementPolicy": "Failed", "template": pod_template(name, &pod)});
    ns.create(&json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec}));
}

fn pod_of(ns: &Cluster, job: &str) -> Value {
    let pods = eventually("the Job's pod", || ns.list("pods", &format!("job-name={job}")), |pods| pods.len() == 1);
    pods[0].clone()
}

fn main_state(pod: &Value) -> &Value {
    &pod["status"]["containerStatuses"][0]["state"]
}

fn wait_job(ns: &Cluster, name: &str, outcome: &str) {
    ns.wait_until(&format!("job/{name}"), |job| condition(job, outcome)["status"] == "True");
}

#[test]
fn a_job_completes_with_its_sidecar_unless_it_is_marked() {
    let ns = PLANE.namespace("jobs");
    create_job(&ns, "plain", &json!({}));
    wait_job(&ns, "plain", "Complete");
    let pod = pod_of(&ns, "plain");
    assert_eq!(pod["status"]["initContainerStatuses"][0]["state"]["terminated"]["exitCode"], 0);
    assert_eq!(PLANE.kubelet.order(&ns, PodStep::Started), ["plain"]);
    assert_eq!(PLANE.kubelet.order(&ns, PodStep::Ended), ["plain"]);

    for (name, fields) in [
        ("image", json!({"image": "app:fails"})),
        ("command", json!({"command": ["it-fails"]})),
        ("args", json!({"args": ["fails"]})),
        ("env", json!({"env": [{"name": "MODE", "value": "fails"}]})),
    ] {
        create_job(&ns, name, &fields);
        wait_job(&ns, name, "Failed");
        let pod = pod_of(&ns, name);
        assert_eq!(pod["status"]["phase"], "Failed");
        let end = &main_state(&pod)["terminated"];
        assert_eq!(json!([end["exitCode"], end["reason"], end["message"]]), json!([3, "Error", "it has failed"]));
    }

    create_job(&ns, "stuck", &json!({"image": "never-pulls"}));
    eventually(
        "a stuck pod",
        || pod_of(&ns, "stuck"),
        |pod| main_state(pod)["waiting"]["reason"] == "ImagePullBackOff",
    );
}

#[test]
fn a_job_that_keeps_running_ends_as_the_test_says_and_fails_if_its_pod_is_deleted() {
    let ns = PLANE.namespace("finish");
    for name in ["good", "bad", "evicted"] {
        create_job(&ns, name, &json!({"args": ["keeps-running"]}));
        ns.wait_until(&format!("job/{name}"), |job| job["status"]["ready"] == 1);
    }
    PLANE.kubelet.finish(&ns, "job-name=good", 0);
    wait_job(&ns, "good", "Complete");
    PLANE.kubelet.finish(&ns, "job-name=bad", 7);
    wait_job(&ns, "bad", "Failed");
    assert_eq!(main_state(&pod_of(&ns, "bad"))["terminated"]["exitCode"], 7);

    PLANE.kubelet.hold_termination(&ns, "");
    ns.delete(&format!("pod/{}", ns.names("pods", "job-name=evicted")[0]));
    ns.wait_until("job/evicted", |job| job["status"]["terminating"] == 1);
    PLANE.kubelet.release_termination(&ns, "");
    wait_job(&ns, "evicted", "Failed");
    eventually("the pod to go", || ns.names("pods", "job-name=evicted"), Vec::is_empty);

    PLANE.kubelet.finish(&ns, "", 0);
    PLANE.kubelet.keep_running(&ns, "");
    create_job(&ns, "later", &json!({"args": ["keeps-running"]}));
    ns.wait_until("job/later", |job| job["status"]["ready"] == 1);
}

#[test]
fn a_daemon_set_has_a_pod_on_each_node_and_one_on_a_node_that_is_down_does_not_end() {
    let ns = PLANE.namespace("agents");
    let pool = unique("pool");
    let nodes = [format!("{pool}-cordoned"), format!("{pool}-down")];
    for node in &nodes {
        PLANE.kubelet.add_node(node, &[("pool", &pool)]);
    }
    ns.patch(&format!("node/{}", nodes[0]), &json!({"spec": {"unschedulable": true}}));
    let pod = json!({"nodeSelector": {"pool": pool}, "containers": [{"name": "main", "image": "agent"}]});
    let spec = json!({"selector": selector("agent"), "template": pod_template("agent", &pod)});
    ns.create(&json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "agent"}, "spec": spec}));
    ns.wait_until("daemonset/agent", |set| set["status"]["numberReady"] == 2);
    let pod_on = |node: &str| {
        let pod = ns.list("pods", "").into_iter().find(|pod| pod["spec"]["nodeName"] == node).unwrap();
        format!("pod/{}", pod["metadata"]["name"].as_str().unwrap())
    };
    let reachable = pod_on(&nodes[0]);
    let stranded = pod_on(&nodes[1]);

    PLANE.kubelet.set_node_ready(&nodes[1], false);
    assert_eq!(condition(&ns.get(&format!("node/{}", nodes[1])), "Ready")["status"], "False");
    ns.wait_until(&stranded, |pod| condition(pod, "Ready")["status"] == "False");
    ns.delete(&stranded);
    ns.delete(&reachable);
    ns.wait_gone(&reachable);
    assert!(ns.exists(&stranded));

    PLANE.kubelet.set_node_ready(&nodes[1], true);
    ns.wait_gone(&stranded);
    ns.wait_until("daemonset/agent", |set| set["status"]["numberReady"] == 2);
}

#[test]
fn a_stateful_set_starts_in_order_rolls_in_reverse_and_has_claims_that_grow() {
    let ns = PLANE.namespace("stateful");
    let pod = |image: &str| pod_template("db", &json!({"containers": [{"name": "main", "image": image}]}));
    let size = |size: &str| json!({"requests": {"storage": size}});
    let claim =
        json!({"metadata": {"name": "data"}, "spec": {"accessModes": ["ReadWriteOnce"], "resources": size("1Gi")}});
    let spec =
        json!({"replicas": 2, "selector": selector("db"), "template": pod("db:1"), "volumeClaimTemplates": [claim]});
    ns.create(&json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "db"}, "spec": spec}));
    ns.wait_until("statefulset/db", |set| set["status"]["readyReplicas"] == 2);

    ns.patch("statefulset/db", &json!({"spec": {"template": pod("db:2")}}));
    let started = || -> Vec<String> {
        let history = PLANE.kubelet.history(&ns).into_iter();
        history.filter(|event| event.step == PodStep::Started).map(|event| event.pod).collect()
    };
    assert_eq!(eventually("four starts", started, |pods| pods.len() == 4), ["db-0", "db-1", "db-1", "db-0"]);

    ns.patch("pvc/data-db-1", &json!({"spec": {"resources": size("2Gi")}}));
    ns.wait_until("pvc/data-db-1", |claim| claim["status"]["capacity"]["storage"] == "2Gi");
}
