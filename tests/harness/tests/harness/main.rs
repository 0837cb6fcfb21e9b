//! The harness's own tests. None of them needs Stackgate.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "a panic is how a test fails")]

mod cleanup;
mod control_plane;
mod kubelet;
mod proxy;
mod tools;
mod workloads;

use std::sync::LazyLock;

use serde_json::{Value, json};
use stackgate_harness::ControlPlane;

static PLANE: LazyLock<ControlPlane> = LazyLock::new(ControlPlane::start);

fn config_map(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}})
}
