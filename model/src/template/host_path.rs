//! `hostPath`: what it requires of the volume's other fields.

use super::storage::single_node;
use crate::api::Storage;

/// Why a volume cannot be a `hostPath`, as the field at fault and the fix.
pub(crate) fn fault(declared: &Storage, class: bool) -> Option<(&'static str, &'static str)> {
    if !declared.retain {
        Some(("retain", "Stackgate never erases a hostPath, so it requires `retain`; leave that true"))
    } else if !single_node(&declared.access_modes) {
        Some(("accessModes", "a hostPath is on one node; use ReadWriteOnce"))
    } else {
        class.then_some(("storageClassName", "a hostPath has no StorageClass; set only one of the two"))
    }
}
