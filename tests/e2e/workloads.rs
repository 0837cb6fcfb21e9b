//! What Components do on a real kubelet.

use serde_json::{Value, json};
use stackgate_harness::{condition, unique};

use crate::apps::{apply, busybox, database, exec, fetch, pod, serve, start, template, url, web};
use crate::installation::shared;

#[test]
fn a_pod_serves_its_config_through_its_service_and_a_change_rolls_it_once() {
    let cluster = shared();
    let (ns, web) = (cluster.namespace("config"), web(&cluster));
    start(&ns, "web", &web);
    start(&ns, "client", &web);
    let greeting = || {
        let file = fetch(&ns, "client", &format!("{}/config.yaml", url(&ns, "web")));
        serde_saphyr::from_str::<Value>(&file).unwrap()
    };
    let revisions = || ns.names("replicasets", "stackgate.dev/component=web").len();
    assert_eq!((greeting(), revisions()), (json!({"greeting": "hello"}), 1));

    apply(&ns, "Component", "web", &json!({"template": web, "config": {"greeting": "welcome"}}));
    ns.wait_ready("component/web");
    assert_eq!(pod(&ns, "web")["status"]["containerStatuses"][0]["restartCount"], 0);
    assert_eq!((greeting(), revisions()), (json!({"greeting": "welcome"}), 2));
    assert_eq!(exec(&ns, "web", "echo $GREETING"), "welcome\n");
}

#[test]
fn a_file_and_the_password_survive_deleting_the_component_and_then_the_namespace() {
    let cluster = shared();
    let (ns, database) = (cluster.namespace("data"), database(&cluster));
    start(&ns, "db", &database);
    let password = exec(&ns, "db", "printf %s $PASSWORD | tee /data/file");
    assert_eq!(password.len(), 32);
    let found_again = || {
        start(&ns, "db", &database);
        assert_eq!(exec(&ns, "db", "cat /data/file; echo; echo $PASSWORD"), format!("{password}\n{password}\n"));
    };

    ns.delete("component/db");
    ns.wait_gone("component/db");
    assert_eq!(ns.names("pods", ""), [""; 0]);
    found_again();

    ns.delete(&format!("namespace/{ns}"));
    ns.wait_gone(&format!("namespace/{ns}"));
    ns.kubectl(&["create", "namespace", ns.name()]);
    found_again();
}

#[test]
fn a_crash_loop_is_named_in_status() {
    let cluster = shared();
    let ns = cluster.namespace("crash");
    apply(&ns, "Component", "app", &json!({"template": template(&cluster, "crash", "exit 7", &json!({}))}));
    let message = ns.wait_condition("component/app", "Ready", false, "CrashLoopBackOff");
    assert!(message.contains(pod(&ns, "app")["metadata"]["name"].as_str().unwrap()), "{message}");
    ns.delete("component/app");
}

#[test]
fn an_image_that_cannot_be_pulled_is_named_in_status_while_the_old_pod_serves() {
    const MISSING: &str = "localhost/stackgate-e2e/missing:1";
    let cluster = shared();
    let (ns, web) = (cluster.namespace("pull"), web(&cluster));
    start(&ns, "web", &web);
    let old = pod(&ns, "web");

    apply(&ns, "Component", "web", &json!({"template": web, "variables": {"image": MISSING}}));
    let message = ns.wait_condition("component/web", "Ready", false, "ImagePullBackOff");
    assert!(message.contains(MISSING), "{message}");
    let old = ns.get(&format!("pod/{}", old["metadata"]["name"].as_str().unwrap()));
    assert_eq!(condition(&old, "Ready")["status"], "True");
    ns.delete("component/web");
}

#[test]
fn a_stack_stops_dependents_first_and_resources_last_each_after_the_last_has_ended() {
    let cluster = shared();
    let outside = cluster.namespace("witness");
    start(&outside, "witness", &template(&cluster, "witness", &serve("/bin"), &json!({})));
    let witness = url(&outside, "witness");
    fetch(&outside, "witness", &format!("{witness}/sh"));

    // Each takes a while to stop, and tells the witness when it begins and ends.
    let tell = |what: &str| format!("wget -qO- {witness}/step.{{{{ .Name }}}}.{what}");
    let script = format!("trap '{}; sleep 2; {}; exit' TERM; httpd -f -p 8080 & wait", tell("begins"), tell("ends"));
    let module = template(&cluster, "module", &script, &json!({}));
    let resource = template(&cluster, "resource", &script, &json!({"role": "Resource"}));
    let ns = cluster.within(&unique("stack"));
    let stack = format!("stack/{ns}");
    apply(&ns, "Stack", ns.name(), &json!({"deletionPolicy": "Delete"}));
    ns.wait_for(&format!("namespace/{ns}"));
    apply(&ns, "Component", "front", &json!({"template": module, "dependsOn": ["api"]}));
    start(&ns, "api", &module);
    start(&ns, "db", &resource);
    ns.wait_ready("component/front");
    ns.wait_ready(&stack);

    ns.delete(&stack);
    ns.wait_gone(&stack);
    ns.wait_gone(&format!("namespace/{ns}"));
    let log = outside.kubectl(&["logs", "deployment/witness"]);
    let steps: Vec<_> = log.lines().filter_map(|line| Some(line.split_once("/step.")?.1)).collect();
    assert_eq!(steps, ["front.begins", "front.ends", "api.begins", "api.ends", "db.begins", "db.ends"], "{log}");
}

#[test]
fn a_daemon_set_serves_from_every_node() {
    let cluster = shared();
    let ns = cluster.namespace("agent");
    let more = json!({"runtime": {"kind": "DaemonSet", "pod": {"tolerations": [{"operator": "Exists"}]}}});
    start(&ns, "agent", &template(&cluster, "agent", &serve("/etc"), &more));
    let pods = ns.names("pods", "");
    assert_eq!(pods.len(), cluster.names("nodes", "").len());

    start(&ns, "client", &web(&cluster));
    let answered_by = fetch(&ns, "client", "http://agent/hostname");
    assert!(pods.iter().any(|pod| pod == answered_by.trim_end()), "{answered_by}");
}

#[test]
fn a_job_that_fails_has_its_exit_code_and_last_message_in_status_and_runs_again_once_it_is_mended() {
    let cluster = shared();
    let ns = cluster.namespace("job");
    let script = "echo the ledger is locked >/dev/termination-log; exit $CODE";
    let container = json!({"name": "main", "image": busybox(), "command": ["sh", "-c", script]});
    let runtime = json!({"kind": "Job", "job": {"backoffLimit": 0}, "pod": {"containers": [container]}});
    let job = unique("job");
    apply(&ns, "Template", &job, &json!({"config": {"defaults": {"code": "7"}}, "runtime": runtime}));

    apply(&ns, "Component", "import", &json!({"template": job}));
    let message = ns.wait_condition("component/import", "Ready", false, "JobFailed");
    assert!(message.contains("code 7") && message.contains("the ledger is locked"), "{message}");

    apply(&ns, "Component", "import", &json!({"template": job, "config": {"code": "0"}}));
    ns.wait_condition("component/import", "Ready", true, "Completed");
}
