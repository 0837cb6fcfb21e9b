//! What the user is told about an import.

use std::collections::BTreeSet;

use super::source::Source;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    /// The object is in the result, and is rendered in another way than it was written.
    Difference,
    /// The object is not in the result.
    LeftOut,
    /// There is something to do or to decide.
    Attention,
    /// A workload is not in the result, because admission would refuse it in any form.
    Refused,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Note {
    pub topic: Topic,
    /// The message does not name the object, so that it can be printed once for many objects.
    pub message: String,
    /// The object, as in `Deployment/web`.
    pub object: String,
    pub namespace: String,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Notes(BTreeSet<Note>);

impl Notes {
    pub fn add(&mut self, topic: Topic, source: &Source, message: impl Into<String>) {
        let object = format!("{}/{}", source.kind, source.name);
        self.0.insert(Note { topic, message: message.into(), object, namespace: source.namespace.clone() });
    }

    pub fn differs(&mut self, source: &Source, message: impl Into<String>) {
        self.add(Topic::Difference, source, message);
    }

    pub fn left_out(&mut self, source: &Source, message: impl Into<String>) {
        self.add(Topic::LeftOut, source, message);
    }

    pub fn attention(&mut self, source: &Source, message: impl Into<String>) {
        self.add(Topic::Attention, source, message);
    }

    pub fn extend(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    pub fn into_sorted(self) -> Vec<Note> {
        self.0.into_iter().collect()
    }
}
