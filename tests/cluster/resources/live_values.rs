//! `after`, `.Resources` and `outputs`.

use serde_json::{Value, json};
use stackgate_harness::ClusterOnly;

use super::{Fixture, assert_warns};
use crate::shared;

const CHAIN: &str = r#"
    resources:
      - {name: network, retain: false, object: {CLOUD}}
      - {name: subnet, retain: false, after: [network], object: {CLOUD, spec: {parent: "{{ .Resources.network.status.id }}"}}}
      - {name: db, retain: false, after: [subnet], object: {CLOUD, spec: {parent: "{{ .Resources.subnet.status.id }}"}}}
      - {name: alias, retain: false, after: [workload], readyWhen: "true", object: {CLOUD}}
    outputs:
      host: "{{ .Resources.db.status.id }}.example.com"
      name: "{{ .Name }}"
    runtime:
      after: [db]
      pod:
        containers: [{name: app, image: "app:1", env: [{name: DB, value: "{{ .Resources.db.status.id }}"}]}]"#;

/// A second Template in the same namespace, whose variable `db` names a Component of the first.
fn consumer(it: &Fixture, spec: &str) -> (Fixture, String) {
    let consumer = Fixture { ns: it.ns.clone(), template: format!("{}-user", it.template), group: it.group.clone() };
    let template = consumer.template(&spec.replace("PRODUCER", &it.template));
    (consumer, template)
}

fn env(deployment: &Value) -> &Value {
    &deployment["spec"]["template"]["spec"]["containers"][0]["env"][0]["value"]
}

#[test]
fn a_chain_converges_in_order_follows_a_changed_value_and_is_deleted_in_reverse() {
    let it = Fixture::with_clouds(shared(), "chain");
    it.ns.accepts(&it.template(CHAIN));
    let (user, template) = consumer(
        &it,
        r#"
        variables: {db: {type: component, template: PRODUCER}}
        runtime: {pod: {containers: [{name: app, image: "app:1", env: [{name: HOST, value: "{{ .Variables.db.Outputs.host }}"}]}]}}"#,
    );
    it.ns.accepts(&template);
    // The placeholder does not fit the pattern of `parent`, and that is no fault of the Component.
    assert_eq!(it.ns.accepts(&it.component("app", &json!({}))), [] as [String; 0]);
    assert_warns(&it.ns.accepts(&user.component("user", &json!({"db": "app"}))), r#"waits for the output "host""#);

    let [network, subnet, db, alias] =
        ["network", "subnet", "db", "alias"].map(|name| it.cloud(&format!("app-{name}")));
    for (name, next) in [("network", &subnet), ("subnet", &db), ("db", &"deployment/app".to_owned())] {
        it.wait_saying("app", &format!("(resource {name:?}) has no status"));
        assert!(!it.ns.exists(next) && !it.ns.exists(&alias) && !it.ns.exists("deployment/user"));
        it.provision(&format!("app-{name}"), &format!("id-{name}"));
    }
    let ready = it.ns.wait_ready("component/app");
    assert_eq!(ready["status"]["outputs"], json!({"host": "id-db.example.com", "name": "app"}));
    assert_eq!(it.ns.get(&db)["spec"]["parent"], "id-subnet");
    assert_eq!(env(&it.ns.get("deployment/app")), "id-db");
    it.ns.wait_ready("component/user");

    it.provision("app-network", "id-moved");
    it.ns.wait_until(&subnet, |now| now["spec"]["parent"] == "id-moved");
    it.provision("app-db", "id-other");
    it.ns.wait_until("deployment/app", |now| env(now) == "id-other");
    it.ns.wait_until("deployment/user", |now| env(now) == "id-other.example.com");

    // A value that vanishes changes nothing.
    it.ns.patch(&format!("{db}/status"), &json!({"status": {"id": null}}));
    it.wait_saying("app", "waits for a value at .Resources.db.status.id");
    it.wait_saying("user", r#"waits for the output "host""#);
    assert_eq!(env(&it.ns.get("deployment/app")), "id-other");
    assert_eq!(env(&it.ns.get("deployment/user")), "id-other.example.com");

    let order = [alias, "deployment/app".to_owned(), db, subnet, network];
    for object in &order {
        it.set_finalizers(object, &["example.com/operator"]);
    }
    it.ns.delete("component/app");
    for (index, object) in order.iter().enumerate() {
        it.wait_terminating(object);
        it.wait_saying("app", "example.com/operator");
        assert!(order[index + 1..].iter().all(|later| !it.is_terminating(later)), "too soon after {object}");
        it.set_finalizers(object, &[]);
    }
    it.ns.wait_gone("component/app");
}

#[test]
fn an_output_that_a_condition_reads_deletes_nothing_when_it_vanishes() {
    let it = Fixture::with_clouds(shared(), "vanish");
    it.ns.accepts(&it.template(
        r#"
        resources: [{name: db, retain: false, object: {CLOUD}}]
        outputs: {id: "{{ .Resources.db.status.id }}"}"#,
    ));
    let (user, template) = consumer(
        &it,
        r#"
        variables: {db: {type: component}}
        resources:
          - name: link
            condition: "{{ if .Variables.db.Outputs.id }}true{{ end }}"
            object: {apiVersion: v1, kind: ConfigMap}"#,
    );
    it.ns.accepts(&template);
    it.ns.accepts(&it.component("db", &json!({})));
    it.ns.accepts(&user.component("user", &json!({"db": "db"})));
    it.provision("db-db", "id-1");
    it.ns.wait_ready("component/user");
    let link = it.ns.get("configmap/user-link");

    it.ns.patch(&format!("{}/status", it.cloud("db-db")), &json!({"status": {"id": null}}));
    it.wait_saying("user", r#"waits for the output "id""#);
    it.provision("db-db", "id-1");
    it.ns.wait_ready("component/user");
    assert_eq!(it.ns.get("configmap/user-link"), link);
}

#[test]
fn ready_when_reads_the_live_object() {
    let it = Fixture::with_clouds(shared(), "when");
    it.ns.accepts(&it.template(
        r#"resources: [{name: route, retain: false, readyWhen: '{{ condition "Accepted" .Object }}', object: {CLOUD}}]"#,
    ));
    it.ns.accepts(&it.component("app", &json!({})));
    it.provision("app-route", "id-1");
    it.wait_saying("app", "does not meet its readyWhen");
    let conditions = json!([{"type": "Accepted", "status": "True"}]);
    it.ns.patch(&format!("{}/status", it.cloud("app-route")), &json!({"status": {"conditions": conditions}}));
    it.ns.wait_ready("component/app");
}

#[test]
fn an_output_is_checked_against_the_template_that_has_it() {
    let it = Fixture::new(shared(), "outputs");
    let producer = |outputs: &str| {
        it.template(&format!(
            "{{resources: [{{name: a, object: {{apiVersion: v1, kind: ConfigMap}}}}], outputs: {outputs}}}"
        ))
    };
    it.ns.accepts(&producer("{url: 'http://{{ .Name }}'}"));
    let reading = |output: &str| {
        let spec = r#"
            variables: {db: {type: component, template: PRODUCER}}
            resources: [{name: a, object: {apiVersion: v1, kind: ConfigMap, data: {url: "{{ .Variables.db.Outputs.NAME }}"}}}]"#;
        consumer(&it, &spec.replace("NAME", output))
    };
    it.ns.rejects(&reading("ulr").1, "spec.resources[0].object.data.url", r#"no such output; did you mean "url"?"#);

    let (user, template) = reading("url");
    it.ns.accepts(&template);
    it.ns.accepts(&it.component("db", &json!({})));
    assert_eq!(it.ns.accepts(&user.component("user", &json!({"db": "db"}))), [] as [String; 0]);
    assert_eq!(it.ns.wait_for("configmap/user-a")["data"]["url"], "http://db");
    it.ns.rejects_in_cluster(ClusterOnly::Impact, &producer("{address: x}"), "spec", "would break");
}
