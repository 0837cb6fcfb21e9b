//! Restarts, users, the audit log and ports.

use std::net::TcpListener;

use serde_json::{Value, json};
use stackgate_harness::{ApiRequest, ControlPlane, Port, eventually, eventually_ok};

use crate::{PLANE, config_map};

fn pod(name: &str) -> Value {
    let spec = json!({"containers": [{"name": "main", "image": "app"}]});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})
}

#[test]
fn data_and_the_kubelet_survive_a_restart_of_the_api_server() {
    let plane = ControlPlane::without_controllers();
    let ns = plane.namespace("restart");
    let before = ns.create(&config_map("kept"));

    plane.stop_api_server();
    assert!(ns.try_create(&config_map("lost")).is_err());
    plane.restart_api_server();

    assert_eq!(ns.get("configmap/kept"), before);
    eventually_ok("a pod to be admitted", || ns.try_create(&pod("later")));
    ns.wait_ready("pod/later");
}

#[test]
fn a_user_has_only_the_rights_that_are_granted() {
    let ns = PLANE.namespace("users");
    let alice = ns.as_user("alice");
    let refusal = alice.try_kubectl(&["get", "configmaps"], "");
    assert!(refusal.stderr.contains(r#"User "alice" cannot list resource "configmaps""#), "{refusal}");

    ns.kubectl(&["create", "rolebinding", "alice", "--clusterrole=edit", "--user=alice"]);
    eventually_ok("the grant to hold", || alice.try_create(&config_map("hers")));
    assert!(alice.within("default").try_create(&config_map("hers")).is_err());
}

#[test]
fn a_denial_of_an_update_leaves_out_what_kubectl_echoes() {
    let ns = PLANE.namespace("denial");
    let yaml =
        |value: &str| format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: a, labels: {{b: {value}}}}}}}");
    ns.accepts(&format!("---\n{}", yaml("fine")));
    let denial = ns.apply(&format!("---\n{}", yaml("not fine")), &[]).denied("metadata.labels", "a valid label must");
    assert!(!denial.contains("last-applied-configuration"), "{denial}");
}

#[test]
fn the_audit_log_has_stackgates_requests_and_tells_writes_from_dry_runs() {
    let ns = PLANE.namespace("audit");
    ns.kubectl(&["create", "serviceaccount", "stackgate"]);
    ns.kubectl(&["create", "rolebinding", "ours", "--clusterrole=edit", &format!("--serviceaccount={ns}:stackgate")]);
    let account = ns.as_service_account("stackgate");
    eventually_ok("the grant to hold", || account.try_create(&config_map("early")));
    eventually("it to be logged", || PLANE.audit().writes_in(&ns), |all| all.iter().any(|write| write.code == 201));

    let audit = PLANE.audit_from_now();
    ns.create(&config_map("theirs"));
    account.kubectl(&["create", "configmap", "dry", "--dry-run=server"]);
    account.kubectl(&[
        "get",
        "--raw",
        &format!("/api/v1/namespaces/{ns}/pods?watch=1&timeoutSeconds=1&labelSelector=a%3Db"),
    ]);
    account.create(&config_map("ours"));
    assert!(!account.try_kubectl(&["get", "nodes"], "").success());

    let forbidden = eventually("the refusal to be logged", || audit.forbidden(), |all| !all.is_empty());
    assert_eq!(forbidden[0].resource, "nodes");
    let describe = |request: &ApiRequest| format!("{} {}/{}", request.verb, request.resource, request.name);
    assert_eq!(audit.writes().iter().map(describe).collect::<Vec<_>>(), ["create configmaps/ours"]);
    let selectors: Vec<_> = audit.watches().iter().map(|watch| watch.query("labelSelector")).collect();
    assert_eq!(selectors, [Some("a=b".to_owned())]);
}

#[test]
fn a_reserved_port_goes_only_to_a_server_that_names_it() {
    let ports: Vec<_> = (0..200).map(|_| Port::reserve()).collect();
    for _ in 0..2000 {
        let free = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let reserved = Port::reserve().address();
        assert!(ports.iter().all(|port| ![free, reserved].contains(&port.address())));
    }
    TcpListener::bind(ports[0].address()).unwrap();
}
