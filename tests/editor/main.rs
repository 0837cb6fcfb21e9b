//! `stackgate explain -o jsonschema` in the real yaml-language-server, which npm fetches.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "a panic is how a test fails")]

mod language_server;

use std::fs;
use std::path::Path;
use std::process::Command;

use language_server::LanguageServer;
use stackgate_harness::Output;
use tempfile::NamedTempFile;

const TEMPLATE: &str = r#"
apiVersion: stackgate.dev/v1alpha1
kind: Template
metadata: {name: app}
spec:
  variables:
    database: {pattern: "^[a-z]+$", formerly: [dbName]}
    workers: {type: integer, default: 2, maximum: 64}
    mode: {enum: [fast, safe], default: safe}
    memory: {type: quantity, default: 1Gi}
    debug: {type: boolean, default: false, deprecated: Use the Stack's debug}
    region: {fromStack: region}
    shout: {pattern: "(?i)^loud$", default: LOUD}
    shards: {type: array, items: component, default: []}
    mail: {type: object, properties: {host: {default: smtp}, port: {type: integer, default: 25}}}
    routes: {type: array, default: [], properties: {path: {}}}
  config: {defaults: {log.level: info}, additionalKeys: "^x-"}
  storage: [{name: data, size: 1Gi, mountPath: /data}]
  runtime: {pod: {containers: [{name: app, image: "app:1"}]}}
---
apiVersion: stackgate.dev/v1alpha1
kind: Stack
metadata: {name: shop}
spec: {variables: {region: north}}
"#;

fn stackgate(args: &[&str], stdin: &str) -> Output {
    Output::of(Command::new(env!("CARGO_BIN_EXE_stackgate")).args(args).env("KUBECONFIG", "/dev/null"), stdin)
}

/// A server that knows the Templates in this text, and the file that it has them from.
fn editor(templates: &str) -> (LanguageServer, NamedTempFile) {
    let schema = NamedTempFile::with_suffix(".json").unwrap();
    fs::write(&schema, stackgate(&["explain", "-o", "jsonschema", "-f", "-"], templates).succeeded().stdout).unwrap();
    (LanguageServer::start(schema.path()), schema)
}

fn component(spec: &str) -> String {
    format!(
        "apiVersion: stackgate.dev/v1alpha1\nkind: Component\nmetadata: {{name: web, namespace: shop}}\nspec:\n  template: app\n  {spec}\n"
    )
}

#[test]
fn it_marks_what_check_refuses_and_nothing_that_check_takes() {
    let (mut editor, _schema) = editor(TEMPLATE);
    let cases = [
        ("variables: {database: shop}", ""),
        ("variables: {database: shop, workers: '8', memory: 2, mode: null, shout: Loud, region: south}", ""),
        ("variables: {database: shop, mail: {port: 587}, routes: [{path: /}], shards: [a, b]}", ""),
        ("variables: {database: shop}\n  config: {log.level: debug, x-more: '1'}\n  storage: {data: {size: 2Gi}}", ""),
        ("version: '1'", "variables"),
        ("variables: {workers: 1}", "database"),
        ("variables: {database: Shop}", "pattern"),
        ("variables: {database: yes}", "string"),
        ("variables: {database: shop, wrokers: 1}", "wrokers"),
        ("variables: {database: shop, workers: 65}", "maximum of 64"),
        ("variables: {database: shop, workers: many}", "type integer"),
        ("variables: {database: shop, mode: slow}", "\"fast\", \"safe\""),
        ("variables: {database: shop, memory: 2Gx}", "type quantity"),
        ("variables: {database: shop, shards: [Not_A_Name]}", "pattern"),
        ("variables: {database: shop, mail: {hots: a}}", "hots"),
        ("variables: {database: shop, routes: [{}]}", "path"),
        ("variables: {database: shop}\n  config: {log.levle: debug}", "log.levle"),
        ("variables: {database: shop}\n  config: {log.level: 1}", "string"),
        ("variables: {database: shop}\n  storage: {dta: {size: 2Gi}}", "dta"),
        ("variables: {database: shop}\n  replcas: 1", "replcas"),
    ];
    for (spec, part) in cases {
        let problems = editor.problems(&component(spec));
        assert!(problems.join("\n").contains(part) && problems.is_empty() == part.is_empty(), "{spec}: {problems:?}");
        let checked = stackgate(&["check", "-"], &format!("{TEMPLATE}---\n{}", component(spec)));
        assert_eq!(checked.success(), part.is_empty(), "{spec}: {checked}");
    }
    assert_eq!(editor.problems(&component("variables: {dbName: shop}")), ["It is now called \"database\"."]);
    assert_eq!(editor.problems(&component("variables: {database: a, debug: true}")), ["Use the Stack's debug"]);
}

#[test]
fn it_offers_the_inputs_of_the_components_template() {
    let (mut editor, _schema) = editor(&format!("{TEMPLATE}---\n{}", include_str!("../../examples/shop.yaml")));
    let cases = [
        (component("variables:\n    |"), "workers", "dbName"),
        (component("variables:\n    mode: |"), "fast", "workers"),
        (component("variables:\n    mail:\n      |"), "port", "workers"),
        (component("config:\n    |"), "log.level", "greeting"),
        (component("config:\n    |").replace("template: app", "template: web"), "greeting", "workers"),
        (component("").replace("template: app", "template: |"), "postgres", "workers"),
        ("apiVersion: stackgate.dev/v1alpha1\nkind: |".to_owned(), "Component", "Deployment"),
    ];
    for (document, offered, not_offered) in cases {
        let labels = editor.completions(&document);
        let has = |label: &str| labels.iter().any(|found| found == label);
        assert!(has(offered) && !has(not_offered), "{document}: {labels:?}");
    }
}

#[test]
fn it_finds_no_fault_in_the_examples_or_in_objects_of_other_projects() {
    let mut examples = vec![TEMPLATE.to_owned()];
    for entry in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("examples")).unwrap() {
        let path = entry.unwrap().path();
        if path.is_file() {
            examples.push(fs::read_to_string(path).unwrap());
        }
    }
    for example in examples {
        let (mut editor, _schema) = editor(&example);
        assert_eq!(editor.problems(&example), [""; 0], "{example}");
    }
    let (mut editor, _schema) = editor(TEMPLATE);
    assert_eq!(
        editor.problems("apiVersion: kustomize.config.k8s.io/v1alpha1\nkind: Component\nresources: []"),
        [""; 0]
    );
    let nested = editor.problems(&TEMPLATE.replace("{default: smtp}", "{defualt: smtp}"));
    assert!(nested.join("\n").contains("defualt"), "{nested:?}");
}
