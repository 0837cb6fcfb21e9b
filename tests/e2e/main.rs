//! Stackgate as users run it: from its manifests and image, behind its Service, with real pods.
//! `docs/testing.md` says how to give this a cluster.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "a panic is how a test fails")]

mod adoption;
mod apps;
mod examples;
mod forum;
mod installation;
mod lifecycle;
mod rollout;
mod traffic;
mod valkey;
mod workloads;
