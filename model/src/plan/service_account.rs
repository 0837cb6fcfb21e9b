//! `runtime.serviceAccount`: an identity of the pods' own.

use super::{Child, Inputs, Object};
use crate::field::Renderer;

pub(super) fn child(inputs: &Inputs<'_>, renderer: &mut Renderer) -> Option<Child> {
    inputs.runtime.service_account.as_ref()?;
    let mut child = inputs.child(&inputs.id.name, Object::ServiceAccount(Box::default()));
    child.annotate(renderer.map(&inputs.compiled.service_account.annotations));
    Some(child)
}
