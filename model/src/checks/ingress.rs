//! An Ingress that no controller serves, a route that is taken, and a certificate that will not come or not fit.

use super::{
    ClusterKind, Code, Lookup, Planned,
    cluster_object::Detail,
    finding::{Findings, Place},
    namespace::{Found, Namespace},
    pod::Pod,
    probes::NOT_HTTP,
    references::missing,
};
use crate::{
    Kind, Path,
    api::{IngressChoice, Strings},
    plan::Object,
    wording::{nearest, quoted, some_of},
};

const CLASS_ANNOTATION: &str = "kubernetes.io/ingress.class";
const ISSUER_ANNOTATIONS: [(&str, ClusterKind); 2] =
    [("cert-manager.io/issuer", ClusterKind::Issuer), ("cert-manager.io/cluster-issuer", ClusterKind::ClusterIssuer)];
/// The top-level domains for which no public CA issues certificates.
const PRIVATE_DOMAINS: [&str; 7] = ["local", "localhost", "internal", "lan", "svc", "test", "home"];

/// The most Components whose routes are compared with this one, so that the cost of a namespace stays linear.
const MOST_COMPARED: usize = 128;

/// The Ingress of a Component.
struct Route<'a> {
    choice: &'a IngressChoice,
    host: &'a str,
    path: &'a str,
    annotations: &'a Strings,
}

fn at(field: &str) -> Place {
    Place::component(Path::new("spec.ingress").field(field))
}

fn annotation_at(key: &str) -> Place {
    Place::template(Path::new("spec.runtime.ingressAnnotations").field(key))
}

pub(super) fn check(planned: Planned<'_>, pod: &Pod<'_>, namespace: &Namespace<'_>, findings: &mut Findings) {
    let Some(choice) = &planned.resolved.component.spec.ingress else { return };
    let own = namespace.children(ClusterKind::Ingress).find(|child| child.id.name == planned.resolved.id.name);
    let Some(Object::Ingress(ingress)) = own.map(|child| &child.object) else { return };
    let Some(host) = ingress.spec.as_ref().and_then(|spec| spec.rules.as_ref()?.first()?.host.as_deref()) else {
        return;
    };
    let no_annotations = Strings::new();
    let annotations = ingress.metadata.annotations.as_ref().unwrap_or(&no_annotations);
    let route = Route { choice, host, path: choice.path.as_deref().unwrap_or("/"), annotations };

    let default_class = check_class(&route, namespace, findings);
    check_is_free(planned, &route, default_class.as_deref(), namespace, findings);
    check_path(&route, pod, findings);
    check_issuers(planned, &route, namespace, findings);
    check_tls_secret(&route, namespace, findings);
}

/// Checks the Ingress's class, and returns the name of the cluster's default class.
fn check_class(route: &Route<'_>, namespace: &Namespace<'_>, findings: &mut Findings) -> Option<String> {
    let classes =
        namespace.cluster.find(&Lookup { kind: ClusterKind::IngressClass, namespace: String::new(), name: None })?;
    let names = || classes.iter().map(|class| class.name.as_str());
    let default = classes.iter().find(|class| matches!(class.detail, Detail::Class { is_default: true, .. }));
    let serves_any =
        classes.iter().any(|class| matches!(&class.detail, Detail::Class { driver, .. } if driver.contains("traefik")));
    match &route.choice.class_name {
        Some(name) if names().all(|known| known != name) => {
            let fix = match nearest(name, names()) {
                Some(likely) => format!("did you mean {likely:?}?"),
                None if classes.is_empty() => "install an ingress controller".to_owned(),
                None => format!("use one of {}", some_of(names(), ", ")),
            };
            let message =
                format!("IngressClass {name:?} does not exist yet, so no controller serves the Ingress; {fix}");
            findings.add(Code::ClassMissing, at("className"), message);
        }
        None if default.is_none()
            && !classes.is_empty()
            && !serves_any
            && !route.annotations.contains_key(CLASS_ANNOTATION) =>
        {
            let names = some_of(names(), ", ");
            findings.add(
                Code::NoDefaultClass,
                at("className"),
                format!("no IngressClass is the default, so no controller may serve the Ingress; set one of {names}"),
            );
        }
        _ => {}
    }
    default.map(|class| class.name.clone())
}

/// Checks that no other Ingress serves the same host and path. The message names the other Ingress only if it is in the
/// same namespace.
fn check_is_free(
    planned: Planned<'_>,
    route: &Route<'_>,
    default_class: Option<&str>,
    namespace: &Namespace<'_>,
    findings: &mut Findings,
) {
    if route.annotations.get("nginx.ingress.kubernetes.io/canary").is_some_and(|canary| canary == "true") {
        return;
    }
    let own_class = route.choice.class_name.as_ref().or(route.annotations.get(CLASS_ANNOTATION));
    let own_class = own_class.map(String::as_str).or(default_class);
    let everywhere = Lookup { kind: ClusterKind::Ingress, namespace: String::new(), name: None };
    for other in namespace.cluster.find(&everywhere).unwrap_or_default() {
        let Detail::Ingress { class, routes } = &other.detail else { continue };
        let is_here = other.namespace == namespace.name();
        let is_own = is_here && other.name == *planned.resolved.id.name;
        let class = class.as_deref().or(default_class);
        let shares_class = class.zip(own_class).is_none_or(|(class, own)| class == own);
        let is_same = |(host, path): &(String, String)| {
            host == route.host && path.trim_end_matches('/') == route.path.trim_end_matches('/')
        };
        if !is_own && shares_class && routes.iter().any(is_same) {
            let whose = if is_here {
                format!("Ingress {:?}", other.name)
            } else {
                "an Ingress in another namespace".to_owned()
            };
            let message = format!(
                "{whose} already serves {}{}, and only one gets the traffic; choose another host or path",
                route.host, route.path
            );
            findings.add(Code::HostTaken, at("host"), message);
            return;
        }
    }
    // A Component that is applied in the same file may not have its Ingress yet.
    let resolved = planned.resolved;
    for id in resolved.observed.neighbours(&resolved.id, MOST_COMPARED / 2).iter().filter(|id| **id != resolved.id) {
        let Some(other) = resolved.observed.component(id) else { continue };
        let is_same = |theirs: &IngressChoice| {
            theirs.host == route.host
                && theirs.path == route.choice.path
                && theirs.class_name == route.choice.class_name
        };
        // Another Template may make the other Ingress a canary, so only Components of the same Template are compared.
        let is_alike = other.spec.template == resolved.component.spec.template
            && route.annotations.keys().all(|key| !key.contains("canary"));
        if is_alike && other.spec.ingress.as_ref().is_some_and(is_same) {
            let message = format!(
                "{id} asks for {}{} too, and only one gets the traffic; choose another host or path",
                route.host, route.path
            );
            findings.add(Code::HostTaken, at("host"), message);
            return;
        }
    }
}

fn check_path(route: &Route<'_>, pod: &Pod<'_>, findings: &mut Findings) {
    const REWRITE: &str = "nginx.ingress.kubernetes.io/rewrite-target";
    let rewrite = route.annotations.get(REWRITE);
    let takes_patterns = rewrite.is_some() || route.annotations.keys().any(|key| key.ends_with("/use-regex"));
    if route.path.contains(['*', '(', '$', '?']) && !takes_patterns {
        let message = format!(
            "{} is matched letter by letter as a prefix, not as a pattern; write only its fixed start",
            quoted(route.path)
        );
        findings.add(Code::IngressPath, at("path"), message);
    }
    if rewrite.is_some_and(|target| target.contains("$1") || target.contains("$2")) && !route.path.contains('(') {
        let message = "has no group for the Template's rewrite-target to use, so every request goes to the same URL; remove that annotation";
        findings.add(Code::IngressPath, at("path"), message);
    }
    if let Some(main) = pod.service_ports.first()
        && let Some((port, server)) = NOT_HTTP.iter().find(|(port, server)| *port == main.port && *server != "gRPC")
    {
        let message = format!(
            "an Ingress carries only HTTP, and port {port} is for {server}; use a Service of the type LoadBalancer"
        );
        findings.add(Code::IngressPath, Place::component("spec.ingress"), message);
    }
}

fn check_issuers(planned: Planned<'_>, route: &Route<'_>, namespace: &Namespace<'_>, findings: &mut Findings) {
    // A missing cert-manager is reported by planning.
    if !planned.resolved.observed.serves(Kind::Certificate) {
        return;
    }
    if let Some(issuer) = &route.choice.issuer_ref
        && issuer.group.as_deref().is_none_or(|group| group == "cert-manager.io")
    {
        let kind = if issuer.kind.as_deref() == Some("ClusterIssuer") {
            ClusterKind::ClusterIssuer
        } else {
            ClusterKind::Issuer
        };
        check_issuer(route, &at("issuerRef"), (kind, &issuer.name), namespace, findings);
    }
    if route.annotations.contains_key("cert-manager.io/issuer-group")
        || route.annotations.contains_key("cert-manager.io/issuer-kind")
    {
        return;
    }
    for (key, kind) in ISSUER_ANNOTATIONS {
        let Some(name) = route.annotations.get(key) else { continue };
        check_issuer(route, &annotation_at(key), (kind, name), namespace, findings);
        if route.choice.tls_secret_name.is_none() && route.choice.issuer_ref.is_none() {
            let message = format!(
                "the Template's annotation {key} gets a certificate only for a Secret that is named here; set one"
            );
            findings.add(Code::TlsSecret, at("tlsSecretName"), message);
        }
    }
}

fn check_issuer(
    route: &Route<'_>,
    at: &Place,
    (kind, name): (ClusterKind, &str),
    namespace: &Namespace<'_>,
    findings: &mut Findings,
) {
    let found = namespace.get(kind, name);
    if let Detail::Issuer { is_acme, is_public, solves_dns } = found.detail() {
        let ending = route.host.rsplit('.').next().unwrap_or_default();
        let message = if *is_acme && !solves_dns && route.host.starts_with("*.") {
            format!(
                "{} {name:?} has no dns01 solver, which a wildcard host needs; use another issuer, or a single host",
                kind.name()
            )
        } else if *is_public && (PRIVATE_DOMAINS.contains(&ending) || !route.host.contains('.')) {
            format!(
                "Let's Encrypt issues no certificate for {}, which is not a public name; use another issuer",
                route.host
            )
        } else {
            return;
        };
        findings.add(Code::IssuerUnfit, at.clone(), message);
        return;
    }
    let other = if kind == ClusterKind::Issuer { ClusterKind::ClusterIssuer } else { ClusterKind::Issuer };
    if matches!(namespace.get(other, name), Found::Object(_)) {
        let message = format!(
            "there is no {} {name:?}, but the {} of that name exists; refer to that kind",
            kind.name(),
            other.name()
        );
        findings.add(Code::IssuerUnfit, at.clone(), message);
    } else if matches!(found, Found::Missing) {
        findings.add(Code::IssuerMissing, at.clone(), missing(namespace, kind, name, "the certificate waits for it"));
    }
}

fn check_tls_secret(route: &Route<'_>, namespace: &Namespace<'_>, findings: &mut Findings) {
    let Some(name) = &route.choice.tls_secret_name else { return };
    // With one of these annotations cert-manager makes the Secret, and keeps it fit for the host.
    if route.annotations.keys().any(|key| key.starts_with("cert-manager.io/") || key == "kubernetes.io/tls-acme") {
        return;
    }
    let found = namespace.get(ClusterKind::Secret, name);
    if matches!(found, Found::Missing) {
        let message = missing(namespace, ClusterKind::Secret, name, "clients get the controller's own certificate");
        findings.add(Code::SecretMissing, at("tlsSecretName"), message);
    }
    let Some(data) = found.data() else { return };
    let fault = match &data.certificate {
        _ if !data.keys.contains("tls.crt") || !data.keys.contains("tls.key") => {
            "lacks tls.crt or tls.key; make it with `kubectl create secret tls`".to_owned()
        }
        Some(certificate) if !certificate.hosts.iter().any(|name| covers(name, route.host)) => {
            format!("holds a certificate that is not for {}; use one that is", route.host)
        }
        Some(certificate) if namespace.cluster.now().is_some_and(|now| now > certificate.not_after) => {
            "holds a certificate that has expired; renew it".to_owned()
        }
        _ => return,
    };
    findings.add(Code::TlsSecret, at("tlsSecretName"), format!("Secret {name:?} {fault}"));
}

/// Returns true if a certificate's name covers a host. A wildcard matches exactly one DNS label.
fn covers(name: &str, host: &str) -> bool {
    let domain = host.split_once('.').map(|(_, domain)| domain);
    name == host || name.strip_prefix("*.").is_some_and(|wildcard| Some(wildcard) == domain)
}
