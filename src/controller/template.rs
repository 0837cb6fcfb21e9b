//! Templates: say who uses one, and hold it until they are gone.

use std::time::Duration;

use stackgate_model::{CachedObject, Id, api::Stored, decide, labels};

use super::{Context, api::Error, queue::Next};

pub async fn reconcile(context: &Context, id: &Id) -> Result<Next, Error> {
    let Some(compiled) = context.observed().template(&id.name) else { return Ok(Next::OnChange) };
    let template = &compiled.template;
    context.update_metadata(id, template, &CachedObject::Template(compiled.clone())).await?;
    if let Some((status, health)) = decide::template::status(&compiled, context.observed()) {
        context.report(id, template, status, &health, false).await?;
        return Ok(Next::OnChange);
    }
    // A Component that was applied a moment ago may not be in the cache yet.
    if context.api.is_used(&id.name).await? {
        return Ok(Next::After(Duration::from_secs(2)));
    }
    if template.finalizers().iter().any(|finalizer| finalizer == labels::TEMPLATE_FINALIZER) {
        context.release(id, template, labels::TEMPLATE_FINALIZER).await?;
    }
    Ok(Next::OnChange)
}
