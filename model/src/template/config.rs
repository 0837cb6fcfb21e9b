//! `config`: its keys and files, and which variables feed secret config.

use std::collections::BTreeMap;

use regex::Regex;

use super::{pod_checks::mount_path, variables::pattern};
use crate::{
    Path, Problems,
    api::{self, Strings},
    field::{self, Compiler, Fields},
    syntax,
};

#[derive(Debug)]
pub(crate) struct Template {
    pub declared: api::Config,
    pub defaults: Fields,
    pub files: Fields,
    pub additional: Option<Regex>,
}

impl Template {
    pub fn compile(config: &api::Config, compiler: &mut Compiler) -> Self {
        let at = Path::new("spec.config");
        compiler.secret = config.secret;
        let mut fields = |name: &str, sources: &Strings| -> Fields {
            let field = |(key, source): (&String, &String)| {
                (key.clone(), compiler.field(at.field(name).field(key), source, field::text))
            };
            sources.iter().map(field).collect()
        };
        let defaults = fields("defaults", &config.defaults);
        let files = fields("files", &config.files);
        compiler.secret = false;

        let problems = &mut compiler.problems;
        check_keys(config.defaults.keys(), config.env, &at.field("defaults"), problems);
        problems.check(at.field("file"), syntax::data_key(config.file()));
        for name in config.files.keys() {
            problems.check(at.field("files").field(name), syntax::data_key(name));
            if name == config.file() {
                let message = "is also the name of the flat map's file; rename one, the latter with `config.file`";
                problems.invalid(at.field("files").field(name), message);
            }
        }
        problems.check(at.field("mountPath"), config.mount_path.as_deref().map_or(Ok(()), mount_path));
        let additional = config.additional_keys.as_ref();
        let additional = additional.and_then(|source| problems.check(at.field("additionalKeys"), pattern(source)));
        Self { declared: config.clone(), defaults, files, additional }
    }

    /// The inputs that may end up in secret config.
    pub fn secret_inputs(&self) -> Vec<Vec<String>> {
        let mut inputs = Vec::new();
        if !self.declared.secret {
            return inputs;
        }
        for (_, field) in self.defaults.iter().chain(&self.files) {
            inputs.extend_from_slice(field.inputs());
            if field.reads_everything() {
                inputs.extend(["Variables", "Stack", "Resources"].map(|root| vec![root.to_owned()]));
            }
        }
        inputs
    }

    pub fn allows(&self, key: &str) -> bool {
        self.declared.defaults.contains_key(key) || self.additional.as_ref().is_some_and(|more| more.is_match(key))
    }
}

pub(crate) fn env_name(key: &str) -> String {
    key.to_ascii_uppercase().replace(['-', '.'], "_")
}

/// Checks the names of config keys. If two keys map to the same environment variable, the later one is reported.
pub(crate) fn check_keys<'a>(keys: impl Iterator<Item = &'a String>, env: bool, at: &Path, problems: &mut Problems) {
    let mut taken = BTreeMap::new();
    for key in keys {
        if env && syntax::env_name(&env_name(key)).is_err() {
            let fix = "use at most 253 letters, digits, '-', '_' and '.', not starting with a digit";
            problems.invalid(at.field(key), format!("cannot name an environment variable; {fix}"));
        } else if key.is_empty() || key.len() > 253 || key.contains(char::is_control) {
            problems.invalid(at.field(key), "is not a valid key; use 1 to 253 printable characters");
        } else if env && let Some(other) = taken.insert(env_name(key), key) {
            let message = format!("gives the environment variable {}, as {other:?} does; keep one", env_name(key));
            problems.invalid(at.field(key), message);
        }
    }
}
