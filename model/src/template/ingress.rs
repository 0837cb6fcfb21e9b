//! `runtime.ingressAnnotations`: the Template's part of an Ingress.

use crate::{
    Path,
    api::Runtime,
    field::{Compiler, Fields},
};

#[derive(Debug)]
pub(crate) struct Template {
    pub annotations: Fields,
}

impl Template {
    pub fn compile(runtime: &Runtime, compiler: &mut Compiler) -> Self {
        Self {
            annotations: compiler
                .annotations(&Path::new("spec.runtime.ingressAnnotations"), &runtime.ingress_annotations),
        }
    }
}
