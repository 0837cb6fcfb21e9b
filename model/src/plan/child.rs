//! One object that a Component should have.

use k8s_openapi::{
    api::{
        apps::v1::{DaemonSet, Deployment, StatefulSet},
        batch::v1::{CronJob, Job},
        core::v1::{ConfigMap, PersistentVolume, PersistentVolumeClaim, Secret, Service, ServiceAccount},
        networking::v1::Ingress,
        policy::v1::PodDisruptionBudget,
    },
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use kube::{Resource, core::DynamicObject};
use serde::Serialize;

use super::{Certificate, Record};
use crate::{
    Id, Kind,
    api::{HookTime, Strings, WorkloadMonitor},
    labels,
    workload::Workload,
};

macro_rules! objects {
    ($($kind:ident),*) => {
        #[derive(Clone, Debug, PartialEq, Serialize)]
        #[serde(untagged)]
        pub enum Object {
            $($kind(Box<$kind>),)*
            /// An object of a kind that has no type here.
            #[serde(serialize_with = "without_kind")]
            Custom(Kind, Box<DynamicObject>),
        }

        impl Object {
            pub fn kind(&self) -> Kind {
                match self {
                    $(Self::$kind(_) => Kind::$kind,)*
                    Self::Custom(kind, _) => *kind,
                }
            }

            fn meta(&self) -> &ObjectMeta {
                match self {
                    $(Self::$kind(object) => object.meta(),)*
                    Self::Custom(_, object) => object.meta(),
                }
            }

            pub fn meta_mut(&mut self) -> &mut ObjectMeta {
                match self {
                    $(Self::$kind(object) => object.meta_mut(),)*
                    Self::Custom(_, object) => object.meta_mut(),
                }
            }
        }
    };
}

objects!(
    Secret,
    ConfigMap,
    ServiceAccount,
    PersistentVolume,
    PersistentVolumeClaim,
    Service,
    Deployment,
    PodDisruptionBudget,
    Certificate,
    Ingress,
    WorkloadMonitor,
    StatefulSet,
    DaemonSet,
    Job,
    CronJob
);

fn without_kind<S: serde::Serializer>(_: &Kind, object: &DynamicObject, serializer: S) -> Result<S::Ok, S::Error> {
    object.serialize(serializer)
}

impl Object {
    pub(crate) fn workload(&self) -> Option<&dyn Workload> {
        match self {
            Self::Deployment(workload) => Some(&**workload),
            Self::StatefulSet(workload) => Some(&**workload),
            Self::DaemonSet(workload) => Some(&**workload),
            Self::Job(workload) => Some(&**workload),
            Self::CronJob(workload) => Some(&**workload),
            _ => None,
        }
    }

    pub(crate) fn workload_mut(&mut self) -> Option<&mut dyn Workload> {
        match self {
            Self::Deployment(workload) => Some(&mut **workload),
            Self::StatefulSet(workload) => Some(&mut **workload),
            Self::DaemonSet(workload) => Some(&mut **workload),
            Self::Job(workload) => Some(&mut **workload),
            Self::CronJob(workload) => Some(&mut **workload),
            _ => None,
        }
    }
}

/// What a child is to its Component.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ChildRole {
    /// A generated key, or its copy. The plan does not hold its value.
    Key,
    /// `<name>-env` or `<name>-config`.
    Config,
    Storage,
    Workload,
    Other,
    /// A hook's Job.
    Hook(HookTime),
    /// The copy of `Config` that hooks read, so that they see new config before the pods do.
    HookConfig,
    /// The object of one of the Template's `resources`.
    Resource,
}

impl ChildRole {
    pub(crate) fn of(child: &Id, component: &Id) -> Self {
        let suffix = child.name.strip_prefix(&*component.name);
        match child.kind {
            Kind::Custom(_) => Self::Resource,
            Kind::ConfigMap | Kind::Secret if matches!(suffix, Some("-env" | "-config")) => Self::Config,
            Kind::ConfigMap | Kind::Secret if suffix.is_some_and(|suffix| suffix.starts_with(".hook-")) => {
                Self::HookConfig
            }
            Kind::Secret => Self::Key,
            // The name does not say when a hook runs. Only planning needs to know that, so either time will do here.
            Kind::Job if suffix != Some("") => Self::Hook(HookTime::BeforeRollout),
            kind if kind.is_volume() => Self::Storage,
            kind if kind.is_workload() => Self::Workload,
            _ => Self::Other,
        }
    }
}

/// When a child is applied: those of a lower stage come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stage(u8);

impl Stage {
    /// A volume records the keys that its data is made with, so they have to exist before it does.
    const KEYS: Self = Self(10);
    const ACCOUNT: Self = Self(20);
    const STORAGE: Self = Self(30);
    const SERVICE: Self = Self(40);
    const RESOURCES: Self = Self(42);
    const BEFORE_ROLLOUT: Self = Self(45);
    /// Config is applied right before the workload, so that a refused claim or Service cannot leave new
    /// config with old pods.
    const CONFIG: Self = Self(50);
    const WORKLOAD: Self = Self(60);
    pub(crate) const AFTER_WORKLOAD: Self = Self(70);
    const AFTER_ROLLOUT: Self = Self(80);

    fn of(role: ChildRole, kind: Kind) -> Self {
        match (role, kind) {
            (ChildRole::Key, _) => Self::KEYS,
            (ChildRole::Storage, _) => Self::STORAGE,
            (ChildRole::Resource, _) => Self::RESOURCES,
            (ChildRole::Config, _) => Self::CONFIG,
            (ChildRole::Workload, _) => Self::WORKLOAD,
            (ChildRole::Other, Kind::ServiceAccount) => Self::ACCOUNT,
            (ChildRole::Other, Kind::Service) | (ChildRole::HookConfig, _) => Self::SERVICE,
            (ChildRole::Hook(HookTime::BeforeRollout), _) => Self::BEFORE_ROLLOUT,
            (ChildRole::Hook(HookTime::AfterRollout), _) => Self::AFTER_ROLLOUT,
            (ChildRole::Other, _) => Self::AFTER_WORKLOAD,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Child {
    pub id: Id,
    pub object: Object,
    /// Whether it outlives its owner, and so has no owner reference.
    pub retained: bool,
    pub role: ChildRole,
    pub stage: Stage,
}

impl Child {
    pub(crate) fn new(id: Id, mut object: Object, component: &Id) -> Self {
        let mut labels = ownership(component);
        if id.namespace != component.namespace {
            labels.insert(labels::NAMESPACE.to_owned(), component.namespace.to_string());
        }
        *object.meta_mut() = ObjectMeta {
            name: Some(id.name.to_string()),
            namespace: id.kind.is_namespaced().then(|| id.namespace.to_string()),
            labels: Some(labels),
            ..ObjectMeta::default()
        };
        let role = ChildRole::of(&id, component);
        Self { stage: Stage::of(role, id.kind), role, id, object, retained: false }
    }

    pub(super) fn with_role(self, role: ChildRole) -> Self {
        Self { stage: Stage::of(role, self.id.kind), role, ..self }
    }

    pub(crate) fn annotation(&self, key: &str) -> Option<&str> {
        self.object.meta().annotations.as_ref()?.get(key).map(String::as_str)
    }

    pub fn label(&mut self, labels: Strings) -> &mut Self {
        self.object.meta_mut().labels.get_or_insert_default().extend(labels);
        self
    }

    pub fn annotate(&mut self, annotations: impl IntoIterator<Item = (String, String)>) -> &mut Self {
        for (key, value) in annotations {
            self.object.meta_mut().annotations.get_or_insert_default().insert(key, value);
        }
        self
    }

    pub(super) fn record(&mut self, record: &Record, retained: bool) -> &mut Self {
        self.retained = retained;
        let mut record = Record { retained, ..record.clone() };
        if self.id.kind != Kind::Secret {
            record.secret.clear();
        }
        let record = serde_json::to_string(&record).unwrap_or_default();
        self.annotate([(labels::RECORD.to_owned(), record)])
    }
}

/// The labels that make an object this Component's.
pub(super) fn ownership(component: &Id) -> Strings {
    let labels = [(labels::COMPONENT, &*component.name), (labels::MANAGED_BY, labels::STACKGATE)];
    labels.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}
