//! One Template for several drafts: what they have in common is written out, and the rest becomes variables.

mod derive;
mod fields;
mod resources;
mod rules;
mod variables;

use serde_json::{Value, json};

use self::{fields::Merger, variables::Variables};
use super::{
    draft::Draft,
    json::{self, items, put, text},
    secrets::Secrets,
};
use crate::{api::API_VERSION, wording::some_of};

#[derive(Clone, Debug)]
pub(super) struct Merged {
    spec: Value,
    variables: Variables,
}

impl Merged {
    /// None if the drafts differ in a field that must be the same for all Components of a Template.
    pub fn of(drafts: &[&Draft], secrets: &Secrets) -> Option<Self> {
        let specs: Vec<Option<&Value>> = drafts.iter().map(|draft| Some(&draft.spec)).collect();
        let mut merger = Merger { drafts, secrets, variables: Variables::default() };
        let mut spec = merger.merge(&rules::Place::default(), &specs).ok()?;
        for ports in ["runtime", "runtime.extraPorts"] {
            json::each_map(&mut spec, ports, &mut |port| {
                let target = port.get("targetPort");
                if target == port.get("port") || (ports == "runtime" && target.is_some_and(|to| to == "{{ .Port }}")) {
                    port.remove("targetPort");
                }
            });
        }
        Some(Self { spec, variables: merger.variables })
    }

    /// Describes each field that is a variable because it differs. A credential is one even where it does not.
    pub fn differences(&self) -> Vec<&str> {
        let differing = self.variables.0.iter().filter(|(_, variable)| !variable.is_secret);
        differing.map(|(_, variable)| variable.description.as_str()).collect()
    }

    /// The names of the variables that hold credentials.
    pub fn credentials(&self) -> impl Iterator<Item = &str> {
        self.variables.0.iter().filter(|(_, variable)| variable.is_secret).map(|(name, _)| name.as_str())
    }

    pub fn template(&self, name: &str, drafts: &[&Draft]) -> Value {
        let mut spec = self.spec.clone();
        let plural = if drafts.len() == 1 { "" } else { "s" };
        let names = some_of(drafts.iter().map(|draft| &draft.name), ", ");
        spec["description"] = format!("Imported from the {}{plural} {names}.", drafts[0].kind).into();
        put(&mut spec, "variables", &self.variables.declarations());
        json!({"apiVersion": API_VERSION, "kind": "Template", "metadata": {"name": name}, "spec": spec})
    }

    /// The Component of the draft at a position among those that were merged.
    pub fn component(&self, template: &str, position: usize, draft: &Draft) -> Value {
        let mut spec = draft.component.clone();
        spec["template"] = template.into();
        // A Stack's version would win over the Template's, so each Component has its own.
        let version = draft.image().version;
        if !version.is_empty() {
            spec["version"] = version.into();
        }
        put(&mut spec, "variables", &self.variables.values_of(position));
        for (own, shared) in items(&draft.spec["storage"]).iter().zip(items(&self.spec["storage"])) {
            if own["size"] != shared["size"] {
                spec["storage"][text(&own["name"])]["size"] = own["size"].clone();
            }
        }
        let mut metadata = json!({"name": draft.name});
        if draft.is_namespace_given {
            metadata["namespace"] = draft.namespace.as_str().into();
        }
        json!({"apiVersion": API_VERSION, "kind": "Component", "metadata": metadata, "spec": spec})
    }
}
