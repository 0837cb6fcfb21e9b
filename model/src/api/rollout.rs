//! `spec.rollout` and `status.rollout` of a Template or VersionSet.

use std::time::Duration;

use jiff::SignedDuration;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Selector, Strings};
use crate::{Path, Problems, syntax, wording::quoted};

/// The name of the wave of the Components that no listed wave takes.
pub(crate) const LAST_WAVE: &str = "rest";
/// The names of the waves are kept in an annotation, whose size is limited.
const MOST_WAVES: usize = 100;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RolloutStrategy {
    /// Groups of Components, in the order in which they move. The first that matches counts, and all other Components
    /// form a last wave.
    pub waves: Vec<Wave>,
    /// How many Components change at once: a number, or a percentage of the wave, rounded down but at least 1
    /// (default 1).
    pub max_in_flight: Option<IntOrString>,
    /// How long a wave must stay Ready before the next starts (default `0s`).
    pub soak: Option<String>,
    /// How long one Component may take to become Ready (default `10m`). Hooks, pauses and time without a leader do not
    /// count.
    pub timeout: Option<String>,
    /// How many Components may fail before the rollout halts (default 0).
    pub max_failures: Option<i32>,
    /// `Halt` (default) moves no more Components. `Rollback` also returns those that were moved.
    pub on_failure: OnFailure,
    /// The earliest revision that a Component may pin, or be rolled back to.
    pub min_revision: Option<i64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Wave {
    /// Its name in the status.
    pub name: String,
    /// The labels of its Components' namespaces. Unset: any namespace.
    pub namespace_selector: Option<Selector>,
    /// The labels of its Components. Unset: any Component.
    pub selector: Option<Selector>,
    /// Whether it waits for `stackgate rollout resume` before it starts (default false).
    #[serde(default)]
    pub approve: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OnFailure {
    #[default]
    Halt,
    Rollback,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RolloutStatus {
    /// The wave that the rollout has reached. Absent once it has finished.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wave: Option<String>,
    /// How many Components are on the newest revision.
    pub updated: i32,
    /// How many Components take part: all but those that are pinned.
    pub total: i32,
    /// How many Components have failed.
    pub failed: i32,
    /// Each wave, until the rollout has finished.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub waves: Vec<WaveStatus>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct WaveStatus {
    /// The wave's name.
    pub name: String,
    /// How many of its Components are on the newest revision.
    pub updated: i32,
    /// How many of those are Ready on it.
    pub ready: i32,
    /// How many Components it has.
    pub total: i32,
}

/// `maxInFlight`, parsed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum InFlight {
    Count(usize),
    Percent(usize),
}

impl InFlight {
    pub fn of(self, wave_size: usize) -> usize {
        match self {
            Self::Count(count) => count,
            Self::Percent(percent) => (wave_size * percent / 100).max(1),
        }
    }
}

impl Wave {
    pub(crate) fn takes(&self, component: Option<&Strings>, namespace: Option<&Strings>) -> bool {
        let matches = |selector: Option<&Selector>, labels: Option<&Strings>| {
            selector.is_none_or(|selector| selector.matches(|key| labels?.get(key).map(String::as_str)))
        };
        matches(self.selector.as_ref(), component) && matches(self.namespace_selector.as_ref(), namespace)
    }

    fn takes_all(&self) -> bool {
        self.selector.iter().chain(&self.namespace_selector).all(Selector::is_empty)
    }
}

impl RolloutStrategy {
    pub(crate) fn in_flight(&self) -> Result<InFlight, String> {
        let text = match &self.max_in_flight {
            None => return Ok(InFlight::Count(1)),
            Some(IntOrString::Int(count)) => count.to_string(),
            Some(IntOrString::String(text)) => text.clone(),
        };
        let parsed = match text.strip_suffix('%') {
            Some(percent) => percent.parse().map(InFlight::Percent),
            None => text.parse().map(InFlight::Count),
        };
        match parsed {
            Ok(limit @ (InFlight::Count(1..) | InFlight::Percent(1..=100))) => Ok(limit),
            _ => Err(format!(
                "is {}; use at least 1, or a percentage from 1% to 100%. To stop a rollout, use `stackgate rollout pause`",
                quoted(&text)
            )),
        }
    }

    pub(crate) fn soak_time(&self) -> Result<Duration, String> {
        duration(self.soak.as_deref().unwrap_or("0s"))
    }

    pub(crate) fn time_limit(&self) -> Result<Duration, String> {
        let limit = duration(self.timeout.as_deref().unwrap_or("10m"))?;
        if limit.is_zero() {
            return Err("is zero, so every Component would fail; use a duration such as 10m".to_owned());
        }
        Ok(limit)
    }

    pub(crate) fn check(&self) -> Problems {
        let mut problems = Problems::default();
        problems.check("spec.rollout.maxInFlight", self.in_flight());
        problems.check("spec.rollout.soak", self.soak_time());
        problems.check("spec.rollout.timeout", self.time_limit());
        if let Some(count @ ..0) = self.max_failures {
            problems.invalid("spec.rollout.maxFailures", format!("is {count}; use 0 or more"));
        }
        if let Some(number @ ..1) = self.min_revision {
            problems.invalid("spec.rollout.minRevision", format!("is {number}; revisions start at 1"));
        }
        if self.waves.len() > MOST_WAVES {
            problems.invalid("spec.rollout.waves", format!("has {} waves; use at most {MOST_WAVES}", self.waves.len()));
            return problems;
        }
        for (index, wave) in self.waves.iter().enumerate() {
            let at = Path::new("spec.rollout.waves").index(index);
            let earlier = &self.waves[..index];
            problems.check(at.field("name"), syntax::dns_label(&wave.name));
            if earlier.iter().any(|other| other.name == wave.name) {
                problems.invalid(at.field("name"), "is the name of an earlier wave; choose another");
            }
            if let Some(selector) = &wave.selector {
                selector.check(&at.field("selector"), &mut problems);
            }
            if let Some(selector) = &wave.namespace_selector {
                selector.check(&at.field("namespaceSelector"), &mut problems);
            }
            if let Some(other) = earlier.iter().find(|other| other.takes_all()) {
                let name = quoted(&other.name);
                problems.notice(at, format!("is always empty, since wave {name} takes all; give that one a selector"));
            }
        }
        problems
    }
}

fn duration(text: &str) -> Result<Duration, String> {
    let duration = text.parse::<SignedDuration>().ok().and_then(|duration| duration.try_into().ok());
    duration.ok_or_else(|| format!("{} is not a duration; use one such as 30s, 10m or 1h30m", quoted(text)))
}
