//! The admission webhook.
//!
//! ```text
//! API server ─▶ server (TLS, connections) ─▶ routes (limits, metrics) ─▶ admission ─▶ review (the answer)
//! ```

mod access;
pub mod admission;
mod adoption;
mod cluster;
pub mod discovery;
mod emptied;
pub mod fresh;
mod impact;
pub mod limits;
pub mod metrics;
mod mutate;
mod preflight;
mod releases;
mod resources;
pub mod review;
pub mod routes;
pub mod server;

pub use admission::Admission;
