//! Which children to delete: those that a plan no longer has, and all of a Component that is being deleted.

use std::{collections::BTreeSet, sync::Arc};

use crate::{
    Id, Kind, Observed, Plan,
    api::{Component, Stored},
    decide::{
        component::has_begun,
        readiness::{held, lingering},
    },
    observed::{LiveChild, Query},
    plan::ChildRole,
};

/// Whether a child's record says that it outlives its Component.
pub(crate) fn is_retained(child: &LiveChild) -> bool {
    child.record.as_ref().is_some_and(|record| record.retained)
}

/// Whether Stackgate may delete this child. Only a Stack's `Delete` policy deletes anything else.
pub(crate) fn is_disposable(child: &LiveChild, component: &Id) -> bool {
    // The objects of resources are not pruned here, but through the inventory.
    if child.id.kind.is_custom() || child.id.namespace != component.namespace || !is_original(child, component) {
        return false;
    }
    // Data is deleted only if its own record allows it, so a claim or key that has lost its annotations is kept.
    match &child.record {
        Some(record) => !record.retained,
        None => !matches!(ChildRole::of(&child.id, component), ChildRole::Key | ChildRole::Storage),
    }
}

/// Whether Stackgate made this very object, or the one that it was restored from. A copy under another name has our
/// labels and annotations too, and may even have our `managedFields`. So it also needs a name that we would give.
fn is_original(child: &LiveChild, component: &Id) -> bool {
    let suffix = child.id.name.strip_prefix(&*component.name);
    let is_recorded_key = |suffix: &str| {
        let key = suffix.strip_prefix('-').unwrap_or_default();
        child.record.as_ref().is_some_and(|record| record.keys.contains_key(key))
    };
    let has_our_name = match (ChildRole::of(&child.id, component), child.id.kind) {
        (ChildRole::Config, _) | (_, Kind::WorkloadMonitor) => true,
        (ChildRole::HookConfig, _) => child.managed || matches!(suffix, Some(".hook-env" | ".hook-config")),
        (ChildRole::Key, _) => suffix.is_some_and(is_recorded_key),
        // Volumes and hooks may have any name. So one that was restored and has not been applied since is left alone.
        (ChildRole::Storage | ChildRole::Hook(_), _) => child.managed,
        (_, Kind::ConfigMap) => false,
        (_, Kind::Certificate) => suffix == Some("-tls"),
        (_, Kind::Service) => matches!(suffix, Some("" | "-peers")),
        _ => suffix == Some(""),
    };
    has_our_name && child.made_by_stackgate()
}

/// Returns the children to prune. Those that old pods may still need are left out until these pods are gone.
pub fn obsolete(component: &Id, plan: &Plan, observed: &dyn Observed) -> Vec<Arc<LiveChild>> {
    let mut children = observed.children(component);
    children.retain(|child| {
        !child.terminating && !is_needed(&child.id, component, plan) && is_disposable(child, component)
    });
    // A Job that has begun is left to finish.
    children.retain(|child| !child.is_unrecorded() || !has_begun(child, component, observed));
    if children.iter().any(|child| child.id.kind.is_used_by_pods()) && has_old_pods(component, observed) {
        children.retain(|child| !child.id.kind.is_used_by_pods());
    }
    children
}

pub(crate) fn is_needed(child: &Id, component: &Id, plan: &Plan) -> bool {
    if plan.children.iter().any(|planned| planned.id == *child) || plan.references.iter().any(|read| read.id == *child)
    {
        return true;
    }
    // A key that a volume was made with is kept as long as the volume, so that the edit can be reverted.
    let key = child.name.strip_prefix(&*component.name).and_then(|rest| rest.strip_prefix('-'));
    let recorded = key.is_some_and(|key| plan.record.keys.contains_key(key));
    let brought = plan.record.brought.values().any(|name| **name == *child.name);
    child.kind == Kind::Secret && (recorded || brought)
}

pub(crate) fn has_old_pods(component: &Id, observed: &dyn Observed) -> bool {
    let workloads = observed.workloads(component);
    let is_updated =
        |child: &LiveChild| child.workload().is_some_and(|live| live.current && live.total == live.updated);
    if workloads.len() > 1 || !workloads.iter().all(|child| is_updated(child)) {
        return true;
    }
    // A Job keeps the spec that it was started with.
    observed.pods(&Query::Pods(component.clone())).iter().any(|(_, pod)| pod.terminating || pod.job().is_some())
}

/// The next step in deleting a Component.
#[derive(Debug)]
pub enum Cleanup {
    Delete(Vec<Arc<LiveChild>>),
    Wait {
        what: String,
        /// The ReplicaSets to delete, which still run pods although their Deployment is gone. The garbage collector can
        /// miss a Deployment that is deleted and recreated while its watch is down.
        strays: BTreeSet<String>,
    },
    Done,
}

/// Whether the Component's workload now belongs to someone else. Its pods keep our labels, but must not be waited for.
pub(crate) fn taken_over(component: &Id, observed: &dyn Observed) -> bool {
    let pods = observed.pods(&Query::Pods(component.clone()));
    pods.iter().filter_map(|(_, pod)| pod.workload_kind()).any(|kind| {
        let id = Id { kind, ..component.clone() };
        observed.get(&id).is_some() && observed.child(component, &id).is_none()
    })
}

/// Returns the ReplicaSet of each running pod of the Component.
fn replica_set_of_each_pod(component: &Id, observed: &dyn Observed) -> Vec<String> {
    let pods = observed.pods(&Query::Pods(component.clone()));
    let running = pods.iter().filter(|(_, pod)| !pod.terminating && pod.workload_kind() == Some(Kind::Deployment));
    running.filter_map(|(_, pod)| Some(pod.ours.as_ref()?.replica_set.clone())).collect()
}

/// Returns the ReplicaSets that still run pods of a Component that has no workload.
pub(crate) fn replica_sets_left(component: &Id, observed: &dyn Observed) -> BTreeSet<String> {
    if observed.workload(component).is_some() {
        return BTreeSet::new();
    }
    replica_set_of_each_pod(component, observed).into_iter().collect()
}

/// Returns the ReplicaSets of the Component's pods, if there are more pods than its Deployment has rolled out. One of
/// them may then belong to an earlier Deployment that the garbage collector has missed.
pub(crate) fn replica_sets_in_doubt(component: &Id, observed: &dyn Observed) -> BTreeSet<String> {
    let Some(deployment) = observed.workload(component) else { return BTreeSet::new() };
    let Some(live) = deployment.workload() else { return BTreeSet::new() };
    if deployment.id.kind != Kind::Deployment || !live.complete() {
        return BTreeSet::new();
    }
    let of_each_pod = replica_set_of_each_pod(component, observed);
    if of_each_pod.len() <= usize::try_from(live.total).unwrap_or_default() {
        return BTreeSet::new();
    }
    of_each_pod.into_iter().collect()
}

/// Whether the Component is being deleted with `--cascade=orphan`. The garbage collector soon removes this finalizer, so
/// a reconcile may never see it, and has to ask [`is_orphaned`] too.
pub(crate) fn is_orphaning(component: &Component) -> bool {
    component.finalizers().iter().any(|finalizer| finalizer == "orphan")
}

/// Whether a child has to be left in place when its Component is deleted.
pub(crate) fn is_orphaned(child: &LiveChild, component: &Component) -> bool {
    let has_lost_its_owner = child.applied.split_once('/').is_some_and(|(_, uid)| uid == component.uid());
    // An adopted object gets its owner reference with its first apply. Until then nothing on it shows whether the
    // deletion was meant to orphan it.
    let is_yet_to_be_owned = child.kept.is_some() && !child.made_by_stackgate();
    child.owner.is_none() && (has_lost_its_owner || is_yet_to_be_owned)
}

/// Returns the next step in deleting a Component. The pods go first, so that they keep their Service and config while
/// they shut down.
pub fn cleanup(component: &Component, observed: &dyn Observed) -> Cleanup {
    let id = Kind::Component.id_of(component);
    if is_orphaning(component) {
        return Cleanup::Done;
    }
    let orphaned = |child: &LiveChild| is_orphaned(child, component);
    let mut workloads = observed.children(&id);
    workloads.retain(|child| child.id.kind.is_workload() && (child.id.name == id.name || is_disposable(child, &id)));
    if !workloads.iter().any(|workload| orphaned(workload)) && !taken_over(&id, observed) {
        let (terminating, running): (Vec<_>, Vec<_>) = workloads.into_iter().partition(|workload| workload.terminating);
        let pods = observed.pods(&Query::Pods(id.clone()));
        let strays = replica_sets_left(&id, observed);
        if !running.is_empty() {
            return Cleanup::Delete(running);
        } else if !pods.is_empty() {
            return Cleanup::Wait { what: lingering(&pods), strays };
        } else if let Some(workload) = terminating.first() {
            return Cleanup::Wait { what: held(&workload.id, &workload.finalizers), strays };
        }
    }
    let mut rest = observed.children(&id);
    rest.retain(|child| !child.terminating && !orphaned(child) && is_disposable(child, &id));
    if rest.is_empty() { Cleanup::Done } else { Cleanup::Delete(rest) }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{labels, world::World};

    const DB: &str = "
        kind: Template
        metadata: {name: db}
        spec: {keys: [{name: admin}], runtime: {pod: {containers: [{name: db, image: db}]}}}
        ---
        kind: Component
        metadata: {name: db}
        spec: {template: db, keys: {admin: {secretRef: {name: db-admin}}}}";

    /// An object with the labels of the Component `db`.
    fn labelled(kind: &str, name: &str, mut metadata: Value) -> String {
        metadata["name"] = name.into();
        metadata["labels"] = json!({labels::MANAGED_BY: "stackgate", labels::COMPONENT: "db"});
        json!({"kind": kind, "metadata": metadata}).to_string()
    }

    fn child(kind: &str, name: &str, record: &str) -> String {
        let managers = json!([{"manager": "stackgate", "operation": "Apply"}]);
        labelled(kind, name, json!({"annotations": {labels::RECORD: record}, "managedFields": managers}))
    }

    fn names(children: &[Arc<LiveChild>]) -> Vec<&str> {
        children.iter().map(|child| &*child.id.name).collect()
    }

    #[test]
    fn what_only_carries_our_labels_or_is_a_copy_is_never_deleted() {
        let annotated = json!({"annotations": {labels::APPLIED: "0123/old-uid"}});
        let mut derived = annotated.clone();
        derived["ownerReferences"] = json!([{"kind": "Ingress", "uid": "1", "controller": true}]);
        let objects = [
            labelled("Certificate", "db-tls", derived),
            labelled("Service", "db", json!({})),
            labelled("Service", "db-preview", annotated.clone()),
            labelled("ConfigMap", "db-env-backup", annotated.clone()),
            labelled(
                "WorkloadMonitor",
                "copy",
                json!({"annotations": {labels::APPLIED: "0/", labels::APPLIED_NAME: "db"}}),
            ),
            child("ConfigMap", "mirror", ""),
            labelled("ConfigMap", "db-env", annotated),
        ];
        let world = World::of(&objects.join("---")).with(DB);
        let pruned = obsolete(&Kind::Component.id("shop", "db"), &world.plan("db").unwrap(), world.observed());
        assert_eq!(names(&pruned), ["db-env"], "only the restored ConfigMap is ours");
        let Cleanup::Delete(deleted) = cleanup(&world.component("db"), world.observed()) else { panic!() };
        assert_eq!(names(&deleted), ["db-env"]);
    }

    #[test]
    fn an_adopted_workload_is_deleted_only_once_it_has_been_applied() {
        let step = |metadata: Value| {
            let world = World::of(&labelled("Deployment", "db", metadata)).with(DB);
            cleanup(&world.component("db"), world.observed())
        };
        let mut adopted = json!({"annotations": {labels::ADOPTED: "{}"}});
        assert!(matches!(step(adopted.clone()), Cleanup::Done));
        adopted["managedFields"] = json!([{"manager": "stackgate", "operation": "Apply"}]);
        assert!(matches!(step(adopted), Cleanup::Delete(_)));
    }

    #[test]
    fn data_is_deleted_only_on_the_word_of_its_own_record() {
        let (kept, unkept) = (
            r#"{"template":"db","retained":true,"keys":{"recorded":"x"}}"#,
            r#"{"template":"db","retained":false,"keys":{"admin":"a","old":"a","recorded":"x"}}"#,
        );
        let children = [
            child("PersistentVolumeClaim", "db-retained", kept),
            child("Secret", "db-recorded", unkept),
            child("PersistentVolumeClaim", "db-scratch", r#"{"template":"db","retained":false}"#),
            child("PersistentVolumeClaim", "db-unrecorded", "not json"),
            child("Secret", "db-admin", unkept),
            child("Secret", "db-env", ""),
            child("Secret", "db-old", unkept),
            child("Secret", "db-unrecorded", ""),
        ];
        let world = World::of(&children.join("---")).with(DB);
        let pruned = obsolete(&Kind::Component.id("shop", "db"), &world.plan("db").unwrap(), world.observed());
        assert_eq!(names(&pruned), ["db-env", "db-old", "db-scratch"]);
        let Cleanup::Delete(deleted) = cleanup(&world.component("db"), world.observed()) else { panic!() };
        assert_eq!(names(&deleted), ["db-admin", "db-env", "db-old", "db-recorded", "db-scratch"]);
    }
}
