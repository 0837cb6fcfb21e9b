//! What Stackgate's objects mean. This crate has no client, clock or I/O.
//!
//! ```text
//! Template ──▶ Blueprint ─┐                            ┌─▶ admission: refuse, warn or admit
//! Component ──────────────┼─▶ plan ─▶ Plan | Problems ─┤
//! the rest ──▶ Observed ──┘                            └─▶ decide: what to write, and what to report
//! ```

pub mod admission;
pub mod api;
mod blueprint;
mod bulk;
pub mod decide;
pub mod explain;
pub mod field;
mod kind;
pub mod labels;
pub mod language;
pub mod monitors;
pub mod observed;
pub mod overview;
pub mod plan;
pub mod problem;
pub mod quantity;
pub mod release;
pub mod stamp;
mod subject;
pub mod syntax;
pub mod wording;
mod workload;
#[cfg(test)]
mod world;
pub mod yaml;

pub use blueprint::Blueprint;
pub use kind::{CustomKind, Id, Kind};
pub use observed::{Fact, Observed, Snapshot};
pub use plan::{Plan, plan};
pub use problem::{Cause, Path, Problem, Problems};
pub use subject::Subject;
