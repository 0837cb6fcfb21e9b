//! Nested variables, lists of Components, and values that come from a Stack or under a former name.

use serde_json::{Value, json};
use stackgate_harness::Cluster;

use crate::{
    fixtures::Web,
    shared,
    stacks::{assert_warns, wait_message},
};

/// A Template with these variables, whose container has one argument.
fn with_argument(variables: &str, argument: &str) -> Web {
    let pod = json!({"containers": [{"name": "web", "image": "nginx:1.27", "args": [argument]}]});
    Web::new(&format!("{{variables: {variables}, runtime: {{pod: {pod} }} }}"))
}

fn argument(deployment: &Value) -> &Value {
    &deployment["spec"]["template"]["spec"]["containers"][0]["args"][0]
}

fn wait_argument(ns: &Cluster, expected: &str) {
    ns.wait_until("deployment/front", |deployment| argument(deployment) == expected);
}

#[test]
fn the_api_server_keeps_nested_variables_and_a_slip_in_one_is_refused() {
    let ns = shared().namespace("nested");
    let db = "{db: {type: object, properties: {host: {formerly: [server]}, pool: {type: object, properties: {size: {type: integer, default: 5}}}}}}";
    let web = with_argument(db, "{{ .Variables.db.host }}/{{ .Variables.db.pool.size }}");
    let slip = web.template("{variables: {db: {properties: {host: {defualt: a}}}}}");
    ns.rejects(&slip, "spec.variables.db.properties.host.defualt", r#"did you mean "default"?"#);
    ns.accepts(&web.template("{}"));

    let misspelt = web.component("front", "{variables: {db: {host: a, pool: {szie: 1}}}}");
    ns.rejects(&misspelt, "spec.variables.db.pool.szie", r#"did you mean "size"?"#);
    let warnings = ns.accepts(&web.component("front", "{variables: {db: {server: a}}}"));
    assert_warns(&warnings, r#"spec.variables.db.server: is now called "host""#);
    wait_argument(&ns, "a/5");
}

#[test]
fn each_component_of_a_list_is_waited_for_and_a_change_of_one_is_followed() {
    let ns = shared().namespace("peers");
    let peer = Web::applied(&ns, "{outputs: {workers: '{{ .Variables.workers }}'}}");
    let source = "{{ range .Variables.peers }}{{ .Name }}={{ .Outputs.workers }};{{ end }}";
    let web = with_argument("{peers: {type: array, items: component}}", source);
    ns.accepts(&web.template("{}"));
    peer.run(&ns, "a", "{}");
    ns.accepts(&web.component("front", "{variables: {peers: [a, b]}}"));
    wait_message(&ns, "component/front", r#"Component "b" does not exist yet"#);

    peer.run(&ns, "b", "{}");
    wait_argument(&ns, "a=2;b=2;");
    assert_eq!(ns.wait_ready("component/front")["status"]["dependsOn"], json!(["a", "b"]));
    ns.accepts(&peer.component("b", "{variables: {workers: 3}}"));
    wait_argument(&ns, "a=2;b=3;");
    ns.rejects(&peer.component("a", "{dependsOn: [front]}"), "spec.dependsOn[0]", "a -> front -> a");
}

#[test]
fn labels_that_a_helper_builds_from_a_variable_reach_the_pods_and_the_service() {
    let ns = shared().namespace("helpers");
    let web = Web::applied(&ns, "{runtime: {labels: {team: old}}}");
    let helper = r#"{{ $all := dict "app" .Name }}{{ range .Variables.tags }}{{ $_ := set $all . "yes" }}{{ end }}{{ toJson $all }}"#;
    let call = r#"{{ include "labels" . }}"#;
    let built = json!({
        "variables": {"tags": {"type": "array", "items": "string", "default": []}},
        "helpers": {"labels": helper},
        "runtime": {"labels": call, "serviceLabels": call},
    });
    let built = web.template(&built.to_string());
    ns.apply(&built, &["--server-side", "--force-conflicts"]).succeeded();
    ns.rejects(&web.template("{runtime: {labels: {team: 1}}}"), "spec.runtime.labels.team", "string");

    let reserved = web.component("front", "{variables: {tags: [stackgate.dev/component]}}");
    ns.rejects(&reserved, "spec.variables.tags", "is Stackgate's to set");
    web.run(&ns, "front", "{variables: {tags: [public]}}");
    assert_eq!(ns.get("service/front")["metadata"]["labels"]["public"], "yes");
    assert_eq!(ns.get("deployment/front")["spec"]["template"]["metadata"]["labels"]["app"], "front");
}
