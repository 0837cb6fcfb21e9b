//! A cluster with many Components, and the moment at which they have converged.

use std::{
    collections::BTreeMap,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use stackgate_harness::{Cluster, Environment, contains, eventually};
use stackgate_model::{Id, Kind};

use crate::{
    load::{API, component, planner, post, send_all},
    setup,
    timeline::{Timeline, resource_version},
};

pub const MANY: usize = 1000;
pub const MOST: usize = 10_000;
const PER_NAMESPACE: usize = 100;

/// Returns the namespace and name of each Component.
pub fn names(count: usize) -> impl DoubleEndedIterator<Item = (String, String)> {
    (0..count).map(|number| (format!("team-{:03}", number / PER_NAMESPACE), format!("app-{number:05}")))
}

pub fn create_namespace(cluster: &Cluster, name: &str) {
    cluster.create(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}));
    // Preflight's pod is not admitted without it, and no controller runs that would make it.
    cluster
        .within(name)
        .create(&json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}}));
}

pub fn create_namespaces(cluster: &Cluster, components: usize) {
    for (namespace, _) in names(components).step_by(PER_NAMESPACE) {
        create_namespace(cluster, &namespace);
    }
}

/// Returns a cluster with so many Components, which all wait for their Template, and Stackgate's peak memory when idle.
pub fn waiting(count: usize) -> (Environment, u64) {
    let cluster = setup().start();
    let idle = cluster.stackgate.peak_memory();
    create_namespaces(&cluster, count);
    let create = |(namespace, name): (String, String)| {
        vec![post(&format!("{API}/namespaces/{namespace}/components"), &component(&namespace, &name))]
    };
    send_all(&cluster.client(), names(count).map(create));
    wait_for_all(&cluster, |status| status["observedGeneration"] == 1);
    (cluster, idle)
}

/// Waits until the status of every Component is as wanted.
pub fn wait_for_all(cluster: &Cluster, wanted: impl Fn(&Value) -> bool) {
    Timeline::default().wait_for("the Components' statuses", cluster, || {
        let behind = cluster.list_everywhere("component", "").iter().filter(|one| !wanted(&one["status"])).count();
        ensure!(behind == 0, "{behind} are behind");
        Ok(())
    });
}

/// Waits until Stackgate has reconciled so many Components since it started, and has no more to do.
pub fn wait_idle(cluster: &Environment, count: usize) {
    let reconciled = || cluster.stackgate.metric("stackgate_reconciles_total", &[("kind", "Component")]);
    let within_a_second = || {
        let before = reconciled().unwrap_or_default();
        sleep(Duration::from_secs(1));
        (before, reconciled().unwrap_or_default())
    };
    eventually("the controller to rest", within_a_second, |(before, after)| {
        *after >= count as f64 && after - before < 1.0
    });
}

/// Runs `edit`, and returns the seconds from its start until every Component had the children that the Template plans
/// for it, and its status.
///
/// Watching or listing so many objects would slow the cluster down. So only etcd's revision is polled, and the objects
/// are compared with their plans afterwards. The newest `resourceVersion` among them tells when the last was written.
pub fn seconds_to_converge(cluster: &Cluster, template: &Value, edit: impl FnOnce()) -> f64 {
    let started = Instant::now();
    edit();
    let mut timeline = Timeline::default();
    let last = timeline.wait_for("every child to be as planned", cluster, || last_write(cluster, template));
    (timeline.first_seen(last) - started).as_secs_f64()
}

fn list(cluster: &Cluster, kind: Kind) -> BTreeMap<Id, Value> {
    let with_id = |mut object: Value| {
        // The items of a list do not say what they are.
        object["apiVersion"] = kind.resource().api_version.clone().into();
        object["kind"] = kind.name().into();
        object["metadata"]["managedFields"].take();
        let text = |field: &str| object["metadata"][field].as_str().unwrap();
        (kind.id(text("namespace"), text("name")), object)
    };
    cluster.list_everywhere(&kind.resource().plural, "").into_iter().map(with_id).collect()
}

/// Returns the newest `resourceVersion` of all Components and their children, or an error if one is not as planned.
fn last_write(cluster: &Cluster, template: &Value) -> Result<u64> {
    let generation = cluster.get("template/web")["metadata"]["generation"].take();
    let plan = planner(template);
    let mut live = BTreeMap::new();
    let mut last = 0;
    for (id, component) in list(cluster, Kind::Component) {
        ensure!(component["status"]["templateGeneration"] == generation, "{id} has an old status");
        last = last.max(resource_version(&component));
        for child in plan(&component).children {
            let of_kind = live.entry(child.id.kind).or_insert_with(|| list(cluster, child.id.kind));
            let found = of_kind.get(&child.id).with_context(|| format!("{} is missing", child.id))?;
            let planned = serde_json::to_value(&child.object)?;
            ensure!(contains(found, &planned), "{} should be {planned}, and is {found}", child.id);
            last = last.max(resource_version(found));
        }
    }
    Ok(last)
}

/// Returns how many requests have tried to change something, by the API server's own count.
///
/// Dry runs and Leases are left out. So are the statuses of Deployments, which only the benchmark itself writes.
pub fn writes(cluster: &Cluster) -> f64 {
    let metrics = cluster.kubectl(&["get", "--raw", "/metrics"]);
    let counts = |line: &&str| {
        let has = |label: &str, value: &str| line.contains(&format!("{label}=\"{value}\""));
        let is_write = ["POST", "PUT", "PATCH", "APPLY", "DELETE"].iter().any(|verb| has("verb", verb));
        let is_played = has("resource", "deployments") && has("subresource", "status");
        let is_left_out = is_played || has("resource", "leases") || has("dry_run", "All");
        line.starts_with("apiserver_request_total{") && is_write && !is_left_out
    };
    metrics.lines().filter(counts).map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

/// Returns the processor time that a process has used. Linux counts it in hundredths of a second.
pub fn cpu_seconds(process: u32) -> f64 {
    let stat = std::fs::read_to_string(format!("/proc/{process}/stat")).unwrap();
    let fields = stat.rsplit_once(") ").unwrap().1.split(' ');
    fields.skip(11).take(2).map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / 100.0
}
