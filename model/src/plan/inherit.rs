//! `runtime.inherit`: the config and keys that a Component gets from another.

use k8s_openapi::api::core::v1::EnvVar;

use super::{Inputs, config, config::Config, keys, scope, service, variables};
use crate::{Cause, Path, Problems, ResolvedComponent, resolved::MOST_INHERITED};

#[derive(Default)]
pub(super) struct Inherited {
    pub config: Config,
    pub key_env: Vec<EnvVar>,
}

pub(super) fn of(inputs: &Inputs<'_>, problems: &mut Problems) -> Inherited {
    let Some((name, variable)) = inputs.resolved.parent().zip(inputs.runtime.inherit.as_ref()) else {
        return Inherited::default();
    };
    if let Some(inherited) = from_parent(inputs, MOST_INHERITED) {
        return inherited;
    }
    // A Component that does not exist is reported with the variable that names it.
    if inputs.resolved.sibling(name).is_some() {
        let message = format!(
            "waits for Component {name:?}, whose config cannot be rendered yet, or is inherited through more than \
             {MOST_INHERITED} others; see its status"
        );
        problems.add(Cause::Waiting, Path::new("spec.variables").field(variable), message);
    }
    Inherited { config: Config::unknown(), key_env: Vec::new() }
}

/// Plans the parent just far enough to know its config and keys.
fn from_parent(inputs: &Inputs<'_>, depth: usize) -> Option<Inherited> {
    let Some(name) = inputs.resolved.parent() else { return Some(Inherited::default()) };
    let parent = inputs.resolved.sibling(name)?;
    let resolved = ResolvedComponent::new(&parent, inputs.observed);
    let inputs = Inputs::of(&resolved).ok()?;
    let inherited = from_parent(&inputs, depth.checked_sub(1)?)?;

    let mut problems = super::check_alone(&parent);
    let variables = variables::resolve(&inputs, &mut problems);
    let (scope, mut unresolved) = scope::build(&inputs, &variables, &mut problems);
    let (_, mut renderer) = service::ports(&inputs, scope, &mut unresolved);
    if !super::live_values::offer_to_config(&inputs, &mut renderer) {
        return None;
    }
    let config = config::render(&inputs, inherited.config, &mut renderer, &mut problems);
    let key_env = keys::env(&inputs, inherited.key_env, &mut problems);
    (renderer.failures.is_empty() && problems.obstacles().next().is_none()).then_some(Inherited { config, key_env })
}
