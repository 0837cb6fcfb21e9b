//! The built binary on a real API server, a module per topic. `docs/testing.md` says how to write a test.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "a panic is how a test fails")]

mod admission;
mod adoption;
mod agreement;
mod catalogue;
mod certificates;
mod check;
mod command_line;
mod components;
mod config_digest;
mod convergence;
mod data_guards;
mod deletion_guards;
mod dependencies;
mod diff;
mod examples;
mod faults;
mod fixtures;
mod gitops;
mod helm;
mod hooks;
mod impact;
mod import;
mod install;
mod jobs;
mod layers;
mod limits;
mod manual;
mod mistakes;
mod monitors;
mod neighbours;
mod reach;
mod recovery;
mod releases;
mod reload;
mod resources;
mod retention;
mod rollouts;
mod schemas;
mod serving;
mod serving_availability;
mod serving_manifests;
mod serving_traffic;
mod stacks;
mod startup;
mod status;
mod storage;
mod teardown;
mod tenancy;
mod tutorial;
mod upgrade;
mod variables;
mod workloads;

use stackgate_harness::{Environment, Setup, Shared};

/// The binary under test.
const STACKGATE: &str = env!("CARGO_BIN_EXE_stackgate");

/// Other projects' CRDs that the shared cluster has, from `tests/harness/crds`. A private one has none unless asked.
const SHARED_CRDS: &[&str] = &["flux-helmreleases"];

/// The cluster for every test that keeps to its own namespace and unique names, and leaves Stackgate running.
fn shared() -> &'static Environment {
    static SHARED: Shared = Shared::new(|| SHARED_CRDS.iter().copied().fold(setup(), Setup::crd));
    SHARED.get()
}

/// A cluster for one test alone, which may stop Stackgate or change what all would see. It costs several seconds.
fn private() -> Environment {
    setup().start()
}

/// For a private cluster with options: `setup().flag("--preflight=false").start()`.
fn setup() -> Setup {
    Setup::new(STACKGATE)
}
