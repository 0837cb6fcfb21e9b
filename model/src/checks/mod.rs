//! The checks for common mistakes. Only admission asks for them, so none makes a stored object invalid.
//!
//! ```text
//! Template ─▶ the part of its pod that all Components share ─┐
//! Plan ─────▶ the pods of the workload and of the hooks ─────┼─▶ a file per topic ─▶ Findings ─▶ blame ─▶ policy
//! ClusterView ─▶ what those pods refer to ───────────────────┘
//! ```
//!
//! A check is a pure function that adds findings. [`Code`] is the table of them all, and `docs/checks.md` has an
//! example for each, which the tests run.

mod blame;
mod cluster;
mod cluster_object;
mod codes;
mod command;
mod component;
mod defaults;
mod disruption;
mod environment;
mod finding;
mod images;
mod ingress;
mod namespace;
mod nodes;
mod pod;
mod policy;
mod ports;
mod probes;
mod programs;
mod quota;
mod references;
mod resources;
mod schedule;
mod security;
mod spreading;
mod storage;
mod template;
#[cfg(test)]
mod tests;
mod validation;
mod values;
mod versions;
mod volumes;
mod wiring;

pub use cluster::{ClusterKind, ClusterObjects, ClusterView, Lookup};
pub use cluster_object::ClusterObject;
pub use codes::{Code, Severity};
pub use component::{Checked, Planned, check_component};
pub(crate) use policy::ALLOW;
pub use policy::Policy;
pub(crate) use template::check_template;
pub(crate) use versions::check_version_set;

use self::{finding::Findings, namespace::Namespace, pod::Pod};

/// Runs the checks that make sense of a pod without a Component, and so also when a Template is applied.
fn check_pod(pod: &Pod<'_>, namespace: &Namespace<'_>, findings: &mut Findings) {
    validation::check(pod, findings);
    ports::check(pod, findings);
    probes::check(pod, findings);
    command::check(pod, findings);
    environment::check(pod, namespace, findings);
    values::check_environment(pod, findings);
    resources::check(pod, findings);
    security::check(pod, findings);
    volumes::check(pod, namespace, findings);
    images::check(pod, findings);
    programs::check(pod, namespace, findings);
    defaults::check(pod, findings);
    references::check(pod, namespace, findings);
}
