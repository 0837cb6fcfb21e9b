//! A Template for Components: its `runtime`, its `resources` and all that goes with them, checked and compiled once.

use std::collections::BTreeSet;

use super::{
    config, disruption_budget, hooks, ingress, keys, order::Order, outputs, pod_template, resources, schedule, scope,
    service, service_account, storage, variables, workload,
};
use crate::{Problems, api::TemplateSpec, field::Compiler, monitors::Monitors, schemas::Schemas};

#[derive(Debug)]
pub(crate) struct CompiledRuntime {
    pub variables: variables::Rules,
    pub config: Option<config::Template>,
    pub storage: Vec<storage::Template>,
    pub service: service::Template,
    pub service_account: service_account::Template,
    /// None if the Template has no `runtime`.
    pub pod: Option<pod_template::Template>,
    pub ingress: ingress::Template,
    pub schedule: schedule::Template,
    pub hooks: Vec<hooks::Template>,
    pub monitors: Monitors,
    pub resources: Vec<resources::Resource>,
    pub outputs: Vec<outputs::Output>,
    /// The resources that are applied before the workload, directly or transitively through `after`.
    pub workload_after: BTreeSet<String>,
}

impl CompiledRuntime {
    /// Returns none if the pod does not compile. Every problem goes to the compiler.
    pub(super) fn compile(spec: &TemplateSpec, schemas: &Schemas, compiler: &mut Compiler) -> Option<Self> {
        let runtime = spec.runtime_or_empty();
        let order = Order::of(spec, &mut compiler.problems);
        let declared = resources::declare(spec, schemas, &mut compiler.problems);
        compiler.shape = scope::shape(spec);
        if !spec.resources.is_empty() {
            compiler.offer("Resources", Some(resources::shape(&declared)));
        }
        // The Service comes first because it offers `.Port` to the rest.
        let service = service::Template::compile(runtime, compiler);
        let config = spec.config.as_ref().map(|config| config::Template::compile(config, compiler));
        let secrets = config.as_ref().map(config::Template::secret_inputs).unwrap_or_default();
        let variables = variables::Rules::compile(&spec.variables, secrets, &mut compiler.problems);
        keys::check(spec, &mut compiler.problems);
        let storage = storage::Template::compile(spec, compiler);
        workload::check(spec, runtime, &mut compiler.problems);
        disruption_budget::check(runtime, &mut compiler.problems);
        let service_account = service_account::Template::compile(runtime, compiler);
        let mut pod = None;
        if spec.runtime.is_some() {
            pod = pod_template::Template::compile(spec, runtime, schemas, compiler);
        } else {
            check_without_pods(spec, &mut compiler.problems);
        }
        let ingress = ingress::Template::compile(runtime, compiler);
        let schedule = schedule::Template::compile(runtime, compiler);
        let hooks = hooks::Template::compile_all(spec, compiler);
        let monitors = Monitors::compile(&spec.monitors, spec.runtime.is_some(), compiler);
        let resources = resources::compile_all(spec, &declared, &order, compiler);
        let outputs = outputs::compile_all(spec, config.as_ref(), &resources, compiler);
        order.check_reads(spec, &compiler.reads, &mut compiler.problems);
        if spec.runtime.is_some() && pod.is_none() {
            return None;
        }
        Some(Self {
            variables,
            config,
            storage,
            service,
            service_account,
            pod,
            resources,
            outputs,
            workload_after: order.before(crate::inventory::WORKLOAD),
            ingress,
            schedule,
            hooks,
            monitors,
        })
    }
}

fn check_without_pods(spec: &TemplateSpec, problems: &mut Problems) {
    for (field, is_set) in [("spec.hooks", !spec.hooks.is_empty()), ("spec.storage", !spec.storage.is_empty())] {
        if is_set {
            problems.invalid(field, "is for pods, and this Template has no `runtime`; add one, or remove this");
        }
    }
}
