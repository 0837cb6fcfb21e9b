//! A PodSpec in which every string is a template.

mod newer_fields;

use std::sync::{Arc, LazyLock};

use k8s_openapi::api::core::v1::PodSpec;
pub(crate) use newer_fields::NewerFields;
use serde::Deserialize;
use serde_json::Value as Json;

use super::tree::{Environment, Failure, Tree, Type};
use super::{Budget, Scope, Shape, Text};
use crate::problem::{Path, Problem, Problems};

const NO_CONTAINERS: &str = "a pod needs at least one container; add one";

/// The PodSpec of the earliest Kubernetes that is supported, with what its schema does not say.
static POD: LazyLock<Arc<Type>> = LazyLock::new(|| {
    let mut pod = Type::of::<PodSpec>();
    for list in ["containers", "initContainers", "ephemeralContainers"] {
        if let Some(container) = pod.at_mut(&[list]) {
            refine_container(container);
        }
    }
    Arc::new(pod)
});

fn refine_container(container: &mut Type) {
    let probes = ["livenessProbe", "readinessProbe", "startupProbe"].map(|probe| [probe, "exec", "command"]);
    let others: [&[&str]; 3] = [&["command"], &["args"], &["env", "value"]];
    for path in others.into_iter().chain(probes.iter().map(|path| &path[..])) {
        if let Some(field) = container.at_mut(path) {
            *field = Type::Expanded;
        }
    }
    if let Type::Object(container) = container {
        container.fields.insert("image".to_owned(), Type::Image.into());
        container.required.push("image".to_owned());
    }
}

/// A compiled pod template.
#[derive(Clone, Debug)]
pub struct Pod {
    tree: Tree,
    /// Whether it was compiled with a cluster's schema, and so may have fields that `PodSpec` lacks.
    may_have_newer_fields: bool,
}

impl Pod {
    /// Fails if there is an error. The warnings of the static check are then among the problems.
    pub fn compile(pod: &Json, at: &Path, shape: &Shape) -> Result<Self, Problems> {
        Self::compile_for(None, pod, at, shape.into())
    }

    /// Also accepts the fields of `cluster`, which is a cluster's own type of a PodSpec.
    pub(crate) fn compile_for(
        cluster: Option<&Type>,
        pod: &Json,
        at: &Path,
        environment: Environment<'_>,
    ) -> Result<Self, Problems> {
        let mut of = POD.clone();
        if let Some(cluster) = cluster {
            Arc::make_mut(&mut of).extend(cluster);
        }
        let compiled = Tree::compile(pod, &of, at, environment, "the pod's");
        let containers = &pod["containers"];
        let lacks_containers = (pod.is_null() || pod.is_object())
            && (containers.is_null() || containers.as_array().is_some_and(|all| all.iter().all(Json::is_null)));
        if !lacks_containers {
            return compiled.map(|tree| Self { tree, may_have_newer_fields: cluster.is_some() });
        }
        let at = at.field("containers");
        let mut problems = Problems::default();
        problems.invalid(&at, NO_CONTAINERS);
        problems.extend(compiled.err().into_iter().flatten().filter(|problem: &Problem| problem.path != at));
        Err(problems)
    }

    /// Whether only a cluster's schema can tell if all of a pod's fields exist. That is so if it has a field that the
    /// earliest Kubernetes lacks, or a part that a template fills.
    pub(crate) fn needs_cluster_schema(pod: &Json) -> bool {
        fn needs(value: &Json, of: &Type) -> bool {
            match (value, of) {
                (Json::String(_), Type::List(item) | Type::Map(item)) => !item.is_scalar(),
                (Json::String(_), Type::Object(_)) => true,
                (Json::Array(items), Type::List(of)) => items.iter().any(|item| needs(item, of)),
                (Json::Object(entries), Type::Object(_)) => {
                    entries.iter().any(|(name, entry)| of.field(name).is_none_or(|of| needs(entry, of)))
                }
                _ => false,
            }
        }
        needs(pod, &POD)
    }

    pub fn render(&self, scope: &Scope, budget: &mut Budget) -> Result<PodSpec, Vec<Failure>> {
        self.render_whole(scope, budget).map(|(pod, _)| pod)
    }

    /// Renders the pod, and also returns the fields that `PodSpec` has no place for.
    pub(crate) fn render_whole(
        &self,
        scope: &Scope,
        budget: &mut Budget,
    ) -> Result<(PodSpec, NewerFields), Vec<Failure>> {
        let json = self.tree.render(scope, budget)?;
        if json["containers"].as_array().is_none_or(Vec::is_empty) {
            return Err(vec![self.tree.failure(&Path::new("containers"), NO_CONTAINERS.to_owned())]);
        }
        // After type checking, only a timestamp can still fail to decode. Tracking the error's path is slow, so only a
        // second attempt does that.
        let pod = PodSpec::deserialize(&json)
            .or_else(|_| serde_path_to_error::deserialize(&json))
            .map_err(|error| vec![self.tree.failure(&error.path().into(), error.inner().to_string())])?;
        let newer = if self.may_have_newer_fields { NewerFields::of(&json, &POD) } else { NewerFields::default() };
        Ok((pod, newer))
    }

    /// Each string with actions in it.
    pub(crate) fn texts(&self) -> impl Iterator<Item = &Text> {
        self.tree.texts().map(|(_, text)| text)
    }

    /// The part of the pod whose inputs `can_read` accepts.
    pub(crate) fn render_part(&self, scope: &Scope, can_read: impl Fn(&[Vec<String>]) -> bool) -> Option<PodSpec> {
        PodSpec::deserialize(self.tree.render_part(scope, &can_read)?).ok()
    }

    /// The inputs of the strings at, above or under a path within the PodSpec, such as `containers[0].resources`.
    pub fn inputs_at(&self, path: &Path) -> Vec<Vec<String>> {
        self.tree.inputs_at(path)
    }
}
