//! One workload and its companions in the fields of a Template and a Component, with all values written out.

pub(super) mod hooks;
mod network;
mod resources;
mod storage;
mod workload;

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{
    Options,
    json::{self, entries, text},
    notes::Notes,
    owners::Bundle,
    secrets::Secrets,
    source::{Image, Source},
};
use crate::labels;

/// How much of a bundle goes into Stackgate's own fields. The rest goes to `resources`, as it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fit {
    Everything,
    AllButClaims,
    OnlyTheWorkload,
    Nothing,
}

impl Fit {
    /// All fits, from the best to the worst.
    pub const ALL: [Self; 4] = [Self::Everything, Self::AllButClaims, Self::OnlyTheWorkload, Self::Nothing];
}

#[derive(Clone, Debug)]
pub(super) struct Draft {
    pub name: String,
    pub namespace: String,
    pub is_namespace_given: bool,
    /// The kind of its workload.
    pub kind: String,
    /// A Template's `spec`, in which no string is a template yet.
    pub spec: Value,
    /// What the Component's `spec` has besides its Template, version and variables.
    pub component: Value,
    /// The objects that the Component's children must match, each as Stackgate has to render it.
    pub expected: Vec<Source>,
    /// For each entry of `resources`, the index of the bundle's companion that it was made from.
    pub companions_as_resources: Vec<Option<usize>>,
    /// The labels that select its pods, which must not change with the version.
    pub selector_keys: BTreeSet<String>,
    pub notes: Notes,
}

impl Draft {
    /// Fails with the reason if the workload has something that `runtime` cannot say.
    pub fn new(bundle: &Bundle, fit: Fit, options: &Options, secrets: &Secrets) -> Result<Self, String> {
        let mut notes = Notes::default();
        let mut bundle = bundle.clone();
        for source in [&mut bundle.main].into_iter().chain(&mut bundle.companions).chain(&mut bundle.hooks) {
            drop_reserved_labels(source, &mut notes);
            if source.is_workload() {
                workload::repair_pod(source, secrets, &mut notes);
            }
        }
        // Nothing refers to a Job by its name, and it cannot be a resource.
        if bundle.main.is("Job") && bundle.main.name != bundle.name {
            notes.differs(&bundle.main, format!("is called {}, since its Component cannot have its name", bundle.name));
            bundle.main.name.clone_from(&bundle.name);
            bundle.main.object["metadata"]["name"] = bundle.name.as_str().into();
        }
        let main = &bundle.main;
        let mut draft = Self {
            name: bundle.name.clone(),
            namespace: main.namespace.clone(),
            is_namespace_given: main.is_namespace_given,
            kind: main.kind.clone(),
            spec: json!({}),
            component: if options.adopt { json!({"adopt": true}) } else { json!({}) },
            expected: [main].into_iter().chain(&bundle.companions).cloned().collect(),
            companions_as_resources: Vec::new(),
            selector_keys: selector_keys(&bundle),
            notes,
        };

        if fit == Fit::Nothing {
            draft.add_resource(main, None);
            for hook in &bundle.hooks {
                draft.notes.left_out(hook, "is a hook of a workload that has no `runtime`; run it yourself");
            }
        } else {
            draft.add_workload(&bundle)?;
            draft.add_claim_templates(&bundle)?;
            draft.add_hooks(&bundle);
        }
        // An Ingress can be a field only if the Service is, so that comes first.
        let mut companions: Vec<(usize, &Source)> = bundle.companions.iter().enumerate().collect();
        companions.sort_by_key(|(_, companion)| (!companion.is("Service"), &companion.kind));
        for (position, companion) in companions {
            if !draft.add_as_field(companion, &bundle, fit) {
                draft.add_resource(companion, Some(position));
            }
        }
        Ok(draft)
    }

    /// Adds a companion through Stackgate's own fields. Returns false if those cannot express the whole object.
    fn add_as_field(&mut self, companion: &Source, bundle: &Bundle, fit: Fit) -> bool {
        if companion.is("PersistentVolumeClaim") {
            return fit == Fit::Everything && self.add_claim(companion, bundle);
        }
        let uses_fields = matches!(fit, Fit::Everything | Fit::AllButClaims);
        if !uses_fields || companion.name != self.name || !crate::schemas::is_built_in(&companion.group) {
            return false;
        }
        match companion.kind.as_str() {
            "Service" => !bundle.main.is_batch() && self.add_service(companion),
            "Ingress" => self.add_ingress(companion),
            "ServiceAccount" => self.add_service_account(companion),
            "PodDisruptionBudget" => self.add_disruption_budget(companion, &bundle.main),
            _ => false,
        }
    }

    pub fn makes(&self, kind: &str, name: &str) -> bool {
        self.expected.iter().any(|source| source.kind == kind && source.name == name)
    }

    pub fn has_service(&self) -> bool {
        self.expected.iter().any(|source| source.is("Service"))
    }

    /// The image of the first container. Its tag is the Component's version.
    pub fn image(&self) -> Image<'_> {
        Image::parse(text(&self.spec["runtime"]["pod"]["containers"][0]["image"]))
    }
}

/// Stackgate sets `app.kubernetes.io/managed-by` itself, so a selector that asked for `Helm` would find nothing.
fn drop_reserved_labels(source: &mut Source, notes: &mut Notes) {
    let mut dropped = BTreeSet::new();
    json::walk_mut(&mut source.object, &mut |value| {
        for field in ["labels", "annotations", "matchLabels", "selector"] {
            let Some(Value::Object(map)) = value.get_mut(field) else { continue };
            // A selector that is left with nothing would select every pod.
            if matches!(field, "labels" | "annotations") || map.keys().any(|key| !labels::reserved(key)) {
                dropped.extend(map.keys().filter(|key| labels::reserved(key)).cloned());
                map.retain(|key, _| !labels::reserved(key));
            }
        }
    });
    json::remove_if(&mut source.object, "metadata.labels", json::is_blank);
    for key in dropped {
        notes.differs(source, format!("{key} is Stackgate's to set, and is dropped from labels and selectors"));
    }
}

fn selector_keys(bundle: &Bundle) -> BTreeSet<String> {
    let mut keys = BTreeSet::new();
    for source in [&bundle.main].into_iter().chain(&bundle.companions) {
        json::walk(source.spec(), &mut |field, value| {
            if field == "matchLabels" || field == "selector" {
                keys.extend(entries(value).map(|(key, _)| key.clone()));
            }
        });
    }
    keys
}
