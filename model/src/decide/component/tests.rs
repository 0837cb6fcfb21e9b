use serde_json::{Value, json};

use super::*;
use crate::{Kind, decide::reload::HashKey, world::World};

const WEB: &str = "
    kind: Template
    metadata: {name: web}
    spec:
      keys: [{name: api, env: TOKEN}]
      config: {defaults: {greeting: hello}}
      runtime: {port: 80, pod: {containers: [{name: web, image: 'web:{{ .Version }}'}]}}";

/// A cluster that takes every write as it comes.
struct Cluster(World);

impl Cluster {
    fn running(template: &str, spec: &str) -> Self {
        let mut cluster = Self(World::of(template));
        cluster.edit("", spec);
        cluster.reconcile();
        cluster
    }

    fn edit(&mut self, metadata: &str, spec: &str) {
        self.add(&format!(
            "{{kind: Component, metadata: {{name: web, uid: u, {metadata}}}, spec: {{template: web, {spec}}}, \
             status: {{version: '1'}}}}"
        ));
    }

    fn add(&mut self, yaml: &str) {
        self.0 = std::mem::take(&mut self.0).with(yaml);
    }

    fn next(&self, planned: &Result<crate::Plan, crate::Problems>, progress: &Progress) -> Next {
        let key = HashKey::new(b"key").unwrap();
        let component = self.0.component("web");
        let inputs = Inputs {
            digests: Digests { key: &key, sources: BTreeMap::new() },
            replica_sets: BTreeMap::new(),
            is_rewritten: &|_, _| false,
            exits: BTreeMap::new(),
            located: BTreeMap::new(),
            now: Timestamp::UNIX_EPOCH,
            progress,
        };
        super::next(&ResolvedComponent::new(&component, self.0.observed()), planned, &inputs)
    }

    /// Returns the actions, with a bar after those that were decided together, and the report.
    fn reconcile(&mut self) -> (String, Box<Report>) {
        let mut progress = Progress::default();
        let mut log = Vec::new();
        loop {
            let actions = match self.next(&self.0.plan("web"), &progress) {
                Next::Perform(actions) => actions,
                Next::Report(report) => return (log.join(" | "), report),
                Next::Nothing => panic!("there is no report"),
            };
            let names = actions.iter().map(Action::key).map(|(id, why)| format!("{why:?} {}/{}", id.kind, id.name));
            log.push(names.collect::<Vec<_>>().join(", "));
            for action in actions {
                progress.attempt(&action);
                self.perform(action);
            }
        }
    }

    fn perform(&mut self, action: Action) {
        let (id, mut body) = match action {
            Action::Apply { manifest, .. } => (manifest.id, manifest.body),
            Action::ApplyKey { mut manifest, key, .. } => {
                manifest.body["data"] = json!({key.key.entry(): "eA=="});
                (manifest.id, manifest.body)
            }
            Action::Delete(child) => return drop(self.0.0.remove(&child.id)),
            _ => return,
        };
        body["metadata"]["managedFields"] = json!([{"manager": "stackgate", "operation": "Apply"}]);
        self.0.0.read(id, &body.to_string()).unwrap();
    }
}

fn labels() -> Value {
    json!({labels::MANAGED_BY: "stackgate", labels::COMPONENT: "web"})
}

#[test]
fn children_are_applied_by_stage_and_then_nothing_is_written() {
    let mut cluster = Cluster(World::of(WEB));
    cluster.edit("", "version: '1'");
    let expected = "Apply Secret/web-api | Apply Service/web, Apply ConfigMap/web-env, Apply ConfigMap/web-config, \
                    Apply Deployment/web";
    assert_eq!(cluster.reconcile().0, expected);
    assert_eq!(cluster.reconcile().0, "");
}

#[test]
fn pods_go_before_an_update_and_come_after_it_and_pruning_is_last() {
    for (replicas, expected) in [
        (1, "Scale Deployment/web | Apply Deployment/web | Delete Service/web"),
        (3, "Apply Deployment/web | Scale Deployment/web | Delete Service/web"),
    ] {
        let mut cluster = Cluster::running(WEB, "version: '1', replicas: 2");
        cluster.add(&WEB.replace("port: 80, ", ""));
        cluster.edit("", &format!("version: '2', replicas: {replicas}"));
        assert_eq!(cluster.reconcile().0, expected);
    }
}

#[test]
fn a_category_alone_is_patched_onto_children_and_replaces_no_pod() {
    let mut cluster = Cluster::running(WEB, "version: '1'");
    cluster.edit("", "version: '1', category: front");
    let (actions, _) = cluster.reconcile();
    assert!(actions.ends_with("Category Deployment/web") && !actions.contains("Apply"), "{actions}");
}

#[test]
fn a_component_that_is_skipped_or_invalid_reports_the_version_that_runs() {
    let skip = "annotations: {stackgate.dev/skip: 'true'}";
    for (metadata, spec, reason) in [(skip, "", Reason::Skipped), ("", "variables: {typo: 1}", Reason::Invalid)] {
        let mut cluster = Cluster::running(WEB, "version: '1'");
        cluster.edit(metadata, &format!("version: '8.0', {spec}"));
        let (actions, report) = cluster.reconcile();
        assert_eq!((actions.as_str(), report.status.version.as_deref()), ("", Some("1")));
        assert!(report.health.is(reason), "{report:?}");
    }
}

#[test]
fn a_new_workload_waits_for_the_last_writer_of_a_single_node_volume() {
    let mut cluster = Cluster::running(&format!("{WEB}\n      storage: [{{name: data, size: 1Gi}}]"), "version: '1'");
    cluster.0.0.remove(&Kind::Deployment.id("shop", "web"));
    let owners = json!([{"kind": "ReplicaSet", "name": "web-1"}]);
    let metadata = json!({"name": "old", "labels": labels(), "ownerReferences": owners});
    cluster.add(&json!({"kind": "Pod", "metadata": metadata}).to_string());
    let (actions, report) = cluster.reconcile();
    assert_eq!(actions, "");
    assert!(report.health.message.contains(r#"waits for Pod "old" to go"#), "{report:?}");

    cluster.0.0.remove(&Kind::Pod.id("shop", "old"));
    assert_eq!(cluster.reconcile().0, "Apply Deployment/web");
}

#[test]
fn a_key_that_is_lost_after_the_plan_was_made_is_not_generated_anew() {
    let template = format!("{WEB}\n      storage: [{{name: data, size: 1Gi, mountPath: /data}}]");
    let mut cluster = Cluster::running(&template, "version: '1'");
    let planned = cluster.0.plan("web");
    cluster.0.0.remove(&Kind::Secret.id("shop", "web-api")).unwrap();
    let Next::Perform(actions) = cluster.next(&planned, &Progress::default()) else { panic!("there is no action") };
    assert!(matches!(actions[..], [Action::ApplyKey { value: KeyValue::Lost, .. }, ..]), "{actions:?}");
}

#[test]
fn an_adoption_that_has_met_an_outage_is_not_called_a_conflict() {
    let mut cluster = Cluster(World::of(WEB).with("{kind: Deployment, metadata: {name: web}}"));
    let outage = Progress { failure: Some(Failure::Transient("503".to_owned())), ..Progress::default() };
    for (spec, reason) in [("adopt: true", Reason::Progressing), ("adopt: false", Reason::Conflict)] {
        cluster.edit("", spec);
        let Next::Report(report) = cluster.next(&cluster.0.plan("web"), &outage) else { panic!("nothing is due") };
        assert!(report.health.is(reason), "{:?}", report.health);
    }
}
