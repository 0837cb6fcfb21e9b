//! A bad edit: halting, going back and its limits, and going on afterwards.

use std::collections::BTreeSet;

use serde_json::json;
use stackgate_harness::{Cluster, PodStep, condition, eventually};

use super::{CANARY, Fleet, assert_says, component, image};
use crate::shared;

/// Until a test shortens it, the timeout is too long for a busy machine to run into.
fn rolls_back(more: &str) -> String {
    format!("{{rollout: {{waves: [{CANARY}], timeout: 1h, onFailure: Rollback}}, {more}}}")
}

fn time_out(fleet: &Fleet, stuck_for: &str) {
    fleet.ns.wait_condition("component/canary", "Ready", false, stuck_for);
    fleet.ns.patch(&fleet.template, &json!({"spec": {"rollout": {"timeout": "1s"}}}));
}

fn hook_runs(ns: &Cluster) -> usize {
    let starts = shared().kubelet.history(ns).into_iter().filter(|event| event.step == PodStep::Started);
    starts.filter(|event| event.labels.contains_key("stackgate.dev/hook")).count()
}

#[test]
fn among_fifty_only_the_canary_changes_and_goes_back_and_a_corrected_edit_finishes() {
    let spec = format!("rollout: {{waves: [{CANARY}], maxInFlight: 50%, timeout: 1h, onFailure: Rollback}}");
    let fleet = Fleet::start(shared().namespace("fifty"), &spec, &["canary"]);
    let mut namespaces = vec![fleet.ns.clone()];
    namespaces.extend((1..5).map(|_| shared().namespace("fifty")));
    let others = || (1..50).map(|number| (&namespaces[number % 5], format!("app-{number}")));
    for (ns, name) in others() {
        ns.create(&component(&fleet.web, &name, "{}"));
    }
    for (ns, name) in others() {
        ns.wait_ready(&format!("component/{name}"));
    }
    let audit = shared().audit_from_now();

    let bad = "{version: never-pulls, config: {defaults: {greeting: new}}}";
    assert_says(&fleet.edit(bad).join("\n"), &["2 waves: canary (1), rest (49)"]);
    time_out(&fleet, "ImagePullBackOff");
    let message = fleet.wait_stalled("RolledBack");
    assert_says(
        &message,
        &["revision 2 has failed", &format!("{}/canary was not Ready within 1s", fleet.ns), "ImagePullBackOff"],
    );
    fleet.wait_on("canary", 1);
    assert_eq!(fleet.image_of("canary"), "nginx:1.27");
    assert_eq!(fleet.ns.get("configmap/canary-env")["data"]["GREETING"], "hello");
    let labels = [("kind", "Template"), ("name", &*fleet.web.name)];
    let metric = |name| shared().stackgate.metric(&format!("stackgate_rollout_{name}"), &labels);
    assert_eq!(["halted", "failed", "updated", "components"].map(metric), [1.0, 1.0, 0.0, 50.0].map(Some));
    let events = || {
        fleet.ns.kubectl(&["get", "events", "-A", &format!("--field-selector=involvedObject.name={}", fleet.web.name)])
    };
    eventually("the events", events, |events| events.contains("RollingOut") && events.contains("RolledBack"));

    // GitOps applies the same spec again, and that is no second try.
    fleet.edit(bad);
    fleet.wait_stalled("RolledBack");
    let writes = namespaces.iter().flat_map(|ns| audit.writes_in(ns));
    let children = writes.filter(|write| !["components", "events"].contains(&&*write.resource));
    let written: BTreeSet<String> = children.map(|write| write.name).collect();
    assert_eq!(Vec::from_iter(written), ["canary", "canary-config", "canary-env"]);

    fleet.edit("{version: '2'}");
    assert_eq!(fleet.wait_finished()["rollout"], json!({"updated": 50, "total": 50, "failed": 0}));
    for (ns, name) in others() {
        assert_eq!(image(ns, &format!("deployment/{name}")), "nginx:2");
    }
}

#[test]
fn a_failing_after_rollout_hook_rolls_back_and_going_back_runs_no_hook() {
    let spec = rolls_back("hooks: [{name: smoke, when: AfterRollout, backoffLimit: 0, container: {args: [smoke]}}]");
    let fleet = Fleet::start(shared().namespace("smoke"), &spec, &["canary", "other"]);
    fleet.edit("{version: fails}");
    assert_says(&fleet.wait_stalled("RolledBack"), &["/canary (HookFailed: ", "code 3"]);
    fleet.wait_on("canary", 1);
    assert_eq!((fleet.image_of("canary"), hook_runs(&fleet.ns)), (json!("nginx:1.27"), 3));

    fleet.edit("{version: '2'}");
    fleet.wait_finished();
    assert_eq!((fleet.image_of("other"), hook_runs(&fleet.ns)), (json!("nginx:2"), 5));
}

#[test]
fn a_stateful_set_goes_back_past_its_stuck_pod() {
    let spec = rolls_back("runtime: {kind: StatefulSet}, storage: [{name: data, size: 1Gi, mountPath: /data}]");
    let fleet = Fleet::start(shared().namespace("stateful"), &spec, &["canary", "other"]);
    let claim = fleet.ns.get("pvc/data-canary-0");
    fleet.edit("{version: never-pulls}");
    time_out(&fleet, "ImagePullBackOff");
    fleet.wait_stalled("RolledBack");
    fleet.wait_on("canary", 1);
    assert_eq!(fleet.ns.get("pod/canary-0")["spec"]["containers"][0]["image"], "nginx:1.27");
    assert_eq!(fleet.ns.get("pvc/data-canary-0")["metadata"]["uid"], claim["metadata"]["uid"]);
    assert_eq!(fleet.ns.get("statefulset/other")["metadata"]["generation"], 1);

    fleet.edit("{version: '2'}");
    fleet.wait_finished();
    assert_eq!(fleet.ns.get("pod/other-0")["spec"]["containers"][0]["image"], "nginx:2");
}

#[test]
fn a_migration_that_has_succeeded_is_undone_only_if_it_is_reversible() {
    let start = |reversible: bool| {
        let hook =
            format!("{{name: migrate, when: BeforeRollout, reversible: {reversible}, container: {{image: migrate}}}}");
        let fleet = Fleet::start(shared().namespace("migrated"), &rolls_back(&format!("hooks: [{hook}]")), &["canary"]);
        fleet.edit("{version: crash-loops}");
        time_out(&fleet, "CrashLoopBackOff");
        fleet
    };
    let fleet = start(true);
    fleet.wait_stalled("RolledBack");
    fleet.wait_on("canary", 1);
    assert_eq!(hook_runs(&fleet.ns), 2);

    assert_stays(&start(false), r#"hook "migrate" has succeeded, and is not `reversible`"#);
}

#[test]
fn going_back_neither_shrinks_nor_deletes_a_volume() {
    let table = [
        ("{name: data, size: 2Gi}", "cannot shrink to 1Gi"),
        (
            "{name: data, size: 1Gi}, {name: more, size: 1Gi, retain: false}",
            r#"would delete PersistentVolumeClaim "canary-more""#,
        ),
    ];
    for (storage, why) in table {
        let spec = rolls_back("storage: [{name: data, size: 1Gi}]");
        let fleet = Fleet::start(shared().namespace("kept"), &spec, &["canary"]);
        fleet.ns.wait_until("pvc/canary-data", |claim| claim["status"]["phase"] == "Bound");
        fleet.edit(&format!("{{version: crash-loops, storage: [{storage}]}}"));
        time_out(&fleet, "CrashLoopBackOff");
        assert_stays(&fleet, why);
    }
}

#[test]
fn an_earlier_revision_keeps_its_resources_and_going_back_deletes_none_that_holds_data() {
    let policy =
        "{name: policy, object: {apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, spec: {podSelector: {}}}}";
    let claim = "{name: cache, retain: false, object: {apiVersion: v1, kind: PersistentVolumeClaim, \
                 spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}}";
    let spec = rolls_back(&format!("resources: [{policy}]"));
    let fleet = Fleet::start(shared().namespace("resources"), &spec, &["canary", "other"]);
    fleet.edit(&format!("{{version: crash-loops, resources: [{claim}]}}"));
    fleet.ns.wait_for("pvc/canary-cache");
    time_out(&fleet, "CrashLoopBackOff");
    assert_stays(&fleet, r#"would delete PersistentVolumeClaim "canary-cache""#);

    fleet.ns.delete("networkpolicy/other-policy");
    fleet.ns.wait_for("networkpolicy/other-policy");
}

/// Both the Template and the canary say why it stays on revision 2.
fn assert_stays(fleet: &Fleet, why: &str) {
    eventually("the Template to say why", || fleet.wait_stalled("RolloutHalted"), |message| message.contains(why));
    let says_why = |canary: &serde_json::Value| condition(canary, "Ready")["message"].as_str().unwrap().contains(why);
    assert_eq!(fleet.ns.wait_until("component/canary", says_why)["status"]["templateRevision"], 2);
}

#[test]
fn resume_tries_a_failed_hook_again_and_a_later_crash_rolls_nothing_back() {
    let hook = "{name: check, when: BeforeRollout, backoffLimit: 0, container: {args: [check]}}";
    let spec = format!("{{rollout: {{waves: [{CANARY}]}}, hooks: [{hook}]}}");
    let fleet = Fleet::start(shared().namespace("passing"), &spec, &["canary", "other"]);
    let ns = &fleet.ns;
    fleet.edit("{version: keeps-running, rollout: {onFailure: Halt}}");
    ns.wait_until("job/canary-check", |job| job["status"]["ready"] == 1);
    shared().kubelet.finish(ns, "", 1);
    assert_says(&fleet.wait_stalled("RolloutHalted"), &["/canary (HookFailed: ", "No more Components move"]);
    assert_eq!(fleet.rollout("status", &[]).code, Some(1));
    assert_eq!(fleet.revision_of("other"), 1);

    shared().kubelet.finish(ns, "", 0);
    fleet.resume();
    assert_eq!(fleet.wait_finished()["revision"], 2);

    fleet.edit("{version: keeps-running, rollout: {onFailure: Rollback, timeout: 1ms}}");
    shared().kubelet.set_ready(ns, "stackgate.dev/component=canary", false);
    ns.wait_condition("component/canary", "Ready", false, "Progressing");
    fleet.edit("{version: keeps-running, rollout: {onFailure: Rollback, timeout: 2ms}}");
    fleet.wait_finished();
    assert_eq!(fleet.revision_of("canary"), 2);
}

#[test]
fn failures_are_borne_up_to_max_failures_and_one_after_an_own_edit_does_not_count() {
    let pod = "{containers: [{name: web, image: 'nginx:{{ .Version }}{{ if ne .Version \"1.27\" }}{{ .Variables.fault }}{{ end }}'}]}";
    let spec = format!(
        "{{rollout: {{maxFailures: 1, maxInFlight: 2}}, variables: {{fault: {{default: ''}}}}, runtime: {{pod: {pod}}}}}"
    );
    let fleet = Fleet::start(shared().namespace("borne"), &spec, &[]);
    for name in ["a", "b"] {
        fleet.add(name, "variables: {fault: -never-pulls}");
        fleet.wait_on(name, 1);
    }
    fleet.edit("{version: '2'}");
    for name in ["a", "b"] {
        fleet.ns.wait_condition(&format!("component/{name}"), "Ready", false, "ImagePullBackOff");
    }
    fleet.ns.patch("component/b", &json!({"spec": {"config": {"greeting": "hi"}}}));
    fleet.ns.wait_condition("component/b", "Ready", false, "ImagePullBackOff");
    fleet.edit("{version: '2', rollout: {timeout: 1s}}");
    assert_eq!(fleet.wait_finished()["rollout"], json!({"updated": 2, "total": 2, "failed": 1}));
}

#[test]
fn a_canary_that_is_replaced_or_scaled_still_has_to_prove_the_revision() {
    let fleet = Fleet::start(shared().namespace("replaced"), &rolls_back(""), &["canary", "other"]);
    fleet.edit("{version: never-pulls}");
    fleet.ns.wait_condition("component/canary", "Ready", false, "ImagePullBackOff");
    let turn = "stackgate.dev/template-rollout";
    fleet.ns.patch("component/canary", &json!({"metadata": {"annotations": {turn: null}}}));
    fleet.ns.wait_until("component/canary", |canary| canary["metadata"]["annotations"][turn].is_string());
    fleet.ns.kubectl(&["scale", "component/canary", "--replicas=2"]);
    time_out(&fleet, "ImagePullBackOff");
    assert_says(&fleet.wait_stalled("RolledBack"), &[&format!("{}/canary was not Ready", fleet.ns)]);
    assert_eq!(fleet.ns.get("deployment/other")["metadata"]["generation"], 1);
}

#[test]
fn undo_passes_over_the_revisions_that_have_failed() {
    let fleet = Fleet::start(shared().namespace("undo"), &rolls_back(""), &["canary"]);
    for version in ["2-never-pulls", "3-never-pulls"] {
        fleet.wait_on("canary", 1);
        fleet.edit(&format!("{{version: {version}}}"));
        time_out(&fleet, "ImagePullBackOff");
        fleet.wait_stalled("RolledBack");
    }
    assert_says(&fleet.rollout("undo", &[]).succeeded().stdout, &["the spec of revision 1"]);
}

#[test]
fn a_later_wave_that_is_busy_with_a_good_edit_does_not_get_the_next_one_before_the_canary() {
    let spec = rolls_back("hooks: [{name: smoke, when: AfterRollout, backoffLimit: 0, container: {args: [smoke]}}]");
    let fleet = Fleet::start(shared().namespace("busy"), &spec, &["canary", "other"]);
    shared().kubelet.finish(&fleet.ns, "stackgate.dev/hook-of=canary", 0);
    fleet.edit("{version: keeps-running}");
    fleet.ns.wait_condition("component/other", "Ready", false, "RunningHook");

    for version in ["fails-once", "fails-twice"] {
        fleet.edit(&format!("{{version: {version}}}"));
        assert_says(&fleet.wait_stalled("RolledBack"), &["/canary (HookFailed: "]);
        assert_eq!((fleet.revision_of("other"), fleet.image_of("other")), (json!(2), json!("nginx:keeps-running")));
    }

    fleet.edit("{version: '2'}");
    fleet.wait_on("canary", 5);
    shared().kubelet.finish(&fleet.ns, "", 0);
    fleet.wait_finished();
    assert_eq!(fleet.image_of("other"), "nginx:2");
}
