//! An ordinary cluster: one file, which follows CRDs and APIServices.

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use futures::{StreamExt, stream};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIService;
use kube::core::PartialObjectMeta;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client};
use tokio::sync::watch;
use tracing::warn;

use super::export::{Export, Pace};
use super::folder::{FileName, Folder};
use super::source::Source;
use crate::output::causes;

pub async fn once(client: Client, folder: Arc<Folder>) -> Result<ExitCode> {
    Export::new(Source::new(client, String::new()), folder).once(&FileName::plain_cluster()).await?;
    Ok(ExitCode::SUCCESS)
}

pub async fn watch(client: Client, folder: Arc<Folder>) {
    let (sender, changes) = watch::channel(());
    let crds = Api::<PartialObjectMeta<CustomResourceDefinition>>::all(client.clone());
    let services = Api::<PartialObjectMeta<APIService>>::all(client.clone());
    let events = stream::select(
        watcher(crds, watcher::Config::default()).default_backoff().map(|event| ("CRDs", event.err())),
        watcher(services, watcher::Config::default()).default_backoff().map(|event| ("APIServices", event.err())),
    );
    let listen = events.for_each(async |(what, failure)| match failure {
        Some(error) => warn!("cannot watch {what}: {}", causes(&error)),
        None => sender.send_replace(()),
    });

    let follow = async {
        let mut export = Export::new(Source::new(client, String::new()), folder);
        let mut pace = Pace::new(changes);
        loop {
            let result = export.refresh(&FileName::plain_cluster()).await;
            let settled = result.inspect_err(|error| warn!("{}", causes(error.as_ref()))).unwrap_or(false);
            pace.next(settled).await;
        }
    };
    tokio::join!(listen, follow);
}
