//! Limits on the webhook's load. A request over a limit is refused at once, with a message that names the limit.

use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use http::{StatusCode, header};
use http_body_util::BodyExt;
use hyper::body::Body as _;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

/// The largest request body. It fits an object and its old version, each at the API server's own limit of 3 MiB, and
/// the rest of the AdmissionReview.
pub const BODY_LIMIT: usize = 7 * MIB;
/// The timeout for a TLS handshake, for a connection's first request, and for reading a body.
pub const READ_TIME: Duration = Duration::from_secs(10);
/// How long an idle connection stays open. This is longer than the API server's 90 s, so that the API server closes
/// first and never writes to a connection that we are closing.
pub(crate) const IDLE_TIME: Duration = Duration::from_mins(2);
pub(crate) const CONNECTIONS: usize = 1024;

/// How many bytes of reviews one lane holds at a time. Bodies that are still arriving have a separate limit of the same
/// size.
const ROOM: usize = 32 * MIB;
/// A review counts as at least this many bytes, so that [`ROOM`] also limits the number of reviews.
const LEAST_WEIGHT: usize = 64 * KIB;

/// Why a request got no review.
#[derive(Debug)]
pub(crate) struct Refusal {
    pub status: StatusCode,
    pub message: String,
}

impl Refusal {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }

    fn busy(with: &str) -> Self {
        let message = format!("Stackgate is at its limit of {with}; try again");
        Self::new(StatusCode::TOO_MANY_REQUESTS, message)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        // With this header the API server tries again by itself.
        let retry = (self.status == StatusCode::TOO_MANY_REQUESTS).then_some([(header::RETRY_AFTER, "1")]);
        (self.status, retry, self.message + "\n").into_response()
    }
}

/// Reviews that may take long have a separate limit, so that they cannot crowd out the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lane {
    Ordinary,
    /// Validation that plans every affected Component again.
    Impact,
}

impl Lane {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Ordinary => "ordinary",
            Self::Impact => "impact",
        }
    }
}

pub(crate) struct Limits {
    arriving: Semaphore,
    ordinary: Semaphore,
    impact: Semaphore,
}

impl Default for Limits {
    fn default() -> Self {
        Self { arriving: Semaphore::new(ROOM), ordinary: Semaphore::new(ROOM), impact: Semaphore::new(ROOM) }
    }
}

impl Limits {
    /// How many small reviews a lane holds.
    const REVIEWS: usize = ROOM / LEAST_WEIGHT;

    pub async fn read(&self, mut body: Body) -> Result<Vec<u8>, Refusal> {
        let Ok(collected) = timeout(READ_TIME, self.collect(&mut body)).await else {
            let message = format!("the body did not arrive within {} s", READ_TIME.as_secs());
            return Err(Refusal::new(StatusCode::REQUEST_TIMEOUT, message));
        };
        collected.inspect_err(|_| discard(body))
    }

    /// Reads a request body. Only bytes that have arrived count towards the limit, so a client that announces a large
    /// body and stalls blocks nobody.
    async fn collect(&self, body: &mut Body) -> Result<Vec<u8>, Refusal> {
        let too_large = || {
            let message = format!("the body is over the limit of {} MiB", BODY_LIMIT / MIB);
            Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, message)
        };
        let busy = || Refusal::busy(&format!("{} MiB of arriving reviews", ROOM / MIB));
        if body.size_hint().lower() > BODY_LIMIT as u64 {
            return Err(too_large());
        }
        let mut held = take(&self.arriving, 0).ok_or_else(busy)?;
        let mut bytes = Vec::new();
        while let Some(frame) = body.frame().await {
            let frame =
                frame.map_err(|error| Refusal::new(StatusCode::BAD_REQUEST, format!("the body broke off: {error}")))?;
            let Some(data) = frame.data_ref() else { continue };
            if bytes.len() + data.len() > BODY_LIMIT {
                return Err(too_large());
            }
            held.merge(take(&self.arriving, data.len()).ok_or_else(busy)?);
            bytes.extend_from_slice(data);
        }
        Ok(bytes)
    }

    /// Reserves room in `lane` for a review of `size` bytes, until the permit is dropped.
    pub fn enter(&self, lane: Lane, size: usize) -> Result<SemaphorePermit<'_>, Refusal> {
        let room = match lane {
            Lane::Ordinary => &self.ordinary,
            Lane::Impact => &self.impact,
        };
        take(room, size.max(LEAST_WEIGHT)).ok_or_else(|| {
            Refusal::busy(&format!("{} {} reviews, or {} MiB of them", Self::REVIEWS, lane.as_str(), ROOM / MIB))
        })
    }
}

/// Reads and discards the body of a refused request. A client that is still sending would not get the response if the
/// connection were closed.
pub(crate) fn discard(mut body: Body) {
    tokio::spawn(timeout(READ_TIME, async move { while let Some(Ok(_)) = body.frame().await {} }));
}

fn take(room: &Semaphore, bytes: usize) -> Option<SemaphorePermit<'_>> {
    room.try_acquire_many(u32::try_from(bytes).ok()?).ok()
}
