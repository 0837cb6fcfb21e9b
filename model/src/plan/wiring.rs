//! Joining config, keys and storage to the Template's pod, and finding what else it refers to.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::{
    self as core, ConfigMapEnvSource, ConfigMapVolumeSource, Container, EnvFromSource, EnvVar,
    PersistentVolumeClaimVolumeSource, PodSpec, SecretEnvSource, SecretVolumeSource, VolumeMount,
};

use serde_json::Value;

use super::{Planner, blame, storage::Volume};
use crate::{
    Cause, Id, Kind, Path, Problems,
    api::{Runtime, TemplateSpec},
    wording::{quoted, suggest},
};

const CONFIG: &str = "config";

/// A ConfigMap or Secret that pods read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reference {
    pub id: Id,
    /// Whether pods start without it.
    pub optional: bool,
}

pub(super) fn mount_path(text: &str) -> Result<(), String> {
    if text.starts_with('/') && !text.contains(':') && !text.contains("{{") {
        return Ok(());
    }
    Err(format!("{} is no place to mount; use an absolute path like /data, which is not a template", quoted(text)))
}

/// What in the Template's pod would clash with the wiring.
pub(super) fn check(spec: &TemplateSpec, runtime: &Runtime, problems: &mut Problems) {
    let at = Path::new("spec.runtime.pod");
    let ours = spec.storage.iter().map(|volume| volume.name.as_str()).chain(spec.config.as_ref().map(|_| CONFIG));
    for (index, volume) in runtime.pod["volumes"].as_array().into_iter().flatten().enumerate() {
        if let Some(name) = ours.clone().find(|name| volume["name"] == *name) {
            let message = format!("Stackgate adds the volume {name:?} itself; mount that one, or choose another name");
            problems.invalid(at.field("volumes").index(index).field("name"), message);
        }
    }
    if let Some(mut pod) = fixed_part(&runtime.pod) {
        let added = ours.map(|name| core::Volume { name: name.to_owned(), ..core::Volume::default() });
        let volumes = pod.volumes.get_or_insert_default();
        let added: Vec<_> = added.filter(|added| volumes.iter().all(|own| own.name != added.name)).collect();
        volumes.extend(added);
        for (within, message) in faults(&pod) {
            problems.invalid(at.join(&within), message);
        }
    }
    if runtime.service_account.is_some() && runtime.pod.get("serviceAccountName").is_some() {
        problems.invalid(at.field("serviceAccountName"), "cannot stand beside spec.runtime.serviceAccount; keep one");
    }
}

/// The names of a Template's containers, variables, volumes and mounts, if none of them depends on a Component.
fn fixed_part(pod: &Value) -> Option<PodSpec> {
    fn each<T>(list: &Value, item: impl Fn(&Value) -> Option<T>) -> Option<Vec<T>> {
        if list.is_null() { Some(Vec::new()) } else { list.as_array()?.iter().map(item).collect() }
    }
    let text = |value: &Value| value.as_str().filter(|text| !text.contains("{{")).map(str::to_owned);
    let variable = |item: &Value| Some(EnvVar { name: text(&item["name"])?, ..EnvVar::default() });
    let volume = |item: &Value| Some(core::Volume { name: text(&item["name"])?, ..core::Volume::default() });
    let mount = |item: &Value| {
        Some(VolumeMount { name: text(&item["name"])?, mount_path: text(&item["mountPath"])?, ..Default::default() })
    };
    let container = |item: &Value| {
        let (env, volume_mounts) = (each(&item["env"], variable), each(&item["volumeMounts"], mount));
        Some(Container { name: text(&item["name"])?, env, volume_mounts, ..Container::default() })
    };
    Some(PodSpec {
        containers: each(&pod["containers"], container)?,
        init_containers: each(&pod["initContainers"], container),
        volumes: Some(each(&pod["volumes"], volume)?),
        ..PodSpec::default()
    })
}

impl Planner<'_> {
    pub(super) fn wire_pod(&mut self, pod: &mut PodSpec, keys: Vec<EnvVar>, volumes: &[Volume]) {
        pod.enable_service_links.get_or_insert(false);
        if self.runtime.service_account.is_some() {
            pod.service_account_name = Some(self.subject.id.name.to_string());
        }
        let Some(first) = pod.containers.first_mut() else { return };
        if !keys.is_empty() {
            first.env.get_or_insert_default().splice(0..0, keys);
        }
        let mut added = Vec::new();
        if let Some(config) = &self.spec().config {
            if config.env {
                first.env_from.get_or_insert_default().insert(0, env_source(self.child_name("env"), config.secret));
            }
            mount(first, CONFIG, config.mount_path.as_ref(), Some(true));
            added.push(config_volume(self.child_name(CONFIG), config.secret));
        }
        for volume in volumes {
            mount(first, &volume.name, volume.mount_path.as_ref(), None);
            let claim =
                PersistentVolumeClaimVolumeSource { claim_name: self.child_name(&volume.name), read_only: None };
            added.push(core::Volume {
                name: volume.name.clone(),
                persistent_volume_claim: Some(claim),
                ..Default::default()
            });
        }
        let mounted =
            |name: &str| containers(pod).flat_map(|(_, c)| c.volume_mounts.iter().flatten()).any(|m| m.name == name);
        added.retain(|volume| volume.name != CONFIG || mounted(CONFIG));
        if !added.is_empty() {
            pod.volumes.get_or_insert_default().extend(added);
        }
        for (at, message) in faults(pod).into_iter().filter(|_| self.spoilt.is_empty()) {
            self.problems.push(blame(self.subject, Cause::Invalid, &at, &message));
        }
    }

    pub(super) fn references(&self, pod: &PodSpec) -> Vec<Reference> {
        let mut found = BTreeMap::new();
        let mut note = |kind: Kind, source: Option<(&String, Option<bool>)>| {
            if let Some((name, optional)) = source.filter(|(name, _)| crate::syntax::subdomain(name).is_ok()) {
                *found.entry(kind.id(&self.subject.id.namespace, name)).or_insert(true) &= optional == Some(true);
            }
        };
        for (_, container) in containers(pod) {
            for from in container.env.iter().flatten().filter_map(|variable| variable.value_from.as_ref()) {
                note(Kind::ConfigMap, from.config_map_key_ref.as_ref().map(|s| (&s.name, s.optional)));
                note(Kind::Secret, from.secret_key_ref.as_ref().map(|s| (&s.name, s.optional)));
            }
            for from in container.env_from.iter().flatten() {
                note(Kind::ConfigMap, from.config_map_ref.as_ref().map(|s| (&s.name, s.optional)));
                note(Kind::Secret, from.secret_ref.as_ref().map(|s| (&s.name, s.optional)));
            }
        }
        for volume in pod.volumes.iter().flatten() {
            note(Kind::ConfigMap, volume.config_map.as_ref().map(|s| (&s.name, s.optional)));
            note(Kind::Secret, volume.secret.as_ref().and_then(|s| Some((s.secret_name.as_ref()?, s.optional))));
            for from in volume.projected.iter().flat_map(|projected| projected.sources.iter().flatten()) {
                note(Kind::ConfigMap, from.config_map.as_ref().map(|s| (&s.name, s.optional)));
                note(Kind::Secret, from.secret.as_ref().map(|s| (&s.name, s.optional)));
            }
        }
        // The config hash covers these, and one change must roll the pods only once.
        let own = |id: &Id| ["env", CONFIG].iter().any(|suffix| self.child_name(suffix) == *id.name);
        found.retain(|id, _| !(own(id) && self.children.iter().any(|child| child.id == *id)));
        found.into_iter().map(|(id, optional)| Reference { id, optional }).collect()
    }
}

/// Repeated entries and mounts of nothing. Server-side apply cannot take the former at all.
fn faults(pod: &PodSpec) -> Vec<(Path, String)> {
    fn keys<T>(items: Option<&Vec<T>>, key: impl Fn(&T) -> String) -> Vec<String> {
        items.into_iter().flatten().map(key).collect()
    }
    let volumes = keys(pod.volumes.as_ref(), |volume| volume.name.clone());
    let mut lists = vec![
        (Path::new("containers"), keys(Some(&pod.containers), |container| container.name.clone())),
        (Path::new("initContainers"), keys(pod.init_containers.as_ref(), |container| container.name.clone())),
        (Path::new("volumes"), volumes.clone()),
        (Path::new("imagePullSecrets"), keys(pod.image_pull_secrets.as_ref(), |secret| secret.name.clone())),
        (Path::new("hostAliases"), keys(pod.host_aliases.as_ref(), |alias| alias.ip.clone())),
    ];
    let mut faults = Vec::new();
    for (at, container) in containers(pod) {
        let port = |port: &core::ContainerPort| {
            format!("{}/{}", port.container_port, port.protocol.as_deref().unwrap_or("TCP"))
        };
        lists.push((at.field("env"), keys(container.env.as_ref(), |variable| variable.name.clone())));
        lists.push((at.field("ports"), keys(container.ports.as_ref(), port)));
        lists
            .push((at.field("volumeMounts"), keys(container.volume_mounts.as_ref(), |mount| mount.mount_path.clone())));
        let mounts = container.volume_mounts.iter().flatten().enumerate();
        for (index, mount) in mounts.filter(|(_, mount)| !volumes.contains(&mount.name)) {
            let fix = suggest(&mount.name, volumes.iter().map(String::as_str));
            let message = format!("the pod has no volume {}; {fix}", quoted(&mount.name));
            faults.push((at.field("volumeMounts").index(index), message));
        }
    }
    for (at, keys) in lists {
        let mut seen = BTreeSet::new();
        if let Some(key) = keys.iter().find(|key| !seen.insert(*key)) {
            faults.push((at, format!("{} is listed twice; keep one", quoted(key))));
        }
    }
    faults
}

pub(super) fn containers(pod: &PodSpec) -> impl Iterator<Item = (Path, &Container)> {
    let lists =
        [("containers", &pod.containers[..]), ("initContainers", pod.init_containers.as_deref().unwrap_or_default())];
    lists
        .into_iter()
        .flat_map(|(list, all)| all.iter().enumerate().map(move |(index, one)| (Path::new(list).index(index), one)))
}

/// A mount that the Template makes itself, say with a `subPath`, is left as it is.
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
