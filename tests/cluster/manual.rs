//! The manual's examples, applied as they are written.

use std::{fs, path::Path};

use serde_json::{Value, json};
use stackgate_harness::{Cluster, Output, Sandbox, eventually, unique};

use crate::{
    STACKGATE,
    fixtures::{merged, object, yaml},
    private, setup,
};

fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    let opening = format!("```{language}\n");
    page.split(&opening).skip(1).map(|rest| rest.split("```").next().unwrap()).collect()
}

/// A Template with this `spec`, and a Component that makes it render.
fn in_use(name: &str, spec: &Value, component: &str) -> Vec<Value> {
    let mut template =
        object("Template", name, "{version: '1', runtime: {port: 80, pod: {containers: [{name: app, image: app}]}}}");
    json_patch::merge(&mut template["spec"], spec);
    vec![template, merged(object("Component", name, component), &format!("spec: {{template: {name}}}"))]
}

/// The whole objects that an excerpt is from. A new excerpt fails the test until it has a place here.
fn completed(page: &str, excerpt: &Value) -> Vec<Value> {
    let has = |field| excerpt.get(field).is_some();
    let variables = yaml("{args: {type: array, default: [a]}, nodeSelector: {type: object, default: {}}}");
    match page {
        "monitors.md" => vec![merged(
            object("Template", "zones", "release: {chart: zones, defaults: {zones: {}}}"),
            &json!({"spec": {"monitors": excerpt}}).to_string(),
        )],
        "adoption.md" => {
            let spec = yaml("{keys: [{name: admin}], storage: [{name: data, size: 1Gi, mountPath: /data}]}");
            in_use("claimed", &spec, &excerpt.to_string())
        }
        "resources.md" if has("kind") => vec![excerpt.clone()],
        // The CRDs of most recipes are not here, so no Component of theirs could run.
        "resources.md" => {
            let name = if has("outputs") { "cnpg".to_owned() } else { unique("recipe") };
            in_use(&name, excerpt, "{}")[..1].to_vec()
        }
        "templates.md" => in_use(&unique("nested"), excerpt, "variables: {mail: {host: smtp}}"),
        "stacks.md" => in_use("wired", excerpt, "variables: {db: db}"),
        "storage-and-keys.md" if has("storage") => in_use("stateful", excerpt, "{}"),
        "storage-and-keys.md" => {
            vec![merged(object("Component", "brought", &excerpt.to_string()), "spec: {template: stateful}")]
        }
        "template-language.md" if has("runtime") => {
            let variables = "variables: {billing: {type: component}, labels: {type: object, default: {}}, env: {type: object, default: {a: b}}}";
            in_use(&unique("helped"), &merged(excerpt.clone(), variables), "variables: {billing: storefront}")
        }
        "template-language.md" => {
            let name = if has("nodeSelector") { "optional" } else { "typed" };
            in_use(name, &json!({"variables": variables, "runtime": {"pod": excerpt}}), "{}")
        }
        // The API server's own configuration file, which no cluster takes as an object.
        "certificates.md" if excerpt["kind"] == "AdmissionConfiguration" => Vec::new(),
        _ => panic!("nothing runs this example in {page}: {excerpt}"),
    }
}

#[test]
fn every_yaml_example_is_admitted_and_every_component_in_one_runs() {
    let cluster = setup().crd("flux-helmreleases").start();
    let (root, shop) = (Path::new(env!("CARGO_MANIFEST_DIR")), cluster.within("shop"));
    shop.accepts(include_str!("../../examples/shop.yaml"));
    cluster.within("forum").accepts(include_str!("../../examples/forum.yaml"));
    shop.kubectl(&["create", "secret", "generic", "from-vault", "--from-literal=password=brought"]);

    let mut pages: Vec<_> = fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path()).collect();
    pages.sort();
    for path in pages.into_iter().chain([root.join("README.md")]) {
        let (page, text) = (path.file_name().unwrap().to_str().unwrap(), fs::read_to_string(&path).unwrap());
        for block in blocks(&text, "yaml") {
            if block.contains("namespace: forum") {
                cluster.within("forum").accepts(block);
            } else if block.starts_with("apiVersion: stackgate.dev/") {
                shop.accepts(block);
            } else if block.starts_with("resources:") && page == "install.md" {
                let folder = shop.sandbox().path().join("overlay");
                fs::create_dir(&folder).unwrap();
                fs::write(folder.join("kustomization.yaml"), block).unwrap();
                std::os::unix::fs::symlink(root, shop.sandbox().path().join("stackgate")).unwrap();
                assert!(
                    shop.kubectl(&["kustomize", folder.to_str().unwrap()])
                        .contains("image: registry.example.com/stackgate")
                );
            } else {
                for object in completed(page, &yaml(block)) {
                    shop.accepts(&object.to_string());
                }
            }
        }
    }
    let components = shop.names("component", "");
    assert!(
        ["checkout", "orders", "typed"].iter().all(|name| components.contains(&(*name).to_owned())),
        "{components:?}"
    );
    for name in components {
        shop.wait_ready(&format!("component/{name}"));
    }

    let shown = blocks(include_str!("../../README.md"), "console")[0];
    let mistaken = object("Component", "checkout", "{template: nginx, variables: {workers: 400, memory: 2Gx}}");
    let printed = cluster.namespace("first-try").apply(&mistaken.to_string(), &[]).stderr;
    assert!(shown.lines().skip(1).all(|line| printed.contains(line)), "{printed}");
}

#[test]
fn the_shop_looks_as_shown_and_can_be_backed_up_restored_elsewhere_and_erased() {
    let (page, files) = (include_str!("../../docs/storage-and-keys.md"), Sandbox::create());
    let password = |cluster: &Cluster| cluster.within("shop").get("secret/db-admin")["data"]["password"].take();
    let first = private();
    first.accepts(include_str!("../../examples/shop.yaml"));
    for shown in &blocks(include_str!("../../docs/command-line.md"), "console")[1..] {
        let (line, expected) = shown.strip_prefix("$ stackgate ").unwrap().split_once('\n').unwrap();
        let run = || {
            let mut command = first.command(STACKGATE);
            Output::of(command.args(line.split(' ')).current_dir(env!("CARGO_MANIFEST_DIR")), "").stdout
        };
        eventually(line, run, |printed| printed == expected);
    }
    first.follow(page, "Back up", files.path());
    let before = password(&first);
    drop(first);

    let second = private();
    second.follow(page, "Restore", files.path());
    let shop = second.within("shop");
    shop.wait_ready("component/db");
    shop.wait_until("pvc/db-data", |claim| claim["status"]["phase"] == "Bound");
    shop.wait_ready("component/storefront");
    assert!(before.is_string() && password(&second) == before);

    second.follow(page, "Erase", files.path());
    for kind in ["secret", "pvc", "pv"] {
        assert_eq!(second.list_everywhere(kind, "stackgate.dev/component=db"), [Value::Null; 0]);
    }
}
