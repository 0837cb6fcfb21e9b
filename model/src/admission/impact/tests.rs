use super::*;
use crate::{wording::some_of, world::World};

const TEMPLATE: &str = "
    kind: Template
    metadata: {name: db}
    spec:
      variables: {tag: {default: a}}
      keys: [{name: admin}]
      storage: [{name: data, size: 1Gi}]
      runtime: {pod: {containers: [{name: db, image: 'one:{{ .Variables.tag }}'}]}}";

const CLAIM: &str = r#"
    kind: PersistentVolumeClaim
    metadata:
      name: db-data
      labels: {app.kubernetes.io/managed-by: stackgate, stackgate.dev/component: db}
      annotations: {stackgate.dev/record: '{"template": "db", "retained": true, "keys": {"admin": "admin"}}'}
    spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
    ---
    kind: Secret
    metadata: {name: db-admin, labels: {app.kubernetes.io/managed-by: stackgate, stackgate.dev/component: db}}
    data: {admin: eA==}"#;

fn component(namespace: &str, name: &str, tag: &str) -> String {
    format!(
        "{{kind: Component, metadata: {{name: {name}, namespace: {namespace}}}, spec: {{template: db, variables: {{tag: {tag}}}}}}}"
    )
}

fn assess(world: &World, from: &str, to: &str) -> (Edit, Impact) {
    let (id, new) = world.read(&TEMPLATE.replace(from, to));
    let edit = Edit::new(id.clone(), world.observed().get(&id), new);
    let impact = edit.assess(&edit.affected(world.observed()), world.observed());
    (edit, impact)
}

#[test]
fn each_distinct_deployment_is_tried_once_before_any_is_in_a_second_namespace() {
    let all = [("a", "p", "old"), ("a", "q", "old"), ("b", "p", "old"), ("c", "p", "new")];
    let world = World::of(TEMPLATE).with(&all.map(|(ns, name, tag)| component(ns, name, tag)).join("---"));
    let dry_runs = assess(&world, "one:", "two:").1.take_dry_runs();
    let dry_runs: Vec<_> = dry_runs.iter().map(|group| some_of(group.iter().map(Id::qualified), " ")).collect();
    assert_eq!(dry_runs, ["a/p a/q", "c/p", "b/p"]);
}

#[test]
fn deployments_that_differ_never_share_a_dry_run() {
    let groups = |components: [String; 2], to: &str| {
        let world = World::of(TEMPLATE).with(&components.join("---"));
        assess(&world, "name: db, image: 'one:{{ .Variables.tag }}'", to).1.take_dry_runs().len()
    };
    let alike = || [component("shop", "p", "a"), component("shop", "q", "a")];
    assert_eq!(groups(alike(), "name: db, image: two"), 1);
    assert_eq!(groups(alike(), "name: db, image: '{{ .Name }}'"), 2);
    assert_eq!(groups(alike(), "name: db, image: '{{ .Name }}-server'"), 2);
    let [one, other] = alike();
    assert_eq!(groups([one, other.replace("template: db", "template: db, replicas: 0")], "name: db, image: two"), 2);
}

#[test]
fn an_edit_that_is_valid_but_costly_is_admitted_with_a_warning() {
    let world = World::of(TEMPLATE).with(&component("shop", "db", "a")).with(CLAIM);
    let table = [
        ("size: 1Gi", "size: 1Gi, retain: false", r#""db-data" will no longer outlive its Component"#),
        ("name: data", "name: files", r#""db-data" will no longer be mounted"#),
        ("name: admin", "name: root", r#"Secret "db-admin" will no longer be used"#),
        ("{tag:", "{peer: {type: component, default: absent}, tag:", "will hold up shop/db: spec.variables.peer"),
    ];
    for (from, to, warning) in table {
        let (edit, impact) = assess(&world, from, to);
        let report = edit.report(&impact);
        assert!(!report.refuses() && report.to_string().contains(warning), "{report}");
    }
}

#[test]
fn data_is_guarded_while_its_component_is_invalid_or_gone() {
    let invalid = World::of(TEMPLATE).with(&component("shop", "db", "1")).with(CLAIM);
    let report = |from, to| {
        let (edit, impact) = assess(&invalid, from, to);
        edit.report(&impact)
    };
    assert!(report("one:", "two:").is_empty());
    assert!(report("name: admin", "name: root").to_string().contains(r#""db-admin" will no longer be used"#));
    assert!(report("size: 1Gi", "size: 1Mi").refusals().any(|problem| problem.message.contains("cannot shrink")));

    let renamed = TEMPLATE.replace("name: admin", "name: root").replace("size: 1Gi", "size: 1Gi, retain: false");
    let warnings = World::of(&renamed).with(CLAIM).accepts(&component("shop", "db", "a")).to_string();
    assert!(warnings.contains("no longer outlive") && warnings.contains("no longer be used"), "{warnings}");
}

#[test]
fn an_edit_that_stops_pods_says_so() {
    let running = "
        kind: Deployment
        metadata: {name: db, labels: {app.kubernetes.io/managed-by: stackgate, stackgate.dev/component: db}}
        spec: {replicas: 5}";
    let stateless = TEMPLATE.replace("storage: [{name: data, size: 1Gi}]", "");
    let world = World::of(&stateless).with(&component("shop", "db", "a")).with(running);
    let (edit, impact) = assess(&world, "one:", "one:");
    assert!(edit.report(&impact).to_string().contains("1 Component will run fewer pods: shop/db (5 to 1)"));
}
