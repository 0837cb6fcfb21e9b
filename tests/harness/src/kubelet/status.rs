//! A pod's status, in the words of a real kubelet.

use std::net::Ipv4Addr;

use k8s_openapi::api::core::v1::{Container, Pod, PodSpec};
use serde_json::{Value, json};

use crate::objects::condition;

pub enum State {
    /// A volume's ConfigMap or Secret is missing. The status of a real pod does not say which.
    Mounting,
    /// One that the environment needs is.
    Misconfigured(String),
    /// The images decide.
    Launched { ready: bool },
    /// The first container has exited by itself with this code, unless its image keeps it from running.
    Exited(i32),
    /// The pod was deleted, and its containers have exited with this code.
    Stopped(i32),
}

pub fn unschedulable(why: &str) -> Value {
    json!({"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": why}]})
}

pub fn of(pod: &Pod, spec: &PodSpec, address: Ipv4Addr, state: &State) -> Value {
    let since = json!(pod.metadata.creation_timestamp);
    let initializing = || waiting("PodInitializing", None);
    let mut initialized = true;
    let mut init = Vec::new();
    // Only the first container ever fails by itself.
    let others = if matches!(state, State::Exited(_)) { &State::Exited(0) } else { state };
    for container in spec.init_containers.iter().flatten() {
        let mut now = if initialized { container_state(container, others, &since) } else { initializing() };
        if now["running"].is_object() && container.restart_policy.as_deref() != Some("Always") {
            now = terminated(0, None);
        }
        initialized &= now["waiting"].is_null();
        init.push(container_status(container, &now, initialized));
    }

    let probes_pass = matches!(state, State::Launched { ready: true });
    let containers: Vec<_> = (spec.containers.iter().enumerate())
        .map(|(index, container)| {
            let state = if index == 0 { state } else { others };
            let now = if initialized { container_state(container, state, &since) } else { initializing() };
            let ready = probes_pass && now["running"].is_object() && !image(container).contains("never-ready");
            container_status(container, &now, ready)
        })
        .collect();

    let phase = if containers.iter().all(|status| status["state"]["terminated"].is_object()) {
        let failed = containers.iter().any(|status| status["state"]["terminated"]["exitCode"] != 0);
        if failed { "Failed" } else { "Succeeded" }
    } else if containers.iter().any(|status| status["state"]["waiting"].is_object() && status["restartCount"] == 0) {
        "Pending"
    } else {
        "Running"
    };
    let ready = containers.iter().all(|status| status["ready"] == true);
    let unready = match phase {
        "Succeeded" => "PodCompleted",
        "Failed" => "PodFailed",
        _ => "ContainersNotReady",
    };
    let condition = |condition_type: &str, holds: bool, otherwise: &str| {
        let status = if holds { "True" } else { "False" };
        json!({"type": condition_type, "status": status, "reason": (!holds).then_some(otherwise)})
    };
    json!({
        "phase": phase,
        "podIP": address,
        "podIPs": [{"ip": address}],
        "startTime": since,
        "conditions": [
            condition("PodScheduled", true, ""),
            condition("Initialized", initialized, "ContainersNotInitialized"),
            condition("ContainersReady", ready, unready),
            condition("Ready", ready, unready),
        ],
        "initContainerStatuses": init,
        "containerStatuses": containers,
    })
}

/// Dates each condition: now if it changes, else as it was.
pub fn with_times(mut status: Value, pod: &Pod) -> Value {
    let before = json!({"status": pod.status});
    let now = json!(jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string());
    for new in status["conditions"].as_array_mut().into_iter().flatten() {
        let old = condition(&before, new["type"].as_str().unwrap_or_default());
        new["lastTransitionTime"] =
            if old["status"] == new["status"] { &old["lastTransitionTime"] } else { &now }.clone();
    }
    status
}

fn container_state(container: &Container, state: &State, since: &Value) -> Value {
    let image = image(container);
    match state {
        State::Stopped(exit_code) => terminated(*exit_code, None),
        State::Mounting => waiting("ContainerCreating", None),
        _ if image.contains("never-pulls") => {
            waiting("ImagePullBackOff", Some(&format!("Back-off pulling image {image:?}")))
        }
        State::Misconfigured(message) => waiting("CreateContainerConfigError", Some(message)),
        _ if image.contains("crash-loops") => {
            waiting("CrashLoopBackOff", Some(&format!("back-off 10s restarting failed container={}", container.name)))
        }
        State::Exited(0) => terminated(0, None),
        State::Exited(exit_code) => terminated(*exit_code, Some("it has failed")),
        State::Launched { .. } if image.contains("completes") => terminated(0, None),
        State::Launched { .. } => json!({"running": {"startedAt": since}}),
    }
}

fn container_status(container: &Container, state: &Value, ready: bool) -> Value {
    let crashed = state["waiting"]["reason"] == "CrashLoopBackOff";
    json!({
        "name": container.name,
        "image": image(container),
        "imageID": "",
        "state": state,
        "lastState": if crashed { terminated(1, None) } else { json!({}) },
        "restartCount": if crashed { 3 } else { 0 },
        "started": state["running"].is_object(),
        "ready": ready,
    })
}

fn image(container: &Container) -> &str {
    container.image.as_deref().unwrap_or_default()
}

fn waiting(reason: &str, message: Option<&str>) -> Value {
    json!({"waiting": {"reason": reason, "message": message}})
}

fn terminated(exit_code: i32, message: Option<&str>) -> Value {
    let reason = if exit_code == 0 { "Completed" } else { "Error" };
    json!({"terminated": {"exitCode": exit_code, "reason": reason, "message": message}})
}
