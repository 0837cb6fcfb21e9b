use std::collections::BTreeMap;

use super::*;
use crate::{Kind, world::World};

fn compile(helpers: &[(&str, &str)], source: &str) -> Result<Text, Error> {
    let sources: BTreeMap<String, String> =
        helpers.iter().map(|(name, body)| ((*name).into(), (*body).into())).collect();
    let (helpers, errors) = Helpers::compile(&sources);
    assert_eq!(errors, []);
    Text::compile_with(source, Some(&helpers))
}

fn run(helpers: &[(&str, &str)], source: &str) -> Result<String, Error> {
    let scope = Scope::new(json!({"Name": "web", "Stack": {"Name": "shop"}, "List": [{}]}));
    compile(helpers, source)?.render(&scope, &mut Budget::default())
}

/// A Template with further `fields`, whose `runtime` and container have further fields too.
fn template(fields: &str, mut runtime: Value, container: Value) -> String {
    let mut spec: Value = serde_saphyr::from_str(&format!("{{{fields}}}")).unwrap();
    runtime["pod"] = pod_with(container);
    spec["runtime"] = runtime;
    json!({"kind": "Template", "metadata": {"name": "web"}, "spec": spec}).to_string()
}

fn component(variables: &str) -> String {
    format!("{{kind: Component, metadata: {{name: web}}, spec: {{template: web, variables: {variables} }} }}")
}

fn pod_template(template: &str, variables: &str) -> Value {
    World::of(template).with(&component(variables)).child("web", Kind::Deployment, "web")["spec"]["template"].take()
}

#[test]
fn a_helper_is_called_with_include_or_template_and_may_call_others() {
    let helpers = [
        ("name", r#"{{ .Name }}-{{ template "stack" .Stack }}"#),
        ("stack", "{{ .Name }}"),
        ("pasted", r#"{{- define "pasted" -}} {{ include "name" .root }}:{{ .port }} {{- end }}"#),
        ("count", r#"{{ if . }}{{ include "count" (sub1 .) }}{{ . }}{{ end }}"#),
    ];
    for (source, expected) in [
        (r#"{{ include "name" . | upper }}"#, "WEB-SHOP"),
        (r#"{{ template "name" . }} {{ .Stack | include "stack" }}"#, "web-shop shop"),
        (r#"{{ include "pasted" (dict "root" $ "port" 80) }}"#, "web-shop:80"),
        (
            r#"{{ define "own" }}<{{ include "stack" . }}>{{ end }}{{ include "own" . }}{{ include "own" .Stack }}"#,
            "<web><shop>",
        ),
        (r#"{{ include "count" 3 }}"#, "123"),
    ] {
        assert_eq!(run(&helpers, source).unwrap(), expected);
    }
}

#[test]
fn reads_are_followed_into_helpers_and_through_a_dict() {
    let helpers = [
        ("a", r#"{{ .root.Name }}{{ include "b" (dict "of" .root.Stack) }}"#),
        ("b", "{{ .of.Tier }}"),
        ("all", "{{ toJson . }}"),
    ];
    let text = compile(&helpers, r#"{{ $with := dict "root" $ }}{{ include "a" $with }}"#).unwrap();
    assert_eq!(text.inputs(), [&["Name"][..], &["Stack", "Tier"]]);
    assert!(!text.reads_everything());
    assert_eq!(run(&helpers, r#"{{ include "a" (dict "root" $) }}"#).unwrap_err().missing(), Some(".Stack.Tier"));
    for source in [
        r#"{{ include "all" . }}"#,
        r#"{{ include "all" (dict "root" $) }}"#,
        r#"{{ include "all" (list $) }}"#,
        r#"{{ include "b" (dict "of" (dict "Tier" $)) }}"#,
        r#"{{ range dict "root" $ }}{{ .Name }}{{ end }}"#,
        r#"{{ index (dict "root" $) .Name }}"#,
    ] {
        assert!(compile(&helpers, source).unwrap().reads_everything(), "{source}");
    }
}

#[test]
fn a_dict_that_no_include_gets_is_not_checked_so_that_stored_templates_stay_valid() {
    let shape = Shape::Fields([("Name".to_owned(), Shape::Scalar)].into());
    for source in [
        r#"{{ define "d" }}{{ .root.Gone | default 1 }}{{ end }}{{ template "d" (dict "root" $) }}"#,
        r#"{{ (dict "root" $).root.Gone | default 1 }}"#,
    ] {
        let text = Text::compile(source).unwrap();
        assert!(text.check(&shape).is_empty() && text.reads_everything(), "{source}");
    }
}

#[test]
fn the_limits_hold_in_helpers() {
    let nested = format!(r#"{{{{ {}include "nested" .{} }}}}"#, "upper (".repeat(60), ")".repeat(60));
    let deepest = format!("{{{{ {}print .{} }}}}", "upper (".repeat(63), ")".repeat(63));
    let helpers = [
        ("endless", r#"{{ include "endless" . }}{{ include "deepest" 1 }}"#),
        ("down", r#"{{ include "deepest" 1 }}{{ include "down" . }}"#),
        ("deepest", deepest.as_str()),
        ("nested", nested.as_str()),
        ("tree", r#"{{ if . }}{{ include "tree" (sub1 .) }}{{ include "tree" (sub1 .) }}{{ end }}"#),
        ("large", r#"{{ range 3 }}{{ indent 500000 "" }}{{ end }}"#),
    ];
    for (name, limit) in [
        ("endless", "64 deep"),
        ("down", "64 deep"),
        ("nested", "64 deep"),
        ("tree", "200,000 steps"),
        ("large", "1 MiB"),
    ] {
        let source = format!(r#"{{{{ $_ := include "{name}" 30 }}}}"#);
        let error = std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().stack_size(2 << 20);
            thread.spawn_scoped(scope, || run(&helpers, &source)).unwrap().join().unwrap()
        });
        assert!(error.unwrap_err().to_string().contains(limit), "{name}");
    }
}

#[test]
fn a_mistake_in_a_helper_or_in_its_call_is_refused_when_the_template_is_applied() {
    let argument = "spec.runtime.pod.containers[0].args[0]";
    for (helper, source, path, part) in [
        ("a", r#"{{ include "fulname" . }}"#, argument, r#"did you mean "fullname"?"#),
        ("a", r#"{{ template "fulname" . }}"#, argument, r#"did you mean "fullname"?"#),
        ("a", "{{ include .Name . }}", argument, "a name that is written out"),
        ("a", r#"{{ define "fullname" }}b{{ end }}"#, argument, "both a helper and a define"),
        (
            "{{ .Nmae }}",
            r#"{{ include "fullname" . }}"#,
            argument,
            r#"did you mean "Name"? (in the helper "fullname")"#,
        ),
        ("{{ if }}", r#"{{ include "fullname" . }}"#, "spec.helpers.fullname", "never closed"),
        ("{{ uper . }}", "a", "spec.helpers.fullname", r#"did you mean "upper"?"#),
        (r#"{{ $_ := set .Variables "a" 1 }}"#, "a", "spec.helpers.fullname", "can change only a variable"),
    ] {
        let wrong = template(&format!("helpers: {{fullname: '{helper}'}}"), json!({}), json!({"args": [source]}));
        World::default().rejects(&wrong, path, part);
        assert_eq!(World::default().judge(&wrong).refusals().count(), 1, "{source}");
    }
}

#[test]
fn what_a_helper_reads_counts_for_blame_secrets_live_values_and_rbac() {
    const CALL: &str = r#"'{{ include "h" (dict "root" $) }}'"#;
    let with = |body: &str, fields: &str| {
        let fields = format!("variables: {{num: {{}} }}, helpers: {{h: '{{{{ {body} }}}}'}}, {fields}");
        template(&fields, json!({}), json!({}))
    };
    let dividing = with("div 1 .root.Variables.num", &format!("config: {{defaults: {{a: {CALL} }} }}"));
    World::of(&dividing).rejects(&component("{num: '0'}"), "spec.variables.num", "divides by zero");

    let leaking = with(
        ".root.Variables.num",
        &format!("config: {{secret: true, defaults: {{a: {CALL} }} }}, outputs: {{o: {CALL} }}"),
    );
    World::default().rejects(&leaking, "spec.outputs.o", "feeds secret config");

    let policy = "{name: net, object: {apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, spec: {}}}";
    let early = with(
        ".root.Resources.net.metadata.uid",
        &format!("resources: [{policy}], config: {{defaults: {{a: {CALL} }} }}"),
    );
    World::default().rejects(&early, "spec.config.defaults.a", "does not come after it");

    let role = format!("{{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, rules: [{{verbs: [{CALL}]}}]}}");
    let granting =
        with(".root.Variables.num", &format!("namespaceSelector: {{a: b}}, resources: [{{name: r, object: {role} }}]"));
    World::default().rejects(&granting, "spec.resources[0].object.rules[0].verbs[0]", "a tenant could choose");
}

#[test]
fn a_loop_or_a_helper_builds_a_list_and_only_its_own_references_expand() {
    let env = r#"
        {{- $env := list }}
        {{- range $name, $value := .Variables.env }}
          {{- if eq $name "PATH" }}{{ fail "PATH is the image's" }}{{ end }}
          {{- $env = append $env (dict "name" $name "value" (printf "$(HOME)/%s" $value)) }}
        {{- end }}
        {{ toJson $env }}"#;
    let fields = format!("variables: {{env: {{type: object}} }}, helpers: {{env: {} }}", json!(env));
    let optional = "{{ with .Variables.env.MODE }}{{ toJson (list .) }}{{ end }}";
    let quoted = "{{ if true }}{{ toJson .Name }}{{ end }}";
    for source in [env, r#"{{ include "env" . }}"#, r#"{{ template "env" . }}"#] {
        let container = json!({"env": source, "command": optional, "args": [quoted]});
        let pod = pod_template(&template(&fields, json!({}), container), "{env: {A: $(B)}}");
        let container = &pod["spec"]["containers"][0];
        assert_eq!(container["env"], json!([{"name": "A", "value": "$(HOME)/$$(B)"}]), "{source}");
        assert_eq!((&container["command"], &container["args"]), (&Value::Null, &json!([r#""web""#])));
    }
    for source in
        ["{{ range .Variables.env }}{{ toJson . }}{{ end }}", "{{ toJson list }}{{ toJson list }}", "[{{ toJson 1 }}]"]
    {
        let wrong = template(&fields, json!({}), json!({"args": source}));
        World::default().rejects(&wrong, "spec.runtime.pod.containers[0].args", "one toJson action");
    }
}

#[test]
fn labels_and_annotations_may_be_one_template_whose_result_is_checked() {
    let source = "{{ $all := dict }}{{ range $key, $value := .Variables.tags }}{{ $_ := set $all $key $value }}{{ end }}{{ toJson $all }}";
    let tagged =
        template("variables: {tags: {type: object}}", json!({"labels": source, "annotations": source}), json!({}));
    let metadata = &pod_template(&tagged, "{tags: {tier: 1, gone: null}}")["metadata"];
    assert_eq!([&metadata["labels"]["tier"], &metadata["annotations"]["tier"]], ["1", "1"]);
    assert!(metadata["labels"].get("gone").is_none());
    for (tags, part) in [
        (
            "{stackgate.dev/component: db}",
            "Stackgate's to set; choose another key (in spec.runtime.annotations.stackgate.dev/component",
        ),
        ("{'a b': c}", "(in spec.runtime.labels.a b"),
        ("{a: b c}", "(in spec.runtime.labels.a of"),
        ("{a: [b]}", "takes a string"),
    ] {
        World::of(&tagged).rejects(&component(&format!("{{tags: {tags} }}")), "spec.variables.tags", part);
    }
    let text = template("", json!({"serviceLabels": "a={{ .Name }}", "port": 80}), json!({}));
    World::default().rejects(&text, "spec.runtime.serviceLabels", "takes a map, not a string");
    let list = template("", json!({"labels": "{{ toJson (list 1) }}"}), json!({}));
    assert!(World::of(&list).judge(&component("{}")).to_string().contains("takes a map"));
}
