//! Images that cannot be pulled.

use serde_json::Value;

use super::{
    ClusterKind, Code,
    finding::{Findings, Place},
    namespace::{Found, Namespace},
    pod::{Pod, items},
    references::missing,
};
use crate::{Path, api::TemplateSpec, syntax, wording::quoted};

const REGISTRIES: [&str; 8] =
    ["docker.io", "ghcr.io", "gcr.io", "quay.io", "lscr.io", "nvcr.io", "registry.k8s.io", "mcr.microsoft.com"];
/// The sites that show images, with the registries that serve them.
const WEB_SITES: [(&str, &str); 4] = [
    ("hub.docker.com", "docker.io"),
    ("docker.com", "docker.io"),
    ("github.com", "ghcr.io"),
    ("gitlab.com", "registry.gitlab.com"),
];
const PULL_SECRET_TYPES: [&str; 2] = ["kubernetes.io/dockerconfigjson", "kubernetes.io/dockercfg"];
/// Sample outputs for the actions in an image. They cover every form that a real output can take.
const SAMPLES: [&str; 9] = ["a", "1", "", "a/", ":a", "sha256", "DIGEST", "sha256:DIGEST", "@sha256:DIGEST"];
const MOST_ACTIONS: usize = 4;

/// An image without its tag and digest.
pub(super) fn repository(image: &str) -> &str {
    let image = image.split('@').next().unwrap_or(image);
    image.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(image, |(repository, _)| repository)
}

pub(super) fn tag(image: &str) -> Option<&str> {
    image.split('@').next()?.strip_prefix(repository(image))?.strip_prefix(':')
}

fn registry(image: &str) -> &str {
    match image.split_once('/') {
        Some((host, _)) if host.contains(['.', ':']) || host == "localhost" => host,
        _ => "docker.io",
    }
}

/// The name of one of Docker's official images, such as `nginx`.
pub(super) fn official_name(image: &str) -> Option<&str> {
    let name = repository(image).trim_start_matches("docker.io/").trim_start_matches("library/");
    (!name.contains('/')).then_some(name)
}

pub(super) fn check(pod: &Pod<'_>, findings: &mut Findings) {
    for (at, container) in pod.containers() {
        let Some(image) = &container.image else { continue };
        let host = registry(image);
        let tag = tag(image).unwrap_or_default();
        // A short host that differs by one letter may be another real registry, so for those only two swapped letters
        // count as a typo.
        let is_slip_for = |known: &&str| {
            strsim::osa_distance(host, known) == 1 && (known.len() > 7 || strsim::levenshtein(host, known) == 2)
        };
        let site = WEB_SITES.iter().find(|(site, _)| *site == host).map(|(_, registry)| *registry);
        let message = if let Some(likely) = site.or_else(|| REGISTRIES.into_iter().find(is_slip_for)) {
            format!("{host} is not a registry; did you mean {likely}?")
        } else if tag != "latest"
            && (tag.eq_ignore_ascii_case("latest") || strsim::osa_distance(tag, "latest") == 1)
            && tag.starts_with(['l', 'L'])
            && !tag.ends_with(char::is_numeric)
        {
            format!("the tag {} is unlikely to exist; did you mean \"latest\"?", quoted(tag))
        } else if tag.strip_prefix("vv").is_some_and(|rest| rest.starts_with(char::is_numeric)) {
            format!("the tag {} has its v twice; leave it out of the version", quoted(tag))
        } else {
            continue;
        };
        findings.add(Code::ImageName, at.field("image"), message);
    }
}

/// Finds the images whose fixed text is wrong, whatever their actions give.
pub(super) fn check_template(spec: &TemplateSpec, findings: &mut Findings) {
    let mut images = Vec::new();
    for list in ["containers", "initContainers"] {
        let containers = spec.runtime.iter().filter_map(|runtime| runtime.pod[list].as_array()).flatten();
        for (index, container) in containers.enumerate() {
            if let Value::String(image) = &container["image"] {
                images.push((Path::new("spec.runtime.pod").field(list).index(index), image));
            }
        }
    }
    for (index, hook) in spec.hooks.iter().enumerate() {
        let image = hook.container.as_ref().and_then(|container| container.image.as_ref());
        images.extend(image.map(|image| (Path::new("spec.hooks").index(index).field("container"), image)));
    }
    for (at, source) in images {
        // The branches of an `if` cannot simply be joined, and an action may trim the text around it.
        let mut actions = source.split("{{").skip(1).map(|action| action.split("}}").next().unwrap_or_default());
        let has_logic =
            actions.any(|action| action.starts_with('-') || action.ends_with('-') || action.trim() == "end");
        if has_logic || source.matches("{{").count() > MOST_ACTIONS || could_be_valid("", source) {
            continue;
        }
        let message = format!(
            "{} is not a valid image reference, whatever its actions give; use [registry/]name[:tag][@digest], with a \
             lower-case name and no scheme or spaces",
            quoted(source)
        );
        findings.add(Code::ImageInvalid, Place::template(at.field("image")), message).depends_on.clear();
    }
}

fn could_be_valid(start: &str, rest: &str) -> bool {
    let Some((text, action)) = rest.split_once("{{") else { return syntax::image(&format!("{start}{rest}")).is_ok() };
    let rest = action.split_once("}}").map_or("", |(_, rest)| rest);
    let mut samples = SAMPLES.iter().map(|sample| sample.replace("DIGEST", &"0".repeat(64)));
    samples.any(|sample| could_be_valid(&format!("{start}{text}{sample}"), rest))
}

pub(super) fn check_pull_secrets(pod: &Pod<'_>, namespace: &Namespace<'_>, findings: &mut Findings) {
    let mut is_any_useful = false;
    let mut useless = None;
    for (at, secret) in items(&Path::default(), "imagePullSecrets", pod.spec.image_pull_secrets.as_ref()) {
        let found = namespace.get(ClusterKind::Secret, &secret.name);
        if matches!(found, Found::Missing) {
            let message =
                missing(namespace, ClusterKind::Secret, &secret.name, "a private image cannot be pulled without it");
            findings.add(Code::SecretMissing, &at, message);
        }
        let Some(data) = found.data() else {
            is_any_useful = true;
            continue;
        };
        if !PULL_SECRET_TYPES.contains(&data.type_.as_str()) {
            let message = format!(
                "Secret {:?} has the type {}, which the kubelet ignores; make it with `kubectl create secret docker-registry`",
                secret.name, data.type_
            );
            findings.add(Code::PullSecret, &at, message);
            continue;
        }
        let mut hosts = pod.containers().filter_map(|(_, container)| container.image.as_deref()).map(registry);
        is_any_useful |=
            data.registries.is_empty() || hosts.any(|host| data.registries.iter().any(|entry| covers(entry, host)));
        useless = Some((at, &secret.name));
    }
    // Many Templates name a pull Secret for all their pods, also for those with public images.
    let mut hosts = pod.containers().filter_map(|(_, container)| container.image.as_deref()).map(registry);
    if let Some(((at, name), host)) = useless.zip(hosts.find(|host| !REGISTRIES.contains(host) || *host == "ghcr.io"))
        && !is_any_useful
    {
        let message = format!("Secret {name:?} has no credentials for {host}; make it with --docker-server={host}");
        findings.add(Code::PullSecret, at, message);
    }
}

/// Whether an entry of a Docker config, such as `https://index.docker.io/v1/` or `*.example.com`, is for this host.
fn covers(entry: &str, host: &str) -> bool {
    let entry = entry.rsplit("://").next().unwrap_or(entry).split('/').next().unwrap_or_default();
    entry.contains('*') || entry == host || (entry.ends_with("docker.io") && host.ends_with("docker.io"))
}
