//! The controllers, which run on the leader. Each observes the cache, asks the model what follows, writes that
//! through [`api`], and reports.

mod adoption;
mod api;
mod children;
mod component;
mod config_digest;
mod digests;
mod gauges;
mod keys;
mod locate;
mod metrics;
mod monitor;
mod queue;
mod release;
mod report;
mod rollout;
mod stack;
mod template;
mod throttle;
mod triggers;
mod version_set;

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::FutureExt;
use kube::Client;
use stackgate_model::{Id, Kind, Observed};
use tokio::{task::JoinSet, time::Instant};
use tracing::{Instrument, debug, error, warn};

pub use self::metrics::Metrics;
use self::{
    api::{Api, Error},
    digests::Digests,
    queue::{Next, Queue, Queues},
};
use crate::cache::Caches;

/// The kinds that are reconciled, and how many objects of each at once.
const CONTROLLERS: &[(Kind, usize)] = &[
    (Kind::Component, 16),
    (Kind::Template, 2),
    (Kind::Stack, 4),
    (Kind::VersionSet, 2),
    (Kind::WorkloadMonitor, 8),
    (Kind::HelmRelease, 4),
    (Kind::ConfigDigest, 2),
];

struct Context {
    api: Api,
    caches: Arc<Caches>,
    digests: Digests,
    rewritten: children::Rewritten,
    release_problems: release::ReleaseProblems,
    bursts: config_digest::Bursts,
    rollouts: rollout::Rollouts,
    /// The client for writing Events, which do not go through [`Api`].
    client: Client,
    metrics: Metrics,
}

impl Context {
    fn observed(&self) -> &dyn Observed {
        &*self.caches
    }
}

/// Runs all the controllers, and never returns. Dropping the future stops all work at once.
pub async fn run(client: Client, caches: Arc<Caches>, metrics: Metrics) {
    let api = Api::new(client.clone(), caches.clone());
    let context = Arc::new(Context {
        digests: Digests::load(&api, &caches.install().namespace).await,
        rewritten: children::Rewritten::default(),
        release_problems: release::ReleaseProblems::default(),
        bursts: config_digest::Bursts::default(),
        rollouts: rollout::Rollouts::default(),
        client,
        api,
        caches,
        metrics,
    });
    *context.metrics.gauges.0.lock() = Arc::downgrade(&context);
    let queues = Queues::new(CONTROLLERS.iter().map(|(kind, _)| *kind));
    let mut workers = JoinSet::new();
    for (queue, (_, concurrency)) in queues.iter().zip(CONTROLLERS) {
        for _ in 0..*concurrency {
            workers.spawn(work(context.clone(), queue.clone()));
        }
    }
    triggers::run(&context, &queues).await;
}

async fn reconcile(context: &Context, id: &Id) -> Result<Next, Error> {
    match id.kind {
        Kind::Component => component::reconcile(context, id).await,
        Kind::Template => template::reconcile(context, id).await,
        Kind::Stack => stack::reconcile(context, id).await,
        Kind::VersionSet => version_set::reconcile(context, id).await,
        Kind::WorkloadMonitor => monitor::reconcile(context, id).await,
        Kind::HelmRelease => release::reconcile(context, id).await,
        Kind::ConfigDigest => config_digest::reconcile(context, id).await,
        _ => Ok(Next::OnChange),
    }
}

async fn work(context: Arc<Context>, queue: Arc<Queue>) {
    loop {
        let id = queue.take().await;
        let started = Instant::now();
        let span = tracing::info_span!("reconcile", kind = %id.kind, object = id.qualified());
        let result = AssertUnwindSafe(reconcile(&context, &id)).catch_unwind().instrument(span.clone()).await;
        let (outcome, next) = span.in_scope(|| error_policy(result));
        context.metrics.observe(id.kind, outcome, started.elapsed(), queue.len());
        // An object that summarises many others is woken by each of their changes, so it pauses between reconciles.
        let sums_up = id.kind != Kind::Component;
        let rest = if sums_up { (3 * started.elapsed()).min(Duration::from_millis(500)) } else { Duration::ZERO };
        queue.finish(id, next, rest);
    }
}

fn error_policy(result: std::thread::Result<Result<Next, Error>>) -> (&'static str, Next) {
    match result {
        Ok(Ok(next)) => ("success", next),
        Ok(Err(error)) if let Some(wait) = error.retry_in() => {
            debug!(%error, "a write has to wait");
            ("error", Next::After(wait))
        }
        Ok(Err(error)) if error.is_stale() => {
            debug!(%error, "the cache was behind");
            ("stale", Next::Retry)
        }
        Ok(Err(error)) => {
            warn!(%error, "reconciling has failed");
            ("error", Next::Retry)
        }
        Err(_) => {
            error!("reconciling has panicked");
            ("error", Next::Retry)
        }
    }
}
