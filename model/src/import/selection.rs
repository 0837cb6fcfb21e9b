//! Which documents can be imported at all. Each of the others gets a note that says why not.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{
    Fault, Options, defaults,
    json::{self, text},
    notes::Notes,
    secrets::Secrets,
    source::{Source, WORKLOADS},
    validation::{self, Validator},
};
use crate::{Cause, Problem, api::GROUP, labels, schemas::is_built_in, syntax, wording::nearest};

const MADE_BY_CLUSTER: &str = "made by the cluster";
const NO_COMPONENTS: &str = "belongs to the cluster or the namespace, not to one Component; keep applying it";

const EXTENDING_THE_API: [&str; 3] = ["admissionregistration.k8s.io", "apiextensions.k8s.io", "apiregistration.k8s.io"];

/// The kinds of resources for which a default install of Stackgate has the rights.
const GRANTED: [&str; 15] = [
    "Certificate",
    "ConfigMap",
    "CronJob",
    "DaemonSet",
    "Deployment",
    "HTTPRoute",
    "HorizontalPodAutoscaler",
    "Ingress",
    "NetworkPolicy",
    "PersistentVolumeClaim",
    "PodDisruptionBudget",
    "PodMonitor",
    "Service",
    "ServiceAccount",
    "ServiceMonitor",
];

/// Whether Stackgate can make this object without a further ClusterRole.
pub(super) fn is_granted(source: &Source) -> bool {
    source.is_workload() || GRANTED.contains(&source.kind.as_str())
}

#[derive(Default)]
pub(super) struct Selection {
    /// The objects that a Component could have, each valid and without what the cluster has added.
    pub sources: Vec<Source>,
    /// The workloads and Pods that are left out and go on running. What they use is not a Component's alone.
    pub bystanders: Vec<Source>,
}

pub(super) fn select(
    documents: &[Value],
    options: &Options,
    secrets: &Secrets,
    notes: &mut Notes,
) -> Result<Selection, Vec<Fault>> {
    let mut validator = Validator::new(&options.schemas);
    let mut selection = Selection::default();
    let mut faults = Vec::new();
    for (document, mut source) in latest(documents, options, notes) {
        if let Some(reason) = reason_to_leave_out(&source, options) {
            notes.left_out(&source, reason);
            if is_bystander(&source) {
                selection.bystanders.push(source);
            }
            continue;
        }
        match prepare(&mut source, &mut validator, options, notes) {
            Ok(None) if !source.is_workload() && secrets.are_in(&source) => notes.left_out(
                &source,
                "seems to hold a password or key, and every user may read Templates; keep applying it",
            ),
            Ok(None) => selection.sources.push(source),
            Ok(Some(reason)) => notes.left_out(&source, reason),
            Err(problems) if essential_kind(&source).is_some() => {
                faults.extend(problems.into_iter().map(|problem| Fault { document, problem }));
            }
            Err(problems) => {
                for problem in problems {
                    notes.left_out(&source, format!("is not valid: {problem}"));
                }
            }
        }
    }
    if faults.is_empty() { Ok(selection) } else { Err(faults) }
}

/// Returns the workload or Service kind that an object has, or that its kind is a typo for. An import would be useless
/// without such an object.
fn essential_kind(source: &Source) -> Option<&'static str> {
    if !is_built_in(&source.group) {
        return None;
    }
    nearest(&source.kind, WORKLOADS.into_iter().chain(["Service"]))
}

/// Returns true if an object that is left out runs pods of its own. A Pod or Job that has an owner only repeats its
/// workload.
fn is_bystander(source: &Source) -> bool {
    if source.is_any(&["Pod", "Job"]) {
        return source.owner_kind().is_none() && source.hook_events().is_empty();
    }
    source.is_workload()
}

/// The last document of each name with its position, as `kubectl apply` would leave it.
fn latest(documents: &[Value], options: &Options, notes: &mut Notes) -> Vec<(usize, Source)> {
    let mut by_identity = BTreeMap::new();
    for (position, document) in documents.iter().enumerate() {
        let source = Source::new(document.clone(), options);
        let identity = (source.group.clone(), source.kind.clone(), source.namespace.clone(), source.name.clone());
        if let Some((_, earlier)) = by_identity.insert(identity, (position, source))
            && !earlier.name.is_empty()
        {
            notes.attention(&earlier, "is in the input more than once, and the last one counts");
        }
    }
    let mut sources: Vec<(usize, Source)> = by_identity.into_values().collect();
    sources.sort_by_key(|(position, _)| *position);
    sources
}

fn reason_to_leave_out(source: &Source, options: &Options) -> Option<String> {
    let events = source.hook_events();
    let reason = if source.group == GROUP || source.labels()[labels::MANAGED_BY] == labels::STACKGATE {
        "is Stackgate's already"
    } else if source.group == "kustomize.config.k8s.io" {
        "is for kustomize, and has not been applied; import the output of `kubectl kustomize`"
    } else if let Some(owner) = source.owner_kind() {
        return Some(format!("made by its owner, a {owner}"));
    } else if is_made_by_the_cluster(source) {
        MADE_BY_CLUSTER
    } else if !source.object["metadata"]["deletionTimestamp"].is_null() {
        "is being deleted"
    } else if events.iter().any(|event| event.starts_with("test")) {
        "is a Helm test, which only `helm test` runs"
    } else if source.is("Secret") {
        "a Secret is referred to and never copied; keep the one that is in the cluster, or apply it apart"
    } else if !events.is_empty() && (options.adopt || !source.is("Job")) {
        return Some(format!("is a hook for {}; apply it yourself if it is still needed", events.join(", ")));
    } else if source.is("Job") && options.adopt {
        "a Job that has been started would run again as a Component; import its manifest if you want that"
    } else if source.is("Pod") {
        "a bare Pod cannot be a Component; make it a Deployment or a Job first"
    } else if source.is_any(&["ReplicaSet", "ReplicationController"]) && options.adopt {
        "Stackgate cannot adopt this kind; make it a Deployment first"
    } else if options.adopt && !is_granted(source) {
        "a default install of Stackgate has no right to its kind; it stays as it is"
    } else {
        return None;
    };
    Some(reason.to_owned())
}

fn is_made_by_the_cluster(source: &Source) -> bool {
    let name = source.name.as_str();
    source.is_any(&["Event", "ControllerRevision"])
        || (source.is_any(&["Endpoints", "Lease"]) && source.was_stored())
        || (source.is("ConfigMap") && name == "kube-root-ca.crt")
        || (source.is("ServiceAccount") && name == "default" && source.was_stored())
        || (source.is("Service") && name == "kubernetes" && source.namespace == "default")
}

/// Cleans an object. Returns the reason if it is left out, and fails with the problems if it is invalid.
fn prepare(
    source: &mut Source,
    validator: &mut Validator<'_>,
    options: &Options,
    notes: &mut Notes,
) -> Result<Option<&'static str>, Vec<Problem>> {
    if source.name.is_empty() {
        return Err(vec![Problem::new(Cause::Invalid, "metadata.name", "is required; give the object a name")]);
    }
    if let Err(message) = syntax::dns_label(&source.namespace) {
        return Err(vec![Problem::new(Cause::Invalid, "metadata.namespace", message)]);
    }
    if source.is_any(&["ReplicaSet", "ReplicationController"]) {
        make_it_a_deployment(source, notes);
    }
    validation::upgrade(source, notes);
    let known = validator.look_up(source);
    let is_namespaced = known.as_ref().map_or(!source.kind.starts_with("Cluster"), |known| known.is_namespaced);
    if (source.is_workload() || source.is("Service")) && known.is_none() {
        let message =
            format!("{} has no kind {}; use apps/v1, batch/v1 or v1", source.object["apiVersion"], source.kind);
        return Err(vec![Problem::new(Cause::Invalid, "apiVersion", message)]);
    }
    if known.is_none()
        && let Some(meant) = essential_kind(source)
    {
        let message = format!("{} has no kind {:?}; did you mean {meant:?}?", source.object["apiVersion"], source.kind);
        return Err(vec![Problem::new(Cause::Invalid, "kind", message)]);
    }
    if source.is("Ingress") && known.is_none() {
        return Ok(Some("Kubernetes has removed its apiVersion; convert it to networking.k8s.io/v1"));
    }
    let is_of_the_platform = (known.is_none()
        && (is_built_in(&source.group) || EXTENDING_THE_API.contains(&source.group.as_str())))
        || source.is_any(&["LimitRange", "ResourceQuota"])
        || (source.is("ServiceAccount") && source.name == "default");
    if is_of_the_platform || !(is_namespaced || source.is_rbac()) {
        return Ok(Some(NO_COMPONENTS));
    }

    if source.is_workload() && source.was_stored() && !options.adopt {
        notes.attention(source, "was read from a cluster; to take it over there, import it with --adopt");
    }
    if defaults::strip_allocations(source) {
        notes.differs(source, "spec.clusterIP is dropped, so the cluster chooses the address");
    }
    defaults::strip_metadata(source);
    let mut problems = known.map(|known| known.check(source, notes)).unwrap_or_default();
    if problems.is_empty() && source.is_workload() && json::items(&source.pod()["containers"]).is_empty() {
        let path = source.pod_template_pointer()[1..].replace('/', ".") + ".spec.containers";
        problems.push(Problem::new(Cause::Invalid, path.as_str(), "a pod needs at least one container; add one"));
    }
    if !problems.is_empty() {
        return Err(problems);
    }
    defaults::strip_defaults(source);
    Ok(None)
}

fn make_it_a_deployment(source: &mut Source, notes: &mut Notes) {
    notes.differs(source, "becomes a Deployment");
    if source.is("ReplicationController") && source.spec().is_object() {
        source.object["spec"]["selector"] = json!({"matchLabels": source.pod_labels()});
    }
    "apps".clone_into(&mut source.group);
    source.object["apiVersion"] = "apps/v1".into();
    source.object["kind"] = "Deployment".into();
    source.kind = text(&source.object["kind"]).to_owned();
}
