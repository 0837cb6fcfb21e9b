use std::{collections::BTreeMap, sync::LazyLock};

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    ConcurrencyPolicy, Condition, History, Hook, JobSettings, PodManagementPolicy, ResourceTemplate, RolloutStatus,
    RolloutStrategy, Scalar, Selector, Strings, Unreadable, Variable, WorkloadKind, any_object, conditions_schema,
    templated_map, yes,
};

/// What a kind of workload looks like, and what its users may choose. It has either `runtime` and
/// `resources`, or one of them, for Components, or else `release`, to attach monitors to Flux HelmReleases.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "stackgate.dev",
    version = "v1alpha1",
    kind = "Template",
    category = "stackgate",
    status = "TemplateStatus",
    doc = "A Template describes a kind of workload, and the variables and config that its Components may set.",
    printcolumn(name = "Role", type_ = "string", json_path = r".metadata.labels.stackgate\.dev/role"),
    printcolumn(name = "Category", type_ = "string", json_path = ".spec.category"),
    printcolumn(name = "Version", type_ = "string", json_path = ".spec.version"),
    printcolumn(name = "Components", type_ = "integer", json_path = ".status.components"),
    printcolumn(name = "Ready", type_ = "string", json_path = r#".status.conditions[?(@.type=="Ready")].status"#),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Revision", type_ = "integer", json_path = ".status.revision", priority = "1"),
    printcolumn(
        name = "Reason",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="Ready")].reason"#,
        priority = "1"
    )
)]
#[serde(rename_all = "camelCase", default)]
pub struct TemplateSpec {
    /// What this Template is for, as `stackgate explain` shows it.
    pub description: Option<String>,
    /// A label value that groups Components. A Component's own wins.
    pub category: Option<String>,
    /// `Module` (default): stopped first. `Resource`: stateful, stopped last, and runs on while its Stack is disabled.
    pub role: Role,
    /// The last fallback for `.Version`.
    pub version: Option<String>,
    /// The namespaces where it may be used. Unset: anywhere but Stackgate's own.
    pub namespace_selector: Option<Selector>,
    /// Templates whose retained data its Components may take over.
    pub replaces: Vec<String>,
    /// What a Component may set, by name. Templates read them as `.Variables.<name>`.
    pub variables: BTreeMap<String, Variable>,
    /// The configuration that reaches the pods as environment variables and files.
    pub config: Option<Config>,
    /// Secrets that are generated once for each Component.
    pub keys: Vec<Key>,
    /// Persistent volumes for each Component.
    pub storage: Vec<Storage>,
    /// The pods, and how they are reached.
    pub runtime: Option<Runtime>,
    /// Jobs that run before or after each change of the pods, such as a migration.
    pub hooks: Vec<Hook>,
    /// Further objects of any kind for each Component, such as an autoscaler or an operator's database.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub resources: Vec<ResourceTemplate>,
    /// What a Component tells others, in its status and as `.Outputs.<name>` of a variable. Values are templates.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub outputs: BTreeMap<String, Scalar>,
    /// The Flux HelmReleases that get this Template's monitors.
    pub release: Option<Release>,
    /// WorkloadMonitors to make for each Component or HelmRelease.
    pub monitors: Vec<Monitor>,
    /// How an edit reaches its Components. Unset: all at once.
    pub rollout: Option<RolloutStrategy>,
    /// Named templates that any template string may call, as `{{ include "<name>" . }}`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub helpers: Strings,
    #[serde(skip)]
    pub history: History,
    #[serde(skip)]
    pub unreadable: Unreadable,
}

impl TemplateSpec {
    /// Whether Components can use it, as opposed to HelmReleases.
    pub fn is_for_components(&self) -> bool {
        self.runtime.is_some() || (self.release.is_none() && !self.resources.is_empty())
    }

    /// Its `runtime`, or for a Template that has only `resources`, one that asks for nothing.
    pub(crate) fn runtime_or_empty(&self) -> &Runtime {
        static EMPTY: LazyLock<Runtime> = LazyLock::new(Runtime::default);
        self.runtime.as_ref().unwrap_or(&EMPTY)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum Role {
    #[default]
    Module,
    Resource,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Config {
    /// The keys that a Component may set, and their values where it does not. Values are templates.
    #[serde(default)]
    pub defaults: Strings,
    /// A pattern for further keys that a Component may set. Unset: a key outside `defaults` is a typo.
    pub additional_keys: Option<String>,
    /// The name of the file that holds all keys as flat YAML (default `config.yaml`).
    pub file: Option<String>,
    /// Further files, by name. Each is a template, and its result is written verbatim.
    #[serde(default)]
    pub files: Strings,
    /// Where the first container finds the files. Unset: not mounted.
    pub mount_path: Option<String>,
    /// Whether the keys are also environment variables, upper-cased, with `_` for `-` and `.` (default true).
    #[serde(default = "yes")]
    pub env: bool,
    /// Whether the config is kept in Secrets rather than ConfigMaps.
    #[serde(default)]
    pub secret: bool,
}

pub(crate) const DEFAULT_FILE: &str = "config.yaml";

impl Config {
    pub fn file(&self) -> &str {
        self.file.as_deref().unwrap_or(DEFAULT_FILE)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Key {
    /// Its Secret is called `<component>-<name>`.
    pub name: String,
    /// The entry in that Secret (default: `name`).
    pub key: Option<String>,
    /// The environment variable that the first container finds it in.
    pub env: Option<String>,
    /// How many characters are generated, `prefix` aside (default 32). Base64 is then padded, so 43 gives 32 bytes.
    pub length: Option<i32>,
    /// The characters that it is made of (default `alphanumeric`).
    #[serde(default)]
    pub format: KeyFormat,
    /// Fixed text before the generated part.
    #[serde(default)]
    pub prefix: String,
}

impl Key {
    pub fn entry(&self) -> &str {
        self.key.as_deref().unwrap_or(&self.name)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum KeyFormat {
    #[default]
    Alphanumeric,
    Hex,
    Base64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Storage {
    /// Its claim is called `<component>-<name>`. Any container may mount the volume by this name.
    pub name: String,
    /// Where the first container finds it. Unset: only containers that mount it themselves do.
    pub mount_path: Option<String>,
    /// Its size, unless the Component gives one. A template.
    pub size: Option<Scalar>,
    /// Its StorageClass. A template. Unset or empty: the cluster's default.
    pub storage_class_name: Option<String>,
    /// Whether it is a directory on one node, rather than from a StorageClass. A template.
    pub host_path: Option<Scalar>,
    /// As in a PersistentVolumeClaim (default `ReadWriteOnce`).
    #[serde(default)]
    pub access_modes: Vec<AccessMode>,
    /// Whether it outlives its Component, and its removal from this Template (default true).
    #[serde(default = "yes")]
    pub retain: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum AccessMode {
    ReadWriteOnce,
    ReadWriteOncePod,
    ReadWriteMany,
    ReadOnlyMany,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Runtime {
    /// The kind of workload (default `Deployment`). It is not a template.
    #[serde(default)]
    pub kind: WorkloadKind,
    /// A whole Kubernetes PodSpec. Every string in it is a template.
    #[schemars(schema_with = "any_object")]
    pub pod: Value,
    /// The Service's main port, and `.Port`. A template. No port, no Service.
    pub port: Option<Scalar>,
    /// The pods' port behind it, by number or name, and `.TargetPort` (default: `port`). A template.
    pub target_port: Option<Scalar>,
    /// The main port's application protocol, such as `kubernetes.io/h2c`. A template.
    pub app_protocol: Option<String>,
    /// The Service's other ports.
    #[serde(default)]
    pub extra_ports: Vec<ExtraPort>,
    /// The Service's type, unless the Component gives one (default `ClusterIP`).
    #[serde(default)]
    pub service_type: ServiceType,
    /// What a Component may ask for, to be reached from outside the cluster (default none).
    #[serde(default)]
    pub expose: Vec<Exposure>,
    /// Labels for the pods, never part of the selector. Values are templates, or the whole is one that ends in `toJson`.
    #[serde(default, with = "templated_map")]
    #[schemars(schema_with = "templated_map::schema")]
    pub labels: Strings,
    /// Annotations for the pods. Values are templates, or the whole is one that ends in `toJson`.
    #[serde(default, with = "templated_map")]
    #[schemars(schema_with = "templated_map::schema")]
    pub annotations: Strings,
    /// Annotations for the Service. Values are templates, or the whole is one that ends in `toJson`.
    #[serde(default, with = "templated_map")]
    #[schemars(schema_with = "templated_map::schema")]
    pub service_annotations: Strings,
    /// Annotations for the Ingress. Values are templates, or the whole is one that ends in `toJson`.
    #[serde(default, with = "templated_map")]
    #[schemars(schema_with = "templated_map::schema")]
    pub ingress_annotations: Strings,
    /// As in a Deployment, StatefulSet or DaemonSet. In a Deployment, a single-node volume means `Recreate`.
    pub strategy: Option<Strategy>,
    /// How long a rollout may stand still before the Component is `Stalled` (default 600).
    pub progress_deadline_seconds: Option<i32>,
    /// If present, the pods get a PodDisruptionBudget.
    pub disruption_budget: Option<DisruptionBudget>,
    /// If present, the pods get a ServiceAccount of their own.
    pub service_account: Option<ServiceAccount>,
    /// Whether pods roll when another ConfigMap or Secret that they refer to changes (default true).
    #[serde(default = "yes")]
    pub reload: bool,
    /// The main port's name in the Service (default `main`).
    pub port_name: Option<String>,
    /// Labels for the Service. Values are templates, or the whole is one that ends in `toJson`.
    #[serde(default, with = "templated_map")]
    #[schemars(schema_with = "templated_map::schema")]
    pub service_labels: Strings,
    /// The host where a Component's `ingress` names none. A template.
    pub ingress_host: Option<String>,
    /// A variable of type `component`. The pod gets that Component's config and keys, and by default its version.
    pub inherit: Option<String>,
    /// The resources that must be ready before the workload is first created. It may read them as `.Resources.<name>`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<String>,
    /// For a StatefulSet: whether pods start one after another (`OrderedReady`, the default) or all at once.
    pub pod_management_policy: Option<PodManagementPolicy>,
    /// For a StatefulSet: a headless Service of your own that names its pods, in place of `<name>-peers`. A template.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub service_name: Option<String>,
    /// For a Job or CronJob: the limits of a run.
    pub job: Option<JobSettings>,
    /// For a CronJob: when it runs, in cron format. A template.
    pub schedule: Option<String>,
    /// For a CronJob: the time zone of its schedule, such as `Europe/Berlin`. A template.
    pub time_zone: Option<String>,
    /// For a CronJob: what happens when a run is due while the last still runs (default `Forbid`).
    pub concurrency_policy: Option<ConcurrencyPolicy>,
    /// For a CronJob: how late a run may still start (default 300).
    pub starting_deadline_seconds: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ExtraPort {
    /// The port's name in the Service. The main port's is `portName`.
    pub name: String,
    /// The Service's port. A template; where it gives nothing, the port is left out.
    pub port: Scalar,
    /// The pods' port behind it, by number or name (default: `port`). A template.
    pub target_port: Option<Scalar>,
    /// Its transport (default `TCP`).
    #[serde(default)]
    pub protocol: Protocol,
    /// Its application protocol. A template.
    pub app_protocol: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Protocol {
    #[default]
    Tcp,
    Udp,
    Sctp,
}

impl std::fmt::Display for Protocol {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ServiceType {
    #[default]
    ClusterIP,
    NodePort,
    LoadBalancer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Exposure {
    NodePort,
    LoadBalancer,
    Ingress,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Strategy {
    /// How old pods give way to new ones (default `RollingUpdate`).
    #[serde(rename = "type", default)]
    pub type_: StrategyType,
    /// The pace of a rolling update.
    pub rolling_update: Option<RollingUpdate>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum StrategyType {
    #[default]
    RollingUpdate,
    Recreate,
    OnDelete,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RollingUpdate {
    /// How many pods may run above the wanted count: a number or a percentage.
    pub max_surge: Option<IntOrString>,
    /// How many pods may be missing: a number or a percentage.
    pub max_unavailable: Option<IntOrString>,
    /// For a StatefulSet: only pods with at least this ordinal are updated.
    pub partition: Option<i32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DisruptionBudget {
    /// How many pods an eviction must leave: a number or a percentage.
    pub min_available: Option<IntOrString>,
    /// How many pods may be missing after an eviction: a number or a percentage.
    pub max_unavailable: Option<IntOrString>,
    /// When a pod that is not ready may be evicted.
    pub unhealthy_pod_eviction_policy: Option<EvictionPolicy>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum EvictionPolicy {
    IfHealthyBudget,
    AlwaysAllow,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ServiceAccount {
    /// Its annotations, such as a cloud identity. Values are templates, or the whole is one that ends in `toJson`.
    #[serde(default, with = "templated_map")]
    #[schemars(schema_with = "templated_map::schema")]
    pub annotations: Strings,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Release {
    /// The name of the chart.
    pub chart: Option<String>,
    /// How the HelmRelease's name begins. Of several Templates that match, the longest prefix wins.
    pub prefix: Option<String>,
    /// The HelmRelease's labels.
    pub selector: Option<Selector>,
    /// HelmReleases whose names begin with one of these do not match.
    pub exclude_prefixes: Vec<String>,
    /// The chart's default values: the base of `.Values`.
    #[schemars(schema_with = "any_object")]
    pub defaults: Option<serde_json::Map<String, Value>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Monitor {
    /// The WorkloadMonitor's name. A template.
    pub name: String,
    /// The labels of the pods that it counts. Values are templates. Unset: the Component's pods.
    pub selector: Option<Selector>,
    /// Labels for the WorkloadMonitor. Values are templates, or the whole is one that ends in `toJson`.
    #[serde(default, with = "templated_map")]
    #[schemars(schema_with = "templated_map::schema")]
    pub labels: Strings,
    /// How many pods are expected. A template.
    pub replicas: Option<Scalar>,
    /// How many pods must be ready for it to be operational. A template.
    pub min_replicas: Option<Scalar>,
    /// Whether it is made. A template that gives `true`, `1` or `yes`, or else nothing, `false`, `0` or `no`.
    pub condition: Option<Scalar>,
    /// A template that gives a YAML or JSON list or map. One monitor is made per entry, with `.Key` and `.Item`.
    pub for_each: Option<String>,
    /// What is monitored, such as `postgres`. A template.
    pub kind: Option<String>,
    /// Its part in the whole, such as `primary`. A template.
    #[serde(rename = "type")]
    pub type_: Option<String>,
}

/// Whether the Template can be used, and who uses it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct TemplateStatus {
    /// The generation that this status reflects.
    pub observed_generation: i64,
    /// `Ready`, `Reconciling` and `Stalled`.
    #[schemars(schema_with = "conditions_schema")]
    pub conditions: Vec<Condition>,
    /// How many Components use it.
    pub components: i64,
    /// While it is being deleted: the first Components that hold it, as `namespace/name`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub held_by: Vec<String>,
    /// The number of its newest revision.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<i64>,
    /// The content hash of that revision.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision_hash: Option<String>,
    /// How far that revision has got, if `spec.rollout` is set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout: Option<RolloutStatus>,
    /// Stackgate's own copy of the annotation `stackgate.dev/rollout-state`, which `kubectl replace` would drop.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout_state: Option<String>,
}
