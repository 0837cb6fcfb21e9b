//! Stacks: keep the namespace, sum up the Components, and tear them down in order.

use std::collections::BTreeSet;

use k8s_openapi::{api::core::v1::Namespace, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use kube::core::PartialObjectMeta;
use serde_json::{Map, Value, json};
use stackgate_model::{
    CachedObject, Id, Kind,
    admission::check_stack,
    api::{Health, Reason, Stack, Stored, Strings},
    decide::{
        namespace,
        rollup::rollup,
        teardown::{self, Step},
    },
    labels,
    observed::Query,
    wording::some_of,
};

use super::{Context, api::Error, queue::Next};

pub async fn reconcile(context: &Context, id: &Id) -> Result<Next, Error> {
    let Some(stack) = context.observed().stack(&id.name) else { return Ok(Next::OnChange) };
    let problems = check_stack(&stack, &context.observed().install().namespace);
    let obstacle = if stack.terminating() {
        if !stack.finalizers().iter().any(|finalizer| finalizer == labels::STACK_FINALIZER) {
            return Ok(Next::OnChange);
        }
        // A Stack that got a reserved name past the webhook must not take that namespace's Components with it.
        let misnamed = problems.refusals().any(|problem| problem.path == "metadata.name".into());
        match if misnamed { Ok(None) } else { tear_down(context, &stack).await } {
            Ok(None) => return context.release(id, &*stack, labels::STACK_FINALIZER).await.map(|()| Next::OnChange),
            waiting => waiting,
        }
    } else if stack.skipped() {
        Ok(None)
    } else if problems.refuses() {
        Ok(Some(Reason::Invalid.stalled(problems.to_string())))
    } else {
        context.update_metadata(id, &*stack, &CachedObject::Stack(stack.clone())).await?;
        keep_namespace(context, &stack).await
    };

    let (status, health) = rollup(&stack, context.observed());
    let (refused, delayed) =
        if stack.terminating() { (Reason::Deleting, Reason::Deleting) } else { (Reason::Invalid, Reason::Progressing) };
    let (health, next) = match obstacle {
        Ok(obstacle) => (obstacle.unwrap_or(health), Ok(Next::OnChange)),
        Err(error @ Error::Stale(_)) => return Err(error),
        Err(error @ Error::Refused { .. }) => (refused.stalled(error.to_string()), Err(error)),
        Err(error) => (delayed.reconciling(error.to_string()), Err(error)),
    };
    context.report(id, &*stack, status, &health, stack.skipped()).await?;
    next
}

/// Creates or updates the Stack's namespace. Returns the health to report if something prevents that.
async fn keep_namespace(context: &Context, stack: &Stack) -> Result<Option<Health>, Error> {
    let id = Kind::Namespace.named(stack.name());
    // The version is read first, so that it is never newer than the namespace that the patch is decided on.
    let version = context.caches.version(&id);
    let present = context.observed().namespace(stack.name());
    let wanted = namespace::wanted(stack, present.as_deref());
    let (Some(version), Some(present)) = (version, present) else {
        confirm_stack(context, stack).await?;
        let (labels, annotations) = (Some(wanted.labels), Some(wanted.annotations));
        let metadata = ObjectMeta { name: Some(stack.name().to_owned()), labels, annotations, ..ObjectMeta::default() };
        return context.api.create(&id, &Namespace { metadata, ..Namespace::default() }).await.map(|()| None);
    };
    if present.terminating {
        return Ok(Some(Reason::Progressing.reconciling(format!("{id} is being deleted, and will be made anew"))));
    }
    if let Some(message) = namespace::conflict(stack, &present) {
        return Ok(Some(Reason::Conflict.stalled(message)));
    }
    if wanted != *present {
        let metadata = json!({
            "uid": present.uid,
            "resourceVersion": version.to_string(),
            "labels": changes(&present.labels, &wanted.labels),
            "annotations": changes(&present.annotations, &wanted.annotations),
        });
        context.api.merge(&id, labels::STACKGATE, &json!({"metadata": metadata})).await?;
    }
    Ok(None)
}

/// Returns the merge patch that turns `from` into `to`.
fn changes(from: &Strings, to: &Strings) -> Map<String, Value> {
    let changed = from.keys().chain(to.keys()).filter(|key| from.get(*key) != to.get(*key));
    changed.map(|key| (key.clone(), json!(to.get(key)))).collect()
}

/// Takes the next step of a teardown. Returns the health that says what it waits for, or `None` once everything is
/// deleted.
async fn tear_down(context: &Context, stack: &Stack) -> Result<Option<Health>, Error> {
    let mut step = teardown::next(stack, context.observed());
    if !matches!(step, Step::Wait(_)) {
        confirm_stack(context, stack).await?;
        confirm_contents(context, stack).await?;
        step = teardown::next(stack, context.observed());
    }
    let waiting = match step {
        Step::Delete(to_delete) => {
            for (id, uid) in &to_delete {
                context.api.delete(id, uid, None).await?;
            }
            format!("deleting {}", some_of(to_delete.iter().map(|(id, _)| id), ", "))
        }
        Step::Wait(what) => what,
        Step::Done => return Ok(None),
    };
    Ok(Some(Reason::Deleting.reconciling(waiting)))
}

/// Fails with `Stale` unless the API server's Stack matches the cached one. Someone may just have changed the policy to
/// `Retain`, or removed the finalizer.
async fn confirm_stack(context: &Context, stack: &Stack) -> Result<(), Error> {
    let id = Kind::Stack.id_of(stack);
    let live = context.api.get::<PartialObjectMeta>(&id).await?.map(|live| live.metadata);
    let held = |live: &ObjectMeta| live.finalizers.iter().flatten().any(|name| name == labels::STACK_FINALIZER);
    live.filter(|live| uid_and_generation(live) == uid_and_generation(&stack.metadata) && held(live))
        .map(drop)
        .ok_or(Error::Stale(id))
}

/// Fails with `Stale` unless the API server's Components and namespace match the cached ones. A Component may have been
/// created just before the deletion, or the namespace may have been disowned.
async fn confirm_contents(context: &Context, stack: &Stack) -> Result<(), Error> {
    let (observed, id) = (context.observed(), Kind::Namespace.named(stack.name()));
    let live = context.api.list(Kind::Component, stack.name()).await?;
    let cached = observed.components(&Query::In(Kind::Component, stack.name().into()));
    let same_components = live.iter().map(uid_and_generation).collect::<BTreeSet<_>>()
        == cached.iter().map(|component| uid_and_generation(&component.metadata)).collect();
    let live = context.api.get::<PartialObjectMeta>(&id).await?;
    let owner = live.and_then(|live| live.metadata.annotations?.remove(labels::STACK));
    let same_owner = owner.as_deref() == observed.namespace(stack.name()).as_deref().and_then(|cached| cached.owner());
    if same_components && same_owner { Ok(()) } else { Err(Error::Stale(id)) }
}

/// Returns the UID and generation, which change when an object is recreated, its spec is edited, or its deletion
/// begins.
fn uid_and_generation(metadata: &ObjectMeta) -> (Option<&str>, Option<i64>) {
    (metadata.uid.as_deref(), metadata.generation)
}
