//! A WorkloadMonitor's status.

use crate::{
    Observed,
    api::{Health, Reason, Stored, WorkloadMonitor, WorkloadMonitorStatus},
    monitors,
    wording::{count, some_of},
};

pub fn status(monitor: &WorkloadMonitor, observed: &dyn Observed) -> (WorkloadMonitorStatus, Health) {
    let mut status = WorkloadMonitorStatus { observed_generation: monitor.generation(), ..Default::default() };
    let problems = monitors::check(monitor);
    if problems.refuses() {
        return (status, Reason::Invalid.stalled(some_of(problems.refusals(), "; ")));
    }
    let mut pods = observed.select(monitor.namespace(), &monitor.spec.selector);
    pods.retain(|pod| !pod.finished && !pod.terminating);
    let ready = pods.iter().filter(|pod| pod.ready).count();
    let needed = monitor.spec.needed();
    status.observed_replicas = pods.len().try_into().unwrap_or(i32::MAX);
    status.available_replicas = ready.try_into().unwrap_or(i32::MAX);
    status.operational = status.available_replicas >= needed;
    let message = format!("{ready} of {} ready, {needed} needed", count(pods.len(), "pod"));
    let health =
        if status.operational { Reason::Operational.ready(message) } else { Reason::Unavailable.reconciling(message) };
    (status, health)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{Kind, Snapshot};

    fn summary(spec: &Value) -> (i32, i32, bool, String) {
        let mut world = Snapshot::default();
        let ready = json!({"conditions": [{"type": "Ready", "status": "True"}]});
        for (namespace, name, app, deleted, status) in [
            ("shop", "ready", "db", None, &ready),
            ("shop", "starting", "db", None, &json!({})),
            ("shop", "leaving", "db", Some("2026-01-01T00:00:00Z"), &ready),
            ("shop", "failed", "db", None, &json!({"phase": "Failed"})),
            ("shop", "other", "web", None, &ready),
            ("shop2", "elsewhere", "db", None, &ready),
        ] {
            let pod = json!({"metadata": {"labels": {"app": app}, "deletionTimestamp": deleted}, "status": status});
            world.read(Kind::Pod.id(namespace, name), &pod.to_string()).unwrap();
        }
        let monitor = json!({"metadata": {"namespace": "shop"}, "spec": spec}).to_string();
        let (status, health) = status(&WorkloadMonitor::decode(&monitor).unwrap(), &world);
        (status.observed_replicas, status.available_replicas, status.operational, health.reason)
    }

    #[test]
    fn live_pods_of_its_namespace_are_counted_against_the_minimum() {
        for (spec, observed, available, operational, reason) in [
            (json!({"selector": {"app": "db"}}), 2, 1, true, "Operational"),
            (json!({"selector": {"app": "db"}, "minReplicas": 2}), 2, 1, false, "Unavailable"),
            (json!({"selector": {"app": "none"}}), 0, 0, false, "Unavailable"),
            (json!({"selector": {"app": "none"}, "replicas": 0}), 0, 0, true, "Operational"),
            (json!({"selector": {"app": "none"}, "minReplicas": 0}), 0, 0, true, "Operational"),
            (json!({"selector": {}}), 0, 0, false, "Invalid"),
            (json!({"selector": {"app": 1}}), 0, 0, false, "Invalid"),
        ] {
            assert_eq!(summary(&spec), (observed, available, operational, reason.to_owned()), "{spec}");
        }
    }
}
