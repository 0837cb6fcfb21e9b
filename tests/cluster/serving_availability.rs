//! Restarts, leadership, and what goes on working when Stackgate does not.

use anyhow::{Context, ensure};
use rustix::process::Signal;
use serde_json::{Value, json};
use stackgate_harness::{Audit, Cluster, eventually};

use crate::serving_traffic::{
    Wire, balance, component, good_request, leads, start, template, throughout, wait_leading, while_applying,
};
use crate::{setup, shared};

const LEASE: &str = "lease/stackgate";
/// With this, a successor that had to wait for the Lease to expire would fail its test.
const ENDLESS_LEASE: &str = "--lease-duration=1h";

fn holder(cluster: &Cluster) -> Value {
    cluster.within("stackgate-system").get(LEASE)["spec"]["holderIdentity"].take()
}

/// Lets Stackgate go round its loop a few times, as the clock for showing that nothing else happens.
fn wait_for_lease_reads(audit: &Audit, count: usize) {
    let reads = || audit.requests().iter().filter(|call| call.resource == "leases" && call.verb == "get").count();
    let before = reads();
    eventually("reads of the Lease", reads, |now| *now >= before + count);
}

#[test]
fn not_one_apply_fails_during_a_rolling_restart() {
    let cluster = setup().without_controllers().flag("--shutdown-delay=3s").flag(ENDLESS_LEASE).install();
    let replicas = [cluster.stackgate.replica(), cluster.stackgate.replica()];
    let _service = balance(cluster.stackgate.address(), &replicas);
    for replica in &replicas {
        start(replica, &[]);
    }
    cluster.stackgate.wait_until_called();

    let reviews = |index: usize| replicas[index].metric("stackgate_admission_reviews_total", &[]).unwrap_or(0.0);
    while_applying(&cluster, || {
        for (leaving, staying) in [(0, 1), (1, 0), (0, 1)] {
            assert!(replicas[leaving].stop().success());
            let before = reviews(staying);
            eventually("the other replica to take the reviews", || reviews(staying), |now| *now > before);
            wait_leading(&replicas[staying], true);
            start(&replicas[leaving], &[]);
        }
    });
}

#[test]
fn on_sigterm_readiness_fails_first_and_no_request_on_a_kept_connection_fails() {
    let (stackgate, bundle) = (&shared().stackgate, shared().stackgate.ca_bundle());
    wait_leading(stackgate, true);
    let leaving = stackgate.replica();
    start(&leaving, &["--shutdown-delay=5s"]);

    // Like the API server, this caller keeps its connection until told otherwise, and then finds another replica.
    let (mut wire, request) = (Wire::open(leaving.address(), &bundle).unwrap(), good_request());
    let call = |_| {
        ensure!(wire.ask(&request)?.status == 200);
        if wire.told_to_close {
            wire = Wire::open(stackgate.address(), &bundle).context("moving on")?;
        }
        Ok(())
    };
    throughout(call, || {
        let (mut under_way, (most, rest)) =
            (Wire::open(leaving.address(), &bundle).unwrap(), request.split_at(request.len() - 1));
        under_way.send(most).unwrap();
        leaving.terminate();

        let unready = eventually("readiness to fail", || leaving.ops("/readyz").unwrap(), |seen| seen.status == 503);
        assert_eq!(unready.body, "shutting down\n");
        let mut latecomer = Wire::open(leaving.address(), &bundle).unwrap();
        assert_eq!(latecomer.ask(&request).unwrap().status, 200);
        assert!(latecomer.told_to_close);

        eventually("the port to close", || std::net::TcpStream::connect(leaving.address()).ok(), Option::is_none);
        assert_eq!(under_way.ask(rest).unwrap().status, 200);
        assert!(leaving.process().wait_exit().success());
    });
}

#[test]
fn the_lease_is_handed_over_at_once_after_sigterm_and_expires_after_sigkill() {
    let cluster = setup().without_controllers().flag(ENDLESS_LEASE).start();
    let stackgate = &cluster.stackgate;
    wait_leading(stackgate, true);
    assert!(stackgate.stop().success());
    assert_eq!(holder(&cluster), Value::Null);

    start(stackgate, &["--lease-duration=5s"]);
    wait_leading(stackgate, true);
    let killed = holder(&cluster);
    stackgate.process().kill();
    stackgate.start();
    wait_leading(stackgate, true);
    assert_ne!(holder(&cluster), killed);
}

#[test]
fn of_replicas_that_start_together_one_leads() {
    let cluster = setup().without_controllers().flag(ENDLESS_LEASE).install();
    let replicas = [(); 3].map(|()| cluster.stackgate.replica());
    for replica in &replicas {
        replica.spawn(&[]);
    }
    for replica in &replicas {
        eventually("the outcome", || replica.logs(), |logs| logs.contains("the Lease has a holder"));
    }
    wait_for_lease_reads(&cluster.audit(), 6);
    assert_eq!(replicas.iter().filter(|replica| replica.logs().contains("starting the controllers")).count(), 1);
    assert_eq!(cluster.within("stackgate-system").get(LEASE)["spec"]["leaseTransitions"], 0);
}

#[test]
fn a_stalled_leader_is_replaced_knows_it_on_waking_and_can_lead_again() {
    let cluster = setup().without_controllers().flag("--lease-duration=5s").start();
    let (first, second) = (&cluster.stackgate, cluster.stackgate.replica());
    wait_leading(first, true);
    start(&second, &[]);

    first.process().signal(Signal::STOP);
    wait_leading(&second, true);
    first.process().signal(Signal::CONT);
    assert!(!leads(first));

    assert!(second.stop().success());
    wait_leading(first, true);
    cluster.create(&template("web"));
    cluster.create(&component("web", &json!({"template": "web"})));
    cluster.wait_for("deployment/web");
}

#[test]
fn a_deposed_leader_stops_writing_and_goes_on_reviewing() {
    let cluster = setup().without_controllers().start();
    let system = cluster.within("stackgate-system");
    wait_leading(&cluster.stackgate, true);
    system.patch(LEASE, &json!({"spec": {"holderIdentity": "rival", "leaseDurationSeconds": 3600}}));
    wait_leading(&cluster.stackgate, false);
    wait_for_lease_reads(&cluster.audit(), 2);

    let audit = cluster.audit_from_now();
    cluster.create(&template("web"));
    let admitted = cluster.create(&component("web", &json!({"template": "web"})));
    assert_eq!(admitted["metadata"]["labels"]["stackgate.dev/template"], "web");
    wait_for_lease_reads(&audit, 5);
    assert_eq!((audit.writes(), holder(&cluster)), (vec![], json!("rival")));

    system.patch(LEASE, &json!({"spec": {"holderIdentity": null}}));
    cluster.wait_for("deployment/web");
}

#[test]
fn a_leader_that_cannot_reach_the_api_server_steps_down_and_comes_back_with_it() {
    let cluster = setup().without_controllers().flag("--lease-duration=5s").start();
    wait_leading(&cluster.stackgate, true);
    cluster.stop_api_server();
    wait_leading(&cluster.stackgate, false);
    assert_eq!(cluster.stackgate.ops("/healthz").unwrap().status, 200);

    cluster.restart_api_server();
    wait_leading(&cluster.stackgate, true);
    cluster.stackgate.wait_until_called();
}

#[test]
fn a_restart_writes_nothing_but_the_lease() {
    let cluster = setup().without_controllers().flag("--lease-duration=5s").start();
    cluster.within("stackgate-system").wait_for("secret/stackgate-hash-key");
    assert!(cluster.stackgate.stop().success());

    let audit = cluster.audit_from_now();
    cluster.stackgate.start();
    wait_leading(&cluster.stackgate, true);
    wait_for_lease_reads(&audit, 3);
    assert_eq!((audit.writes(), audit.forbidden()), (vec![], vec![]));
}

#[test]
fn with_stackgate_down_only_a_change_to_the_spec_of_its_own_kinds_is_held_up() {
    let cluster = setup().crd("flux-helmreleases").start();
    let ns = cluster.namespace("outside");
    let object = |api_version: &str, kind: &str, name: &str| json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}});
    cluster.create(&template("web"));
    cluster.create(&component("web", &json!({"template": "web"})));
    cluster.create(&object("stackgate.dev/v1alpha1", "VersionSet", "bare"));
    assert!(cluster.stackgate.stop().success());

    ns.kubectl(&["run", "pod", "--image=nginx"]);
    ns.create(&object("v1", "Secret", "secret"));
    let mut release = object("helm.toolkit.fluxcd.io/v2", "HelmRelease", "release");
    release["spec"] = json!({"interval": "1m", "chartRef": {"kind": "OCIRepository", "name": "chart"}});
    ns.create(&release);
    cluster.delete(&format!("namespace/{ns}"));
    cluster.wait_gone(&format!("namespace/{ns}"));

    for held_up in [
        cluster.try_create(&template("other")),
        cluster.try_patch("component/web", &json!({"spec": {"replicas": 2}})),
        cluster.try_patch("versionset/bare", &json!({"spec": {"templates": {"web": "2"}}})),
    ] {
        let error = held_up.unwrap_err().to_string();
        assert!(error.contains("failed calling webhook"), "{error}");
    }
    for ours in ["component/web", "template/web", "versionset/bare"] {
        cluster.patch(ours, &json!({"metadata": {"labels": {"team": "a"}, "finalizers": null}}));
        cluster.delete(ours);
        cluster.wait_gone(ours);
    }
}
