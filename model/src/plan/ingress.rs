//! `ingress`: an Ingress to the main port, and its certificate.

use k8s_openapi::api::networking::v1::{
    HTTPIngressPath, HTTPIngressRuleValue, Ingress, IngressBackend, IngressRule, IngressServiceBackend, IngressSpec,
    IngressTLS, ServiceBackendPort,
};

use super::{
    Certificate, CertificateIssuerRef, CertificateSecretTemplate, CertificateSpec, Child, Inputs, Object,
    child::ownership,
    service::{Ports, check_exposure},
};
use crate::{
    Kind, Path, Problems,
    api::{Component, Exposure, IssuerRef},
    field::Renderer,
    syntax,
    template::ingress::host,
    wording::quoted,
};

fn path(text: &str) -> Result<(), String> {
    let detour = ["//", "/./", "/../", "%2f", "%2F"].iter().any(|part| text.contains(part))
        || ["/.", "/.."].iter().any(|end| text.ends_with(end));
    if text.starts_with('/') && !detour && !text.contains(|c: char| c.is_whitespace() || c.is_control()) {
        return Ok(());
    }
    Err(format!("{} is not a path prefix; use one like /api, without spaces, //, /./ or /../", quoted(text)))
}

pub(super) fn check(component: &Component, problems: &mut Problems) {
    let Some(ingress) = &component.spec.ingress else { return };
    let at = Path::new("spec.ingress");
    if !ingress.host.is_empty() {
        problems.check(at.field("host"), host(&ingress.host));
    }
    problems.check(at.field("path"), ingress.path.as_deref().map_or(Ok(()), path));
    problems.check(at.field("className"), ingress.class_name.as_deref().map_or(Ok(()), syntax::subdomain));
    problems.check(at.field("tlsSecretName"), ingress.tls_secret_name.as_deref().map_or(Ok(()), syntax::subdomain));
    let Some(issuer) = &ingress.issuer_ref else { return };
    problems.check(at.field("issuerRef").field("name"), syntax::subdomain(&issuer.name));
    if ingress.tls_secret_name.is_some() {
        problems.invalid(at.field("tlsSecretName"), "cannot stand beside issuerRef; keep one of the two");
    }
    let built_in = issuer.group.as_deref().is_none_or(|group| group == "cert-manager.io");
    if let Some(kind) = issuer.kind.as_deref().filter(|kind| built_in && !["Issuer", "ClusterIssuer"].contains(kind)) {
        let message =
            format!("{} is no kind of cert-manager's; use Issuer or ClusterIssuer, or set `group`", quoted(kind));
        problems.invalid(at.field("issuerRef").field("kind"), message);
    }
}

pub(super) fn children(
    inputs: &Inputs<'_>,
    ports: &Ports,
    renderer: &mut Renderer,
    problems: &mut Problems,
) -> Vec<Child> {
    let Some(ingress) = &inputs.component.spec.ingress else { return Vec::new() };
    check_exposure(inputs, "spec.ingress", Exposure::Ingress, ports, problems);
    let mut host = ingress.host.clone();
    if host.is_empty() {
        let failures = renderer.failures.len();
        host = renderer.optional(inputs.compiled.ingress.host.as_ref()).unwrap_or_default();
        if host.is_empty() && renderer.failures.len() == failures {
            let message =
                format!("is required, since {} gives none; set one like shop.example.com", inputs.template_id());
            problems.invalid("spec.ingress.host", message);
        }
    }
    let mut children = Vec::new();
    let mut secret = ingress.tls_secret_name.clone();
    if let Some(issuer) = &ingress.issuer_ref {
        if !inputs.observed.serves(Kind::Certificate) {
            problems.notice("spec.ingress.issuerRef", "cert-manager is not installed; the certificate waits for it");
        }
        let name = inputs.child_name("tls");
        children.push(certificate(inputs, &name, &host, issuer));
        secret = Some(name);
    }

    let port = Some(ServiceBackendPort { number: ports.main.map(i32::from), name: None });
    let service = IngressServiceBackend { name: inputs.id.name.to_string(), port };
    let path = HTTPIngressPath {
        path: Some(ingress.path.clone().unwrap_or_else(|| "/".to_owned())),
        path_type: "Prefix".to_owned(),
        backend: IngressBackend { service: Some(service), resource: None },
    };
    let rule = IngressRule { host: Some(host.clone()), http: Some(HTTPIngressRuleValue { paths: vec![path] }) };
    let spec = IngressSpec {
        ingress_class_name: ingress.class_name.clone(),
        rules: Some(vec![rule]),
        tls: secret.map(|secret| vec![IngressTLS { hosts: Some(vec![host]), secret_name: Some(secret) }]),
        default_backend: None,
    };
    let object = Ingress { spec: Some(spec), ..Ingress::default() };
    let mut child = inputs.child(&inputs.id.name, Object::Ingress(Box::new(object)));
    child.annotate(renderer.map(&inputs.compiled.ingress.annotations));
    children.push(child);
    children
}

fn certificate(inputs: &Inputs<'_>, name: &str, host: &str, issuer: &IssuerRef) -> Child {
    let IssuerRef { name: issuer, kind, group } = issuer.clone();
    // cert-manager makes the Secret; the labels show that its name is this Component's.
    let labels = Some(ownership(inputs.id));
    let spec = CertificateSpec {
        secret_name: name.to_owned(),
        dns_names: Some(vec![host.to_owned()]),
        issuer_ref: CertificateIssuerRef { group, kind, name: issuer },
        secret_template: Some(CertificateSecretTemplate { labels }),
    };
    inputs.child(name, Object::Certificate(Box::new(Certificate::new(name, spec))))
}
