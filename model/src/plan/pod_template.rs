//! `runtime.pod`: the pod template, with config, keys and storage wired in. It is the same for any kind of workload.

use k8s_openapi::{
    api::core::v1::{
        self as core, ConfigMapEnvSource, ConfigMapVolumeSource, Container, EnvFromSource, EnvVar,
        PersistentVolumeClaimVolumeSource, PodSpec, PodTemplateSpec, SecretEnvSource, SecretVolumeSource, VolumeMount,
    },
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};

use super::{
    Inputs,
    child::ownership,
    claim_names,
    config::{Config, Delivery},
};
use crate::{
    field::Renderer,
    labels,
    template::pod_template::{CONFIG, Template, containers},
};

/// Stands for the HMAC of secret config, whose key only the controller has.
const HASH_PLACEHOLDER: &str = "<made in the cluster>";

/// Renders the pod template. It has no `spec` if that fails to render, and the renderer then has the failures.
pub(super) fn render(
    inputs: &Inputs<'_>,
    config: &Config,
    config_hash: &str,
    key_env: Vec<EnvVar>,
    renderer: &mut Renderer,
) -> PodTemplateSpec {
    let Some(template) = &inputs.compiled.pod else { return PodTemplateSpec::default() };
    let rendered = template.spec.render_whole(&renderer.scope, &mut renderer.budget);
    let rendered = rendered.map_err(|failures| renderer.failures.extend(failures));
    let mut pod =
        PodTemplateSpec { metadata: Some(metadata(inputs, template, config, config_hash, renderer)), spec: None };
    if let Ok((spec, newer_fields)) = rendered {
        pod.spec = Some(wire(inputs, spec, config.delivery.as_ref(), key_env));
        newer_fields.attach_to(&mut pod);
    }
    pod
}

fn metadata(
    inputs: &Inputs<'_>,
    template: &Template,
    config: &Config,
    config_hash: &str,
    renderer: &mut Renderer,
) -> ObjectMeta {
    let mut labels = renderer.map(&template.labels);
    labels.extend(ownership(inputs.id));
    let mut annotations = renderer.map(&template.annotations);
    let hash = if config.is_secret() { HASH_PLACEHOLDER } else { config_hash };
    annotations.insert(labels::CONFIG_HASH.to_owned(), hash.to_owned());
    if let Some(file) = config.delivery.as_ref().and_then(|delivery| delivery.file.clone()) {
        annotations.insert(labels::CONFIG_FILE.to_owned(), file);
    }
    ObjectMeta { labels: Some(labels), annotations: Some(annotations), ..ObjectMeta::default() }
}

/// Adds the ServiceAccount to the pod, and config, keys and storage to its first container.
fn wire(inputs: &Inputs<'_>, mut pod: PodSpec, config: Option<&Delivery>, key_env: Vec<EnvVar>) -> PodSpec {
    pod.enable_service_links.get_or_insert(false);
    if inputs.runtime.service_account.is_some() {
        pod.service_account_name = Some(inputs.id.name.to_string());
    }
    let Some(first) = pod.containers.first_mut() else { return pod };
    if !key_env.is_empty() {
        first.env.get_or_insert_default().splice(0..0, key_env);
    }
    if let Some(config) = config {
        if config.env {
            first.env_from.get_or_insert_default().insert(0, env_source(inputs.child_name("env"), config.secret));
        }
        mount(first, CONFIG, config.mount_path.as_ref(), Some(true));
    }
    for volume in &inputs.template.storage {
        mount(first, &volume.name, volume.mount_path.as_ref(), None);
    }

    let mounts_config =
        |container: &Container| container.volume_mounts.iter().flatten().any(|mount| mount.name == CONFIG);
    if let Some(config) = config
        && containers(&pod).any(|(_, container)| mounts_config(container))
    {
        pod.volumes.get_or_insert_default().push(config_volume(inputs.child_name(CONFIG), config.secret));
    }
    // A StatefulSet adds each pod's own claims.
    if inputs.has_claims_per_pod() {
        return pod;
    }
    for volume in &inputs.template.storage {
        pod.volumes
            .get_or_insert_default()
            .push(claim_volume(&volume.name, claim_names::first(inputs.component, &volume.name, false)));
    }
    pod
}

/// Adds a volume mount, unless the Template already mounts that volume at that path, for example with a `subPath`.
fn mount(container: &mut Container, name: &str, path: Option<&String>, read_only: Option<bool>) {
    let Some(path) = path else { return };
    let mounts = container.volume_mounts.get_or_insert_default();
    if !mounts.iter().any(|mount| mount.name == name && mount.mount_path == *path) {
        mounts.push(VolumeMount {
            name: name.to_owned(),
            mount_path: path.clone(),
            read_only,
            ..VolumeMount::default()
        });
    }
}

fn env_source(name: String, secret: bool) -> EnvFromSource {
    if secret {
        EnvFromSource { secret_ref: Some(SecretEnvSource { name, optional: None }), ..EnvFromSource::default() }
    } else {
        EnvFromSource { config_map_ref: Some(ConfigMapEnvSource { name, optional: None }), ..EnvFromSource::default() }
    }
}

fn config_volume(name: String, secret: bool) -> core::Volume {
    let volume = core::Volume { name: CONFIG.to_owned(), ..core::Volume::default() };
    if secret {
        core::Volume { secret: Some(SecretVolumeSource { secret_name: Some(name), ..Default::default() }), ..volume }
    } else {
        core::Volume { config_map: Some(ConfigMapVolumeSource { name, ..Default::default() }), ..volume }
    }
}

fn claim_volume(name: &str, claim_name: String) -> core::Volume {
    let claim = PersistentVolumeClaimVolumeSource { claim_name, read_only: None };
    core::Volume { name: name.to_owned(), persistent_volume_claim: Some(claim), ..core::Volume::default() }
}
