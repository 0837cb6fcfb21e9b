//! Which objects have to be reconciled when something in the cluster changes.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::{
    CachedObject, Id, Kind, Observed,
    api::{ConfigDigest, Stored, WorkloadMonitor},
    labels,
    observed::{Query, State},
    plan::claimants,
};

/// A change of one object. `old` is `None` if it was created, and `new` is `None` if it was deleted.
pub struct Change<'a> {
    pub id: &'a Id,
    pub old: Option<&'a CachedObject>,
    pub new: Option<&'a CachedObject>,
}

/// Returns the HelmReleases that have monitors, including releases that were deleted while there was no leader.
pub fn monitored_releases(observed: &dyn Observed) -> Vec<Id> {
    let monitors = observed.find(&Query::All(Kind::WorkloadMonitor));
    monitors.iter().filter_map(|id| observed.existing(id)?.release.clone()).collect()
}

/// Returns the Components whose Jobs have an unrecorded result, including those deleted while there was no leader.
pub fn with_held_jobs(observed: &dyn Observed) -> Vec<Id> {
    let jobs = observed.find(&Query::All(Kind::Job));
    let held = jobs.iter().filter_map(|id| observed.existing(id)).filter(|job| job.is_unrecorded());
    held.filter_map(|job| job.component.clone()).collect()
}

/// The objects to reconcile when another project's CRD has been installed or removed.
pub fn on_served(kind: Kind, observed: &dyn Observed) -> Vec<Id> {
    if kind.is_custom() {
        let users = super::kinds::users(observed).into_iter();
        return users.filter(|(_, kinds)| kinds.contains(&kind)).map(|(user, _)| user).collect();
    }
    if kind.is_child() {
        return observed.find(&Query::All(Kind::Component));
    }
    [observed.find(&Query::All(Kind::ConfigDigest)), monitored_releases(observed)].concat()
}

/// Returns the objects to reconcile after a change of the schemas that Templates are compiled against.
pub fn on_schemas(observed: &dyn Observed) -> Vec<Id> {
    let mut woken = observed.find(&Query::All(Kind::Template));
    for (user, _) in super::kinds::users(observed) {
        woken.extend(observed.find(&Query::Referring(user.clone())));
        woken.push(user);
    }
    woken
}

impl Change<'_> {
    /// Whether its author has edited one of our objects, as opposed to its status having changed.
    pub fn is_edit(&self) -> bool {
        intent(self.old) != intent(self.new)
    }

    /// Whether the changed object itself has to be reconciled. Flux writes a HelmRelease's status at every interval,
    /// and rendering its monitors again would read all of its `valuesFrom`.
    pub fn wakes_itself(&self) -> bool {
        let (Some(CachedObject::HelmRelease(old)), Some(CachedObject::HelmRelease(new))) = (self.old, self.new) else {
            return true;
        };
        let [old, new] = [old, new].map(|one| (&one.uid, one.generation, &one.labels, &one.unreadable, one.deployed()));
        old != new
    }

    /// The other objects whose plan or status reads the changed one.
    pub fn wakes(&self, observed: &dyn Observed) -> Vec<Id> {
        let mut woken = self.owners();
        // A teardown waits for pods and children to go.
        if !woken.is_empty() && observed.stack(&self.id.namespace).is_some_and(|stack| stack.terminating()) {
            woken.push(stack_of(self.id));
        }
        woken.extend(self.components_and_stacks(observed));
        woken.extend(super::rollout::wakes(self, observed));
        woken.extend(self.monitors(observed));
        woken.extend(self.releases_and_digests(observed));
        woken
    }

    fn versions(&self) -> impl Iterator<Item = &CachedObject> {
        self.old.into_iter().chain(self.new)
    }

    /// Returns the objects that the changed one belongs to or uses, before or after the change.
    fn owners(&self) -> Vec<Id> {
        let mut owners = Vec::new();
        for version in self.versions() {
            match version {
                CachedObject::Component(component) if self.is_edit() => {
                    owners.push(Kind::Template.named(&component.spec.template));
                }
                CachedObject::Stack(stack) if self.is_edit() => {
                    owners.extend(stack.spec.versions_from.as_deref().map(|set| Kind::VersionSet.named(set)));
                }
                CachedObject::Child(child) if !self.is_monitor_status() => {
                    owners.extend(child.holder().cloned());
                    owners.extend(child.cron_job().map(|cron_job| Id { kind: Kind::Component, ..cron_job }));
                }
                CachedObject::Pod(pod) => owners.extend(pod.component().cloned()),
                CachedObject::Endpoints { component, .. } => owners.extend(component.as_deref().cloned()),
                _ => {}
            }
        }
        owners
    }

    fn components_and_stacks(&self, observed: &dyn Observed) -> Vec<Id> {
        let id = self.id;
        let referring = |id: &Id| observed.find(&Query::Referring(id.clone()));
        let members = |stack: &Id| observed.find(&Query::In(Kind::Component, stack.name.clone()));
        let mut woken = Vec::new();
        match id.kind {
            Kind::Component => {
                woken = referring(id);
                woken.push(stack_of(id));
            }
            Kind::Template if self.is_edit() => {
                for user in referring(id) {
                    woken.push(stack_of(&user));
                    woken.extend(referring(&user));
                    woken.push(user);
                }
            }
            Kind::Stack if self.is_edit() => woken = members(id),
            Kind::VersionSet if self.is_edit() => {
                for stack in referring(id) {
                    woken.extend(members(&stack));
                    woken.push(stack);
                }
            }
            Kind::Namespace => {
                woken = members(id);
                woken.push(Kind::Stack.named(&id.name));
            }
            Kind::StorageClass => {
                let claims = observed.find(&Query::All(Kind::PersistentVolumeClaim));
                woken.extend(claims.iter().filter_map(|claim| observed.existing(claim)?.component.clone()));
            }
            // A `hostPath` volume is pinned only once the node of its first pod is known.
            Kind::Node if self.old.is_none() => {
                for volume in observed.find(&Query::All(Kind::PersistentVolume)) {
                    if let Some(existing) = observed.existing(&volume)
                        && matches!(&existing.state, State::Volume(volume) if volume.affinity.is_none())
                    {
                        woken.extend(existing.component.clone());
                    }
                }
            }
            Kind::Node if self.changes_node_readiness() => {
                let sets = observed.find(&Query::All(Kind::DaemonSet));
                woken.extend(sets.iter().filter_map(|set| observed.existing(set)?.component.clone()));
            }
            kind if kind.is_child() => {
                let readers = referring(id).into_iter().filter(|reader| reader.kind.is_workload());
                woken.extend(readers.map(|workload| Id { kind: Kind::Component, ..workload }));
                if self.changes_hands() {
                    woken.extend(claimants(id, observed).into_iter().filter(|id| observed.get(id).is_some()));
                }
            }
            _ => {}
        }
        woken
    }

    fn changes_node_readiness(&self) -> bool {
        let is_ready = |node: Option<&CachedObject>| matches!(node, Some(CachedObject::Node { ready: true, .. }));
        is_ready(self.old) != is_ready(self.new)
    }

    /// Whether the name of a child has been taken or freed, or has passed to another Component.
    fn changes_hands(&self) -> bool {
        let holder = |version: &CachedObject| {
            if let CachedObject::Child(child) = version { child.component.clone() } else { None }
        };
        self.old.map(holder) != self.new.map(holder)
    }

    /// Whether a monitor has changed in nothing but its status, which its owner does not read.
    fn is_monitor_status(&self) -> bool {
        let (Some(CachedObject::Child(old)), Some(CachedObject::Child(new))) = (self.old, self.new) else {
            return false;
        };
        let (Some(old), Some(new)) = (old.monitor(), new.monitor()) else { return false };
        let unversioned = |meta: &ObjectMeta| ObjectMeta { resource_version: None, ..meta.clone() };
        unversioned(&old.metadata) == unversioned(&new.metadata)
    }

    /// Returns the monitors that select the changed pod, before or after the change.
    fn monitors(&self, observed: &dyn Observed) -> Vec<Id> {
        let unchanged =
            matches!((self.old, self.new), (Some(CachedObject::Pod(old)), Some(CachedObject::Pod(new))) if old == new);
        if self.id.kind != Kind::Pod || unchanged {
            return Vec::new();
        }
        let counts =
            |monitor: &WorkloadMonitor| self.versions().any(|pod| pod.selected_by(&monitor.spec.selector).is_some());
        let mut monitors = observed.find(&Query::In(Kind::WorkloadMonitor, self.id.namespace.clone()));
        monitors.retain(|id| observed.existing(id).is_some_and(|existing| existing.monitor().is_some_and(counts)));
        monitors
    }

    fn releases_and_digests(&self, observed: &dyn Observed) -> Vec<Id> {
        let id = self.id;
        let mut woken = Vec::new();
        match id.kind {
            Kind::ConfigMap | Kind::Secret => {
                woken = observed.find(&Query::Referring(id.clone()));
                woken.retain(|reader| matches!(reader.kind, Kind::HelmRelease | Kind::ConfigDigest));
            }
            Kind::HelmRelease => {
                let targets = |digest: &ConfigDigest| {
                    self.versions()
                        .any(|one| matches!(one, CachedObject::HelmRelease(release) if digest.spec.targets(release)))
                };
                woken = observed.find(&Query::All(Kind::ConfigDigest));
                woken.retain(|digest| observed.config_digest(&digest.name).is_some_and(|digest| targets(&digest)));
            }
            Kind::Template if self.is_edit() => {
                let is_for_components = |one: &CachedObject| matches!(one, CachedObject::Template(compiled) if compiled.template.spec.is_for_components());
                if !self.versions().all(is_for_components) {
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
            _ => {}
        }
        woken
    }
}

fn stack_of(id: &Id) -> Id {
    Kind::Stack.named(&id.namespace)
}

/// Returns the parts of a Stackgate object's metadata that change when its author edits it.
fn intent(object: Option<&CachedObject>) -> Option<impl PartialEq> {
    let meta: &ObjectMeta = match object? {
        CachedObject::Template(compiled) => &compiled.template.metadata,
        CachedObject::Component(component) => &component.metadata,
        CachedObject::Stack(stack) => &stack.metadata,
        CachedObject::VersionSet(set) => &set.metadata,
        CachedObject::ConfigDigest(digest) => &digest.metadata,
        _ => return None,
    };
    let requests = [labels::SKIP, labels::RERUN, labels::ROLLOUT].map(|key| meta.annotations.as_ref()?.get(key));
    Some((meta.uid.as_ref(), meta.generation, meta.deletion_timestamp.is_some(), requests))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::world::World;

    const SHOP: &str = r#"
        {kind: Template, metadata: {name: t}, spec: {runtime: {pod: {containers: [{name: a, image: a}]}}}}
        ---
        {kind: Stack, metadata: {name: shop}, spec: {versionsFrom: set}}
        ---
        {kind: Component, metadata: {name: db}, spec: {template: t}}
        ---
        {kind: Component, metadata: {name: web}, spec: {template: other, dependsOn: [db]}}
        ---
        {kind: Component, metadata: {name: far, namespace: far}, spec: {template: other}}
        ---
        kind: Deployment
        metadata:
          name: web
          labels: {app.kubernetes.io/managed-by: stackgate, stackgate.dev/component: web}
          annotations: {stackgate.dev/reload-sources: '{"Secret/token": "a"}'}
        ---
        kind: PersistentVolume
        metadata:
          name: stackgate.shop.db.data
          labels: {app.kubernetes.io/managed-by: stackgate, stackgate.dev/component: db, stackgate.dev/namespace: shop}
        ---
        {kind: WorkloadMonitor, metadata: {name: counts}, spec: {selector: {app: a}}}
        ---
        {kind: HelmRelease, metadata: {name: chart}, spec: {valuesFrom: [{kind: Secret, name: values}]}}
        ---
        kind: ConfigDigest
        metadata: {name: digest}
        spec: {sources: [{kind: Secret, namespace: shop, name: values}], targets: [{name: chart}]}"#;

    /// The names of the objects that are woken when this one is applied.
    fn woken(yaml: &str) -> String {
        let world = World::of(SHOP);
        let (id, new) = world.read(yaml);
        let old = world.observed().get(&id);
        let woken = Change { id: &id, old: old.as_ref(), new: Some(&new) }.wakes(world.observed());
        let names: BTreeSet<&str> = woken.iter().map(|id| &*id.name).collect();
        Vec::from_iter(names).join(" ")
    }

    #[test]
    fn a_change_wakes_those_who_read_it_and_nobody_else() {
        let runtime = "spec: {runtime: {pod: {containers: [{name: a, image: a}]}}}";
        let table = [
            (format!("{{kind: Template, metadata: {{name: t, generation: 2}}, {runtime}}}"), "db shop web"),
            (format!("{{kind: Template, metadata: {{name: t}}, {runtime}, status: {{components: 1}}}}"), ""),
            ("{kind: Template, metadata: {name: new}, spec: {release: {chart: a}}}".into(), "chart"),
            ("{kind: Component, metadata: {name: db}, spec: {template: t}, status: {}}".into(), "shop web"),
            ("{kind: Component, metadata: {name: db, generation: 2}, spec: {template: u}}".into(), "shop t u web"),
            ("{kind: Stack, metadata: {name: shop, annotations: {stackgate.dev/skip: 'true'}}}".into(), "db set web"),
            ("{kind: VersionSet, metadata: {name: set}}".into(), "db shop web"),
            ("{kind: Namespace, metadata: {name: far}}".into(), "far"),
            ("{kind: Node, metadata: {name: new}}".into(), "db"),
            ("{kind: Secret, metadata: {name: token}}".into(), "web"),
            ("{kind: Secret, metadata: {name: values}}".into(), "chart digest"),
            ("{kind: Secret, metadata: {name: db-admin}}".into(), "db"),
            ("{kind: Secret, metadata: {name: token, namespace: far}}".into(), ""),
            ("{kind: Pod, metadata: {name: p, labels: {app: a}}}".into(), "counts"),
            ("{kind: Pod, metadata: {name: p, labels: {app: b}}}".into(), ""),
            ("{kind: HelmRelease, metadata: {name: chart}}".into(), "digest"),
            ("{kind: HelmRelease, metadata: {name: untargeted}}".into(), ""),
        ];
        for (object, expected) in table {
            assert_eq!(woken(&object), expected, "{object}");
        }
    }

    #[test]
    fn a_release_is_not_rendered_again_for_a_status_that_says_nothing_new() {
        let world = World::default();
        let release = |rest| world.read(&format!("{{kind: HelmRelease, metadata: {{name: chart}}, {rest}}}"));
        let (id, old) = release("status: {}");
        let wakes = |rest| Change { id: &id, old: Some(&old), new: Some(&release(rest).1) }.wakes_itself();
        assert!(!wakes("status: {lastHandledReconcileAt: now}"));
        assert!(wakes("status: {history: [{version: 1, status: deployed}]}"));
    }
}
