//! The mutating and the validating webhook. Neither ever writes to the cluster.

use std::{collections::BTreeMap, sync::Arc};

use futures::future::join;
use k8s_openapi::api::autoscaling::v1::Scale;
use kube::Client;
use serde_json::value::RawValue;
use stackgate_model::{
    CachedObject, Cause, Id, Kind, Observed, Path, Problem, Problems,
    admission::{Edit, Judgement, Worlds, judge_object, relax, schema_violation},
    api::{API_VERSION, Component, Stored},
    decide::adoption,
    labels,
    metadata::MetadataChanges,
    observed::Overlay,
};
use tokio::{sync::Semaphore, time::Instant};

use crate::{
    adoption::Adoption,
    cluster::Watches,
    discovery::Discovery,
    emptied, fresh, mutate,
    preflight::Outcome,
    review::{Operation, Request, Verdict},
};

/// An object's id, its old version if it existed, and its new version.
type Change = (Id, Option<CachedObject>, CachedObject);

#[derive(Clone)]
pub struct Admission {
    pub(crate) client: Client,
    pub(crate) cache: Arc<dyn Observed>,
    pub(crate) preflight: bool,
    pub(crate) discovery: Discovery,
    /// The objects that the Component under review will adopt, as they will be once adopted.
    pub(crate) assumed: BTreeMap<Id, Option<CachedObject>>,
    pub(crate) watches: Watches,
    /// Impact checks that plan many Components take turns, so that they leave cores to the other reviews.
    pub(crate) planning: Arc<Semaphore>,
}

impl Admission {
    pub fn new(client: Client, cache: Arc<dyn Observed>, preflight: bool) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let discovery = Discovery::new(client.clone());
        Self {
            client,
            cache,
            preflight,
            discovery,
            assumed: BTreeMap::new(),
            watches: Watches::default(),
            planning: Arc::new(Semaphore::new(cores.div_ceil(2))),
        }
    }

    /// Uses this `Discovery`, so that its other clones see the schemas that a review reads.
    pub fn with_discovery(self, discovery: Discovery) -> Self {
        Self { discovery, ..self }
    }

    pub async fn mutate(&self, request: &Request) -> Verdict {
        let Some(json) = &request.object else { return Verdict::default() };
        // An object that does not decode is let through, because the validating webhook refuses it.
        let Ok(Some((id, mut object))) = self.object(request) else { return Verdict::default() };
        // A negative replica count is refused here. For the scale subresource, the API server would answer 422 before
        // it calls the validating webhook.
        if let CachedObject::Component(component) = &object
            && component.spec.replicas.is_some_and(|replicas| replicas < 0)
        {
            return self.validate(request).await;
        }
        let mut patch = None;
        // Where `{}` is no valid value, as for an `ingress` that needs a host, the applier can only have written `null`.
        if let Some((restoring, json)) = emptied::restore(json, request.old_object.as_deref())
            && let Ok(restored) = self.read(&id, &json)
            && schema_violation(&restored).is_none()
            && !lacks_ingress_host(&restored, &*self.cache)
        {
            (patch, object) = (Some(restoring), restored);
        }
        // The API server checks the CRD's schema next, and its 422 would make `kubectl apply --force` delete the object.
        // Nor does it say that a number where a string belongs only lacks its quotes.
        if let Some(problem) = schema_violation(&object)
            && (request.operation == Operation::Update || problem.message.contains("; quote it"))
        {
            return Problems::from(problem.clone()).into();
        }
        let changes = |observed: &dyn Observed| {
            let unknown = matches!(&object, CachedObject::Component(component) if observed.template(&component.spec.template).is_none());
            (MetadataChanges::of(&object, observed), unknown)
        };
        let ((mut changes, _), ..) = self.decide(deadline_after(request, 0.5), changes, |(_, unknown)| *unknown).await;
        if let CachedObject::Component(component) = &object {
            let adoptable = self.adoption(request, component, deadline_after(request, 0.7)).await.annotation;
            if adoptable.as_deref() != component.annotation(labels::ADOPTABLE) {
                changes.annotations.push((labels::ADOPTABLE, adoptable));
            }
        }
        if let Some(metadata) = mutate::patch(json.get(), &changes) {
            patch.get_or_insert_default().0.extend(metadata.0);
        }
        Verdict { patch, ..Verdict::default() }
    }

    pub async fn validate(&self, request: &Request) -> Verdict {
        let edit = if request.kind.name == "Scale" { self.scaled(request).await } else { self.edited(request) };
        match edit {
            Ok(Some((id, old, CachedObject::Component(new)))) if adoption::is_requested(&new) => {
                let Adoption { assumed, mut problems, is_unrecorded, .. } =
                    self.adoption(request, &new, deadline_after(request, 0.4)).await;
                // If a request failed during mutation, the annotation is incomplete. The controller would then never adopt.
                if is_unrecorded && request.kind.name != "Scale" {
                    let message = "the objects to adopt could not be recorded, or have just changed; retry";
                    problems.push(Problem::new(Cause::Forbidden, "spec.adopt", message));
                }
                let adopting = Self { assumed, ..self.clone() };
                let mut verdict = adopting.judge(request, id, old, CachedObject::Component(new)).await;
                verdict.problems = problems.into_iter().chain(verdict.problems).collect();
                verdict
            }
            Ok(Some((id, old, new))) => self.judge(request, id, old, new).await,
            Ok(None) => Verdict::default(),
            Err(problem) => Problems::from(problem).into(),
        }
    }

    fn edited(&self, request: &Request) -> Result<Option<Change>, Problem> {
        let Some((id, new)) = self.object(request)? else { return Ok(None) };
        let old = request.old_object.as_ref().and_then(|old| self.read(&id, old).ok());
        Ok(Some((id, old, new)))
    }

    /// Returns the edit of a Component that a request to its scale subresource amounts to. `kubectl scale` and
    /// autoscalers send only the replica count.
    async fn scaled(&self, request: &Request) -> Result<Option<Change>, Problem> {
        let refusal = |why: &dyn std::fmt::Display| {
            Problem::new(Cause::Invalid, "spec.replicas", format!("could not be checked ({why}); retry"))
        };
        let id = Kind::Component.id(request.namespace.as_deref().unwrap_or_default(), &request.name);
        let scale = request.object.as_ref().map_or("", |json| json.get());
        let scale: Scale = serde_json::from_str(scale).map_err(|error| refusal(&error))?;
        let Some(stored) = fresh::get(&self.client, &id).await.map_err(|error| refusal(&error))? else {
            return Ok(None);
        };
        let old = Component::decode(&stored).map_err(|error| refusal(&error))?;
        let mut new = old.clone();
        new.spec.replicas = Some(scale.spec.and_then(|spec| spec.replicas).unwrap_or_default());
        Ok(Some((id, Some(CachedObject::Component(Arc::new(old))), CachedObject::Component(Arc::new(new)))))
    }

    async fn judge(&self, request: &Request, id: Id, mut old: Option<CachedObject>, mut new: CachedObject) -> Verdict {
        let unchecked = self.apply_schemas(&mut new, old.as_mut(), deadline_after(request, 0.4)).await;
        let deadline = deadline_after(request, 0.7);
        let judged = |observed: &dyn Observed| judge_object(&new, old.as_ref(), observed);
        let (judgement, unconfirmed, read) = self
            .decide(deadline, judged, |judgement| !judgement.problems.is_empty() || judgement.needs_unwatched_name)
            .await;
        let Judgement { mut problems, access, plans, .. } = judgement;
        if problems.refuses() {
            problems.extend(unconfirmed);
        }
        problems.extend(self.authorize(&request.user_info, &access, deadline).await);

        problems.extend(unchecked);
        if let CachedObject::Template(compiled) = &new {
            problems.extend(self.check_rights(&request.user_info, compiled, deadline).await);
        }
        if let Some(plans) = plans {
            // The checks must see what the plan saw, such as a Component that came just before in the same file.
            let observed = Overlay { base: &*self.cache, changes: &read };
            let worlds = Worlds::unchanged(if read.is_empty() { &*self.cache } else { &observed });
            let replan = |observed: &dyn Observed| {
                judged(observed).plans.map(|plans| plans.dry_runs(Worlds::unchanged(observed))).unwrap_or_default()
            };
            let checks = self.check(&plans, worlds, &request.user_info, deadline);
            let (checked, outcome) = join(checks, self.try_out(&plans, worlds, replan, deadline)).await;
            let resolved = plans.resolved(worlds);
            problems.extend(checked.problems.into_iter().chain(checked.standing));
            let remarks = outcome.problems(&resolved, &checked.predicted);
            problems.extend(remarks.into_iter().map(|problem| relax(resolved.component, problem)));
            if let Outcome::Unanswered(kind, why) = outcome {
                problems.notice(
                    Path::default(),
                    format!("preflight was skipped, so the cluster has not checked the {kind}: {why}"),
                );
            }
        }
        if !problems.refuses() {
            problems
                .extend(self.impact(Edit::new(id, old, new), &request.user_info, deadline_after(request, 0.7)).await);
        }
        problems.into()
    }

    /// Decodes the request's object. Returns `None` unless the request creates or updates one of Stackgate's kinds.
    fn object(&self, request: &Request) -> Result<Option<(Id, CachedObject)>, Problem> {
        let ours = API_VERSION.strip_prefix(&request.kind.group).is_some_and(|rest| rest.starts_with('/'));
        let writes = matches!(request.operation, Operation::Create | Operation::Update);
        if !ours || !writes {
            return Ok(None);
        }
        let Some(kind) = Kind::of(API_VERSION, &request.kind.name) else { return Ok(None) };
        let id = kind.id(request.namespace.as_deref().unwrap_or_default(), &request.name);
        let json = request
            .object
            .as_ref()
            .ok_or_else(|| Problem::new(Cause::Invalid, "spec", "the review holds no object"))?;
        let mut object = self.read(&id, json)?;
        if let CachedObject::Component(component) = &mut object {
            let metadata = &mut Arc::make_mut(component).metadata;
            metadata.namespace.get_or_insert_with(|| id.namespace.to_string());
            // The older object wins a contested name, and an object that is not stored yet must not count as older.
            if request.operation == Operation::Create {
                metadata.creation_timestamp = None;
            }
        }
        Ok(Some((id, object)))
    }

    fn read(&self, id: &Id, json: &RawValue) -> Result<CachedObject, Problem> {
        CachedObject::read(id, json.get(), self.cache.install())
            .map_err(|_| Problem::new(Cause::Invalid, "metadata", "cannot be read; send a Kubernetes object"))
    }
}

/// Returns the deadline for a step that may use this fraction of the review's remaining time.
fn deadline_after(request: &Request, fraction: f32) -> Instant {
    let now = Instant::now();
    now + request.deadline.saturating_duration_since(now).mul_f32(fraction)
}

/// Whether the object is a Component with an `ingress` for which neither it nor its Template gives a host.
fn lacks_ingress_host(object: &CachedObject, observed: &dyn Observed) -> bool {
    let CachedObject::Component(component) = object else { return false };
    let Some(ingress) = &component.spec.ingress else { return false };
    let template = observed.template(&component.spec.template);
    let runtime = template.as_ref().and_then(|compiled| compiled.template.spec.runtime.as_ref());
    ingress.host.is_empty() && runtime.is_none_or(|runtime| runtime.ingress_host.is_none())
}
