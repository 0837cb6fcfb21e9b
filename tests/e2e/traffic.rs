//! A steady stream of applies, each of which needs both webhooks.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::json;
use stackgate_harness::{Cluster, eventually};
use tokio_util::sync::CancellationToken;

use crate::apps::{object, web};

/// Several at once, so that some review is nearly always under way.
const DIRECT: [&str; 3] = ["a", "b", "c"];

/// Runs `disturbance` while Components are being changed, and asserts that no change fails.
pub fn no_apply_fails_during(cluster: &Cluster, disturbance: impl FnOnce()) {
    let (ns, web) = (cluster.namespace("traffic"), web(cluster));
    let component = |name: &str, round: usize| {
        object("Component", name, &json!({"template": web, "replicas": 0, "config": {"greeting": round.to_string()}}))
    };
    let with_kubectl = |round| {
        let output = ns.apply(&component("kubectl", round).to_string(), &["--server-side"]);
        if output.success() { Ok(()) } else { Err(output.to_string()) }
    };
    // kubectl takes long enough to start that a short gap could fall between two of its calls.
    let directly = |name: &str, round| match ns.try_patch(&format!("component/{name}"), &component(name, round)) {
        Ok(_) => Ok(()),
        Err(error) => Err(format!("{error:#}")),
    };
    for name in DIRECT {
        ns.create(&component(name, 0));
    }

    let (sent, failures, stop) = (AtomicUsize::new(0), Mutex::new(Vec::new()), CancellationToken::new());
    let stream = |send: &dyn Fn(usize) -> Result<(), String>, pause| {
        for round in (1..).take_while(|_| !stop.is_cancelled()) {
            let outcome = send(round);
            failures.lock().extend(outcome.err());
            sent.fetch_add(1, Ordering::Relaxed);
            thread::sleep(Duration::from_millis(pause));
        }
    };
    let some_more = || {
        let before = sent.load(Ordering::Relaxed);
        eventually("applies to flow", || sent.load(Ordering::Relaxed), |now| *now >= before + 10);
    };
    thread::scope(|scope| {
        let _stop = stop.clone().drop_guard();
        scope.spawn(|| stream(&with_kubectl, 300));
        for name in DIRECT {
            let (stream, directly) = (&stream, &directly);
            scope.spawn(move || stream(&|round| directly(name, round), 20));
        }
        some_more();
        disturbance();
        some_more();
    });
    let (failures, sent) = (failures.into_inner(), sent.into_inner());
    assert!(failures.is_empty(), "{} of {sent} applies failed:\n{}", failures.len(), failures.join("\n"));
    println!("none of {sent} applies failed");

    // The webhook was not merely out of the way, and a controller leads.
    let typo = object("Component", "typo", &json!({"template": web, "config": {"greting": "hi"}}));
    ns.apply(&typo.to_string(), &[]).denied("spec.config.greting", r#"did you mean "greeting"?"#);
    ns.wait_ready("component/kubectl");
}
