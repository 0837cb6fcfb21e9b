//! Running an impact check within a review's time: plan on the cache, confirm what breaks, preflight what changes.

use std::collections::BTreeMap;

use futures::{StreamExt, stream};
use stackgate_model::{
    Cause, Id, Observed, Path, Problem, Problems, ResolvedComponent,
    admission::{Edit, Impact, preflight_manifests},
    decide::children::Manifest,
    plan,
    wording::{NAMED, count},
};
use tokio::time::Instant;

use crate::{Admission, preflight::Outcome};

/// So few are planned on the spot, without waiting for a turn.
const FEW: usize = 8;

impl Admission {
    pub(crate) async fn impact(&self, edit: Edit, deadline: Instant) -> Problems {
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
        } else if self.preflight && !edit.report(&impact).refuses() {
            notes.extend(self.preflight_changes(&edit, &mut impact, deadline).await);
        }
        edit.report(&impact).into_iter().chain(notes).chain(releases).collect()
    }

    /// With how many were planned before the deadline.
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

    /// Plans the broken ones again on fresh reads, until there are enough to name.
    async fn confirm(&self, edit: &Edit, impact: &mut Impact, deadline: Instant) -> Option<Problem> {
        let mut suspects: Vec<Id> = impact.broken.keys().cloned().collect();
        // Those that a denial would rest on come first.
        suspects.sort_by_key(|id| !impact.broken.get(id).is_some_and(|why| edit.is_refused_for(why)));
        let mut confirmed = 0;
        for batch in suspects.chunks(NAMED) {
            // Where two want one new name, only the second is broken, and only with the first in view.
            let rivals = batch.iter().filter_map(|id| impact.rivals.get(id));
            let again: std::collections::BTreeSet<Id> = batch.iter().chain(rivals).cloned().collect();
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

    /// Tries one workload of each distinct result, and adds those that the cluster refuses to the impact.
    async fn preflight_changes(&self, edit: &Edit, impact: &mut Impact, deadline: Instant) -> Vec<Problem> {
        let groups = impact.take_dry_runs();
        let total = groups.len();
        let dry_runs =
            stream::iter(groups).take_while(|_| std::future::ready(Instant::now() < deadline)).map(|group| async {
                let tried = self.try_change(edit, &group[0], deadline).await;
                (group, tried)
            });
        let (mut tried, mut unanswered, mut warnings) = (0, None, BTreeMap::new());
        for (group, outcome) in dry_runs.buffer_unordered(4).collect::<Vec<_>>().await {
            let Some((outcome, fine_before)) = outcome else {
                tried += 1;
                continue;
            };
            let problems = |id: &Id| {
                let after = edit.after(&*self.cache);
                self.cache
                    .component(id)
                    .map(|component| outcome.problems(&ResolvedComponent::new(&component, &after)))
                    .unwrap_or_default()
            };
            match &outcome {
                Outcome::Unanswered(why) => unanswered = Some(why.clone()),
                Outcome::Accepted(_) => {
                    warnings.extend(problems(&group[0]).into_iter().map(|w| (w.message, group[0].clone())));
                }
                Outcome::Refused(_) => {
                    let hit = if fine_before { &mut impact.broken } else { &mut impact.unfit };
                    hit.extend(group.iter().map(|id| (id.clone(), problems(id))));
                    impact.restarting.retain(|id| !group.contains(id));
                }
            }
            tried += usize::from(!matches!(outcome, Outcome::Unanswered(_)));
        }
        let partial = (tried < total).then(|| {
            let why = unanswered.unwrap_or_else(|| "time ran out".to_owned());
            format!(
                "preflight covered only {tried} of {} ({why}); the cluster may refuse the rest",
                count(total, "distinct workload")
            )
        });
        let warnings = warnings.into_iter().take(NAMED).map(|(message, id)| format!("{}: {message}", id.qualified()));
        partial
            .into_iter()
            .chain(warnings)
            .map(|message| Problem::new(Cause::Notice, Path::default(), message))
            .collect()
    }

    /// With whether a refusal would be the edit's doing. None if the Component has no plan any more.
    async fn try_change(&self, edit: &Edit, id: &Id, deadline: Instant) -> Option<(Outcome, bool)> {
        let after = |observed: &dyn Observed| manifests(id, &edit.after(observed));
        let outcome =
            self.try_out(after(&*self.cache)?, |observed| after(observed).unwrap_or_default(), deadline).await;
        if !matches!(outcome, Outcome::Refused(_)) {
            return Some((outcome, true));
        }
        let Some(before) = manifests(id, &edit.before(&*self.cache)) else { return Some((outcome, false)) };
        Some((outcome, !matches!(self.dry_run(&before, deadline).await, Outcome::Refused(_))))
    }
}

fn manifests(id: &Id, observed: &dyn Observed) -> Option<Vec<Manifest>> {
    let component = observed.component(id)?;
    Some(preflight_manifests(&ResolvedComponent::new(&component, observed), &plan(&component, observed).ok()?))
}
