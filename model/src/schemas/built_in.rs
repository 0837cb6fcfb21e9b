//! The schemas of Kubernetes' own kinds, for use without a cluster.

use k8s_openapi::{
    ClusterResourceScope, NamespaceResourceScope, Resource,
    api::{
        apps, autoscaling, batch, coordination, core, discovery, networking, node, policy, rbac, scheduling, storage,
    },
};
use kube::core::{ApiResource, GroupVersionKind};

use super::KindSchema;
use crate::language::Type;

trait Scope {
    const NAMESPACED: bool;
}

impl Scope for NamespaceResourceScope {
    const NAMESPACED: bool = true;
}

impl Scope for ClusterResourceScope {
    const NAMESPACED: bool = false;
}

struct BuiltIn {
    api_version: &'static str,
    kind: &'static str,
    plural: &'static str,
    namespaced: bool,
    read: fn() -> Type,
}

const fn built_in<T: Resource<Scope: Scope> + schemars::JsonSchema>() -> BuiltIn {
    BuiltIn {
        api_version: T::API_VERSION,
        kind: T::KIND,
        plural: T::URL_PATH_SEGMENT,
        namespaced: <T::Scope as Scope>::NAMESPACED,
        read: Type::of::<T>,
    }
}

const ALL: &[BuiltIn] = &[
    built_in::<apps::v1::DaemonSet>(),
    built_in::<apps::v1::Deployment>(),
    built_in::<apps::v1::ReplicaSet>(),
    built_in::<apps::v1::StatefulSet>(),
    built_in::<autoscaling::v1::HorizontalPodAutoscaler>(),
    built_in::<autoscaling::v2::HorizontalPodAutoscaler>(),
    built_in::<batch::v1::CronJob>(),
    built_in::<coordination::v1::Lease>(),
    built_in::<core::v1::ConfigMap>(),
    built_in::<core::v1::Endpoints>(),
    built_in::<core::v1::LimitRange>(),
    built_in::<core::v1::PersistentVolume>(),
    built_in::<core::v1::PersistentVolumeClaim>(),
    built_in::<core::v1::PodTemplate>(),
    built_in::<core::v1::ResourceQuota>(),
    built_in::<core::v1::Secret>(),
    built_in::<core::v1::Service>(),
    built_in::<core::v1::ServiceAccount>(),
    built_in::<discovery::v1::EndpointSlice>(),
    built_in::<networking::v1::Ingress>(),
    built_in::<networking::v1::IngressClass>(),
    built_in::<networking::v1::NetworkPolicy>(),
    built_in::<node::v1::RuntimeClass>(),
    built_in::<policy::v1::PodDisruptionBudget>(),
    built_in::<rbac::v1::ClusterRole>(),
    built_in::<rbac::v1::ClusterRoleBinding>(),
    built_in::<rbac::v1::Role>(),
    built_in::<rbac::v1::RoleBinding>(),
    built_in::<scheduling::v1::PriorityClass>(),
    built_in::<storage::v1::CSIDriver>(),
    built_in::<storage::v1::StorageClass>(),
];

pub(super) fn find(wanted: &GroupVersionKind) -> Option<KindSchema> {
    let api_version = wanted.api_version();
    let found = ALL.iter().find(|known| known.api_version == api_version && known.kind == wanted.kind)?;
    let resource = ApiResource::from_gvk_with_plural(wanted, found.plural);
    Some(KindSchema::new(&resource, found.namespaced, (found.read)()))
}

/// Each kind, with its `apiVersion`.
pub(super) fn kinds() -> impl Iterator<Item = (&'static str, &'static str)> {
    ALL.iter().map(|known| (known.api_version, known.kind))
}

/// Whether an API group is Kubernetes' own, so that no CRD can change its schemas.
pub fn is_built_in(group: &str) -> bool {
    let has_group = |api_version: &str| api_version.split_once('/').is_some_and(|(known, _)| known == group);
    !group.contains('.') || kinds().any(|(api_version, _)| has_group(api_version))
}
