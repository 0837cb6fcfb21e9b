//! Writes an object with its fields in the order that a person would give them.

use serde::{Serialize, Serializer};
use serde_json::Value;

use super::json::any_text;

/// These come first, in this order. All others follow in the order of the alphabet, and then those of [`LAST`].
const FIRST: &str = "apiVersion kind name namespace metadata condition when template adopt version replicas type items default \
    description role namespaceSelector variables storage hooks runtime retain schedule timeZone port targetPort \
    containerPort portName extraPorts serviceType expose image imagePullPolicy command args workingDir ports env envFrom \
    host path size mountPath key operator labels annotations selector \
    scaleTargetRef podSelector policyTypes minReplicas requests limits httpGet grpc tcpSocket exec";
const LAST: &str = "resources startupProbe readinessProbe livenessProbe lifecycle securityContext volumeMounts \
    initContainers containers volumes pod spec data object verbs";

/// The maps whose keys are their author's own words.
const FREE: [&str; 6] = ["labels", "annotations", "matchLabels", "data", "variables", "nodeSelector"];

pub fn to_yaml(object: &Value) -> Result<String, impl std::error::Error + Send + Sync + use<>> {
    // kubectl cannot read a block that begins with a tab.
    let uses_blocks = !any_text(object, &|text| text.trim_start_matches([' ', '\n']).starts_with('\t'));
    let options = serde_saphyr::ser_options! {
        prefer_block_scalars: uses_blocks,
        folded_wrap_chars: usize::MAX,
        compact_list_indent: false,
    };
    serde_saphyr::to_string_with_options(&Ordered { field: "", value: object }, options)
}

struct Ordered<'a> {
    /// The field whose value this is.
    field: &'a str,
    value: &'a Value,
}

impl Serialize for Ordered<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.value {
            Value::Array(items) => serializer.collect_seq(items.iter().map(|value| Ordered { field: "", value })),
            Value::Object(map) => {
                let mut entries: Vec<(&String, &Value)> = map.iter().collect();
                if !FREE.contains(&self.field) {
                    entries.sort_by_cached_key(|(key, _)| rank(key));
                }
                serializer.collect_map(entries.into_iter().map(|(field, value)| (field, Ordered { field, value })))
            }
            scalar => scalar.serialize(serializer),
        }
    }
}

fn rank(field: &str) -> (u8, usize) {
    let position = |fields: &str| fields.split_whitespace().position(|known| known == field);
    match (position(FIRST), position(LAST)) {
        (Some(position), _) => (0, position),
        (None, None) => (1, 0),
        (None, Some(position)) => (2, position),
    }
}
