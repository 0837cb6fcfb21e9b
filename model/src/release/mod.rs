//! `release` Templates: which one a Flux HelmRelease gets, and the monitors that follow from it.

mod defaults;
mod render;
mod set;
mod target_namespace;
mod template;
#[cfg(test)]
pub(crate) mod tests;
mod values;

use std::{cell::LazyCell, collections::BTreeMap, sync::Arc};

pub(crate) use defaults::check as check_defaults;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
pub use target_namespace::{EVIDENCE_KINDS, needs_evidence, was_installed_by};
pub use template::matching;
pub use values::Contents;

use crate::{
    Cause, CompiledTemplate, Id, Kind, Observed, Problem, Problems,
    api::{Stored, WorkloadMonitor},
    labels,
    monitors::Rendered,
    observed::{HelmRelease, LiveChild, Query},
    plan::{Child, Object},
};

/// What a HelmRelease's monitors should become.
#[derive(Debug, Default)]
pub struct Attachment {
    pub monitors: Vec<Child>,
    /// The monitors that are left out because their names are taken.
    pub conflicts: BTreeMap<Id, Problem>,
    pub obsolete: Vec<Arc<LiveChild>>,
}

/// The monitors that were made for a HelmRelease. The HelmRelease itself may be gone.
pub fn monitors_of(release: &Id, observed: &dyn Observed) -> Vec<Arc<LiveChild>> {
    let all = observed.find(&Query::Children(release.clone()));
    let ours = |monitor: &Arc<LiveChild>| {
        monitor.release.as_ref() == Some(release) && !monitor.terminating && !monitor.is_copy
    };
    all.iter().filter_map(|id| observed.existing(id)).filter(ours).collect()
}

/// The ConfigMaps and Secrets whose content [`attach`] needs.
pub fn sources(release: &HelmRelease, observed: &dyn Observed) -> Vec<Id> {
    if matching(release, observed).is_none() {
        return Vec::new();
    }
    let mut sources: Vec<Id> = release.sources().collect();
    // No object has a malformed name, and it must not become part of a URL.
    sources.retain(|source| crate::syntax::subdomain(&source.name).is_ok());
    sources.sort();
    sources.dedup();
    sources
}

/// Works out a HelmRelease's monitors. On an error they must stay as they are. Problems with `valuesFrom`
/// have the cause [`Cause::Waiting`].
pub fn attach(release: &HelmRelease, contents: &Contents, observed: &dyn Observed) -> Result<Attachment, Problems> {
    if let Some(problem) = &release.unreadable {
        return Err(problem.clone().into());
    }
    let mut obsolete = monitors_of(&release.id, observed);
    // A Template that does not decode may still match, so its monitors must not be deleted.
    let maker = obsolete.first().and_then(|monitor| observed.template(monitor.monitor()?.label(labels::TEMPLATE)?));
    let unreadable = maker.filter(|maker| maker.template.unreadable().is_some());
    let Some(compiled) = unreadable.or_else(|| matching(release, observed)) else {
        return Ok(Attachment { obsolete, ..Attachment::default() });
    };
    let rendered = render::monitors(release, &compiled, contents)?;

    // Anyone may name a `targetNamespace`, so monitors go there only once Flux reports an install there.
    let target = release.release_namespace();
    let installed = release.deployed().map(|revision| &*revision.namespace);
    if target != &*release.id.namespace && installed != Some(target) {
        obsolete.retain(|monitor| ![Some(target), installed].contains(&Some(&monitor.id.namespace)));
        return Ok(Attachment { obsolete, ..Attachment::default() });
    }
    obsolete.retain(|monitor| &*monitor.id.namespace != target || !rendered.contains_key(&*monitor.id.name));
    let mut attachment = Attachment { obsolete, ..Attachment::default() };
    let public_names = LazyCell::new(|| render::without_secrets(release, &compiled, contents).0);
    for (name, monitor) in rendered {
        let id = Kind::WorkloadMonitor.id(target, &name);
        match observed.existing(&id).filter(|existing| existing.release.as_ref() != Some(&release.id)) {
            None => attachment.monitors.push(child(id, monitor, release, &compiled)),
            Some(existing) => {
                let whose = match existing.holder() {
                    Some(owner) => format!("belongs to {} {}", owner.kind, owner.qualified()),
                    None => "exists and is someone else's".to_owned(),
                };
                let may_name = !is_confidential(release) || public_names.contains_key(&name);
                attachment.conflicts.insert(id.clone(), conflict(&id, may_name, &format!("which {whose}")));
            }
        }
    }
    Ok(attachment)
}

/// Whether the release reads values from a Secret, so that messages must not quote anything rendered for it.
pub fn is_confidential(release: &HelmRelease) -> bool {
    release.sources().any(|source| source.kind == Kind::Secret)
}

/// The reason of the event and metric for a HelmRelease that [`attach`] has failed for.
pub fn failure_reason(release: &HelmRelease, problems: &Problems) -> &'static str {
    if release.unreadable.is_some() {
        "Unreadable"
    } else if problems.iter().any(|problem| problem.cause == Cause::Waiting) {
        "ValuesUnavailable"
    } else {
        "RenderFailed"
    }
}

/// Reports a monitor whose name is taken. `may_name` is false if that name may have come from a Secret.
pub(crate) fn conflict(monitor: &Id, may_name: bool, why: &str) -> Problem {
    let monitor = if may_name { monitor.to_string() } else { "a WorkloadMonitor's name".to_owned() };
    let message = format!("it needs {monitor}, {why}; the Template should put .Release.Name in the monitor's name");
    Problem::new(Cause::Conflict, "spec.monitors", message)
}

fn child(id: Id, Rendered { mut labels, spec }: Rendered, release: &HelmRelease, compiled: &CompiledTemplate) -> Child {
    let abroad = id.namespace != release.id.namespace;
    let ours = [
        (labels::MANAGED_BY, labels::STACKGATE.to_owned()),
        (labels::RELEASE, release.as_label()),
        (labels::NAMESPACE, release.id.namespace.to_string()),
        (labels::TEMPLATE, compiled.name().to_owned()),
    ];
    labels.extend(ours.map(|(key, value)| (key.to_owned(), value)));
    let metadata = ObjectMeta {
        name: Some(id.name.to_string()),
        namespace: Some(id.namespace.to_string()),
        labels: Some(labels),
        annotations: Some([(labels::RELEASE.to_owned(), release.id.name.to_string())].into()),
        ..ObjectMeta::default()
    };
    // An owner reference cannot cross namespaces.
    Child {
        id,
        object: Object::WorkloadMonitor(Box::new(WorkloadMonitor { metadata, spec, status: None })),
        retained: abroad,
        role: crate::plan::ChildRole::Other,
        stage: crate::plan::Stage::AFTER_WORKLOAD,
    }
}
