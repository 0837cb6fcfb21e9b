//! `runtime.pod` and its kin: the Deployment, its ServiceAccount and its PodDisruptionBudget.

use k8s_openapi::{
    api::{
        apps::v1::{Deployment, DeploymentSpec, DeploymentStrategy, RollingUpdateDeployment},
        core::v1::{EnvVar, PodSpec, PodTemplateSpec},
        policy::v1::{PodDisruptionBudget, PodDisruptionBudgetSpec},
    },
    apimachinery::pkg::{
        apis::meta::v1::{LabelSelector, ObjectMeta},
        util::intstr::IntOrString,
    },
};

use super::{
    Object, Planner, Record,
    child::ownership,
    service::Ports,
    storage::{Volume, single_node},
    wiring::{self, Reference},
};
use crate::{
    Cause, Path, Problems,
    api::{Runtime, StrategyType, TemplateSpec},
    field::{Compiler, Fields},
    labels,
    language::Pod,
    wording::quoted,
};

/// Stands for the HMAC of secret config, whose key only the controller has.
const SEALED: &str = "<made in the cluster>";

#[derive(Debug)]
pub(super) struct Template {
    pub pod: Pod,
    labels: Fields,
    annotations: Fields,
    account_annotations: Fields,
}

impl Template {
    pub fn compile(spec: &TemplateSpec, runtime: &Runtime, compiler: &mut Compiler) -> Option<Self> {
        let at = Path::new("spec.runtime");
        check_rollout(spec, runtime, &at, &mut compiler.problems);
        wiring::check(spec, runtime, &mut compiler.problems);
        let labels = compiler.labels(&at.field("labels"), &runtime.labels);
        let annotations = compiler.annotations(&at.field("annotations"), &runtime.annotations);
        let account_annotations = (runtime.service_account.as_ref())
            .map(|account| compiler.annotations(&at.field("serviceAccount").field("annotations"), &account.annotations))
            .unwrap_or_default();
        let pod = Pod::compile(&runtime.pod, &at.field("pod"), &compiler.shape);
        let pod = pod.map_err(|problems| compiler.problems.extend(problems)).ok()?;
        compiler.reads.extend(pod.inputs_at(&Path::default()).into_iter().map(|input| (at.field("pod"), input)));
        Some(Self { pod, labels, annotations, account_annotations })
    }
}

/// A number of pods or a percentage of them, as its figure.
fn share(value: &IntOrString, most_percent: i32) -> Result<i32, String> {
    let figure = match value {
        IntOrString::Int(count) => Some(*count),
        IntOrString::String(text) => text.strip_suffix('%').and_then(|n| n.parse().ok()).filter(|n| *n <= most_percent),
    };
    figure.filter(|figure| *figure >= 0).ok_or_else(|| {
        let shown = serde_json::to_string(value).unwrap_or_default();
        format!("{shown} is no share of the pods; use a count like 1, or a percentage like \"25%\"")
    })
}

fn check_rollout(spec: &TemplateSpec, runtime: &Runtime, at: &Path, problems: &mut Problems) {
    let figure = |problems: &mut Problems, at: Path, value: &Option<IntOrString>, most_percent| {
        problems.check(at, share(value.as_ref()?, most_percent))
    };
    if let Some(strategy) = &runtime.strategy {
        let at = at.field("strategy");
        if let Some(pace) = &strategy.rolling_update {
            let at = at.field("rollingUpdate");
            let surge = figure(problems, at.field("maxSurge"), &pace.max_surge, i32::MAX);
            let unavailable = figure(problems, at.field("maxUnavailable"), &pace.max_unavailable, 100);
            if strategy.type_ == StrategyType::Recreate {
                problems.invalid(&at, "does not go with the type Recreate; remove it");
            } else if (surge, unavailable) == (Some(0), Some(0)) {
                problems.invalid(&at, "with maxSurge and maxUnavailable both 0, no pod could be replaced; raise one");
            }
        }
        let single = spec.storage.iter().find(|volume| single_node(&volume.access_modes));
        if let Some(volume) = single.filter(|_| strategy.type_ == StrategyType::RollingUpdate) {
            let message = format!(
                "a rolling update would put two writers on the single-node volume {:?}; use Recreate, or remove `strategy`",
                volume.name
            );
            problems.add(Cause::Storage, at, message);
        }
    }
    if let Some(seconds) = runtime.progress_deadline_seconds.filter(|seconds| *seconds < 1) {
        problems.invalid(at.field("progressDeadlineSeconds"), format!("is {seconds}; use 1 or more"));
    }
    if let Some(budget) = &runtime.disruption_budget {
        let at = at.field("disruptionBudget");
        figure(problems, at.field("minAvailable"), &budget.min_available, 100);
        figure(problems, at.field("maxUnavailable"), &budget.max_unavailable, 100);
        if budget.min_available.is_some() == budget.max_unavailable.is_some() {
            problems.invalid(at, "needs exactly one of minAvailable and maxUnavailable");
        }
    }
}

impl Planner<'_> {
    /// Gives what the pods refer to besides their own config.
    pub(super) fn add_pods(
        &mut self,
        config_hash: &str,
        keys: Vec<EnvVar>,
        volumes: &mut [Volume],
        ports: &Ports,
        record: &Record,
    ) -> Vec<Reference> {
        let (template, id) = (&self.workload.pods, &self.subject.id);
        let rendered = template.pod.render(&self.renderer.scope, &mut self.renderer.budget);
        let mut pod = rendered.map_err(|failures| self.renderer.failures.extend(failures)).ok();
        if let Some(pod) = &mut pod {
            self.wire_pod(pod, keys, volumes);
            self.check_target_ports(pod, ports);
            for volume in volumes.iter_mut() {
                volume.mounts = super::mounts::of(pod, &volume.name);
                if self.spoilt.is_empty() {
                    self.check_mounts(volume, pod);
                }
            }
        }
        let references = pod.as_ref().map(|pod| self.references(pod)).unwrap_or_default();

        let mut labels = self.renderer.map(&template.labels);
        labels.extend(ownership(id));
        let mut annotations = self.renderer.map(&template.annotations);
        let secret = self.spec().config.as_ref().is_some_and(|config| config.secret);
        annotations.insert(labels::CONFIG_HASH.to_owned(), if secret { SEALED } else { config_hash }.to_owned());
        let file = self.spec().config.as_ref().and_then(|config| config.file.clone());
        annotations.extend(file.map(|file| (labels::CONFIG_FILE.to_owned(), file)));
        let metadata =
            Some(ObjectMeta { labels: Some(labels), annotations: Some(annotations), ..ObjectMeta::default() });
        let selector = LabelSelector { match_labels: Some(self.selector()), match_expressions: None };
        let spec = DeploymentSpec {
            selector: selector.clone(),
            strategy: Some(self.strategy(volumes)),
            progress_deadline_seconds: self.runtime.progress_deadline_seconds,
            template: PodTemplateSpec { metadata, spec: pod },
            ..DeploymentSpec::default()
        };
        let deployment =
            self.add(&id.name, Object::Deployment(Box::new(Deployment { spec: Some(spec), ..Deployment::default() })));
        if !record.immutable.is_empty() {
            deployment.record(record, false);
        }

        if self.runtime.service_account.is_some() {
            let annotations = self.renderer.map(&template.account_annotations);
            self.add(&id.name, Object::ServiceAccount(Box::default())).annotate(annotations);
        }
        if let Some(budget) = &self.runtime.disruption_budget {
            let spec = PodDisruptionBudgetSpec {
                selector: Some(selector),
                min_available: budget.min_available.clone(),
                max_unavailable: budget.max_unavailable.clone(),
                unhealthy_pod_eviction_policy: budget.unhealthy_pod_eviction_policy.map(|policy| format!("{policy:?}")),
            };
            let budget = PodDisruptionBudget { spec: Some(spec), ..PodDisruptionBudget::default() };
            self.add(&id.name, Object::PodDisruptionBudget(Box::new(budget)));
        }
        references
    }

    fn strategy(&self, volumes: &[Volume]) -> DeploymentStrategy {
        let declared = self.runtime.strategy.clone().unwrap_or_default();
        let type_ = if volumes.iter().any(Volume::single_node) { StrategyType::Recreate } else { declared.type_ };
        let pace = declared.rolling_update.filter(|_| type_ == StrategyType::RollingUpdate);
        let pace = pace
            .map(|pace| RollingUpdateDeployment { max_surge: pace.max_surge, max_unavailable: pace.max_unavailable });
        DeploymentStrategy { type_: Some(format!("{type_:?}")), rolling_update: pace }
    }

    /// A Service that names a port which no container has would never get an endpoint.
    fn check_target_ports(&mut self, pod: &PodSpec, ports: &Ports) {
        let containers = pod.containers.iter().chain(pod.init_containers.iter().flatten());
        let named: Vec<_> =
            containers.flat_map(|c| c.ports.iter().flatten()).filter_map(|port| port.name.as_ref()).collect();
        for port in &ports.all {
            if let Some(IntOrString::String(name)) = &port.target_port
                && !named.contains(&name)
            {
                let message = format!(
                    "{} targets the port {}, which no container has; name one in `ports`",
                    self.template(),
                    quoted(name)
                );
                self.problems.invalid("spec.template", message);
            }
        }
    }
}
