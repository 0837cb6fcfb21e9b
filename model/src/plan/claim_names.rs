//! What claims are called: `<component>-<volume>` or their `claimName`, and in a StatefulSet `<volume>-<component>-<ordinal>`.

use std::collections::BTreeSet;

use super::{Inputs, storage::Volume};
use crate::{
    Id, Kind, Problems,
    api::{Component, Stored},
    observed::Query,
};

/// Stackgate makes a StatefulSet's claims for at most this many pods.
const MOST_PODS: i32 = 500;

fn prefix(component: &Component, volume: &str) -> String {
    format!("{volume}-{}-", component.name())
}

/// The name of the only claim of a volume, or of its first pod's.
pub(super) fn first(component: &Component, volume: &str, per_pod: bool) -> String {
    if per_pod {
        return prefix(component, volume) + "0";
    }
    let named = component.spec.storage.get(volume).and_then(|choice| choice.claim_name.clone());
    named.unwrap_or_else(|| format!("{}-{volume}", component.name()))
}

pub(super) fn is_of(claim: &str, component: &Component, volume: &str, per_pod: bool) -> bool {
    if !per_pod {
        return claim == first(component, volume, false);
    }
    let ordinal = claim.strip_prefix(&prefix(component, volume));
    ordinal.is_some_and(|text| text.parse::<u32>().is_ok_and(|ordinal| ordinal.to_string() == text))
}

/// Returns the claims of a volume. A StatefulSet has one for each pod, plus every existing claim that
/// is named like them. Those are its own from before a scale-down, or someone else's, which are
/// conflicts since Kubernetes would mount them.
pub(super) fn all(inputs: &Inputs<'_>, volume: &Volume, problems: &mut Problems) -> BTreeSet<Id> {
    let claim = |name: &str| Kind::PersistentVolumeClaim.id(&inputs.id.namespace, name);
    if !volume.per_pod {
        return [claim(&first(inputs.component, &volume.name, false))].into();
    }
    let replicas = inputs.component.spec.replicas;
    if let Some(replicas) = replicas.filter(|replicas| *replicas > MOST_PODS) {
        problems.invalid("spec.replicas", format!("is {replicas}, over the limit of {MOST_PODS} pods with volumes"));
    }
    let live = || inputs.resolved.workload()?.workload().map(|live| live.resume.unwrap_or(live.wanted));
    let pods = replicas.or_else(live).unwrap_or(1).min(MOST_PODS);
    let prefix = prefix(inputs.component, &volume.name);
    let mut existing = inputs.observed.find(&Query::Prefixed(claim(&prefix)));
    // A terminating claim that no pod needs is not recreated.
    existing.retain(|id| {
        is_of(&id.name, inputs.component, &volume.name, true)
            && !inputs.observed.existing(id).is_some_and(|c| c.terminating)
    });
    (0..pods).map(|ordinal| claim(&format!("{prefix}{ordinal}"))).chain(existing).collect()
}

/// The Components that could have a StatefulSet's claim of this name.
pub(super) fn possible_owners(claim: &Id) -> Vec<Id> {
    let Some((rest, _)) = claim.name.rsplit_once('-').filter(|(_, ordinal)| ordinal.parse::<u32>().is_ok()) else {
        return Vec::new();
    };
    rest.match_indices('-').map(|(dash, _)| Kind::Component.id(&claim.namespace, &rest[dash + 1..])).collect()
}
