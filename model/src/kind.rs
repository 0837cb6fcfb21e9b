//! The kinds that Stackgate looks at, what each means to it, and how an object of one is named.

use std::{
    collections::BTreeSet,
    fmt,
    sync::{Mutex, PoisonError},
};

use kube::core::{ApiResource, DynamicObject, GroupVersionKind, Request, Resource};

pub(crate) const GROUP: &str = "stackgate.dev";
pub(crate) const VERSION: &str = "v1alpha1";

/// A property of a kind. Rules test for properties instead of listing kinds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Property {
    ClusterScoped,
    /// A Component can have children of it.
    Child,
    /// It runs a Component's pods.
    Workload,
    /// It is a workload with `spec.replicas`.
    Replicated,
    /// It is a workload whose pods end when their work is done.
    Batch,
    /// Pods mount it or run as it, so it is pruned only once the old pods are gone.
    UsedByPods,
    /// It stands for storage: a claim, or the volume behind one.
    Volume,
    /// It comes from another project's CRD, which may be installed or removed at any time.
    Optional,
}

macro_rules! kinds {
    ($($kind:ident: $group:expr, $version:expr, $plural:literal, [$($property:ident),*];)*) => {
        /// The order of the variants means nothing. Kinds are ordered only so that they can be keys of a map.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Kind {
            $($kind,)*
            /// The kind of one of a Template's `resources`. A ConfigMap that is made that way has such a kind too, so that
            /// none of the rules for Stackgate's own ConfigMaps holds for it.
            Custom(&'static CustomKind),
        }

        impl Kind {
            /// All but the custom kinds.
            pub const ALL: &[Self] = &[$(Self::$kind),*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$kind => stringify!($kind),)*
                    Self::Custom(custom) => &custom.name,
                }
            }

            pub fn resource(self) -> ApiResource {
                let (group, version, plural): (&str, &str, &str) = match self {
                    $(Self::$kind => ($group, $version, $plural),)*
                    Self::Custom(custom) => (&custom.group, &custom.version, &custom.plural),
                };
                ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, self.name()), plural)
            }

            fn properties(self) -> &'static [Property] {
                match self {
                    $(Self::$kind => &[$(Property::$property),*],)*
                    Self::Custom(custom) if custom.namespaced => &[Property::Child, Property::Optional],
                    Self::Custom(_) => &[Property::Child, Property::Optional, Property::ClusterScoped],
                }
            }
        }
    };
}

kinds! {
    Secret: "", "v1", "secrets", [Child, UsedByPods];
    ConfigMap: "", "v1", "configmaps", [Child, UsedByPods];
    ServiceAccount: "", "v1", "serviceaccounts", [Child, UsedByPods];
    PersistentVolume: "", "v1", "persistentvolumes", [Child, UsedByPods, Volume, ClusterScoped];
    PersistentVolumeClaim: "", "v1", "persistentvolumeclaims", [Child, UsedByPods, Volume];
    Service: "", "v1", "services", [Child];
    Deployment: "apps", "v1", "deployments", [Child, Workload, Replicated];
    PodDisruptionBudget: "policy", "v1", "poddisruptionbudgets", [Child];
    Certificate: "cert-manager.io", "v1", "certificates", [Child, Optional];
    Ingress: "networking.k8s.io", "v1", "ingresses", [Child];
    WorkloadMonitor: GROUP, VERSION, "workloadmonitors", [Child];
    Template: GROUP, VERSION, "templates", [ClusterScoped];
    Component: GROUP, VERSION, "components", [];
    Stack: GROUP, VERSION, "stacks", [ClusterScoped];
    VersionSet: GROUP, VERSION, "versionsets", [ClusterScoped];
    ConfigDigest: GROUP, VERSION, "configdigests", [ClusterScoped];
    HelmRelease: "helm.toolkit.fluxcd.io", "v2", "helmreleases", [Optional];
    Namespace: "", "v1", "namespaces", [ClusterScoped];
    Node: "", "v1", "nodes", [ClusterScoped];
    Pod: "", "v1", "pods", [];
    EndpointSlice: "discovery.k8s.io", "v1", "endpointslices", [];
    StorageClass: "storage.k8s.io", "v1", "storageclasses", [ClusterScoped];
    StatefulSet: "apps", "v1", "statefulsets", [Child, Workload, Replicated];
    DaemonSet: "apps", "v1", "daemonsets", [Child, Workload];
    Job: "batch", "v1", "jobs", [Child, Workload, Batch];
    CronJob: "batch", "v1", "cronjobs", [Child, Workload, Batch];
    TemplateRevision: GROUP, VERSION, "templaterevisions", [ClusterScoped];
    VersionSetRevision: GROUP, VERSION, "versionsetrevisions", [ClusterScoped];
}

/// A kind as the API server's discovery describes it.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CustomKind {
    group: String,
    name: String,
    version: String,
    plural: String,
    namespaced: bool,
}

impl Kind {
    /// The kind of a document, if it is one that Stackgate has rules for.
    pub fn of(api_version: &str, kind: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|known| known.name() == kind && known.resource().api_version == api_version)
    }

    /// The kind of any resource that the cluster serves.
    pub fn of_resource(resource: &ApiResource, namespaced: bool) -> Self {
        Self::of(&resource.api_version, &resource.kind).unwrap_or_else(|| Self::custom(resource, namespaced))
    }

    /// The kind that an object has as one of a Template's `resources`.
    pub fn custom(resource: &ApiResource, namespaced: bool) -> Self {
        // Each custom kind is interned and never freed, so that `Kind` can stay `Copy`.
        static KNOWN: Mutex<BTreeSet<&CustomKind>> = Mutex::new(BTreeSet::new());

        let custom = CustomKind {
            group: resource.group.clone(),
            name: resource.kind.clone(),
            version: resource.version.clone(),
            plural: resource.plural.clone(),
            namespaced,
        };
        let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(custom) = known.get(&custom) {
            return Self::Custom(custom);
        }
        let custom = Box::leak(Box::new(custom));
        known.insert(custom);
        Self::Custom(custom)
    }

    pub fn is_custom(self) -> bool {
        matches!(self, Self::Custom(_))
    }

    /// Returns the built-in variant with the same API version and name, such as `ConfigMap` for a
    /// ConfigMap in `resources`.
    pub fn built_in(self) -> Option<Self> {
        Self::of(&self.resource().api_version, self.name())
    }

    pub(crate) fn group(self) -> String {
        self.resource().group
    }

    /// The kinds whose objects hold a Template's `spec`.
    pub(crate) fn with_templates() -> impl Iterator<Item = Self> {
        [Self::Template, Self::TemplateRevision].into_iter()
    }

    /// Whether a Component can have children of this kind.
    pub fn is_child(self) -> bool {
        self.properties().contains(&Property::Child)
    }

    pub fn is_namespaced(self) -> bool {
        !self.properties().contains(&Property::ClusterScoped)
    }

    /// Whether it runs a Component's pods.
    pub fn is_workload(self) -> bool {
        self.properties().contains(&Property::Workload)
    }

    /// Whether it comes from another project's CRD, which may be installed or removed at any time.
    pub fn is_optional(self) -> bool {
        self.properties().contains(&Property::Optional)
    }

    pub(crate) fn has_replicas(self) -> bool {
        self.properties().contains(&Property::Replicated)
    }

    pub(crate) fn runs_to_completion(self) -> bool {
        self.properties().contains(&Property::Batch)
    }

    pub(crate) fn is_used_by_pods(self) -> bool {
        self.properties().contains(&Property::UsedByPods)
    }

    pub(crate) fn is_volume(self) -> bool {
        self.properties().contains(&Property::Volume)
    }

    /// The kinds that can run a Component's pods.
    pub(crate) fn workloads() -> impl Iterator<Item = Self> {
        Self::ALL.iter().copied().filter(|kind| kind.is_workload())
    }

    /// The object of this kind with that name. A cluster-scoped kind ignores the namespace.
    pub fn id(self, namespace: &str, name: &str) -> Id {
        let namespace = if self.is_namespaced() { namespace } else { "" };
        Id { kind: self, namespace: namespace.into(), name: name.into() }
    }

    /// The object of this cluster-scoped kind with that name.
    pub fn named(self, name: &str) -> Id {
        self.id("", name)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id {
    pub kind: Kind,
    /// Empty for a cluster-scoped kind.
    pub namespace: Box<str>,
    pub name: Box<str>,
}

impl Id {
    /// Builds requests for the objects of its kind in its namespace, or in all if it has none.
    pub fn requests(&self) -> Request {
        let namespace = Some(&*self.namespace).filter(|namespace| !namespace.is_empty());
        Request::new(DynamicObject::url_path(&self.kind.resource(), namespace))
    }

    /// `namespace/name`, or the name alone.
    pub fn qualified(&self) -> String {
        if self.namespace.is_empty() { self.name.to_string() } else { format!("{}/{}", self.namespace, self.name) }
    }
}

/// Prints as `Secret "web-env"`.
impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.kind, self.name)
    }
}
