//! The fields of a pod that its cluster knows and the Rust type `PodSpec` does not.
//!
//! While a Component is planned, they are carried in an annotation of the pod template. So they count in every hash and
//! comparison of pods, and reach hooks too. A manifest removes the annotation and puts them back in their places.

use k8s_openapi::api::core::v1::PodTemplateSpec;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::language::tree::Type;

const ANNOTATION: &str = "stackgate.dev/newer-fields";

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct NewerFields(Vec<NewerField>);

#[derive(Debug, Serialize, Deserialize)]
struct NewerField {
    parent: Vec<Step>,
    name: String,
    value: Json,
}

/// One step of a path within a pod. Planning adds items to a pod's lists, so an item cannot be identified by its index.
#[derive(Clone, Debug, Serialize, Deserialize)]
enum Step {
    Field(String),
    /// The item that has this value in this field.
    Item(String, Json),
    /// The item that has this many items after it. In a list whose items have no name, planning only ever adds to the
    /// front.
    FromEnd(usize),
}

impl NewerFields {
    /// The fields of a rendered pod that `known` lacks.
    pub(super) fn of(pod: &Json, known: &Type) -> Self {
        let mut found = Self::default();
        found.collect(pod, known, &mut Vec::new());
        found
    }

    fn collect(&mut self, value: &Json, known: &Type, parent: &mut Vec<Step>) {
        match (value, known) {
            (Json::Object(fields), Type::Object(_)) => {
                for (name, value) in fields {
                    if let Some(known) = known.field(name) {
                        parent.push(Step::Field(name.clone()));
                        self.collect(value, known, parent);
                        parent.pop();
                    } else {
                        self.0.push(NewerField { parent: parent.clone(), name: name.clone(), value: value.clone() });
                    }
                }
            }
            (Json::Array(items), Type::List(known)) => {
                for (after, item) in items.iter().rev().enumerate() {
                    let key = ["mountPath", "name"].into_iter().find(|key| item.get(key).is_some());
                    parent.push(key.map_or(Step::FromEnd(after), |key| Step::Item(key.to_owned(), item[key].clone())));
                    self.collect(item, known, parent);
                    parent.pop();
                }
            }
            _ => {}
        }
    }

    pub fn attach_to(&self, pod: &mut PodTemplateSpec) {
        if !self.0.is_empty() {
            let annotations = pod.metadata.get_or_insert_default().annotations.get_or_insert_default();
            annotations.insert(ANNOTATION.to_owned(), serde_json::to_string(self).unwrap_or_default());
        }
    }

    /// Moves the fields from the annotation of a pod template into its `spec`. A field whose parent is gone, as a
    /// probe is from a hook, is dropped.
    pub fn restore(pod_template: &mut Json) {
        let annotations = pod_template.pointer_mut("/metadata/annotations").and_then(Json::as_object_mut);
        let Some(Json::String(attached)) = annotations.and_then(|all| all.remove(ANNOTATION)) else { return };
        let Self(fields) = serde_json::from_str(&attached).unwrap_or_default();
        for NewerField { parent, name, value } in fields {
            if let Some(Json::Object(parent)) = parent.iter().try_fold(&mut pod_template["spec"], descend) {
                parent.insert(name, value);
            }
        }
    }
}

fn descend<'a>(value: &'a mut Json, step: &Step) -> Option<&'a mut Json> {
    match step {
        Step::Field(name) => value.get_mut(name),
        Step::Item(key, wanted) => value.as_array_mut()?.iter_mut().find(|item| item[key] == *wanted),
        Step::FromEnd(after) => value.as_array_mut()?.iter_mut().rev().nth(*after),
    }
}
