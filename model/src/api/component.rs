use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Condition, ResourceStatus, Role, Scalar, ServiceType, Strings, Unreadable, any_values, conditions_schema};

/// The Template to use, and the choices that it leaves open.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "stackgate.dev",
    version = "v1alpha1",
    kind = "Component",
    namespaced,
    category = "stackgate",
    status = "ComponentStatus",
    scale(
        spec_replicas_path = ".spec.replicas",
        status_replicas_path = ".status.replicas",
        label_selector_path = ".status.selector"
    ),
    selectable = ".spec.template",
    doc = "A Component is one workload, made by filling in a Template. It belongs to the Stack named like its namespace.",
    printcolumn(name = "Template", type_ = "string", json_path = ".spec.template"),
    printcolumn(name = "Version", type_ = "string", json_path = ".status.version"),
    printcolumn(name = "Ready", type_ = "string", json_path = r#".status.conditions[?(@.type=="Ready")].status"#),
    printcolumn(name = "Reason", type_ = "string", json_path = r#".status.conditions[?(@.type=="Ready")].reason"#),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Revision", type_ = "integer", json_path = ".status.templateRevision", priority = "1"),
    printcolumn(
        name = "Message",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="Ready")].message"#,
        priority = "1"
    )
)]
#[serde(rename_all = "camelCase")]
pub struct ComponentSpec {
    /// The name of its Template.
    pub template: String,
    /// A label value that groups Components (default: the Template's).
    pub category: Option<String>,
    /// `.Version`. Unset: the Stack's, its VersionSet's or the Template's.
    pub version: Option<String>,
    /// How many pods run. Unset: one at first, and then the count belongs to an autoscaler or a person.
    pub replicas: Option<i32>,
    /// Values for the Template's variables.
    #[serde(default)]
    #[schemars(schema_with = "any_values")]
    pub variables: BTreeMap<String, Value>,
    /// Values for the Template's config keys.
    #[serde(default)]
    pub config: Strings,
    /// Choices for the Template's volumes, by name.
    #[serde(default)]
    pub storage: BTreeMap<String, StorageChoice>,
    /// Secrets of your own in place of the Template's generated keys, by name.
    #[serde(default)]
    pub keys: BTreeMap<String, KeyChoice>,
    /// The Service's type, within the Template's `runtime.expose`.
    pub service_type: Option<ServiceType>,
    /// Components in this namespace that must be Ready before this one first starts. A Stack stops this one first.
    #[serde(default)]
    pub depends_on: Vec<String>,
    /// Like `dependsOn`, and every later change of its pods also waits until these are Ready on their present inputs.
    #[serde(default)]
    pub roll_after: Vec<String>,
    /// An Ingress to the Service's main port, if the Template's `runtime.expose` allows one.
    pub ingress: Option<IngressChoice>,
    /// Whether it takes over running objects that have its children's names, and that you may change and delete.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub adopt: bool,
    /// Pins a revision of its Template, by number or by content hash. Unset: it follows the Template's rollouts.
    pub template_revision: Option<IntOrString>,
    #[serde(skip)]
    pub unreadable: Unreadable,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StorageChoice {
    /// The volume's size. It may grow if its StorageClass allows, and never shrinks.
    pub size: Option<Scalar>,
    /// An existing claim to adopt for this volume, in place of `<component>-<volume>`. Keys then need a `secretRef`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claim_name: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KeyChoice {
    /// A Secret in this namespace, which you must be allowed to read.
    pub secret_ref: SecretRef,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SecretRef {
    /// The Secret's name.
    pub name: String,
    /// Its entry (default: the one that the Template names).
    pub key: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct IngressChoice {
    /// The host name (default: the Template's `runtime.ingressHost`).
    #[serde(default)]
    pub host: String,
    /// The path prefix (default `/`).
    pub path: Option<String>,
    /// The class of the Ingress. Unset: the cluster's default.
    pub class_name: Option<String>,
    /// A cert-manager issuer that makes the certificate `<name>-tls`.
    pub issuer_ref: Option<IssuerRef>,
    /// A Secret of your own that holds the certificate.
    pub tls_secret_name: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct IssuerRef {
    /// The issuer's name.
    pub name: String,
    /// `Issuer` (default), `ClusterIssuer`, or the kind of an external issuer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    /// The API group of an external issuer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
}

/// What runs, and which inputs that reflects.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ComponentStatus {
    /// The generation that this status reflects.
    pub observed_generation: i64,
    /// `Ready`, `Reconciling`, `Stalled` and `Skipped`.
    #[schemars(schema_with = "conditions_schema")]
    pub conditions: Vec<Condition>,
    /// The Template's role, kept so that a teardown needs no Template.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role: Option<Role>,
    /// What `.Version` resolved to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// All that it depends on: `spec.dependsOn`, `spec.rollAfter`, and the variables of type `component`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub depends_on: Vec<String>,
    /// How many pods are wanted.
    pub replicas: i32,
    /// How many pods are ready.
    pub ready_replicas: i32,
    /// The label selector of its pods, for an autoscaler.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<String>,
    /// A hash of the pod and config that were last applied.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_hash: Option<String>,
    /// The objects of its Template's `resources`, and whether each is ready.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub resources: Vec<ResourceStatus>,
    /// Its Template's `outputs`. One whose live value is not there yet is missing.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub outputs: Strings,
    /// The generation of the Template that this status reflects.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub template_generation: Option<i64>,
    /// The generation of the Stack that this status reflects.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stack_generation: Option<i64>,
    /// The generation of the VersionSet that this status reflects.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version_set_generation: Option<i64>,
    /// The revision of the Template that it runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub template_revision: Option<i64>,
    /// The revision of the VersionSet that it runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version_set_revision: Option<i64>,
}
