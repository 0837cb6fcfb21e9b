//! The rules for `resources` and `outputs` that need no cluster.

use serde_json::json;

use crate::{
    admission::rights::{Rights, advice},
    language::{Budget, Scope, Text},
    world::World,
};

const CONFIG_MAP: &str = "apiVersion: v1, kind: ConfigMap";
const ROLE: &str = "apiVersion: rbac.authorization.k8s.io/v1, kind: Role";

fn template(spec: &str) -> String {
    let spec = spec.replace("MAP", CONFIG_MAP).replace("ROLE", ROLE);
    format!("{{kind: Template, metadata: {{name: app}}, spec: {{{spec}}}}}")
}

#[test]
fn what_feeds_secret_config_cannot_feed_an_output() {
    let with_output = |output: &str| {
        template(&format!(
            "variables: {{password: {{}}, user: {{}}}},
             config: {{secret: true, defaults: {{url: '{{{{ .Variables.password }}}}@{{{{ .Name }}}}'}}}},
             resources: [{{name: a, object: {{MAP, data: {{p: '{{{{ .Variables.password }}}}', u: x}}}}}}],
             outputs: {{o: '{{{{ {output} }}}}'}}"
        ))
    };
    for leak in
        [".Variables.password | b64enc", "toJson .Variables", "toJson .", ".Resources.a.data.p", "toJson .Resources"]
    {
        World::default().rejects(&with_output(leak), "spec.outputs.o", "feeds secret config");
    }
    for harmless in [".Variables.user", ".Name", ".Resources.a.data.u"] {
        World::default().accepts(&with_output(harmless));
    }
}

#[test]
fn the_workload_reads_only_what_it_comes_after_and_never_for_its_port() {
    let with_runtime = |runtime: &str| {
        let pod = "pod: {containers: [{name: a, image: a, args: ['{{ .Resources.a.data.x }}']}]}";
        template(&format!(
            "resources: [{{name: a, object: {{MAP}}}}, {{name: b, after: [a], object: {{MAP}}}}], runtime: {{{pod}, {runtime}}}"
        ))
    };
    World::default().accepts(&with_runtime("after: [b]"));
    World::default().rejects(&with_runtime("after: []"), "spec.runtime.pod", r#"add "a" to spec.runtime.after"#);
    let port = with_runtime("after: [a], port: '{{ .Resources.a.data.x }}'");
    World::default().rejects(&port, "spec.runtime.port", "must be known at apply");
    let cycle = template(
        "resources: [{name: a, after: [workload], object: {MAP}}], runtime: {after: [a], pod: {containers: [{name: a, image: a}]}}",
    );
    World::default().rejects(&cycle, "spec.runtime.after", "workload -> a -> workload");
}

#[test]
fn a_template_without_pods_refuses_what_needs_them() {
    let resources = "resources: [{name: a, object: {MAP}}]";
    World::default().rejects(
        &template(&format!("{resources}, storage: [{{name: data}}]")),
        "spec.storage",
        "has no `runtime`",
    );
    let world = World::of(&template(resources));
    world.rejects(
        "{kind: Component, metadata: {name: a}, spec: {template: app, replicas: 2}}",
        "spec.replicas",
        "runs no pods",
    );
}

#[test]
fn a_resource_that_is_switched_off_has_no_value_unless_the_reader_allows_for_that() {
    let reading = |text: &str| {
        World::of(&template(&format!(
            "resources: [{{name: a, condition: 'false', object: {{MAP}}}}, {{name: b, after: [a], object: {{MAP, data: {{x: '{text}'}}}}}}]"
        )))
    };
    let component = "{kind: Component, metadata: {name: a}, spec: {template: app}}";
    reading("{{ .Resources.a.data.x }}").rejects(component, "spec.template", "its `condition` is false");
    reading("{{ with .Resources.a }}{{ .data.x }}{{ end }}").accepts(component);
}

#[test]
fn a_rule_that_is_more_than_a_choice_counts_as_everything_and_is_never_advised() {
    let world = World::of(&template(
        r#"namespaceSelector: {}, variables: {verb: {enum: [get, list]}}, resources: [{name: a, object: {ROLE, rules: [
            {apiGroups: [''], resources: [pods/log], verbs: ['{{ .Variables.verb }}']},
            {apiGroups: [''], resources: ['{{ print "sec" "rets" }}'], verbs: [get]}]}}]"#,
    ));
    let rights = Rights::of(&world.observed().template("app").unwrap());
    let granted: Vec<String> = rights.of_author[1].rights.iter().map(ToString::to_string).collect();
    assert_eq!(granted, ["get *", "get pods/log", "list pods/log"]);
    let [role, too_wide] = &advice("app", &rights.of_stackgate)[..] else { panic!() };
    assert!(
        role.contains(r#"{"apiGroups":[""],"resources":["pods/log"],"verbs":["get","list"]}"#) && !role.contains('*'),
        "{role}"
    );
    assert!(too_wide.contains("may not get *"), "{too_wide}");
}

#[test]
fn a_condition_must_be_current_and_hold_for_every_parent() {
    let accepted = |status| {
        let scope = Scope::new(json!({"Object": {"metadata": {"generation": 2}, "status": status}}));
        Text::compile(r#"{{ condition "Accepted" .Object }}"#).unwrap().render(&scope, &mut Budget::default()).unwrap()
    };
    let holder = |status, generation| json!({"conditions": [{"type": "Accepted", "status": status, "observedGeneration": generation}]});
    assert_eq!(accepted(holder("True", 2)), "true");
    assert_eq!(accepted(json!({"parents": [holder("True", 2), holder("True", 2)]})), "true");
    for status in [
        json!(null),
        json!({"parents": []}),
        holder("True", 1),
        json!({"parents": [holder("True", 2), holder("False", 2)]}),
    ] {
        assert_eq!(accepted(status), "false");
    }
}
