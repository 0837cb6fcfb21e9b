//! A Stack while it lives: its namespace, versions, switches and status.

use serde_json::{Value, json};
use stackgate_harness::{Cluster, ClusterOnly, Fault, Requests, condition, eventually, unique};

use crate::{
    fixtures::{Web, merged, object, revisions},
    setup, shared,
};

/// Makes a [`Web`] a Resource with a retained volume and a key.
pub const DATABASE: &str = "{role: Resource, keys: [{name: admin, key: password, env: PASSWORD}], \
    storage: [{name: data, size: 1Gi, mountPath: /data}]}";

/// The Stack of a namespace.
pub fn stack(ns: &Cluster, spec: &str) -> String {
    object("Stack", ns.name(), spec).to_string()
}

pub fn stack_of(ns: &Cluster) -> String {
    format!("stack/{ns}")
}

pub fn namespace_of(ns: &Cluster) -> String {
    format!("namespace/{ns}")
}

/// Creates a Stack, and works in the namespace that it makes.
pub fn new_stack(cluster: &Cluster, prefix: &str, spec: &str) -> Cluster {
    let ns = cluster.within(&unique(prefix));
    ns.create(&object("Stack", ns.name(), spec));
    ns.wait_for(&namespace_of(&ns));
    ns
}

/// Waits until the Stack is Ready with so many Components.
pub fn wait_all_ready(ns: &Cluster, components: usize) -> Value {
    ns.wait_until(&stack_of(ns), |stack| {
        stack["status"]["summary"] == format!("{components}/{components}")
            && stack["status"]["observedGeneration"] == stack["metadata"]["generation"]
            && condition(stack, "Ready")["status"] == "True"
    })
}

/// Waits until the message of `Ready` has `part`, and gives that condition.
pub fn wait_message(cluster: &Cluster, object: &str, part: &str) -> Value {
    let says = |seen: &Value| condition(seen, "Ready")["message"].as_str().is_some_and(|text| text.contains(part));
    condition(&cluster.wait_until(object, says), "Ready").clone()
}

#[track_caller]
pub fn assert_warns(warnings: &[String], part: &str) {
    assert!(warnings.iter().any(|warning| warning.contains(part)), "no {part:?} in {warnings:?}");
}

fn image(ns: &Cluster, component: &str) -> Value {
    ns.get(&format!("deployment/{component}"))["spec"]["template"]["spec"]["containers"][0]["image"].clone()
}

#[test]
fn a_stack_makes_its_namespace_and_keeps_its_labels_there() {
    let ns = new_stack(shared(), "made", "{namespaceLabels: {team: a, tier: gold}}");
    let (name, namespace) = (ns.name(), namespace_of(&ns));
    let made = ns.get(&namespace)["metadata"].clone();
    assert_eq!(made["annotations"]["stackgate.dev/stack"], name);
    assert_eq!(made["ownerReferences"], Value::Null);
    let stamped = ns.wait_ready(&stack_of(&ns))["metadata"].clone();
    assert_eq!(stamped["finalizers"], json!(["stackgate.dev/teardown"]));
    assert_eq!(stamped["labels"], json!({"stackgate.dev/stack": name}));

    let wait_labels = |expected: Value| {
        let expected = merged(expected, &format!("kubernetes.io/metadata.name: {name}"));
        ns.wait_until(&namespace, |seen| seen["metadata"]["labels"] == expected);
    };
    ns.patch(&namespace, &json!({"metadata": {"labels": {"team": "b", "tier": null, "theirs": "stays"}}}));
    wait_labels(json!({"team": "a", "tier": "gold", "theirs": "stays"}));
    ns.patch(&stack_of(&ns), &json!({"spec": {"namespaceLabels": {"tier": null}}}));
    wait_labels(json!({"team": "a", "theirs": "stays"}));

    ns.delete(&namespace);
    ns.wait_until(&namespace, |seen| seen["metadata"]["uid"] != made["uid"]);
    wait_labels(json!({"team": "a"}));
}

#[test]
fn a_namespace_that_exists_is_only_used_until_it_is_adopted() {
    let ns = shared().namespace("used");
    let before = ns.get(&namespace_of(&ns));
    // A cache that has yet to see the namespace, or its owner, finds nothing to warn of.
    let warnings_of = |spec: &str| {
        let dry_run = || ns.apply(&stack(&ns, spec), &["--dry-run=server"]).succeeded().warnings();
        eventually("a warning", dry_run, |warnings| !warnings.is_empty());
        ns.accepts(&stack(&ns, spec))
    };
    let warnings = warnings_of("{namespaceLabels: {team: a}}");
    assert_warns(&warnings, "spec.namespaceLabels: have no effect");
    ns.wait_ready(&stack_of(&ns));
    assert_eq!(ns.get(&namespace_of(&ns)), before);

    ns.patch(&namespace_of(&ns), &json!({"metadata": {"annotations": {"stackgate.dev/stack": "other"}}}));
    let conflict = "is annotated stackgate.dev/stack: other; remove that to adopt it";
    assert_warns(&warnings_of("{namespaceLabels: {team: a}, adoptNamespace: true}"), conflict);
    assert!(ns.wait_condition(&stack_of(&ns), "Stalled", true, "Conflict").ends_with(conflict));
    assert_eq!(ns.get(&namespace_of(&ns))["metadata"]["labels"]["team"], Value::Null);

    ns.patch(&namespace_of(&ns), &json!({"metadata": {"annotations": null}}));
    let adopted = ns.wait_until(&namespace_of(&ns), |seen| seen["metadata"]["labels"]["team"] == "a");
    assert_eq!(adopted["metadata"]["annotations"]["stackgate.dev/stack"], ns.name());
    ns.wait_ready(&stack_of(&ns));
}

#[test]
fn a_lagging_cache_does_not_take_a_namespace_from_its_new_owner() {
    let cluster = setup().without_controllers().with_proxy().start();
    let ns = cluster.namespace("claimed");
    ns.accepts(&stack(&ns, "{}"));
    ns.wait_ready(&stack_of(&ns));
    cluster.proxy().inject(Requests::to("/namespaces?").watch(true), Fault::Silence);
    cluster.proxy().silence_watches("/namespaces?");
    ns.patch(&namespace_of(&ns), &json!({"metadata": {"annotations": {"stackgate.dev/stack": "other"}}}));

    ns.accepts(&stack(&ns, "{adoptNamespace: true}"));
    ns.wait_condition(&stack_of(&ns), "Stalled", true, "Conflict");
    assert_eq!(ns.get(&namespace_of(&ns))["metadata"]["annotations"]["stackgate.dev/stack"], "other");
}

#[test]
fn a_bad_stack_or_version_set_is_refused_with_the_field() {
    let named = |name| object("Stack", name, "{}").to_string();
    for name in ["default", "kube-anything", "stackgate-system"] {
        shared().rejects(&named(name), "metadata.name", "are reserved; choose another name");
    }
    shared().rejects(&named("a.b"), "metadata.name", "names its namespace");
    let bad = object("Stack", &unique("bad"), "{namespaceLabels: {team: a b}, versionsFrom: A_B}").to_string();
    shared().rejects(&bad, "spec.namespaceLabels.team", "label value");
    shared().rejects(&bad, "spec.versionsFrom", "A_B");

    let set = |spec| object("VersionSet", "default", spec).to_string();
    shared().rejects(&set("{templates: {web: ''}}"), "spec.templates.web", "is empty; give a version");
    shared().apply(&set("{templates: {web: '1'}}"), &["--dry-run=server"]).succeeded();
}

#[test]
fn a_retain_stack_is_warned_of_a_tool_that_could_prune_its_namespace() {
    let ns = shared().namespace("pruned");
    let warnings = |spec| ns.apply(&stack(&ns, spec), &["--dry-run=server"]).succeeded().warnings();
    let mark = |metadata: Value| ns.patch(&namespace_of(&ns), &json!({"metadata": metadata}));
    mark(json!({"labels": {"kustomize.toolkit.fluxcd.io/name": "apps"}}));
    let given = eventually("a warning", || warnings("{}"), |warnings| !warnings.is_empty());
    assert_warns(&given, "spec.deletionPolicy: is Retain, but Flux manages namespace");
    assert_warns(&given, "kustomize.toolkit.fluxcd.io/prune: disabled");
    assert_eq!(warnings("{deletionPolicy: Delete}"), [""; 0]);
    mark(json!({"annotations": {"kustomize.toolkit.fluxcd.io/prune": "disabled"}}));
    assert_eq!(warnings("{}"), [""; 0]);
}

#[test]
fn versions_come_from_the_component_the_stack_the_version_set_and_then_the_template() {
    let set = unique("versions");
    let ns = shared().within(&unique("versions"));
    let warnings = ns.accepts(&stack(&ns, &format!("{{version: stack, versionsFrom: {set}}}")));
    assert_warns(&warnings, &format!("spec.versionsFrom: VersionSet {set:?} does not exist yet"));
    ns.wait_for(&namespace_of(&ns));
    let (module, resource) = (Web::applied(&ns, "{}"), Web::applied(&ns, "{role: Resource}"));
    ns.create(&module.object("pinned", "{version: own}"));
    ns.create(&module.object("web", "{}"));
    ns.create(&resource.object("db", "{}"));
    ns.create(&resource.object("cache", "{}"));
    assert!(ns.wait_condition("component/db", "Ready", false, "WaitingForDependency").contains(&set));
    assert!(!ns.exists("deployment/db"));

    let versions = format!("{{components: {{db: named, web: unused}}, templates: {{{}: shared}}}}", resource.name);
    ns.create(&object("VersionSet", &set, &versions));
    let status = wait_all_ready(&ns, 4)["status"].clone();
    let member = |name, template: &Web, role, version| {
        assert_eq!(image(&ns, name), format!("nginx:{version}"));
        json!({"name": name, "template": template.name, "role": role, "version": version, "ready": true, "reason": "Available"})
    };
    let expected = [
        member("cache", &resource, "Resource", "shared"),
        member("db", &resource, "Resource", "named"),
        member("pinned", &module, "Module", "own"),
        member("web", &module, "Module", "stack"),
    ];
    assert_eq!(status["components"], json!(expected));
    let set = format!("versionset/{set}");
    ns.wait_until(&set, |set| set["status"]["stacks"] == 1 && condition(set, "Ready")["status"] == "True");

    ns.patch(&set, &json!({"spec": {"templates": null}}));
    eventually("the Template's version", || image(&ns, "cache"), |image| image == "nginx:1.27");
    ns.delete(&set);
    ns.wait_condition("component/db", "Ready", false, "WaitingForDependency");
    assert_eq!(image(&ns, "db"), "nginx:named");
}

#[test]
fn an_edit_that_would_break_a_component_is_refused_and_one_that_restarts_it_says_so() {
    let set = unique("impact");
    let versions = |version| object("VersionSet", &set, &format!("components: {{web: {version}}}")).to_string();
    shared().accepts(&versions("one"));
    let spec = |rest: &str| format!("{{versionsFrom: {set}, {rest}}}");
    let ns = shared().namespace("impact");
    ns.accepts(&stack(&ns, &spec("variables: {region: eu}")));
    Web::applied(&ns, "{config: {defaults: {greeting: '{{ .Stack.Variables.region }}'}}}").run(&ns, "web", "{}");

    let (breaks, restarts) = (format!("would break {ns}/web: "), format!("1 Component will restart: {ns}/web"));
    assert!(ns.rejects_in_cluster(ClusterOnly::Impact, &versions("a b"), "spec", &breaks).contains("nginx:a b"));
    assert!(
        ns.rejects_in_cluster(ClusterOnly::Impact, &stack(&ns, &spec("")), "spec", &breaks)
            .contains(".Stack.Variables.region is missing")
    );
    assert_warns(&ns.accepts(&versions("two")), &restarts);
    assert_warns(&ns.accepts(&stack(&ns, &spec("variables: {region: us}"))), &restarts);
    assert_eq!(ns.accepts(&stack(&ns, &spec("variables: {region: us, unread: x}"))), [""; 0]);

    let relaxed = "metadata: {annotations: {stackgate.dev/admission: warn}}";
    let warnings = ns.accepts(&merged(object("Stack", ns.name(), &spec("")), relaxed).to_string());
    assert_warns(&warnings, &format!("will break {ns}/web"));
    assert!(ns.wait_condition(&stack_of(&ns), "Stalled", true, "ComponentsNotReady").contains("web (Invalid: "));
}

#[test]
fn templates_read_the_stack_and_a_component_stands_alone_without_one() {
    let ns = shared().namespace("scope");
    let greeting = r#"{{ .Stack.Name }} {{ .Stack.Debug }} {{ .Stack.Dev }} {{ default "-" .Stack.Variables.region }}"#;
    Web::applied(&ns, &format!("{{config: {{defaults: {{greeting: '{greeting}'}}}}}}")).run(&ns, "web", "{}");
    assert_eq!(ns.get("configmap/web-env")["data"]["GREETING"], format!("{ns} false false -"));
    ns.accepts(&stack(&ns, "{debug: true, dev: true, variables: {region: eu}}"));
    wait_all_ready(&ns, 1);
    assert_eq!(ns.get("configmap/web-env")["data"]["GREETING"], format!("{ns} true true eu"));
}

#[test]
fn a_disabled_stack_stops_its_modules_and_brings_them_back_at_their_size() {
    let ns = new_stack(shared(), "disabled", "{}");
    let (web, database) = (Web::applied(&ns, "{}"), Web::applied(&ns, DATABASE));
    ns.create(&database.object("db", "{}"));
    ns.create(&web.object("fixed", "{replicas: 2}"));
    ns.create(&web.object("scaled", "{}"));
    wait_all_ready(&ns, 3);
    ns.patch("deployment/scaled/scale", &json!({"spec": {"replicas": 3}}));
    ns.wait_until("component/scaled", |seen| seen["status"]["readyReplicas"] == 3);
    let db_pods = ns.names("pod", "stackgate.dev/component=db");

    ns.patch(&stack_of(&ns), &json!({"spec": {"disabled": true}}));
    ns.wait_condition(&stack_of(&ns), "Ready", true, "Disabled");
    assert_eq!(ns.names("pod", ""), db_pods);
    assert_eq!(ns.names("service", ""), ["db", "fixed", "scaled"]);
    ns.create(&web.object("late", "{dependsOn: [fixed]}"));
    ns.wait_condition("component/late", "Ready", true, "Disabled");
    ns.patch("component/scaled", &json!({"spec": {"version": "2"}}));
    ns.wait_condition("component/scaled", "Ready", true, "Disabled");
    assert_eq!(ns.names("pod", ""), db_pods);

    ns.patch(&stack_of(&ns), &json!({"spec": {"disabled": false}}));
    wait_all_ready(&ns, 4);
    let size = |name| ns.get(&format!("deployment/{name}"))["status"]["readyReplicas"].clone();
    assert_eq!(["fixed", "scaled", "late"].map(size), [2, 3, 1]);
    assert_eq!(ns.names("pod", "stackgate.dev/component=db"), db_pods);
}

#[test]
fn skip_freezes_a_component_or_a_whole_stack_but_not_their_deletion() {
    let ns = new_stack(shared(), "skip", "{namespaceLabels: {team: a}}");
    let web = Web::applied(&ns, "{}");
    web.run(&ns, "web", "{}");
    let skip = |object: &str, value: Value| {
        ns.patch(object, &json!({"metadata": {"annotations": {"stackgate.dev/skip": value}}}));
        let wanted = if value.is_null() { Value::Null } else { "True".into() };
        ns.wait_until("component/web", |seen| condition(seen, "Skipped")["status"] == wanted);
    };

    for (frozen, version) in [("component/web".to_owned(), "2"), (stack_of(&ns), "3")] {
        skip(&frozen, "true".into());
        let audit = shared().audit_from_now();
        ns.delete("service/web");
        ns.patch("component/web", &json!({"spec": {"version": version}}));
        assert!(ns.wait_condition("component/web", "Ready", false, "Skipped").contains("is left alone"));
        let mut writes = audit.writes_in(&ns);
        writes.retain(|write| write.subresource != "status" && write.resource != "events");
        assert_eq!(writes, []);
        skip(&frozen, Value::Null);
        wait_all_ready(&ns, 1);
        assert_eq!(image(&ns, "web"), format!("nginx:{version}"));
    }

    skip(&stack_of(&ns), "true".into());
    ns.patch(&stack_of(&ns), &json!({"spec": {"namespaceLabels": {"team": "b"}}}));
    ns.wait_condition(&stack_of(&ns), "Skipped", true, "Skipped");
    assert_eq!(ns.get(&namespace_of(&ns))["metadata"]["labels"]["team"], "a");
    ns.delete(&stack_of(&ns));
    ns.wait_gone(&stack_of(&ns));
    assert_eq!([ns.names("component", ""), ns.names("deployment", ""), ns.names("pod", "")].concat(), [""; 0]);
}

#[test]
fn the_status_names_only_what_is_not_ready_for_the_present_generation() {
    let ns = new_stack(shared(), "rollup", "{}");
    let web = Web::applied(&ns, "{}");
    ns.create(&web.object("steady", "{version: '1'}"));
    ns.create(&web.object("moving", "{}"));
    wait_all_ready(&ns, 2);

    // The old pods go on serving, and the Component was Ready a moment ago.
    ns.patch(&stack_of(&ns), &json!({"spec": {"version": "never-pulls"}}));
    let first = ns.wait_until(&stack_of(&ns), |stack| stack["status"]["observedGeneration"] == 2);
    assert_eq!(condition(&first, "Ready")["status"], "False");
    let ready = wait_message(&ns, &stack_of(&ns), "not ready: moving (ImagePullBackOff: pod moving-");
    assert_eq!(ready["reason"], "ComponentsNotReady");
    let stack = ns.wait_until(&stack_of(&ns), |stack| stack["status"]["summary"] == "1/2");
    assert!(!condition(&stack, "Ready").to_string().contains("steady"), "{stack}");
    let table = ns.kubectl(&["get", "stacks", ns.name()]);
    let cells: Vec<Vec<&str>> = table.lines().map(|line| line.split_whitespace().take(4).collect()).collect();
    assert_eq!(cells, [["NAME", "COMPONENTS", "READY", "REASON"], [ns.name(), "1/2", "False", "ComponentsNotReady"]]);

    ns.delete("component/moving");
    let members = wait_all_ready(&ns, 1)["status"]["components"].clone();
    assert_eq!((&members[0]["name"], &members[1]), (&json!("steady"), &Value::Null));
}

#[test]
fn the_example_in_the_manual_is_admitted() {
    let (_, example) = include_str!("../../docs/stacks.md").split_once("```yaml\n").unwrap();
    let (example, _) = example.split_once("```").unwrap();
    let applied = shared().apply(example, &["--dry-run=server", "-o=name"]).succeeded();
    assert_eq!(applied.stdout, "versionset.stackgate.dev/stable\nstack.stackgate.dev/staging\n");
}

/// The example under names of its own, with the Namespace first and the rest in an order that the seed picks.
fn shuffled_shop(name: &str, seed: u64) -> String {
    let mut documents: Vec<Value> = serde_saphyr::from_multiple(include_str!("../../examples/shop.yaml")).unwrap();
    for document in &mut documents {
        let own = |template: &Value| json!(format!("{name}-{}", template.as_str().unwrap()));
        match document["kind"].as_str().unwrap() {
            "Template" => document["metadata"]["name"] = own(&document["metadata"]["name"]),
            "Component" => {
                document["metadata"]["namespace"] = name.into();
                document["spec"]["template"] = own(&document["spec"]["template"]);
            }
            _ => document["metadata"]["name"] = name.into(),
        }
    }
    match seed {
        0 => {}
        1 => documents[1..].reverse(),
        _ => fastrand::Rng::with_seed(seed).shuffle(&mut documents[1..]),
    }
    json!({"apiVersion": "v1", "kind": "List", "items": documents}).to_string()
}

/// All that the example made, less what differs by chance, with its namespace called `shop`.
fn outcome(ns: &Cluster) -> Vec<String> {
    let chance = "{spec: {clusterIP: null, clusterIPs: null}, status: {conditions: null}, metadata: {uid: null, \
        resourceVersion: null, generation: null, creationTimestamp: null, managedFields: null, annotations: \
        {stackgate.dev/applied: null, stackgate.dev/reload-sources: null}}}";
    let ours = "app.kubernetes.io/managed-by=stackgate";
    let children = ["deployment", "service", "configmap", "secret", "pvc", "workloadmonitor"];
    let children = children.iter().flat_map(|kind| ns.list(kind, ours)).map(|child| merged(child, "status: null"));
    let rest = ns.list("component", "").into_iter().chain([ns.get(&stack_of(ns)), ns.get(&namespace_of(ns))]);
    let describe = |object| {
        let mut object = merged(object, chance);
        for random in ["/metadata/ownerReferences/0/uid", "/data/password"] {
            object.pointer_mut(random).map(Value::take);
        }
        object.pointer_mut("/spec/template/metadata/annotations/stackgate.dev~1reload-hash").map(Value::take);
        object.to_string().replace(ns.name(), "shop")
    };
    children.chain(rest).map(describe).collect()
}

#[test]
fn the_example_converges_to_the_same_state_whatever_the_order_of_its_documents() {
    let shops = [0, 1, 2, 3, 4].map(|seed| {
        let ns = shared().within(&unique("shuffled"));
        shared().within("default").accepts(&shuffled_shop(ns.name(), seed));
        ns
    });
    for (seed, ns) in shops.iter().enumerate() {
        wait_all_ready(ns, 2);
        assert_eq!([revisions(ns, "db"), revisions(ns, "storefront")], [1, 1], "seed {seed}");
        let differences = || {
            let (seen, expected) = (outcome(ns), outcome(&shops[0]));
            let unlike = seen.iter().zip(&expected).filter(|(seen, expected)| seen != expected);
            (seen.len(), expected.len(), unlike.map(|(a, b)| format!("{a}\n{b}")).collect::<Vec<_>>())
        };
        eventually(&format!("seed {seed} to end as written"), differences, |(seen, expected, unlike)| {
            seen == expected && *seen > 10 && unlike.is_empty()
        });
    }
}
