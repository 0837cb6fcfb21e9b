//! One commit of several objects, judged by a dry run against the old state.

use serde_json::json;
use stackgate_harness::{Cluster, eventually, unique};

use crate::{
    fixtures::{Web, merged, object},
    shared,
    stacks::assert_warns,
};

fn relaxed(object: &str) -> String {
    merged(object.parse().unwrap(), "metadata: {annotations: {stackgate.dev/admission: warn}}").to_string()
}

fn dry_run(ns: &Cluster, objects: &[&str]) -> Vec<String> {
    ns.apply(&objects.join("\n"), &["--dry-run=server"]).succeeded().warnings()
}

#[test]
fn a_new_stack_comes_with_components_that_need_its_version_and_variables() {
    let ns = shared().namespace("new-stack");
    let web = Web::applied(&ns, "{version: null, config: {defaults: {greeting: '{{ .Stack.Variables.region }}'}}}");
    let stack = object("Stack", ns.name(), "{version: '1.28', variables: {region: eu}}").to_string();
    let component = web.component("web", "{}");
    let warnings = dry_run(&ns, &[&stack, &component]);
    for part in [".Version is missing", ".Stack.Variables.region is missing", "may not have been applied yet"] {
        assert_warns(&warnings, part);
    }

    ns.accepts(&component);
    ns.wait_condition("component/web", "Ready", false, "WaitingForDependency");
    ns.accepts(&stack);
    assert_eq!(ns.wait_ready("component/web")["status"]["version"], "1.28");
}

#[test]
fn warn_lets_a_component_use_what_its_template_gains_in_the_same_commit_but_not_before() {
    let ns = shared().namespace("one-commit");
    let web = Web::applied(&ns, "{}");
    web.run(&ns, "web", "{}");
    let template = web.template(
        "{variables: {workers: {maximum: 128}}, runtime: {expose: [Ingress]}, storage: [{name: data, size: 1Gi}]}",
    );
    let spec = "{variables: {workers: 100}, ingress: {host: shop.example.com}, storage: {data: {size: 2Gi}}}";
    let component = relaxed(&web.component("web", spec));
    let warnings = dry_run(&ns, &[&template, &component]);
    for path in ["spec.variables.workers: ", "spec.ingress: ", "spec.storage.data: "] {
        assert_warns(&warnings, path);
    }

    ns.accepts(&component);
    ns.wait_condition("component/web", "Stalled", true, "Invalid");
    assert!(!ns.exists("ingress/web"));
    ns.accepts(&template);
    ns.wait_ready("component/web");
    assert!(ns.exists("ingress/web"));
    assert_eq!(ns.get("pvc/web-data")["spec"]["resources"]["requests"]["storage"], "2Gi");
}

#[test]
fn warn_starts_nothing_in_a_namespace_that_the_template_does_not_allow() {
    let ns = shared().namespace("not-allowed");
    let web = Web::applied(&ns, "{namespaceSelector: {team: a}, keys: [{name: admin}]}");
    assert_warns(&ns.accepts(&relaxed(&web.component("web", "{}"))), "may not be used in namespace");
    ns.wait_condition("component/web", "Stalled", true, "Invalid");
    assert_eq!(
        ns.kubectl(&["get", "deployment,service,configmap,secret", "-l=stackgate.dev/component", "-o=name"]),
        ""
    );
}

#[test]
fn an_edit_of_replicas_alone_goes_through_preflight() {
    let ns = shared().namespace("capped");
    let web = Web::applied(&ns, "{}");
    web.run(&ns, "web", "{replicas: 2}");
    let (version, name) = ("admissionregistration.k8s.io/v1", unique("cap"));
    let rule = json!({"apiGroups": ["apps"], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "resources": ["deployments"]});
    let here = json!({"matchLabels": {"kubernetes.io/metadata.name": ns.name()}});
    ns.create(&json!({
        "apiVersion": version, "kind": "ValidatingAdmissionPolicy", "metadata": {"name": name},
        "spec": {
            "matchConstraints": {"resourceRules": [rule], "namespaceSelector": here},
            "validations": [{"expression": "object.spec.replicas <= 5", "message": "at most 5 replicas"}],
        },
    }));
    ns.create(&json!({
        "apiVersion": version, "kind": "ValidatingAdmissionPolicyBinding", "metadata": {"name": name},
        "spec": {"policyName": name, "validationActions": ["Deny"]},
    }));
    let fifty = |name: &str| ns.apply(&web.component(name, "{replicas: 50}"), &["--dry-run=server"]);
    eventually("the policy to be in force", || fifty("new"), |output| !output.success());
    fifty("web").denied("spec.template", "at most 5 replicas");
    ns.accepts(&web.component("web", "{replicas: 3}"));
}
