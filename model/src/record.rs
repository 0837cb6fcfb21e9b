//! The Template, keys and immutable values that data was made with. Children carry this in an annotation, so that it
//! lasts as long as the data does.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::api::Strings;

/// This is stored with users' data, so fields may be added but never change meaning.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    pub template: String,
    /// Whether the object outlives its Component.
    pub retained: bool,
    /// The entry of each generated key, by the key's name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub keys: Strings,
    /// The Secret of each key that the Component supplies with a `secretRef`, by the key's name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub brought: Strings,
    /// The immutable variables. A long value is kept as `sha256:<hex>` of its JSON.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub immutable: BTreeMap<String, Value>,
    /// The digests of the immutable variables that feed secret config. A digest allows guessing, so
    /// only Secrets carry these.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub secret: BTreeMap<String, Value>,
    /// On a volume: where the pods mount it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub mounts: Vec<Mount>,
}

/// One container's mount of a volume, as the volume's record keeps it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Mount {
    pub container: String,
    pub path: String,
    /// The `subPath` or `subPathExpr`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub sub_path: String,
}
