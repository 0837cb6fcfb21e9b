//! VersionSets: only a status. Components read them through their Stack.

use stackgate_model::{Id, admission::check_versions, decide::template::version_set_status};

use super::{Context, api::Error, queue::Next};

pub async fn reconcile(context: &Context, id: &Id) -> Result<Next, Error> {
    let Some(set) = context.observed().version_set(&id.name) else { return Ok(Next::OnChange) };
    let (status, health) = version_set_status(&set, &check_versions(&set), context.observed());
    context.report(id, &*set, status, &health, false).await?;
    Ok(Next::OnChange)
}
