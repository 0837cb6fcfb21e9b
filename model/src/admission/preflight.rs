//! What preflight sends as a dry run, and which of the API server's refusals count.

use k8s_openapi::api::apps::v1::Deployment;
use kube::core::DynamicObject;
use serde_json::{Value, json};

use crate::{
    CompiledTemplate, Id, Kind, Path, Plan, ResolvedComponent,
    decide::{
        children::Manifest,
        scale::{DesiredReplicas, Scale},
    },
    language::PLACEHOLDER,
    observed::LiveChild,
    plan::{Child, ChildRole, Hold, Object},
    quantity::Amount,
};

/// Preflight tries at most this many children that run no pods. Any more are mostly claims that are all alike.
const MOST_OTHERS: usize = 32;

/// The children that run pods: the workload, and the Jobs of its hooks.
pub(super) fn workloads(plan: &Plan) -> impl Iterator<Item = &Child> {
    let mut workloads = Vec::new();
    // A pod that cannot be rendered without its live values cannot be tried.
    if plan.awaited_by_pods.as_ref().is_none_or(|awaited| !awaited.is_incomplete) {
        workloads.extend(plan.workload());
        workloads.extend(plan.hooks());
    }
    workloads.into_iter()
}

/// The other children that the API server can judge now. Stackgate judges a monitor itself.
pub(super) fn others(plan: &Plan) -> impl Iterator<Item = &Child> {
    plan.children.iter().filter(|child| {
        let runs_pods = matches!(child.role, ChildRole::Workload | ChildRole::Hook(_));
        let hold = plan.resource(&child.id).and_then(|resource| resource.hold.as_ref());
        let is_unknown = matches!(hold, Some(Hold::UnknownKind(_) | Hold::Unrendered(_)))
            || plan.awaited_by_pods.as_ref().is_some_and(|awaited| awaited.holds(child));
        !runs_pods && !is_unknown && child.id.kind != Kind::WorkloadMonitor
    })
}

fn is_changed(child: &Child, previous: Option<&Plan>) -> bool {
    let earlier = previous.and_then(|plan| plan.children.iter().find(|earlier| earlier.id == child.id));
    earlier.is_none_or(|earlier| earlier.object != child.object)
}

/// Whether any child is new or differs from the previous plan, so that preflight has something to try.
pub(super) fn is_needed(plan: &Plan, previous: Option<&Plan>) -> bool {
    workloads(plan).chain(others(plan)).any(|child| is_changed(child, previous))
}

/// Each child that is new or changed, and a pod of each such workload or hook. A workload comes before its pod.
pub(super) fn changes(
    resolved: &ResolvedComponent<'_>,
    plan: &Plan,
    previous: Option<&Plan>,
    is_scaled: bool,
) -> Vec<Manifest> {
    let mut manifests = Vec::new();
    let mut wants_pods = !resolved.disabled() && plan.awaited_by_pods.is_none();
    for child in workloads(plan) {
        if is_changed(child, previous) || (is_scaled && child.role == ChildRole::Workload) {
            let manifest = workload(child, resolved, plan);
            wants_pods &= manifest.body["spec"]["replicas"] != 0;
            let pod = if wants_pods { pod(&manifest, resolved) } else { None };
            manifests.push(manifest);
            manifests.extend(pod);
        }
    }
    let will_be_applied = |child: &&Child| {
        let is_made_once =
            child.role == ChildRole::Key || plan.resource(&child.id).is_some_and(|resource| resource.create_only);
        let is_made = is_made_once && resolved.observed.get(&child.id).is_some();
        // The kind of a resource is known to be served even before Stackgate has begun to watch it.
        let is_served = child.id.kind.is_custom() || resolved.observed.serves(child.id.kind);
        is_served && !is_made && !binds_own_role(child, resolved, plan) && is_changed(child, previous)
    };
    let others = others(plan).filter(will_be_applied).take(MOST_OTHERS);
    manifests.extend(others.map(|child| Manifest::of(child, plan, resolved, None)));
    manifests
}

/// Whether a child binds a role that the Component itself makes. The API server cannot judge such a binding before the
/// role exists, and the same edit may have yet to create it.
fn binds_own_role(child: &Child, resolved: &ResolvedComponent<'_>, plan: &Plan) -> bool {
    let compiled = plan.resource(&child.id).and_then(|planned| resolved.template.as_ref()?.resource(&planned.name));
    compiled.is_some_and(|resource| resource.binds_own_role)
}

/// Whether the API server's refusal of a child may be due only to a placeholder, or to something that the child comes
/// after and that does not exist yet. `field` is empty if the API server has named no field.
pub(super) fn is_premature(template: &CompiledTemplate, plan: &Plan, child: &Id, field: &Path, message: &str) -> bool {
    let names_no_field = field.steps().is_empty();
    let Some(planned) = plan.resource(child) else {
        return plan.awaited_by_pods.is_some()
            && child.kind.is_workload()
            && (names_no_field || message.contains(PLACEHOLDER));
    };
    if names_no_field {
        return planned.hold.is_some() || (!planned.after.is_empty() && planned.not_ready.is_some());
    }
    let inputs = template.resource(&planned.name).map(|resource| resource.object.inputs_at(field)).unwrap_or_default();
    planned.hold.is_some() && inputs.iter().any(|input| input.first().is_some_and(|root| root == "Resources"))
}

fn dry_run_name(name: &str) -> String {
    format!("{}-dry-run", &name[..name.floor_char_boundary(55)])
}

/// Returns the replicas that preflight tries a workload with.
pub(super) fn replicas(resolved: &ResolvedComponent<'_>, plan: &Plan) -> i32 {
    let existing = resolved.workload().filter(|existing| existing.id.kind.has_replicas());
    let present = existing.as_deref().and_then(LiveChild::workload).map(Scale::of);
    // Enabling a disabled Stack does not review its Components again, so the real number of replicas is tried now.
    let desired = DesiredReplicas { disabled: false, ..DesiredReplicas::of(resolved, Some(plan)) };
    Scale::wanted(desired, present).replicas
}

fn workload(child: &Child, resolved: &ResolvedComponent<'_>, plan: &Plan) -> Manifest {
    let mut manifest = Manifest::of(child, plan, resolved, None);
    if child.id.kind.has_replicas() {
        manifest.body["spec"]["replicas"] = replicas(resolved, plan).into();
    }
    // Each run is a new Job. Under the name of the last one, which may exist, the dry run would be an update.
    if child.id.kind == Kind::Job {
        manifest.id.name = dry_run_name(&child.id.name).into();
        manifest.body["metadata"]["name"] = (*manifest.id.name).into();
    }
    manifest
}

/// A pod as the workload's controller would create it. Quotas, limit ranges, pod security and most policies judge
/// only pods.
fn pod(workload: &Manifest, resolved: &ResolvedComponent<'_>) -> Option<Manifest> {
    // Where no controller creates ServiceAccounts, the API server would wait for one and then refuse the pod.
    let has_account = |namespace: &str| resolved.observed.get(&Kind::ServiceAccount.id(namespace, "default")).is_some();
    if !has_account(&resolved.id.namespace) && !has_account("default") {
        return None;
    }
    let mut body = workload.body.pointer(workload.pod_template()?)?.clone();
    let name = &*workload.id.name;
    let id = Kind::Pod.id(&workload.id.namespace, &dry_run_name(name.trim_end_matches("-dry-run")));
    let (api_version, kind) = match workload.id.kind {
        Kind::Deployment => ("apps/v1", "ReplicaSet"),
        Kind::Job | Kind::CronJob => ("batch/v1", "Job"),
        other => ("apps/v1", other.name()),
    };
    body["apiVersion"] = "v1".into();
    body["kind"] = "Pod".into();
    body["metadata"]["name"] = (*id.name).into();
    // Some policies forbid a pod that no controller owns.
    let uid = "00000000-0000-0000-0000-000000000000";
    body["metadata"]["ownerReferences"] =
        json!([{"apiVersion": api_version, "kind": kind, "name": name, "uid": uid, "controller": true}]);
    for claim in workload.body["spec"]["volumeClaimTemplates"].as_array().into_iter().flatten() {
        let volume = claim["metadata"]["name"].as_str()?;
        let mut volumes = body["spec"]["volumes"].as_array().cloned().unwrap_or_default();
        volumes.push(json!({"name": volume, "persistentVolumeClaim": {"claimName": format!("{volume}-{name}-0")}}));
        body["spec"]["volumes"] = volumes.into();
    }
    let object = Object::Custom(Kind::Pod, Box::new(DynamicObject::new(&id.name, &Kind::Pod.resource())));
    let mut manifest = Manifest::new(&Child::new(id, object, &resolved.id), None);
    manifest.body = body;
    Some(manifest)
}

/// What the refusal of a dry run means for the real object.
#[derive(Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The real object would be refused too.
    Counts,
    /// The refusal says nothing about the real object.
    Ignored,
    /// The pod refers to an object that does not exist yet. The dry run should be repeated without these fields.
    TryWithout(&'static [&'static str]),
}

impl Refusal {
    /// Classifies the API server's refusal of `body`. `is_reduced` means that this pod was a retry with fields removed.
    pub fn of(kind: Kind, body: &Value, is_reduced: bool, message: &str) -> Self {
        // The quota may be held by the pod or Job that this one replaces, which will release it.
        let is_replacement = matches!(kind, Kind::Pod | Kind::Job);
        if message.contains("status unknown for quota")
            || (is_replacement && message.contains("exceeded quota") && !exceeds_alone(message))
        {
            return Self::Ignored;
        }
        if kind != Kind::Pod {
            return Self::Counts;
        }
        let absent: [(&str, &'static [&'static str]); 3] = [
            ("error looking up service account", &["serviceAccountName", "serviceAccount"]),
            ("no PriorityClass with name", &["priorityClassName"]),
            ("pod rejected: RuntimeClass", &["runtimeClassName"]),
        ];
        if let Some((_, fields)) = absent.into_iter().find(|(words, _)| message.contains(words)) {
            return if body["spec"][fields[0]].is_null() { Self::Ignored } else { Self::TryWithout(fields) };
        }
        // A policy may refuse the pod just because it lacks a field that was removed for the retry.
        let squeezed = message.to_lowercase().replace([' ', '-'], "");
        let is_about_it = ["serviceaccount", "priority", "runtimeclass", "securitycontextconstraint"]
            .iter()
            .any(|word| squeezed.contains(word));
        if is_reduced && is_about_it { Self::Ignored } else { Self::Counts }
    }
}

/// Reads `exceeded quota: q, requested: cpu=2,pods=1, used: cpu=1,pods=1, limited: cpu=1,pods=1`, and tells whether
/// the request is more than the whole quota.
fn exceeds_alone(message: &str) -> bool {
    let amounts = |label: &str| {
        let list = message.split_once(label).map_or("", |(_, rest)| rest.split(", ").next().unwrap_or_default());
        list.split(',').filter_map(|entry| Amount::parse(entry.split_once('=')?.1).ok()).collect::<Vec<_>>()
    };
    amounts("requested: ").into_iter().zip(amounts("limited: ")).any(|(requested, limit)| requested > limit)
}

pub(super) fn deployment(resolved: &ResolvedComponent<'_>, plan: &Plan) -> Option<Box<Deployment>> {
    let child = plan.workload().filter(|child| child.id.kind == Kind::Deployment)?;
    serde::Deserialize::deserialize(&workload(child, resolved, plan).body).ok()
}

/// The Deployment that preflight tries, if the plan has one.
#[expect(clippy::needless_pass_by_value, reason = "the signature is public")]
pub fn preflight_deployment(resolved: &ResolvedComponent<'_>, plan: Plan) -> Option<Box<Deployment>> {
    deployment(resolved, &plan)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_is_not_refused_for_what_comes_later_or_is_given_back() {
        let pod = json!({"spec": {"priorityClassName": "high"}});
        let quota = |limit| {
            format!("exceeded quota: q, requested: cpu=2,pods=1, used: cpu=2,pods=1, limited: cpu={limit},pods=1")
        };
        let table = [
            (quota("2"), false, Refusal::Ignored),
            (quota("1500m"), false, Refusal::Counts),
            (
                "no PriorityClass with name high was found".to_owned(),
                false,
                Refusal::TryWithout(&["priorityClassName"]),
            ),
            ("error looking up service account shop/default".to_owned(), true, Refusal::Ignored),
            ("the default Service Account is forbidden".to_owned(), true, Refusal::Ignored),
            ("the default Service Account is forbidden".to_owned(), false, Refusal::Counts),
            ("violates PodSecurity".to_owned(), true, Refusal::Counts),
        ];
        for (message, is_reduced, expected) in table {
            assert_eq!(Refusal::of(Kind::Pod, &pod, is_reduced, &message), expected, "{message}");
        }
        assert_eq!(Refusal::of(Kind::Service, &pod, false, &quota("2")), Refusal::Counts);
    }
}
