//! Holding each refusal that a test meets against `stackgate check`.

use std::{path::PathBuf, sync::OnceLock};

use serde_json::{Value, json};

use crate::{
    cluster::{Cluster, random},
    kubectl::Output,
};

/// What marks a denial that rests on the cluster: preflight, rights, impact, and objects that exist already.
const CLUSTER_ONLY: [&str; 17] = [
    "in preflight",
    "user \"",
    "could not be checked",
    "would break",
    "being deleted",
    "cannot change once it is set",
    "ValidatingAdmissionPolicy",
    "Certificate \"",
    "ConfigMap \"",
    "Deployment \"",
    "Ingress \"",
    "PersistentVolume",
    "PodDisruptionBudget \"",
    "Secret \"",
    "Service \"",
    "ServiceAccount \"",
    "cert-manager",
];

/// The Stackgate that is installed in a cluster, once one is.
pub(crate) type Installed = OnceLock<Checker>;

pub(crate) struct Checker {
    pub binary: PathBuf,
    pub namespace: String,
}

impl Cluster {
    /// Unless only a cluster could tell, `check` must refuse at the same field, given the objects that are there.
    #[track_caller]
    pub(crate) fn assert_check_agrees(&self, yaml: &str, path: &str, denial: &str) {
        let Some(Checker { binary, namespace }) = self.installed.get() else { return };
        if !yaml.contains("stackgate.dev/v1alpha1") || CLUSTER_ONLY.iter().any(|mark| denial.contains(mark)) {
            return;
        }
        // A user with few rights cannot gather them.
        let Ok(world) = self.objects_behind(yaml) else { return };
        let file = self.sandbox.write(&format!("refused-{}.yaml", random(8)), yaml);
        let mut command = self.sandbox.command(binary);
        command.args(["check", "-o=json", "-n", &self.namespace, "--stackgate-namespace", namespace, "-"]).arg(&file);
        let checked = Output::of(&mut command, json!({"kind": "List", "items": world}).to_string());
        let report: Value = serde_json::from_str(&checked.stdout).unwrap_or_default();
        let same = |problem: &Value| {
            problem["severity"] == "error" && problem["field"] == path && problem["file"].as_str() == file.to_str()
        };
        assert!(
            report["problems"].as_array().is_some_and(|problems| problems.iter().any(same)),
            "the cluster refuses at {path}, and `stackgate check` does not. If only a cluster can tell, use \
             `apply(yaml, &[]).denied(path, message)` in place of `rejects`.\n{denial}\n{checked}"
        );
    }

    /// The objects that the YAML may take its meaning from: those that it names, and those that they name.
    fn objects_behind(&self, yaml: &str) -> anyhow::Result<Vec<Value>> {
        let (mut objects, mut text) = (Vec::new(), format!("{yaml} {self}"));
        for (kind, api_version, named_by) in [
            ("Namespace", "v1", "name"),
            ("Stack", "stackgate.dev/v1alpha1", "name"),
            ("Component", "stackgate.dev/v1alpha1", "namespace"),
            ("VersionSet", "stackgate.dev/v1alpha1", "name"),
            ("Template", "stackgate.dev/v1alpha1", "name"),
        ] {
            for mut object in self.try_list(kind, None, "")? {
                if object["metadata"][named_by].as_str().is_some_and(|name| text.contains(name)) {
                    text += &object["spec"].to_string();
                    (object["kind"], object["apiVersion"]) = (kind.into(), api_version.into());
                    objects.push(object);
                }
            }
        }
        Ok(objects)
    }
}
