//! What a ConfigMap or Secret holds. It is read when needed, and is in no [`CachedObject`](super::CachedObject).

use std::collections::BTreeMap;

use k8s_openapi::{ByteString, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde::Deserialize;

use crate::{Kind, api::SourceKind};

/// The values by key. Entries of `binaryData` are stored as `binaryData/<key>`, which cannot clash with a real key.
pub type Entries = BTreeMap<String, Vec<u8>>;

pub struct Content {
    pub entries: Entries,
    pub version: Option<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Wire<T> {
    #[serde(default)]
    metadata: ObjectMeta,
    data: Option<BTreeMap<String, T>>,
    binary_data: Option<BTreeMap<String, ByteString>>,
    /// This is set only in files, since the API server merges it into `data`.
    string_data: Option<BTreeMap<String, String>>,
}

impl Content {
    /// Returns `None` if the object does not decode. The error is dropped, since it could quote a Secret's value.
    pub fn decode(kind: Kind, json: &str) -> Option<Self> {
        match kind {
            Kind::Secret => Some(Self::new(serde_json::from_str(json).ok()?, |bytes: ByteString| bytes.0)),
            _ => Some(Self::new(serde_json::from_str(json).ok()?, String::into_bytes)),
        }
    }

    fn new<T>(wire: Wire<T>, bytes: fn(T) -> Vec<u8>) -> Self {
        let data = wire.data.into_iter().flatten().map(|(key, value)| (key, bytes(value)));
        let binary = wire.binary_data.into_iter().flatten().map(|(key, value)| (format!("binaryData/{key}"), value.0));
        let text = wire.string_data.into_iter().flatten().map(|(key, value)| (key, value.into_bytes()));
        let version = wire.metadata.resource_version.and_then(|version| version.parse().ok());
        Self { entries: data.chain(binary).chain(text).collect(), version }
    }
}

impl From<SourceKind> for Kind {
    fn from(kind: SourceKind) -> Self {
        match kind {
            SourceKind::ConfigMap => Self::ConfigMap,
            SourceKind::Secret => Self::Secret,
        }
    }
}
