//! The floor for converging: a client that makes the controller's writes, and does nothing else.

use std::time::Instant;

use http::Request;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::Resource;
use serde_json::{Value, json};
use stackgate_harness::eventually_ok;
use stackgate_model::{
    Kind, Plan,
    api::{Component, Health},
    decide::children::Manifest,
};

use crate::{
    fleet::waiting,
    load::{planner, request, send_all, template},
};

/// Returns the seconds that the writes take, from the same start as Stackgate's and under the same account.
pub fn seconds_to_converge(count: usize) -> f64 {
    let (cluster, _) = waiting(count);
    cluster.stackgate.stop();
    cluster.kubectl(&["delete", "mutatingwebhookconfiguration,validatingwebhookconfiguration", "stackgate"]);
    let template = template("1.27");
    eventually_ok("the webhook to be off", || cluster.try_create(&template));
    let plan = planner(&template);
    let components = cluster.list_everywhere("component", "");
    let series: Vec<_> = components.iter().map(|stored| writes(stored, &plan(stored))).collect();
    let started = Instant::now();
    send_all(&cluster.stackgate.account().client(), series.into_iter());
    started.elapsed().as_secs_f64()
}

/// Returns the requests for one Component: its metadata, each child, and its status.
fn writes(stored: &Value, plan: &Plan) -> Vec<Request<Vec<u8>>> {
    let component: Component = serde_json::from_value(stored.clone()).unwrap();
    let id = Kind::Component.id_of(&component);
    let path = format!("{}/{}", id.requests().url_path, id.name);
    let merge = |path: &str, patch: Value| request("PATCH", path, "application/merge-patch+json", &patch);

    let metadata = json!({
        "labels": {"stackgate.dev/category": "frontend", "stackgate.dev/role": "Module"},
        "annotations": {"stackgate.dev/config-hash": plan.config_hash},
    });
    let mut requests = vec![merge(&path, json!({"metadata": metadata}))];

    let owner = OwnerReference { block_owner_deletion: Some(true), ..component.controller_owner_ref(&()).unwrap() };
    for child in &plan.children {
        let Manifest { id, body, .. } = Manifest::new(child, Some(&owner));
        let path = format!("{}/{}?fieldManager=bare&force=true", id.requests().url_path, id.name);
        requests.push(request("PATCH", &path, "application/apply-patch+yaml", &body));
    }

    let health = Health::reconciling("Progressing", "rolling out a change");
    let conditions = health.conditions(false, 1, &[], jiff::Timestamp::now());
    let status =
        json!({"conditions": conditions, "role": "Module", "version": "1.27", "replicas": 2, "templateGeneration": 1});
    requests.push(merge(&format!("{path}/status"), json!({"status": status})));
    requests
}
