//! `dependsOn`, and variables of type `component`.

use serde_json::json;
use stackgate_harness::{Cluster, ClusterOnly, PodStep};

use crate::{
    fixtures::Web,
    shared,
    stacks::{DATABASE, assert_warns, wait_message},
};

/// A Template that takes its database's address and a key from the variable `db`, which `rule` declares further.
fn client(rule: &str, key: &str) -> Web {
    let address = "{name: DB, value: '{{ .Variables.db.Name }}:{{ .Variables.db.Port }}'}";
    let place = |field| format!("'{{{{ .Variables.db.Keys.{key}.{field} }}}}'");
    let password = format!(
        "{{name: PASSWORD, valueFrom: {{secretKeyRef: {{name: {}, key: {}}}}}}}",
        place("Secret"),
        place("Key")
    );
    let pod = format!("{{containers: [{{name: app, image: app, env: [{address}, {password}]}}]}}");
    Web::new(&format!("{{variables: {{db: {{type: component, {rule}}}}}, runtime: {{pod: {pod}}}}}"))
}

fn wired(ns: &Cluster) -> (Web, Web) {
    let database = Web::applied(ns, DATABASE);
    let app = client(&format!("template: {}", database.name), "admin");
    ns.accepts(&app.template("{}"));
    (database, app)
}

#[test]
fn a_dependency_holds_back_the_first_start_and_nothing_after_it() {
    let ns = shared().namespace("depends");
    let web = Web::applied(&ns, "{}");
    let warnings = ns.accepts(&web.component("front", "{dependsOn: [api]}"));
    assert_warns(&warnings, r#"spec.dependsOn[0]: Component "api" does not exist yet"#);
    let waiting = wait_message(&ns, "component/front", "waits for api (does not exist)");
    assert_eq!(waiting["reason"], "WaitingForDependency");
    assert_warns(&ns.accepts(&web.component("slip", "{dependsOn: [fornt]}")), r#"did you mean "front"?"#);

    ns.create(&web.object("api", "{replicas: 0}"));
    wait_message(&ns, "component/front", "waits for api (ScaledToZero)");
    ns.patch("component/api", &json!({"spec": {"replicas": 1, "version": "never-pulls"}}));
    wait_message(&ns, "component/front", "waits for api (ImagePullBackOff)");
    assert!(ns.exists("service/front") && !ns.exists("deployment/front"));
    ns.patch("component/api", &json!({"spec": {"version": "1"}}));
    ns.wait_ready("component/front");
    assert_eq!(shared().kubelet.order(&ns, PodStep::Started).last().unwrap(), "front");

    ns.delete("component/api");
    ns.wait_gone("component/api");
    ns.patch("component/front", &json!({"spec": {"version": "2"}}));
    ns.wait_ready("component/front");
}

#[test]
fn a_cycle_is_shown_as_a_path_and_a_resource_cannot_need_a_module() {
    let ns = shared().namespace("cycles");
    let web = Web::applied(&ns, "{variables: {peer: {type: component, default: ''}}}");
    ns.create(&web.object("a", "{dependsOn: [b]}"));
    ns.create(&web.object("b", "{variables: {peer: c}}"));
    ns.rejects(&web.component("c", "{dependsOn: [x, a]}"), "spec.dependsOn[1]", "makes a cycle: c -> a -> b -> c");
    ns.rejects(&web.component("c", "{variables: {peer: c}}"), "spec.variables.peer", "makes a cycle: c -> c");

    let database = Web::applied(&ns, DATABASE);
    let upside_down = r#"a Resource cannot depend on the Module "a""#;
    ns.rejects(&database.component("db", "{dependsOn: [a]}"), "spec.dependsOn[0]", upside_down);
}

#[test]
fn a_component_variable_gives_names_and_follows_its_target() {
    let ns = shared().namespace("wired");
    let (database, app) = wired(&ns);
    let warnings = ns.accepts(&app.component("app", "{variables: {db: main}}"));
    assert_warns(&warnings, r#"spec.variables.db: Component "main" does not exist yet"#);
    ns.wait_condition("component/app", "Ready", false, "WaitingForDependency");
    ns.create(&database.object("main", "{}"));
    assert_eq!(ns.wait_ready("component/app")["status"]["dependsOn"], json!(["main"]));
    assert_eq!(shared().kubelet.order(&ns, PodStep::Started), ["main", "app"]);
    let wait_env = |address: &str, secret: &str, key: &str| {
        let from = json!({"secretKeyRef": {"name": secret, "key": key}});
        let env = json!([{"name": "DB", "value": address}, {"name": "PASSWORD", "valueFrom": from}]);
        ns.wait_until("deployment/app", |seen| seen["spec"]["template"]["spec"]["containers"][0]["env"] == env);
    };
    wait_env("main:80", "main-admin", "password");

    assert_warns(&ns.accepts(&database.template("{runtime: {port: 5432}}")), &format!("{ns}/app"));
    wait_env("main:5432", "main-admin", "password");
    ns.create(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "own"}, "stringData": {"pw": "x"}}));
    ns.patch("component/main", &json!({"spec": {"keys": {"admin": {"secretRef": {"name": "own", "key": "pw"}}}}}));
    wait_env("main:5432", "own", "pw");

    ns.delete("component/main");
    assert!(ns.wait_condition("component/app", "Ready", false, "WaitingForDependency").contains(r#""main""#));
    assert!(ns.exists("deployment/app"));
}

#[test]
fn the_wrong_template_and_an_unknown_key_are_refused() {
    let ns = shared().namespace("miswired");
    let (database, app) = wired(&ns);
    let other = Web::applied(&ns, "{role: Resource}");
    ns.create(&database.object("main", "{}"));
    ns.create(&other.object("cache", "{}"));
    let wrong = format!("Component \"cache\" uses Template {:?}; name one that uses {:?}", other.name, database.name);
    ns.rejects(&app.component("app", "{variables: {db: cache}}"), "spec.variables.db", &wrong);

    // With the Template named, the slip shows in the Template. Without, it shows in the first Component.
    let slip = client(&format!("template: {}", database.name), "admn");
    ns.rejects(&slip.template("{}"), "spec.runtime.pod", r#"has no such key; did you mean "admin"?"#);
    let open = client("", "admn");
    ns.accepts(&open.template("{}"));
    let unknown = r#"Component "main" has no key "admn"; did you mean "admin"?"#;
    ns.rejects(&open.component("app", "{variables: {db: main}}"), "spec.variables.db", unknown);
}

#[test]
fn an_edit_that_would_break_a_dependent_is_refused() {
    let ns = shared().namespace("dependents");
    let keyed = "{keys: [{name: admin}]}";
    let (first, second) = (Web::applied(&ns, keyed), Web::applied(&ns, keyed));
    let app = client(&format!("template: {}", first.name), "admin");
    ns.accepts(&app.template("{}"));
    ns.accepts(&first.component("main", "{}"));
    app.run(&ns, "app", "{variables: {db: main}}");

    let breaks = format!("would break {ns}/app: spec.variables.db: ");
    ns.rejects_in_cluster(ClusterOnly::Impact, &second.component("main", "{}"), "spec", &breaks);
    assert!(ns.apply(&first.template("{keys: []}"), &[]).stderr.contains(&breaks));
}
