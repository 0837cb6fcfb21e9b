//! `monitors`: a Component's WorkloadMonitors.

use super::{Child, Inputs, Object};
use crate::{api::WorkloadMonitor, field::Renderer, monitors::Rendered};

pub(super) fn children(inputs: &Inputs<'_>, renderer: &mut Renderer) -> Vec<Child> {
    let version = inputs.resolved.effective_version().ok().flatten();
    let version = version.as_deref();
    let mut children = Vec::new();
    for (name, Rendered { labels, spec }) in inputs.compiled.monitors.render(&inputs.selector(), version, renderer) {
        let mut child = inputs.child(&name, Object::WorkloadMonitor(Box::new(WorkloadMonitor::new(&name, spec))));
        child.label(labels);
        children.push(child);
    }
    children
}
