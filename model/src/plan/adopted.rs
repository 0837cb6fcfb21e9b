//! Adopted children, which keep the selectors, labels and ports that their running pods and clients rely on.

use k8s_openapi::{api::core::v1::ServiceSpec, apimachinery::pkg::util::intstr::IntOrString};

use super::{Child, ChildRole, GeneratedKey, Inputs, Object, keys, storage::at};
use crate::{
    Cause, Id, Kind, Path, Problems,
    api::Strings,
    labels,
    observed::{Kept, KeptPort, LiveChild},
};

/// Copies into the planned children the fields that their adopted objects have to keep.
pub(super) fn keep(inputs: &Inputs<'_>, children: &mut [Child], problems: &mut Problems) {
    check_kind(inputs, problems);
    let mut pod_labels = Strings::new();
    for child in children.iter_mut() {
        let Some(existing) = inputs.observed.child(inputs.id, &child.id) else { continue };
        let Some(kept) = existing.kept.as_deref() else { continue };
        pod_labels.extend(kept.pod_labels.clone());
        child.annotate([(labels::ADOPTED.to_owned(), serde_json::to_string(kept).unwrap_or_default())]);
        keep_fields(inputs, &mut child.object, kept);
        if !existing.managed {
            warn_of_gaps(inputs, child, &existing, problems);
            check_mounts(inputs, child, kept, problems);
        }
    }
    pod_labels.retain(|key, _| key == labels::MANAGED_BY || !labels::reserved(key));
    if pod_labels.is_empty() {
        return;
    }
    for child in children {
        let Some(workload) = child.object.workload_mut() else { continue };
        let labels = workload.pod_template_mut().metadata.get_or_insert_default().labels.get_or_insert_default();
        if child.role == ChildRole::Workload {
            labels.extend(pod_labels.clone());
        } else {
            // These labels would put a hook's pod behind the Service.
            labels.retain(|key, _| labels::reserved(key) || !pod_labels.contains_key(key));
        }
    }
}

fn keep_fields(inputs: &Inputs<'_>, object: &mut Object, kept: &Kept) {
    match (object, kept.selector.clone()) {
        (Object::Deployment(deployment), Some(selector)) => deployment.spec.get_or_insert_default().selector = selector,
        (Object::DaemonSet(set), Some(selector)) => set.spec.get_or_insert_default().selector = selector,
        (Object::StatefulSet(set), Some(selector)) => {
            let spec = set.spec.get_or_insert_default();
            spec.selector = selector;
            spec.service_name = kept.service_name.clone().unwrap_or_default().into();
        }
        (Object::Service(service), _) => keep_service(inputs, service.spec.get_or_insert_default(), kept),
        _ => {}
    }
}

fn keep_service(inputs: &Inputs<'_>, service: &mut ServiceSpec, kept: &Kept) {
    if !kept.pod_labels.is_empty() {
        service.selector = Some(kept.pod_labels.clone());
    }
    let has_node_ports = service.type_.as_deref().is_some_and(|type_| type_ != "ClusterIP");
    let Some(ports) = &mut service.ports else { return };
    let names: Vec<Option<String>> = ports.iter().map(|port| port.name.clone()).collect();
    for (index, port) in ports.iter_mut().enumerate() {
        let mut before = kept.ports.iter();
        let Some(before) = before.find(|old| old.port == port.port && port.protocol.as_ref() == Some(&old.protocol))
        else {
            continue;
        };
        if has_node_ports {
            port.node_port = before.node_port;
        }
        // An old port name is kept only for the main port, if the Template does not name it. Only a
        // lone port may be unnamed.
        let is_free = if before.name.is_some() { !names.contains(&before.name) } else { names.len() == 1 };
        if index == 0 && inputs.runtime.port_name.is_none() && is_free {
            port.name.clone_from(&before.name);
        }
    }
}

/// Warns of what the first apply will do to the clients of an object that is being adopted.
fn warn_of_gaps(inputs: &Inputs<'_>, child: &Child, existing: &LiveChild, problems: &mut Problems) {
    let id = &child.id;
    let message = match &child.object {
        Object::Deployment(deployment) => {
            let strategy = deployment.spec.as_ref().and_then(|spec| spec.strategy.as_ref()?.type_.as_deref());
            if strategy != Some("Recreate") || existing.workload().is_some_and(|live| live.recreates) {
                return;
            }
            format!(
                "{id} will get the strategy Recreate, as for any single-node volume, so its pods stop before new ones start"
            )
        }
        Object::Service(service) => {
            let planned = service.spec.as_ref().and_then(|spec| spec.ports.as_deref()).unwrap_or_default();
            let workload = inputs.resolved.workload();
            let old_pods = workload.as_ref().and_then(|workload| workload.kept.as_deref());
            let on_old_pods = |target: Option<&IntOrString>| match target? {
                IntOrString::Int(number) => Some(*number),
                IntOrString::String(name) => old_pods?.pod_ports.get(name).copied(),
            };
            let remains = |old: &KeptPort| {
                planned.iter().any(|now| {
                    (now.port, now.node_port) == (old.port, old.node_port)
                        && on_old_pods(now.target_port.as_ref()) == on_old_pods(old.target_port.as_ref())
                })
            };
            let mut ports = existing.kept.iter().flat_map(|kept| &kept.ports);
            let Some(lost) = ports.find(|old| !remains(old)) else { return };
            format!(
                "{id} will no longer reach the running pods on port {} as it does; give the Template that port, `targetPort` and `serviceType`",
                lost.port
            )
        }
        _ => return,
    };
    problems.add(Cause::Risk, "spec.adopt", message);
}

/// Reports claims that an adopted workload would stop mounting, since its pods would then seem to have lost their data.
fn check_mounts(inputs: &Inputs<'_>, child: &Child, kept: &Kept, problems: &mut Problems) {
    let Some(pod) = child.object.workload().and_then(|workload| workload.pod_template()?.spec.as_ref()) else { return };
    let volumes = pod.volumes.iter().flatten();
    let mounted: Vec<_> = volumes
        .filter_map(|volume| Some((&volume.name, &volume.persistent_volume_claim.as_ref()?.claim_name)))
        .collect();
    let is_new =
        |claim: &str| inputs.observed.get(&Kind::PersistentVolumeClaim.id(&inputs.id.namespace, claim)).is_none();
    let empty = mounted
        .iter()
        .find(|(volume, claim)| is_new(claim) && inputs.template.storage.iter().any(|own| own.name == **volume));
    for old in kept.claims.iter().filter(|old| mounted.iter().all(|(_, claim)| claim != old)) {
        if let Some((volume, _)) = empty {
            let message = format!(
                "would be a new, empty claim, while the pods of {} have {old:?}; set this to that name",
                child.id
            );
            problems.add(Cause::Storage, at(volume).field("claimName"), message);
        } else {
            problems.add(
                Cause::Risk,
                "spec.adopt",
                format!("the pods of {} will no longer mount the claim {old:?}", child.id),
            );
        }
    }
}

/// Refuses `adopt` if the live workload is of another kind. It would not be adopted, and would run on
/// beside the new one.
fn check_kind(inputs: &Inputs<'_>, problems: &mut Problems) {
    let Some(planned) = inputs.resolved.workload_kind() else { return };
    if !inputs.component.spec.adopt || inputs.resolved.workload().is_some() {
        return;
    }
    let others = Kind::workloads().filter(|kind| *kind != planned).map(|kind| Id { kind, ..inputs.id.clone() });
    for other in others.filter(|other| inputs.observed.get(other).is_some()) {
        let message = format!(
            "{other} would run on beside a new {planned}; adopt it with a Template of its kind, and change that later"
        );
        problems.add(Cause::Conflict, "spec.adopt", message);
    }
}

/// Refuses to generate keys for a claim that is older than its Component, since its data was made with other keys.
pub(super) fn check_keys(inputs: &Inputs<'_>, children: &[Child], generated: &[GeneratedKey], problems: &mut Problems) {
    let is_named = |claim: &Child| {
        inputs.component.spec.storage.values().any(|one| one.claim_name.as_deref() == Some(&claim.id.name))
    };
    let has_foreign_data = |claim: &&Child| match inputs.observed.child(inputs.id, &claim.id) {
        Some(existing) => existing.record.is_none() && (existing.kept.is_some() || is_named(claim)),
        None => is_named(claim),
    };
    let mut claims = children.iter().filter(|child| child.id.kind == Kind::PersistentVolumeClaim);
    let Some(claim) = claims.find(has_foreign_data) else { return };
    for key in generated.iter().filter(|key| !keys::has_own_value(inputs, key)) {
        let at = Path::new("spec.keys").field(&key.key.name);
        let message = format!(
            "would be generated anew, and not open the data in {}; bring the present one with {at}.secretRef",
            claim.id
        );
        problems.add(Cause::Storage, at, message);
    }
}

/// Checks each `claimName` against its volume.
pub(super) fn check_claim_names(inputs: &Inputs<'_>, volumes: &[super::storage::Volume], problems: &mut Problems) {
    let mut taken = std::collections::BTreeSet::new();
    for volume in volumes {
        let claim = super::claim_names::first(inputs.component, &volume.name, volume.per_pod);
        let is_named =
            inputs.component.spec.storage.get(&volume.name).is_some_and(|choice| choice.claim_name.is_some());
        let at = at(&volume.name).field("claimName");
        if !taken.insert(claim.clone()) {
            problems.add(Cause::Storage, at, format!("another volume has the claim {claim:?}; give each its own"));
        } else if is_named && volume.per_pod {
            let message =
                format!("is not for a StatefulSet, whose pods have claims like {claim:?}; use `adopt` for those");
            problems.add(Cause::Storage, at, message);
        } else if is_named && volume.host_path {
            problems.add(
                Cause::Storage,
                at,
                "is not for a hostPath volume; remove it, or use a volume with a StorageClass",
            );
        } else if is_named
            && inputs.observed.schemas().has_cluster()
            && inputs.observed.get(&Kind::PersistentVolumeClaim.id(&inputs.id.namespace, &claim)).is_none()
        {
            problems.add(
                Cause::Risk,
                at,
                format!("the claim {claim:?} does not exist, so an empty one is made; check the name"),
            );
        }
    }
}
