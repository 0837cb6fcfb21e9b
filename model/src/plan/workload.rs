//! The object that runs the pods, of the kind that the Template names, and what a change of that kind means.

use k8s_openapi::api::core::v1::PodTemplateSpec;

use super::{Child, Inputs, Plan, daemon_set, deployment, job, stateful_set, storage::Volume};
use crate::{Kind, Problems, api::WorkloadKind, field::Renderer, template::pod_template::containers};

/// The limit on the name of a StatefulSet or CronJob. Kubernetes adds 11 characters for the revision label or the Jobs.
const LONGEST_WITH_SUFFIX: usize = 52;

pub(super) fn child(
    inputs: &Inputs<'_>,
    (pod, pod_hash): (PodTemplateSpec, &str),
    volumes: &[Volume],
    renderer: &mut Renderer,
    problems: &mut Problems,
) -> Option<Child> {
    if inputs.template.runtime.is_none() {
        if inputs.component.spec.replicas.is_some() {
            problems.invalid("spec.replicas", format!("{} runs no pods; remove it", inputs.template_id()));
        }
        return None;
    }
    let kind = inputs.runtime.kind;
    let name = &inputs.id.name;
    if matches!(kind, WorkloadKind::StatefulSet | WorkloadKind::CronJob) && name.len() > LONGEST_WITH_SUFFIX {
        let message = format!(
            "has {} characters, too many for the names that a {kind:?} derives from it; use at most {LONGEST_WITH_SUFFIX}",
            name.len()
        );
        problems.invalid("metadata.name", message);
    }
    if inputs.component.spec.replicas.is_some() && !Kind::from(kind).has_replicas() {
        problems
            .invalid("spec.replicas", format!("{} runs a {kind:?}, which has none; remove it", inputs.template_id()));
    }
    Some(match kind {
        WorkloadKind::Deployment => deployment::child(inputs, pod, volumes.iter().any(Volume::single_writer)),
        WorkloadKind::StatefulSet => stateful_set::child(inputs, pod, volumes, renderer, problems),
        WorkloadKind::DaemonSet => daemon_set::child(inputs, pod),
        WorkloadKind::Job => job::child(inputs, name, pod, &inputs.runtime.job.clone().unwrap_or_default(), pod_hash),
        WorkloadKind::CronJob => job::cron_job(inputs, pod, pod_hash, renderer),
    })
}

impl Plan {
    /// Whether the planned pods can start while those of a workload of another kind still serve.
    pub(crate) fn can_run_beside(&self, earlier: Kind) -> bool {
        let Some(pod) = self.pod_template().and_then(|template| template.spec.as_ref()) else { return false };
        let mut ports = containers(pod).flat_map(|(_, container)| container.ports.iter().flatten());
        let uses_the_host = pod.host_network == Some(true) || ports.any(|port| port.host_port > Some(0));
        let is_batch = self.workload().is_some_and(|new| new.id.kind.runs_to_completion());
        !(self.single_writer || uses_the_host || is_batch || earlier.runs_to_completion())
    }
}

/// Warns of a change of kind that leaves the Component without pods for a while.
pub(super) fn check_change_of_kind(inputs: &Inputs<'_>, plan: &mut Plan) {
    let Some(kind) = plan.workload().map(|workload| workload.id.kind) else { return };
    for old in inputs.observed.workloads(inputs.id) {
        if old.id.kind != kind && !plan.can_run_beside(old.id.kind) {
            let message = format!("{} is deleted before the {kind} is made, so no pod runs in between", old.id);
            plan.notices.add(crate::Cause::Risk, "spec.template", message);
        }
    }
}
