//! Stackgate's own pods, their Service and their disruption budget.

use anyhow::Result;
use k8s_openapi::api::apps::v1::{Deployment, DeploymentSpec, DeploymentStrategy, RollingUpdateDeployment};
use k8s_openapi::api::core::v1::{
    Capabilities, Container, ContainerPort, HTTPGetAction, PodSecurityContext, PodSpec, PodTemplateSpec, Probe,
    ResourceRequirements, SeccompProfile, SecretVolumeSource, SecurityContext, Service, ServicePort, ServiceSpec,
    TopologySpreadConstraint, Volume, VolumeMount,
};
use k8s_openapi::api::policy::v1::{PodDisruptionBudget, PodDisruptionBudgetSpec};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::api::ObjectMeta;

use super::{Args, Stream, Tls, cert_manager, metadata, strings};
use crate::install::{self, NAME, OPS_PORT, WEBHOOK_PORT};

pub const SERVICE_PORT: i32 = 443;
const WEBHOOK: &str = "webhook";
const OPS: &str = "ops";
const TLS_VOLUME: &str = "tls";
const TLS_DIR: &str = "/etc/stackgate/tls";
const NON_ROOT: i64 = 65532;

pub fn add(stream: &mut Stream, args: &Args, image: &str) -> Result<()> {
    let metadata = metadata(NAME, Some(&args.namespace));
    stream.add(&Service { metadata: metadata.clone(), spec: Some(service()), status: None })?;
    stream.add(&Deployment { metadata: metadata.clone(), spec: Some(deployment(args, image)), status: None })?;
    let budget = PodDisruptionBudgetSpec {
        // With `minAvailable` instead, a single replica would block every drain.
        max_unavailable: Some(IntOrString::Int(1)),
        min_available: None,
        selector: Some(selector()),
        unhealthy_pod_eviction_policy: Some("AlwaysAllow".into()),
    };
    stream.add(&PodDisruptionBudget { metadata, spec: Some(budget), status: None })
}

fn selector() -> LabelSelector {
    LabelSelector { match_labels: Some(install::labels()), match_expressions: None }
}

fn service() -> ServiceSpec {
    let port = |name: &str, port| ServicePort {
        name: Some(name.into()),
        port,
        target_port: Some(IntOrString::String(name.into())),
        ..ServicePort::default()
    };
    ServiceSpec {
        selector: Some(install::labels()),
        ports: Some(vec![port(WEBHOOK, SERVICE_PORT), port(OPS, OPS_PORT.into())]),
        ..ServiceSpec::default()
    }
}

fn deployment(args: &Args, image: &str) -> DeploymentSpec {
    let surge_first =
        RollingUpdateDeployment { max_surge: Some(IntOrString::Int(1)), max_unavailable: Some(IntOrString::Int(0)) };
    DeploymentSpec {
        replicas: Some(args.replicas),
        selector: selector(),
        strategy: Some(DeploymentStrategy { type_: Some("RollingUpdate".into()), rolling_update: Some(surge_first) }),
        template: PodTemplateSpec {
            metadata: Some(ObjectMeta { labels: Some(install::labels()), ..ObjectMeta::default() }),
            spec: Some(pod(args, image)),
        },
        ..DeploymentSpec::default()
    }
}

fn pod(args: &Args, image: &str) -> PodSpec {
    let spread = |key: &str| TopologySpreadConstraint {
        topology_key: key.into(),
        max_skew: 1,
        // A cluster of one node still gets both replicas.
        when_unsatisfiable: "ScheduleAnyway".into(),
        label_selector: Some(selector()),
        match_label_keys: Some(strings(&["pod-template-hash"])),
        ..TopologySpreadConstraint::default()
    };
    let secret = SecretVolumeSource { secret_name: Some(cert_manager::SERVING_SECRET.into()), ..Default::default() };
    let tls = Volume { name: TLS_VOLUME.into(), secret: Some(secret), ..Volume::default() };
    PodSpec {
        volumes: (args.tls == Tls::CertManager).then(|| vec![tls]),
        service_account_name: Some(NAME.into()),
        enable_service_links: Some(false),
        node_selector: Some([("kubernetes.io/os".into(), "linux".into())].into()),
        topology_spread_constraints: Some(vec![
            spread("kubernetes.io/hostname"),
            spread("topology.kubernetes.io/zone"),
        ]),
        termination_grace_period_seconds: Some(30),
        security_context: Some(PodSecurityContext {
            run_as_non_root: Some(true),
            run_as_user: Some(NON_ROOT),
            run_as_group: Some(NON_ROOT),
            seccomp_profile: Some(SeccompProfile { type_: "RuntimeDefault".into(), localhost_profile: None }),
            ..PodSecurityContext::default()
        }),
        containers: vec![container(args, image)],
        ..PodSpec::default()
    }
}

fn container(args: &Args, image: &str) -> Container {
    let port = |name: &str, port: u16| ContainerPort {
        name: Some(name.into()),
        container_port: port.into(),
        ..ContainerPort::default()
    };
    let probe = |path: &str, period| Probe {
        http_get: Some(HTTPGetAction {
            path: Some(path.into()),
            port: IntOrString::String(OPS.into()),
            ..HTTPGetAction::default()
        }),
        period_seconds: Some(period),
        timeout_seconds: Some(5),
        ..Probe::default()
    };
    let amount = |resource: &str, amount: &str| (resource.to_owned(), Quantity(amount.to_owned()));
    let mut command = strings(&["serve", &format!("--namespace={}", args.namespace), "--log-format=json"]);
    let mut mounts = None;
    if args.tls == Tls::CertManager {
        command.push(format!("--tls-dir={TLS_DIR}"));
        mounts = Some(vec![VolumeMount {
            name: TLS_VOLUME.into(),
            mount_path: TLS_DIR.into(),
            read_only: Some(true),
            ..Default::default()
        }]);
    }
    Container {
        name: NAME.into(),
        image: Some(image.into()),
        args: Some(command),
        volume_mounts: mounts,
        ports: Some(vec![port(WEBHOOK, WEBHOOK_PORT), port(OPS, OPS_PORT)]),
        readiness_probe: Some(probe("/readyz", 2)),
        liveness_probe: Some(Probe { failure_threshold: Some(6), ..probe("/healthz", 10) }),
        resources: Some(ResourceRequirements {
            requests: Some([amount("cpu", "100m"), amount("memory", "64Mi")].into()),
            // No limit on CPU: throttling would hold up every apply.
            limits: Some([amount("memory", "512Mi")].into()),
            ..ResourceRequirements::default()
        }),
        security_context: Some(SecurityContext {
            allow_privilege_escalation: Some(false),
            read_only_root_filesystem: Some(true),
            capabilities: Some(Capabilities { drop: Some(strings(&["ALL"])), add: None }),
            ..SecurityContext::default()
        }),
        termination_message_policy: Some("FallbackToLogsOnError".into()),
        ..Container::default()
    }
}
