//! The objects that are measured, and the ways of sending them.

use std::{array::from_fn, net::SocketAddr, time::Instant};

use futures::{StreamExt, stream};
use http::Request;
use kube::{Client, Config};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde_json::{Value, json};
use stackgate_harness::block_on;
use stackgate_model::{Kind, Plan, Snapshot, plan};

use crate::figures::{Samples, milliseconds};

pub const API: &str = "/apis/stackgate.dev/v1alpha1";
/// How many requests a client has under way at once, as the controller does.
const AT_ONCE: usize = 16;

/// The `web` Template of `examples/shop.yaml`, without its monitor.
pub fn template(version: &str) -> Value {
    let documents: Vec<Value> = serde_saphyr::from_multiple(include_str!("../../examples/shop.yaml")).unwrap();
    let mut web = documents.into_iter().find(|object| object["metadata"]["name"] == "web").unwrap();
    web["spec"].as_object_mut().unwrap().remove("monitors");
    web["spec"]["version"] = version.into();
    web
}

pub fn component(namespace: &str, name: &str) -> Value {
    json!({
        "apiVersion": "stackgate.dev/v1alpha1", "kind": "Component",
        "metadata": {"name": name, "namespace": namespace, "labels": {"app.kubernetes.io/part-of": "shop"}},
        "spec": {"template": "web", "replicas": 2, "variables": {"workers": 4, "memory": "256Mi"}, "config": {"greeting": "welcome"}},
    })
}

/// Returns a function that plans a Component of this Template.
pub fn planner(template: &Value) -> impl Fn(&Value) -> Plan + use<> {
    let mut world = Snapshot::default();
    world.read(Kind::Template.named("web"), &template.to_string()).unwrap();
    move |component| plan(&serde_json::from_value(component.clone()).unwrap(), &world).unwrap()
}

pub fn request(method: &str, path: &str, content_type: &str, body: &Value) -> Request<Vec<u8>> {
    let request = Request::builder().method(method).uri(path).header(http::header::CONTENT_TYPE, content_type);
    request.body(body.to_string().into_bytes()).unwrap()
}

pub fn post(path: &str, body: &Value) -> Request<Vec<u8>> {
    request("POST", path, "application/json", body)
}

pub fn review(route: &str, object: &Value, old: Option<&Value>) -> Request<Vec<u8>> {
    let request = json!({
        "uid": "7f0b2891-916f-4ed6-b7cd-27bff1815a8c", "operation": if old.is_some() { "UPDATE" } else { "CREATE" },
        "kind": {"group": "stackgate.dev", "version": "v1alpha1", "kind": object["kind"]},
        "name": object["metadata"]["name"], "namespace": object["metadata"]["namespace"],
        "userInfo": {"username": "admin", "groups": ["system:masters", "system:authenticated"]},
        "object": object, "oldObject": old, "dryRun": true,
    });
    post(route, &json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}))
}

/// A client that calls a webhook itself, over connections that it keeps.
pub fn direct(address: SocketAddr, ca: &[u8]) -> Client {
    let mut config = Config::new(format!("https://{address}").parse().unwrap());
    config.root_cert = Some(CertificateDer::pem_slice_iter(ca).map(|root| root.unwrap().to_vec()).collect());
    block_on(async { Client::try_from(config).unwrap() })
}

/// Each answer must be a success, and an admission if it is a review's.
async fn send(client: &Client, request: Request<Vec<u8>>) {
    let answer = client.request_text(request).await.unwrap();
    assert!(!answer.contains(r#""allowed":false"#), "{answer}");
}

/// Returns the milliseconds that each request takes, sent one at a time. They take turns in random order, so that a
/// change in the machine's speed affects all alike.
pub fn latencies<const N: usize>(requests: &[(Client, Request<Vec<u8>>); N], count: usize) -> [Samples; N] {
    block_on(async {
        let (mut samples, mut order) = (from_fn(|_| Samples::default()), from_fn::<_, N, _>(|index| index));
        for _ in 0..count {
            fastrand::shuffle(&mut order);
            for index in order {
                let (started, (client, request)) = (Instant::now(), &requests[index]);
                send(client, request.clone()).await;
                samples[index].push(milliseconds(started.elapsed()));
            }
        }
        samples
    })
}

/// Sends many series of requests at once, and each series in order.
pub fn send_all(client: &Client, series: impl Iterator<Item = Vec<Request<Vec<u8>>>>) {
    block_on(stream::iter(series).for_each_concurrent(AT_ONCE, |requests| async {
        for request in requests {
            send(client, request).await;
        }
    }));
}
