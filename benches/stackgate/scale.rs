//! 1,000 and 10,000 Components: converging, impact, fairness, memory, and quiet at rest.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use http::Request;
use kube::Client;
use serde_json::{Value, json};
use stackgate_harness::Environment;

use crate::{
    bare, diff,
    figures::{Samples, Target, absolute, mebibytes, milliseconds, relative},
    fleet::{MANY, MOST, cpu_seconds, names, seconds_to_converge, wait_idle, waiting, writes},
    load::{component, direct, latencies, review, template},
};

/// How long an idle Stackgate is watched for writes.
const REST: Duration = Duration::from_secs(12);

/// Creates the Template that the Components wait for, and returns the seconds that they take to converge.
fn converge(cluster: &Environment, count: usize) -> f64 {
    let template = template("1.27");
    let seconds = seconds_to_converge(cluster, &template, || drop(cluster.create(&template)));
    wait_idle(cluster, count);
    seconds
}

fn validation(cluster: &Environment, object: &Value, old: Option<&Value>) -> (Client, Request<Vec<u8>>) {
    (direct(cluster.stackgate.address(), &cluster.stackgate.ca_bundle()), review("/validate", object, old))
}

fn impact_milliseconds(cluster: &Environment) -> f64 {
    let stored = cluster.get("template/web");
    let [impact] = latencies(&[validation(cluster, &template("1.28"), Some(&stored))], 3);
    impact.median()
}

/// Restarts Stackgate, and returns how many writes the new process has made by the end of [`REST`].
fn writes_on_restart(cluster: &Environment, count: usize) -> f64 {
    let before = writes(cluster);
    cluster.stackgate.stop();
    cluster.stackgate.spawn(&[]);
    cluster.stackgate.wait_ready();
    wait_idle(cluster, count);
    sleep(REST);
    writes(cluster) - before
}

/// Edits the Template and then the last Component, and returns the milliseconds until that Component's edit arrives.
fn edit_during_a_roll(cluster: &Environment, count: usize) -> f64 {
    cluster.patch("template/web", &json!({"spec": {"version": "1.28"}}));
    let (namespace, name) = names(count).next_back().unwrap();
    let ns = cluster.within(&namespace);
    let started = Instant::now();
    ns.patch(&format!("component/{name}"), &json!({"spec": {"variables": {"workers": 5}}}));
    ns.wait_until(&format!("deployment/{name}"), |now| {
        now["spec"]["template"]["spec"]["containers"][0]["env"][0]["value"] == "5"
    });
    let taken = milliseconds(started.elapsed());
    wait_idle(cluster, count);
    taken
}

/// Each round has new clusters.
pub fn run_many(rounds: usize) {
    let [mut floor, mut converged, mut busy] = <[Samples; 3]>::default();
    let [mut impact, mut edit, mut idle, mut memory, mut written] = <[Samples; 5]>::default();
    for _ in 0..rounds {
        floor.push(bare::seconds_to_converge(MANY));
        let (cluster, idle_memory) = waiting(MANY);
        idle.push(mebibytes(idle_memory));
        let before = cpu_seconds(cluster.stackgate.process().id());
        converged.push(converge(&cluster, MANY));
        busy.push(cpu_seconds(cluster.stackgate.process().id()) - before);
        impact.push(impact_milliseconds(&cluster));
        let peak = cluster.stackgate.peak_memory();
        written.push(writes_on_restart(&cluster, MANY));
        edit.push(edit_during_a_roll(&cluster, MANY));
        memory.push(mebibytes(peak.max(cluster.stackgate.peak_memory())));
    }
    relative(
        "1,000 waiting Components converge, against the bare client",
        "s",
        &converged,
        &floor,
        Target::AtMost(1.2),
    );
    relative("Stackgate's own CPU time in that, against the time that it took", "s", &busy, &converged, Target::None);
    absolute("impact of a Template edit on 1,000", "ms", &impact, 150.0);
    absolute("one edit while 1,000 are being rolled", "ms", &edit, 1000.0);
    absolute("peak memory, idle", "MiB", &idle, 25.0);
    absolute("peak memory, 1,000 Components", "MiB", &memory, 50.0);
    absolute("writes at rest and on a restart, 1,000 Components", "writes", &written, 0.0);
}

/// Converging takes minutes, so all rounds share one cluster.
pub fn run_most(rounds: usize) {
    let floor = Samples::one(bare::seconds_to_converge(MOST));
    let (cluster, _) = waiting(MOST);
    let converged = Samples::one(converge(&cluster, MOST));
    relative(
        "10,000 waiting Components converge, against the bare client (once)",
        "s",
        &converged,
        &floor,
        Target::None,
    );

    let impact = Samples((0..rounds).map(|_| impact_milliseconds(&cluster)).collect());
    absolute("impact of a Template edit on 10,000", "ms", &impact, 1500.0);
    compare_reviews(&cluster, rounds);
    diff::measure(&cluster, rounds);

    let mut memory = Samples::one(mebibytes(cluster.stackgate.peak_memory()));
    let mut written = Samples::default();
    for _ in 0..rounds {
        written.push(writes_on_restart(&cluster, MOST));
        memory.push(mebibytes(cluster.stackgate.peak_memory()));
    }
    absolute("peak memory, 10,000 Components", "MiB", &memory, 150.0);
    absolute("writes at rest and on a restart, 10,000 Components", "writes", &written, 0.0);
}

fn compare_reviews(large: &Environment, rounds: usize) {
    let (small, _) = waiting(10);
    converge(&small, 10);
    let compare = |work: &str, count: usize, target: Target, review_in: &dyn Fn(&Environment) -> _| {
        let [mut among_most, mut among_few] = <[Samples; 2]>::default();
        for _ in 0..rounds {
            let [here, there] = latencies(&[review_in(large), review_in(&small)], count);
            among_most.push(1000.0 * here.median());
            among_few.push(1000.0 * there.median());
        }
        relative(work, "µs", &among_most, &among_few, target);
    };
    // An edit that changes no child needs no dry run, so Stackgate answers it alone.
    compare("a review among 10,000 Components, against 10", 5000, Target::AtMost(1.05), &|cluster| {
        let stored = cluster.within("team-000").get("component/app-00000");
        let mut edited = stored.clone();
        edited["spec"]["dependsOn"] = json!(["app-00001"]);
        validation(cluster, &edited, Some(&stored))
    });
    compare("the same for a new Component, with its dry runs", 100, Target::None, &|cluster| {
        validation(cluster, &component("team-000", "new"), None)
    });
}
