//! The order in which a good edit reaches its Components, and what goes on meanwhile.

use serde_json::json;
use stackgate_harness::{condition, eventually};

use super::{CANARY, Fleet, GATE, assert_says, component, image, stackgate};
use crate::{
    fixtures::{merged, object, revisions},
    shared,
};

#[test]
fn those_who_wait_are_reconciled_and_judged_on_the_revision_that_they_run() {
    let ns = shared().namespace("waiting");
    let stack = format!("stack/{ns}");
    ns.create(&object("Stack", ns.name(), "{}"));
    let fleet = Fleet::gated(ns);
    let ns = &fleet.ns;
    let warnings = fleet.edit("{version: '2', variables: {colour: {default: red}, workers: {maximum: 8}}}").join("\n");
    assert_says(&warnings, &["2 Components will restart", "this rolls out in 2 waves: canary (1), others (1)"]);
    assert_says(
        &fleet.wait_paused(),
        &["revision 2 has reached 1 of 2", r#"wave "others" waits for `stackgate rollout resume"#],
    );
    let rollout = &ns.get(&fleet.template)["status"]["rollout"];
    let counts = ["wave", "updated", "total", "failed"].map(|field| rollout[field].clone());
    assert_eq!(counts, [json!("others"), json!(1), json!(2), json!(0)]);
    ns.wait_ready(&stack);

    // Membership was fixed at the start, and a new Component starts on its wave's revision.
    let relabelled = json!({"metadata": {"labels": {"tier": "canary"}}, "spec": {"config": {"greeting": "hi"}}});
    ns.patch("component/other", &relabelled);
    fleet.add("canary-new", "{}");
    fleet.add("other-new", "{}");
    for (name, revision) in [("other", 1), ("canary-new", 2), ("other-new", 1)] {
        fleet.wait_on(name, revision);
    }
    assert_eq!(fleet.image_of("other"), "nginx:1.27");
    assert_eq!(ns.get("configmap/other-env")["data"]["GREETING"], "hi");
    let drawn = stackgate(ns, &["status", ns.name()]).succeeded().stdout;
    assert_says(&drawn, &["Available (revision 2)", "Available (revision 1 of 2)"]);

    let many = component(&fleet.web, "other-new", "variables: {workers: 9}").to_string();
    let warnings = ns.apply(&many, &["--dry-run=server"]).succeeded().warnings().join("\n");
    assert_says(&warnings, &["spec.variables.workers: will not fit revision 2"]);

    // An edit that fits only the newest revision moves at once, but not during a pause.
    let coloured = component(&fleet.web, "other-new", "variables: {colour: blue}").to_string();
    fleet.rollout("pause", &[]).succeeded();
    ns.apply(&coloured, &[]).denied("spec.template", "fits only revision 2");
    ns.patch(&fleet.template, &json!({"metadata": {"annotations": {"stackgate.dev/rollout": null}}}));
    assert_says(&ns.accepts(&coloured).join("\n"), &["does not wait for its wave"]);
    fleet.wait_on("other-new", 2);
    ns.wait_until(&fleet.template, |template| template["status"]["rollout"]["updated"] == 3);
    assert_eq!(fleet.revision_of("other"), 1);

    fleet.resume();
    assert_eq!(fleet.wait_finished()["rollout"], json!({"updated": 4, "total": 4, "failed": 0}));
    assert_eq!(fleet.image_of("other"), "nginx:2");
}

#[test]
fn a_percentage_moves_at_least_one_and_the_next_waits_for_ready_on_the_new_revision() {
    let fleet = Fleet::start(shared().namespace("one-by-one"), "rollout: {maxInFlight: 20%}", &["a", "b", "c"]);
    let recording = fleet.ns.record("stackgate.dev", "v1alpha1", "Component");
    fleet.edit("{version: '2'}");
    fleet.wait_finished();

    let mut steps = Vec::new();
    for state in recording.states() {
        let is_ours = state["metadata"]["namespace"] == fleet.ns.name();
        if is_ours && state["status"]["templateRevision"] == 2 {
            let is_ready = condition(&state, "Ready")["status"] == "True";
            steps.push(format!(
                "{} {}",
                state["metadata"]["name"].as_str().unwrap(),
                if is_ready { "ready" } else { "moves" }
            ));
        }
    }
    steps.dedup();
    assert_eq!(steps[..5], ["a moves", "a ready", "b moves", "b ready", "c moves"]);
}

#[test]
fn a_wave_soaks_before_the_next_starts() {
    let early = shared().namespace("soak");
    let wave = format!("{{name: canary, namespaceSelector: {{kubernetes.io/metadata.name: {early}}}}}");
    let fleet =
        Fleet::start(shared().namespace("soak"), &format!("rollout: {{waves: [{wave}], soak: 1h}}"), &["other"]);
    fleet.web.run(&early, "first", "{}");
    fleet.edit("{version: '2'}");
    let message = || fleet.ns.wait_condition(&fleet.template, "Reconciling", true, "RollingOut");
    eventually("the soak", message, |message| message.contains(r#"wave "canary" soaks until 20"#));
    assert_eq!([image(&early, "deployment/first"), fleet.image_of("other")], ["nginx:2", "nginx:1.27"]);

    fleet.edit("{version: '2', rollout: {soak: 2s}}");
    assert_eq!(fleet.wait_finished()["revision"], 2);
    assert_eq!(fleet.image_of("other"), "nginx:2");
}

#[test]
fn one_that_is_down_or_runs_no_pods_proves_nothing_and_holds_nobody_up() {
    let fleet = Fleet::start(shared().namespace("no-proof"), &format!("rollout: {{waves: [{CANARY}]}}"), &["other"]);
    fleet.add("canary-down", "version: never-pulls");
    fleet.add("canary-idle", "replicas: 0");
    fleet.ns.wait_condition("component/canary-down", "Ready", false, "ImagePullBackOff");
    fleet.wait_on("canary-idle", 1);

    let warnings = fleet.edit("{variables: {workers: {default: 3}}}").join("\n");
    assert_says(&warnings, &[r#"the first wave, "canary", can prove nothing: none of its Components is Ready"#]);
    assert_eq!(fleet.wait_finished()["rollout"], json!({"updated": 3, "total": 3, "failed": 0}));
    assert_eq!(fleet.revision_of("canary-down"), 2);
}

#[test]
fn an_edit_that_changes_no_child_needs_no_approval_and_restarts_nothing() {
    let fleet = Fleet::gated(shared().namespace("no-change"));
    assert_eq!(fleet.edit("{description: new}"), [""; 0]);
    fleet.wait_finished();
    assert_eq!([fleet.revision_of("canary"), fleet.revision_of("other")], [2, 2]);
    assert_eq!(revisions(&fleet.ns, "other"), 1);
}

#[test]
fn a_replace_that_drops_the_annotations_moves_nobody() {
    let fleet = Fleet::gated(shared().namespace("replace"));
    fleet.edit("{version: '2'}");
    fleet.wait_paused();
    for object in [fleet.web.template("{version: '2'}"), component(&fleet.web, "canary", "{}").to_string()] {
        fleet.ns.try_kubectl(&["replace", "-f", "-"], &object).succeeded();
    }
    for (object, key) in [(&*fleet.template, "rollout-state"), ("component/canary", "template-rollout")] {
        fleet
            .ns
            .wait_until(object, |object| object["metadata"]["annotations"][format!("stackgate.dev/{key}")].is_string());
    }
    fleet.wait_paused();
    assert_eq!([fleet.image_of("canary"), fleet.image_of("other")], ["nginx:2", "nginx:1.27"]);
    assert_eq!([revisions(&fleet.ns, "canary"), revisions(&fleet.ns, "other")], [2, 1]);
}

#[test]
fn a_version_set_rolls_out_and_back_and_a_component_is_in_one_rollout_at_a_time() {
    let ns = shared().namespace("versions");
    let name = format!("versionset/{ns}");
    let fleet = Fleet::start(ns, "rollout: {timeout: 1h}", &["canary", "other"]);
    let ns = &fleet.ns;
    let set = |version: &str, timeout: &str| {
        let rollout = format!("{{waves: [{CANARY}, {GATE}], timeout: {timeout}, onFailure: Rollback}}");
        let set = object("VersionSet", ns.name(), &format!("rollout: {rollout}"));
        ns.accepts(&merged(set, &format!("spec: {{templates: {{{}: '{version}'}}}}", fleet.web.name)).to_string())
    };
    set("1.27", "1h");
    ns.create(&object("Stack", ns.name(), &format!("versionsFrom: {ns}")));
    for component in ["component/canary", "component/other"] {
        ns.wait_until(component, |component| component["status"]["versionSetRevision"] == 1);
    }

    assert_says(&set("never-pulls", "1h").join("\n"), &["2 waves: canary (1), others (1)"]);
    ns.wait_condition("component/canary", "Ready", false, "ImagePullBackOff");
    fleet.edit("{variables: {workers: {default: 3}}}");
    fleet.wait_on("other", 2);
    assert_eq!(fleet.revision_of("canary"), 1);

    set("never-pulls", "1s");
    let message = ns.wait_condition(&name, "Stalled", true, "RolledBack");
    assert_says(&message, &[&format!("{ns}/canary"), "ImagePullBackOff", &format!("rollout resume {name}")]);
    fleet.wait_finished();
    assert_eq!([fleet.image_of("canary"), fleet.image_of("other")], ["nginx:1.27"; 2]);

    set("2", "1h");
    ns.wait_condition(&name, "Reconciling", true, "RolloutPaused");
    stackgate(ns, &["rollout", "resume", &name]).succeeded();
    assert_says(
        &stackgate(ns, &["rollout", "status", &name, "--timeout=2m"]).succeeded().stdout,
        &["revision 3 has been"],
    );
    assert_eq!(image(ns, "deployment/other"), "nginx:2");
    assert_eq!(ns.get(&format!("versionsetrevision/{ns}-3"))["spec"]["versionSet"], ns.name());
}

#[test]
fn renaming_a_wave_does_not_approve_it() {
    let fleet = Fleet::gated(shared().namespace("renamed"));
    fleet.edit("{version: '2'}");
    fleet.wait_paused();
    fleet.edit(&format!("{{version: '2', rollout: {{waves: [{CANARY}, {{name: production, approve: true}}]}}}}"));
    assert_says(&fleet.wait_paused(), &["has reached 1 of 2"]);
    fleet.resume();
    fleet.wait_on("other", 2);
}
