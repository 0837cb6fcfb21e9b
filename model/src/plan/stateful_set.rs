//! The StatefulSet around the pod template.
//!
//! Stackgate makes each pod's claim itself, with its record and at its present size. So the claim templates, which
//! Kubernetes lets nobody change, can stay as they were first made.

use std::collections::BTreeSet;

use k8s_openapi::{
    api::{
        apps::v1::{
            RollingUpdateStatefulSetStrategy, StatefulSet, StatefulSetPersistentVolumeClaimRetentionPolicy,
            StatefulSetSpec, StatefulSetUpdateStrategy,
        },
        core::v1::{PersistentVolumeClaim, PodTemplateSpec},
    },
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};

use super::{Child, Inputs, Object, child::ownership, claim, storage::Volume};
use crate::{Cause, Id, Kind, Problems, api::StrategyType, field::Renderer, observed::StatefulSetStatus};

pub(super) const PEERS: &str = "peers";

pub(super) fn child(
    inputs: &Inputs<'_>,
    pod: PodTemplateSpec,
    volumes: &[Volume],
    renderer: &mut Renderer,
    problems: &mut Problems,
) -> Child {
    let id = Id { kind: Kind::StatefulSet, ..inputs.id.clone() };
    let policy = format!("{:?}", inputs.runtime.pod_management_policy.unwrap_or_default());
    let mut templates: Vec<_> = volumes.iter().map(|volume| claim_template(inputs, volume)).collect();
    let existing = inputs.observed.child(inputs.id, &id).filter(|existing| !existing.terminating);
    if let Some(live) = existing.as_ref().and_then(|existing| existing.workload()?.stateful_set.as_ref()) {
        check_unchanged(&id, live, &policy, &templates, problems);
        templates = live.claim_templates.iter().map(as_it_was_planned).collect();
    }

    let declared = inputs.runtime.strategy.clone().unwrap_or_default();
    // Without a partition, Kubernetes may recreate a stuck pod from the same old revision after Stackgate deletes it.
    let rolling_update = (declared.type_ == StrategyType::RollingUpdate).then(|| RollingUpdateStatefulSetStrategy {
        partition: declared.rolling_update.as_ref().and_then(|pace| pace.partition).or(Some(0)),
        max_unavailable: declared.rolling_update.and_then(|pace| pace.max_unavailable),
    });
    let spec = StatefulSetSpec {
        selector: inputs.label_selector(),
        service_name: renderer
            .optional(inputs.compiled.service.governing.as_ref())
            .unwrap_or_else(|| inputs.child_name(PEERS))
            .into(),
        pod_management_policy: Some(policy),
        update_strategy: Some(StatefulSetUpdateStrategy {
            type_: Some(format!("{:?}", declared.type_)),
            rolling_update,
        }),
        // Only `retain` decides whether a claim is deleted, even if an adopted StatefulSet had another policy.
        persistent_volume_claim_retention_policy: Some(StatefulSetPersistentVolumeClaimRetentionPolicy {
            when_deleted: Some("Retain".to_owned()),
            when_scaled: Some("Retain".to_owned()),
        }),
        volume_claim_templates: (!templates.is_empty()).then_some(templates),
        template: pod,
        ..StatefulSetSpec::default()
    };
    inputs.child(&id.name, Object::StatefulSet(Box::new(StatefulSet { spec: Some(spec), ..StatefulSet::default() })))
}

/// Builds a claim template. It has Stackgate's labels, so a claim that Kubernetes creates after a
/// scale-up becomes a child.
fn claim_template(inputs: &Inputs<'_>, volume: &Volume) -> PersistentVolumeClaim {
    let labels = Some(ownership(inputs.id));
    let metadata = ObjectMeta { name: Some(volume.name.clone()), labels, ..ObjectMeta::default() };
    PersistentVolumeClaim {
        metadata,
        spec: Some(claim::spec(claim::new_claim(inputs.id, volume), false)),
        status: None,
    }
}

/// A live claim template without the API server's defaults, so that it makes no difference to the first apply.
fn as_it_was_planned(live: &PersistentVolumeClaim) -> PersistentVolumeClaim {
    let mut template = PersistentVolumeClaim { status: None, ..live.clone() };
    if let Some(spec) = &mut template.spec {
        spec.volume_mode.take_if(|mode| mode == "Filesystem");
    }
    template
}

fn check_unchanged(
    id: &Id,
    live: &StatefulSetStatus,
    policy: &str,
    templates: &[PersistentVolumeClaim],
    problems: &mut Problems,
) {
    let otherwise = format!(
        "or skip the Component, run `kubectl -n {} delete statefulset/{} --cascade=orphan`, and then make the change",
        id.namespace, id.name
    );
    if live.pod_management_policy != policy {
        let was = &live.pod_management_policy;
        let message = format!("Kubernetes cannot change the podManagementPolicy of {id}; keep {was}, {otherwise}");
        problems.add(Cause::Immutable, "spec.template", message);
    }
    let names = |all: &[PersistentVolumeClaim]| -> BTreeSet<String> {
        all.iter().filter_map(|template| template.metadata.name.clone()).collect()
    };
    if names(&live.claim_templates) != names(templates) {
        let was = Vec::from_iter(names(&live.claim_templates));
        let message = format!("Kubernetes cannot add or remove a volume of {id}; keep {was:?}, {otherwise}");
        problems.add(Cause::Immutable, "spec.storage", message);
    }
}
