//! Giving Stackgate's labels to the objects that a Component may adopt.

use kube::{Resource, runtime::events::EventType};
use stackgate_model::{
    Problems, ResolvedComponent,
    api::Reason,
    decide::adoption::{self, Adoptable, Candidate},
    labels,
    plan::plan_after,
};

use super::{Context, api::Error};

/// Adopts the objects that the Component asks for. If it would have no plan even with those objects, the problems that
/// prevent one are returned.
pub async fn adopt(context: &Context, resolved: &ResolvedComponent<'_>) -> Result<Option<Problems>, Error> {
    let component = resolved.component;
    if !adoption::is_requested(component) || !adoption::may_be_due(resolved, &plan_after(None, resolved)) {
        return Ok(None);
    }
    let adoptable = Adoptable::of(component, &context.digests.key);
    let mut candidates = Vec::new();
    for id in adoption::candidates(component, resolved.observed) {
        if resolved.observed.serves(id.kind) {
            let object = context.api.get(&id).await?;
            candidates.extend(object.and_then(|object| Candidate::new(id, object)));
        }
    }
    candidates.retain(|candidate| adoptable.allows(candidate));
    if candidates.is_empty() {
        return Ok(None);
    }
    if let Err(problems) = adoption::retain_planned(component, &mut candidates, resolved.observed) {
        return Ok(Some(problems));
    }
    for candidate in candidates {
        context.api.merge(&candidate.id, labels::STACKGATE, &candidate.patch(&resolved.id)).await?;
        let note = format!("adopted {}", candidate.id);
        context.event(&component.object_ref(&()), EventType::Normal, Reason::Adopted.as_str(), &note).await;
    }
    Ok(None)
}
