//! The kinds of `stackgate.dev/v1alpha1`. Their doc comments are what `kubectl explain` shows.

#![allow(clippy::duplicated_attributes, reason = "printer columns repeat their `type_`")]

mod component;
mod config_digest;
mod monitor;
mod reason;
mod resource;
mod revision;
mod rollout;
mod rollout_state;
mod scalar;
mod selector;
mod stack;
mod status;
mod stored;
mod template;
mod templated_map;
mod variable;
mod workload;

pub use component::*;
pub use config_digest::*;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSONSchemaProps, JSONSchemaPropsOrArray, JSONSchemaPropsOrBool,
};
use kube::CustomResourceExt;
pub use monitor::*;
pub use reason::Reason;
pub use resource::*;
pub use revision::*;
pub use rollout::*;
pub(crate) use rollout_state::*;
pub use scalar::*;
pub use selector::*;
pub use stack::*;
pub use status::*;
pub use stored::*;
pub use template::*;
pub(crate) use templated_map::WHOLE_MAP;
pub use variable::*;
pub use workload::*;

pub const GROUP: &str = crate::kind::GROUP;
pub const VERSION: &str = crate::kind::VERSION;
pub const API_VERSION: &str = "stackgate.dev/v1alpha1";

/// Labels, annotations, config: text by name, in a stable order.
pub type Strings = std::collections::BTreeMap<String, String>;

pub fn crds() -> Vec<CustomResourceDefinition> {
    let mut crds = vec![
        Template::crd(),
        Component::crd(),
        Stack::crd(),
        VersionSet::crd(),
        WorkloadMonitor::crd(),
        ConfigDigest::crd(),
        TemplateRevision::crd(),
        VersionSetRevision::crd(),
    ];
    let versions = crds.iter_mut().flat_map(|crd| &mut crd.spec.versions);
    for schema in versions.filter_map(|version| version.schema.as_mut()?.open_api_v3_schema.as_mut()) {
        drop_defaults(schema);
        let Some(fields) = &mut schema.properties else { continue };
        // `spec` may be left out where all of its fields may.
        if fields.get("spec").is_some_and(|spec| spec.required.is_none()) {
            schema.required = None;
        }
        // Until the controller has spoken, kstatus would take an object without a status for healthy.
        if let Some(status) = fields.get_mut("status") {
            status.default = serde_json::from_str(r#"{"observedGeneration": 0}"#).ok();
        }
    }
    crds
}

/// A stored `spec` holds just what its author wrote, so defaults are applied on reading and not by the API server.
fn drop_defaults(schema: &mut JSONSchemaProps) {
    schema.default = None;
    schema.properties.iter_mut().flat_map(|fields| fields.values_mut()).for_each(drop_defaults);
    if let Some(JSONSchemaPropsOrArray::Schema(item)) = &mut schema.items {
        drop_defaults(item);
    }
    if let Some(JSONSchemaPropsOrBool::Schema(entry)) = &mut schema.additional_properties {
        drop_defaults(entry);
    }
}

fn yes() -> bool {
    true
}
