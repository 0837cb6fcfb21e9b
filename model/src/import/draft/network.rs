//! A Service as `runtime.port` and the related fields, and an Ingress as the Component's `ingress`.

use serde_json::{Value, json};

use super::Draft;
use crate::import::{
    json::{has_only, items, push, put},
    source::Source,
};

impl Draft {
    pub(super) fn add_service(&mut self, service: &Source) -> bool {
        let spec = service.spec();
        let ports = items(&spec["ports"]);
        let Some((main, extra)) = ports.split_first() else { return false };
        let is_plain = |port: &Value| has_only(port, &["name", "port", "targetPort", "protocol", "appProtocol"]);
        let fits = has_only(spec, &["ports", "selector", "type"])
            && ports.iter().all(is_plain)
            && main["protocol"].is_null()
            && spec["type"] != "ExternalName"
            && spec["selector"]["statefulset.kubernetes.io/pod-name"].is_null();
        if !fits {
            return false;
        }

        let runtime = &mut self.spec["runtime"];
        runtime["port"] = main["port"].clone();
        runtime["targetPort"] = target_port(main);
        put(runtime, "portName", &main["name"]);
        put(runtime, "appProtocol", &main["appProtocol"]);
        for port in extra {
            let mut entry = port.clone();
            entry["targetPort"] = target_port(port);
            push(runtime, "extraPorts", entry);
        }
        put(runtime, "serviceType", &spec["type"]);
        put(runtime, "serviceLabels", service.labels());
        put(runtime, "serviceAnnotations", service.annotations());
        true
    }

    /// The Component's `ingress` is one host and one prefix, which lead to the main port.
    pub(super) fn add_ingress(&mut self, ingress: &Source) -> bool {
        let spec = ingress.spec();
        let [rule] = items(&spec["rules"]) else { return false };
        let [path] = items(&rule["http"]["paths"]) else { return false };
        let runtime = &mut self.spec["runtime"];
        let backend = &path["backend"]["service"];
        let is_main_port = [json!({"number": runtime["port"]}), json!({"name": runtime["portName"]})];
        let tls = &spec["tls"][0];
        let fits = has_only(spec, &["ingressClassName", "rules", "tls"])
            && rule["host"].is_string()
            && path["pathType"] == "Prefix"
            && backend["name"] == self.name
            && is_main_port.contains(&backend["port"])
            && items(&spec["tls"]).len() <= 1
            && (tls.is_null() || (tls["hosts"] == json!([rule["host"]]) && tls["secretName"].is_string()));
        if !fits {
            return false;
        }

        runtime["expose"] = json!(["Ingress"]);
        put(runtime, "ingressAnnotations", ingress.annotations());
        let mut choice = json!({"host": rule["host"]});
        if path["path"] != "/" {
            put(&mut choice, "path", &path["path"]);
        }
        put(&mut choice, "className", &spec["ingressClassName"]);
        put(&mut choice, "tlsSecretName", &tls["secretName"]);
        self.component["ingress"] = choice;
        true
    }
}

/// Returns a Service port's `targetPort`, or its default. It is always written out, so that Services with and without
/// one can share a Template.
fn target_port(port: &Value) -> Value {
    port.get("targetPort").unwrap_or(&port["port"]).clone()
}
