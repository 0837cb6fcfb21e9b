//! Validates an object of the input against its kind's schema, after upgrading it to the current API version.

use std::{collections::HashMap, sync::Arc};

use k8s_openapi::api::batch::v1::Job;
use kube::core::GroupVersionKind;
use serde_json::json;

use super::{json, notes::Notes, source::Source};
use crate::{
    Kind, Path, Problem, Problems,
    language::{Shape, Tree, Type},
    schemas::{Lookup, Schemas},
};

/// Kinds whose former API versions have the fields of the present one.
const PRESENT_VERSIONS: [(&[&str], &[&str], &str); 6] = [
    (&["Deployment", "DaemonSet", "StatefulSet"], &["extensions/v1beta1", "apps/v1beta1", "apps/v1beta2"], "apps/v1"),
    (&["CronJob"], &["batch/v1beta1", "batch/v2alpha1"], "batch/v1"),
    (&["PodDisruptionBudget"], &["policy/v1beta1"], "policy/v1"),
    (&["HorizontalPodAutoscaler"], &["autoscaling/v2beta2"], "autoscaling/v2"),
    (&["NetworkPolicy"], &["extensions/v1beta1"], "networking.k8s.io/v1"),
    (
        &["Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding"],
        &["rbac.authorization.k8s.io/v1beta1"],
        "rbac.authorization.k8s.io/v1",
    ),
];

/// Upgrades an object to the current API version, if Kubernetes has removed the one that it has.
pub(super) fn upgrade(source: &mut Source, notes: &mut Notes) {
    let version = json::text(&source.object["apiVersion"]);
    let applies = |(kinds, former, _): &&(&[&str], &[&str], &str)| source.is_any(kinds) && former.contains(&version);
    let Some((_, _, present)) = PRESENT_VERSIONS.iter().find(applies) else { return };
    notes.differs(source, format!("apiVersion is {present}, since Kubernetes has removed {version}"));
    source.object["apiVersion"] = (*present).into();
    present.split('/').next().unwrap_or_default().clone_into(&mut source.group);
    // The former versions took the selector from the pod's labels.
    if source.is_workload() && !source.is_batch() && source.spec().is_object() && source.spec()["selector"].is_null() {
        source.object["spec"]["selector"] = json!({"matchLabels": source.pod_labels()});
    }
}

/// What is known of a kind.
#[derive(Clone)]
pub(super) struct Known {
    pub is_namespaced: bool,
    object: Arc<Type>,
}

pub(super) struct Validator<'a> {
    schemas: &'a Schemas,
    /// The kinds that have been looked up. Reading a built-in kind's schema takes far longer than validating an object
    /// against it.
    kinds: HashMap<GroupVersionKind, Option<Known>>,
}

impl<'a> Validator<'a> {
    pub fn new(schemas: &'a Schemas) -> Self {
        Self { schemas, kinds: HashMap::new() }
    }

    pub fn look_up(&mut self, source: &Source) -> Option<Known> {
        let api_version = json::text(&source.object["apiVersion"]);
        let version = api_version.rsplit('/').next().unwrap_or_default();
        let kind = GroupVersionKind::gvk(&source.group, version, &source.kind);
        let read = |kind: &GroupVersionKind| match self.schemas.look_up(kind) {
            Lookup::Served(schema) => {
                Some(Known { is_namespaced: schema.kind.is_namespaced(), object: schema.object.clone() })
            }
            // A Job is never a resource, so its schema is not among the built-in ones.
            Lookup::Unknown(_) if Kind::of(api_version, &source.kind) == Some(Kind::Job) => {
                Some(Known { is_namespaced: true, object: Type::of::<Job>().into() })
            }
            Lookup::Unknown(_) => None,
        };
        self.kinds.entry(kind).or_insert_with_key(read).clone()
    }
}

impl Known {
    /// Drops the fields that the kind does not have, as an API server does, and returns what else is wrong.
    pub fn check(&self, source: &mut Source, notes: &mut Notes) -> Vec<Problem> {
        // Validation uses the template compiler, so strings that it would parse as templates, or find too long, are
        // replaced first.
        let mut object = source.object.clone();
        json::walk_mut(&mut object, &mut |value| {
            if value.as_str().is_some_and(|text| text.contains("{{") || text.len() > 1000) {
                *value = "text".into();
            }
        });
        let compiled = Tree::compile(&object, &self.object, &Path::default(), &Shape::Any, "the object's");
        let problems: Problems = compiled.err().unwrap_or_default();
        let mut faults = Vec::new();
        for problem in problems {
            if problem.message.starts_with("there is no such field") {
                json::remove_at(&mut source.object, &problem.path);
                let guess =
                    problem.message.split_once("; did you mean").map(|(_, name)| format!("; did you mean{name}"));
                let guess = guess.unwrap_or_default();
                notes.differs(source, format!("{} is dropped, since the kind has no such field{guess}", problem.path));
            } else {
                faults.push(problem);
            }
        }
        faults
    }
}
