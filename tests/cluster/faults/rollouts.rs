//! A Template with a staged rollout, which gets good and bad edits. A bad one must never get past the canary.

use anyhow::{Result, ensure};
use fastrand::Rng;
use serde_json::{Value, json};
use stackgate_harness::{Cluster, Recording, condition};

use super::edits::note;
use crate::fixtures::{merged, object};

const CANARY: &str = "canary";
const OTHERS: [&str; 3] = ["site-a", "site-b", "site-c"];
/// With this word in the version, the hook fails after the pods have rolled.
const BAD: &str = "fails";

const TEMPLATE: &str = r#"
    version: first
    rollout:
      waves: [{name: canary, selector: {matchLabels: {tier: canary}}}]
      maxInFlight: 2
    hooks: [{name: smoke, when: AfterRollout, backoffLimit: 0, container: {args: [smoke]}}]
    runtime:
      pod: {containers: [{name: main, image: "site:{{ .Version }}"}]}"#;

pub struct Rollouts {
    ns: Cluster,
    rng: Rng,
    deployments: Recording,
    edits: u64,
}

impl Rollouts {
    pub fn start(ns: Cluster, rng: Rng) -> Self {
        let deployments = ns.record("apps", "v1", "Deployment");
        ns.create(&object("Template", "site", TEMPLATE));
        ns.create(&merged(object("Component", CANARY, "template: site"), "metadata: {labels: {tier: canary}}"));
        for name in OTHERS {
            ns.create(&object("Component", name, "template: site"));
        }
        Self { ns, rng, deployments, edits: 0 }
    }

    /// The canary itself is never edited, since a failure after an edit of its own would not halt the rollout.
    pub fn edit(&mut self) {
        self.edits += 1;
        let on_failure = self.rng.choice(["Halt", "Rollback"]).unwrap();
        let version = |word: &str| json!({"spec": {"version": format!("{word}-{}", self.edits), "rollout": {"onFailure": on_failure}}});
        let annotation = |key: &str, value: Value| json!({"metadata": {"annotations": {key: value}}});
        let other = format!("component/{}", self.rng.choice(OTHERS).unwrap());
        let (name, patch) = match self.rng.u8(..10) {
            0..3 => ("template/site", version("good")),
            3..6 => ("template/site", version(BAD)),
            6 => ("template/site", annotation("stackgate.dev/rollout", "paused".into())),
            7 => ("template/site", annotation("stackgate.dev/resume", self.edits.to_string().into())),
            8 => return self.unpause(),
            _ => (other.as_str(), json!({"spec": {"replicas": self.rng.u8(1..=2)}})),
        };
        note(&self.ns, &format!("patch {name} {patch}"), self.ns.try_patch(name, &patch));
    }

    pub fn unpause(&self) {
        self.ns.patch("template/site", &json!({"metadata": {"annotations": {"stackgate.dev/rollout": null}}}));
    }

    /// At rest, a good version has reached everyone, and a bad one has halted.
    pub fn check(&self) -> Result<()> {
        let template = self.ns.get("template/site");
        let version = template["spec"]["version"].as_str().unwrap();
        let is_bad = version.contains(BAD);
        let outcome = condition(&template, if is_bad { "Stalled" } else { "Ready" });
        let has_ended =
            outcome["status"] == "True" && outcome["observedGeneration"] == template["metadata"]["generation"];
        ensure!(has_ended, "the rollout has not ended as it should: {template}");
        if outcome["reason"] == "RolledBack" {
            let canary = self.ns.get(&format!("deployment/{CANARY}"));
            ensure!(!image(&canary).contains(BAD), "it has not gone back: {canary}");
        }
        for name in OTHERS.into_iter().chain((!is_bad).then_some(CANARY)) {
            let component = self.ns.get(&format!("component/{name}"));
            ensure!(condition(&component, "Ready")["status"] == "True", "it is not Ready: {component}");
            let deployment = self.ns.get(&format!("deployment/{name}"));
            ensure!(is_bad || image(&deployment) == format!("site:{version}"), "it lacks {version}: {deployment}");
        }
        Ok(())
    }

    /// Looks at every state that a Deployment has had, and returns how many versions of each sort have reached the canary.
    pub fn check_history(&self) -> (usize, usize) {
        let mut tried = Vec::new();
        for deployment in self.deployments.states() {
            let image = image(&deployment).to_owned();
            if deployment["metadata"]["name"] == CANARY && !tried.contains(&image) {
                tried.push(image);
            } else if OTHERS.iter().any(|name| deployment["metadata"]["name"] == *name) {
                assert!(!image.contains(BAD), "a bad version has got past the canary: {deployment}");
            }
        }
        let bad = tried.iter().filter(|image| image.contains(BAD)).count();
        (tried.len() - bad, bad)
    }
}

fn image(deployment: &Value) -> &str {
    deployment["spec"]["template"]["spec"]["containers"][0]["image"].as_str().unwrap()
}
