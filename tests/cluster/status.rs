//! `stackgate status` and `explain`, against a cluster.

use serde_json::{Value, json};
use stackgate_harness::{Cluster, ControlPlane, Output, eventually, unique};

use crate::fixtures::Web;
use crate::{STACKGATE, shared};

fn stackgate(cluster: &Cluster, args: &[&str]) -> Output {
    Output::of(cluster.command(STACKGATE).args(args).env("NO_COLOR", "1"), "")
}

fn object(kind: &str, name: &str, spec: &Value) -> Value {
    json!({"apiVersion": "stackgate.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn template(name: &str) -> Value {
    let pod = json!({"containers": [{"name": "main", "image": "nginx:{{ .Version }}"}]});
    object(
        "Template",
        name,
        &json!({"version": "1.27", "runtime": {"pod": pod}, "monitors": [{"name": "{{ .Name }}-pods"}]}),
    )
}

/// The lines, with one space between columns.
fn lines(text: &str) -> Vec<String> {
    text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

#[test]
fn status_draws_a_stack_in_dependency_order_and_a_watch_follows_it() {
    let ns = shared().namespace("status");
    let (web, db) = (unique("web"), unique("db"));
    ns.create(&object("Stack", ns.name(), &json!({})));
    ns.create(&template(&web));
    ns.create(&object("Component", "app", &json!({"template": web, "dependsOn": ["store"]})));
    ns.create(&object("Component", "store", &json!({"template": db})));
    ns.wait_condition("component/app", "Ready", false, "WaitingForDependency");
    ns.wait_condition("component/store", "Ready", false, "TemplateNotFound");

    let drawn = lines(&stackgate(&ns, &["status", ns.name()]).succeeded().stdout);
    assert!(drawn[0].starts_with(&format!("Stack {ns} ")) && drawn[0].contains(" 0/2 "), "{drawn:#?}");
    assert!(drawn[1].starts_with("├─ store ") && drawn[1].contains("TemplateNotFound: "), "{drawn:#?}");
    assert!(
        drawn[2].starts_with("└─ app ") && drawn[2].contains("WaitingForDependency: waits for store"),
        "{drawn:#?}"
    );

    let watch = ns.sandbox().spawn(ns.name(), ns.command(STACKGATE).args(["status", ns.name(), "--watch", "-o=json"]));
    let latest =
        || watch.logs().lines().rev().find_map(|line| serde_json::from_str::<Value>(line).ok()).unwrap_or_default();
    eventually("the first frame", latest, |tree| tree["stacks"][0]["components"][1]["waitsFor"] == json!(["store"]));
    ns.create(&template(&db));
    eventually("a ready frame", latest, |tree| tree["stacks"][0]["ready"] == true);

    let expected = [
        format!("Stack {ns} Ready 2/2"),
        format!("├─ store ({db}) Ready 1/1 1.27"),
        "│ └─ monitor store-pods Ready 1/1 1.27".to_owned(),
        format!("└─ app ({web}) Ready 1/1 1.27"),
        "└─ monitor app-pods Ready 1/1 1.27".to_owned(),
    ];
    let matches = |drawn: &Vec<String>| {
        drawn.windows(5).any(|five| five.iter().zip(&expected).all(|(line, start)| line.starts_with(start)))
    };
    eventually("the tree among all Stacks", || lines(&stackgate(&ns, &["status", "-A"]).succeeded().stdout), matches);

    let exported = ns.kubectl(&[
        "get",
        "-o=yaml",
        &format!("stack/{ns}"),
        &format!("templates.stackgate.dev/{web}"),
        &format!("templates.stackgate.dev/{db}"),
        "component/app",
        "component/store",
    ]);
    let checked = Output::of(ns.command(STACKGATE).args(["check", "-"]), exported).succeeded();
    assert!(checked.stdout.starts_with("Checked 5 objects: 0 errors, 0 warnings."), "{checked}");
}

#[test]
fn status_of_one_namespace_needs_rights_only_there() {
    let ns = shared().namespace("status");
    ns.create(&object("Component", "alone", &json!({"template": unique("absent")})));
    ns.kubectl(&[
        "create",
        "role",
        "reader",
        "--verb=list,watch",
        "--resource=components.stackgate.dev,workloadmonitors",
    ]);
    ns.kubectl(&["create", "rolebinding", "reader", "--role=reader", &format!("--user={ns}")]);
    let reader = ns.as_user(ns.name());

    let shown =
        eventually("the role to count", || stackgate(&reader, &["status", ns.name(), "-o", "json"]), Output::success);
    let stack = &serde_json::from_str::<Value>(&shown.stdout).unwrap()["stacks"][0];
    assert_eq!((&stack["standalone"], &stack["ready"]), (&json!(true), &json!(false)));
    assert_eq!(stack["components"][0]["name"], "alone");

    for args in [&["status"][..], &["status", "-n", ns.name()]] {
        assert!(stackgate(&reader, args).succeeded().stdout.contains("alone"));
    }
    let refused = stackgate(&reader, &["status", "-A"]);
    assert!(refused.code == Some(2) && refused.stderr.contains("is forbidden"), "{refused}");
    let absent = stackgate(&ns, &["status", "no-such-stack"]);
    assert!(absent.code == Some(2) && absent.stderr.contains(r#"found no Stack "no-such-stack""#), "{absent}");
}

#[test]
fn the_flags_choose_the_cluster_and_one_without_stackgate_is_called_that() {
    let bare = ControlPlane::without_controllers();
    let kubeconfig = format!("--kubeconfig={}", bare.kubeconfig().display());
    let run = |args: &[&str]| Output::of(bare.sandbox().command(STACKGATE).args(args).arg(&kubeconfig), "");
    for (args, cause) in [
        (&["status", "--context=test"][..], "is Stackgate installed in this cluster?"),
        (&["explain", "web"], "Stackgate is not installed in this cluster"),
        (&["status", "--context=other"], "other"),
    ] {
        let failed = run(args);
        assert!(failed.code == Some(2) && failed.stderr.contains(cause), "{failed}");
    }
}

#[test]
fn explain_lists_the_inputs_and_its_component_is_admitted() {
    let (ns, name) = (shared().namespace("explain"), unique("db"));
    let template = format!(
        r#"apiVersion: stackgate.dev/v1alpha1
kind: Template
metadata: {{name: {name}}}
spec:
  description: "A database.\nkind: Stack"
  variables:
    "on": {{type: boolean}}
    mode: {{enum: ["yes", "no"], immutable: true}}
    workers: {{type: integer, minimum: 3, description: How many run}}
    memory: {{type: quantity, default: 128Mi}}
  config: {{secret: true, defaults: {{token: hunter2}}}}
  keys: [{{name: admin, key: password, env: PASSWORD}}]
  storage: [{{name: data, mountPath: /data}}]
  runtime: {{port: 80, expose: [Ingress], pod: {{containers: [{{name: db, image: "db:{{{{ .Version }}}}"}}]}}}}
"#
    );
    ns.accepts(&template);
    let explained = stackgate(&ns, &["explain", &name]).succeeded().stdout;
    for line in [
        "# A database.",
        r#"# memory default "128Mi" quantity"#,
        "# mode required string, one of yes | no, immutable",
        "# workers required integer, at least 3. How many run",
        "# token secret",
        "# data required at /data, outlives the Component",
        "# admin key password in $PASSWORD",
        "# Ingress",
    ] {
        assert!(lines(&explained).iter().any(|shown| shown == line), "no {line:?} in\n{explained}");
    }
    ns.apply(&explained, &["--dry-run=server"]).succeeded();
    assert_eq!(Output::of(ns.command(STACKGATE).args(["explain", &name, "-f", "-"]), template).stdout, explained);

    let slip = stackgate(&ns, &["explain", &format!("{name}x")]);
    assert!(slip.code == Some(2) && slip.stderr.contains(&format!("did you mean {name:?}?")), "{slip}");
}

#[test]
fn the_json_schema_is_the_same_from_the_cluster_and_from_files() {
    let ns = shared().namespace("schema");
    let web = Web::applied(&ns, "{config: {secret: true, defaults: {password: marker}}}");
    let explain = |args: &[&str], stdin: &str| {
        Output::of(ns.as_user("anyone").command(STACKGATE).args(["explain", "-o=jsonschema"]).args(args), stdin)
    };
    let from_files = explain(&["-f", "-"], &web.template("{}")).succeeded().stdout;
    assert_eq!(explain(&[&web.name], "").succeeded().stdout, from_files);
    assert!(explain(&[], "").succeeded().stdout.contains(&web.name));

    let schema: Value = serde_json::from_str(&from_files).unwrap();
    let inputs = &schema["definitions"]["Component"]["properties"]["spec"]["allOf"][0]["then"]["properties"];
    assert_eq!(inputs["variables"]["properties"]["workers"]["maximum"], 64);
    assert!(inputs["config"]["properties"]["password"].is_object() && !from_files.contains("marker"));

    let broken = explain(&["-f", "-"], &web.template("{variables: {workers: {default: 99}}}"));
    assert!(broken.code == Some(1) && broken.stdout.is_empty() && broken.stderr.contains("<stdin>:1:"), "{broken}");
}
