//! Flux HelmReleases: keep the monitors of their Template. The HelmRelease itself gets nothing but events.

use std::{collections::HashMap, time::Duration};

use k8s_openapi::{api::core::v1::ObjectReference, apimachinery::pkg::apis::meta::v1::OwnerReference};
use kube::runtime::events::EventType;
use parking_lot::Mutex;
use serde::de::IgnoredAny;
use stackgate_model::{
    Id, Kind,
    api::Reason,
    decide::children::Manifest,
    observed::{HelmRelease, LiveChild},
    release::{self, Attachment, Contents},
    wording::some_of,
};

use super::{Context, api::Error, children::Children, queue::Next};

pub const CONFLICT: &str = Reason::MonitorConflict.as_str();

/// The releases whose monitors are not as they should be.
#[derive(Default)]
pub struct ReleaseProblems(Mutex<HashMap<Id, ReleaseProblem>>);

/// The reason and note of a Warning event.
#[derive(Clone, PartialEq, Eq)]
struct ReleaseProblem {
    reason: &'static str,
    note: String,
}

impl ReleaseProblems {
    pub fn reasons(&self) -> Vec<(Id, &'static str)> {
        self.0.lock().iter().map(|(id, problem)| (id.clone(), problem.reason)).collect()
    }

    /// Returns true if the release did not have this problem before.
    fn record(&self, release: &Id, problem: &ReleaseProblem) -> bool {
        self.0.lock().insert(release.clone(), problem.clone()).as_ref() != Some(problem)
    }

    fn clear(&self, release: &Id) {
        self.0.lock().remove(release);
    }
}

pub fn reference(release: &HelmRelease) -> ObjectReference {
    ObjectReference {
        api_version: Some(Kind::HelmRelease.resource().api_version),
        kind: Some(Kind::HelmRelease.to_string()),
        namespace: Some(release.id.namespace.to_string()),
        name: Some(release.id.name.to_string()),
        uid: Some(release.uid.clone()),
        ..ObjectReference::default()
    }
}

pub async fn reconcile(context: &Context, id: &Id) -> Result<Next, Error> {
    let owns = |existing: &LiveChild| existing.release.as_ref() == Some(id);
    let children = Children { context, api: context.api.clone(), owns: &owns };
    let Some(release) = context.observed().release(id) else {
        context.release_problems.clear(id);
        return clean_up(&children, id).await;
    };
    if release.terminating {
        return Ok(Next::OnChange);
    }
    let mut contents = Contents::new();
    for source in release::sources(&release, context.observed()) {
        contents.extend(context.api.content(&source).await?.map(|content| (source, content.entries)));
    }
    let (problem, next) = match release::attach(&release, &contents, context.observed()) {
        Ok(attachment) => apply(&children, &release, &attachment).await?,
        Err(problems) => {
            let reason = release::failure_reason(&release, &problems);
            let note = format!("its monitors stay as they are: {}", some_of(&problems, "; "));
            (Some(ReleaseProblem { reason, note }), Next::OnChange)
        }
    };
    let Some(problem) = problem else {
        context.release_problems.clear(id);
        return Ok(next);
    };
    if context.release_problems.record(id, &problem) {
        context.event(&reference(&release), EventType::Warning, problem.reason, &problem.note).await;
    }
    Ok(next)
}

async fn apply(
    children: &Children<'_>,
    release: &HelmRelease,
    attachment: &Attachment,
) -> Result<(Option<ReleaseProblem>, Next), Error> {
    let context = children.context;
    if release::needs_evidence(release, attachment, context.observed()) && !has_evidence(context, release).await? {
        children.delete(&attachment.obsolete).await?;
        let note = format!(
            "it gets no monitors in namespace {:?} until a Service, ServiceAccount or Deployment there has the labels \
             that Flux puts on this release's objects",
            release.release_namespace()
        );
        return Ok((Some(ReleaseProblem { reason: Reason::TargetNamespaceUnconfirmed.as_str(), note }), Next::Retry));
    }
    match converge(children, release, attachment).await {
        Ok(()) if attachment.conflicts.is_empty() => Ok((None, Next::OnChange)),
        Ok(()) => {
            let note = some_of(attachment.conflicts.values(), "; ");
            // Deleting the other monitor wakes this release, but not if that happens before the conflict is recorded.
            Ok((Some(ReleaseProblem { reason: CONFLICT, note }), Next::After(Duration::from_mins(1))))
        }
        Err(Error::Stale(_)) => Err(Error::Stale(release.id.clone())),
        Err(error) => {
            let note = describe(&error, release);
            Ok((Some(ReleaseProblem { reason: Reason::MonitorNotWritten.as_str(), note }), Next::Retry))
        }
    }
}

/// Returns true if the release's namespace has an object that the release installed. It asks the API server, because
/// the cache does not keep the labels of other people's objects.
async fn has_evidence(context: &Context, release: &HelmRelease) -> Result<bool, Error> {
    for kind in release::EVIDENCE_KINDS {
        let objects = context.api.list(kind, release.release_namespace()).await?;
        if objects.iter().any(|object| release::was_installed_by(release, object)) {
            return Ok(true);
        }
    }
    Ok(false)
}

async fn converge(children: &Children<'_>, release: &HelmRelease, attachment: &Attachment) -> Result<(), Error> {
    let owner = OwnerReference {
        api_version: Kind::HelmRelease.resource().api_version,
        kind: Kind::HelmRelease.to_string(),
        name: release.id.name.to_string(),
        uid: release.uid.clone(),
        controller: Some(true),
        block_owner_deletion: Some(true),
    };
    let namespace = children.context.observed().namespace(release.release_namespace());
    if namespace.is_some_and(|namespace| !namespace.terminating) {
        for monitor in &attachment.monitors {
            children.ensure(&Manifest::new(monitor, Some(&owner))).await?;
        }
    }
    children.delete(&attachment.obsolete).await
}

/// The API server's message may repeat a monitor's name or labels, so it is left out if those may come from a Secret.
fn describe(error: &Error, release: &HelmRelease) -> String {
    match error {
        _ if !release::is_confidential(release) => error.to_string(),
        Error::Refused { action, status, .. } => {
            format!("the cluster refuses to {action} a WorkloadMonitor, with code {}", status.code)
        }
        _ => "a WorkloadMonitor cannot be written".to_owned(),
    }
}

/// Deletes the monitors of a release that is gone. The API server has to confirm that, because the cache also lacks a
/// release while the list of HelmReleases fails or lags.
async fn clean_up(children: &Children<'_>, id: &Id) -> Result<Next, Error> {
    let context = children.context;
    let monitors = release::monitors_of(id, context.observed());
    if monitors.is_empty() {
        return Ok(Next::OnChange);
    }
    if !context.caches.has_listed(Kind::HelmRelease) || context.api.get::<IgnoredAny>(id).await?.is_some() {
        return Ok(Next::After(Duration::from_secs(10)));
    }
    children.delete(&monitors).await.map(|()| Next::OnChange)
}
