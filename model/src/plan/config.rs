//! `config`: one flat map, delivered as environment variables and as a file.

use std::{collections::BTreeSet, fmt::Write};

use k8s_openapi::{
    ByteString,
    api::core::v1::{ConfigMap, Secret},
};
use sha2::{Digest, Sha256};

use super::{Child, Inputs, Object, Record};
use crate::{
    Cause, Path, Problems,
    api::{Component, DEFAULT_FILE, Strings},
    field::Renderer,
    template::config::{check_keys, env_name},
    wording::suggest,
};

/// Linux refuses to start a program with a larger environment variable.
const MOST_BYTES: usize = 120 * 1024;
/// The most that a ConfigMap or Secret holds.
const MOST_FILE_BYTES: usize = 1024 * 1024;

#[derive(Default)]
pub(super) struct Config {
    values: Strings,
    files: Strings,
    /// This is `None` if neither the Template nor a Component that it inherits from has config.
    pub delivery: Option<Delivery>,
    /// Whether the inherited config could not be rendered, so that the valid keys are unknown.
    is_unknown: bool,
}

/// How the config reaches the pods.
#[derive(Clone, Default)]
pub(super) struct Delivery {
    pub secret: bool,
    pub env: bool,
    /// `config.file`, if it is set.
    pub file: Option<String>,
    pub mount_path: Option<String>,
}

pub(super) fn check_size(component: &Component, problems: &mut Problems) {
    let bytes: usize = component.spec.config.iter().map(|(key, value)| key.len() + value.len()).sum();
    if bytes > MOST_BYTES {
        let message =
            format!("has {bytes} bytes, over the limit of 120 KiB; keep large files in a ConfigMap of their own");
        problems.invalid("spec.config", message);
    }
}

impl Config {
    pub fn unknown() -> Self {
        Self { is_unknown: true, delivery: Some(Delivery::default()), ..Self::default() }
    }

    pub fn is_secret(&self) -> bool {
        self.delivery.as_ref().is_some_and(|delivery| delivery.secret)
    }

    /// The flat map as YAML. Pods restart when these bytes change, so they do not depend on a library's style.
    fn file(&self) -> String {
        if self.values.is_empty() {
            return "{}\n".to_owned();
        }
        let mut file = String::new();
        for (key, value) in &self.values {
            write_scalar(key, &mut file);
            file.push_str(": ");
            write_scalar(value, &mut file);
            file.push('\n');
        }
        file
    }

    pub fn hash(&self) -> String {
        let mut hash = Sha256::new_with_prefix(self.file());
        // The flat file never holds a NUL, so the parts cannot be confused.
        for (name, content) in &self.files {
            hash.update(format!("\0{name}\0{}\0", content.len()));
            hash.update(content);
        }
        hex::encode(hash.finalize())
    }
}

/// Writes text so that YAML 1.1 and 1.2 both read it back as that string.
fn write_scalar(text: &str, out: &mut String) {
    const WORDS: [&str; 12] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null", "nan", "inf", "infinity"];
    let plain = text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.' | '/'))
        && !WORDS.iter().any(|word| word.eq_ignore_ascii_case(text));
    if plain {
        return out.push_str(text);
    }
    out.push('"');
    for c in text.chars() {
        match c {
            '"' | '\\' => out.extend(['\\', c]),
            '\n' => out.push_str("\\n"),
            '\t' => out.push_str("\\t"),
            _ if c.is_control() || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}') => {
                let _ = write!(out, "\\u{:04X}", u32::from(c));
            }
            _ => out.push(c),
        }
    }
    out.push('"');
}

/// Renders the config. The Component's own values override its Template's defaults, which override inherited values.
pub(super) fn render(
    inputs: &Inputs<'_>,
    inherited: Config,
    renderer: &mut Renderer,
    problems: &mut Problems,
) -> Config {
    let at = Path::new("spec.config");
    let own = &inputs.component.spec.config;
    let template = inputs.compiled.config.as_ref();
    let is_known = |key: &String| inherited.values.contains_key(key) || template.is_some_and(|t| t.allows(key));
    if !inherited.is_unknown {
        check_unknown_keys(inputs, &inherited, own.keys().filter(|key| !is_known(key)), problems);
    }
    let mut values = own.clone();
    values.retain(|key, _| is_known(key));
    let Config { mut files, mut delivery, .. } = inherited;
    let mut declared_keys = BTreeSet::new();
    if let Some(template) = template {
        let declared = &template.declared;
        let inherited = delivery.unwrap_or_default();
        delivery = Some(Delivery {
            secret: declared.secret || inherited.secret,
            env: declared.env,
            file: declared.file.clone().or(inherited.file),
            mount_path: declared.mount_path.clone().or(inherited.mount_path),
        });
        declared_keys.extend(declared.defaults.keys());
        for (key, field) in &template.defaults {
            if !values.contains_key(key)
                && let Some(value) = renderer.value(field)
            {
                values.insert(key.clone(), value);
            }
        }
        files.extend(template.files.iter().filter_map(|(name, field)| Some((name.clone(), renderer.verbatim(field)?))));
    }
    for (key, value) in inherited.values {
        values.entry(key).or_insert(value);
    }
    let is_env = delivery.as_ref().is_some_and(|delivery| delivery.env);
    let added = values.keys().filter(|key| !declared_keys.contains(key));
    check_keys(declared_keys.iter().copied().chain(added), is_env, &at, problems);
    if is_env {
        for (key, value) in &values {
            if value.contains('\0') {
                problems.invalid(at.field(key), "holds a NUL, which no environment variable can; remove it");
            } else if value.len() > MOST_BYTES && !own.contains_key(key) {
                problems.invalid(at.field(key), "is over the limit of 120 KiB for an environment variable");
            }
        }
    }
    Config { values, files, delivery, is_unknown: inherited.is_unknown }
}

fn check_unknown_keys<'a>(
    inputs: &Inputs<'_>,
    inherited: &Config,
    unknown: impl Iterator<Item = &'a String>,
    problems: &mut Problems,
) {
    let template = inputs.compiled.config.as_ref();
    for key in unknown.take(Problems::MOST_OF_A_CAUSE) {
        let declared = template.iter().flat_map(|template| template.declared.defaults.keys());
        let known = declared.chain(inherited.values.keys()).map(String::as_str);
        let more = template.and_then(|template| template.additional.as_ref());
        let more = more.map(|pattern| format!(" (further keys must match {pattern})")).unwrap_or_default();
        let message = format!("{} has no such config key{more}; {}", inputs.template_id(), suggest(key, known));
        problems.add(Cause::Unmatched, Path::new("spec.config").field(key), message);
    }
}

/// The ConfigMaps or Secrets `<name>-env` and `<name>-config`.
pub(super) fn children(inputs: &Inputs<'_>, config: &Config, record: &Record, problems: &mut Problems) -> Vec<Child> {
    let Some(declared) = &config.delivery else { return Vec::new() };
    let mut contents: Vec<(&str, Strings)> = Vec::new();
    if declared.env {
        contents.push(("env", config.values.iter().map(|(key, value)| (env_name(key), value.clone())).collect()));
    }
    let mut files = config.files.clone();
    files.insert(declared.file.as_deref().unwrap_or(DEFAULT_FILE).to_owned(), config.file());
    contents.push(("config", files));

    let mut children = Vec::new();
    for (suffix, data) in contents {
        if data.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>() > MOST_FILE_BYTES {
            problems.invalid("spec.config", "comes to more than the limit of 1 MiB with the Template's files");
        }
        let object = if declared.secret {
            let data = data.into_iter().map(|(key, value)| (key, ByteString(value.into_bytes()))).collect();
            Object::Secret(Box::new(Secret { data: Some(data), ..Secret::default() }))
        } else {
            Object::ConfigMap(Box::new(ConfigMap { data: Some(data), ..ConfigMap::default() }))
        };
        let mut child = inputs.child(&inputs.child_name(suffix), object);
        if !record.secret.is_empty() {
            child.record(record, false);
        }
        children.push(child);
    }
    children
}
