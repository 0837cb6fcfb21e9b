//! Which of the Deployments that an edit changes can share one dry run.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::PodSpec;
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::{Id, Kind, Plan, ResolvedComponent, labels};

/// Components by the [`shape`] of their Deployment, and then by namespace.
#[derive(Debug, Default)]
pub(super) struct DryRuns(BTreeMap<[u8; 32], BTreeMap<Box<str>, Vec<Id>>>);

impl DryRuns {
    pub fn add(&mut self, resolved: &ResolvedComponent<'_>, plan: &Plan) {
        let Some(shape) = shape(resolved, plan) else { return };
        self.0.entry(shape).or_default().entry(resolved.id.namespace.clone()).or_default().push(resolved.id.clone());
    }

    /// Policies go by namespace, but time may run out, so each shape comes up once before any does twice.
    pub fn into_groups(self) -> Vec<Vec<Id>> {
        let mut groups: Vec<_> =
            self.0.into_values().flat_map(|by_namespace| by_namespace.into_values().enumerate()).collect();
        groups.sort();
        groups.into_iter().map(|(_, group)| group).collect()
    }
}

/// A digest of the Deployment that a dry run would send, without what Stackgate itself derives from the Component's
/// name and config. All that the Template's author wrote counts, also where it holds that name.
fn shape(resolved: &ResolvedComponent<'_>, plan: &Plan) -> Option<[u8; 32]> {
    let mut spec = super::preflight_deployment(resolved, plan.clone())?.spec?;
    spec.selector.match_labels.as_mut()?.remove(labels::COMPONENT);
    let metadata = spec.template.metadata.as_mut()?;
    metadata.labels.as_mut()?.remove(labels::COMPONENT);
    metadata.annotations.as_mut()?.remove(labels::CONFIG_HASH);

    // Each name of one of its own children is cut down to its suffix. The list tells those from names written so.
    let mut is_own = Vec::new();
    for (kind, name) in references(spec.template.spec.as_mut()?) {
        let is_child = plan.children.iter().any(|child| child.id.kind == kind && *child.id.name == **name);
        is_own.push(is_child);
        if is_child && let Some(suffix) = name.strip_prefix(&*resolved.id.name) {
            *name = suffix.to_owned();
        }
    }
    Some(Sha256::digest(json!([spec, is_own, plan.category]).to_string()).into())
}

/// The fields in which Stackgate wires a pod to the Component's children.
fn references(pod: &mut PodSpec) -> Vec<(Kind, &mut String)> {
    let mut found = Vec::new();
    found.extend(pod.service_account_name.as_mut().map(|name| (Kind::ServiceAccount, name)));
    found.extend(pod.service_account.as_mut().map(|name| (Kind::ServiceAccount, name)));
    for container in pod.containers.iter_mut().chain(pod.init_containers.iter_mut().flatten()) {
        for from in container.env.iter_mut().flatten().filter_map(|variable| variable.value_from.as_mut()) {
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
        if let Some(source) = &mut volume.persistent_volume_claim {
            found.push((Kind::PersistentVolumeClaim, &mut source.claim_name));
        }
    }
    found
}
