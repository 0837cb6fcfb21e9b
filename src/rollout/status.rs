//! `stackgate rollout status`.

use std::{
    io::{self, Write},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Result, bail};
use futures::StreamExt;
use jiff::SignedDuration;
use kube::{
    Client,
    api::DynamicObject,
    runtime::{WatchStreamExt, watcher},
};
use stackgate_model::{
    api::{Phase, RolloutStatus},
    decide::rollout,
    wording::count,
};

use super::target::{Target, api};
use crate::output::{causes, columns, one_line, print};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,

    /// Wait until the rollout has finished or halted
    #[arg(short, long, default_value_t = true, action = clap::ArgAction::Set, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    watch: bool,

    /// How long to wait before giving up with exit status 1; 0s waits for ever
    #[arg(long, default_value = "0s", value_parser = parse_timeout, value_name = "DURATION")]
    timeout: Duration,
}

fn parse_timeout(text: &str) -> Result<Duration, String> {
    let duration = text.parse::<SignedDuration>().ok().and_then(|duration| duration.try_into().ok());
    duration.ok_or_else(|| "use a duration such as 30s or 10m".to_owned())
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let target = &args.target;
    let client = target.connection.client().await?;
    let mut shown = String::new();
    let verdict = show(target, &target.get(&client).await?, &mut shown)?;
    if verdict.is_some() || !args.watch {
        return Ok(verdict.unwrap_or(ExitCode::SUCCESS));
    }
    let following = follow(target, &client, shown);
    if args.timeout.is_zero() {
        return following.await;
    }
    if let Ok(verdict) = tokio::time::timeout(args.timeout, following).await {
        return verdict;
    }
    writeln!(io::stderr(), "error: the rollout of {target} has not finished in time")?;
    Ok(ExitCode::FAILURE)
}

async fn follow(target: &Target, client: &Client, mut shown: String) -> Result<ExitCode> {
    let mut states = watcher::watch_object(api(client, target.id.kind), &target.id.name).default_backoff().boxed();
    while let Some(state) = states.next().await {
        match state {
            Ok(Some(object)) => {
                if let Some(verdict) = show(target, &object, &mut shown)? {
                    return Ok(verdict);
                }
            }
            Ok(None) => break,
            Err(error) => writeln!(io::stderr(), "warning: {}; trying again", causes(&error))?,
        }
    }
    bail!("{target} has been deleted")
}

/// Prints the progress if it differs from `shown`. Returns the exit status once the rollout has ended.
fn show(target: &Target, object: &DynamicObject, shown: &mut String) -> Result<Option<ExitCode>> {
    let cached = target.decode(object)?;
    let (text, verdict) = match rollout::reported(&cached) {
        Some(reported) if reported.is_current => {
            let health = &reported.health;
            let line = format!("{target}: {}: {}\n", health.reason, one_line(&health.message));
            let waves = reported.rollout.map(waves).unwrap_or_default();
            match health.phase {
                Phase::Ready => (finished(target, reported.revision, reported.rollout), Some(ExitCode::SUCCESS)),
                Phase::Reconciling => (line + &waves, None),
                Phase::Stalled => (line + &waves, Some(ExitCode::FAILURE)),
            }
        }
        _ => (format!("{target}: waiting for Stackgate to see the latest change\n"), None),
    };
    if text != *shown {
        print(&text)?;
        *shown = text;
    }
    Ok(verdict)
}

fn finished(target: &Target, revision: i64, rollout: Option<&RolloutStatus>) -> String {
    let Some(RolloutStatus { total, failed, .. }) = rollout else {
        return format!(
            "{target}: revision {revision} reaches all its Components at once, as it has no spec.rollout\n"
        );
    };
    let components = count(total.unsigned_abs() as usize, "Component");
    let failures = if *failed > 0 { format!(", of which {failed} failed") } else { String::new() };
    format!("{target}: revision {revision} has been rolled out to {components}{failures}\n")
}

fn waves(rollout: &RolloutStatus) -> String {
    let mut rows = vec![["WAVE", "UPDATED", "READY"].map(str::to_owned)];
    for wave in &rollout.waves {
        rows.push([one_line(&wave.name), format!("{}/{}", wave.updated, wave.total), wave.ready.to_string()]);
    }
    columns(&rows).iter().map(|row| format!("  {}", row.concat()).trim_end().to_owned() + "\n").collect()
}
