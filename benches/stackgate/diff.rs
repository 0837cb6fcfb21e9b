//! `stackgate diff` of a Template edit that reaches every Component of a large cluster.

use std::time::Instant;

use stackgate_harness::{Environment, Output};

use crate::{
    figures::{Samples, Target, absolute, relative},
    fleet::MOST,
    load::template,
};

/// The seconds that kubectl takes to fetch what the diff has to read, and to do nothing with it.
fn bare(cluster: &Environment) -> f64 {
    let ours = "?labelSelector=app.kubernetes.io/managed-by%3Dstackgate";
    let children = ["/apis/apps/v1/deployments", "/api/v1/services", "/api/v1/configmaps"];
    let started = Instant::now();
    cluster.kubectl(&["get", "--raw", "/apis/stackgate.dev/v1alpha1/components"]);
    for path in children {
        cluster.kubectl(&["get", "--raw", &format!("{path}{ours}")]);
    }
    started.elapsed().as_secs_f64()
}

/// Takes a cluster whose Components have converged.
pub fn measure(cluster: &Environment, rounds: usize) {
    let mut seconds = Samples::default();
    let mut floor = Samples::default();
    let mut lines = 0;
    for _ in 0..rounds {
        floor.push(bare(cluster));
        let mut command = cluster.command(env!("CARGO_BIN_EXE_stackgate"));
        let started = Instant::now();
        let diff = Output::of(command.args(["diff", "-"]), template("1.28").to_string());
        seconds.push(started.elapsed().as_secs_f64());
        let headline = format!("{MOST} of {MOST} Components would change.");
        assert!(diff.code == Some(1) && diff.stdout.starts_with(&headline), "{diff}");
        lines = diff.stdout.lines().count();
    }
    absolute("`diff` of a Template edit on 10,000", "s", &seconds, 20.0);
    relative("the same, against only fetching the objects", "s", &seconds, &floor, Target::None);
    absolute("the length of that diff", "lines", &Samples::one(lines as f64), 60.0);
}
