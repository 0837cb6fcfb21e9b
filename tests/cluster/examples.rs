//! The files in `examples/`, applied as they are.

use serde_json::{Value, json};
use stackgate_harness::{Cluster, PodStep};

use crate::{fixtures::yaml, shared};

/// Applies an example, which must give no warning, and waits for all its Components.
fn apply(example: &str, namespace: &str) -> Cluster {
    let ns = shared().within(namespace);
    assert_eq!(ns.accepts(example), [""; 0]);
    for name in ns.names("component", "") {
        ns.wait_ready(&format!("component/{name}"));
    }
    ns
}

fn pod(ns: &Cluster, component: &str) -> Value {
    ns.get(&format!("deployment/{component}"))["spec"]["template"]["spec"].take()
}

fn variable<'a>(pod: &'a Value, name: &str) -> &'a Value {
    let mut env = pod["containers"][0]["env"].as_array().unwrap().iter();
    env.find(|variable| variable["name"] == name).unwrap_or_else(|| panic!("no {name} in {pod:#}"))
}

#[test]
fn wordpress_starts_after_mysql_and_is_wired_to_it() {
    let ns = apply(include_str!("../../examples/wordpress.yaml"), "blog");
    ns.wait_ready("stack/blog");
    assert_eq!(shared().kubelet.order(&ns, PodStep::Started), ["db", "site"]);
    let (db, site) = (pod(&ns, "db"), pod(&ns, "site"));
    assert_eq!(variable(&site, "WORDPRESS_DB_HOST")["value"], "db:3306");
    let password = json!({"secretKeyRef": {"name": "db-user", "key": "password"}});
    assert_eq!(variable(&site, "WORDPRESS_DB_PASSWORD")["valueFrom"], password);
    assert_eq!(variable(&db, "MYSQL_PASSWORD")["valueFrom"], password);
    assert_ne!(ns.get("secret/db-user")["data"], ns.get("secret/db-root")["data"]);
    assert_eq!(
        ns.get("configmap/site-config")["data"]["uploads.ini"],
        "upload_max_filesize = 64M\npost_max_size = 65M\n"
    );
    assert_eq!(ns.get("pvc/db-data")["status"]["capacity"]["storage"], "20Gi");
    assert_eq!(ns.get("ingress/site")["spec"]["rules"][0]["host"], "blog.example.com");
}

#[test]
fn the_model_server_has_its_cache_key_arguments_and_config_with_or_without_a_gpu() {
    let ns = apply(include_str!("../../examples/model-server.yaml"), "models");
    let (chat, draft) = (pod(&ns, "chat"), pod(&ns, "draft"));
    let (gpu, cpu) = (&chat["containers"][0], &draft["containers"][0]);
    assert_eq!(
        [&gpu["args"], &cpu["args"]],
        [&json!(["run", "--disable-webui", "--parallel-requests"]), &json!(["run"])]
    );
    assert_eq!(gpu["resources"]["limits"], json!({"memory": "8Gi", "nvidia.com/gpu": "1"}));
    assert_eq!(cpu["resources"]["limits"], json!({"memory": "2Gi"}));
    assert_eq!([&gpu["image"], &cpu["image"]], ["localai/localai:v3.5.0-gpu-nvidia-cuda-12", "localai/localai:v3.5.0"]);
    assert_eq!(chat["tolerations"], json!([{"key": "nvidia.com/gpu", "operator": "Exists"}]));
    assert_eq!(draft["tolerations"], Value::Null);

    let model = &ns.get("component/chat")["spec"]["variables"]["model"];
    let expected = json!([{
        "name": "chat", "backend": "llama-cpp", "context_size": 8192, "gpu_layers": 99,
        "parameters": {"model": model, "temperature": 0.2},
    }]);
    assert_eq!(yaml(ns.get("configmap/chat-config")["data"]["models.yaml"].as_str().unwrap()), expected);
    let key = ns.kubectl(&["get", "secret/chat-api", "-o=go-template={{ .data.key | base64decode }}"]);
    assert!(key.starts_with("sk-") && key.len() == 51);
    assert_eq!(ns.get("pvc/draft-cache")["status"]["capacity"]["storage"], "10Gi");
}

#[test]
fn one_template_serves_grpc_services_on_different_ports() {
    let ns = apply(include_str!("../../examples/grpc-services.yaml"), "services");
    let services = [
        ("product-catalog", "PRODUCT_CATALOG", 3550),
        ("currency", "CURRENCY", 7001),
        ("recommendation", "RECOMMENDATION", 9001),
    ];
    for (name, prefix, port) in services {
        let (service, pod) = (&ns.get(&format!("service/{name}"))["spec"]["ports"][0], pod(&ns, name));
        assert_eq!([&service["port"], &service["targetPort"]], [port; 2]);
        assert_eq!(service["appProtocol"], "kubernetes.io/h2c");
        assert_eq!(pod["containers"][0]["readinessProbe"]["grpc"]["port"], port);
        assert_eq!(variable(&pod, &format!("{prefix}_PORT"))["value"], port.to_string());
    }
    assert_eq!(variable(&pod(&ns, "recommendation"), "PRODUCT_CATALOG_ADDR")["value"], "product-catalog:3550");

    ns.patch("component/product-catalog", &json!({"spec": {"variables": {"port": 3551}}}));
    ns.wait_until("deployment/recommendation", |deployment| {
        variable(&deployment["spec"]["template"]["spec"], "PRODUCT_CATALOG_ADDR")["value"] == "product-catalog:3551"
    });
}

#[test]
fn the_forum_migrates_between_its_database_and_its_web_tier() {
    let ns = apply(include_str!("../../examples/forum.yaml"), "forum");
    let started = shared().kubelet.history(&ns).into_iter().filter(|event| event.step == PodStep::Started);
    let started: Vec<_> =
        started.map(|event| event.labels.get("stackgate.dev/hook").cloned().unwrap_or(event.component)).collect();
    assert_eq!(started, ["db", "migrate", "web", "web", "worker"]);
    assert_eq!(variable(&pod(&ns, "worker"), "DATABASE_PASSWORD")["valueFrom"]["secretKeyRef"]["name"], "db-admin");
    assert_eq!(ns.names("cronjob", ""), ["digest", "dump"]);
}

#[test]
fn valkey_has_a_claim_for_each_pod_and_the_node_exporter_is_a_daemon_set() {
    let ns = apply(include_str!("../../examples/valkey.yaml"), "valkey");
    assert_eq!(ns.names("pvc", ""), ["data-cache-0", "data-cache-1", "data-cache-2"]);
    let ns = apply(include_str!("../../examples/node-exporter.yaml"), "node-agents");
    ns.wait_condition("component/node-exporter", "Ready", true, "Available");
    assert!(ns.exists("daemonset/node-exporter"));
}
