//! Mounts that do not give a container the file that it looks for, or not in a form that it can use.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Container, KeyToPath, Volume, VolumeMount};

use super::{
    ClusterKind, Code,
    command::CommandLine,
    finding::{EACH, Findings},
    namespace::Namespace,
    pod::{Pod, base_name, items, mounts},
    security::and_security,
};
use crate::{
    Path,
    template::pod_template::CONFIG,
    wording::{quoted, suggest},
};

const DEFAULT_MODE: i32 = 0o644;
/// A volume at one of these hides what every program needs.
const SYSTEM_FOLDERS: [&str; 8] = ["", "/bin", "/etc", "/lib", "/sbin", "/usr", "/usr/bin", "/usr/lib"];
const FILE_ENDINGS: [&str; 14] =
    ["cfg", "cnf", "conf", "crt", "html", "ini", "json", "pem", "properties", "sh", "toml", "xml", "yaml", "yml"];

/// A volume that holds the keys of one ConfigMap or Secret as files.
struct Source<'a> {
    kind: ClusterKind,
    name: &'a str,
    items: &'a [KeyToPath],
    default_mode: i32,
    is_optional: bool,
}

impl<'a> Source<'a> {
    fn of(volume: &'a Volume) -> Option<Self> {
        let (kind, name, items, mode, optional) = match (&volume.config_map, &volume.secret) {
            (Some(map), _) => (ClusterKind::ConfigMap, &map.name, &map.items, map.default_mode, map.optional),
            (_, Some(secret)) => {
                (ClusterKind::Secret, secret.secret_name.as_ref()?, &secret.items, secret.default_mode, secret.optional)
            }
            _ => return None,
        };
        let items = items.as_deref().unwrap_or_default();
        Some(Self {
            kind,
            name,
            items,
            default_mode: mode.unwrap_or(DEFAULT_MODE),
            is_optional: optional == Some(true),
        })
    }

    /// The paths of its files, if they can be told.
    fn files(&self, namespace: &Namespace<'_>) -> Option<Vec<String>> {
        if self.items.is_empty() {
            return Some(namespace.get(self.kind, self.name).data()?.keys.iter().cloned().collect());
        }
        Some(self.items.iter().map(|item| item.path.trim_start_matches("./").to_owned()).collect())
    }

    fn mode_of(&self, file: &str) -> i32 {
        self.items.iter().find(|item| item.path == file).and_then(|item| item.mode).unwrap_or(self.default_mode)
    }
}

/// Each file mode that a volume sets, with its path.
pub(super) fn modes(at: &Path, volume: &Volume) -> Vec<(Path, i32)> {
    let sources = [
        ("configMap", volume.config_map.as_ref().map(|source| (source.default_mode, source.items.as_ref()))),
        ("secret", volume.secret.as_ref().map(|source| (source.default_mode, source.items.as_ref()))),
        ("projected", volume.projected.as_ref().map(|source| (source.default_mode, None))),
        ("downwardAPI", volume.downward_api.as_ref().map(|source| (source.default_mode, None))),
    ];
    let mut modes = Vec::new();
    for (field, source) in sources {
        let Some((default_mode, files)) = source else { continue };
        let at = at.field(field);
        modes.extend(default_mode.map(|mode| (at.field("defaultMode"), mode)));
        modes.extend(items(&at, "items", files).filter_map(|(at, file)| Some((at.field("mode"), file.mode?))));
    }
    modes
}

pub(super) fn check(pod: &Pod<'_>, namespace: &Namespace<'_>, findings: &mut Findings) {
    let sources: BTreeMap<&str, (Path, Source<'_>)> =
        pod.volumes().filter_map(|(at, volume)| Some((volume.name.as_str(), (at, Source::of(volume)?)))).collect();
    for (at, volume) in pod.volumes() {
        // These decimal modes were almost certainly meant as octal. 420 is not among them, since it is the usual 0644.
        for (at, mode) in modes(&at, volume).into_iter().filter(|(_, mode)| [400, 440, 444, 500].contains(mode)) {
            findings.add(Code::FileMode, at, format!("{mode} is decimal, and gives the mode 0{mode:o}; write 0{mode}"));
        }
        check_is_mounted(pod, &at, volume, findings);
    }
    for (container_at, container) in pod.containers() {
        for (at, mount) in mounts(&container_at, container) {
            let Some((volume_at, source)) = sources.get(mount.name.as_str()) else { continue };
            let known = findings.0.len();
            check_mount(&at, mount, source, namespace, findings);
            check_program(&container_at, container, mount, source, findings);
            check_readable(pod, &container_at, container, (volume_at, source), findings);
            let folder = mount.mount_path.rsplit_once('/').map_or("", |(folder, _)| folder);
            let is_folder =
                |outer: &&VolumeMount| outer.mount_path.trim_end_matches('/') == folder && outer.sub_path.is_none();
            if mount.sub_path.is_some()
                && let Some(outer) = container.volume_mounts.iter().flatten().take(100).find(is_folder)
                && let Some((_, outer_source)) = sources.get(outer.name.as_str())
                && outer_source
                    .files(namespace)
                    .is_some_and(|files| files.iter().all(|file| file != base_name(&mount.mount_path)))
            {
                let message = format!(
                    "puts a file into the read-only volume {:?}, and the container will not start; mount it elsewhere, or \
                     join the two in a projected volume",
                    outer.name
                );
                findings.add(Code::MountPath, &at, message).and(container_at.field("volumeMounts"));
            }
            for finding in findings.0.iter_mut().skip(known) {
                finding.and(&at).and(volume_at);
            }
        }
    }
}

fn check_is_mounted(pod: &Pod<'_>, at: &Path, volume: &Volume, findings: &mut Findings) {
    let holds_something = volume.config_map.is_some() || volume.secret.is_some();
    let is_used_by =
        |container: &Container| container.volume_mounts.iter().flatten().any(|mount| mount.name == volume.name);
    // A sidecar that a webhook adds is told of its volumes in an annotation.
    let is_for_a_sidecar =
        || pod.annotations.iter().any(|(key, value)| key.contains("inject") || value.contains(&volume.name));
    if holds_something
        && volume.name != CONFIG
        && !pod.containers().any(|(_, container)| is_used_by(container))
        && !is_for_a_sidecar()
    {
        let message = format!("no container mounts the volume {:?}; add it to volumeMounts, or remove it", volume.name);
        let finding = findings.add(Code::VolumeUnused, at, message);
        finding.only(at.field("name"));
        for list in ["containers", "initContainers"] {
            finding.and(Path::new(list).index(EACH).field("volumeMounts").index(EACH).field("name"));
        }
    }
}

fn check_mount(
    at: &Path,
    mount: &VolumeMount,
    source: &Source<'_>,
    namespace: &Namespace<'_>,
    findings: &mut Findings,
) {
    let path = mount.mount_path.trim_end_matches('/');
    if let Some(sub_path) = mount.sub_path.as_deref().filter(|sub_path| !sub_path.is_empty()) {
        let wanted = sub_path.trim_start_matches("./").trim_end_matches('/');
        let is_wanted =
            |file: &String| file.strip_prefix(wanted).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'));
        if !source.is_optional
            && !wanted.starts_with("..")
            && wanted != "."
            && !wanted.contains('$')
            && let Some(files) = source.files(namespace)
            && !files.iter().any(is_wanted)
        {
            let fix = suggest(wanted, files.iter().map(String::as_str));
            let message = format!(
                "the volume {:?} has no file {}, so an empty folder is mounted; {fix}",
                mount.name,
                quoted(wanted)
            );
            findings.add(Code::SubPath, at.field("subPath"), message);
        }
        return;
    }
    if mount.sub_path_expr.is_some() {
        return;
    }
    let name = base_name(path);
    let looks_like_a_file =
        name.rsplit_once('.').is_some_and(|(stem, ending)| !stem.is_empty() && FILE_ENDINGS.contains(&ending));
    let message = if SYSTEM_FOLDERS.contains(&path) {
        format!(
            "hides all that the image has in {}; mount a folder of its own, or single files with subPath",
            mount.mount_path
        )
    } else if looks_like_a_file {
        format!("makes {} a folder with the files in it; for the one file, add a subPath with its key", quoted(path))
    } else {
        return;
    };
    findings.add(Code::MountPath, at.field("mountPath"), message);
}

/// A script that is run by its own name needs the execute bit, which the default mode lacks.
fn check_program(at: &Path, container: &Container, mount: &VolumeMount, source: &Source<'_>, findings: &mut Findings) {
    let others = [CommandLine::of_probes(at, container), CommandLine::of_lifecycle(at, container)];
    for line in [CommandLine::of(at, container)].iter().chain(others.iter().flatten()) {
        let Some(program) = line.simple_command().first().copied() else { continue };
        let program = match (program.strip_prefix("./"), &container.working_dir) {
            (Some(relative), Some(folder)) => format!("{}/{relative}", folder.trim_end_matches('/')),
            _ => program.to_owned(),
        };
        let file = match (&mount.sub_path, program.strip_prefix(mount.mount_path.trim_end_matches('/'))) {
            (Some(sub_path), Some("")) => sub_path.as_str(),
            (None, Some(rest)) if rest.starts_with('/') => &rest[1..],
            _ => continue,
        };
        let is_covered = |other: &VolumeMount| {
            other.mount_path.len() > mount.mount_path.len() && program.starts_with(&other.mount_path)
        };
        if source.mode_of(file) & 0o111 == 0 && !container.volume_mounts.iter().flatten().any(is_covered) {
            let fix = if mount.name == CONFIG {
                "run it with sh"
            } else {
                "set defaultMode: 0755 on the volume, or run it with sh"
            };
            line.report(
                Code::NotExecutable,
                0,
                format!("{} is mounted without the right to execute it; {fix}", quoted(&program)),
                findings,
            );
        }
    }
}

/// Checks that the container's user can read a volume's files, which belong to root and to the pod's `fsGroup`.
fn check_readable(
    pod: &Pod<'_>,
    at: &Path,
    container: &Container,
    (volume_at, source): (&Path, &Source<'_>),
    findings: &mut Findings,
) {
    let mode = source.default_mode;
    let is_for_root_only = mode & 0o044 == 0 && mode <= 0o777 && source.items.iter().all(|item| item.mode.is_none());
    if let Some(user @ 1..) = pod.user_of(container)
        && is_for_root_only
        && !pod.has_fs_group()
    {
        let message = format!(
            "only root can read files of the mode 0{mode:o}, but the container runs as user {user}; set the pod's fsGroup"
        );
        and_security(findings.add(Code::FileMode, volume_at, message), at);
    }
}
