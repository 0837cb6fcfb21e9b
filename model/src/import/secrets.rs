//! Keeps passwords out of Templates, which every user of the cluster may read.

use std::sync::LazyLock;

use base64::{Engine, prelude::BASE64_STANDARD};
use regex::Regex;
use serde_json::{Map, Value, json};

use super::{
    Options,
    json::{self, entries, items, text},
    source::Source,
};

/// Matches the name of a setting whose value is a credential.
const SECRET_NAME: &str =
    r"(password|passwd|[-_.]pass|[-_.]pwd|secret|token|(api|access|secret|private|encryption)[-_.]?key|key[-_]base)";

static NAME: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(&format!("(?i){SECRET_NAME}$")).ok());

/// Matches a credential within a text: a setting with its value, a URL with a password, or a private key.
static WITHIN: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let setting = format!(r#"{SECRET_NAME}["']?[ \t]*[=:][ \t]*["']?(?<value>[A-Za-z0-9][^\s"']{{3,}})"#);
    Regex::new(&format!(r"(?i){setting}|://[^/\s:@]*:[^/\s@$]+@|PRIVATE KEY-----")).ok()
});

/// An entry of a Secret in the input.
#[derive(Debug)]
struct Entry {
    namespace: String,
    secret: String,
    key: String,
    value: String,
}

/// The entries of the input's Secrets whose values are too distinctive to appear elsewhere by chance.
#[derive(Debug, Default)]
pub(super) struct Secrets(Vec<Entry>);

impl Secrets {
    pub fn among(documents: &[Value], options: &Options) -> Self {
        let mut found = Vec::new();
        for document in documents.iter().filter(|document| document["kind"] == "Secret") {
            let source = Source::new(document.clone(), options);
            let decode = |value: &Value| String::from_utf8(BASE64_STANDARD.decode(text(value)).ok()?).ok();
            let encoded = entries(&document["data"]).filter_map(|(key, value)| Some((key, decode(value)?)));
            let plain = entries(&document["stringData"]).map(|(key, value)| (key, text(value).to_owned()));
            for (key, value) in encoded.chain(plain) {
                if is_distinctive(key, &value) {
                    let namespace = source.namespace.clone();
                    found.push(Entry { namespace, secret: source.name.clone(), key: key.clone(), value });
                }
            }
        }
        Self(found)
    }

    /// Whether a text seems to be or to hold a credential. `name` is that of the setting whose value it is.
    pub fn is_sensitive(&self, name: &str, value: &str) -> bool {
        if self.0.iter().any(|entry| value.contains(&entry.value)) {
            return true;
        }
        // A value that refers to another variable holds no credential itself.
        if value.contains("$(") {
            return false;
        }
        let is_named_so = NAME.as_ref().is_some_and(|pattern| pattern.is_match(name));
        (is_named_so && may_be_a_credential(value)) || holds_a_credential(value)
    }

    /// Whether any text in a part of a pod is sensitive.
    pub fn are_within(&self, value: &Value) -> bool {
        match value {
            Value::String(text) => self.is_sensitive("", text),
            Value::Array(list) => {
                let is_flag_with_secret = |pair: &[Value]| self.is_sensitive(flag(&pair[0]), text(&pair[1]));
                list.iter().any(|item| self.are_within(item)) || list.windows(2).any(is_flag_with_secret)
            }
            Value::Object(map) => {
                self.is_sensitive(text(&value["name"]), text(&value["value"]))
                    || map.values().any(|inner| self.are_within(inner))
            }
            _ => false,
        }
    }

    /// Whether an object other than a workload holds a credential.
    pub fn are_in(&self, source: &Source) -> bool {
        let mut is_found = self.are_within(&source.object);
        if source.is("ConfigMap") {
            is_found |= entries(&source.object["data"]).any(|(key, value)| self.is_sensitive(key, text(value)));
        }
        json::walk(&source.object, &mut |key, value| {
            is_found |= key == "password" && may_be_a_credential(text(value));
        });
        is_found
    }

    /// Makes a container that repeats a Secret's value read the Secret instead. Returns the Secrets' names.
    pub fn refer_to(&self, namespace: &str, container: &mut Map<String, Value>) -> Vec<&str> {
        let mut referred = Vec::new();
        for entry in self.0.iter().filter(|entry| entry.namespace == namespace) {
            if entry.replace_in(container) {
                referred.push(entry.secret.as_str());
            }
        }
        referred
    }
}

impl Entry {
    /// Replaces this entry's value in a container with a reference to the Secret. Returns true if the container had the
    /// value.
    fn replace_in(&self, container: &mut Map<String, Value>) -> bool {
        let source = json!({"secretKeyRef": {"name": self.secret, "key": self.key}});
        let mut was_whole_value = false;
        for variable in container.get_mut("env").and_then(Value::as_array_mut).into_iter().flatten() {
            if variable["value"] == self.value {
                *variable = json!({"name": variable["name"], "valueFrom": source});
                was_whole_value = true;
            }
        }

        let name = format!("SECRET_{}_{}", self.secret, self.key).to_uppercase().replace(['-', '.'], "_");
        let mut was_part = false;
        for field in ["env", "command", "args"] {
            for item in container.get_mut(field).and_then(Value::as_array_mut).into_iter().flatten() {
                let expanded = if field == "env" { item.get_mut("value") } else { Some(item) };
                if let Some(Value::String(expanded)) = expanded
                    && expanded.contains(&self.value)
                {
                    *expanded = expanded.replace(&self.value, &format!("$({name})"));
                    was_part = true;
                }
            }
        }
        if was_part {
            // The new variable goes first, since `$(X)` can only refer to a variable that is defined earlier.
            let mut env = vec![json!({"name": name, "valueFrom": source})];
            env.extend_from_slice(container.get("env").map(items).unwrap_or_default());
            container.insert("env".to_owned(), env.into());
        }
        was_whole_value || was_part
    }
}

/// Returns an argument if it is a flag such as `--password`, and so names the next argument. Otherwise it returns an
/// empty string.
pub(super) fn flag(argument: &Value) -> &str {
    argument.as_str().filter(|text| text.starts_with('-')).unwrap_or_default()
}

/// Returns true if a Secret's value is unlikely to appear elsewhere by chance. Secrets also hold user and host names,
/// and a password may be a word like `postgres`.
fn is_distinctive(key: &str, value: &str) -> bool {
    let key = key.to_lowercase();
    let is_named_so = ["pass", "secret", "token", "key", "cookie", "auth"].iter().any(|word| key.contains(word));
    let is_a_word = value.chars().all(|c| c.is_ascii_lowercase() || c == '-' || c == '_');
    is_named_so && value.len() >= if is_a_word { 16 } else { 8 }
}

fn may_be_a_credential(value: &str) -> bool {
    let switches = ["", "true", "false", "yes", "no", "on", "off", "0", "1", "none", "null"];
    !switches.contains(&value.to_lowercase().as_str()) && !value.starts_with(['/', '-']) && !value.starts_with("${")
}

fn holds_a_credential(text: &str) -> bool {
    let Some(pattern) = WITHIN.as_ref() else { return false };
    pattern.captures_iter(text).any(|found| found.name("value").is_none_or(|value| may_be_a_credential(value.as_str())))
}
