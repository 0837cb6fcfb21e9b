//! `variables`: a Component's values, under its Template's rules.

use super::Inputs;
pub(super) use crate::template::variables::Variables;
use crate::{
    Path, Problems,
    template::variables::{Given, Origin},
};

/// Checks the Component's variables against the Template's rules, and fills in the Stack's values and the defaults.
pub(super) fn resolve(inputs: &Inputs<'_>, problems: &mut Problems) -> Variables {
    let origin = Origin {
        template: inputs.compiled_template.name(),
        namespace: &inputs.id.namespace,
        stack: inputs.resolved.stack.as_ref().map(|stack| &stack.spec.variables),
    };
    let given = Given::Variables(&inputs.component.spec.variables);
    inputs.compiled.variables.resolve(given, &Path::new("spec.variables"), Some(&origin), problems)
}
