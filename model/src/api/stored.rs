//! Reading objects as the API server holds them. One that does not decode still has a name, so that it can be
//! reported and deleted, and it never stops the others.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ManagedFieldsEntry, ObjectMeta, OwnerReference, Time};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;

use super::{
    Component, ComponentSpec, ComponentStatus, Condition, ConfigDigest, ConfigDigestSpec, ConfigDigestStatus, History,
    Stack, StackSpec, StackStatus, Strings, Template, TemplateSpec, TemplateStatus, VersionSet, VersionSetSpec,
    VersionSetStatus, WorkloadMonitor, WorkloadMonitorSpec, WorkloadMonitorStatus,
};
use crate::{Cause, Id, Kind, Path, Problem, bulk, labels};

/// Why a `spec` could not be read. Its other fields are then empty, and must not be acted on.
pub type Unreadable = Option<Box<Problem>>;

/// One of our kinds.
pub trait Stored: kube::Resource<DynamicType = ()> + Sized {
    type Status: Serialize + PartialEq + Sync;

    /// Fails only if this is no Kubernetes object at all. Drops the bulky metadata that Stackgate never reads.
    fn decode(json: &str) -> Result<Self, serde_json::Error>;

    fn unreadable(&self) -> Option<&Problem>;

    fn status(&self) -> Option<&Self::Status>;

    fn conditions(&self) -> &[Condition];

    fn with_conditions(status: Self::Status, conditions: Vec<Condition>) -> Self::Status;

    fn name(&self) -> &str {
        self.meta().name.as_deref().unwrap_or_default()
    }

    /// Empty for a cluster-scoped kind.
    fn namespace(&self) -> &str {
        self.meta().namespace.as_deref().unwrap_or_default()
    }

    fn uid(&self) -> &str {
        self.meta().uid.as_deref().unwrap_or_default()
    }

    fn generation(&self) -> i64 {
        self.meta().generation.unwrap_or_default()
    }

    fn terminating(&self) -> bool {
        self.meta().deletion_timestamp.is_some()
    }

    fn finalizers(&self) -> &[String] {
        self.meta().finalizers.as_deref().unwrap_or_default()
    }

    fn label(&self, key: &str) -> Option<&str> {
        self.meta().labels.as_ref()?.get(key).map(String::as_str)
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.meta().annotations.as_ref()?.get(key).map(String::as_str)
    }

    fn skipped(&self) -> bool {
        self.annotation(labels::SKIP) == Some("true")
    }
}

impl Kind {
    pub fn id_of(self, object: &impl Stored) -> Id {
        self.id(object.namespace(), object.name())
    }
}

#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(default, with = "Metadata")]
    metadata: ObjectMeta,
    #[serde(borrow)]
    spec: Option<&'a RawValue>,
    #[serde(borrow)]
    status: Option<&'a RawValue>,
}

/// Passes over `managedFields`, which would take longer to decode than all the rest.
#[derive(Deserialize)]
#[serde(remote = "ObjectMeta", rename_all = "camelCase")]
struct Metadata {
    annotations: Option<Strings>,
    creation_timestamp: Option<Time>,
    deletion_grace_period_seconds: Option<i64>,
    deletion_timestamp: Option<Time>,
    finalizers: Option<Vec<String>>,
    generate_name: Option<String>,
    generation: Option<i64>,
    labels: Option<Strings>,
    #[serde(skip)]
    managed_fields: Option<Vec<ManagedFieldsEntry>>,
    name: Option<String>,
    namespace: Option<String>,
    owner_references: Option<Vec<OwnerReference>>,
    resource_version: Option<String>,
    self_link: Option<String>,
    uid: Option<String>,
}

impl<'a> Envelope<'a> {
    fn open(json: &'a str) -> Result<Self, serde_json::Error> {
        let mut envelope: Self = serde_json::from_str(json)?;
        if let Some(annotations) = &mut envelope.metadata.annotations {
            annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
        }
        Ok(envelope)
    }

    /// A `spec` that is not readable may be too bulky to look into.
    fn history(&self, is_readable: bool, reported: Option<&str>) -> History {
        let spec = if is_readable { self.spec } else { None };
        History::read(&self.metadata, spec.map_or("{}", RawValue::get), reported)
    }

    fn spec<T: DeserializeOwned>(&self) -> Result<T, Box<Problem>> {
        let json = self.spec.map_or("{}", RawValue::get);
        bulk::check(json).map_err(|message| Problem::new(Cause::Invalid, "spec", message))?;
        // Tracking the path has a cost, so that is a second attempt.
        let tracked = |_| serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json));
        serde_json::from_str(json).or_else(tracked).map_err(|error| {
            let path = Path::new("spec").join(&error.path().into());
            let detail = error.inner().to_string();
            // serde quotes the value that it met, and a config value may be secret.
            let detail = detail.split(" at line ").next().unwrap_or_default();
            let is_unquoted = ["integer", "floating point", "boolean"]
                .iter()
                .any(|type_| detail.starts_with(&format!("invalid type: {type_}")));
            let message = if path.starts_with(&Path::new("spec.config")) {
                "has the wrong type; config values are strings, so quote them".to_owned()
            } else if is_unquoted && detail.ends_with("expected a string") {
                format!("{detail}; quote it (YAML reads 1.10 as 1.1, and yes as true)")
            } else {
                detail.to_owned()
            };
            Box::new(Problem::new(Cause::Invalid, path, message))
        })
    }
}

macro_rules! stored {
    ($($kind:ident: $spec:ident, $status:ident $(, $history:ident)?;)*) => {$(
        impl Stored for $kind {
            type Status = $status;

            fn decode(json: &str) -> Result<Self, serde_json::Error> {
                let envelope = Envelope::open(json)?;
                let spec = envelope.spec().unwrap_or_else(|why| $spec { unreadable: Some(why), ..$spec::default() });
                let status = envelope.status.and_then(|status| serde_json::from_str::<$status>(status.get()).ok());
                $(
                    let reported = status.as_ref().and_then(|status| status.rollout_state.as_deref());
                    let $history = envelope.history(spec.unreadable.is_none(), reported);
                    let spec = $spec { $history, ..spec };
                )?
                Ok(Self { metadata: envelope.metadata, spec, status })
            }

            fn unreadable(&self) -> Option<&Problem> {
                self.spec.unreadable.as_deref()
            }

            fn status(&self) -> Option<&$status> {
                self.status.as_ref()
            }

            fn conditions(&self) -> &[Condition] {
                self.status.as_ref().map_or(&[], |status| &status.conditions)
            }

            fn with_conditions(status: $status, conditions: Vec<Condition>) -> $status {
                $status { conditions, ..status }
            }
        }
    )*};
}

stored! {
    Template: TemplateSpec, TemplateStatus, history;
    Component: ComponentSpec, ComponentStatus;
    Stack: StackSpec, StackStatus;
    VersionSet: VersionSetSpec, VersionSetStatus, history;
    WorkloadMonitor: WorkloadMonitorSpec, WorkloadMonitorStatus;
    ConfigDigest: ConfigDigestSpec, ConfigDigestStatus;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_object_that_does_not_decode_keeps_its_name_and_says_where() {
        let json = r#"{"metadata": {"name": "web"}, "spec": {"template": "t", "replicas": "many"}, "status": 1}"#;
        let component = Component::decode(json).unwrap();
        assert_eq!(component.name(), "web");
        let expected = r#"spec.replicas: invalid type: string "many", expected i32"#;
        assert_eq!(component.unreadable().unwrap().to_string(), expected);
    }

    #[test]
    fn a_config_value_of_the_wrong_type_is_not_repeated() {
        let component = Component::decode(r#"{"spec": {"template": "t", "config": {"pin": 4711}}}"#).unwrap();
        let problem = component.unreadable().unwrap().to_string();
        assert!(problem.starts_with("spec.config.pin: ") && !problem.contains("4711"), "{problem}");
    }
}
