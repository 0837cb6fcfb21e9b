//! Edits that follow each other faster than the controller looks.

use crate::CachedObject;

const MOST_SUPERSEDED: usize = 32;

/// The `spec`s that a Template or VersionSet has had between two rounds, so that each edit makes a revision even if the
/// next follows at once.
#[derive(Debug, Default)]
pub struct Superseded {
    objects: Vec<CachedObject>,
    /// The generation that the last round has seen.
    seen: i64,
}

impl Superseded {
    /// Whether this change replaces the `spec` of a Template or VersionSet.
    pub fn is_by(old: &CachedObject, new: &CachedObject) -> bool {
        let Some((old, new)) = old.revisioned().zip(new.revisioned()) else { return false };
        old.metadata.uid == new.metadata.uid && old.history.hash != new.history.hash
    }

    /// Remembers a replaced object. Only the last few are kept, so that rapid edits cannot fill the memory.
    pub fn push(&mut self, old: CachedObject) {
        if self.objects.len() == MOST_SUPERSEDED {
            self.objects.remove(0);
        }
        self.objects.push(old);
    }

    /// Removes and returns the objects that are older than `present` and that no round has seen, oldest first.
    pub fn take(&mut self, present: &CachedObject) -> Vec<CachedObject> {
        let generation = |object: &CachedObject| object.revisioned().and_then(|owner| owner.metadata.generation);
        let present = generation(present).unwrap_or_default();
        let seen = std::mem::replace(&mut self.seen, present);
        self.objects.retain(|object| generation(object) > Some(seen));
        self.objects.extract_if(.., |object| generation(object) < Some(present)).collect()
    }
}
