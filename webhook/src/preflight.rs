//! Sending the rendered workload and hooks as a dry run, so that the cluster's own validation and policies judge it.

use futures::future::join_all;
use http::{HeaderMap, header::WARNING};
use http_body_util::BodyExt;
use kube::{
    api::{Patch, PatchParams},
    client::Body,
    core::Status,
};
use serde::Serialize;
use serde_json::Value;
use stackgate_model::{
    Cause, Id, Observed, Path, Problem, ResolvedComponent,
    decide::children::{Manifest, apply_patch},
    labels,
    plan::blame,
    problem::Step,
    wording::clip,
};
use tokio::time::{Instant, timeout_at};

use crate::{Admission, fresh};

/// What the API server said.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Remark {
    /// The field that it named, if any.
    field: String,
    message: String,
    /// What it is about, such as `Deployment` or `hook "migrate"`.
    about: String,
    /// The field within the PodSpec of the Component's workload, if it is there.
    in_pod: Option<Path>,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    /// With its warnings.
    Accepted(Vec<Remark>),
    Refused(Vec<Remark>),
    /// The API server gave no verdict, and why.
    Unanswered(String),
}

impl Admission {
    /// Tries what was planned on the cache. A refusal stands only for what is planned on fresh reads.
    pub(crate) async fn try_out(
        &self,
        manifests: Vec<Manifest>,
        plan: impl Fn(&dyn Observed) -> Vec<Manifest>,
        deadline: Instant,
    ) -> Outcome {
        let outcome = self.dry_run(&manifests, deadline).await;
        if !matches!(outcome, Outcome::Refused(_)) {
            return outcome;
        }
        let (fresh, _) = self.decide_afresh(deadline, plan).await;
        if fresh == manifests { outcome } else { self.dry_run(&fresh, deadline).await }
    }

    /// Sends them side by side. The first refusal counts, since a hook's pod shares most of the workload's faults.
    pub(crate) async fn dry_run(&self, manifests: &[Manifest], deadline: Instant) -> Outcome {
        let outcomes = join_all(manifests.iter().map(|manifest| timeout_at(deadline, self.send(manifest)))).await;
        let mut warnings: Vec<Remark> = Vec::new();
        let mut unanswered = None;
        for (manifest, outcome) in manifests.iter().zip(outcomes) {
            let locate = |remarks: Vec<Remark>| remarks.into_iter().map(|remark| remark.within(manifest));
            match outcome {
                Ok(Ok(Outcome::Refused(reasons))) => return Outcome::Refused(locate(reasons).collect()),
                Ok(Ok(Outcome::Accepted(mut remarks))) => {
                    remarks.retain(|remark| warnings.iter().all(|known| known.message != remark.message));
                    warnings.extend(locate(remarks));
                }
                Ok(Ok(Outcome::Unanswered(why))) => unanswered = Some(why),
                Ok(Err(error)) => unanswered = Some(error.to_string()),
                Err(_) => unanswered = Some("no answer in time".to_owned()),
            }
        }
        unanswered.map_or(Outcome::Accepted(warnings), Outcome::Unanswered)
    }

    /// Tries what the controller would: an apply, and if that cannot be merged with the live object, a replacement.
    async fn send(&self, Manifest { id, body: planned, .. }: &Manifest) -> kube::Result<Outcome> {
        let body = apply_patch(planned).map_err(kube::Error::SerdeError)?;
        let params = PatchParams::apply(labels::STACKGATE).dry_run();
        let outcome = self.patch(id, &params.clone().force(), &Patch::Apply(body)).await?;
        let cannot_be_merged =
            matches!(&outcome, Outcome::Refused(remarks) if remarks.iter().any(|remark| !remark.field.is_empty()));
        // What an adopted object has of its own is removed, so a merge with it would not show what will run.
        if !cannot_be_merged && !self.assumed.contains_key(id) {
            return Ok(outcome);
        }
        let Some(live) = fresh::get(&self.client, id).await? else { return Ok(outcome) };
        let live: Value = serde_json::from_str(&live).map_err(kube::Error::SerdeError)?;
        let Some(replacement) = Manifest::replacement(planned, &live) else { return Ok(outcome) };
        let mut replacement: json_patch::Patch =
            serde_json::from_value(replacement).map_err(kube::Error::SerdeError)?;
        // A dry run needs no precondition, and would get no verdict if a status update came in between.
        replacement.0.retain(|operation| !operation.path().as_str().starts_with("/metadata"));
        self.patch(id, &params, &Patch::<()>::Json(replacement)).await
    }

    async fn patch<T: Serialize>(&self, id: &Id, params: &PatchParams, patch: &Patch<T>) -> kube::Result<Outcome> {
        let request = id.requests().patch(&id.name, params, patch).map_err(kube::Error::BuildRequest)?;
        let (head, body) = self.client.send(request.map(Body::from)).await?.into_parts();
        // The body is read to its end, so that the connection can be used again.
        let body = body.collect().await?.to_bytes();
        if head.status.is_success() {
            return Ok(Outcome::Accepted(warnings(&head.headers)));
        }
        Ok(Outcome::of_failure(head.status.as_u16(), serde_json::from_slice(&body).unwrap_or_default()))
    }
}

impl Remark {
    fn new(field: &str, message: &str) -> Self {
        Self { field: field.to_owned(), message: message.to_owned(), ..Self::default() }
    }

    fn within(self, manifest: &Manifest) -> Self {
        let pointer = manifest.pod_template().unwrap_or_default();
        let pod_labels = manifest.body.pointer(pointer).map(|pod| &pod["metadata"]["labels"]);
        if let Some(hook) = pod_labels.and_then(|labels| labels[labels::HOOK].as_str()) {
            return Self { about: format!("hook {hook:?}"), ..self };
        }
        let pod_spec = format!("{}.spec.", pointer.trim_start_matches('/').replace('/', "."));
        let in_pod = self.field.strip_prefix(&pod_spec).map(parse_path);
        Self { about: manifest.id.kind.to_string(), in_pod, ..self }
    }
}

impl Outcome {
    fn of_failure(code: u16, status: Status) -> Self {
        let by_rbac = code == 403 && status.message.contains("forbidden: User ") && status.message.contains(" cannot ");
        // Server-side apply calls an object that does not fit its schema an internal error.
        let misshapen = code == 500 && status.message.contains("failed to create typed patch object");
        if by_rbac || (matches!(code, 401 | 404 | 408 | 409 | 429 | 500..) && !misshapen) {
            return Self::Unanswered(format!("the API server answered {code}: {}", clip(&status.message, 300)));
        }
        let causes =
            status.details.into_iter().flat_map(|details| details.causes).filter(|cause| !cause.field.is_empty());
        let mut remarks: Vec<Remark> = causes.map(|cause| Remark::new(&cause.field, &cause.message)).collect();
        if remarks.is_empty() {
            remarks.push(Remark::new("", &status.message));
        }
        Self::Refused(remarks)
    }

    /// Each at the Component's input that caused it, where that can be told.
    pub fn problems(&self, resolved: &ResolvedComponent<'_>) -> Vec<Problem> {
        let (cause, verb, remarks) = match self {
            Self::Accepted(warnings) => (Cause::Notice, "warns about", warnings),
            Self::Refused(reasons) => (Cause::Invalid, "refuses", reasons),
            Self::Unanswered(_) => return Vec::new(),
        };
        let problem = |Remark { field, message, about, in_pod }: &Remark| {
            let says = format!("the cluster {verb} its {about} in preflight");
            match in_pod {
                Some(in_pod) => blame(resolved, cause, in_pod, &format!("{says}: {}", clip(message, 1000))),
                None if field.is_empty() => {
                    Problem::new(cause, "spec.template", format!("{says}: {}", clip(message, 1000)))
                }
                None => Problem::new(cause, "spec.template", format!("{says}: {field}: {}", clip(message, 1000))),
            }
        };
        remarks.iter().map(problem).collect()
    }
}

/// Reads `containers[0].resources.limits[nvidia.com/gpu]`.
fn parse_path(text: &str) -> Path {
    let step = |name: &str| name.parse().map_or_else(|_| Step::Field(name.into()), Step::Index);
    let steps = text.split(']').flat_map(|part| {
        let (fields, key) = part.split_once('[').unwrap_or((part, ""));
        fields.split('.').chain([key]).filter(|name| !name.is_empty()).map(step)
    });
    steps.collect()
}

/// Each header has the form `299 - "text"`.
fn warnings(headers: &HeaderMap) -> Vec<Remark> {
    let remark = |header: &http::HeaderValue| {
        let header = String::from_utf8_lossy(header.as_bytes());
        let text: String = serde_json::from_str(&header[header.find('"')?..]).ok()?;
        Some(match text.split_once(": ").filter(|(field, _)| field.starts_with("spec.") && !field.contains(' ')) {
            Some((field, message)) => Remark::new(field, message),
            None => Remark::new("", &text),
        })
    };
    headers.get_all(WARNING).iter().filter_map(remark).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_verdict_on_the_deployment_refuses() {
        let refuses =
            |code, message| matches!(Outcome::of_failure(code, Status::failure(message, "")), Outcome::Refused(_));
        let rbac = r#"deployments.apps "a" is forbidden: User "system:serviceaccount:x:y" cannot patch resource"#;
        for (code, message) in [(401, ""), (403, rbac), (409, ""), (429, ""), (500, "etcd"), (503, "")] {
            assert!(!refuses(code, message), "{code}");
        }
        for (code, message) in
            [(400, "webhook denied"), (403, "exceeded quota"), (422, ""), (500, "failed to create typed patch object")]
        {
            assert!(refuses(code, message), "{code}");
        }
    }

    #[test]
    fn the_api_servers_paths_are_read_with_their_indices_and_keys() {
        let expected = Path::new("containers").index(0).field("resources").field("limits").field("nvidia.com/gpu");
        assert_eq!(parse_path("containers[0].resources.limits[nvidia.com/gpu]"), expected);
    }
}
