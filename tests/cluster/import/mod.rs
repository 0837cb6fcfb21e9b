//! `stackgate import`. Whether two pods are the same is for the API server to say, once it has defaulted both.

mod files;
mod live;
mod random;

use std::collections::BTreeMap;

use serde_json::{Value, json};
use stackgate_harness::{Cluster, Output, Sandbox};

use crate::STACKGATE;

const TRAVEL: &str = include_str!("travel.yaml");
const CHART: &str = include_str!("chart.yaml");

/// Runs the binary without a cluster.
fn stackgate(args: &[&str], stdin: &str) -> Output {
    Output::of(Sandbox::create().command(STACKGATE).args(args), stdin)
}

fn documents(yaml: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(yaml).unwrap_or_else(|error| panic!("{error}\n{yaml}"))
}

/// The result of an import that has succeeded and passes `check`.
struct Imported {
    yaml: String,
    objects: Vec<Value>,
    notes: String,
}

impl Imported {
    fn of(input: &str, flags: &[&str]) -> Self {
        Self::from(stackgate(&[&["import", "-"], flags].concat(), input))
    }

    fn from(output: Output) -> Self {
        let Output { stdout, stderr, .. } = output.succeeded();
        stackgate(&["check", "-"], &stdout).succeeded();
        Self { objects: documents(&stdout), yaml: stdout, notes: stderr }
    }

    fn all(&self, kind: &str) -> Vec<&Value> {
        self.objects.iter().filter(|object| object["kind"] == kind).collect()
    }

    #[track_caller]
    fn spec(&self, kind: &str, name: &str) -> &Value {
        let found = self.all(kind).into_iter().find(|object| object["metadata"]["name"] == name);
        &found.unwrap_or_else(|| panic!("there is no {kind} {name} in\n{}", self.yaml))["spec"]
    }

    #[track_caller]
    fn template_of(&self, component: &str) -> &Value {
        self.spec("Template", self.spec("Component", component)["template"].as_str().unwrap())
    }

    fn rendered(&self) -> String {
        stackgate(&["render", "-"], &self.yaml).succeeded().stdout
    }

    /// Asserts that an object is listed under a note.
    #[track_caller]
    fn notes(&self, object: &str, message: &str) {
        let mut lines = self.notes.lines().skip_while(|line| !line.contains(message)).skip(1);
        let mut names = lines.by_ref().take_while(|line| line.starts_with("    ")).flat_map(|line| line.split(','));
        assert!(names.any(|name| name.trim() == object), "{object} is not under {message:?} in\n{}", self.notes);
    }
}

/// The pods and Services of some manifests as the API server would store them, by kind and name.
fn pods_and_services(cluster: &Cluster, manifests: &str) -> BTreeMap<String, Value> {
    let read = cluster.try_kubectl(&["patch", "--local", "--type=merge", "-p={}", "-o=json", "-f=-"], manifests);
    let read = read.succeeded().stdout;
    let objects = serde_json::Deserializer::from_str(&read).into_iter::<Value>().map(Result::unwrap);
    let kinds = ["Deployment", "StatefulSet", "DaemonSet", "CronJob", "Service"];
    let mut items: Vec<Value> = objects.filter(|object| kinds.iter().any(|kind| object["kind"] == *kind)).collect();
    for item in &mut items {
        item["metadata"].as_object_mut().unwrap().remove("namespace");
    }
    let list = json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string();
    let stored = cluster.try_kubectl(&["create", "--dry-run=server", "--validate=false", "-o=json", "-f=-"], &list);
    let stored = stored.succeeded().stdout;
    let objects = serde_json::Deserializer::from_str(&stored).into_iter::<Value>().map(Result::unwrap);
    objects.map(|object| (format!("{}/{}", object["kind"], object["metadata"]["name"]), essence(object))).collect()
}

/// What must be the same before and after an import. The manual lists what may differ.
fn essence(mut object: Value) -> Value {
    if object["kind"] == "Service" {
        for port in object["spec"]["ports"].as_array_mut().into_iter().flatten() {
            port.as_object_mut().unwrap().retain(|field, value| field != "name" || value != "main");
        }
        let spec = &object["spec"];
        return json!({"type": spec["type"], "ports": spec["ports"], "headless": spec["clusterIP"] == "None"});
    }
    let path = if object["kind"] == "CronJob" { "/spec/jobTemplate/spec/template" } else { "/spec/template" };
    let mut template = object.pointer_mut(path).unwrap().take();
    // The API server fills this in only for a pod, and keeps an empty affinity as it was sent.
    let pod = template["spec"].as_object_mut().unwrap();
    pod.entry("enableServiceLinks").or_insert(true.into());
    if let Some(Value::Array(volumes)) = pod.get_mut("volumes") {
        volumes.sort_by_key(|volume| volume["name"].to_string());
    }
    let own = |map: &str| -> Value {
        let entries = template["metadata"][map].as_object().into_iter().flatten();
        let own = entries.filter(|(key, _)| !stackgate_model::labels::reserved(key));
        own.map(|(key, value)| (key.clone(), value.clone())).collect()
    };
    json!({"labels": own("labels"), "annotations": own("annotations"), "spec": template["spec"]})
}

#[track_caller]
fn assert_same_pods_and_services(cluster: &Cluster, input: &str, imported: &Imported, except: &[&str]) {
    let before = pods_and_services(cluster, input);
    let after = pods_and_services(cluster, &imported.rendered());
    assert_eq!(before.keys().collect::<Vec<_>>(), after.keys().collect::<Vec<_>>(), "{}", imported.notes);
    for (name, expected) in before.iter().filter(|(name, _)| !except.contains(&name.replace('"', "").as_str())) {
        let difference = json_patch::diff(expected, &after[name]);
        assert!(difference.is_empty(), "{name} differs by {difference}\n{}", imported.notes);
    }
}
