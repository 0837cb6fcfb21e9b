//! Self-managed certificates: one CA in a Secret, a leaf per replica, and `caBundle` kept in place.
//!
//! Every replica does all of this, leader or not. Each write carries the `resourceVersion` that was read as a
//! precondition.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ApiResource, DynamicObject, ObjectMeta, Patch, PatchParams, PostParams};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client};
use serde_json::json;
use tracing::{info, warn};

use crate::authority::{Authority, Root};
use crate::bundle::{Configuration, Found, MANAGER};
use crate::rotation::{Lifetimes, Trust, renewal};
use crate::{Error, Serving};

/// The longest sleep. It covers a watch that has gone silent, and a wall clock that has jumped.
const RESYNC: Duration = Duration::from_mins(1);
const RETRY: Duration = Duration::from_secs(2);
/// The shortest time between passes, should something else keep overwriting `caBundle`.
const PACE: Duration = Duration::from_millis(50);
const PASS_LIMIT: Duration = Duration::from_secs(15);
/// How long to wait before first turning ready. The API server sees a new `caBundle` only a moment after the write,
/// through a watch of its own.
const FIRST_SETTLE: Duration = Duration::from_millis(150);

pub struct Settings {
    pub namespace: String,
    /// The Secret that holds the CA.
    pub secret: String,
    /// The labels of that Secret.
    pub labels: BTreeMap<String, String>,
    /// The name of both webhook configurations.
    pub configuration: String,
    /// The host names and IP addresses by which the API server may call.
    pub hosts: Vec<String>,
    pub lifetimes: Lifetimes,
}

pub struct SelfManaged {
    client: Client,
    configurations: [Configuration; 2],
    settings: Settings,
    serving: Arc<Serving>,
    /// The Secret's content, and since when this replica has seen its CA in `caBundle`.
    published: Option<(Trust, Timestamp)>,
    /// The CA that signed the current leaf. It is kept in memory, so that leaves can be renewed while the API server is
    /// down.
    signer: Option<Authority>,
}

impl SelfManaged {
    pub fn new(client: Client, settings: Settings, serving: Arc<Serving>) -> Self {
        let configurations = Configuration::both(&client, &settings.configuration);
        Self { client, configurations, settings, serving, published: None, signer: None }
    }

    /// Keeps the Secret, `caBundle` and this replica's leaf up to date, and never returns.
    pub async fn run(mut self) {
        let mut changes = self.changes();
        let mut reported = None;
        loop {
            let published = tokio::time::timeout(PASS_LIMIT, self.publish()).await.unwrap_or(Err(Error::Timeout));
            let (trouble, sleep) = match self.renew_leaf(Timestamp::now()).and(published) {
                Ok(missing) if missing.is_empty() => {
                    if !self.serving.is_trusted() {
                        tokio::time::sleep(FIRST_SETTLE).await;
                        self.serving.mark_trusted();
                    }
                    (None, self.until_next_change())
                }
                Ok(missing) => {
                    let trouble = format!("found no {}; apply `stackgate manifests`", missing.join(" and no "));
                    (Some(trouble), self.until_next_change())
                }
                Err(error) if error.is_lost_race() => (None, Duration::ZERO),
                Err(error) => (Some(error.to_string()), RETRY),
            };
            if let Some(error) = trouble.as_ref().filter(|_| trouble != reported) {
                warn!(error, "cannot put caBundle in place");
            }
            reported = trouble;
            tokio::time::timeout(sleep, changes.next()).await.ok();
            tokio::time::sleep(PACE).await;
            while let Some(Some(())) = changes.next().now_or_never() {}
        }
    }

    /// Returns a stream that yields when the Secret or a webhook configuration changes. It carries no objects: each
    /// pass reads them itself, so that it never acts on a stale one.
    fn changes(&self) -> BoxStream<'static, ()> {
        let Settings { namespace, secret, configuration, .. } = &self.settings;
        let secrets = Api::namespaced_with(self.client.clone(), namespace, &ApiResource::erase::<Secret>(&()));
        let watch = |api: Api<DynamicObject>, name: &str| {
            let named = watcher::Config::default().fields(&format!("metadata.name={name}"));
            watcher(api, named).default_backoff().map(drop).boxed()
        };
        let configurations = self.configurations.iter().map(|each| watch(each.api.clone(), configuration));
        stream::select_all(configurations.chain([watch(secrets, secret)])).boxed()
    }

    /// Updates the Secret and then `caBundle`. Returns the webhook configurations that do not exist.
    async fn publish(&mut self) -> Result<Vec<String>, Error> {
        // The configurations are read before the Secret. So if another replica has written a newer bundle, either
        // the Secret read here is as new, or the write below fails.
        let [mutating, validating] = &self.configurations;
        let found: [Option<Found>; 2] = tokio::try_join!(mutating.read(), validating.read())?.into();
        let trust = self.keep_secret(found.iter().flatten().flat_map(Found::roots).collect()).await?;

        let mut missing = Vec::new();
        for (configuration, found) in self.configurations.iter().zip(&found) {
            match found {
                Some(found) => configuration.fill(found, &trust.bundle()).await?,
                None => missing.push(configuration.title.clone()),
            }
        }
        let since = self.published_since(&trust).unwrap_or_else(Timestamp::now);
        self.published = Some((trust, since));
        Ok(missing)
    }

    fn published_since(&self, trust: &Trust) -> Option<Timestamp> {
        let (known, since) = self.published.as_ref()?;
        (known.authority.root == trust.authority.root).then_some(*since)
    }

    /// Reads the Secret, and creates, mends or rotates it as needed. `trusted` is what `caBundle` holds now.
    async fn keep_secret(&self, trusted: Vec<Root>) -> Result<Trust, Error> {
        let Settings { namespace, secret: name, labels, lifetimes, .. } = &self.settings;
        let api: Api<Secret> = Api::namespaced(self.client.clone(), namespace);
        let failed = |verb: &str| Error::calling(format!("{verb} Secret {namespace}/{name}"));
        let field_manager = Some(MANAGER.to_owned());

        let Some(secret) = api.get_opt(name).await.map_err(failed("read"))? else {
            let trust = Trust::new(trusted, Timestamp::now(), *lifetimes)?;
            let metadata = ObjectMeta { name: Some(name.clone()), labels: Some(labels.clone()), ..Default::default() };
            let secret = Secret { metadata, data: Some(trust.to_data()), ..Default::default() };
            api.create(&PostParams { field_manager, ..Default::default() }, &secret).await.map_err(failed("create"))?;
            info!(secret = name, expiry = %trust.authority.root.validity.not_after, "created a CA");
            return Ok(trust);
        };
        let trust = match Trust::from_data(&secret.data.unwrap_or_default()) {
            Ok(stored) => match stored.successor(Timestamp::now(), self.published_since(&stored), *lifetimes)? {
                Some(successor) => successor,
                None => return Ok(stored),
            },
            Err(error) => {
                warn!(secret = name, %error, "replacing a CA that cannot be used");
                Trust::new(trusted, Timestamp::now(), *lifetimes)?
            }
        };
        let patch = json!({"metadata": {"resourceVersion": secret.metadata.resource_version}, "data": trust.to_data()});
        let params = PatchParams { field_manager, ..Default::default() };
        api.patch(name, &params, &Patch::Merge(patch)).await.map_err(failed("update"))?;
        let expiry = trust.authority.root.validity.not_after;
        info!(secret = name, %expiry, trusted = trust.roots().count(), "updated the CAs");
        Ok(trust)
    }

    fn renew_leaf(&mut self, now: Timestamp) -> Result<(), Error> {
        let Some((trust, _)) = &self.published else { return Ok(()) };
        let signer = match &self.signer {
            Some(signer) if self.takeover().is_none_or(|due| now < due) => {
                if self.leaf_renewal().is_some_and(|due| now < due) {
                    return Ok(());
                }
                signer.clone()
            }
            _ => trust.authority.clone(),
        };
        let leaf = signer.sign(&self.settings.hosts, now, self.settings.lifetimes.leaf)?;
        info!(hosts = self.settings.hosts.join(","), expiry = %leaf.validity.not_after, "issued a serving certificate");
        self.serving.swap(leaf, Some(signer.root.validity.not_after));
        self.signer = Some(signer);
        Ok(())
    }

    /// Returns when this replica should start signing with the Secret's CA, or `None` if it does already.
    fn takeover(&self) -> Option<Timestamp> {
        let ((trust, since), signer) = self.published.as_ref().zip(self.signer.as_ref())?;
        (trust.authority.root != signer.root).then(|| trust.takes_over(&signer.root, *since, self.settings.lifetimes))
    }

    fn leaf_renewal(&self) -> Option<Timestamp> {
        self.serving.validity().map(|validity| renewal(validity, self.settings.lifetimes.leaf))
    }

    fn until_next_change(&self) -> Duration {
        let secret =
            self.published.as_ref().map(|(trust, since)| trust.next_change(Some(*since), self.settings.lifetimes));
        let moments = [secret, self.takeover(), self.leaf_renewal()].into_iter().flatten();
        let waits = moments.map(|moment| moment.duration_since(Timestamp::now()).try_into().unwrap_or_default());
        waits.fold(RESYNC, Duration::min)
    }
}
