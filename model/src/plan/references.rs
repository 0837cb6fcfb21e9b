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

/// Returns the ConfigMaps and Secrets that a pod reads. The Component's own `config` is left out, because the config
/// hash covers it and one change must roll the pods only once.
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

/// The fields in which a pod names other objects of the kinds that a Component has.
pub(crate) fn names_mut(pod: &mut PodSpec) -> Vec<(Kind, &mut String)> {
    let mut found = Vec::new();
    found.extend(pod.service_account_name.as_mut().map(|name| (Kind::ServiceAccount, name)));
    found.extend(pod.service_account.as_mut().map(|name| (Kind::ServiceAccount, name)));
    for container in pod.containers.iter_mut().chain(pod.init_containers.iter_mut().flatten()) {
        for from in container.env.iter_mut().flatten().filter_map(|variable| variable.value_from.as_mut()) {
            found.extend(from.config_map_key_ref.as_mut().map(|key| (Kind::ConfigMap, &mut key.name)));
            found.extend(from.secret_key_ref.as_mut().map(|key| (Kind::Secret, &mut key.name)));
        }
        for from in container.env_from.iter_mut().flatten() {
            found.extend(from.config_map_ref.as_mut().map(|source| (Kind::ConfigMap, &mut source.name)));
            found.extend(from.secret_ref.as_mut().map(|source| (Kind::Secret, &mut source.name)));
        }
    }
    for volume in pod.volumes.iter_mut().flatten() {
        found.extend(volume.config_map.as_mut().map(|source| (Kind::ConfigMap, &mut source.name)));
        if let Some(name) = volume.secret.as_mut().and_then(|source| source.secret_name.as_mut()) {
            found.push((Kind::Secret, name));
        }
        for source in volume.projected.iter_mut().flat_map(|projected| projected.sources.iter_mut().flatten()) {
            found.extend(source.config_map.as_mut().map(|source| (Kind::ConfigMap, &mut source.name)));
            found.extend(source.secret.as_mut().map(|source| (Kind::Secret, &mut source.name)));
        }
        if let Some(source) = &mut volume.persistent_volume_claim {
            found.push((Kind::PersistentVolumeClaim, &mut source.claim_name));
        }
    }
    found
}
