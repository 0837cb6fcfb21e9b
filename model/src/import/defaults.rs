//! Removes from an object what the API server, a controller or a deployment tool has added.

use serde_json::{Map, Value};

use super::{
    json::{self, all, entries, is_blank, items, text},
    source::{Image, Source},
};
use crate::schemas::is_built_in;

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// The key prefixes of labels and annotations that only record which tool made an object, or its progress.
const BOOKKEEPING: &[&str] = &[
    "argocd.argoproj.io/instance",
    "argocd.argoproj.io/tracking-id",
    "autoscaling.alpha.kubernetes.io/conditions",
    "autoscaling.alpha.kubernetes.io/current-metrics",
    "batch.kubernetes.io/",
    "cloud.google.com/neg-status",
    "deployment.kubernetes.io/",
    "deprecated.daemonset.template.generation",
    "helm.toolkit.fluxcd.io/name",
    LAST_APPLIED,
    "kubectl.kubernetes.io/restartedAt",
    "kubernetes.io/change-cause",
    "kustomize.toolkit.fluxcd.io/name",
    "meta.helm.sh/",
    "pv.kubernetes.io/",
    "volume.beta.kubernetes.io/storage-provisioner",
    "volume.kubernetes.io/",
];

/// Fields by their dotted paths, each with its default as JSON.
type Defaults = &'static [(&'static str, &'static str)];

const POD: Defaults = &[
    ("affinity.nodeAffinity", "{}"),
    ("affinity.podAffinity", "{}"),
    ("affinity.podAntiAffinity", "{}"),
    ("affinity", "{}"),
    ("dnsPolicy", r#""ClusterFirst""#),
    ("enableServiceLinks", "true"),
    ("hostIPC", "false"),
    ("hostNetwork", "false"),
    ("hostPID", "false"),
    ("nodeSelector", "{}"),
    ("priorityClassName", r#""""#),
    ("restartPolicy", r#""Always""#),
    ("schedulerName", r#""default-scheduler""#),
    ("securityContext", "{}"),
    ("serviceAccountName", r#""""#),
    ("terminationGracePeriodSeconds", "30"),
    ("volumes.configMap.defaultMode", "420"),
    ("volumes.downwardAPI.defaultMode", "420"),
    ("volumes.downwardAPI.items.fieldRef.apiVersion", r#""v1""#),
    ("volumes.downwardAPI.items.resourceFieldRef.divisor", r#""0""#),
    ("volumes.ephemeral.volumeClaimTemplate.spec.volumeMode", r#""Filesystem""#),
    ("volumes.hostPath.type", r#""""#),
    ("volumes.persistentVolumeClaim.readOnly", "false"),
    ("volumes.projected.defaultMode", "420"),
    ("volumes.projected.sources.downwardAPI.items.fieldRef.apiVersion", r#""v1""#),
    ("volumes.secret.defaultMode", "420"),
];

const CONTAINER: Defaults = &[
    ("env.value", r#""""#),
    ("env.valueFrom.fieldRef.apiVersion", r#""v1""#),
    ("env.valueFrom.resourceFieldRef.divisor", r#""0""#),
    ("lifecycle.postStart.httpGet.scheme", r#""HTTP""#),
    ("lifecycle.preStop.httpGet.scheme", r#""HTTP""#),
    ("lifecycle", "{}"),
    ("ports.protocol", r#""TCP""#),
    ("resources.limits", "{}"),
    ("resources.requests", "{}"),
    ("resources", "{}"),
    ("securityContext", "{}"),
    ("terminationMessagePath", r#""/dev/termination-log""#),
    ("terminationMessagePolicy", r#""File""#),
    ("volumeMounts.readOnly", "false"),
    ("volumeMounts.subPath", r#""""#),
];

const PROBE: Defaults = &[
    ("failureThreshold", "3"),
    ("grpc.service", r#""""#),
    ("httpGet.scheme", r#""HTTP""#),
    ("initialDelaySeconds", "0"),
    ("periodSeconds", "10"),
    ("successThreshold", "1"),
    ("timeoutSeconds", "1"),
];

const DEPLOYMENT: Defaults = &[
    ("minReadySeconds", "0"),
    ("paused", "false"),
    ("progressDeadlineSeconds", "600"),
    ("revisionHistoryLimit", "10"),
    ("strategy.rollingUpdate", r#"{"maxSurge": "25%", "maxUnavailable": "25%"}"#),
    ("strategy.rollingUpdate", "{}"),
    ("strategy", r#"{"type": "RollingUpdate"}"#),
    ("strategy", "{}"),
];

const STATEFUL_SET: Defaults = &[
    ("minReadySeconds", "0"),
    ("persistentVolumeClaimRetentionPolicy", r#"{"whenDeleted": "Retain", "whenScaled": "Retain"}"#),
    ("podManagementPolicy", r#""OrderedReady""#),
    ("podManagementPolicy", r#""""#),
    ("revisionHistoryLimit", "10"),
    ("serviceName", r#""""#),
    ("updateStrategy.rollingUpdate.maxUnavailable", "1"),
    ("updateStrategy.rollingUpdate.partition", "0"),
    ("updateStrategy.rollingUpdate", "{}"),
    ("updateStrategy", r#"{"type": "RollingUpdate"}"#),
    ("updateStrategy", "{}"),
    ("volumeClaimTemplates.apiVersion", r#""v1""#),
    ("volumeClaimTemplates.kind", r#""PersistentVolumeClaim""#),
    ("volumeClaimTemplates.spec.volumeMode", r#""Filesystem""#),
];

const DAEMON_SET: Defaults = &[
    ("minReadySeconds", "0"),
    ("revisionHistoryLimit", "10"),
    ("updateStrategy.rollingUpdate.maxSurge", "0"),
    ("updateStrategy.rollingUpdate.maxUnavailable", "1"),
    ("updateStrategy.rollingUpdate", "{}"),
    ("updateStrategy", r#"{"type": "RollingUpdate"}"#),
    ("updateStrategy", "{}"),
];

const JOB: Defaults = &[
    ("backoffLimit", "6"),
    ("completionMode", r#""NonIndexed""#),
    ("manualSelector", "false"),
    ("parallelism", "1"),
    ("podReplacementPolicy", r#""TerminatingOrFailed""#),
    ("suspend", "false"),
];

const CRON_JOB: Defaults = &[
    ("concurrencyPolicy", r#""Allow""#),
    ("failedJobsHistoryLimit", "1"),
    ("successfulJobsHistoryLimit", "3"),
    ("suspend", "false"),
];

const SERVICE: Defaults = &[
    ("allocateLoadBalancerNodePorts", "true"),
    ("clusterIP", r#""""#),
    ("externalTrafficPolicy", r#""Cluster""#),
    ("internalTrafficPolicy", r#""Cluster""#),
    ("ipFamilyPolicy", r#""SingleStack""#),
    ("loadBalancerIP", r#""""#),
    ("ports.name", r#""""#),
    ("ports.nodePort", "0"),
    ("ports.protocol", r#""TCP""#),
    ("publishNotReadyAddresses", "false"),
    ("sessionAffinity", r#""None""#),
    ("type", r#""ClusterIP""#),
];

const CLAIM: Defaults = &[("volumeMode", r#""Filesystem""#)];

/// Reduces the metadata to the name, and to the labels and annotations that an author has chosen.
pub(super) fn strip_metadata(source: &mut Source) {
    json::remove(&mut source.object, "status");
    if is_built_in(&source.group) {
        json::walk_mut(&mut source.object, &mut |value| match value {
            Value::Object(map) => map.retain(|_, inner| !inner.is_null()),
            Value::Array(list) => list.retain(|item| !item.is_null()),
            _ => {}
        });
    }
    let nested = [
        "spec.template",
        "spec.jobTemplate",
        "spec.jobTemplate.spec.template",
        "spec.volumeClaimTemplates",
        "spec.template.spec.volumes.ephemeral.volumeClaimTemplate",
    ];
    if source.is_workload() {
        for path in nested {
            json::each_map(&mut source.object, path, &mut strip_own_metadata);
        }
        json::remove(&mut source.object, "spec.volumeClaimTemplates.status");
        json::remove(&mut source.object, "spec.template.metadata.name");
        json::remove(&mut source.object, "spec.jobTemplate.spec.template.metadata.name");
    }
    if source.is("Job") {
        // The Job controller labels the pods, and selects them by that.
        json::remove(&mut source.object, "spec.selector");
        for labels in ["metadata.labels", "spec.template.metadata.labels"] {
            json::remove(&mut source.object, &format!("{labels}.controller-uid"));
            json::remove(&mut source.object, &format!("{labels}.job-name"));
        }
    }
    json::each_map(&mut source.object, "", &mut strip_own_metadata);
    source.object["metadata"]["name"] = source.name.as_str().into();
}

fn strip_own_metadata(object: &mut Map<String, Value>) {
    let Some(Value::Object(metadata)) = object.get_mut("metadata") else { return };
    for map in metadata.values_mut().filter_map(Value::as_object_mut) {
        map.retain(|key, _| !BOOKKEEPING.iter().any(|prefix| key.starts_with(prefix)));
    }
    metadata.retain(|key, value| ["name", "labels", "annotations"].contains(&key.as_str()) && !is_blank(value));
}

/// Removes each field that has its default, so that objects which mean the same look the same.
pub(super) fn strip_defaults(source: &mut Source) {
    if source.is_workload()
        && let Some(pod) = source.pod_mut()
    {
        strip_pod(pod);
    }
    if !is_built_in(&source.group) {
        return;
    }
    let Some(spec) = source.object.get_mut("spec") else { return };
    match source.kind.as_str() {
        "Deployment" => strip(spec, DEPLOYMENT),
        "StatefulSet" => strip(spec, STATEFUL_SET),
        "DaemonSet" => strip(spec, DAEMON_SET),
        "Job" => strip_job(spec),
        "CronJob" => {
            strip(spec, CRON_JOB);
            if let Some(job) = spec.pointer_mut("/jobTemplate/spec") {
                strip_job(job);
            }
        }
        "Service" => strip_service(spec),
        "PersistentVolumeClaim" => strip(spec, CLAIM),
        _ => {}
    }
}

fn strip(value: &mut Value, defaults: Defaults) {
    for (path, default) in defaults {
        json::remove_if(value, path, |found| serde_json::from_str::<Value>(default).is_ok_and(|known| known == *found));
    }
}

fn strip_job(spec: &mut Value) {
    strip(spec, JOB);
    // With a `parallelism`, a Job without `completions` is a work queue, which is another thing.
    if spec["parallelism"].is_null() {
        strip(spec, &[("completions", "1")]);
    }
}

fn strip_service(spec: &mut Value) {
    strip(spec, SERVICE);
    json::each_map(spec, "", &mut |fields| fields.retain(|_, value| !is_blank(value)));
    json::each_map(spec, "ports", &mut |port| {
        if port.get("targetPort") == port.get("port") {
            port.remove("targetPort");
        }
    });
}

fn strip_pod(pod: &mut Value) {
    json::walk_mut(pod, &mut |value| {
        if let Value::Object(map) = value {
            map.retain(|_, inner| !inner.as_array().is_some_and(Vec::is_empty));
        }
    });
    json::each_map(pod, "", &mut |fields| {
        if let Some(former_spelling) = fields.remove("serviceAccount") {
            fields.entry("serviceAccountName").or_insert(former_spelling);
        }
    });
    strip(pod, POD);
    for list in ["containers", "initContainers"] {
        for container in pod.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
            strip_container(container);
        }
    }
}

fn strip_container(container: &mut Value) {
    strip(container, CONTAINER);
    for name in ["livenessProbe", "readinessProbe", "startupProbe"] {
        if let Some(probe) = container.get_mut(name) {
            strip(probe, PROBE);
        }
    }
    let version = Image::parse(text(&container["image"])).version;
    let is_latest = version.is_empty() || version == "latest" || version.starts_with("latest@");
    let default_policy = if is_latest { "Always" } else { "IfNotPresent" };
    json::remove_if(container, "imagePullPolicy", |policy| policy == default_policy || policy == "");
}

/// Removes the addresses, ports and volumes that the cluster has given out. Returns true if one of them was an
/// address that the author may have chosen. It needs the whole metadata, which tells who has set what.
pub(super) fn strip_allocations(source: &mut Source) -> bool {
    if source.is("PersistentVolumeClaim") && !source.annotations()["pv.kubernetes.io/bound-by-controller"].is_null() {
        json::remove(&mut source.object, "spec.volumeName");
    }
    if source.is("ServiceAccount") && source.was_stored() {
        json::remove(&mut source.object, "secrets");
    }
    if !source.is("Service") {
        return false;
    }
    let authored = authored_fields(source);
    let was_written = |field: &str| authored.as_ref().map(|fields| fields.iter().any(|known| known == field));
    let address = text(&source.spec()["clusterIP"]);
    let drops_address = !["", "None"].contains(&address) && was_written("clusterIP") != Some(true);
    let may_be_chosen = drops_address && !source.was_stored();
    if drops_address {
        json::remove(&mut source.object, "spec.clusterIP");
    }
    json::remove(&mut source.object, "spec.clusterIPs");
    if source.was_stored() {
        json::remove_if(&mut source.object, "spec.ipFamilies", |families| items(families).len() == 1);
    }
    // If it is unknown who chose a node port, it is kept, since a client outside the cluster may rely on it.
    for field in ["ports.nodePort", "healthCheckNodePort"] {
        if was_written(field.trim_start_matches("ports.")) == Some(false) {
            json::remove(&mut source.object, &format!("spec.{field}"));
        }
    }
    may_be_chosen
}

/// The names of all fields that a client has sent, if the metadata records that.
fn authored_fields(source: &Source) -> Option<Vec<String>> {
    let last_applied: Value = serde_json::from_str(text(&source.annotations()[LAST_APPLIED])).unwrap_or_default();
    let mut records = all(&source.object, "metadata.managedFields.fieldsV1.f:spec");
    // Without field managers, a later `kubectl edit` has left no trace, but most such edits choose no port.
    if records.is_empty() && entries(&last_applied["spec"]).next().is_some() {
        records.push(&last_applied["spec"]);
    }
    if records.is_empty() {
        return None;
    }
    let mut fields = Vec::new();
    for record in records {
        json::walk(record, &mut |key, value| {
            if !value.is_null() {
                fields.push(key.trim_start_matches("f:").to_owned());
            }
        });
    }
    Some(fields)
}
