//! What data was made with. Children carry it in an annotation, so that it lasts as long as the data does.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{Mount, Planner, storage::Volume, variables::magnitude};
use crate::{Cause, Id, Kind, Path, Problem, Subject, api::Strings};

/// Stored with users' data: fields may be added, and never change their meaning.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    pub template: String,
    /// Whether the object outlives its Component.
    pub retained: bool,
    /// The entry of each generated key, by the key's name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub keys: Strings,
    /// The Secret of each key that the Component brings along, by the key's name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub brought: Strings,
    /// The immutable variables. A long value is kept as `sha256:<hex>` of its JSON.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub immutable: BTreeMap<String, Value>,
    /// The digests of those that feed secret config. A digest allows guessing, so only Secrets carry these.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub secret: BTreeMap<String, Value>,
    /// On a volume: where the pods mount it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub mounts: Vec<Mount>,
}

/// What the existing data demands of the keys.
#[derive(Default)]
pub(super) struct Past {
    /// Each recorded key's entry, and a volume that was made with it.
    pub keys: BTreeMap<String, (String, Id)>,
    /// The same for keys that were brought along, with their Secret in place of the entry.
    pub brought: BTreeMap<String, (String, Id)>,
    /// Whether any of the data is, or will be, in a `hostPath`.
    pub on_host: bool,
    /// Whether a `hostPath` volume exists, or is about to be made.
    pub has_host_volume: bool,
}

fn digest(value: &Value) -> Value {
    format!("sha256:{}", hex::encode(Sha256::digest(value.to_string()))).into()
}

/// Whether any of a Component's data outlives it, given the name and `retain` of each volume in its Template. A volume
/// that has left the Template counts by its own record.
pub(super) fn retains_data(subject: &Subject<'_>, volumes: &[(&str, bool)]) -> bool {
    if volumes.iter().any(|(_, retain)| *retain) {
        return true;
    }
    let is_declared = |id: &Id| volumes.iter().any(|(name, _)| format!("{}-{name}", subject.id.name) == *id.name);
    subject.observed.children(&subject.id).iter().any(|child| {
        matches!(child.id.kind, Kind::PersistentVolumeClaim | Kind::PersistentVolume)
            && !child.terminating
            && child.record.as_ref().is_some_and(|record| record.retained)
            && !is_declared(&child.id)
    })
}

impl Planner<'_> {
    /// The record for the children, once it is checked against those that exist.
    pub(super) fn record(&mut self, volumes: &[Volume]) -> (Record, Past) {
        let mut past = Past { on_host: volumes.iter().any(|volume| volume.host_path), ..Past::default() };
        past.has_host_volume =
            volumes.iter().any(|volume| volume.host_path && super::host_path::is_due(self.subject, &volume.name));
        let declared: Vec<_> = volumes.iter().map(|volume| (volume.name.as_str(), volume.retain)).collect();
        let retained = retains_data(self.subject, &declared);
        let mut children = self.subject.observed.children(&self.subject.id);
        // Volumes first, so that messages name the data rather than its key.
        children.sort_by_key(|child| ![Kind::PersistentVolumeClaim, Kind::PersistentVolume].contains(&child.id.kind));
        for child in children.iter().filter(|child| !child.terminating) {
            let Some(record) = &child.record else { continue };
            let volume = matches!(child.id.kind, Kind::PersistentVolumeClaim | Kind::PersistentVolume);
            self.hold_to(record, Some(&child.id));
            past.on_host |= child.id.kind == Kind::PersistentVolume;
            let planned = volumes.iter().find(|volume| self.child_name(&volume.name) == *child.id.name);
            past.has_host_volume |= child.id.kind == Kind::PersistentVolume;
            let fate = match (child.id.kind, record.retained, planned) {
                (Kind::PersistentVolumeClaim, false, None) => Some("will be deleted, as it has `retain: false`"),
                (Kind::PersistentVolumeClaim, true, None) => Some("will no longer be mounted, and stays"),
                (Kind::PersistentVolumeClaim, true, Some(now)) if !now.retain => {
                    Some("will no longer outlive its Component")
                }
                _ => None,
            };
            self.problems
                .extend(fate.map(|fate| Problem::new(Cause::Risk, "spec.storage", format!("{} {fate}", child.id))));
            for (known, recorded) in [(&mut past.keys, &record.keys), (&mut past.brought, &record.brought)] {
                for (name, place) in recorded.iter().filter(|_| volume) {
                    known.entry(name.clone()).or_insert_with(|| (place.clone(), child.id.clone()));
                }
            }
        }
        if let Some(previous) = self.previous {
            self.hold_to(&previous.record, None);
        }

        let generated: Vec<_> = self.spec().keys.iter().filter(|key| self.generates(key)).collect();
        for (name, (_, data)) in past.keys.iter().filter(|(name, _)| generated.iter().all(|key| key.name != **name)) {
            let message =
                format!("Secret {:?} will no longer be used, though {data} was made with it", self.child_name(name));
            self.problems.add(Cause::Risk, Path::new("spec.keys").field(name), message);
        }
        let keys = past.keys.iter().map(|(name, (entry, _))| (name.clone(), entry.clone()));
        let keys = keys.chain(generated.iter().map(|key| (key.name.clone(), key.entry().to_owned()))).collect();
        let brought = self.component().spec.keys.iter();
        let brought = brought.map(|(name, choice)| (name.clone(), choice.secret_ref.name.clone())).collect();
        let mut record =
            Record { template: self.blueprint.name().to_owned(), retained, keys, brought, ..Record::default() };
        let declared = &self.spec().variables;
        for (name, value) in self.variables.iter().filter(|(name, _)| declared.get(*name).is_some_and(|v| v.immutable))
        {
            if self.workload.variables.hides(name) {
                record.secret.insert(name.clone(), digest(value));
            } else {
                let short = value.to_string().len() <= 200;
                record.immutable.insert(name.clone(), if short { value.clone() } else { digest(value) });
            }
        }
        (record, past)
    }

    fn hold_to(&mut self, record: &Record, holder: Option<&Id>) {
        let reported =
            |problems: &crate::Problems, at: &Path, cause| problems.iter().any(|p| p.path == *at && p.cause == cause);
        if !self.blueprint.succeeds(&record.template) {
            let at = Path::new("spec.template");
            if record.retained && !reported(&self.problems, &at, Cause::Storage) {
                let holder = holder.map_or_else(|| "its storage".to_owned(), Id::to_string);
                let (new, old) = (self.template(), &record.template);
                let message = format!(
                    "{holder} holds retained data of Template {old:?}; use that Template, add {old:?} to `replaces` \
                     of {new}, or choose another name for this Component"
                );
                self.problems.add(Cause::Storage, at, message);
            }
            return;
        }
        for (name, was) in record.immutable.iter().chain(&record.secret) {
            let declared = self.spec().variables.get(name).filter(|declared| declared.immutable);
            // A value that breaks another rule counts too, since that refusal can be relaxed and this one cannot.
            let Some((declared, now)) = declared.zip(self.variables.get(name).or(self.refused.get(name))) else {
                continue;
            };
            let size = magnitude(declared.type_, now);
            let same = was == now || *was == digest(now) || (size.is_some() && size == magnitude(declared.type_, was));
            let at = Path::new("spec.variables").field(name);
            if same || reported(&self.problems, &at, Cause::Immutable) {
                continue;
            }
            let hidden =
                self.workload.variables.hides(name) || was.as_str().is_some_and(|was| was.starts_with("sha256:"));
            let was = if hidden { "its first value".to_owned() } else { was.to_string() };
            let holder = holder.filter(|_| record.retained).map(|holder| format!(", which {holder} was made with"));
            let message = format!(
                "cannot change once it is set; keep {was}{}, or make a new Component",
                holder.unwrap_or_default()
            );
            self.problems.add(Cause::Immutable, at, message);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{labels, world::World};

    const SHOP: &str = "
        kind: Template
        metadata: {name: postgres}
        spec:
          variables: {database: {default: shop, immutable: true}, cache: {type: quantity, default: 1Gi}}
          keys: [{name: admin, key: password}, {name: api}]
          storage: [{name: data, size: 1Gi, hostPath: true}]
          runtime: {pod: {containers: [{name: db, image: postgres}]}}
        ---
        kind: Component
        metadata: {name: db}
        spec: {template: postgres, keys: {api: {secretRef: {name: mine}}}}";

    fn with_volume(world: &str, record: &Value) -> World {
        let labels = json!({labels::MANAGED_BY: "stackgate", labels::COMPONENT: "db", labels::NAMESPACE: "shop"});
        let annotations = json!({labels::RECORD: record.to_string()});
        let metadata = json!({"name": "stackgate.shop.db.data", "labels": labels, "annotations": annotations});
        let spec = json!({"capacity": {"storage": "1Gi"}, "hostPath": {"path": "/earlier/root"}});
        World::of(world).with(&json!({"kind": "PersistentVolume", "metadata": metadata, "spec": spec}).to_string())
    }

    #[test]
    fn names_and_the_record_are_frozen_because_users_data_is_found_by_them() {
        let record = r#"{"template":"postgres","retained":true,"keys":{"admin":"password"},"brought":{"api":"mine"},"immutable":{"database":"shop"}}"#;
        assert!(include_str!("../../../docs/storage-and-keys.md").contains(record));
        let world = World::of(SHOP);
        let plan = world.plan("db").unwrap();
        let retained: Vec<_> = plan.children.iter().filter(|child| child.retained).map(|child| &child.id).collect();
        let names = ["shop/db-admin", "stackgate-system/key.shop.db.admin", "stackgate.shop.db.data", "shop/db-data"];
        assert_eq!(retained.iter().map(|id| id.qualified()).collect::<Vec<_>>(), names);
        for id in retained {
            assert_eq!(world.child("db", id.kind, &id.name)["metadata"]["annotations"]["stackgate.dev/record"], record);
        }
        assert_eq!(digest(&"a".into()), "sha256:ac8d8342bbb2362d13f0a559a3621bb407011368895164b628a54f7fc33fc43c");
    }

    #[test]
    fn a_volume_keeps_its_directory_and_a_record_from_a_later_version_still_binds() {
        let record = json!({"template": "postgres", "retained": true, "later": 1, "immutable": {"database": "shop"}});
        let volume = with_volume(SHOP, &record).child("db", Kind::PersistentVolume, "stackgate.shop.db.data");
        assert_eq!(volume["spec"]["hostPath"]["path"], "/earlier/root");
        let changed = with_volume(&SHOP.replace("default: shop", "default: other"), &record).plan("db").unwrap_err();
        assert!(
            changed.to_string().starts_with(r#"spec.variables.database: cannot change once it is set; keep "shop""#),
            "{changed}"
        );
    }

    #[test]
    fn an_immutable_value_may_be_spelt_differently_or_recorded_as_a_digest() {
        let world = SHOP.replace("default: 1Gi", "default: 1Gi, immutable: true");
        let holds = |immutable| {
            with_volume(&world, &json!({"template": "postgres", "retained": true, "immutable": immutable})).plan("db")
        };
        assert!(holds(json!({"cache": "1024Mi", "database": digest(&"shop".into()), "removed": 1})).is_ok());
        assert!(holds(json!({"cache": "1G"})).is_err());
        let hidden = holds(json!({"database": digest(&"other".into())})).unwrap_err();
        assert!(hidden.to_string().contains("keep its first value"), "{hidden}");
    }

    #[test]
    fn a_host_path_whose_key_and_copy_are_gone_has_lost_it() {
        let lost =
            |keys| with_volume(SHOP, &json!({"template": "postgres", "retained": true, "keys": keys})).plan("db");
        let causes: Vec<_> = lost(json!({"admin": "password"})).unwrap_err().obstacles().map(|p| p.cause).collect();
        assert_eq!(causes, [Cause::KeyLost]);
        // A key that is brought along meanwhile stays on record.
        assert_eq!(lost(json!({"api": "api"})).unwrap().record.keys["api"], "api");
    }
}
