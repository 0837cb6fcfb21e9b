//! Which revision of its Template, and of its VersionSet, a Component runs.
//!
//! Every replica has to answer this without the hash key, so a turn's signature is not checked here. A turn can only
//! choose among the revisions that the unfinished rollout lists, which gives its author no more than a pin would.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use crate::{
    CachedObject, Cause, Kind, Observed, Problem,
    api::{Component, HASH_LENGTH, Rollout, Turn},
    observed::{Revisioned, revision_id},
    wording::{quoted, some_of},
};

const PIN: &str = "spec.templateRevision";

#[derive(Clone, Debug)]
pub struct RevisionInUse {
    /// This is `None` if the Component's pin names no revision.
    pub(crate) number: Option<i64>,
    pub(crate) newest: i64,
    /// The generation of the stored Template or VersionSet.
    pub(crate) generation: i64,
    /// Why the Component cannot be planned on this revision, if it cannot.
    pub(crate) fault: Option<Box<Problem>>,
}

impl RevisionInUse {
    pub(crate) fn is_newest(&self) -> bool {
        self.number == Some(self.newest)
    }

    /// Whether a status with this generation and revision of the Template or VersionSet is up to date.
    pub(super) fn is_reflected_in(&self, generation: Option<i64>, revision: Option<i64>) -> bool {
        // An edit changes nothing for a Component that stays on an earlier revision, so that one stays Ready.
        if self.number.is_some() && !self.is_newest() {
            return revision == self.number;
        }
        // A status from before there were revisions names none.
        generation == Some(self.generation) && (revision.is_none() || revision == self.number)
    }

    /// Works out which revision a Component runs. If it is an earlier one, also returns the object as it was then.
    pub(super) fn of(
        component: &Component,
        owner: Revisioned<'_>,
        observed: &dyn Observed,
    ) -> (Self, Option<CachedObject>) {
        let newest = owner.newest(observed);
        let number = match pin(component, owner.kind) {
            Some(pin) => pinned(pin, owner, newest, observed),
            None => Ok(unpinned(component, owner, newest, observed)),
        };
        match number {
            Ok(number) => Self::numbered(number, owner, observed),
            Err(fault) => {
                let generation = owner.metadata.generation.unwrap_or_default();
                (Self { number: None, newest, generation, fault: Some(Box::new(fault)) }, None)
            }
        }
    }

    pub(super) fn numbered(
        number: i64,
        owner: Revisioned<'_>,
        observed: &dyn Observed,
    ) -> (Self, Option<CachedObject>) {
        let newest = owner.newest(observed);
        let generation = owner.metadata.generation.unwrap_or_default();
        let mut in_use = Self { number: Some(number), newest, generation, fault: None };
        if number == newest {
            return (in_use, None);
        }
        let earlier = owner.revision(number, observed).and_then(|revision| revision.object(observed.install()));
        if earlier.is_none() {
            let path = if owner.kind == Kind::Template { "spec.template" } else { "spec.version" };
            let message = format!(
                "runs revision {number} of {}, but {} is gone; restore it, or let the rollout of revision {newest} go on",
                owner.id(),
                revision_id(&owner.id(), number)
            );
            in_use.fault = Some(Box::new(Problem::new(Cause::Waiting, path, message)));
        }
        (in_use, earlier)
    }
}

/// Returns the Component's `spec.templateRevision`. A VersionSet's revisions cannot be pinned.
pub(crate) fn pin(component: &Component, kind: Kind) -> Option<&IntOrString> {
    if kind == Kind::Template { component.spec.template_revision.as_ref() } else { None }
}

/// The revision that the Component's status names.
pub(crate) fn reported(component: &Component, kind: Kind) -> Option<i64> {
    let status = component.status.as_ref()?;
    if kind == Kind::Template { status.template_revision } else { status.version_set_revision }
}

fn unpinned(component: &Component, owner: Revisioned<'_>, newest: i64, observed: &dyn Observed) -> i64 {
    let Some(state) = owner.state() else { return newest };
    if !owner.is_staged() || owner.history.is_rolled_out {
        return newest;
    }
    match &state.rollout {
        Some(rollout) => revision_during(rollout, state.revision, component, owner, observed),
        // The recorded revision is used, so that an edit reaches no Component before the controller has seen it.
        None => state.revision,
    }
}

/// The revision that a Component without a pin runs while `target` is being rolled out.
pub(crate) fn revision_during(
    rollout: &Rollout,
    target: i64,
    component: &Component,
    owner: Revisioned<'_>,
    observed: &dyn Observed,
) -> i64 {
    let is_listed = |number: i64| number == target || rollout.earlier.contains(&number);
    let reported = reported(component, owner.kind);
    if let Some(turn) = Turn::read(component, owner.kind, owner.name)
        && is_listed(turn.revision)
        // No rollback goes below `minRevision`, so only a Component that has not moved yet can be there.
        && (turn.revision >= owner.earliest(target) || reported.is_none_or(|number| number <= turn.revision))
    {
        return turn.revision;
    }
    // The Component has no turn yet, or `kubectl replace` has dropped it.
    if let Some(number) = reported
        && is_listed(number)
    {
        return number;
    }
    let waves_done = rollout.wave + usize::from(rollout.soaking_since.is_some());
    if !rollout.is_stopped() && owner.wave_of(component, &rollout.waves, observed) < waves_done {
        return target;
    }
    rollout.stable
}

/// The number of the revision that a pin names.
pub(crate) fn pinned(
    pin: &IntOrString,
    template: Revisioned<'_>,
    newest: i64,
    observed: &dyn Observed,
) -> Result<i64, Problem> {
    let text = match pin {
        IntOrString::Int(number) => number.to_string(),
        IntOrString::String(text) => text.clone(),
    };
    let is_hash = text.len() == HASH_LENGTH && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    let found = match text.parse::<i64>() {
        Ok(number) if number == newest => Some(newest),
        Ok(number @ 1..) => template.revision(number, observed).map(|revision| revision.number),
        _ if text == template.history.hash => Some(newest),
        _ if is_hash => {
            let revisions = template.revisions(observed);
            revisions.iter().rfind(|revision| revision.hash == text).map(|revision| revision.number)
        }
        _ => {
            let message = format!(
                "{} is neither a revision's number nor its hash; `stackgate rollout history template/{}` lists both",
                quoted(&text),
                template.name
            );
            return Err(Problem::new(Cause::Invalid, PIN, message));
        }
    };
    let earliest = template.earliest(newest);
    match found {
        Some(number) if number >= earliest => Ok(number),
        Some(number) => {
            let message = format!(
                "revision {number} is below the rollout.minRevision of {}; pin {earliest} or later, or remove the pin",
                template.id()
            );
            Err(Problem::new(Cause::Forbidden, PIN, message))
        }
        // Files hold no history, so the Template among them stands in for any revision.
        None if template.is_offline() => Ok(newest),
        None => {
            let mut kept: Vec<i64> = template.revisions(observed).iter().map(|revision| revision.number).collect();
            kept.retain(|number| (earliest..newest).contains(number));
            kept.push(newest);
            let kept = some_of(kept.iter().rev(), ", ");
            let message =
                format!("{} has no revision {text}; pin one that it keeps ({kept}), or remove the pin", template.id());
            Err(Problem::new(Cause::Unmatched, PIN, message))
        }
    }
}
