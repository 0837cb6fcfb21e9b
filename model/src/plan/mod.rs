//! The one function that decides what a Component means.
//!
//! Each topic has a file with both of its halves: what is checked once in a Template, and what is rendered for a
//! Component. Planning goes on after a problem, so that all of them are reported at once.

mod blame;
mod borrowed_keys;
mod child;
mod config;
mod dependencies;
mod deployment;
mod host_path;
mod ingress;
mod keys;
mod mounts;
mod names;
mod record;
mod scope;
mod service;
mod storage;
#[cfg(test)]
mod tests;
mod variables;
mod wiring;

use std::collections::{BTreeMap, BTreeSet};

pub use blame::blame;
pub use child::{Child, Object};
pub(crate) use dependencies::absent;
use k8s_openapi::api::apps::v1::Deployment;
pub use keys::Recipe;
pub use mounts::Mount;
pub use names::claimants;
pub use record::Record;
use serde_json::Value;
pub(crate) use storage::single_node;
pub use wiring::Reference;

use crate::{
    Blueprint, Cause, Id, Kind, Observed, Problem, Problems, Subject,
    api::{Component, Runtime, Stored, Strings, TemplateSpec, WorkloadMonitor},
    field::{Compiler, Renderer},
    labels,
    monitors::{Monitors, Rendered},
    observed::Query,
    syntax, wording,
};

/// All that a Component should have.
#[derive(Clone, Debug)]
pub struct Plan {
    /// In the order of applying: keys before the claims that record them, and all before the pods that need them.
    pub children: Vec<Child>,
    /// How to fill the Secrets among the children that hold generated keys.
    pub keys: Vec<Recipe>,
    pub config_hash: String,
    /// Whether pods carry an HMAC of `config_hash` rather than the hash itself.
    pub secret_config: bool,
    /// The other ConfigMaps and Secrets that its pods refer to.
    pub references: Vec<Reference>,
    /// Whether pods roll when those change.
    pub reload: bool,
    /// Whether a volume allows at most one pod.
    pub single_writer: bool,
    /// The Component's category, or else its Template's, if that can be a label's value.
    pub category: Option<String>,
    pub record: Record,
    pub notices: Problems,
    volumes: Vec<storage::Volume>,
    depends_on: Vec<String>,
}

impl Plan {
    pub fn deployment(&self) -> Option<&Deployment> {
        self.children.iter().find_map(|child| match &child.object {
            Object::Deployment(deployment) => Some(&**deployment),
            _ => None,
        })
    }

    pub fn into_deployment(self) -> Option<Box<Deployment>> {
        self.children.into_iter().find_map(|child| match child.object {
            Object::Deployment(deployment) => Some(deployment),
            _ => None,
        })
    }

    /// Whether old pods end before new ones start.
    pub fn recreates(&self) -> bool {
        let strategy = self.deployment().and_then(|deployment| deployment.spec.as_ref()?.strategy.as_ref());
        strategy.is_some_and(|strategy| strategy.type_.as_deref() == Some("Recreate"))
    }

    pub fn has(&self, kind: Kind) -> bool {
        self.children.iter().any(|child| child.id.kind == kind)
    }

    /// Whether going from `earlier` to this plan replaces the pods.
    pub fn restarts(&self, earlier: &Self) -> bool {
        let [now, before] = [self, earlier].map(|plan| Some(&plan.deployment()?.spec.as_ref()?.template));
        now != before || self.config_hash != earlier.config_hash
    }
}

pub fn plan(component: &Component, observed: &dyn Observed) -> Result<Plan, Problems> {
    plan_after(None, &Subject::new(component, observed))
}

/// Plans an edit. What `previous` fixes counts as fixed, even if the controller has not got to it yet.
pub fn plan_after(previous: Option<&Plan>, subject: &Subject<'_>) -> Result<Plan, Problems> {
    let mut problems = check_alone(subject.component);
    if subject.component.unreadable().is_some() {
        return Err(problems);
    }
    dependencies::check(subject, previous, &mut problems);
    match Planner::new(subject, problems.clone(), |_| true, None) {
        Ok(planner) => Planner { previous, ..planner }.finish(),
        Err(problem) => Err([problem].into_iter().chain(problems).collect()),
    }
}

/// What a Component's annotations say of its plan. Each is none where it cannot be told.
#[derive(Default)]
pub(crate) struct Outline {
    pub config_hash: Option<String>,
    pub monitors: Option<Vec<String>>,
}

pub(crate) fn outline(subject: &Subject<'_>) -> Outline {
    let Ok(mut planner) = Planner::new(subject, Problems::default(), |_| true, None) else { return Outline::default() };
    planner.ports();
    let config_hash = planner.config().hash();
    let config_hash = planner.sound().then_some(config_hash);
    let monitors = planner.monitors().into_keys().collect();
    Outline { config_hash, monitors: planner.sound().then_some(monitors) }
}

/// The compiled parts of a Template with a `runtime`.
#[derive(Debug)]
pub(crate) struct Workload {
    variables: variables::Variables,
    config: Option<config::Template>,
    storage: Vec<storage::Template>,
    service: service::Template,
    pods: deployment::Template,
    ingress: ingress::Template,
    pub(crate) monitors: Monitors,
}

impl Workload {
    pub(crate) fn compile(spec: &TemplateSpec, runtime: &Runtime, compiler: &mut Compiler) -> Option<Self> {
        compiler.shape = scope::shape(spec);
        // The Service comes first because it offers `.Port` to the rest.
        let service = service::Template::compile(runtime, compiler);
        let config = spec.config.as_ref().map(|config| config::Template::compile(config, compiler));
        let hides = |name: &&String| config.as_ref().is_some_and(|config| config.hides(name));
        let hidden = spec.variables.keys().filter(hides).cloned().collect();
        let variables = variables::Variables::compile(&spec.variables, &hidden, &mut compiler.problems);
        keys::check(spec, &mut compiler.problems);
        let storage = storage::Template::compile(spec, compiler);
        let pods = deployment::Template::compile(spec, runtime, compiler);
        let ingress = ingress::Template::compile(runtime, compiler);
        let monitors = Monitors::compile(&spec.monitors, true, compiler);
        Some(Self { variables, config, storage, service, pods: pods?, ingress, monitors })
    }
}

struct Planner<'a> {
    subject: &'a Subject<'a>,
    blueprint: &'a Blueprint,
    runtime: &'a Runtime,
    workload: &'a Workload,
    previous: Option<&'a Plan>,
    variables: BTreeMap<String, Value>,
    /// The values that were given and refused.
    refused: BTreeMap<String, Value>,
    /// Inputs, such as `.Variables.workers`, that already have a problem. What fails for their sake is no news.
    spoilt: BTreeSet<String>,
    renderer: Renderer,
    problems: Problems,
    children: Vec<Child>,
}

impl<'a> Planner<'a> {
    /// `wire` picks the variables of type `component` that are looked up.
    fn new(
        subject: &'a Subject<'a>,
        problems: Problems,
        wire: impl Fn(&str) -> bool,
        followed: Option<&mut usize>,
    ) -> Result<Self, Problem> {
        let (blueprint, runtime, workload) = usable(subject)?;
        let mut planner = Self {
            subject,
            blueprint,
            runtime,
            workload,
            previous: None,
            variables: BTreeMap::new(),
            refused: BTreeMap::new(),
            spoilt: BTreeSet::new(),
            renderer: Renderer::new(crate::language::Scope::new(Value::Object(serde_json::Map::new()))),
            problems,
            children: Vec::new(),
        };
        planner.resolve_variables();
        planner.enter_scope(&wire, followed);
        Ok(planner)
    }

    fn finish(mut self) -> Result<Plan, Problems> {
        self.check_namespace();
        let ports = self.ports();
        let config = self.config();
        let mut volumes = self.volumes();
        let (record, past) = self.record(&volumes);
        let (keys, key_env) = self.keys(&record, &past);
        self.add_config(&config, &record);
        let config_hash = config.hash();
        let references = self.add_pods(&config_hash, key_env, &mut volumes, &ports, &record);
        self.add_storage(&volumes, &record);
        if record.retained {
            borrowed_keys::check(self.subject, &references, &mut self.problems);
        }
        self.add_service(&ports);
        self.add_ingress(ports.main);
        for (name, Rendered { labels, spec }) in self.monitors() {
            let monitor = Object::WorkloadMonitor(Box::new(WorkloadMonitor::new(&name, spec)));
            self.add(&name, monitor).label(labels);
        }
        self.check_names(&keys);
        self.report_failures();
        if self.problems.obstacles().next().is_some() {
            return Err(self.problems);
        }
        // Config goes right before the pods, so that a refused claim or Service leaves them a matching pair.
        let config = ["env", "config"].map(|suffix| self.child_name(suffix));
        self.children.sort_by_key(|Child { id, .. }| {
            let is_config = id.kind <= Kind::ConfigMap && config.iter().any(|name| **name == *id.name);
            if is_config { (Kind::Service, true) } else { (id.kind, false) }
        });
        let category = self.subject.category().filter(|name| !name.is_empty() && syntax::label_value(name).is_ok());
        Ok(Plan {
            category: category.map(str::to_owned),
            keys,
            config_hash,
            secret_config: self.spec().config.as_ref().is_some_and(|config| config.secret),
            references,
            reload: self.runtime.reload,
            single_writer: volumes.iter().any(storage::Volume::single_node),
            record,
            children: self.children,
            notices: self.problems,
            volumes,
            depends_on: self.subject.depends_on(),
        })
    }

    fn spec(&self) -> &'a TemplateSpec {
        &self.blueprint.template.spec
    }

    fn component(&self) -> &'a Component {
        self.subject.component
    }

    /// `Template "web"`.
    fn template(&self) -> Id {
        Kind::Template.named(self.blueprint.name())
    }

    /// The name of a child: `<name>-<suffix>`.
    fn child_name(&self, suffix: &str) -> String {
        format!("{}-{suffix}", self.subject.id.name)
    }

    fn add(&mut self, name: &str, object: Object) -> &mut Child {
        let id = object.kind().id(&self.subject.id.namespace, name);
        self.children.push_mut(Child::new(id, object, &self.subject.id))
    }

    /// Selects the Component's pods.
    fn selector(&self) -> Strings {
        [(labels::COMPONENT.to_owned(), self.subject.id.name.to_string())].into()
    }

    fn monitors(&mut self) -> BTreeMap<String, Rendered> {
        let own_pods = self.selector();
        self.workload.monitors.render(&own_pods, self.subject.version().ok().flatten(), &mut self.renderer)
    }

    /// Whether all that was rendered so far can be relied on.
    fn sound(&self) -> bool {
        self.renderer.failures.is_empty() && self.problems.obstacles().next().is_none()
    }

    fn check_namespace(&mut self) {
        let (template, namespace) = (self.template(), &*self.subject.id.namespace);
        let refusal = match &self.spec().namespace_selector {
            None if namespace == self.subject.observed.install().namespace => {
                format!("{template} may not be used in Stackgate's own namespace; choose another")
            }
            None => return,
            Some(selector) => {
                let stack = self.subject.stack.as_deref();
                let Some(labels) = crate::decide::namespace::labels(namespace, stack, self.subject.observed) else {
                    let message = format!("{template} needs a namespace with {selector}; {namespace:?} is not known");
                    return self.problems.notice("metadata.namespace", message);
                };
                if selector.matches(|key| labels.get(key).map(String::as_str)) {
                    return;
                }
                format!(
                    "{template} may not be used in namespace {namespace:?}: its namespaceSelector asks for {selector}; \
                     use such a namespace, or another Template"
                )
            }
        };
        self.problems.add(Cause::Forbidden, "spec.template", refusal);
    }
}

fn usable<'a>(subject: &'a Subject<'_>) -> Result<(&'a Blueprint, &'a Runtime, &'a Workload), Problem> {
    let template = Kind::Template.named(&subject.component.spec.template);
    let problem = |cause, message| Problem::new(cause, "spec.template", message);
    let Some(blueprint) = &subject.template else {
        let known = subject.observed.find(&Query::All(Kind::Template));
        let fix = wording::nearest(&template.name, known.iter().map(|id| &*id.name))
            .map_or_else(|| "nothing runs until it is applied".to_owned(), |name| format!("did you mean {name:?}?"));
        return Err(problem(Cause::TemplateNotFound, format!("{template} does not exist yet; {fix}")));
    };
    if let Some(why) = subject.stack.as_ref().and_then(|stack| stack.unreadable()) {
        return Err(Problem::new(Cause::Waiting, "metadata.namespace", format!("its Stack cannot be read: {why}")));
    }
    match (&blueprint.template.spec.runtime, blueprint.workload(), blueprint.problems.refusals().next()) {
        (Some(runtime), Some(workload), _) => Ok((blueprint, runtime, workload)),
        (.., Some(fault)) => Err(problem(Cause::Invalid, format!("{template} must be mended first: {fault}"))),
        _ => Err(problem(Cause::Invalid, format!("{template} is for HelmReleases; name one that has a `runtime`"))),
    }
}

/// What is wrong with a Component whatever its Template, its Stack and the other Components are.
pub(crate) fn check_alone(component: &Component) -> Problems {
    if let Some(problem) = component.unreadable() {
        return problem.clone().into();
    }
    let mut problems = Problems::default();
    let spec = &component.spec;
    problems.check("metadata.name", syntax::service_name(component.name()));
    problems.check("spec.template", syntax::subdomain(&spec.template).and(syntax::label_value(&spec.template)));
    problems.check("spec.category", syntax::label_value(spec.category.as_deref().unwrap_or_default()));
    if let Some(replicas) = spec.replicas.filter(|replicas| *replicas < 0) {
        problems.invalid("spec.replicas", format!("is {replicas}; use 0 or more"));
    }
    config::check_size(component, &mut problems);
    keys::check_references(component, &mut problems);
    storage::check_sizes(component, &mut problems);
    dependencies::check_names(component, &mut problems);
    ingress::check(component, &mut problems);
    problems
}
