//! Many Components: converging, impact, fairness, memory, and quiet at rest.

use std::time::{Duration, Instant};

use http::Request;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde_json::{Value, json};
use stackgate_harness::{Environment, eventually, eventually_ok};
use stackgate_model::{Kind, decide::children::Manifest};

use crate::{
    figures::{Samples, Target, absolute, mebibytes, milliseconds, relative},
    load::{API, component, direct, latencies, planned, post, request, review, send_all, template},
    setup,
};

pub const MANY: usize = 1000;
pub const MOST: usize = 10_000;
const PER_NAMESPACE: usize = 100;

/// The namespace and name of each Component.
pub fn names(count: usize) -> impl DoubleEndedIterator<Item = (String, String)> {
    (0..count).map(|number| (format!("team-{:03}", number / PER_NAMESPACE), format!("app-{number:05}")))
}

/// Creates Components whose Template does not exist yet.
fn fill(cluster: &Environment, count: usize) {
    for (namespace, _) in names(count).step_by(PER_NAMESPACE) {
        cluster.create(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}));
    }
    let create = |(namespace, name): (String, String)| {
        vec![post(&format!("{API}/namespaces/{namespace}/components"), &component(&namespace, &name))]
    };
    send_all(&cluster.client(), names(count).map(create));
}

/// Waits until each Component's status is as wanted, and gives the moment when the last was seen to be. They are
/// worked on in order, so only the last few are polled, and all are checked afterwards.
pub fn wait_for_all(cluster: &Environment, count: usize, wanted: impl Fn(&Value) -> bool) -> Instant {
    for (namespace, name) in names(count).rev().take(20) {
        let (within, started) = (cluster.within(&namespace), Instant::now());
        while !wanted(&within.get(&format!("component/{name}"))["status"]) {
            assert!(started.elapsed() < Duration::from_mins(15), "{namespace}/{name} does not converge");
            std::thread::sleep(Duration::from_millis(50));
        }
    }
    let done = Instant::now();
    let behind = || cluster.list_everywhere("component", "").iter().filter(|one| !wanted(&one["status"])).count();
    if behind() == 0 {
        return done;
    }
    eventually("the last Components", behind, |behind| *behind == 0);
    Instant::now()
}

/// A cluster with so many Components, which all say that they wait for their Template. With the idle peak memory.
pub fn waiting(count: usize) -> (Environment, u64) {
    let cluster = setup().flag("--preflight=false").start();
    let idle = cluster.stackgate.peak_memory();
    fill(&cluster, count);
    wait_for_all(&cluster, count, |status| status["observedGeneration"] == 1);
    (cluster, idle)
}

/// The seconds that a bare client takes for the controller's writes, from the same start and under the same account.
fn bare(count: usize) -> f64 {
    let (cluster, _) = waiting(count);
    cluster.stackgate.stop();
    cluster.kubectl(&["delete", "mutatingwebhookconfiguration,validatingwebhookconfiguration", "stackgate"]);
    eventually_ok("the webhook is off", || cluster.try_create(&template("1.27")));
    let writes = |stored: &Value| -> Vec<Request<Vec<u8>>> {
        let component: stackgate_model::api::Component = serde_json::from_value(stored.clone()).unwrap();
        let (id, owner) = (Kind::Component.id_of(&component), kube::Resource::controller_owner_ref(&component, &()));
        let owner = owner.map(|owner| OwnerReference { block_owner_deletion: Some(true), ..owner });
        let own = format!("{}/{}", id.requests().url_path, id.name);
        let plan = planned(stored);
        let stamp = json!({"metadata": {
            "labels": {"stackgate.dev/category": "frontend", "stackgate.dev/role": "Module"},
            "annotations": {"stackgate.dev/config-hash": plan.config_hash},
        }});
        let apply = |manifest: Manifest| {
            let path = format!("{}/{}?fieldManager=bare&force=true", manifest.id.requests().url_path, manifest.id.name);
            request("PATCH", &path, "application/apply-patch+yaml", &manifest.body)
        };
        let health = stackgate_model::api::Health::reconciling("Progressing", "rolling out a change");
        let conditions = health.conditions(false, 1, &[], jiff::Timestamp::now());
        let status = json!({"status": {
            "conditions": conditions, "role": "Module", "version": "1.27", "replicas": 2, "templateGeneration": 1,
        }});
        let merge = |path: &str, patch| request("PATCH", path, "application/merge-patch+json", patch);
        let children = plan.children.iter().map(|child| apply(Manifest::new(child, owner.as_ref())));
        [merge(&own, &stamp)].into_iter().chain(children).chain([merge(&format!("{own}/status"), &status)]).collect()
    };
    let series: Vec<_> = cluster.list_everywhere("component", "").iter().map(writes).collect();
    let started = Instant::now();
    send_all(&cluster.stackgate.account().client(), series.into_iter());
    started.elapsed().as_secs_f64()
}

/// How many requests have tried to change something, Leases aside, by the API server's own count.
fn writes(cluster: &Environment) -> f64 {
    let metrics = cluster.kubectl(&["get", "--raw", "/metrics"]);
    let counts = metrics.lines().filter(|line| {
        let writes =
            ["POST", "PUT", "PATCH", "APPLY", "DELETE"].iter().any(|verb| line.contains(&format!("verb=\"{verb}\"")));
        line.starts_with("apiserver_request_total{") && writes && !line.contains(r#"resource="leases""#)
    });
    counts.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

#[derive(Default)]
struct Figures {
    idle_memory: Samples,
    converge: Samples,
    review: Samples,
    review_among_few: Samples,
    impact: Samples,
    memory: Samples,
    writes: Samples,
    edit: Samples,
}

fn measure(count: usize, figures: &mut Figures) {
    let (cluster, idle) = waiting(count);
    let stackgate = &cluster.stackgate;
    figures.idle_memory.push(mebibytes(idle));

    let stored = cluster.create(&template("1.27"));
    let started = Instant::now();
    figures
        .converge
        .push((wait_for_all(&cluster, count, |status| status["templateGeneration"] == 1) - started).as_secs_f64());
    let reconciled = || stackgate.metric("stackgate_reconciles_total", &[("kind", "Component")]).unwrap_or_default();
    let wait_idle = || {
        eventually(
            "the controller rests",
            || {
                [reconciled(), {
                    std::thread::sleep(Duration::from_secs(1));
                    reconciled()
                }]
            },
            |[was, is]| *is >= count as f64 && is - was < 1.0,
        )
    };
    wait_idle();

    let validation = |cluster: &Environment, object: &Value, old| {
        (direct(cluster.stackgate.address(), &cluster.stackgate.ca_bundle()), review("/validate", object, old))
    };
    let [impact] = latencies(&[validation(&cluster, &template("1.28"), Some(&stored))], 3);
    figures.impact.push(impact.median());
    if count == MOST {
        let (small, _) = waiting(10);
        small.create(&template("1.27"));
        wait_for_all(&small, 10, |status| status["templateGeneration"] == 1);
        let new = component("team-000", "new");
        let [here, there] = latencies(&[&cluster, &small].map(|cluster| validation(cluster, &new, None)), 5000);
        figures.review.push(1000.0 * here.median());
        figures.review_among_few.push(1000.0 * there.median());
    }

    let (peak, before) = (stackgate.peak_memory(), writes(&cluster));
    stackgate.stop();
    stackgate.spawn(&[]);
    stackgate.wait_ready();
    wait_idle();
    figures.writes.push(writes(&cluster) - before);

    if count == MANY {
        cluster.patch("template/web", &json!({"spec": {"version": "1.28"}}));
        let (namespace, name) = names(count).next_back().unwrap();
        let (within, started) = (cluster.within(&namespace), Instant::now());
        within.patch(&format!("component/{name}"), &json!({"spec": {"variables": {"workers": 5}}}));
        within.wait_until(&format!("deployment/{name}"), |now| {
            now["spec"]["template"]["spec"]["containers"][0]["env"][0]["value"] == "5"
        });
        figures.edit.push(milliseconds(started.elapsed()));
        wait_idle();
    }
    figures.memory.push(mebibytes(peak.max(stackgate.peak_memory())));
}

pub fn run(rounds: usize) {
    let (mut many, mut floor) = (Figures::default(), Samples::default());
    for _ in 0..rounds {
        floor.push(bare(MANY));
        measure(MANY, &mut many);
    }
    let (converge, floor) = (many.converge.median(), floor.median());
    relative("1,000 waiting Components to children and status", "s", converge, floor, Target::AtMost(1.3));
    absolute("impact of a Template edit on 1,000", "ms", many.impact.median(), 150.0);
    absolute("one edit while 1,000 are being rolled", "ms", many.edit.median(), 1000.0);
    absolute("peak memory, idle", "MiB", many.idle_memory.median(), 20.0);
    absolute("peak memory, 1,000 Components", "MiB", many.memory.median(), 50.0);

    let mut most = Figures::default();
    for _ in 0..rounds {
        measure(MOST, &mut most);
    }
    let work = "10,000 waiting Components, against 10 × 1,000";
    relative(work, "s", most.converge.median(), 10.0 * converge, Target::AtMost(1.2));
    relative("the same for the bare client, in one round", "s", bare(MOST), 10.0 * floor, Target::None);
    let (among_most, among_few) = (most.review.median(), most.review_among_few.median());
    relative("a review among 10,000 Components, against 10", "µs", among_most, among_few, Target::AtMost(1.1));
    absolute("impact of a Template edit on 10,000", "ms", most.impact.median(), 1500.0);
    absolute("peak memory, 10,000 Components", "MiB", most.memory.median(), 200.0);
    let written = [many, most].iter().flat_map(|figures| figures.writes.0.clone()).sum();
    absolute("writes at rest and on a restart, in all rounds", "writes", written, 0.0);
}
