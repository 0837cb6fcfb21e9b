//! `runtime.serviceAccount`: the annotations of the pods' own identity.

use crate::{
    Path,
    api::Runtime,
    field::{Compiler, Fields},
};

#[derive(Debug, Default)]
pub(crate) struct Template {
    pub annotations: Fields,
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
