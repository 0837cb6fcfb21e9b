//! `resources` and `outputs`: children of any kind.

mod kinds;
mod lifecycle;
mod live_values;
mod mistakes;
mod rights;

use serde_json::{Value, json};
use stackgate_harness::{Cluster, Output, eventually, unique};

const MANAGE: [&str; 6] = ["get", "list", "watch", "create", "patch", "delete"];

/// A Template, and the API group of the custom resources that `GROUP` stands for in it.
struct Fixture {
    ns: Cluster,
    template: String,
    group: String,
}

impl Fixture {
    /// For a Template that has only built-in kinds.
    fn new(cluster: &Cluster, name: &str) -> Self {
        Self { ns: cluster.namespace(name), template: unique(name), group: format!("{}.example.com", unique(name)) }
    }

    /// Installs the kind `Cloud`, whose status the test writes in place of an operator, and lets Stackgate manage it.
    fn with_clouds(cluster: &Cluster, name: &str) -> Self {
        let fixture = Self::new(cluster, name);
        fixture.ns.install(&fixture.crd(&["v1"]));
        allow_stackgate(cluster, &fixture.group, "clouds");
        // A review waits only a few seconds for this, and then goes without the schema.
        let openapi = format!("--raw=/openapi/v3/apis/{}/v1", fixture.group);
        eventually("OpenAPI to have the kind", || cluster.try_kubectl(&["get", &openapi], ""), Output::success);
        fixture
    }

    fn crd(&self, versions: &[&str]) -> String {
        let anything = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        let spec = json!({
            "type": "object",
            "properties": {
                "parent": {"type": "string", "pattern": "^id-"},
                "size": {"type": "integer", "default": 1},
                "limit": {"type": "integer"},
                "ratio": {"type": "number"},
                "memory": {"x-kubernetes-int-or-string": true},
                "tier": {"type": "string", "enum": ["gold", "silver"]},
                "region": {"type": "string", "x-kubernetes-validations": [{"rule": "self == oldSelf", "message": "region is immutable"}]},
                "tags": {"type": "object", "additionalProperties": {"type": "string"}},
                "values": anything,
            },
            "required": ["size"],
            "x-kubernetes-validations": [{"rule": "!has(self.limit) || self.size <= self.limit", "message": "size is over the limit"}],
        });
        let conditions = json!({"type": "array", "items": anything});
        let status = json!({"type": "object", "properties": {"id": {"type": "string"}, "conditions": conditions}});
        let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"spec": spec, "status": status}}});
        let version = |name: &str| {
            let (served, storage) = (versions.contains(&name), versions.last() == Some(&name));
            json!({"name": name, "served": served, "storage": storage, "schema": schema, "subresources": {"status": {}}})
        };
        let names = json!({"kind": "Cloud", "plural": "clouds"});
        json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("clouds.{}", self.group)},
            "spec": {"group": self.group, "scope": "Namespaced", "names": names, "versions": [version("v1"), version("v2")]},
        })
        .to_string()
    }

    /// `spec` is YAML, indented as one likes. `CLOUD` stands for the `apiVersion` and `kind` of a Cloud in flow style.
    fn template(&self, spec: &str) -> String {
        let spec = spec.replace("CLOUD", "apiVersion: GROUP/v1, kind: Cloud").replace("GROUP", &self.group);
        let spec: Value = serde_saphyr::from_str(&spec).unwrap();
        json!({"apiVersion": "stackgate.dev/v1alpha1", "kind": "Template", "metadata": {"name": self.template}, "spec": spec})
            .to_string()
    }

    fn component(&self, name: &str, variables: &Value) -> String {
        let spec = json!({"template": self.template, "variables": variables});
        json!({"apiVersion": "stackgate.dev/v1alpha1", "kind": "Component", "metadata": {"name": name}, "spec": spec})
            .to_string()
    }

    fn cloud(&self, name: &str) -> String {
        format!("clouds.{}/{name}", self.group)
    }

    /// Reports a Cloud as ready for its present generation.
    fn provision(&self, name: &str, id: &str) {
        let generation = &self.ns.wait_for(&self.cloud(name))["metadata"]["generation"];
        let conditions = json!([{"type": "Ready", "status": "True", "observedGeneration": generation}]);
        self.ns
            .patch(&format!("{}/status", self.cloud(name)), &json!({"status": {"id": id, "conditions": conditions}}));
    }

    /// Waits until a Component is not Ready, with a message that has this part.
    #[track_caller]
    fn wait_saying(&self, component: &str, part: &str) -> Value {
        self.ns.wait_until(&format!("component/{component}"), |now| {
            let ready = stackgate_harness::condition(now, "Ready");
            ready["status"] == "False" && ready["message"].as_str().is_some_and(|message| message.contains(part))
        })
    }

    fn set_finalizers(&self, object: &str, finalizers: &[&str]) {
        self.ns.patch(object, &json!({"metadata": {"finalizers": finalizers}}));
    }

    fn is_terminating(&self, object: &str) -> bool {
        self.ns.get(object)["metadata"]["deletionTimestamp"].is_string()
    }

    fn wait_terminating(&self, object: &str) {
        self.ns.wait_until(object, |now| now["metadata"]["deletionTimestamp"].is_string());
    }
}

/// Gives Stackgate a kind as the manual says, and waits until that is in force.
fn allow_stackgate(cluster: &Cluster, group: &str, resource: &str) {
    cluster.create(&json!({
        "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole",
        "metadata": {"name": unique("kinds"), "labels": {"stackgate.dev/aggregate-to-controller": "true"}},
        "rules": [{"apiGroups": [group], "resources": [resource], "verbs": MANAGE}],
    }));
    wait_allowed(cluster, group, resource);
}

fn wait_allowed(cluster: &Cluster, group: &str, resource: &str) {
    let asked = json!({"verb": "create", "group": group, "resource": resource});
    let spec = json!({"user": "system:serviceaccount:stackgate-system:stackgate", "resourceAttributes": asked});
    let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": spec});
    eventually("the right to be in force", || cluster.create(&review), |answer| answer["status"]["allowed"] == true);
}

#[track_caller]
fn assert_warns(warnings: &[String], part: &str) {
    assert!(warnings.iter().any(|warning| warning.contains(part)), "no {part:?} in {warnings:#?}");
}
