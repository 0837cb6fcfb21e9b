//! The actions that keep retained data safe. They need no plan, so they also run for an invalid or skipped Component.

use serde_json::json;

use super::{Action, Purpose};
use crate::{Id, Kind, Observed, decide::children::is_retained, observed::State};

pub(super) fn protect(component: &Id, observed: &dyn Observed) -> Vec<Action> {
    let mut actions = Vec::new();
    // The garbage collector deletes an object with its owner, whoever has added that reference.
    for child in observed.children(component) {
        if child.has_owners && is_retained(&child) && !child.is_copy && !child.terminating {
            actions.push(Action::patch(&child, Purpose::RemoveOwners, json!({"metadata": {"ownerReferences": null}})));
        }
    }
    if actions.is_empty() { key_copies(component, observed) } else { actions }
}

/// Updates the copies of rotated keys. A key of `hostPath` data has a copy in Stackgate's namespace, so that it
/// survives the deletion of its own namespace. The copy follows a rotation even after the Component has been deleted.
pub(super) fn key_copies(component: &Id, observed: &dyn Observed) -> Vec<Action> {
    let prefix = format!("key.{}.{}.", component.namespace, component.name);
    let mut actions = Vec::new();
    for copy in observed.children(component) {
        let Some(key) = copy.id.name.strip_prefix(&prefix) else { continue };
        let secret = Kind::Secret.id(&component.namespace, &format!("{}-{key}", component.name));
        let Some(secret) = observed.child(component, &secret) else { continue };
        let (State::Secret(entries), State::Secret(_)) = (&secret.state, &copy.state) else { continue };
        // Only the entries of the copy are compared, so that one which a user has added to the Secret is not copied.
        let rotated = entries.iter().any(|(name, value)| copy.entry(name).is_some_and(|copied| copied != *value));
        if rotated && !copy.terminating {
            actions.push(Action::CopyKey { from: secret, to: copy });
        }
    }
    actions
}
