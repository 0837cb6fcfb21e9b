//! A Template, checked and compiled once for all who use it.
//!
//! Each topic has a file here for what is checked without a Component. The file of the same name in `plan` renders it.

mod compiled;
pub(crate) mod config;
mod disruption_budget;
pub(crate) mod hooks;
pub(crate) mod host_path;
pub(crate) mod ingress;
mod keys;
pub(crate) mod pod_checks;
pub(crate) mod pod_template;
mod release;
pub(crate) mod schedule;
mod scope;
pub(crate) mod service;
mod service_account;
pub(crate) mod storage;
pub(crate) mod variables;
mod workload;

use std::collections::BTreeMap;

pub(crate) use compiled::CompiledRuntime;

use crate::{
    Path, Problems,
    api::{Stored, Template},
    field::Compiler,
    language::Shape,
    monitors::Monitors,
    syntax,
};

#[derive(Debug)]
pub struct CompiledTemplate {
    pub template: Template,
    /// What is wrong with the Template by itself.
    pub problems: Problems,
    /// Each of its fields, with each input that it reads.
    pub(crate) reads: Vec<(Path, Vec<String>)>,
    /// None if the problems refuse it.
    body: Option<Body>,
}

#[derive(Debug)]
enum Body {
    Runtime(Box<CompiledRuntime>),
    Release(Monitors),
}

impl CompiledTemplate {
    pub fn compile(template: Template) -> Self {
        if let Some(problem) = template.unreadable().cloned() {
            return Self { template, problems: problem.into(), reads: Vec::new(), body: None };
        }
        let spec = &template.spec;
        let mut compiler = Compiler::new(Shape::Fields(BTreeMap::new()), check_identity(&template));
        let body = match (&spec.runtime, &spec.release) {
            (Some(runtime), None) => {
                CompiledRuntime::compile(spec, runtime, &mut compiler).map(Box::new).map(Body::Runtime)
            }
            (None, Some(release)) => Some(Body::Release(release::compile(spec, release, &mut compiler))),
            (None, None) => {
                let message = "is missing; give `runtime` (for Components) or `release` (for Flux HelmReleases)";
                compiler.problems.invalid("spec.runtime", message);
                None
            }
            (Some(_), Some(_)) => {
                compiler.problems.invalid("spec.release", "cannot stand beside `runtime`; make it two Templates");
                None
            }
        };
        let Compiler { problems, reads, .. } = compiler;
        let body = if problems.refuses() { None } else { body };
        Self { template, problems, reads, body }
    }

    pub fn name(&self) -> &str {
        self.template.name()
    }

    /// Whether its Components may stand in for those of the Template called `name`.
    pub fn succeeds(&self, name: &str) -> bool {
        self.name() == name || self.template.spec.replaces.iter().any(|replaced| replaced == name)
    }

    pub(crate) fn runtime(&self) -> Option<&CompiledRuntime> {
        if let Some(Body::Runtime(runtime)) = &self.body { Some(runtime) } else { None }
    }

    /// The monitors of a sound `release` Template.
    pub fn release(&self) -> Option<&Monitors> {
        if let Some(Body::Release(monitors)) = &self.body { Some(monitors) } else { None }
    }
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
