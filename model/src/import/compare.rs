//! Says how a Component's children differ from the objects that it was made from.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{
    Options,
    draft::Draft,
    json::{self, entries, is_blank, items, printed},
    notes::Notes,
    secrets::Secrets,
    source::Source,
};
use crate::{
    Path, labels,
    wording::{clip, some_of},
};

/// Stands for the kind of a hook's Job, which has a note of its own and is compared with nothing.
pub(super) const HOOK: &str = "Hook";

pub(super) fn counterpart<'a>(source: &Source, children: &'a [Source]) -> Option<&'a Source> {
    children.iter().find(|child| child.group == source.group && child.kind == source.kind && child.name == source.name)
}

/// Removes the labels and annotations that Stackgate gives to everything.
pub(super) fn strip_our_metadata(object: &mut Value) {
    json::walk_mut(object, &mut |value| {
        let Some(Value::Object(metadata)) = value.get_mut("metadata") else { return };
        for map in metadata.values_mut().filter_map(Value::as_object_mut) {
            map.retain(|key, _| !labels::reserved(key));
        }
        metadata.retain(|_, field| !is_blank(field));
    });
}

pub(super) fn report(draft: &Draft, children: &[Source], options: &Options, secrets: &Secrets, notes: &mut Notes) {
    for source in &draft.expected {
        let Some(child) = counterpart(source, children) else { continue };
        let mut comparison = Comparison { source, options, secrets, notes };
        comparison.values(&Path::default(), &source.object, &child.object);
    }
    for child in children.iter().filter(|child| child.kind != HOOK) {
        if counterpart(child, &draft.expected).is_none() && !child.is("PersistentVolumeClaim") {
            notes.differs(child, "is new: Stackgate makes it for a workload of this kind");
        }
    }
}

struct Comparison<'a> {
    source: &'a Source,
    options: &'a Options,
    secrets: &'a Secrets,
    notes: &'a mut Notes,
}

impl Comparison<'_> {
    fn values(&mut self, path: &Path, before: &Value, after: &Value) {
        // A quantity may be written as a number or as text.
        let is_same_scalar = printed(before).is_some_and(|text| printed(after) == Some(text));
        if before == after
            || is_same_scalar
            || (is_blank(before) && is_blank(after) && path.to_string().ends_with("data"))
        {
            return;
        }
        let field = path.to_string();
        if field == "spec.replicas" && after.is_null() {
            // The replica count moves to the Component, and the controller sets it separately.
        } else if field == "spec.selector" {
            self.selector(after);
        } else if self.options.adopt
            && before.is_null()
            && ["spec.serviceName", "spec.ports[0].name"].contains(&&*field)
        {
            // Adoption leaves these as they are.
        } else if field.ends_with("metadata.labels") || field.ends_with("metadata.annotations") {
            self.metadata(path, before, after);
        } else if before.is_object() && (after.is_object() || field.ends_with("metadata")) {
            self.fields(path, before, after);
        } else if before.is_array() && items(before).len() == items(after).len() {
            for (index, item) in items(before).iter().enumerate() {
                // The order of volumes means nothing, and Stackgate puts its own last.
                let mut candidates = items(after).iter();
                let by_name = candidates.find(|other| field.ends_with(".volumes") && other["name"] == item["name"]);
                self.values(&path.index(index), item, by_name.unwrap_or(&after[index]));
            }
        } else {
            self.change(&field, before, after);
        }
    }

    fn fields(&mut self, path: &Path, before: &Value, after: &Value) {
        let keys: BTreeSet<&String> = entries(before).chain(entries(after)).map(|(key, _)| key).collect();
        for key in keys {
            self.values(&path.field(key), &before[key], &after[key]);
        }
    }

    fn selector(&mut self, after: &Value) {
        let is_ours = |labels: &Value| entries(labels).map(|(key, _)| key).eq([labels::COMPONENT]);
        let is_kept = self.options.adopt && !self.source.is("PodDisruptionBudget");
        if (is_ours(after) || is_ours(&after["matchLabels"])) && !is_kept {
            let message = format!("the selector is {}; the pods keep their labels", labels::COMPONENT);
            self.notes.differs(self.source, message);
        }
    }

    fn metadata(&mut self, path: &Path, before: &Value, after: &Value) {
        let dropped: Vec<&String> = entries(before).map(|(key, _)| key).filter(|key| after[*key].is_null()).collect();
        if !dropped.is_empty() {
            self.notes.differs(self.source, format!("{path} are not carried over: {}", some_of(dropped, ", ")));
        }
        for (key, value) in entries(after) {
            self.values(&path.field(key), &before[key], value);
        }
    }

    fn change(&mut self, field: &str, before: &Value, after: &Value) {
        let message = match (before, after) {
            (Value::String(before), Value::String(after)) if before.replace("$$", "$") == after.replace("$$", "$") => {
                format!("{field} has `$$` for `$`, which Kubernetes reads the same")
            }
            (_, Value::Null) => format!("{field} is dropped; it was {}", self.show(field, before)),
            (Value::Null, _) => format!("{field} is {}; it was not set", self.show(field, after)),
            _ => format!("{field} is {}; it was {}", self.show(field, after), self.show(field, before)),
        };
        self.notes.differs(self.source, message);
    }

    fn show(&self, field: &str, value: &Value) -> String {
        let may_be_secret = [".env", ".args", ".command"].iter().any(|part| field.contains(part));
        if may_be_secret || self.secrets.are_within(value) { "***".to_owned() } else { clip(&value.to_string(), 100) }
    }
}
