//! StatefulSets and DaemonSets, a change of kind, `kubectl scale`, and what every kind of workload has in common.

use serde_json::{Value, json};
use stackgate_harness::{Cluster, Output, PodStep, condition, eventually, unique};

use crate::{
    STACKGATE,
    fixtures::{Web, merged},
    jobs::{CRON_JOB, JOB, assert_at_rest, container, set_version},
    private, shared,
    stacks::{assert_warns, new_stack, stack, stack_of, wait_all_ready, wait_message},
};

const DB: &str = "component/db";
const AGENT: &str = "component/agent";

/// Makes a [`Web`] a StatefulSet with a volume and a key.
const STATEFUL_SET: &str = "
keys: [{name: admin, env: PASSWORD}]
storage: [{name: data, size: 1Gi, mountPath: /data}]
runtime: {kind: StatefulSet}";

const DAEMON_SET: &str = "runtime: {kind: DaemonSet}";

/// Each kind that is not a Deployment, with the patch that makes a [`Web`] one.
const KINDS: [(&str, &str); 4] =
    [("statefulset", STATEFUL_SET), ("daemonset", DAEMON_SET), ("job", JOB), ("cronjob", CRON_JOB)];

fn uids(ns: &Cluster, kind: &str) -> Vec<Value> {
    ns.list(kind, "").into_iter().map(|object| object["metadata"]["uid"].clone()).collect()
}

fn images(ns: &Cluster) -> Vec<Value> {
    ns.list("pod", "").into_iter().map(|pod| pod["spec"]["containers"][0]["image"].clone()).collect()
}

fn sizes(ns: &Cluster) -> Vec<Value> {
    ns.list("pvc", "").into_iter().map(|claim| claim["spec"]["resources"]["requests"]["storage"].clone()).collect()
}

fn scale(ns: &Cluster, component: &str, replicas: u32) {
    ns.kubectl(&["scale", component, &format!("--replicas={replicas}")]);
    assert_eq!(ns.wait_ready(component)["status"]["readyReplicas"], replicas);
}

#[test]
fn a_stateful_set_has_peers_and_claims_that_outlive_scaling_and_its_component() {
    let ns = shared().namespace("set");
    let db = Web::applied(&ns, STATEFUL_SET);
    db.run(&ns, "db", "{replicas: 3}");
    assert_eq!(ns.names("pvc", ""), ["data-db-0", "data-db-1", "data-db-2"]);
    assert_eq!(ns.get("statefulset/db")["spec"]["serviceName"], "db-peers");
    let peers = &ns.get("service/db-peers")["spec"];
    assert_eq!([&peers["clusterIP"], &peers["publishNotReadyAddresses"]], [&json!("None"), &json!(true)]);
    assert_at_rest(&ns, &[DB]);
    let claims = uids(&ns, "pvc");
    let key = ns.get("secret/db-admin")["data"].take();

    scale(&ns, DB, 1);
    ns.delete(DB);
    ns.wait_gone(DB);
    assert!(ns.names("pod", "").is_empty() && ns.names("service", "").is_empty());
    db.run(&ns, "db", "{replicas: 2}");
    assert_eq!(uids(&ns, "pvc"), claims);
    assert_eq!(ns.get("secret/db-admin")["data"], key);

    ns.delete("secret/db-admin");
    assert!(ns.wait_condition(DB, "Ready", false, "KeyLost").contains("data-db-"));
}

#[test]
fn claims_that_are_not_retained_go_with_their_component() {
    let ns = shared().namespace("set-scratch");
    let scratch = "{storage: [{name: data, size: 1Gi, mountPath: /data, retain: false}], runtime: {kind: StatefulSet}}";
    Web::applied(&ns, scratch).run(&ns, "db", "{replicas: 2}");
    ns.delete(DB);
    ns.wait_gone(DB);
    eventually("the claims to go", || ns.names("pvc", ""), Vec::is_empty);
}

#[test]
fn a_larger_size_grows_every_claim_and_later_ones_whoever_scales_and_restarts_no_pod() {
    let cluster = private();
    let ns = cluster.namespace("set-grows");
    Web::applied(&ns, STATEFUL_SET).run(&ns, "db", "{}");
    ns.kubectl(&["scale", "statefulset/db", "--replicas=2"]);
    ns.wait_until(DB, |db| db["status"]["readyReplicas"] == 2);
    let pods = uids(&ns, "pod");

    ns.patch(DB, &json!({"spec": {"storage": {"data": {"size": "2Gi"}}}}));
    cluster.stackgate.kill();
    ns.kubectl(&["scale", "statefulset/db", "--replicas=3"]);
    ns.wait_for("pvc/data-db-2");
    cluster.stackgate.start();
    eventually("all claims to grow", || sizes(&ns), |sizes| *sizes == ["2Gi"; 3]);
    scale(&ns, DB, 4);
    assert_eq!(sizes(&ns), ["2Gi"; 4]);
    assert_eq!(uids(&ns, "pod")[..2], pods);
    assert!(ns.get("pvc/data-db-2")["metadata"]["annotations"]["stackgate.dev/record"].is_string());
}

#[test]
fn a_stuck_rollout_stalls_and_after_the_fix_the_stuck_pod_is_replaced_first() {
    let ns = shared().namespace("set-stuck");
    let db = Web::applied(&ns, "runtime: {kind: StatefulSet, progressDeadlineSeconds: 2}");
    db.run(&ns, "db", "{replicas: 2, version: '1'}");
    let first = ns.get("pod/db-0")["metadata"]["uid"].take();
    set_version(&ns, DB, "never-pulls");
    assert!(ns.wait_condition(DB, "Stalled", true, "ImagePullBackOff").contains("db-1"));
    set_version(&ns, DB, "1");
    ns.wait_ready(DB);
    assert_eq!(images(&ns), ["nginx:1"; 2]);
    assert_eq!(ns.get("pod/db-0")["metadata"]["uid"], first);

    set_version(&ns, DB, "crash-loops");
    ns.wait_condition(DB, "Ready", false, "CrashLoopBackOff");
    set_version(&ns, DB, "2");
    ns.wait_ready(DB);
    assert_eq!(images(&ns), ["nginx:2"; 2]);
}

#[test]
fn a_first_install_that_never_starts_is_mended_by_an_edit() {
    let ns = shared().namespace("set-first");
    ns.accepts(&Web::applied(&ns, STATEFUL_SET).component("db", "{replicas: 2, version: never-pulls}"));
    ns.wait_condition(DB, "Ready", false, "ImagePullBackOff");
    set_version(&ns, DB, "2");
    ns.wait_ready(DB);
    assert_eq!(images(&ns), ["nginx:2"; 2]);
}

#[test]
fn pods_that_the_strategy_keeps_old_are_counted_and_not_deleted() {
    let ns = shared().namespace("set-strategy");
    let db = Web::applied(&ns, "runtime: {kind: StatefulSet}");
    db.run(&ns, "db", "{replicas: 2}");
    let pods = uids(&ns, "pod");
    let edit = |version: &str, strategy: &str| {
        ns.accepts(&db.template(&format!("{{version: '{version}', runtime: {{strategy: {strategy}}}}}")));
        let generation = ns.get(&format!("template/{}", db.name))["metadata"]["generation"].take();
        ns.wait_until(DB, |db| db["status"]["templateGeneration"] == generation);
        ns.wait_condition(DB, "Ready", true, "Available")
    };
    for (version, strategy) in
        [("2", "{type: OnDelete}"), ("3", "{type: RollingUpdate, rollingUpdate: {partition: 2}}")]
    {
        assert!(edit(version, strategy).contains("2 old pods"));
        assert_eq!(uids(&ns, "pod"), pods);
    }
    assert!(edit("3", "{type: RollingUpdate, rollingUpdate: {partition: 1}}").contains("1 old pod"));
    assert_eq!(images(&ns), ["nginx:1.27", "nginx:3"]);
    assert_eq!(edit("3", "null"), "2 pods ready");
    assert_at_rest(&ns, &[DB]);
}

#[test]
fn the_claim_names_of_a_stateful_set_are_reserved_for_every_ordinal() {
    let ns = shared().namespace("set-names");
    let db = Web::applied(&ns, STATEFUL_SET);
    let claim = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data-taken-7"}});
    ns.create(&merged(claim, "spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}"));
    let refuses = || ns.apply(&db.component("taken", "{}"), &["--dry-run=server"]);
    eventually("the claim to be seen", refuses, |output| !output.success()).denied("metadata.name", "data-taken-7");

    db.run(&ns, "db", "{}");
    let other = Web::applied(&ns, "storage: [{name: db-5, size: 1Gi, mountPath: /data}]");
    ns.apply(&other.component("data", "{}"), &[]).denied("metadata.name", r#"Component "db""#);
}

#[test]
fn what_kubernetes_cannot_change_in_a_stateful_set_is_refused_with_a_way_that_works() {
    let ns = shared().namespace("set-fixed");
    let db = Web::applied(&ns, STATEFUL_SET);
    db.run(&ns, "db", "{}");
    let pods = uids(&ns, "pod");
    let parallel = db.template("{runtime: {podManagementPolicy: Parallel}}");
    let two_volumes = db
        .template("{storage: [{name: data, size: 1Gi, mountPath: /data}, {name: logs, size: 1Gi, mountPath: /logs}]}");
    for edit in [&parallel, &two_volumes] {
        let refusal = ns.apply(edit, &[]);
        assert!(!refusal.success() && refusal.stderr.contains("delete statefulset/db --cascade=orphan"), "{refusal}");
    }

    ns.kubectl(&["annotate", DB, "stackgate.dev/skip=true"]);
    ns.wait_until(DB, |db| condition(db, "Skipped")["status"] == "True");
    ns.kubectl(&["delete", "statefulset/db", "--cascade=orphan"]);
    ns.accepts(&parallel);
    ns.kubectl(&["annotate", DB, "stackgate.dev/skip-"]);
    ns.wait_until("statefulset/db", |set| set["spec"]["podManagementPolicy"] == "Parallel");
    ns.bump_generation(DB);
    ns.wait_ready(DB);
    assert_eq!(uids(&ns, "pod"), pods);
}

#[test]
fn a_daemon_set_is_ready_on_the_nodes_that_are() {
    let cluster = private();
    let ns = cluster.namespace("agent");
    let agent = Web::applied(&ns, "runtime: {kind: DaemonSet, pod: {nodeSelector: {pool: edge}}}");
    ns.accepts(&agent.component("agent", "{}"));
    ns.wait_condition(AGENT, "Ready", true, "NoNodes");
    for node in ["edge-1", "edge-2"] {
        cluster.kubelet.add_node(node, &[("pool", "edge")]);
    }
    wait_message(&ns, AGENT, "2 pods ready");
    set_version(&ns, AGENT, "never-pulls");
    ns.wait_condition(AGENT, "Ready", false, "ImagePullBackOff");
    set_version(&ns, AGENT, "2");
    ns.wait_ready(AGENT);
    assert_eq!(images(&ns), ["nginx:2"; 2]);

    cluster.kubelet.set_node_ready("edge-2", false);
    assert_eq!(wait_message(&ns, AGENT, "1 pod ready; 1 node not Ready: edge-2")["status"], "True");
    cluster.kubelet.set_node_ready("edge-2", true);
    wait_message(&ns, AGENT, "2 pods ready");

    ns.accepts(&agent.template("{version: '3', runtime: {strategy: {type: OnDelete}}}"));
    ns.wait_until(AGENT, |agent| agent["status"]["templateGeneration"] == 2);
    ns.patch(AGENT, &json!({"spec": {"version": null}}));
    assert_eq!(wait_message(&ns, AGENT, "2 old pods")["status"], "True");
}

#[test]
fn a_change_of_kind_starts_the_new_pods_before_it_stops_the_old() {
    let ns = shared().namespace("kind");
    let web = Web::applied(&ns, "{}");
    web.run(&ns, "web", "{}");
    let service = uids(&ns, "service");
    for (old, new) in [("deployment", "StatefulSet"), ("statefulset", "DaemonSet"), ("daemonset", "Deployment")] {
        ns.accepts(&web.template(&format!("{{version: never-pulls, runtime: {{kind: {new}}}}}")));
        ns.wait_for(&format!("{new}/web"));
        ns.wait_condition("component/web", "Ready", false, "ImagePullBackOff");
        assert!(images(&ns).contains(&json!("nginx:1.27")));

        ns.accepts(&web.template(&format!("{{runtime: {{kind: {new}}}}}")));
        ns.wait_gone(&format!("{old}/web"));
        ns.wait_ready("component/web");
    }
    eventually("only the first Service", || uids(&ns, "service"), |now| *now == service);
}

#[test]
fn a_change_of_kind_warns_of_a_gap_and_is_refused_where_it_would_strand_data() {
    let ns = shared().namespace("kind-gap");
    let web = Web::applied(&ns, "{runtime: {pod: {hostNetwork: true}}}");
    web.run(&ns, "web", "{}");
    assert_warns(&ns.accepts(&web.template("{runtime: {kind: DaemonSet}}")), "no pod runs in between");
    ns.wait_for("daemonset/web");
    assert!(!ns.exists("deployment/web"));

    let db = Web::applied(&ns, "storage: [{name: data, size: 1Gi, mountPath: /data}]");
    let set = Web::applied(&ns, STATEFUL_SET);
    db.run(&ns, "db", "{}");
    set.run(&ns, "set", "{}");
    for (template, kind, claims) in
        [(&db, "StatefulSet", ["db-data", "data-db-0"]), (&set, "Deployment", ["data-set-0", "set-data"])]
    {
        let refusal = ns.apply(&template.template(&format!("{{runtime: {{kind: {kind}}}}}")), &[]);
        assert!(!refusal.success() && claims.iter().all(|claim| refusal.stderr.contains(claim)), "{refusal}");
    }

    // The refusal says to make the new claim first.
    let labels = json!({"app.kubernetes.io/managed-by": "stackgate", "stackgate.dev/component": "db"});
    let clone = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data-db-0", "labels": labels}});
    let clone =
        ns.create(&merged(clone, "spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}"));
    ns.wait_until("pvc/data-db-0", |claim| claim["status"]["phase"] == "Bound");
    ns.accepts(&db.template("{runtime: {kind: StatefulSet}}"));
    ns.wait_gone("deployment/db");
    ns.wait_ready(DB);
    assert_eq!(ns.get("pvc/data-db-0")["metadata"]["uid"], clone["metadata"]["uid"]);
    assert!(ns.exists("pvc/db-data"));
}

#[test]
fn whoever_may_edit_can_scale_and_is_judged_as_for_an_edit() {
    let ns = shared().namespace("scale");
    let sized = "runtime: {pod: {containers: [{name: web, image: web, args: ['{{ .Replicas | default 1 }}']}]}}";
    Web::applied(&ns, sized).run(&ns, "web", "{}");
    Web::applied(&ns, "storage: [{name: data, size: 1Gi, mountPath: /data}]").run(&ns, "db", "{replicas: 1}");
    Web::applied(&ns, DAEMON_SET).run(&ns, "agent", "{}");
    let name = unique("editor");
    ns.kubectl(&["create", "rolebinding", "edit", "--clusterrole=edit", "--user", &name]);
    let editor = ns.as_user(&name);
    let scale = |component: &str, replicas: &str| editor.try_kubectl(&["scale", component, "--replicas", replicas], "");

    eventually("the role to count", || scale("component/web", "3"), Output::success);
    assert_eq!(ns.wait_ready("component/web")["status"]["readyReplicas"], 3);
    assert_eq!(container(&ns.get("deployment/web"))["args"], json!(["3"]));
    let read: Value =
        serde_json::from_str(&editor.kubectl(&["get", "component/web", "--subresource=scale", "-o=json"])).unwrap();
    assert_eq!(read["status"], json!({"replicas": 3, "selector": "stackgate.dev/component=web"}));
    scale("component/web", "0").succeeded();
    ns.wait_condition("component/web", "Ready", true, "ScaledToZero");

    scale(DB, "2").denied("spec.replicas", "two writers would corrupt it");
    scale(AGENT, "2").denied("spec.replicas", "runs a DaemonSet");
}

#[test]
fn a_template_names_the_port_labels_the_service_and_gives_a_host() {
    let ns = shared().namespace("service");
    let web = Web::applied(
        &ns,
        "runtime: {portName: http, serviceLabels: {scrape: '{{ .Name }}'}, expose: [Ingress], \
         ingressHost: '{{ .Name }}.{{ .Namespace }}.example.com'}",
    );
    web.run(&ns, "web", "{ingress: {}}");
    let service = ns.get("service/web");
    assert_eq!([&service["spec"]["ports"][0]["name"], &service["metadata"]["labels"]["scrape"]], ["http", "web"]);
    assert_eq!(ns.get("ingress/web")["spec"]["rules"][0]["host"], format!("web.{ns}.example.com"));
    let own = format!("own.{ns}.example.com");
    web.run(&ns, "web", &format!("{{ingress: {{host: {own}}}}}"));
    assert_eq!(ns.get("ingress/web")["spec"]["rules"][0]["host"], own);

    ns.accepts(&web.template("{runtime: {portName: null, serviceLabels: null}}"));
    let service = ns.wait_until("service/web", |service| service["spec"]["ports"][0]["name"] == "main");
    assert_eq!(service["metadata"]["labels"]["scrape"], Value::Null);
}

#[test]
fn what_makes_no_sense_for_a_stateful_set_or_daemon_set_is_refused_at_its_field() {
    let ns = shared().namespace("set-input");
    let set = Web::applied(&ns, STATEFUL_SET);
    let agent = Web::applied(&ns, DAEMON_SET);
    let pace = |fields: &str| format!("{{strategy: {{type: RollingUpdate, rollingUpdate: {{{fields}}}}}}}");
    for (template, runtime, field, message) in [
        (&set, "{strategy: {type: Recreate}}", "strategy.type", "use RollingUpdate or OnDelete"),
        (&set, &pace("maxSurge: 1"), "strategy.rollingUpdate.maxSurge", "never runs extra pods"),
        (&set, "{job: {backoffLimit: 1}}", "job", "a StatefulSet has no such field"),
        (&set, "{portName: Http}", "portName", "lower"),
        (&set, "{serviceLabels: {stackgate.dev/component: a}}", "serviceLabels.stackgate.dev/component", "Stackgate's"),
        (&agent, &pace("partition: 1"), "strategy.rollingUpdate.partition", "only for a StatefulSet"),
        (&agent, "{podManagementPolicy: Parallel}", "podManagementPolicy", "a DaemonSet has no such field"),
        (&agent, "{disruptionBudget: {maxUnavailable: 1}}", "disruptionBudget", "a DaemonSet has no such field"),
    ] {
        ns.rejects(&template.template(&format!("{{runtime: {runtime}}}")), &format!("spec.runtime.{field}"), message);
    }
    let on_host = "{storage: [{name: data, size: 1Gi, mountPath: /data, hostPath: true}]}";
    ns.rejects(&set.template(on_host), "spec.storage[0].hostPath", "use a StorageClass");
    let one_node = "{storage: [{name: data, size: 1Gi, mountPath: /data}]}";
    ns.rejects(&agent.template(one_node), "spec.storage[0].accessModes", "use ReadWriteMany");
    ns.rejects(&agent.component("agent", "{replicas: 1}"), "spec.replicas", "runs a DaemonSet");
    ns.rejects(&set.component(&"a".repeat(53), "{}"), "metadata.name", "use at most 52");
    set.run(&ns, &"a".repeat(52), "{}");
}

/// Applies a Component of each of the [`KINDS`], named after it, whose Template has this further patch.
fn run_each_kind(ns: &Cluster, patch: &str) -> [Web; 4] {
    let templates = KINDS.map(|(kind, base)| {
        let web = Web::new(base);
        ns.accepts(&web.template(patch));
        ns.accepts(&web.component(kind, "{}"));
        web
    });
    wait_all_ready(ns, KINDS.len());
    templates
}

#[test]
fn every_kind_is_silent_at_rest_stops_with_its_stack_and_is_torn_down() {
    let ns = new_stack(shared(), "kinds", "{}");
    run_each_kind(&ns, "{}");
    let components = KINDS.map(|(kind, _)| format!("component/{kind}"));
    let components = components.each_ref().map(String::as_str);
    assert_at_rest(&ns, &components);

    ns.patch(&stack_of(&ns), &json!({"spec": {"disabled": true}}));
    for component in components {
        ns.wait_condition(component, "Ready", true, "Disabled");
    }
    assert!(ns.list("pod", "").iter().all(|pod| pod["status"]["phase"] == "Succeeded"));
    assert_at_rest(&ns, &components);
    ns.patch(&stack_of(&ns), &json!({"spec": {"disabled": false}}));
    for (component, reason) in components.into_iter().zip(["Available", "Available", "Completed", "Scheduled"]) {
        ns.wait_condition(component, "Ready", true, reason);
    }
    let status = Output::of(ns.command(STACKGATE).args(["status", ns.name()]), "").stdout;
    assert!(KINDS.iter().all(|(kind, _)| status.contains(&format!(" {kind} ("))), "{status}");

    ns.delete(&stack_of(&ns));
    ns.wait_gone(&stack_of(&ns));
    for kind in KINDS.map(|(kind, _)| kind).into_iter().chain(["pod"]) {
        eventually(&format!("no {kind}"), || ns.names(kind, ""), Vec::is_empty);
    }
    assert_eq!(ns.names("pvc", ""), ["data-statefulset-0"]);
}

#[test]
fn every_kind_is_rendered_preflighted_counted_in_the_impact_and_left_alone_when_skipped() {
    let ns = new_stack(shared(), "kinds-edit", "{}");
    let templates = run_each_kind(&ns, "{}");
    ns.kubectl(&["annotate", &stack_of(&ns), "stackgate.dev/skip=true"]);
    for ((kind, _), web) in KINDS.into_iter().zip(&templates) {
        let files = format!("{}\n---\n{}", web.template("{}"), web.component(kind, "{}"));
        let rendered = Output::of(ns.command(STACKGATE).args(["render", "-"]), files).succeeded().stdout;
        assert!(rendered.to_lowercase().contains(&format!("kind: {kind}\n")), "{rendered}");

        let refused = ns.apply(&web.template("{runtime: {pod: {dnsPolicy: Sometimes}}}"), &[]);
        assert!(!refused.success() && refused.stderr.contains("dnsPolicy"), "{refused}");

        let object = format!("{kind}/{kind}");
        let before = container(&ns.get(&object)).clone();
        ns.wait_until(&format!("component/{kind}"), |now| condition(now, "Skipped")["status"] == "True");
        ns.accepts(&web.template("{version: '2'}"));
        ns.wait_condition(&format!("component/{kind}"), "Ready", false, "Skipped");
        assert_eq!(*container(&ns.get(&object)), before);
    }
    ns.kubectl(&["annotate", &stack_of(&ns), "stackgate.dev/skip-"]);
    for (kind, _) in KINDS {
        ns.wait_until(&format!("{kind}/{kind}"), |now| container(now)["image"].as_str().unwrap().ends_with(":2"));
    }
    wait_all_ready(&ns, KINDS.len());
    let warnings = ns.accepts(&stack(&ns, "{version: '3'}"));
    assert_warns(&warnings, "2 Components will restart");
    assert_warns(&warnings, "1 Component will run a Job or hook");
}

#[test]
fn stateful_sets_and_daemon_sets_reload_are_monitored_and_are_awaited() {
    let ns = shared().namespace("kinds-reload");
    ns.create(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "rules"}, "data": {"a": "1"}}));
    let patch =
        "{monitors: [{name: '{{ .Name }}'}], runtime: {pod: {volumes: [{name: rules, configMap: {name: rules}}]}}}";
    for (name, base, spec) in [("agent", DAEMON_SET, "{dependsOn: [db]}"), ("db", STATEFUL_SET, "{}")] {
        let web = Web::new(base);
        ns.accepts(&web.template(patch));
        ns.accepts(&web.component(name, spec));
    }
    for object in [DB, AGENT, "workloadmonitor/db", "workloadmonitor/agent"] {
        ns.wait_ready(object);
    }
    assert_eq!(shared().kubelet.order(&ns, PodStep::Started)[..2], ["db", "agent"]);

    let before = uids(&ns, "pod");
    ns.patch("configmap/rules", &json!({"data": {"a": "2"}}));
    let are_new = |now: &Vec<Value>| now.len() == before.len() && now.iter().all(|uid| !before.contains(uid));
    eventually("all pods to be replaced", || uids(&ns, "pod"), are_new);
}
