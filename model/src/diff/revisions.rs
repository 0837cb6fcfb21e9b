//! Revisions: a diff looks past every rollout to its end, where only a pin keeps a Component from the newest.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::children::Transition;
use crate::{CachedObject, Kind, ResolvedComponent, observed::Revisioned, resolved::revision::pin};

/// Returns a Template or VersionSet as it will be once its rollout has reached every Component. A halted rollout is
/// left as it is.
pub(super) fn rolled_out(mut cached: CachedObject) -> CachedObject {
    if cached.revisioned().is_some_and(|owner| owner.is_staged() && !has_halted(owner)) {
        match &mut cached {
            CachedObject::Template(compiled) => Arc::make_mut(compiled).template.spec.history.is_rolled_out = true,
            CachedObject::VersionSet(set) => Arc::make_mut(set).spec.history.is_rolled_out = true,
            _ => {}
        }
    }
    cached
}

fn has_halted(owner: Revisioned<'_>) -> bool {
    let Some(state) = owner.state() else { return false };
    state.hash == owner.history.hash && state.rollout.as_ref().is_some_and(|rollout| rollout.halted.is_some())
}

/// Files hold no history. So the base's Template stands in for a pinned revision that is not known to be the new one.
pub(super) fn keep_pin<'a>(next: ResolvedComponent<'a>, earlier: &ResolvedComponent<'_>) -> ResolvedComponent<'a> {
    let (Some(pinned), Some(old), Some(new)) = (pin(next.component, Kind::Template), &earlier.template, &next.template)
    else {
        return next;
    };
    let names = |hash: &String| matches!(pinned, IntOrString::String(text) if text == hash);
    let stays = pin(earlier.component, Kind::Template) == Some(pinned) || names(&old.template.spec.history.hash);
    if stays && old.name() == new.name() && !names(&new.template.spec.history.hash) {
        return next.with_template(old.clone());
    }
    next
}

/// The Template and the VersionSet that a Component is planned with.
fn inputs<'a>(resolved: &'a ResolvedComponent<'_>) -> impl Iterator<Item = Revisioned<'a>> {
    let template = resolved.template.as_ref().map(|compiled| Revisioned::from(&compiled.template));
    template.into_iter().chain(resolved.version_set.as_deref().map(Revisioned::from))
}

impl Transition<'_> {
    /// Says in which wave the Component gets its new revision, if that is rolled out in stages.
    pub fn wave(&self) -> Option<String> {
        let next = &self.next.resolved;
        let earlier = &self.earlier?.resolved;
        let is_new = |owner: &Revisioned<'_>| {
            inputs(earlier).any(|old| old.id() == owner.id() && old.history.hash != owner.history.hash)
        };
        let mut moving = inputs(next).filter(is_new);
        let owner = moving.find(|owner| owner.is_staged() && pin(next.component, owner.kind).is_none())?;
        let waves = owner.wave_names();
        let wave = &waves[owner.wave_of(next.component, &waves, next.observed)];
        let paused = if owner.is_paused() { ", which is paused" } else { "" };
        Some(format!("changes with the wave {wave:?} of the rollout of {}{paused}", owner.id()))
    }
}
