//! Where containers find a volume. An application that looks elsewhere starts empty, although no data is deleted.

use k8s_openapi::api::core::v1::{PodSpec, VolumeMount};

use super::{Inputs, Mount, Plan, host_path, scope::Unresolved, storage::Volume};
use crate::{Cause, Id, Kind, Problems, template::pod_template::containers};

impl Mount {
    fn new(container: &str, mount: &VolumeMount) -> Self {
        let sub_path = mount.sub_path.iter().chain(&mount.sub_path_expr).find(|path| !path.is_empty());
        Self {
            container: container.to_owned(),
            path: mount.mount_path.clone(),
            sub_path: sub_path.cloned().unwrap_or_default(),
        }
    }

    fn is_same_place(&self, other: &Self) -> bool {
        let same = |one: &str, other: &str| one.trim_end_matches('/') == other.trim_end_matches('/');
        same(&self.path, &other.path) && same(&self.sub_path, &other.sub_path)
    }
}

/// Every mount of a volume in a pod.
pub(super) fn of(pod: &PodSpec, volume: &str) -> Vec<Mount> {
    let mut mounts = Vec::new();
    for (_, container) in containers(pod) {
        let of_volume = container.volume_mounts.iter().flatten().filter(|mount| mount.name == volume);
        mounts.extend(of_volume.map(|mount| Mount::new(&container.name, mount)));
    }
    mounts
}

/// Warns if the pod drops or moves a mount of an existing volume, compared with the previous plan or
/// the volume's record.
pub(super) fn check(
    inputs: &Inputs<'_>,
    pod: &PodSpec,
    volumes: &[Volume],
    unresolved: &Unresolved,
    previous: Option<&Plan>,
    problems: &mut Problems,
) {
    // A pod that was rendered without some of its inputs may lack mounts that the real one will have.
    if !unresolved.is_empty() {
        return;
    }
    for volume in volumes {
        let claim = super::claim_names::first(inputs.component, &volume.name, volume.per_pod);
        let holders =
            [Kind::PersistentVolumeClaim.id(&inputs.id.namespace, &claim), host_path::id(inputs.id, &volume.name)];
        let Some(data) = holders.iter().find_map(|id| inputs.observed.child(inputs.id, id)) else { continue };
        let planned = previous.and_then(|plan| plan.volume(&volume.name)).map(|earlier| &earlier.mounts);
        let recorded = data.record.as_ref().map(|record| &record.mounts);
        if let Some(earlier) = planned.or(recorded) {
            compare(&data.id, earlier, &volume.mounts, pod, problems);
        }
    }
}

fn compare(data: &Id, earlier: &[Mount], mounts: &[Mount], pod: &PodSpec, problems: &mut Problems) {
    for was in earlier {
        // A container that is gone may only have been renamed, so any other may take its place.
        let is_gone = containers(pod).all(|(_, container)| container.name != was.container);
        if mounts.iter().any(|now| now.is_same_place(was) && (is_gone || now.container == was.container)) {
            continue;
        }
        let Mount { container, path, sub_path } = was;
        let place =
            if sub_path.is_empty() { format!("{path:?}") } else { format!("{path:?} with the subPath {sub_path:?}") };
        let message = format!(
            "{data} will no longer be mounted as it was, at {place} in the container {container:?}, which may then \
             start without its data; keep that mount, or move the data to match"
        );
        problems.add(Cause::Risk, "spec.storage", message);
    }
}
