//! Workloads that need only busybox, and ways to look inside them.

use std::env;

use serde_json::{Value, json};
use stackgate_harness::{Cluster, eventually, eventually_ok, unique};

pub fn busybox() -> String {
    env::var("STACKGATE_E2E_BUSYBOX").unwrap_or_else(|_| "busybox:1.37".to_owned())
}

pub fn object(kind: &str, name: &str, spec: &Value) -> Value {
    json!({"apiVersion": "stackgate.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

#[track_caller]
pub fn apply(ns: &Cluster, kind: &str, name: &str, spec: &Value) {
    ns.accepts(&object(kind, name, spec).to_string());
}

/// Applies a Template whose pods run a script, with further fields of `spec`. Returns its name.
pub fn template(cluster: &Cluster, prefix: &str, script: &str, more: &Value) -> String {
    let container = json!({
        "name": "main",
        "image": "{{ .Variables.image }}",
        "command": ["sh", "-c", script],
        "readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1},
    });
    let mut spec = json!({
        "variables": {"image": {"type": "string", "default": busybox()}},
        "runtime": {"port": 80, "targetPort": 8080, "pod": {"containers": [container]}},
    });
    json_patch::merge(&mut spec, more);
    let name = unique(prefix);
    apply(cluster, "Template", &name, &spec);
    name
}

/// A script that serves a folder until SIGTERM.
pub fn serve(folder: &str) -> String {
    format!("trap exit TERM; httpd -f -vv -p 8080 -h {folder} & wait")
}

/// Serves its config file.
pub fn web(cluster: &Cluster) -> String {
    let config = json!({"config": {"mountPath": "/www", "defaults": {"greeting": "hello"}}});
    template(cluster, "web", &serve("/www"), &config)
}

/// Has a generated password and a volume. Its config is secret, so its pods' hash depends on Stackgate's key.
pub fn database(cluster: &Cluster) -> String {
    let more = json!({
        "role": "Resource",
        "config": {"secret": true, "defaults": {"token": "t"}},
        "keys": [{"name": "admin", "key": "password", "env": "PASSWORD"}],
        "storage": [{"name": "data", "size": "10Mi", "mountPath": "/data", "hostPath": true}],
    });
    template(cluster, "database", &serve("/data"), &more)
}

/// Applies a Component of a Template, and waits until it is Ready.
#[track_caller]
pub fn start(ns: &Cluster, name: &str, template: &str) {
    apply(ns, "Component", name, &json!({"template": template}));
    ns.wait_ready(&format!("component/{name}"));
}

/// Waits until a Component has just one pod, and returns it.
pub fn pod(ns: &Cluster, component: &str) -> Value {
    let pods = || ns.list("pods", &format!("stackgate.dev/component={component}"));
    eventually("a single pod", pods, |pods| pods.len() == 1).remove(0)
}

pub fn exec(ns: &Cluster, component: &str, script: &str) -> String {
    let pod = pod(ns, component);
    ns.kubectl(&["exec", pod["metadata"]["name"].as_str().unwrap(), "--", "sh", "-c", script])
}

/// By address, which is the same from every namespace.
pub fn url(ns: &Cluster, service: &str) -> String {
    let service = ns.get(&format!("service/{service}"));
    let address = service["spec"]["clusterIP"].as_str().unwrap();
    if address.contains(':') { format!("http://[{address}]") } else { format!("http://{address}") }
}

/// Fetches a URL from a Component's pod, waiting for the node to learn the route.
pub fn fetch(ns: &Cluster, from: &str, url: &str) -> String {
    eventually_ok(url, || {
        let args = ["exec", &format!("deployment/{from}"), "--", "timeout", "5", "wget", "-qO-", url];
        let output = ns.try_kubectl(&args, "");
        if output.success() { Ok(output.stdout) } else { Err(output) }
    })
}
