//! Templates: say who uses one, and hold it until they are gone.

use std::time::Duration;

use stackgate_model::{Fact, Id, api::Stored, decide, labels};

use super::{Context, api::Error, queue::Next};

pub async fn reconcile(context: &Context, id: &Id) -> Result<Next, Error> {
    let Some(blueprint) = context.observed().template(&id.name) else { return Ok(Next::OnChange) };
    let template = &blueprint.template;
    context.stamp(id, template, &Fact::Template(blueprint.clone())).await?;
    if let Some((status, health)) = decide::template::status(&blueprint, context.observed()) {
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
