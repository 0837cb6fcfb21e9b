//! A pod as the checks see it.

use k8s_openapi::api::core::v1::{Container, PodSpec, Probe, ServicePort, Volume, VolumeMount};

use super::cluster_object::Amounts;
use crate::{Kind, Path, api::Strings, quantity::Amount, template::pod_template::containers};

pub(super) struct Pod<'a> {
    pub spec: &'a PodSpec,
    pub annotations: &'a Strings,
    /// The kind of workload that runs it. For a hook that is a Job.
    pub kind: Kind,
    /// The position in `spec.hooks` of the hook that it runs.
    pub hook: Option<usize>,
    /// The ports of the Service in front of it, the main port first.
    pub service_ports: &'a [ServicePort],
    /// The values of the config's variables and files, by name. They may be secret, so no message repeats them.
    pub config: &'a [(&'a str, &'a str)],
    pub progress_deadline_seconds: i64,
}

impl<'a> Pod<'a> {
    /// The containers and then the init containers, each with its path.
    pub fn containers(&self) -> impl Iterator<Item = (Path, &'a Container)> + use<'a> {
        containers(self.spec)
    }

    /// The containers that run side by side: the main ones and the sidecars.
    pub fn running_containers(&self) -> impl Iterator<Item = (Path, &'a Container)> + use<'a> {
        self.containers().filter(|(at, container)| !is_init(at, container))
    }

    pub fn volumes(&self) -> impl Iterator<Item = (Path, &'a Volume)> + use<'a> {
        items(&Path::default(), "volumes", self.spec.volumes.as_ref())
    }

    /// The user that a container runs as, if the pod says.
    pub fn user_of(&self, container: &Container) -> Option<i64> {
        let own = container.security_context.as_ref().and_then(|context| context.run_as_user);
        own.or(self.spec.security_context.as_ref().and_then(|context| context.run_as_user))
    }

    pub fn has_fs_group(&self) -> bool {
        self.spec.security_context.as_ref().is_some_and(|context| context.fs_group.is_some())
    }

    pub fn is_on_host_network(&self) -> bool {
        self.spec.host_network == Some(true)
    }
}

/// The items of the list `field` under `at`, each with its path.
pub(super) fn items<'a, T>(
    at: &Path,
    field: &str,
    list: Option<&'a Vec<T>>,
) -> impl Iterator<Item = (Path, &'a T)> + use<'a, T> {
    let at = if list.is_some() { at.field(field) } else { Path::default() };
    list.into_iter().flatten().enumerate().map(move |(index, item)| (at.index(index), item))
}

/// Whether it is an init container that has to end before the next container starts.
pub(super) fn is_init(at: &Path, container: &Container) -> bool {
    at.starts_with(&Path::new("initContainers")) && container.restart_policy.as_deref() != Some("Always")
}

pub(super) fn probes<'a>(at: &Path, container: &'a Container) -> Vec<(Path, &'a Probe)> {
    let all = [
        ("startupProbe", &container.startup_probe),
        ("readinessProbe", &container.readiness_probe),
        ("livenessProbe", &container.liveness_probe),
    ];
    all.into_iter().filter_map(|(field, probe)| probe.as_ref().map(|probe| (at.field(field), probe))).collect()
}

pub(super) fn mounts<'a>(
    at: &Path,
    container: &'a Container,
) -> impl Iterator<Item = (Path, &'a VolumeMount)> + use<'a> {
    items(at, "volumeMounts", container.volume_mounts.as_ref())
}

/// The `command` and then the `args`, each word with its path.
pub(super) fn command_line<'a>(at: &Path, container: &'a Container) -> Vec<(Path, &'a str)> {
    let command = items(at, "command", container.command.as_ref());
    let args = items(at, "args", container.args.as_ref());
    command.chain(args).map(|(at, word)| (at, word.as_str())).collect()
}

/// Returns each environment variable that has a `value`, as the path of that field, the name and the value.
pub(super) fn env_values<'a>(at: &Path, container: &'a Container) -> Vec<(Path, &'a str, &'a str)> {
    let variables = items(at, "env", container.env.as_ref());
    variables.filter_map(|(at, env)| Some((at.field("value"), env.name.as_str(), env.value.as_deref()?))).collect()
}

/// The `limits` or the `requests` of a container.
pub(super) fn amounts(container: &Container, field: &str) -> Amounts {
    let resources = container.resources.as_ref();
    let list = resources.and_then(|all| if field == "limits" { all.limits.as_ref() } else { all.requests.as_ref() });
    let list = list.into_iter().flatten();
    list.filter_map(|(name, quantity)| Some((name.clone(), Amount::parse(&quantity.0).ok()?))).collect()
}

/// The path of one request or limit of the container at `at`.
pub(super) fn amount_path(at: &Path, field: &str, resource: &str) -> Path {
    at.field("resources").field(field).field(resource)
}

/// The last part of a path, such as a program's name.
pub(super) fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
