//! `caBundle` in the two webhook configurations.

use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration, WebhookClientConfig,
};
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams};
use kube::{Api, Client};
use serde::Deserialize;
use serde_json::json;
use tracing::info;

use crate::Error;
use crate::authority::Root;

/// The field manager of all that this crate writes.
pub(crate) const MANAGER: &str = "stackgate-certificates";

/// A mutating or validating webhook configuration. The two kinds have the same fields as far as `caBundle` is
/// concerned.
pub(crate) struct Configuration {
    pub api: Api<DynamicObject>,
    name: String,
    /// Kind and name, for messages.
    pub title: String,
}

/// A configuration as it was read.
pub(crate) struct Found {
    resource_version: Option<String>,
    webhooks: Vec<Webhook>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Webhook {
    name: String,
    client_config: WebhookClientConfig,
}

impl Found {
    pub fn roots(&self) -> impl Iterator<Item = Root> {
        let bundles = self.webhooks.iter().filter_map(|webhook| webhook.client_config.ca_bundle.as_ref());
        bundles.flat_map(|bundle| Root::all_in(&bundle.0))
    }
}

impl Configuration {
    pub fn both(client: &Client, name: &str) -> [Self; 2] {
        [
            ApiResource::erase::<MutatingWebhookConfiguration>(&()),
            ApiResource::erase::<ValidatingWebhookConfiguration>(&()),
        ]
        .map(|resource| Self {
            api: Api::all_with(client.clone(), &resource),
            name: name.to_owned(),
            title: format!("{} {name:?}", resource.kind),
        })
    }

    pub async fn read(&self) -> Result<Option<Found>, Error> {
        let object = self.api.get_opt(&self.name).await.map_err(Error::calling(format!("read {}", self.title)))?;
        Ok(object.map(|object| Found {
            webhooks: Vec::deserialize(&object.data["webhooks"]).unwrap_or_default(),
            resource_version: object.metadata.resource_version,
        }))
    }

    /// Writes `bundle` where it differs, unless the configuration has changed since it was found.
    pub async fn fill(&self, found: &Found, bundle: &ByteString) -> Result<(), Error> {
        let stale = found.webhooks.iter().filter(|webhook| webhook.client_config.ca_bundle.as_ref() != Some(bundle));
        let webhooks: Vec<_> =
            stale.map(|webhook| json!({"name": webhook.name, "clientConfig": {"caBundle": bundle}})).collect();
        if webhooks.is_empty() {
            return Ok(());
        }
        let patch = json!({"metadata": {"resourceVersion": found.resource_version}, "webhooks": webhooks});
        let params = PatchParams { field_manager: Some(MANAGER.to_owned()), ..PatchParams::default() };
        let patched = self.api.patch(&self.name, &params, &Patch::Strategic(patch)).await;
        patched.map_err(Error::calling(format!("write caBundle of {}", self.title)))?;
        info!(configuration = self.title, "wrote caBundle");
        Ok(())
    }
}
