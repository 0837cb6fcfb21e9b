//! Comparing with a cluster, reading only the objects that the files can affect.

use std::collections::BTreeSet;

use anyhow::Result;
use futures::future::try_join_all;
use stackgate_model::diff::Comparison;
use stackgate_model::observed::{Install, Query};
use stackgate_model::{CachedObject, Id, Kind, Observed, labels};

use super::{objects, parallel};
use crate::check::Input;
use crate::fetch::{Fetched, Fetcher, Filter};

const OURS: Filter<'_> = Filter { labels: Some(labels::OURS), only_metadata: false };
/// Only the metadata of other people's objects is read, since all that matters is that their names are taken.
const THEIRS: Filter<'_> = Filter { labels: Some("app.kubernetes.io/managed-by!=stackgate"), only_metadata: true };

pub async fn compare(input: &Input, namespace: &str, fetcher: &Fetcher) -> Result<Comparison> {
    let install = input.snapshot.install();
    let files = objects(input, namespace)?;
    let in_files: BTreeSet<Id> = files.iter().map(|(id, _)| id.clone()).collect();
    let mut comparison = Comparison::with_cluster(install.clone());

    add(&mut comparison, install, definitions(input, &in_files, namespace, fetcher).await?);
    for unseen in fetcher.unseen() {
        comparison.add_unseen(unseen);
    }
    for (id, object) in &files {
        comparison.apply(id, object);
    }
    let schemas = fetcher.schemas(&comparison.named_kinds()).await?;
    comparison.set_schemas(schemas.clone().into(), input.with_its_crds(schemas).into());

    let namespaces = comparison.namespaces();
    if namespaces.is_empty() {
        return Ok(comparison);
    }
    let mut kinds = comparison.resource_kinds(&namespaces);
    for (group, name) in comparison.inventoried_kinds(&namespaces) {
        if !kinds.iter().any(|kind| kind.name() == name && kind.resource().group == group) {
            kinds.extend(fetcher.kind(&group, &name).await?);
        }
    }
    kinds.extend(Kind::ALL.iter().filter(|kind| kind.is_child()));
    let ours = try_join_all(kinds.iter().map(|kind| fetcher.within(*kind, &namespaces, OURS))).await?;
    let theirs = try_join_all(kinds.iter().map(|kind| fetcher.within(*kind, &namespaces, THEIRS))).await?;
    let mut children: Vec<Fetched> = ours.into_iter().flatten().collect();
    children.extend(fetcher.within(Kind::StorageClass, &namespaces, Filter::default()).await?);
    // The keys of a `hostPath` have copies in Stackgate's namespace.
    let has_host_path = children.iter().any(|(id, _)| id.kind == Kind::PersistentVolume);
    if has_host_path && !namespaces.contains(install.namespace.as_str()) {
        children.extend(fetcher.within(Kind::Secret, &[install.namespace.as_str().into()].into(), OURS).await?);
    }

    add(&mut comparison, install, children);
    for (id, _) in theirs.into_iter().flatten() {
        comparison.add_existing(id, CachedObject::Foreign, None);
    }
    let adoptable = fetcher.named(&comparison.adoptable()).await?;
    add(&mut comparison, install, adoptable);
    for unseen in fetcher.unseen() {
        comparison.add_unseen(unseen);
    }
    for kind in fetcher.unserved() {
        comparison.set_unserved(kind);
    }
    Ok(comparison)
}

/// Fetches the Components that the files may affect, their Templates, Stacks and VersionSets, and the live versions of
/// the files' own objects.
async fn definitions(
    input: &Input,
    in_files: &BTreeSet<Id>,
    namespace: &str,
    fetcher: &Fetcher,
) -> Result<Vec<Fetched>> {
    let mut namespaces = BTreeSet::new();
    for id in in_files {
        match id.kind {
            Kind::Stack | Kind::Namespace => namespaces.insert(id.name.clone()),
            Kind::Component | Kind::ConfigMap | Kind::Secret => namespaces.insert(id.namespace.clone()),
            _ => continue,
        };
    }
    let mut objects = fetcher.within(Kind::Template, &namespaces, Filter::default()).await?;
    let components = if reaches_all_namespaces(input) {
        namespaces.insert(namespace.into());
        fetcher.everywhere(Kind::Component, &namespaces).await?
    } else {
        fetcher.within(Kind::Component, &namespaces, Filter::default()).await?
    };

    let mut wanted = in_files.clone();
    wanted.retain(|id| matches!(id.kind, Kind::Stack | Kind::Namespace | Kind::ConfigMap | Kind::Secret));
    for id in components.iter().map(|(id, _)| id).chain(in_files).filter(|id| id.kind == Kind::Component) {
        wanted.extend([Kind::Stack.named(&id.namespace), Kind::Namespace.named(&id.namespace)]);
    }
    for kind in [Kind::Stack, Kind::Namespace, Kind::ConfigMap, Kind::Secret] {
        objects.extend(fetcher.named(&wanted.iter().filter(|id| id.kind == kind).cloned().collect()).await?);
    }

    let mut version_sets: BTreeSet<Id> = input.snapshot.find(&Query::All(Kind::VersionSet)).into_iter().collect();
    let stored = objects.iter().filter(|(id, _)| id.kind == Kind::Stack);
    let stored = stored.filter_map(|(id, json)| CachedObject::read(id, json, input.snapshot.install()).ok());
    for stack in stored.chain(in_files.iter().filter_map(|id| input.snapshot.get(id))) {
        if let CachedObject::Stack(stack) = stack {
            version_sets.extend(stack.spec.versions_from.iter().map(|name| Kind::VersionSet.named(name)));
        }
    }
    objects.extend(fetcher.named(&version_sets).await?);
    objects.extend(fetcher.revisions_of(&objects).await?);
    objects.extend(components);
    Ok(objects)
}

fn reaches_all_namespaces(input: &Input) -> bool {
    [Kind::Template, Kind::VersionSet].into_iter().any(|kind| !input.snapshot.find(&Query::All(kind)).is_empty())
}

fn add(comparison: &mut Comparison, install: &Install, objects: Vec<Fetched>) {
    let read = parallel::map("Decoding objects", &objects, &|(id, json)| CachedObject::read(id, json, install).ok());
    for ((id, json), cached) in objects.into_iter().zip(read) {
        // An object that does not decode still occupies its name.
        comparison.add_existing(id, cached.unwrap_or(CachedObject::Foreign), Some(json));
    }
}

/// Returns the unreadable objects that are worth reporting. Few users may read a PersistentVolume or a StorageClass, so
/// those are reported only if the files mention storage.
pub fn worth_telling(input: &Input, mut unseen: BTreeSet<Id>) -> BTreeSet<Id> {
    let has_storage =
        input.objects.iter().any(|object| object.node.get("spec").is_some_and(|s| s.get("storage").is_some()));
    unseen.retain(|id| has_storage || !matches!(id.kind, Kind::StorageClass | Kind::PersistentVolume));
    unseen
}
