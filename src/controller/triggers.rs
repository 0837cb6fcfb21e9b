//! Which objects a change in the cluster wakes.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use stackgate_model::{
    Fact, Id, Kind, Observed,
    api::{ConfigDigest, Stored, WorkloadMonitor},
    labels,
    observed::Query,
    plan::claimants,
};

use super::{
    CONTROLLERS, Context,
    queue::{Lane, Queues},
    release::CONFLICT,
};
use crate::cache::Change;

/// Wakes everything once, and then follows the cache.
pub async fn run(context: &Context, queues: &Queues) {
    let mut changes = context.caches.subscribe();
    let observed = context.observed();
    queues.wake(CONTROLLERS.iter().flat_map(|(kind, _)| observed.find(&Query::All(*kind))));
    queues.wake(monitored_releases(observed));
    while let Some(change) = changes.recv().await {
        match change {
            Change::Served(kind) if kind.is_child() => queues.wake(observed.find(&Query::All(Kind::Component))),
            Change::Served(_) => {
                queues.wake(observed.find(&Query::All(Kind::ConfigDigest)));
                queues.wake(monitored_releases(observed));
            }
            Change::Object { id, old, new } => {
                if new.is_none() {
                    context.digests.forget(&id);
                    context.settled.forget(&id);
                    context.bursts.forget(&id);
                }
                let edited = intent(old.as_ref()) != intent(new.as_ref());
                queues.wake(affected(&id, old.as_ref(), new.as_ref(), edited, observed));
                queues.wake(monitors(&id, old.as_ref(), new.as_ref(), observed));
                queues.wake(flux(&id, old.as_ref(), new.as_ref(), edited, context));
                if !renders_alike(old.as_ref(), new.as_ref()) {
                    queues.add(id, if edited { Lane::Edited } else { Lane::Woken });
                }
            }
        }
    }
}

/// What its author controls of one of our objects, as opposed to its status.
fn intent(fact: Option<&Fact>) -> Option<impl PartialEq> {
    let meta: &ObjectMeta = match fact? {
        Fact::Template(blueprint) => &blueprint.template.metadata,
        Fact::Component(component) => &component.metadata,
        Fact::Stack(stack) => &stack.metadata,
        Fact::VersionSet(set) => &set.metadata,
        Fact::ConfigDigest(digest) => &digest.metadata,
        _ => return None,
    };
    let skip = meta.annotations.as_ref().and_then(|annotations| annotations.get(labels::SKIP));
    Some((meta.uid.as_ref(), meta.generation, meta.deletion_timestamp.is_some(), skip))
}

/// The objects, other than the changed one, whose plan or status reads it.
fn affected(id: &Id, old: Option<&Fact>, new: Option<&Fact>, edited: bool, observed: &dyn Observed) -> Vec<Id> {
    let referring = |id: &Id| observed.find(&Query::Referring(id.clone()));
    let members = |name: &str| observed.find(&Query::In(Kind::Component, name.into()));
    let stack_of = |id: &Id| Kind::Stack.named(&id.namespace);
    let mut woken = Vec::new();
    for fact in [old, new].into_iter().flatten() {
        match fact {
            Fact::Component(component) if edited => woken.push(Kind::Template.named(&component.spec.template)),
            Fact::Stack(stack) if edited => {
                woken.extend(stack.spec.versions_from.as_deref().map(|set| Kind::VersionSet.named(set)));
            }
            Fact::Child(child) if !recounted(old, new) => woken.extend(child.holder().cloned()),
            Fact::Pod(pod) => woken.extend(pod.component().cloned()),
            Fact::Endpoints { component, .. } => woken.extend(component.as_deref().cloned()),
            _ => {}
        }
    }
    let ours = !woken.is_empty();
    match id.kind {
        Kind::Component => woken.extend(referring(id).into_iter().chain([stack_of(id)])),
        Kind::Template if edited => {
            woken.extend(
                referring(id)
                    .into_iter()
                    .flat_map(|user| [stack_of(&user)].into_iter().chain(referring(&user)).chain([user])),
            );
        }
        Kind::Stack if edited => woken.extend(members(&id.name)),
        Kind::VersionSet if edited => {
            woken.extend(referring(id).into_iter().flat_map(|stack| members(&stack.name).into_iter().chain([stack])));
        }
        Kind::Namespace => woken.extend(members(&id.name).into_iter().chain([Kind::Stack.named(&id.name)])),
        Kind::StorageClass => {
            let claims = observed.find(&Query::All(Kind::PersistentVolumeClaim));
            woken.extend(claims.iter().filter_map(|claim| observed.existing(claim)?.component.clone()));
        }
        kind if kind.is_child() => {
            let readers = referring(id).into_iter().filter(|reader| reader.kind == Kind::Deployment);
            woken.extend(readers.map(|deployment| Id { kind: Kind::Component, ..deployment }));
            let holder = |fact: Option<&Fact>| {
                fact.map(|fact| if let Fact::Child(child) = fact { child.component.clone() } else { None })
            };
            if holder(old) != holder(new) {
                woken.extend(claimants(id, observed).into_iter().filter(|claimant| observed.get(claimant).is_some()));
            }
        }
        _ => {}
    }
    // A teardown waits for pods and children to go.
    if ours && observed.stack(&id.namespace).is_some_and(|stack| stack.terminating()) {
        woken.push(stack_of(id));
    }
    woken
}

/// Whether a monitor has changed in nothing but its status, which its owner does not read.
fn recounted(old: Option<&Fact>, new: Option<&Fact>) -> bool {
    let (Some(Fact::Child(old)), Some(Fact::Child(new))) = (old, new) else { return false };
    let (Some(old), Some(new)) = (old.monitor(), new.monitor()) else { return false };
    let unversioned = |meta: &ObjectMeta| ObjectMeta { resource_version: None, ..meta.clone() };
    unversioned(&old.metadata) == unversioned(&new.metadata)
}

/// Whether a HelmRelease has changed in nothing that its monitors are made from. Rendering reads `valuesFrom` anew,
/// and Flux writes status at every interval.
fn renders_alike(old: Option<&Fact>, new: Option<&Fact>) -> bool {
    let (Some(Fact::HelmRelease(old)), Some(Fact::HelmRelease(new))) = (old, new) else { return false };
    let [old, new] = [old, new].map(|one| (&one.uid, one.generation, &one.labels, &one.unreadable, one.deployed()));
    old == new
}

/// The HelmReleases that have monitors, including those that went while we were away.
fn monitored_releases(observed: &dyn Observed) -> Vec<Id> {
    let monitors = observed.find(&Query::All(Kind::WorkloadMonitor));
    monitors.iter().filter_map(|id| observed.existing(id)?.release.clone()).collect()
}

/// The monitors that count a changed pod, or did.
fn monitors(id: &Id, old: Option<&Fact>, new: Option<&Fact>, observed: &dyn Observed) -> Vec<Id> {
    if id.kind != Kind::Pod || matches!((old, new), (Some(Fact::Pod(old)), Some(Fact::Pod(new))) if old == new) {
        return Vec::new();
    }
    let counts = |monitor: &WorkloadMonitor| {
        [old, new].into_iter().flatten().any(|pod| pod.selected_by(&monitor.spec.selector).is_some())
    };
    let mut monitors = observed.find(&Query::In(Kind::WorkloadMonitor, id.namespace.clone()));
    monitors.retain(|id| observed.existing(id).is_some_and(|existing| existing.monitor().is_some_and(counts)));
    monitors
}

/// The HelmReleases and ConfigDigests that read a changed object.
fn flux(id: &Id, old: Option<&Fact>, new: Option<&Fact>, edited: bool, context: &Context) -> Vec<Id> {
    let observed = context.observed();
    let facts = || [old, new].into_iter().flatten();
    let mut woken = Vec::new();
    match id.kind {
        Kind::ConfigMap | Kind::Secret => {
            woken = observed.find(&Query::Referring(id.clone()));
            woken.retain(|reader| matches!(reader.kind, Kind::HelmRelease | Kind::ConfigDigest));
        }
        Kind::HelmRelease => {
            let targets = |digest: &ConfigDigest| {
                facts().any(|fact| matches!(fact, Fact::HelmRelease(release) if digest.spec.targets(release)))
            };
            woken = observed.find(&Query::All(Kind::ConfigDigest));
            woken.retain(|digest| observed.config_digest(&digest.name).is_some_and(|digest| targets(&digest)));
        }
        Kind::Template if edited => {
            let for_components =
                |fact: &Fact| matches!(fact, Fact::Template(blueprint) if blueprint.template.spec.runtime.is_some());
            if !facts().all(for_components) {
                woken = observed.find(&Query::All(Kind::HelmRelease));
            }
        }
        Kind::Namespace => {
            woken = observed.find(&Query::All(Kind::HelmRelease));
            woken.retain(|release| {
                release.namespace == id.name
                    || observed.release(release).is_some_and(|release| release.release_namespace() == &*id.name)
            });
        }
        Kind::WorkloadMonitor if new.is_none() => {
            let troubled = context.release_problems.reasons().into_iter();
            woken.extend(troubled.filter(|(_, reason)| *reason == CONFLICT).map(|(release, _)| release));
        }
        _ => {}
    }
    woken
}
