//! `keys`: their names, lengths and environment variables.

use std::collections::BTreeSet;

use super::config::env_name;
use crate::{Path, Problems, api::TemplateSpec, syntax};

/// The names that a key must not have, since they are the suffixes of the Component's other Secrets.
const RESERVED: [&str; 3] = ["env", "config", "tls"];
const LONGEST: i32 = 4096;

pub(super) fn check(spec: &TemplateSpec, problems: &mut Problems) {
    let mut names = BTreeSet::new();
    let mut variables = BTreeSet::new();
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
