//! `spec.adopt`: taking over objects that run already.
//!
//! Admission records the uids of the objects that the requester could have changed by hand. The controller gives those
//! Stackgate's labels, and from then on they are children like any other. Both first plan as if that had happened, so
//! nothing is taken for a Component that could not use it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, PoisonError},
};

use serde_json::{Value, json};

use super::reload::HashKey;
use crate::{
    CachedObject, Id, Kind, Observed, Plan, Problems, ResolvedComponent,
    api::{Component, Stored},
    labels,
    observed::{Install, Kept, Overlay, Query},
    plan::{ChildRole, plan_after},
    schemas::Schemas,
};

/// The kinds of the children that are named like their Component.
const NAMED_ALIKE: [Kind; 8] = [
    Kind::Deployment,
    Kind::StatefulSet,
    Kind::DaemonSet,
    Kind::CronJob,
    Kind::Service,
    Kind::ServiceAccount,
    Kind::Ingress,
    Kind::PodDisruptionBudget,
];

pub fn is_requested(component: &Component) -> bool {
    component.spec.adopt || component.spec.storage.values().any(|volume| volume.claim_name.is_some())
}

/// Returns the objects that the Component might adopt: those with the name of one of its children and no Stackgate
/// owner. Some of them may not exist.
pub fn candidates(component: &Component, observed: &dyn Observed) -> BTreeSet<Id> {
    let id = Kind::Component.id_of(component);
    let claims = component.spec.storage.values().filter_map(|volume| volume.claim_name.as_deref());
    let mut candidates: BTreeSet<Id> = claims.map(|name| Kind::PersistentVolumeClaim.id(&id.namespace, name)).collect();
    if component.spec.adopt {
        let noting = Noting { base: observed, asked: Mutex::default() };
        let resolved = ResolvedComponent::new(component, &noting);
        drop(plan_after(None, &resolved));
        // The Template may be applied later, and the Component is not reviewed again then.
        if resolved.template.is_none() {
            candidates.extend(NAMED_ALIKE.map(|kind| Id { kind, ..id.clone() }));
            let mut claims = observed.find(&Query::In(Kind::PersistentVolumeClaim, id.namespace.clone()));
            claims.retain(|claim| claim.name.contains(&format!("{}-", id.name)));
            candidates.extend(claims);
        }
        let asked = noting.asked.into_inner().unwrap_or_else(PoisonError::into_inner);
        // A resource is also looked up under its built-in kind, and must not be adopted as both.
        let resources = asked.iter().filter(|id| id.kind.is_custom());
        let twins: BTreeSet<Id> =
            resources.filter_map(|id| Some(Id { kind: id.kind.built_in()?, ..id.clone() })).collect();
        candidates.extend(asked.difference(&twins).cloned());
    }
    candidates.retain(|candidate| {
        let is_free = candidate.kind.is_custom() || observed.get(candidate).is_some();
        is_free
            && can_be_adopted(candidate, &id)
            && observed.existing(candidate).is_none_or(|child| child.holder().is_none())
    });
    candidates
}

/// Whether an object can be adopted. A Job is immutable. A key's Secret would lose its other entries, so users name it
/// in a `secretRef` instead.
fn can_be_adopted(object: &Id, component: &Id) -> bool {
    match object.kind {
        Kind::Job | Kind::PersistentVolume | Kind::WorkloadMonitor => false,
        Kind::ConfigMap | Kind::Secret => ChildRole::of(object, component) == ChildRole::Config,
        kind => kind.is_child(),
    }
}

/// Records which objects planning looks up. Planning looks up every child's name, even if it fails.
struct Noting<'a> {
    base: &'a dyn Observed,
    asked: Mutex<BTreeSet<Id>>,
}

impl Observed for Noting<'_> {
    fn install(&self) -> &Install {
        self.base.install()
    }

    fn get(&self, id: &Id) -> Option<CachedObject> {
        self.asked.lock().unwrap_or_else(PoisonError::into_inner).insert(id.clone());
        self.base.get(id)
    }

    fn find(&self, query: &Query) -> Vec<Id> {
        self.base.find(query)
    }

    fn serves(&self, kind: Kind) -> bool {
        self.base.serves(kind)
    }

    fn schemas(&self) -> Arc<Schemas> {
        self.base.schemas()
    }
}

/// A live object that belongs to no Component.
#[derive(Clone, Debug)]
pub struct Candidate {
    pub id: Id,
    object: Value,
}

impl Candidate {
    /// Returns none for an object that Stackgate has made or taken already.
    pub fn new(id: Id, object: Value) -> Option<Self> {
        let metadata = &object["metadata"];
        let is_ours = metadata["labels"][labels::MANAGED_BY] == labels::STACKGATE
            && metadata["labels"][labels::COMPONENT].is_string();
        (!is_ours).then_some(Self { id, object })
    }

    pub fn uid(&self) -> &str {
        self.object["metadata"]["uid"].as_str().unwrap_or_default()
    }

    /// Returns the reason why the object cannot be adopted, if there is one.
    pub fn obstacle(&self) -> Option<String> {
        let metadata = &self.object["metadata"];
        if metadata["deletionTimestamp"].is_string() {
            return Some(format!("{} is being deleted; wait until it is gone", self.id));
        }
        let owner = metadata["ownerReferences"].as_array()?.iter().find(|owner| owner["controller"] == true)?;
        let kind = owner["kind"].as_str().unwrap_or_default();
        let fix = match (self.id.kind, kind) {
            (Kind::PersistentVolumeClaim, "StatefulSet") => {
                "set its persistentVolumeClaimRetentionPolicy to Retain first"
            }
            _ => "delete that with --cascade=orphan first",
        };
        Some(format!("{} is controlled by {kind} {}; {fix}", self.id, owner["name"]))
    }

    /// If a tool such as Helm or Flux manages the object, returns a warning that says how to make that tool release it.
    pub fn warning(&self, component: &Id) -> Option<String> {
        let metadata = &self.object["metadata"];
        let mark = |key: &str| metadata["labels"][key].as_str().or(metadata["annotations"][key].as_str());
        let helm = mark("meta.helm.sh/release-name").map(|release| {
            let namespace = mark("meta.helm.sh/release-namespace").unwrap_or(&component.namespace);
            (release, format!("`kubectl -n {namespace} delete secret -l owner=helm,name={release}`"))
        });
        if let Some(release) = mark("helm.toolkit.fluxcd.io/name") {
            let forget =
                helm.map(|(_, command)| format!(", and make Helm forget it with {command}")).unwrap_or_default();
            return Some(format!(
                "Flux's HelmRelease {release:?} would revert or delete what is adopted; suspend it and only then delete it{forget}"
            ));
        }
        if let Some((release, command)) = helm {
            return Some(format!(
                "`helm upgrade` or `helm uninstall` of {release:?} would revert or delete what is adopted, whatever \
                 helm.sh/resource-policy is added now; to keep the objects, make Helm forget the release with {command}"
            ));
        }
        if let Some(name) = mark("kustomize.toolkit.fluxcd.io/name") {
            return Some(format!(
                "Flux's Kustomization {name:?} would revert or prune what is adopted; annotate the objects with \
                 kustomize.toolkit.fluxcd.io/reconcile=disabled, and then remove them from Git"
            ));
        }
        mark("argocd.argoproj.io/tracking-id").or(mark("argocd.argoproj.io/instance")).map(|_| {
            "Argo CD would revert or prune what is adopted; annotate the objects with \
             argocd.argoproj.io/sync-options=Prune=false,Delete=false, remove them from Git, and then remove their \
             argocd.argoproj.io/tracking-id"
                .to_owned()
        })
    }

    /// Returns the merge patch that makes the object a child of the Component. It fails if the object has changed.
    pub fn patch(&self, component: &Id) -> Value {
        let kept = serde_json::to_string(&Kept::of(self.id.kind, &self.object)).unwrap_or_default();
        let mut metadata = json!({
            "uid": self.uid(),
            "resourceVersion": self.object["metadata"]["resourceVersion"],
            "labels": {labels::MANAGED_BY: labels::STACKGATE, labels::COMPONENT: *component.name},
            "annotations": {labels::ADOPTED: kept},
        });
        if self.id.namespace != component.namespace {
            metadata["labels"][labels::NAMESPACE] = (*component.namespace).into();
        }
        // These only have to be present for now. The first apply sets their values.
        if self.id.kind.is_custom() {
            metadata["labels"][labels::RESOURCE] = "".into();
            metadata["annotations"][labels::CONTENT] = "".into();
        }
        json!({"metadata": metadata})
    }

    fn as_adopted(&self, component: &Id, install: &Install) -> Option<CachedObject> {
        let mut object = self.object.clone();
        let patch = self.patch(component);
        for map in ["labels", "annotations"] {
            for (key, value) in patch["metadata"][map].as_object()? {
                object["metadata"][map][key] = value.clone();
            }
        }
        // An object that a controller owns should be refused by `obstacle`, and not as a name conflict.
        object["metadata"]["ownerReferences"].take();
        CachedObject::read(&self.id, &object.to_string(), install).ok()
    }
}

/// The objects as they will be once the Component has adopted them, for an [`Overlay`].
pub fn assume(component: &Id, candidates: &[Candidate], install: &Install) -> BTreeMap<Id, Option<CachedObject>> {
    candidates.iter().map(|candidate| (candidate.id.clone(), candidate.as_adopted(component, install))).collect()
}

/// Keeps only the candidates that would be in the Component's plan if it adopted all of them.
pub fn retain_planned(
    component: &Component,
    candidates: &mut Vec<Candidate>,
    observed: &dyn Observed,
) -> Result<(), Problems> {
    let changes = assume(&Kind::Component.id_of(component), candidates, observed.install());
    let plan = crate::plan(component, &Overlay { base: observed, changes: &changes })?;
    candidates.retain(|candidate| plan.children.iter().any(|child| child.id == candidate.id));
    Ok(())
}

/// Whether the controller has to look for objects to adopt. It stops once all planned objects are the Component's.
pub fn may_be_due(resolved: &ResolvedComponent<'_>, planned: &Result<Plan, Problems>) -> bool {
    let component = resolved.component;
    if !is_requested(component)
        || component.annotation(labels::ADOPTABLE).is_none()
        || resolved.skipped()
        || component.terminating()
    {
        return false;
    }
    let Ok(plan) = planned else { return true };
    plan.resources.iter().any(|resource| resolved.observed.get(&resource.id).is_none())
}

/// The uids that admission has recorded for a Component. An edit of metadata skips admission, so they are signed.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Adoptable(pub BTreeSet<String>);

impl Adoptable {
    /// Reads the annotation. The result is empty unless it was signed for this Component's namespace and name.
    pub fn of(component: &Component, key: &HashKey) -> Self {
        let annotation = component.annotation(labels::ADOPTABLE);
        let uids = annotation.and_then(|text| text.split_once('/')).map(|(uids, _)| uids).unwrap_or_default();
        let claimed = Self(uids.split_terminator(',').map(str::to_owned).collect());
        if claimed.annotation(component, key).as_deref() == annotation { claimed } else { Self::default() }
    }

    pub fn annotation(&self, component: &Component, key: &HashKey) -> Option<String> {
        if self.0.is_empty() {
            return None;
        }
        let uids = self.0.iter().map(String::as_str).collect::<Vec<_>>().join(",");
        let signature =
            key.digest([labels::ADOPTABLE, component.namespace(), component.name(), &uids].map(str::as_bytes));
        Some(format!("{uids}/{signature}"))
    }

    pub fn allows(&self, candidate: &Candidate) -> bool {
        self.0.contains(candidate.uid()) && candidate.obstacle().is_none()
    }
}
