//! The preview that admission gives of the rollout that an edit would start.

use std::sync::Arc;

use super::fleet::{has_same_children, is_idle};
use crate::{
    CachedObject, Kind, Path, Plan, Problems, ResolvedComponent,
    api::{Health, Phase, Step, Stored, Turn},
    observed::Revisioned,
    resolved::revision::pin,
    wording::count,
};

/// The edited object as it will be once its rollout has finished, so that every Component is judged against the edit.
/// An edit of `rollout` alone starts none, and is returned as it is.
pub(crate) fn as_rolled_out(old: Option<&CachedObject>, mut new: CachedObject) -> CachedObject {
    if starts_a_rollout(old, &new) {
        match &mut new {
            CachedObject::Template(compiled) => Arc::make_mut(compiled).template.spec.history.is_rolled_out = true,
            CachedObject::VersionSet(set) => Arc::make_mut(set).spec.history.is_rolled_out = true,
            _ => {}
        }
    }
    new
}

fn starts_a_rollout(old: Option<&CachedObject>, new: &CachedObject) -> bool {
    let Some((old, new)) = old.and_then(CachedObject::revisioned).zip(new.revisioned()) else { return false };
    new.is_staged() && old.history.hash != new.history.hash
}

/// The sizes of the waves, counted while an edit's impact is assessed.
#[derive(Debug, Default)]
pub(crate) struct Preview {
    names: Vec<String>,
    waves: Vec<WaveSize>,
    is_paused: bool,
}

#[derive(Clone, Copy, Debug, Default)]
struct WaveSize {
    members: usize,
    changing: usize,
    /// How many of the changing Components are Ready with pods now, or were left failed by the last rollout.
    proving: usize,
}

impl Preview {
    /// Counts a Component that an edit affects. `edited` comes from [`as_rolled_out`].
    pub fn add(&mut self, edited: &CachedObject, resolved: &ResolvedComponent<'_>, plans: Option<(&Plan, &Plan)>) {
        let Some(owner) = edited.revisioned() else { return };
        let component = resolved.component;
        let uses_it = owner.kind == Kind::VersionSet || component.spec.template == owner.name;
        if !owner.history.is_rolled_out || !uses_it || pin(component, owner.kind).is_some() {
            return;
        }
        if self.names.is_empty() {
            self.names = owner.wave_names();
            self.waves = vec![WaveSize::default(); self.names.len()];
            self.is_paused = owner.is_paused();
        }
        let wave = &mut self.waves[owner.wave_of(component, &self.names, resolved.observed)];
        wave.members += 1;
        if plans.is_some_and(|(before, after)| has_same_children(before, after)) {
            return;
        }
        wave.changing += 1;
        let is_ready = Health::of(component.conditions()).is_some_and(|health| health.phase == Phase::Ready);
        if (is_ready && !is_idle(component)) || is_on_trial(owner, resolved) {
            wave.proving += 1;
        }
    }

    pub fn warn(&self, problems: &mut Problems) {
        let [first, later @ ..] = &self.waves[..] else { return };
        if self.waves.iter().all(|wave| wave.changing == 0) {
            return;
        }
        let mut sizes: Vec<String> =
            self.names.iter().zip(&self.waves).map(|(name, wave)| format!("{name} ({})", wave.members)).collect();
        if later.last().is_some_and(|rest| rest.members == 0) {
            sizes.pop();
        }
        let paused = if self.is_paused { ", once it is resumed" } else { "" };
        let waves = count(sizes.len(), "wave");
        problems.notice(Path::default(), format!("this rolls out in {waves}{paused}: {}", sizes.join(", ")));

        if first.proving == 0 && later.iter().any(|wave| wave.changing > 0) {
            let why = match first {
                WaveSize { members: 0, .. } => "it matches no Component",
                WaveSize { changing: 0, .. } => "this edit changes none of its Components",
                _ => "none of its Components is Ready and runs pods",
            };
            let message = format!(
                "the first wave, {:?}, can prove nothing: {why}; a mistake would first show in a later wave",
                self.names[0]
            );
            problems.notice(Path::new("spec.rollout.waves").index(0), message);
        }
    }
}

/// Whether the unfinished rollout has moved the Component. It then counts in the next even if it is not Ready.
fn is_on_trial(owner: Revisioned<'_>, resolved: &ResolvedComponent<'_>) -> bool {
    let Some((turn, rollout)) = Turn::read(resolved.component, owner.kind, owner.name).zip(owner.rollout()) else {
        return false;
    };
    turn.to > rollout.stable && (turn.first || matches!(turn.step, Step::Trying | Step::Failed))
}
