//! What has no field of its own, as an entry of `resources`.

use serde_json::json;

use super::Draft;
use crate::{
    import::{
        json::{self, items, push},
        names::{dns_label, first_free},
        selection::is_granted,
        source::Source,
    },
    labels,
    template::child_rules::may_hold_data,
};

impl Draft {
    /// Adds an object to `resources`. `position` is its index among the bundle's companions.
    pub(super) fn add_resource(&mut self, source: &Source, position: Option<usize>) {
        let mut object = source.object.clone();
        if source.is("Service") && !self.spec["hooks"].is_null() {
            // A hook's pod has all the workload's labels except this one, so selecting it keeps hooks out of the
            // Service.
            object["spec"]["selector"][labels::COMPONENT] = self.name.as_str().into();
            self.notes.differs(source, "its selector has stackgate.dev/component too, to keep hooks' pods out");
        }
        json::remove_if(&mut object, "metadata.annotations", json::is_blank);

        let is_free = |name: &str| items(&self.spec["resources"]).iter().all(|resource| resource["name"] != name);
        let mut resource = json!({"name": first_free(&self.short_name(source), "-", is_free), "object": object});
        if may_hold_data(&source.group, &source.kind) {
            // A StatefulSet's data is in its claims, which outlive it anyway.
            resource["retain"] = (!source.is_workload()).into();
        }
        push(&mut self.spec, "resources", resource);
        self.companions_as_resources.push(position);

        if source.is_rbac() {
            self.spec["namespaceSelector"] = json!({"matchLabels": {"kubernetes.io/metadata.name": self.namespace}});
            let message = "grants rights, so its Template's namespaceSelector allows only this namespace";
            self.notes.attention(source, message);
        }
        if !is_granted(source) {
            let message = "Stackgate needs the right to its kind; applying the Template prints the ClusterRole to add";
            self.notes.attention(source, message);
        }
    }

    /// Returns the resource's name, such as `headless` for the Service `db-headless` of `db`. Without a usable suffix
    /// it is a word for the kind.
    fn short_name(&self, source: &Source) -> String {
        let suffix = source.name.strip_prefix(&format!("{}-", self.name)).map(|suffix| dns_label(suffix, 40));
        match (suffix, source.kind.as_str()) {
            (Some(suffix), _)
                if suffix.starts_with(char::is_alphabetic) && suffix != "workload" && !source.is_rbac() =>
            {
                suffix
            }
            (_, "HorizontalPodAutoscaler") => "autoscaler".to_owned(),
            (_, "PersistentVolumeClaim") => "claim".to_owned(),
            (_, "PodDisruptionBudget") => "disruption-budget".to_owned(),
            (_, kind) => dns_label(kind, 40),
        }
    }
}
