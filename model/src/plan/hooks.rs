//! `hooks`: a Job for each, whose pod is the workload's own, and the copies of the config that they read.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::{
    ConfigMap, Container, EmptyDirVolumeSource, PodSpec, PodTemplateSpec, Secret, Volume as PodVolume,
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Child, ChildRole, Inputs, Object, PlannedResource, job, references, storage::Volume};
use crate::{
    Kind, Problems,
    api::{AccessMode, Hook, JobSettings},
    field::Renderer,
    labels,
    language::Failure,
    template::{hooks::in_hook, storage::single_node},
};

/// Returns the hooks' Jobs and their copies of the config. `config` is the Component's `<name>-env` and
/// `<name>-config`, and `pod_hash` covers those and `pod`.
pub(super) fn children(
    inputs: &Inputs<'_>,
    (pod, pod_hash): (&PodTemplateSpec, &str),
    config: &[Child],
    volumes: &[Volume],
    renderer: &mut Renderer,
    problems: &mut Problems,
) -> Vec<Child> {
    let mut children = Vec::new();
    for hook in &inputs.compiled.hooks {
        if hook.condition.is_some() && renderer.optional(hook.condition.as_ref()) != Some(true) {
            continue;
        }
        let own = match hook.container.render(&renderer.scope, &mut renderer.budget) {
            Ok(mut pod) => pod.containers.remove(0),
            Err(failures) => {
                let failures = failures.into_iter().map(|failure| Failure { path: in_hook(&failure.path), ..failure });
                renderer.failures.extend(failures);
                continue;
            }
        };
        let declared = &hook.declared;
        let name = inputs.child_name(&declared.name);
        if name.len() > job::LONGEST_NAME {
            let most = job::LONGEST_NAME.saturating_sub(declared.name.len() + 1);
            let message =
                format!("is too long for the Job of the hook {:?}; use at most {most} characters", declared.name);
            problems.invalid("metadata.name", message);
        }
        let run = job::hash(&(pod_hash, &own));
        let settings = JobSettings {
            backoff_limit: declared.backoff_limit.or(Some(2)),
            active_deadline_seconds: declared.active_deadline_seconds.or(Some(900)),
            ..JobSettings::default()
        };
        let pod = hook_pod(inputs, declared, own, pod.clone(), config, volumes);
        children.push(job::child(inputs, &name, pod, &settings, &run).with_role(ChildRole::Hook(declared.when)));
    }
    if !children.is_empty() {
        children.extend(config.iter().map(|original| copy(inputs, original)));
    }
    children
}

/// Treats the resources that a hook's pod refers to like the Component's own config and volumes. It reads copies of the
/// ConfigMaps and Secrets, whose originals stay as they are until it has succeeded, and mounts no single-node claim.
pub(super) fn isolate_from_resources(inputs: &Inputs<'_>, children: &mut Vec<Child>, resources: &[PlannedResource]) {
    if resources.is_empty() || inputs.compiled.hooks.is_empty() {
        return;
    }
    let mut copies = BTreeMap::new();
    let mut single_node_claims = BTreeSet::new();
    for (child, resource) in
        children.iter().filter_map(|child| Some((child, resources.iter().find(|r| r.id == child.id)?)))
    {
        let Object::Custom(_, object) = &child.object else { continue };
        if child.id.kind.built_in() == Some(Kind::PersistentVolumeClaim) {
            let modes: Vec<AccessMode> = Vec::deserialize(&object.data["spec"]["accessModes"]).unwrap_or_default();
            if single_node(&modes) {
                single_node_claims.insert(child.id.name.to_string());
            }
        } else if resource.hold.is_none()
            && !resource.create_only
            && let Some(copy) = content_of(child.id.kind, &object.data)
        {
            let name = format!("{}.hook-{}", inputs.id.name, &job::hash(&child.id.name)[..10]);
            copies.insert((copy.kind(), child.id.name.to_string()), inputs.child(&name, copy));
        }
    }
    let mut used = BTreeMap::new();
    for hook in children.iter_mut().filter(|child| matches!(child.role, ChildRole::Hook(_))) {
        let Some(pod) = hook.object.workload_mut().and_then(|job| job.pod_template_mut().spec.as_mut()) else {
            continue;
        };
        for volume in pod.volumes.iter_mut().flatten() {
            if volume.persistent_volume_claim.take_if(|claim| single_node_claims.contains(&claim.claim_name)).is_some()
            {
                volume.empty_dir = Some(EmptyDirVolumeSource::default());
            }
        }
        for (kind, name) in references::names_mut(pod) {
            if let Some(copy) = copies.get(&(kind, name.clone())) {
                *name = copy.id.name.to_string();
                used.insert(copy.id.clone(), copy.clone());
            }
        }
    }
    children.extend(used.into_values());
}

/// Copies the entries of a ConfigMap or Secret. An empty one is meant for some controller to fill, so it is not copied.
fn content_of(kind: Kind, object: &Value) -> Option<Object> {
    let data = object.get("data").filter(|data| data.as_object().is_some_and(|entries| !entries.is_empty()))?;
    match kind.built_in()? {
        Kind::ConfigMap => ConfigMap::deserialize(json!({"data": data, "binaryData": object["binaryData"]}))
            .ok()
            .map(|copy| Object::ConfigMap(Box::new(copy))),
        Kind::Secret => Secret::deserialize(json!({"data": data})).ok().map(|copy| Object::Secret(Box::new(copy))),
        _ => None,
    }
}

/// Returns the name of a hook's copy of the config. It has a dot, which no Component's name has, so it cannot clash.
fn name_of_copy(inputs: &Inputs<'_>, original: &str) -> String {
    format!("{}.hook{}", inputs.id.name, original.strip_prefix(&*inputs.id.name).unwrap_or(original))
}

fn copy(inputs: &Inputs<'_>, original: &Child) -> Child {
    inputs.child(&name_of_copy(inputs, &original.id.name), original.object.clone())
}

fn hook_pod(
    inputs: &Inputs<'_>,
    hook: &Hook,
    own: Container,
    mut pod: PodTemplateSpec,
    config: &[Child],
    volumes: &[Volume],
) -> PodTemplateSpec {
    // Without the selector's label, no Service, PodDisruptionBudget or autoscaler selects the hook's pod.
    let labels = pod.metadata.get_or_insert_default().labels.get_or_insert_default();
    labels.remove(labels::COMPONENT);
    labels.insert(labels::HOOK.to_owned(), hook.name.clone());
    labels.insert(labels::HOOK_OF.to_owned(), inputs.id.name.to_string());
    let Some(spec) = &mut pod.spec else { return pod };

    // Any other container would keep the Job from completing.
    spec.containers.truncate(1);
    if let Some(first) = spec.containers.first_mut() {
        replace_fields(first, hook, own);
    }
    let_it_run_beside_the_workload(spec);
    for volume in volumes.iter().filter(|volume| volume.single_node() || volume.per_pod) {
        let all = spec.volumes.get_or_insert_default();
        all.retain(|declared| declared.name != volume.name);
        let empty_dir = Some(EmptyDirVolumeSource::default());
        all.push(PodVolume { name: volume.name.clone(), empty_dir, ..PodVolume::default() });
    }
    for (kind, name) in references::names_mut(spec) {
        let is_config = config.iter().any(|child| child.id.kind == kind && *child.id.name == **name);
        if is_config {
            *name = name_of_copy(inputs, name);
        }
    }
    pod
}

fn replace_fields(container: &mut Container, hook: &Hook, own: Container) {
    if hook.container.as_ref().is_some_and(|declared| declared.image.is_some()) {
        container.image = own.image;
    }
    container.command = own.command.or(container.command.take());
    container.args = own.args.or(container.args.take());
    container.resources = own.resources.or(container.resources.take());
    for variable in own.env.into_iter().flatten() {
        let env = container.env.get_or_insert_default();
        match env.iter_mut().find(|inherited| inherited.name == variable.name) {
            Some(inherited) => *inherited = variable,
            None => env.push(variable),
        }
    }
    container.liveness_probe = None;
    container.readiness_probe = None;
    container.startup_probe = None;
    container.lifecycle = None;
}

/// Removes what would keep the pod from being scheduled beside the workload's, or from ending.
fn let_it_run_beside_the_workload(pod: &mut PodSpec) {
    pod.restart_policy = Some("Never".to_owned());
    pod.readiness_gates = None;
    pod.topology_spread_constraints = None;
    if let Some(affinity) = &mut pod.affinity {
        affinity.pod_anti_affinity = None;
    }
    // On the host's network every declared port is a host port.
    let is_on_host_network = pod.host_network == Some(true);
    for container in pod.containers.iter_mut().chain(pod.init_containers.iter_mut().flatten()) {
        if is_on_host_network {
            container.ports = None;
        }
        for port in container.ports.iter_mut().flatten() {
            port.host_port = None;
            port.host_ip = None;
        }
    }
}
