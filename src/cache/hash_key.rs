//! The Secret with the key under which secrets are hashed. Under a new key, every pod that reads one would roll. So
//! the leader remembers the key, and puts it back if the Secret is deleted or changed.

use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{
    Api, Client,
    api::{ObjectMeta, Patch, PatchParams, PostParams},
    runtime::watcher::DefaultBackoff,
};
use parking_lot::Mutex;
use serde_json::json;
use stackgate_model::{Kind, decide::reload::HashKey, labels};
use tracing::warn;

use super::{Caches, Change};
use crate::{install, output::causes};

pub const SECRET: &str = HashKey::SECRET;
pub const ENTRY: &str = HashKey::ENTRY;

pub struct Keeper {
    secrets: Api<Secret>,
    caches: Arc<Caches>,
    /// The key that this process has last worked with.
    key: Mutex<Option<ByteString>>,
}

/// Which key wins when the Secret's key differs from the remembered one.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Prefer {
    Stored,
    Remembered,
}

impl Keeper {
    pub fn new(client: Client, caches: Arc<Caches>) -> Self {
        Self { secrets: Api::namespaced(client, &caches.install.namespace), caches, key: Mutex::default() }
    }

    /// Makes sure that the Secret has a key, and keeps that key in place while `work` runs.
    pub async fn keep_during(&self, work: impl Future<Output = ()>) {
        let secret = Kind::Secret.id(&self.caches.install.namespace, SECRET);
        let mut changes = self.caches.subscribe();
        // Another leader may have worked since this process last did, or etcd may have been restored. Either way, the
        // hashes in the cluster were made with the stored key.
        self.keep_trying(Prefer::Stored).await;
        let guard = async {
            while let Some(change) = changes.recv().await {
                if matches!(change, Change::Object { id, .. } if id == secret) {
                    self.keep_trying(Prefer::Remembered).await;
                }
            }
        };
        tokio::select! {
            () = work => {}
            () = guard => {}
        }
    }

    async fn keep_trying(&self, prefer: Prefer) {
        for pause in DefaultBackoff::default() {
            let Err(error) = self.ensure(prefer).await else { return };
            warn!(secret = SECRET, error = causes(error.as_ref()), "cannot keep the hash key");
            tokio::time::sleep(pause).await;
        }
    }

    async fn ensure(&self, prefer: Prefer) -> Result<()> {
        let remembered = self.key.lock().clone();
        let Some(secret) = self.secrets.get_opt(SECRET).await? else {
            return self.create(remembered).await;
        };
        let entries = secret.data.unwrap_or_default();
        if let Some(stored) = entries.get(ENTRY)
            && !stored.0.is_empty()
            && (prefer == Prefer::Stored || Some(stored) == remembered.as_ref())
        {
            *self.key.lock() = Some(stored.clone());
            return Ok(());
        }
        let Some(key) = remembered else {
            bail!("its entry {ENTRY:?} is missing or empty; restore it, or delete the Secret to get a new key");
        };
        let params = PatchParams { field_manager: Some(labels::STACKGATE.to_owned()), ..PatchParams::default() };
        self.secrets.patch(SECRET, &params, &Patch::Merge(json!({"data": {ENTRY: key}}))).await?;
        warn!(secret = SECRET, "the hash key was changed, and has been put back");
        Ok(())
    }

    async fn create(&self, remembered: Option<ByteString>) -> Result<()> {
        let was_deleted = remembered.is_some();
        let key = match remembered {
            Some(key) => key,
            None => generate()?,
        };
        let metadata =
            ObjectMeta { name: Some(SECRET.to_owned()), labels: Some(install::labels()), ..ObjectMeta::default() };
        let secret = Secret { metadata, data: Some([(ENTRY.to_owned(), key.clone())].into()), ..Secret::default() };
        let params = PostParams { field_manager: Some(labels::STACKGATE.to_owned()), dry_run: false };
        self.secrets.create(&params, &secret).await?;
        *self.key.lock() = Some(key);
        if was_deleted {
            warn!(secret = SECRET, "the hash key was deleted, and has been put back");
        }
        Ok(())
    }
}

fn generate() -> Result<ByteString> {
    let mut key = vec![0; 32];
    getrandom::fill(&mut key).map_err(|error| anyhow!("cannot get random bytes: {error}"))?;
    Ok(ByteString(key))
}
