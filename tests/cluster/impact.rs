//! A Template edit is planned against every live Component, and a Template in use waits for them.

use serde_json::json;
use stackgate_harness::{Cluster, ClusterOnly, Fault, Requests, condition, eventually, unique};

use crate::{
    fixtures::{Web, merged, revisions},
    setup, shared,
};

fn relaxed(object: &str) -> String {
    merged(object.parse().unwrap(), "metadata: {annotations: {stackgate.dev/admission: warn}}").to_string()
}

fn dry_run(ns: &Cluster, object: &str) -> Vec<String> {
    ns.apply(object, &["--dry-run=server"]).succeeded().warnings()
}

#[test]
fn a_breaking_edit_is_refused_with_the_first_ten_components_and_a_count() {
    let ns = shared().namespace("many");
    let web = Web::applied(&ns, "{}");
    for index in 0..12 {
        ns.create(&web.object(&format!("app-{index:02}"), "{replicas: 0, variables: {workers: 16}}"));
    }
    web.run(&ns, "fits", "{}");
    ns.wait_until(&format!("template/{}", web.name), |template| template["status"]["components"] == 13);

    let tighter = web.template("{variables: {workers: {maximum: 8}}}");
    let denial = ns.rejects_in_cluster(
        ClusterOnly::Impact,
        &tighter,
        "spec",
        "would break 12 Components (the first 10 are named, and 2 more are not)",
    );
    for index in 0..12 {
        let line = format!(
            "spec.variables.workers: would break {ns}/app-{index:02}: spec.variables.workers: 16 is above the maximum; use at most 8"
        );
        assert_eq!(denial.contains(&line), index < 10, "{denial}");
    }
    assert!(denial.contains("stackgate.dev/admission: warn") && !denial.contains("/fits"), "{denial}");
}

#[test]
fn a_dry_run_says_who_would_restart_and_changes_nothing() {
    let (one, other) = (shared().namespace("plan-a"), shared().namespace("plan-b"));
    let web = Web::applied(&one, "{}");
    web.run(&one, "follows", "{}");
    web.run(&other, "follows", "{}");
    web.run(&one, "pinned", "{version: '1.26'}");
    web.run(&one, "idle", "{replicas: 0}");

    let upgrade = web.template("{version: '1.28'}");
    let expected = [format!("2 Components will restart: {one}/follows, {other}/follows")];
    assert_eq!(dry_run(&one, &upgrade), expected);
    assert_eq!(one.get(&format!("template/{}", web.name))["metadata"]["generation"], 1);
    let config = dry_run(&one, &web.template("{config: {defaults: {greeting: hi}}}"));
    assert!(config[0].starts_with("3 Components will restart"), "{config:?}");
    assert!(dry_run(&one, &web.template("{description: new, runtime: {serviceAnnotations: {a: b}}}")).is_empty());

    assert_eq!(one.accepts(&upgrade), expected);
    for (name, count) in [("follows", 2), ("pinned", 1)] {
        let component = format!("component/{name}");
        one.wait_until(&component, |component| component["status"]["templateGeneration"] == 2);
        one.wait_ready(&component);
        assert_eq!(revisions(&one, name), count);
    }
}

#[test]
fn an_edit_that_the_cluster_would_refuse_for_some_components_names_those() {
    let ns = shared().namespace("limits");
    let web = Web::applied(&ns, "{}");
    for (name, memory) in [("big-a", "1Gi"), ("big-b", "1Gi"), ("small-a", "64Mi"), ("small-b", "64Mi")] {
        web.run(&ns, name, &format!("{{replicas: 0, variables: {{memory: {memory}}}}}"));
    }
    let edit = |limit: &str| {
        let mut template: serde_json::Value = web.template("{}").parse().unwrap();
        template["spec"]["runtime"]["pod"]["containers"][0]["resources"]["limits"]["memory"] = limit.into();
        template.to_string()
    };
    let denial = ns.rejects_in_cluster(
        ClusterOnly::Impact,
        &edit("512Mi"),
        "spec.variables.memory",
        &format!("would break {ns}/big-b"),
    );
    assert!(denial.contains("would break 2 Components") && !denial.contains("/small"), "{denial}");
    assert!(denial.contains("must be less than or equal to memory limit"), "{denial}");

    let audit = shared().audit_from_now();
    dry_run(&ns, &edit("4Gi"));
    let trials = || {
        let requests = audit.requests().into_iter();
        requests.filter(|request| request.namespace == ns.name() && request.query("dryRun").is_some()).count()
    };
    assert_eq!(eventually("the audit log", trials, |trials| *trials >= 2), 2);
}

#[test]
fn an_edit_says_when_preflight_did_not_cover_all() {
    let cluster = setup().with_proxy().start();
    let (answered, silent) = (cluster.namespace("answered"), cluster.namespace("silent"));
    let web = Web::applied(&answered, "{}");
    web.run(&answered, "web", "{}");
    web.run(&silent, "web", "{}");
    cluster.proxy().inject(Requests::to(&format!("/{silent}/deployments/")).method("PATCH"), Fault::Silence);
    let warnings = dry_run(&answered, &web.template("{version: '1.28'}"));
    let partial =
        "preflight covered only 1 of 2 distinct workloads (no answer in time); the cluster may refuse the rest";
    assert_eq!(warnings, [&format!("2 Components will restart: {answered}/web, {silent}/web"), partial]);
}

#[test]
fn warn_lets_a_template_and_its_components_change_in_one_commit() {
    let ns = shared().namespace("warn");
    let web = Web::applied(&ns, "{variables: {colour: {}}}");
    web.run(&ns, "web", "{variables: {colour: red}}");
    let renamed = web.template("{variables: {colour: null, color: {}}}");
    ns.rejects_in_cluster(ClusterOnly::Impact, &renamed, "spec.variables.colour", &format!("would break {ns}/web"));

    let warnings = ns.accepts(&relaxed(&renamed)).join("\n");
    assert!(warnings.contains(&format!("will break {ns}/web: spec.variables.colour")), "{warnings}");
    ns.wait_condition("component/web", "Ready", false, "Invalid");
    assert_eq!(ns.get("deployment/web")["status"]["readyReplicas"], 1);
    assert!(dry_run(&ns, &web.template("{}")).is_empty(), "taking the edit back restarts nothing");
    assert_eq!(dry_run(&ns, &web.template("{version: '1.28'}")), [format!("1 Component will restart: {ns}/web")]);
    web.run(&ns, "web", "{variables: {color: red}}");
    assert_eq!(revisions(&ns, "web"), 1);
}

#[test]
fn warn_never_relaxes_immutability_storage_or_names() {
    let ns = shared().namespace("firm");
    let web = Web::applied(
        &ns,
        "
        variables: {database: {default: shop, immutable: true}}
        keys: [{name: admin, key: password}]
        storage: [{name: data, size: 2Gi}]",
    );
    web.run(&ns, "db", "{}");
    ns.kubectl(&["create", "secret", "generic", "db-token"]);
    let edits = [
        (
            "{variables: {database: {default: other}}}",
            "spec.variables.database",
            r#"cannot change once it is set; keep "shop""#,
        ),
        ("{storage: [{name: data, size: 1Gi}]}", "spec.storage", "cannot shrink"),
        ("{storage: [{name: data, size: 2Gi, storageClassName: fixed}]}", "spec.storage", "cannot change its class"),
        ("{keys: [{name: admin, key: renamed}]}", "spec.keys", r#"was made with the entry "password""#),
        ("{keys: [{name: admin, key: password}, {name: token}]}", "spec", "is someone else's"),
    ];
    for (edit, path, why) in edits {
        let denial = ns.rejects_in_cluster(ClusterOnly::Impact, &relaxed(&web.template(edit)), path, why);
        assert!(denial.contains("warn does not relax"), "{denial}");
    }
    let changed = relaxed(&web.component("db", "{variables: {database: other}}"));
    ns.rejects_in_cluster(ClusterOnly::LiveObject, &changed, "spec.variables.database", "cannot change once it is set");
    let shrunk = relaxed(&web.component("db", "{storage: {data: {size: 1Gi}}}"));
    ns.rejects_in_cluster(ClusterOnly::LiveObject, &shrunk, "spec.storage.data.size", "cannot shrink");
}

#[test]
fn an_edit_is_also_planned_for_components_that_are_wired_to_its_own() {
    let ns = shared().namespace("wired");
    let database = Web::applied(&ns, "{}");
    let client =
        Web::applied(&ns, "{variables: {db: {type: component}}, config: {defaults: {db: '{{ .Variables.db.Port }}'}}}");
    database.run(&ns, "db", "{}");
    client.run(&ns, "app", "{variables: {db: db}}");
    let moved = dry_run(&ns, &database.template("{runtime: {port: 81}}"));
    assert_eq!(moved, [format!("2 Components will restart: {ns}/app, {ns}/db")]);
}

#[test]
fn a_template_in_use_waits_for_its_components_which_go_on_working() {
    let ns = shared().namespace("in-use");
    let web = Web::applied(&ns, "{}");
    let (template, name) = (format!("template/{}", web.name), unique("web"));
    web.run(&ns, &name, "{}");
    ns.delete(&template);
    let held = ns.wait_until(&template, |seen| seen["status"]["heldBy"].is_array());
    assert_eq!(held["status"]["heldBy"], json!([format!("{ns}/{name}")]));
    assert_eq!(condition(&held, "Ready")["message"], format!("waits for 1 Component to go: {ns}/{name}"));

    web.run(&ns, &name, "{version: '1.28'}");
    assert_eq!(revisions(&ns, &name), 2);
    ns.delete(&format!("component/{name}"));
    ns.wait_gone(&template);
    assert!(!ns.exists(&format!("component/{name}")));
}
