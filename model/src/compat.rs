//! The former names of what has been renamed or moved. Each is exported where it used to be.

#![allow(deprecated, reason = "the former names refer to each other")]

use k8s_openapi::api::apps::v1::Deployment;

use crate::{
    CachedObject, CompiledTemplate, Observed, Plan, ResolvedComponent,
    admission::{self, Judgement, Worlds, judge_object},
    api::ComponentStatus,
    decide::{self, force, reload::HashKey},
    observed::{LiveChild, ReleaseSnapshot, WorkloadStatus},
    plan::{Child, GeneratedKey, Reference},
};

#[deprecated(note = "use `CompiledTemplate`")]
pub type Blueprint = CompiledTemplate;

#[deprecated(note = "use `ResolvedComponent`")]
pub type Subject<'a> = ResolvedComponent<'a>;

#[deprecated(note = "use `CachedObject`")]
pub type Fact = CachedObject;

#[deprecated(note = "use `LiveChild`")]
pub type Existing = LiveChild;

#[deprecated(note = "use `ReleaseSnapshot`")]
pub type Revision = ReleaseSnapshot;

#[deprecated(note = "use `WorkloadStatus`")]
pub type Rollout = WorkloadStatus;

#[deprecated(note = "use `ForcedUpgrades`")]
pub type ForceRollout<'a> = force::ForcedUpgrades<'a>;

#[deprecated(note = "use `ReleaseState`")]
pub type Standing = force::ReleaseState;

#[deprecated(note = "use `GeneratedKey`")]
pub type Recipe = GeneratedKey;

#[deprecated(note = "use `DesiredReplicas`")]
pub type Wish = decide::scale::DesiredReplicas;

#[deprecated(note = "use the module `metadata`")]
pub mod stamp {
    pub use crate::metadata::Entry;

    #[deprecated(note = "use `metadata::MetadataChanges`")]
    pub type Stamp = crate::metadata::MetadataChanges;
}

impl LiveChild {
    #[deprecated(note = "use `workload`")]
    pub fn rollout(&self) -> Option<&WorkloadStatus> {
        self.workload()
    }
}

impl admission::Impact {
    #[deprecated(note = "use `take_dry_runs`")]
    pub fn take_trials(&mut self) -> Vec<Vec<crate::Id>> {
        self.take_dry_runs()
    }
}

#[deprecated(note = "use `preflight_deployment`")]
pub fn trial(resolved: &ResolvedComponent<'_>, plan: Plan) -> Option<Box<Deployment>> {
    admission::preflight_deployment(resolved, plan)
}

#[deprecated(note = "use `add_restart_hashes`")]
pub fn seal(
    child: &mut Child,
    plan: &Plan,
    key: &HashKey,
    sources: &[(&Reference, Option<String>)],
    live: Option<&WorkloadStatus>,
) {
    decide::reload::add_restart_hashes(child, plan, key, sources, live);
}

#[deprecated(note = "use `base_status`")]
pub fn facts(resolved: &ResolvedComponent<'_>) -> ComponentStatus {
    decide::readiness::base_status(resolved)
}

// `Compiler` and `Judgement` may be held across a caught panic. The compiled templates that they hold through these two
// are never changed, but the compiler cannot see that through the template engine's function objects.
impl std::panic::UnwindSafe for crate::language::Helpers {}
impl std::panic::RefUnwindSafe for crate::language::Helpers {}
impl std::panic::UnwindSafe for crate::admission::Plans {}
impl std::panic::RefUnwindSafe for crate::admission::Plans {}

/// Also builds the Deployment for [`Judgement::preflight`], which takes as long as planning does.
#[deprecated(note = "use `admission::judge_object`, and `Judgement::plans` for what preflight tries")]
pub fn judge(new: &CachedObject, old: Option<&CachedObject>, observed: &dyn Observed) -> Judgement {
    let mut judgement = judge_object(new, old, observed);
    judgement.preflight =
        judgement.plans.as_ref().and_then(|plans| plans.deployment_to_try(Worlds::unchanged(observed)));
    judgement
}
