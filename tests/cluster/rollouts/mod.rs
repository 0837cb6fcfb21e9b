//! Revisions of Templates and VersionSets, and staged rollouts.

mod command;
mod failures;
mod recovery;
mod revisions;
mod waves;

use serde_json::{Value, json};
use stackgate_harness::{Cluster, Output, eventually};

use crate::{
    STACKGATE,
    fixtures::{Web, merged},
};

/// A first wave for the Components that are labelled `tier: canary`.
const CANARY: &str = "{name: canary, selector: {matchLabels: {tier: canary}}}";
/// A wave of all others, which waits for approval. It holds a rollout still for as long as a test needs.
const GATE: &str = "{name: others, approve: true}";

/// A Template with a canary and other Components, all in one namespace.
struct Fleet {
    ns: Cluster,
    web: Web,
    /// `template/NAME`.
    template: String,
}

impl Fleet {
    /// Starts these Components on revision 1. Those whose names begin with `canary` get that label.
    fn start(ns: Cluster, spec: &str, names: &[&str]) -> Self {
        let web = Web::applied(&ns, spec);
        let fleet = Self { template: format!("template/{}", web.name), ns, web };
        for name in names {
            fleet.add(name, "{}");
        }
        for name in names {
            fleet.wait_on(name, 1);
        }
        fleet
    }

    /// `canary` and `other`, with a gate between them.
    fn gated(ns: Cluster) -> Self {
        Self::start(ns, &format!("rollout: {{waves: [{CANARY}, {GATE}]}}"), &["canary", "other"])
    }

    fn add(&self, name: &str, spec: &str) {
        self.ns.create(&component(&self.web, name, spec));
    }

    /// Applies the Template with this patch of its first `spec`, and returns the warnings.
    fn edit(&self, patch: &str) -> Vec<String> {
        self.ns.accepts(&self.web.template(patch))
    }

    fn wait_paused(&self) -> String {
        self.ns.wait_condition(&self.template, "Reconciling", true, "RolloutPaused")
    }

    fn wait_stalled(&self, reason: &str) -> String {
        self.ns.wait_condition(&self.template, "Stalled", true, reason)
    }

    fn wait_finished(&self) -> Value {
        self.ns.wait_ready(&self.template)["status"].take()
    }

    fn wait_on(&self, name: &str, revision: i64) {
        let component = format!("component/{name}");
        self.ns.wait_until(&component, |component| component["status"]["templateRevision"] == revision);
        self.ns.wait_ready(&component);
    }

    fn revision_of(&self, name: &str) -> Value {
        self.ns.get(&format!("component/{name}"))["status"]["templateRevision"].take()
    }

    fn image_of(&self, name: &str) -> Value {
        image(&self.ns, &format!("deployment/{name}"))
    }

    fn rollout(&self, verb: &str, flags: &[&str]) -> Output {
        stackgate(&self.ns, &[&["rollout", verb, &self.template], flags].concat())
    }

    fn resume(&self) {
        self.rollout("resume", &[]).succeeded();
    }

    /// Waits until just these revisions are kept.
    fn wait_kept(&self, numbers: &[i64]) {
        let kept = || {
            let revisions = self.ns.list("templaterevision", &format!("stackgate.dev/template={}", self.web.name));
            let mut kept: Vec<i64> =
                revisions.iter().filter_map(|revision| revision["spec"]["revision"].as_i64()).collect();
            kept.sort_unstable();
            kept
        };
        eventually("the revisions", kept, |kept| kept == numbers);
    }
}

fn component(web: &Web, name: &str, spec: &str) -> Value {
    let tier = if name.starts_with("canary") { "canary" } else { "other" };
    merged(web.object(name, spec), &json!({"metadata": {"labels": {"tier": tier}}}).to_string())
}

fn image(ns: &Cluster, workload: &str) -> Value {
    ns.get(workload)["spec"]["template"]["spec"]["containers"][0]["image"].take()
}

fn stackgate(cluster: &Cluster, args: &[&str]) -> Output {
    Output::of(cluster.command(STACKGATE).args(args).env("NO_COLOR", "1"), "")
}

#[track_caller]
fn assert_says(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "expected {part:?} in {text}");
    }
}
