//! Whether a HelmRelease may have monitors in a namespace other than its own.
//!
//! Its `spec.targetNamespace` and its status prove nothing, because a tenant may be able to write both. But Flux labels
//! every object that it installs with the HelmRelease's name and namespace, and only someone with rights in the target
//! namespace can put such an object there.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::{Attachment, monitors_of};
use crate::{Kind, Observed, observed::HelmRelease};

const NAME_LABEL: &str = "helm.toolkit.fluxcd.io/name";
const NAMESPACE_LABEL: &str = "helm.toolkit.fluxcd.io/namespace";

/// The kinds whose objects count as evidence of an install. ConfigMaps and Secrets do not, because replicators copy
/// them to other namespaces with their labels.
pub const EVIDENCE_KINDS: [Kind; 3] = [Kind::Service, Kind::ServiceAccount, Kind::Deployment];

/// Whether the attachment would give the release its first monitors in another namespace. They may be made only if
/// [`was_installed_by`] holds for an object there.
pub fn needs_evidence(release: &HelmRelease, attachment: &Attachment, observed: &dyn Observed) -> bool {
    let target = release.release_namespace();
    let wants_monitors = !attachment.monitors.is_empty() || !attachment.conflicts.is_empty();
    if target == &*release.id.namespace || !wants_monitors {
        return false;
    }
    monitors_of(&release.id, observed).iter().all(|monitor| &*monitor.id.namespace != target)
}

/// Whether an object has the labels that Flux puts on everything that it installs for this release.
pub fn was_installed_by(release: &HelmRelease, object: &ObjectMeta) -> bool {
    let label = |key: &str| object.labels.as_ref()?.get(key).map(String::as_str);
    label(NAME_LABEL) == Some(&release.id.name) && label(NAMESPACE_LABEL) == Some(&release.id.namespace)
}
