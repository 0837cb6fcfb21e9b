//! The ConfigMaps and Secrets that a pod reads.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::PodSpec;

use super::Child;
use crate::{Id, Kind, syntax, template::pod_template::containers};

/// A ConfigMap or Secret that pods read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reference {
    pub id: Id,
    /// Whether pods start without it.
    pub optional: bool,
}

/// All but the Component's own `config`, which the config hash covers: one change must roll the pods only once.
pub(super) fn of(pod: &PodSpec, namespace: &str, config: &[Child]) -> Vec<Reference> {
    let mut found = BTreeMap::new();
    let mut note = |kind: Kind, source: Option<(&String, Option<bool>)>| {
        if let Some((name, optional)) = source
            && syntax::subdomain(name).is_ok()
        {
            // A source is optional only if every reference to it says so.
            *found.entry(kind.id(namespace, name)).or_insert(true) &= optional == Some(true);
        }
    };
    for (_, container) in containers(pod) {
        for from in container.env.iter().flatten().filter_map(|variable| variable.value_from.as_ref()) {
            note(Kind::ConfigMap, from.config_map_key_ref.as_ref().map(|s| (&s.name, s.optional)));
            note(Kind::Secret, from.secret_key_ref.as_ref().map(|s| (&s.name, s.optional)));
        }
        for from in container.env_from.iter().flatten() {
            note(Kind::ConfigMap, from.config_map_ref.as_ref().map(|s| (&s.name, s.optional)));
            note(Kind::Secret, from.secret_ref.as_ref().map(|s| (&s.name, s.optional)));
        }
    }
    for volume in pod.volumes.iter().flatten() {
        note(Kind::ConfigMap, volume.config_map.as_ref().map(|s| (&s.name, s.optional)));
        note(Kind::Secret, volume.secret.as_ref().and_then(|s| Some((s.secret_name.as_ref()?, s.optional))));
        for from in volume.projected.iter().flat_map(|projected| projected.sources.iter().flatten()) {
            note(Kind::ConfigMap, from.config_map.as_ref().map(|s| (&s.name, s.optional)));
            note(Kind::Secret, from.secret.as_ref().map(|s| (&s.name, s.optional)));
        }
    }
    found.retain(|id, _| config.iter().all(|child| child.id != *id));
    found.into_iter().map(|(id, optional)| Reference { id, optional }).collect()
}
