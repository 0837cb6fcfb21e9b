//! What is wrong with a resource is refused at apply, by the webhook and by `check` alike.

use serde_json::json;
use stackgate_harness::Output;

use super::{Fixture, assert_warns};
use crate::{STACKGATE, shared};

const AUTOSCALER: &str = "apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler";
const CONFIG_MAP: &str = "apiVersion: v1, kind: ConfigMap";

#[test]
fn a_mistake_in_a_resource_is_refused_in_the_template() {
    let it = Fixture::new(shared(), "bad");
    let target = "scaleTargetRef: {kind: Deployment, name: a}";
    let cases = [
        (
            "{name: a, object: {apiVersion: v1, kind: Secret, data: {p: hunter2}}}",
            "[0].object.data.p",
            "use `stringData`",
        ),
        (
            "{name: a, object: {HPA, spec: {TARGET, maxReplicas: 2, minReplica: 1}}}",
            "[0].object.spec.minReplica",
            r#"did you mean "minReplicas"?"#,
        ),
        (
            "{name: a, object: {HPA, spec: {TARGET, maxReplicas: many}}}",
            "[0].object.spec.maxReplicas",
            "not a whole number",
        ),
        ("{name: a, object: {HPA, spec: {TARGET}}}", "[0].object.spec.maxReplicas", "is required"),
        (
            "{name: a, object: {MAP, metadata: {namespace: kube-system}}}",
            "[0].object.metadata.namespace",
            "never in another",
        ),
        ("{name: a, object: {MAP, metadata: {finalizers: [a/b]}}}", "[0].object.metadata.finalizers", "remove it"),
        ("{name: a, object: {apiVersion: v1, kind: Pod}}", "[0].object.kind", "can never be a child"),
        ("{name: a, object: {apiVersion: v1, kind: '{{ .Name }}'}}", "[0].object.kind", "cannot be a template"),
        ("{name: a, object: {apiVersion: v1, kind: PersistentVolumeClaim}}", "[0].retain", "may hold data"),
        ("{name: a, forEach: '[1]', object: {MAP}}", "[0].object.metadata.name", "is required under `forEach`"),
        (
            "{name: a, object: {MAP, metadata: {name: x}}}, {name: b, object: {MAP, metadata: {name: x}}}",
            "[1].object.metadata.name",
            "give each its own",
        ),
        (
            "{name: a, after: [b], object: {MAP}}, {name: b, after: [a], object: {MAP}}",
            "[0].after",
            "makes a cycle: a -> b -> a",
        ),
        (
            "{name: network, object: {MAP}}, {name: b, after: [netwrok], object: {MAP}}",
            "[1].after[0]",
            r#"did you mean "network"?"#,
        ),
        (
            "{name: a, object: {MAP}}, {name: b, object: {MAP, data: {x: '{{ .Resources.a.data.x }}'}}}",
            "[1].object.data.x",
            r#"add "a" to spec.resources[1].after"#,
        ),
        (
            "{name: a, object: {MAP}}, {name: b, after: [a], object: {MAP, data: {x: '{{ .Resources.a.dtaa.x }}'}}}",
            "[1].object.data.x",
            r#"did you mean "data"?"#,
        ),
        (
            "{name: a, object: {MAP}}, {name: b, after: [a], condition: '{{ .Resources.a.data.x }}', object: {MAP}}",
            "[1].condition",
            "must be known at apply",
        ),
        (
            "{name: a, object: {apiVersion: v1, kind: Secret}}, {name: b, after: [a], object: {MAP, data: {x: '{{ .Resources.a.data.x }}'}}}",
            "[1].object.data.x",
            r#"has no field "data""#,
        ),
    ];
    for (resources, path, message) in cases {
        let resources = resources.replace("HPA", AUTOSCALER).replace("MAP", CONFIG_MAP).replace("TARGET", target);
        it.ns.rejects(&it.template(&format!("resources: [{resources}]")), &format!("spec.resources{path}"), message);
    }
    let old = "resources: [{name: a, object: {apiVersion: autoscaling/v2beta2, kind: HorizontalPodAutoscaler}}]";
    assert_warns(&it.ns.accepts(&it.template(old)), r#"did you mean apiVersion "autoscaling/v2"?"#);
}

#[test]
fn a_value_that_makes_a_bad_object_is_refused_in_the_component_and_prunes_nothing() {
    let it = Fixture::new(shared(), "values");
    it.ns.accepts(&it.template(
        r#"
        variables:
          names: {type: array, items: string, default: [a]}
          labels: {type: object, default: {}}
          namespace: {default: ""}
        config: {defaults: {a: b}}
        resources:
          - name: each
            forEach: "{{ toJson .Variables.names }}"
            object:
              apiVersion: v1
              kind: ConfigMap
              metadata:
                name: "{{ .Name }}-{{ .Item }}"
                namespace: "{{ default .Namespace .Variables.namespace }}"
                labels: "{{ toJson .Variables.labels }}"
              data: {stack: "{{ .Stack.Name }}"}"#,
    ));
    let rejects = |variables, path, message| it.ns.rejects(&it.component("app", &variables), path, message);
    let many: Vec<String> = (0..501).map(|index| format!("n{index}")).collect();
    rejects(json!({"names": many}), "spec.variables.names", "limit of 500 objects");
    rejects(json!({"names": ["a", "a"]}), "spec.variables.names", "two objects would be");
    rejects(json!({"names": ["../a"]}), "spec.variables.names", "not a valid name");
    rejects(json!({"names": ["env"]}), "spec.template", "which the Component has already");
    rejects(json!({"namespace": "kube-system"}), "spec.variables.namespace", "never in another");
    rejects(json!({"labels": {"stackgate.dev/component": "other"}}), "spec.variables.labels", "is Stackgate's to set");

    it.ns.accepts(&it.component("app", &json!({})));
    it.ns.wait_ready("component/app");
    it.ns.kubectl(&["annotate", "component/app", "stackgate.dev/admission=warn"]);
    it.ns.patch("component/app", &json!({"spec": {"variables": {"names": ["b", "b"]}}}));
    it.ns.wait_condition("component/app", "Stalled", true, "Invalid");
    assert!(it.ns.exists("configmap/app-a"));
}

#[test]
fn without_a_cluster_the_schemas_are_those_of_the_crds_among_the_files() {
    let it = Fixture::new(shared(), "offline");
    let run =
        |command: &str, files: &[String]| Output::of(it.ns.command(STACKGATE).args([command, "-"]), files.join("\n"));
    let template = |field: &str| {
        it.template(
            &r#"
            resources:
              - {name: db, retain: true, object: {CLOUD, spec: {FIELD: "{{ len .Name }}"}}}
              - {name: token, after: [db], object: {apiVersion: v1, kind: Secret, stringData: {id: "hunter2-{{ .Resources.db.status.id }}"}}}"#
                .replace("FIELD", field),
        )
    };
    let component = it.component("app", &json!({}));
    let unknown = run("check", &[template("szie"), component.clone()]).succeeded();
    assert!(unknown.stdout.contains("is not known"), "{unknown}");
    let refused = run("check", &[template("szie"), it.crd(&["v1"])]);
    assert!(!refused.success() && refused.stdout.contains(r#"did you mean "size"?"#), "{refused}");
    let rendered = run("render", &[component, template("size"), it.crd(&["v1"])]).succeeded().stdout;
    assert!(
        rendered.contains("size: 3\n") && rendered.contains("name: app-token") && !rendered.contains("hunter2"),
        "{rendered}"
    );
}
