//! `stackgate rollout`: following and steering the rollout of a Template or VersionSet.

mod history;
mod status;
mod target;
mod undo;

use std::process::ExitCode;

use anyhow::{Result, bail};
use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::json;
use stackgate_model::{api::Reason, decide::rollout, labels};

use self::target::Target;
use crate::output::print;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show progress by wave until the rollout has finished; exit 1 if it halts
    Status(status::Args),
    /// List the revisions, and who runs each
    History(history::Args),
    /// Move no more Components until it is resumed
    Pause(Target),
    /// End a pause, approve the wave that waits, or try a halted rollout again
    Resume(Target),
    /// Put an earlier revision's spec back, which makes a new revision
    Undo(undo::Args),
}

pub async fn run(args: Args) -> Result<ExitCode> {
    match args.command {
        Command::Status(args) => return status::run(args).await,
        Command::History(args) => history::run(args).await?,
        Command::Pause(target) => pause(&target).await?,
        Command::Resume(target) => resume(&target).await?,
        Command::Undo(args) => undo::run(args).await?,
    }
    Ok(ExitCode::SUCCESS)
}

async fn pause(target: &Target) -> Result<()> {
    let client = target.connection.client().await?;
    target.annotate(&client, json!({labels::ROLLOUT: labels::PAUSED})).await?;
    print(&format!("{target} paused\n"))
}

async fn resume(target: &Target) -> Result<()> {
    let client = target.connection.client().await?;
    let object = target.get(&client).await?;
    let is_paused = object.annotations().get(labels::ROLLOUT).is_some_and(|value| value == labels::PAUSED);
    let cached = target.decode(&object)?;
    let waits = [Reason::RolloutPaused, Reason::RolloutHalted, Reason::RolledBack];
    // A needless resume request could approve a wave that starts waiting a moment later.
    if let Some(reported) = rollout::reported(&cached)
        && reported.is_current
        && !is_paused
        && !waits.iter().any(|reason| reported.health.is(*reason))
    {
        bail!("{target} is not paused, halted or waiting for approval; it says {}", reported.health.reason);
    }
    target.annotate(&client, json!({labels::ROLLOUT: null, labels::RESUME: Timestamp::now()})).await?;
    print(&format!("{target} resumed\n"))
}
