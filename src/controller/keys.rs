//! The values of generated keys, which no plan and no cache holds.

use k8s_openapi::ByteString;
use serde_json::{Value, json};
use stackgate_model::{
    decide::{children::Manifest, component::KeyValue},
    labels,
    observed::{Entries, LiveChild},
    plan::GeneratedKey,
};

use super::api::{Api, Error};

/// The manifest of a key's Secret, or of its copy, with the value filled in.
pub async fn fill(
    api: &Api,
    manifest: &Manifest,
    existing: Option<&LiveChild>,
    key: &GeneratedKey,
    value: &KeyValue,
) -> Result<Manifest, Error> {
    let entry = key.key.entry();
    let value = match value {
        KeyValue::CopyFrom(holder) => {
            entries(api, holder).await?.remove(entry).ok_or_else(|| Error::Stale(holder.id.clone()))?
        }
        KeyValue::Lost => return Err(Error::Stale(manifest.id.clone())),
        KeyValue::Generate => {
            key.generate(getrandom::fill).map_err(|error| Error::failed("generate", &manifest.id, &error))?.into_bytes()
        }
    };
    // Entries that an earlier Template named are applied again, or they would be dropped.
    let mut all = match existing {
        Some(existing) => entries(api, existing).await?,
        None => Entries::new(),
    };
    all.insert(entry.to_owned(), value);
    let mut filled = manifest.clone();
    filled.body["data"] = data(all);
    Ok(filled)
}

/// Gives the entries of a key's copy the values that they have in its Secret.
pub async fn copy(api: &Api, from: &LiveChild, to: &LiveChild) -> Result<(), Error> {
    let mut rotated = entries(api, from).await?;
    rotated.retain(|name, value| !value.is_empty() && to.entry(name).is_some());
    let patch = json!({"metadata": {"resourceVersion": to.resource_version}, "data": data(rotated)});
    api.merge(&to.id, labels::STACKGATE, &patch).await
}

/// Reads a Secret's entries, and fails with `Stale` unless it is still at the version that was decided on. If the
/// Secret has just lost its value, a new plan has to say whether that is `KeyLost`.
async fn entries(api: &Api, secret: &LiveChild) -> Result<Entries, Error> {
    match api.content(&secret.id).await? {
        Some(content) if content.version == secret.resource_version.parse().ok() => Ok(content.entries),
        _ => Err(Error::Stale(secret.id.clone())),
    }
}

fn data(entries: Entries) -> Value {
    entries.into_iter().map(|(name, value)| (name, json!(ByteString(value)))).collect()
}
