//! What is remembered of a rollout, as JSON in annotations, so that it outlasts a leader and a restore.
//!
//! This is stored with users' objects: fields may be added, and never change their meaning.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Component, Stored};
use crate::{Kind, labels};

/// The annotation `stackgate.dev/rollout-state` of a Template or VersionSet.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct RolloutState {
    /// The object that this was written for. A copy has another name, and a restored object another uid.
    pub name: String,
    pub uid: String,
    /// Rises with each change.
    pub serial: u64,
    /// The newest revision, and its content hash.
    pub revision: i64,
    pub hash: String,
    /// The last value of `stackgate.dev/resume` that has been acted on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resumed: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub paused: bool,
    /// Whether `revision` was restored from a backup, and not made in this cluster.
    #[serde(skip_serializing_if = "is_default")]
    pub restored: bool,
    /// How many Components had failed when the rollout of `revision` halted or finished.
    #[serde(skip_serializing_if = "is_default")]
    pub failed: usize,
    /// Present until every Component has been moved to `revision`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout: Option<Rollout>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Rollout {
    /// The last revision that has reached every Component.
    pub stable: i64,
    /// The earlier revisions that Components run or may go back to. There are several if a rollout was superseded.
    pub earlier: BTreeSet<i64>,
    /// The names of the waves as they were at the start, the last wave included.
    pub waves: Vec<String>,
    /// The index of the wave that has been reached.
    pub wave: usize,
    /// The waves before this index need no further approval.
    #[serde(skip_serializing_if = "is_default")]
    pub approved: usize,
    /// Since when all of the wave is Ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub soaking_since: Option<Timestamp>,
    /// How often it has been resumed after a halt.
    #[serde(skip_serializing_if = "is_default")]
    pub attempt: u32,
    /// Who has failed and why, if that has halted it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub halted: Option<String>,
    /// Whether Components have been rolled back since it halted.
    #[serde(skip_serializing_if = "is_default")]
    pub went_back: bool,
    /// Whether it was restored from a backup, and has not been resumed since.
    #[serde(skip_serializing_if = "is_default")]
    pub restored: bool,
}

impl RolloutState {
    /// Whether Stackgate could have written it.
    pub fn is_sound(&self) -> bool {
        let has_its_wave = self.rollout.as_ref().is_none_or(|rollout| rollout.wave < rollout.waves.len());
        (1..i64::from(i32::MAX)).contains(&self.revision) && has_its_wave
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }
}

impl Rollout {
    /// Whether it moves nobody until it is resumed.
    pub fn is_stopped(&self) -> bool {
        self.halted.is_some() || self.restored
    }
}

/// A Component's place in a rollout: its annotation `stackgate.dev/template-rollout` or `version-set-rollout`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Turn {
    /// The name of the Template or VersionSet.
    pub of: String,
    /// The revision that the Component runs.
    pub revision: i64,
    /// The revision that is being rolled out, and the one that a rollback returns to.
    pub to: i64,
    pub from: i64,
    pub wave: usize,
    pub step: Step,
    /// The rollout's attempt when the Component was moved.
    #[serde(skip_serializing_if = "is_default")]
    pub attempt: u32,
    /// Whether it was Ready when the rollout began.
    #[serde(skip_serializing_if = "is_default")]
    pub was_ready: bool,
    /// Whether it moves before all waves, because an earlier attempt or revision has left it failed, or half done in
    /// the first wave.
    #[serde(skip_serializing_if = "is_default")]
    pub first: bool,
    /// A hash of its other inputs. If that changes, a failure is not held against the revision.
    pub inputs: String,
    /// Why it was not rolled back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stays: Option<String>,
    /// Covers all other fields, so that whoever may edit the Component cannot halt the rollout with a forged turn.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub signature: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Step {
    #[default]
    Waiting,
    /// It has been moved, and the rollout depends on its being Ready.
    Trying,
    /// It has been moved, and can prove nothing of the revision.
    Passed,
    Failed,
}

impl Turn {
    /// The annotation that holds the turn in a rollout of this kind.
    pub fn key(kind: Kind) -> &'static str {
        if kind == Kind::Template { labels::TEMPLATE_ROLLOUT } else { labels::VERSION_SET_ROLLOUT }
    }

    /// The Component's last turn in a rollout of this Template or VersionSet. The signature is not checked.
    pub fn read(component: &Component, kind: Kind, name: &str) -> Option<Self> {
        let turn: Self = serde_json::from_str(component.annotation(Self::key(kind))?).ok()?;
        (turn.of == name).then_some(turn)
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
