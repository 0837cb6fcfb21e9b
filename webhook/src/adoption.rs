//! `spec.adopt`: which running objects a requester may hand to a Component.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt, stream};
use stackgate_model::{
    CachedObject, Cause, Id, Kind, Path, Problem,
    admission::Access,
    api::{Component, Stored},
    decide::{
        adoption::{self, Adoptable, Candidate},
        reload::HashKey,
    },
    labels,
    observed::Content,
};
use tokio::time::{Instant, timeout_at};

use crate::{Admission, fresh, review::Request};

#[derive(Default)]
pub(crate) struct Adoption {
    /// The value that the Component's annotation should have.
    pub annotation: Option<String>,
    /// The objects as they will be once adopted, which is how the Component is judged.
    pub assumed: BTreeMap<Id, Option<CachedObject>>,
    pub problems: Vec<Problem>,
    /// Whether the Component's annotation lacks an object that may be adopted.
    pub is_unrecorded: bool,
}

impl Admission {
    pub(crate) async fn adoption(&self, request: &Request, component: &Component, deadline: Instant) -> Adoption {
        if !adoption::is_requested(component) {
            return Adoption::default();
        }
        let why = match timeout_at(deadline, self.review_adoption(request, component, deadline)).await {
            Ok(Ok(adoption)) => return adoption,
            Ok(Err(why)) => why,
            Err(_) => "no answer in time".to_owned(),
        };
        let problem = Problem::new(Cause::Forbidden, "spec.adopt", format!("could not be checked ({why}); retry"));
        let annotation = component.annotation(labels::ADOPTABLE).map(str::to_owned);
        Adoption { annotation, problems: vec![problem], ..Adoption::default() }
    }

    async fn review_adoption(
        &self,
        request: &Request,
        component: &Component,
        deadline: Instant,
    ) -> Result<Adoption, String> {
        let id = Kind::Component.id_of(component);
        let (names, _) = self.decide_afresh(deadline, |observed| adoption::candidates(component, observed)).await;
        let mut candidates = self.read_candidates(names).await.map_err(|error| error.to_string())?;
        if candidates.is_empty() {
            return Ok(Adoption::default());
        }
        // Without a plan it is unknown which objects are needed, so one that cannot be adopted is skipped rather than
        // refused.
        let is_planned = adoption::retain_planned(component, &mut candidates, &*self.cache).is_ok();
        let key = self.hash_key().await?;
        let stored = request.old_object.as_ref().and_then(|old| Component::decode(old.get()).ok());
        let granted_before = stored.map(|stored| Adoptable::of(&stored, &key)).unwrap_or_default();

        let mut problems = Vec::new();
        let mut adoptable = Adoptable::default();
        let mut assumed = Vec::new();
        for candidate in candidates {
            let at = field(component, &candidate.id);
            let mut refusals = Vec::from_iter(candidate.obstacle().map(|why| Problem::new(Cause::Conflict, &at, why)));
            if refusals.is_empty() && !granted_before.allows(&candidate) {
                refusals = self.authorize(&request.user_info, &rights(&candidate.id, &at), deadline).await;
            }
            if refusals.is_empty() {
                adoptable.0.insert(candidate.uid().to_owned());
                problems
                    .extend(candidate.warning(&id).map(|warning| Problem::new(Cause::Notice, "spec.adopt", warning)));
                assumed.push(candidate);
            } else if is_planned {
                problems.extend(refusals.into_iter().take(1));
            }
        }
        let assumed = adoption::assume(&id, &assumed, self.cache.install());
        let is_unrecorded = !adoptable.0.is_subset(&Adoptable::of(component, &key).0);
        Ok(Adoption { annotation: adoptable.annotation(component, &key), assumed, problems, is_unrecorded })
    }

    async fn read_candidates(&self, names: BTreeSet<Id>) -> kube::Result<Vec<Candidate>> {
        let reads = stream::iter(names).map(|id| async move {
            let json = match fresh::get(&self.client, &id).await {
                // Stackgate may lack RBAC rights to a resource's kind. The Template got a warning about that when it
                // was applied.
                Err(kube::Error::Api(status)) if status.code == 403 && id.kind.is_custom() => None,
                answer => answer?,
            };
            let object = json.map(|json| serde_json::from_str(&json)).transpose().map_err(kube::Error::SerdeError)?;
            Ok(object.and_then(|object| Candidate::new(id, object)))
        });
        let found: kube::Result<Vec<Option<Candidate>>> = reads.buffered(8).try_collect().await;
        Ok(found?.into_iter().flatten().collect())
    }

    async fn hash_key(&self) -> Result<HashKey, String> {
        let secret = Kind::Secret.id(&self.cache.install().namespace, HashKey::SECRET);
        let json = fresh::get(&self.client, &secret).await.map_err(|error| error.to_string())?;
        let content = json.and_then(|json| Content::decode(Kind::Secret, &json));
        content
            .and_then(|content| HashKey::from_secret(&content))
            .ok_or_else(|| "Stackgate has no hash key yet".to_owned())
    }
}

/// Returns the path of the Component's field that asks to adopt this object.
fn field(component: &Component, object: &Id) -> Path {
    let mut volumes = component.spec.storage.iter();
    match volumes.find(|(_, choice)| {
        object.kind == Kind::PersistentVolumeClaim && choice.claim_name.as_deref() == Some(&object.name)
    }) {
        Some((volume, _)) => Path::new("spec.storage").field(volume).field("claimName"),
        None => Path::new("spec.adopt"),
    }
}

fn rights(object: &Id, at: &Path) -> [Access; 3] {
    let because = "Stackgate would change it for you, and may delete it; have someone who may do that apply this";
    [&["get"][..], &["update", "patch"], &["delete"]].map(|verbs| Access {
        verbs,
        target: object.clone(),
        path: at.clone(),
        because: because.to_owned(),
    })
}
