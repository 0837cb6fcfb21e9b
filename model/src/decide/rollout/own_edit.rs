//! A Component that waits for its turn, but whose own edit fits only the newest revision.

use crate::{
    Cause, Kind, Observed, Problem, ResolvedComponent, api::Component, observed::Revisioned, plan::plan_after,
    resolved::revision::pin,
};

/// The Component on the revisions that it runs. If it does not fit those and would fit the newest, it gets that at
/// once, unless that revision is paused or has failed.
pub fn resolve<'a>(component: &'a Component, observed: &'a dyn Observed) -> ResolvedComponent<'a> {
    let resolved = ResolvedComponent::new(component, observed);
    match on_the_newest_if_needed(&resolved) {
        Some((newest, None)) => newest,
        _ => resolved,
    }
}

/// Says why an edit that would fit the newest revision is refused all the same.
pub(crate) fn held_back(resolved: &ResolvedComponent<'_>) -> Option<Problem> {
    let (_, obstacle) = on_the_newest_if_needed(resolved)?;
    Some(Problem::new(Cause::Invalid, "spec.template", obstacle?))
}

/// Also returns what keeps the Component from taking that revision, if anything does.
fn on_the_newest_if_needed<'a>(resolved: &ResolvedComponent<'a>) -> Option<(ResolvedComponent<'a>, Option<String>)> {
    let component = resolved.component;
    let running = resolved.template_revision.as_ref()?;
    if running.is_newest() || pin(component, Kind::Template).is_some() || !plan_after(None, resolved).err()?.refuses() {
        return None;
    }
    let stored = resolved.observed.template(&component.spec.template)?;
    let template = Revisioned::from(&stored.template);
    let newest = ResolvedComponent::new(component, resolved.observed).on_revision(template, running.newest);
    if plan_after(None, &newest).is_err_and(|problems| problems.refuses()) {
        return None;
    }
    let rollout = if template.is_recorded() { template.rollout() } else { None };
    let state = if rollout.is_some_and(|rollout| rollout.halted.is_some()) {
        "has failed"
    } else if template.is_paused() || rollout.is_some_and(|rollout| rollout.restored) {
        "is paused"
    } else {
        return Some((newest, None));
    };
    let obstacle = format!(
        "this fits only revision {} of {}, whose rollout {state}; wait for that to go on, or pin it with \
         spec.templateRevision",
        running.newest,
        template.id()
    );
    Some((newest, Some(obstacle)))
}
