//! A child as it is sent. The controller applies this, preflight tries it, and `stackgate render` prints it.

use std::{collections::BTreeMap, fmt::Write};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::Resource;
use serde::Serialize;
use serde_json::{Value, json, value::RawValue};
use sha2::{Digest, Sha256};

use super::{applied_fields::AppliedFields, owned_fields::OwnedFields};
use crate::{
    Id, Kind, Plan, ResolvedComponent,
    decide::{
        reload::{self, HashKey},
        scale::{DesiredReplicas, Scale},
    },
    labels,
    language::NewerFields,
    observed::{Fingerprint, LiveChild},
    plan::{Child, ChildRole},
    workload,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Manifest {
    pub id: Id,
    pub body: Value,
    /// The uid in the child's owner reference.
    pub owner: Option<String>,
    /// The body without the category and the replicas, which have rules of their own.
    enforced: Value,
    pod_template: Option<&'static str>,
}

/// The inputs that only the controller has, because they need the hash key or the content of Secrets.
pub struct Digests<'a> {
    pub key: &'a HashKey,
    /// The digest of each existing ConfigMap and Secret whose changes restart the pods.
    pub sources: BTreeMap<Id, String>,
}

impl Manifest {
    /// A child of a Component. Without `digests` it is a preview, which has no owner and no hashes that need the key.
    pub fn of(child: &Child, plan: &Plan, resolved: &ResolvedComponent<'_>, digests: Option<&Digests<'_>>) -> Self {
        let mut owner = digests.and_then(|_| resolved.component.controller_owner_ref(&()));
        if let Some(owner) = &mut owner {
            owner.block_owner_deletion = Some(true);
        }
        let mut manifest = if child.role == ChildRole::Workload {
            Self::of_workload(child.clone(), plan, resolved, digests, owner.as_ref())
        } else if let (ChildRole::Hook(_), Some(digests)) = (child.role, digests) {
            let mut hook = child.clone();
            reload::add_restart_hashes(&mut hook, plan, digests.key, &[], None);
            Self::new(&hook, owner.as_ref())
        } else {
            Self::new(child, owner.as_ref())
        };
        if let (ChildRole::Resource, Some(digests)) = (child.role, digests) {
            manifest.add_content_hash(digests.key);
        }
        if let Some(category) = &plan.category {
            manifest.body["metadata"]["labels"][labels::CATEGORY] = category.as_str().into();
        }
        if digests.is_none() {
            manifest.remove_annotation(labels::APPLIED);
        }
        manifest
    }

    fn of_workload(
        mut child: Child,
        plan: &Plan,
        resolved: &ResolvedComponent<'_>,
        digests: Option<&Digests<'_>>,
        owner: Option<&OwnerReference>,
    ) -> Self {
        // A Job is never updated, so its manifest does not depend on the Job that exists now.
        let existing = if child.id.kind == Kind::Job { None } else { resolved.observed.child(&resolved.id, &child.id) };
        let live = existing.as_deref().and_then(LiveChild::workload);
        if let Some(digests) = digests {
            let sources = reload::sources(plan).iter().map(|source| (source, digests.sources.get(&source.id).cloned()));
            reload::add_restart_hashes(&mut child, plan, digests.key, &sources.collect::<Vec<_>>(), live);
        }
        let mut manifest = Self::new(&child, owner);
        let kind = child.id.kind;
        let desired = DesiredReplicas::of(resolved, Some(plan));
        // A workload that replaces one of another kind starts at that one's size.
        let earlier = resolved.workload().filter(|old| old.id.kind.has_replicas());
        let first = Scale::wanted(desired, earlier.as_deref().and_then(LiveChild::workload).map(Scale::of));
        let scale = live.map_or(first, Scale::of);
        // A new workload is created with its replicas, so that no surplus pod starts. Later a patch changes them. An
        // apply repeats the field only while Stackgate's apply owns it, since leaving it out would then reset it.
        let has_size = desired.replicas.is_some() || desired.disabled || earlier.is_some();
        if kind.has_replicas() && live.map_or(has_size, |live| live.applies_replicas) {
            manifest.body["spec"]["replicas"] = scale.replicas.into();
        }
        // This annotation is the only record that the workload is stopped. So an apply must keep both it and the stop.
        if let Some(size) = scale.resume {
            manifest.body["metadata"]["annotations"][labels::RESUME_REPLICAS] = size.to_string().into();
            if let Some(stop) = workload::stop(kind, true) {
                merge(&mut manifest.body, &stop);
                merge(&mut manifest.enforced, &stop);
            }
        }
        // Running pods keep their category label, since changing it would replace them.
        let category = live.map_or(&plan.category, |live| &live.pod_category);
        manifest.with_pod_category(category.as_deref())
    }

    /// Builds a manifest from `child` alone, for any kind of owner.
    pub fn new(child: &Child, owner: Option<&OwnerReference>) -> Self {
        let mut body = serde_json::to_value(&child.object).unwrap_or_default();
        // A cluster-scoped object cannot have a namespaced owner.
        let owner = if child.retained || !child.id.kind.is_namespaced() { None } else { owner };
        let pod_template = workload::pod_template_pointer(child.id.kind);
        if let Some(pods) = pod_template.and_then(|pointer| body.pointer_mut(pointer)) {
            NewerFields::restore(pods);
        }
        // The API server copies `serviceAccountName` to the deprecated `serviceAccount`, and would restore a dropped
        // name from there. So the apply owns both.
        if let Some(pods) = pod_template.and_then(|pointer| body.pointer_mut(pointer))
            && let Some(account) = pods["spec"].get("serviceAccountName").cloned()
        {
            pods["spec"]["serviceAccount"] = account;
        }
        // A volume's spec only gains fields, as it is bound and pinned, so only its metadata is watched
        // for dropped ones.
        let outline = if child.id.kind.is_volume() {
            Fingerprint::outline(&json!({"metadata": body["metadata"]}))
        } else {
            Fingerprint::outline(&body)
        };
        let applied = format!("{outline}/{}", owner.map_or("", |owner| &owner.uid));
        body["metadata"]["annotations"][labels::APPLIED] = applied.into();
        let enforced = body.clone();
        if let Some(owner) = owner {
            body["metadata"]["ownerReferences"] = json!([owner]);
        }
        Self { id: child.id.clone(), body, owner: owner.map(|owner| owner.uid.clone()), enforced, pod_template }
    }

    /// Sets the category label in the workload's pod template, or removes it.
    pub(crate) fn with_pod_category(mut self, category: Option<&str>) -> Self {
        let pods = self.pod_template.and_then(|pointer| self.body.pointer_mut(pointer));
        if let Some(labels) = pods.and_then(|pods| pods["metadata"]["labels"].as_object_mut()) {
            labels.remove(labels::CATEGORY);
            labels.extend(category.map(|category| (labels::CATEGORY.to_owned(), category.into())));
        }
        self
    }

    /// Annotates a resource with a hash of its manifest. The hash shows whether the plan has changed since the last
    /// apply, however the API server has normalised the values.
    fn add_content_hash(&mut self, key: &HashKey) {
        let content = self.enforced.to_string();
        let mut hash = hex::encode(Sha256::digest(&content));
        if self.id.kind.built_in() == Some(Kind::Secret) {
            hash = key.digest([content.as_bytes()]);
        }
        hash.truncate(32);
        for object in [&mut self.body, &mut self.enforced] {
            object["metadata"]["annotations"][labels::CONTENT] = hash.as_str().into();
        }
    }

    fn remove_annotation(&mut self, key: &str) {
        let Some(metadata) = self.body["metadata"].as_object_mut() else { return };
        let Some(Value::Object(annotations)) = metadata.get_mut("annotations") else { return };
        annotations.remove(key);
        if annotations.is_empty() {
            metadata.remove("annotations");
        }
    }

    /// Returns the body to send, with `resource_version` as a precondition. It adds the annotations that only a later
    /// apply reads. Those are not compared, since their absence is no reason for a write.
    pub fn to_apply(&self, resource_version: &str) -> Value {
        let mut body = self.body.clone();
        let metadata = &mut body["metadata"];
        metadata["resourceVersion"] = resource_version.into();
        metadata["annotations"][labels::APPLIED_NAME] = (*self.id.name).into();
        // Keys and volumes never lose a field, so they do not need this annotation.
        if self.enforced.get("data").is_some() || (self.enforced.get("spec").is_some() && !self.id.kind.is_volume()) {
            metadata["annotations"][labels::APPLIED_FIELDS] = AppliedFields::of(&self.enforced).encode().into();
        }
        body
    }

    /// Whether the live object already matches this manifest, so that an apply would change nothing.
    pub fn is_held_by(&self, existing: &LiveChild) -> bool {
        let owned = match &self.owner {
            Some(_) => existing.owner == self.owner,
            None => !existing.owned_by_component,
        };
        let holds = || match existing.resource() {
            Some(live) => {
                self.enforced["metadata"]["annotations"][labels::CONTENT] == *live.content_hash
                    && OwnedFields { fields: live.applied_fields(), is_shared: existing.shared }.cover(&self.enforced)
            }
            None => existing.fields.holds(&self.enforced),
        };
        existing.managed && owned && holds()
    }

    /// Returns the part of the body that Stackgate restores when the live object differs.
    pub fn enforced(&self) -> &Value {
        &self.enforced
    }

    /// Where a workload's pod template is in the body, as a JSON pointer.
    pub fn pod_template(&self) -> Option<&'static str> {
        self.pod_template
    }

    /// A JSON patch that replaces the live object's `spec`, for when the two cannot be merged: someone has put a `value`
    /// where the plan has a `valueFrom`, or the API server has defaulted a volume's source. Of a workload it keeps what
    /// is not about its pods, such as the replicas, and the labels and annotations that others gave the pods.
    pub fn replacement(planned: &Value, live: &Value) -> Option<Value> {
        let kind = Kind::of(planned["apiVersion"].as_str()?, planned["kind"].as_str()?);
        // What others have put in the `spec` of a resource may be all that ties it to its data.
        let is_resource = planned["metadata"]["labels"].get(labels::RESOURCE).is_some();
        if is_resource || kind.is_some_and(Kind::is_volume) {
            return None;
        }
        let mut spec = planned.get("spec")?.clone();
        if let Some(pointer) = kind.and_then(workload::pod_template_pointer) {
            for (field, value) in live["spec"].as_object()? {
                spec.as_object_mut()?.entry(field).or_insert_with(|| value.clone());
            }
            let pods = spec.pointer_mut(pointer.strip_prefix("/spec")?)?;
            for map in ["labels", "annotations"] {
                for (key, value) in live.pointer(pointer)?["metadata"][map].as_object().into_iter().flatten() {
                    if pods["metadata"][map][key].is_null() {
                        pods["metadata"][map][key] = value.clone();
                    }
                }
            }
        }
        Some(json!([
            {"op": "replace", "path": "/metadata/resourceVersion", "value": live["metadata"]["resourceVersion"]},
            {"op": "add", "path": "/spec", "value": spec},
        ]))
    }
}

fn merge(into: &mut Value, patch: &Value) {
    match patch {
        Value::Object(fields) => fields.iter().for_each(|(name, field)| merge(&mut into[name], field)),
        value => *into = value.clone(),
    }
}

/// The body of a server-side apply. The API server parses it as YAML, which folds or refuses some characters that JSON
/// takes as they are, so those are escaped.
pub fn apply_patch(object: &impl Serialize) -> Result<Box<RawValue>, serde_json::Error> {
    let json = serde_json::to_string(object)?;
    let mut escaped = String::with_capacity(json.len());
    for character in json.chars() {
        if character.is_control() || matches!(character, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
        {
            let _ = write!(escaped, "\\u{:04x}", u32::from(character));
        } else {
            escaped.push(character);
        }
    }
    RawValue::from_string(escaped)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_yaml_would_change_is_escaped_and_still_means_the_same() {
        let text = "a\u{85}b\u{92}\u{7f}\u{2028}\u{feff}\u{ffff} é 😀";
        let patch = apply_patch(&text).unwrap();
        assert_eq!(patch.get(), r#""a\u0085b\u0092\u007f\u2028\ufeff\uffff é 😀""#);
        assert_eq!(serde_json::from_str::<String>(patch.get()).unwrap(), text);
    }

    #[test]
    fn a_replacement_has_the_planned_pods_and_keeps_the_replicas_and_the_marks_of_others() {
        let deployment = |spec| json!({"apiVersion": "apps/v1", "kind": "Deployment", "spec": spec});
        let pods =
            |annotations, volume| json!({"metadata": {"annotations": annotations}, "spec": {"volumes": [volume]}});
        let planned = deployment(json!({"template": pods(json!({"ours": "new"}), json!({"configMap": {}}))}));
        let theirs = pods(json!({"ours": "old", "theirs": "1"}), json!({"emptyDir": {}}));
        let patch = Manifest::replacement(&planned, &deployment(json!({"replicas": 5, "template": theirs}))).unwrap();
        let expected = pods(json!({"ours": "new", "theirs": "1"}), json!({"configMap": {}}));
        assert_eq!(patch[1]["value"], json!({"replicas": 5, "template": expected}));

        let claim = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "spec": {}});
        assert_eq!(Manifest::replacement(&claim, &claim), None);
    }
}
