//! A leader that is killed, and a restore from backup.

use serde_json::{Value, json};
use stackgate_harness::{Cluster, eventually};

use super::{CANARY, Fleet, assert_says};
use crate::{
    fixtures::{merged, revisions},
    private, shared,
};

#[test]
fn a_leader_that_is_killed_at_random_points_is_carried_on_from() {
    let cluster = private();
    let others = ["a", "b", "c", "d"];
    let spec = format!("rollout: {{waves: [{CANARY}], timeout: 1h, onFailure: Rollback}}");
    let fleet = Fleet::start(cluster.namespace("killed"), &spec, &[&["canary"], &others[..]].concat());
    let mut rng = fastrand::Rng::with_seed(1);
    let mut kill_until = |reason: &str| {
        let has_reason = || {
            let template = fleet.ns.get(&fleet.template);
            let is_current = template["status"]["observedGeneration"] == template["metadata"]["generation"];
            is_current && template["status"]["conditions"][0]["reason"] == reason
        };
        for _ in 0..4 {
            let (audit, writes) = (cluster.audit_from_now(), rng.usize(1..8));
            eventually("some writes", || audit.writes().len() >= writes || has_reason(), |is_time| *is_time);
            cluster.stackgate.kill();
            cluster.stackgate.start();
        }
        eventually(reason, has_reason, |has_reason| *has_reason);
    };

    fleet.edit("{version: never-pulls, rollout: {timeout: 2s}}");
    kill_until("RolledBack");
    fleet.wait_on("canary", 1);
    assert_eq!(others.map(|name| revisions(&fleet.ns, name)), [1; 4]);

    fleet.edit("{version: '2'}");
    kill_until("Valid");
    assert_eq!(
        others.map(|name| (fleet.image_of(name), revisions(&fleet.ns, name))),
        [(); 4].map(|()| (json!("nginx:2"), 2))
    );
    fleet.wait_kept(&[1, 2, 3]);
}

/// Takes a backup of a rollout that waits at its gate, and deletes all that is in it: revisions, Template, Components.
fn back_up_and_erase(fleet: &Fleet) -> [Vec<Value>; 3] {
    let ns = &fleet.ns;
    fleet.edit("{version: '2'}");
    fleet.wait_paused();
    let revisions = ns.list("templaterevision", &format!("stackgate.dev/template={}", fleet.web.name));
    let backup = [revisions, vec![ns.get(&fleet.template)], ns.list("component", "")];
    ns.kubectl(&["delete", "component", "--all"]);
    ns.kubectl(&["delete", &fleet.template]);
    fleet.wait_kept(&[]);
    backup
}

fn restore(ns: &Cluster, objects: Vec<Value>) {
    let afresh =
        "{status: null, metadata: {uid: null, resourceVersion: null, ownerReferences: null, managedFields: null}}";
    for object in objects {
        ns.apply(&merged(object, afresh).to_string(), &["--server-side", "--force-conflicts"]).succeeded();
    }
}

#[test]
fn a_restore_in_the_middle_of_a_rollout_keeps_the_numbers_and_moves_nobody() {
    let fleet = Fleet::gated(shared().namespace("restored"));
    for objects in back_up_and_erase(&fleet) {
        restore(&fleet.ns, objects);
    }
    fleet.wait_on("canary", 2);
    fleet.wait_on("other", 1);
    assert_says(&fleet.wait_paused(), &["restored from a backup"]);
    assert_eq!([fleet.image_of("canary"), fleet.image_of("other")], ["nginx:2", "nginx:1.27"]);
    let first = fleet.ns.get(&format!("templaterevision/{}-1", fleet.web.name));
    assert_eq!(first["metadata"]["ownerReferences"][0]["uid"], fleet.ns.get(&fleet.template)["metadata"]["uid"]);

    fleet.resume();
    assert_eq!(fleet.wait_finished()["revision"], 2);
    assert_eq!(fleet.image_of("other"), "nginx:2");
}

#[test]
fn a_restore_without_the_revisions_runs_nothing_unproven_and_says_so() {
    let fleet = Fleet::gated(shared().namespace("no-revisions"));
    let [_, template, components] = back_up_and_erase(&fleet);
    restore(&fleet.ns, template);
    restore(&fleet.ns, components);
    fleet.wait_on("canary", 2);
    let message = fleet.ns.wait_condition("component/other", "Ready", false, "WaitingForDependency");
    assert_says(&message, &[&format!("TemplateRevision \"{}-1\" is gone", fleet.web.name)]);
    let names_it = |message: &String| message.contains(&format!("keep their children as they are: {}/other", fleet.ns));
    eventually("the Template to say so", || fleet.wait_paused(), names_it);
    assert!(!fleet.ns.exists("deployment/other"));

    fleet.resume();
    fleet.wait_finished();
    fleet.wait_on("other", 2);
    fleet.wait_kept(&[2]);
}
