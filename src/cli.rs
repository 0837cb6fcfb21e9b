//! The command line. Each command's `Args` and `run` live in a module of its own.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::output::{COULD_NOT_RUN, causes, is_closed_pipe, print};

/// The exit status that a shell reports for a program killed by SIGPIPE.
const PIPE_CLOSED: u8 = 141;
/// Each thread costs memory, and a large node would give an idle server a hundred of them.
const MOST_THREADS: usize = 4;

#[derive(Parser)]
#[command(name = "stackgate", version, about, propagate_version = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serve the webhook, and run the controllers while this replica leads
    Serve(Box<crate::serve::Args>),
    /// Print all that an install needs, for `kubectl apply`
    Manifests(crate::manifests::Args),
    /// Judge files as admission would, without a cluster
    Check(crate::check::Args),
    /// Print the children that the Components and HelmReleases in some files would get
    Render(crate::render::Args),
    /// Show what applying some files would change in the children of Components
    Diff(crate::diff::Args),
    /// Draw Stacks, Components and monitors as a tree, with what each waits for
    Status(crate::status::Args),
    /// Follow, pause, resume or undo the rollout of a Template or VersionSet
    Rollout(crate::rollout::Args),
    /// List a Template's inputs, and print a Component to start from
    Explain(crate::explain::Args),
    /// Print Templates and Components for plain manifests, or for what runs in a namespace
    Import(crate::import::Args),
    /// Export a cluster's API schemas, for gateways to read
    Schemas(crate::schemas::Args),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

impl Command {
    async fn run(self) -> Result<ExitCode> {
        match self {
            Self::Serve(args) => crate::serve::run(*args).await,
            Self::Manifests(args) => crate::manifests::run(&args),
            Self::Check(args) => crate::check::run(&args).await,
            Self::Render(args) => crate::render::run(&args).await,
            Self::Diff(args) => crate::diff::run(&args).await,
            Self::Status(args) => crate::status::run(args).await,
            Self::Rollout(args) => crate::rollout::run(args).await,
            Self::Explain(args) => crate::explain::run(args).await,
            Self::Import(args) => crate::import::run(args).await,
            Self::Schemas(args) => crate::schemas::run(args).await,
            Self::Completions { shell } => completions(shell),
        }
    }
}

pub fn main() -> ExitCode {
    run(parse().command).unwrap_or_else(|error| {
        if error.downcast_ref::<io::Error>().is_some_and(is_closed_pipe) {
            return ExitCode::from(PIPE_CLOSED);
        }
        // If stderr is closed, there is nowhere left to report the error.
        let _ = writeln!(io::stderr(), "error: {}", causes(error.as_ref()));
        ExitCode::from(COULD_NOT_RUN)
    })
}

/// kubectl runs a program called `kubectl-stackgate` for `kubectl stackgate`, and the help should then say that.
fn parse() -> Cli {
    let program = std::env::args_os().next().map(std::path::PathBuf::from).unwrap_or_default();
    let command = Cli::command();
    let command = if program.ends_with("kubectl-stackgate") { command.bin_name("kubectl stackgate") } else { command };
    Cli::from_arg_matches(&command.get_matches()).unwrap_or_else(|error| error.exit())
}

fn completions(shell: clap_complete::Shell) -> Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "stackgate", &mut script);
    print(&String::from_utf8_lossy(&script))?;
    Ok(ExitCode::SUCCESS)
}

fn run(command: Command) -> Result<ExitCode> {
    let threads = std::thread::available_parallelism().map_or(1, |cores| cores.get().min(MOST_THREADS));
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build();
    let runtime = runtime.context("cannot start threads")?;
    let result = runtime.block_on(Box::pin(command.run()));
    // Dropping the runtime would wait for blocking tasks whose results are no longer needed.
    runtime.shutdown_background();
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flags_of_every_command_are_consistent() {
        Cli::command().debug_assert();
    }
}
