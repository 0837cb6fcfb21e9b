//! What Stackgate's objects mean. This crate has no client, clock or I/O.
//!
//! ```text
//! Template ──▶ CompiledTemplate ─┐                            ┌─▶ admission: refuse, warn or admit
//! Component ─────────────────────┼─▶ plan ─▶ Plan | Problems ─┤
//! the rest ──▶ Observed ─────────┘                            └─▶ decide: what to write, and what to report
//! ```

pub mod admission;
pub mod api;
mod bulk;
pub mod checks;
mod compat;
pub mod decide;
pub mod diff;
pub mod explain;
pub mod field;
pub mod import;
mod inventory;
pub mod json_schema;
mod kind;
pub mod labels;
pub mod language;
pub mod metadata;
pub mod monitors;
pub mod observed;
pub mod overview;
pub mod plan;
pub mod problem;
pub mod quantity;
mod record;
pub mod release;
mod resolved;
pub mod schemas;
pub mod syntax;
mod template;
pub mod wording;
mod workload;
#[cfg(test)]
mod world;
pub mod yaml;

#[allow(deprecated)]
pub use compat::{Blueprint, Fact, Subject, stamp};
pub use kind::{CustomKind, Id, Kind};
pub use observed::{CachedObject, Observed, Snapshot};
pub use plan::{Plan, plan};
pub use problem::{Cause, Path, Problem, Problems};
pub use resolved::ResolvedComponent;
pub use template::CompiledTemplate;
