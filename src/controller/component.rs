//! Components: observe, ask the model what comes next, perform that, and report.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    time::Duration,
};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{Resource, runtime::events::EventType};
use serde::de::IgnoredAny;
use serde_json::json;
use stackgate_model::{
    CachedObject, Id, Plan, Problems, ResolvedComponent,
    api::{Health, Reason, Stored},
    decide::{
        children::{Digests, Manifest},
        component::{self as decide, Action, Failure, Identity, Inputs, KeyValue, Located, Progress, Purpose},
        rollout,
    },
    labels,
    observed::{LiveChild, Query, last_exit},
    plan::plan_after,
};

use super::{Context, adoption, api::Error, children::Children, keys, queue::Next};

pub async fn reconcile(context: &Context, id: &Id) -> Result<Next, Error> {
    let Some(component) = context.observed().component(id) else {
        for action in decide::after_deletion(id, context.observed()) {
            match action {
                Action::CopyKey { from, to } => keys::copy(&context.api, &from, &to).await?,
                Action::Patch { existing, purpose, patch } => {
                    context.api.merge(&existing.id, purpose.field_manager(), &patch).await?;
                }
                _ => {}
            }
        }
        return Ok(Next::OnChange);
    };
    let resolved = rollout::resolve(&component, context.observed());
    let owns = |existing: &LiveChild| existing.component.as_ref() == Some(id);
    let children = Children { context, api: context.api.clone(), owns: &owns };
    let mut pass = Pass { children, resolved: &resolved, progress: Progress::default(), error: None, wait: None };
    pass.recall_contention();
    if decide::keeps_metadata(&resolved) {
        let updated = context.update_metadata(id, &*component, &CachedObject::Component(component.clone())).await;
        pass.note(updated, None)?;
    }

    let mut unadopted = None;
    let adopted = adoption::adopt(context, &resolved).await.map(|problems| unadopted = problems);
    pass.note(adopted, None)?;
    let mut report = loop {
        let planned = match &unadopted {
            Some(problems) => Err(problems.clone()),
            None => plan_after(None, &resolved),
        };
        let Observation { digests, replica_sets, exits, located } = pass.observe(&planned).await?;
        // Moving the Component to another revision rewrites its record of Jobs. Continuing with the old revision could
        // run a hook again.
        if context.observed().component(id).is_some_and(|latest| rollout::has_moved(&component, &latest)) {
            return Err(Error::Stale(id.clone()));
        }
        pass.children.api = context.api.with_intent(intent(&resolved, planned.as_ref().ok(), &digests));
        let is_rewritten = |manifest: &Manifest, existing: &LiveChild| context.rewritten.contains(manifest, existing);
        let now = Timestamp::now();
        let inputs = Inputs {
            digests,
            replica_sets,
            exits,
            located,
            now,
            is_rewritten: &is_rewritten,
            progress: &pass.progress,
        };
        match decide::next(&resolved, &planned, &inputs) {
            decide::Next::Perform(actions) => pass.perform_all(&actions).await?,
            decide::Next::Report(report) => break report,
            decide::Next::Nothing => return pass.end(None),
        }
    };
    rollout::explain_staying(&resolved, &mut report.health);
    context.report(id, &*component, report.status, &report.health, report.skipped).await?;
    pass.end(report.after)
}

/// Returns a hash that changes whenever someone edits the Component, one of its inputs, or a ConfigMap or Secret that
/// its pods read.
fn intent(resolved: &ResolvedComponent<'_>, plan: Option<&Plan>, digests: &Digests<'_>) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one((
        &digests.sources,
        plan.and_then(|plan| plan.live_hash(resolved)),
        resolved.component.uid(),
        resolved.component.generation(),
        [labels::RERUN, labels::TEMPLATE_ROLLOUT, labels::VERSION_SET_ROLLOUT]
            .map(|key| resolved.component.annotation(key)),
        resolved.template.as_ref().map(|compiled| compiled.template.generation()),
        resolved.stack.as_ref().map(|stack| stack.generation()),
        resolved.version_set.as_ref().map(|set| set.generation()),
    ))
}

/// One reconcile.
struct Pass<'a> {
    children: Children<'a>,
    resolved: &'a ResolvedComponent<'a>,
    progress: Progress,
    /// The first request that failed.
    error: Option<Error>,
    /// How long until a contended child may be written again, or counts as settled.
    wait: Option<Duration>,
}

/// The inputs of a decision that the cache does not hold. See [`Inputs`] for the fields.
struct Observation<'a> {
    digests: Digests<'a>,
    replica_sets: BTreeMap<String, Option<OwnerReference>>,
    exits: BTreeMap<Id, Option<String>>,
    located: BTreeMap<Identity, Located>,
}

impl<'a> Pass<'a> {
    async fn observe(&mut self, planned: &Result<Plan, Problems>) -> Result<Observation<'a>, Error> {
        let context = self.children.context;
        let mut digests = Digests { key: &context.digests.key, sources: BTreeMap::new() };
        let mut replica_sets = BTreeMap::new();
        let mut exits = BTreeMap::new();
        let reads = decide::reads(self.resolved, planned);
        let namespace = &self.resolved.id.namespace;
        let located = context.locate(&self.resolved.id, reads.resources).await;
        let read = async {
            for id in reads.fresh {
                context.api.get::<IgnoredAny>(&id).await?;
            }
            for (job, uid) in reads.failed_jobs {
                let pods = context.api.pods_of(&job, &uid).await?;
                exits.insert(job, last_exit(&pods));
            }
            for id in reads.sources {
                digests.sources.extend(context.digest(&id).await?.map(|digest| (id, digest)));
            }
            for name in reads.replica_sets {
                let found = context.api.replica_set(namespace, &name).await?;
                replica_sets.extend(found.map(|meta| (name, meta.owner_references.into_iter().flatten().next())));
            }
            Ok(())
        };
        let read = read.await;
        self.note(read, None)?;
        Ok(Observation { digests, replica_sets, exits, located })
    }

    /// Stops at the first action that fails, since the later ones may rely on it.
    async fn perform_all(&mut self, actions: &[Action]) -> Result<(), Error> {
        for action in actions {
            self.progress.attempt(action);
            let result = self.perform(action).await;
            if !self.note(result, Some(action))? {
                break;
            }
        }
        Ok(())
    }

    async fn perform(&self, action: &Action) -> Result<(), Error> {
        let api = &self.children.api;
        // The garbage collector may have orphaned the child for a deletion that the cache has yet to see. With its owner
        // reference back, the child would be deleted after all.
        if action.adds_owner() {
            api.confirm_not_deleted(&self.resolved.id, self.resolved.component.uid()).await?;
        }
        match action {
            Action::Apply { manifest, existing, if_pods_roll } => {
                let mut overridden = Vec::new();
                let applied =
                    self.children.apply(manifest, existing.as_deref(), if_pods_roll.as_deref(), &mut overridden).await;
                // The event is sent even if the apply failed: after a conflict the fields have been taken over already,
                // so the retry no longer knows their earlier managers.
                if let Some(note) = action.reverted(&overridden) {
                    self.event(EventType::Warning, Reason::DriftReverted, &note).await;
                }
                applied?;
            }
            Action::ApplyKey { manifest, existing, key, value } => {
                let filled = keys::fill(api, manifest, existing.as_deref(), key, value).await?;
                self.children.apply(&filled, existing.as_deref(), None, &mut Vec::new()).await?;
                if matches!(value, KeyValue::Generate) {
                    let note = format!("generated the key {:?} in {}", key.key.name, key.secret);
                    self.event(EventType::Normal, Reason::KeyGenerated, &note).await;
                }
            }
            Action::CopyKey { from, to } => keys::copy(api, from, to).await?,
            Action::Patch { existing, purpose, patch } => {
                api.merge(&existing.id, purpose.field_manager(), patch).await?;
                if *purpose == Purpose::RemoveOwners {
                    let note = format!("removed the owner references of {}, since it is retained", existing.id);
                    self.event(EventType::Normal, Reason::OwnerRemoved, &note).await;
                }
            }
            Action::Delete(child) => self.children.delete(std::slice::from_ref(child)).await?,
            Action::DeleteReplicaSet { deployment, name } => api.delete_replica_set(deployment, name).await?,
            Action::DeletePod { id, uid } => {
                api.delete(id, uid, None).await?;
                let note = format!("deleted {id}, which is not Ready on an old revision and blocks the rollout");
                self.event(EventType::Normal, Reason::StuckPodDeleted, &note).await;
            }
            Action::StartJob { manifest, component } => {
                // A cache that is behind could lack the record that this Job has run already.
                api.get_exactly(&self.resolved.id, component.metadata.resource_version.as_deref().unwrap_or_default())
                    .await?;
                self.children.apply(manifest, None, None, &mut Vec::new()).await?;
            }
            Action::RecordRuns { component, runs } => {
                let version = component.metadata.resource_version.as_deref();
                let patch = json!({"metadata": {"resourceVersion": version, "annotations": {labels::RUNS: runs}}});
                api.merge(&self.resolved.id, labels::STACKGATE, &patch).await?;
            }
            Action::RecordInventory { component, inventory } => {
                let version = component.metadata.resource_version.as_deref();
                let patch =
                    json!({"metadata": {"resourceVersion": version, "annotations": {labels::INVENTORY: inventory}}});
                // This write bypasses the reconcile's intent. Otherwise the many inventory updates of a long chain of
                // resources would count as contention.
                self.children.context.api.merge(&self.resolved.id, labels::STACKGATE, &patch).await?;
            }
            Action::RemoveFinalizer(id) => {
                self.children.context.release(id, self.resolved.component, labels::COMPONENT_FINALIZER).await?;
            }
        }
        Ok(())
    }

    /// Records the result of a request, and returns true if the next action may follow. A stale cache ends the
    /// reconcile.
    fn note(&mut self, result: Result<(), Error>, action: Option<&Action>) -> Result<bool, Error> {
        let error = match result {
            Ok(()) => {
                if let Some(action) = action
                    && let Some(wait) = self.children.api.unsettled(&action.key().0)
                {
                    self.contended(action.contention(), wait);
                }
                return Ok(true);
            }
            // The other children are not held up, since this one has been written for the same inputs before.
            Err(ref error @ Error::Contended { wait, .. }) => {
                self.contended(action.map_or_else(|| error.to_string(), Action::contention), wait);
                return Ok(true);
            }
            Err(error @ Error::Stale(_)) => return Err(error),
            Err(error) => error,
        };
        if self.error.is_none() {
            let failure = if matches!(error, Error::Refused { .. }) { Failure::Refused } else { Failure::Transient };
            self.progress.failure = Some(failure(error.to_string()));
            self.error = Some(error);
        }
        Ok(false)
    }

    fn contended(&mut self, message: String, wait: Duration) {
        self.progress.contended = Some(message);
        self.wait = self.wait.into_iter().chain([wait]).min();
    }

    /// Keeps the status at `Contended` until the child has settled, so that it does not turn Ready between a write and
    /// the next revert.
    fn recall_contention(&mut self) {
        let Some(last) = Health::of(self.resolved.component.conditions()) else { return };
        if !last.is(Reason::Contended) || self.resolved.component.terminating() {
            return;
        }
        let children = self.resolved.observed.find(&Query::Children(self.resolved.id.clone()));
        if let Some(wait) = children.iter().filter_map(|id| self.children.api.unsettled(id)).max() {
            self.contended(last.message, wait);
        }
    }

    async fn event(&self, type_: EventType, reason: Reason, note: &str) {
        self.children.context.event(&self.resolved.component.object_ref(&()), type_, reason.as_str(), note).await;
    }

    fn end(self, after: Option<Duration>) -> Result<Next, Error> {
        match self.error {
            Some(error) => Err(error),
            None => Ok(after.into_iter().chain(self.wait).min().map_or(Next::OnChange, Next::After)),
        }
    }
}
