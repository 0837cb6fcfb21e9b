//! `runtime.serviceAccount`: an identity of the pods' own.

use super::{Child, Inputs, Object};
use crate::{
    Path,
    api::Runtime,
    field::{Compiler, Fields, Renderer},
};

#[derive(Debug, Default)]
pub(super) struct Template {
    annotations: Fields,
}

impl Template {
    pub fn compile(runtime: &Runtime, compiler: &mut Compiler) -> Self {
        let Some(account) = &runtime.service_account else { return Self::default() };
        if runtime.pod.get("serviceAccountName").is_some() {
            let message = "cannot stand beside spec.runtime.serviceAccount; keep one";
            compiler.problems.invalid("spec.runtime.pod.serviceAccountName", message);
        }
        let at = Path::new("spec.runtime.serviceAccount.annotations");
        Self { annotations: compiler.annotations(&at, &account.annotations) }
    }
}

pub(super) fn child(inputs: &Inputs<'_>, renderer: &mut Renderer) -> Option<Child> {
    inputs.runtime.service_account.as_ref()?;
    let mut child = inputs.child(&inputs.id.name, Object::ServiceAccount(Box::default()));
    child.annotate(renderer.map(&inputs.compiled.service_account.annotations));
    Some(child)
}
