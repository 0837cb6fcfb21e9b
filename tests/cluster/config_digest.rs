//! ConfigDigests, against a stand-in for helm-controller.

use serde_json::{Value, json};
use stackgate_harness::{Chart, Cluster, Fault, HelmController, Requests, contains, eventually};

use crate::{
    fixtures::{merged, object, yaml},
    releases::{release, source, wait_event, wait_reconciled},
    setup, shared,
};

/// A namespace with the ConfigMap `brand` and some releases, installed at revision 1 with the first digest.
struct Site {
    ns: Cluster,
    flux: HelmController,
    /// As kubectl names it.
    digest: String,
    releases: &'static [&'static str],
}

impl Site {
    fn new(cluster: &Cluster, patch: &str, releases: &'static [&'static str]) -> Self {
        Self::with_flux(cluster, patch, releases, HelmController::start)
    }

    fn with_flux(
        cluster: &Cluster,
        patch: &str,
        releases: &'static [&'static str],
        start: fn(&Cluster) -> HelmController,
    ) -> Self {
        let ns = cluster.namespace("digest");
        ns.create(&source("ConfigMap", "brand", "{data: {title: first}}"));
        for name in releases {
            ns.create(&release(name, "site", "{}"));
        }
        let spec = format!(
            "{{debounce: 0s, targets: [{{namespace: {ns}}}],
              sources: [{{kind: ConfigMap, namespace: {ns}, name: brand}}, {{kind: Secret, namespace: {ns}, name: token}}]}}"
        );
        ns.create(&merged(object("ConfigDigest", ns.name(), &spec), &format!("spec: {patch}")));
        let digest = format!("configdigest/{ns}");
        ns.wait_until(&digest, |digest| digest["status"]["upToDate"] == releases.len());
        let site = Self { flux: start(&ns), ns, digest, releases };
        site.wait_revisions(&vec![1; releases.len()]);
        site
    }

    fn status(&self) -> Value {
        self.ns.get(&self.digest)["status"].take()
    }

    /// Makes a change, and waits until the digest has followed.
    fn change<T>(&self, change: impl FnOnce(&Cluster) -> T) {
        let before = self.status()["digest"].take();
        change(&self.ns);
        self.ns.wait_until(&self.digest, |digest| digest["status"]["digest"] != before);
    }

    fn retitle(&self, title: &str) {
        self.change(|ns| ns.patch("configmap/brand", &json!({"data": {"title": title}})));
    }

    fn annotation(&self, release: &str, key: &str) -> Value {
        self.ns.get(&format!("helmrelease/{release}"))["metadata"]["annotations"][key].take()
    }

    fn revisions(&self) -> Vec<i64> {
        let revision = |release: &Value| release["status"]["history"][0]["version"].as_i64().unwrap_or_default();
        self.ns.list("helmrelease", "").iter().map(revision).collect()
    }

    #[track_caller]
    fn wait_revisions(&self, expected: &[i64]) {
        eventually("the revisions", || self.revisions(), |revisions| revisions == expected);
    }

    /// Waits until all are up to date, and asserts how often each was upgraded for that.
    #[track_caller]
    fn settles_at(&self, revisions: &[i64]) {
        let digest = self.ns.wait_ready(&self.digest)["status"]["digest"].take();
        assert_eq!(self.revisions(), revisions);
        for release in self.releases {
            assert_eq!(self.annotation(release, &format!("digest.stackgate.dev/{}", self.ns)), digest);
        }
    }

    /// `expected` is like `a:Upgrading b:Queued`.
    #[track_caller]
    fn wait_pending(&self, expected: &str) {
        let entry = |entry: &Value| format!("{}:{}", entry["name"], entry["reason"]).replace('"', "");
        let pending =
            || self.status()["pending"].as_array().into_iter().flatten().map(entry).collect::<Vec<_>>().join(" ");
        eventually(expected, pending, |pending| pending == expected);
    }
}

#[test]
fn every_change_of_content_forces_one_upgrade_and_nothing_else_does() {
    let site = Site::new(shared(), "{}", &["a", "b"]);
    assert_eq!(site.annotation("a", "reconcile.fluxcd.io/forceAt"), Value::Null);
    site.retitle("second");
    site.settles_at(&[2, 2]);
    assert_eq!(
        site.annotation("a", "reconcile.fluxcd.io/forceAt"),
        site.annotation("a", "reconcile.fluxcd.io/requestedAt")
    );
    assert!(wait_event(&site.ns, "a", "UpgradeRequested").contains(site.ns.name()));
    assert!(wait_event(shared(), site.ns.name(), "UpgradeRequested").starts_with("asked Flux to upgrade"));

    site.ns.patch("configmap/brand", &yaml("{metadata: {labels: {only: metadata}}}"));
    site.ns.patch(&site.digest, &yaml("{spec: {maxInFlight: 9}}"));
    site.settles_at(&[2, 2]);
    site.change(|ns| ns.patch("configmap/brand", &yaml("{binaryData: {logo: AAE=}}")));
    site.settles_at(&[3, 3]);
    site.change(|ns| ns.create(&source("Secret", "token", "{}")));
    site.settles_at(&[4, 4]);
    site.change(|ns| ns.delete("secret/token"));
    site.settles_at(&[5, 5]);
    let metric = || shared().stackgate.metric("stackgate_config_digest_up_to_date", &[("name", site.ns.name())]);
    eventually("the metric", metric, |metric| *metric == Some(2.0));
}

#[test]
fn a_burst_of_edits_is_one_upgrade() {
    let site = Site::new(shared(), "{}", &["a"]);
    site.ns.patch(&site.digest, &yaml("{spec: {debounce: 1h}}"));
    site.settles_at(&[1]);
    for title in ["second", "third", "fourth"] {
        site.ns.patch("configmap/brand", &json!({"data": {"title": title}}));
    }
    site.ns.wait_condition(&site.digest, "Ready", false, "Debouncing");
    site.change(|ns| ns.patch(&site.digest, &yaml("{spec: {debounce: 2s}}")));
    site.settles_at(&[2]);
}

#[test]
fn max_in_flight_waits_for_real_upgrades_and_halts_at_a_failure() {
    let site = Site::new(shared(), "{maxInFlight: 1}", &["a", "b", "c"]);
    site.flux.set("a", Chart::Hangs);
    site.flux.set("b", Chart::RollsBack);
    site.retitle("second");
    site.wait_pending("a:Upgrading b:Queued c:Queued");
    assert_eq!((site.revisions(), &site.status()["inFlight"]), (vec![1, 1, 1], &json!(1)));

    site.flux.set("a", Chart::Succeeds);
    let message = site.ns.wait_condition(&site.digest, "Stalled", true, "UpgradeFailed");
    assert!(message.contains(&format!("{}/b", site.ns)), "{message}");
    site.wait_pending("b:Failed c:Halted");

    site.flux.set("b", Chart::Fails);
    site.retitle("third");
    site.wait_pending("b:Failed a:Halted c:Halted");
    assert_eq!(site.revisions(), [2, 4, 1]);

    site.flux.set("b", Chart::Succeeds);
    site.retitle("mended");
    site.settles_at(&[3, 5, 2]);
}

#[test]
fn a_suspended_release_holds_no_place_and_a_dropped_request_is_made_again() {
    let site = Site::new(shared(), "{maxInFlight: 1}", &["a", "b"]);
    site.ns.patch("helmrelease/a", &yaml("{spec: {suspend: true}}"));
    site.flux.set("b", Chart::AwaitsDependency);
    site.ns.wait_until("helmrelease/b", |b| b["status"]["conditions"][0]["reason"] == "DependencyNotReady");
    site.retitle("second");
    site.wait_pending("a:Suspended b:Dropped");
    site.flux.set("b", Chart::Succeeds);
    site.wait_pending("a:Suspended");
    assert_eq!(site.revisions(), [1, 2]);
    site.ns.patch("helmrelease/a", &yaml("{spec: {suspend: false}}"));
    site.settles_at(&[2, 2]);
}

#[test]
fn before_flux_2_8_a_rollback_that_is_being_retried_still_halts_the_rest() {
    let site = Site::with_flux(shared(), "{maxInFlight: 1}", &["a", "b"], HelmController::start_without_actions);
    site.ns.patch("helmrelease/a", &yaml("{spec: {upgrade: {remediation: {retries: 1}}}}"));
    site.flux.set("a", Chart::RollsBackAndRetries);
    site.retitle("second");
    site.wait_pending("a:Failed b:Halted");
    assert_eq!(site.revisions(), [3, 1]);
    site.flux.set("a", Chart::Succeeds);
    site.settles_at(&[4, 2]);
}

#[test]
fn a_stalled_release_has_failed_and_is_forced_once_the_sources_are_mended() {
    let site = Site::new(shared(), "{maxInFlight: 1}", &["a", "b"]);
    site.flux.set("a", Chart::Stalls);
    site.retitle("second");
    site.wait_pending("a:Failed b:Halted");
    site.flux.set("a", Chart::Succeeds);
    site.retitle("mended");
    site.settles_at(&[3, 2]);
}

#[test]
fn a_release_that_flux_does_not_upgrade_gives_up_its_place_and_is_left_alone_until_it_changes() {
    let site = Site::new(shared(), "{maxInFlight: 1}", &["a", "b", "c"]);
    site.flux.set("a", Chart::AwaitsChart);
    site.flux.set("b", Chart::Drifted);
    site.ns.patch("helmrelease/b", &yaml("{spec: {driftDetection: {mode: warn}}}"));
    site.ns.wait_condition("helmrelease/a", "Ready", false, "SourceNotReady");
    site.retitle("second");
    site.wait_pending("a:Dropped b:Ignored");
    let status = site.status();
    assert_eq!((site.revisions(), &status["inFlight"]), (vec![1, 1, 2], &json!(0)));
    assert!(status["pending"][0]["message"].to_string().contains("SourceNotReady"), "{status}");
    let request = site.annotation("a", &format!("forced.stackgate.dev/{}", site.ns));
    assert_eq!(yaml(request.as_str().unwrap())["attempt"], 1);

    site.flux.set("a", Chart::Succeeds);
    let message = site.ns.wait_condition(&site.digest, "Stalled", true, "UpgradeIgnored");
    assert!(message.contains("driftDetection.mode"), "{message}");
    site.flux.set("b", Chart::Succeeds);
    site.ns.patch("helmrelease/b", &yaml("{spec: {driftDetection: {mode: enabled}}}"));
    site.settles_at(&[2, 2, 2]);
}

#[test]
fn a_change_during_a_first_install_outlasts_patch_conflicts() {
    let cluster = setup().crd("flux-helmreleases").with_proxy().without_controllers().start();
    let site = Site::new(&cluster, "{}", &["a"]);
    let conflicts = cluster.proxy().inject(Requests::to("/helmreleases/new").method("PATCH"), Fault::Status(409));
    site.flux.set("new", Chart::Hangs);
    site.ns.create(&release("new", "site", "{}"));
    site.ns.wait_until("helmrelease/new", |new| new["status"]["conditions"][0]["status"] == "Unknown");
    site.ns.wait_until(&site.digest, |digest| digest["status"]["targets"] == 2);
    // Busy does not last: after a few conflicts the status says PatchFailed.
    let digests = cluster.record("stackgate.dev", "v1alpha1", "ConfigDigest");
    site.retitle("second");
    let second = site.status()["digest"].take();
    let busy = json!({"status": {"digest": second, "pending": [{"name": "new", "reason": "Busy"}]}});
    eventually("new:Busy", || digests.states(), |states| states.iter().any(|state| contains(state, &busy)));
    conflicts.lift();
    let key = format!("digest.stackgate.dev/{}", site.ns);
    eventually("the patch", || site.annotation("new", &key), Value::is_string);
    site.flux.set("new", Chart::Succeeds);
    site.settles_at(&[2, 2]);
}

#[test]
fn an_upgrade_that_began_before_a_change_does_not_count_for_it() {
    let site = Site::new(shared(), "{}", &["a"]);
    site.flux.set("a", Chart::Hangs);
    site.retitle("second");
    site.wait_pending("a:Upgrading");
    site.retitle("third");
    site.wait_pending("a:Busy");
    site.flux.set("a", Chart::Succeeds);
    site.settles_at(&[3]);
}

#[test]
fn a_bad_config_digest_is_refused_with_all_its_problems() {
    let bad = object("ConfigDigest", "bad", "{sources: [], targets: [{}], debounce: soon}").to_string();
    shared().rejects(&bad, "spec.sources", "is empty");
    shared().rejects(&bad, "spec.targets[0]", "would force every HelmRelease");
    shared().rejects(&bad, "spec.debounce", "not a duration");
}

#[test]
fn the_example_upgrades_its_release() {
    assert_eq!(shared().accepts(include_str!("../../examples/flux-config-digest.yaml")), [""; 0]);
    let ns = shared().within("platform");
    ns.wait_until("configdigest/branding", |digest| digest["status"]["upToDate"] == 1);
    let _flux = HelmController::start(&ns);
    ns.wait_ready("helmrelease/dashboard");
    ns.patch("configmap/branding", &yaml("{data: {title: Other}}"));
    ns.wait_until("helmrelease/dashboard", |release| release["status"]["history"][0]["version"] == 2);
}

#[test]
fn no_change_is_lost_to_failed_patches_or_downtime_and_a_restart_forces_nothing() {
    let cluster = setup().crd("flux-helmreleases").with_proxy().without_controllers().start();
    let site = Site::new(&cluster, "{}", &["a", "b"]);
    let patches = || Requests::to("/helmreleases/a").method("PATCH");
    let refusal = cluster.proxy().inject(patches(), Fault::Status(403));
    site.retitle("second");
    site.wait_pending("a:PatchFailed");
    site.retitle("third");
    site.wait_revisions(&[1, 3]);
    let lost = cluster.proxy().inject(patches().times(1), Fault::LoseAnswer);
    refusal.lift();
    lost.wait_hits(1);
    site.settles_at(&[2, 3]);

    // An unreadable source is not an absent one.
    let outage = cluster.proxy().inject(Requests::to("/configmaps/brand"), Fault::Status(403));
    site.ns.patch("configmap/brand", &yaml("{metadata: {labels: {only: metadata}}}"));
    site.ns.wait_condition(&site.digest, "Ready", false, "SourceUnreadable");
    outage.lift();
    site.settles_at(&[2, 3]);

    site.flux.set("a", Chart::Hangs);
    site.change(|ns| {
        cluster.stackgate.stop();
        ns.patch("configmap/brand", &yaml("{data: {title: unseen}}"));
        cluster.stackgate.start();
    });
    site.wait_pending("a:Upgrading");

    cluster.stackgate.stop();
    let audit = cluster.audit_from_now();
    cluster.stackgate.start();
    wait_reconciled(&cluster, "ConfigDigest", 1.0);
    let ours = ["configdigests", "helmreleases", "events"];
    assert_eq!(audit.writes().into_iter().find(|write| ours.contains(&write.resource.as_str())), None);
    site.flux.set("a", Chart::Succeeds);
    site.settles_at(&[3, 4]);

    // One that was stored past the webhook is reported, forces nothing, and can be deleted.
    cluster.delete("validatingwebhookconfiguration/stackgate");
    let spec = "{sources: [], targets: [{selector: {a: 1}}]}";
    stackgate_harness::eventually_ok("the webhook to be forgotten", || {
        cluster.try_create(&object("ConfigDigest", "garbled", spec))
    });
    assert!(
        cluster
            .wait_condition("configdigest/garbled", "Stalled", true, "Invalid")
            .starts_with("spec.targets[0].selector")
    );
    site.retitle("last");
    site.settles_at(&[4, 5]);
    cluster.delete("configdigest/garbled");
    cluster.wait_gone("configdigest/garbled");
}
