use serde_json::{Value, json};

use super::{
    Action, Comparison, Diff, EffectKind, apply,
    fields::{self, Versions},
};
use crate::{CachedObject, Id, Kind, observed::Install};

fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap_or_else(|error| panic!("{error}"))
}

fn objects(text: &str) -> Vec<(Id, Value)> {
    let read = |document: &str| {
        let mut object = yaml(document);
        let kind = Kind::ALL.iter().find(|kind| object["kind"] == kind.name()).expect("a known kind");
        let id = kind.id("shop", object["metadata"]["name"].as_str().expect("a name"));
        object["metadata"]["namespace"] = (*id.namespace).into();
        (id, object)
    };
    text.split("---").map(read).collect()
}

fn compare(base: &str, files: &str) -> Diff {
    let mut comparison = Comparison::with_files(Install::default());
    for (id, object) in objects(base) {
        let json = object.to_string();
        comparison.add_existing(
            id.clone(),
            CachedObject::read(&id, &json, &Install::default()).unwrap(),
            Some(json.into()),
        );
    }
    for (id, object) in objects(files) {
        comparison.apply(&id, &object);
    }
    comparison.delete_the_rest();
    comparison.complete();
    comparison.diff(|ids, compare| ids.iter().map(compare).collect())
}

fn effects(diff: &Diff, kind: EffectKind) -> Vec<String> {
    let of_kind = diff.effects.iter().filter(|effect| effect.kind == kind);
    of_kind.map(|effect| format!("{}: {}", effect.component.name, effect.detail)).collect()
}

fn template(spec: &str) -> String {
    format!("{{kind: Template, metadata: {{name: t}}, spec: {{{spec}}}}}")
}

fn component(name: &str, spec: &str) -> String {
    format!("\n---\n{{kind: Component, metadata: {{name: {name}}}, spec: {{template: t, {spec}}}}}")
}

const POD: &str = "pod: {containers: [{name: app, image: 'app:{{ .Version }}'}]}";

/// The changes as `path: before -> after`.
fn field_changes(live: &str, earlier: &str, planned: &str, owned: &str, is_settled: bool) -> Vec<String> {
    let [live, earlier, planned, owned] = [live, earlier, planned, owned].map(yaml);
    let changes =
        fields::changes(Versions { live: &live, earlier: &earlier, planned: &planned, owned: &owned }, is_settled);
    changes.iter().map(|change| format!("{}: {} -> {}", change.path, change.before, change.after)).collect()
}

#[test]
fn defaults_canonical_amounts_and_what_others_added_are_no_change() {
    let pod = |container: &str| format!("spec: {{template: {{spec: {{containers: [{container}]}}}}}}");
    let earlier = pod("{name: a, image: 'a:1', imagePullPolicy: IfNotPresent}");
    let planned = pod("{name: a, image: 'a:1', tty: false, resources: {limits: {memory: 1024Mi}}}");
    let live =
        pod("{name: a, image: 'a:1', imagePullPolicy: IfNotPresent, resources: {limits: {memory: 1Gi}}}, {name: b}");
    assert_eq!(field_changes(&live, &earlier, &planned, "null", false), [] as [&str; 0]);
}

#[test]
fn a_field_goes_if_it_was_planned_or_is_owned() {
    let live = "data: {planned: a, owned: b, theirs: c, scheme: HTTP}";
    let changes =
        field_changes(live, "data: {planned: a, scheme: HTTP}", "data: {}", "'f:data': {'f:owned': {}}", false);
    assert_eq!(
        changes,
        [r#"data.owned: "b" -> null"#, r#"data.planned: "a" -> null"#, r#"data.scheme: "HTTP" -> null"#]
    );
}

#[test]
fn a_rewritten_value_is_no_change_but_an_edited_one_is() {
    let changes = |owned| field_changes("spec: {image: mirror/a}", "spec: {image: a}", "spec: {image: a}", owned, true);
    assert_eq!(changes("'f:spec': {'f:image': {}}"), [] as [&str; 0]);
    assert_eq!(changes("'f:spec': {'f:other': {}}"), [r#"spec.image: "mirror/a" -> "a""#]);
}

#[test]
fn a_new_order_is_a_change() {
    let before = "env: [{name: A}, {name: B}]";
    let changes = field_changes(before, before, "env: [{name: B}, {name: A}]", "null", false);
    assert_eq!(changes, [r#"env (order): ["A","B"] -> ["B","A"]"#]);
}

#[test]
fn an_apply_removes_only_what_an_earlier_one_has_set() {
    let last_applied = json!({"spec": {"version": "1", "config": {"a": "1"}}}).to_string();
    let client_side = json!({"annotations": {"kubectl.kubernetes.io/last-applied-configuration": last_applied}});
    let fields = json!({"f:spec": {"f:version": {}, "f:config": {"f:a": {}}}});
    let server_side = json!({"managedFields": [{"manager": "flux", "operation": "Apply", "fieldsV1": fields}]});
    for metadata in [client_side, server_side] {
        let live = json!({"metadata": metadata, "spec": {"version": "1", "replicas": 3, "config": {"a": "1"}}});
        assert_eq!(apply::merge(&live, &yaml("spec: {template: t}"))["spec"], yaml("{template: t, replicas: 3}"));
    }
}

#[test]
fn a_change_that_differs_only_by_name_is_one_group_and_the_rest_can_be_condensed() {
    let components =
        component("app", "version: '1'") + &component("b", "version: '1'") + &component("c", "version: '2'");
    let base = template(&format!("runtime: {{{POD}}}")) + &components;
    let with = |labels| template(&format!("runtime: {{labels: {{{labels}}}, {POD}}}")) + &components;

    let diff = compare(&base, &with("who: '{{ .Name }}-x'"));
    let [group] = &diff.changes[..] else { panic!("{diff:?}") };
    assert_eq!((&*group.name, group.components.len(), &group.fields[0].after), ("<name>", 3, &json!("<name>-x")));

    let diff = compare(&base, &with("who: 'app-v{{ .Version }}'"));
    assert_eq!(diff.changes.iter().map(|group| group.components.len()).collect::<Vec<_>>(), [2, 1]);
    let [group] = &diff.condensed()[..] else { panic!("{diff:?}") };
    assert_eq!(group.varying, ["spec.template.metadata.labels.who"]);
}

#[test]
fn scaling_restarts_nothing_and_runs_no_hook() {
    let hooked = template(&format!(
        "runtime: {{{POD}}}, hooks: [{{name: migrate, when: BeforeRollout, container: {{args: [migrate]}}}}]"
    ));
    let with = |spec| hooked.clone() + &component("a", spec);
    let base = with("version: '1', replicas: 1");
    let scaled = compare(&base, &with("version: '1', replicas: 3"));
    assert_eq!((scaled.changed, &scaled.effects[..]), (1, &[][..]));
    assert_eq!(effects(&compare(&base, &with("version: '1', replicas: 0")), EffectKind::Stop), ["a: it wants no pods"]);
    let upgraded = compare(&base, &with("version: '2', replicas: 1"));
    assert_eq!(effects(&upgraded, EffectKind::Run), ["a: Job a-migrate"]);
    assert_eq!(effects(&upgraded, EffectKind::Restart), ["a: its pod changes"]);
}

#[test]
fn under_on_delete_no_pod_is_replaced() {
    let set = template(&format!("runtime: {{kind: StatefulSet, strategy: {{type: OnDelete}}, {POD}}}"));
    let diff = compare(&(set.clone() + &component("a", "version: '1'")), &(set + &component("a", "version: '2'")));
    assert_eq!(effects(&diff, EffectKind::Restart), [] as [&str; 0]);
    assert_eq!(
        effects(&diff, EffectKind::Held),
        ["a: its pod changes, but no pod is replaced: its strategy is OnDelete"]
    );
}

#[test]
fn a_deleted_component_loses_retained_data_only_with_a_stack_that_erases() {
    let storage =
        "storage: [{name: data, size: 1Gi, mountPath: /d}, {name: tmp, size: 1Gi, mountPath: /t, retain: false}]";
    let stored = template(&format!("version: '1', runtime: {{{POD}}}, {storage}"));
    let stack = "\n---\n{kind: Stack, metadata: {name: shop}, spec: {deletionPolicy: Delete}}";
    let base = format!("{stored}{stack}{}", component("a", ""));

    let diff = compare(&base, &format!("{stored}{stack}"));
    assert_eq!(effects(&diff, EffectKind::DataLoss), ["a: PersistentVolumeClaim a-tmp"]);
    assert_eq!(effects(&diff, EffectKind::Warning), ["a: PersistentVolumeClaim a-data is retained, and stays"]);
    assert!(diff.changes.iter().all(|group| group.action == Action::Delete));
    assert_eq!(effects(&compare(&base, &stored), EffectKind::DataLoss).len(), 2);
}

#[test]
fn a_disabled_stack_stops_every_kind_and_restarts_none_when_it_comes_back() {
    for kind in ["Deployment", "StatefulSet", "DaemonSet"] {
        let with = |is_disabled: bool| {
            let stack = format!("\n---\n{{kind: Stack, metadata: {{name: shop}}, spec: {{disabled: {is_disabled}}}}}");
            template(&format!("version: '1', runtime: {{kind: {kind}, {POD}}}")) + &stack + &component("a", "")
        };
        let off = compare(&with(false), &with(true));
        assert_eq!((effects(&off, EffectKind::Stop).len(), off.effects.len()), (1, 1), "{kind}: {off:?}");
        let on = compare(&with(true), &with(false));
        assert_eq!((on.changed, on.effects.len()), (1, 0), "{kind}: {on:?}");
    }
}

#[test]
fn a_secret_is_masked_whether_it_comes_from_a_stack_a_former_name_or_a_helper() {
    let secretive = template(&format!(
        "version: '1', variables: {{a: {{fromStack: a}}, b: {{formerly: [old]}}, c: {{}}}}, helpers: {{c: '{{{{ .Variables.c }}}}'}},
         config: {{secret: true, defaults: {{all: '{{{{ .Variables.a }}}} {{{{ .Variables.b }}}} {{{{ include \"c\" . }}}}'}}}},
         runtime: {{annotations: {{all: '{{{{ .Variables.a }}}} {{{{ .Variables.b }}}} {{{{ .Variables.c }}}}'}}, {POD}}}"
    ));
    let with = |age: &str| {
        let stack =
            format!("\n---\n{{kind: Stack, metadata: {{name: shop}}, spec: {{variables: {{a: marker-a-{age}}}}}}}");
        secretive.clone()
            + &stack
            + &component("web", &format!("variables: {{old: marker-b-{age}, c: marker-c-{age}}}"))
    };
    let diff = compare(&with("old"), &with("new"));
    assert_eq!(effects(&diff, EffectKind::Restart), ["web: its pod changes"]);
    assert!(!json!(diff).to_string().contains("marker"), "{diff:?}");
}
