//! `stackgate serve`: the webhook on every replica, the controllers on the leader.

mod election;
mod flags;
mod leadership;
mod logging;
mod ops;

use std::net::SocketAddr;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::FutureExt;
use futures::future::BoxFuture;
use kube::Client;
use prometheus_client::registry::Registry;
use stackgate_certs::{Files, Lifetimes, SelfManaged, Serving};
use stackgate_webhook::discovery::Discovery;
use stackgate_webhook::server::{Server, Shutdown};
use stackgate_webhook::{Admission, routes};
use tokio::net::TcpListener;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::{error, info, warn};

use self::election::Election;
pub use self::flags::Args;
use self::leadership::Leadership;
use crate::cache::{Caches, hash_key};
use crate::{controller, install, output};

/// How long shutdown waits for open requests. With the default shutdown delay, this stays within a pod's grace period
/// of 30 s.
const DRAIN_LIMIT: Duration = Duration::from_secs(20);

pub async fn run(args: Args) -> Result<ExitCode> {
    logging::start(args.log_format)?;
    // From here on stderr is a log, and a reader of JSON expects nothing else in it.
    Ok(serve(args).await.unwrap_or_else(|error| {
        error!(error = output::causes(error.as_ref()), "cannot serve");
        ExitCode::from(output::COULD_NOT_RUN)
    }))
}

async fn serve(args: Args) -> Result<ExitCode> {
    let mut signals = Signals::listen()?;
    let client = args.connection.client().await?;
    // Watches and controllers back off by themselves and say why, which the client's own silent retries would hide.
    let mut config = args.connection.config().await?;
    config.default_retry = false;
    let background = Client::try_from(config)?;
    let certificate = Arc::new(Serving::default());
    let tls = certificate.tls_config(args.client_ca.as_deref())?;
    let keep_certificate = keep_certificate(&args, &client, &certificate)?;
    let (listener, address) = bind("--listen", args.listen).await?;
    let (ops_listener, ops_address) = bind("--ops-listen", args.ops_listen).await?;
    let identity = election::identity()?;
    info!(version = env!("CARGO_PKG_VERSION"), %address, %ops_address, identity, "starting");

    let mut registry = Registry::default();
    let admission_metrics = stackgate_webhook::metrics::Metrics::register(&mut registry);
    let controller_metrics = controller::Metrics::register(&mut registry);
    let discovery = Discovery::new(client.clone());
    let caches = Caches::start(&background, discovery.clone(), &args.namespace, &args.host_path_root, &mut registry);
    let (leadership, shutdown) = (Leadership::default(), Shutdown::default());
    let replica = ops::Replica {
        caches: caches.clone(),
        certificate: certificate.clone(),
        leadership: leadership.clone(),
        leaving: shutdown.leaving.clone(),
    };
    let admission = Admission::new(client.clone(), caches.clone(), args.preflight).with_discovery(discovery);
    let watch_cluster = admission.watch_cluster(background.clone());
    let router = routes::router(admission, admission_metrics.clone());
    let server = Server::tls(router, tls, &admission_metrics, shutdown.clone());
    let election = Election::new(client, &args.namespace, identity, args.lease_duration, leadership.clone(), &caches);
    let controllers = run_controllers(background, leadership, caches.clone(), controller_metrics);

    // The tasks in `lasting` run until the process ends, and those in `draining` until they have shut down.
    let mut lasting = JoinSet::new();
    lasting.spawn(keep_certificate);
    lasting.spawn(watch_cluster);
    lasting.spawn(Server::plain(ops::router(replica, registry)).run(ops_listener));
    let mut draining = JoinSet::new();
    draining.spawn(lead(election, controllers, caches.clone(), shutdown.leaving.clone()));
    draining.spawn(admit(server, listener, caches, certificate, shutdown.leaving.clone()));

    tokio::select! {
        () = signals.next() => {}
        _ = lasting.join_next() => bail!("the certificate keeper, the watches of the checks or the ops server has stopped"),
        _ = draining.join_next() => bail!("the webhook server or the election has stopped"),
    }
    tokio::select! {
        () = drain(&shutdown, args.shutdown_delay(), draining) => info!("stopped"),
        () = signals.next() => warn!("stopped at once by a second signal"),
    }
    Ok(ExitCode::SUCCESS)
}

/// Runs the controllers whenever this replica leads and its cache is in sync. Never returns.
async fn run_controllers(client: Client, leadership: Leadership, caches: Arc<Caches>, metrics: controller::Metrics) {
    let client = leadership.fence(caches.fence(client));
    let hash_key = hash_key::Keeper::new(client.clone(), caches.clone());
    let controllers = || hash_key.keep_during(controller::run(client.clone(), caches.clone(), metrics.clone()));
    leadership.whenever_held(|| caches.whenever_synced(&controllers)).await;
}

fn keep_certificate(args: &Args, client: &Client, serving: &Arc<Serving>) -> Result<BoxFuture<'static, ()>> {
    if let Some(directory) = &args.tls_dir {
        return Ok(Files::open(directory, serving.clone())?.run().boxed());
    }
    let settings = stackgate_certs::Settings {
        namespace: args.namespace.clone(),
        secret: install::CA_SECRET.to_owned(),
        labels: install::labels(),
        configuration: install::NAME.to_owned(),
        hosts: install::hosts(&args.namespace, args.url.as_ref()),
        lifetimes: Lifetimes { ca: args.ca_lifetime, leaf: args.leaf_lifetime },
    };
    Ok(SelfManaged::new(client.clone(), settings, serving.clone()).run().boxed())
}

async fn bind(flag: &str, address: SocketAddr) -> Result<(TcpListener, SocketAddr)> {
    let listener = TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address} ({flag})"))?;
    let bound = listener.local_addr()?;
    Ok((listener, bound))
}

/// Serves the webhook once the caches are filled. An earlier client waits in the listener's backlog, rather than get a
/// verdict from empty caches.
async fn admit(
    server: Server,
    listener: TcpListener,
    caches: Arc<Caches>,
    certificate: Arc<Serving>,
    leaving: CancellationToken,
) {
    let able = async { tokio::join!(caches.wait_filled(), certificate.wait_present()) };
    if leaving.run_until_cancelled(able).await.is_some() {
        info!("serving the webhook");
        server.run(listener).await;
    }
}

/// Takes part in leader election until the replica shuts down, and then releases the Lease.
async fn lead(
    mut election: Election,
    controllers: impl Future<Output = ()> + Send + 'static,
    caches: Arc<Caches>,
    leaving: CancellationToken,
) {
    // The controllers get their own task, so that they cannot hold up a renewal of the Lease when they are busy.
    let mut running = JoinSet::new();
    running.spawn(controllers);
    let campaign = async {
        caches.wait_filled().await;
        election.campaign().await;
    };
    leaving.run_until_cancelled(campaign).await;
    running.shutdown().await;
    election.resign().await;
}

/// Shuts down gracefully. The readiness probe fails first, connections are accepted until clients have had time to
/// notice, and then they are drained.
async fn drain(shutdown: &Shutdown, delay: Duration, mut draining: JoinSet<()>) {
    info!(delay_seconds = delay.as_secs_f64(), "shutting down");
    shutdown.leaving.cancel();
    tokio::time::sleep(delay).await;
    shutdown.closing.cancel();
    let drained = async { while draining.join_next().await.is_some() {} };
    if tokio::time::timeout(DRAIN_LIMIT, drained).await.is_err() {
        warn!("some connections did not end in time");
    }
}

struct Signals {
    terminate: Signal,
    interrupt: Signal,
}

impl Signals {
    fn listen() -> Result<Self> {
        let listen = |kind| signal(kind).context("cannot listen for signals");
        Ok(Self { terminate: listen(SignalKind::terminate())?, interrupt: listen(SignalKind::interrupt())? })
    }

    async fn next(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}
