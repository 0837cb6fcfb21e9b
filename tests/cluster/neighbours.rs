//! The other tools of a real cluster, played through the API.

use std::{
    fs,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use axum::{Json, Router, routing::post};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use stackgate_certs::{Files, Serving};
use stackgate_harness::{Cluster, unique};
use stackgate_webhook::{
    metrics::Metrics,
    server::{Server, Shutdown},
};

/// A controller that keeps changing an object, until it is dropped.
pub struct Fighter {
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Fighter {
    pub const MANAGER: &str = "rival-operator";

    pub fn start(ns: &Cluster, object: &str, patch: &Value) -> Self {
        let stop = Arc::new(AtomicBool::new(false));
        let (ns, object, patch) = (ns.within(ns.name()), object.to_owned(), patch.to_string());
        let stopped = stop.clone();
        let thread = thread::spawn(move || {
            while !stopped.load(Ordering::Relaxed) {
                // The object may be gone for a moment, which a controller would not mind either.
                ns.try_kubectl(&["patch", &object, "--type=merge", "--field-manager", Self::MANAGER, "-p", &patch], "");
                thread::sleep(Duration::from_millis(100));
            }
        });
        Self { stop, thread: Some(thread) }
    }
}

impl Drop for Fighter {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        if let Some(thread) = self.thread.take() {
            thread.join().ok();
        }
    }
}

/// A mutating webhook for the Deployments of one namespace, until it is dropped. It stamps each with the time.
pub struct Mutator {
    cluster: Cluster,
    configuration: String,
    _runtime: tokio::runtime::Runtime,
}

impl Mutator {
    pub const STAMP: &str = "example.com/mutated-at";

    /// `change` is whatever else it does to a Deployment.
    pub fn start(ns: &Cluster, change: fn(&mut Value)) -> Self {
        let issued = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("tls.crt"), issued.cert.pem()).unwrap();
        fs::write(folder.path().join("tls.key"), issued.signing_key.serialize_pem()).unwrap();
        let serving = Arc::new(Serving::default());
        let files = Files::open(folder.path(), serving.clone()).unwrap();

        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("https://{}/", listener.local_addr().unwrap());
        let router = Router::new().route("/", post(async move |Json(review)| Json(answer(&review, change))));
        let metrics = Metrics::register(&mut prometheus_client::registry::Registry::default());
        let server = Server::tls(router, serving.tls_config(None).unwrap(), &metrics, Shutdown::default());
        runtime.spawn(async move {
            tokio::join!(files.run(), server.run(listener));
            drop(folder);
        });

        let name = unique("mutator");
        ns.create(&json!({
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": "MutatingWebhookConfiguration",
            "metadata": {"name": name},
            "webhooks": [{
                "name": "mutator.example.com",
                "admissionReviewVersions": ["v1"],
                "sideEffects": "None",
                "clientConfig": {"url": url, "caBundle": BASE64_STANDARD.encode(issued.cert.pem())},
                "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": ns.name()}},
                "rules": [{
                    "apiGroups": ["apps"], "apiVersions": ["v1"], "resources": ["deployments"],
                    "operations": ["CREATE", "UPDATE"],
                }],
            }],
        }));
        let probe = ["create", "deployment", "probe", "--image=probe", "--dry-run=server", "--output=json"];
        let probe = || ns.try_kubectl(&probe, "");
        stackgate_harness::eventually("the webhook is called", probe, |output| output.stdout.contains(Self::STAMP));
        let configuration = format!("mutatingwebhookconfiguration/{name}");
        Self { cluster: ns.within(ns.name()), configuration, _runtime: runtime }
    }
}

impl Drop for Mutator {
    fn drop(&mut self) {
        self.cluster.try_delete(&self.configuration).ok();
    }
}

fn answer(review: &Value, change: fn(&mut Value)) -> Value {
    let request = &review["request"];
    let mut changed = request["object"].clone();
    changed["metadata"]["annotations"][Mutator::STAMP] = jiff::Timestamp::now().to_string().into();
    change(&mut changed);
    let patch = BASE64_STANDARD.encode(json_patch::diff(&request["object"], &changed).to_string());
    let response = json!({"uid": request["uid"], "allowed": true, "patchType": "JSONPatch", "patch": patch});
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
}
