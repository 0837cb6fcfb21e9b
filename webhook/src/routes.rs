//! `POST /mutate` and `POST /validate`: from an HTTP request to a review and back.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use futures::FutureExt;
use futures::future::BoxFuture;
use http::{HeaderMap, StatusCode, Uri, header};
use k8s_openapi::jiff::SignedDuration;
use stackgate_model::wording::{clip, some_of};
use tokio::time::Instant;
use tracing::{Instrument, debug, error, info, info_span, warn};

use crate::admission::Admission;
use crate::limits::{Lane, Limits, Refusal, discard};
use crate::metrics::Metrics;
use crate::review::{Answer, DEFAULT_TIMEOUT, Request, Verdict};

/// The largest `timeoutSeconds` that a webhook configuration may have.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Webhook {
    Mutate,
    Validate,
}

impl Webhook {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Mutate => "mutate",
            Self::Validate => "validate",
        }
    }

    pub fn path(self) -> String {
        format!("/{}", self.as_str())
    }

    fn lane(self, request: &Request) -> Lane {
        match (self, request.kind.name.as_str()) {
            (Self::Validate, "Template" | "Stack" | "VersionSet") => Lane::Impact,
            _ => Lane::Ordinary,
        }
    }
}

/// Decides the reviews that the routes receive.
pub trait Reviewer: Send + Sync + 'static {
    fn review<'a>(&'a self, webhook: Webhook, request: &'a Request) -> BoxFuture<'a, Verdict>;
}

impl Reviewer for Admission {
    fn review<'a>(&'a self, webhook: Webhook, request: &'a Request) -> BoxFuture<'a, Verdict> {
        match webhook {
            Webhook::Mutate => self.mutate(request).boxed(),
            Webhook::Validate => self.validate(request).boxed(),
        }
    }
}

struct Routes {
    reviewer: Box<dyn Reviewer>,
    limits: Limits,
    metrics: Metrics,
}

type Shared = State<Arc<Routes>>;

pub fn router(reviewer: impl Reviewer, metrics: Metrics) -> Router {
    let handler =
        |webhook| post(move |State(routes): Shared, request| async move { routes.answer(webhook, request).await });
    let refuse = |status, message: &'static str| {
        move |State(routes): Shared, body: Body| async move {
            discard(body);
            routes.refuse(Refusal::new(status, message))
        }
    };
    Router::new()
        .route(&Webhook::Mutate.path(), handler(Webhook::Mutate))
        .route(&Webhook::Validate.path(), handler(Webhook::Validate))
        .method_not_allowed_fallback(refuse(StatusCode::METHOD_NOT_ALLOWED, "a review is sent with POST"))
        .fallback(refuse(StatusCode::NOT_FOUND, "the routes are /mutate and /validate; probes have their own port"))
        .with_state(Arc::new(Routes { reviewer: Box::new(reviewer), limits: Limits::default(), metrics }))
}

impl Routes {
    async fn answer(&self, webhook: Webhook, request: axum::extract::Request) -> Response {
        self.receive(webhook, request).await.unwrap_or_else(|refusal| self.refuse(refusal))
    }

    async fn receive(&self, webhook: Webhook, request: axum::extract::Request) -> Result<Response, Refusal> {
        let arrived = Instant::now();
        let (head, body) = request.into_parts();
        let body = self.limits.read(body).await?;
        require_json(&head.headers)?;
        let request = Request::decode(&body, arrived + timeout(&head.uri)?)
            .map_err(|message| Refusal::new(StatusCode::BAD_REQUEST, message))?;
        let _place = self.limits.enter(webhook.lane(&request), body.len())?;
        drop(body);

        let span = info_span!(
            "review",
            webhook = webhook.as_str(),
            uid = clip(&request.uid, 64),
            operation = request.operation.as_str(),
            kind = clip(&request.kind.name, 64),
            namespace = request.namespace.as_deref().map(|namespace| clip(namespace, 64)),
            name = clip(&request.name, 253),
            user = request.user_info.username.as_deref().map(|user| clip(user, 253)),
            dry_run = request.dry_run,
        );
        Ok(self.review(webhook, &request, arrived).instrument(span).await)
    }

    async fn review(&self, webhook: Webhook, request: &Request, arrived: Instant) -> Response {
        let mut record = Record::open(&self.metrics, webhook, request, arrived);
        let review = AssertUnwindSafe(async { self.reviewer.review(webhook, request).await }).catch_unwind();
        match tokio::time::timeout_at(request.deadline, review).await {
            Ok(Ok(verdict)) => {
                record.outcome = if verdict.problems.refuses() { "denied" } else { "allowed" };
                if verdict.problems.refuses() {
                    // Only the field paths are logged, because the messages may quote the object.
                    let fields = verdict.problems.refusals().map(|problem| clip(&problem.path.to_string(), 200));
                    info!(fields = some_of(fields, ", "), "denied");
                } else {
                    debug!("allowed");
                }
                Json(Answer::new(request, &verdict)).into_response()
            }
            Ok(Err(_)) => {
                record.outcome = "panic";
                error!("the review panicked");
                let message = "Stackgate failed on this object, which is a bug in Stackgate; its log has the place";
                Json(Answer::failure(request, message)).into_response()
            }
            Err(_) => Json(Answer::failure(request, "Stackgate ran out of time; try again")).into_response(),
        }
    }

    fn refuse(&self, refusal: Refusal) -> Response {
        // The message may quote the body, so it goes to the caller alone.
        debug!(status = refusal.status.as_u16(), "refused a request");
        self.metrics.refused(refusal.status);
        refusal.into_response()
    }
}

/// Records a review's metrics when it is dropped, so that a review is counted even if the client has disconnected.
struct Record<'a> {
    metrics: &'a Metrics,
    webhook: Webhook,
    request: &'a Request,
    arrived: Instant,
    outcome: &'static str,
}

impl<'a> Record<'a> {
    const UNFINISHED: &'static str = "timeout";

    fn open(metrics: &'a Metrics, webhook: Webhook, request: &'a Request, arrived: Instant) -> Self {
        metrics.in_flight(webhook.lane(request)).inc();
        Self { metrics, webhook, request, arrived, outcome: Self::UNFINISHED }
    }
}

impl Drop for Record<'_> {
    fn drop(&mut self) {
        let took = self.arrived.elapsed();
        if self.outcome == Self::UNFINISHED {
            warn!(seconds = took.as_secs_f64(), "the caller stopped waiting before the review was done");
        }
        self.metrics.in_flight(self.webhook.lane(self.request)).dec();
        self.metrics.reviewed(self.webhook.as_str(), self.request, self.outcome, took);
    }
}

fn require_json(headers: &HeaderMap) -> Result<(), Refusal> {
    let media_type = headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok()?.split(';').next());
    if media_type.is_some_and(|media_type| media_type.trim().eq_ignore_ascii_case("application/json")) {
        return Ok(());
    }
    Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "Content-Type must be application/json"))
}

fn timeout(uri: &Uri) -> Result<Duration, Refusal> {
    let given = uri.query().unwrap_or_default().split('&').find_map(|pair| pair.strip_prefix("timeout="));
    let Some(given) = given else { return Ok(DEFAULT_TIMEOUT) };
    match given.parse::<SignedDuration>() {
        Ok(timeout) if timeout.is_positive() => Ok(timeout.unsigned_abs().min(LONGEST_TIMEOUT)),
        _ => Err(Refusal::new(StatusCode::BAD_REQUEST, "timeout must be a duration such as 10s")),
    }
}
