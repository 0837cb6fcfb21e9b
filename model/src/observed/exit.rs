//! How a Job's pods have ended. Finished pods are not cached, so they are read when the Job has failed.

use k8s_openapi::api::core::v1::Pod;

use crate::wording::clip;

/// Describes the last container of these pods that ended with an error, if one did.
pub fn last_exit(pods: &[Pod]) -> Option<String> {
    let statuses = pods.iter().filter_map(|pod| pod.status.as_ref());
    let containers = statuses.flat_map(|status| {
        status.init_container_statuses.iter().flatten().chain(status.container_statuses.iter().flatten())
    });
    let exits = containers.filter_map(|container| {
        let states = [&container.state, &container.last_state];
        let exit = states.into_iter().flatten().find_map(|state| state.terminated.as_ref())?;
        // A sidecar is killed when the work has ended, and its exit code says nothing about that.
        (exit.exit_code != 0).then_some((container, exit, ![137, 143].contains(&exit.exit_code)))
    });
    let (container, exit, _) = exits.max_by_key(|(_, exit, by_itself)| (*by_itself, exit.finished_at.clone()))?;
    let mut text = format!("container {:?} exited with code {}", container.name, exit.exit_code);
    if exit.reason.as_deref() == Some("OOMKilled") {
        text += ", out of memory";
    }
    if let Some(message) = exit.message.as_deref().map(str::trim).filter(|message| !message.is_empty()) {
        text = format!("{text}, saying {:?}", clip(message, 200));
    }
    Some(text)
}
