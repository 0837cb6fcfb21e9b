//! Objects that many tests need, as JSON, which kubectl takes as it does YAML.

use serde_json::{Value, json};
use stackgate_harness::{Cluster, unique};

/// Reads YAML, most handily in flow style: `{workers: 2}`.
pub fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap_or_else(|error| panic!("{error}"))
}

/// One of our objects, with `spec` in YAML.
pub fn object(kind: &str, name: &str, spec: &str) -> Value {
    json!({"apiVersion": "stackgate.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": yaml(spec)})
}

/// `base` with a merge patch in YAML.
pub fn merged(mut base: Value, patch: &str) -> Value {
    json_patch::merge(&mut base, &yaml(patch));
    base
}

const WEB: &str = r#"
version: "1.27"
category: frontend
variables:
  workers: {type: integer, default: 2, minimum: 1, maximum: 64}
  memory: {type: quantity, default: 128Mi}
config:
  mountPath: /etc/web
  defaults: {log.level: info, greeting: hello}
runtime:
  port: 80
  pod:
    containers:
      - name: web
        image: "nginx:{{ .Version }}"
        ports: [{containerPort: "{{ .Port }}"}]
        env: [{name: WORKERS, value: "{{ .Variables.workers }}"}]
        resources: {requests: {memory: "{{ .Variables.memory }}"}, limits: {memory: 2Gi}}
"#;

/// A web server's Template under a unique name, with two variables, two config keys and a port.
pub struct Web {
    pub name: String,
    template: Value,
}

impl Web {
    /// `patch` is merged into its `spec`.
    pub fn new(patch: &str) -> Self {
        let name = unique("web");
        let mut template = object("Template", &name, WEB);
        json_patch::merge(&mut template["spec"], &yaml(patch));
        Self { name, template }
    }

    pub fn applied(cluster: &Cluster, patch: &str) -> Self {
        let web = Self::new(patch);
        cluster.accepts(&web.template("{}"));
        web
    }

    /// The Template, with a further patch to its `spec`.
    pub fn template(&self, patch: &str) -> String {
        merged(self.template.clone(), &format!("spec: {patch}")).to_string()
    }

    /// A Component of it, with the rest of its `spec`.
    pub fn object(&self, name: &str, spec: &str) -> Value {
        let mut component = object("Component", name, spec);
        component["spec"]["template"] = self.name.as_str().into();
        component
    }

    pub fn component(&self, name: &str, spec: &str) -> String {
        self.object(name, spec).to_string()
    }

    /// Applies a Component of it, and waits until that is Ready.
    pub fn run(&self, cluster: &Cluster, name: &str, spec: &str) -> Value {
        cluster.accepts(&self.component(name, spec));
        cluster.wait_ready(&format!("component/{name}"))
    }
}

/// How many pod templates a Component's Deployment has had.
pub fn revisions(cluster: &Cluster, component: &str) -> usize {
    cluster.list("replicaset", &format!("stackgate.dev/component={component}")).len()
}

/// The same object with `stackgate.dev/admission: warn`, for a test of what the controller does with a fault that
/// admission would refuse.
pub fn relaxed(object: &str) -> String {
    merged(yaml(object), "metadata: {annotations: {stackgate.dev/admission: warn}}").to_string()
}
