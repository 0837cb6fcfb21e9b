//! What the cluster adds to a decision.
//!
//! Each object is boiled down to a [`Fact`] when it is read. A [`Snapshot`] holds facts: the controller's is fed by
//! watches, the command line's by files. An [`Overlay`] changes a few of them, to ask what an edit would do.

mod child;
mod content;
mod fact;
mod fingerprint;
mod managers;
mod pod;
mod release;
mod snapshot;

use std::sync::Arc;

pub use child::{Claim, Existing, State, Volume};
pub use content::{Content, Entries};
pub use fact::{Fact, Namespace};
pub use fingerprint::Fingerprint;
pub(crate) use managers::Manager;
pub(crate) use pod::HOSTNAME;
pub use pod::{Labels, Pod, Replica};
pub use release::{HelmRelease, Revision, ValuesReference};
pub use snapshot::{Overlay, Snapshot};

use crate::{
    Blueprint,
    api::{Component, ConfigDigest, Selector, Stack, VersionSet},
};
pub use crate::{
    kind::{Id, Kind},
    workload::{Stuck, WorkloadStatus, WorkloadStatus as Rollout},
};

/// How this Stackgate was started.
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

/// A set of objects that can be found without looking at any others.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Query {
    All(Kind),
    /// The objects of a kind in a namespace.
    In(Kind, Box<str>),
    /// What points at an object: Components at their Template, at the Components that they may depend on and at the
    /// monitors that they name; Stacks at their VersionSet; Deployments at what their pods reload for; HelmReleases
    /// and ConfigDigests at their sources.
    Referring(Id),
    /// The objects that carry this Component's or HelmRelease's labels, pods aside.
    Children(Id),
    /// The pods of this Component's Deployment.
    Pods(Id),
    /// The EndpointSlices of this Component's Service.
    Endpoints(Id),
    /// The Templates that have `release`.
    ReleaseTemplates,
}

pub trait Observed: Send + Sync {
    fn install(&self) -> &Install;

    fn get(&self, id: &Id) -> Option<Fact>;

    /// In the order of [`Id`].
    fn find(&self, query: &Query) -> Vec<Id>;

    /// Whether a kind that comes from another project's CRD is installed.
    fn serves(&self, kind: Kind) -> bool;

    /// The pods of a namespace that a selector takes.
    fn select(&self, namespace: &str, selector: &Selector) -> Vec<Arc<Pod>> {
        let pods = self.find(&Query::In(Kind::Pod, namespace.into()));
        pods.iter().filter_map(|id| self.get(id)?.selected_by(selector).cloned()).collect()
    }
}

macro_rules! typed {
    ($($method:ident: $kind:ident -> $type:ty;)*) => {$(
        pub fn $method(&self, name: &str) -> Option<Arc<$type>> {
            match self.get(&Kind::$kind.named(name))? {
                Fact::$kind(found) => Some(found),
                _ => None,
            }
        }
    )*};
}

impl dyn Observed + '_ {
    typed! {
        template: Template -> Blueprint;
        stack: Stack -> Stack;
        version_set: VersionSet -> VersionSet;
        config_digest: ConfigDigest -> ConfigDigest;
        namespace: Namespace -> Namespace;
    }

    pub fn release(&self, id: &Id) -> Option<Arc<HelmRelease>> {
        match self.get(id)? {
            Fact::HelmRelease(release) => Some(release),
            _ => None,
        }
    }

    pub fn component(&self, id: &Id) -> Option<Arc<Component>> {
        match self.get(id)? {
            Fact::Component(component) => Some(component),
            _ => None,
        }
    }

    pub fn components(&self, query: &Query) -> Vec<Arc<Component>> {
        self.find(query).iter().filter(|id| id.kind == Kind::Component).filter_map(|id| self.component(id)).collect()
    }

    /// An object of a child's kind that Stackgate made, for whichever owner.
    pub fn existing(&self, id: &Id) -> Option<Arc<Existing>> {
        match self.get(id)? {
            Fact::Child(existing) => Some(existing),
            _ => None,
        }
    }

    /// The one ownership check: the object, if it exists and carries this Component's labels.
    pub fn child(&self, component: &Id, id: &Id) -> Option<Arc<Existing>> {
        self.existing(id).filter(|existing| existing.component.as_ref() == Some(component))
    }

    pub fn children(&self, component: &Id) -> Vec<Arc<Existing>> {
        self.find(&Query::Children(component.clone())).iter().filter_map(|id| self.child(component, id)).collect()
    }

    /// The object that runs the Component's pods.
    pub fn workload(&self, component: &Id) -> Option<Arc<Existing>> {
        Kind::workloads().find_map(|kind| self.child(component, &Id { kind, ..component.clone() }))
    }

    /// The Component's Deployment.
    pub fn deployment(&self, component: &Id) -> Option<Arc<Existing>> {
        self.child(component, &Id { kind: Kind::Deployment, ..component.clone() })
    }

    pub fn pods(&self, query: &Query) -> Vec<(Id, Arc<Pod>)> {
        let pod = |id: Id| match self.get(&id)? {
            Fact::Pod(pod) => Some((id, pod)),
            _ => None,
        };
        self.find(query).into_iter().filter_map(pod).collect()
    }
}
