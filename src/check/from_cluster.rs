//! `--cluster`: fetching the objects that the files refer to but do not contain.

use std::collections::BTreeSet;
use std::io::{self, Write};

use anyhow::Result;
use stackgate_model::decide::kinds;
use stackgate_model::observed::Query;
use stackgate_model::schemas::Schemas;
use stackgate_model::{Id, Kind, Observed, ResolvedComponent, Snapshot};

use super::{Input, InputArgs};
use crate::fetch::{Fetched, Fetcher, Filter, describe_unseen};

// The flags that `check` and `render` share.
#[derive(clap::Args)]
pub struct FromCluster {
    /// Take the Templates, Stacks, VersionSets, schemas and Components that the files lack from the cluster
    #[arg(long, help_heading = "Cluster")]
    cluster: bool,
}

impl FromCluster {
    pub async fn load(&self, args: &InputArgs) -> Result<Input> {
        if !self.cluster {
            return Input::load(args);
        }
        let fetcher = Fetcher::connect(&args.connection).await?;
        let mut input = Input::read(&args.or_namespace(&fetcher.namespace))?;
        fetch_the_rest(&mut input.snapshot, &fetcher).await?;
        let schemas = fetcher.schemas(&kinds::named(&input.snapshot)).await?;
        input.snapshot.set_schemas(input.with_its_crds(schemas).into());

        // An unreadable Namespace is not reported here, because the `namespaceSelector` check reports that itself.
        let mut unseen = fetcher.unseen();
        unseen.retain(|id| id.kind != Kind::Namespace);
        drop(fetcher);
        if !unseen.is_empty() {
            let unseen = describe_unseen(&unseen).join("; ");
            writeln!(io::stderr(), "warning: you may not read {unseen}; what the files lack of that counts as absent")?;
        }
        input.add_releases()?;
        Ok(input)
    }
}

impl InputArgs {
    /// Returns a copy that uses this namespace, unless `--namespace` was given.
    pub fn or_namespace(&self, namespace: &str) -> Self {
        Self { namespace: self.namespace.clone().or_else(|| Some(namespace.to_owned())), ..self.clone() }
    }
}

impl Input {
    /// Adds the CRDs among the files to a cluster's schemas, since they would be applied too.
    pub fn with_its_crds(&self, schemas: Schemas) -> Schemas {
        super::input::with_crds(&self.files, schemas)
    }
}

async fn fetch_the_rest(snapshot: &mut Snapshot, fetcher: &Fetcher) -> Result<()> {
    let namespaces: BTreeSet<Box<str>> =
        snapshot.find(&Query::All(Kind::Component)).into_iter().map(|id| id.namespace).collect();
    // All Templates are fetched, since a Template may name any other, and the hint for a misspelt name needs the
    // existing names.
    let mut templates = fetcher.within(Kind::Template, &namespaces, Filter::default()).await?;
    templates.retain(|(id, _)| snapshot.get(id).is_none());
    add(snapshot, fetcher.revisions_of(&templates).await?);
    add(snapshot, templates);
    for kind in [Kind::Stack, Kind::Namespace] {
        let ids = lacking(snapshot, namespaces.iter().map(|name| kind.named(name)));
        add(snapshot, fetcher.named(&ids).await?);
    }
    let observed: &dyn Observed = snapshot;
    let stacks = observed.find(&Query::All(Kind::Stack));
    let names = stacks.iter().filter_map(|id| observed.stack(&id.name)?.spec.versions_from.clone());
    let version_sets = lacking(snapshot, names.map(|name| Kind::VersionSet.named(&name)));
    let version_sets = fetcher.named(&version_sets).await?;
    add(snapshot, fetcher.revisions_of(&version_sets).await?);
    add(snapshot, version_sets);

    // A Component that is fetched may name others in turn.
    let mut asked = BTreeSet::new();
    loop {
        let mut wanted = lacking(snapshot, dependencies(snapshot));
        wanted.retain(|id| asked.insert(id.clone()));
        if wanted.is_empty() {
            return Ok(());
        }
        add(snapshot, fetcher.named(&wanted).await?);
    }
}

fn dependencies(observed: &dyn Observed) -> Vec<Id> {
    let mut ids = Vec::new();
    for component in observed.components(&Query::All(Kind::Component)) {
        let resolved = ResolvedComponent::new(&component, observed);
        ids.extend(resolved.depends_on().iter().map(|name| Kind::Component.id(&resolved.id.namespace, name)));
    }
    ids
}

fn lacking(snapshot: &Snapshot, ids: impl IntoIterator<Item = Id>) -> BTreeSet<Id> {
    ids.into_iter().filter(|id| snapshot.get(id).is_none()).collect()
}

/// Adds fetched objects to the snapshot. An object in the files takes precedence, and one that does not decode is
/// skipped.
fn add(snapshot: &mut Snapshot, objects: Vec<Fetched>) {
    for (id, json) in objects {
        if snapshot.get(&id).is_none() {
            drop(snapshot.read(id, &json));
        }
    }
}
