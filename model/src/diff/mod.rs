//! What applying some files would in the end change in the children of Components.
//!
//! ```text
//! the cluster, or the base ─▶ before ─┐
//!                                     ├─▶ an Outcome for each Component ─▶ Diff
//! the same with the files ──▶ after ──┘
//! ```
//!
//! A Component is planned in both worlds. Its new plan is compared with its live children, and its old plan tells
//! which of their fields are Stackgate's. Where the children cannot be seen, the old plan stands in for them.

mod adoption;
mod apply;
mod assumed;
mod children;
mod comparison;
mod fields;
mod groups;
mod outcome;
mod pods;
mod revisions;
mod secrets;
#[cfg(test)]
mod tests;

pub use comparison::Comparison;
pub use fields::FieldChange;
pub use groups::{Diff, Group, summarize};
pub use outcome::{Action, Effect, EffectKind, Outcome};
pub use secrets::SecretValues;
