//! Checking a Template without a Component: all that holds whatever a Component's values are.

use k8s_openapi::api::core::v1::{
    ConfigMapEnvSource, ConfigMapVolumeSource, EnvFromSource, EnvVar, EnvVarSource, PodSpec, SecretKeySelector,
    ServicePort, Volume, VolumeMount,
};
use serde_json::{Map, Value, json};

use super::{
    ClusterKind, ClusterObject, Policy, Severity, blame, disruption,
    finding::Findings,
    images,
    namespace::Namespace,
    pod::Pod,
    policy::{Fault, check_allowed, was_there},
    schedule,
};
use crate::{
    Cause, CompiledTemplate, Kind, Problem, Problems,
    api::TemplateSpec,
    field::Renderer,
    language::{Budget, Scope},
    template::{CompiledRuntime, config::env_name, pod_template::CONFIG},
};

/// These stand for the names of a Component's children.
const ENV: &str = "<name>-env";
const FILES: &str = "<name>-config";
const KEY: &str = "<name>-key";

pub(crate) fn check_template(new: &CompiledTemplate, old: Option<&CompiledTemplate>) -> Problems {
    let mut problems = Problems::default();
    check_allowed(&new.template, &mut problems);
    let policy = Policy::of(&new.template);
    let earlier = old.map(faults_of).unwrap_or_default();
    for fault in faults_of(new) {
        let is_new = !was_there(&earlier, &fault);
        // The Template's author was warned of this fault by an earlier apply, so the warning is not repeated.
        if !is_new && matches!(fault.code.severity(), Severity::Slip | Severity::Warning) {
            continue;
        }
        problems.extend(policy.apply(fault.code, Problem::new(Cause::Invalid, fault.field, fault.message), is_new));
    }
    problems
}

/// Checks the part of the pod that no Component can change, and keeps the findings that rest on that part alone.
pub(super) fn faults_of(compiled: &CompiledTemplate) -> Vec<Fault> {
    let spec = &compiled.template.spec;
    let (Some(runtime), Some(declared)) = (compiled.runtime(), &spec.runtime) else { return Vec::new() };
    let (scope, service_ports) = constant_ports(runtime);
    let is_constant = |inputs: &[Vec<String>]| blame::through_ports(compiled, inputs.to_vec()).is_empty();
    let Some(mut shared) = runtime.pod.as_ref().and_then(|pod| pod.spec.render_part(&scope, is_constant)) else {
        return Vec::new();
    };
    name_images(&declared.pod, &mut shared);
    wire(spec, &mut shared);

    let namespace = Namespace::with_only(config_objects(spec));
    let defaults = runtime.config.iter().flat_map(|config| config.defaults.iter().chain(&config.files));
    let mut renderer = Renderer { scope: scope.clone(), budget: Budget::default(), failures: Vec::new() };
    let rendered: Vec<_> =
        defaults.filter_map(|(name, field)| Some((name.as_str(), renderer.verbatim(field)?))).collect();
    let mut config: Vec<(&str, &str)> = rendered.iter().map(|(name, text)| (*name, text.as_str())).collect();
    // Config that cannot be rendered without a Component is checked as its source, which has the fixed text.
    let sources = spec.config.iter().flat_map(|config| config.defaults.iter().chain(&config.files));
    config.extend(sources.map(|(name, source)| (name.as_str(), source.as_str())));

    let workload = Pod {
        spec: &shared,
        annotations: &declared.annotations,
        kind: declared.kind.into(),
        hook: None,
        service_ports: &service_ports,
        config: &config,
        progress_deadline_seconds: declared.progress_deadline_seconds.unwrap_or(600).into(),
    };
    let mut findings = Findings::default();
    super::check_pod(&workload, &namespace, &mut findings);
    images::check_template(spec, &mut findings);
    disruption::check_template(declared, &mut findings);
    schedule::check(declared.schedule.as_deref().unwrap_or_default(), &mut findings);
    let of_workload = findings.0.clone();
    let mut faults = constant_faults(compiled, &workload, findings);

    for (index, hook) in runtime.hooks.iter().enumerate() {
        let own = hook.container.render_part(&scope, is_constant).and_then(|mut pod| pod.containers.pop());
        let mut spec = shared.clone();
        spec.containers.truncate(1);
        let Some((first, own)) = spec.containers.first_mut().zip(own) else { continue };
        if hook.declared.container.as_ref().is_some_and(|declared| declared.image.is_some()) {
            first.image = own.image;
        }
        first.command = own.command.or(first.command.take());
        first.args = own.args.or(first.args.take());
        first.resources = own.resources.or(first.resources.take());
        first.env.get_or_insert_default().extend(own.env.into_iter().flatten());
        let pod = Pod { spec: &spec, kind: Kind::Job, hook: Some(index), service_ports: &[], ..workload };
        let mut findings = Findings::default();
        super::check_pod(&pod, &namespace, &mut findings);
        findings.0.retain(|finding| {
            let is_known =
                of_workload.iter().any(|known| known.code == finding.code && known.message == finding.message);
            blame::hook_field(&finding.at).is_some() && !is_known
        });
        faults.extend(constant_faults(compiled, &pod, findings));
    }
    faults
}

fn constant_faults(compiled: &CompiledTemplate, pod: &Pod<'_>, findings: Findings) -> Vec<Fault> {
    let mut faults = Vec::new();
    for finding in findings.0 {
        if blame::inputs(compiled, pod, &finding).is_empty() {
            let field = blame::field(compiled, pod, &finding.at);
            faults.push(Fault { code: finding.code, field, message: finding.message, inputs: Some(Vec::new()) });
        }
    }
    faults
}

/// A scope with only `.Port` and `.TargetPort`, and the Service's ports as far as they can be rendered with that.
fn constant_ports(runtime: &CompiledRuntime) -> (Scope, Vec<ServicePort>) {
    let mut renderer = Renderer::new(Scope::new(json!({})));
    let mut ports = Vec::new();
    if let Some(number) = renderer.optional(runtime.service.main.number.as_ref()) {
        renderer.scope = renderer.scope.with("Port", &number.into());
        let main = runtime.service.main.render(number, &mut renderer);
        renderer.scope = renderer.scope.with("TargetPort", &json!(main.target_port));
        ports.push(main);
        for extra in &runtime.service.extra {
            let number = renderer.optional(extra.number.as_ref());
            ports.extend(number.map(|number| extra.render(number, &mut renderer)));
        }
    }
    (renderer.scope, ports)
}

/// Sets the image of each container whose tag is a template to the repository alone, which is enough to tell what
/// program it runs.
fn name_images(written: &Value, pod: &mut PodSpec) {
    let lists = [("containers", &mut pod.containers), ("initContainers", pod.init_containers.get_or_insert_default())];
    for (list, containers) in lists {
        for (index, container) in containers.iter_mut().enumerate().filter(|(_, container)| container.image.is_none()) {
            let fixed = written[list][index]["image"].as_str().and_then(|image| image.split_once(":{{"));
            container.image = fixed.map(|(repository, _)| repository.to_owned()).filter(|name| !name.contains("{{"));
        }
    }
}

/// Adds to the pod what planning will: the keys, the config and the storage.
fn wire(spec: &TemplateSpec, pod: &mut PodSpec) {
    pod.enable_service_links.get_or_insert(false);
    let inherits = spec.runtime.as_ref().is_some_and(|runtime| runtime.inherit.is_some());
    let volumes = pod.volumes.get_or_insert_default();
    if spec.config.is_some() || inherits {
        let config_map = Some(ConfigMapVolumeSource { name: FILES.to_owned(), ..ConfigMapVolumeSource::default() });
        volumes.push(Volume { name: CONFIG.to_owned(), config_map, ..Volume::default() });
    }
    volumes.extend(spec.storage.iter().map(|volume| Volume { name: volume.name.clone(), ..Volume::default() }));

    let Some(first) = pod.containers.first_mut() else { return };
    let key_variable = |name: &String| {
        let key = SecretKeySelector { name: KEY.to_owned(), key: "key".to_owned(), optional: None };
        let value_from = Some(EnvVarSource { secret_key_ref: Some(key), ..EnvVarSource::default() });
        EnvVar { name: name.clone(), value: None, value_from }
    };
    first
        .env
        .get_or_insert_default()
        .splice(0..0, spec.keys.iter().filter_map(|key| key.env.as_ref()).map(key_variable));
    if inherits || spec.config.as_ref().is_some_and(|config| config.env) {
        let config_map_ref = Some(ConfigMapEnvSource { name: ENV.to_owned(), optional: None });
        first.env_from.get_or_insert_default().insert(0, EnvFromSource { config_map_ref, ..EnvFromSource::default() });
    }
    let config = spec.config.iter().map(|config| (CONFIG, &config.mount_path));
    for (name, path) in config.chain(spec.storage.iter().map(|volume| (volume.name.as_str(), &volume.mount_path))) {
        let mounts = first.volume_mounts.get_or_insert_default();
        if let Some(path) = path
            && !mounts.iter().any(|mount| mount.name == name && mount.mount_path == *path)
        {
            mounts.push(VolumeMount { name: name.to_owned(), mount_path: path.clone(), ..VolumeMount::default() });
        }
    }
}

/// Returns stand-ins for the config's ConfigMaps, as far as their keys are the same for every Component.
fn config_objects(spec: &TemplateSpec) -> Vec<ClusterObject> {
    let inherits = spec.runtime.as_ref().is_some_and(|runtime| runtime.inherit.is_some());
    let Some(config) = &spec.config else { return Vec::new() };
    if inherits {
        return Vec::new();
    }
    let config_map = |name: &str, keys: Vec<String>| {
        let data: Map<String, Value> = keys.into_iter().map(|key| (key, Value::Null)).collect();
        ClusterObject::read(ClusterKind::ConfigMap, "", &json!({"metadata": {"name": name}, "data": data}))
    };
    let mut objects = vec![config_map(FILES, config.files.keys().cloned().chain([config.file().to_owned()]).collect())];
    if config.additional_keys.is_none() {
        objects.push(config_map(ENV, config.defaults.keys().map(|key| env_name(key)).collect()));
    }
    objects
}
