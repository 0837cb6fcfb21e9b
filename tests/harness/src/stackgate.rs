//! Stackgate, installed from its own manifests and run under its own ServiceAccount.

use std::{ops::Deref, path::Path, process::Command, sync::Arc};

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::{
    audit::Audit, balancer::Balancer, cluster::Cluster, control_plane::ControlPlane, environment::Setup,
    kubectl::Output, offline::Checker, port::Port, proxy::Proxy, replica::Replica, wait::eventually_ok,
};

/// An install of Stackgate. Derefs to its first [`Replica`], which is the one that the API server calls, unless
/// it was set up [`with_balancer`](Setup::with_balancer).
pub struct Stackgate {
    first: Replica,
    install: Arc<Install>,
}

/// What the replicas have in common.
pub(crate) struct Install {
    pub admin: Cluster,
    pub audit: Audit,
    pub balancer: Option<Balancer>,
    account: Cluster,
    setup: Setup,
    url: String,
    manifests: String,
}

impl Stackgate {
    /// Applies `stackgate manifests`, and starts nothing.
    pub(crate) fn install(plane: &ControlPlane, proxy: Option<&Proxy>, setup: &Setup) -> Self {
        let webhook = Port::reserve();
        let balancer = setup.balancer.then(|| Balancer::start(plane.sandbox()));
        let url = format!("https://{}", balancer.as_ref().map_or(&webhook, |balancer| &balancer.port));
        let mut manifests = String::new();
        if let Some(install) = setup.installer {
            install(plane);
        } else {
            let mut command = plane.sandbox().command(&setup.binary);
            command.args(["manifests", "--url", &url]).args(setup.namespace_flag()).args(&setup.manifests_flags);
            manifests = Output::of(&mut command, "").succeeded().stdout;
            plane.install(&manifests);
        }
        plane.installed.get_or_init(|| Checker {
            binary: setup.binary.clone(),
            namespace: setup.namespace.clone(),
            administrator: plane.client(),
        });

        let mut account = plane.within(&setup.namespace).as_service_account("stackgate");
        if let Some(proxy) = proxy {
            account = account.by_way_of(&proxy.url());
        }
        let admin = Cluster::clone(plane);
        let install =
            Arc::new(Install { admin, audit: plane.audit(), balancer, account, setup: setup.clone(), url, manifests });
        // Once this fails for want of a server, its later success shows that the server was really called.
        eventually_ok("the API server to know the webhook", || match install.probe() {
            Err(error) if error.to_string().contains("failed calling webhook") => Ok(()),
            other => Err(format!("{other:?}")),
        });
        Self { first: Replica::new(install.clone(), &setup.binary, webhook), install }
    }

    /// Another replica with ports of its own, not yet started.
    pub fn replica(&self) -> Replica {
        self.replica_of(&self.install.setup.binary)
    }

    /// The same from another binary, for an upgrade.
    pub fn replica_of(&self, binary: impl AsRef<Path>) -> Replica {
        Replica::new(self.install.clone(), binary.as_ref(), Port::reserve())
    }

    /// Waits until the API server's calls to the webhook succeed.
    #[track_caller]
    pub fn wait_until_called(&self) {
        self.install.wait_until_called();
    }

    /// The address that the webhook is registered at.
    pub fn url(&self) -> &str {
        &self.install.url
    }

    /// The YAML that was installed, unless the test has [installed it itself](Setup::installed_by).
    pub fn manifests(&self) -> &str {
        &self.install.manifests
    }

    /// The cluster as Stackgate sees it: with its rights, in its namespace.
    pub fn account(&self) -> &Cluster {
        &self.install.account
    }

    /// The PEM certificates that the API server trusts for the validating webhook.
    pub fn ca_bundle(&self) -> Vec<u8> {
        self.install.ca_bundle()
    }
}

impl Deref for Stackgate {
    type Target = Replica;

    fn deref(&self) -> &Replica {
        &self.first
    }
}

impl Install {
    pub fn serve(&self, binary: &Path) -> Command {
        let setup = &self.setup;
        let mut command = self.account.command(binary);
        if setup.installer.is_some() {
            command.args(self.deployment_args());
        } else {
            command.args(["serve", "--url", &self.url]).args(setup.namespace_flag());
        }
        command.args(&setup.serve_flags).env("NO_COLOR", "1").envs(setup.env.clone());
        command
    }

    fn deployment_args(&self) -> Vec<String> {
        let mut deployment = self.admin.within(&self.setup.namespace).get("deployment/stackgate");
        let args = deployment["spec"]["template"]["spec"]["containers"][0]["args"].take();
        serde_json::from_value(args).expect("the Deployment has arguments")
    }

    /// Frees the Lease if its holder is one that `is_dead`. If that fails, the Lease expires as it would anyway.
    pub fn free_lease(&self, is_dead: impl Fn(&str) -> bool) -> Result<()> {
        let system = self.admin.within(&self.setup.namespace);
        for lease in system.try_list("leases", Some(system.name()), "app.kubernetes.io/name=stackgate")? {
            if lease["spec"]["holderIdentity"].as_str().is_some_and(&is_dead) {
                let metadata = json!({"resourceVersion": lease["metadata"]["resourceVersion"]});
                system
                    .try_patch("lease/stackgate", &json!({"metadata": metadata, "spec": {"holderIdentity": null}}))?;
            }
        }
        Ok(())
    }

    pub fn ca_bundle(&self) -> Vec<u8> {
        let configuration = self.admin.get("validatingwebhookconfiguration/stackgate");
        let bundle = configuration["webhooks"][0]["clientConfig"]["caBundle"].as_str().unwrap_or_default();
        BASE64_STANDARD.decode(bundle).expect("caBundle is base64")
    }

    #[track_caller]
    pub fn wait_until_called(&self) {
        eventually_ok("the API server to call the webhook", || self.probe());
    }

    /// A dry run that both webhooks see and admit.
    fn probe(&self) -> Result<Value> {
        let component = json!({
            "apiVersion": "stackgate.dev/v1alpha1",
            "kind": "Component",
            "metadata": {"name": "harness-probe"},
            "spec": {"template": "harness-probe"},
        });
        let path = "/apis/stackgate.dev/v1alpha1/namespaces/default/components?dryRun=All";
        self.admin.send("POST", path, "application/json", Some(&component))
    }
}
