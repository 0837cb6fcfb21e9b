//! Deleting a Stack: the order in which its pods end, what holds it up, and what is left.

use std::time::Duration;

use serde_json::{Value, json};
use stackgate_harness::{Cluster, ClusterOnly, Environment, Fault, Injected, PodStep, Requests, condition, eventually};

use crate::{
    fixtures::{Web, object, yaml},
    setup, shared,
    stacks::{DATABASE, namespace_of, new_stack, stack, stack_of, wait_all_ready, wait_message},
};

/// `front` needs `api` by `dependsOn`, and `db` needs `vault` by a variable. Only their roles put `api` before `db`.
const ORDER: [&str; 4] = ["front", "api", "db", "vault"];

/// A running Stack with the Components of [`ORDER`].
struct Tiers<'a> {
    cluster: &'a Environment,
    ns: Cluster,
    templates: [Web; 2],
}

impl<'a> Tiers<'a> {
    fn start(cluster: &'a Environment, spec: &str) -> Self {
        let ns = new_stack(cluster, "tiers", spec);
        let (web, database) = (Web::applied(&ns, "{}"), Web::new(DATABASE));
        ns.create(&yaml(&database.template("{variables: {backend: {type: component, default: ''}}}")));
        ns.create(&database.object("vault", "{}"));
        ns.create(&database.object("db", "{variables: {backend: vault}}"));
        ns.create(&web.object("api", "{}"));
        ns.create(&web.object("front", "{replicas: 2, dependsOn: [api]}"));
        wait_all_ready(&ns, 4);
        // Long enough for a step that comes too early to show.
        cluster.kubelet.delay_termination(&ns, "", Duration::from_millis(400));
        Self { cluster, ns, templates: [web, database] }
    }

    fn templates(&self) -> [String; 2] {
        self.templates.each_ref().map(|template| format!("template/{}", template.name))
    }

    /// Waits for the Stack to go, and asserts that no pod was told to end before those of the step before had.
    #[track_caller]
    fn assert_gone_in_order(&self) {
        self.ns.wait_gone(&stack_of(&self.ns));
        assert_eq!(self.ns.names("pod", ""), [""; 0]);
        let mut history = self.cluster.kubelet.history(&self.ns);
        history.retain(|event| event.step != PodStep::Started);
        let mut turns: Vec<&str> = history.iter().map(|event| event.component.as_str()).collect();
        turns.dedup();
        assert_eq!(turns, ORDER, "{history:#?}");
        assert_eq!(history.iter().filter(|event| event.step == PodStep::Ended).count(), 5, "{history:#?}");
    }
}

fn terminating(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

fn set_finalizers(ns: &Cluster, object: &str, finalizers: &[&str]) {
    ns.patch(object, &json!({"metadata": {"finalizers": finalizers}}));
}

/// The identity and content of the claims and Secrets that are there to stay.
fn data(ns: &Cluster) -> Vec<Value> {
    let objects = [ns.list("pvc", ""), ns.list("secret", "")].concat();
    let kept = objects.iter().filter(|object| !terminating(object));
    kept.map(|object| json!([object["metadata"]["name"], object["metadata"]["uid"], object["data"]])).collect()
}

/// A running Stack with one database.
fn database_in(ns: &Cluster) -> Web {
    let database = Web::applied(ns, DATABASE);
    ns.create(&database.object("db", "{}"));
    wait_all_ready(ns, 1);
    database
}

#[test]
fn modules_go_before_resources_and_dependents_first_and_retain_loses_nothing() {
    let tiers = Tiers::start(shared(), "{namespaceLabels: {team: a}}");
    let ns = &tiers.ns;
    let (before, namespace) = (data(ns), ns.get(&namespace_of(ns)));
    assert_eq!(before.len(), 4);
    ns.delete(&stack_of(ns));
    tiers.assert_gone_in_order();
    assert_eq!([ns.names("component", ""), ns.names("deployment", ""), ns.names("service", "")].concat(), [""; 0]);
    assert_eq!((data(ns), ns.get(&namespace_of(ns))), (before.clone(), namespace));

    // The namespace is still the Stack's, and the data still its Components'.
    ns.accepts(&stack(ns, "{namespaceLabels: {team: b}}"));
    ns.create(&tiers.templates[1].object("db", "{}"));
    wait_all_ready(ns, 1);
    assert_eq!(ns.get(&namespace_of(ns))["metadata"]["labels"]["team"], "b");
    assert_eq!(data(ns), before);
}

#[test]
fn the_order_holds_in_a_foreground_deletion_with_the_templates_and_the_namespace_goes_last() {
    let tiers = Tiers::start(shared(), "{deletionPolicy: Delete}");
    let (ns, [web, database]) = (&tiers.ns, tiers.templates());
    ns.kubectl(&["delete", "--cascade=foreground", "--wait=false", &database, &web, &stack_of(ns)]);
    tiers.assert_gone_in_order();
    assert!(!ns.exists(&namespace_of(ns)));
    ns.wait_gone(&web);
    ns.wait_gone(&database);
}

#[test]
fn the_order_needs_no_template() {
    let tiers = Tiers::start(shared(), "{}");
    let ns = &tiers.ns;
    for template in tiers.templates() {
        ns.delete(&template);
        set_finalizers(ns, &template, &[]);
    }
    ns.wait_condition("component/db", "Ready", false, "TemplateNotFound");
    ns.delete(&stack_of(ns));
    tiers.assert_gone_in_order();
}

#[test]
fn a_stuck_finalizer_is_named_keeps_the_order_and_holds_up_no_other_stack() {
    let tiers = Tiers::start(shared(), "{}");
    let (ns, [web, database]) = (&tiers.ns, tiers.templates());
    let pod = ns.names("pod", "stackgate.dev/component=front").remove(1);
    set_finalizers(ns, &format!("pod/{pod}"), &["example.com/drain"]);
    set_finalizers(ns, "component/api", &["stackgate.dev/cleanup", "example.com/backup"]);
    ns.kubectl(&["delete", "--wait=false", &web, &database, &stack_of(ns)]);

    let held = format!("waits for Pod {pod:?} to go, held by the finalizer example.com/drain");
    assert_eq!(wait_message(ns, &stack_of(ns), &held)["reason"], "Deleting");
    ns.rejects_in_cluster(
        ClusterOnly::LiveObject,
        &tiers.templates[0].component("late", "{}"),
        "metadata.namespace",
        "is being deleted; wait until",
    );
    let audit = shared().audit_from_now();
    let other = new_stack(shared(), "unheld", "{}");
    database_in(&other);
    other.delete(&stack_of(&other));
    other.wait_gone(&stack_of(&other));
    let mut polls = audit.requests();
    polls.retain(|seen| !seen.is_write() && [&seen.namespace, &seen.name].contains(&&ns.to_string()));
    assert_eq!(polls, []);
    assert!(!terminating(&ns.get("component/api")));

    set_finalizers(ns, &format!("pod/{pod}"), &[]);
    ns.wait_until("component/api", |api| api["metadata"]["finalizers"] == json!(["example.com/backup"]));
    wait_message(ns, &stack_of(ns), r#"waits for Component "api" to go, held by the finalizer example.com/backup"#);
    wait_message(ns, &web, &format!("waits for 1 Component to go: {ns}/api"));
    assert!(!terminating(&ns.get("component/db")));

    set_finalizers(ns, "component/api", &[]);
    tiers.assert_gone_in_order();
    ns.wait_gone(&web);
    ns.wait_gone(&database);
}

#[test]
fn pods_are_awaited_even_if_their_component_was_forced_to_go() {
    let tiers = Tiers::start(shared(), "{}");
    let (ns, front) = (&tiers.ns, "stackgate.dev/component=front");
    shared().kubelet.hold_termination(ns, front);
    ns.delete(&stack_of(ns));
    ns.wait_condition("component/front", "Ready", false, "Deleting");
    set_finalizers(ns, "component/front", &[]);
    let stack = ns.wait_until(&stack_of(ns), |stack| stack["status"]["summary"] == "3/3");
    assert!(stack["status"]["conditions"].to_string().contains(r#"waits for Pod \"front-"#), "{stack}");
    assert!(!terminating(&ns.get("component/api")));
    shared().kubelet.release_termination(ns, front);
    tiers.assert_gone_in_order();
}

#[test]
fn pods_that_are_no_longer_a_components_hold_nothing_up() {
    let ns = new_stack(shared(), "others", "{}");
    let web = Web::applied(&ns, "{}");
    for name in ["copied", "orphaned", "taken"] {
        ns.create(&web.object(name, "{}"));
    }
    wait_all_ready(&ns, 3);
    let mut copy = ns.get("deployment/copied");
    copy["metadata"] = json!({"name": "copied-debug"});
    ns.create(&copy);
    ns.kubectl(&["delete", "--cascade=orphan", "component/orphaned"]);
    let labels = json!({"app.kubernetes.io/managed-by": "Helm"});
    ns.patch("deployment/taken", &json!({"metadata": {"labels": labels, "ownerReferences": null}}));
    ns.wait_condition("component/taken", "Ready", false, "Conflict");
    ns.wait_until("deployment/copied-debug", |copy| copy["status"]["replicas"] == 1);

    ns.delete(&stack_of(&ns));
    ns.wait_gone(&stack_of(&ns));
    assert_eq!(ns.names("deployment", ""), ["copied-debug", "orphaned", "taken"]);
}

#[test]
fn orphaned_children_are_not_taken_back_by_a_cache_that_has_missed_the_deletion() {
    let cluster = setup().with_proxy().start();
    let (ns, proxy) = (cluster.namespace("orphans"), cluster.proxy());
    Web::applied(&ns, "{}").run(&ns, "web", "{}");
    let pods = ns.names("pod", "");
    // Stackgate sees the garbage collector remove the owner references, but not the deletion that caused it.
    proxy.inject(Requests::to("/components").watch(true), Fault::Silence);
    proxy.silence_watches("/components");
    ns.kubectl(&["delete", "component/web", "--cascade=orphan", "--wait=false"]);
    let is_owned = || ns.get("deployment/web")["metadata"]["ownerReferences"].is_array();
    eventually("the Deployment is orphaned", is_owned, |is_owned| !is_owned);

    ns.wait_gone("component/web");
    assert!(!is_owned() && ns.exists("service/web"));
    assert_eq!(ns.names("pod", ""), pods);
}

#[test]
fn pods_that_have_outlived_their_deployment_go_with_their_component() {
    let ns = shared().namespace("strays");
    Web::applied(&ns, "{}").run(&ns, "web", "{}");
    ns.kubectl(&["annotate", "component/web", "stackgate.dev/skip=true"]);
    ns.wait_until("component/web", |web| condition(web, "Skipped")["status"] == "True");
    ns.kubectl(&["delete", "deployment/web", "--cascade=orphan"]);
    assert_eq!(ns.names("pod", "").len(), 1);

    ns.delete("component/web");
    ns.wait_gone("component/web");
    assert_eq!([ns.names("pod", ""), ns.names("replicaset", "")].concat(), [""; 0]);
}

#[test]
fn a_frozen_stack_without_its_finalizer_leaves_its_components_running() {
    let ns = new_stack(shared(), "left", "{deletionPolicy: Delete}");
    database_in(&ns);
    let pods = ns.names("pod", "");
    let frozen = json!({"annotations": {"stackgate.dev/skip": "true"}, "finalizers": []});
    ns.patch(&stack_of(&ns), &json!({"metadata": frozen}));
    ns.wait_condition("component/db", "Skipped", true, "Skipped");
    ns.delete(&stack_of(&ns));
    let alone = ns.wait_until("component/db", |db| db["status"]["stackGeneration"].is_null());
    assert!(!terminating(&alone) && !terminating(&ns.get(&namespace_of(&ns))));
    assert_eq!(ns.names("pod", ""), pods);
}

#[test]
fn a_cycle_goes_as_one_step() {
    let ns = new_stack(shared(), "cycle", "{}");
    let web = Web::applied(&ns, "{variables: {peer: {type: string, default: ''}}}");
    for (name, spec) in [("base", "{}"), ("a", "{dependsOn: [base], variables: {peer: b}}"), ("b", "{dependsOn: [a]}")]
    {
        ns.create(&web.object(name, spec));
    }
    wait_all_ready(&ns, 3);
    let relaxed = json!({"annotations": {"stackgate.dev/admission": "warn"}});
    let closing = json!({"metadata": relaxed, "spec": {"variables": {"peer": {"type": "component"}}}});
    ns.patch(&format!("template/{}", web.name), &closing);
    assert!(ns.wait_condition("component/a", "Ready", false, "Invalid").contains("makes a cycle: a -> b -> a"));

    shared().kubelet.hold_termination(&ns, "");
    ns.delete(&stack_of(&ns));
    eventually("both to be stopping", || shared().kubelet.order(&ns, PodStep::Terminating), |order| order.len() == 2);
    assert!(!terminating(&ns.get("component/base")));
    shared().kubelet.release_termination(&ns, "");
    ns.wait_gone(&stack_of(&ns));
    assert_eq!(shared().kubelet.order(&ns, PodStep::Ended)[2..], ["base"]);
}

#[test]
fn delete_takes_only_its_own_data_from_a_namespace_that_it_does_not_own() {
    let ns = shared().namespace("guest");
    let namespace = ns.get(&namespace_of(&ns));
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let theirs = json!({"name": "theirs", "labels": {"stackgate.dev/component": "db"}});
    ns.create(&json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": theirs, "spec": claim}));
    ns.create(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": theirs, "stringData": {"a": "b"}}));
    let before = data(&ns);
    ns.accepts(&stack(&ns, "{deletionPolicy: Delete, namespaceLabels: {team: a}}"));
    database_in(&ns);
    set_finalizers(&ns, "pvc/db-data", &["example.com/snapshot"]);

    ns.delete(&stack_of(&ns));
    let held = wait_message(&ns, &stack_of(&ns), r#"waits for PersistentVolumeClaim "db-data" to go"#);
    assert!(held["message"].as_str().unwrap().contains("example.com/snapshot"), "{held}");
    assert!(ns.exists("secret/db-admin"), "the key must outlast its data");
    set_finalizers(&ns, "pvc/db-data", &[]);
    ns.wait_gone(&stack_of(&ns));
    assert_eq!((data(&ns), ns.get(&namespace_of(&ns))), (before, namespace));
}

#[test]
fn a_host_path_and_its_key_outlive_the_policy_delete() {
    let ns = new_stack(shared(), "host", "{deletionPolicy: Delete}");
    let database = Web::new(DATABASE);
    ns.accepts(&database.template("{storage: [{name: data, size: 1Gi, mountPath: /data, hostPath: true}]}"));
    let run = || {
        ns.create(&database.object("db", "{}"));
        wait_all_ready(&ns, 1);
        let volume = ns.get(&format!("pv/{}", ns.get("pvc/db-data")["spec"]["volumeName"].as_str().unwrap()));
        (ns.get("secret/db-admin")["data"].clone(), volume["metadata"]["uid"].clone())
    };
    let first = run();
    ns.delete(&stack_of(&ns));
    ns.wait_gone(&stack_of(&ns));
    assert!(!ns.exists(&namespace_of(&ns)));
    ns.create(&object("Stack", ns.name(), "{}"));
    ns.wait_for(&namespace_of(&ns));
    assert_eq!(run(), first);
}

#[test]
fn a_teardown_survives_sigkill_at_each_step_and_a_cache_that_lags() {
    let cluster = setup().with_proxy().start();
    killed_at_each_step(&cluster);
    a_refused_deletion_stalls_it_and_says_so(&cluster);
    a_component_that_the_cache_has_missed_still_goes_first(&cluster);
    a_late_change_of_mind_saves_the_data(&cluster);
}

fn killed_at_each_step(cluster: &Environment) {
    let tiers = Tiers::start(cluster, "{deletionPolicy: Delete}");
    let ns = &tiers.ns;
    // Each of these requests hangs until Stackgate has been killed.
    let hang = |method, uri: &str| cluster.proxy().inject(Requests::to(uri).method(method), Fault::Silence);
    let steps = ORDER.map(|name| (name, hang("DELETE", &format!("/components/{name}"))));
    let erasures = ["/persistentvolumeclaims/vault-data", "/secrets/vault-admin", &format!("/namespaces/{ns}?")];
    let erasures = erasures.map(|uri| hang("DELETE", uri));
    let release = hang("PATCH", &format!("/stacks/{ns}?"));
    cluster.kubelet.hold_termination(ns, "");
    let kill_at = |request: &Injected| {
        request.wait_hits(1);
        cluster.stackgate.kill();
        request.lift();
        cluster.stackgate.start();
    };

    ns.delete(&stack_of(ns));
    for (name, deletion) in &steps {
        kill_at(deletion);
        let pods = format!("stackgate.dev/component={name}");
        eventually("its pods to be stopping", || ns.list("pod", &pods), |pods| pods.iter().all(terminating));
        cluster.stackgate.kill();
        cluster.kubelet.release_termination(ns, &pods);
        ns.wait_gone(&format!("deployment/{name}"));
        cluster.stackgate.start();
    }
    erasures.iter().chain([&release]).for_each(kill_at);
    tiers.assert_gone_in_order();
    assert!(!ns.exists(&namespace_of(ns)));
}

fn a_refused_deletion_stalls_it_and_says_so(cluster: &Environment) {
    let ns = new_stack(cluster, "refused", "{}");
    ns.create(&object("Component", "web", "template: absent"));
    let refusal = cluster.proxy().inject(Requests::to("/components/web").method("DELETE"), Fault::Status(403));
    ns.delete(&stack_of(&ns));
    let message = ns.wait_condition(&stack_of(&ns), "Stalled", true, "Deleting");
    assert!(message.starts_with(r#"the cluster refuses to delete Component "web""#), "{message}");
    refusal.lift();
    ns.wait_gone(&stack_of(&ns));
}

/// Keeps Stackgate from hearing of a kind, until the fault is lifted.
fn deafen(cluster: &Environment, plural: &str) -> Injected {
    let uri = format!("/{plural}?");
    let fault = cluster.proxy().inject(Requests::to(&uri).watch(true), Fault::Status(503));
    cluster.proxy().cut_watches(&uri);
    fault.wait_hits(1);
    fault
}

fn a_component_that_the_cache_has_missed_still_goes_first(cluster: &Environment) {
    let ns = new_stack(cluster, "missed", "{}");
    let web = Web::applied(&ns, "{}");
    database_in(&ns);
    let deaf = deafen(cluster, "components");
    ns.create(&web.object("late", "{}"));
    let audit = cluster.audit_from_now();
    ns.delete(&stack_of(&ns));
    let looks = || audit.requests().iter().filter(|seen| seen.verb == "list" && seen.namespace == ns.name()).count();
    eventually("Stackgate to look twice", looks, |looks| *looks > 1);
    assert!(!terminating(&ns.get("component/db")));
    deaf.lift();
    ns.wait_gone(&stack_of(&ns));
    let deletions = audit.writes().into_iter().filter(|seen| seen.verb == "delete" && seen.resource == "components");
    assert_eq!(deletions.map(|seen| seen.name).collect::<Vec<_>>(), ["late", "db"]);
}

fn a_late_change_of_mind_saves_the_data(cluster: &Environment) {
    let [retained, disowned] = ["retained", "disowned"].map(|name| {
        let ns = new_stack(cluster, name, "{deletionPolicy: Delete}");
        database_in(&ns);
        cluster.kubelet.hold_termination(&ns, "");
        ns.delete(&stack_of(&ns));
        wait_message(&ns, &stack_of(&ns), "waits for Pod");
        ns
    });
    let before = data(&retained);
    deafen(cluster, "stacks");
    deafen(cluster, "namespaces");
    retained.patch(&stack_of(&retained), &json!({"spec": {"deletionPolicy": "Retain"}}));
    disowned.patch(&namespace_of(&disowned), &json!({"metadata": {"annotations": null}}));
    for ns in [&retained, &disowned] {
        cluster.kubelet.release_termination(ns, "");
        ns.wait_gone(&stack_of(ns));
        assert!(!terminating(&ns.get(&namespace_of(ns))));
    }
    assert_eq!(data(&retained), before);
}
