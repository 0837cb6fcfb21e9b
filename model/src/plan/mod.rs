//! The one function that decides what a Component means.
//!
//! Each topic has a file, which renders for a Component what the file of the same name in `template` has compiled.
//! A step is a function of the [`Inputs`] and of earlier steps' results. It adds what it finds wrong to the
//! `Problems`, or for a template string to the `Renderer`, and planning goes on so that all are reported at once.

mod blame;
mod borrowed_keys;
mod certificate;
mod child;
mod claim;
mod config;
mod dependencies;
mod deployment;
mod disruption_budget;
mod existing_data;
mod host_path;
mod ingress;
mod inputs;
mod keys;
mod monitors;
mod mounts;
mod names;
pub(crate) mod namespace;
mod pod_checks;
mod pod_template;
mod record;
mod references;
mod scope;
mod service;
mod service_account;
mod storage;
#[cfg(test)]
mod tests;
mod variables;

pub use blame::blame;
pub use certificate::{Certificate, CertificateIssuerRef, CertificateSecretTemplate, CertificateSpec};
pub use child::{Child, ChildRole, Object, Stage};
pub(crate) use dependencies::absent;
use existing_data::ExistingData;
use inputs::Inputs;
use k8s_openapi::api::apps::v1::Deployment;
pub use keys::GeneratedKey;
pub use names::claimants;
pub use references::Reference;

#[allow(deprecated)]
pub use crate::compat::Recipe;
pub use crate::record::{Mount, Record};
use crate::{
    Kind, Observed, Problems, ResolvedComponent,
    api::{Component, Stored},
    field::Renderer,
    syntax,
};

/// All that a Component should have.
#[derive(Clone, Debug)]
pub struct Plan {
    /// In the order of applying: keys before the claims that record them, and all before the pods that need them.
    pub children: Vec<Child>,
    /// How to fill the Secrets among the children that hold generated keys.
    pub keys: Vec<GeneratedKey>,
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

    fn volume(&self, name: &str) -> Option<&storage::Volume> {
        self.volumes.iter().find(|volume| volume.name == name)
    }
}

pub fn plan(component: &Component, observed: &dyn Observed) -> Result<Plan, Problems> {
    plan_after(None, &ResolvedComponent::new(component, observed))
}

/// Plans an edit. What `previous` fixes counts as fixed, even if the controller has not got to it yet.
pub fn plan_after(previous: Option<&Plan>, resolved: &ResolvedComponent<'_>) -> Result<Plan, Problems> {
    let mut problems = check_alone(resolved.component);
    if resolved.component.unreadable().is_some() {
        return Err(problems);
    }
    dependencies::check(resolved, previous, &mut problems);
    match Inputs::of(resolved) {
        Ok(inputs) => plan_children(&inputs, previous, problems),
        Err(problem) => Err([problem].into_iter().chain(problems).collect()),
    }
}

fn plan_children(inputs: &Inputs<'_>, previous: Option<&Plan>, mut problems: Problems) -> Result<Plan, Problems> {
    // What template strings can read.
    let variables = variables::resolve(inputs, &mut problems);
    let (scope, mut unresolved) = scope::build(inputs, &variables, &mut problems);
    let (ports, mut renderer) = service::ports(inputs, scope, &mut unresolved);
    namespace::check(inputs, &mut problems);

    // What the Component asks for.
    let config = config::render(inputs, &mut renderer, &mut problems);
    let config_hash = config.hash();
    let key_env = keys::env(inputs, &mut problems);
    let pod = pod_template::render(inputs, &config_hash, key_env, &mut renderer);
    let volumes = storage::volumes(inputs, pod.spec.as_ref(), &mut renderer, &mut problems);
    let single_writer = volumes.iter().any(storage::Volume::single_node);

    // What the data that exists demands of that.
    let data = ExistingData::of(inputs.resolved);
    record::check(inputs, &variables, &data, previous, &mut problems);
    storage::check_dropped(inputs, &volumes, &data, &mut problems);
    let keys = keys::generated_keys(inputs, &volumes, &data);
    let record = record::build(inputs, &variables, &keys, &data);
    keys::check_against_data(inputs, &keys, &data, &mut problems);
    keys::check_brought(inputs, record.retained, &mut problems);

    let config_children = config::children(inputs, &config, &record, &mut problems);
    let mut references = Vec::new();
    if let Some(pod) = &pod.spec {
        pod_checks::check_rendered(inputs, pod, &ports, &unresolved, &mut problems);
        mounts::check(inputs, pod, &volumes, &unresolved, previous, &mut problems);
        references = references::of(pod, &inputs.id.namespace, &config_children);
    }
    if record.retained {
        borrowed_keys::check(inputs.resolved, &references, &mut problems);
    }

    let mut children = keys::children(inputs, &keys, &record);
    children.extend(config_children);
    for volume in &volumes {
        children.extend(claim::children(inputs, volume, &record, previous, &mut problems));
    }
    children.push(deployment::child(inputs, pod, single_writer, &record));
    children.extend(service_account::child(inputs, &mut renderer));
    children.extend(disruption_budget::child(inputs));
    children.extend(service::child(inputs, &ports, &mut renderer, &mut problems));
    children.extend(ingress::children(inputs, &ports, &mut renderer, &mut problems));
    children.extend(monitors::children(inputs, &mut renderer));

    names::check(inputs.resolved, &children, &keys, &mut problems);
    problems.extend(blame::failures(inputs, renderer.failures, &variables, &unresolved));
    if problems.obstacles().next().is_some() {
        return Err(problems);
    }
    children.sort_by_key(|child| child.stage);
    let category = inputs.resolved.category().filter(|name| !name.is_empty() && syntax::label_value(name).is_ok());
    Ok(Plan {
        children,
        keys,
        config_hash,
        secret_config: inputs.has_secret_config(),
        references,
        reload: inputs.runtime.reload,
        single_writer,
        category: category.map(str::to_owned),
        record,
        notices: problems,
        volumes,
        depends_on: inputs.resolved.depends_on(),
    })
}

/// What a Component's annotations say of its plan. Each is none where it cannot be told.
#[derive(Default)]
pub(crate) struct Outline {
    pub config_hash: Option<String>,
    pub monitors: Option<Vec<String>>,
}

/// Takes only the steps of planning that the [`Outline`] needs.
pub(crate) fn outline(resolved: &ResolvedComponent<'_>) -> Outline {
    let Ok(inputs) = Inputs::of(resolved) else { return Outline::default() };
    let mut problems = Problems::default();
    let variables = variables::resolve(&inputs, &mut problems);
    let (scope, mut unresolved) = scope::build(&inputs, &variables, &mut problems);
    let (_, mut renderer) = service::ports(&inputs, scope, &mut unresolved);
    let config = config::render(&inputs, &mut renderer, &mut problems);
    let is_sound = |renderer: &Renderer| renderer.failures.is_empty() && problems.obstacles().next().is_none();
    if !is_sound(&renderer) {
        return Outline::default();
    }
    let monitors = monitors::children(&inputs, &mut renderer).into_iter().map(|child| child.id.name.into()).collect();
    Outline { config_hash: Some(config.hash()), monitors: is_sound(&renderer).then_some(monitors) }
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
