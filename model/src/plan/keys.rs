//! `keys`: secrets that are made once, or brought along.

use std::collections::BTreeSet;

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::core::v1::{EnvVar, EnvVarSource, SecretKeySelector};
use serde::Serialize;

use super::{Child, Object, Planner, Record, config::env_name, record::Past};
use crate::{
    Cause, Id, Kind, Path, Problems,
    api::{Component, Key, KeyFormat, Stored, TemplateSpec},
    syntax,
    wording::suggest,
};

/// The suffixes of the Component's other Secrets.
const RESERVED: [&str; 3] = ["env", "config", "tls"];
const LONGEST: i32 = 4096;

/// Where a key comes from. The plan never holds its value.
#[derive(Clone, Debug)]
pub struct Recipe {
    pub secret: Id,
    /// Its copy in Stackgate's namespace, which outlives the Component's namespace as a `hostPath` does.
    pub copy: Option<Id>,
    pub key: Key,
}

impl Recipe {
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

pub(super) fn check(spec: &TemplateSpec, problems: &mut Problems) {
    let (mut names, mut variables) = (BTreeSet::new(), BTreeSet::new());
    let config = spec.config.iter().filter(|config| config.env).flat_map(|config| config.defaults.keys());
    variables.extend(config.map(|key| env_name(key)));
    let own_env = spec.runtime.as_ref().and_then(|runtime| runtime.pod["containers"][0]["env"].as_array());
    variables.extend(own_env.into_iter().flatten().filter_map(|variable| variable["name"].as_str()).map(str::to_owned));
    for (index, key) in spec.keys.iter().enumerate() {
        let at = Path::new("spec.keys").index(index);
        problems.check(at.field("name"), syntax::dns_label(&key.name));
        if RESERVED.contains(&key.name.as_str()) {
            problems.invalid(
                at.field("name"),
                format!("{:?} is reserved, as are env, config and tls; choose another", key.name),
            );
        } else if !names.insert(&key.name) {
            problems.invalid(at.field("name"), format!("another key is called {:?}; give each its own name", key.name));
        }
        problems.check(at.field("key"), key.key.as_deref().map_or(Ok(()), syntax::data_key));
        if let Some(env) = &key.env {
            problems.check(at.field("env"), syntax::env_name(env));
            if !variables.insert(env.clone()) {
                problems
                    .invalid(at.field("env"), format!("{env} is also set by `env`, config or another key; keep one"));
            }
        }
        if let Some(length) = key.length.filter(|length| !(1..=LONGEST).contains(length)) {
            problems.invalid(at.field("length"), format!("is {length}; use 1 to {LONGEST}"));
        }
    }
}

pub(super) fn check_references(component: &Component, problems: &mut Problems) {
    for (name, choice) in &component.spec.keys {
        let at = Path::new("spec.keys").field(name).field("secretRef");
        problems.check(at.field("name"), syntax::subdomain(&choice.secret_ref.name));
        problems.check(at.field("key"), choice.secret_ref.key.as_deref().map_or(Ok(()), syntax::data_key));
    }
}

impl Planner<'_> {
    /// Adds the Secrets, and gives their recipes and the variables for the first container.
    pub(super) fn keys(&mut self, record: &Record, past: &Past) -> (Vec<Recipe>, Vec<EnvVar>) {
        let (declared, component) = (&self.spec().keys, self.component());
        for name in component.spec.keys.keys().filter(|name| declared.iter().all(|key| key.name != **name)) {
            let fix = suggest(name, declared.iter().map(|key| key.name.as_str()));
            self.problems
                .invalid(Path::new("spec.keys").field(name), format!("{} has no such key; {fix}", self.template()));
        }
        for (name, choice) in &component.spec.keys {
            let secret = Kind::Secret.id(&self.subject.id.namespace, &choice.secret_ref.name);
            if self.subject.observed.get(&secret).is_none() {
                let at = Path::new("spec.keys").field(name).field("secretRef");
                let mut message = format!("{secret} does not exist yet; the pods wait for it");
                if record.retained {
                    message += ". Make it yourself: a key that another Component generates may go before this data";
                }
                self.problems.notice(at, message);
            }
        }
        let generated: Vec<_> = declared.iter().filter(|key| self.generates(key)).collect();
        let recipes = generated.into_iter().map(|key| self.add_key(key, record, past)).collect();
        let variable = |key: &Key| {
            let Location { secret, key: entry } = locate(key, component);
            let from = SecretKeySelector { name: secret, key: entry, optional: None };
            let value_from = Some(EnvVarSource { secret_key_ref: Some(from), ..EnvVarSource::default() });
            Some(EnvVar { name: key.env.clone()?, value: None, value_from })
        };
        let variables: Vec<EnvVar> = declared.iter().filter_map(variable).collect();
        let config_env = self.spec().config.as_ref().is_some_and(|config| config.env);
        for key in component.spec.config.keys().filter(|_| config_env) {
            if let Some(variable) = variables.iter().find(|variable| variable.name == env_name(key)) {
                let message = format!("gives {}, which a key sets; bring your own with spec.keys", variable.name);
                self.problems.invalid(Path::new("spec.config").field(key), message);
            }
        }
        (recipes, variables)
    }

    /// A `secretRef` to the very key that was generated changes nothing: it still goes or stays with the data.
    pub(super) fn generates(&self, key: &Key) -> bool {
        let (owner, Location { secret, key: entry }) = (&self.subject.id, locate(key, self.component()));
        let own = || self.subject.observed.child(owner, &Kind::Secret.id(&owner.namespace, &secret));
        !self.component().spec.keys.contains_key(&key.name)
            || (secret == self.child_name(&key.name)
                && entry == key.entry()
                && own().is_some_and(|own| own.entry(&entry).is_some()))
    }

    fn add_key(&mut self, key: &Key, record: &Record, past: &Past) -> Recipe {
        let (owner, observed) = (&self.subject.id, self.subject.observed);
        let secret = Kind::Secret.id(&owner.namespace, &self.child_name(&key.name));
        let copy = format!("key.{}.{}.{}", owner.namespace, owner.name, key.name);
        let copy = Kind::Secret.id(&observed.install().namespace, &copy);
        let is_copied = past.has_host_volume || (past.on_host && observed.get(&copy).is_some());
        let copy = is_copied.then_some(copy);

        let held = |id: &Id| observed.child(owner, id).is_some_and(|secret| secret.entry(key.entry()).is_some());
        let at = Path::new("spec.keys").field(&key.name);
        // A Secret that has lost its labels may well hold the key still. It is reported as a name that is taken.
        let may_hold = |id: &Id| held(id) || (observed.get(id).is_some() && observed.child(owner, id).is_none());
        if !may_hold(&secret) && !copy.as_ref().is_some_and(may_hold) {
            match past.keys.get(&key.name) {
                Some((entry, data)) if entry == key.entry() => {
                    let message = format!(
                        "{secret} has lost its entry {entry:?}, which the data in {data} was made with; restore it \
                         with the labels {}, or bring it with {at}.secretRef",
                        super::names::labels_of(&secret, owner)
                    );
                    self.problems.add(Cause::KeyLost, &at, message);
                }
                Some((entry, data)) => {
                    let message = format!(
                        "the data in {data} was made with the entry {entry:?} of {secret}, and {:?} would be made \
                         anew; keep the entry's name, or copy its value first",
                        key.entry()
                    );
                    self.problems.add(Cause::Storage, &at, message);
                }
                None if let Some((brought, data)) = past.brought.get(&key.name) => {
                    let message = format!(
                        "is generated anew, but the data in {data} was made with the key from Secret {brought:?}; \
                         if the data needs that one, keep {at}.secretRef"
                    );
                    self.problems.notice(&at, message);
                }
                None => {}
            }
        }
        for id in [Some(&secret), copy.as_ref()].into_iter().flatten() {
            let child = self.children.push_mut(Child::new(id.clone(), Object::Secret(Box::default()), owner));
            child.record(record, record.retained);
        }
        Recipe { secret, copy, key: key.clone() }
    }
}
