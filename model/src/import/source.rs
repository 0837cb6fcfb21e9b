//! One object of the input.

use serde_json::Value;

use super::{
    Options,
    json::{items, text},
};
use crate::schemas::is_built_in;

const DEFAULT_NAMESPACE: &str = "default";
const HELM_HOOK: &str = "helm.sh/hook";
const ARGO_HOOK: &str = "argocd.argoproj.io/hook";
pub(super) const WORKLOADS: [&str; 5] = ["Deployment", "StatefulSet", "DaemonSet", "Job", "CronJob"];

#[derive(Clone, Debug)]
pub(super) struct Source {
    pub group: String,
    pub kind: String,
    pub name: String,
    pub namespace: String,
    /// Whether the object or the user has named that namespace.
    pub is_namespace_given: bool,
    pub object: Value,
}

impl Source {
    pub fn new(object: Value, options: &Options) -> Self {
        let metadata = &object["metadata"];
        let mut name = text(&metadata["name"]);
        if name.is_empty() {
            name = text(&metadata["generateName"]).trim_end_matches('-');
        }
        let own_namespace = metadata["namespace"].as_str().filter(|namespace| !namespace.is_empty());
        let namespace = own_namespace.or(options.namespace.as_deref());
        let group = text(&object["apiVersion"]).split_once('/').map(|(group, _)| group);
        Self {
            group: group.unwrap_or_default().to_owned(),
            kind: text(&object["kind"]).to_owned(),
            name: name.to_owned(),
            namespace: namespace.unwrap_or(DEFAULT_NAMESPACE).to_owned(),
            is_namespace_given: namespace.is_some(),
            object,
        }
    }

    /// Returns true if the object is of this built-in kind. The group matters, since other projects have kinds called
    /// `Service` too.
    pub fn is(&self, kind: &str) -> bool {
        self.kind == kind && is_built_in(&self.group)
    }

    pub fn is_any(&self, kinds: &[&str]) -> bool {
        kinds.iter().any(|kind| self.is(kind))
    }

    pub fn is_workload(&self) -> bool {
        self.is_any(&WORKLOADS)
    }

    pub fn is_batch(&self) -> bool {
        self.is_any(&["Job", "CronJob"])
    }

    pub fn is_rbac(&self) -> bool {
        self.group == crate::template::rbac::GROUP
    }

    pub fn spec(&self) -> &Value {
        &self.object["spec"]
    }

    pub fn labels(&self) -> &Value {
        &self.object["metadata"]["labels"]
    }

    pub fn annotations(&self) -> &Value {
        &self.object["metadata"]["annotations"]
    }

    /// Where a workload of this kind has its pod template, as a JSON pointer.
    pub fn pod_template_pointer(&self) -> &'static str {
        match self.kind.as_str() {
            "Pod" => "",
            "CronJob" => "/spec/jobTemplate/spec/template",
            _ => "/spec/template",
        }
    }

    pub fn pod_template(&self) -> &Value {
        self.object.pointer(self.pod_template_pointer()).unwrap_or(&Value::Null)
    }

    pub fn pod(&self) -> &Value {
        &self.pod_template()["spec"]
    }

    pub fn pod_mut(&mut self) -> Option<&mut Value> {
        let pointer = self.pod_template_pointer();
        self.object.pointer_mut(pointer)?.get_mut("spec")
    }

    pub fn pod_labels(&self) -> &Value {
        &self.pod_template()["metadata"]["labels"]
    }

    /// The events for which Helm or Argo CD runs it as a hook, such as `pre-upgrade` or `PreSync`.
    pub fn hook_events(&self) -> Vec<&str> {
        let lists = [HELM_HOOK, ARGO_HOOK].map(|key| text(&self.annotations()[key]));
        lists.into_iter().flat_map(|list| list.split(',')).map(str::trim).filter(|event| !event.is_empty()).collect()
    }

    /// Whether an API server has stored it, so that it has what the server fills in.
    pub fn was_stored(&self) -> bool {
        ["uid", "resourceVersion", "creationTimestamp"].iter().any(|field| !self.object["metadata"][field].is_null())
    }

    /// The kind of the object that has made it, if any has.
    pub fn owner_kind(&self) -> Option<&str> {
        items(&self.object["metadata"]["ownerReferences"]).first().map(|owner| text(&owner["kind"]))
    }
}

/// An image reference, split where its version begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Image<'a> {
    pub repository: &'a str,
    /// `:` before a tag, `@` before a digest, and empty if there is neither.
    pub separator: &'a str,
    /// A digest stays with its tag, since a new tag beside the old digest would change nothing.
    pub version: &'a str,
}

impl<'a> Image<'a> {
    pub fn parse(reference: &'a str) -> Self {
        // A colon before the last slash belongs to the registry's port.
        let last_part = reference.rfind('/').map_or(0, |slash| slash + 1);
        let Some(offset) = reference[last_part..].find([':', '@']) else {
            return Self { repository: reference, separator: "", version: "" };
        };
        let (repository, rest) = reference.split_at(last_part + offset);
        let (separator, version) = rest.split_at(1);
        Self { repository, separator, version }
    }
}
