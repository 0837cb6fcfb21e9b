//! `outputs`: what a Component reports in its status, and what those that name it can read.

use super::{
    Inputs,
    live_values::{LiveValues, Source},
    scope::Unresolved,
};
use crate::{api::Strings, field::Renderer, template::outputs::Output};

/// Renders the outputs for the status. One whose live value is missing is left out, since other
/// Components would act on a placeholder.
pub(super) fn render(inputs: &Inputs<'_>, live: &LiveValues<'_>, renderer: &mut Renderer) -> Strings {
    let outer = renderer.scope.clone();
    renderer.scope = live.offer(&outer, Source::Live, |_| true);
    let mut outputs = Strings::new();
    for output in &inputs.compiled.outputs {
        if live.absent(output.value.inputs(), |_| true).is_some() {
            continue;
        }
        let failures = renderer.failures.len();
        outputs.extend(value(output, renderer).map(|value| (output.name.clone(), value)));
        if renderer.failures.get(failures).is_some_and(|failure| live.awaited_by(failure).is_some()) {
            renderer.failures.truncate(failures);
        }
    }
    renderer.scope = outer;
    outputs
}

/// The outputs as another Component sees them. One that reads nothing live is rendered here, so that it is known at
/// admission. The others are what the Component's status says.
pub(super) fn for_others(inputs: &Inputs<'_>, unresolved: &Unresolved, renderer: &mut Renderer) -> Strings {
    let reported = inputs.component.status.as_ref().map(|status| &status.outputs);
    let mut outputs = Strings::new();
    for output in &inputs.compiled.outputs {
        let value = if output.is_live() {
            reported.and_then(|reported| reported.get(&output.name)).cloned()
        } else if output.value.inputs().iter().any(|input| unresolved.covers(input)) {
            None
        } else {
            value(output, renderer)
        };
        outputs.extend(value.map(|value| (output.name.clone(), value)));
    }
    outputs
}

/// Renders one output. Null becomes the empty string, since other Components would wait for a missing output.
fn value(output: &Output, renderer: &mut Renderer) -> Option<String> {
    let failures = renderer.failures.len();
    let value = renderer.value(&output.value);
    if renderer.failures.len() > failures || renderer.budget.exhausted() {
        None
    } else {
        Some(value.unwrap_or_default())
    }
}
