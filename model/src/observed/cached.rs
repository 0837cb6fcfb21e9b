//! The reduced form in which each object is cached.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::core::GroupVersionKind;
use serde::Deserialize;

use super::{HelmRelease, Id, Install, Kind, LiveChild, Pod, Query, StoredRevision};
use crate::{
    CompiledTemplate,
    api::{Component, ConfigDigest, DigestSource, Selector, Stack, Stored, Strings, Template, VersionSet},
    labels,
    schemas::Schemas,
    template::variables::wiring,
    workload::Condition,
};

#[derive(Clone, Debug)]
pub enum CachedObject {
    Template(Arc<CompiledTemplate>),
    Component(Arc<Component>),
    Stack(Arc<Stack>),
    VersionSet(Arc<VersionSet>),
    ConfigDigest(Arc<ConfigDigest>),
    HelmRelease(Arc<HelmRelease>),
    Namespace(Arc<Namespace>),
    Pod(Arc<Pod>),
    /// An object of a child's kind that Stackgate made, or any WorkloadMonitor.
    Child(Arc<LiveChild>),
    /// Someone else's object of a child's kind. All that is known of it is that its name is taken.
    Foreign,
    Node {
        hostname: Option<Arc<str>>,
        /// False if its `Ready` condition is `False` or `Unknown`.
        ready: bool,
    },
    StorageClass {
        expandable: bool,
    },
    Endpoints {
        component: Option<Arc<Id>>,
        ready: bool,
    },
    /// A `TemplateRevision` or `VersionSetRevision`.
    Revision(Arc<StoredRevision>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Namespace {
    pub uid: String,
    pub labels: Strings,
    pub annotations: Strings,
    pub terminating: bool,
}

impl Namespace {
    /// The Stack that owns it.
    pub fn owner(&self) -> Option<&str> {
        self.annotations.get(labels::STACK).map(String::as_str)
    }
}

/// The fields that are read from the kinds that have no type of their own here.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Plain {
    #[serde(default)]
    metadata: ObjectMeta,
    allow_volume_expansion: Option<bool>,
    endpoints: Option<Vec<Endpoint>>,
    #[serde(default)]
    status: PlainStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PlainStatus {
    conditions: Vec<Condition>,
}

#[derive(Deserialize)]
struct Endpoint {
    conditions: Option<EndpointConditions>,
}

#[derive(Deserialize)]
struct EndpointConditions {
    ready: Option<bool>,
}

impl CachedObject {
    /// Reads an object as the API server sends it.
    pub fn read(id: &Id, json: &str, install: &Install) -> Result<Self, serde_json::Error> {
        let plain = || serde_json::from_str::<Plain>(json);
        Ok(match id.kind {
            Kind::Template => Self::Template(Arc::new(CompiledTemplate::compile(Template::decode(json)?))),
            Kind::Component => Self::Component(Arc::new(Component::decode(json)?)),
            Kind::Stack => Self::Stack(Arc::new(Stack::decode(json)?)),
            Kind::VersionSet => Self::VersionSet(Arc::new(VersionSet::decode(json)?)),
            Kind::ConfigDigest => Self::ConfigDigest(Arc::new(ConfigDigest::decode(json)?)),
            Kind::HelmRelease => Self::HelmRelease(Arc::new(HelmRelease::read(id, json)?)),
            Kind::TemplateRevision | Kind::VersionSetRevision => {
                Self::Revision(Arc::new(StoredRevision::read(id, json)?))
            }
            Kind::Pod => Self::Pod(Arc::new(Pod::read(id, json)?)),
            Kind::Namespace => {
                let meta = plain()?.metadata;
                let mut labels = meta.labels.unwrap_or_default();
                labels.insert("kubernetes.io/metadata.name".to_owned(), id.name.to_string());
                let mut annotations = meta.annotations.unwrap_or_default();
                annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
                let (uid, terminating) = (meta.uid.unwrap_or_default(), meta.deletion_timestamp.is_some());
                Self::Namespace(Arc::new(Namespace { uid, labels, annotations, terminating }))
            }
            Kind::Node => {
                let node = plain()?;
                let hostname = node.metadata.labels.and_then(|mut labels| labels.remove(super::pod::HOSTNAME));
                let is_down = |condition: &Condition| condition.type_ == "Ready" && condition.status != "True";
                Self::Node { hostname: hostname.map(Arc::from), ready: !node.status.conditions.iter().any(is_down) }
            }
            Kind::StorageClass => Self::StorageClass { expandable: plain()?.allow_volume_expansion == Some(true) },
            Kind::EndpointSlice => {
                let slice = plain()?;
                let service = slice.metadata.labels.as_ref().and_then(|all| all.get("kubernetes.io/service-name"));
                let ready = |endpoint: Endpoint| endpoint.conditions.and_then(|known| known.ready) != Some(false);
                Self::Endpoints {
                    component: service.map(|name| Arc::new(Kind::Component.id(&id.namespace, name))),
                    ready: slice.endpoints.into_iter().flatten().any(ready),
                }
            }
            _ => LiveChild::read(id, json, install)?.map_or(Self::Foreign, |ours| Self::Child(Arc::new(ours))),
        })
    }

    /// The kinds whose schemas a Template or one of its revisions is checked against.
    pub(crate) fn named_kinds(&self) -> &[GroupVersionKind] {
        match self {
            Self::Template(compiled) => compiled.named_kinds(),
            Self::Revision(revision) => &revision.named_kinds,
            _ => &[],
        }
    }

    /// Compiles a Template against these schemas, in place of the built-in ones that it was read with.
    pub fn apply_schemas(&mut self, schemas: &Schemas) {
        if let Self::Revision(revision) = self
            && !revision.named_kinds.is_empty()
        {
            Arc::make_mut(revision).set_schemas(schemas);
        }
        if let Self::Template(compiled) = self
            && let Some(recompiled) = compiled.recompile(schemas)
        {
            *compiled = Arc::new(recompiled);
        }
    }

    /// Returns the pod, if this is a pod that the selector matches. A hook's pod never matches, whatever its labels.
    pub fn selected_by(&self, selector: &Selector) -> Option<&Arc<Pod>> {
        match self {
            Self::Pod(pod)
                if pod.labels.get(labels::HOOK_OF).is_none() && selector.matches(|key| pod.labels.get(key)) =>
            {
                Some(pod)
            }
            _ => None,
        }
    }

    /// The queries, other than by kind and namespace, that find this object.
    pub fn indexed_by(&self) -> Vec<Query> {
        match self {
            Self::Component(component) => referred_to(component).map(Query::Referring).collect(),
            Self::Stack(stack) => {
                stack.spec.versions_from.iter().map(|name| Query::Referring(Kind::VersionSet.named(name))).collect()
            }
            Self::Template(compiled) if compiled.template.spec.release.is_some() => vec![Query::ReleaseTemplates],
            Self::ConfigDigest(digest) => {
                digest.spec.sources.iter().map(DigestSource::id).map(Query::Referring).collect()
            }
            Self::HelmRelease(release) => release.sources().map(Query::Referring).collect(),
            Self::Child(child) => {
                let sources = child.workload().into_iter().flat_map(|rollout| rollout.sources.ids(&child.id.namespace));
                child
                    .holder()
                    .cloned()
                    .map(Query::Children)
                    .into_iter()
                    .chain(sources.chain(child.cron_job()).map(Query::Referring))
                    .collect()
            }
            Self::Revision(revision) => vec![Query::Revisions(revision.owner.clone())],
            Self::Pod(pod) => pod.component().cloned().map(Query::Pods).into_iter().collect(),
            Self::Endpoints { component, .. } => component.iter().map(|id| Query::Endpoints((**id).clone())).collect(),
            _ => Vec::new(),
        }
    }
}

/// Returns the objects that a Component may refer to. Only its Template knows which variables name Components, so every
/// value that could is included, and users of the index have to check.
fn referred_to(component: &Component) -> impl Iterator<Item = Id> {
    let namespace = component.namespace();
    let named = wiring::possible_names(&component.spec.variables).into_iter();
    let recorded = component.status.iter().flat_map(|status| &status.depends_on);
    let dependencies =
        (component.spec.depends_on.iter().chain(&component.spec.roll_after).chain(recorded).map(String::as_str))
            .chain(named)
            .map(|name| Kind::Component.id(namespace, name));
    let monitors = component.annotation(labels::MONITORS).into_iter().flat_map(|names| names.split_terminator(','));
    let monitors = monitors.map(|name| Kind::WorkloadMonitor.id(namespace, name));
    dependencies.chain(monitors).chain([Kind::Template.named(&component.spec.template)])
}
