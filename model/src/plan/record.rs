//! The [`Record`] that the children are to carry, and what the existing records demand of a Component.

use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{ExistingData, GeneratedKey, Inputs, Plan, Record, variables::Variables};
use crate::{
    Cause, Id, Path, Problems,
    template::variables::{Rule, Rules, magnitude},
};

fn digest(value: &Value) -> Value {
    format!("sha256:{}", hex::encode(Sha256::digest(value.to_string()))).into()
}

/// The record that the children are to carry. A key that existing data was made with stays in it.
pub(super) fn build(inputs: &Inputs<'_>, variables: &Variables, keys: &[GeneratedKey], data: &ExistingData) -> Record {
    let mut record = Record {
        template: inputs.compiled_template.name().to_owned(),
        retained: data.is_retained(inputs.resolved),
        ..Record::default()
    };
    for (name, recorded) in data.generated_keys() {
        record.keys.insert(name.to_owned(), recorded.place.to_owned());
    }
    for GeneratedKey { key, .. } in keys {
        record.keys.insert(key.name.clone(), key.entry().to_owned());
    }
    for (name, choice) in &inputs.component.spec.keys {
        record.brought.insert(name.clone(), choice.secret_ref.name.clone());
    }
    for (name, value) in &variables.accepted {
        if let Some(rule) = inputs.compiled.variables.0.get(name) {
            add_immutable(&mut record, name, rule, value, false);
        }
    }
    record
}

/// Records each property by itself, as `db/name` or `shards/0/name`, so that a Template may add and rename others.
fn add_immutable(record: &mut Record, key: &str, rule: &Rule, value: &Value, in_immutable: bool) {
    let is_immutable = in_immutable || rule.declared.immutable;
    if is_immutable && !rule.declared.is_group() {
        if rule.hidden {
            record.secret.insert(key.to_owned(), digest(value));
        } else if value.to_string().len() > 200 {
            record.immutable.insert(key.to_owned(), digest(value));
        } else {
            record.immutable.insert(key.to_owned(), value.clone());
        }
        return;
    }
    for (name, property) in &rule.properties.0 {
        if let Value::Array(items) = value {
            for (index, item) in items.iter().enumerate() {
                add_immutable(record, &format!("{key}/{index}/{name}"), property, &item[name], false);
            }
        } else {
            add_immutable(record, &format!("{key}/{name}"), property, &value[name], is_immutable);
        }
    }
}

/// The variable or property that a record's key stands for now, with its present value.
struct Recorded<'a> {
    at: Path,
    rule: &'a Rule,
    value: &'a Value,
}

impl<'a> Recorded<'a> {
    /// Returns none if it is no longer immutable, or has no value.
    fn find(rules: &'a Rules, variables: &'a Variables, key: &str) -> Option<Self> {
        let mut steps = key.split('/');
        let (name, rule) = rules.named(steps.next()?)?;
        // A refused value is compared too, since `stackgate.dev/admission: warn` can relax that refusal
        // but not immutability.
        let value = variables.accepted.get(name).or(variables.refused.get(name))?;
        let mut found = Self { at: Path::new("spec.variables").field(name), rule, value };
        let mut is_immutable = rule.declared.immutable;
        for step in steps {
            found = if let Value::Array(items) = found.value {
                let index: usize = step.parse().ok()?;
                Self { at: found.at.index(index), rule: found.rule, value: items.get(index)? }
            } else {
                let (name, rule) = found.rule.properties.named(step)?;
                is_immutable |= rule.declared.immutable;
                Self { at: found.at.field(name), rule, value: found.value.get(name)? }
            };
        }
        is_immutable.then_some(found)
    }

    fn is_still(&self, was: &Value) -> bool {
        let type_ = self.rule.declared.type_;
        let size = magnitude(type_, self.value);
        if was == self.value || *was == digest(self.value) || (size.is_some() && size == magnitude(type_, was)) {
            return true;
        }
        // A value that was recorded whole lacks the properties that have been added or renamed since.
        let mut problems = Problems::default();
        let has_properties = !self.rule.properties.0.is_empty();
        has_properties
            && self.rule.check(was, &self.at, None, &mut problems).value == *self.value
            && !problems.refuses()
    }
}

/// Checks the Component's Template and immutable values against each existing record, and against the previous plan's.
pub(super) fn check(
    inputs: &Inputs<'_>,
    variables: &Variables,
    data: &ExistingData,
    previous: Option<&Plan>,
    problems: &mut Problems,
) {
    let existing = data.records.iter().map(|(holder, record)| (Some(holder), record));
    for (holder, record) in existing.chain(previous.map(|plan| (None, &plan.record))) {
        if inputs.compiled_template.succeeds(&record.template) {
            check_immutable(inputs, variables, record, holder, problems);
        } else if record.retained {
            let holder = holder.map_or_else(|| "its storage".to_owned(), Id::to_string);
            let old = &record.template;
            let message = format!(
                "{holder} holds retained data of Template {old:?}; use that Template, add {old:?} to `replaces` \
                 of {}, or choose another name for this Component",
                inputs.template_id()
            );
            add_once(problems, Cause::Storage, Path::new("spec.template"), message);
        }
    }
}

fn check_immutable(
    inputs: &Inputs<'_>,
    variables: &Variables,
    record: &Record,
    holder: Option<&Id>,
    problems: &mut Problems,
) {
    for (key, was) in record.immutable.iter().chain(&record.secret) {
        let Some(now) = Recorded::find(&inputs.compiled.variables, variables, key) else { continue };
        if now.is_still(was) {
            continue;
        }
        let is_hidden = now.rule.hidden || was.as_str().is_some_and(|was| was.starts_with("sha256:"));
        let was = if is_hidden { "its first value".to_owned() } else { was.to_string() };
        let made_with = match holder {
            Some(holder) if record.retained => format!(", which {holder} was made with"),
            _ => String::new(),
        };
        let message = format!("cannot change once it is set; keep {was}{made_with}, or make a new Component");
        add_once(problems, Cause::Immutable, now.at, message);
    }
}

/// Adds a problem unless the field already has one of this cause. Several children carry the same record.
fn add_once(problems: &mut Problems, cause: Cause, at: Path, message: String) {
    if problems.iter().all(|problem| problem.path != at || problem.cause != cause) {
        problems.add(cause, at, message);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{Kind, labels, world::World};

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
        // A generated key stays in the record while a `secretRef` replaces it.
        assert_eq!(lost(json!({"api": "api"})).unwrap().record.keys["api"], "api");
    }
}
