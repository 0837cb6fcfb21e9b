//! The impact of a `release` Template: render each live HelmRelease with its values, and confirm what breaks.

use std::{collections::BTreeSet, pin::pin};

use futures::{StreamExt, stream};
use stackgate_model::{
    Cause, Id, Observed, Problem, Problems,
    admission::{Edit, ReleaseImpact},
    observed::Content,
    release::Contents,
    wording::{NAMED, count},
};
use tokio::time::{Instant, timeout_at};

use crate::{Admission, fresh};

impl Admission {
    pub(crate) async fn release_impact(&self, edit: &Edit, deadline: Instant) -> Problems {
        let affected = edit.affected_releases(&*self.cache);
        if affected.is_empty() {
            return Problems::default();
        }
        let total = affected.len();
        let mut found = ReleaseImpact::default();
        let mut tried = 0;
        let read = |id: Id| async move { (self.contents(edit.release_sources(&id, &*self.cache)).await, id) };
        let mut releases = pin!(stream::iter(affected).map(read).buffered(8));
        while let Ok(Some((contents, id))) = timeout_at(deadline, releases.next()).await
            && Instant::now() < deadline
        {
            if let Some(contents) = contents {
                found.add(edit, &id, &contents, &*self.cache);
                tried += 1;
            }
            // Rendering is all computation, and other reviews share this thread.
            tokio::task::yield_now().await;
        }
        let unconfirmed = self.confirm_releases(edit, &mut found, deadline).await;
        let mut problems = found.report(edit);
        problems.extend(unconfirmed);
        if tried < total {
            let message = format!(
                "only {tried} of {} could be read and rendered in time; retry, or annotate with stackgate.dev/admission: warn",
                count(total, "affected HelmRelease")
            );
            problems.add(if edit.is_relaxed() { Cause::Notice } else { Cause::Invalid }, "spec", message);
        }
        problems
    }

    /// Renders the broken releases again on fresh reads, until there are enough to name.
    async fn confirm_releases(&self, edit: &Edit, found: &mut ReleaseImpact, deadline: Instant) -> Option<Problem> {
        let suspects: Vec<Id> = found.impact.broken.keys().cloned().collect();
        let mut confirmed = 0;
        for id in &suspects {
            // If two releases want the same new name, the conflict shows only when the first is rendered too.
            let again: Vec<&Id> = found.impact.rivals.get(id).into_iter().chain([id]).collect();
            let sources = |observed: &dyn Observed| -> BTreeSet<Id> {
                again.iter().flat_map(|id| edit.release_sources(id, observed)).collect()
            };
            let (sources, _) = self.decide_afresh(deadline, sources).await;
            let Ok(Some(contents)) = timeout_at(deadline, self.contents(sources)).await else {
                let message = "the cluster could not be read again; if you have just changed it, retry";
                return Some(Problem::new(Cause::Notice, stackgate_model::Path::default(), message));
            };
            let assess = |observed: &dyn Observed| {
                let mut fresh = ReleaseImpact::default();
                for id in &again {
                    fresh.add(edit, id, &contents, observed);
                }
                fresh.impact.broken.remove_entry(id)
            };
            let (broken, unconfirmed) = self.decide_afresh(deadline, assess).await;
            if unconfirmed.is_some() {
                return unconfirmed;
            }
            confirmed += usize::from(broken.is_some());
            found.impact.broken.remove(id);
            found.impact.broken.extend(broken);
            if confirmed == NAMED {
                break;
            }
        }
        None
    }

    /// Reads the ConfigMaps and Secrets. Returns `None` if one of them cannot be read.
    async fn contents(&self, sources: BTreeSet<Id>) -> Option<Contents> {
        let mut contents = Contents::new();
        for id in sources {
            if let Some(json) = fresh::get(&self.client, &id).await.ok()? {
                let entries = Content::decode(id.kind, &json)?.entries;
                contents.insert(id, entries);
            }
        }
        Some(contents)
    }
}
