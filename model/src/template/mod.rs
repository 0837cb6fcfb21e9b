//! A Template, checked and compiled once for all its Components.
//!
//! Each topic has a file here for what is checked without a Component. The file of the same name in `plan` renders it.

pub(crate) mod child_rules;
mod compiled;
pub(crate) mod config;
mod disruption_budget;
pub(crate) mod hooks;
pub(crate) mod host_path;
pub(crate) mod ingress;
mod keys;
mod order;
pub(crate) mod outputs;
pub(crate) mod pod_checks;
pub(crate) mod pod_template;
pub(crate) mod rbac;
mod release;
pub(crate) mod resources;
pub(crate) mod schedule;
mod scope;
pub(crate) mod service;
mod service_account;
pub(crate) mod storage;
#[cfg(test)]
mod tests;
pub(crate) mod variables;
mod workload;

use std::{collections::BTreeMap, sync::Arc};

pub(crate) use compiled::CompiledRuntime;
use kube::core::GroupVersionKind;

use crate::{
    Path, Problems,
    api::{Stored, Template, TemplateSpec},
    field::Compiler,
    language::{Pod, Shape},
    monitors::Monitors,
    schemas::{Lookup, Schemas},
    syntax,
};

#[derive(Clone, Debug)]
pub struct CompiledTemplate {
    pub template: Template,
    /// What is wrong with the Template by itself.
    pub problems: Problems,
    /// Each input that the Template reads, with the path of the field that reads it.
    pub(crate) reads: Vec<(Path, Vec<String>)>,
    /// Like `reads`, for reads within the items of a list, such as `["Variables", "peers", "[]", "Port"]`.
    pub(crate) item_reads: Vec<(Path, Vec<String>)>,
    /// The compiled parts. It is `None` if any of the problems is a refusal.
    body: Option<Arc<Body>>,
    named_kinds: Vec<GroupVersionKind>,
    /// The schema lookup for each of `named_kinds` at the time of compiling.
    lookups: Vec<Option<Lookup>>,
    /// Whether the schema of one of `named_kinds` had not been read from the cluster yet, so that a refusal may be
    /// temporary.
    pub(crate) awaits_schemas: bool,
}

#[derive(Debug)]
enum Body {
    Runtime(Box<CompiledRuntime>),
    Release(Monitors),
}

impl CompiledTemplate {
    /// Compiles a Template against the schemas of the built-in kinds.
    pub fn compile(template: Template) -> Self {
        Self::compile_with(template, &Schemas::default())
    }

    fn compile_with(template: Template, schemas: &Schemas) -> Self {
        let spec = &template.spec;
        let named_kinds = named_kinds(spec);
        let lookups = named_kinds.iter().map(|kind| schemas.told(kind).cloned()).collect();
        let awaits_schemas = named_kinds.iter().any(|kind| schemas.awaits(kind));
        if let Some(problem) = template.unreadable().cloned() {
            let problems = problem.into();
            return Self {
                template,
                problems,
                reads: Vec::new(),
                item_reads: Vec::new(),
                body: None,
                named_kinds,
                lookups,
                awaits_schemas,
            };
        }
        let mut compiler = Compiler::new(Shape::Fields(BTreeMap::new()), check_identity(&template));
        compiler.compile_helpers(&spec.helpers);
        let body = match (&spec.runtime, &spec.release) {
            (_, None) if spec.is_for_components() => {
                CompiledRuntime::compile(spec, schemas, &mut compiler).map(Box::new).map(Body::Runtime)
            }
            (None, Some(release)) => Some(Body::Release(release::compile(spec, release, &mut compiler))),
            (_, None) => {
                let message =
                    "is missing; give `runtime` or `resources` (for Components), or `release` (for Flux HelmReleases)";
                compiler.problems.invalid("spec.runtime", message);
                None
            }
            (Some(_), Some(_)) => {
                compiler.problems.invalid("spec.release", "cannot stand beside `runtime`; make it two Templates");
                None
            }
        };
        let Compiler { problems, reads, item_reads, .. } = compiler;
        let body = if problems.refuses() { None } else { body.map(Arc::new) };
        Self { template, problems, reads, item_reads, body, named_kinds, lookups, awaits_schemas }
    }

    /// Returns the kinds whose schemas the Template is checked against.
    pub fn named_kinds(&self) -> &[GroupVersionKind] {
        &self.named_kinds
    }

    /// Compiles the Template again against these schemas. Returns `None` if the schemas of its kinds have not changed.
    pub(crate) fn recompile(&self, schemas: &Schemas) -> Option<Self> {
        let kinds = self.named_kinds.iter();
        let is_same = kinds.clone().zip(&self.lookups).all(|(kind, lookup)| schemas.told(kind) == lookup.as_ref())
            && kinds.clone().any(|kind| schemas.awaits(kind)) == self.awaits_schemas;
        if is_same { None } else { Some(Self::compile_with(self.template.clone(), schemas)) }
    }

    pub fn name(&self) -> &str {
        self.template.name()
    }

    /// Returns true if this Template is called `name`, or lists `name` in `replaces`.
    pub fn succeeds(&self, name: &str) -> bool {
        self.name() == name || self.template.spec.replaces.iter().any(|replaced| replaced == name)
    }

    pub(crate) fn runtime(&self) -> Option<&CompiledRuntime> {
        if let Some(Body::Runtime(runtime)) = self.body.as_deref() { Some(runtime) } else { None }
    }

    pub(crate) fn resource(&self, name: &str) -> Option<&resources::Resource> {
        self.runtime()?.resources.iter().find(|resource| resource.name == name)
    }

    /// Returns the monitors, if this is a valid `release` Template.
    pub fn release(&self) -> Option<&Monitors> {
        if let Some(Body::Release(monitors)) = self.body.as_deref() { Some(monitors) } else { None }
    }
}

pub(crate) fn named_kinds(spec: &TemplateSpec) -> Vec<GroupVersionKind> {
    let mut kinds = Vec::new();
    for kind in spec.resources.iter().filter_map(|resource| resources::kind_of(&resource.object).ok()) {
        if !kinds.contains(&kind) && child_rules::check_kind(&kind).is_ok() {
            kinds.push(kind);
        }
    }
    if spec.runtime.as_ref().is_some_and(|runtime| Pod::needs_cluster_schema(&runtime.pod)) {
        kinds.push(pod_template::kind());
    }
    kinds
}

fn check_identity(template: &Template) -> Problems {
    let mut problems = Problems::default();
    let spec = &template.spec;
    // The name becomes a label on each Component.
    problems.check("metadata.name", syntax::label_value(template.name()));
    problems.check("spec.category", syntax::label_value(spec.category.as_deref().unwrap_or_default()));
    for (index, replaced) in spec.replaces.iter().enumerate() {
        problems.check(Path::new("spec.replaces").index(index), syntax::subdomain(replaced));
    }
    if let Some(selector) = &spec.namespace_selector {
        selector.check(&Path::new("spec.namespaceSelector"), &mut problems);
    }
    problems
}
