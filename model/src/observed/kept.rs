//! What an adopted object keeps from before. It carries this in an annotation, so that it lasts as long as the object.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::{
    api::core::v1::PodSpec,
    apimachinery::pkg::{apis::meta::v1::LabelSelector, util::intstr::IntOrString},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Kind;
use crate::api::Strings;

/// This is stored in users' objects, so fields may be added but never change meaning.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Kept {
    /// A workload's selector, which Kubernetes lets nobody change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) selector: Option<LabelSelector>,
    /// The labels by which the workload or Service selects the running pods. New pods must have them too.
    #[serde(skip_serializing_if = "Strings::is_empty")]
    pub(crate) pod_labels: Strings,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) service_name: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) ports: Vec<KeptPort>,
    /// The claims that a workload's pods mounted.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) claims: BTreeSet<String>,
    /// The named ports of a workload's pods.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) pod_ports: BTreeMap<String, i32>,
}

/// A port of an adopted Service. Renaming it would interrupt traffic, and a new node port would break clients for good.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct KeptPort {
    pub port: i32,
    pub protocol: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_port: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target_port: Option<IntOrString>,
}

impl Kept {
    pub(crate) fn of(kind: Kind, object: &Value) -> Self {
        let spec = &object["spec"];
        match kind {
            Kind::Service => Self {
                pod_labels: Strings::deserialize(&spec["selector"]).unwrap_or_default(),
                ports: Vec::deserialize(&spec["ports"]).unwrap_or_default(),
                ..Self::default()
            },
            Kind::Deployment | Kind::StatefulSet | Kind::DaemonSet => {
                let selector = LabelSelector::deserialize(&spec["selector"]).unwrap_or_default();
                let is_selected = |key: &String| {
                    selector.match_labels.as_ref().is_some_and(|labels| labels.contains_key(key))
                        || selector.match_expressions.iter().flatten().any(|expression| expression.key == *key)
                };
                let mut pod_labels = Strings::deserialize(&spec["template"]["metadata"]["labels"]).unwrap_or_default();
                pod_labels.retain(|key, _| is_selected(key));
                let service_name =
                    (kind == Kind::StatefulSet).then(|| spec["serviceName"].as_str().unwrap_or_default().to_owned());
                let pod = PodSpec::deserialize(&spec["template"]["spec"]).unwrap_or_default();
                let claims = pod
                    .volumes
                    .into_iter()
                    .flatten()
                    .filter_map(|volume| Some(volume.persistent_volume_claim?.claim_name));
                let pod_ports = pod.containers.into_iter().flat_map(|container| container.ports.unwrap_or_default());
                Self {
                    selector: Some(selector),
                    pod_labels,
                    service_name,
                    ports: Vec::new(),
                    claims: claims.collect(),
                    pod_ports: pod_ports.filter_map(|port| Some((port.name?, port.container_port))).collect(),
                }
            }
            _ => Self::default(),
        }
    }
}
