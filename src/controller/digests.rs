//! Digests of ConfigMaps and Secrets. Their content is read when their version changes, and is not kept.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use serde_json::value::RawValue;
use stackgate_model::{Id, Kind, decide::reload::HashKey, observed::Content};

use super::{
    Context,
    api::{Api, Error},
};
use crate::cache::hash_key;

pub struct Digests {
    pub key: HashKey,
    known: Mutex<HashMap<Id, Known>>,
}

/// A digest, and the `resourceVersion` that it was computed from. Both are `None` for an object that does not exist.
struct Known {
    version: Option<u64>,
    digest: Option<String>,
}

impl Api {
    /// What a ConfigMap or Secret holds now, if it exists.
    pub async fn content(&self, id: &Id) -> Result<Option<Content>, Error> {
        let decode = |json: Box<RawValue>| {
            Content::decode(id.kind, json.get()).ok_or_else(|| Error::failed("read", id, &"it does not decode"))
        };
        self.get(id).await?.map(decode).transpose()
    }
}

impl Digests {
    /// Waits until the key has been read. [`hash_key::Keeper`] makes it before the controllers start.
    pub async fn load(api: &Api, namespace: &str) -> Self {
        let id = Kind::Secret.id(namespace, hash_key::SECRET);
        loop {
            match load_key(api, &id).await {
                Ok(key) => return Self { key, known: Mutex::default() },
                Err(error) => tracing::warn!(%error, "the controllers wait for their hash key"),
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    pub fn forget(&self, id: &Id) {
        self.known.lock().remove(id);
    }
}

async fn load_key(api: &Api, id: &Id) -> Result<HashKey, Error> {
    let key = api.content(id).await?.and_then(|secret| HashKey::from_secret(&secret));
    key.ok_or_else(|| Error::failed("use", id, &"it holds no key"))
}

impl Context {
    /// Returns the digest of a ConfigMap or Secret, or `None` if it does not exist.
    pub async fn digest(&self, id: &Id) -> Result<Option<String>, Error> {
        let version = self.caches.version(id);
        if let Some(known) = self.digests.known.lock().get(id)
            && known.version == version
        {
            return Ok(known.digest.clone());
        }
        let content = self.api.content(id).await?;
        let digest = content.as_ref().map(|content| self.digests.key.content(id, &content.entries));
        let known = Known { version: content.and_then(|content| content.version), digest: digest.clone() };
        self.digests.known.lock().insert(id.clone(), known);
        Ok(digest)
    }
}
