//! Asking whether the requester could do by hand what they ask Stackgate to do.

use futures::{StreamExt, stream};
use k8s_openapi::api::{
    authentication::v1::UserInfo,
    authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec},
};
use kube::{Api, api::PostParams};
use stackgate_model::{Cause, Id, Problem, admission::Access};
use tokio::time::{Instant, timeout_at};

use crate::Admission;

impl Admission {
    /// Returns a problem for each access that the user lacks. An access review that gets no answer counts as a denial.
    pub(crate) async fn authorize(&self, user: &UserInfo, needs: &[Access], deadline: Instant) -> Vec<Problem> {
        let checks: Vec<_> = needs.iter().map(|need| self.refusal(user, need, deadline)).collect();
        stream::iter(checks).buffered(8).filter_map(std::future::ready).collect().await
    }

    async fn refusal(&self, user: &UserInfo, need: &Access, deadline: Instant) -> Option<Problem> {
        let Access { verbs, target, path, because } = need;
        let object = if target.name.is_empty() { target.kind.resource().plural } else { target.to_string() };
        let within =
            if target.kind.is_namespaced() { format!(" in namespace {:?}", target.namespace) } else { String::new() };
        let (name, action) =
            (user.username.as_deref().unwrap_or_default(), format!("{} {object}{within}", verbs.first()?));
        let unchecked = |why: String| format!("it could not be checked whether {name:?} may {action} ({why}); retry");
        let message = match timeout_at(deadline, self.may(user, verbs, target)).await {
            Ok(Ok(true)) => return None,
            Ok(Ok(false)) => format!("user {name:?} may not {action}, and {because}"),
            Ok(Err(error)) => unchecked(error.to_string()),
            Err(_) => unchecked("no answer in time".to_owned()),
        };
        Some(Problem::new(Cause::Forbidden, path, message))
    }

    pub(crate) async fn may(&self, user: &UserInfo, verbs: &[&str], target: &Id) -> kube::Result<bool> {
        let resource = target.kind.resource();
        for verb in verbs {
            let attributes = ResourceAttributes {
                verb: Some((*verb).to_owned()),
                group: Some(resource.group.clone()),
                resource: Some(resource.plural.clone()),
                namespace: Some(target.namespace.to_string()),
                name: Some(target.name.to_string()),
                ..ResourceAttributes::default()
            };
            let spec = SubjectAccessReviewSpec {
                user: user.username.clone(),
                uid: user.uid.clone(),
                groups: user.groups.clone(),
                extra: user.extra.clone(),
                resource_attributes: Some(attributes),
                non_resource_attributes: None,
            };
            let review = SubjectAccessReview { spec, ..SubjectAccessReview::default() };
            let answer = Api::all(self.client.clone()).create(&PostParams::default(), &review).await?;
            if answer.status.is_some_and(|status| status.allowed) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
