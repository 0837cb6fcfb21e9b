//! How the checks ask for other people's objects.
//!
//! A check asks a [`ClusterView`] for just what the pod refers to. The webhook answers from the API server, and
//! `stackgate check` from the files. Where the view cannot tell, the check says nothing.

use std::{collections::BTreeMap, sync::Arc};

use kube::core::{ApiResource, GroupVersionKind};

use super::ClusterObject;

macro_rules! cluster_kinds {
    ($($kind:ident: $group:literal, $versions:expr, $plural:literal, $is_namespaced:literal;)*) => {
        /// The kinds that the checks look at.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        #[non_exhaustive]
        pub enum ClusterKind {
            $($kind,)*
        }

        impl ClusterKind {
            /// The kind of a document, if the checks look at it.
            pub fn of(api_version: &str, kind: &str) -> Option<Self> {
                let group = api_version.split_once('/').map_or("", |(group, _)| group);
                match (group, kind) {
                    $(($group, stringify!($kind)) => Some(Self::$kind),)*
                    _ => None,
                }
            }

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$kind => stringify!($kind),)*
                }
            }

            /// The versions that a cluster may serve it in, the newest first.
            pub fn resources(self) -> Vec<ApiResource> {
                let (group, versions, plural): (&str, &[&str], &str) = match self {
                    $(Self::$kind => ($group, &$versions, $plural),)*
                };
                let resource = |version: &&str| {
                    ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, self.name()), plural)
                };
                versions.iter().map(resource).collect()
            }

            pub fn is_namespaced(self) -> bool {
                match self {
                    $(Self::$kind => $is_namespaced,)*
                }
            }
        }
    };
}

cluster_kinds! {
    Secret: "", ["v1"], "secrets", true;
    ConfigMap: "", ["v1"], "configmaps", true;
    ServiceAccount: "", ["v1"], "serviceaccounts", true;
    PersistentVolumeClaim: "", ["v1"], "persistentvolumeclaims", true;
    Service: "", ["v1"], "services", true;
    ResourceQuota: "", ["v1"], "resourcequotas", true;
    LimitRange: "", ["v1"], "limitranges", true;
    Node: "", ["v1"], "nodes", false;
    HorizontalPodAutoscaler: "autoscaling", ["v2"], "horizontalpodautoscalers", true;
    PriorityClass: "scheduling.k8s.io", ["v1"], "priorityclasses", false;
    RuntimeClass: "node.k8s.io", ["v1"], "runtimeclasses", false;
    StorageClass: "storage.k8s.io", ["v1"], "storageclasses", false;
    IngressClass: "networking.k8s.io", ["v1"], "ingressclasses", false;
    Ingress: "networking.k8s.io", ["v1"], "ingresses", true;
    Issuer: "cert-manager.io", ["v1"], "issuers", true;
    ClusterIssuer: "cert-manager.io", ["v1"], "clusterissuers", false;
    Certificate: "cert-manager.io", ["v1"], "certificates", true;
    ExternalSecret: "external-secrets.io", ["v1", "v1beta1"], "externalsecrets", true;
    SealedSecret: "bitnami.com", ["v1alpha1"], "sealedsecrets", true;
}

/// One object, or all of a kind.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lookup {
    pub kind: ClusterKind,
    /// Empty for every namespace, and for a cluster-scoped kind.
    pub namespace: String,
    pub name: Option<String>,
}

pub trait ClusterView {
    /// Returns the objects that exist, or none if that cannot be told.
    fn find(&self, lookup: &Lookup) -> Option<Vec<Arc<ClusterObject>>>;

    /// The time in seconds since 1970, if a verdict may depend on it.
    fn now(&self) -> Option<i64> {
        None
    }
}

/// Objects in memory. As a view, it answers a lookup only if it holds an object of that kind in that namespace, or one
/// of that name. Files that hold no Secret say nothing about the Secrets in a cluster.
#[derive(Debug, Default)]
pub struct ClusterObjects(BTreeMap<(ClusterKind, String), BTreeMap<String, Arc<ClusterObject>>>);

impl ClusterObjects {
    pub fn insert(&mut self, object: ClusterObject) {
        let within = self.0.entry((object.kind, object.namespace.clone())).or_default();
        within.insert(object.name.clone(), Arc::new(object));
    }

    pub fn remove(&mut self, object: &ClusterObject) {
        let key = (object.kind, object.namespace.clone());
        let Some(within) = self.0.get_mut(&key) else { return };
        within.remove(&object.name);
        if within.is_empty() {
            self.0.remove(&key);
        }
    }

    /// The objects that a lookup asks for, as far as they are here.
    pub fn matching(&self, lookup: &Lookup) -> Vec<Arc<ClusterObject>> {
        let mut found = Vec::new();
        for within in self.namespaces(lookup.kind, &lookup.namespace) {
            match &lookup.name {
                Some(name) => found.extend(within.get(name).cloned()),
                None => found.extend(within.values().cloned()),
            }
        }
        found
    }

    fn namespaces(
        &self,
        kind: ClusterKind,
        namespace: &str,
    ) -> impl Iterator<Item = &BTreeMap<String, Arc<ClusterObject>>> {
        let from_first = self.0.range((kind, namespace.to_owned())..);
        let wanted =
            from_first.take_while(move |(key, _)| key.0 == kind && (namespace.is_empty() || key.1 == namespace));
        wanted.map(|(_, within)| within)
    }
}

impl ClusterView for ClusterObjects {
    fn find(&self, lookup: &Lookup) -> Option<Vec<Arc<ClusterObject>>> {
        let has_kind = self.namespaces(lookup.kind, &lookup.namespace).next().is_some();
        let has_name = |name: &String| self.namespaces(lookup.kind, "").any(|within| within.contains_key(name));
        (has_kind || lookup.name.as_ref().is_some_and(has_name)).then(|| self.matching(lookup))
    }
}
