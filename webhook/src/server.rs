//! Accepting connections up to a limit, and closing them without failing a request.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use http::{HeaderValue, Version, header};
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use prometheus_client::metrics::counter::Counter;
use rustls::ServerConfig;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, Semaphore};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tower::ServiceExt;
use tracing::{debug, warn};

use crate::limits::{CONNECTIONS, IDLE_TIME, READ_TIME};
use crate::metrics::Metrics;

/// HTTP/1 cannot announce the end of an idle connection, so a request that is on its way gets this long to arrive.
const LINGER: Duration = Duration::from_secs(1);
const HEADER_LIMIT: u16 = 32 * 1024;

/// The two steps in which a server stops.
#[derive(Clone, Default)]
pub struct Shutdown {
    /// Once this is cancelled, requests are still served, but each response asks the client to reconnect, which moves
    /// it to another replica.
    pub leaving: CancellationToken,
    /// Once this is cancelled, no more connections are accepted, and the open ones close after their requests.
    pub closing: CancellationToken,
}

pub struct Server {
    router: Router,
    tls: Option<(TlsAcceptor, Counter)>,
    shutdown: Shutdown,
}

impl Server {
    pub fn plain(router: Router) -> Self {
        Self { router, tls: None, shutdown: Shutdown::default() }
    }

    pub fn tls(router: Router, config: ServerConfig, metrics: &Metrics, shutdown: Shutdown) -> Self {
        Self { router, tls: Some((Arc::new(config).into(), metrics.failed_handshakes.clone())), shutdown }
    }

    /// Returns once the shutdown has closed the last connection.
    pub async fn run(self, listener: TcpListener) {
        let server = Arc::new(self);
        let connections = TaskTracker::new();
        let places = Arc::new(Semaphore::new(CONNECTIONS));
        let next = async || (places.clone().acquire_owned().await, listener.accept().await);
        while let Some((place, accepted)) = server.shutdown.closing.run_until_cancelled(next()).await {
            match accepted {
                Ok((stream, peer)) => {
                    let server = server.clone();
                    connections.spawn(async move {
                        server.connect(stream, peer).await;
                        drop(place);
                    });
                }
                Err(error) => {
                    // The process has most likely run out of file descriptors, so wait for some to be freed.
                    warn!(%error, "cannot accept a connection");
                    sleep(Duration::from_millis(250)).await;
                }
            }
        }
        for (stream, peer) in backlog(listener) {
            connections.spawn(server.clone().connect(stream, peer));
        }
        connections.close();
        connections.wait().await;
    }

    async fn connect(self: Arc<Self>, stream: TcpStream, peer: SocketAddr) {
        stream.set_nodelay(true).ok();
        let Some((acceptor, failures)) = &self.tls else { return self.converse(Either::Left(stream), false).await };
        let handshake = timeout(READ_TIME, acceptor.accept(stream)).await;
        match handshake.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            Ok(stream) => {
                let http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
                self.converse(Either::Right(stream), http2).await;
            }
            // A TCP health check closes the connection without starting a handshake.
            Err(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => {}
            Err(error) => {
                // A caller that keeps failing must not fill the log.
                let before = failures.inc();
                if before < 10 || before.is_multiple_of(100) {
                    warn!(%peer, %error, "a TLS handshake failed");
                }
            }
        }
    }

    async fn converse(&self, stream: Either<TcpStream, tokio_rustls::server::TlsStream<TcpStream>>, http2: bool) {
        let (asked, asked_again) = (CancellationToken::new(), Notify::new());
        let service = hyper::service::service_fn(|request: http::Request<Incoming>| {
            asked.cancel();
            asked_again.notify_one();
            let (router, leaving) = (self.router.clone(), self.shutdown.leaving.clone());
            async move {
                let http1 = request.version() < Version::HTTP_2;
                let Ok(mut response) = router.oneshot(request).await;
                if http1 && leaving.is_cancelled() {
                    response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
                }
                Ok::<_, Infallible>(response)
            }
        });
        let protocols = protocols();
        let mut connection = pin!(protocols.serve_connection(TokioIo::new(stream), service));

        let silent = async {
            if timeout(READ_TIME, asked.cancelled()).await.is_ok() {
                std::future::pending::<()>().await;
            }
        };
        // hyper closes idle connections only for HTTP/1, so this timer is needed for HTTP/2.
        let idle = async { while timeout(IDLE_TIME, asked_again.notified()).await.is_ok() {} };
        let closing = async {
            self.shutdown.closing.run_until_cancelled(idle).await;
            // HTTP/2 can announce the close with GOAWAY, so it need only wait for the connection's first request.
            if http2 { timeout(LINGER, asked.cancelled()).await.unwrap_or_default() } else { sleep(LINGER).await }
        };
        let ended = tokio::select! {
            ended = connection.as_mut() => ended,
            () = silent => return,
            () = closing => {
                connection.as_mut().graceful_shutdown();
                connection.await
            }
        };
        if let Err(error) = ended {
            debug!(%error, "a connection broke");
        }
    }
}

fn protocols() -> auto::Builder<TokioExecutor> {
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new()).header_read_timeout(IDLE_TIME).max_buf_size(HEADER_LIMIT.into());
    builder.http2().timer(TokioTimer::new()).keep_alive_interval(IDLE_TIME).max_header_list_size(HEADER_LIMIT.into());
    builder
}

/// Closes the listener, and returns the connections in its backlog, which the kernel would otherwise reset.
fn backlog(listener: TcpListener) -> Vec<(TcpStream, SocketAddr)> {
    let Ok(listener) = listener.into_std() else { return Vec::new() };
    let adopt = |(stream, peer): (std::net::TcpStream, SocketAddr)| {
        stream.set_nonblocking(true).ok()?;
        Some((TcpStream::from_std(stream).ok()?, peer))
    };
    std::iter::from_fn(|| listener.accept().ok()).take(CONNECTIONS).filter_map(adopt).collect()
}
