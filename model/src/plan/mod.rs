//! The one function that decides what a Component means.
//!
//! Each topic has a file, which renders for a Component what the file of the same name in `template` has compiled.
//! A step is a function of the [`Inputs`] and of earlier steps' results. It adds what it finds wrong to the
//! `Problems`, or for a template string to the `Renderer`, and planning goes on so that all are reported at once.

mod adopted;
mod blame;
mod borrowed_keys;
mod certificate;
mod child;
mod claim;
mod claim_names;
mod config;
mod daemon_set;
mod dependencies;
mod deployment;
mod disruption_budget;
mod existing_data;
mod hooks;
mod host_path;
mod ingress;
mod inherit;
mod inputs;
mod job;
mod keys;
mod live_values;
mod monitors;
mod mounts;
mod names;
pub(crate) mod namespace;
mod outputs;
mod pod_checks;
mod pod_template;
mod record;
pub(crate) mod references;
mod resources;
mod scope;
mod service;
mod service_account;
mod stateful_set;
mod storage;
#[cfg(test)]
mod tests;
mod variables;
mod workload;

use std::{collections::BTreeSet, time::Duration};

pub(crate) use blame::blame_inputs;
pub use blame::{blame, blame_resource};
pub use certificate::{Certificate, CertificateIssuerRef, CertificateSecretTemplate, CertificateSpec};
pub use child::{Child, ChildRole, Object, Stage};
pub(crate) use dependencies::absent;
use existing_data::ExistingData;
use inputs::Inputs;
use k8s_openapi::api::{apps::v1::Deployment, core::v1::PodTemplateSpec};
pub use keys::GeneratedKey;
use live_values::{AwaitedByPods, LiveValues};
pub use names::claimants;
pub use references::Reference;
pub(crate) use resources::{Hold, PlannedResource};

#[allow(deprecated)]
pub use crate::compat::Recipe;
pub use crate::record::{Mount, Record};
use crate::{
    Id, Kind, Observed, Problems, ResolvedComponent,
    api::{Component, Stored, Strings},
    field::Renderer,
    labels, syntax,
};

/// All that a Component should have.
#[derive(Clone, Debug)]
pub struct Plan {
    /// The children in the order of applying: keys before the claims that record them, and both before the pods.
    pub children: Vec<Child>,
    /// How to fill the Secrets among the children that hold generated keys.
    pub keys: Vec<GeneratedKey>,
    pub config_hash: String,
    /// Whether pods carry an HMAC of `config_hash` rather than the hash itself.
    pub secret_config: bool,
    /// The other ConfigMaps and Secrets that its pods refer to.
    pub references: Vec<Reference>,
    /// Whether the pods roll when one of `references` changes.
    pub reload: bool,
    /// Whether a volume allows at most one pod.
    pub single_writer: bool,
    /// The Component's category, or else its Template's, if that can be a label's value.
    pub category: Option<String>,
    pub record: Record,
    pub notices: Problems,
    volumes: Vec<storage::Volume>,
    depends_on: Vec<String>,
    /// How long a rollout may make no progress before the Component is stalled.
    pub(crate) progress_deadline: Duration,
    /// One for each child of the Template's `resources`.
    pub(crate) resources: Vec<PlannedResource>,
    /// The resources that must be ready before the workload is first created.
    pub(crate) workload_after: BTreeSet<String>,
    pub(crate) awaited_by_pods: Option<AwaitedByPods>,
    pub(crate) outputs: Strings,
}

impl Plan {
    /// The child that runs the pods.
    pub fn workload(&self) -> Option<&Child> {
        self.children.iter().find(|child| child.role == ChildRole::Workload)
    }

    pub(crate) fn resource(&self, id: &Id) -> Option<&PlannedResource> {
        self.resources.iter().find(|resource| resource.id == *id)
    }

    /// Whether the object of a resource is a ConfigMap or Secret that the pods refer to.
    pub(crate) fn is_read_by_pods(&self, resource: &Id) -> bool {
        self.references
            .iter()
            .any(|read| read.id.name == resource.name && Some(read.id.kind) == resource.kind.built_in())
    }

    /// Returns a hash of the whole plan, if the Template has outputs or reads live values. Those can
    /// change without any edit.
    pub fn live_hash(&self, resolved: &ResolvedComponent<'_>) -> Option<String> {
        let compiled = resolved.template.as_ref()?;
        let mut steps = compiled.reads.iter().chain(&compiled.item_reads).flat_map(|(_, input)| input);
        if self.outputs.is_empty() && !steps.any(|step| step == "Resources" || step == "Outputs") {
            return None;
        }
        let objects: Vec<&Object> = self.children.iter().map(|child| &child.object).collect();
        Some(job::hash(&(objects, &self.outputs)))
    }

    pub(crate) fn hooks(&self) -> impl Iterator<Item = &Child> {
        self.children.iter().filter(|child| matches!(child.role, ChildRole::Hook(_)))
    }

    pub(crate) fn pod_template(&self) -> Option<&PodTemplateSpec> {
        self.workload()?.object.workload()?.pod_template()
    }

    /// A hash of the pod and its config.
    pub(crate) fn pod_hash(&self) -> String {
        job::hash(&(self.pod_template(), &self.config_hash))
    }

    /// Whether going from `earlier` to this plan runs its Job, or one of its hooks.
    pub(crate) fn runs_a_job_after(&self, earlier: &Self) -> bool {
        let was_planned =
            |job: &Child, run| earlier.children.iter().any(|c| c.id == job.id && c.annotation(labels::RUN) == run);
        self.children.iter().any(|job| job.id.kind == Kind::Job && !was_planned(job, job.annotation(labels::RUN)))
    }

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
        let [now, before] = [self, earlier].map(|plan| Some((plan.workload()?.id.kind, plan.pod_template()?)));
        now != before || self.config_hash != earlier.config_hash
    }

    fn volume(&self, name: &str) -> Option<&storage::Volume> {
        self.volumes.iter().find(|volume| volume.name == name)
    }
}

pub fn plan(component: &Component, observed: &dyn Observed) -> Result<Plan, Problems> {
    plan_after(None, &ResolvedComponent::new(component, observed))
}

/// Plans a Component after an edit. The immutable values and volumes of `previous` are binding, even if the controller
/// has not applied that plan yet.
pub fn plan_after(previous: Option<&Plan>, resolved: &ResolvedComponent<'_>) -> Result<Plan, Problems> {
    let mut problems = check_alone(resolved.component);
    if resolved.component.unreadable().is_some() {
        return Err(problems);
    }
    dependencies::check(resolved, previous, &mut problems);
    match Inputs::of(resolved) {
        Ok(inputs) => plan_children(&inputs, previous, problems).map(|plan| ignore_scaling_in_hooks(&inputs, plan)),
        Err(problem) => Err([problem].into_iter().chain(problems).collect()),
    }
}

fn plan_children(inputs: &Inputs<'_>, previous: Option<&Plan>, mut problems: Problems) -> Result<Plan, Problems> {
    // First, build the scope that template strings read.
    let variables = variables::resolve(inputs, &mut problems);
    let (scope, mut unresolved) = scope::build(inputs, &variables, &mut problems);
    let (ports, mut renderer) = service::ports(inputs, scope, &mut unresolved);
    namespace::check(inputs, &mut problems);

    let instances = resources::select(inputs, &mut renderer);
    let live = LiveValues::of(inputs, &instances);
    let outputs = outputs::render(inputs, &live, &mut renderer);
    let mut awaited_by_pods = live.offer_to_pods(inputs, &mut renderer);

    // Then render what the Component asks for.
    let inherited = inherit::of(inputs, &mut problems);
    let config = config::render(inputs, inherited.config, &mut renderer, &mut problems);
    let config_hash = config.hash();
    let key_env = keys::env(inputs, inherited.key_env, &mut problems);
    let pod = pod_template::render(inputs, &config, &config_hash, key_env, &mut renderer);
    let volumes = storage::volumes(inputs, pod.spec.as_ref(), &mut renderer, &mut problems);
    let single_writer = volumes.iter().any(storage::Volume::single_writer);

    // Then check that against the data that already exists.
    let data = ExistingData::of(inputs.resolved);
    record::check(inputs, &variables, &data, previous, &mut problems);
    storage::check_dropped(inputs, &volumes, &data, &mut problems);
    let keys = keys::generated_keys(inputs, &volumes, &data);
    let record = record::build(inputs, &variables, &keys, &data);
    keys::check_against_data(inputs, &keys, &data, &mut problems);
    keys::check_brought(inputs, &mut problems);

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
    for volume in &volumes {
        for claim in claim_names::all(inputs, volume, &mut problems) {
            children.extend(claim::children(inputs, &claim, volume, &record, previous, &mut problems));
        }
    }
    children.extend(pod_runners(inputs, pod, &config_hash, &config_children, &volumes, &mut renderer, &mut problems));
    if !record.immutable.is_empty()
        && let Some(workload) = children.iter_mut().find(|child| child.role == ChildRole::Workload)
    {
        workload.record(&record, false);
    }
    children.extend(config_children);
    children.extend(service_account::child(inputs, &mut renderer));
    children.extend(disruption_budget::child(inputs));
    children.extend(service::child(inputs, &ports, &mut renderer, &mut problems));
    children.extend(service::peers(inputs, &ports));
    children.extend(ingress::children(inputs, &ports, &mut renderer, &mut problems));
    children.extend(monitors::children(inputs, &mut renderer));
    if let Some(awaited) = &mut awaited_by_pods {
        awaited.excuse_placeholders(&live, &mut renderer);
    }
    let (objects, resources) = resources::render(inputs, &instances, &live, &record, &mut renderer);
    children.extend(objects);
    hooks::isolate_from_resources(inputs, &mut children, &resources);
    adopted::keep(inputs, &mut children, &mut problems);
    adopted::check_claim_names(inputs, &volumes, &mut problems);
    adopted::check_keys(inputs, &children, &keys, &mut problems);
    resources::check(inputs, &instances, &children, &mut problems);

    names::check(inputs.resolved, &children, &keys, &mut problems);
    problems.extend(blame::failures(inputs, renderer.failures, &variables, &unresolved));
    if problems.obstacles().next().is_some() {
        return Err(problems);
    }
    children.sort_by_key(|child| child.stage);
    let category = inputs.resolved.category().filter(|name| !name.is_empty() && syntax::label_value(name).is_ok());
    let deadline = inputs.runtime.progress_deadline_seconds.unwrap_or(600);
    let mut plan = Plan {
        children,
        keys,
        config_hash,
        secret_config: config.is_secret(),
        references,
        // A Job or CronJob needs no reload, since each run reads its ConfigMaps and Secrets afresh.
        reload: inputs.runtime.reload && !Kind::from(inputs.runtime.kind).runs_to_completion(),
        single_writer,
        category: category.map(str::to_owned),
        record,
        notices: problems,
        resources,
        workload_after: inputs.compiled.workload_after.clone(),
        awaited_by_pods,
        outputs,
        volumes,
        depends_on: inputs.resolved.depends_on(),
        progress_deadline: Duration::from_secs(deadline.unsigned_abs().into()),
    };
    workload::check_change_of_kind(inputs, &mut plan);
    Ok(plan)
}

/// The Jobs of the hooks, their copies of the config, and the workload.
fn pod_runners(
    inputs: &Inputs<'_>,
    pod: PodTemplateSpec,
    config_hash: &str,
    config: &[Child],
    volumes: &[storage::Volume],
    renderer: &mut Renderer,
    problems: &mut Problems,
) -> Vec<Child> {
    let has_jobs = Kind::from(inputs.runtime.kind).runs_to_completion() || !inputs.template.hooks.is_empty();
    let pod_hash = if has_jobs { job::hash(&(&pod, config_hash)) } else { String::new() };
    let mut children = hooks::children(inputs, (&pod, &pod_hash), config, volumes, renderer, problems);
    children.extend(workload::child(inputs, (pod, &pod_hash), volumes, renderer, problems));
    children
}

/// Gives the hooks the hashes that they would have with one replica. So scaling never runs a hook, even where
/// `.Replicas` changes the pod.
fn ignore_scaling_in_hooks(inputs: &Inputs<'_>, mut plan: Plan) -> Plan {
    let mut reads = inputs.compiled_template.reads.iter();
    if plan.hooks().next().is_none() || !reads.any(|(_, read)| read.first().is_none_or(|root| root == "Replicas")) {
        return plan;
    }
    let mut single = inputs.component.clone();
    single.spec.replicas = Some(1);
    let resolved = ResolvedComponent::new(&single, inputs.observed).with_template(inputs.compiled_template.clone());
    let Ok(Ok(unscaled)) = Inputs::of(&resolved).map(|inputs| plan_children(&inputs, None, Problems::default())) else {
        return plan;
    };
    for hook in unscaled.hooks() {
        let hashes = [labels::RUN, labels::ATTEMPT]
            .map(|key| (key.to_owned(), hook.annotation(key).unwrap_or_default().to_owned()));
        if let Some(planned) = plan.children.iter_mut().find(|child| child.id == hook.id) {
            planned.annotate(hashes);
        }
    }
    plan
}

/// The parts of a plan that go into a Component's annotations. Each is `None` if it cannot be determined.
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
    let has_live_values = live_values::offer_to_config(&inputs, &mut renderer);
    let inherited = inherit::of(&inputs, &mut problems);
    let config = config::render(&inputs, inherited.config, &mut renderer, &mut problems);
    let is_sound = |renderer: &Renderer| renderer.failures.is_empty() && problems.obstacles().next().is_none();
    if !is_sound(&renderer) {
        return Outline::default();
    }
    let monitors = monitors::children(&inputs, &mut renderer).into_iter().map(|child| child.id.name.into()).collect();
    Outline { config_hash: has_live_values.then(|| config.hash()), monitors: is_sound(&renderer).then_some(monitors) }
}

/// Checks a Component without looking at its Template, its Stack or other Components.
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
