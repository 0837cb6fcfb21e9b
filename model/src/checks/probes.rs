//! Probes that cannot pass, and hooks that cannot finish.

use k8s_openapi::{
    api::core::v1::{Container, HTTPGetAction, Probe},
    apimachinery::pkg::util::intstr::IntOrString,
};

use super::{
    Code,
    finding::{Findings, Place},
    pod::{Pod, probes},
    ports::{and_all_ports, is_mentioned, protocol, target_number},
};
use crate::{
    Path, syntax,
    wording::{quoted, suggest},
};

/// The ports that web servers take by default. A probe that is copied from another pod has one of them.
const USUAL_PORTS: [i32; 8] = [80, 443, 3000, 5000, 8000, 8080, 8443, 8888];
/// The ports of servers that speak no HTTP/1.
pub(super) const NOT_HTTP: [(i32, &str); 8] = [
    (1433, "SQL Server"),
    (3306, "MySQL"),
    (5432, "PostgreSQL"),
    (5672, "AMQP"),
    (6379, "Redis"),
    (9092, "Kafka"),
    (11211, "memcached"),
    (50051, "gRPC"),
];

pub(super) fn check(pod: &Pod<'_>, findings: &mut Findings) {
    for (container_at, container) in pod.running_containers() {
        for (at, probe) in probes(&container_at, container) {
            if let Some((port_at, port)) = port_of(&at, probe) {
                check_port(pod, &container_at, container, (&port_at, &port), findings);
            }
            if let Some(get) = &probe.http_get {
                check_request(pod, &at.field("httpGet"), container, get, findings);
            }
            check_seconds(&at, probe, findings);
            let delay = i64::from(probe.initial_delay_seconds.unwrap_or_default());
            let holds_up_readiness = at != container_at.field("livenessProbe") && !pod.kind.runs_to_completion();
            if holds_up_readiness && !looks_like_milliseconds(delay) && delay >= pod.progress_deadline_seconds {
                let message = format!(
                    "is {delay} seconds, so every rollout passes its deadline of {}; lower it, or raise progressDeadlineSeconds",
                    pod.progress_deadline_seconds
                );
                findings.add(Code::Timing, at.field("initialDelaySeconds"), message);
            }
        }
        check_pre_stop(pod, &container_at, container, findings);
    }
}

fn looks_like_milliseconds(seconds: i64) -> bool {
    seconds >= 1000 && seconds % 1000 == 0
}

fn check_seconds(at: &Path, probe: &Probe, findings: &mut Findings) {
    let fields = [
        ("initialDelaySeconds", probe.initial_delay_seconds),
        ("periodSeconds", probe.period_seconds),
        ("timeoutSeconds", probe.timeout_seconds),
    ];
    for (field, seconds) in fields {
        if let Some(seconds) = seconds
            && looks_like_milliseconds(seconds.into())
        {
            findings.add(
                Code::Timing,
                at.field(field),
                format!("counts seconds, not milliseconds; did you mean {}?", seconds / 1000),
            );
        }
    }
}

/// The port that a probe connects to, with its path.
pub(super) fn port_of(at: &Path, probe: &Probe) -> Option<(Path, IntOrString)> {
    let (handler, port) = match (&probe.http_get, &probe.tcp_socket, &probe.grpc) {
        (Some(get), ..) => ("httpGet", get.port.clone()),
        (_, Some(socket), _) => ("tcpSocket", socket.port.clone()),
        (.., Some(grpc)) => ("grpc", IntOrString::Int(grpc.port)),
        _ => return None,
    };
    Some((at.field(handler).field("port"), port))
}

fn check_port(
    pod: &Pod<'_>,
    container_at: &Path,
    container: &Container,
    (at, port): (&Path, &IntOrString),
    findings: &mut Findings,
) {
    let ports = container.ports.as_deref().unwrap_or_default();
    let number = match port {
        IntOrString::Int(number) => *number,
        IntOrString::String(name) => {
            let Some(named) = ports.iter().find(|port| port.name.as_ref() == Some(name)) else {
                if syntax::port_name(name).is_ok() {
                    let fix = suggest(name, ports.iter().filter_map(|port| port.name.as_deref()));
                    let message =
                        format!("the container has no port named {}, so the probe cannot run; {fix}", quoted(name));
                    findings.add(Code::PortName, at, message).and(Place::names_in(&container_at.field("ports")));
                }
                return;
            };
            named.container_port
        }
    };
    let all_ports = || pod.running_containers().flat_map(|(_, container)| container.ports.iter().flatten());
    let protocols: Vec<&str> =
        all_ports().filter(|port| port.container_port == number).map(|port| protocol(port.protocol.as_ref())).collect();
    if let Some(other) = protocols.first() {
        if !protocols.contains(&"TCP") && number != 53 {
            let message = format!(
                "probes connect by TCP, but port {number} is declared as {other}; probe another port, or use exec"
            );
            and_all_ports(findings.add(Code::PortProtocol, at, message));
        }
        return;
    }

    let targets: Vec<i32> = pod.service_ports.iter().filter_map(|service| target_number(pod, service)).collect();
    let in_service = pod.service_ports.iter().find(|service| service.port == number);
    let is_first = *container_at == Path::new("containers").index(0);
    let main_target = if is_first { targets.first().copied() } else { None };
    let mut own = ports.iter().map(|port| port.container_port).chain(main_target);
    let message = if let Some(target) = in_service.and_then(|service| target_number(pod, service)) {
        format!("{number} is the Service's port, but a probe goes straight to the container; use {target}")
    } else if let Some(likely) = own.find(|own| is_slip_for(number, *own)) {
        format!("the container does not declare port {number}; use {likely}, or declare {number} too")
    } else {
        return;
    };
    if !targets.contains(&number) && !is_mentioned(pod, number) {
        and_all_ports(findings.add(Code::ProbePort, at, message));
    }
}

/// Returns true if `typed` is likely a mistake for `meant`. An adjacent number is not, since health endpoints often use
/// the next port.
fn is_slip_for(typed: i32, meant: i32) -> bool {
    let digits = |port: i32| {
        let mut digits: Vec<char> = port.to_string().chars().collect();
        digits.sort_unstable();
        digits
    };
    let are_usual = USUAL_PORTS.contains(&typed) && USUAL_PORTS.contains(&meant);
    are_usual || typed == 80 || typed / 10 == meant || meant / 10 == typed || digits(typed) == digits(meant)
}

fn check_request(pod: &Pod<'_>, at: &Path, container: &Container, get: &HTTPGetAction, findings: &mut Findings) {
    if let Some(host) = get.host.as_ref().filter(|host| !host.is_empty())
        && !pod.is_on_host_network()
    {
        let message = format!(
            "makes the kubelet connect from its node to {}, and not to the pod; remove it, or set a Host header in httpHeaders",
            quoted(host)
        );
        findings.add(Code::ProbeRequest, at.field("host"), message).and(Path::new("hostNetwork"));
    }
    if let Some(path) = &get.path
        && (path.starts_with("http://") || path.starts_with("https://") || path.contains(char::is_whitespace))
    {
        findings.add(
            Code::ProbeRequest,
            at.field("path"),
            format!("{} is not a path; use one like /healthz", quoted(path)),
        );
    }

    let declared = container.ports.iter().flatten().find(|port| match &get.port {
        IntOrString::Int(number) => port.container_port == *number,
        IntOrString::String(name) => port.name.as_ref() == Some(name),
    });
    let number = match (&get.port, declared) {
        (IntOrString::Int(number), _) => *number,
        (_, Some(port)) => port.container_port,
        _ => return,
    };
    let name = declared.and_then(|port| port.name.as_deref()).unwrap_or_default();
    let uses_tls = get.scheme.as_deref() == Some("HTTPS");
    let speaks = NOT_HTTP.iter().find(|(port, _)| *port == number).map(|(_, server)| *server);
    let message = if let Some(server) = speaks.or((name == "grpc").then_some("gRPC"))
        && !name.contains("http")
        && !name.contains("metrics")
    {
        format!("port {number} is for {server}, which answers no HTTP request; use tcpSocket, grpc or exec")
    } else if !uses_tls && (name == "https" || ([443, 8443].contains(&number) && name != "http")) {
        format!("port {number} is for HTTPS, but the probe speaks plain HTTP; set scheme: HTTPS")
    } else if uses_tls && number == 80 {
        "port 80 is for plain HTTP, but the probe speaks HTTPS; remove scheme".to_owned()
    } else {
        return;
    };
    and_all_ports(findings.add(Code::ProbeRequest, at.field("port"), message).and(at.field("scheme")));
}

fn check_pre_stop(pod: &Pod<'_>, at: &Path, container: &Container, findings: &mut Findings) {
    let Some(hook) = container.lifecycle.as_ref().and_then(|lifecycle| lifecycle.pre_stop.as_ref()) else { return };
    let command = hook.exec.iter().flat_map(|exec| exec.command.iter().flatten());
    let words: Vec<&str> = command.flat_map(|word| word.split([' ', ';', '\n'])).collect();
    let sleeps = words.windows(2).filter(|pair| pair[0].ends_with("sleep"));
    let in_command = sleeps.filter_map(|pair| pair[1].trim_end_matches('s').parse::<i64>().ok()).max();
    let grace = pod.spec.termination_grace_period_seconds.unwrap_or(30);
    if let Some(seconds) = hook.sleep.as_ref().map(|sleep| sleep.seconds).or(in_command)
        && seconds >= grace
    {
        let message = format!(
            "sleeps for {seconds} seconds, but the container is killed after {grace}, with no time to shut down; raise \
             terminationGracePeriodSeconds"
        );
        findings
            .add(Code::Timing, at.field("lifecycle").field("preStop"), message)
            .and(Path::new("terminationGracePeriodSeconds"));
    }
}
