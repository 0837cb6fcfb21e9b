//! Rolling pods exactly once when something that they read has changed.

use std::collections::BTreeMap;

use hmac::{Hmac, Mac};
use sha2::{Digest, Sha256};

#[allow(deprecated)]
pub use crate::compat::seal;
pub use crate::workload::Sources;
use crate::{
    Id, Plan, labels,
    plan::{Child, Reference},
    workload::WorkloadStatus,
};

/// The random key under which anything secret is hashed, so that a hash cannot be used to guess the secret.
#[derive(Clone)]
pub struct HashKey(Hmac<Sha256>);

impl HashKey {
    /// The name of the Secret in Stackgate's namespace that holds the key.
    pub const SECRET: &str = "stackgate-hash-key";
    pub const ENTRY: &str = "key";

    pub fn from_secret(secret: &crate::observed::Content) -> Option<Self> {
        Self::new(secret.entries.get(Self::ENTRY).filter(|key| !key.is_empty())?)
    }

    pub fn new(key: &[u8]) -> Option<Self> {
        Hmac::new_from_slice(key).ok().map(Self)
    }

    /// Returns the HMAC of these parts. Each is prefixed with its length, so that no two lists give the same input.
    pub fn digest<'a>(&self, parts: impl IntoIterator<Item = &'a [u8]>) -> String {
        let mut mac = self.0.clone();
        for part in parts {
            mac.update(&(part.len() as u64).to_be_bytes());
            mac.update(part);
        }
        hex::encode(mac.finalize().into_bytes())
    }

    /// The digest of a ConfigMap's or Secret's entries. It covers the name too, or a tenant could hash guesses
    /// in a Secret of their own.
    pub fn content(&self, id: &Id, entries: &BTreeMap<String, Vec<u8>>) -> String {
        let name = [id.kind.name(), &id.namespace, &id.name].map(str::as_bytes);
        self.digest(name.into_iter().chain(entries.iter().flat_map(|(key, value)| [key.as_bytes(), value])))
    }
}

const ABSENT: &str = "absent";

/// A ConfigMap or Secret that pods read, with its present digest, or none if it does not exist.
type Source<'a> = (&'a Reference, Option<String>);

/// Returns the sources' present digests, and whether the pods must roll. Deleting a required source rolls nothing,
/// since new pods could not start. Nor does creating one for the first time, since the pods have been waiting for it.
fn follow(before: &Sources, now: &[Source<'_>]) -> (Sources, bool) {
    let mut sources = Sources::default();
    let mut changed = false;
    for (source, digest) in now {
        let key = format!("{}/{}", source.id.kind, source.id.name);
        let was = before.0.get(&key).map_or("", String::as_str);
        let is = digest.as_deref().unwrap_or(if source.optional { ABSENT } else { was });
        changed |= !was.is_empty() && was != is;
        sources.0.insert(key, is.to_owned());
    }
    (sources, changed)
}

/// The ConfigMaps and Secrets whose changes roll the plan's pods.
pub(super) fn sources(plan: &Plan) -> &[Reference] {
    if plan.reload { &plan.references } else { &[] }
}

/// The values of the two annotations by which a workload follows its sources.
pub(super) struct Reload {
    /// `stackgate.dev/reload-sources`, on the workload.
    pub sources: Option<String>,
    /// `stackgate.dev/reload-hash`, on its pods. They get it only with the first change, and then keep it, so that
    /// turning `reload` on or off rolls nothing.
    pub hash: Option<String>,
}

impl Reload {
    pub fn of(now: &[Source<'_>], live: Option<&WorkloadStatus>) -> Self {
        let hash = live.and_then(|live| live.reload_hash.clone());
        if now.is_empty() {
            return Self { sources: None, hash };
        }
        let (sources, changed) = follow(live.map_or(&Sources::default(), |live| &live.sources), now);
        let sources = serde_json::to_string(&sources).unwrap_or_default();
        if !changed {
            return Self { sources: Some(sources), hash };
        }
        // The new hash is chained to the last, so that going back to an earlier content is a change too.
        let hash = hex::encode(Sha256::digest(hash.unwrap_or_default() + &sources));
        Self { sources: Some(sources), hash: Some(hash) }
    }
}

/// Puts into the plan's workload the hashes that roll its pods and that need the key. `sources` has the present digest
/// of each reference, or none where it does not exist.
pub fn add_restart_hashes(
    child: &mut Child,
    plan: &Plan,
    key: &HashKey,
    sources: &[(&Reference, Option<String>)],
    live: Option<&WorkloadStatus>,
) {
    let mut hashes = Vec::new();
    if plan.secret_config {
        let parts = [&*child.id.namespace, &child.id.name, &plan.config_hash].map(str::as_bytes);
        hashes.push((labels::CONFIG_HASH.to_owned(), key.digest(parts)));
    }
    let reload = Reload::of(sources, live);
    hashes.extend(reload.hash.map(|hash| (labels::RELOAD_HASH.to_owned(), hash)));
    child.annotate(reload.sources.map(|sources| (labels::RELOAD_SOURCES.to_owned(), sources)));
    if let Some(workload) = child.object.workload_mut() {
        let pods = workload.pod_template_mut().metadata.get_or_insert_default();
        pods.annotations.get_or_insert_default().extend(hashes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Kind;

    fn rolls(optional: bool, history: &[Option<&str>]) -> Vec<bool> {
        let source = Reference { id: Kind::Secret.id("shop", "token"), optional };
        let mut known = Sources::default();
        let mut step = |digest: Option<&str>| {
            let (next, changed) = follow(&known, &[(&source, digest.map(str::to_owned))]);
            known = next;
            changed
        };
        history.iter().copied().map(&mut step).collect()
    }

    #[test]
    fn pods_roll_for_a_change_and_for_nothing_else() {
        let history = [None, Some("a"), Some("a"), Some("b"), None, Some("b"), None, Some("c")];
        assert_eq!(rolls(false, &history), [false, false, false, true, false, false, false, true]);
        assert_eq!(rolls(true, &history), [false, true, false, true, true, true, true, true]);
    }

    #[test]
    fn the_digest_is_frozen_because_a_change_would_restart_users_pods() {
        let entries = [("password".to_owned(), b"hunter2".to_vec())].into();
        let digest = HashKey::new(b"key").unwrap().content(&Kind::Secret.id("shop", "db"), &entries);
        assert_eq!(digest, "722553cb784aaa0189d9c70fc61d3567ebb26cbd2b973255ba2abfb3ef582310");
    }
}
