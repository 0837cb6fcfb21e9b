//! Logs, on stderr.

use std::io::{self, IsTerminal};

use anyhow::{Context, Result};
use tracing_subscriber::EnvFilter;

/// The default log filter. `kube_client` is off because it logs any response that it cannot decode in full, and that
/// may be a Secret. We log its errors ourselves. The watcher's debug line with `timeout_secs` is on because it says
/// that a watch has gone silent.
const LEVELS: &str = "info,kube_client=off,kube_runtime=warn,kube_runtime::watcher[{timeout_secs}]=debug";

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum LogFormat {
    /// Lines for people
    Text,
    /// One JSON object a line
    Json,
}

pub fn start(format: LogFormat) -> Result<()> {
    let wanted = std::env::var("RUST_LOG").unwrap_or_default();
    let levels = EnvFilter::builder().parse(format!("{LEVELS},{wanted}")).context("cannot read RUST_LOG")?;
    // Reporting a failed write would be another write to stderr, and a panic.
    let logs = tracing_subscriber::fmt().with_env_filter(levels).with_writer(io::stderr).log_internal_errors(false);
    match format {
        LogFormat::Text => logs.with_ansi(io::stderr().is_terminal()).init(),
        LogFormat::Json => logs.json().flatten_event(true).with_span_list(false).init(),
    }
    std::panic::set_hook(Box::new(|panic| {
        // A formatted message may quote the data at hand, so only a fixed one is logged.
        let reason = panic.payload().downcast_ref::<&str>().copied();
        tracing::error!(location = panic.location().map(ToString::to_string), reason, "panicked");
    }));
    Ok(())
}
