//! A Template's `runtime` and all that goes with it, checked and compiled once.

use super::{
    config, disruption_budget, hooks, ingress, keys, pod_template, schedule, scope, service, service_account, storage,
    variables, workload,
};
use crate::{
    api::{Runtime, TemplateSpec},
    field::Compiler,
    monitors::Monitors,
};

#[derive(Debug)]
pub(crate) struct CompiledRuntime {
    pub variables: variables::Rules,
    pub config: Option<config::Template>,
    pub storage: Vec<storage::Template>,
    pub service: service::Template,
    pub service_account: service_account::Template,
    pub pod: pod_template::Template,
    pub ingress: ingress::Template,
    pub schedule: schedule::Template,
    pub hooks: Vec<hooks::Template>,
    pub monitors: Monitors,
}

impl CompiledRuntime {
    /// Returns none if the pod does not compile. Every problem goes to the compiler.
    pub(super) fn compile(spec: &TemplateSpec, runtime: &Runtime, compiler: &mut Compiler) -> Option<Self> {
        compiler.shape = scope::shape(spec);
        // The Service comes first because it offers `.Port` to the rest.
        let service = service::Template::compile(runtime, compiler);
        let config = spec.config.as_ref().map(|config| config::Template::compile(config, compiler));
        let is_secret = |name: &str| config.as_ref().is_some_and(|config| config.hides(name));
        let variables = variables::Rules::compile(&spec.variables, is_secret, &mut compiler.problems);
        keys::check(spec, &mut compiler.problems);
        let storage = storage::Template::compile(spec, compiler);
        workload::check(spec, runtime, &mut compiler.problems);
        disruption_budget::check(runtime, &mut compiler.problems);
        let service_account = service_account::Template::compile(runtime, compiler);
        let pod = pod_template::Template::compile(spec, runtime, compiler);
        let ingress = ingress::Template::compile(runtime, compiler);
        let schedule = schedule::Template::compile(runtime, compiler);
        let hooks = hooks::Template::compile_all(spec, compiler);
        let monitors = Monitors::compile(&spec.monitors, true, compiler);
        Some(Self {
            variables,
            config,
            storage,
            service,
            service_account,
            pod: pod?,
            ingress,
            schedule,
            hooks,
            monitors,
        })
    }
}
