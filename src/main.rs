//! The `stackgate` binary.

// `println!` panics when its pipe is closed; `output::print` does not.
#![warn(clippy::print_stdout)]

mod cache;
mod check;
mod cli;
mod connection;
mod controller;
mod diff;
mod explain;
mod fetch;
mod files;
mod import;
mod install;
mod manifests;
mod output;
mod progress;
mod proxy;
mod render;
mod rollout;
mod schemas;
mod serve;
mod status;

fn main() -> std::process::ExitCode {
    cli::main()
}
