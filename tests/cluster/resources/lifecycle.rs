//! Resources are children like the others: typed, repaired, silent at rest, pruned, and never taken from anyone.

use serde_json::{Value, json};
use stackgate_harness::{ClusterOnly, Output, condition};

use super::{Fixture, assert_warns};
use crate::{STACKGATE, private, shared};

#[test]
fn a_template_without_pods_gives_typed_objects_and_is_ready_only_on_a_current_status() {
    let it = Fixture::with_clouds(shared(), "typed");
    let template = it.template(
        r#"
        variables:
          size: {type: integer, default: 2}
          debug: {type: boolean, default: true}
          digits: {type: string, default: "007"}
          zones: {type: array, items: string, default: [a, b]}
        resources:
          - name: db
            retain: false
            object: {CLOUD, spec: {
              size: "{{ .Variables.size }}", ratio: "0.{{ .Variables.size }}", memory: "{{ .Variables.size }}Gi",
              tags: {size: "{{ .Variables.size }}"},
              values: {
                size: "{{ .Variables.size }}", debug: "{{ .Variables.debug }}", digits: "{{ .Variables.digits }}",
                zones: "{{ .Variables.zones }}", text: "{{ .Variables.size }} pods"}}}
          - name: zone
            forEach: "{{ toJson .Variables.zones }}"
            object: {apiVersion: v1, kind: ConfigMap, metadata: {name: "{{ .Name }}-{{ .Item }}"}, data: {index: "{{ .Key }}"}}"#,
    );
    assert_eq!(it.ns.accepts(&template), [] as [String; 0]);
    assert_eq!(it.ns.accepts(&it.component("app", &json!({}))), [] as [String; 0]);

    let cloud = it.ns.wait_for(&it.cloud("app-db"));
    let values = json!({"size": 2, "debug": true, "digits": "007", "zones": ["a", "b"], "text": "2 pods"});
    assert_eq!(
        cloud["spec"],
        json!({"size": 2, "ratio": 0.2, "memory": "2Gi", "tags": {"size": "2"}, "values": values})
    );
    assert_eq!(cloud["metadata"]["ownerReferences"][0]["name"], "app");
    assert_eq!(it.ns.wait_for("configmap/app-b")["data"], json!({"index": "1"}));
    let waiting = it.wait_saying("app", r#"Cloud "app-db" (resource "db") has no status for its present generation"#);
    assert_eq!(condition(&waiting, "Ready")["reason"], "ResourceNotReady");
    let tree = Output::of(it.ns.command(STACKGATE).args(["status", it.ns.name()]), "").succeeded().stdout;
    assert!(tree.lines().any(|line| line.contains("─ Cloud app-db") && line.contains("has no status")), "{tree}");

    it.provision("app-db", "id-1");
    it.ns.wait_ready("component/app");
    assert!(!it.ns.exists("deployment/app"));

    // `Ready` from the generation before does not count.
    it.ns.accepts(&it.component("app", &json!({"size": 3, "zones": ["a"]})));
    it.ns.wait_until(&it.cloud("app-db"), |now| now["spec"]["size"] == 3);
    it.wait_saying("app", "has no status for its present generation");
    it.ns.wait_gone("configmap/app-b");
    let conditions = json!([{"type": "Stalled", "status": "True", "reason": "Quota", "message": "no more clouds"}]);
    it.ns.patch(&format!("{}/status", it.cloud("app-db")), &json!({"status": {"conditions": conditions}}));
    assert!(it.ns.wait_condition("component/app", "Stalled", true, "ResourceNotReady").contains("no more clouds"));

    let explained = Output::of(it.ns.command(STACKGATE).args(["explain", &it.template]), "").succeeded().stdout;
    assert!(explained.contains("It makes the resources:") && explained.contains("kind: Component"), "{explained}");
}

#[test]
fn drift_is_repaired_and_what_others_add_stays_and_nothing_is_written_at_rest() {
    let cluster = private();
    let it = Fixture::with_clouds(&cluster, "rest");
    let template = |extra: &str| {
        it.template(
            &r#"
            resources:
              - name: db
                retain: false
                readyWhen: "true"
                object: {CLOUD, spec: {tier: gold, tags: {a: b EXTRA}}}
              - name: token
                object: {apiVersion: v1, kind: Secret, stringData: {user: admin EXTRA}}
              - name: worker
                object:
                  apiVersion: apps/v1
                  kind: Deployment
                  spec:
                    paused: false
                    selector: {matchLabels: {app: worker}}
                    template:
                      metadata: {labels: {app: worker}}
                      spec:
                        containers:
                          - {name: a, image: a, ports: [{containerPort: 80}], resources: {limits: {cpu: 1000m, memory: 1.5Gi}}}
              - name: deny
                object: {apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, spec: {podSelector: {}, ingress: []}}
              - name: seed
                createOnly: true
                object: {apiVersion: v1, kind: ConfigMap, data: {first: run EXTRA}}"#
                .replace(" EXTRA", extra),
        )
    };
    it.ns.accepts(&template(", dropped: soon"));
    it.ns.accepts(&it.component("app", &json!({})));
    it.ns.wait_ready("component/app");

    let db = it.cloud("app-db");
    it.ns.patch("configmap/app-seed", &json!({"data": {"first": "edited"}}));
    it.ns.patch(&db, &json!({"spec": {"tier": "silver", "tags": {"operator": "added"}}}));
    it.ns.wait_until(&db, |now| now["spec"]["tier"] == "gold");
    it.ns.patch(&db, &json!({"spec": {"tier": null}}));
    it.ns.wait_until(&db, |now| now["spec"]["tier"] == "gold");
    it.ns.patch("networkpolicy/app-deny", &json!({"spec": {"ingress": [{}]}}));
    it.ns.wait_until("networkpolicy/app-deny", |now| now["spec"]["ingress"].is_null());
    it.ns.delete("secret/app-token");
    it.ns.wait_for("secret/app-token");

    it.ns.accepts(&template(""));
    it.ns.wait_until(&db, |now| now["spec"]["tags"] == json!({"a": "b", "operator": "added"}));
    it.ns.wait_until("secret/app-token", |now| now["data"] == json!({"user": "YWRtaW4="}));
    it.ns.bump_generation("component/app");
    it.ns.wait_ready("component/app");
    it.ns.wait_ready(&format!("template/{}", it.template));
    assert_eq!(it.ns.get("configmap/app-seed")["data"], json!({"first": "edited", "dropped": "soon"}));

    cluster.stackgate.stop();
    let audit = cluster.audit_from_now();
    cluster.stackgate.start();
    it.ns.bump_generation("component/app");
    it.ns.wait_ready("component/app");
    let mut writes = audit.writes_in(&it.ns);
    writes.retain(|write| write.query("dryRun").is_none());
    assert!(writes.len() <= 1 && writes.iter().all(|write| write.subresource == "status"), "{writes:#?}");
    let watches = audit.watches();
    let of_clouds: Vec<_> = watches.iter().filter(|watch| watch.resource == "clouds").collect();
    let only_ours =
        |selector: Option<String>| selector.is_some_and(|selector| selector.contains("stackgate.dev/resource"));
    assert!(!of_clouds.is_empty() && of_clouds.iter().all(|watch| only_ours(watch.query("labelSelector"))));
}

#[test]
fn what_left_the_template_while_stackgate_was_down_is_pruned_dependents_first() {
    let cluster = private();
    let it = Fixture::with_clouds(&cluster, "down");
    let kept = "- {name: kept, object: {apiVersion: v1, kind: ConfigMap}}";
    it.ns.accepts(&it.template(&format!(
        "resources:\n{kept}\n\
         - {{name: network, retain: false, readyWhen: 'true', object: {{CLOUD}}}}\n\
         - {{name: subnet, retain: false, readyWhen: 'true', after: [network], object: {{CLOUD}}}}"
    )));
    it.ns.accepts(&it.component("app", &json!({})));
    it.ns.wait_ready("component/app");
    let (network, subnet) = (it.cloud("app-network"), it.cloud("app-subnet"));
    it.set_finalizers(&subnet, &["example.com/operator"]);
    // An operator copies the labels and annotations to an object of its own.
    let metadata = &it.ns.get("configmap/app-kept")["metadata"];
    let copy = json!({"name": "app-copy", "labels": metadata["labels"], "annotations": metadata["annotations"]});
    it.ns.create(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": copy}));

    let without = it.template(&format!("resources:\n{kept}"));
    assert_warns(
        &it.ns.apply(&without, &["--dry-run=server"]).succeeded().warnings(),
        "will be deleted with whatever data",
    );
    cluster.stackgate.stop();
    cluster.kubectl(&["delete", "validatingwebhookconfiguration,mutatingwebhookconfiguration", "stackgate"]);
    it.ns.accepts(&without);
    cluster.install(cluster.stackgate.manifests());
    cluster.stackgate.start();

    it.wait_terminating(&subnet);
    it.ns.bump_generation("component/app");
    it.ns.wait_ready("component/app");
    assert!(!it.is_terminating(&network));
    it.set_finalizers(&subnet, &[]);
    it.ns.wait_gone(&network);
    let inventory = |now: &Value| now["metadata"]["annotations"]["stackgate.dev/inventory"].to_string();
    it.ns.wait_until("component/app", |now| !inventory(now).contains("Cloud") && inventory(now).contains("app-kept"));

    it.ns.delete("component/app");
    it.ns.wait_gone("component/app");
    assert!(!it.ns.exists("configmap/app-kept") && it.ns.exists("configmap/app-copy"));
}

#[test]
fn a_name_that_someone_else_has_is_refused_and_their_object_is_never_taken() {
    let it = Fixture::with_clouds(shared(), "taken");
    let theirs = |name: &str| {
        it.ns.create(&json!({"apiVersion": format!("{}/v1", it.group), "kind": "Cloud", "metadata": {"name": name}}))
    };
    it.ns.accepts(&it.template(
        "resources:
          - {name: first, retain: false, object: {CLOUD}}
          - {name: second, retain: false, after: [first], object: {CLOUD}}",
    ));
    theirs("early-first");
    it.ns.apply(&it.component("early", &json!({})), &[]).denied("metadata.name", "exists and is someone else's");

    it.ns.accepts(&it.component("late", &json!({})));
    let before = theirs("late-second");
    it.provision("late-first", "id-1");
    assert!(it.ns.wait_condition("component/late", "Stalled", true, "Conflict").contains(r#"Cloud "late-second""#));

    // A forged inventory does not make it ours either.
    let forged =
        json!([{"resource": "x", "group": it.group, "kind": "Cloud", "names": ["late-second", "early-first"]}]);
    it.ns.patch(
        "component/late",
        &json!({"metadata": {"annotations": {"stackgate.dev/inventory": forged.to_string()}}}),
    );
    it.ns.delete("component/late");
    it.ns.wait_gone("component/late");
    assert_eq!(it.ns.get(&it.cloud("late-second")), before);
    assert!(it.ns.exists(&it.cloud("early-first")) && !it.ns.exists(&it.cloud("late-first")));
}

#[test]
fn a_retained_object_is_updated_and_outlives_its_component_with_its_key() {
    let it = Fixture::with_clouds(shared(), "retain");
    it.ns.accepts(&it.template(
        r#"
        variables: {size: {type: integer, default: 1}, wanted: {type: boolean, default: true}}
        keys: [{name: admin}]
        resources:
          - name: db
            retain: true
            readyWhen: "true"
            condition: "{{ .Variables.wanted }}"
            object: {CLOUD, spec: {size: "{{ .Variables.size }}"}}"#,
    ));
    let db = it.cloud("app-db");
    let run = |variables: Value| {
        it.ns.accepts(&it.component("app", &variables));
        it.ns.wait_ready("component/app");
    };
    let delete = || {
        it.ns.delete("component/app");
        it.ns.wait_gone("component/app");
    };
    run(json!({}));
    let (first, key) = (it.ns.get(&db), it.ns.get("secret/app-admin"));
    assert!(first["metadata"]["ownerReferences"].is_null() && key["metadata"]["ownerReferences"].is_null());
    run(json!({"size": 2}));
    assert_eq!(it.ns.get(&db)["spec"]["size"], 2);
    run(json!({"wanted": false}));
    delete();

    run(json!({"size": 3}));
    let again = it.ns.get(&db);
    assert_eq!((&again["metadata"]["uid"], &again["spec"]["size"]), (&first["metadata"]["uid"], &json!(3)));
    assert_eq!(it.ns.get("secret/app-admin")["data"], key["data"]);

    // A new key would not open the data.
    delete();
    it.ns.delete("secret/app-admin");
    it.ns.accepts(&it.component("app", &json!({})));
    it.ns.wait_condition("component/app", "Stalled", true, "KeyLost");
    assert!(!it.ns.exists("secret/app-admin"));
}

#[test]
fn a_stack_that_erases_takes_retained_objects_along() {
    let it = Fixture::with_clouds(shared(), "erase");
    it.ns.accepts(&it.template("resources: [{name: db, retain: true, readyWhen: 'true', object: {CLOUD}}]"));
    it.ns.accepts(&crate::stacks::stack(&it.ns, "{deletionPolicy: Delete}"));
    it.ns.accepts(&it.component("app", &json!({})));
    it.ns.wait_ready("component/app");
    let stack = format!("stack/{}", it.ns.name());
    it.ns.delete(&stack);
    it.ns.wait_gone(&stack);
    assert!(!it.ns.exists(&it.cloud("app-db")));
}

#[test]
fn components_of_one_name_in_two_namespaces_each_have_their_own_cluster_scoped_object() {
    let it = Fixture::new(shared(), "scoped");
    super::allow_stackgate(shared(), "networking.k8s.io", "ingressclasses");
    it.ns.accepts(&it.template(
        "namespaceSelector: {}
resources:
  - {name: class, object: {apiVersion: networking.k8s.io/v1, kind: IngressClass, spec: {controller: example.com/a}}}",
    ));
    let other = shared().namespace("scoped");
    let class = |ns: &stackgate_harness::Cluster| format!("ingressclass/{}.web.class", ns.name());
    for ns in [&it.ns, &other] {
        ns.accepts(&it.component("web", &json!({})));
        ns.wait_ready("component/web");
        assert!(ns.get(&class(ns))["metadata"]["ownerReferences"].is_null());
    }
    it.ns.delete("component/web");
    it.ns.wait_gone("component/web");
    assert!(!it.ns.exists(&class(&it.ns)) && other.exists(&class(&other)));
    other.delete("component/web");
    other.wait_gone(&class(&other));
}

#[test]
fn pods_roll_once_when_they_change_together_with_a_resource_that_they_read() {
    let it = Fixture::new(shared(), "reload");
    it.ns.accepts(&it.template(
        r#"
        variables: {v: {type: string}}
        resources: [{name: extra, object: {apiVersion: v1, kind: ConfigMap, data: {V: "{{ .Variables.v }}"}}}]
        runtime:
          pod:
            containers: [{name: app, image: "app:{{ .Variables.v }}", envFrom: [{configMapRef: {name: "{{ .Name }}-extra"}}]}]"#,
    ));
    for version in ["1", "2"] {
        let warnings = it.ns.accepts(&it.component("app", &json!({"v": version})));
        assert_eq!(warnings, [] as [String; 0]);
        it.ns.wait_ready("component/app");
    }
    assert_eq!(it.ns.names("replicaset", "").len(), 2);
}

#[test]
fn a_hook_sees_what_the_same_edit_adds_to_a_resource() {
    let it = Fixture::new(shared(), "hooked");
    let template = |key: &str| {
        it.template(
            &r#"
            hooks: [{name: migrate, when: BeforeRollout, container: {args: [migrate]}}]
            resources:
              - {name: token, object: {apiVersion: v1, kind: Secret, stringData: {KEY: x}}}
              - {name: facts, object: {apiVersion: v1, kind: ConfigMap, data: {KEY: x}}}
            runtime:
              after: [facts]
              pod:
                containers:
                  - name: app
                    image: "app:1"
                    env:
                      - {name: TOKEN, valueFrom: {secretKeyRef: {name: "{{ .Name }}-token", key: KEY}}}
                      - {name: FACT, value: "{{ .Resources.facts.data.KEY }}"}"#
                .replace("KEY", key),
        )
    };
    it.ns.accepts(&template("first"));
    it.ns.accepts(&it.component("app", &json!({})));
    it.ns.wait_ready("component/app");
    it.ns.accepts(&template("second"));
    it.ns.wait_until("deployment/app", |now| now["spec"].to_string().contains("second"));
    it.ns.wait_ready("component/app");
}

#[test]
fn an_object_does_not_move_between_resources_and_the_other_fields() {
    let it = Fixture::new(shared(), "moved");
    let pod = "pod: {containers: [{name: app, image: 'app:1'}]}";
    let built_in = it.template(&format!("runtime: {{serviceAccount: {{}}, {pod}}}"));
    let account = "{name: a, object: {apiVersion: v1, kind: ServiceAccount, metadata: {name: '{{ .Name }}'}}}";
    let as_resource = it.template(&format!("{{runtime: {{{pod}}}, resources: [{account}]}}"));
    it.ns.accepts(&built_in);
    it.ns.accepts(&it.component("app", &json!({})));
    it.ns.wait_ready("component/app");
    it.ns.rejects_in_cluster(ClusterOnly::Impact, &as_resource, "spec", "would move between");

    it.ns.accepts(&it.template(&format!("runtime: {{{pod}}}")));
    it.ns.wait_gone("serviceaccount/app");
    it.ns.accepts(&as_resource);
    it.ns.wait_for("serviceaccount/app");
    it.ns.rejects_in_cluster(ClusterOnly::Impact, &built_in, "spec", "would move between");
}
