//! The baseline: a webhook that reads a review and admits it, on the same HTTP and TLS stack.

use std::{path::Path, sync::Arc};

use axum::{
    Json, Router,
    routing::{MethodRouter, post},
};
use futures::future::join_all;
use kube::Client;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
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

#[derive(Deserialize)]
struct Review {
    request: Value,
}

fn answer(review: &Review, mut response: Value) -> Json<Value> {
    response["uid"] = review.request["uid"].clone();
    Json(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}))
}

fn answering(response: Value) -> MethodRouter {
    post(async move |Json(review): Json<Review>| answer(&review, response))
}

fn sending(client: Client, dry_runs: &[DryRun]) -> MethodRouter {
    let requests: Vec<_> =
        dry_runs.iter().map(|run| request(&run.method, &run.path, &run.content_type, &run.body)).collect();
    post(async move |Json(review): Json<Review>| {
        let answers = join_all(requests.into_iter().map(|request| client.request_text(request))).await;
        answer(&review, json!({"allowed": answers.iter().all(Result::is_ok)}))
    })
}

pub fn serve(address: &str, tls_dir: &Path, patch: &str) {
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let serving = Arc::new(Serving::default());
        tokio::spawn(Files::open(tls_dir, serving.clone()).unwrap().run());
        let patched = json!({"allowed": true, "patchType": "JSONPatch", "patch": patch});
        let router = Router::new().route(&format!("{REPLAY}/mutate"), answering(patched.clone()));
        let dry_runs: Vec<DryRun> = serde_json::from_slice(&std::fs::read(tls_dir.join(DRY_RUNS)).unwrap()).unwrap();
        let router = router.route(&format!("{PREFLIGHT}/mutate"), answering(patched));
        let router =
            router.route(&format!("{PREFLIGHT}/validate"), sending(Client::try_default().await.unwrap(), &dry_runs));
        let router = router.fallback_service(answering(json!({"allowed": true})));
        let metrics = Metrics::register(&mut prometheus_client::registry::Registry::default());
        let server = Server::tls(router, serving.tls_config(None).unwrap(), &metrics, Shutdown::default());
        server.run(tokio::net::TcpListener::bind(address).await.unwrap()).await;
    });
}
