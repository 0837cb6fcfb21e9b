//! Which objects have to be reconciled after a change, because of revisions and rollouts.

use crate::{
    CachedObject, Id, Kind, Observed,
    api::{Component, Health, Phase, Reason, Rollout, Stored},
    decide::triggers::Change,
    observed::{Query, Revisioned, StoredRevision},
    resolved::revision::reported,
};

pub(in crate::decide) fn wakes(change: &Change<'_>, observed: &dyn Observed) -> Vec<Id> {
    match change.new.or(change.old) {
        Some(CachedObject::Component(component)) => waiting_for(component, change.is_edit(), observed),
        Some(CachedObject::Revision(revision)) => readers_of(revision, change, observed),
        _ if renumbers(change) => users(change.id, observed),
        _ => Vec::new(),
    }
}

/// The Template and the VersionSet whose rollout may be waiting for this Component, or counts it.
fn waiting_for(component: &Component, is_edit: bool, observed: &dyn Observed) -> Vec<Id> {
    let stack = observed.stack(component.namespace());
    let version_set = stack.and_then(|stack| Some(Kind::VersionSet.named(stack.spec.versions_from.as_ref()?)));
    let mut owners = vec![Kind::Template.named(&component.spec.template)];
    owners.extend(version_set);
    owners.retain(|id| {
        let object = observed.get(id);
        let owner = object.as_ref().and_then(CachedObject::revisioned);
        owner.is_some_and(|owner| owner.rollout().is_some() || (is_edit && owner.is_staged()))
    });
    owners
}

/// Returns the owner of a revision that was created or deleted, and the Components that waited for it
/// or were running it.
fn readers_of(revision: &StoredRevision, change: &Change<'_>, observed: &dyn Observed) -> Vec<Id> {
    let is_concerned = |component: &Component| match (change.old, change.new) {
        (None, _) => Health::of(component.conditions())
            .is_none_or(|health| health.phase == Phase::Stalled || health.is(Reason::WaitingForDependency)),
        (_, None) => reported(component, revision.owner.kind) == Some(revision.number),
        _ => false,
    };
    let mut woken = users(&revision.owner, observed);
    woken.retain(|id| observed.component(id).is_some_and(|component| is_concerned(&component)));
    woken.push(revision.owner.clone());
    woken
}

/// Whether a new rollout state changes which revision a Component runs, although its turn is the same. The usual write
/// does not, since it only records the number that the Components have already worked out.
fn renumbers(change: &Change<'_>) -> bool {
    let revisioned = |object| CachedObject::revisioned(object);
    let Some((old, new)) = change.old.and_then(revisioned).zip(change.new.and_then(revisioned)) else { return false };
    let number = |owner: Revisioned<'_>| owner.state().map_or(0, |state| state.revision);
    let expected = number(old) + i64::from(!old.is_recorded());
    let has_finished = new.rollout().is_none() && (old.rollout().is_some() || number(old) != number(new));
    let is_stopped = |owner: Revisioned<'_>| owner.rollout().is_some_and(Rollout::is_stopped);
    (new.is_recorded() && number(new) != expected)
        || (new.is_staged() && has_finished)
        || (is_stopped(old) && !is_stopped(new))
}

fn users(owner: &Id, observed: &dyn Observed) -> Vec<Id> {
    let referring = observed.find(&Query::Referring(owner.clone()));
    if owner.kind == Kind::Template {
        return referring;
    }
    referring.into_iter().flat_map(|stack| observed.find(&Query::In(Kind::Component, stack.name))).collect()
}
