//! What an edit of a `release` Template would do to the live HelmReleases.

use std::collections::{BTreeMap, BTreeSet};

use super::{Edit, Impact};
use crate::{
    Id, Kind, Observed, Path, Problems,
    observed::Query,
    release::{self, Attachment, Contents},
    wording::{count, some_of},
};

/// The impact of an edit on HelmReleases. They are added one by one, so that only one's values are in memory at a time.
#[derive(Debug, Default)]
pub struct ReleaseImpact {
    pub impact: Impact,
    /// The releases that would lose a monitor.
    losing: BTreeSet<Id>,
    /// The releases whose values are unavailable, each with the cause.
    untried: BTreeMap<Id, Problems>,
    /// For each monitor that does not exist yet, the release that would get it.
    new_monitors: BTreeMap<Id, Id>,
}

impl Edit {
    /// Returns the HelmReleases that match the edited Template before or after the edit.
    pub fn affected_releases(&self, observed: &dyn Observed) -> Vec<Id> {
        let worlds = [self.before(observed), self.after(observed)];
        let is_for_releases = || worlds.iter().any(|world| world.find(&Query::ReleaseTemplates).contains(&self.id));
        if self.id.kind != Kind::Template || !is_for_releases() {
            return Vec::new();
        }
        let mut releases = observed.find(&Query::All(Kind::HelmRelease));
        releases.retain(|id| {
            let has_it = |world: &dyn Observed| {
                let template = observed.release(id).and_then(|release| release::matching(&release, world));
                template.is_some_and(|template| template.name() == &*self.id.name)
            };
            worlds.iter().any(|world| has_it(world))
        });
        releases
    }

    /// The ConfigMaps and Secrets that [`ReleaseImpact::add`] needs for a HelmRelease.
    pub fn release_sources(&self, id: &Id, observed: &dyn Observed) -> BTreeSet<Id> {
        let Some(release) = observed.release(id) else { return BTreeSet::new() };
        [self.before(observed), self.after(observed)]
            .iter()
            .flat_map(|world| release::sources(&release, world))
            .collect()
    }
}

impl ReleaseImpact {
    /// Renders one HelmRelease with and without the edit.
    pub fn add(&mut self, edit: &Edit, id: &Id, contents: &Contents, observed: &dyn Observed) {
        let Some(release) = observed.release(id).filter(|release| !release.terminating) else { return };
        let Ok(before) = release::attach(&release, contents, &edit.before(observed)) else { return };
        let after = match release::attach(&release, contents, &edit.after(observed)) {
            Ok(after) => after,
            Err(problems) if problems.refuses() => {
                self.impact.broken.insert(id.clone(), problems.into_iter().collect());
                return;
            }
            Err(problems) => {
                self.untried.insert(id.clone(), problems);
                return;
            }
        };
        if after.obsolete.len() > before.obsolete.len() {
            self.losing.insert(id.clone());
        }
        let Attachment { monitors, mut conflicts, .. } = after;
        conflicts.retain(|monitor, _| !before.conflicts.contains_key(monitor));
        for monitor in monitors.iter().filter(|monitor| observed.get(&monitor.id).is_none()) {
            if let Some(rival) = self.new_monitors.insert(monitor.id.clone(), id.clone()) {
                let why = format!("and so would {}", rival.qualified());
                let may_name = !release::is_confidential(&release);
                conflicts.insert(monitor.id.clone(), release::conflict(&monitor.id, may_name, &why));
                self.impact.rivals.insert(id.clone(), rival);
            }
        }
        if !conflicts.is_empty() {
            self.impact.broken.insert(id.clone(), conflicts.into_values().collect());
        }
    }

    /// Turns the impact into a denial, or else into warnings.
    pub fn report(&self, edit: &Edit) -> Problems {
        let mut problems = edit.report(&self.impact);
        if !problems.refuses() && !self.losing.is_empty() {
            let names = some_of(self.losing.iter().map(Id::qualified), ", ");
            let how_many = count(self.losing.len(), "HelmRelease");
            problems.notice(Path::default(), format!("{how_many} will lose monitors: {names}"));
        }
        if !self.untried.is_empty() {
            let why = some_of(self.untried.iter().map(|(id, why)| format!("{} ({why})", id.qualified())), ", ");
            let how_many = count(self.untried.len(), "HelmRelease");
            problems.notice(Path::default(), format!("{how_many} could not be tried: {why}"));
        }
        problems
    }
}
