//! `runtime.pod`, with its labels and annotations.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{Container, PodSpec};
use kube::core::GroupVersionKind;

use super::pod_checks;
use crate::{
    Path,
    api::{Runtime, TemplateSpec},
    field::{Compiler, Fields},
    language::Pod,
    schemas::{Lookup, Schemas},
};

/// The name of the volume that holds the config files.
pub(crate) const CONFIG: &str = "config";

#[derive(Debug)]
pub(crate) struct Template {
    pub spec: Pod,
    pub labels: Fields,
    pub annotations: Fields,
}

impl Template {
    pub fn compile(
        template: &TemplateSpec,
        runtime: &Runtime,
        schemas: &Schemas,
        compiler: &mut Compiler,
    ) -> Option<Self> {
        let at = Path::new("spec.runtime");
        pod_checks::check_template(template, runtime, &mut compiler.problems);
        let labels = compiler.labels(&at.field("labels"), &runtime.labels);
        let annotations = compiler.annotations(&at.field("annotations"), &runtime.annotations);
        let in_cluster = match schemas.told(&kind()) {
            Some(Lookup::Served(pod)) if Pod::needs_cluster_schema(&runtime.pod) => pod.object.field("spec"),
            _ => None,
        };
        let spec =
            match Pod::compile_for(in_cluster.map(Arc::as_ref), &runtime.pod, &at.field("pod"), compiler.environment())
            {
                Ok(spec) => spec,
                Err(problems) => {
                    compiler.problems.extend(problems);
                    return None;
                }
            };
        spec.texts().for_each(|text| compiler.note_reads(&at.field("pod"), text));
        Some(Self { spec, labels, annotations })
    }
}

pub(super) fn kind() -> GroupVersionKind {
    GroupVersionKind::gvk("", "v1", "Pod")
}

/// The containers and then the init containers, each with its place in the pod.
pub(crate) fn containers(pod: &PodSpec) -> impl Iterator<Item = (Path, &Container)> {
    let lists =
        [("containers", &pod.containers[..]), ("initContainers", pod.init_containers.as_deref().unwrap_or_default())];
    lists
        .into_iter()
        .flat_map(|(list, all)| all.iter().enumerate().map(move |(index, one)| (Path::new(list).index(index), one)))
}
