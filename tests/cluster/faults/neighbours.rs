//! What the other tools of a cluster do to Stackgate's objects, in between the users' edits.

use fastrand::Rng;
use serde_json::json;
use stackgate_harness::Cluster;

use super::ledger::{FOREIGN, Ledger};
use crate::{
    fixtures::{merged, object},
    neighbours::Fighter,
};

#[derive(Clone, Copy, Debug)]
enum Deed {
    CopyLabels,
    Fight,
    Undo,
    SetEnv,
    Force,
    Prune,
}

pub struct Neighbours {
    /// The namespaces that no Stack owns, so that what is made in them has to stay.
    namespaces: Vec<Cluster>,
    rng: Rng,
    /// The deeds that are left of this deal. Each comes up once before any does twice.
    deck: Vec<Deed>,
    fighter: Option<Fighter>,
    copies: u32,
}

impl Neighbours {
    pub fn new(cluster: &Cluster, rng: Rng) -> Self {
        let namespaces = ["guest", "lodger"].map(|name| cluster.within(name)).into();
        Self { namespaces, rng, deck: Vec::new(), fighter: None, copies: 0 }
    }

    /// One deed. A fight goes on until the next.
    pub fn act(&mut self, ledger: &mut Ledger) {
        self.rest();
        if self.deck.is_empty() {
            self.deck = vec![Deed::CopyLabels, Deed::Fight, Deed::Undo, Deed::SetEnv, Deed::Force, Deed::Prune];
            self.rng.shuffle(&mut self.deck);
        }
        let deed = self.deck.pop().unwrap();
        let ns = &self.namespaces[self.rng.usize(..self.namespaces.len())];
        println!("  in {ns}: {deed:?}");
        // The objects come and go, so kubectl may well find none.
        let kubectl = |args: &[&str]| println!("    {}", ns.try_kubectl(args, "").to_string().trim());
        match deed {
            Deed::CopyLabels => {
                self.copies += 1;
                copy_labels(ns, self.copies, ledger);
            }
            Deed::Fight => {
                self.fighter =
                    Some(Fighter::start(ns, "service/web", &json!({"spec": {"selector": {"app": "rival"}}})));
            }
            Deed::Undo => kubectl(&["rollout", "undo", "deployment/web", "deployment/app", "deployment/db"]),
            Deed::SetEnv => {
                kubectl(&["set", "env", "deployment/db", "PASSWORD=debug"]);
                kubectl(&["set", "env", "deployment/app", "PORT=1"]);
            }
            Deed::Force => force(ns),
            Deed::Prune => prune(ns),
        }
    }

    pub fn rest(&mut self) {
        self.fighter = None;
    }
}

/// Makes objects of its own with the labels of ours, one of them under an owner as cert-manager does.
fn copy_labels(ns: &Cluster, number: u32, ledger: &mut Ledger) {
    let uid = ns.get(&format!("namespace/{ns}"))["metadata"]["uid"].take();
    let owner = json!([{"apiVersion": "v1", "kind": "Namespace", "name": ns.name(), "uid": uid, "controller": true}]);
    let claim = "spec: {storageClassName: '', accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}";
    for (kind, component, owners, rest) in [
        ("ConfigMap", "web", owner, "data: {a: b}"),
        ("Service", "app", json!([]), "spec: {ports: [{port: 1}]}"),
        ("PersistentVolumeClaim", "db", json!([]), claim),
    ] {
        let labels =
            json!({FOREIGN: "", "stackgate.dev/component": component, "app.kubernetes.io/managed-by": "stackgate"});
        let metadata =
            json!({"name": format!("{component}-copy-{number}"), "labels": labels, "ownerReferences": owners});
        ledger.written(&ns.create(&merged(json!({"apiVersion": "v1", "kind": kind, "metadata": metadata}), rest)));
    }
}

/// Applies two mistakes with `--force`. If that deleted the Stack with the policy `Delete`, the ledger would notice.
fn force(ns: &Cluster) {
    let name = format!("stack/{ns}");
    let live_uid = || {
        let stack = ns.find(&name).filter(|stack| stack["metadata"]["deletionTimestamp"].is_null());
        stack.map(|stack| stack["metadata"]["uid"].clone())
    };
    let before = live_uid();
    let stack = object("Stack", ns.name(), "namespaceLabels: {team: 'a b'}");
    let component = object("Component", "db", "{template: database, replicas: -1}");
    for mistake in [stack, component] {
        let output = ns.apply(&mistake.to_string(), &["--force"]);
        assert!(!output.success(), "{output}");
    }
    assert_eq!(live_uid(), before, "a refusal has deleted {name}");
}

/// Prunes all that kubectl has applied in the namespace, which must be none of Stackgate's children.
fn prune(ns: &Cluster) {
    let kinds = ["core/v1/Secret", "core/v1/ConfigMap", "core/v1/PersistentVolumeClaim", "apps/v1/Deployment"];
    let allowed = kinds.map(|kind| format!("--prune-allowlist={kind}"));
    let flags: Vec<&str> = ["--prune", "--all"].into_iter().chain(allowed.iter().map(String::as_str)).collect();
    let applied = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "applied"}});
    let output = ns.apply(&applied.to_string(), &flags).succeeded();
    assert!(!output.stdout.contains("pruned"), "{output}");
}
