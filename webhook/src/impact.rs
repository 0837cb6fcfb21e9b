//! Running an impact check within a review's time: plan on the cache, confirm what breaks, check and preflight what
//! changes.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, future::join, stream};
use k8s_openapi::api::authentication::v1::UserInfo;
use stackgate_model::{
    Cause, Id, Observed, Path, Problem, Problems,
    admission::{Edit, Impact, Plans, Worlds},
    checks::Code,
    wording::{NAMED, count},
};
use tokio::time::Instant;

use crate::{Admission, preflight::Outcome};

/// Up to this many Components are planned at once, without waiting for the `planning` semaphore.
const FEW: usize = 8;

impl Admission {
    pub(crate) async fn impact(&self, edit: Edit, user: &UserInfo, deadline: Instant) -> Problems {
        let releases = self.release_impact(&edit, deadline).await;
        let affected = edit.affected(&*self.cache);
        let total = affected.len();
        if total == 0 {
            return releases;
        }
        let (mut impact, planned) = self.assess(&edit, affected, deadline).await;
        let mut notes: Vec<Problem> = self.confirm(&edit, &mut impact, deadline).await.into_iter().collect();
        if planned < total {
            let cause = if edit.is_relaxed() { Cause::Notice } else { Cause::Invalid };
            let message = format!(
                "only {planned} of {} could be planned in time; retry, or annotate with stackgate.dev/admission: warn",
                count(total, "affected Component")
            );
            notes.push(Problem::new(cause, "spec", message));
        } else if !edit.report(&impact).refuses() {
            notes.extend(self.try_changes(&edit, &mut impact, user, deadline).await);
        }
        edit.report(&impact).into_iter().chain(notes).chain(releases).collect()
    }

    /// Plans the affected Components under the edit. Returns the impact, and how many were planned before the deadline.
    async fn assess(&self, edit: &Edit, affected: Vec<Id>, deadline: Instant) -> (Impact, usize) {
        if affected.len() <= FEW {
            return (edit.assess(&affected, &*self.cache), affected.len());
        }
        let Ok(Ok(turn)) = tokio::time::timeout_at(deadline, self.planning.clone().acquire_owned()).await else {
            return Default::default();
        };
        let (edit, cache) = (edit.clone(), self.cache.clone());
        let planning = tokio::task::spawn_blocking(move || {
            let (_turn, mut planned) = (turn, 0);
            let in_time = affected.iter().take_while(|_| Instant::now() < deadline).inspect(|_| planned += 1);
            (edit.assess(in_time, &*cache), planned)
        });
        planning.await.unwrap_or_default()
    }

    /// Plans the broken Components again on fresh reads, until enough are confirmed to name in the message.
    async fn confirm(&self, edit: &Edit, impact: &mut Impact, deadline: Instant) -> Option<Problem> {
        let mut suspects: Vec<Id> = impact.broken.keys().cloned().collect();
        // The Components that would cause a denial are confirmed first.
        suspects.sort_by_key(|id| !impact.broken.get(id).is_some_and(|why| edit.is_refused_for(why)));
        let mut confirmed = 0;
        for batch in suspects.chunks(NAMED) {
            // If two Components want the same new name, the conflict shows only when the first is planned too.
            let rivals = batch.iter().filter_map(|id| impact.rivals.get(id));
            let again: BTreeSet<Id> = batch.iter().chain(rivals).cloned().collect();
            let (mut fresh, unconfirmed) = self.decide_afresh(deadline, |observed| edit.assess(&again, observed)).await;
            if unconfirmed.is_some() {
                return unconfirmed;
            }
            for id in batch {
                impact.broken.remove(id);
                impact.broken.extend(fresh.broken.remove_entry(id).inspect(|_| confirmed += 1));
            }
            impact.restarting.extend(fresh.restarting);
            impact.running_jobs.extend(fresh.running_jobs);
            if confirmed >= NAMED {
                break;
            }
        }
        None
    }

    /// Runs the checks and preflight on one Component of each group that changes alike, and adds the Components that
    /// would be refused to the impact.
    async fn try_changes(&self, edit: &Edit, impact: &mut Impact, user: &UserInfo, deadline: Instant) -> Vec<Problem> {
        let groups = impact.take_dry_runs();
        let total = groups.len();
        let trials =
            stream::iter(groups).take_while(|_| std::future::ready(Instant::now() < deadline)).map(|group| async {
                let trial = self.try_change(edit, &group[0], user, deadline).await;
                (group, trial.unwrap_or_default())
            });
        let mut tried = 0;
        let mut unanswered = None;
        let mut warned: BTreeMap<Problem, BTreeSet<Id>> = BTreeMap::new();
        for (group, trial) in trials.buffer_unordered(4).collect::<Vec<_>>().await {
            tried += usize::from(trial.unanswered.is_none());
            unanswered = unanswered.or(trial.unanswered);
            let (refusals, warnings): (Vec<_>, Vec<_>) =
                trial.problems.into_iter().partition(|problem| problem.cause.refuses());
            let (old_refusals, warnings): (Vec<_>, Vec<_>) =
                warnings.into_iter().partition(|problem| problem.code == Some(Code::Preflight.as_str()));
            let (hit, why) = match (refusals.is_empty(), trial.had_plan) {
                (false, true) => (&mut impact.broken, refusals),
                (false, false) => (&mut impact.unfit, refusals),
                (true, _) => (&mut impact.unfit, old_refusals),
            };
            if !why.is_empty() {
                hit.extend(group.iter().map(|id| (id.clone(), why.clone())));
                impact.restarting.retain(|id| !group.contains(id));
            }
            for warning in warnings {
                warned.entry(warning).or_default().extend(group.iter().cloned());
            }
        }

        let mut notes = Vec::new();
        if tried < total {
            let what = if self.preflight { "preflight" } else { "the checks" };
            let why = unanswered.unwrap_or_else(|| "time ran out".to_owned());
            let all = count(total, "distinct workload");
            let message = format!("{what} covered only {tried} of {all} ({why}); the cluster may refuse the rest");
            notes.push(Problem::new(Cause::Notice, Path::default(), message));
        }
        for (warning, components) in warned.into_iter().take(NAMED) {
            let first = components.first().map(Id::qualified).unwrap_or_default();
            let others =
                if components.len() > 1 { format!(" and {} more", components.len() - 1) } else { String::new() };
            notes.push(Problem { path: Path::default(), message: format!("{first}{others}: {warning}"), ..warning });
        }
        notes
    }

    /// Runs the checks and preflight on one Component under the edit. Returns `None` if it no longer has a plan.
    async fn try_change(&self, edit: &Edit, id: &Id, user: &UserInfo, deadline: Instant) -> Option<Trial> {
        // With preflight off, nothing below yields, so a long run of groups would keep other reviews off this thread.
        tokio::task::yield_now().await;
        let plans = Plans::around(edit, id, &*self.cache)?;
        let worlds = Worlds { before: &edit.before(&*self.cache), after: &edit.after(&*self.cache) };
        let replan = |observed: &dyn Observed| {
            let worlds = Worlds { before: &edit.before(observed), after: &edit.after(observed) };
            Plans::around(edit, id, observed).map(|plans| plans.dry_runs(worlds)).unwrap_or_default()
        };
        let checks = self.check(&plans, worlds, user, deadline);
        let (checked, outcome) = join(checks, self.try_out(&plans, worlds, replan, deadline)).await;
        let mut problems = outcome.problems(&plans.resolved(worlds), &checked.predicted);
        problems.extend(checked.problems);
        let unanswered = if let Outcome::Unanswered(_, why) = outcome { Some(why) } else { None };
        Some(Trial { problems, unanswered, had_plan: plans.had_plan() })
    }
}

/// What the checks and preflight say of one Component under an edit.
#[derive(Default)]
struct Trial {
    problems: Vec<Problem>,
    /// The reason why preflight got no verdict, if it got none.
    unanswered: Option<String>,
    had_plan: bool,
}
