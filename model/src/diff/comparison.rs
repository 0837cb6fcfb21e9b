//! The world before and after the files are applied, and which Components the files reach.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use kube::core::GroupVersionKind;
use serde_json::Value;

use super::{Diff, Outcome, SecretValues, apply, assumed, outcome, pods::SourceChange, revisions::rolled_out};
use crate::{
    CachedObject, Cause, Id, Kind, Observed, Problems, ResolvedComponent, Snapshot,
    admission::{Judgement, Worlds, judge_object},
    api::Stored,
    checks::ClusterObjects,
    decide::kinds,
    inventory::Inventory,
    labels,
    observed::{Content, Install, Query},
    schemas::Schemas,
};

/// First add what exists, then apply the files, and then ask for the [`Diff`].
pub struct Comparison {
    pub(super) before: Snapshot,
    pub(super) after: Snapshot,
    /// The existing objects that were read whole, as JSON.
    pub(super) bodies: HashMap<Id, Box<str>>,
    /// The objects that the files hold or delete.
    pub(super) named: BTreeSet<Id>,
    /// The objects in `named` whose `spec` is new or changed, and which admission would therefore review.
    edited: BTreeSet<Id>,
    /// The ConfigMaps and Secrets that change.
    pub(super) sources: BTreeMap<Id, SourceChange>,
    /// What the user may not read. An empty name or namespace stands for all.
    unseen: BTreeSet<Id>,
    /// What admission says of each Component's `spec.adopt`.
    pub(super) adoption_problems: BTreeMap<Id, Problems>,
    /// Whether `before` comes from files.
    pub(super) is_offline: bool,
}

impl Comparison {
    pub fn with_cluster(install: Install) -> Self {
        Self {
            before: Snapshot::new(install.clone()),
            after: Snapshot::new(install),
            bodies: HashMap::new(),
            named: BTreeSet::new(),
            edited: BTreeSet::new(),
            sources: BTreeMap::new(),
            unseen: BTreeSet::new(),
            adoption_problems: BTreeMap::new(),
            is_offline: false,
        }
    }

    pub fn with_files(install: Install) -> Self {
        Self { is_offline: true, ..Self::with_cluster(install) }
    }

    /// Adds an object that exists. `json` is none if only its metadata was read.
    pub fn add_existing(&mut self, id: Id, cached: CachedObject, json: Option<Box<str>>) {
        // The controller puts its own children back, whatever a file says of them.
        let is_child = matches!(&cached, CachedObject::Child(child) if child.holder().is_some());
        if is_child || !self.named.contains(&id) {
            self.after.insert(id.clone(), rolled_out(cached.clone()), 0);
        }
        self.bodies.extend(json.map(|json| (id.clone(), json)));
        self.before.insert(id, cached, 0);
    }

    /// Notes that an object could not be read, or with an empty name, a whole kind.
    pub fn add_unseen(&mut self, id: Id) {
        self.unseen.insert(id);
    }

    pub fn set_unserved(&mut self, kind: Kind) {
        self.before.set_served(kind, false);
        self.after.set_served(kind, false);
    }

    pub fn set_schemas(&mut self, before: Arc<Schemas>, after: Arc<Schemas>) {
        self.before.set_schemas(before);
        self.after.set_schemas(after);
    }

    /// Applies an object of the files. One that does not decode changes nothing, and its error is reported elsewhere.
    pub fn apply(&mut self, id: &Id, file: &Value) {
        let live = self.body(id);
        let mut object = match &live {
            Some(live) if !self.is_offline => apply::merge(live, file),
            _ => file.clone(),
        };
        if live.as_ref().is_none_or(|live| live["spec"] != object["spec"]) {
            self.edited.insert(id.clone());
        }
        if (&self.before as &dyn Observed).existing(id).is_some_and(|child| child.holder().is_some()) {
            return;
        }
        self.named.insert(id.clone());
        if matches!(id.kind, Kind::ConfigMap | Kind::Secret) && self.can_see(id) {
            let entries = |object: &Value| Content::decode(id.kind, &object.to_string()).map(|found| found.entries);
            match &live {
                None => drop(self.sources.insert(id.clone(), SourceChange::ComesOrGoes)),
                Some(live) if entries(live) != entries(&object) => {
                    self.sources.insert(id.clone(), SourceChange::Content);
                }
                Some(_) => {}
            }
        }
        if id.kind.is_namespaced() && object["metadata"].is_object() {
            object["metadata"]["namespace"] = (*id.namespace).into();
        }
        if let Ok(cached) = CachedObject::read(id, &object.to_string(), self.after.install()) {
            self.after.insert(id.clone(), rolled_out(cached), 0);
        }
    }

    /// Deletes all that exists and has not been applied, as a GitOps tool prunes it.
    pub fn delete_the_rest(&mut self) {
        let mut gone: Vec<Id> = self.bodies.keys().filter(|id| !self.named.contains(id)).cloned().collect();
        gone.retain(|id| (&self.before as &dyn Observed).existing(id).is_none());
        // A Stack or a namespace takes its Components with it.
        for id in gone.clone().iter().filter(|id| matches!(id.kind, Kind::Stack | Kind::Namespace)) {
            gone.extend(self.after.find(&Query::In(Kind::Component, id.name.clone())));
        }
        // A Template stays for as long as it has Components, so those go first.
        gone.sort_by_key(|id| id.kind == Kind::Template);
        for id in gone {
            if id.kind == Kind::Template && !self.after.find(&Query::Referring(id.clone())).is_empty() {
                continue;
            }
            if matches!(id.kind, Kind::ConfigMap | Kind::Secret) {
                self.sources.insert(id.clone(), SourceChange::ComesOrGoes);
            }
            self.after.remove(&id);
            self.named.insert(id);
        }
    }

    /// The kinds whose schemas the Templates need, before or after.
    pub fn named_kinds(&self) -> HashSet<GroupVersionKind> {
        kinds::named(&self.before).into_iter().chain(kinds::named(&self.after)).collect()
    }

    /// The namespaces in which children may change.
    pub fn namespaces(&self) -> BTreeSet<Box<str>> {
        let mut namespaces: BTreeSet<Box<str>> = self.affected().into_iter().map(|id| id.namespace).collect();
        namespaces.extend(self.sources.keys().map(|source| source.namespace.clone()));
        namespaces
    }

    /// The kinds of the resources that the Components of these namespaces will have.
    pub fn resource_kinds(&self, namespaces: &BTreeSet<Box<str>>) -> BTreeSet<Kind> {
        let mut kinds = BTreeSet::new();
        for world in [&self.before as &dyn Observed, &self.after] {
            for component in
                namespaces.iter().flat_map(|name| world.components(&Query::In(Kind::Component, name.clone())))
            {
                let resolved = ResolvedComponent::new(&component, world);
                let runtime = resolved.template.as_ref().and_then(|compiled| compiled.runtime());
                let resources = runtime.into_iter().flat_map(|runtime| &runtime.resources);
                kinds.extend(resources.filter(|one| one.unknown.is_none()).map(|one| one.schema.kind));
            }
        }
        kinds
    }

    /// The group and kind of all that the inventories in these namespaces list.
    pub fn inventoried_kinds(&self, namespaces: &BTreeSet<Box<str>>) -> BTreeSet<(String, String)> {
        let before: &dyn Observed = &self.before;
        let components =
            namespaces.iter().flat_map(|name| before.components(&Query::In(Kind::Component, name.clone())));
        components.flat_map(|component| Inventory::of(&component).0).map(|entry| (entry.group, entry.kind)).collect()
    }

    /// Fills in what could not be read, and what is adopted. Call it once, after all else has been added and applied.
    pub fn complete(&mut self) {
        assumed::fill_in(self);
        self.adopt();
    }

    /// What admission says of an object of the files, once all the others have been applied.
    pub fn judge(&self, id: &Id) -> Problems {
        let Some(new) = self.after.get(id) else { return Problems::default() };
        if !self.edited.contains(id) {
            return Problems::default();
        }
        let old = self.before.get(id);
        let mut problems = Self::admit(&new, old.as_ref(), &self.after);
        // An edit of a Component that waits its turn in a rollout is judged against the revision that it runs.
        if problems.refuses() && self.waits_its_turn(id) {
            problems = Self::admit(&new, old.as_ref(), &self.before);
        }
        problems.extend(self.adoption_problems.get(id).cloned().unwrap_or_default());
        if let (CachedObject::Component(component), Some(old)) = (&new, &old)
            && !problems.refuses()
            && self.is_deadlocked(&new, old)
        {
            let message = format!(
                "fits only the new Template {:?}, and that fits only the new Component, so each is refused while the \
                 other is as it was; annotate one of them with {}: warn",
                component.spec.template,
                labels::ADMISSION
            );
            problems.add(Cause::Notice, "spec.template", message);
        }
        problems
    }

    /// Runs admission on an object. The checks get an empty view of other people's objects, so those that need one are
    /// left to the cluster.
    fn admit(new: &CachedObject, old: Option<&CachedObject>, after: &dyn Observed) -> Problems {
        let Judgement { mut problems, plans, .. } = judge_object(new, old, after);
        if let Some(plans) = plans {
            let checked = plans.check(Worlds::unchanged(after), &ClusterObjects::default());
            problems.extend(checked.problems.into_iter().chain(checked.predicted));
        }
        problems
    }

    fn waits_its_turn(&self, id: &Id) -> bool {
        let Some(stored) = (&self.before as &dyn Observed).component(id) else { return false };
        let revision = ResolvedComponent::new(&stored, &self.before).template_revision;
        revision.is_some_and(|revision| !revision.is_newest())
            && stored.spec.template_revision.is_none()
            && !self.edited.contains(&Kind::Template.named(&stored.spec.template))
    }

    /// Returns true if a Component's edit and its Template's edit are each refused unless the other is applied first.
    fn is_deadlocked(&self, new: &CachedObject, old: &CachedObject) -> bool {
        let CachedObject::Component(stored) = old else { return false };
        let template = Kind::Template.named(&stored.spec.template);
        self.edited.contains(&template)
            && !self.is_relaxed(&template)
            && crate::plan(stored, &self.after).is_err_and(|problems| problems.refuses())
            && judge_object(new, Some(old), &self.before).problems.refuses()
    }

    /// Whether the object asks for warnings in place of refusals.
    pub(super) fn is_relaxed(&self, id: &Id) -> bool {
        let annotation = match self.after.get(id) {
            Some(CachedObject::Template(compiled)) => {
                compiled.template.annotation(labels::ADMISSION).map(str::to_owned)
            }
            Some(CachedObject::Component(component)) => component.annotation(labels::ADMISSION).map(str::to_owned),
            Some(CachedObject::Stack(stack)) => stack.annotation(labels::ADMISSION).map(str::to_owned),
            Some(CachedObject::VersionSet(set)) => set.annotation(labels::ADMISSION).map(str::to_owned),
            _ => None,
        };
        annotation.as_deref() == Some("warn")
    }

    pub(super) fn is_edited(&self, id: &Id) -> bool {
        self.edited.contains(id)
    }

    /// The values that messages about the files must not show.
    pub fn secret_values(&self) -> SecretValues {
        let mut secrets = SecretValues::default();
        for world in [&self.before as &dyn Observed, &self.after] {
            for id in &self.named {
                secrets.add_those_of(id, world);
            }
        }
        secrets
    }

    /// Compares each affected Component. `map` calls a function for each id and keeps the order, on any threads.
    pub fn diff(&mut self, map: impl Fn(&[Id], &(dyn Fn(&Id) -> Outcome + Sync)) -> Vec<Outcome>) -> Diff {
        let affected: Vec<Id> = self.affected().into_iter().collect();
        let first = map(&affected, &|id| outcome::of(id, self));
        let mut outcomes: BTreeMap<Id, Outcome> = affected.into_iter().zip(first).collect();

        // Pods also roll for a ConfigMap or Secret that is a child, which is known to change only now.
        for outcome in outcomes.values() {
            self.sources.extend(outcome.changed_sources());
        }
        let readers: BTreeSet<Id> = self.sources.keys().flat_map(|source| self.readers_of(source)).collect();
        let readers: Vec<Id> = readers.into_iter().collect();
        let second = map(&readers, &|id| outcome::of(id, self));
        outcomes.extend(readers.into_iter().zip(second));
        Diff::of(outcomes)
    }

    /// The Components whose pods are reloaded for a ConfigMap or Secret.
    fn readers_of(&self, source: &Id) -> Vec<Id> {
        let before: &dyn Observed = &self.before;
        let workloads = before.find(&Query::Referring(source.clone()));
        workloads.iter().filter_map(|id| before.existing(id)?.component.clone()).collect()
    }

    /// Returns the Components that the files hold or delete, and those that depend on any object that the files hold or
    /// delete.
    fn affected(&self) -> BTreeSet<Id> {
        let mut affected = BTreeSet::new();
        let mut seen = BTreeSet::new();
        let mut due: Vec<Id> = self.named.iter().cloned().collect();
        while let Some(id) = due.pop() {
            if !seen.insert(id.clone()) {
                continue;
            }
            let query = match id.kind {
                Kind::Template | Kind::VersionSet | Kind::Component => Query::Referring(id.clone()),
                Kind::Stack | Kind::Namespace => Query::In(Kind::Component, id.name.clone()),
                _ => continue,
            };
            due.extend(self.before.find(&query));
            due.extend(self.after.find(&query));
            if id.kind == Kind::Component {
                affected.insert(id);
            }
        }
        affected
    }

    pub(super) fn body(&self, id: &Id) -> Option<Value> {
        serde_json::from_str(self.bodies.get(id)?).ok()
    }

    /// Whether this object would have been read if it existed.
    pub(super) fn can_see(&self, id: &Id) -> bool {
        let unseen = [id.clone(), id.kind.id(&id.namespace, ""), id.kind.id("", "")];
        unseen.iter().all(|id| !self.unseen.contains(id))
    }

    /// Whether any children may exist without having been read.
    pub(super) fn has_unseen_children(&self) -> bool {
        self.is_offline || self.unseen.iter().any(|id| id.kind.is_child())
    }
}
