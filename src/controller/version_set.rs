//! VersionSets: their revisions, their rollout and a status. Components read them through their Stack.

use stackgate_model::{CachedObject, Id, admission::check_versions, api::Stored, decide::template::version_set_status};

use super::{
    Context,
    api::Error,
    queue::Next,
    rollout::{self, Round},
};

pub async fn reconcile(context: &Context, id: &Id) -> Result<Next, Error> {
    let Some(set) = context.observed().version_set(&id.name) else { return Ok(Next::OnChange) };
    let problems = check_versions(&set);
    let (mut status, health) = version_set_status(&set, &problems, context.observed());
    let mut round = Round::none();
    if !problems.refuses() && !set.terminating() {
        round = rollout::advance(context, id, CachedObject::VersionSet(set.clone())).await?;
    }
    round.decision.fill_version_set_status(&mut status);
    context.report(id, &*set, status, round.decision.health.as_ref().unwrap_or(&health), false).await?;
    round.end()
}
