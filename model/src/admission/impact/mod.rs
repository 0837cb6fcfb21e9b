//! What an edit would do to the live Components that depend on the edited object.

mod report;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::{dry_runs::DryRuns, preflight, relaxed, service_account};
use crate::{
    CachedObject, Cause, Id, Kind, Observed, Plan, Problem, Problems, ResolvedComponent,
    api::Stored,
    decide::{
        rollout::{Preview, as_rolled_out},
        scale::{DesiredReplicas, Scale},
    },
    labels,
    observed::{Overlay, Query},
    plan::{claimants, plan_after},
};

/// An edit of one object, with the object as it is before and after.
#[derive(Clone, Debug)]
pub struct Edit {
    pub id: Id,
    before: BTreeMap<Id, Option<CachedObject>>,
    after: BTreeMap<Id, Option<CachedObject>>,
    relaxed: bool,
}

#[derive(Debug, Default)]
pub struct Impact {
    /// The Components that are valid now, and invalid after the edit.
    pub broken: BTreeMap<Id, Vec<Problem>>,
    /// The Components that are invalid after the edit, but were not running before it either.
    pub unfit: BTreeMap<Id, Vec<Problem>>,
    /// For each Component that breaks because another would get the same new child, that other Component.
    pub rivals: BTreeMap<Id, Id>,
    pub restarting: BTreeSet<Id>,
    /// The Components whose Job, or one of whose hooks, will run.
    pub running_jobs: BTreeSet<Id>,
    /// The Components that will run fewer pods, with the number of pods before and after.
    pub shrinking: BTreeMap<Id, [i32; 2]>,
    /// The Components that are valid now, and will have to wait after the edit, for example for a missing dependency.
    pub waiting: BTreeMap<Id, Vec<Problem>>,
    /// For each Component, what the edit may unintentionally do to its volumes and keys.
    pub at_risk: BTreeMap<Id, Vec<Problem>>,
    /// The workloads whose ServiceAccount changes while their pods do not restart.
    keeping_identity: BTreeSet<Id>,
    /// The Components whose children change, and so need a dry run.
    changed: DryRuns,
    /// The waves of the rollout that the edit starts.
    rollout: Preview,
}

impl Edit {
    pub fn new(id: Id, old: Option<CachedObject>, new: CachedObject) -> Self {
        let relaxed = match &new {
            CachedObject::Template(compiled) => relaxed(&compiled.template),
            CachedObject::Component(component) => relaxed(&**component),
            CachedObject::Stack(stack) => relaxed(&**stack),
            CachedObject::VersionSet(set) => relaxed(&**set),
            _ => false,
        };
        let new = as_rolled_out(old.as_ref(), new);
        Self { before: [(id.clone(), old)].into(), after: [(id.clone(), Some(new))].into(), id, relaxed }
    }

    pub fn before<'a>(&'a self, base: &'a dyn Observed) -> Overlay<'a> {
        Overlay { base, changes: &self.before }
    }

    pub fn after<'a>(&'a self, base: &'a dyn Observed) -> Overlay<'a> {
        Overlay { base, changes: &self.after }
    }

    /// The Components whose plan might change.
    pub fn affected(&self, observed: &dyn Observed) -> Vec<Id> {
        let referring = |id: &Id| observed.find(&Query::Referring(id.clone()));
        let members = |stack: &Id| observed.find(&Query::In(Kind::Component, stack.name.clone()));
        let mut affected: BTreeSet<Id> = match self.id.kind {
            Kind::Template => {
                referring(&self.id).into_iter().flat_map(|user| referring(&user).into_iter().chain([user])).collect()
            }
            Kind::Component => referring(&self.id).into_iter().collect(),
            Kind::Stack => members(&self.id).into_iter().collect(),
            Kind::VersionSet => referring(&self.id).iter().flat_map(members).collect(),
            _ => BTreeSet::new(),
        };
        affected.extend(borrowers_of_keys(&self.key_owners(observed), observed));
        affected.remove(&self.id);
        affected.into_iter().collect()
    }

    /// The Components whose generated keys the edit may drop, or no longer retain.
    fn key_owners(&self, observed: &dyn Observed) -> Vec<Id> {
        let old = self.before.get(&self.id).and_then(Option::as_ref);
        let new = self.after.get(&self.id).and_then(Option::as_ref);
        match (old, new) {
            (Some(CachedObject::Template(old)), _) if !old.template.spec.keys.is_empty() => {
                observed.find(&Query::Referring(self.id.clone()))
            }
            (Some(CachedObject::Component(old)), Some(CachedObject::Component(new)))
                if old.spec.template != new.spec.template || old.spec.keys.keys().ne(new.spec.keys.keys()) =>
            {
                vec![self.id.clone()]
            }
            _ => Vec::new(),
        }
    }

    /// Plans each of these Components with and without the edit.
    pub fn assess<'a>(&self, components: impl IntoIterator<Item = &'a Id>, observed: &dyn Observed) -> Impact {
        let mut impact = Impact::default();
        let mut new_children = BTreeMap::new();
        let edited = self.after(observed);
        for id in components {
            let Some(component) = observed.component(id) else { continue };
            if component.terminating() {
                continue;
            }
            let resolved = ResolvedComponent::new(&component, &edited);
            let before = crate::plan(&component, &self.before(observed));
            let after = plan_after(before.as_ref().ok(), &resolved);

            if let Some(Some(object)) = self.after.get(&self.id) {
                impact.rollout.add(object, &resolved, before.as_ref().ok().zip(after.as_ref().ok()));
            }
            let mut risks = new_problems(&before, &after);
            risks.retain(|problem| problem.cause == Cause::Risk);
            note(&mut impact.at_risk, id, risks);
            if let Some(sizes) = self.shrinkage(id, &before, &after, observed) {
                impact.shrinking.insert(id.clone(), sizes);
            }
            match &after {
                Err(after) => impact.note_faults(id, &before, after),
                Ok(after) => impact.note_change(&resolved, before.as_ref().ok(), after),
            }
            // Each plan sees only the children that exist, so two could want the same new one.
            if let (Ok(_), Ok(after)) = (&before, &after) {
                for child in after.children.iter().filter(|child| observed.get(&child.id).is_none()) {
                    if let Some(rival) = new_children.insert(child.id.clone(), id) {
                        impact.note_rival(id, rival, &child.id);
                    }
                }
            }
        }
        impact
    }

    /// Returns a Component's replicas before and after the edit, if the edit lowers them. An edit of a Stack is not
    /// reported, since scaling down is the purpose of disabling one.
    fn shrinkage(
        &self,
        id: &Id,
        before: &Result<Plan, Problems>,
        after: &Result<Plan, Problems>,
        observed: &dyn Observed,
    ) -> Option<[i32; 2]> {
        if self.id.kind == Kind::Stack {
            return None;
        }
        let after = after.as_ref().ok()?;
        let present = observed.workload(id).filter(|live| live.id.kind.has_replicas())?.workload().map(Scale::of);
        let component = observed.component(id)?;
        let size = |world: Overlay<'_>, plan| {
            Scale::wanted(DesiredReplicas::of(&ResolvedComponent::new(&component, &world), plan), present)
        };
        let now = size(self.before(observed), before.as_ref().ok()).replicas;
        let then = size(self.after(observed), Some(after)).replicas;
        (then < now).then_some([now, then])
    }

    /// Whether the edited object has `stackgate.dev/admission: warn`.
    pub fn is_relaxed(&self) -> bool {
        self.relaxed
    }

    /// Whether the edit is denied if it breaks a Component with these problems.
    pub fn is_refused_for(&self, why: &[Problem]) -> bool {
        !self.relaxed || cannot_be_relaxed(why)
    }
}

pub(crate) fn cannot_be_relaxed<'a>(why: impl IntoIterator<Item = &'a Problem>) -> bool {
    why.into_iter().any(|problem| matches!(problem.cause, Cause::Immutable | Cause::Storage | Cause::Conflict))
}

/// Returns the Components that may have a `secretRef` to a key of one of `owners`.
fn borrowers_of_keys(owners: &[Id], observed: &dyn Observed) -> Vec<Id> {
    let owners: BTreeSet<&Id> = owners.iter().collect();
    let namespaces: BTreeSet<&str> = owners.iter().map(|owner| &*owner.namespace).collect();
    let mut bringers = Vec::new();
    for namespace in namespaces {
        for component in observed.components(&Query::In(Kind::Component, namespace.into())) {
            let secrets = component.spec.keys.values().map(|key| Kind::Secret.id(namespace, &key.secret_ref.name));
            if secrets.flat_map(|secret| claimants(&secret, observed)).any(|owner| owners.contains(&owner)) {
                bringers.push(Kind::Component.id_of(&*component));
            }
        }
    }
    bringers
}

/// Returns the storage and immutability problems that `after` has and `before` does not.
fn lasting_faults(before: &Problems, after: &Problems) -> Vec<Problem> {
    let is_new = |fault: &&Problem| before.iter().all(|old| old.path != fault.path || old.cause != fault.cause);
    let lasting = after.iter().filter(|fault| matches!(fault.cause, Cause::Immutable | Cause::Storage));
    lasting.filter(is_new).cloned().collect()
}

fn note(components: &mut BTreeMap<Id, Vec<Problem>>, id: &Id, problems: Vec<Problem>) {
    if !problems.is_empty() {
        components.insert(id.clone(), problems);
    }
}

/// Whether the Component has pods, or is about to, and the controller may change them.
pub(super) fn runs_pods(resolved: &ResolvedComponent<'_>) -> bool {
    let existing = resolved.workload().filter(|live| live.id.kind.has_replicas());
    let is_scaled_up = existing.is_none_or(|live| live.workload().is_some_and(|workload| workload.wanted > 0));
    is_scaled_up && !resolved.skipped() && !resolved.disabled() && resolved.component.spec.replicas != Some(0)
}

/// Whether applying `after` replaces the pods. Without an earlier plan, `after` is compared with the live workload.
pub(super) fn restarts(resolved: &ResolvedComponent<'_>, before: Option<&Plan>, after: &Plan) -> bool {
    match before {
        Some(before) => after.restarts(before),
        None => outdates(&resolved.id, after, resolved.observed),
    }
}

/// Whether `plan` changes the pod template of the live workload, for a Component that had no plan until now.
fn outdates(id: &Id, plan: &Plan, observed: &dyn Observed) -> bool {
    let Some((live, pod)) = observed.workload(id).zip(plan.pod_template()) else {
        return false;
    };
    let mut wanted = json!({"spec": {"template": pod}});
    if plan.secret_config {
        // The hash of secret config needs the controller's hash key, so it is left out of the comparison.
        wanted["spec"]["template"]["metadata"]["annotations"][labels::CONFIG_HASH].take();
    }
    !live.fields.holds(&wanted)
}

/// Returns the problems of a failed plan, or the notices of a successful one.
pub(super) fn problems_of(outcome: &Result<Plan, Problems>) -> &Problems {
    outcome.as_ref().map_or_else(|problems| problems, |plan| &plan.notices)
}

/// The problems that only `after` has.
fn new_problems(before: &Result<Plan, Problems>, after: &Result<Plan, Problems>) -> Vec<Problem> {
    problems_of(after).iter().filter(|problem| !problems_of(before).contains(problem)).cloned().collect()
}

impl Impact {
    /// Returns the Components that need a dry run, in groups that can share one, the most informative first.
    pub fn take_dry_runs(&mut self) -> Vec<Vec<Id>> {
        std::mem::take(&mut self.changed).into_groups()
    }

    /// Records a Component that has no plan after the edit as broken, unfit or waiting, depending on its state before.
    fn note_faults(&mut self, id: &Id, before: &Result<Plan, Problems>, after: &Problems) {
        let refusals: Vec<Problem> = after.refusals().cloned().collect();
        match before {
            // A Component that is already invalid blocks the edit only if it would get a storage or
            // immutability problem.
            Err(before) if before.refuses() => note(&mut self.broken, id, lasting_faults(before, after)),
            Err(before) if before.iter().any(|problem| problem.cause == Cause::StackNotFound) => {
                note(&mut self.broken, id, lasting_faults(before, after));
                note(&mut self.unfit, id, refusals);
            }
            Err(before) if before.iter().any(|problem| problem.cause == Cause::TemplateNotFound) => {
                note(&mut self.unfit, id, refusals);
            }
            Err(_) => note(&mut self.broken, id, refusals),
            Ok(_) => {
                // A Component that works without a Stack is not waiting for one, so an edit that makes
                // it need one breaks it.
                let breaks = |problem: &&Problem| problem.cause.refuses() || problem.cause == Cause::StackNotFound;
                let faults: Vec<Problem> = after.iter().filter(breaks).cloned().collect();
                if faults.is_empty() {
                    note(&mut self.waiting, id, after.obstacles().cloned().collect());
                }
                note(&mut self.broken, id, faults);
            }
        }
    }

    fn note_change(&mut self, resolved: &ResolvedComponent<'_>, before: Option<&Plan>, after: &Plan) {
        if runs_pods(resolved)
            && let Some(workload) = after.workload()
        {
            if before.is_some_and(|before| after.runs_a_job_after(before)) {
                self.running_jobs.insert(resolved.id.clone());
            }
            if !workload.id.kind.runs_to_completion() && restarts(resolved, before, after) {
                self.restarting.insert(resolved.id.clone());
            } else if service_account::changes(resolved, before, after) {
                self.keeping_identity.insert(workload.id.clone());
            }
        }
        if preflight::is_needed(after, before) {
            self.changed.add(resolved, after);
        }
    }

    fn note_rival(&mut self, id: &Id, rival: &Id, child: &Id) {
        let message = format!("it would need {child}, and so would {:?}; put .Name in its name", rival.name);
        self.broken.insert(id.clone(), vec![Problem::new(Cause::Conflict, "metadata.name", message)]);
        self.rivals.insert(id.clone(), rival.clone());
    }
}
