//! The API server's most often broken validation rules for a pod. Checking them here refuses a Template when it is
//! applied, and lets `stackgate check` work without preflight.

use std::collections::BTreeSet;

use k8s_openapi::{
    api::core::v1::{Container, EnvVar, Probe, SeccompProfile},
    apimachinery::pkg::util::intstr::IntOrString,
};
use serde::Serialize;

use super::{
    Code,
    finding::{Finding, Findings, Place},
    pod::{Pod, amount_path, amounts, is_init, items, mounts, probes},
};
use crate::{
    Path, syntax,
    wording::{nearest, quoted, some_of},
};

const FIELD_PATHS: [&str; 9] = [
    "metadata.name",
    "metadata.namespace",
    "metadata.uid",
    "spec.nodeName",
    "spec.serviceAccountName",
    "status.hostIP",
    "status.hostIPs",
    "status.podIP",
    "status.podIPs",
];

pub(super) fn check(pod: &Pod<'_>, findings: &mut Findings) {
    let mut rules = Rules(findings);
    rules.pod(pod);
    rules.scheduling(pod);
    rules.volumes(pod);
    let mut names = BTreeSet::new();
    for (at, container) in pod.containers() {
        rules.form(at.field("name"), syntax::dns_label(&container.name));
        if !names.insert(&container.name) {
            rules.refuse(at.field("name"), "another container has this name; give each its own");
        }
        rules.container(&at, container);
        rules.ports(pod, &at, container);
        rules.resources(&at, container);
        rules.security(&at, container);
        for (at, variable) in items(&at, "env", container.env.as_ref()) {
            rules.variable(&at, variable);
        }
        for (probe_at, probe) in probes(&at, container) {
            rules.probe(&probe_at, probe, probe_at == at.field("readinessProbe"));
            if is_init(&at, container) {
                let message =
                    "an init container has no probes; remove it, or make a sidecar with restartPolicy: Always";
                rules
                    .refuse(probe_at.clone(), message)
                    .only(Place::presence_of(&probe_at))
                    .and(at.field("restartPolicy"));
            }
        }
    }
}

struct Rules<'a>(&'a mut Findings);

impl Rules<'_> {
    fn refuse(&mut self, at: Path, message: impl Into<String>) -> &mut Finding {
        self.0.add(Code::InvalidField, at, message)
    }

    fn form(&mut self, at: Path, result: Result<(), String>) {
        if let Err(message) = result {
            self.refuse(at, message);
        }
    }

    fn one_of(&mut self, at: &Path, field: &str, value: Option<&String>, allowed: &[&str]) {
        let Some(value) = value.filter(|value| !value.is_empty() && !allowed.contains(&value.as_str())) else { return };
        let fix = match nearest(value, allowed.iter().copied()) {
            Some(likely) => format!("did you mean {likely:?}?"),
            None => format!("use one of {}", some_of(allowed, ", ")),
        };
        self.refuse(at.field(field), format!("{} is not a supported value; {fix}", quoted(value)));
    }

    /// Refuses an object that has more than one of its fields, those in `others` aside.
    fn at_most_one(&mut self, at: &Path, object: &impl Serialize, others: &[&str]) {
        let object = serde_json::to_value(object).unwrap_or_default();
        let fields = object.as_object().into_iter().flatten().map(|(field, _)| field.as_str());
        if let [first, second, ..] = fields.filter(|field| !others.contains(field)).collect::<Vec<_>>()[..] {
            self.both(at, first, second);
        }
    }

    fn both(&mut self, at: &Path, first: &str, second: &str) {
        self.refuse(at.clone(), format!("has both {first} and {second}; keep one"))
            .only(Place::presence_of(&at.field(first)))
            .and(Place::presence_of(&at.field(second)));
    }

    fn pod(&mut self, pod: &Pod<'_>) {
        let spec = pod.spec;
        let root = Path::default();
        self.one_of(
            &root,
            "dnsPolicy",
            spec.dns_policy.as_ref(),
            &["ClusterFirst", "ClusterFirstWithHostNet", "Default", "None"],
        );
        if spec.dns_policy.as_deref() == Some("None") && spec.dns_config.is_none() {
            self.refuse(Path::new("dnsPolicy"), "is None, which needs a dnsConfig with nameservers; add one")
                .and(Path::new("dnsConfig"));
        }
        if spec.active_deadline_seconds.is_some() && !pod.kind.runs_to_completion() {
            self.refuse(
                Path::new("activeDeadlineSeconds"),
                format!("the pods of a {} have no deadline; remove it", pod.kind),
            );
        }
        if let Some(name) = spec.service_account_name.as_ref().filter(|name| !name.is_empty()) {
            self.form(Path::new("serviceAccountName"), syntax::subdomain(name));
        }
        if let Some(context) = &spec.security_context {
            let at = Path::new("securityContext");
            self.one_of(
                &at,
                "fsGroupChangePolicy",
                context.fs_group_change_policy.as_ref(),
                &["Always", "OnRootMismatch"],
            );
            self.seccomp(&at, context.seccomp_profile.as_ref());
        }
    }

    fn scheduling(&mut self, pod: &Pod<'_>) {
        let root = Path::default();
        for (key, value) in pod.spec.node_selector.iter().flatten() {
            self.form(Path::new("nodeSelector").field(key), syntax::label_key(key).and(syntax::label_value(value)));
        }
        for (at, toleration) in items(&root, "tolerations", pod.spec.tolerations.as_ref()) {
            self.one_of(&at, "operator", toleration.operator.as_ref(), &["Equal", "Exists", "Gt", "Lt"]);
            self.one_of(&at, "effect", toleration.effect.as_ref(), &["NoSchedule", "PreferNoSchedule", "NoExecute"]);
            if toleration.operator.as_deref() == Some("Exists")
                && toleration.value.as_ref().is_some_and(|v| !v.is_empty())
            {
                self.refuse(at, "has a value, which the operator Exists does not take; remove it, or use Equal");
            }
        }
        for (at, spread) in items(&root, "topologySpreadConstraints", pod.spec.topology_spread_constraints.as_ref()) {
            self.one_of(
                &at,
                "whenUnsatisfiable",
                Some(&spread.when_unsatisfiable),
                &["DoNotSchedule", "ScheduleAnyway"],
            );
            if spread.max_skew < 1 {
                self.refuse(at.field("maxSkew"), format!("is {}; use 1 or more", spread.max_skew));
            }
        }
    }

    fn volumes(&mut self, pod: &Pod<'_>) {
        for (at, volume) in pod.volumes() {
            self.form(at.field("name"), syntax::dns_label(&volume.name));
            self.at_most_one(&at, volume, &["name"]);
            for (at, mode) in super::volumes::modes(&at, volume) {
                if !(0..=0o777).contains(&mode) {
                    let fix = format!("write it in octal, as 0{mode}, or in JSON as its decimal value");
                    self.refuse(at, format!("{mode} is no file mode: without a leading zero it is decimal; {fix}"));
                }
            }
        }
    }

    fn container(&mut self, at: &Path, container: &Container) {
        self.one_of(at, "imagePullPolicy", container.image_pull_policy.as_ref(), &["Always", "IfNotPresent", "Never"]);
        let policies = ["File", "FallbackToLogsOnError"];
        self.one_of(at, "terminationMessagePolicy", container.termination_message_policy.as_ref(), &policies);
        for (at, source) in items(at, "envFrom", container.env_from.as_ref()) {
            if source.config_map_ref.is_some() && source.secret_ref.is_some() {
                self.both(&at, "configMapRef", "secretRef");
            }
        }
        for (at, mount) in mounts(at, container) {
            let propagations = ["None", "HostToContainer", "Bidirectional"];
            self.one_of(&at, "mountPropagation", mount.mount_propagation.as_ref(), &propagations);
            if let Some(path) = &mount.sub_path
                && (path.starts_with('/') || path.split('/').any(|part| part == ".."))
            {
                let message = format!("{} is not within the volume; use a relative path without \"..\"", quoted(path));
                self.refuse(at.field("subPath"), message);
            }
        }
    }

    fn variable(&mut self, at: &Path, variable: &EnvVar) {
        if variable.name.contains('=') {
            self.refuse(at.field("name"), "has \"=\" in it; put what follows in `value`");
        }
        let Some(source) = &variable.value_from else { return };
        let from = at.field("valueFrom");
        if variable.value.as_ref().is_some_and(|value| !value.is_empty()) {
            self.both(at, "value", "valueFrom");
        }
        self.at_most_one(&from, source, &[]);
        if let Some(field) = &source.field_ref
            && !["metadata.labels['", "metadata.annotations['", "spec.host"]
                .iter()
                .any(|start| field.field_path.starts_with(start))
        {
            self.one_of(&from.field("fieldRef"), "fieldPath", Some(&field.field_path), &FIELD_PATHS);
        }
    }

    fn ports(&mut self, pod: &Pod<'_>, at: &Path, container: &Container) {
        let mut names = BTreeSet::new();
        for (at, port) in items(at, "ports", container.ports.as_ref()) {
            self.form(at.field("containerPort"), syntax::port_number(&port.container_port.to_string()).map(drop));
            self.one_of(&at, "protocol", port.protocol.as_ref(), &["TCP", "UDP", "SCTP"]);
            if let Some(name) = port.name.as_ref().filter(|name| !name.is_empty()) {
                self.form(at.field("name"), syntax::port_name(name));
                if !names.insert(name) {
                    self.refuse(at.field("name"), "another port of the container has this name; give each its own");
                }
            }
            if pod.is_on_host_network() && port.host_port.is_some_and(|host| host != 0 && host != port.container_port) {
                self.refuse(at, "on the host's network, hostPort must equal containerPort; remove hostPort")
                    .and(Path::new("hostNetwork"));
            }
        }
    }

    fn probe(&mut self, at: &Path, probe: &Probe, is_for_readiness: bool) {
        let handlers = [
            ("exec", probe.exec.is_some()),
            ("httpGet", probe.http_get.is_some()),
            ("tcpSocket", probe.tcp_socket.is_some()),
            ("grpc", probe.grpc.is_some()),
        ];
        match handlers.iter().filter(|(_, is_set)| *is_set).collect::<Vec<_>>()[..] {
            [] => drop(self.refuse(at.clone(), "has no handler; add one of exec, httpGet, tcpSocket and grpc")),
            [(first, _), (second, _), ..] => self.both(at, first, second),
            [_] => {}
        }
        if !is_for_readiness && probe.success_threshold > Some(1) {
            self.refuse(at.field("successThreshold"), "must be 1 in a liveness or startup probe; remove it");
        }
        if let Some(get) = &probe.http_get {
            self.one_of(&at.field("httpGet"), "scheme", get.scheme.as_ref(), &["HTTP", "HTTPS"]);
        }
        match super::probes::port_of(at, probe) {
            Some((at, IntOrString::Int(port))) => self.form(at, syntax::port_number(&port.to_string()).map(drop)),
            Some((at, IntOrString::String(name))) => self.form(at, syntax::port_name(&name)),
            None => {}
        }
    }

    fn resources(&mut self, at: &Path, container: &Container) {
        const BUILT_IN: [&str; 3] = ["cpu", "memory", "ephemeral-storage"];
        let limits = amounts(container, "limits");
        let requests = amounts(container, "requests");
        for (field, amounts) in [("limits", &limits), ("requests", &requests)] {
            for name in amounts.keys().filter(|name| !name.contains('/') && !name.starts_with("hugepages-")) {
                if !BUILT_IN.contains(&name.as_str()) {
                    let message =
                        "is no resource; use cpu, memory, ephemeral-storage, or a full name like nvidia.com/gpu";
                    let at = amount_path(at, field, name);
                    self.refuse(at.clone(), message).only(Place::presence_of(&at));
                }
            }
        }
        for (name, request) in &requests {
            let is_exclusive =
                (name.contains('/') && !name.contains("kubernetes.io/")) || name.starts_with("hugepages-");
            let shown = request.show(name);
            let message = match limits.get(name) {
                limit if is_exclusive && limit != Some(request) => {
                    format!(
                        "{name} cannot be overcommitted, so its limit must equal its request; set the limit to {shown}"
                    )
                }
                Some(limit) if request > limit => format!(
                    "the request of {shown} must be less than or equal to {name} limit of {}; lower it, or raise the limit",
                    limit.show(name)
                ),
                _ => continue,
            };
            self.0
                .add(Code::RequestAboveLimit, amount_path(at, "requests", name), message)
                .and(amount_path(at, "limits", name));
        }
    }

    fn security(&mut self, at: &Path, container: &Container) {
        let Some(context) = &container.security_context else { return };
        let at = at.field("securityContext");
        if context.privileged == Some(true) && context.allow_privilege_escalation == Some(false) {
            self.refuse(at.field("privileged"), "contradicts allowPrivilegeEscalation: false; remove one of the two")
                .and(at.field("allowPrivilegeEscalation"));
        }
        self.seccomp(&at, context.seccomp_profile.as_ref());
    }

    fn seccomp(&mut self, at: &Path, profile: Option<&SeccompProfile>) {
        let Some(profile) = profile else { return };
        let at = at.field("seccompProfile");
        self.one_of(&at, "type", Some(&profile.type_), &["RuntimeDefault", "Localhost", "Unconfined"]);
        if profile.type_ == "Localhost" && profile.localhost_profile.is_none() {
            self.refuse(at, "has the type Localhost and no localhostProfile; name one, or use RuntimeDefault");
        }
    }
}
