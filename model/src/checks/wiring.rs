//! The addresses of other Services in a pod's variables, arguments and config.

use super::{
    ClusterKind, Code, Planned,
    cluster_object::Detail,
    finding::{Findings, Place},
    namespace::{Found, Namespace},
    pod::{Pod, command_line, env_values},
};
use crate::{Path, syntax, template::config::env_name, wording::some_of};

/// A variable with one of these in its name is about a server that runs in a pod of its own.
const BACKENDS: [&str; 10] =
    ["DB_", "DATABASE", "POSTGRES", "PGHOST", "MYSQL", "REDIS", "MONGO", "RABBIT", "KAFKA", "AMQP"];
/// In such a URL a bucket or a path stands where the host would.
const HOSTLESS_SCHEMES: [&str; 10] = ["s3", "s3a", "gs", "gcs", "az", "azblob", "file", "unix", "sqlite", "oci"];
/// The most addresses that are checked, since each may cost a request.
const MOST_ADDRESSES: usize = 16;

/// A host, and the port that follows it.
struct Address<'a> {
    host: &'a str,
    port: Option<i64>,
}

/// The addresses in a text: each cluster DNS name, the host of each URL, and a whole value of the form `host:port`.
fn addresses<'a>(name: &str, text: &'a str) -> Vec<Address<'a>> {
    let is_host = name.ends_with("HOST") || name.ends_with("ADDR") || name.ends_with("ADDRESS");
    if !is_host && !text.contains(':') && !text.contains(".svc") {
        return Vec::new();
    }
    let mut found = Vec::new();
    let words = text.lines().filter(|line| !line.trim_start().starts_with('#'));
    for word in words.flat_map(|line| line.split([' ', ',', ';', '"', '\'', '='])) {
        let (scheme, rest) = word.split_once("://").unwrap_or(("", word));
        let is_url = !scheme.is_empty();
        if HOSTLESS_SCHEMES.contains(&scheme) {
            continue;
        }
        let authority = rest.trim_start_matches('/').split(['/', '?']).next().unwrap_or_default();
        let authority = authority.rsplit('@').next().unwrap_or_default();
        let (host, port) =
            authority.split_once(':').map_or((authority, None), |(host, port)| (host, port.parse().ok()));
        let host = host.trim_end_matches('.');
        let is_whole_value = is_host && word == text;
        if syntax::subdomain(host).is_ok()
            && (is_url || is_whole_value || host.split('.').skip(1).any(|part| part == "svc"))
        {
            found.push(Address { host, port });
        }
    }
    found
}

pub(super) fn check(planned: Planned<'_>, pod: &Pod<'_>, namespace: &Namespace<'_>, findings: &mut Findings) {
    let mut texts: Vec<(Place, &str, &str)> = Vec::new();
    for (at, container) in pod.containers() {
        texts.extend(env_values(&at, container).into_iter().map(|(at, name, value)| (at.into(), name, value)));
        texts.extend(command_line(&at, container).into_iter().map(|(at, word)| (at.into(), "", word)));
    }
    // Secret config is skipped, because a message would reveal the host in it.
    if !planned.plan.secret_config {
        for (name, value) in pod.config {
            let key = planned.resolved.component.spec.config.keys().find(|key| env_name(key) == *name);
            let at = key.map_or_else(|| Path::new("spec.config"), |key| Path::new("spec.config").field(key));
            texts.push((Place::component(at), name, value));
        }
    }
    // Variables like these hold domain suffixes rather than addresses.
    texts.retain(|(_, name, _)| !["NO_PROXY", "no_proxy", "DOMAIN", "SUFFIX"].iter().any(|word| name.contains(word)));

    let mut seen = Vec::new();
    for (at, name, text) in texts {
        for address in addresses(name, text) {
            if seen.len() == MOST_ADDRESSES || seen.contains(&(address.host, address.port)) {
                continue;
            }
            seen.push((address.host, address.port));
            if ["localhost", "127.0.0.1"].contains(&address.host) {
                check_loopback(pod, &at, name, findings);
            } else {
                check_address(pod, &at, &address, namespace, findings);
            }
        }
    }
}

fn check_loopback(pod: &Pod<'_>, at: &Place, name: &str, findings: &mut Findings) {
    let is_alone = pod.running_containers().count() == 1 && !pod.annotations.keys().any(|key| key.contains("inject"));
    // A database's own tools, such as its probes, connect to localhost.
    let image = pod.spec.containers.first().and_then(|first| first.image.as_deref()).unwrap_or_default().to_uppercase();
    let is_the_server = BACKENDS.iter().chain(&["MARIADB", "VALKEY"]).any(|backend| image.contains(backend));
    if BACKENDS.iter().any(|backend| name.contains(backend))
        && is_alone
        && !is_the_server
        && !pod.is_on_host_network()
        && pod.hook.is_none()
    {
        let message = format!(
            "{name} points at localhost, which is this pod and has no such server; use the name of its Service"
        );
        findings.add(Code::Localhost, at.clone(), message);
    }
}

fn check_address(pod: &Pod<'_>, at: &Place, address: &Address<'_>, namespace: &Namespace<'_>, findings: &mut Findings) {
    let host = address.host;
    let parts: Vec<&str> = host.split('.').collect();
    let (service, within) = match parts[..] {
        [service] if namespace.is_cached(ClusterKind::Service, service) || namespace.has_component(service) => {
            (service, namespace.name())
        }
        // A short name may be anything, such as a host alias, so it is reported only if it is a typo for a Service's
        // name.
        [service] => {
            let is_near = |likely: &String| {
                service.len() > 3 && strsim::osa_distance(service, likely) == 1 && !service.ends_with(char::is_numeric)
            };
            if let Some(likely) = namespace.nearest(ClusterKind::Service, service).filter(is_near) {
                findings.add(
                    Code::ServiceMissing,
                    at.clone(),
                    format!("Service {service:?} does not exist yet; did you mean {likely:?}?"),
                );
            }
            return;
        }
        [service, within] if within == namespace.name() => (service, within),
        [service, "svc", "cluster", "local"] if service != namespace.name() => {
            let message = format!("{host} lacks the namespace; write {service}.{}.svc.cluster.local", namespace.name());
            findings.add(Code::ServiceMissing, at.clone(), message);
            return;
        }
        [.., service, within, "svc"] | [.., service, within, "svc", "cluster", "local"] => (service, within),
        _ => return,
    };
    if pod.is_on_host_network() && pod.spec.dns_policy.as_deref().is_none_or(|policy| policy == "ClusterFirst") {
        let message = format!(
            "on the host's network the pod uses the node's DNS, which does not know {host}; set dnsPolicy: ClusterFirstWithHostNet"
        );
        findings.add(Code::HostNetworkDns, Path::new("hostNetwork"), message);
    }
    if (service, within) == ("kubernetes", "default") {
        return;
    }
    let found = namespace.get_in(within, ClusterKind::Service, service);
    if matches!(found, Found::Missing) {
        let fix = match namespace.nearest(ClusterKind::Service, service) {
            Some(likely) => format!("did you mean {likely}.{}.svc?", namespace.name()),
            None => "create it, or correct the name".to_owned(),
        };
        let message = format!(
            "Service {service:?} does not exist yet in namespace {within:?}, so {host} does not resolve; {fix}"
        );
        findings.add(Code::ServiceMissing, at.clone(), message);
    }
    if let (Detail::Service { ports }, Some(port)) = (found.detail(), address.port)
        && !ports.is_empty()
        && !ports.contains(&port)
    {
        let fix = if within == namespace.name() {
            format!("use {}", some_of(ports, " or "))
        } else {
            "use one that it has".to_owned()
        };
        findings.add(Code::ServicePort, at.clone(), format!("Service {service:?} has no port {port}; {fix}"));
    }
}
