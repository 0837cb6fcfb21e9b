//! What the checks keep of other people's objects.

use std::collections::{BTreeMap, BTreeSet};

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::core::v1::Taint;
use serde::Deserialize;
use serde_json::Value;
use x509_parser::{extensions::GeneralName, pem::parse_x509_pem};

use super::ClusterKind;
use crate::{api::Strings, quantity::Amount};

/// Amounts by the name of their resource.
pub(super) type Amounts = BTreeMap<String, Amount>;

/// The little that is kept of an object. It never holds a Secret's values.
#[derive(Debug)]
pub struct ClusterObject {
    pub(super) kind: ClusterKind,
    pub(super) namespace: String,
    pub(super) name: String,
    pub(super) detail: Detail,
}

#[derive(Debug)]
pub(super) enum Detail {
    /// Only the object's existence is known.
    None,
    Data(Data),
    Claim {
        access_modes: Vec<String>,
    },
    /// The ports are empty if a client can use any: the Service is headless, or only a name for another host.
    Service {
        ports: Vec<i64>,
    },
    Quota {
        hard: Amounts,
        used: Amounts,
    },
    Limits(Vec<Limit>),
    Node(Node),
    Autoscaler(Autoscaler),
    /// An `IngressClass` with its controller, or a StorageClass with its provisioner.
    Class {
        driver: String,
        is_default: bool,
    },
    Ingress {
        class: Option<String>,
        routes: Vec<(String, String)>,
    },
    Issuer {
        is_acme: bool,
        is_public: bool,
        solves_dns: bool,
    },
    MakesSecret(String),
}

/// A ConfigMap or Secret.
#[derive(Debug, Default)]
pub(super) struct Data {
    pub type_: String,
    pub keys: BTreeSet<String>,
    /// The keys whose value is one word and a line break, as `echo` without `-n` writes it.
    pub with_line_break: BTreeSet<String>,
    /// The registries that a pull Secret has credentials for.
    pub registries: Vec<String>,
    pub certificate: Option<Certificate>,
}

#[derive(Debug)]
pub(super) struct Certificate {
    pub hosts: Vec<String>,
    pub not_after: i64,
}

/// One entry of a limit range.
#[derive(Debug)]
pub(super) struct Limit {
    pub type_: String,
    pub min: Amounts,
    pub max: Amounts,
    pub default: Amounts,
    pub default_request: Amounts,
}

#[derive(Debug)]
pub(super) struct Node {
    pub labels: Strings,
    pub taints: Vec<Taint>,
    pub allocatable: Amounts,
}

#[derive(Debug)]
pub(super) struct Autoscaler {
    pub target_kind: String,
    pub target_name: String,
    pub min_replicas: i64,
    /// The resources whose use it compares with the pods' requests.
    pub utilization_of: Vec<String>,
}

impl ClusterObject {
    /// Reads an object as the API server sends it, or as a file has it. What is malformed counts as unset.
    pub fn read(kind: ClusterKind, namespace: &str, object: &Value) -> Self {
        let name = text(&object["metadata"]["name"]);
        Self { detail: detail(kind, &name, object), ..Self::unread(kind, namespace, &name) }
    }

    /// Returns an object that is known to exist, but whose content may not be read.
    pub fn unread(kind: ClusterKind, namespace: &str, name: &str) -> Self {
        let namespace = if kind.is_namespaced() { namespace } else { "" };
        Self { kind, namespace: namespace.to_owned(), name: name.to_owned(), detail: Detail::None }
    }

    pub(super) fn data(&self) -> Option<&Data> {
        if let Detail::Data(data) = &self.detail { Some(data) } else { None }
    }
}

fn detail(kind: ClusterKind, name: &str, object: &Value) -> Detail {
    let spec = &object["spec"];
    let annotation = |key: &str| object["metadata"]["annotations"][key].as_str();
    match kind {
        ClusterKind::Secret | ClusterKind::ConfigMap => Detail::Data(data(kind, object)),
        ClusterKind::PersistentVolumeClaim => {
            Detail::Claim { access_modes: list(&spec["accessModes"]).map(text).collect() }
        }
        ClusterKind::Service if spec["clusterIP"] == "None" || spec["type"] == "ExternalName" => {
            Detail::Service { ports: Vec::new() }
        }
        ClusterKind::Service => {
            Detail::Service { ports: list(&spec["ports"]).filter_map(|port| port["port"].as_i64()).collect() }
        }
        ClusterKind::ResourceQuota => quota(object),
        ClusterKind::LimitRange => Detail::Limits(list(&spec["limits"]).map(limit).collect()),
        ClusterKind::Node => Detail::Node(Node {
            labels: Strings::deserialize(&object["metadata"]["labels"]).unwrap_or_default(),
            taints: Vec::deserialize(&spec["taints"]).unwrap_or_default(),
            allocatable: amounts(&object["status"]["allocatable"]),
        }),
        ClusterKind::HorizontalPodAutoscaler => Detail::Autoscaler(autoscaler(spec)),
        ClusterKind::StorageClass => Detail::Class {
            driver: text(&object["provisioner"]),
            is_default: [
                "storageclass.kubernetes.io/is-default-class",
                "storageclass.beta.kubernetes.io/is-default-class",
            ]
            .iter()
            .any(|key| annotation(key) == Some("true")),
        },
        ClusterKind::IngressClass => Detail::Class {
            driver: text(&spec["controller"]),
            is_default: annotation("ingressclass.kubernetes.io/is-default-class") == Some("true"),
        },
        // A canary is meant to share its routes with another Ingress.
        ClusterKind::Ingress if annotation("nginx.ingress.kubernetes.io/canary") == Some("true") => Detail::None,
        ClusterKind::Ingress => Detail::Ingress {
            class: spec["ingressClassName"].as_str().or(annotation("kubernetes.io/ingress.class")).map(str::to_owned),
            routes: routes(spec),
        },
        ClusterKind::Issuer | ClusterKind::ClusterIssuer => Detail::Issuer {
            is_acme: spec["acme"].is_object(),
            is_public: text(&spec["acme"]["server"]).contains("letsencrypt.org"),
            solves_dns: list(&spec["acme"]["solvers"]).any(|solver| solver["dns01"].is_object()),
        },
        ClusterKind::Certificate => Detail::MakesSecret(text(&spec["secretName"])),
        ClusterKind::ExternalSecret => Detail::MakesSecret(spec["target"]["name"].as_str().unwrap_or(name).to_owned()),
        ClusterKind::SealedSecret => Detail::MakesSecret(name.to_owned()),
        ClusterKind::ServiceAccount | ClusterKind::PriorityClass | ClusterKind::RuntimeClass => Detail::None,
    }
}

fn data(kind: ClusterKind, object: &Value) -> Data {
    let mut data = Data { type_: object["type"].as_str().unwrap_or("Opaque").to_owned(), ..Data::default() };
    data.keys.extend(entries(&object["binaryData"]).map(|(key, _)| key.clone()));
    for field in ["data", "stringData"] {
        for (key, value) in entries(&object[field]) {
            data.keys.insert(key.clone());
            if kind == ClusterKind::ConfigMap {
                continue;
            }
            let value = value.as_str().unwrap_or_default();
            let value = if field == "data" { BASE64_STANDARD.decode(value).unwrap_or_default() } else { value.into() };
            if value.strip_suffix(b"\n").is_some_and(|word| !word.is_empty() && word.iter().all(u8::is_ascii_graphic)) {
                data.with_line_break.insert(key.clone());
            }
            match key.as_str() {
                "tls.crt" => data.certificate = certificate(&value),
                ".dockerconfigjson" => {
                    let config: Value = serde_json::from_slice(&value).unwrap_or_default();
                    data.registries = entries(&config["auths"]).map(|(registry, _)| registry.clone()).collect();
                }
                _ => {}
            }
        }
    }
    data
}

fn certificate(pem: &[u8]) -> Option<Certificate> {
    let (_, pem) = parse_x509_pem(pem).ok()?;
    let leaf = pem.parse_x509().ok()?;
    let mut hosts = Vec::new();
    for name in leaf.subject_alternative_name().ok()?.iter().flat_map(|names| &names.value.general_names) {
        if let GeneralName::DNSName(host) = name {
            hosts.push(host.to_lowercase());
        }
    }
    if hosts.is_empty() {
        hosts.extend(leaf.subject().iter_common_name().filter_map(|name| name.as_str().ok()).map(str::to_lowercase));
    }
    Some(Certificate { hosts, not_after: leaf.validity().not_after.timestamp() })
}

/// A quota that counts only some pods is left to preflight.
fn quota(object: &Value) -> Detail {
    let spec = &object["spec"];
    if list(&spec["scopes"]).next().is_some() || spec["scopeSelector"].is_object() {
        return Detail::None;
    }
    Detail::Quota { hard: amounts(&spec["hard"]), used: amounts(&object["status"]["used"]) }
}

fn limit(entry: &Value) -> Limit {
    let mut limit = Limit {
        type_: text(&entry["type"]),
        min: amounts(&entry["min"]),
        max: amounts(&entry["max"]),
        default: amounts(&entry["default"]),
        default_request: amounts(&entry["defaultRequest"]),
    };
    // A file lacks the defaults that the API server fills in.
    fill(&mut limit.default, &limit.max);
    fill(&mut limit.default_request, &limit.default);
    fill(&mut limit.default_request, &limit.min);
    limit
}

/// Adds the defaults for which there is no amount yet.
pub(super) fn fill(amounts: &mut Amounts, defaults: &Amounts) {
    for (resource, amount) in defaults {
        amounts.entry(resource.clone()).or_insert(*amount);
    }
}

fn autoscaler(spec: &Value) -> Autoscaler {
    let resources = list(&spec["metrics"]).map(|metric| &metric["resource"]);
    let by_utilization = resources.filter(|resource| resource["target"]["type"] == "Utilization");
    let mut utilization_of: Vec<String> = by_utilization.map(|resource| text(&resource["name"])).collect();
    if list(&spec["metrics"]).next().is_none() {
        utilization_of.push("cpu".to_owned());
    }
    Autoscaler {
        target_kind: text(&spec["scaleTargetRef"]["kind"]),
        target_name: text(&spec["scaleTargetRef"]["name"]),
        min_replicas: spec["minReplicas"].as_i64().unwrap_or(1),
        utilization_of,
    }
}

/// Each host and path that an Ingress serves.
fn routes(spec: &Value) -> Vec<(String, String)> {
    let mut routes = Vec::new();
    for rule in list(&spec["rules"]) {
        let prefixes = list(&rule["http"]["paths"]).filter(|path| path["pathType"] != "Exact");
        routes.extend(prefixes.map(|path| (text(&rule["host"]), text(&path["path"]))));
    }
    routes
}

fn amounts(map: &Value) -> Amounts {
    let amount = |value: &Value| Amount::parse(&value.as_str().map_or_else(|| value.to_string(), str::to_owned)).ok();
    entries(map).filter_map(|(resource, value)| Some((resource.clone(), amount(value)?))).collect()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}
