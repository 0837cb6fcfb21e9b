//! How a child is sent, how it is taken back from others, and when it is deleted.

mod applied_fields;
mod manifest;
mod owned_fields;
mod ownership;
mod prune;

pub use manifest::{Digests, Manifest, apply_patch};
pub use ownership::Takeover;
pub use prune::{Cleanup, cleanup, obsolete};
pub(super) use prune::{has_old_pods, is_orphaned, is_orphaning, replica_sets_in_doubt, replica_sets_left, taken_over};
pub(crate) use prune::{is_disposable, is_needed, is_retained};
