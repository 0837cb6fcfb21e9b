//! `keys`: secrets that Stackgate generates once, or that the Component supplies with a `secretRef`.

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::core::v1::{EnvVar, EnvVarSource, SecretKeySelector};
use serde::Serialize;

use super::{
    Child, ExistingData, Inputs, Object, Record, existing_data::RecordedKey, host_path, names::labels_of,
    storage::Volume,
};
use crate::{
    Cause, Id, Kind, Path, Problems,
    api::{Component, Key, KeyFormat, Stored},
    syntax,
    template::config::env_name,
    wording::suggest,
};

/// A key that Stackgate generates. The plan never holds its value.
#[derive(Clone, Debug)]
pub struct GeneratedKey {
    pub secret: Id,
    /// The key's copy in Stackgate's namespace. Like `hostPath` data, it survives the deletion of the
    /// Component's namespace.
    pub copy: Option<Id>,
    pub key: Key,
    /// Whether existing data was made with it, so that it must never get a new value.
    pub is_in_use: bool,
}

impl GeneratedKey {
    /// A new value, from a source of random bytes.
    pub fn generate<E>(&self, mut random: impl FnMut(&mut [u8]) -> Result<(), E>) -> Result<String, E> {
        const ALPHANUMERIC: &[u8; 62] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789";
        let length = usize::try_from(self.key.length.unwrap_or(32)).unwrap_or_default();
        let mut bytes = vec![0; length];
        let mut value = String::new();
        while value.len() < length {
            random(&mut bytes)?;
            value += &match self.key.format {
                KeyFormat::Hex => hex::encode(&bytes),
                KeyFormat::Base64 if length % 4 == 1 => BASE64_STANDARD.encode(&bytes),
                KeyFormat::Base64 => {
                    return Ok(self.key.prefix.clone() + &BASE64_STANDARD.encode(&bytes[..length * 3 / 4]));
                }
                // Bytes that fall outside the alphabet are dropped, so that every character is as likely.
                KeyFormat::Alphanumeric => bytes
                    .iter()
                    .filter_map(|byte| ALPHANUMERIC.get(usize::from(byte % 64)))
                    .map(|c| char::from(*c))
                    .collect(),
            };
        }
        Ok(format!("{}{}", self.key.prefix, &value[..length]))
    }
}

/// The Secret and entry that hold a key.
#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Location {
    secret: String,
    key: String,
}

pub(super) fn locate(key: &Key, component: &Component) -> Location {
    let brought = component.spec.keys.get(&key.name).map(|choice| &choice.secret_ref);
    Location {
        secret: brought.map_or_else(|| format!("{}-{}", component.name(), key.name), |secret| secret.name.clone()),
        key: brought.and_then(|secret| secret.key.as_deref()).unwrap_or(key.entry()).to_owned(),
    }
}

pub(super) fn check_references(component: &Component, problems: &mut Problems) {
    for (name, choice) in &component.spec.keys {
        let at = Path::new("spec.keys").field(name).field("secretRef");
        problems.check(at.field("name"), syntax::subdomain(&choice.secret_ref.name));
        problems.check(at.field("key"), choice.secret_ref.key.as_deref().map_or(Ok(()), syntax::data_key));
    }
}

/// Returns the first container's environment variables for the keys. The Component's own override inherited ones.
pub(super) fn env(inputs: &Inputs<'_>, inherited: Vec<EnvVar>, problems: &mut Problems) -> Vec<EnvVar> {
    let mut variables = inherited;
    let in_pod = inputs.runtime.pod["containers"][0]["env"].as_array().into_iter().flatten();
    let own = in_pod.filter_map(|variable| variable["name"].as_str());
    for name in own.chain(inputs.template.keys.iter().filter_map(|key| key.env.as_deref())) {
        variables.retain(|variable| variable.name != name);
    }
    for key in &inputs.template.keys {
        let Some(name) = key.env.clone() else { continue };
        let Location { secret, key: entry } = locate(key, inputs.component);
        let from = SecretKeySelector { name: secret, key: entry, optional: None };
        let value_from = Some(EnvVarSource { secret_key_ref: Some(from), ..EnvVarSource::default() });
        variables.push(EnvVar { name, value: None, value_from });
    }
    if inputs.template.config.as_ref().is_some_and(|config| config.env) {
        for key in inputs.component.spec.config.keys() {
            if let Some(variable) = variables.iter().find(|variable| variable.name == env_name(key)) {
                let message = format!("gives {}, which a key sets; bring your own with spec.keys", variable.name);
                problems.invalid(Path::new("spec.config").field(key), message);
            }
        }
    }
    variables
}

/// Returns the keys that Stackgate generates, as opposed to those that the Component supplies with a `secretRef`.
pub(super) fn generated_keys(inputs: &Inputs<'_>, volumes: &[Volume], data: &ExistingData) -> Vec<GeneratedKey> {
    let mut generated_keys = Vec::new();
    for key in inputs.template.keys.iter().filter(|key| is_generated(inputs, key)) {
        let secret = inputs.child_id(Kind::Secret, &key.name);
        let is_in_use = data.generated_keys().contains_key(key.name.as_str());
        generated_keys.push(GeneratedKey {
            secret,
            copy: copy(inputs, key, volumes, data),
            key: key.clone(),
            is_in_use,
        });
    }
    generated_keys
}

/// Whether Stackgate manages this key. A `secretRef` to the generated Secret itself changes nothing: the key is still
/// retained or deleted with the data.
fn is_generated(inputs: &Inputs<'_>, key: &Key) -> bool {
    if !inputs.component.spec.keys.contains_key(&key.name) {
        return true;
    }
    let own = inputs.child_id(Kind::Secret, &key.name);
    let brought = locate(key, inputs.component);
    brought.secret == *own.name
        && brought.key == key.entry()
        && inputs.observed.child(inputs.id, &own).is_some_and(|secret| secret.entry(key.entry()).is_some())
}

/// Returns the id of a key's copy in Stackgate's namespace, if the Component has `hostPath` data.
fn copy(inputs: &Inputs<'_>, key: &Key, volumes: &[Volume], data: &ExistingData) -> Option<Id> {
    let name = format!("key.{}.{}.{}", inputs.id.namespace, inputs.id.name, key.name);
    let copy = Kind::Secret.id(&inputs.observed.install().namespace, &name);
    // A copy that exists is used at once, since the key's Secret may have to be made again from it.
    let needs_it = |volume: &Volume| {
        volume.host_path && (host_path::is_due(inputs, &volume.name) || inputs.observed.get(&copy).is_some())
    };
    if data.has_host_path() || volumes.iter().any(needs_it) { Some(copy) } else { None }
}

pub(super) fn children(inputs: &Inputs<'_>, generated_keys: &[GeneratedKey], record: &Record) -> Vec<Child> {
    let mut children = Vec::new();
    for generated in generated_keys {
        for id in [&generated.secret].into_iter().chain(&generated.copy) {
            let mut child = Child::new(id.clone(), Object::Secret(Box::default()), inputs.id);
            child.record(record, record.retained);
            children.push(child);
        }
    }
    children
}

/// Checks each `secretRef` against the Template.
pub(super) fn check_brought(inputs: &Inputs<'_>, problems: &mut Problems) {
    let declared = || inputs.template.keys.iter().map(|key| key.name.as_str());
    for name in inputs.component.spec.keys.keys() {
        let at = Path::new("spec.keys").field(name);
        if declared().all(|known| known != name) {
            problems.invalid(&at, format!("{} has no such key; {}", inputs.template_id(), suggest(name, declared())));
        }
    }
}

/// Reports each key that data was made with, and that would be dropped or get a new value.
pub(super) fn check_against_data(
    inputs: &Inputs<'_>,
    generated_keys: &[GeneratedKey],
    data: &ExistingData,
    problems: &mut Problems,
) {
    let generated = data.generated_keys();
    let brought = data.brought_keys();
    for (name, RecordedKey { volume, .. }) in &generated {
        if generated_keys.iter().all(|generated| generated.key.name != *name) {
            let secret = inputs.child_id(Kind::Secret, name);
            let message = format!("{secret} will no longer be used, though {volume} was made with it");
            problems.add(Cause::Risk, Path::new("spec.keys").field(name), message);
        }
    }
    for GeneratedKey { secret, key, .. } in generated_keys.iter().filter(|generated| !may_have_value(inputs, generated))
    {
        let at = Path::new("spec.keys").field(&key.name);
        if let Some(RecordedKey { place: entry, volume }) = generated.get(key.name.as_str()) {
            if *entry == key.entry() {
                let message = format!(
                    "{secret} has lost its entry {entry:?}, which the data in {volume} was made with; restore it \
                     with the labels {}, or bring it with {at}.secretRef",
                    labels_of(secret, inputs.id)
                );
                problems.add(Cause::KeyLost, &at, message);
            } else {
                let message = format!(
                    "the data in {volume} was made with the entry {entry:?} of {secret}, and {:?} would be made \
                     anew; keep the entry's name, or copy its value first",
                    key.entry()
                );
                problems.add(Cause::Storage, &at, message);
            }
        } else if let Some(RecordedKey { place: brought, volume }) = brought.get(key.name.as_str()) {
            let message = format!(
                "is generated anew, but the data in {volume} was made with the key from Secret {brought:?}; \
                 if the data needs that one, keep {at}.secretRef"
            );
            problems.notice(&at, message);
        }
    }
}

/// Whether the key's Secret is the Component's and holds a value.
pub(super) fn has_own_value(inputs: &Inputs<'_>, generated: &GeneratedKey) -> bool {
    inputs
        .observed
        .child(inputs.id, &generated.secret)
        .is_some_and(|secret| secret.entry(generated.key.entry()).is_some())
}

/// Whether the key's Secret or its copy holds a value, or might.
fn may_have_value(inputs: &Inputs<'_>, generated: &GeneratedKey) -> bool {
    [&generated.secret].into_iter().chain(&generated.copy).any(|id| match inputs.observed.child(inputs.id, id) {
        Some(secret) => secret.entry(generated.key.entry()).is_some(),
        // A Secret that has lost its labels may still hold the key. It is reported as a name conflict instead.
        None => inputs.observed.get(id).is_some(),
    })
}
