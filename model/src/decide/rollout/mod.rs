//! Revisions of Templates and VersionSets, and moving Components from one to the next.
//!
//! ```text
//! history ─▶ state ─▶ fleet ─▶ schedule ─▶ turns, status
//! ```
//!
//! `history` keeps the revisions. `state` starts and resumes a rollout. `fleet` reads where each Component stands, and
//! `schedule` says who moves next. A Component is moved by writing its turn, an annotation that names the revision that
//! it runs. Its own controller does the rest.

mod clocks;
mod fleet;
mod going_back;
mod history;
mod own_edit;
mod preview;
mod report;
mod schedule;
mod state;
mod superseded;
#[cfg(test)]
mod tests;
mod wakes;

use std::time::Duration;

pub use clocks::Clocks;
use fleet::Cluster;
pub use history::{RevisionWrite, revision_writes};
use jiff::Timestamp;
pub(crate) use own_edit::held_back;
pub use own_edit::resolve;
pub(crate) use preview::{Preview, as_rolled_out};
pub use report::{Reported, explain_staying, reported};
use schedule::Rules;
use serde_json::{Value, json};
pub use superseded::Superseded;
pub(super) use wakes::wakes;

use super::reload::HashKey;
use crate::{
    CachedObject, Id, Observed,
    api::{Component, Health, RolloutState, RolloutStatus, Stored, TemplateStatus, VersionSetStatus},
    labels,
};

/// What to write for a Template or VersionSet, in this order.
#[derive(Debug, Default)]
pub struct Decision {
    /// A merge patch of the object itself, if its state has changed.
    pub patch: Option<Value>,
    /// A merge patch for each Component whose turn changes. Each fails if that Component has changed meanwhile.
    pub turns: Vec<(Id, Value)>,
    /// The health to report in place of `Valid`, while a rollout is unfinished.
    pub health: Option<Health>,
    /// When to look again although nothing has changed.
    pub after: Option<Duration>,
    status: Option<RolloutStatus>,
    state: Option<RolloutState>,
}

impl Decision {
    pub fn fill_template_status(&self, status: &mut TemplateStatus) {
        status.rollout.clone_from(&self.status);
        if let Some(state) = &self.state {
            status.revision = Some(state.revision);
            status.revision_hash = Some(state.hash.clone());
            status.rollout_state = Some(state.to_json());
        }
    }

    pub fn fill_version_set_status(&self, status: &mut VersionSetStatus) {
        status.rollout.clone_from(&self.status);
        if let Some(state) = &self.state {
            status.revision = Some(state.revision);
            status.revision_hash = Some(state.hash.clone());
            status.rollout_state = Some(state.to_json());
        }
    }
}

/// Whether a rollout has changed the Component's turn between these two versions of it.
pub fn has_moved(earlier: &Component, later: &Component) -> bool {
    let keys = [labels::TEMPLATE_ROLLOUT, labels::VERSION_SET_ROLLOUT];
    keys.iter().any(|key| earlier.annotation(key) != later.annotation(key))
}

/// The next step for a valid Template or VersionSet whose [`revision_writes`] have been made.
pub fn next(
    object: &CachedObject,
    observed: &dyn Observed,
    key: &HashKey,
    clocks: &mut Clocks,
    now: Timestamp,
) -> Decision {
    let Some(owner) = object.revisioned() else { return Decision::default() };
    let mut state = state::advance(owner, observed);
    let mut decision = Decision::default();

    if let Some(mut rollout) = state.rollout.take() {
        let cluster = Cluster::read(owner, state.revision, &rollout, observed, key);
        let rules = Rules::of(owner, state.revision, &rollout);
        let outcome = schedule::next(&rules, &mut rollout, &cluster.members, &cluster, clocks, now);
        state.failed = outcome.failed.unwrap_or(state.failed);
        decision.turns = cluster.patches(&outcome.moves, &rules, &rollout);
        decision.after = outcome.after;
        decision.health = report::health(owner, &rules, &rollout, &cluster.members, outcome.activity);
        if decision.health.is_some() {
            decision.status = Some(report::progress(&rules, &rollout, &cluster.members, state.failed));
            state::forget_unused(&mut rollout, &cluster.members);
            state.rollout = Some(rollout);
        }
    }
    if state.rollout.is_none() {
        *clocks = Clocks::default();
        if owner.is_staged() {
            decision.status = Some(report::finished(fleet::components(owner, observed).len(), state.failed));
        }
    }

    if owner.state() != Some(&state) {
        state.serial = state.serial.saturating_add(1);
    }
    let annotation = state.to_json();
    if owner.annotation(labels::ROLLOUT_STATE) != Some(&annotation) {
        let version = &owner.metadata.resource_version;
        let annotations = json!({labels::ROLLOUT_STATE: annotation});
        decision.patch = Some(json!({"metadata": {"resourceVersion": version, "annotations": annotations}}));
    }
    decision.state = Some(state);
    decision
}
