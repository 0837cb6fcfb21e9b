//! `stackgate_admission_*`. Every label value is a constant, so no caller can add a series.

use std::time::Duration;

use http::StatusCode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use crate::limits::Lane;
use crate::review::{Operation, Request};
use crate::routes::Webhook;

const KINDS: [&str; 6] = ["Component", "ConfigDigest", "Stack", "Template", "VersionSet", "WorkloadMonitor"];
const BUCKETS: [f64; 14] = [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0];

type Labels<const N: usize> = [(&'static str, &'static str); N];

#[derive(Clone)]
pub struct Metrics {
    reviews: Family<Labels<4>, Counter>,
    duration: Family<Labels<2>, Histogram>,
    in_flight: Family<Labels<1>, Gauge>,
    refused: Family<[(&'static str, u16); 1], Counter>,
    pub(crate) failed_handshakes: Counter,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self {
            reviews: Family::default(),
            duration: Family::new_with_constructor(|| Histogram::new(BUCKETS)),
            in_flight: Family::default(),
            refused: Family::default(),
            failed_handshakes: Counter::default(),
        };
        // Each series starts at zero, because an alert on `increase()` would otherwise miss its first event.
        for kind in KINDS.map(|kind| ("kind", kind)) {
            for webhook in [Webhook::Mutate, Webhook::Validate].map(|webhook| ("webhook", webhook.as_str())) {
                for operation in [Operation::Create, Operation::Update].map(|one| ("operation", one.as_str())) {
                    for outcome in ["panic", "timeout"] {
                        metrics.reviews.get_or_create_owned(&[webhook, kind, operation, ("outcome", outcome)]);
                    }
                }
            }
        }
        let registry = registry.sub_registry_with_prefix("stackgate_admission");
        registry.register("reviews", "Reviews, by how they ended", metrics.reviews.clone());
        registry.register("duration_seconds", "Time from a review's arrival to its end", metrics.duration.clone());
        registry.register("in_flight", "Reviews under way", metrics.in_flight.clone());
        registry.register("refused_requests", "Requests that got no review, by HTTP status", metrics.refused.clone());
        registry.register("failed_handshakes", "TLS handshakes that failed", metrics.failed_handshakes.clone());
        metrics
    }

    pub(crate) fn reviewed(&self, webhook: &'static str, request: &Request, outcome: &'static str, took: Duration) {
        let kind = KINDS.into_iter().find(|kind| *kind == request.kind.name).unwrap_or("other");
        let (webhook, kind) = (("webhook", webhook), ("kind", kind));
        let operation = ("operation", request.operation.as_str());
        self.reviews.get_or_create(&[webhook, kind, operation, ("outcome", outcome)]).inc();
        self.duration.get_or_create(&[webhook, kind]).observe(took.as_secs_f64());
    }

    pub(crate) fn refused(&self, status: StatusCode) {
        self.refused.get_or_create(&[("code", status.as_u16())]).inc();
    }

    pub(crate) fn in_flight(&self, lane: Lane) -> Gauge {
        self.in_flight.get_or_create_owned(&[("lane", lane.as_str())])
    }
}
