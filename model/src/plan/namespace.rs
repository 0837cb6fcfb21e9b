//! A namespace as its Stack will make it, and whether a Template may be used there.

use super::Inputs;
use crate::{
    Cause, Observed, Problems,
    api::{Stack, Stored, Strings},
    labels,
    observed::Namespace,
};

pub fn owns(stack: &Stack, namespace: &Namespace) -> bool {
    namespace.owner() == Some(stack.name())
}

pub fn will_own(stack: &Stack, namespace: &Namespace) -> bool {
    owns(stack, namespace) || (stack.spec.adopt_namespace && namespace.owner().is_none())
}

/// Returns the namespace as the Stack wants it. It is unchanged unless the Stack owns or adopts it, and labels that
/// others set are kept.
pub fn wanted(stack: &Stack, present: Option<&Namespace>) -> Namespace {
    let mut namespace = present.cloned().unwrap_or_default();
    if present.is_some_and(|present| !will_own(stack, present)) {
        return namespace;
    }
    let earlier = namespace.annotations.remove(labels::NAMESPACE_LABELS).unwrap_or_default();
    namespace.labels.retain(|key, _| earlier.split(',').all(|earlier| earlier != key));
    let kept = &stack.spec.namespace_labels;
    namespace.labels.extend(kept.clone());
    namespace.labels.insert("kubernetes.io/metadata.name".to_owned(), stack.name().to_owned());
    namespace.annotations.insert(labels::STACK.to_owned(), stack.name().to_owned());
    if !kept.is_empty() {
        let keys: Vec<&str> = kept.keys().map(String::as_str).collect();
        namespace.annotations.insert(labels::NAMESPACE_LABELS.to_owned(), keys.join(","));
    }
    namespace
}

/// The labels that a namespace has once its Stack is reconciled, so that no plan depends on whether that has happened.
pub fn labels(name: &str, stack: Option<&Stack>, observed: &dyn Observed) -> Option<Strings> {
    let present = observed.namespace(name);
    match stack.filter(|stack| !stack.skipped()) {
        Some(stack) => Some(wanted(stack, present.as_deref()).labels),
        None => present.map(|present| present.labels.clone()),
    }
}

pub(super) fn check(inputs: &Inputs<'_>, problems: &mut Problems) {
    let template = inputs.template_id();
    let namespace = &*inputs.id.namespace;
    let newest = inputs.newest_template();
    let Some(selector) = &newest.template.spec.namespace_selector else {
        if namespace == inputs.observed.install().namespace {
            let message = format!("{template} may not be used in Stackgate's own namespace; choose another");
            problems.add(Cause::Forbidden, "spec.template", message);
        }
        return;
    };
    let Some(labels) = labels(namespace, inputs.resolved.stack.as_deref(), inputs.observed) else {
        let message = format!("{template} needs a namespace with {selector}; {namespace:?} is not known");
        problems.notice("metadata.namespace", message);
        return;
    };
    if !selector.matches(|key| labels.get(key).map(String::as_str)) {
        let message = format!(
            "{template} may not be used in namespace {namespace:?}: its namespaceSelector asks for {selector}; \
             use such a namespace, or another Template"
        );
        problems.add(Cause::Forbidden, "spec.template", message);
    }
}
