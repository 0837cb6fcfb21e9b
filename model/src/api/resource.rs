use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Scalar, any_object};

/// A Kubernetes object of any kind that each Component has.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResourceTemplate {
    /// What `after` and `.Resources` call it. The object's name defaults to `<component>-<name>`.
    pub name: String,
    /// Whether it is made. A template that gives `true`, `1` or `yes`, or else nothing, `false`, `0` or `no`.
    pub condition: Option<Scalar>,
    /// A template that gives a YAML or JSON list or map. One object is made per entry, with `.Key` and `.Item`.
    pub for_each: Option<String>,
    /// The object. Every string in it is a template, except `apiVersion` and `kind`.
    #[schemars(schema_with = "any_object")]
    pub object: Value,
    /// Whether it is ready. A template that reads the live object as `.Object`. Unset: by its status, as kstatus says.
    pub ready_when: Option<Scalar>,
    /// The resources, or `workload`, that must be ready before it is first created. It is deleted before them.
    #[serde(default)]
    pub after: Vec<String>,
    /// Whether it outlives its Component, and its removal from this Template. Required for a kind that may hold data.
    pub retain: Option<bool>,
    /// Whether it is left alone once it exists.
    #[serde(default)]
    pub create_only: bool,
}

/// One object that a Template's `resources` give a Component.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ResourceStatus {
    /// Its entry in the Template's `resources`.
    pub resource: String,
    /// The object's kind.
    pub kind: String,
    /// The object's name.
    pub name: String,
    /// Whether it is ready.
    pub ready: bool,
    /// Why it is not.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
}
