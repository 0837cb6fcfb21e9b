//! The namespace's limit ranges and quotas, for all the pods and for the extra one of a rollout.

use k8s_openapi::{api::core::v1::PodSpec, apimachinery::pkg::util::intstr::IntOrString};

use super::{
    ClusterKind, ClusterObject, Code, Planned,
    cluster_object::{Amounts, Detail, Limit, fill},
    finding::{Findings, Place},
    namespace::Namespace,
    pod::{Pod, amount_path, amounts, is_init},
};
use crate::{Kind, Path, observed::Query, plan::Object, quantity::Amount, template::pod_template::containers};

/// What a container, or a whole pod, gets.
#[derive(Default)]
pub(super) struct Resources {
    pub requests: Amounts,
    pub limits: Amounts,
}

/// Each container's resources, with the defaults that the API server fills in.
fn of_containers(spec: &PodSpec, ranges: &[(&str, &Limit)]) -> Vec<(Path, bool, Resources)> {
    let mut all = Vec::new();
    for (at, container) in containers(spec) {
        let mut own = Resources { requests: amounts(container, "requests"), limits: amounts(container, "limits") };
        fill(&mut own.requests, &own.limits);
        for (_, range) in ranges.iter().filter(|(_, range)| range.type_ == "Container") {
            fill(&mut own.limits, &range.default);
            fill(&mut own.requests, &range.default_request);
        }
        let is_init = is_init(&at, container);
        all.push((at, is_init, own));
    }
    all
}

/// The sum of the containers that run together, or what one init container needs if that is more.
pub(super) fn of_pod(spec: &PodSpec, ranges: &[(&str, &Limit)]) -> Resources {
    let mut containers = of_containers(spec, ranges);
    containers.sort_by_key(|(_, is_init, _)| *is_init);
    let mut pod = Resources::default();
    for (_, is_init, own) in containers {
        for (totals, amounts) in [(&mut pod.requests, own.requests), (&mut pod.limits, own.limits)] {
            for (name, amount) in amounts {
                let total = totals.entry(name).or_insert(Amount::ZERO);
                *total = if is_init { amount.max(*total) } else { total.plus(amount) };
            }
        }
    }
    pod
}

/// The field of the container that asks for most of a resource.
pub(super) fn largest(spec: &PodSpec, field: &str, resource: &str) -> Path {
    let mut candidates = Vec::new();
    for (at, container) in containers(spec) {
        // A limit stands in for a request that is not set.
        let found =
            [field, "limits"].into_iter().find_map(|field| Some((field, *amounts(container, field).get(resource)?)));
        candidates.extend(found.map(|(field, amount)| (amount, amount_path(&at, field, resource))));
    }
    candidates.into_iter().max().map_or_else(|| Path::new("containers").index(0).field("resources"), |(_, at)| at)
}

pub(super) fn check(
    planned: Planned<'_>,
    running: Option<Planned<'_>>,
    pod: &Pod<'_>,
    namespace: &Namespace<'_>,
    findings: &mut Findings,
) {
    let limit_ranges = namespace.list(ClusterKind::LimitRange);
    let quotas = namespace.list(ClusterKind::ResourceQuota);
    // Resources for the pod as a whole change what the API server fills in, so those are left to preflight.
    if (limit_ranges.is_empty() && quotas.is_empty()) || planned.pods() == 0 || pod.spec.resources.is_some() {
        return;
    }
    let mut ranges = Vec::new();
    for object in &limit_ranges {
        if let Detail::Limits(limits) = &object.detail {
            ranges.extend(limits.iter().map(|limit| (object.name.as_str(), limit)));
        }
    }
    for (at, _, own) in of_containers(pod.spec, &ranges) {
        check_limit_ranges(&at, &own, &ranges, findings);
        for quota in &quotas {
            check_is_counted(&at, &own, quota, findings);
        }
    }
    for quota in &quotas {
        if pod.hook.is_none() {
            check_pods(planned, running, pod, (quota, &ranges), findings);
            check_claims(planned, quota, findings);
        }
    }
}

fn check_limit_ranges(at: &Path, own: &Resources, ranges: &[(&str, &Limit)], findings: &mut Findings) {
    for (name, range) in ranges.iter().filter(|(_, range)| range.type_ == "Container") {
        for (resource, request) in &own.requests {
            let limit = own.limits.get(resource);
            let show = |amount: &Amount| amount.show(resource);
            let (field, message) = if let Some(most) =
                range.max.get(resource).filter(|most| request.max(limit.unwrap_or(request)) > *most)
            {
                let field = if request > most { "requests" } else { "limits" };
                (
                    field,
                    format!(
                        "LimitRange {name:?} allows a container at most {} of {resource}; ask for no more",
                        show(most)
                    ),
                )
            } else if let Some(least) = range.min.get(resource).filter(|least| request < *least) {
                (
                    "requests",
                    format!("LimitRange {name:?} demands at least {} of {resource}; ask for that", show(least)),
                )
            } else if let Some(default) =
                range.default.get(resource).filter(|default| limit == Some(*default) && request > *default)
            {
                let message = format!(
                    "the request of {} is above the {resource} limit of {} that LimitRange {name:?} gives by default; set a \
                     limit, or lower the request",
                    show(request),
                    show(default)
                );
                ("requests", message)
            } else {
                continue;
            };
            findings
                .add(Code::LimitRange, amount_path(at, field, resource), message)
                .and(amount_path(at, "limits", resource));
        }
    }
}

/// Reads a quota's `requests.cpu`, `limits.cpu` or `cpu` as a field of `resources` and a resource.
fn counted(name: &str) -> Option<(&str, &str)> {
    match name.split_once('.') {
        Some((field @ ("requests" | "limits"), resource)) => Some((field, resource)),
        None if ["cpu", "memory", "ephemeral-storage"].contains(&name) => Some(("requests", name)),
        _ => None,
    }
}

/// A quota on CPU or memory refuses a container that does not say how much it needs.
fn check_is_counted(at: &Path, own: &Resources, quota: &ClusterObject, findings: &mut Findings) {
    let Detail::Quota { hard, .. } = &quota.detail else { return };
    for (field, resource) in hard.keys().filter_map(|name| counted(name)) {
        let amounts = if field == "limits" { &own.limits } else { &own.requests };
        if ["cpu", "memory"].contains(&resource) && !amounts.contains_key(resource) {
            let message =
                format!("quota {:?} counts {field}.{resource}, so each container must specify it; set it", quota.name);
            findings.add(Code::QuotaNeedsResources, amount_path(at, field, resource), message);
        }
    }
}

fn check_pods(
    planned: Planned<'_>,
    running: Option<Planned<'_>>,
    pod: &Pod<'_>,
    (quota, ranges): (&ClusterObject, &[(&str, &Limit)]),
    findings: &mut Findings,
) {
    let Detail::Quota { hard, used } = &quota.detail else { return };
    let resolved = planned.resolved;
    // Pods that are about to be adopted use quota but are not known as the Component's yet, so they would be counted
    // twice.
    if running.is_none() && resolved.workload().is_some() {
        return;
    }
    let pods = planned.pods();
    let live_pods = resolved.observed.find(&Query::Pods(resolved.id.clone())).len().try_into().unwrap_or(i32::MAX);
    let planned_pod = of_pod(pod.spec, ranges);
    let live_pod = of_pod(running.and_then(|old| old.plan.pod_template()?.spec.as_ref()).unwrap_or(pod.spec), ranges);
    for (name, most) in hard {
        let share = |pod: &Resources| match counted(name) {
            Some(("limits", resource)) => pod.limits.get(resource).copied(),
            Some((_, resource)) => pod.requests.get(resource).copied(),
            None => ["pods", "count/pods"].contains(&name.as_str()).then_some(Amount::whole(1)),
        };
        let Some(each) = share(&planned_pod) else { continue };
        // The quota that the Component's current pods use is freed as they are replaced.
        let own = share(&live_pod).unwrap_or(Amount::ZERO).times(live_pods);
        let free = most.minus(used.get(name).unwrap_or(&Amount::ZERO).minus(own));
        let at = match counted(name) {
            Some((field, resource)) if each > free || pods == 1 => Place::Pod(largest(pod.spec, field, resource)),
            _ if pod.kind.has_replicas() => Place::component("spec.replicas"),
            _ => Place::component("spec.template"),
        };
        let has = format!("quota {:?} leaves {} of {name}", quota.name, free.show(name));
        if each > *most {
            let message = format!(
                "exceeded quota: one pod needs {}, and {has}; ask for less, or have the quota raised",
                each.show(name)
            );
            findings.add(Code::QuotaTooSmall, at, message);
        } else if each.times(pods) > free {
            let need = if pods == 1 { "its pod needs".to_owned() } else { format!("its {pods} pods need") };
            let message =
                format!("{need} {}, but {has}; ask for less, or have the quota raised", each.times(pods).show(name));
            findings.add(Code::QuotaExceeded, at, message);
        } else if each.times(pods.saturating_add(1)) > free && needs_an_extra_pod(planned) {
            let message = format!(
                "a rollout starts a new pod before it stops an old one, and would stall, since {has}; have the quota \
                 raised, or set maxUnavailable: 1 in the Template's strategy"
            );
            findings.add(Code::QuotaSurge, at, message);
        }
    }
}

/// Whether a rollout can go on only by running one pod more than the replicas.
pub(super) fn needs_an_extra_pod(planned: Planned<'_>) -> bool {
    let Some(spec) = planned.plan.deployment().and_then(|deployment| deployment.spec.as_ref()) else { return false };
    let pace = spec.strategy.as_ref().and_then(|strategy| strategy.rolling_update.as_ref());
    let hundredths = |share: Option<&IntOrString>| match share {
        Some(IntOrString::Int(count)) => i64::from(*count) * 100,
        Some(IntOrString::String(percent)) => {
            percent.trim_end_matches('%').parse::<i64>().unwrap_or(0).saturating_mul(planned.pods().into())
        }
        None => 25 * i64::from(planned.pods()),
    };
    let surges = hundredths(pace.and_then(|pace| pace.max_surge.as_ref())) > 0;
    let may_stop_one = hundredths(pace.and_then(|pace| pace.max_unavailable.as_ref())) >= 100;
    !planned.plan.recreates() && surges && !may_stop_one
}

/// Checks the sum of the new claims against a quota. Preflight tries each claim alone, so it would not notice.
fn check_claims(planned: Planned<'_>, quota: &ClusterObject, findings: &mut Findings) {
    let Detail::Quota { hard, used } = &quota.detail else { return };
    let mut count = Amount::ZERO;
    let mut size = Amount::ZERO;
    for child in planned.plan.children.iter().filter(|child| child.id.kind == Kind::PersistentVolumeClaim) {
        if let Object::PersistentVolumeClaim(claim) = &child.object
            && planned.resolved.observed.get(&child.id).is_none()
        {
            let asked = claim.spec.as_ref().and_then(|spec| spec.resources.as_ref()?.requests.as_ref()?.get("storage"));
            count = count.plus(Amount::whole(1));
            size = size.plus(asked.and_then(|asked| Amount::parse(&asked.0).ok()).unwrap_or(Amount::ZERO));
        }
    }
    for (name, needed) in [("persistentvolumeclaims", count), ("requests.storage", size)] {
        let Some(most) = hard.get(name) else { continue };
        let free = most.minus(*used.get(name).unwrap_or(&Amount::ZERO));
        if needed > free {
            let message = format!(
                "its new claims need {}, but quota {:?} leaves {} of {name}; ask for less, or have the quota raised",
                needed.show(name),
                quota.name,
                free.show(name)
            );
            findings.add(Code::QuotaExceeded, Place::component("spec.storage"), message);
        }
    }
}
