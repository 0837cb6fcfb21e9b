//! Names for what an import makes.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Options, draft::Draft, json::text};
use crate::api::API_VERSION;

/// A Template's name becomes a label's value. This leaves room for a number.
const LONGEST_TEMPLATE_NAME: usize = 58;

pub(super) struct TemplateNames<'a> {
    taken: BTreeSet<String>,
    prefix: Option<&'a str>,
}

impl<'a> TemplateNames<'a> {
    pub fn new(documents: &[Value], options: &'a Options) -> Self {
        let mut taken = options.existing_templates.clone();
        for document in documents {
            if document["apiVersion"] == API_VERSION && document["kind"] == "Template" {
                taken.insert(text(&document["metadata"]["name"]).to_owned());
            }
        }
        Self { taken, prefix: options.prefix.as_deref() }
    }

    /// Chooses a Template's name. Templates are cluster-scoped, so a namespace prefix keeps one team's `web` apart from
    /// another's.
    pub fn choose(&mut self, drafts: &[&Draft]) -> String {
        let namespace = common(drafts.iter().map(|draft| draft.namespace.as_str()));
        let mut prefix = self.prefix.or(namespace.filter(|namespace| *namespace != "default"));
        let mut name = subject(drafts).unwrap_or_else(|| {
            // A name like `worker` is likely to be taken, so it gets the folder of the images or some other prefix.
            let folder = common(drafts.iter().map(|draft| draft.image().repository.rsplit('/').nth(1))).flatten();
            prefix = prefix.or(folder.filter(|folder| !folder.contains(['.', ':']))).or(Some("imported"));
            work(drafts[0])
        });
        let prefix = prefix.unwrap_or_default();
        if !prefix.is_empty() && name != prefix && !name.starts_with(&format!("{prefix}-")) {
            name = format!("{prefix}-{name}");
        }
        first_free(&dns_label(&name, LONGEST_TEMPLATE_NAME), "-", |name| self.taken.insert(name.to_owned()))
    }
}

/// Returns what the workloads' names have in common, or else the name of their image.
fn subject(drafts: &[&Draft]) -> Option<String> {
    if let Some(name) = common(drafts.iter().map(|draft| draft.name.as_str())) {
        return Some(name.to_owned());
    }
    let start = common(drafts.iter().filter_map(|draft| draft.name.split('-').next()));
    let image = common(drafts.iter().filter_map(|draft| draft.image().repository.rsplit('/').next()));
    match (start, image.filter(|image| !image.is_empty())) {
        (Some(start), Some(image)) if image.contains(start) => Some(image.to_owned()),
        (Some(start), _) => Some(format!("{start}-{}", work(drafts[0]))),
        (None, image) => image.map(str::to_owned),
    }
}

/// Returns a generic name for a workload, such as `worker`, based on its kind and ports.
fn work(draft: &Draft) -> String {
    let runtime = &draft.spec["runtime"];
    match (draft.kind.as_str(), runtime["portName"].as_str()) {
        ("Deployment", Some(port)) => format!("{port}-service"),
        ("Deployment", None) if draft.has_service() => "service".to_owned(),
        ("Deployment", None) => "worker".to_owned(),
        (kind, _) => dns_label(kind, LONGEST_TEMPLATE_NAME),
    }
}

/// The one value that all items have, if they do.
pub(super) fn common<T: PartialEq>(mut items: impl Iterator<Item = T>) -> Option<T> {
    let first = items.next()?;
    items.all(|item| item == first).then_some(first)
}

/// Returns the wanted name if `claim` accepts it, and otherwise that name with the lowest number that it accepts.
pub(super) fn first_free(wanted: &str, separator: &str, mut claim: impl FnMut(&str) -> bool) -> String {
    let mut name = wanted.to_owned();
    let mut number = 1;
    while !claim(&name) {
        number += 1;
        name = format!("{wanted}{separator}{number}");
    }
    name
}

/// The words of a name, in lower case. `maxReplicas`, `max-replicas` and `MAX_REPLICAS` have the same.
fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut follows_lower_case = false;
    for character in name.chars() {
        if character.is_ascii_uppercase() && follows_lower_case {
            spaced.push(' ');
        }
        follows_lower_case = character.is_ascii_lowercase();
        spaced.push(if character.is_ascii_alphanumeric() { character.to_ascii_lowercase() } else { ' ' });
    }
    spaced.split_whitespace().map(str::to_owned).collect()
}

/// Converts a name to a DNS label such as `horizontal-pod-autoscaler`, of at most `longest` characters.
pub(super) fn dns_label(name: &str, longest: usize) -> String {
    let mut label = words(name).join("-");
    label.truncate(longest);
    label.trim_end_matches('-').to_owned()
}

/// Converts a name to an identifier such as `databaseUrl`, which a template can read as a field.
pub(super) fn identifier(name: &str) -> String {
    let mut identifier = String::new();
    for mut word in words(name) {
        if !identifier.is_empty() {
            word[..1].make_ascii_uppercase();
        }
        identifier.push_str(&word);
    }
    identifier.truncate(60);
    if identifier.starts_with(|first: char| first.is_ascii_alphabetic()) {
        identifier
    } else {
        format!("value{identifier}")
    }
}
