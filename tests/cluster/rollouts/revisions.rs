//! Keeping revisions, pinning them, and refusing bad input.

use std::time::Duration;

use serde_json::json;
use stackgate_harness::{ClusterOnly, Fault, Requests};

use super::{CANARY, Fleet, assert_says};
use crate::{
    fixtures::{Web, object, revisions},
    setup, shared,
};

#[test]
fn numbers_only_rise_and_only_a_change_of_pods_restarts_them() {
    let fleet = Fleet::start(shared().namespace("numbers"), "{}", &["web"]);
    let first = fleet.wait_finished();
    assert_eq!(first["revision"], 1);

    fleet.edit("{description: B}");
    assert_eq!(fleet.wait_finished()["revision"], 2);
    fleet.edit("{}");
    let third = fleet.wait_finished();
    assert_eq!((&third["revision"], &third["revisionHash"]), (&json!(3), &first["revisionHash"]));
    fleet.wait_on("web", 3);
    let annotations = &fleet.ns.get("component/web")["metadata"]["annotations"];
    assert!(annotations["stackgate.dev/template-rollout"].is_null(), "without `rollout` there are no turns");

    fleet.edit("{rollout: {maxInFlight: 2}}");
    assert_eq!(fleet.wait_finished()["revision"], 3);
    fleet.wait_kept(&[1, 2, 3]);
    assert_eq!(revisions(&fleet.ns, "web"), 1);
}

#[test]
fn ten_revisions_are_kept_and_any_that_is_pinned() {
    let fleet = Fleet::start(shared().namespace("history"), "{}", &["free"]);
    let hash = fleet.wait_finished()["revisionHash"].take();
    fleet.edit("{version: '2'}");
    fleet.wait_finished();
    fleet.add("by-hash", &format!("templateRevision: {hash}"));
    fleet.add("by-number", "templateRevision: 2");
    for version in 3..=13 {
        fleet.ns.patch(&fleet.template, &json!({"spec": {"version": version.to_string()}}));
        fleet.wait_finished();
    }
    fleet.wait_kept(&[1, 2, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13]);
    for (name, revision, image) in [("by-hash", 1, "nginx:1.27"), ("by-number", 2, "nginx:2"), ("free", 13, "nginx:13")]
    {
        fleet.wait_on(name, revision);
        assert_eq!(fleet.image_of(name), image);
    }
    let gone = fleet.web.component("late", "templateRevision: 3");
    assert_says(
        &fleet.ns.rejects(&gone, "spec.templateRevision", "has no revision 3"),
        &["(13, 12, ", "remove the pin"],
    );

    fleet.ns.patch("component/by-number", &json!({"spec": {"templateRevision": null}}));
    fleet.wait_on("by-number", 13);
    fleet.wait_kept(&[1, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13]);
}

#[test]
fn edits_that_follow_each_other_at_once_each_make_a_revision() {
    let cluster = setup().without_controllers().with_proxy().start();
    let fleet = Fleet::start(cluster.namespace("quick"), "{}", &[]);
    fleet.wait_finished();
    let slow = Fault::Delay(Duration::from_secs(2));
    let delay = cluster.proxy().inject(Requests::to("/templaterevisions").method("POST").times(1), slow);
    let edit = |version: &str| fleet.ns.patch(&fleet.template, &json!({"spec": {"version": version}}));
    edit("2");
    delay.wait_hits(1);
    for version in ["3", "4", "2"] {
        edit(version);
    }
    assert_eq!(fleet.wait_finished()["revision"], 5);
    assert_eq!(fleet.ns.get(&format!("templaterevision/{}-3", fleet.web.name))["spec"]["data"]["version"], "3");
}

#[test]
fn a_template_that_is_made_again_starts_at_revision_one() {
    let fleet = Fleet::start(shared().namespace("again"), "{}", &[]);
    fleet.wait_finished();
    fleet.edit("{version: '2'}");
    fleet.wait_kept(&[1, 2]);
    fleet.ns.kubectl(&["delete", &fleet.template]);
    fleet.edit("{version: '3'}");
    assert_eq!(fleet.wait_finished()["revision"], 1);
    fleet.wait_kept(&[1]);
    assert_eq!(fleet.ns.get(&format!("templaterevision/{}-1", fleet.web.name))["spec"]["data"]["version"], "3");
}

#[test]
fn a_pin_escapes_neither_the_present_permissions_nor_the_min_revision() {
    let fleet = Fleet::start(shared().namespace("escape"), "runtime: {expose: [NodePort]}", &[]);
    let ns = &fleet.ns;
    let pinned = |spec: &str| fleet.web.component("web", &format!("{{templateRevision: 1, {spec}}}"));
    let refuses = |spec, path, message| ns.apply(&pinned(spec), &[]).denied(path, message);
    fleet.wait_finished();

    fleet.edit("{runtime: {expose: []}}");
    fleet.wait_finished();
    refuses("serviceType: NodePort", "spec.serviceType", "NodePort");
    fleet.edit("{namespaceSelector: {team: other}}");
    fleet.wait_finished();
    refuses("", "spec.template", "may not be used in namespace");

    fleet.edit("{version: '2', rollout: {minRevision: 2}}");
    fleet.wait_finished();
    refuses("", "spec.templateRevision", "pin 2 or later");
    fleet.edit("{version: '2'}");
    ns.accepts(&pinned(""));
    fleet.wait_on("web", 1);
    let raised = fleet.web.template("{version: '2', rollout: {minRevision: 2}}");
    ns.rejects_in_cluster(ClusterOnly::Impact, &raised, "spec.rollout.minRevision", &format!("would break {ns}/web"));
}

#[test]
fn bad_input_is_refused_with_the_fix() {
    let ns = shared().namespace("bad-rollout");
    let web = Web::applied(&ns, "{}");
    let table = [
        ("maxInFlight: 0", "maxInFlight", "use at least 1"),
        ("maxInFlight: '150%'", "maxInFlight", "from 1% to 100%"),
        ("soak: soon", "soak", "is not a duration"),
        ("timeout: 0s", "timeout", "every Component would fail"),
        ("maxFailures: -1", "maxFailures", "use 0 or more"),
        ("minRevision: 0", "minRevision", "start at 1"),
        (&format!("waves: [{CANARY}, {CANARY}]"), "waves[1].name", "choose another"),
        (
            "waves: [{name: a, selector: {matchExpressions: [{key: a, operator: In}]}}]",
            "waves[0].selector.matchExpressions[0].values",
            "needs at least one value",
        ),
        ("waves: [{name: a, namespaceSelector: {team: 'a b'}}]", "waves[0].namespaceSelector.team", "a b"),
    ];
    for (rollout, field, message) in table {
        ns.rejects(&web.template(&format!("{{rollout: {{{rollout}}}}}")), &format!("spec.rollout.{field}"), message);
    }
    for pin in ["0", "latest"] {
        let component = web.component("web", &format!("templateRevision: {pin}"));
        ns.rejects(&component, "spec.templateRevision", "neither a revision's number nor its hash");
    }

    let set = object("VersionSet", ns.name(), "rollout: {maxInFlight: 0}");
    ns.rejects(&set.to_string(), "spec.rollout.maxInFlight", "use at least 1");
    let mut revision = ns.wait_for(&format!("templaterevision/{}-1", web.name));
    revision["spec"]["data"]["version"] = "edited".into();
    ns.apply(&revision.to_string(), &[]).denied("spec", &format!("edit Template {:?} to make a new one", web.name));
}
