//! Keys that one Component generates and another reads. They are retained with their owner's data, not the reader's.

use std::collections::BTreeMap;

use super::{ExistingData, Reference, claimants};
use crate::{Cause, Id, Kind, Path, Problems, ResolvedComponent};

/// Warns a Component with retained data about each key that it reads and that could be deleted while the data stays.
pub(super) fn check(resolved: &ResolvedComponent<'_>, references: &[Reference], problems: &mut Problems) {
    let mut secrets = BTreeMap::new();
    for reference in references.iter().filter(|reference| reference.id.kind == Kind::Secret) {
        secrets.insert(reference.id.clone(), Path::new("spec.template"));
    }
    for (name, choice) in &resolved.component.spec.keys {
        let secret = Kind::Secret.id(&resolved.id.namespace, &choice.secret_ref.name);
        secrets.insert(secret, Path::new("spec.keys").field(name).field("secretRef"));
    }
    for (secret, at) in secrets {
        if let Some(fate) = fate(resolved, &secret) {
            let message = format!(
                "{secret} {fate}, while this Component's data is retained; if the data needs that value, copy it to \
                 a Secret of your own and name that in a secretRef"
            );
            problems.add(Cause::Risk, at, message);
        }
    }
}

/// What will become of a Secret, if it is a key of another Component that does not retain it.
fn fate(reader: &ResolvedComponent<'_>, secret: &Id) -> Option<String> {
    let observed = reader.observed;
    let existing = observed.existing(secret);
    for id in claimants(secret, observed) {
        let Some(key) = secret.name.strip_prefix(&format!("{}-", id.name)) else { continue };
        if id == reader.id {
            continue;
        }
        let Some(component) = observed.component(&id) else { continue };
        let owner = ResolvedComponent::new(&component, observed);
        let Some(compiled) = &owner.template else { continue };
        let is_declared = compiled.template.spec.keys.iter().any(|declared| declared.name == key);
        let stored = existing.as_ref().filter(|existing| existing.component.as_ref() == Some(&id));
        let brought = component.spec.keys.get(key).map(|choice| choice.secret_ref.name.as_str());
        let is_generated = brought.is_none_or(|name| *name == *secret.name && stored.is_some());
        if is_declared && is_generated {
            if ExistingData::of(&owner).is_retained(&owner) {
                return None;
            }
            return Some(format!("goes with Component {:?}, which has no retained volume", id.name));
        }
        let record = stored.and_then(|stored| stored.record.as_ref());
        if record.is_some_and(|record| !record.retained && record.keys.contains_key(key)) {
            return Some(format!("is no longer a key of Component {:?}, and will be deleted", id.name));
        }
    }
    None
}
