//! Claims that will not bind, and volumes that the pods cannot share or write to.

use k8s_openapi::api::core::v1::{Container, PersistentVolumeClaimSpec, VolumeMount};

use super::{
    ClusterKind, Code, Planned,
    cluster_object::Detail,
    finding::{Findings, Place},
    images::official_name,
    namespace::Namespace,
    pod::Pod,
    quota::needs_an_extra_pod,
    resources::too_few_bytes,
};
use crate::{Kind, Path, observed::HOSTNAME, plan::Object};

/// The provisioners of disks that hold a file system for one node at a time.
const DISKS: [&str; 12] = [
    "ebs.csi.aws.com",
    "ebs.csi.eks.amazonaws.com",
    "kubernetes.io/aws-ebs",
    "pd.csi.storage.gke.io",
    "kubernetes.io/gce-pd",
    "disk.csi.azure.com",
    "kubernetes.io/azure-disk",
    "cinder.csi.openstack.org",
    "dobs.csi.digitalocean.com",
    "csi.hetzner.cloud",
    "linodebs.csi.linode.com",
    "rbd.csi.ceph.com",
];
/// The provisioners of folders on one node, which anyone may write to.
const FOLDERS: [&str; 2] = ["rancher.io/local-path", "openebs.io/local"];

pub(super) fn check(planned: Planned<'_>, pod: &Pod<'_>, namespace: &Namespace<'_>, findings: &mut Findings) {
    let name = &planned.resolved.id.name;
    for volume in planned.resolved.template.iter().flat_map(|compiled| &compiled.template.spec.storage) {
        let names = [format!("{name}-{}", volume.name), format!("{}-{name}-0", volume.name)];
        let mut claims = namespace.children(ClusterKind::PersistentVolumeClaim);
        // A claim that exists cannot change any more.
        if let Some(child) = claims.find(|child| names.iter().any(|name| **name == *child.id.name))
            && let Object::PersistentVolumeClaim(claim) = &child.object
            && let Some(spec) = &claim.spec
            && planned.resolved.observed.get(&child.id).is_none()
        {
            check_new_claim(pod, &volume.name, spec, namespace, findings);
        }
    }
    check_shared_claims(planned, pod, namespace, findings);
}

fn check_new_claim(
    pod: &Pod<'_>,
    volume: &str,
    spec: &PersistentVolumeClaimSpec,
    namespace: &Namespace<'_>,
    findings: &mut Findings,
) {
    let at = Path::new("spec.storage").field(volume);
    let size = spec.resources.as_ref().and_then(|resources| resources.requests.as_ref()?.get("storage"));
    if let Some(message) = size.and_then(|size| too_few_bytes(&size.0, "Gi")) {
        findings.add(Code::Unit, Place::component(at.field("size")), message);
    }
    let wanted = spec.storage_class_name.as_deref();
    if wanted == Some("") {
        return;
    }
    let classes = namespace.list(ClusterKind::StorageClass);
    let class = classes.iter().find_map(|class| match &class.detail {
        Detail::Class { driver, is_default } if wanted.map_or(*is_default, |name| name == class.name) => {
            Some((&class.name, driver))
        }
        _ => None,
    });
    let Some((class, driver)) = class else {
        if wanted.is_none() && !classes.is_empty() {
            let message =
                "no StorageClass is the default, so the claim stays Pending; set storageClassName in the Template";
            findings.add(Code::NoDefaultClass, Place::component(at), message);
        }
        return;
    };
    let is_disk = DISKS.iter().any(|known| driver.ends_with(known));
    if spec.access_modes.iter().flatten().any(|mode| mode == "ReadWriteMany")
        && (is_disk || FOLDERS.contains(&driver.as_str()))
    {
        let message = format!(
            "StorageClass {class:?} makes volumes with {driver}, which has no ReadWriteMany, so the claim stays Pending; \
             use a class for a shared file system, or ReadWriteOnce"
        );
        findings.add(Code::AccessMode, Place::component(&at), message);
    }
    if is_disk && pod.spec.containers.iter().any(|container| keeps_postgres_at_the_top(container, volume)) {
        let message = "a new disk has a folder lost+found, and PostgreSQL sets up only an empty one; set PGDATA to a folder within the volume";
        findings.add(Code::MountPath, Place::component(&at), message);
    }
    // An init container that runs as root may `chown` the volume.
    let users = pod
        .containers()
        .filter(|(_, container)| container.volume_mounts.iter().flatten().any(|mount| mount.name == volume));
    let least_user = users.map(|(_, container)| pod.user_of(container).unwrap_or(0)).min();
    if let Some(user @ 1..) = least_user
        && is_disk
        && !pod.has_fs_group()
    {
        let message =
            format!("a new disk belongs to root, so user {user} cannot write to it; set fsGroup in the Template's pod");
        findings.add(Code::VolumeOwner, Place::component(at), message);
    }
}

fn keeps_postgres_at_the_top(container: &Container, volume: &str) -> bool {
    let is_at_the_top = |mount: &VolumeMount| {
        mount.name == volume && mount.mount_path == "/var/lib/postgresql/data" && mount.sub_path.is_none()
    };
    let may_set_folder =
        container.env_from.is_some() || container.env.iter().flatten().any(|variable| variable.name == "PGDATA");
    official_name(container.image.as_deref().unwrap_or_default()) == Some("postgres")
        && !may_set_folder
        && container.volume_mounts.iter().flatten().any(is_at_the_top)
}

/// Checks the claims that the Template's pod names itself, and that all its pods therefore share.
fn check_shared_claims(planned: Planned<'_>, pod: &Pod<'_>, namespace: &Namespace<'_>, findings: &mut Findings) {
    let pods = planned.pods();
    let runs_several = pods > 1 || pod.kind == Kind::DaemonSet;
    if !runs_several && !needs_an_extra_pod(planned) {
        return;
    }
    let is_on_one_node = pod.spec.node_name.is_some()
        || pod.spec.node_selector.as_ref().is_some_and(|selector| selector.contains_key(HOSTNAME))
        || pod.spec.affinity.as_ref().is_some_and(|affinity| affinity.pod_affinity.is_some());
    for (at, volume) in pod.volumes() {
        let Some(source) = &volume.persistent_volume_claim else { continue };
        let found = namespace.get(ClusterKind::PersistentVolumeClaim, &source.claim_name);
        let Detail::Claim { access_modes } = found.detail() else { continue };
        let only = match &access_modes[..] {
            [mode] if mode == "ReadWriteOncePod" && !runs_several => {
                let message = format!(
                    "only one pod can mount the claim {:?}, so a rolling update stalls; use the strategy Recreate",
                    source.claim_name
                );
                findings.add(Code::ClaimShared, at, message);
                continue;
            }
            [mode] if mode == "ReadWriteOncePod" => "one pod",
            [mode] if mode == "ReadWriteOnce" && runs_several && !is_on_one_node => "the pods of one node",
            _ => continue,
        };
        let at = if pod.kind.has_replicas() { Place::component("spec.replicas") } else { Place::Pod(at) };
        let message = format!(
            "only {only} can mount the claim {:?}, so the others will not start; run one pod, or use a ReadWriteMany claim",
            source.claim_name
        );
        findings.add(Code::ClaimShared, at, message);
    }
}
