//! WorkloadMonitors: count pods, and report.

use kube::{Resource, runtime::events::EventType};
use stackgate_model::{Id, api::Stored, decide};

use super::{Context, api::Error, queue::Next};

pub async fn reconcile(context: &Context, id: &Id) -> Result<Next, Error> {
    let existing = context.observed().existing(id);
    let Some(monitor) = existing.as_ref().and_then(|existing| existing.monitor()) else { return Ok(Next::OnChange) };
    let (status, health) = decide::monitor::status(monitor, context.observed());
    // Every monitor starts without pods, so an Event is sent only when it stops being operational.
    let lost = monitor.status().is_some_and(|before| before.operational) && !status.operational;
    context.write_status(id, monitor, status, &health, false).await?;
    if lost {
        context.event(&monitor.object_ref(&()), EventType::Warning, &health.reason, &health.message).await;
    }
    Ok(Next::OnChange)
}
