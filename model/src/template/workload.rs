//! `runtime.kind`, and the fields that only some kinds have.

use super::{pod_checks::check_share, storage::single_node};
use crate::{
    Cause, Kind, Path, Problems,
    api::{
        ConcurrencyPolicy, JobSettings, RollingUpdate, Runtime, Strategy, StrategyType, TemplateSpec, VariableType,
        WorkloadKind::{self, CronJob, DaemonSet, Deployment, Job, StatefulSet},
    },
    wording::{some_of, suggest},
};

const LONG_RUNNING: &[WorkloadKind] = &[Deployment, StatefulSet, DaemonSet];

pub(super) fn check(spec: &TemplateSpec, runtime: &Runtime, problems: &mut Problems) {
    let at = Path::new("spec.runtime");
    check_fields(runtime, &at, problems);
    check_restart_policy(runtime, &at.field("pod").field("restartPolicy"), problems);
    check_storage(spec, runtime, problems);
    if let Some(strategy) = &runtime.strategy {
        check_strategy(spec, runtime.kind, strategy, &at.field("strategy"), problems);
    }
    if let Some(job) = &runtime.job {
        check_job(job, &at.field("job"), problems);
    }
    at_least(1, runtime.progress_deadline_seconds, at.field("progressDeadlineSeconds"), problems);
    // The CronJob controller looks every ten seconds, and may miss a shorter deadline every time.
    at_least(10, runtime.starting_deadline_seconds, at.field("startingDeadlineSeconds"), problems);
    if let Some(name) = &runtime.inherit {
        let components = spec.variables.iter().filter(|(_, variable)| variable.type_ == VariableType::Component);
        let names: Vec<&str> = components.map(|(name, _)| name.as_str()).collect();
        if !names.contains(&name.as_str()) {
            let fix = suggest(name, names);
            problems.invalid(at.field("inherit"), format!("names no variable of type component; {fix}"));
        }
    }
}

pub(super) fn at_least(least: i64, value: Option<impl Into<i64>>, at: Path, problems: &mut Problems) {
    if let Some(value) = value.map(Into::into)
        && value < least
    {
        problems.invalid(at, format!("is {value}; use {least} or more"));
    }
}

fn check_fields(runtime: &Runtime, at: &Path, problems: &mut Problems) {
    let fields: [(&str, bool, &[WorkloadKind]); 16] = [
        ("port", runtime.port.is_some(), LONG_RUNNING),
        ("portName", runtime.port_name.is_some(), LONG_RUNNING),
        ("expose", !runtime.expose.is_empty(), LONG_RUNNING),
        ("ingressHost", runtime.ingress_host.is_some(), LONG_RUNNING),
        ("ingressAnnotations", !runtime.ingress_annotations.is_empty(), LONG_RUNNING),
        ("serviceAnnotations", !runtime.service_annotations.is_empty(), LONG_RUNNING),
        ("serviceLabels", !runtime.service_labels.is_empty(), LONG_RUNNING),
        ("strategy", runtime.strategy.is_some(), LONG_RUNNING),
        ("disruptionBudget", runtime.disruption_budget.is_some(), &[Deployment, StatefulSet]),
        ("podManagementPolicy", runtime.pod_management_policy.is_some(), &[StatefulSet]),
        ("serviceName", runtime.service_name.is_some(), &[StatefulSet]),
        ("job", runtime.job.is_some(), &[Job, CronJob]),
        ("schedule", runtime.schedule.is_some(), &[CronJob]),
        ("timeZone", runtime.time_zone.is_some(), &[CronJob]),
        ("concurrencyPolicy", runtime.concurrency_policy.is_some(), &[CronJob]),
        ("startingDeadlineSeconds", runtime.starting_deadline_seconds.is_some(), &[CronJob]),
    ];
    for (field, is_set, kinds) in fields {
        if is_set && !kinds.contains(&runtime.kind) {
            let kinds = some_of(kinds.iter().copied().map(Kind::from), " or ");
            let message =
                format!("a {:?} has no such field; remove it, or set spec.runtime.kind to {kinds}", runtime.kind);
            problems.invalid(at.field(field), message);
        }
    }
    if runtime.kind == CronJob && runtime.schedule.as_ref().is_none_or(String::is_empty) {
        problems.invalid(at.field("schedule"), "is required for a CronJob; set one like \"30 2 * * *\"");
    }
}

/// Checks `restartPolicy` against the workload's kind. A Deployment's is left to preflight, so that stored Templates do
/// not become invalid.
fn check_restart_policy(runtime: &Runtime, at: &Path, problems: &mut Problems) {
    let Some(policy) = runtime.pod["restartPolicy"].as_str().filter(|policy| !policy.contains("{{")) else { return };
    match runtime.kind {
        Job | CronJob if policy == "Always" => {
            problems.invalid(at, "would never let a run end; use Never or OnFailure, or leave it out");
        }
        StatefulSet | DaemonSet if policy != "Always" => {
            problems.invalid(at, format!("must be Always in a {:?}; leave it out, or use a Job", runtime.kind));
        }
        _ => {}
    }
}

fn check_storage(spec: &TemplateSpec, runtime: &Runtime, problems: &mut Problems) {
    let is_parallel = runtime.job.as_ref().is_some_and(|job| job.parallelism > Some(1))
        || runtime.concurrency_policy.is_some_and(|policy| policy != ConcurrencyPolicy::Forbid);
    for (index, volume) in spec.storage.iter().enumerate() {
        let at = Path::new("spec.storage").index(index);
        let is_on_host = volume.host_path.as_ref().is_some_and(|flag| crate::field::flag(&flag.0) != Ok(false));
        match runtime.kind {
            StatefulSet if is_on_host => {
                let message = "a StatefulSet cannot have one, since each pod has a claim; use a StorageClass";
                problems.add(Cause::Storage, at.field("hostPath"), message);
            }
            DaemonSet if single_node(&volume.access_modes) => {
                let message = "the pods of a DaemonSet share this volume across nodes; use ReadWriteMany, or a \
                               hostPath volume in the pod";
                problems.add(Cause::Storage, at.field("accessModes"), message);
            }
            Job | CronJob if is_parallel && single_node(&volume.access_modes) => {
                let message = "is for one node, and runs at the same time would corrupt it; use ReadWriteMany, or \
                               parallelism 1 and concurrencyPolicy Forbid";
                problems.add(Cause::Storage, at.field("accessModes"), message);
            }
            _ => {}
        }
    }
}

fn check_job(job: &JobSettings, at: &Path, problems: &mut Problems) {
    at_least(0, job.backoff_limit, at.field("backoffLimit"), problems);
    at_least(1, job.active_deadline_seconds, at.field("activeDeadlineSeconds"), problems);
    at_least(1, job.completions, at.field("completions"), problems);
    at_least(1, job.parallelism, at.field("parallelism"), problems);
}

fn check_strategy(spec: &TemplateSpec, kind: WorkloadKind, strategy: &Strategy, at: &Path, problems: &mut Problems) {
    let other = if kind == Deployment { StrategyType::Recreate } else { StrategyType::OnDelete };
    if ![StrategyType::RollingUpdate, other].contains(&strategy.type_) {
        problems.invalid(at.field("type"), format!("a {kind:?} has no such strategy; use RollingUpdate or {other:?}"));
    }
    match &strategy.rolling_update {
        Some(_) if strategy.type_ != StrategyType::RollingUpdate => {
            let message = format!("does not go with the type {:?}; remove it", strategy.type_);
            problems.invalid(at.field("rollingUpdate"), message);
        }
        Some(pace) => check_pace(kind, pace, &at.field("rollingUpdate"), problems),
        None => {}
    }
    if kind == Deployment
        && strategy.type_ == StrategyType::RollingUpdate
        && let Some(volume) = spec.storage.iter().find(|volume| single_node(&volume.access_modes))
    {
        let message = format!(
            "a rolling update would put two writers on the single-node volume {:?}; use Recreate, or remove `strategy`",
            volume.name
        );
        problems.add(Cause::Storage, at, message);
    }
}

fn check_pace(kind: WorkloadKind, pace: &RollingUpdate, at: &Path, problems: &mut Problems) {
    let most_surge = if kind == Deployment { i32::MAX } else { 100 };
    let surge = check_share(at.field("maxSurge"), pace.max_surge.as_ref(), most_surge, problems);
    let unavailable = check_share(at.field("maxUnavailable"), pace.max_unavailable.as_ref(), 100, problems);
    at_least(0, pace.partition, at.field("partition"), problems);
    if kind != StatefulSet && pace.partition.is_some() {
        problems.invalid(at.field("partition"), "is only for a StatefulSet; remove it");
    }
    // Only a Deployment surges by default.
    let surges = surge.map_or(kind == Deployment, |surge| surge > 0);
    if kind == StatefulSet && pace.max_surge.is_some() {
        problems.invalid(at.field("maxSurge"), "a StatefulSet never runs extra pods; remove it");
    } else if !surges && unavailable == Some(0) {
        problems.invalid(at, "with maxSurge and maxUnavailable both 0, no pod could be replaced; raise one");
    } else if kind == DaemonSet && surges && unavailable != Some(0) {
        problems.invalid(at.field("maxUnavailable"), "must be 0 in a DaemonSet that has a maxSurge; set it to 0");
    }
}
