//! Plain manifests, a chart's output, and bad input.

use serde_json::json;
use stackgate_harness::{Output, Sandbox};

use super::{CHART, Imported, TRAVEL, assert_same_pods_and_services, stackgate};
use crate::{STACKGATE, fixtures::yaml, shared};

const SMALL: &str = "apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
        - name: web
          image: nginx:1.27
";

#[test]
fn services_that_are_alike_share_a_template_and_render_as_they_were() {
    let imported = Imported::of(TRAVEL, &[]);
    // Its node port is below 30086, so the API server has not given it to another test's Service.
    assert_same_pods_and_services(&shared().namespace("travel"), TRAVEL, &imported, &[]);

    for name in ["flights", "hotels", "booking", "mailer", "billing"] {
        assert_eq!(imported.spec("Component", name)["template"], "travel-grpc-service");
    }
    let template = imported.spec("Template", "travel-grpc-service");
    let server = &template["runtime"]["pod"]["containers"][0];
    assert_eq!(server["image"], "registry.example.com:5000/travel/{{ .Name }}:{{ .Version }}");
    assert_eq!(server["ports"], json!([{"containerPort": "{{ .TargetPort }}"}]));
    assert_eq!(template["variables"]["port"]["type"], "integer");
    assert_eq!(template["variables"]["memoryLimit"]["type"], "quantity");
    assert_eq!(template["variables"]["memoryLimit"]["default"], "128Mi");
    assert_eq!(imported.spec("Component", "billing")["version"], "1.10");
    assert!(imported.all("Template").iter().all(|template| !template.to_string().contains("tok-4f9a77c1")));

    assert_eq!(imported.spec("Component", "site")["ingress"], json!({"host": "travel.example.com"}));
    assert_eq!(imported.spec("Component", "cache")["storage"], json!({"data": {"claimName": "valkey-dump"}}));
    imported.notes("ConfigMap/agency", "is shared by several workloads");
    imported.notes("Deployment/billing", "gatewayToken looks like a credential");
    imported.notes("Deployment/cache", r#"spec.strategy is {"type":"Recreate"}"#);
    imported.notes("CronJob/reminders", "spec.startingDeadlineSeconds is 300");
    assert_eq!(Imported::of(TRAVEL, &[]).yaml, imported.yaml);
}

#[test]
fn a_charts_password_stays_out_and_its_hooks_are_never_ordinary_children() {
    let imported = Imported::of(CHART, &["-n", "docs"]);
    assert_same_pods_and_services(&shared().namespace("chart"), CHART, &imported, &["Deployment/kb-wiki"]);
    for password in ["q7Xp2Lm9Tw4Z", "cTdYcDJMbTlUdzRa"] {
        assert!(!imported.yaml.contains(password) && !imported.notes.contains(password));
    }
    let wiki = imported.template_of("kb-wiki");
    let env = "[{name: SECRET_KB_DB_PASSWORD, valueFrom: {secretKeyRef: {name: kb-db, key: password}}},
        {name: DATABASE_URL, value: 'postgres://wiki:$(SECRET_KB_DB_PASSWORD)@kb-db/wiki'}, {name: LOG, value: debug}]";
    assert_eq!(wiki["runtime"]["pod"]["containers"][0]["env"], yaml(env));
    imported.notes("Secret/kb-db", "never copied");
    imported.notes("ConfigMap/kb-wiki-settings", "seems to hold a password");

    let hooks =
        "[{name: migrate, when: BeforeRollout, backoffLimit: 1, container: {command: [wiki, migrate], args: []}}]";
    assert_eq!(wiki["hooks"], yaml(hooks));
    assert_eq!(imported.all("Component").len(), 2);
    imported.notes("Job/kb-cleanup", "is a hook for pre-delete");
    imported.notes("Pod/kb-test-connection", "is a Helm test");

    assert_eq!(wiki["namespaceSelector"], yaml("matchLabels: {kubernetes.io/metadata.name: docs}"));
    let kinds: Vec<_> = wiki["resources"].as_array().unwrap().iter().map(|entry| &entry["object"]["kind"]).collect();
    assert_eq!(kinds, ["HorizontalPodAutoscaler", "PodMonitor", "Role", "RoleBinding"]);
    assert!(imported.spec("Component", "kb-wiki")["replicas"].is_null());
    imported.notes("Deployment/kb-wiki", "spec.minReadySeconds is dropped; it was 5");

    let db = imported.spec("Template", "docs-kb-db");
    assert_eq!(db["storage"], yaml("[{name: data, size: 8Gi, mountPath: /var/lib/db}]"));
    assert_eq!(db["runtime"]["serviceName"], "{{ .Name }}-hl");
    assert!(imported.rendered().contains("exec postgres --port={{ .Port }}"));
}

#[test]
fn the_namespace_is_the_objects_own_then_the_flags_then_the_contexts() {
    let folder = Sandbox::create();
    let kubeconfig = folder.write(
        "config",
        "current-context: here\ncontexts: [{name: here, context: {cluster: none, user: none, namespace: team}}]",
    );
    let namespace = |input: &str, flags: &[&str]| {
        let mut command = folder.command(STACKGATE);
        command.env("KUBECONFIG", &kubeconfig).args(["import", "-"]).args(flags);
        Imported::from(Output::of(&mut command, input)).all("Component")[0]["metadata"]["namespace"].clone()
    };
    assert_eq!(namespace(SMALL, &[]), "team");
    assert_eq!(namespace(SMALL, &["-n", "other"]), "other");
    assert_eq!(namespace(&SMALL.replacen("  name: web", "  name: web\n  namespace: own", 1), &["-n", "other"]), "own");
    assert_eq!(Imported::of(SMALL, &[]).all("Component")[0]["metadata"], json!({"name": "web"}));
    assert_eq!(Imported::of(SMALL, &["--prefix", "acme"]).spec("Component", "web")["template"], "acme-web");
}

#[test]
fn bad_input_is_shown_in_its_file_and_nothing_is_printed() {
    let cases = [
        (SMALL.replace("image: nginx:1.27", "image: [nginx"), "<stdin>:"),
        (SMALL.replace("spec:\n  selector", "spec:\n  replicas: two\n  selector"), "spec.replicas: \"two\" is not"),
        (SMALL.replace("  name: web\nspec", "  labels: {}\nspec"), "metadata.name: is required"),
        (SMALL.replace("image: nginx:1.27", "image: a b"), "Stackgate would refuse"),
        (SMALL.replace("kind: Deployment", "kind: Deploymnet"), "did you mean \"Deployment\"?"),
        ("replicaCount: 2\n".to_owned(), "this is no Kubernetes object"),
        ("{apiVersion: v1, kind: ConfigMap, metadata: {name: lonely}}".to_owned(), "ConfigMap/lonely"),
    ];
    for (input, message) in cases {
        let output = stackgate(&["import", "-"], &input);
        assert!(output.code == Some(1) && output.stdout.is_empty() && output.stderr.contains(message), "{output}");
    }
    assert_eq!(stackgate(&["import", "-"], "").code, Some(2));
    assert_eq!(stackgate(&["import"], "").code, Some(2));
}

#[test]
fn the_manuals_example_is_what_the_command_prints() {
    let page = include_str!("../../../docs/import.md");
    let shown = page.split("```text\n").nth(1).unwrap().split("```").next().unwrap();
    let imported = Imported::of(TRAVEL, &[]);
    let printed = imported.yaml + &imported.notes;
    for line in shown.lines().filter(|line| line.trim() != "...") {
        assert!(printed.lines().any(|other| other == line), "{line:?} is not in\n{printed}");
    }
}
