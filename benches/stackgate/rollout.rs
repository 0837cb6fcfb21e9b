//! A staged rollout over many Components: its writes, its CPU time, and the memory of old revisions.
//!
//! No pods run here. The benchmark plays Kubernetes' controllers, and reports each Deployment as rolled out at once.

use std::{pin::pin, time::Duration};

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
    fleet::{MANY, MOST, cpu_seconds, wait_for_all, waiting, writes},
    load::template,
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

/// Each round is one more rollout in the same cluster.
fn measure(count: usize, rounds: usize) -> Figures {
    let mut figures = Figures::default();
    let (cluster, _) = waiting(count);
    let (deployments, stop) = abortable(roll_out_deployments(cluster.client()));
    let deployments = std::thread::spawn(|| block_on(deployments));
    cluster.create(&staged_template());
    wait_for_all(&cluster, |status| status["conditions"][0]["status"] == "True");
    figures.memory_with_one_revision = Samples((0..rounds).map(|_| memory_after_restart(&cluster, count)).collect());

    let process = cluster.stackgate.process().id();
    for round in 0..rounds {
        let writes_before = writes(&cluster);
        let cpu_before = cpu_seconds(process);
        cluster.patch(TEMPLATE, &json!({"spec": {"version": format!("1.28.{round}")}}));
        wait_rolled_out(&cluster);
        figures.writes.push(writes(&cluster) - writes_before);
        figures.cpu.push(cpu_seconds(process) - cpu_before);
    }

    // Each of these edits supersedes the last, so only the final one has to reach everyone.
    for revision in rounds + 2..=10 {
        cluster.patch(TEMPLATE, &json!({"spec": {"description": format!("revision {revision}")}}));
        cluster.wait_for(&format!("templaterevision/web-{revision}"));
    }
    wait_rolled_out(&cluster);
    figures.memory_with_ten = Samples((0..rounds).map(|_| memory_after_restart(&cluster, count)).collect());
    stop.abort();
    deployments.join().unwrap().ok();
    figures
}

pub fn run(rounds: usize) {
    let many = measure(MANY, rounds);
    let most = measure(MOST, rounds);
    let work = |what: &str| format!("{what} of a staged rollout over 10,000 Components, against 10 × 1,000");
    let tenfold = |samples: &Samples| samples.map(|sample| 10.0 * sample);
    relative(&work("writes"), "writes", &most.writes, &tenfold(&many.writes), Target::AtMost(1.1));
    relative(&work("CPU time"), "s", &most.cpu, &tenfold(&many.cpu), Target::AtMost(1.2));
    let work = "memory for 10,000 Components with ten revisions, against one";
    relative(work, "MiB", &most.memory_with_ten, &most.memory_with_one_revision, Target::AtMost(1.1));
}
