//! A staged rollout over many Components: its writes, its CPU time, and the memory of old revisions.
//!
//! No pods run here. The benchmark plays Kubernetes' controllers, and reports each Deployment as rolled out at once.

use std::{fs, pin::pin, time::Duration};

use futures::{StreamExt, future::abortable};
use k8s_openapi::api::apps::v1::Deployment;
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams},
    runtime::{WatchStreamExt, watcher},
};
use serde_json::{Value, json};
use stackgate_harness::{Environment, block_on, condition};

use crate::{
    figures::{Samples, Target, mebibytes, relative},
    load::template,
    scale::{MANY, MOST, wait_for_all, waiting},
};

const TEMPLATE: &str = "template/web";

/// Without a port, a Component is Ready without an endpoint.
fn staged_template() -> Value {
    let mut web = template("1.27");
    let runtime = &mut web["spec"]["runtime"];
    let mut container = runtime["pod"]["containers"][0].take();
    container.as_object_mut().unwrap().retain(|field, _| ["name", "image", "env", "resources"].contains(&&**field));
    *runtime = json!({"pod": {"containers": [container]}});
    let canary = json!({"name": "canary", "namespaceSelector": {"kubernetes.io/metadata.name": "team-000"}});
    web["spec"]["rollout"] = json!({"waves": [canary], "maxInFlight": "10%"});
    web
}

async fn roll_out_deployments(client: Client) {
    let all = watcher(Api::<Deployment>::all(client.clone()), watcher::Config::default());
    let deployments = pin!(all.default_backoff().applied_objects().filter_map(|event| async { event.ok() }));
    let client = &client;
    let roll_out = |deployment: Deployment| async move {
        let generation = deployment.metadata.generation;
        if deployment.status.as_ref().and_then(|status| status.observed_generation) == generation {
            return;
        }
        let status = json!({"status": {
            "observedGeneration": generation,
            "replicas": 2, "updatedReplicas": 2, "readyReplicas": 2, "availableReplicas": 2,
        }});
        let api = Api::<Deployment>::namespaced(client.clone(), &deployment.namespace().unwrap());
        api.patch_status(&deployment.name_any(), &PatchParams::default(), &Patch::Merge(status)).await.unwrap();
    };
    deployments.for_each_concurrent(16, roll_out).await;
}

/// The CPU time of the Stackgate process so far. Linux counts it in hundredths of a second.
fn cpu_seconds(cluster: &Environment) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{}/stat", cluster.stackgate.process().id())).unwrap();
    let fields = stat.rsplit_once(") ").unwrap().1.split(' ');
    fields.skip(11).take(2).map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / 100.0
}

/// The writes that the API server has counted, but for Leases and the statuses of Deployments, which are played here.
fn writes(cluster: &Environment) -> f64 {
    let metrics = cluster.kubectl(&["get", "--raw", "/metrics"]);
    let is_ours = |line: &&str| {
        let has = |label: &str, value: &str| line.contains(&format!("{label}=\"{value}\""));
        let is_write = ["POST", "PUT", "PATCH", "APPLY", "DELETE"].iter().any(|verb| has("verb", verb));
        let is_played = has("resource", "deployments") && has("subresource", "status");
        line.starts_with("apiserver_request_total{") && is_write && !is_played && !has("resource", "leases")
    };
    metrics.lines().filter(is_ours).map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

/// Waits for as long as it takes, which is longer than the harness would.
fn wait_rolled_out(cluster: &Environment) {
    loop {
        let template = cluster.get(TEMPLATE);
        assert_ne!(condition(&template, "Stalled")["status"], "True", "{}", template["status"]);
        let is_current = template["status"]["observedGeneration"] == template["metadata"]["generation"];
        if is_current && condition(&template, "Ready")["status"] == "True" {
            return;
        }
        std::thread::sleep(Duration::from_millis(200));
    }
}

/// The resident memory of a new process, once it has reconciled everything.
fn memory_after_restart(cluster: &Environment, count: usize) -> f64 {
    let stackgate = &cluster.stackgate;
    stackgate.restart();
    let reconciled = || stackgate.metric("stackgate_reconciles_total", &[("kind", "Component")]).unwrap_or_default();
    while reconciled() < count as f64 {
        std::thread::sleep(Duration::from_millis(200));
    }
    mebibytes(stackgate.resident_memory())
}

#[derive(Default)]
struct Figures {
    writes: Samples,
    cpu: Samples,
    memory_with_one_revision: Samples,
    memory_with_ten: Samples,
}

fn measure(count: usize, figures: &mut Figures) {
    let (cluster, _) = waiting(count);
    let (deployments, stop) = abortable(roll_out_deployments(cluster.client()));
    let deployments = std::thread::spawn(|| block_on(deployments));
    cluster.create(&staged_template());
    wait_for_all(&cluster, count, |status| status["conditions"][0]["status"] == "True");
    figures.memory_with_one_revision.push(memory_after_restart(&cluster, count));

    let writes_before = writes(&cluster);
    let cpu_before = cpu_seconds(&cluster);
    cluster.patch(TEMPLATE, &json!({"spec": {"version": "1.28"}}));
    wait_rolled_out(&cluster);
    figures.writes.push(writes(&cluster) - writes_before);
    figures.cpu.push(cpu_seconds(&cluster) - cpu_before);

    // Each of these edits supersedes the last, so only the final one has to reach everyone.
    for revision in 3..=10 {
        cluster.patch(TEMPLATE, &json!({"spec": {"description": format!("revision {revision}")}}));
        cluster.wait_for(&format!("templaterevision/web-{revision}"));
    }
    wait_rolled_out(&cluster);
    figures.memory_with_ten.push(memory_after_restart(&cluster, count));
    stop.abort();
    deployments.join().unwrap().ok();
}

pub fn run(rounds: usize) {
    let mut many = Figures::default();
    let mut most = Figures::default();
    for _ in 0..rounds {
        measure(MANY, &mut many);
        measure(MOST, &mut most);
    }
    let work = |what: &str| format!("{what} of a staged rollout over 10,000 Components, against 10 × 1,000");
    relative(&work("writes"), "writes", most.writes.median(), 10.0 * many.writes.median(), Target::AtMost(1.1));
    relative(&work("CPU time"), "s", most.cpu.median(), 10.0 * many.cpu.median(), Target::AtMost(1.2));
    relative(
        "memory for 10,000 Components with ten revisions, against one",
        "MiB",
        most.memory_with_ten.median(),
        most.memory_with_one_revision.median(),
        Target::AtMost(1.1),
    );
}
