//! The one way that a child is applied, and the one way that it is deleted.

use std::{
    collections::HashMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::Arc,
};

use parking_lot::Mutex;
use serde_json::Value;
use stackgate_model::{
    CachedObject, Id,
    decide::children::{Manifest, Takeover},
    labels,
    observed::LiveChild,
};

use super::{
    Context,
    api::{Api, Error},
    throttle::Verb,
};

/// The children that differ from their manifest right after an apply, because a mutating webhook or the like rewrites
/// them. Applying again is pointless until the child or the manifest changes.
#[derive(Default)]
pub struct Rewritten(Mutex<HashMap<Id, u64>>);

impl Rewritten {
    fn pair(manifest: &Manifest, existing: &LiveChild) -> u64 {
        BuildHasherDefault::<DefaultHasher>::new().hash_one((manifest.enforced(), &existing.fields, &existing.owner))
    }

    pub fn contains(&self, manifest: &Manifest, existing: &LiveChild) -> bool {
        let known = self.0.lock().get(&manifest.id).copied();
        known.is_some_and(|known| known == Self::pair(manifest, existing))
    }

    pub fn forget(&self, id: &Id) {
        self.0.lock().remove(id);
    }
}

/// Writes the children of one owner.
pub struct Children<'a> {
    pub context: &'a Context,
    pub api: Api,
    /// Whether an existing object is this owner's.
    pub owns: &'a (dyn Fn(&LiveChild) -> bool + Sync),
}

impl Children<'_> {
    /// Applies the manifest unless the cluster holds it already.
    pub async fn ensure(&self, manifest: &Manifest) -> Result<(), Error> {
        let existing = match self.context.observed().get(&manifest.id) {
            None => None,
            Some(CachedObject::Child(existing)) if (self.owns)(&existing) => Some(existing),
            // Someone else's object has taken the name since the owner was planned.
            Some(_) => return Err(Error::Stale(manifest.id.clone())),
        };
        if let Some(existing) = &existing
            && (existing.terminating
                || manifest.is_held_by(existing)
                || self.context.rewritten.contains(manifest, existing))
        {
            return Ok(());
        }
        self.apply(manifest, existing.as_deref(), None, &mut Vec::new()).await
    }

    /// Applies the manifest to exactly the object that was looked at, or creates one. `if_pods_roll` is applied in its
    /// place if the manifest would replace pods anyway. `overridden` gets the field managers whose changes are reverted.
    pub async fn apply(
        &self,
        manifest: &Manifest,
        existing: Option<&LiveChild>,
        if_pods_roll: Option<&Manifest>,
        overridden: &mut Vec<String>,
    ) -> Result<(), Error> {
        let write = async {
            match existing {
                Some(existing) => match if_pods_roll {
                    Some(other) if self.api.replaces_pods(manifest, existing).await? => {
                        self.update(other, existing, overridden).await
                    }
                    _ => self.update(manifest, existing, overridden).await,
                },
                // No object has this `resourceVersion`, so the apply can create an object but never change an existing
                // one.
                None => self.send(manifest, "1").await,
            }
        };
        self.api.throttled(&manifest.id, Verb::Apply, manifest.enforced(), write).await
    }

    async fn update(
        &self,
        manifest: &Manifest,
        existing: &LiveChild,
        overridden: &mut Vec<String>,
    ) -> Result<(), Error> {
        let id = &manifest.id;
        let mut version = existing.resource_version.clone();
        if Takeover::may_be_needed(existing) {
            (version, *overridden) = self.take_over(manifest, &self.api.get_exactly(id, &version).await?).await?;
        }
        let refusal = match self.send(manifest, &version).await {
            Err(refusal) if refusal.names_a_field() => refusal,
            result => return result,
        };
        // The cause may be a field that is not ours. If the plan itself is at fault, the replacement fails too, and
        // nothing has been changed.
        let live = self.api.get_exactly(id, &version).await?;
        let Some(replacement) = Manifest::replacement(&manifest.body, &live) else { return Err(refusal) };
        let replaced = self.api.patch(id, labels::STACKGATE, &replacement).await?;
        (version, _) = self.take_over(manifest, &replaced).await?;
        self.send(manifest, &version).await
    }

    /// Moves the fields that the apply must control to Stackgate's field manager. Returns the new `resourceVersion`,
    /// and the managers whose changes the apply will revert.
    async fn take_over(&self, manifest: &Manifest, live: &Value) -> Result<(String, Vec<String>), Error> {
        let version = |object: &Value| object["metadata"]["resourceVersion"].as_str().unwrap_or_default().to_owned();
        let Takeover { patch, overridden } = Takeover::of(manifest, live);
        match patch {
            Some(patch) => Ok((version(&self.api.patch(&manifest.id, labels::STACKGATE, &patch).await?), overridden)),
            None => Ok((version(live), overridden)),
        }
    }

    async fn send(&self, manifest: &Manifest, resource_version: &str) -> Result<(), Error> {
        let body = manifest.to_apply(resource_version);
        if let Some(CachedObject::Child(applied)) = self.api.apply(&manifest.id, &body).await?
            && !manifest.is_held_by(&applied)
        {
            self.context.rewritten.0.lock().insert(manifest.id.clone(), Rewritten::pair(manifest, &applied));
        }
        Ok(())
    }

    pub async fn delete(&self, children: &[Arc<LiveChild>]) -> Result<(), Error> {
        for child in children {
            self.api.delete(&child.id, &child.uid, Some(&child.resource_version)).await?;
        }
        Ok(())
    }
}
