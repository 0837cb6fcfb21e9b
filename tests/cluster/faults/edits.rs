//! What users do. Many edits are refused, rightly or because Stackgate is down, and that is part of the test.
//!
//! The seed alone picks each edit: no answer of the cluster bears on the next.

use fastrand::Rng;
use serde_json::{Value, json};
use stackgate_harness::Cluster;

use super::{
    ledger::{FOREIGN, Ledger},
    resources::{self, KIT},
    runs::FAILING_VERSION,
};
use crate::fixtures::{merged, object, yaml};

/// Each Stack with its policy. The last two only use their namespace, which has foreign objects in it.
pub const STACKS: [(&str, &str); 4] =
    [("kept", "Retain"), ("erased", "Delete"), ("guest", "Retain"), ("lodger", "Delete")];
/// Each Component with its Template. Foreign objects have the names that `clash` needs.
const COMPONENTS: [(&str, &str); 10] = [
    ("db", "database"),
    ("vault", "host"),
    ("app", "app"),
    ("web", "web"),
    (KIT, KIT),
    ("store", "store"),
    ("agent", "agent"),
    ("task", "task"),
    ("cron", "cron"),
    ("clash", "web"),
];
const TEMPLATES: [&str; 10] = ["database", "host", "app", "web", KIT, "store", "agent", "task", "cron", "chart"];
const RELEASES: [&str; 3] = ["r0", "r1", "r2"];
const DIGESTS: [&str; 2] = ["d0", "d1"];
/// Where the HelmReleases are, and the sources that they and the pods read.
const HOME: usize = 2;

pub struct Editor {
    /// The cluster, in each Stack's namespace.
    namespaces: [Cluster; 4],
    rng: Rng,
    pub accepted: u64,
}

impl Editor {
    pub fn new(cluster: &Cluster, rng: Rng) -> Self {
        Self { namespaces: STACKS.map(|(name, _)| cluster.within(name)), rng, accepted: 0 }
    }

    pub fn home(&self) -> &Cluster {
        &self.namespaces[HOME]
    }

    /// Makes one of everything.
    pub fn furnish(&mut self, ledger: &mut Ledger) {
        let claim = "{storageClassName: '', accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}";
        for ns in &self.namespaces[HOME..] {
            // It has one of the two labels that would make it ours.
            let labels = json!({FOREIGN: "", "stackgate.dev/component": "clash"});
            for (kind, name, rest) in [
                ("Namespace", ns.name(), "{}"),
                ("ConfigMap", "clash-env", "data: {a: b}"),
                ("Secret", "clash-env", "stringData: {a: b}"),
                ("Service", "clash", "spec: {ports: [{port: 1}]}"),
                ("PersistentVolumeClaim", "clash-data", &format!("spec: {claim}")),
            ] {
                let foreign = json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "labels": labels}});
                ledger.written(&ns.create(&merged(foreign, rest)));
            }
            // Only before its Template is it admitted.
            ns.create(&object("Component", "clash", "template: web"));
        }
        self.version_set();
        for name in TEMPLATES {
            self.template(name);
        }
        for (place, (name, _)) in STACKS.into_iter().enumerate() {
            self.stack(place);
            self.namespaces[place].wait_for(&format!("namespace/{name}"));
            // Resources and the other kinds of workload start in two of the Stacks, and edits bring them to the rest.
            let count = if ["erased", "guest"].contains(&name) { 9 } else { 4 };
            COMPONENTS[..count].iter().for_each(|component| self.component(place, *component));
        }
        self.source(ledger);
        for name in RELEASES {
            self.release(name);
        }
        for name in DIGESTS {
            self.digest(name);
        }
        self.monitor(HOME);
        assert_eq!(self.accepted, 48, "all of that should have been admitted");
        self.accepted = 0;
    }

    pub fn edit(&mut self, ledger: &mut Ledger) {
        let place = self.rng.usize(..STACKS.len());
        let (component, template) = (self.pick(COMPONENTS), self.pick(TEMPLATES));
        let (release, digest) = (self.pick(RELEASES), self.pick(DIGESTS));
        match self.rng.u8(..100) {
            0..36 => self.component(place, component),
            36..42 => self.delete(place, &format!("component/{}", component.0)),
            42..51 => self.stack(place),
            51..53 => self.delete_stack(place, ledger),
            53..59 => self.template(template),
            59 => {
                self.delete(place, &format!("template/{template}"));
                if self.rng.bool() {
                    self.patch(place, &format!("template/{template}"), "metadata: {finalizers: []}");
                }
            }
            60..64 => self.version_set(),
            64 => self.delete(place, "versionset/stable"),
            65..70 => self.release(release),
            70 => self.delete(HOME, &format!("helmrelease/{release}")),
            71..74 => self.digest(digest),
            74 => self.delete(HOME, &format!("configdigest/{digest}")),
            75..82 => self.source(ledger),
            82 => {
                self.delete(HOME, "secret/source");
                ledger.removed("Secret", "source");
            }
            83..85 => self.monitor(place),
            85 => self.delete(place, "workloadmonitor/own"),
            86..88 if ledger.has_copy(STACKS[place].0) => self.delete(place, "secret/vault-admin"),
            86..88 => {}
            _ => self.drift(place, component.0, release),
        }
    }

    /// Every Template is let go only after its Components, and those by their Stacks.
    pub fn delete_everything(&mut self, ledger: &mut Ledger) {
        for name in TEMPLATES {
            self.delete(HOME, &format!("template/{name}"));
        }
        for name in RELEASES {
            self.delete(HOME, &format!("helmrelease/{name}"));
        }
        for (place, (name, policy)) in STACKS.into_iter().enumerate() {
            self.put(place, object("Stack", name, &format!("deletionPolicy: {policy}")));
            self.delete_stack(place, ledger);
        }
        for name in TEMPLATES {
            self.namespaces[HOME].wait_gone(&format!("template/{name}"));
        }
    }

    fn stack(&mut self, place: usize) {
        let (name, policy) = STACKS[place];
        let spec = json!({
            "deletionPolicy": policy,
            "version": self.pick([None, Some("s1"), Some("s2")]),
            "versionsFrom": self.pick([None, Some("stable")]),
            "debug": self.rng.bool(),
            "disabled": self.rng.u8(..4) == 0,
            "namespaceLabels": {"team": self.pick([None, Some("a"), Some("b")])},
        });
        self.put(place, object("Stack", name, &spec.to_string()));
    }

    fn delete_stack(&mut self, place: usize, ledger: &mut Ledger) {
        let (name, policy) = STACKS[place];
        if policy == "Delete" {
            ledger.allow_erasing(name);
        }
        self.delete(place, &format!("stack/{name}"));
    }

    fn version_set(&mut self) {
        let mut version = || self.pick([None, Some("v1"), Some("v2")]);
        let spec = json!({"components": {"db": version()}, "templates": {"web": version()}});
        self.put(HOME, object("VersionSet", "stable", &spec.to_string()));
    }

    fn template(&mut self, name: &str) {
        let monitor = |suffix: &str| match name {
            "chart" => json!({"name": format!("{{{{ .Release.Name }}}}-{suffix}"), "replicas": "{{ .Values.size }}",
                "selector": {"stackgate.dev/component": "web"}}),
            _ => json!({"name": format!("{{{{ .Name }}}}-{suffix}")}),
        };
        let monitors = self.pick([vec![monitor("a")], vec![monitor("b")], vec![monitor("a"), monitor("b")]]);
        let mut container = json!({"name": "main", "image": "app:{{ .Version }}"});
        let mut spec = match name {
            "chart" => {
                json!({"release": {"prefix": "r", "defaults": {"size": self.rng.u8(..3)}}, "monitors": monitors})
            }
            "web" => {
                container["envFrom"] = json!([{"configMapRef": {"name": "source", "optional": true}}]);
                // `kubectl rollout undo` brings back the second variable after it has been dropped.
                let variables = [json!({"name": "KEPT", "value": "a"}), json!({"name": "DROPPED", "value": "b"})];
                container["env"] = json!(variables[..self.rng.usize(1..=2)]);
                let defaults =
                    json!({"greeting": "hello", "debug": "{{ .Stack.Debug }}", "extra": self.pick([None, Some("x")])});
                let runtime = json!({
                    "disruptionBudget": self.pick([Value::Null, json!({"maxUnavailable": 1})]),
                    "serviceAccount": self.pick([Value::Null, json!({})]),
                });
                let config = json!({"defaults": defaults, "secret": self.rng.bool(), "mountPath": "/etc/app"});
                json!({"config": config, "runtime": runtime, "monitors": monitors})
            }
            "app" => {
                let key = json!({"name": "{{ .Variables.db.Keys.admin.Secret }}", "key": "{{ .Variables.db.Keys.admin.Key }}"});
                container["env"] = json!([
                    {"name": "PORT", "value": "{{ .Variables.db.Port }}"},
                    {"name": "PASSWORD", "valueFrom": {"secretKeyRef": key}},
                ]);
                let hook =
                    |name, when| json!({"name": name, "when": when, "backoffLimit": 0, "container": {"args": [name]}});
                json!({
                    "variables": {"db": {"type": "component", "template": "database", "default": "db"}},
                    "hooks": [hook("migrate", "BeforeRollout"), hook("smoke", "AfterRollout")],
                })
            }
            KIT => resources::template(&mut self.rng, &mut container),
            "store" => {
                let data = json!({"name": "data", "size": "1Gi", "mountPath": "/data"});
                let keys = json!([{"name": "admin", "env": "PASSWORD"}]);
                json!({"role": "Resource", "keys": keys, "storage": [data], "runtime": {"kind": "StatefulSet"}})
            }
            "agent" => json!({"runtime": {"kind": self.pick(["DaemonSet", "DaemonSet", "Deployment", "StatefulSet"])}}),
            "task" => json!({"runtime": {"kind": "Job"}}),
            "cron" => json!({
                "variables": {"app": {"type": "component", "default": "web"}},
                "runtime": {"kind": "CronJob", "schedule": self.pick(["0 0 29 2 *", "1 0 29 2 *"]), "inherit": "app"},
            }),
            _ => {
                let data = json!({"name": "data", "size": "1Gi", "mountPath": "/data", "hostPath": name == "host"});
                let scratch = json!({"name": "scratch", "size": "1Gi", "mountPath": "/tmp", "retain": false});
                let storage = self.pick([json!([data]), json!([data, scratch])]);
                json!({"role": "Resource", "keys": [{"name": "admin", "env": "PASSWORD"}], "storage": storage})
            }
        };
        if name != "chart" {
            spec["version"] = "t1".into();
            spec["runtime"]["pod"] = json!({"containers": [container]});
        }
        if !["chart", "task", "cron"].contains(&name) {
            spec["runtime"]["port"] = self.pick([80, 80, 80, 8080]).into();
        }
        self.put(HOME, object("Template", name, &spec.to_string()));
    }

    fn component(&mut self, place: usize, (name, template): (&str, &str)) {
        let mut spec = json!({"template": template, "version": self.pick([None, None, Some("c1"), Some("c2")])});
        if template == "web" {
            spec["replicas"] = json!(self.pick([None, Some(0), Some(1), Some(2)]));
            spec["config"] = json!({"greeting": self.pick([None, Some("hi"), Some("yes")])});
            spec["dependsOn"] = json!(self.pick([None, None, Some(["app"]), Some(["vault"])]));
        }
        if template == KIT {
            spec["variables"] = resources::variables(&mut self.rng);
        }
        if template == "store" {
            spec["replicas"] = self.pick([1, 2]).into();
        }
        if template == "app" && self.rng.u8(..4) == 0 {
            spec["version"] = FAILING_VERSION.into();
        }
        self.put(place, object("Component", name, &spec.to_string()));
    }

    fn monitor(&mut self, place: usize) {
        let selector = json!({"stackgate.dev/component": self.pick(COMPONENTS).0});
        let spec = json!({"selector": selector, "minReplicas": self.rng.u8(..3)});
        self.put(place, object("WorkloadMonitor", "own", &spec.to_string()));
    }

    fn release(&mut self, name: &str) {
        let from = json!([{"kind": "ConfigMap", "name": "source", "optional": true}]);
        let spec = json!({
            "interval": "1h",
            "chart": {"spec": {"chart": "app", "version": "1.0.0", "sourceRef": {"kind": "HelmRepository", "name": "charts"}}},
            "releaseName": name,
            "targetNamespace": (name == "r2").then_some("lodger"),
            "values": {"size": self.pick([None, Some(4), Some(5)])},
            "valuesFrom": self.pick([Value::Null, from]),
            "suspend": self.rng.u8(..6) == 0,
        });
        let (version, metadata) = ("helm.toolkit.fluxcd.io/v2", json!({"name": name}));
        self.put(HOME, json!({"apiVersion": version, "kind": "HelmRelease", "metadata": metadata, "spec": spec}));
    }

    fn digest(&mut self, name: &str) {
        let home = STACKS[HOME].0;
        let sources = ["ConfigMap", "Secret"].map(|kind| json!({"kind": kind, "namespace": home, "name": "source"}));
        let spec = json!({
            "sources": sources[..self.rng.usize(1..=2)],
            "targets": [{"namespace": home, "name": self.pick([None, None, Some("r0")])}],
            "debounce": self.pick(["0s", "300ms"]),
            "maxInFlight": self.pick([None, Some(1)]),
        });
        self.put(HOME, object("ConfigDigest", name, &spec.to_string()));
    }

    fn source(&mut self, ledger: &mut Ledger) {
        let (kind, field) = self.pick([("ConfigMap", "data"), ("Secret", "stringData")]);
        let metadata = json!({"name": "source", "labels": {FOREIGN: ""}});
        let content = json!({"values.yaml": format!("size: {}", self.rng.u8(..))});
        let written =
            self.try_put(HOME, json!({"apiVersion": "v1", "kind": kind, "metadata": metadata, field: content}));
        ledger.written(&written.expect("no webhook stands before a source"));
    }

    /// Deletes or changes a child behind Stackgate's back.
    fn drift(&mut self, place: usize, component: &str, release: &str) {
        let component = if component == "clash" { "web" } else { component };
        match self.rng.u8(..17) {
            0 => self.delete(place, &format!("deployment/{component}")),
            1 => self.delete(place, &format!("service/{component}")),
            2 => self.delete(place, "configmap/web-config"),
            3 => self.delete(place, "workloadmonitor/web-a"),
            4 => self.delete(HOME, &format!("workloadmonitor/{release}-a")),
            5 => self.patch(place, "configmap/web-env", "data: {GREETING: drifted}"),
            6 => self.patch(place, "deployment/web/scale", "spec: {replicas: 3}"),
            7 => self.delete(place, "statefulset/store"),
            8 => self.delete(place, "job/task"),
            9 => self.delete(place, "job/app-migrate"),
            10..12 => {
                let component = self.pick(["component/app", "component/task", "component/cron"]);
                let rerun = format!("metadata: {{annotations: {{stackgate.dev/rerun: r{}}}}}", self.rng.u64(..));
                self.patch(place, component, &rerun);
            }
            12..14 => self.delete(place, "configmap/kit-seed"),
            14 => self.patch(place, "configmap/kit-shard-a", "data: {seed: drifted}"),
            15 => self.delete(place, "networkpolicy/kit-policy"),
            _ => self.patch(place, &format!("component/{component}"), "metadata: {labels: null}"),
        }
    }

    fn pick<T, const N: usize>(&mut self, choices: [T; N]) -> T {
        self.rng.choice(choices).unwrap()
    }

    fn put(&mut self, place: usize, object: Value) {
        self.try_put(place, object);
    }

    /// Creates the object, or else merges it into the one that is there. A null unsets its field either way.
    fn try_put(&mut self, place: usize, object: Value) -> Option<Value> {
        let name = format!("{}/{}", object["kind"].as_str()?, object["metadata"]["name"].as_str()?);
        let what = format!("put {name} {}", object["spec"]);
        let ns = &self.namespaces[place];
        let result = if ns.exists(&name) {
            ns.try_patch(&name, &object)
        } else {
            let mut fresh = json!({});
            json_patch::merge(&mut fresh, &{ object });
            ns.try_create(&fresh)
        };
        self.note(place, &what, result)
    }

    fn patch(&mut self, place: usize, object: &str, patch: &str) {
        let result = self.namespaces[place].try_patch(object, &yaml(patch));
        self.note(place, &format!("patch {object} {patch}"), result);
    }

    fn delete(&mut self, place: usize, object: &str) {
        let result = self.namespaces[place].try_delete(object);
        self.note(place, &format!("delete {object}"), result);
    }

    fn note(&mut self, place: usize, what: &str, result: anyhow::Result<Value>) -> Option<Value> {
        self.accepted += u64::from(result.is_ok());
        note(&self.namespaces[place], what, result)
    }
}

/// Writes an edit into the journal, which is shown if the test fails.
pub fn note(ns: &Cluster, what: &str, result: anyhow::Result<Value>) -> Option<Value> {
    let refusal = result.as_ref().err().map(|error| format!(": {:.200}", error.to_string())).unwrap_or_default();
    println!("  in {ns}: {what}{refusal}");
    result.ok()
}
