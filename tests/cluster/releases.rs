//! `release` Templates: monitors for Flux HelmReleases, and life with and without Flux.

use serde_json::{Value, json};
use stackgate_harness::{
    Cluster, ClusterOnly, Environment, Fault, HelmController, Requests, eventually, eventually_ok, unique,
};

use crate::{
    fixtures::{merged, object, yaml},
    setup, shared,
};

/// A HelmRelease of a chart, with a patch to its `spec`.
pub fn release(name: &str, chart: &str, patch: &str) -> Value {
    let chart = json!({"spec": {"chart": chart, "sourceRef": {"kind": "HelmRepository", "name": "charts"}}});
    let spec = json!({"interval": "10m", "chart": chart});
    let release = json!({"apiVersion": "helm.toolkit.fluxcd.io/v2", "kind": "HelmRelease", "metadata": {"name": name}, "spec": spec});
    merged(release, &format!("spec: {patch}"))
}

/// A ConfigMap or Secret, with `body` in YAML.
pub fn source(kind: &str, name: &str, body: &str) -> Value {
    merged(json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}}), body)
}

/// The message of an event about the object of that name.
#[track_caller]
pub fn wait_event(ns: &Cluster, name: &str, reason: &str) -> String {
    eventually_ok(&format!("an event {reason} about {name}"), || {
        let events = ns.list("events", "");
        let event = events.iter().find(|event| event["involvedObject"]["name"] == name && event["reason"] == reason);
        event.and_then(|event| event["message"].as_str()).map(str::to_owned).ok_or_else(|| json!(events))
    })
}

/// Waits until this process has reconciled so many objects of a kind.
pub fn wait_reconciled(cluster: &Environment, kind: &str, count: f64) {
    let done = || cluster.stackgate.metric("stackgate_reconciles_total", &[("kind", kind), ("result", "success")]);
    eventually(&format!("{count} reconciles of {kind}"), done, |done| *done >= Some(count));
}

/// The Template for the chart of the same name, with a patch to its `spec`.
fn template(chart: &str, patch: &str) -> Value {
    let spec = "{release: {defaults: {replicas: 1}}, monitors: [{name: '{{ .Release.Name }}', kind: db,
        selector: {app: '{{ .Release.Name }}'}, replicas: '{{ .Values.replicas }}'}]}";
    let mut template = object("Template", chart, spec);
    template["spec"]["release"]["chart"] = chart.into();
    merged(template, &format!("spec: {patch}"))
}

/// A namespace, and a chart that has a Template.
fn charted(cluster: &Cluster, prefix: &str) -> (Cluster, String) {
    let chart = unique("chart");
    cluster.create(&template(&chart, "{}"));
    (cluster.namespace(prefix), chart)
}

#[track_caller]
fn wait_replicas(ns: &Cluster, monitor: &str, replicas: i32) -> Value {
    ns.wait_until(&format!("workloadmonitor/{monitor}"), |monitor| monitor["spec"]["replicas"] == replicas)
}

#[test]
fn monitors_follow_defaults_values_from_and_inline_values() {
    let (ns, chart) = charted(shared(), "values");
    let from = "{valuesFrom: [{kind: ConfigMap, name: base, optional: true},
        {kind: Secret, name: size, valuesKey: count, targetPath: replicas, optional: true}]}";
    let created = ns.create(&release("db", &chart, from));
    let monitor = wait_replicas(&ns, "db", 1);
    assert_eq!(monitor["metadata"]["labels"]["stackgate.dev/release"], "db");
    assert_eq!(monitor["metadata"]["ownerReferences"][0]["uid"], created["metadata"]["uid"]);

    ns.create(&source("ConfigMap", "base", "{data: {values.yaml: 'replicas: 2'}}"));
    wait_replicas(&ns, "db", 2);
    ns.create(&source("Secret", "size", "{stringData: {count: '3'}}"));
    wait_replicas(&ns, "db", 3);
    ns.patch("secret/size", &yaml("{stringData: {count: '4'}}"));
    wait_replicas(&ns, "db", 4);
    ns.patch("helmrelease/db", &yaml("{spec: {values: {replicas: 5}}}"));
    wait_replicas(&ns, "db", 5);

    ns.patch("workloadmonitor/db", &yaml("{spec: {replicas: 9}}"));
    wait_replicas(&ns, "db", 5);
    ns.delete("workloadmonitor/db");
    wait_replicas(&ns, "db", 5);
    ns.delete("helmrelease/db");
    ns.wait_gone("workloadmonitor/db");
}

#[test]
fn a_bare_chart_ref_with_a_long_name_gets_monitors_once_it_is_deployed() {
    let (ns, chart) = charted(shared(), "chart-ref");
    let name = "r".repeat(70);
    ns.create(&release(&name, "", &format!("{{chart: null, chartRef: {{kind: OCIRepository, name: {chart}}}}}")));
    ns.create(&release("remote", &chart, "{kubeConfig: {secretRef: {name: far}}}"));
    ns.create(&release("plain", &chart, "{}"));
    assert_eq!(wait_replicas(&ns, "plain", 1)["spec"]["version"], Value::Null);
    assert_eq!(ns.names("workloadmonitor", ""), ["plain"]);

    let _flux = HelmController::start(&ns);
    let monitors = eventually(
        "both monitors",
        || ns.list("workloadmonitor", ""),
        |all| all.len() == 2 && all.iter().all(|monitor| monitor["spec"]["version"] == HelmController::CHART_VERSION),
    );
    let metadata = &monitors[1]["metadata"];
    assert_eq!(metadata["name"].as_str().map(str::len), Some(53));
    assert_eq!(metadata["labels"]["stackgate.dev/release"].as_str().map(str::len), Some(63));
    assert_eq!(metadata["annotations"]["stackgate.dev/release"], name);
}

#[test]
fn monitors_go_when_their_template_stops_matching_or_goes() {
    let (ns, chart) = charted(shared(), "unmatched");
    for name in ["kept", "left"] {
        ns.create(&release(name, &chart, "{}"));
        wait_replicas(&ns, name, 1);
    }
    let narrower = template(&chart, "{release: {excludePrefixes: [le]}}").to_string();
    let warned = |warnings: &Vec<String>| warnings.contains(&format!("1 HelmRelease will lose monitors: {ns}/left"));
    eventually("a warning", || ns.apply(&narrower, &["--dry-run=server"]).warnings(), warned);
    ns.accepts(&narrower);
    ns.wait_gone("workloadmonitor/left");
    assert!(ns.exists("workloadmonitor/kept"));
    ns.delete(&format!("template/{chart}"));
    ns.wait_gone("workloadmonitor/kept");
}

#[test]
fn a_release_that_fails_or_does_not_decode_keeps_its_monitors_and_holds_up_no_other() {
    let (ns, chart) = charted(shared(), "failing");
    let cases = [
        ("garbled", "{values: garbage}", "Unreadable", "spec.values: has a form that Stackgate cannot read"),
        ("wrong", "{values: {replicas: many}}", "RenderFailed", r#"spec.monitors[0].replicas: "many" is not a count"#),
        ("lacking", "{valuesFrom: [{kind: Secret, name: s}]}", "ValuesUnavailable", r#"Secret "s" does not exist"#),
    ];
    for (name, patch, reason, part) in cases {
        ns.create(&release(name, &chart, "{}"));
        let before = wait_replicas(&ns, name, 1);
        ns.patch(&format!("helmrelease/{name}"), &json!({"spec": yaml(patch)}));
        let message = wait_event(&ns, name, reason);
        assert!(message.contains(part), "{message}");
        let after = ns.get(&format!("workloadmonitor/{name}"));
        assert_eq!((&after["spec"], &after["metadata"]["uid"]), (&before["spec"], &before["metadata"]["uid"]));
    }
    assert_eq!(shared().stackgate.metric("stackgate_release_problem", &[("namespace", ns.name())]), Some(3.0));
    ns.delete("helmrelease/garbled");
    ns.wait_gone("workloadmonitor/garbled");
}

#[test]
fn a_name_that_is_taken_is_left_alone_until_it_is_free() {
    let (ns, chart) = charted(shared(), "taken");
    ns.create(&object("WorkloadMonitor", "db", "{selector: {by: hand}, replicas: 7}"));
    ns.create(&release("db", &chart, "{}"));
    assert!(
        wait_event(&ns, "db", "MonitorConflict")
            .contains(r#"WorkloadMonitor "db", which exists and is someone else's"#)
    );
    wait_replicas(&ns, "db", 7);
    ns.delete("workloadmonitor/db");
    wait_replicas(&ns, "db", 1);

    ns.create(&release("twin", &chart, "{releaseName: db, values: {replicas: 2}}"));
    assert!(wait_event(&ns, "twin", "MonitorConflict").contains(&format!("belongs to HelmRelease {ns}/db")));
    ns.delete("helmrelease/db");
    wait_replicas(&ns, "db", 2);
}

#[test]
fn a_template_is_tried_on_live_releases_and_repeats_nothing_of_their_secrets() {
    let (ns, chart) = charted(shared(), "impact");
    let marker = unique("hunter");
    ns.create(&source("Secret", "s", &format!("{{stringData: {{values.yaml: 'password: {marker}'}}}}")));
    ns.create(&source("ConfigMap", "c", "{data: {values.yaml: 'shards: many'}}"));
    ns.create(&release("db", &chart, "{valuesFrom: [{kind: ConfigMap, name: c}, {kind: Secret, name: s}]}"));
    wait_replicas(&ns, "db", 1);
    let with = |replicas: &str| {
        template(&chart, &format!("{{monitors: [{{name: db, selector: {{a: b}}, replicas: '{replicas}'}}]}}"))
    };

    let sharded = with("{{ .Values.shards }}").to_string();
    let denial = ns.rejects_in_cluster(
        ClusterOnly::Impact,
        &sharded,
        "spec.monitors[0].replicas",
        &format!("would break {ns}/db"),
    );
    assert!(
        denial.contains(r#""many" is not a count"#) && denial.contains("stackgate.dev/admission: warn"),
        "{denial}"
    );
    ns.patch("helmrelease/db", &yaml("{spec: {values: {shards: 3}}}"));
    let warnings = ns.accepts(&sharded).join("\n");
    assert!(warnings.contains(r#".Values has no default for "shards""#), "{warnings}");
    wait_replicas(&ns, "db", 3);

    let telling = with("{{ fail .Values.password }}");
    let denial = ns.rejects_in_cluster(
        ClusterOnly::Impact,
        &telling.to_string(),
        "spec.monitors[0].replicas",
        "the cause is not shown",
    );
    let warnings = ns
        .accepts(&merged(telling, "{metadata: {annotations: {stackgate.dev/admission: warn}}}").to_string())
        .join("\n");
    assert!(warnings.contains("this Template will break 1 HelmRelease"), "{warnings}");
    let event = wait_event(&ns, "db", "RenderFailed");
    for text in [denial, warnings, event, ns.get(&format!("template/{chart}")).to_string(), shared().stackgate.logs()] {
        assert!(!text.contains(&marker), "{text}");
    }
    wait_replicas(&ns, "db", 3);
}

#[test]
fn a_template_that_fails_on_its_own_defaults_is_refused_before_any_release_matches() {
    let ns = shared().namespace("defaults");
    let with = |fields: &str| {
        let patch =
            format!("{{release: {{defaults: {{p: small}}}}, monitors: [{{name: db, selector: {{a: b}}, {fields}}}]}}");
        template(&unique("chart"), &patch).to_string()
    };
    ns.rejects(&with("labels: {preset: '{{ .Values.p | quote }}'}"), "spec.monitors[0].labels.preset", "drop `quote`");
    ns.rejects(&with("replicas: '{{ .Values.p }}'"), "spec.monitors[0].replicas", r#""small" is not a count"#);
    let warnings = ns.accepts(&with("replicas: '{{ .Values.size }}'"));
    assert!(warnings.len() == 1 && warnings[0].contains(r#"no default for "size""#), "{warnings:?}");
}

#[test]
fn monitors_take_what_real_charts_write() {
    let ns = shared().namespace("real");
    let chart = unique("chart");
    let monitors = r#"{monitors: [{name: "{{ .Release.Name }}\n", kind: '{{ .Chart.Name }}', type: 'v{{ .Chart.AppVersion }}',
        selector: {managed-by: '{{ .Release.Service }}', role: '{{ toJson .Values.role }}'}}]}"#;
    ns.accepts(&template(&chart, monitors).to_string());
    ns.create(&release("ws", &chart, "{}"));
    let _flux = HelmController::start(&ns);
    let type_ = format!("v{}", HelmController::APP_VERSION);
    let monitor = ns.wait_until("workloadmonitor/ws", |monitor| monitor["spec"]["type"] == type_);
    assert_eq!(monitor["spec"]["kind"], chart);
    assert_eq!(monitor["spec"]["selector"], json!({"managed-by": "Helm"}));
}

#[test]
fn a_status_alone_puts_no_monitor_into_another_namespace() {
    let (ns, chart) = charted(shared(), "tenant");
    let other = shared().namespace("other");
    HelmController::install_into(&other, "db", other.name());
    ns.create(&release("db", &chart, &format!("{{releaseName: db, targetNamespace: {other}}}")));
    let time = "2026-01-01T00:00:00Z";
    let revision = json!({
        "version": 1, "status": "deployed", "name": "db", "namespace": other.name(), "chartName": chart,
        "chartVersion": "1.0.0", "digest": "sha256:0", "configDigest": "sha256:0", "firstDeployed": time, "lastDeployed": time,
    });
    ns.patch("helmrelease/db/status", &json!({"status": {"history": [revision]}}));
    assert!(wait_event(&ns, "db", "TargetNamespaceUnconfirmed").contains(other.name()));
    assert_eq!(other.names("workloadmonitor", ""), [""; 0]);

    other.patch("serviceaccount/db", &json!({"metadata": {"labels": {"helm.toolkit.fluxcd.io/namespace": ns.name()}}}));
    wait_replicas(&other, "db", 1);
}

#[test]
fn the_example_gives_a_quorum_and_a_monitor_per_worker() {
    assert_eq!(shared().accepts(include_str!("../../examples/flux-monitors.yaml")), [""; 0]);
    let ns = shared().within("accounting");
    assert_eq!(wait_replicas(&ns, "books", 5)["spec"]["minReplicas"], 3);
    wait_replicas(&ns, "books-invoices", 4);
    wait_replicas(&ns, "books-reports", 2);
    assert_eq!(ns.names("workloadmonitor", "stackgate.dev/release=books").len(), 3);
}

#[test]
fn flux_may_come_fail_and_go_and_releases_may_change_while_stackgate_is_down() {
    let cluster = setup().with_proxy().without_controllers().start();
    let (ns, chart) = charted(&cluster, "flux");
    let [near, far] = ["near", "far"].map(|prefix| cluster.namespace(prefix));
    let spec = "{sources: [{kind: Secret, namespace: a, name: b}], targets: [{name: nobody}], debounce: 0s}";
    cluster.create(&object("ConfigDigest", "early", spec));
    cluster.wait_condition("configdigest/early", "Ready", false, "FluxUnavailable");

    cluster.install_crd("flux-helmreleases");
    cluster.wait_condition("configdigest/early", "Ready", true, "NoTargets");
    let flux = HelmController::start(&ns);
    for name in ["moved", "deleted", "steady"] {
        ns.create(&release(name, &chart, &format!("{{releaseName: {name}, targetNamespace: {near}}}")));
        assert_eq!(wait_replicas(&near, name, 1)["metadata"]["ownerReferences"], Value::Null);
        near.wait_condition(&format!("workloadmonitor/{name}"), "Ready", false, "Unavailable");
    }

    // A denial rests on fresh reads, though the watch has gone silent.
    cluster.proxy().silence_watches("/helmreleases");
    for name in ["moved", "deleted", "steady"] {
        ns.patch(&format!("helmrelease/{name}"), &yaml("{spec: {values: {replicas: 1}}}"));
    }
    let strict = json!({"spec": {"release": {"defaults": null}}});
    ns.patch(&format!("template/{chart}"), &strict);
    ns.wait_ready(&format!("template/{chart}"));

    cluster.stackgate.stop();
    let audit = cluster.audit_from_now();
    cluster.stackgate.start();
    wait_reconciled(&cluster, "HelmRelease", 3.0);
    wait_reconciled(&cluster, "WorkloadMonitor", 3.0);
    assert_eq!([audit.writes_in(&ns), audit.writes_in(&near)].concat(), []);

    cluster.stackgate.stop();
    drop(flux);
    ns.delete("helmrelease/deleted");
    let mut moved = ns.patch("helmrelease/moved", &json!({"spec": {"targetNamespace": far.name()}}));
    HelmController::install_into(&ns, "moved", far.name());
    moved["status"]["history"][0]["namespace"] = far.name().into();
    ns.patch("helmrelease/moved/status", &json!({"status": moved["status"]}));
    let outage = cluster.proxy().inject(Requests::to("/helmreleases"), Fault::Status(404));
    cluster.stackgate.start();
    wait_reconciled(&cluster, "HelmRelease", 3.0);
    cluster.wait_condition("configdigest/early", "Ready", false, "FluxUnavailable");
    assert_eq!(near.names("workloadmonitor", ""), ["deleted", "moved", "steady"]);

    outage.lift();
    wait_replicas(&far, "moved", 1);
    eventually("the old monitors to go", || near.names("workloadmonitor", ""), |names| *names == ["steady"]);

    cluster.delete("customresourcedefinition/helmreleases.helm.toolkit.fluxcd.io");
    near.wait_gone("workloadmonitor/steady");
    cluster.wait_condition("configdigest/early", "Ready", false, "FluxUnavailable");
    ns.create(&object("WorkloadMonitor", "still", "{selector: {a: b}, minReplicas: 0}"));
    ns.wait_ready("workloadmonitor/still");
}
