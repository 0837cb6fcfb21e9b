//! `stackgate schemas`: one file of API schemas per cluster, for gateways to read.
//!
//! ```text
//! plain | kcp ── which clusters, and when ─▶ export ─▶ source (discovery, OpenAPI)
//!                                                   ─▶ definitions (merge) ─▶ format ─▶ folder
//! ```

mod definitions;
mod export;
mod folder;
mod format;
mod kcp;
mod plain;
mod source;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result};
use kube::Client;
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

use self::folder::Folder;
use self::format::{Encoder, Format};
use crate::connection::Connection;

#[derive(clap::Args)]
pub struct Args {
    /// The folder to write to. It is made if it is missing
    #[arg(long, value_name = "DIR")]
    dir: PathBuf,

    /// Keep running, and keep the files current
    #[arg(long)]
    watch: bool,

    /// Write one file for each kcp workspace
    #[arg(long)]
    kcp: bool,

    /// The layout of the files
    #[arg(long, value_enum, default_value_t)]
    format: Format,

    /// A kubeconfig to copy into each file, as the gateway's own credentials. Not with the default format
    #[arg(long, value_name = "FILE")]
    gateway_kubeconfig: Option<PathBuf>,

    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("stackgate=info"));
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
    log.with_ansi(false).with_target(false).init();

    let mut config = args.connection.config().await?;
    // The client's own retries would let one failing group hold up the others.
    config.default_retry = false;
    if args.kcp {
        config.cluster_url = kcp::base_url(&config.cluster_url)?;
    }
    let encoder = Encoder::new(args.format, &config, args.gateway_kubeconfig.as_deref())?;
    let client = Client::try_from(config).context("cannot make a client from the kubeconfig")?;
    let folder = Arc::new(Folder::open(&args.dir, encoder)?);

    if !args.watch {
        return if args.kcp { kcp::once(client, folder).await } else { plain::once(client, folder).await };
    }
    let mut terminate = signal(SignalKind::terminate()).context("cannot listen for signals")?;
    tokio::select! {
        result = kcp::watch(client.clone(), Arc::clone(&folder)), if args.kcp => result?,
        () = plain::watch(client.clone(), Arc::clone(&folder)), if !args.kcp => {}
        _ = terminate.recv() => {}
        _ = tokio::signal::ctrl_c() => {}
    }
    Ok(ExitCode::SUCCESS)
}
