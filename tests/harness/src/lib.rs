//! A real Kubernetes control plane for Stackgate's tests, demo and benchmark.
//!
//! ```text
//! Environment ─┬─ Stackgate ───── Replica      the built binary, under its generated ServiceAccount
//!              ├─ Proxy                        optional: faults between Stackgate and the API server
//!              └─ ControlPlane ─┬─ Cluster     kubectl, reads and waits
//!                               ├─ Kubelet     played: nodes, pods and volumes
//!                               └─ Audit       what Stackgate asked of the API server
//! ```
//!
//! An [`Environment`] derefs to its [`ControlPlane`], and that to its [`Cluster`]. Every call blocks, and panics
//! with what it saw when it fails. Objects are named as kubectl names them, `kind/name`.
//!
//! ```no_run
//! # fn shared() -> &'static stackgate_harness::Environment { unimplemented!() }
//! use stackgate_harness::unique;
//!
//! let ns = shared().namespace("workers"); // a `Cluster` that works in a new namespace, and prints as its name
//! let template = unique("web");
//! ns.accepts(&format!(
//!     "apiVersion: stackgate.dev/v1alpha1
//! kind: Template
//! metadata: {{name: {template}}}
//! spec:
//!   variables: {{workers: {{type: integer}}}}
//!   runtime: {{pod: {{containers: [{{name: web, image: nginx}}]}}}}"
//! ));
//! let component = |variables: &str| {
//!     format!(
//!         "apiVersion: stackgate.dev/v1alpha1
//! kind: Component
//! metadata: {{name: web}}
//! spec: {{template: {template}, variables: {{{variables}}}}}"
//!     )
//! };
//!
//! ns.rejects(&component("wrokers: 2"), "spec.variables.wrokers", r#"did you mean "workers"?"#);
//! ns.accepts(&component("workers: 2"));
//! ns.wait_ready("component/web");
//! assert_eq!(ns.get("deployment/web")["spec"]["replicas"], 1);
//!
//! ns.delete("component/web");
//! ns.wait_gone("deployment/web");
//! ```

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "a panic is how a test fails")]

mod audit;
mod balancer;
mod cluster;
mod control_plane;
mod environment;
mod evidence;
mod helm_controller;
mod kcp;
mod kubectl;
mod kubelet;
mod objects;
mod offline;
mod port;
mod proxy;
mod recording;
mod replica;
mod request;
mod sandbox;
mod slots;
mod stackgate;
mod tools;
mod wait;

pub use audit::{ApiRequest, Audit};
pub use cluster::{Cluster, unique};
pub use control_plane::ControlPlane;
pub use environment::{Environment, Setup, Shared};
pub use helm_controller::{Chart, HelmController};
pub use kcp::Kcp;
pub use kubectl::Output;
pub use kubelet::{Kubelet, PodEvent, PodStep};
pub use objects::{condition, contains};
pub use offline::ClusterOnly;
pub use port::Port;
pub use proxy::{Fault, Injected, Proxy, Requests};
pub use recording::Recording;
pub use replica::Replica;
pub use request::{Response, http_get, https_post};
pub use sandbox::{Process, Sandbox};
pub use stackgate::Stackgate;
pub use tools::{Tool, Tools, kubernetes_has};
pub use wait::{block_on, eventually, eventually_ok};
