//! What only the cluster can say of a Template's `resources`: their schemas, and who has the rights that they need.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::{
    authentication::v1::UserInfo,
    authorization::v1::{
        NonResourceAttributes, ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
        SubjectAccessReview, SubjectAccessReviewSpec,
    },
};
use kube::{Api, api::PostParams};
use stackgate_model::{
    CachedObject, Cause, CompiledTemplate, Path, Problem,
    admission::rights::{Demand, Right, Rights, advice},
    api::Stored,
};
use tokio::time::{Instant, timeout_at};

use crate::Admission;

impl Admission {
    /// Compiles a Template, and the one that it replaces, against the cluster's schemas. Returns a warning if those
    /// could not be read.
    pub(crate) async fn apply_schemas(
        &self,
        new: &mut CachedObject,
        old: Option<&mut CachedObject>,
        deadline: Instant,
    ) -> Option<Problem> {
        let CachedObject::Template(compiled) = &*new else { return None };
        let read = self.discovery.for_template(compiled.named_kinds(), deadline).await;
        let schemas = self.discovery.schemas();
        for object in [new].into_iter().chain(old) {
            object.apply_schemas(&schemas);
        }
        Some(Problem::new(Cause::Notice, Path::default(), format!("{}, so not every field was checked", read.err()?)))
    }

    pub(crate) async fn check_rights(
        &self,
        user: &UserInfo,
        compiled: &CompiledTemplate,
        deadline: Instant,
    ) -> Vec<Problem> {
        let Rights { of_author, of_stackgate } = Rights::of(compiled);
        let needed = of_author.iter().flat_map(|demand| demand.rights.iter().chain(&demand.or)).cloned().collect();
        let (denied, lacking) =
            tokio::join!(self.denied(Some(user), needed, deadline), self.denied(None, of_stackgate, deadline));

        let name = user.username.as_deref().unwrap_or_default();
        let denied = match denied {
            Ok(denied) => denied,
            Err(why) => {
                let message = format!("it could not be checked whether {name:?} may make these ({why}); retry");
                return vec![Problem::new(Cause::Forbidden, "spec.resources", message)];
            }
        };
        let mut problems = Vec::new();
        for Demand { path, rights, or, because } in of_author {
            if let Some(right) = rights.iter().find(|right| denied.contains(right))
                && or.is_none_or(|or| denied.contains(&or))
            {
                let message = format!("user {name:?} may not {right} in every namespace, and {because}");
                problems.push(Problem::new(Cause::Forbidden, path, message));
            }
        }
        let warnings = match lacking {
            Ok(lacking) => advice(compiled.template.name(), &lacking),
            Err(why) => vec![format!("it could not be checked whether Stackgate may make these ({why})")],
        };
        problems.extend(warnings.into_iter().map(|warning| Problem::new(Cause::Notice, "spec.resources", warning)));
        problems
    }

    /// Returns those of `rights` that the user lacks. If `user` is `None`, it returns those that Stackgate lacks.
    async fn denied(
        &self,
        user: Option<&UserInfo>,
        rights: BTreeSet<Right>,
        deadline: Instant,
    ) -> Result<BTreeSet<Right>, String> {
        let reviews =
            stream::iter(rights).map(|right| async move { self.holds(user, &right).await.map(|held| (right, held)) });
        let answers = timeout_at(deadline, reviews.buffer_unordered(16).try_collect::<BTreeMap<_, _>>()).await;
        let answers = answers.map_err(|_| "no answer in time".to_owned())?.map_err(|error| error.to_string())?;
        Ok(answers.into_iter().filter(|(_, held)| !held).map(|(right, _)| right).collect())
    }

    async fn holds(&self, user: Option<&UserInfo>, right: &Right) -> kube::Result<bool> {
        let (resource_attributes, non_resource_attributes) = attributes(right);
        let params = PostParams::default();
        let status = if let Some(user) = user {
            let spec = SubjectAccessReviewSpec {
                user: user.username.clone(),
                uid: user.uid.clone(),
                groups: user.groups.clone(),
                extra: user.extra.clone(),
                resource_attributes,
                non_resource_attributes,
            };
            let review = SubjectAccessReview { spec, ..SubjectAccessReview::default() };
            Api::all(self.client.clone()).create(&params, &review).await?.status
        } else {
            let spec = SelfSubjectAccessReviewSpec { non_resource_attributes, resource_attributes };
            let review = SelfSubjectAccessReview { spec, ..SelfSubjectAccessReview::default() };
            Api::all(self.client.clone()).create(&params, &review).await?.status
        };
        Ok(status.is_some_and(|status| status.allowed))
    }
}

fn attributes(right: &Right) -> (Option<ResourceAttributes>, Option<NonResourceAttributes>) {
    let verb = Some(right.verb.clone());
    if right.resource.starts_with('/') {
        return (None, Some(NonResourceAttributes { path: Some(right.resource.clone()), verb }));
    }
    let (resource, subresource) = right.resource.split_once('/').unwrap_or((&right.resource, ""));
    let attributes = ResourceAttributes {
        verb,
        group: Some(right.group.clone()),
        resource: Some(resource.to_owned()),
        subresource: Some(subresource.to_owned()),
        name: Some(right.name.clone()),
        ..ResourceAttributes::default()
    };
    (Some(attributes), None)
}
