//! Sending a Component's children and a pod as dry runs, so that the cluster's own validation and policies judge them.

use futures::future::join_all;
use http::{HeaderMap, header::WARNING};
use http_body_util::BodyExt;
use kube::{
    api::{Patch, PatchParams, PostParams},
    client::Body,
    core::Status,
};
use serde::Serialize;
use serde_json::Value;
use stackgate_model::{
    Cause, Id, Kind, Observed, Path, Problem, Problems, ResolvedComponent,
    admission::{Plans, Refusal, Worlds},
    checks::{Code, Policy},
    decide::children::{Manifest, apply_patch},
    labels,
    observed::Content,
    plan::{blame, blame_resource},
    problem::Step,
    wording::clip,
};
use tokio::time::{Instant, timeout_at};

use crate::{Admission, fresh};

/// One error or warning that the API server returned for a dry run.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Remark {
    /// The field that the API server named, or empty if it named none.
    field: String,
    message: String,
    /// The object that the remark is about, such as `Deployment` or `hook "migrate"`.
    about: String,
    /// The Component's field that asks for that object.
    asked_by: &'static str,
    /// The field's path within the PodSpec of the Component's workload, if the field is part of that.
    in_pod: Option<Path>,
    /// The entry of `resources` that the object comes from, if any.
    resource: Option<String>,
    /// Whether the cluster refused the object for the same reason before the edit.
    is_old: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    /// Every dry run succeeded. This holds the API server's warnings.
    Accepted(Vec<Remark>),
    Refused(Vec<Remark>),
    /// The API server gave no verdict on an object of this kind. The string says why.
    Unanswered(Kind, String),
    /// Preflight is switched off.
    Off,
}

impl Admission {
    /// Sends the children that were planned from the cache as dry runs. If one is refused, `replan` plans again on
    /// fresh reads, and the dry runs are repeated if the manifests differ.
    pub(crate) async fn try_out(
        &self,
        plans: &Plans,
        worlds: Worlds<'_>,
        replan: impl Fn(&dyn Observed) -> Vec<Manifest>,
        deadline: Instant,
    ) -> Outcome {
        if !self.preflight {
            return Outcome::Off;
        }
        let manifests = plans.dry_runs(worlds);
        let mut outcome = self.dry_run(plans, &manifests, deadline).await;
        if !matches!(outcome, Outcome::Refused(_)) {
            return outcome;
        }
        let (fresh, _) = self.decide_afresh(deadline, replan).await;
        if fresh != manifests {
            outcome = self.dry_run(plans, &fresh, deadline).await;
        }
        if let Outcome::Refused(reasons) = &mut outcome
            && let Outcome::Refused(earlier) = self.dry_run(plans, &plans.earlier_dry_runs(worlds), deadline).await
        {
            for reason in reasons {
                reason.is_old = earlier.iter().any(|old| old.is_like(reason));
            }
        }
        outcome
    }

    /// Sends all the dry runs concurrently, so that the review waits only as long as the slowest takes.
    async fn dry_run(&self, plans: &Plans, manifests: &[Manifest], deadline: Instant) -> Outcome {
        let outcomes = join_all(manifests.iter().map(|manifest| timeout_at(deadline, self.send(manifest)))).await;
        let mut refusals = Vec::new();
        let mut warnings: Vec<Remark> = Vec::new();
        let mut unanswered = None;
        let mut is_pod_refused = false;
        for (manifest, outcome) in manifests.iter().zip(outcomes) {
            let locate = |remarks: Vec<Remark>| remarks.into_iter().map(|remark| remark.within(manifest));
            let why = match outcome {
                Ok(Ok(Outcome::Refused(mut reasons))) => {
                    reasons.retain(|reason| {
                        !plans.is_premature(&manifest.id, &parse_path(&reason.field), &reason.message)
                    });
                    // The workload, its pod and its hooks share most mistakes, so only the first refusal among them is
                    // reported.
                    let has_pod = manifest.id.kind == Kind::Pod || manifest.pod_template().is_some();
                    if !(has_pod && is_pod_refused) {
                        refusals.extend(locate(reasons));
                    }
                    is_pod_refused |= has_pod;
                    continue;
                }
                Ok(Ok(Outcome::Accepted(mut remarks))) => {
                    remarks.retain(|remark| warnings.iter().all(|known| known.message != remark.message));
                    warnings.extend(locate(remarks));
                    continue;
                }
                Ok(Ok(Outcome::Off)) => continue,
                Ok(Ok(Outcome::Unanswered(_, why))) => why,
                Ok(Err(error)) => error.to_string(),
                Err(_) => "no answer in time".to_owned(),
            };
            unanswered.get_or_insert(Outcome::Unanswered(manifest.id.kind, why));
        }
        if !refusals.is_empty() {
            return Outcome::Refused(refusals);
        }
        unanswered.unwrap_or(Outcome::Accepted(warnings))
    }

    async fn send(&self, manifest: &Manifest) -> kube::Result<Outcome> {
        let Manifest { id, body, .. } = manifest;
        let mut reduced: Option<Value> = None;
        loop {
            let body = reduced.as_ref().unwrap_or(body);
            let outcome =
                if id.kind == Kind::Pod { self.create(id, body).await? } else { self.apply(id, body).await? };
            let Outcome::Refused(reasons) = &outcome else { return Ok(outcome) };
            let message = reasons.first().map_or("", |reason| &reason.message);
            match Refusal::of(id.kind, body, reduced.is_some(), message) {
                Refusal::Counts => return Ok(outcome),
                Refusal::Ignored => return Ok(Outcome::Accepted(Vec::new())),
                Refusal::TryWithout(fields) => {
                    let mut pod = body.clone();
                    for field in fields {
                        pod["spec"][field].take();
                    }
                    reduced = Some(pod);
                }
            }
        }
    }

    async fn create(&self, id: &Id, body: &Value) -> kube::Result<Outcome> {
        let params = PostParams { dry_run: true, field_manager: Some(labels::STACKGATE.to_owned()) };
        self.ask(
            id.kind,
            id.requests().create(&params, body.to_string().into_bytes()).map_err(kube::Error::BuildRequest)?,
        )
        .await
    }

    /// Dry-runs what the controller would send: a server-side apply, and then a replacement if the apply cannot be
    /// merged with the live object.
    async fn apply(&self, id: &Id, planned: &Value) -> kube::Result<Outcome> {
        let body = apply_patch(planned).map_err(kube::Error::SerdeError)?;
        let params = PatchParams::apply(labels::STACKGATE).dry_run();
        let outcome = self.patch(id, &params.clone().force(), &Patch::Apply(body)).await?;
        let cannot_be_merged =
            matches!(&outcome, Outcome::Refused(remarks) if remarks.iter().any(|remark| !remark.field.is_empty()));
        // Adoption removes the object's own fields, so for an adopted object only the replacement shows what will run.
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
        self.ask(id.kind, id.requests().patch(&id.name, params, patch).map_err(kube::Error::BuildRequest)?).await
    }

    async fn ask(&self, kind: Kind, request: http::Request<Vec<u8>>) -> kube::Result<Outcome> {
        let (head, body) = self.client.send(request.map(Body::from)).await?.into_parts();
        // The body is read to its end, so that the connection can be used again.
        let body = body.collect().await?.to_bytes();
        if head.status.is_success() {
            return Ok(Outcome::Accepted(warnings(&head.headers)));
        }
        Ok(Outcome::of_failure(kind, head.status.as_u16(), serde_json::from_slice(&body).unwrap_or_default()))
    }
}

impl Remark {
    fn new(field: &str, message: &str) -> Self {
        Self { field: field.to_owned(), message: message.to_owned(), asked_by: "spec.template", ..Self::default() }
    }

    fn within(mut self, manifest: &Manifest) -> Self {
        let kind = manifest.id.kind;
        let pointer = if kind == Kind::Pod { Some("") } else { manifest.pod_template() };
        let Some(pointer) = pointer else {
            self.hide_values(manifest);
            let asked_by = match kind {
                Kind::Ingress | Kind::Certificate => "spec.ingress",
                Kind::PersistentVolumeClaim | Kind::PersistentVolume => "spec.storage",
                _ => self.asked_by,
            };
            let resource = manifest.body["metadata"]["labels"][labels::RESOURCE].as_str().map(str::to_owned);
            return Self { about: manifest.id.to_string(), asked_by, resource, ..self };
        };
        if kind == Kind::Pod {
            // The pod's name was made up for the dry run, so it would mean nothing to the user.
            self.message = self.message.replace(&format!("pods {:?} is forbidden: ", manifest.id.name), "");
        }
        let pod_labels = manifest.body.pointer(pointer).map(|pod| &pod["metadata"]["labels"]);
        if let Some(hook) = pod_labels.and_then(|labels| labels[labels::HOOK].as_str()) {
            return Self { about: format!("hook {hook:?}"), ..self };
        }
        let pod_spec = format!("{pointer}/spec/").replace('/', ".");
        let in_pod = self.field.strip_prefix(&pod_spec[1..]).map(parse_path);
        Self { about: kind.to_string(), in_pod, ..self }
    }

    /// Removes a Secret's values from the message, since an admission policy may quote the Secret that it refuses.
    fn hide_values(&mut self, manifest: &Manifest) {
        if manifest.id.kind.built_in().unwrap_or(manifest.id.kind) != Kind::Secret {
            return;
        }
        let encoded = manifest.body["data"].as_object().into_iter().flatten().filter_map(|(_, value)| value.as_str());
        let content = Content::decode(Kind::Secret, &manifest.body.to_string())
            .map(|content| content.entries)
            .unwrap_or_default();
        let plain = content.values().filter_map(|value| str::from_utf8(value).ok());
        for value in encoded.chain(plain).filter(|value| value.len() > 3) {
            self.message = self.message.replace(value, "***");
        }
    }

    /// Returns true if both remarks are about the same mistake. Only the start of the messages is compared, since
    /// figures may differ and Pod Security admission may list different violations.
    fn is_like(&self, other: &Self) -> bool {
        let opening = |remark: &Self| remark.message.split([':', ',']).next().unwrap_or_default().to_owned();
        self.about == other.about && self.field == other.field && opening(self) == opening(other)
    }

    /// Returns true if this is a kind of refusal that the checks predict, with a message that includes the fix.
    fn is_predictable(&self) -> bool {
        self.in_pod.is_some()
            || (self.about == "Pod" && ["quota", "usage per Container"].iter().any(|word| self.message.contains(word)))
    }

    /// Turns the remark into a problem. Its path is the Component's input that caused it, if that can be determined.
    fn problem(&self, resolved: &ResolvedComponent<'_>, cause: Cause, verb: &str) -> Problem {
        let Self { field, about, asked_by, .. } = self;
        let says = format!("the cluster {verb} its {about} in preflight");
        let message = clip(&self.message, 1000);
        if let Some(resource) = &self.resource {
            return blame_resource(resolved, cause, resource, &parse_path(field), &format!("{says}: {message}"));
        }
        match &self.in_pod {
            Some(in_pod) => blame(resolved, cause, in_pod, &format!("{says}: {message}")),
            None if field.is_empty() => Problem::new(cause, *asked_by, format!("{says}: {message}")),
            None => Problem::new(cause, *asked_by, format!("{says}: {field}: {message}")),
        }
    }
}

impl Outcome {
    fn of_failure(kind: Kind, code: u16, status: Status) -> Self {
        let by_rbac = code == 403 && status.message.contains("forbidden: User ") && status.message.contains(" cannot ");
        // Server-side apply answers 500 for an object that does not fit its schema, but that is a refusal.
        let misshapen = code == 500 && status.message.contains("failed to create typed patch object");
        if by_rbac || (matches!(code, 401 | 404 | 408 | 409 | 429 | 500..) && !misshapen) {
            return Self::Unanswered(kind, format!("the API server answered {code}: {}", clip(&status.message, 300)));
        }
        let causes =
            status.details.into_iter().flat_map(|details| details.causes).filter(|cause| !cause.field.is_empty());
        let mut remarks: Vec<Remark> = causes.map(|cause| Remark::new(&cause.field, &cause.message)).collect();
        if remarks.is_empty() {
            remarks.push(Remark::new("", &status.message));
        }
        Self::Refused(remarks)
    }

    /// Returns the problems to show to the Component's author. `predicted` holds the refusals that the checks expected
    /// from the API server. They refuse the Component if preflight confirmed them, and only warn if preflight got no
    /// answer.
    pub fn problems(&self, resolved: &ResolvedComponent<'_>, predicted: &Problems) -> Vec<Problem> {
        let mut problems = Vec::new();
        match self {
            Self::Accepted(warnings) => {
                let warning = |remark: &Remark| remark.problem(resolved, Cause::Notice, "warns about");
                problems
                    .extend(warnings.iter().map(|remark| warning(remark).with_code(Code::PreflightWarning.as_str())));
            }
            Self::Refused(reasons) => {
                if reasons.iter().any(|reason| !reason.is_old) {
                    problems.extend(predicted.iter().cloned());
                }
                let is_explained = !problems.is_empty();
                for reason in reasons.iter().filter(|reason| !(is_explained && reason.is_predictable())) {
                    let (cause, verb) =
                        if reason.is_old { (Cause::Notice, "still refuses") } else { (Cause::Invalid, "refuses") };
                    problems.push(reason.problem(resolved, cause, verb).with_code(Code::Preflight.as_str()));
                }
            }
            Self::Unanswered(..) | Self::Off => {
                problems.extend(predicted.iter().map(|problem| Problem { cause: Cause::Notice, ..problem.clone() }));
            }
        }
        if !problems.is_empty() {
            let policy = Policy::of_component(resolved);
            problems.retain(|problem| !policy.silences(problem));
        }
        problems
    }
}

/// Parses a field path such as `containers[0].resources.limits[nvidia.com/gpu]`. The API server writes `<nil>` for the
/// root of a custom resource.
fn parse_path(text: &str) -> Path {
    let step = |name: &str| name.parse().map_or_else(|_| Step::Field(name.into()), Step::Index);
    let steps = text.split(']').flat_map(|part| {
        let (fields, key) = part.split_once('[').unwrap_or((part, ""));
        fields.split('.').chain([key]).filter(|name| !["", "<nil>"].contains(name)).map(step)
    });
    steps.collect()
}

/// Parses a response's `Warning` headers, each of which has the form `299 - "text"`.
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
        let refuses = |code, message| {
            matches!(Outcome::of_failure(Kind::Deployment, code, Status::failure(message, "")), Outcome::Refused(_))
        };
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
