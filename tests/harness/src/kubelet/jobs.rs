//! When and how the pod of a Job ends.

use k8s_openapi::api::core::v1::{Container, Pod, PodSpec};
use kube::ResourceExt;

/// The exit code of a pod that is marked `fails`.
const FAILURE: i32 = 3;
/// The exit code of a process that SIGTERM has ended.
const TERMINATED: i32 = 143;

/// The code with which a pod exits by itself, or `None` while it runs. `finish` is the code that a test asked for.
pub fn exit_code(pod: &Pod, spec: &PodSpec, finish: Option<i32>) -> Option<i32> {
    if !is_owned_by_job(pod) {
        return None;
    }
    let first = spec.containers.first()?;
    if mentions(first, "keeps-running") {
        finish
    } else if mentions(first, "fails") {
        Some(FAILURE)
    } else {
        Some(0)
    }
}

/// A server shuts down cleanly, but a Job's pod that is deleted has not done its work, and must not count as a success.
pub fn exit_code_on_deletion(pod: &Pod) -> i32 {
    if is_owned_by_job(pod) { TERMINATED } else { 0 }
}

/// Goes by the label, because a pod loses its owner reference when its Job is deleted with `Orphan`.
fn is_owned_by_job(pod: &Pod) -> bool {
    pod.labels().contains_key("batch.kubernetes.io/job-name")
}

fn mentions(container: &Container, marker: &str) -> bool {
    let command = container.command.iter().flatten();
    let args = container.args.iter().flatten();
    let env = container.env.iter().flatten().filter_map(|variable| variable.value.as_ref());
    container.image.iter().chain(command).chain(args).chain(env).any(|text| text.contains(marker))
}
