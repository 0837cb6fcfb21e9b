//! The ConfigMaps and Secrets that a workload's pods were started with.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Id, Kind};

/// The digest of each source that the pods were last rolled for, by `Kind/name`. A digest is empty while pods cannot
/// start for lack of the source. This is the annotation `stackgate.dev/reload-sources`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sources(pub(crate) BTreeMap<String, String>);

impl Sources {
    pub fn ids<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = Id> + 'a {
        self.0.keys().filter_map(move |source| {
            let (kind, name) = source.split_once('/')?;
            let kind = [Kind::ConfigMap, Kind::Secret].into_iter().find(|known| known.name() == kind)?;
            Some(kind.id(namespace, name))
        })
    }
}
