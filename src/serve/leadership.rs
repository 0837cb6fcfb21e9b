//! Whether this replica leads at this instant, and what depends on that.

use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use futures::FutureExt;
use kube::Client;
use kube::client::Body;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout_at};
use tracing::{error, info, warn};

const RESTART_AFTER: Duration = Duration::from_secs(5);

/// The instant until which no other replica can have taken the Lease. Leadership expires by itself, so a stalled
/// process need not be told that it has lost it.
#[derive(Clone, Default)]
pub struct Leadership(watch::Sender<Option<Instant>>);

#[derive(Debug, thiserror::Error)]
#[error("this replica does not hold the Lease, and so does not write")]
struct NotLeader;

impl Leadership {
    pub fn hold_until(&self, until: Instant) {
        self.0.send_replace(Some(until));
    }

    pub fn give_up(&self) {
        self.0.send_replace(None);
    }

    pub fn is_held(&self) -> bool {
        self.held_until().is_some()
    }

    fn held_until(&self) -> Option<Instant> {
        self.0.borrow().filter(|until| Instant::now() < *until)
    }

    /// Starts `work` whenever this replica comes to lead, and drops it when that ends. Never returns.
    pub async fn whenever_held<F: Future<Output = ()>>(self, work: impl Fn() -> F) {
        let mut changes = self.0.subscribe();
        loop {
            while !self.is_held() {
                changes.changed().await.ok();
            }
            info!("leading: starting the controllers");
            let lost = async {
                while let Some(until) = self.held_until() {
                    timeout_at(until, changes.changed()).await.ok();
                }
            };
            tokio::select! {
                biased;
                () = lost => warn!("no longer sure of the Lease: stopped the controllers"),
                // A panic in the controllers does not end the process, so that the webhook stays available.
                _ = AssertUnwindSafe(work()).catch_unwind() => {
                    error!("the controllers failed, and will be started again");
                    sleep(RESTART_AFTER).await;
                }
            }
        }
    }

    /// A client that reads at any time, and writes only while this replica leads.
    pub fn fence(&self, client: Client) -> Client {
        let leadership = self.clone();
        let namespace = client.default_namespace().to_owned();
        let send = move |request: http::Request<Body>| {
            let leadership = leadership.clone();
            let client = client.clone();
            async move {
                let writes = !request.method().is_safe();
                let mut response = pin!(client.send(request));
                // Leadership is checked at every poll, since a write may wait for a connection or be retried.
                poll_fn(|context| {
                    if writes && !leadership.is_held() {
                        return Poll::Ready(Err(kube::Error::Service(NotLeader.into())));
                    }
                    response.poll_unpin(context)
                })
                .await
            }
        };
        Client::new(tower::service_fn(send), namespace)
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use http::Method;
    use tokio::sync::{mpsc, oneshot};

    use super::*;

    const LONG: Duration = Duration::from_hours(1);

    #[tokio::test]
    async fn a_fenced_client_writes_only_while_the_lease_is_certain_and_always_reads() {
        let answer = async |_| Ok::<_, Infallible>(http::Response::new(Body::empty()));
        let leadership = Leadership::default();
        let client = leadership.fence(Client::new(tower::service_fn(answer), "default"));
        let send =
            async |method| client.send(http::Request::builder().method(method).body(Body::empty()).unwrap()).await;

        leadership.hold_until(Instant::now() + LONG);
        assert!(send(Method::PATCH).await.is_ok());

        leadership.hold_until(Instant::now());
        assert!(send(Method::GET).await.is_ok());
        for method in [Method::POST, Method::PUT, Method::PATCH, Method::DELETE] {
            assert!(send(method).await.unwrap_err().to_string().contains("does not hold the Lease"));
        }
    }

    #[tokio::test]
    async fn work_is_dropped_when_the_lease_lapses_and_starts_again_when_it_is_renewed() {
        let leadership = Leadership::default();
        let (started, mut starts) = mpsc::unbounded_channel();
        tokio::spawn(leadership.clone().whenever_held(move || {
            let (alive, dropped) = oneshot::channel::<()>();
            started.send(dropped).unwrap();
            std::future::pending().map(|()| drop(alive))
        }));
        for _ in 0..2 {
            leadership.hold_until(Instant::now() + LONG);
            let dropped = starts.recv().await.unwrap();
            leadership.hold_until(Instant::now() + Duration::from_millis(20));
            assert!(dropped.await.is_err());
            assert!(starts.is_empty());
        }
    }
}
