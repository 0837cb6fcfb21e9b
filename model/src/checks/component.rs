//! Checking a Component: its pods, against themselves and against the cluster, and its own values.

use std::cell::LazyCell;

use k8s_openapi::api::core::v1::ServicePort;

use super::{
    ClusterView, Policy, Severity, blame, disruption,
    finding::{Findings, Place},
    images, ingress,
    namespace::Namespace,
    nodes,
    pod::Pod,
    policy::{Fault, check_allowed, was_there},
    quota, references, schedule, storage, template, values, versions, wiring,
};
use crate::{
    Cause, Kind, Path, Plan, Problem, Problems, ResolvedComponent,
    api::Strings,
    decide::scale::{DesiredReplicas, Scale},
    labels,
    observed::LiveChild,
    plan::{Child, ChildRole, Object, blame_inputs},
};

/// A Component with its plan.
#[derive(Clone, Copy)]
pub struct Planned<'a> {
    pub resolved: &'a ResolvedComponent<'a>,
    pub plan: &'a Plan,
}

/// What the checks say of an edit.
#[derive(Debug, Default)]
pub struct Checked {
    /// The problems that the edit introduces.
    pub problems: Problems,
    /// Warnings about the problems that existed before the edit.
    pub standing: Problems,
    /// The new problems for which the API server is expected to refuse a child. If preflight runs, its verdict takes
    /// precedence.
    pub predicted: Problems,
}

impl Planned<'_> {
    /// How many pods of the workload run at once. A DaemonSet counts as one.
    pub(super) fn pods(self) -> i32 {
        let Some(workload) = self.plan.workload() else { return 0 };
        let desired = DesiredReplicas::of(self.resolved, Some(self.plan));
        if desired.disabled {
            return 0;
        }
        if !workload.id.kind.has_replicas() {
            return 1;
        }
        let live = self.resolved.workload().filter(|live| live.id.kind.has_replicas());
        Scale::wanted(desired, live.as_deref().and_then(LiveChild::workload).map(Scale::of)).replicas
    }
}

/// Checks a Component as it is `after` an edit. `before` is none if it is new, or had no plan.
pub fn check_component(after: Planned<'_>, before: Option<Planned<'_>>, cluster: &dyn ClusterView) -> Checked {
    let mut checked = Checked::default();
    check_allowed(after.resolved.component, &mut checked.standing);
    let mut faults = faults_of(after, before, cluster);
    faults.extend(before.and_then(|before| versions::check_change(before, after)));
    if faults.is_empty() {
        return checked;
    }
    let earlier = before.map(|before| faults_of(before, Some(before), cluster)).unwrap_or_default();
    let in_template = LazyCell::new(|| after.resolved.template.as_deref().map(template::faults_of).unwrap_or_default());
    let policy = Policy::of_component(after.resolved);
    for fault in faults {
        let severity = fault.code.severity();
        let is_new = !was_there(&earlier, &fault);
        // A mere warning is skipped if the Template alone has the same fault. The Template's author has been warned,
        // and the Component's author could do nothing about it.
        let may_refuse = match severity {
            Severity::Error | Severity::Predicted => true,
            Severity::Slip => policy.is_strict() && is_new,
            Severity::Warning => false,
        };
        if !may_refuse && in_template.iter().any(|known| known.code == fault.code && known.field == fault.field) {
            continue;
        }
        let list = match (is_new, severity) {
            (false, _) => &mut checked.standing,
            (true, Severity::Predicted) => &mut checked.predicted,
            (true, _) => &mut checked.problems,
        };
        list.extend(policy.apply(fault.code, at_its_input(after.resolved, &fault), is_new));
    }
    checked
}

fn at_its_input(resolved: &ResolvedComponent<'_>, fault: &Fault) -> Problem {
    let Some(inputs) = &fault.inputs else { return Problem::new(Cause::Invalid, &fault.field, &fault.message) };
    // `.Name` is never blamed: many fields read it, and no check is about the name.
    let inputs: Vec<Vec<String>> = inputs.iter().filter(|input| *input != &["Name"]).cloned().collect();
    blame_inputs(resolved, Cause::Invalid, &fault.field, &inputs, &fault.message)
}

/// Runs all checks on a planned Component. `running` is the plan that its existing pods were made from.
fn faults_of(planned: Planned<'_>, running: Option<Planned<'_>>, cluster: &dyn ClusterView) -> Vec<Fault> {
    let Planned { resolved, plan } = planned;
    let Some(compiled) = &resolved.template else { return Vec::new() };
    if plan.awaited_by_pods.as_ref().is_some_and(|awaited| awaited.is_incomplete) {
        return Vec::new();
    }
    let namespace = Namespace::of(resolved, plan, cluster);
    let config = config_of(plan);
    let no_strings = Strings::new();

    let mut faults: Vec<Fault> = Vec::new();
    for child in plan.workload().into_iter().chain(plan.hooks()) {
        let Some(template) = child.object.workload().and_then(|workload| workload.pod_template()) else { continue };
        let (Some(metadata), Some(spec)) = (&template.metadata, &template.spec) else { continue };
        let pod_labels = metadata.labels.as_ref().unwrap_or(&no_strings);
        let hooks = &compiled.template.spec.hooks;
        let hook = pod_labels.get(labels::HOOK).and_then(|name| hooks.iter().position(|hook| hook.name == *name));
        let pod = Pod {
            spec,
            annotations: metadata.annotations.as_ref().unwrap_or(&no_strings),
            kind: child.id.kind,
            hook,
            service_ports: if hook.is_none() { service_ports(planned) } else { &[] },
            config: &config,
            progress_deadline_seconds: plan.progress_deadline.as_secs().try_into().unwrap_or(i64::MAX),
        };

        let mut findings = Findings::default();
        super::check_pod(&pod, &namespace, &mut findings);
        images::check_pull_secrets(&pod, &namespace, &mut findings);
        wiring::check(planned, &pod, &namespace, &mut findings);
        quota::check(planned, running, &pod, &namespace, &mut findings);
        nodes::check(planned, &pod, pod_labels, &namespace, &mut findings);
        if let Object::CronJob(cron_job) = &child.object
            && let Some(spec) = &cron_job.spec
        {
            schedule::check(&spec.schedule, &mut findings);
        }
        if hook.is_none() {
            references::check_keys(planned, &namespace, &mut findings);
            values::check_component(planned, &pod, &mut findings);
            disruption::check(planned, &pod, &namespace, &mut findings);
            storage::check(planned, &pod, &namespace, &mut findings);
            ingress::check(planned, &pod, &namespace, &mut findings);
        }

        let of_workload = faults.len();
        for finding in findings.0 {
            // A hook's pod is made from the workload's, and shares its faults.
            let is_known = |known: &Fault| known.code == finding.code && known.message == finding.message;
            if hook.is_some()
                && (blame::hook_field(&finding.at).is_none() || faults[..of_workload].iter().any(is_known))
            {
                continue;
            }
            let is_in_template = !matches!(finding.at, Place::Component(_));
            let inputs = is_in_template.then(|| blame::inputs(compiled, &pod, &finding));
            // A live value is only a placeholder until its resource exists.
            let is_live = inputs.iter().flatten().any(|input| input.first().is_some_and(|root| root == "Resources"));
            if is_live && plan.awaited_by_pods.is_some() {
                continue;
            }
            let field = blame::field(compiled, &pod, &finding.at);
            faults.push(Fault { code: finding.code, field, message: finding.message, inputs });
        }
    }
    drop_repeats_of_keys(&mut faults);
    faults
}

/// Drops the faults of a key's environment variable if the Component's `spec.keys` has a fault of its own, which they
/// only repeat.
fn drop_repeats_of_keys(faults: &mut Vec<Fault>) {
    let keys = Path::new("spec.keys");
    if faults.iter().any(|fault| fault.inputs.is_none() && fault.field.starts_with(&keys)) {
        faults.retain(|fault| fault.field != keys);
    }
}

fn service_ports(planned: Planned<'_>) -> &[ServicePort] {
    let is_main = |child: &&Child| child.id.kind == Kind::Service && child.id.name == planned.resolved.id.name;
    match planned.plan.children.iter().find(is_main).map(|child| &child.object) {
        Some(Object::Service(service)) => {
            service.spec.as_ref().and_then(|spec| spec.ports.as_deref()).unwrap_or_default()
        }
        _ => &[],
    }
}

/// The config's variables and files.
fn config_of(plan: &Plan) -> Vec<(&str, &str)> {
    let mut config = Vec::new();
    for child in plan.children.iter().filter(|child| child.role == ChildRole::Config) {
        match &child.object {
            Object::ConfigMap(map) => config.extend(map.data.iter().flatten().map(|(key, value)| (&**key, &**value))),
            Object::Secret(secret) => {
                let entries = secret.data.iter().flatten();
                config.extend(entries.map(|(key, value)| (&**key, str::from_utf8(&value.0).unwrap_or_default())));
            }
            _ => {}
        }
    }
    config
}
