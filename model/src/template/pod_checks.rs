//! What is checked of a Template's pod, and of the numbers and paths that go with it.

use std::collections::BTreeSet;

use k8s_openapi::{
    api::core::v1::{self as core, Container, EnvVar, PodSpec, VolumeMount},
    apimachinery::pkg::util::intstr::IntOrString,
};
use serde_json::Value;

use super::pod_template::{CONFIG, containers};
use crate::{
    Path, Problems,
    api::{Runtime, TemplateSpec},
    wording::{quoted, suggest},
};

pub(super) fn mount_path(text: &str) -> Result<(), String> {
    if text.starts_with('/') && !text.contains(':') && !text.contains("{{") {
        return Ok(());
    }
    Err(format!("{} is no place to mount; use an absolute path like /data, which is not a template", quoted(text)))
}

/// Checks a number of pods or a percentage of them, and returns its figure.
pub(super) fn check_share(
    at: Path,
    value: Option<&IntOrString>,
    most_percent: i32,
    problems: &mut Problems,
) -> Option<i32> {
    let figure = match value? {
        IntOrString::Int(count) => Some(*count),
        IntOrString::String(text) => text.strip_suffix('%').and_then(|n| n.parse().ok()).filter(|n| *n <= most_percent),
    };
    if figure.is_some_and(|figure| figure >= 0) {
        return figure;
    }
    let shown = serde_json::to_string(&value).unwrap_or_default();
    problems.invalid(at, format!("{shown} is no share of the pods; use a count like 1, or a percentage like \"25%\""));
    None
}

/// Checks the pod in a Template against itself, and against the volumes that Stackgate will add to it.
pub(super) fn check_template(spec: &TemplateSpec, runtime: &Runtime, problems: &mut Problems) {
    let at = Path::new("spec.runtime.pod");
    let has_config = spec.config.is_some() || runtime.inherit.is_some();
    let ours = spec.storage.iter().map(|volume| volume.name.as_str()).chain(has_config.then_some(CONFIG));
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
        let env = each(&item["env"], variable);
        let volume_mounts = each(&item["volumeMounts"], mount);
        Some(Container { name: text(&item["name"])?, env, volume_mounts, ..Container::default() })
    };
    Some(PodSpec {
        containers: each(&pod["containers"], container)?,
        init_containers: each(&pod["initContainers"], container),
        volumes: Some(each(&pod["volumes"], volume)?),
        ..PodSpec::default()
    })
}

/// Finds duplicate list entries, which server-side apply rejects, and mounts of volumes that do not exist.
pub(crate) fn faults(pod: &PodSpec) -> Vec<(Path, String)> {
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
