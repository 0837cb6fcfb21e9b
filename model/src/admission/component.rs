//! Admission of a Component: plans it, and decides which of the problems refuse the request and which only warn.

use std::sync::Arc;

use super::{Access, Judgement, Plans, RELAX, impact, plans::Version, relaxed, service_account};
use crate::{
    Cause, Kind, Observed, Path, Problem, Problems, ResolvedComponent,
    api::{Component, Stored},
    checks::Policy,
    decide::rollout,
    plan::{self, plan_after},
    wording::nearest,
};

/// To suggest a correction, an unknown name is compared with at most this many of its alphabetical neighbours.
const MOST_COMPARED: usize = 128;

pub(super) fn judge(new: &Arc<Component>, old: Option<&Arc<Component>>, observed: &dyn Observed) -> Judgement {
    let resolved = rollout::resolve(new, observed);
    let before = old.and_then(|old| Version::of(old, observed));
    let previous = before.as_ref().map(Version::plan);
    let after = plan_after(previous, &resolved);

    let mut problems = Problems::default();
    for problem in impact::problems_of(&after) {
        if problem.code.is_some() && Policy::of_component(&resolved).silences(problem) {
            continue;
        }
        // A risk that the previous plan already had is not reported again at every edit.
        if problem.cause == Cause::Risk && previous.is_some_and(|plan| plan.notices.contains(problem)) {
            continue;
        }
        problems.push(relax(new, suggest_dependency(&resolved, problem.clone())));
    }
    problems.extend(rollout::held_back(&resolved).map(|problem| relax(new, problem)));
    if old.is_none() && resolved.stack.as_ref().is_some_and(|stack| stack.terminating()) {
        let message = format!("Stack {:?} is being deleted; wait until it is gone", new.namespace());
        problems.add(Cause::Forbidden, "metadata.namespace", message);
    }
    if resolved.template.as_ref().is_some_and(|compiled| compiled.template.terminating()) {
        let message = format!("Template {:?} is being deleted, and waits for this Component to go", new.spec.template);
        problems.notice("spec.template", message);
    }

    let mut plans = None;
    let mut needs_unwatched_name = false;
    if let Ok(plan) = after {
        needs_unwatched_name = plan.resources.iter().any(|resource| observed.get(&resource.id).is_none());
        if impact::runs_pods(&resolved)
            && service_account::changes(&resolved, previous, &plan)
            && !impact::restarts(&resolved, previous, &plan)
        {
            problems.notice(Path::default(), service_account::warning(plan.workload().map(|workload| &workload.id)));
        }
        plans = Some(Plans::new(before, Version::new(new, &resolved, plan)));
    }
    Judgement { problems, access: access(new), preflight: None, plans, needs_unwatched_name }
}

/// Turns a refusal into a warning, if the Component has `stackgate.dev/admission: warn` and a change to its Template,
/// its Stack or another Component could fix the problem. Planning ignores the annotation, so the controller still
/// leaves the Component alone until it is valid.
pub fn relax(component: &Component, problem: Problem) -> Problem {
    if !relaxed(component) {
        if problem.cause != Cause::Unmatched {
            return problem;
        }
        let message = format!("{} (If its Template or Stack changes in the same commit, {RELAX}.)", problem.message);
        return Problem { message, ..problem };
    }
    let is_curable = matches!(problem.cause, Cause::Invalid | Cause::Unmatched | Cause::Forbidden)
        && !plan::check_alone(component).contains(&problem);
    if is_curable { Problem { cause: Cause::Waiting, ..problem } } else { problem }
}

/// Adds "did you mean" to the problem of a dependency that does not exist. Only admission does this, because listing
/// the namespace's Components would be too costly for each reconcile.
fn suggest_dependency(resolved: &ResolvedComponent<'_>, problem: Problem) -> Problem {
    let dependencies = resolved.dependencies();
    let absent =
        dependencies.iter().find(|(at, name)| *at == problem.path && problem.message == plan::absent(resolved, name));
    let Some((_, name)) = absent else { return problem };
    let known = resolved.observed.neighbours(&Kind::Component.id(&resolved.id.namespace, name), MOST_COMPARED / 2);
    let others = known.iter().filter(|id| **id != resolved.id);
    match nearest(name, others.map(|id| &*id.name)) {
        Some(likely) => {
            Problem { message: format!("Component {name:?} does not exist yet; did you mean {likely:?}?"), ..problem }
        }
        None => problem,
    }
}

fn access(component: &Component) -> Vec<Access> {
    let access = component.spec.keys.iter().map(|(name, choice)| Access {
        verbs: &["get"],
        target: Kind::Secret.id(component.namespace(), &choice.secret_ref.name),
        path: Path::new("spec.keys").field(name).field("secretRef"),
        because: "its pods would read it for you; name a Secret that you may read".to_owned(),
    });
    access.collect()
}
