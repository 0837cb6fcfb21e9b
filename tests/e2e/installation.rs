//! The given cluster, and Stackgate on it.

use std::ops::Deref;
use std::path::Path;
use std::sync::{LazyLock, OnceLock};
use std::{env, thread};

use parking_lot::{RwLock, RwLockReadGuard, RwLockWriteGuard};
use serde_json::{Value, json};
use stackgate_harness::{Cluster, Output, eventually, eventually_ok};

pub const NAMESPACE: &str = "stackgate-system";
pub const OURS: &str = "app.kubernetes.io/name=stackgate";
/// Marks a cluster as this suite's, so that it can run there again.
const MARK: &str = "stackgate-e2e";

/// Whether Stackgate is installed as [`install`] leaves it.
static INSTALLED: RwLock<bool> = RwLock::new(false);

static CLUSTER: LazyLock<Result<Cluster, String>> = LazyLock::new(|| {
    let cluster = Cluster::connect(Path::new(&setting("STACKGATE_E2E_KUBECONFIG")?));
    if !cluster.exists(&format!("configmap/{MARK}")) {
        if cluster.exists("crd/components.stackgate.dev") {
            return Err(format!("{} has a Stackgate that this suite would remove; give it another", cluster.url()));
        }
        cluster.create(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": MARK}}));
    }
    Ok(cluster)
});

fn setting(name: &str) -> Result<String, String> {
    let value = env::var(name).ok().filter(|value| !value.is_empty());
    value.ok_or_else(|| format!("set {name}, or run `make test-node` or `make test-kind`; see docs/testing.md"))
}

pub fn image() -> String {
    setting("STACKGATE_E2E_IMAGE").unwrap()
}

pub fn old_image() -> String {
    setting("STACKGATE_E2E_OLD_IMAGE").unwrap()
}

/// A test's use of the cluster. Derefs to Stackgate's namespace, and shows its log if the test fails.
pub struct Turn<Lock> {
    cluster: Cluster,
    lock: Lock,
}

/// For a test that leaves Stackgate running.
pub fn shared() -> Turn<RwLockReadGuard<'static, bool>> {
    let cluster = cluster();
    loop {
        let installed = INSTALLED.read();
        if *installed {
            return Turn { cluster, lock: installed };
        }
        drop(installed);
        // Not `write`, which would wait for a whole test if another thread has just installed it.
        if let Some(lock) = INSTALLED.try_write().filter(|installed| !**installed) {
            let mut turn = Turn { cluster: cluster.clone(), lock };
            install(&turn, &image());
            *turn.lock = true;
        }
    }
}

/// For a test that installs, restarts or removes Stackgate itself.
pub fn alone() -> Turn<RwLockWriteGuard<'static, bool>> {
    let cluster = cluster();
    let mut installed = INSTALLED.write();
    *installed = false;
    Turn { cluster, lock: installed }
}

fn cluster() -> Cluster {
    CLUSTER.as_ref().unwrap_or_else(|error| panic!("{error}")).within(NAMESPACE)
}

impl<Lock> Deref for Turn<Lock> {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl<Lock> Drop for Turn<Lock> {
    fn drop(&mut self) {
        if thread::panicking() {
            for args in [&["get", "pods", "--all-namespaces"][..], &["logs", "-l", OURS, "--tail=20", "--prefix"]] {
                eprintln!("{}", self.try_kubectl(args, ""));
            }
        }
    }
}

/// Installs or upgrades from `manifests/`, by way of an overlay, and waits until only the new pods are left.
pub fn install(cluster: &Cluster, image: &str) {
    static BASE: OnceLock<Output> = OnceLock::new();
    let folder = cluster.sandbox().path();
    BASE.get_or_init(|| Output::of(cluster.command("cp").args(["-R", "manifests"]).arg(folder), "").succeeded());
    let (name, tag) = name_and_tag(image);
    let images = json!([{"name": "localhost/stackgate", "newName": name, "newTag": tag}]);
    cluster.sandbox().write("kustomization.yaml", json!({"resources": ["manifests"], "images": images}).to_string());
    // The manual has this label added afterwards. Here it comes first, so that it judges the pods.
    let metadata = json!({"name": NAMESPACE, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}});
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata});
    cluster.apply(&namespace.to_string(), &["--server-side", "--field-manager=administrator"]).succeeded();
    cluster.kubectl(&["apply", "--server-side", "-k", folder.to_str().unwrap()]);
    wait_serving(cluster);
}

pub fn name_and_tag(image: &str) -> (&str, &str) {
    image.rsplit_once(':').unwrap_or_else(|| panic!("the image {image} needs a tag"))
}

pub fn wait_serving(cluster: &Cluster) {
    cluster.kubectl(&["rollout", "status", "deployment/stackgate", "--timeout=5m"]);
    eventually("the old pods to be gone", || cluster.names("pods", OURS), |pods| pods.len() == 2);
    let probe = json!({"apiVersion": "stackgate.dev/v1alpha1", "kind": "Component",
        "metadata": {"name": "probe", "namespace": "default"}, "spec": {"template": "probe"}});
    eventually_ok("both webhooks to answer", || {
        let output = cluster.apply(&probe.to_string(), &["--dry-run=server", "-o=json"]);
        // Mutation adds the finalizer, and validation warns of the missing Template.
        let finalizers = output.stdout.parse::<Value>().unwrap_or_default()["metadata"]["finalizers"].take();
        if finalizers.is_array() && !output.warnings().is_empty() { Ok(()) } else { Err(output) }
    });
}

/// Runs the first block of commands under a heading of `docs/install.md`.
pub fn follow_manual(cluster: &Cluster, heading: &str) {
    cluster.follow(include_str!("../../docs/install.md"), heading, cluster.sandbox().path());
}
