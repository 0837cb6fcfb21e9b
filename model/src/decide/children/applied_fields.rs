//! Which fields were last applied, kept in the annotation `stackgate.dev/applied-fields`.
//!
//! `managedFields` forgets that a field was ours as soon as someone edits it. If the plan then drops that field before
//! the edit has been reverted, only this tells it from a field that they have added.

use std::collections::BTreeSet;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::observed::merge_key;

/// A field's path as a chain of hashes. Children carry these, so they must be the same in every release.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct FieldPath([u8; 4]);

impl FieldPath {
    pub fn then(self, step: &str) -> Self {
        let digest = Sha256::new().chain_update(self.0).chain_update(step).finalize();
        Self([digest[0], digest[1], digest[2], digest[3]])
    }
}

#[derive(Default)]
pub(super) struct AppliedFields(BTreeSet<FieldPath>);

impl AppliedFields {
    pub fn of(object: &Value) -> Self {
        let mut fields = Self::default();
        fields.collect(&mut Vec::new(), FieldPath::default(), object);
        fields
    }

    fn collect<'a>(&mut self, names: &mut Vec<&'a str>, path: FieldPath, value: &'a Value) {
        self.0.insert(path);
        for (name, field) in value.as_object().into_iter().flatten() {
            names.push(name);
            self.collect(names, path.then(name), field);
            names.pop();
        }
        if let Some((items, key)) = value.as_array().zip(merge_key(names)) {
            for item in items {
                self.collect(names, path.then(&item[key].to_string()), item);
            }
        }
    }

    pub fn contains(&self, path: FieldPath) -> bool {
        self.0.contains(&path)
    }

    pub fn encode(&self) -> String {
        BASE64_STANDARD.encode(self.0.iter().flat_map(|path| path.0).collect::<Vec<u8>>())
    }

    pub fn decode(annotation: &str) -> Self {
        let bytes = BASE64_STANDARD.decode(annotation).unwrap_or_default();
        Self(bytes.as_chunks().0.iter().copied().map(FieldPath).collect())
    }
}
