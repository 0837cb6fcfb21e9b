//! The ops port: `/healthz`, `/readyz` and `/metrics`.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use http::{StatusCode, header};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;
use stackgate_certs::Serving;
use tokio_util::sync::CancellationToken;

use super::leadership::Leadership;
use crate::cache::Caches;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// The parts of a replica that probes and metrics report on.
pub struct Replica {
    pub caches: Arc<Caches>,
    pub certificate: Arc<Serving>,
    pub leadership: Leadership,
    pub leaving: CancellationToken,
}

impl Replica {
    /// Returns why this replica is not ready for reviews, or `None` if it is ready.
    fn unready(&self) -> Option<&'static str> {
        if self.leaving.is_cancelled() {
            Some("shutting down")
        } else if !self.certificate.is_trusted() {
            Some("caBundle is not in place")
        } else if !self.caches.filled() {
            Some("caches are not filled")
        } else {
            None
        }
    }
}

struct Ops {
    replica: Replica,
    registry: Registry,
    leader: Gauge,
    ready: Gauge,
    expiry: Family<[(&'static str, &'static str); 1], Gauge>,
}

pub fn router(replica: Replica, mut registry: Registry) -> Router {
    let (leader, ready, expiry) = (Gauge::default(), Gauge::default(), Family::default());
    let ours = registry.sub_registry_with_prefix("stackgate");
    ours.register("build", "The running version", Info::new([("version", env!("CARGO_PKG_VERSION"))]));
    ours.register("leader", "Whether this replica runs the controllers", leader.clone());
    ours.register("ready", "Whether /readyz passes", ready.clone());
    ours.register("certificate_expiry_timestamp_seconds", "When a certificate in use expires", expiry.clone());
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readyz))
        .route("/metrics", get(metrics))
        .fallback(async || (StatusCode::NOT_FOUND, "the routes are /healthz, /readyz and /metrics\n"))
        .with_state(Arc::new(Ops { replica, registry, leader, ready, expiry }))
}

async fn readyz(State(ops): State<Arc<Ops>>) -> Response {
    match ops.replica.unready() {
        None => "ok\n".into_response(),
        Some(why) => (StatusCode::SERVICE_UNAVAILABLE, format!("{why}\n")).into_response(),
    }
}

async fn metrics(State(ops): State<Arc<Ops>>) -> Response {
    let replica = &ops.replica;
    ops.leader.set(replica.leadership.is_held().into());
    ops.ready.set(replica.unready().is_none().into());
    for (certificate, expiry) in [("serving", replica.certificate.expiry()), ("ca", replica.certificate.ca_expiry())] {
        if let Some(expiry) = expiry {
            ops.expiry.get_or_create(&[("certificate", certificate)]).set(expiry.as_second());
        }
    }
    let mut text = String::new();
    match prometheus_client::encoding::text::encode(&mut text, &ops.registry) {
        Ok(()) => ([(header::CONTENT_TYPE, OPEN_METRICS)], text).into_response(),
        Err(_) => (StatusCode::INTERNAL_SERVER_ERROR, "cannot encode the metrics\n").into_response(),
    }
}
