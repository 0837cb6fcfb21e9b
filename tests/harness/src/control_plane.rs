//! Real etcd, kube-apiserver and kube-controller-manager on loopback.

use std::{fs, ops::Deref, path::PathBuf, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use parking_lot::Mutex;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustix::process::Signal;
use serde_json::json;

use crate::{
    audit::{self, Audit},
    balancer::EGRESS_CONFIG,
    cluster::Cluster,
    evidence::tail,
    kubectl::Output,
    kubelet::Kubelet,
    port::Port,
    request::in_time,
    sandbox::{Process, Sandbox},
    slots::Slot,
    tools::Tool,
    wait::eventually_ok,
};

/// A cluster with nothing in it, and no need for root. Derefs to its administrator's [`Cluster`].
pub struct ControlPlane {
    pub kubelet: Kubelet,
    controllers: Mutex<Option<Process>>,
    api_server: Mutex<Process>,
    etcd: Mutex<Process>,
    cluster: Cluster,
    ports: Ports,
    egress: bool,
    _slot: Option<Arc<Slot>>,
}

struct Ports {
    api: Port,
    etcd: Port,
    etcd_peer: Port,
}

impl ControlPlane {
    /// Starts everything. Waits its turn if too many tests have a control plane of their own.
    pub fn start() -> Self {
        let plane = Self::without_controllers();
        plane.start_controllers();
        plane
    }

    /// Lighter, but with no pods for Deployments, garbage collection or namespace deletion.
    pub fn without_controllers() -> Self {
        Self::launch(Some(Slot::take()), true, false)
    }

    /// With `egress`, the API server calls webhooks by way of a [`Balancer`](crate::balancer::Balancer).
    pub(crate) fn launch(slot: Option<Arc<Slot>>, audit: bool, egress: bool) -> Self {
        let sandbox = Arc::new(Sandbox::create());
        let ports = Ports { api: Port::reserve(), etcd: Port::reserve(), etcd_peer: Port::reserve() };
        let ca = write_keys(&sandbox).expect("generate the control plane's keys");
        let token = admin_token();
        sandbox.write("tokens.csv", format!("{token},admin,admin,system:masters\n"));
        sandbox.write("audit-policy.yaml", if audit { audit::POLICY } else { audit::NO_POLICY });
        sandbox.write("egress.yaml", EGRESS_CONFIG);

        let etcd = start_etcd(&sandbox, &ports);
        let api_server = start_api_server(&sandbox, &ports, egress);
        let server = json!({
            "server": format!("https://{}", ports.api),
            "certificate-authority-data": BASE64_STANDARD.encode(ca),
        });
        let cluster = Cluster::new(sandbox, &server, &json!({"token": token}));
        wait_ready(&cluster, &[&etcd, &api_server]);
        Self {
            kubelet: Kubelet::start(&cluster),
            controllers: Mutex::default(),
            api_server: Mutex::new(api_server),
            etcd: Mutex::new(etcd),
            cluster,
            ports,
            egress,
            _slot: slot,
        }
    }

    /// Starts the controller-manager, or starts it again, which makes its garbage collector see new CRDs at once.
    pub fn start_controllers(&self) {
        let mut controllers = self.controllers.lock();
        drop(controllers.take());
        let flags = [
            &format!("--kubeconfig={}", self.kubeconfig().display()),
            // No kubelet sends heartbeats.
            "--controllers=*,-nodelifecycle",
            "--leader-elect=false",
            "--secure-port=0",
            "--service-account-private-key-file=accounts.key",
            "--flex-volume-plugin-dir=flex",
            "--kube-api-qps=1000",
            "--kube-api-burst=2000",
            "--pvclaimbinder-sync-period=1s",
        ];
        let process = controllers.insert(spawn(self.sandbox(), Tool::KubeControllerManager, &flags));
        eventually_ok("the controller-manager to start", || {
            process.assert_running();
            self.find("serviceaccount/default").ok_or_else(|| tail(process.logs().lines()))
        });
    }

    /// Freezes the controller-manager while the API server restarts and `work` runs. Its watches then cannot resume, so
    /// it lists everything again and never sees what has happened in between.
    pub fn hidden_from_controllers(&self, work: impl FnOnce()) {
        let controllers = self.controllers.lock();
        let controllers = controllers.as_ref().expect("a controller-manager");
        controllers.signal(Signal::STOP);
        self.restart_api_server();
        work();
        controllers.signal(Signal::CONT);
    }

    /// Kills the API server. Its data stays.
    pub fn stop_api_server(&self) {
        self.api_server.lock().kill();
    }

    /// Kills the API server if it runs, starts it at the same address, and waits until it is ready.
    pub fn restart_api_server(&self) {
        let mut api_server = self.api_server.lock();
        api_server.kill();
        *api_server = start_api_server(self.sandbox(), &self.ports, self.egress);
        wait_ready(self, &[&api_server]);
    }

    /// Saves etcd's data for [`restore_etcd`](Self::restore_etcd). The API server runs on, and its watches with it.
    pub fn snapshot_etcd(&self) {
        let mut etcd = self.etcd.lock();
        etcd.stop();
        let mut copy = self.sandbox().command("cp");
        Output::of(copy.args(["-R", "etcd", "etcd-snapshot"]).current_dir(self.sandbox().path()), "").succeeded();
        *etcd = start_etcd(self.sandbox(), &self.ports);
        wait_ready(self, &[&etcd]);
    }

    /// Stops the API server, takes etcd back to the snapshot and its revision, and starts the API server again.
    ///
    /// The controller-manager and the played kubelet are not told, so use it without controllers.
    pub fn restore_etcd(&self) {
        self.stop_api_server();
        let mut etcd = self.etcd.lock();
        etcd.kill();
        let data = self.sandbox().path().join("etcd");
        fs::remove_dir_all(&data).expect("remove etcd's data");
        fs::rename(self.sandbox().path().join("etcd-snapshot"), &data).expect("find a snapshot");
        *etcd = start_etcd(self.sandbox(), &self.ports);
        self.restart_api_server();
    }

    /// Stackgate's requests since the control plane started.
    pub fn audit(&self) -> Audit {
        Audit::from_start(&self.audit_log())
    }

    /// Stackgate's requests from now on.
    pub fn audit_from_now(&self) -> Audit {
        Audit::from_now(&self.audit_log())
    }

    fn audit_log(&self) -> PathBuf {
        self.sandbox().path().join("audit.log")
    }
}

impl Deref for ControlPlane {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

fn spawn(sandbox: &Sandbox, tool: Tool, flags: &[&str]) -> Process {
    let mut command = sandbox.command(tool.path());
    // Collecting garbage less often saves a good part of their start-up time.
    tool.prepare(command.env_clear()).env("GOGC", "200").current_dir(sandbox.path()).args(flags);
    sandbox.spawn(tool.name(), &mut command)
}

fn start_etcd(sandbox: &Sandbox, Ports { etcd, etcd_peer, .. }: &Ports) -> Process {
    let flags = [
        "--data-dir=etcd",
        "--unsafe-no-fsync",
        // It elects itself only after this timeout.
        "--heartbeat-interval=20",
        "--election-timeout=200",
        &format!("--listen-client-urls=http://{etcd}"),
        &format!("--advertise-client-urls=http://{etcd}"),
        &format!("--listen-peer-urls=http://{etcd_peer}"),
        &format!("--initial-advertise-peer-urls=http://{etcd_peer}"),
        &format!("--initial-cluster=default=http://{etcd_peer}"),
    ];
    spawn(sandbox, Tool::Etcd, &flags)
}

fn start_api_server(sandbox: &Sandbox, Ports { api, etcd, .. }: &Ports, egress: bool) -> Process {
    let etcd_servers = format!("--etcd-servers=http://{etcd}");
    let secure_port = format!("--secure-port={}", api.address().port());
    let mut flags = vec![
        etcd_servers.as_str(),
        secure_port.as_str(),
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        "--tls-cert-file=api.crt",
        "--tls-private-key-file=api.key",
        "--token-auth-file=tokens.csv",
        "--authorization-mode=RBAC",
        "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
        "--allow-privileged",
        "--service-account-issuer=https://kubernetes.default.svc",
        "--service-account-key-file=accounts.pub",
        "--service-account-signing-key-file=accounts.key",
        "--service-cluster-ip-range=10.96.0.0/16",
        "--audit-policy-file=audit-policy.yaml",
        "--audit-log-path=audit.log",
        // In MB. Rotation would lose an `Audit`'s place.
        "--audit-log-maxsize=100000",
    ];
    if egress {
        flags.push("--egress-selector-config-file=egress.yaml");
    }
    spawn(sandbox, Tool::KubeApiserver, &flags)
}

fn wait_ready(cluster: &Cluster, processes: &[&Process]) {
    eventually_ok("the API server to be ready", || {
        for process in processes {
            process.assert_running();
        }
        in_time(async { Ok(cluster.client.request_text(http::Request::get("/readyz").body(Vec::new())?).await?) })
    });
    cluster.wait_for("namespace/default");
}

fn admin_token() -> String {
    let mut bytes = [0; 24];
    getrandom::fill(&mut bytes).expect("read the system's random source");
    hex::encode(bytes)
}

/// Writes the serving certificate and the key that signs tokens. Returns the CA's certificate.
fn write_keys(sandbox: &Sandbox) -> Result<String, rcgen::Error> {
    let mut ca = CertificateParams::default();
    ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    ca.distinguished_name.push(DnType::CommonName, "control plane CA");
    let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate()?)?;

    let key = KeyPair::generate()?;
    sandbox.write("api.crt", CertificateParams::new(["127.0.0.1".to_owned()])?.signed_by(&key, &ca)?.pem());
    sandbox.write("api.key", key.serialize_pem());

    let accounts = KeyPair::generate()?;
    sandbox.write("accounts.key", accounts.serialize_pem());
    sandbox.write("accounts.pub", accounts.public_key_pem());
    Ok(ca.pem())
}
