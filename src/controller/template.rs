//! Templates: keep their revisions, roll them out, report which Components use them, and hold the finalizer until none
//! does.

use std::time::Duration;

use stackgate_model::{CachedObject, Id, api::Stored, decide, labels};

use super::{
    Context,
    api::Error,
    queue::Next,
    rollout::{self, Round},
};

pub async fn reconcile(context: &Context, id: &Id) -> Result<Next, Error> {
    let Some(compiled) = context.observed().template(&id.name) else { return Ok(Next::OnChange) };
    let template = &compiled.template;
    let object = CachedObject::Template(compiled.clone());
    context.update_metadata(id, template, &object).await?;
    if let Some((mut status, mut health)) = decide::template::status(&compiled, context.observed()) {
        let mut round = Round::none();
        if decide::template::gets_a_revision(&compiled) {
            round = rollout::advance(context, id, object).await?;
        }
        round.decision.fill_template_status(&mut status);
        if !template.terminating() {
            health = round.decision.health.take().unwrap_or(health);
        }
        context.report(id, template, status, &health, false).await?;
        return round.end();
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
