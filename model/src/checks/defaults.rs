//! Defaults of well-known programs and images that suit a laptop, and fail in a pod.

use k8s_openapi::api::core::v1::{Container, VolumeMount};

use super::{
    Code,
    command::CommandLine,
    finding::{Finding, Findings, Place},
    images::official_name,
    pod::{Pod, base_name, command_line, env_values, mounts},
};
use crate::{Path, template::config::env_name};

/// The official images whose own command is a shell or an interpreter, which exits when it has no input.
const INTERACTIVE: [&str; 11] =
    ["almalinux", "alpine", "amazonlinux", "busybox", "debian", "fedora", "golang", "node", "python", "ruby", "ubuntu"];

/// The official database images, each with the folder that it keeps its data in.
const DATA_FOLDERS: [(&str, &str); 4] = [
    ("postgres", "/var/lib/postgresql"),
    ("mysql", "/var/lib/mysql"),
    ("mariadb", "/var/lib/mysql"),
    ("mongo", "/data/db"),
];

pub(super) fn check(pod: &Pod<'_>, findings: &mut Findings) {
    let Some(container) = pod.spec.containers.first() else { return };
    if pod.kind.runs_to_completion() {
        return;
    }
    let at = Path::new("containers").index(0);
    let line = CommandLine::of(&at, container);
    check_interactive(&at, container, findings);
    check_daemon(&at, container, &line, findings);
    check_loopback(pod, &at, container, &line, findings);
    check_data_folder(pod, &at, container, findings);
}

fn image_name(container: &Container) -> &str {
    official_name(container.image.as_deref().unwrap_or_default()).unwrap_or_default()
}

fn and_fields(finding: &mut Finding, container: &Path, fields: &[&str]) {
    for field in ["command", "args"].iter().chain(fields) {
        finding.and(container.field(field));
    }
}

/// Returns true if a variable or a mounted file may set what the command line does not. `parts` are of their names.
fn may_be_configured(pod: &Pod<'_>, container: &Container, parts: &[&str]) -> bool {
    let has_part = |name: &str| parts.iter().any(|part| name.contains(part));
    // The config is one source, and any further one may hold anything.
    let reads_unknown_variables = container.env_from.as_ref().map_or(0, Vec::len) > usize::from(!pod.config.is_empty());
    reads_unknown_variables
        || pod.config.iter().any(|(name, _)| has_part(&env_name(name)))
        || container.env.iter().flatten().any(|variable| has_part(&variable.name))
        || container.volume_mounts.iter().flatten().any(|mount| has_part(&mount.mount_path))
}

fn check_interactive(at: &Path, container: &Container, findings: &mut Findings) {
    let image = image_name(container);
    if INTERACTIVE.contains(&image) && command_line(at, container).is_empty() && container.stdin != Some(true) {
        let message = format!("the image {image} only starts a prompt, which exits at once; set a `command`");
        let finding = findings.add(Code::ExitsAtOnce, at.field("command"), message);
        and_fields(finding.and(Place::ImageName(at.clone())), at, &["stdin"]);
    }
}

fn check_daemon(at: &Path, container: &Container, line: &CommandLine<'_>, findings: &mut Findings) {
    // Any other argument, or a config file of its own, may turn the daemon off.
    let [program] = line.simple_command()[..] else { return };
    let has_own_config = mounts(at, container).any(|(_, mount)| mount.mount_path.starts_with("/etc/nginx"));
    if base_name(program) == "nginx" && image_name(container) == "nginx" && !has_own_config {
        let message = "nginx goes into the background, which ends the container; add the items -g and 'daemon off;'";
        let finding = findings.add(Code::ExitsAtOnce, at.field("command"), message);
        and_fields(finding.and(Place::ImageName(at.clone())), at, &["volumeMounts"]);
    }
}

/// These servers listen on 127.0.0.1 unless they are told otherwise. That is right behind a proxy in the same pod.
fn check_loopback(pod: &Pod<'_>, at: &Path, container: &Container, line: &CommandLine<'_>, findings: &mut Findings) {
    if pod.service_ports.is_empty() || pod.running_containers().count() > 1 {
        return;
    }
    let words = line.simple_command();
    let has = |wanted: &str| words.iter().any(|word| base_name(word) == wanted);
    let names_no_address = words.iter().all(|word| {
        let is_flag = ["--host", "-h", "--uds", "--fd", "--env-file"].iter().any(|flag| word.starts_with(flag));
        !is_flag && !word.contains('$')
    });
    let (server, fix) = if has("manage.py") && has("runserver") && !words.iter().any(|word| word.contains(':')) {
        ("runserver", "give it the address 0.0.0.0:PORT")
    } else if has("flask") && has("run") {
        ("flask run", "add --host=0.0.0.0")
    } else if has("uvicorn") {
        ("uvicorn", "add --host=0.0.0.0")
    } else {
        return;
    };
    if names_no_address && !may_be_configured(pod, container, &["FLASK_RUN_HOST", "UVICORN_", ".flaskenv"]) {
        let message = format!("{server} listens only on 127.0.0.1, where the Service does not reach it; {fix}");
        let finding = findings.add(Code::ListenAddress, at.field("command"), message);
        and_fields(finding.and_service().and(Place::names_in(&at.field("env"))), at, &["envFrom"]);
    }
}

/// A database whose volume is mounted elsewhere runs well, and loses all its data with its first pod.
fn check_data_folder(pod: &Pod<'_>, at: &Path, container: &Container, findings: &mut Findings) {
    let image = image_name(container);
    let Some((_, folder)) = DATA_FOLDERS.into_iter().find(|(name, _)| *name == image) else { return };
    let is_claim = |mount: &VolumeMount| {
        // A StatefulSet's pod template mounts its claims without listing them as volumes.
        let volume = pod.volumes().find(|(_, volume)| volume.name == mount.name);
        volume.is_none_or(|(_, volume)| volume.persistent_volume_claim.is_some())
    };
    let holds_the_data = |mount: &VolumeMount| {
        let path = std::path::Path::new(&mount.mount_path);
        // MongoDB's image declares its folder as a volume, so mounting the parent folder does not help.
        path.starts_with(folder) || (image != "mongo" && std::path::Path::new(folder).starts_with(path))
    };
    let all: Vec<_> = mounts(at, container).collect();
    let Some((mount_at, mount)) = all.iter().find(|(_, mount)| is_claim(mount)) else { return };
    let is_mentioned = command_line(at, container).iter().any(|(_, word)| word.contains(&mount.mount_path))
        || env_values(at, container).iter().any(|(_, _, value)| value.contains(&mount.mount_path))
        || pod.config.iter().any(|(_, text)| text.contains(&mount.mount_path));
    let is_configured = container.command.is_some() || may_be_configured(pod, container, &["PGDATA", "/etc/"]);
    if is_mentioned || is_configured || all.iter().any(|(_, mount)| holds_the_data(mount)) {
        return;
    }
    let message = format!(
        "the image {image} keeps its data under {folder}, not in {}, so the data goes with the pod; mount the volume \
         where the image's documentation says",
        mount.mount_path
    );
    let finding = findings.add(Code::MountPath, mount_at.field("mountPath"), message);
    and_fields(finding.and(Place::ImageName(at.clone())), at, &["env", "envFrom", "volumeMounts"]);
}
