//! What every step of planning may read, and none can change.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use super::{Child, Object};
use crate::{
    Cause, CompiledTemplate, Id, Kind, Observed, Problem, ResolvedComponent,
    api::{Component, Runtime, Stored, Strings, TemplateSpec, WorkloadKind},
    labels,
    observed::Query,
    template::CompiledRuntime,
    wording,
};

/// A Component with its Template, which exists, is valid, and is meant for Components.
pub(super) struct Inputs<'a> {
    pub resolved: &'a ResolvedComponent<'a>,
    /// The Component's id.
    pub id: &'a Id,
    pub component: &'a Component,
    pub observed: &'a dyn Observed,
    pub compiled_template: &'a Arc<CompiledTemplate>,
    /// The Template's `spec`.
    pub template: &'a TemplateSpec,
    /// The Template's `runtime`. If it has only `resources`, this is an empty one, which asks for no
    /// Service or other child.
    pub runtime: &'a Runtime,
    pub compiled: &'a CompiledRuntime,
}

impl<'a> Inputs<'a> {
    pub fn of(resolved: &'a ResolvedComponent<'a>) -> Result<Self, Problem> {
        let template = Kind::Template.named(&resolved.component.spec.template);
        let Some(compiled) = &resolved.template else {
            return Err(not_found(&template, resolved.observed));
        };
        if let Some(fault) = resolved.revision_fault() {
            return Err(fault.clone());
        }
        if let Some(why) = resolved.stack.as_ref().and_then(|stack| stack.unreadable()) {
            return Err(Problem::new(Cause::Waiting, "metadata.namespace", format!("its Stack cannot be read: {why}")));
        }
        if let Some(fault) = compiled.problems.refusals().next() {
            if compiled.awaits_schemas {
                let message = format!("{template} is not checked against the cluster's schemas yet: {fault}");
                return Err(Problem::new(Cause::Waiting, "spec.template", message));
            }
            let message = format!("{template} must be mended first: {fault}");
            return Err(Problem::new(Cause::Invalid, "spec.template", message));
        }
        let Some(compiled_runtime) = compiled.runtime() else {
            let message = format!("{template} is for HelmReleases; name one that has a `runtime`");
            return Err(Problem::new(Cause::Invalid, "spec.template", message));
        };
        Ok(Self {
            resolved,
            id: &resolved.id,
            component: resolved.component,
            observed: resolved.observed,
            compiled_template: compiled,
            template: &compiled.template.spec,
            runtime: compiled.template.spec.runtime_or_empty(),
            compiled: compiled_runtime,
        })
    }

    /// Returns the Template's id, which prints as `Template "web"`.
    pub fn template_id(&self) -> Id {
        Kind::Template.named(self.compiled_template.name())
    }

    /// Returns the Template as it is stored now. It alone says where a Component may run and how it may be exposed, so
    /// that an earlier revision cannot grant a permission that was withdrawn.
    pub fn newest_template(&self) -> Arc<CompiledTemplate> {
        match self.observed.template(self.compiled_template.name()) {
            Some(newest) if newest.template.unreadable().is_none() => newest,
            _ => self.compiled_template.clone(),
        }
    }

    /// The name of a child: `<name>-<suffix>`.
    pub fn child_name(&self, suffix: &str) -> String {
        format!("{}-{suffix}", self.id.name)
    }

    /// The child `<name>-<suffix>` in the Component's namespace.
    pub fn child_id(&self, kind: Kind, suffix: &str) -> Id {
        kind.id(&self.id.namespace, &self.child_name(suffix))
    }

    /// Makes an object a child of the Component, in its namespace.
    pub fn child(&self, name: &str, object: Object) -> Child {
        Child::new(object.kind().id(&self.id.namespace, name), object, self.id)
    }

    /// The labels that select the Component's pods.
    pub fn selector(&self) -> Strings {
        [(labels::COMPONENT.to_owned(), self.id.name.to_string())].into()
    }

    pub fn label_selector(&self) -> LabelSelector {
        LabelSelector { match_labels: Some(self.selector()), match_expressions: None }
    }

    /// Whether each pod has a claim of its own for each volume.
    pub fn has_claims_per_pod(&self) -> bool {
        self.runtime.kind == WorkloadKind::StatefulSet
    }
}

fn not_found(template: &Id, observed: &dyn Observed) -> Problem {
    let known = observed.find(&Query::All(Kind::Template));
    let fix = match wording::nearest(&template.name, known.iter().map(|id| &*id.name)) {
        Some(name) => format!("did you mean {name:?}?"),
        None => "nothing runs until it is applied".to_owned(),
    };
    Problem::new(Cause::TemplateNotFound, "spec.template", format!("{template} does not exist yet; {fix}"))
}
