//! Applications that were made by hand and are adopted. Their objects must never be replaced, nor their claims lost.

use anyhow::{Result, ensure};
use fastrand::Rng;
use serde_json::{Value, json};
use stackgate_harness::{Cluster, condition};

use super::edits::note;
use crate::fixtures::{object, yaml};

const TEMPLATE: &str = r#"
    version: first
    storage: [{name: data, size: 1Gi, mountPath: /data}]
    runtime:
      port: 80
      pod: {containers: [{name: main, image: "adopted:{{ .Version }}"}]}"#;

const CLAIM: &str = "
    apiVersion: v1
    kind: PersistentVolumeClaim
    metadata: {name: NAME-rows}
    spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}";
const SERVICE: &str = "
    apiVersion: v1
    kind: Service
    metadata: {name: NAME}
    spec: {selector: {app: NAME}, ports: [{port: 80}]}";
const DEPLOYMENT: &str = "
    apiVersion: apps/v1
    kind: Deployment
    metadata: {name: NAME}
    spec:
      selector: {matchLabels: {app: NAME}}
      template:
        metadata: {labels: {app: NAME}}
        spec:
          containers: [{name: old, image: 'by-hand:1', volumeMounts: [{name: rows, mountPath: /data}]}]
          volumes: [{name: rows, persistentVolumeClaim: {claimName: NAME-rows}}]";

/// The objects as they were made by hand.
struct Application {
    name: String,
    claim: Value,
    service: Value,
    deployment: Value,
    has_had_component: bool,
}

impl Application {
    /// Returns the live Service and Deployment, which must still be the ones that were made by hand.
    fn get_unreplaced(&self, ns: &Cluster) -> [Value; 2] {
        [("service", &self.service), ("deployment", &self.deployment)].map(|(kind, made)| {
            let live = ns.get(&format!("{kind}/{}", self.name));
            assert_eq!(uid(&live), uid(made), "it has been replaced: {live}");
            assert_eq!(live["spec"]["selector"], made["spec"]["selector"], "its selector has changed: {live}");
            live
        })
    }
}

pub struct Adoptions {
    ns: Cluster,
    rng: Rng,
    /// Only the last is still edited. The Components of the others have been deleted.
    applications: Vec<Application>,
}

impl Adoptions {
    pub fn start(ns: Cluster, rng: Rng) -> Self {
        ns.create(&object("Template", "adopting", TEMPLATE));
        let mut adoptions = Self { ns, rng, applications: Vec::new() };
        adoptions.make_by_hand();
        adoptions
    }

    fn make_by_hand(&mut self) {
        let name = format!("legacy-{}", self.applications.len());
        let [claim, service, deployment] =
            [CLAIM, SERVICE, DEPLOYMENT].map(|text| self.ns.create(&yaml(&text.replace("NAME", &name))));
        self.applications.push(Application { name, claim, service, deployment, has_had_component: false });
    }

    /// Adopts the newest application, changes its version, or deletes its Component and makes the next one.
    pub fn edit(&mut self) {
        let version = format!("v{}", self.rng.u16(..));
        let should_delete = self.rng.u8(..3) == 0;
        let application = self.applications.last_mut().unwrap();
        let name = &application.name;
        let component = format!("component/{name}");
        if !application.has_had_component {
            let storage = json!({"data": {"claimName": format!("{name}-rows")}});
            let spec = json!({"template": "adopting", "adopt": true, "version": version, "storage": storage});
            let created = self.ns.try_create(&object("Component", name, &spec.to_string()));
            application.has_had_component = note(&self.ns, &format!("adopt {name}"), created).is_some();
        } else if should_delete {
            application.get_unreplaced(&self.ns);
            note(&self.ns, &format!("delete {component}"), self.ns.try_delete(&component)).unwrap();
            self.make_by_hand();
        } else {
            let patched = self.ns.try_patch(&component, &json!({"spec": {"version": version}}));
            note(&self.ns, &format!("patch {component} to {version}"), patched);
        }
    }

    /// Checks the cluster at rest, and returns how many applications have had a Component.
    pub fn check(&self) -> Result<usize> {
        let claims = self.ns.list("pvc", "");
        for Application { name, claim, .. } in &self.applications {
            let is_kept = |live: &Value| uid(live) == uid(claim) && live["metadata"]["deletionTimestamp"].is_null();
            assert!(claims.iter().any(is_kept), "the claim of {name} is lost");
        }

        let application = self.applications.last().unwrap();
        let name = &application.name;
        let [service, deployment] = application.get_unreplaced(&self.ns);
        if application.has_had_component {
            let component = self.ns.get(&format!("component/{name}"));
            ensure!(condition(&component, "Ready")["status"] == "True", "it is not Ready: {component}");
            for live in [&service, &deployment] {
                ensure!(live["metadata"]["ownerReferences"][0]["uid"] == *uid(&component), "it is not owned: {live}");
            }
            let pod = &deployment["spec"]["template"]["spec"];
            let image = format!("adopted:{}", component["spec"]["version"].as_str().unwrap());
            ensure!(pod["containers"][0]["image"] == image, "it lacks {image}: {deployment}");
            let claim = &pod["volumes"][0]["persistentVolumeClaim"]["claimName"];
            ensure!(*claim == application.claim["metadata"]["name"], "it mounts another claim: {deployment}");
        } else {
            assert_eq!(deployment["metadata"]["generation"], 1, "it was touched without a Component: {deployment}");
        }
        Ok(self.applications.iter().filter(|application| application.has_had_component).count())
    }
}

fn uid(object: &Value) -> &Value {
    &object["metadata"]["uid"]
}
