//! A Component that waits for its turn, but whose own edit fits only the newest revision.

use std::sync::Arc;

use crate::{
    Cause, CompiledTemplate, Kind, Observed, Problem, ResolvedComponent, api::Component, observed::Revisioned,
    plan::plan_after, resolved::revision::pin,
};

/// Resolves a Component to the revisions that it runs. If it is invalid on those and valid on the newest, it gets the
/// newest at once, unless that rollout is paused or has failed.
pub fn resolve<'a>(component: &'a Component, observed: &'a dyn Observed) -> ResolvedComponent<'a> {
    let resolved = ResolvedComponent::new(component, observed);
    match on_the_newest_if_needed(&resolved) {
        Some((newest, None)) => newest,
        _ => resolved,
    }
}

/// Returns what admission says to an edit of a Component that still waits on an earlier revision. An edit that fits
/// only the newest revision gets a notice that the Component leaves its wave, or is refused if that rollout is paused
/// or has failed. An edit that will not fit the newest revision is reported too.
pub(crate) fn held_back(resolved: &ResolvedComponent<'_>) -> Option<Problem> {
    let is_staged = |compiled: Arc<CompiledTemplate>| Revisioned::from(&compiled.template).is_staged();
    if !resolved.observed.template(&resolved.component.spec.template).is_some_and(is_staged) {
        return None;
    }
    // `resolved` may already be on the newest revision because of this edit, so the Component is resolved again.
    let running = ResolvedComponent::new(resolved.component, resolved.observed);
    match on_the_newest_if_needed(&running) {
        Some((_, Some(obstacle))) => Some(Problem::new(Cause::Invalid, "spec.template", obstacle)),
        Some((_, None)) => {
            let message = "this fits only the newest revision, so it moves there now and does not wait for its wave";
            Some(Problem::new(Cause::Notice, "spec.template", message))
        }
        None => unfit_for_the_newest(&running),
    }
}

fn unfit_for_the_newest(resolved: &ResolvedComponent<'_>) -> Option<Problem> {
    let (stored, newest) = awaited_revision(resolved)?;
    let on_newest = ResolvedComponent::new(resolved.component, resolved.observed);
    let problems = plan_after(None, &on_newest.on_revision((&stored.template).into(), newest)).err()?;
    let fault = problems.refusals().next()?;
    plan_after(None, resolved).ok()?;
    let message = format!("will not fit revision {newest} of its Template, once that reaches it: {}", fault.message);
    Some(Problem::new(Cause::Notice, &fault.path, message))
}

/// The stored Template and its newest number, if the Component runs an earlier revision and is not pinned to it.
fn awaited_revision(resolved: &ResolvedComponent<'_>) -> Option<(Arc<CompiledTemplate>, i64)> {
    let running = resolved.template_revision.as_ref()?;
    if running.is_newest() || pin(resolved.component, Kind::Template).is_some() {
        return None;
    }
    Some((resolved.observed.template(&resolved.component.spec.template)?, running.newest))
}

/// Resolves the Component to the newest revision, if it is valid only on that. Also returns what keeps it from taking
/// that revision, if anything does.
fn on_the_newest_if_needed<'a>(resolved: &ResolvedComponent<'a>) -> Option<(ResolvedComponent<'a>, Option<String>)> {
    let component = resolved.component;
    let (stored, number) = awaited_revision(resolved)?;
    if !plan_after(None, resolved).err()?.refuses() {
        return None;
    }
    let template = Revisioned::from(&stored.template);
    let newest = ResolvedComponent::new(component, resolved.observed).on_revision(template, number);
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
        "this fits only revision {number} of {}, whose rollout {state}; wait for that to go on, or pin it with \
         spec.templateRevision",
        template.id()
    );
    Some((newest, Some(obstacle)))
}
