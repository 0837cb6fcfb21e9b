//! Planning as a whole. Storage, keys and dependencies have tests of their own.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::plan_after;
use crate::{Cause, Kind, ResolvedComponent, world::World};

const POD: &str = r#"pod: {containers: [{name: app, image: "app:1"}]}"#;

fn template(spec: &str) -> String {
    format!("{{kind: Template, metadata: {{name: web}}, spec: {{{spec}}}}}")
}

fn component(spec: &str) -> String {
    named("web", spec)
}

fn named(name: &str, spec: &str) -> String {
    format!("{{kind: Component, metadata: {{name: {name:?}}}, spec: {{template: web, {spec}}}}}")
}

fn with(spec: &str) -> World {
    World::of(&template(&format!("runtime: {{{POD}}}, {spec}")))
}

#[test]
fn a_variable_is_held_to_its_type_and_rules() {
    let table = [
        ("{type: string}", "1.10", Err("quote it")),
        ("{type: string}", "true", Err("quote it")),
        ("{type: string, pattern: '^[a-z]+$'}", "A", Err("does not match the pattern ^[a-z]+$")),
        ("{type: string, enum: [a, b]}", "c", Err(r#"use one of "a", "b""#)),
        ("{type: integer}", "'4'", Ok(json!(4))),
        ("{type: integer}", "1.5", Err("not an integer")),
        ("{type: integer, enum: [1, 3]}", "3", Ok(json!(3))),
        ("{type: integer, minimum: 1}", "0", Err("use at least 1")),
        ("{type: integer, maximum: 64}", "64", Ok(json!(64))),
        ("{type: number, maximum: 0.3}", "0.3", Ok(json!(0.3))),
        ("{type: number, minimum: 0.7}", "0.7", Ok(json!(0.7))),
        ("{type: number, maximum: 0.5}", "0.51", Err("use at most 0.5")),
        ("{type: boolean}", "'false'", Ok(json!(false))),
        ("{type: boolean}", "1", Err("use true or false")),
        ("{type: quantity}", "1", Ok(json!("1"))),
        ("{type: quantity, maximum: 1Gi}", "1024Mi", Ok(json!("1024Mi"))),
        ("{type: quantity, maximum: 1Gi}", "1.5Gi", Err("use at most 1Gi")),
        ("{type: quantity}", "''", Err("not a quantity")),
        ("{type: array, items: integer}", "[1, '2']", Ok(json!([1, 2]))),
        ("{type: array}", "a", Err("not a list")),
        ("{type: object}", "{a: [1]}", Ok(json!({"a": [1]}))),
        ("{type: object}", "[]", Err("not an object")),
    ];
    for (rule, value, expected) in table {
        let world =
            with(&format!("variables: {{x: {rule}}}, config: {{files: {{x: '{{{{ toJson .Variables.x }}}}'}}}}"));
        let web = component(&format!("variables: {{x: {value}}}"));
        match expected {
            Err(part) => world.rejects(&web, "spec.variables.x", part),
            Ok(expected) => {
                let files = world.with(&web).child("web", Kind::ConfigMap, "web-config");
                assert_eq!(files["data"]["x"], expected.to_string(), "{rule} {value}");
            }
        }
    }
    with("variables: {x: {type: array, items: {type: string}}}").rejects(
        &component("variables: {x: [a, 1]}"),
        "spec.variables.x[1]",
        "quote it",
    );
}

#[test]
fn all_problems_come_at_once_and_none_twice() {
    let pod = r#"pod: {containers: [{name: app, image: "app:{{ .Version }}", args: ["{{ .Variables.workers }}"]}]}"#;
    let world = World::of(&template(&format!(
        "variables: {{workers: {{type: integer}}}}, config: {{defaults: {{greeting: hi}}}}, runtime: {{{pod}}}"
    )));
    let problems =
        world.judge(&named("1web", "version: a b, replicas: -1, variables: {wrokers: 1}, config: {greting: x}"));
    let paths: Vec<String> = problems.iter().map(|problem| problem.path.to_string()).collect();
    let expected = [
        "metadata.name",
        "spec.replicas",
        "spec.variables.wrokers",
        "spec.variables.workers",
        "spec.config.greting",
        "spec.version",
    ];
    assert_eq!(paths, expected);
}

#[test]
fn a_template_is_checked_by_itself() {
    let runtime = |more: &str| format!("runtime: {{{POD}, {more}}}");
    let beside = |more: &str| format!("runtime: {{{POD}}}, {more}");
    let table = [
        (String::new(), "spec.runtime", "is missing"),
        (beside("release: {chart: x}"), "spec.release", "two Templates"),
        (beside("category: a b"), "spec.category", "not a valid label value"),
        (beside("variables: {x: {type: integer, default: 0, minimum: 1}}"), "spec.variables.x.default", "at least 1"),
        (beside("variables: {x: {type: integer, pattern: a}}"), "spec.variables.x.pattern", "applies only to strings"),
        (beside("variables: {x: {pattern: '('}}"), "spec.variables.x.pattern", "regular expression"),
        (beside("variables: {x: {type: integer, minimum: 2, maximum: 1}}"), "spec.variables.x.minimum", "above `maximum`"),
        (beside("config: {defaults: {a: '{{ if false }}{{ .Nmae }}{{ end }}'}}"), "spec.config.defaults.a", r#""Name""#),
        (beside("config: {defaults: {a: '{{ .Port }}'}}"), "spec.config.defaults.a", "Port"),
        (beside("config: {defaults: {a-b: x, a.b: x}}"), "spec.config.defaults.a.b", "A_B"),
        (beside("config: {files: {config.yaml: x}}"), "spec.config.files.config.yaml", "rename one"),
        (beside("config: {mountPath: etc}"), "spec.config.mountPath", "absolute path"),
        (beside("keys: [{name: env}]"), "spec.keys[0].name", "reserved"),
        (beside("keys: [{name: a}, {name: a}]"), "spec.keys[1].name", "its own name"),
        (beside("keys: [{name: a, length: 0}]"), "spec.keys[0].length", "1 to 4096"),
        (beside("keys: [{name: a, env: A}], config: {defaults: {a: x}}"), "spec.keys[0].env", "keep one"),
        (beside("namespaceSelector: {matchLabel: {a: b}}"), "spec.namespaceSelector", "expected a string"),
        (runtime("port: 70000"), "spec.runtime.port", "1 to 65535"),
        (runtime("port: [1]"), "spec.runtime.port", "expected a string, number or boolean"),
        (runtime("targetPort: 80"), "spec.runtime.targetPort", "set spec.runtime.port"),
        (runtime("labels: {stackgate.dev/component: x}"), "spec.runtime.labels.stackgate.dev/component", "Stackgate's to set"),
        ("runtime: {pod: {containers: [{name: a, image: a, imagePullPolcy: Never}]}}".into(), "spec.runtime.pod.containers[0].imagePullPolcy", "imagePullPolicy"),
        ("runtime: {pod: {containers: [{name: a, image: a, env: [{name: A}, {name: A}]}]}}".into(), "spec.runtime.pod.containers[0].env", "listed twice"),
        ("runtime: {pod: {containers: [{name: a, image: a, volumeMounts: [{name: confg, mountPath: /c}]}]}}, config: {}".into(), "spec.runtime.pod.containers[0].volumeMounts[0]", r#"did you mean "config""#),
    ];
    for (spec, path, part) in table {
        World::default().rejects(&template(&spec), path, part);
    }
}

#[test]
fn config_keys_are_checked_and_limited() {
    let world = with("config: {defaults: {log.level: info}, additionalKeys: '^(log|x)'}");
    world.accepts(&component("config: {x-ray: 'on'}"));
    world.rejects(&component("config: {lg.level: x}"), "spec.config.lg.level", r#"did you mean "log.level"?"#);
    world.rejects(&component("config: {log-level: x}"), "spec.config.log-level", "LOG_LEVEL");
    world.rejects(&component("config: {x y: x}"), "spec.config.x y", "cannot name an environment variable");
    world.rejects(&component(r#"config: {x: "a\0"}"#), "spec.config.x", "NUL");
    let of_size = |bytes: usize| component(&format!("config: {{x: {}}}", "a".repeat(bytes - 1)));
    world.accepts(&of_size(120 * 1024));
    world.rejects(&of_size(120 * 1024 + 1), "spec.config", "limit of 120 KiB");
}

#[test]
fn the_config_file_and_its_hash_are_frozen_because_a_change_would_restart_users_pods() {
    let web = component(r#"config: {b: "yes", a: plain, c: "0755", d: "x: \"y\"\n", "n": ""}"#);
    let world = with("config: {additionalKeys: '.'}").with(&web);
    let file = "a: plain\nb: \"yes\"\nc: \"0755\"\nd: \"x: \\\"y\\\"\\n\"\n\"n\": \"\"\n";
    assert_eq!(world.child("web", Kind::ConfigMap, "web-config")["data"], json!({"config.yaml": file}));
    assert_eq!(world.plan("web").unwrap().config_hash, hex::encode(Sha256::digest(file)));

    let world = with("config: {additionalKeys: '.', files: {extra: text}}").with(&web);
    assert_eq!(world.plan("web").unwrap().config_hash, hex::encode(Sha256::digest(format!("{file}\0extra\04\0text"))));
}

#[test]
fn any_config_map_reads_back_unchanged() {
    let pieces = [
        "yes",
        "No",
        "on",
        "~",
        "null",
        "0755",
        "1e3",
        "12:30",
        "0x1F",
        "1_000",
        ".inf",
        "2001-01-01",
        "<<",
        "=",
        "a",
        "B",
        " ",
        "\t",
        "\n",
        "\r",
        ": ",
        " #",
        "- ",
        "? ",
        "\"",
        "'",
        "\\",
        "{{ .Name }}",
        "$(X)",
        "[",
        "}",
        "&a",
        "*a",
        "!!int",
        "|",
        ">",
        "%",
        "@",
        "`",
        "é",
        "😀",
        "\u{7f}",
        "\u{85}",
        "\u{a0}",
        "\u{2028}",
        "\u{feff}",
        "\u{ffff}",
        "\0",
        "\u{1b}",
        "...",
    ];
    let world = with("config: {additionalKeys: '', env: false}").with(&component(""));
    for seed in 0..500 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut text = |least| (0..rng.usize(least..4)).map(|_| pieces[rng.usize(..pieces.len())]).collect::<String>();
        let mut web = (*world.component("web")).clone();
        web.spec.config =
            (0..4).map(|_| (text(1), text(0))).filter(|(key, _)| !key.contains(char::is_control)).collect();

        let plan = crate::plan(&web, world.observed()).unwrap();
        let files = serde_json::to_value(&plan.children[0].object).unwrap();
        let read: Value = serde_saphyr::from_str(files["data"]["config.yaml"].as_str().unwrap()).unwrap();
        assert_eq!(read, json!(web.spec.config), "seed {seed}");
    }
}

#[test]
fn config_and_keys_are_wired_into_the_first_container_only() {
    let pod = "pod: {containers: [{name: app, image: a, env: [{name: URL, value: 'x:$(PASSWORD)'}]}, {name: side, image: b}]}";
    let spec = format!(
        "config: {{mountPath: /etc/app}}, keys: [{{name: admin, key: password, env: PASSWORD}}], runtime: {{{pod}}}"
    );
    let deployment = World::of(&template(&spec)).with(&component("")).child("web", Kind::Deployment, "web");
    assert_eq!(deployment["spec"]["selector"], json!({"matchLabels": {"stackgate.dev/component": "web"}}));
    assert_eq!(
        deployment["spec"]["template"]["spec"],
        json!({
            "enableServiceLinks": false,
            "containers": [
                {
                    "name": "app", "image": "a",
                    "env": [
                        {"name": "PASSWORD", "valueFrom": {"secretKeyRef": {"name": "web-admin", "key": "password"}}},
                        {"name": "URL", "value": "x:$(PASSWORD)"},
                    ],
                    "envFrom": [{"configMapRef": {"name": "web-env"}}],
                    "volumeMounts": [{"name": "config", "mountPath": "/etc/app", "readOnly": true}],
                },
                {"name": "side", "image": "b"},
            ],
            "volumes": [{"name": "config", "configMap": {"name": "web-config"}}],
        })
    );
}

#[test]
fn a_key_has_its_length_format_and_prefix() {
    let keys = "keys: [{name: a}, {name: b, format: hex, length: 5, prefix: sk-}, {name: c, format: base64, length: 43}, {name: d, format: base64}]";
    let plan = with(keys).with(&component("")).plan("web").unwrap();
    let mut rng = fastrand::Rng::with_seed(1);
    let mut random = |bytes: &mut [u8]| {
        rng.fill(bytes);
        Ok::<(), ()>(())
    };
    let forms = ["^[A-Za-z0-9]{32}$", "^sk-[0-9a-f]{5}$", "^[A-Za-z0-9+/]{43}=$", "^[A-Za-z0-9+/]{32}$"];
    assert_eq!(plan.keys.len(), forms.len());
    for (generated, form) in plan.keys.iter().zip(forms) {
        let value = generated.generate(&mut random).unwrap();
        assert!(regex::Regex::new(form).unwrap().is_match(&value), "{value}");
    }
}

#[test]
fn a_name_that_a_sibling_would_need_is_taken() {
    let stored =
        "{kind: Component, metadata: {name: a, creationTimestamp: '2026-01-01T00:00:00Z'}, spec: {template: web}}";
    let world = with("keys: [{name: b-c}, {name: c}]").with(stored);
    world.rejects(&named("a-b", ""), "metadata.name", r#"Secret "a-b-c", which would belong to Component "a""#);
    world.accepts(&named("a-x", ""));

    let both = world.with(&stored.replace("name: a,", "name: a-b,").replace("2026", "2027"));
    assert!(both.plan("a").is_ok());
    assert_eq!(
        both.plan("a-b").unwrap_err().iter().map(|problem| problem.cause).collect::<Vec<_>>(),
        [Cause::Conflict]
    );
}

#[test]
fn nothing_that_feeds_secret_config_is_repeated_in_a_problem() {
    let world = with(
        r#"variables: {token: {pattern: '^sk-'}, note: {default: ""}},
        config: {secret: true, defaults: {token: '{{ .Variables.token }}', note: '{{ if .Variables.note }}{{ fail .Variables.note }}{{ end }}'}}"#,
    );
    let problems = world.judge(&component("variables: {token: MARKER, note: MARKER}, config: {typo: MARKER}"));
    assert_eq!(problems.refusals().count(), 3, "{problems}");
    assert!(!problems.to_string().contains("MARKER"), "{problems}");
}

#[test]
fn a_templates_source_is_limited_as_a_whole() {
    let files =
        |count: usize| (0..count).map(|n| format!("f{n}: '{}'", "a".repeat(64 * 1024))).collect::<Vec<_>>().join(", ");
    let of = |count| template(&format!("runtime: {{{POD}}}, config: {{files: {{{}}}}}", files(count)));
    World::default().accepts(&of(16));
    World::default().rejects(&of(17), "spec.config.files.f9", "limit of 1 MiB");
}

#[test]
fn only_secrets_record_an_immutable_variable_that_feeds_secret_config() {
    let world = with(
        "variables: {pin: {pattern: '^M', immutable: true}}, keys: [{name: admin}], storage: [{name: data, size: 1Gi}],
        config: {secret: true, files: {all: '{{ toYaml .Variables }}'}}",
    )
    .with(&component("variables: {pin: MARKER}"));
    for child in world.plan("web").unwrap().children {
        let metadata = serde_json::to_value(&child.object).unwrap()["metadata"].to_string();
        assert!(!metadata.contains("MARKER"), "{metadata}");
        assert_eq!(metadata.contains("sha256:"), child.id.kind == Kind::Secret, "{metadata}");
    }
    world.rejects(&component("variables: {pin: MORE}"), "spec.variables.pin", "keep its first value");
    world.rejects(&component("variables: {pin: other}"), "spec.variables.pin", "the value does not match");
}

#[test]
fn only_a_volume_that_many_may_write_or_none_can_allows_several_pods() {
    let of = |modes: &str| with(&format!("storage: [{{name: data, size: 1Gi, accessModes: [{modes}]}}]"));
    of("ReadWriteOnce, ReadWriteMany").accepts(&component("replicas: 2"));
    of("ReadOnlyMany").accepts(&component("replicas: 2"));
    of("ReadWriteOnce, ReadOnlyMany").rejects(&component("replicas: 2"), "spec.replicas", "two writers");
}

#[test]
fn renaming_the_config_file_restarts_the_pods() {
    let plan = |config: &str| with(&format!("config: {{{config}}}")).with(&component("")).plan("web").unwrap();
    assert!(plan("file: app.yaml").restarts(&plan("")));
}

#[test]
fn a_secret_ref_to_the_generated_key_leaves_it_with_the_data_and_one_to_nothing_warns() {
    let generated = "
        kind: Secret
        metadata: {name: web-admin, labels: {app.kubernetes.io/managed-by: stackgate, stackgate.dev/component: web}}
        data: {admin: eA==}";
    let world = with("keys: [{name: admin}], storage: [{name: data, size: 1Gi}]").with(generated);
    let brings = |secret: &str| component(&format!("keys: {{admin: {{secretRef: {{name: {secret}}}}}}}"));
    assert!(world.accepts(&brings("absent")).to_string().contains(r#"Secret "absent" does not exist yet"#));
    let plan = world.with(&brings("web-admin")).plan("web").unwrap();
    assert!(plan.children.iter().any(|child| &*child.id.name == "web-admin" && child.retained));
}

#[test]
fn an_earlier_template_gives_the_children_and_the_newest_the_permissions() {
    let of = |more: &str, expose: &str| template(&format!("runtime: {{{POD}, port: 80, expose: [{expose}]}}, {more}"));
    let earlier = World::of(&of("version: '1', config: {defaults: {runs: '{{ .Version }}'}}", "NodePort"));
    let planned = |newest: &str| {
        let world = World::of(newest)
            .with("{kind: Namespace, metadata: {name: shop}}")
            .with(&component("serviceType: NodePort"));
        let web = world.component("web");
        let resolved =
            ResolvedComponent::new(&web, world.observed()).with_template(earlier.observed().template("web").unwrap());
        plan_after(None, &resolved)
    };
    let plan = planned(&of("version: '2', variables: {required: {}}", "NodePort")).unwrap();
    let env = plan.children.iter().find(|child| &*child.id.name == "web-env").unwrap();
    assert_eq!(serde_json::to_value(&env.object).unwrap()["data"], json!({"RUNS": "1"}));
    for newest in [of("", ""), of("namespaceSelector: {team: a}", "NodePort")] {
        let causes: Vec<Cause> = planned(&newest).unwrap_err().iter().map(|problem| problem.cause).collect();
        assert_eq!(causes, [Cause::Forbidden], "{newest}");
    }
}
