//! Keeping a Component's inventory, and deleting by it: dependents first.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{Action, Located, converge::Pass};
use crate::{
    Id, Plan, ResolvedComponent,
    api::{DeletionPolicy, Stored},
    decide::{
        children::{has_old_pods, is_orphaned, is_orphaning, is_retained},
        readiness::held,
    },
    inventory::{Entry, Identity, Inventory, WORKLOAD},
    observed::LiveChild,
    plan::{Hold, PlannedResource},
    wording::some_of,
};

/// Returns the stored inventory, plus any watched object that Stackgate has applied for this Component. The stored one
/// can be incomplete, for example because `kubectl replace` drops the annotation.
fn current(resolved: &ResolvedComponent<'_>) -> Inventory {
    let stored = resolved.observed.component(&resolved.id);
    let mut inventory = stored.map(|component| Inventory::of(&component)).unwrap_or_default();
    let mut known: BTreeSet<Identity> = inventory.identities().collect();
    for child in resolved.observed.children(&resolved.id) {
        let Some(live) = child.resource() else { continue };
        let identity = Identity::of(&child.id);
        if child.managed && !child.terminating && known.insert(identity.clone()) {
            let Identity { group, kind, name } = identity;
            let resource = live.resource.to_string();
            inventory.add(Entry {
                resource,
                group,
                kind,
                names: [name].into(),
                after: BTreeSet::new(),
                retained: is_retained(&child),
            });
        }
    }
    inventory
}

/// The objects that the stored inventory has.
pub(super) fn recorded(resolved: &ResolvedComponent<'_>) -> BTreeSet<Identity> {
    let stored = resolved.observed.component(&resolved.id);
    stored.map(|component| Inventory::of(&component).identities().collect()).unwrap_or_default()
}

/// The part of the inventory that the plan no longer has.
fn unplanned(resolved: &ResolvedComponent<'_>, plan: &Plan) -> Inventory {
    let planned: BTreeSet<Identity> = plan.resources.iter().map(|resource| Identity::of(&resource.id)).collect();
    let mut inventory = current(resolved);
    inventory.retain(|identity| !planned.contains(identity));
    // If a resource's kind is unknown, its planned name is only a guess. So none of its objects count as unplanned.
    inventory.0.retain(|entry| !plan.resources.iter().any(|resource| may_be_made_by(entry, resource)));
    inventory
}

fn may_be_made_by(entry: &Entry, resource: &PlannedResource) -> bool {
    matches!(resource.hold, Some(Hold::UnknownKind(_)))
        && entry.resource == resource.name
        && entry.kind == resource.id.kind.name()
}

/// The objects to read from the API server: those that are to be deleted, and those whose name has to be free.
pub(super) fn to_locate(resolved: &ResolvedComponent<'_>, plan: Option<&Plan>) -> Vec<(Identity, Option<Id>)> {
    let Some(plan) = plan else { return current(resolved).identities().map(|identity| (identity, None)).collect() };
    let mut wanted: Vec<_> = unplanned(resolved, plan).identities().map(|identity| (identity, None)).collect();
    for resource in plan.resources.iter().filter(|resource| resource.hold.is_none()) {
        if resolved.observed.serves(resource.id.kind) && resolved.observed.child(&resolved.id, &resource.id).is_none() {
            wanted.push((Identity::of(&resource.id), Some(resource.id.clone())));
        }
    }
    wanted
}

/// Writes the inventory if it is out of date. It lists the objects that exist, are about to be created,
/// or await deletion.
pub(super) fn record(pass: &Pass<'_>) -> Option<Action> {
    let Pass { resolved, plan, inputs, .. } = pass;
    let component = resolved.observed.component(&resolved.id)?;
    let is_gone =
        |identity: &Identity| matches!(inputs.located.get(identity), Some(Located::Absent | Located::Foreign));
    let mut wanted = current(resolved);
    let mut listed = BTreeSet::new();
    let mut entries = Vec::new();
    for resource in &plan.resources {
        let identity = Identity::of(&resource.id);
        let exists = resolved.observed.child(&resolved.id, &resource.id).is_some();
        let is_due = matches!(inputs.located.get(&identity), Some(Located::Absent));
        if exists || is_due {
            listed.insert(identity.clone());
            let Identity { group, kind, name } = identity;
            let (after, retained) = (resource.after.clone(), resource.retained);
            entries.push(Entry { resource: resource.name.clone(), group, kind, names: [name].into(), after, retained });
        }
    }
    wanted.retain(|identity| !listed.contains(identity) && !is_gone(identity));
    for entry in entries {
        wanted.add(entry);
    }
    let inventory = wanted.encode();
    (inventory.as_deref() != component.annotation(crate::labels::INVENTORY))
        .then_some(Action::RecordInventory { component, inventory })
}

/// The next step in deleting some of the inventory.
#[derive(Default)]
pub(super) struct Removal {
    pub deletions: Vec<Action>,
    /// A message for each object that is still to go, which says what it waits for.
    pub awaited: Vec<String>,
}

impl Removal {
    pub fn is_done(&self) -> bool {
        self.deletions.is_empty() && self.awaited.is_empty()
    }

    /// Whether some object has been deleted and is not gone yet.
    pub fn is_under_way(&self) -> bool {
        self.awaited.len() > self.deletions.len()
    }

    pub fn message(&self) -> String {
        some_of(&self.awaited, "; ")
    }

    /// Decides what to delete next. `goes` says whether an object of the inventory is to be deleted at all.
    fn of(inventory: &Inventory, located: &BTreeMap<Identity, Located>, goes: impl Fn(&LiveChild) -> bool) -> Self {
        let mut removal = Self::default();
        let mut left: Vec<(&Entry, &Arc<LiveChild>)> = Vec::new();
        // A resource is deleted only after all the resources that come after it.
        let mut needed: BTreeSet<&String> = BTreeSet::new();
        for entry in &inventory.0 {
            for identity in entry.identities() {
                match located.get(&identity) {
                    Some(Located::Own(child)) if goes(child) => left.push((entry, child)),
                    Some(Located::Unreadable(why)) if !entry.retained => removal.awaited.push(why.clone()),
                    None => removal.awaited.push(format!("waits for {identity} to go")),
                    _ => continue,
                }
                needed.extend(entry.after.iter().filter(|name| **name != entry.resource));
            }
        }
        // Entries from different Templates could each wait for the other.
        let is_deadlocked =
            removal.awaited.is_empty() && left.iter().all(|(entry, _)| needed.contains(&entry.resource));
        for (entry, child) in left {
            if child.terminating {
                removal.awaited.push(held(&child.id, &child.finalizers));
            } else if is_deadlocked || !needed.contains(&entry.resource) {
                removal.deletions.push(Action::Delete(child.clone()));
                removal.awaited.push(held(&child.id, &[]));
            }
        }
        removal
    }
}

/// Deletes the objects that the plan no longer has.
pub(super) fn prune(pass: &Pass<'_>) -> Removal {
    let Pass { resolved, plan, inputs, .. } = pass;
    let goes = |child: &LiveChild| {
        let may_be_in_use = child.id.kind.built_in().is_some_and(crate::Kind::is_used_by_pods);
        let is_in_use = may_be_in_use && has_old_pods(&resolved.id, resolved.observed);
        !is_retained(child) && !is_in_use
    };
    Removal::of(&unplanned(resolved, plan), &inputs.located, goes)
}

/// Deletes the objects of a Component that is being deleted: all of them, or only those that come after its workload.
pub(super) fn tear_down(
    resolved: &ResolvedComponent<'_>,
    located: &BTreeMap<Identity, Located>,
    only_after_workload: bool,
) -> Removal {
    if is_orphaning(resolved.component) {
        return Removal::default();
    }
    let erases = resolved
        .stack
        .as_ref()
        .is_some_and(|stack| stack.terminating() && stack.spec.deletion_policy == DeletionPolicy::Delete);
    let mut inventory = current(resolved);
    inventory.0.retain(|entry| !only_after_workload || entry.after.contains(WORKLOAD));
    let goes = |child: &LiveChild| !is_orphaned(child, resolved.component) && (erases || !is_retained(child));
    Removal::of(&inventory, located, goes)
}
