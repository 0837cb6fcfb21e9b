use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Condition, History, Role, RolloutStatus, RolloutStrategy, Strings, Unreadable, conditions_schema};

/// What the Components of the namespace share, and what becomes of them and of it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "stackgate.dev",
    version = "v1alpha1",
    kind = "Stack",
    category = "stackgate",
    status = "StackStatus",
    doc = "A Stack is one environment: the Components in the namespace of its name, with one status and an ordered teardown.",
    printcolumn(name = "Components", type_ = "string", json_path = ".status.summary"),
    printcolumn(name = "Ready", type_ = "string", json_path = r#".status.conditions[?(@.type=="Ready")].status"#),
    printcolumn(name = "Reason", type_ = "string", json_path = r#".status.conditions[?(@.type=="Ready")].reason"#),
    printcolumn(name = "Version", type_ = "string", json_path = ".spec.version"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(
        name = "Message",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="Ready")].message"#,
        priority = "1"
    )
)]
#[serde(rename_all = "camelCase", default)]
#[expect(clippy::struct_excessive_bools, reason = "independent switches of the public API")]
pub struct StackSpec {
    /// `.Version` for the Modules that have none of their own.
    pub version: Option<String>,
    /// The VersionSet to ask next.
    pub versions_from: Option<String>,
    /// `.Stack.Debug` in templates.
    pub debug: bool,
    /// `.Stack.Dev` in templates.
    pub dev: bool,
    /// `.Stack.Variables` in templates.
    pub variables: Strings,
    /// Modules run no pods, and come back at the size they had. Resources, Services, storage and keys stay.
    pub disabled: bool,
    /// Labels that are kept on the namespace, if the Stack owns it.
    pub namespace_labels: Strings,
    /// Whether to own a namespace that exists already. Otherwise it is used, and never changed or deleted.
    pub adopt_namespace: bool,
    /// `Retain` (default): the namespace and retained data stay. `Delete`: retained claims and keys go, and so does
    /// an owned namespace.
    pub deletion_policy: DeletionPolicy,
    #[serde(skip)]
    pub unreadable: Unreadable,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DeletionPolicy {
    #[default]
    Retain,
    Delete,
}

/// The state of all its Components.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct StackStatus {
    /// The generation that this status reflects.
    pub observed_generation: i64,
    /// `Ready`, `Reconciling`, `Stalled` and `Skipped`.
    #[schemars(schema_with = "conditions_schema")]
    pub conditions: Vec<Condition>,
    /// Ready Components out of all, such as `2/3`.
    pub summary: String,
    /// Each Component, by name.
    pub components: Vec<Member>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Member {
    /// The Component's name.
    pub name: String,
    /// Its Template.
    pub template: String,
    /// Its Template's role.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role: Option<Role>,
    /// What `.Version` resolved to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// Whether it is Ready for the Stack's present generation.
    pub ready: bool,
    /// Why, or why not.
    pub reason: String,
}

/// Versions by Component and by Template.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "stackgate.dev",
    version = "v1alpha1",
    kind = "VersionSet",
    category = "stackgate",
    status = "VersionSetStatus",
    doc = "A VersionSet holds the versions that Stacks share through `versionsFrom`.",
    printcolumn(name = "Stacks", type_ = "integer", json_path = ".status.stacks"),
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
#[serde(default)]
pub struct VersionSetSpec {
    /// Versions by the Component's name.
    pub components: Strings,
    /// Versions by the Template's name, for Components that `components` does not name.
    pub templates: Strings,
    /// How an edit reaches its Components. Unset: all at once.
    pub rollout: Option<RolloutStrategy>,
    #[serde(skip)]
    pub history: History,
    #[serde(skip)]
    pub unreadable: Unreadable,
}

/// Whether the VersionSet can be used, and by how many it is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct VersionSetStatus {
    /// The generation that this status reflects.
    pub observed_generation: i64,
    /// `Ready`, `Reconciling` and `Stalled`.
    #[schemars(schema_with = "conditions_schema")]
    pub conditions: Vec<Condition>,
    /// How many Stacks name it.
    pub stacks: i64,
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
