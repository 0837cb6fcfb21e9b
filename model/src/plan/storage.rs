//! `storage`: the volumes that a Template declares, as a Component asks for them.

use k8s_openapi::api::core::v1::PodSpec;

use super::{ExistingData, Inputs, Mount, claim_names, mounts, names::labels_of};
use crate::{
    Cause, Kind, Path, Problems,
    api::{AccessMode, Component},
    field::Renderer,
    template::{
        host_path,
        storage::{Template, single_node, size},
    },
    wording::suggest,
};

/// A volume as the Component asks for it.
#[derive(Clone, Debug)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
pub(super) struct Volume {
    pub name: String,
    pub host_path: bool,
    pub retain: bool,
    /// Whether each pod has a claim of its own.
    pub per_pod: bool,
    /// This is `None` if the size is missing or invalid.
    pub size: Option<String>,
    /// Whether the size is the Component's, and not the Template's.
    pub has_own_size: bool,
    pub class: Option<String>,
    pub access_modes: Vec<AccessMode>,
    pub mounts: Vec<Mount>,
}

impl Volume {
    /// Whether the volume limits the workload to one pod.
    pub fn single_writer(&self) -> bool {
        self.single_node() && !self.per_pod
    }

    pub fn single_node(&self) -> bool {
        self.host_path || single_node(&self.access_modes)
    }
}

pub(super) fn check_sizes(component: &Component, problems: &mut Problems) {
    for (name, choice) in &component.spec.storage {
        if let Some(given) = &choice.size {
            problems.check(at(name).field("size"), size(&given.0));
        }
        if let Some(claim) = &choice.claim_name {
            problems.check(at(name).field("claimName"), crate::syntax::subdomain(claim));
        }
    }
}

/// Returns the path of a volume's field in the Component.
pub(super) fn at(volume: &str) -> Path {
    Path::new("spec.storage").field(volume)
}

/// Resolves the Template's volumes for the Component. `pod` is `None` if it could not be rendered.
pub(super) fn volumes(
    inputs: &Inputs<'_>,
    pod: Option<&PodSpec>,
    renderer: &mut Renderer,
    problems: &mut Problems,
) -> Vec<Volume> {
    let declared = || inputs.template.storage.iter().map(|volume| volume.name.as_str());
    for name in inputs.component.spec.storage.keys() {
        if declared().all(|known| known != name) {
            let fix = suggest(name, declared());
            problems.invalid(at(name), format!("{} has no such volume; {fix}", inputs.template_id()));
        }
    }
    let mut volumes = Vec::new();
    for template in &inputs.compiled.storage {
        volumes.push(volume(inputs, template, pod, renderer, problems));
    }
    if let Some(volume) = volumes.iter().find(|volume| volume.single_writer())
        && let Some(replicas) = inputs.component.spec.replicas
        && replicas > 1
    {
        let message = format!(
            "is {replicas}, but the volume {:?} is for one node and two writers would corrupt it; \
             use at most 1, or a ReadWriteMany volume",
            volume.name
        );
        problems.add(Cause::Storage, "spec.replicas", message);
    }
    volumes
}

fn volume(
    inputs: &Inputs<'_>,
    template: &Template,
    pod: Option<&PodSpec>,
    renderer: &mut Renderer,
    problems: &mut Problems,
) -> Volume {
    let declared = &template.declared;
    let earlier_failures = renderer.failures.len();
    let own_size = inputs.component.spec.storage.get(&declared.name).and_then(|choice| choice.size.as_ref());
    let size = match own_size {
        Some(own) => size(&own.0).ok(),
        None => renderer.optional(template.size.as_ref()),
    };
    if own_size.is_none() && size.is_none() && renderer.failures.len() == earlier_failures {
        let message = format!("{} gives this volume no size; set one like 1Gi", inputs.template_id());
        problems.invalid(at(&declared.name).field("size"), message);
    }
    let host_path = renderer.optional(template.host_path.as_ref()).unwrap_or_default();
    let class = if host_path { None } else { renderer.optional(template.class.as_ref()) };
    if host_path
        && let Some(field) = &template.host_path
        && let Some((_, message)) = host_path::fault(declared, false)
    {
        renderer.fail(field, message.to_owned());
    }
    let modes = &declared.access_modes;
    Volume {
        name: declared.name.clone(),
        host_path,
        retain: declared.retain,
        per_pod: inputs.has_claims_per_pod(),
        size: if renderer.failures.len() == earlier_failures { size } else { None },
        has_own_size: own_size.is_some(),
        class,
        access_modes: if modes.is_empty() { vec![AccessMode::ReadWriteOnce] } else { modes.clone() },
        mounts: pod.map(|pod| mounts::of(pod, &declared.name)).unwrap_or_default(),
    }
}

/// Warns of each existing claim that the Template no longer declares, or no longer retains.
pub(super) fn check_dropped(inputs: &Inputs<'_>, volumes: &[Volume], data: &ExistingData, problems: &mut Problems) {
    for (claim, record) in data.volumes().filter(|(id, _)| id.kind == Kind::PersistentVolumeClaim) {
        let is_claim_of =
            |volume: &&Volume, per_pod| claim_names::is_of(&claim.name, inputs.component, &volume.name, per_pod);
        if record.retained
            && let Some(volume) = volumes.iter().find(|volume| is_claim_of(volume, !volume.per_pod))
            && !has_moved(inputs, volume)
        {
            let first = claim_names::first(inputs.component, &volume.name, volume.per_pod);
            let message = format!(
                "a {:?} would not mount {claim}, which holds the data, but a new claim {first:?}; keep the kind, or \
                 stop the pods, clone the data into a claim of that name with the labels {}, and apply this again",
                inputs.runtime.kind,
                labels_of(claim, inputs.id)
            );
            problems.add(Cause::Storage, at(&volume.name), message);
            continue;
        }
        let fate = match volumes.iter().find(|volume| is_claim_of(volume, volume.per_pod)) {
            None if record.retained => "will no longer be mounted, and stays",
            None => "will be deleted, as it has `retain: false`",
            Some(volume) if record.retained && !volume.retain => "will no longer outlive its Component",
            Some(_) => continue,
        };
        problems.add(Cause::Risk, "spec.storage", format!("{claim} {fate}"));
    }
}

/// Whether the claim that the present kind mounts first exists, so that the data may have been moved there.
fn has_moved(inputs: &Inputs<'_>, volume: &Volume) -> bool {
    let first = claim_names::first(inputs.component, &volume.name, volume.per_pod);
    inputs.observed.child(inputs.id, &Kind::PersistentVolumeClaim.id(&inputs.id.namespace, &first)).is_some()
}
