//! The Service's ports against those that the containers declare and listen on.
//!
//! A container need not declare a port that it serves. So a number that is declared nowhere is a fault only if
//! something else in the pod contradicts it.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::{Container, ContainerPort, ServicePort},
    apimachinery::pkg::util::intstr::IntOrString,
};

use super::{
    Code,
    finding::{EACH, Finding, Findings, Place},
    pod::{Pod, command_line, env_values, items, probes},
    probes::port_of,
};
use crate::{Path, wording::quoted};

/// Parts of port names that mark a port for metrics, health or the like, rather than for the Service's clients.
const SIDE_PORTS: [&str; 11] =
    ["metric", "prom", "health", "admin", "debug", "manage", "pprof", "jmx", "stat", "probe", "monitor"];
const PORT_SETTINGS: [&str; 5] = ["PORT", "SERVER_PORT", "HTTP_PORT", "--port", "--server.port"];
const ADDRESS_SETTINGS: [&str; 16] = [
    "HOST",
    "BIND",
    "BIND_ADDRESS",
    "LISTEN_ADDR",
    "LISTEN_ADDRESS",
    "SERVER_ADDRESS",
    "ASPNETCORE_URLS",
    "--host",
    "--bind",
    "--bind-address",
    "--listen",
    "--listen-addr",
    "--listen-address",
    "--server.address",
    "--web.listen-address",
    "-b",
];

pub(super) fn check(pod: &Pod<'_>, findings: &mut Findings) {
    check_clashes(pod, findings);
    for (index, port) in pod.service_ports.iter().enumerate() {
        let at = match index {
            0 => Path::new("spec.runtime.targetPort"),
            _ => Path::new("spec.runtime.extraPorts"),
        };
        check_target(pod, &Place::template(at), port, findings);
    }
    check_listen_settings(pod, findings);
}

pub(super) fn protocol(protocol: Option<&String>) -> &str {
    protocol.map_or("TCP", String::as_str)
}

fn declared<'a>(pod: &Pod<'a>) -> impl Iterator<Item = (Path, &'a ContainerPort)> + use<'a> {
    pod.running_containers().flat_map(|(at, container)| items(&at, "ports", container.ports.as_ref()))
}

fn is_target(port: &ContainerPort, service: &ServicePort) -> bool {
    match &service.target_port {
        Some(IntOrString::Int(number)) => port.container_port == *number,
        Some(IntOrString::String(name)) => port.name.as_ref() == Some(name),
        None => false,
    }
}

/// The number of the pod's port behind a port of the Service.
pub(super) fn target_number(pod: &Pod<'_>, service: &ServicePort) -> Option<i32> {
    match &service.target_port {
        Some(IntOrString::Int(number)) => Some(*number),
        _ => declared(pod).find(|(_, port)| is_target(port, service)).map(|(_, port)| port.container_port),
    }
}

/// Makes a finding depend on all the ports of the pod and of its Service.
pub(super) fn and_all_ports(finding: &mut Finding) -> &mut Finding {
    for list in ["containers", "initContainers"] {
        finding.and(Path::new(list).index(EACH).field("ports"));
    }
    finding.and_service()
}

/// Whether a command, a variable or the config has this number in it, and so may tell a program to listen there.
pub(super) fn is_mentioned(pod: &Pod<'_>, port: i32) -> bool {
    let port = port.to_string();
    let has_it = |text: &str| text.split(|c: char| !c.is_ascii_digit()).any(|digits| digits == port);
    let in_container = |(at, container): (Path, &Container)| {
        command_line(&at, container).iter().any(|(_, word)| has_it(word))
            || env_values(&at, container).iter().any(|(_, _, value)| has_it(value))
    };
    pod.running_containers().any(in_container) || pod.config.iter().any(|(_, text)| has_it(text))
}

fn is_probed(pod: &Pod<'_>, port: i32) -> bool {
    let mut all = pod.running_containers().flat_map(|(at, container)| probes(&at, container));
    all.any(|(at, probe)| port_of(&at, probe).is_some_and(|(_, probed)| probed == IntOrString::Int(port)))
}

fn check_clashes(pod: &Pod<'_>, findings: &mut Findings) {
    let mut taken = BTreeMap::new();
    for (at, port) in declared(pod) {
        if let Some(other) = taken.insert((port.container_port, protocol(port.protocol.as_ref())), at.clone()) {
            let message = format!(
                "two containers declare port {}, but they share one network and only one can listen on it; give one another port",
                port.container_port
            );
            findings.add(Code::PortClash, at, message).and(other);
        }
    }
}

fn check_target(pod: &Pod<'_>, at: &Place, service: &ServicePort, findings: &mut Findings) {
    let wanted = protocol(service.protocol.as_ref());
    let targets: Vec<_> = declared(pod).filter(|(_, port)| is_target(port, service)).collect();
    if let Some((port_at, port)) = targets.first() {
        // A server such as DNS may declare one protocol and serve both, but a name is looked up with its protocol.
        let is_named = matches!(service.target_port, Some(IntOrString::String(_)));
        let has = protocol(port.protocol.as_ref());
        let serves_both =
            pod.service_ports.iter().any(|other| is_target(port, other) && protocol(other.protocol.as_ref()) == has);
        if targets.iter().all(|(_, port)| protocol(port.protocol.as_ref()) != wanted) && (is_named || !serves_both) {
            let message = format!(
                "port {} is declared as {has}, but the Service's port {} sends {wanted} to it; give both the same protocol",
                port.container_port, service.port
            );
            and_all_ports(findings.add(Code::PortProtocol, port_at, message));
        }
        return;
    }
    let number = match &service.target_port {
        Some(IntOrString::Int(number)) => *number,
        Some(IntOrString::String(name)) => {
            let message =
                format!("the Service targets the port {}, which no container has; name one in `ports`", quoted(name));
            and_all_ports(findings.add(Code::PortName, at.clone(), message));
            return;
        }
        None => return,
    };
    let is_spare = |port: &ContainerPort| {
        let name = port.name.as_deref().unwrap_or_default();
        let is_for_others = SIDE_PORTS.iter().any(|word| name.contains(word));
        !is_for_others && pod.service_ports.iter().all(|other| !is_target(port, other))
    };
    // A container that declares no port may listen on any.
    let first = pod.spec.containers.first().and_then(|container| container.ports.as_ref());
    if let Some(spare) = first.into_iter().flatten().find(|port| is_spare(port))
        && pod.running_containers().all(|(_, container)| container.ports.is_some())
        && !is_mentioned(pod, number)
        && !is_probed(pod, number)
    {
        let message = format!(
            "the Service's port {} goes to port {number} of the pod, but the container declares {}; set targetPort to \
             that, or declare {number} too",
            service.port, spare.container_port
        );
        and_all_ports(findings.add(Code::TargetPort, at.clone(), message));
    }
}

/// The settings of a container as names and values: its variables, and its flags with or without `=`.
fn settings<'a>(at: &Path, container: &'a Container) -> Vec<(Path, &'a str, &'a str)> {
    let mut settings = env_values(at, container);
    let words = command_line(at, container);
    for (index, (at, word)) in words.iter().enumerate().filter(|(_, (_, word))| word.starts_with('-')) {
        match (word.split_once('='), words.get(index + 1)) {
            (Some((flag, value)), _) => settings.push((at.clone(), flag, value)),
            (None, Some((at, value))) => settings.push((at.clone(), word, value)),
            (None, None) => {}
        }
    }
    settings
}

/// Checks the address and port that a container is told to listen on. A pod with several containers is skipped, since
/// one may be a proxy for the other.
fn check_listen_settings(pod: &Pod<'_>, findings: &mut Findings) {
    let running: Vec<_> = pod.running_containers().collect();
    let ([(at, container)], Some(main)) = (&running[..], pod.service_ports.first()) else { return };
    let Some(target) = target_number(pod, main) else { return };
    for (at, name, value) in settings(at, container) {
        let host = value.rsplit("//").next().unwrap_or(value).split(':').next().unwrap_or_default();
        let finding = if ADDRESS_SETTINGS.contains(&name) && ["127.0.0.1", "localhost"].contains(&host) {
            let message = format!(
                "{name} makes it listen on {host}, where neither the Service nor a probe reaches it; use 0.0.0.0"
            );
            findings.add(Code::ListenAddress, at, message)
        } else if PORT_SETTINGS.contains(&name)
            && let Ok(port @ 1..) = value.parse::<i32>()
            && pod.service_ports.iter().all(|service| target_number(pod, service) != Some(port))
            && !is_mentioned(pod, target)
        {
            let message = format!(
                "{name} makes it listen on port {port}, but the Service goes to port {target}; make them the same"
            );
            findings.add(Code::TargetPort, at, message)
        } else {
            continue;
        };
        and_all_ports(finding);
    }
}
