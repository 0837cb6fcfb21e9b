//! What well-known programs need in order to start.

use k8s_openapi::api::core::v1::Container;

use super::{
    ClusterKind, Code,
    finding::{Findings, Place},
    images::{official_name, repository},
    namespace::Namespace,
    pod::{Pod, base_name, env_values},
};
use crate::Path;

/// The official database images. Each entry has the image, its server program, the password variable to suggest, and
/// substrings of the variable names that satisfy it.
const DATABASES: [(&str, &str, &str, &[&str]); 3] = [
    ("postgres", "postgres", "POSTGRES_PASSWORD", &["POSTGRES_PASSWORD", "POSTGRES_HOST_AUTH_METHOD"]),
    ("mysql", "mysqld", "MYSQL_ROOT_PASSWORD", &["ROOT_PASSWORD", "EMPTY_PASSWORD"]),
    ("mariadb", "mariadbd", "MARIADB_ROOT_PASSWORD", &["ROOT_PASSWORD", "EMPTY_PASSWORD"]),
];

pub(super) fn check(pod: &Pod<'_>, namespace: &Namespace<'_>, findings: &mut Findings) {
    for (at, container) in pod.containers() {
        check_password(pod, &at, container, namespace, findings);
        check_root_user(&at, container, findings);
        check_token(pod, &at, container, findings);
    }
}

fn check_password(pod: &Pod<'_>, at: &Path, container: &Container, namespace: &Namespace<'_>, findings: &mut Findings) {
    let image = official_name(container.image.as_deref().unwrap_or_default());
    let Some((image, server, wanted, signs)) = DATABASES.into_iter().find(|(name, ..)| Some(*name) == image) else {
        return;
    };
    let first_argument = container.args.iter().flatten().next();
    let runs_server =
        container.command.is_none() && first_argument.is_none_or(|word| word == server || word.starts_with('-'));
    // An init container may restore data, which needs no password.
    if !runs_server || pod.kind.runs_to_completion() || pod.spec.init_containers.iter().flatten().next().is_some() {
        return;
    }
    let mut names: Vec<String> = container.env.iter().flatten().map(|variable| variable.name.clone()).collect();
    for source in container.env_from.iter().flatten() {
        let Some(map) = &source.config_map_ref else { return };
        let found = namespace.get(ClusterKind::ConfigMap, &map.name);
        let Some(data) = found.data() else { return };
        names.extend(data.keys.iter().cloned());
    }
    if !names.iter().any(|name| signs.iter().any(|sign| name.contains(sign))) {
        let message = format!("the image {image} sets up no database without {wanted}; add a key with that `env`");
        let finding = findings.add(Code::PasswordMissing, at.field("env"), message);
        finding
            .only(Place::names_in(&at.field("env")))
            .and(Place::ImageName(at.clone()))
            .and(Path::new("initContainers"));
        finding.and(at.field("envFrom")).and(at.field("command")).and(at.field("args").index(0));
    }
}

fn check_root_user(at: &Path, container: &Container, findings: &mut Findings) {
    if official_name(container.image.as_deref().unwrap_or_default()) != Some("mysql") || container.command.is_some() {
        return;
    }
    for (value_at, name, value) in env_values(at, container) {
        if name == "MYSQL_USER" && value == "root" {
            let message = "the image mysql sets up no database if MYSQL_USER is root; remove it, or name another user";
            findings
                .add(Code::SuspectValue, value_at, message)
                .and(Place::ImageName(at.clone()))
                .and(at.field("command"));
        }
    }
}

fn check_token(pod: &Pod<'_>, at: &Path, container: &Container, findings: &mut Findings) {
    let runs_kubectl = base_name(repository(container.image.as_deref().unwrap_or_default())) == "kubectl";
    // Any volume or variable may bring other credentials.
    let has_nothing_else = container.volume_mounts.is_none() && container.env.is_none() && container.env_from.is_none();
    if runs_kubectl && has_nothing_else && pod.spec.automount_service_account_token == Some(false) {
        let message = "is false, so kubectl has no token for the API server; remove it";
        findings.add(Code::TokenMissing, Path::new("automountServiceAccountToken"), message).and(at);
    }
}
