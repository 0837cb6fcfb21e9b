//! One `stackgate serve` process.

use std::{
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    process::ExitStatus,
    sync::Arc,
};

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use rustix::process::Signal;
use serde_json::Value;

use crate::{
    cluster::random,
    evidence,
    port::Port,
    request::{Response, http_get, https_post},
    sandbox::Process,
    stackgate::Install,
    wait::eventually_ok,
};

/// It keeps its addresses and its log across restarts, and is killed when dropped.
pub struct Replica {
    process: Mutex<Option<Arc<Process>>>,
    install: Arc<Install>,
    binary: PathBuf,
    name: String,
    webhook: Arc<Port>,
    ops: Arc<Port>,
}

impl Replica {
    pub(crate) fn new(install: Arc<Install>, binary: &Path, webhook: Port) -> Self {
        let webhook = Arc::new(webhook);
        let ops = Arc::new(Port::reserve());
        if let Some(balancer) = &install.balancer {
            balancer.add(webhook.clone(), ops.clone());
        }
        let name = format!("stackgate-{}", random(4));
        Self { process: Mutex::default(), install, binary: binary.to_owned(), name, webhook, ops }
    }

    /// Starts it, and waits for `/readyz` and until the API server's calls to the webhook succeed.
    #[track_caller]
    pub fn start(&self) {
        self.spawn(&[]);
        self.wait_ready();
        self.install.wait_until_called();
    }

    /// Starts it with further flags, and waits for nothing.
    #[track_caller]
    pub fn spawn(&self, flags: &[&str]) {
        let mut process = self.process.lock();
        assert!(process.as_ref().is_none_or(|old| old.exit_status().is_some()), "{} runs already", self.name);
        self.show_log_on_failure();
        let mut command = self.install.serve(&self.binary);
        command.arg(format!("--listen={}", self.webhook)).arg(format!("--ops-listen={}", self.ops)).args(flags);
        *process = Some(Arc::new(self.install.admin.sandbox().spawn(&self.name, &mut command)));
    }

    /// Waits for `/readyz` alone.
    #[track_caller]
    pub fn wait_ready(&self) {
        eventually_ok("Stackgate to be ready", || {
            self.process().assert_running();
            let response = self.ops("/readyz")?;
            ensure!(response.status == 200, "{response:?}");
            Ok(())
        });
    }

    /// Sends SIGTERM and waits for the end.
    #[track_caller]
    pub fn stop(&self) -> ExitStatus {
        self.process().stop()
    }

    /// Sends SIGTERM and does not wait.
    pub fn terminate(&self) {
        self.process().signal(Signal::TERM);
    }

    /// Sends SIGKILL, waits for the end, and frees the Lease if it held that, to spare the test the wait for its expiry.
    /// `process().kill()` leaves the Lease alone.
    pub fn kill(&self) {
        self.process().kill();
        let logs = self.logs();
        let was_us = |holder: &str| logs.lines().any(|line| line.contains("starting") && line.contains(holder));
        drop(self.install.free_lease(was_us));
    }

    /// [`stop`](Self::stop), unless it has ended, then [`start`](Self::start).
    #[track_caller]
    pub fn restart(&self) {
        self.stop();
        self.start();
    }

    /// The latest process, running or not.
    #[track_caller]
    pub fn process(&self) -> Arc<Process> {
        self.process.lock().clone().expect("Stackgate was never started")
    }

    pub fn logs(&self) -> String {
        self.process().logs()
    }

    /// Where it serves the webhook.
    pub fn address(&self) -> SocketAddr {
        self.webhook.address()
    }

    pub fn ops_address(&self) -> SocketAddr {
        self.ops.address()
    }

    /// Gets `/healthz`, `/readyz` or `/metrics`.
    pub fn ops(&self, path: &str) -> Result<Response> {
        http_get(self.ops_address(), path)
    }

    #[track_caller]
    pub fn metrics(&self) -> String {
        self.ops("/metrics").expect("get /metrics").body
    }

    /// The sum of a metric's samples that have all of the given labels, if there are any.
    #[track_caller]
    pub fn metric(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        sum_samples(&self.metrics(), name, labels)
    }

    /// Resident memory, in bytes.
    pub fn resident_memory(&self) -> u64 {
        self.memory("VmRSS:")
    }

    /// The most that has been resident, in bytes.
    pub fn peak_memory(&self) -> u64 {
        self.memory("VmHWM:")
    }

    /// Posts any body to `/mutate` or `/validate`, verifying the certificate against the registered `caBundle`.
    pub fn post(&self, path: &str, body: impl Into<Vec<u8>>) -> Result<Response> {
        https_post(self.address(), &self.install.ca_bundle(), path, body)
    }

    /// Posts an AdmissionReview, and returns the one that answers it.
    #[track_caller]
    pub fn review(&self, path: &str, review: &Value) -> Value {
        let response = self.post(path, review.to_string()).expect("call the webhook");
        assert_eq!(response.status, 200, "{response:?}");
        response.json()
    }

    pub(crate) fn show_log_on_failure(&self) {
        evidence::follow(&self.log_path(), self.install.audit.clone());
    }

    fn log_path(&self) -> PathBuf {
        self.install.admin.sandbox().path().join(format!("{}.log", self.name))
    }

    fn memory(&self, field: &str) -> u64 {
        let process = self.process();
        process.assert_running();
        let status = fs::read_to_string(format!("/proc/{}/status", process.id())).expect("read a process's status");
        let kib = status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next()?.parse().ok());
        kib.map(|kib: u64| kib * 1024).expect("a running process has memory figures")
    }
}

fn sum_samples(metrics: &str, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
    let samples = metrics.lines().filter_map(|line| line.strip_prefix(name)?.rsplit_once(' '));
    samples
        .filter(|(found, _)| found.is_empty() || found.starts_with('{'))
        .filter(|(found, _)| {
            labels
                .iter()
                .all(|(key, value)| ['{', ','].iter().any(|c| found.contains(&format!("{c}{key}=\"{value}\""))))
        })
        .filter_map(|(_, value)| value.parse::<f64>().ok())
        .reduce(|sum, value| sum + value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_metric_is_the_sum_of_the_samples_with_its_whole_name_and_labels() {
        let metrics = "# HELP up Up\nup 1\nupdates{kind=\"a\",ok=\"no\"} 2\nupdates{subkind=\"a\",ok=\"no\"} 4\n";
        assert_eq!(sum_samples(metrics, "up", &[]), Some(1.0));
        assert_eq!(sum_samples(metrics, "updates", &[("ok", "no")]), Some(6.0));
        assert_eq!(sum_samples(metrics, "updates", &[("kind", "a")]), Some(2.0));
        assert_eq!(sum_samples(metrics, "updates", &[("kind", "b")]), None);
    }
}
