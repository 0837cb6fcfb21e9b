//! The baseline: a webhook that reads a review and admits it, on the same HTTP and TLS stack.

use std::{path::Path, sync::Arc};

use axum::{
    Json, Router,
    routing::{MethodRouter, post},
};
use futures::future::join_all;
use kube::Client;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use stackgate_certs::{Files, Serving};
use stackgate_webhook::{
    metrics::Metrics,
    server::{Server, Shutdown},
};

use crate::load::request;

pub const COMMAND: &str = "do-nothing";
/// Under this path, mutation answers with a patch that it was given, which shows what applying one costs.
pub const REPLAY: &str = "/replay";
/// Under this path mutation does the same, and validation sends the dry runs in [`DRY_RUNS`] side by side.
pub const PREFLIGHT: &str = "/preflight";
/// A file beside the certificate, with a list of [`DryRun`].
pub const DRY_RUNS: &str = "dry-runs.json";

#[derive(Deserialize, Serialize)]
pub struct DryRun {
    pub method: String,
    pub path: String,
    pub content_type: String,
    pub body: Value,
}

/// Only the `uid` is decoded. The rest of the review is skipped, so this reads less than Stackgate does.
#[derive(Deserialize)]
struct Review {
    request: ReviewRequest,
}

#[derive(Deserialize)]
struct ReviewRequest {
    uid: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Answer {
    api_version: &'static str,
    kind: &'static str,
    response: Response,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Response {
    uid: String,
    allowed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch_type: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch: Option<Arc<str>>,
}

fn answer(review: Review, allowed: bool, patch: Option<Arc<str>>) -> Json<Answer> {
    let patch_type = patch.is_some().then_some("JSONPatch");
    let response = Response { uid: review.request.uid, allowed, patch_type, patch };
    Json(Answer { api_version: "admission.k8s.io/v1", kind: "AdmissionReview", response })
}

fn admitting(patch: Option<&str>) -> MethodRouter {
    let patch = patch.map(Arc::from);
    post(async move |Json(review): Json<Review>| answer(review, true, patch))
}

fn sending(client: Client, dry_runs: &[DryRun]) -> MethodRouter {
    let requests: Vec<_> =
        dry_runs.iter().map(|run| request(&run.method, &run.path, &run.content_type, &run.body)).collect();
    post(async move |Json(review): Json<Review>| {
        let answers = join_all(requests.into_iter().map(|request| client.request_text(request))).await;
        answer(review, answers.iter().all(Result::is_ok), None)
    })
}

pub fn serve(address: &str, tls_dir: &Path, patch: &str) {
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let serving = Arc::new(Serving::default());
        tokio::spawn(Files::open(tls_dir, serving.clone()).unwrap().run());
        let dry_runs: Vec<DryRun> = serde_json::from_slice(&std::fs::read(tls_dir.join(DRY_RUNS)).unwrap()).unwrap();
        let router = Router::new()
            .route(&format!("{REPLAY}/mutate"), admitting(Some(patch)))
            .route(&format!("{PREFLIGHT}/mutate"), admitting(Some(patch)))
            .route(&format!("{PREFLIGHT}/validate"), sending(Client::try_default().await.unwrap(), &dry_runs))
            .fallback_service(admitting(None));
        let metrics = Metrics::register(&mut prometheus_client::registry::Registry::default());
        let server = Server::tls(router, serving.tls_config(None).unwrap(), &metrics, Shutdown::default());
        server.run(tokio::net::TcpListener::bind(address).await.unwrap()).await;
    });
}
