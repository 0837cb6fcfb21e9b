//! Which cluster a command talks to.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Client, Config};
use stackgate_model::wording::clip;

use crate::proxy;

// Flatten this into the `Args` of a command that needs a cluster.
#[derive(clap::Args, Clone, Debug, Default)]
pub struct Connection {
    /// The kubeconfig file [default: $KUBECONFIG, then ~/.kube/config, then the pod's ServiceAccount]
    #[arg(long, value_name = "FILE", help_heading = "Cluster")]
    pub kubeconfig: Option<PathBuf>,

    /// The kubeconfig context [default: the current one]
    #[arg(long, value_name = "NAME", help_heading = "Cluster")]
    pub context: Option<String>,
}

impl Connection {
    pub async fn config(&self) -> Result<Config> {
        let kubeconfig = match &self.kubeconfig {
            Some(path) => Kubeconfig::read_from(path),
            None => Kubeconfig::read(),
        };
        let has_context = kubeconfig.as_ref().is_ok_and(|kubeconfig| kubeconfig.current_context.is_some());
        // A kubeconfig that was asked for and is broken must not fall back to another cluster.
        if !has_context
            && !self.asks_for_kubeconfig()
            && let Ok(config) = Config::incluster()
        {
            return Ok(config);
        }
        let kubeconfig = kubeconfig.context(if self.asks_for_kubeconfig() {
            "cannot read the kubeconfig"
        } else {
            "found no cluster; give --kubeconfig or set KUBECONFIG"
        })?;
        let proxy_url = self.proxy_url(&kubeconfig);
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let loaded = Config::from_custom_kubeconfig(kubeconfig, &options).await;
        if matches!(loaded, Err(KubeconfigError::ParseNoProxy(_))) {
            proxy::restart_without_empty_entries()?;
        }
        let mut config = loaded.context("cannot use the kubeconfig")?;
        config.proxy_url = proxy::choose(&config.cluster_url, proxy_url, |name| env::var(name).ok())?;
        Ok(config)
    }

    /// Returns the namespace of the chosen context. It contacts no cluster, and a missing kubeconfig is an error only
    /// if `--kubeconfig` or `--context` was given.
    pub fn context_namespace(&self) -> Result<Option<String>> {
        let kubeconfig = match (&self.kubeconfig, &self.context) {
            (Some(path), _) => Kubeconfig::read_from(path).context("cannot read the kubeconfig")?,
            (None, Some(_)) => Kubeconfig::read().context("cannot read the kubeconfig")?,
            (None, None) => Kubeconfig::read().unwrap_or_default(),
        };
        let name = self.context.as_ref().or(kubeconfig.current_context.as_ref());
        let found = kubeconfig.contexts.iter().find(|context| Some(&context.name) == name);
        if let (Some(name), None) = (&self.context, found) {
            bail!("the kubeconfig has no context {name:?}");
        }
        let namespace = found.and_then(|found| found.context.as_ref()?.namespace.clone());
        Ok(namespace.filter(|namespace| !namespace.is_empty()))
    }

    fn asks_for_kubeconfig(&self) -> bool {
        self.kubeconfig.is_some()
            || self.context.is_some()
            || env::var_os("KUBECONFIG").is_some_and(|paths| !paths.is_empty())
    }

    /// Returns the `proxy-url` of the chosen context's cluster.
    fn proxy_url(&self, kubeconfig: &Kubeconfig) -> Option<String> {
        let name = self.context.as_ref().or(kubeconfig.current_context.as_ref())?;
        let context = kubeconfig.contexts.iter().find(|context| context.name == *name)?.context.as_ref()?;
        let cluster = kubeconfig.clusters.iter().find(|cluster| cluster.name == context.cluster)?.cluster.as_ref()?;
        cluster.proxy_url.clone().filter(|url| !url.is_empty())
    }

    pub async fn client(&self) -> Result<Client> {
        Client::try_from(self.config().await?).context("cannot make a client from the kubeconfig")
    }
}

/// An error response from the API server.
#[derive(Debug, thiserror::Error)]
#[error("{message} (HTTP {code})")]
struct Refusal {
    code: u16,
    reason: String,
    message: String,
}

/// Converts a client error into one that people can read. kube's own text repeats the whole Status in debug form.
pub fn explain(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) => {
            Refusal { code: status.code, message: clip(status.message.trim(), 500), reason: status.reason }.into()
        }
        other => other.into(),
    }
}

/// The HTTP status behind an error that went through [`explain`].
pub fn status_code(error: &anyhow::Error) -> Option<u16> {
    error.downcast_ref::<Refusal>().map(|refusal| refusal.code)
}

/// Whether the API server itself said that the object does not exist. A proxy's 404 has no reason.
pub fn is_not_found(error: &anyhow::Error) -> bool {
    error.downcast_ref::<Refusal>().is_some_and(|refusal| refusal.reason == kube::core::response::reason::NOT_FOUND)
}
