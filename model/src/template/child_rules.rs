//! What may be a resource, and what a resource may carry. The rules for metadata hold after rendering too.

use kube::core::GroupVersionKind;
use serde_json::Value;

use super::rbac;
use crate::{
    Kind, Path, Problems,
    api::{GROUP, ResourceTemplate, TemplateSpec},
    labels, syntax,
};

/// The kinds, by API group, whose objects can be deleted and recreated without losing data.
const HOLD_NO_DATA: &[(&str, &[&str])] = &[
    (
        "",
        &[
            "ConfigMap",
            "Endpoints",
            "LimitRange",
            "PodTemplate",
            "ResourceQuota",
            "Secret",
            "Service",
            "ServiceAccount",
        ],
    ),
    ("apps", &["DaemonSet", "Deployment", "ReplicaSet"]),
    ("autoscaling", &["HorizontalPodAutoscaler"]),
    ("autoscaling.k8s.io", &["VerticalPodAutoscaler"]),
    ("batch", &["CronJob"]),
    ("cert-manager.io", &["Certificate", "ClusterIssuer", "Issuer"]),
    ("cilium.io", &["CiliumNetworkPolicy"]),
    ("coordination.k8s.io", &["Lease"]),
    ("discovery.k8s.io", &["EndpointSlice"]),
    ("external-secrets.io", &["ExternalSecret"]),
    (
        "gateway.networking.k8s.io",
        &[
            "BackendTLSPolicy",
            "GRPCRoute",
            "Gateway",
            "HTTPRoute",
            "ReferenceGrant",
            "TCPRoute",
            "TLSRoute",
            "UDPRoute",
        ],
    ),
    ("keda.sh", &["ScaledObject"]),
    ("monitoring.coreos.com", &["PodMonitor", "Probe", "PrometheusRule", "ServiceMonitor"]),
    ("networking.istio.io", &["DestinationRule", "VirtualService"]),
    ("networking.k8s.io", &["Ingress", "IngressClass", "NetworkPolicy"]),
    ("node.k8s.io", &["RuntimeClass"]),
    ("policy", &["PodDisruptionBudget"]),
    (rbac::GROUP, &["ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding"]),
    ("scheduling.k8s.io", &["PriorityClass"]),
    ("source.toolkit.fluxcd.io", &["GitRepository", "HelmChart", "HelmRepository", "OCIRepository"]),
    ("storage.k8s.io", &["StorageClass"]),
];

pub(crate) fn may_hold_data(group: &str, kind: &str) -> bool {
    !HOLD_NO_DATA.iter().any(|(known, kinds)| *known == group && kinds.contains(&kind))
}

pub(super) fn check_kind(kind: &GroupVersionKind) -> Result<(), String> {
    let fix = match (kind.group.as_str(), kind.kind.as_str()) {
        ("", "Pod") => "run pods with `runtime`",
        ("batch", "Job") => "use `hooks`, or a Template whose runtime.kind is Job",
        ("", "List") => "give each of its items an entry of its own",
        ("", "Namespace") => "a Stack makes a namespace",
        (GROUP, _) => "apply it beside the Component, or use `monitors` for a WorkloadMonitor",
        ("admissionregistration.k8s.io" | "apiextensions.k8s.io" | "apiregistration.k8s.io", _) => {
            "it would change the whole cluster's API, so install it apart"
        }
        _ => return Ok(()),
    };
    Err(format!("a {} can never be a child; {fix}", kind.kind))
}

/// Whether only a Template with a `namespaceSelector` may make objects of this kind.
pub(crate) fn needs_namespace_selector(kind: Kind) -> bool {
    !kind.is_namespaced() || kind.resource().group == rbac::GROUP
}

/// Checks a resource as it is written.
pub(super) fn check_declared(
    spec: &TemplateSpec,
    source: &ResourceTemplate,
    kind: Kind,
    at: &Path,
    problems: &mut Problems,
) {
    let group = kind.resource().group;
    if source.retain.is_none() && may_hold_data(&group, kind.name()) {
        let message = format!(
            "is required, since a {kind} may hold data; set true to keep it when its Component goes, or false to delete it"
        );
        problems.invalid(at.field("retain"), message);
    }
    if spec.namespace_selector.is_none() && needs_namespace_selector(kind) {
        let message =
            format!("is required, since anyone with a namespace could get the {kind} of {at}; select who may");
        problems.invalid("spec.namespaceSelector", message);
    }
    let at = at.field("object");
    let object = &source.object;
    for (path, message) in faults(object, kind) {
        problems.invalid(at.join(&path), message);
    }
    if let Some(namespace) = object["metadata"]["namespace"].as_str()
        && (!kind.is_namespaced() || !namespace.contains("{{"))
    {
        problems.invalid(at.join(&Path::new("metadata.namespace")), wrong_namespace(kind));
    }
    let runs_as_flux = ["helm.toolkit.fluxcd.io", "kustomize.toolkit.fluxcd.io"].contains(&group.as_str());
    if runs_as_flux
        && object["spec"]["serviceAccountName"].as_str().is_none_or(|name| name.is_empty() || name.contains("{{"))
    {
        let message = format!(
            "is not written out, so Flux may install this {kind} as cluster-admin, with tenants' values; name a ServiceAccount"
        );
        problems.notice(at.join(&Path::new("spec.serviceAccountName")), message);
    }
}

pub(crate) fn wrong_namespace(kind: Kind) -> String {
    if kind.is_namespaced() {
        "a resource lives in its Component's namespace, never in another; remove this".to_owned()
    } else {
        format!("a {kind} is cluster-scoped, and has no namespace; remove this")
    }
}

/// Returns the forbidden fields of an object, each as its path and a message. A value that is still a template is
/// skipped.
pub(crate) fn faults(object: &Value, kind: Kind) -> Vec<(Path, String)> {
    let mut faults = Vec::new();
    let mut fault = |path: Path, message: &str| faults.push((path, message.to_owned()));
    if !object["status"].is_null() {
        fault(Path::new("status"), "is for the object's controller to write; remove it");
    }
    let metadata = Path::new("metadata");
    for (field, _) in object["metadata"].as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
        match field.as_str() {
            "ownerReferences" | "finalizers" => {
                fault(
                    metadata.field(field),
                    "would decide when the object goes, which is Stackgate's to do; remove it",
                );
            }
            "generateName" => fault(metadata.field(field), "would give a new object each time; use `name`"),
            "uid"
            | "resourceVersion"
            | "generation"
            | "creationTimestamp"
            | "deletionTimestamp"
            | "managedFields"
            | "deletionGracePeriodSeconds"
            | "selfLink" => {
                fault(metadata.field(field), "is for the API server to write; remove it");
            }
            _ => {}
        }
    }
    for map in ["labels", "annotations"] {
        for (key, value) in object["metadata"][map].as_object().into_iter().flatten() {
            let at = metadata.field(map).field(key);
            let label_value = value.as_str().filter(|value| map == "labels" && !value.contains("{{"));
            if labels::reserved(key) {
                fault(at, "is Stackgate's to set; choose another key");
            } else if map == "labels" && key.contains("aggregate-to-") {
                fault(at, "would add the object's rules to another role; remove it");
            } else if let Err(message) = syntax::label_key(key).and(label_value.map_or(Ok(()), syntax::label_value))
                && !key.contains("{{")
            {
                fault(at, &message);
            }
        }
    }
    if kind.resource().group == rbac::GROUP {
        faults.extend(rbac::faults(object));
    }
    faults
}
