//! `examples/forum.yaml`, with a real PostgreSQL. `images/forum` is its application.

use serde_json::{Value, json};
use stackgate_harness::{Cluster, Output, condition, eventually, unique};

use crate::apps::{apply, busybox, exec, fetch, pod};
use crate::examples::{start, stop};
use crate::installation::{alone, image, install, shared, wait_serving};

const FORUM: &str = include_str!("../../examples/forum.yaml");
/// What the application has noted once the example runs.
const FIRST_EVENTS: [&str; 4] = ["migrate 3.1", "serve 3.1", "serve 3.1", "work 3.1"];

/// Gives a line for each row.
fn sql(ns: &Cluster, statement: &str) -> Vec<String> {
    let rows = ns.kubectl(&["exec", "db-0", "--", "psql", "--quiet", "--tuples-only", "--no-align", "-c", statement]);
    rows.lines().map(str::to_owned).collect()
}

/// Logs in as an application does: through the Service, with the password that the web tier was started with.
fn titles(ns: &Cluster) -> String {
    let script = "PGPASSWORD=$DATABASE_PASSWORD psql -h db -U postgres -tAc 'SELECT title FROM posts ORDER BY id'";
    let read = || ns.try_kubectl(&["exec", "deployment/web", "--", "sh", "-c", script], "");
    eventually("the database to answer", read, Output::success).stdout
}

/// Waits until the application has noted at least so many events, and returns all of them in order.
fn events(ns: &Cluster, count: usize) -> Vec<String> {
    let read = || sql(ns, "SELECT what FROM events ORDER BY id");
    eventually("the application's events", read, |events| events.len() >= count)
}

fn release(ns: &Cluster, version: &str) {
    ns.patch(&format!("stack/{ns}"), &json!({"spec": {"version": version}}));
}

fn rerun(ns: &Cluster, component: &str) {
    let annotations = json!({"stackgate.dev/rerun": unique("now")});
    ns.patch(&format!("component/{component}"), &json!({"metadata": {"annotations": annotations}}));
}

/// The pod templates of the application's three workloads.
fn pod_templates(ns: &Cluster) -> [Value; 3] {
    [
        ns.get("deployment/web")["spec"]["template"].take(),
        ns.get("deployment/worker")["spec"]["template"].take(),
        ns.get("cronjob/digest")["spec"]["jobTemplate"]["spec"]["template"].take(),
    ]
}

fn wait_released(ns: &Cluster, version: &str) {
    let image = format!("registry.example.com/forum:{version}");
    let images = || pod_templates(ns).map(|template| template["spec"]["containers"][0]["image"].clone());
    eventually("the new image everywhere", images, |images| images.iter().all(|found| *found == image));
    for name in ["web", "worker", "digest"] {
        ns.wait_ready(&format!("component/{name}"));
    }
}

fn restart_stackgate(cluster: &Cluster) {
    cluster.kubectl(&["rollout", "restart", "deployment/stackgate"]);
    wait_serving(cluster);
}

/// Has the present leader go over a Component, so that there is nothing left that it might yet do.
fn reconcile(ns: &Cluster, component: &str) {
    let component = format!("component/{component}");
    let edited = ns.patch(&component, &json!({"spec": {"category": unique("seen")}}));
    ns.wait_until(&component, |now| now["status"]["observedGeneration"] == edited["metadata"]["generation"]);
}

#[test]
fn rows_survive_a_new_version_a_new_component_and_a_restart_of_stackgate() {
    let cluster = alone();
    install(&cluster, &image());
    let ns = start(&cluster, "rows", FORUM);
    sql(&ns, "INSERT INTO posts (title) VALUES ('first')");
    let claim = ns.get("pvc/data-db-0")["metadata"]["uid"].take();

    ns.patch("component/db", &json!({"spec": {"version": "17.6"}}));
    ns.wait_ready("component/db");
    assert_eq!(exec(&ns, "db", "echo $PG_VERSION"), "17.6\n");
    assert_eq!(titles(&ns), "first\n");
    sql(&ns, "INSERT INTO posts (title) VALUES ('second')");

    let spec = ns.get("component/db")["spec"].take();
    ns.delete("component/db");
    ns.wait_gone("component/db");
    assert!(!ns.exists("pod/db-0"));
    apply(&ns, "Component", "db", &spec);
    ns.wait_ready("component/db");
    assert_eq!(titles(&ns), "first\nsecond\n");
    ns.wait_ready("component/web");

    let containers = || pod(&ns, "db")["status"]["containerStatuses"].take();
    let before = containers();
    restart_stackgate(&cluster);
    for name in ["db", "web"] {
        reconcile(&ns, name);
        ns.wait_ready(&format!("component/{name}"));
    }
    assert_eq!(containers(), before);
    assert_eq!(titles(&ns), "first\nsecond\n");
    assert_eq!(ns.get("pvc/data-db-0")["metadata"]["uid"], claim);
    // None of this has run the migration again, or restarted the application.
    assert_eq!(events(&ns, 4), FIRST_EVENTS);
    stop(&ns);
}

#[test]
fn a_release_migrates_once_and_no_pod_moves_before_that_has_succeeded() {
    let cluster = alone();
    install(&cluster, &image());
    let ns = start(&cluster, "release", FORUM);
    assert_eq!(events(&ns, 4), FIRST_EVENTS);
    let before = pod_templates(&ns);

    // A long transaction holds the migration up until the test ends it. The server is process 1, and would take an
    // orphan that ends with an error for a crash of its own.
    exec(&ns, "db", "(psql -c 'LOCK posts; SELECT pg_sleep(3600)' || true) >/dev/null 2>&1 &");
    let sessions = |event: &str| sql(&ns, &format!("SELECT pid FROM pg_stat_activity WHERE wait_event = '{event}'"));
    let blocker = eventually("the lock to be taken", || sessions("PgSleep"), |pids| pids.len() == 1).remove(0);
    release(&ns, "3.2");
    let migration = eventually("the migration to wait for it", || sessions("relation"), |pids| pids.len() == 1);
    ns.wait_condition("component/web", "Ready", false, "RunningHook");

    restart_stackgate(&cluster);
    for name in ["web", "worker", "digest"] {
        reconcile(&ns, name);
    }
    assert_eq!(sessions("relation"), migration);
    assert_eq!(pod_templates(&ns), before);
    assert_eq!(fetch(&ns, "worker", "http://web/health"), "3.1 hello\n");

    sql(&ns, &format!("SELECT pg_terminate_backend({blocker})"));
    wait_released(&ns, "3.2");
    assert_eq!(events(&ns, 8)[4..], ["migrate 3.2", "serve 3.2", "serve 3.2", "work 3.2"]);
    assert_eq!(sql(&ns, "INSERT INTO posts (title) VALUES ('new') RETURNING likes"), ["0"]);

    // The task logs in with the config and the password that it inherits.
    rerun(&ns, "digest");
    assert_eq!(events(&ns, 9)[8..], ["digest 3.2"]);
    stop(&ns);
}

#[test]
fn a_failing_migration_leaves_the_old_pods_serving_until_a_rerun_succeeds() {
    let cluster = shared();
    let ns = start(&cluster, "failing", FORUM);
    sql(&ns, "INSERT INTO posts (title) VALUES ('twice'), ('twice')");
    let before = pod_templates(&ns);

    release(&ns, "3.3");
    ns.wait_condition("component/web", "Ready", false, "HookFailed");
    ns.patch("component/web", &json!({"spec": {"config": {"motto": "welcome"}}}));
    let message = ns.wait_condition("component/web", "Ready", false, "HookFailed");
    assert_eq!(condition(&ns.get("component/web"), "Stalled")["status"], "True");
    assert!(message.contains("migrate") && message.contains("code 1"), "{message}");
    let log = ns.kubectl(&logs_command(&message));
    assert!(log.contains("Key (title)=(twice) is duplicated"), "{log}");
    assert_eq!(pod_templates(&ns), before);

    // Pods that are replaced meanwhile come back as they were, with the old config too.
    ns.kubectl(&["delete", "pods", "--selector=stackgate.dev/component=web,!stackgate.dev/hook"]);
    assert_eq!(events(&ns, 6)[4..], ["serve 3.1", "serve 3.1"]);
    assert_eq!(fetch(&ns, "worker", "http://web/health"), "3.1 hello\n");

    sql(&ns, "DELETE FROM posts WHERE id = 2");
    rerun(&ns, "web");
    wait_released(&ns, "3.3");
    assert_eq!(events(&ns, 10)[6..], ["migrate 3.3", "serve 3.3", "serve 3.3", "work 3.3"]);
    assert_eq!(exec(&ns, "worker", "echo $MOTTO"), "welcome\n");
    stop(&ns);
}

/// The arguments of the `kubectl logs` command that a message gives.
fn logs_command(message: &str) -> Vec<&str> {
    let (_, rest) = message.split_once("kubectl ").unwrap_or_else(|| panic!("no command in: {message}"));
    let command = rest.split(['`', '"', ';', ',']).next().unwrap();
    command.split_whitespace().collect()
}

#[test]
fn a_cron_job_dumps_the_database_when_it_is_asked_to() {
    let cluster = shared();
    let ns = start(&cluster, "dump", FORUM);
    ns.wait_condition("component/dump", "Ready", true, "Scheduled");
    sql(&ns, "INSERT INTO posts (title) VALUES ('worth keeping')");

    rerun(&ns, "dump");
    let runs = || ns.list("jobs", "stackgate.dev/component=dump");
    eventually("a dump", runs, |jobs| jobs.iter().any(|job| condition(job, "Complete")["status"] == "True"));

    let mount = json!({"name": "dumps", "mountPath": "/dumps"});
    let command = ["sh", "-c", "cat /dumps/*day.sql"];
    let container = json!({"name": "main", "image": busybox(), "command": command, "volumeMounts": [mount]});
    let volume = json!({"name": "dumps", "persistentVolumeClaim": {"claimName": "dump-dumps"}});
    let spec = json!({"restartPolicy": "Never", "containers": [container], "volumes": [volume]});
    ns.create(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "reader"}, "spec": spec}));
    ns.wait_until("pod/reader", |pod| pod["status"]["phase"] == "Succeeded");
    let dump = ns.kubectl(&["logs", "reader"]);
    assert!(dump.contains("1\tworth keeping\n") && dump.contains("database dump complete"), "{dump}");
    ns.delete("pod/reader");
    stop(&ns);
}
