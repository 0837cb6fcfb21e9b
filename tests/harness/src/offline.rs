//! Comparing each refusal that a test meets with the verdict of `stackgate check`.

use std::{path::PathBuf, sync::OnceLock};

use kube::Client;
use serde_json::{Value, json};

use crate::{
    cluster::{Cluster, random},
    kubectl::Output,
};

/// Why `stackgate check` cannot make a refusal that the webhook makes. `docs/testing.md` counts the uses of each.
#[derive(Clone, Copy, Debug)]
pub enum ClusterOnly {
    /// The edit would break other objects, which takes the old version of the edited one to tell.
    Impact,
    /// The refusal is about a live object that no file holds, such as a claim or someone else's Secret.
    LiveObject,
    /// The requester lacks a right.
    Rights,
}

/// The Stackgate that is installed in a cluster, once one is.
pub(crate) type Installed = OnceLock<Checker>;

pub(crate) struct Checker {
    pub binary: PathBuf,
    pub namespace: String,
    /// It gathers the objects for `check`, which the user of a test may have no right to read.
    pub administrator: Client,
}

impl Cluster {
    /// Given the objects that are there, `check` must refuse at the same field. With an exception it must not, so that
    /// no exception outlives its reason.
    #[track_caller]
    pub(crate) fn compare_with_check(&self, yaml: &str, path: &str, denial: &str, exception: Option<ClusterOnly>) {
        let Checker { binary, namespace, administrator } =
            self.installed.get().expect("this harness has not installed Stackgate here, so use `apply(..).denied(..)`");
        let mut gatherer = self.clone();
        gatherer.client = administrator.clone();
        let world = gatherer.objects_behind(yaml).expect("gather the objects for `check`");
        let file = self.sandbox.write(&format!("refused-{}.yaml", random(8)), yaml);
        let mut command = self.sandbox.command(binary);
        command.args(["check", "-o=json", "-n", &self.namespace, "--stackgate-namespace", namespace, "-"]).arg(&file);
        let checked = Output::of(&mut command, json!({"kind": "List", "items": world}).to_string());
        let report: Value = serde_json::from_str(&checked.stdout).unwrap_or_else(|_| panic!("{checked}"));
        let is_same = |problem: &Value| {
            problem["severity"] == "error" && problem["field"] == path && problem["file"].as_str() == file.to_str()
        };
        let agrees = report["problems"].as_array().is_some_and(|problems| problems.iter().any(is_same));
        match exception {
            None => assert!(
                agrees,
                "the cluster refuses at {path}, and `stackgate check` does not. If only a cluster can tell, use \
                 `rejects_in_cluster`.\n{denial}\n{checked}"
            ),
            Some(reason) => assert!(!agrees, "`check` refuses at {path} too, so use `rejects` without {reason:?}"),
        }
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
