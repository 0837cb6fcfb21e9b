//! `stackgate rollout`.

use serde_json::json;

use super::{Fleet, assert_says, stackgate};
use crate::shared;

#[test]
fn the_command_follows_pauses_resumes_and_undoes_a_rollout() {
    let fleet = Fleet::gated(shared().namespace("command"));
    let ns = &fleet.ns;
    fleet.wait_finished();
    assert_says(&fleet.rollout("resume", &[]).stderr, &["is not paused, halted or waiting for approval"]);
    assert_says(&fleet.rollout("undo", &[]).stderr, &["has no earlier revision"]);

    assert_eq!(fleet.rollout("pause", &[]).succeeded().stdout, format!("{} paused\n", fleet.template));
    let marks = json!({
        "labels": {"kustomize.toolkit.fluxcd.io/name": "apps"},
        "annotations": {"kubernetes.io/change-cause": "nginx 2"},
    });
    ns.patch(&fleet.template, &json!({"metadata": marks}));
    assert_says(&fleet.edit("{version: '2'}").join("\n"), &["once it is resumed"]);
    assert_says(&fleet.wait_paused(), &["has reached 0 of 2"]);
    assert_eq!(fleet.rollout("status", &["--timeout=100ms"]).code, Some(1));

    // Ending a pause approves no later wave.
    fleet.resume();
    ns.wait_until(&fleet.template, |template| template["status"]["rollout"]["wave"] == "others");
    let status = fleet.rollout("status", &["--watch=false"]).succeeded().stdout;
    assert_says(&status, &["RolloutPaused: ", "  canary  1/1      1\n", "  others  0/1      0\n"]);
    let history = fleet.rollout("history", &[]).succeeded().stdout;
    let rows: Vec<Vec<&str>> = history.lines().map(|line| line.split_whitespace().collect()).collect();
    assert_eq!([rows[1][0], rows[1][2], rows[1][3]], ["1", "1", "<none>"]);
    assert_eq!(rows[2][2..], ["1", "nginx", "2"]);
    assert_says(&fleet.rollout("history", &["--revision", rows[1][1]]).succeeded().stdout, &["1.27"]);

    fleet.resume();
    let status = fleet.rollout("status", &["--timeout=2m"]).succeeded().stdout;
    assert!(status.ends_with("revision 2 has been rolled out to 2 Components\n"), "{status}");

    assert_says(&fleet.rollout("undo", &["--to-revision=7"]).stderr, &["it keeps these: 2, 1"]);
    assert_says(&fleet.rollout("undo", &["--dry-run=server"]).succeeded().stdout, &["(server dry run)"]);
    let undone = fleet.rollout("undo", &[]).succeeded();
    assert_says(&undone.stderr, &["Warning: 2 Components will restart", "Warning: Flux manages"]);
    fleet.wait_on("canary", 3);
    fleet.wait_paused();
    assert_eq!([fleet.image_of("canary"), fleet.image_of("other")], ["nginx:1.27", "nginx:2"]);
}

#[test]
fn a_wrong_target_is_named() {
    for (target, message) in
        [("web", "template/NAME"), ("deployment/web", "only a template"), ("template/absent", "not found")]
    {
        let output = stackgate(shared(), &["rollout", "status", target]);
        assert_eq!(output.code, Some(2));
        assert_says(&output.stderr, &[message]);
    }
}
