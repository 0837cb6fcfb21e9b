//! The state of the cluster, as decisions see it.
//!
//! Each object is reduced to a [`CachedObject`] when it is read. A [`Snapshot`] holds those: the controller's is fed by
//! watches, the command line's by files. An [`Overlay`] changes a few of them, to ask what an edit would do.

mod cached;
mod child;
mod content;
mod exit;
mod fingerprint;
mod kept;
mod managers;
mod pod;
mod release;
mod resource;
mod revision;
mod snapshot;

use std::sync::Arc;

pub use cached::{CachedObject, Namespace};
pub use child::{Claim, LiveChild, State, Volume};
pub use content::{Content, Entries};
pub use exit::last_exit;
pub use fingerprint::Fingerprint;
pub(crate) use fingerprint::merge_key;
pub use kept::Kept;
pub(crate) use kept::KeptPort;
pub(crate) use managers::Manager;
pub(crate) use pod::HOSTNAME;
pub use pod::{Labels, Pod, Replica};
pub use release::{HelmRelease, ReleaseSnapshot, ValuesReference};
pub use resource::LiveResource;
pub(crate) use resource::NotReady;
pub use revision::StoredRevision;
pub(crate) use revision::{Revisioned, revision_id};
pub use snapshot::{Overlay, Snapshot};

#[allow(deprecated)]
pub use crate::compat::{Existing, Fact, Revision, Rollout};
use crate::{
    CompiledTemplate,
    api::{Component, ConfigDigest, Selector, Stack, VersionSet},
    schemas::Schemas,
};
pub use crate::{
    kind::{Id, Kind},
    workload::{JobStatus, StatefulSetStatus, Stuck, WorkloadStatus},
};

/// The settings that this installation of Stackgate was started with.
#[derive(Clone, Debug)]
pub struct Install {
    pub namespace: String,
    pub host_path_root: String,
}

impl Default for Install {
    fn default() -> Self {
        Self { namespace: "stackgate-system".to_owned(), host_path_root: "/var/lib/stackgate".to_owned() }
    }
}

/// A lookup that an index can answer without a scan.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Query {
    All(Kind),
    /// The objects of a kind in a namespace.
    In(Kind, Box<str>),
    /// The objects that refer to this one. Components refer to their Template, to the Components that they may depend
    /// on and to their monitors. Stacks refer to their VersionSet, workloads to the ConfigMaps and Secrets that restart
    /// their pods, and HelmReleases and ConfigDigests to their sources.
    Referring(Id),
    /// The objects that carry this Component's or HelmRelease's labels, pods aside.
    Children(Id),
    /// The pods of this Component's workload and hooks.
    Pods(Id),
    /// The EndpointSlices of this Component's Service.
    Endpoints(Id),
    /// The Templates that have `release`.
    ReleaseTemplates,
    /// The objects of this kind and namespace whose names begin with this name.
    Prefixed(Id),
    /// The revisions of this Template or VersionSet.
    Revisions(Id),
}

pub trait Observed: Send + Sync {
    fn install(&self) -> &Install;

    fn get(&self, id: &Id) -> Option<CachedObject>;

    /// Returns the objects that match a query, sorted by [`Id`].
    fn find(&self, query: &Query) -> Vec<Id>;

    /// Whether a kind that comes from another project's CRD is installed.
    fn serves(&self, kind: Kind) -> bool;

    /// The schemas that the Templates are compiled against.
    fn schemas(&self) -> Arc<Schemas> {
        Arc::default()
    }

    /// Objects of the same kind and namespace whose names are close to this one's in the alphabet: at most `count`
    /// before it and as many after it.
    fn neighbours(&self, id: &Id, count: usize) -> Vec<Id> {
        let all = self.find(&Query::In(id.kind, id.namespace.clone()));
        let place = all.partition_point(|other| other < id);
        all[place.saturating_sub(count)..all.len().min(place + count)].to_vec()
    }

    /// Returns the pods of a namespace that match a selector.
    fn select(&self, namespace: &str, selector: &Selector) -> Vec<Arc<Pod>> {
        let pods = self.find(&Query::In(Kind::Pod, namespace.into()));
        pods.iter().filter_map(|id| self.get(id)?.selected_by(selector).cloned()).collect()
    }
}

macro_rules! typed {
    ($($method:ident: $kind:ident -> $type:ty;)*) => {$(
        pub fn $method(&self, name: &str) -> Option<Arc<$type>> {
            match self.get(&Kind::$kind.named(name))? {
                CachedObject::$kind(found) => Some(found),
                _ => None,
            }
        }
    )*};
}

impl dyn Observed + '_ {
    typed! {
        template: Template -> CompiledTemplate;
        stack: Stack -> Stack;
        version_set: VersionSet -> VersionSet;
        config_digest: ConfigDigest -> ConfigDigest;
        namespace: Namespace -> Namespace;
    }

    pub fn release(&self, id: &Id) -> Option<Arc<HelmRelease>> {
        match self.get(id)? {
            CachedObject::HelmRelease(release) => Some(release),
            _ => None,
        }
    }

    pub fn component(&self, id: &Id) -> Option<Arc<Component>> {
        match self.get(id)? {
            CachedObject::Component(component) => Some(component),
            _ => None,
        }
    }

    pub fn components(&self, query: &Query) -> Vec<Arc<Component>> {
        self.find(query).iter().filter(|id| id.kind == Kind::Component).filter_map(|id| self.component(id)).collect()
    }

    /// An object of a child's kind that Stackgate made, for whichever owner.
    pub fn existing(&self, id: &Id) -> Option<Arc<LiveChild>> {
        match self.get(id)? {
            CachedObject::Child(existing) => Some(existing),
            _ => None,
        }
    }

    /// Returns the object if it exists and carries this Component's labels. All ownership checks go through this.
    pub fn child(&self, component: &Id, id: &Id) -> Option<Arc<LiveChild>> {
        self.existing(id).filter(|existing| existing.component.as_ref() == Some(component))
    }

    pub fn children(&self, component: &Id) -> Vec<Arc<LiveChild>> {
        self.find(&Query::Children(component.clone())).iter().filter_map(|id| self.child(component, id)).collect()
    }

    /// The object that runs the Component's pods.
    pub fn workload(&self, component: &Id) -> Option<Arc<LiveChild>> {
        Kind::workloads().find_map(|kind| self.child(component, &Id { kind, ..component.clone() }))
    }

    /// Returns all of the Component's workloads. There is more than one only during a change of kind.
    pub(crate) fn workloads(&self, component: &Id) -> Vec<Arc<LiveChild>> {
        Kind::workloads().filter_map(|kind| self.child(component, &Id { kind, ..component.clone() })).collect()
    }

    /// The Jobs of a CronJob.
    pub(crate) fn runs_of(&self, cron_job: &Id) -> Vec<Arc<LiveChild>> {
        self.find(&Query::Referring(cron_job.clone())).iter().filter_map(|id| self.existing(id)).collect()
    }

    /// The Component's Deployment.
    pub fn deployment(&self, component: &Id) -> Option<Arc<LiveChild>> {
        self.child(component, &Id { kind: Kind::Deployment, ..component.clone() })
    }

    pub fn pods(&self, query: &Query) -> Vec<(Id, Arc<Pod>)> {
        let pod = |id: Id| match self.get(&id)? {
            CachedObject::Pod(pod) => Some((id, pod)),
            _ => None,
        };
        self.find(query).into_iter().filter_map(pod).collect()
    }
}
