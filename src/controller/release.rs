//! Flux HelmReleases: keep the monitors of their Template. The HelmRelease itself gets nothing but events.

use std::{collections::HashMap, time::Duration};

use k8s_openapi::{api::core::v1::ObjectReference, apimachinery::pkg::apis::meta::v1::OwnerReference};
use kube::runtime::events::EventType;
use parking_lot::Mutex;
use serde::de::IgnoredAny;
use stackgate_model::{
    Cause, Id, Kind,
    decide::children::Manifest,
    observed::{Existing, HelmRelease},
    release::{self, Attachment, Contents},
    wording::some_of,
};

use super::{Context, api::Error, children::Children, queue::Next};

pub const CONFLICT: &str = "MonitorConflict";

/// The releases whose monitors are not as they should be, each with the reason and note of its last event.
#[derive(Default)]
pub struct ReleaseProblems(Mutex<HashMap<Id, Trouble>>);

type Trouble = (&'static str, String);

impl ReleaseProblems {
    pub fn reasons(&self) -> Vec<(Id, &'static str)> {
        self.0.lock().iter().map(|(id, (reason, _))| (id.clone(), *reason)).collect()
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
    let owns = |existing: &Existing| existing.release.as_ref() == Some(id);
    let children = Children { context, api: context.api.clone(), owns: &owns };
    let Some(release) = context.observed().release(id) else {
        context.release_problems.0.lock().remove(id);
        return clean_up(&children, id).await;
    };
    if release.terminating {
        return Ok(Next::OnChange);
    }
    let mut contents = Contents::new();
    for source in release::sources(&release, context.observed()) {
        contents.extend(context.api.content(&source).await?.map(|content| (source, content.entries)));
    }
    let (trouble, next) = match release::attach(&release, &contents, context.observed()) {
        Ok(attachment) => match converge(&children, &release, &attachment).await {
            Ok(()) if attachment.conflicts.is_empty() => (None, Next::OnChange),
            // A name that is freed wakes it, unless that happens before the conflict is noted.
            Ok(()) => {
                (Some((CONFLICT, some_of(attachment.conflicts.values(), "; "))), Next::After(Duration::from_mins(1)))
            }
            Err(Error::Stale(_)) => return Err(Error::Stale(id.clone())),
            Err(error) => (Some(("MonitorNotWritten", describe(&error, &release))), Next::Retry),
        },
        Err(problems) => {
            let reason = match problems.iter().next().map(|problem| problem.cause) {
                _ if release.unreadable.is_some() => "Unreadable",
                Some(Cause::Waiting) => "ValuesUnavailable",
                _ => "RenderFailed",
            };
            (Some((reason, format!("its monitors stay as they are: {}", some_of(&problems, "; ")))), Next::OnChange)
        }
    };
    let before = match &trouble {
        Some(trouble) => context.release_problems.0.lock().insert(id.clone(), trouble.clone()),
        None => context.release_problems.0.lock().remove(id),
    };
    if let Some((reason, note)) = trouble.filter(|trouble| before.as_ref() != Some(trouble)) {
        context.event(&reference(&release), EventType::Warning, reason, &note).await;
    }
    Ok(next)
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

/// The API server's words may repeat a monitor's name or labels, and so a value.
fn describe(error: &Error, release: &HelmRelease) -> String {
    match error {
        _ if !release::is_confidential(release) => error.to_string(),
        Error::Refused { action, status, .. } => {
            format!("the cluster refuses to {action} a WorkloadMonitor, with code {}", status.code)
        }
        _ => "a WorkloadMonitor cannot be written".to_owned(),
    }
}

/// Missing from the cache is not yet gone: Flux's list may have failed, or be behind.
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
