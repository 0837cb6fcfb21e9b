//! How a rollout is reported in the status of Templates, VersionSets and Components.

use super::schedule::{Activity, Member, Rules, Standing};
use crate::{
    CachedObject, Kind, ResolvedComponent,
    api::{Health, Reason, Rollout, RolloutState, RolloutStatus, Stored, Turn, WaveStatus},
    labels,
    observed::Revisioned,
    wording::{count, some_of},
};

/// What the conditions say of a rollout, unless it has finished.
pub(super) fn health(
    owner: Revisioned<'_>,
    rules: &Rules,
    rollout: &Rollout,
    members: &[Member],
    activity: Activity,
) -> Option<Health> {
    let target = rules.target;
    let wave = &rollout.waves[rollout.wave];
    let updated = members.iter().filter(|member| member.turn.revision == target).count();
    let so_far = format!("revision {target} has reached {updated} of {}", count(members.len(), "Component"));
    let resume = format!("`stackgate rollout resume {}/{}`", owner.kind.name().to_lowercase(), owner.name);
    let failure = format!("revision {target} has failed: {}", rollout.halted.as_deref().unwrap_or_default());
    let remarks = remarks(rollout, members);
    let cure = format!("{remarks}. Apply a corrected {}, or try again with {resume}", owner.kind);

    Some(match activity {
        Activity::Finished => return None,
        Activity::Moving => Reason::RollingOut.reconciling(format!("{so_far}; wave {wave:?} is moving{remarks}")),
        Activity::Soaking { until } => {
            Reason::RollingOut.reconciling(format!("{so_far}; wave {wave:?} soaks until {until:.0}{remarks}"))
        }
        Activity::AwaitingApproval => {
            Reason::RolloutPaused.reconciling(format!("{so_far}; wave {wave:?} waits for {resume}{remarks}"))
        }
        Activity::Paused => {
            Reason::RolloutPaused.reconciling(format!("{so_far}; it is paused until {resume}{remarks}"))
        }
        Activity::Halted => Reason::RolloutHalted.stalled(format!("{failure}. No more Components move{cure}")),
        Activity::GoingBack => Reason::RollingOut.reconciling(format!("{failure}. Components are going back{remarks}")),
        Activity::RolledBack => Reason::RolledBack.stalled(format!("{failure}. It has been rolled back{cure}")),
    })
}

/// Returns sentences to append to a message, each preceded by a full stop.
fn remarks(rollout: &Rollout, members: &[Member]) -> String {
    let mut sentences = vec![String::new()];
    if rollout.restored {
        sentences.push("It was restored from a backup, so nobody moves by itself".to_owned());
    }
    let stranded = members.iter().filter(|member| member.standing == Standing::Stranded);
    let stranded = some_of(stranded.map(|member| member.id.qualified()), ", ");
    if !stranded.is_empty() {
        sentences.push(format!("These run a revision that is gone, and keep their children as they are: {stranded}"));
    }
    let stays = |member: &Member| Some(format!("{} ({})", member.id.qualified(), member.turn.stays.as_ref()?));
    let staying = some_of(members.iter().filter_map(stays), "; ");
    if rollout.halted.is_some() && !staying.is_empty() {
        sentences.push(format!("These cannot go back, and stay: {staying}"));
    }
    sentences.join(". ")
}

pub(super) fn progress(rules: &Rules, rollout: &Rollout, members: &[Member], failed: usize) -> RolloutStatus {
    let empty = |name: &String| WaveStatus { name: name.clone(), ..WaveStatus::default() };
    let mut waves: Vec<WaveStatus> = rollout.waves.iter().map(empty).collect();
    for member in members {
        let wave = &mut waves[member.turn.wave];
        let is_updated = member.turn.revision == rules.target;
        wave.total += 1;
        wave.updated += i32::from(is_updated);
        wave.ready += i32::from(is_updated && matches!(member.standing, Standing::Ready { .. } | Standing::Idle));
    }
    let wave = Some(rollout.waves[rollout.wave].clone());
    let updated = waves.iter().map(|wave| wave.updated).sum();
    // The last wave is not in the `spec`, so it is shown only if it has Components.
    waves.pop_if(|rest| rest.total == 0);
    RolloutStatus { wave, updated, waves, ..finished(members.len(), failed) }
}

pub(super) fn finished(total: usize, failed: usize) -> RolloutStatus {
    let total = total.try_into().unwrap_or(i32::MAX);
    RolloutStatus {
        wave: None,
        updated: total,
        total,
        failed: failed.try_into().unwrap_or(i32::MAX),
        waves: Vec::new(),
    }
}

/// Adds to a Component's own status why it was not rolled back.
pub fn explain_staying(resolved: &ResolvedComponent<'_>, health: &mut Health) {
    let template = (Kind::Template, Some(&*resolved.component.spec.template));
    let version_set = (Kind::VersionSet, resolved.version_set.as_ref().map(|set| set.name()));
    for (kind, name) in [template, version_set] {
        if let Some(name) = name
            && let Some(Turn { stays: Some(why), to, .. }) = Turn::read(resolved.component, kind, name)
            && resolved.revision_of(kind).is_some_and(|in_use| in_use.is_newest() && in_use.newest == to)
        {
            let owner = kind.named(name);
            health.message = format!("{}. It stays on the failed revision {to} of {owner}: {why}", health.message);
        }
    }
}

/// What the status of a Template or VersionSet says.
#[derive(Debug)]
pub struct Reported<'a> {
    pub health: Health,
    pub revision: i64,
    /// The last revision that has reached every Component.
    pub stable: i64,
    pub rollout: Option<&'a RolloutStatus>,
    /// Whether the controller has seen the latest edit, pause and resume.
    pub is_current: bool,
}

/// Returns none for an object that has no status yet.
pub fn reported(object: &CachedObject) -> Option<Reported<'_>> {
    let owner = object.revisioned()?;
    let (generation, conditions, state, rollout) = match object {
        CachedObject::Template(compiled) => {
            let status = compiled.template.status.as_ref()?;
            (status.observed_generation, &status.conditions, &status.rollout_state, &status.rollout)
        }
        CachedObject::VersionSet(set) => {
            let status = set.status.as_ref()?;
            (status.observed_generation, &status.conditions, &status.rollout_state, &status.rollout)
        }
        _ => return None,
    };
    let health = Health::of(conditions)?;
    let state: RolloutState = state.as_deref().and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
    let has_seen_requests =
        state.resumed.as_deref() == owner.annotation(labels::RESUME) && state.paused == owner.is_paused();
    let is_current = Some(generation) == owner.metadata.generation && (has_seen_requests || health.is(Reason::Invalid));
    let stable = state.rollout.as_ref().map_or(state.revision, |rollout| rollout.stable);
    Some(Reported { health, revision: state.revision, stable, rollout: rollout.as_ref(), is_current })
}
