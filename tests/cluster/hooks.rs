//! Hooks around a rollout, and the processes of one application that follow it: `inherit` and `rollAfter`.

use serde_json::{Value, json};
use stackgate_harness::{Cluster, Environment, PodStep, condition, eventually};

use crate::{
    fixtures::{Web, revisions},
    jobs::{CRON_JOB, assert_at_rest, container, rerun, set_version},
    private, shared,
    stacks::{new_stack, stack_of, wait_all_ready, wait_message},
};

const WEB: &str = "component/web";

/// Gives a [`Web`] a migration. The version decides how that ends, as it does for any Job's pod.
const MIGRATES: &str = "hooks: [{name: migrate, when: BeforeRollout, backoffLimit: 0, container: {args: [migrate]}}]";

/// A patch that makes a Template inherit from the Component `web`, in place of config of its own.
const INHERITS: &str = "{config: null, variables: {app: {type: component, default: web}}, runtime: {inherit: app}}";

/// The hook, or else the Component, of each pod that has started, in order.
fn started(cluster: &Environment, ns: &Cluster) -> Vec<String> {
    let starts = cluster.kubelet.history(ns).into_iter().filter(|event| event.step == PodStep::Started);
    starts.map(|event| event.labels.get("stackgate.dev/hook").cloned().unwrap_or(event.component)).collect()
}

fn image(ns: &Cluster, workload: &str) -> Value {
    container(&ns.get(workload))["image"].clone()
}

/// Waits until the migration of this version has a running pod, and returns its Job.
fn wait_migrating(ns: &Cluster, version: &str) -> Value {
    let image = format!("nginx:{version}");
    ns.wait_until("job/web-migrate", |job| container(job)["image"] == image && job["status"]["ready"] == 1)
}

/// The `greeting` that the pods of a workload or hook get in their environment.
fn greeting(ns: &Cluster, workload: &str) -> Value {
    let workload = ns.get(workload);
    let source = container(&workload)["envFrom"][0]["configMapRef"]["name"].as_str().unwrap();
    ns.get(&format!("configmap/{source}"))["data"]["GREETING"].clone()
}

#[test]
fn a_hook_sees_the_new_config_and_ends_before_the_pods_or_their_config_change() {
    let ns = shared().namespace("hook");
    Web::applied(&ns, MIGRATES).run(&ns, "web", "{}");
    assert_eq!(started(shared(), &ns), ["migrate", "web"]);

    ns.patch(WEB, &json!({"spec": {"version": "keeps-running", "config": {"greeting": "hi"}}}));
    assert_eq!(container(&wait_migrating(&ns, "keeps-running"))["args"], json!(["migrate"]));
    assert!(ns.wait_condition(WEB, "Ready", false, "RunningHook").contains(r#"hook "migrate""#));
    assert_eq!([greeting(&ns, "job/web-migrate"), greeting(&ns, "deployment/web")], ["hi", "hello"]);
    assert_eq!(image(&ns, "deployment/web"), "nginx:1.27");

    shared().kubelet.finish(&ns, "", 0);
    ns.wait_ready(WEB);
    assert_eq!(greeting(&ns, "deployment/web"), "hi");
    assert_at_rest(&ns, &[WEB]);
    assert_eq!(started(shared(), &ns), ["migrate", "web", "migrate", "web"]);
}

#[test]
fn a_failed_hook_leaves_the_old_pods_and_config_until_a_rerun_or_another_version_succeeds() {
    let ns = shared().namespace("hook-fails");
    Web::applied(&ns, MIGRATES).run(&ns, "web", "{}");
    let pods = ns.names("pod", "stackgate.dev/component=web");
    ns.patch(WEB, &json!({"spec": {"version": "fails", "config": {"greeting": "hi"}}}));
    let message = ns.wait_condition(WEB, "Stalled", true, "HookFailed");
    for part in [r#"hook "migrate""#, "code 3", "it has failed", &format!("kubectl -n {ns} logs job/web-migrate")] {
        assert!(message.contains(part), "no {part:?} in {message:?}");
    }
    assert_eq!(ns.list("pod", "stackgate.dev/hook-of=web")[0]["status"]["phase"], "Failed");
    assert_eq!(ns.names("pod", "stackgate.dev/component=web"), pods);
    assert_eq!(greeting(&ns, "deployment/web"), "hello");

    shared().kubelet.finish(&ns, "", 7);
    set_version(&ns, WEB, "keeps-running");
    wait_message(&ns, WEB, "code 7");
    assert_eq!(revisions(&ns, "web"), 1);
    shared().kubelet.finish(&ns, "", 0);
    rerun(&ns, WEB, "again");
    ns.wait_ready(WEB);
    assert_eq!(started(shared(), &ns), ["migrate", "web", "migrate", "migrate", "migrate", "web"]);

    set_version(&ns, WEB, "fails");
    ns.wait_condition(WEB, "Ready", false, "HookFailed");
    set_version(&ns, WEB, "2");
    ns.wait_ready(WEB);
    assert_eq!((image(&ns, "deployment/web"), revisions(&ns, "web")), (json!("nginx:2"), 3));
}

#[test]
fn going_back_from_a_failed_hook_runs_nothing_and_rolls_nothing() {
    let ns = shared().namespace("hook-back");
    Web::applied(&ns, MIGRATES).run(&ns, "web", "{version: '1'}");
    set_version(&ns, WEB, "fails");
    ns.wait_condition(WEB, "Ready", false, "HookFailed");
    set_version(&ns, WEB, "1");
    assert_at_rest(&ns, &[WEB]);
    assert_eq!(started(shared(), &ns), ["migrate", "web", "migrate"]);
}

#[test]
fn a_hook_of_a_stateful_set_gets_no_claim_and_is_replaced_if_it_cannot_start() {
    let ns = shared().namespace("hook-set");
    let web = Web::applied(
        &ns,
        "
storage: [{name: data, size: 1Gi, mountPath: /data}]
config: {secret: true}
hooks: [{name: migrate, when: BeforeRollout, container: {command: [migrate], args: []}}]
runtime:
  kind: StatefulSet
  pod: {containers: [{name: web, image: 'nginx:{{ .Version }}', args: [serve, '{{ .Replicas }}']}]}",
    );
    ns.accepts(&web.component("web", "{replicas: 1, version: never-pulls}"));
    wait_message(&ns, WEB, r#"hook "migrate" is running, but pod"#);
    set_version(&ns, WEB, "2");
    ns.wait_ready(WEB);
    let job = ns.get("job/web-migrate");
    assert_eq!([&container(&job)["command"], &container(&job)["args"]], [&json!(["migrate"]), &Value::Null]);
    assert_eq!(container(&job)["envFrom"][0]["secretRef"]["name"], "web.hook-env");
    let volumes = job["spec"]["template"]["spec"]["volumes"].as_array().unwrap();
    assert!(volumes.contains(&json!({"name": "data", "emptyDir": {}})), "{volumes:?}");

    // The count is in the pod, and still no reason to migrate.
    ns.kubectl(&["scale", WEB, "--replicas=2"]);
    assert_at_rest(&ns, &[WEB]);
    assert_eq!(container(&ns.get("statefulset/web"))["args"], json!(["serve", "2"]));
    assert_eq!(ns.get("job/web-migrate")["metadata"]["uid"], job["metadata"]["uid"]);

    ns.accepts(&web.template("{hooks: null}"));
    for gone in ["job/web-migrate", "secret/web.hook-env", "secret/web.hook-config"] {
        ns.wait_gone(gone);
    }
}

#[test]
fn hooks_run_in_list_order_and_ready_waits_for_those_after_the_rollout() {
    let ns = shared().namespace("hook-after");
    let hooks = "
hooks:
  - {name: smoke, when: AfterRollout, backoffLimit: 0, container: {args: [keeps-running]}}
  - {name: schema, when: BeforeRollout, container: {image: tools}}
  - {name: unwanted, when: BeforeRollout, condition: '{{ .Stack.Debug }}', container: {image: tools}}
  - {name: data, when: BeforeRollout, container: {image: tools}}";
    ns.accepts(&Web::applied(&ns, hooks).component("web", "{version: never-pulls}"));
    ns.wait_condition(WEB, "Ready", false, "ImagePullBackOff");
    assert_eq!(ns.names("job", ""), ["web-data", "web-schema"]);

    let before = started(shared(), &ns).len();
    set_version(&ns, WEB, "2");
    wait_message(&ns, WEB, r#"hook "smoke" is running"#);
    shared().kubelet.finish(&ns, "", 1);
    assert!(ns.wait_condition(WEB, "Ready", false, "HookFailed").contains(r#"hook "smoke""#));
    assert_eq!(started(shared(), &ns)[before..], ["schema", "data", "web", "smoke"]);

    shared().kubelet.finish(&ns, "", 0);
    rerun(&ns, WEB, "again");
    ns.wait_ready(WEB);
    assert_at_rest(&ns, &[WEB]);
}

#[test]
fn a_newer_edit_lets_a_running_hook_end_and_then_runs_its_own() {
    let ns = shared().namespace("hook-twice");
    Web::applied(&ns, MIGRATES).run(&ns, "web", "{}");
    set_version(&ns, WEB, "keeps-running");
    let running = wait_migrating(&ns, "keeps-running");
    ns.patch(WEB, &json!({"spec": {"version": "3", "config": {"greeting": "hi"}}}));
    ns.wait_condition(WEB, "Ready", false, "RunningHook");
    assert_eq!(ns.get("job/web-migrate")["metadata"], running["metadata"]);
    assert_eq!(greeting(&ns, "job/web-migrate"), "hello");

    shared().kubelet.finish(&ns, "", 0);
    ns.wait_ready(WEB);
    assert_eq!([image(&ns, "job/web-migrate"), image(&ns, "deployment/web")], ["nginx:3", "nginx:3"]);
    assert_eq!(started(shared(), &ns), ["migrate", "web", "migrate", "migrate", "web"]);
}

#[test]
fn a_hook_has_a_new_key_and_account_but_no_second_container_and_no_place_in_the_service_or_budget() {
    let ns = shared().namespace("hook-pod");
    let web = Web::applied(&ns, "{runtime: {disruptionBudget: {minAvailable: 1}}}");
    web.run(&ns, "web", "{replicas: 2}");
    ns.wait_until("poddisruptionbudget/web", |budget| budget["status"]["disruptionsAllowed"] == 1);
    ns.accepts(&web.template(
        "{keys: [{name: admin, env: PASSWORD}], \
          hooks: [{name: migrate, when: BeforeRollout, container: {args: [keeps-running]}}], \
          runtime: {serviceAccount: {}, pod: {containers: [\
            {name: web, image: 'nginx:2', readinessProbe: {tcpSocket: {port: 80}}}, {name: proxy, image: proxy}]}}}",
    ));
    wait_migrating(&ns, "2");
    let pod = &ns.list("pod", "stackgate.dev/hook=migrate")[0]["spec"];
    assert_eq!(pod["serviceAccountName"], "web");
    assert_eq!(pod["containers"].as_array().unwrap().len(), 1);
    assert_eq!(pod["containers"][0]["readinessProbe"], Value::Null);
    assert!(pod["containers"][0]["env"].to_string().contains("PASSWORD"));
    let selectors = [
        ns.get("service/web")["spec"]["selector"].clone(),
        ns.get("poddisruptionbudget/web")["spec"]["selector"]["matchLabels"].clone(),
    ];
    for selector in selectors {
        let labels = selector.as_object().unwrap().iter();
        let labels: Vec<String> = labels.map(|(key, value)| format!("{key}={}", value.as_str().unwrap())).collect();
        assert_eq!(ns.names("pod", &labels.join(",")).len(), 2);
    }

    shared().kubelet.finish(&ns, "", 0);
    ns.wait_until("deployment/web", |deployment| container(deployment)["image"] == "nginx:2");
    ns.wait_ready(WEB);
}

#[test]
fn scaling_and_switching_the_stack_off_and_on_run_no_hook() {
    let ns = new_stack(shared(), "hook-scale", "{}");
    Web::applied(&ns, MIGRATES).run(&ns, "web", "{replicas: 1}");
    let migrations = || started(shared(), &ns).iter().filter(|name| *name == "migrate").count();
    ns.kubectl(&["scale", WEB, "--replicas=2"]);
    assert_eq!(ns.wait_ready(WEB)["status"]["readyReplicas"], 2);
    for disabled in [true, false] {
        ns.patch(&stack_of(&ns), &json!({"spec": {"disabled": disabled}}));
        wait_all_ready(&ns, 1);
    }
    assert_eq!(migrations(), 1);

    ns.patch(&stack_of(&ns), &json!({"spec": {"disabled": true, "version": "fails"}}));
    ns.wait_condition(WEB, "Ready", true, "Disabled");
    assert_at_rest(&ns, &[WEB]);
    assert_eq!(migrations(), 1);
    ns.patch(&stack_of(&ns), &json!({"spec": {"disabled": false}}));
    ns.wait_condition(WEB, "Ready", false, "HookFailed");
    ns.kubectl(&["scale", WEB, "--replicas=3"]);
    ns.wait_until("deployment/web", |deployment| deployment["status"]["readyReplicas"] == 3);
    assert_eq!((image(&ns, "deployment/web"), migrations()), (json!("nginx:1.27"), 2));
}

#[test]
fn teardown_waits_for_the_pod_of_a_hook() {
    let ns = shared().namespace("hook-gone");
    ns.accepts(&Web::applied(&ns, MIGRATES).component("web", "{version: keeps-running}"));
    wait_migrating(&ns, "keeps-running");
    shared().kubelet.hold_termination(&ns, "");
    ns.delete(WEB);
    eventually("the hook to stop", || shared().kubelet.history(&ns).len(), |steps| *steps > 1);
    ns.wait_condition(WEB, "Ready", false, "Deleting");
    shared().kubelet.release_termination(&ns, "");
    ns.wait_gone(WEB);
    assert!(ns.names("pod", "").is_empty());
    ns.wait_gone("job/web-migrate");
}

#[test]
fn a_result_is_not_lost_when_a_hook_ends_and_is_cleaned_up_while_stackgate_is_down() {
    let cluster = private();
    let ns = cluster.namespace("hook-crash");
    Web::applied(&ns, MIGRATES).run(&ns, "web", "{}");
    let migrate_unseen = |version: &str, exit_code: i32, outcome: &str| {
        cluster.kubelet.keep_running(&ns, "");
        set_version(&ns, WEB, version);
        wait_migrating(&ns, version);
        cluster.stackgate.kill();
        cluster.kubelet.finish(&ns, "", exit_code);
        ns.wait_until("job/web-migrate", |job| condition(job, outcome)["status"] == "True");
        ns.delete("job/web-migrate");
        cluster.stackgate.start();
        ns.wait_gone("job/web-migrate");
        ns.bump_generation(WEB);
    };

    migrate_unseen("2-keeps-running", 0, "Complete");
    ns.wait_ready(WEB);
    migrate_unseen("3-keeps-running", 7, "Failed");
    ns.wait_condition(WEB, "Ready", false, "HookFailed");
    cluster.stackgate.kill();
    cluster.stackgate.start();
    ns.bump_generation(WEB);
    ns.wait_condition(WEB, "Ready", false, "HookFailed");
    assert_eq!(image(&ns, "deployment/web"), "nginx:2-keeps-running");
    assert_eq!(started(&cluster, &ns), ["migrate", "web", "migrate", "web", "migrate"]);
}

#[test]
fn one_edit_of_the_stack_migrates_once_and_only_then_moves_the_worker_and_the_cron_job() {
    let ns = new_stack(shared(), "application", "{version: '1'}");
    let web = Web::applied(&ns, &format!("{MIGRATES}\nkeys: [{{name: app, env: APP_KEY}}]"));
    let worker = Web::new("{}");
    let cron = Web::new(CRON_JOB);
    ns.accepts(&worker.template(INHERITS));
    ns.accepts(&cron.template(INHERITS));
    ns.accepts(&web.component("web", "{config: {greeting: hi}}"));
    ns.accepts(&worker.component("worker", "{}"));
    ns.accepts(&cron.component("cron", "{config: {greeting: own}}"));
    wait_all_ready(&ns, 3);
    assert_eq!(started(shared(), &ns), ["migrate", "web", "worker"]);
    let workloads = ["deployment/web", "deployment/worker", "cronjob/cron"];
    assert_eq!(workloads.map(|workload| greeting(&ns, workload)), ["hi", "hi", "own"]);
    for workload in workloads.map(|workload| ns.get(workload)) {
        let key = container(&workload)["env"].as_array().unwrap().iter().find(|env| env["name"] == "APP_KEY");
        assert_eq!(key.unwrap()["valueFrom"]["secretKeyRef"]["name"], "web-app");
    }
    let images = || workloads.map(|workload| image(&ns, workload));
    let wait_held = |reason: &str| {
        for follower in ["component/worker", "component/cron"] {
            wait_message(&ns, follower, &format!("waits for web ({reason})"));
        }
    };

    set_version(&ns, &stack_of(&ns), "keeps-running");
    wait_migrating(&ns, "keeps-running");
    wait_held("RunningHook");
    assert_eq!(images(), ["nginx:1", "nginx:1", "task:1"]);
    shared().kubelet.finish(&ns, "", 0);
    wait_all_ready(&ns, 3);
    assert_eq!(images(), ["nginx:keeps-running", "nginx:keeps-running", "task:keeps-running"]);
    assert_eq!(started(shared(), &ns)[3..], ["migrate", "web", "worker"]);

    // The config is held back like the version, and reaches the others from the one place where it is set.
    shared().kubelet.finish(&ns, "", 1);
    ns.patch(WEB, &json!({"spec": {"config": {"greeting": "bye"}}}));
    wait_message(&ns, "component/worker", "waits for web (HookFailed)");
    assert_eq!(greeting(&ns, "deployment/worker"), "hi");
    shared().kubelet.finish(&ns, "", 0);
    rerun(&ns, WEB, "again");
    ns.wait_ready("component/worker");
    assert_eq!(workloads.map(|workload| greeting(&ns, workload)), ["bye", "bye", "own"]);
    assert_at_rest(&ns, &[WEB, "component/worker", "component/cron"]);
    assert_eq!(started(shared(), &ns)[6..], ["migrate", "migrate", "web", "worker"]);
}

#[test]
fn roll_after_holds_every_change_of_pods_but_not_their_number() {
    let ns = new_stack(shared(), "roll-after", "{version: '1'}");
    Web::applied(&ns, MIGRATES).run(&ns, "web", "{}");
    Web::applied(&ns, "{}").run(&ns, "worker", "{rollAfter: [web]}");
    set_version(&ns, &stack_of(&ns), "fails");
    wait_message(&ns, "component/worker", "waits for web (HookFailed)");
    ns.patch("component/worker", &json!({"spec": {"replicas": 2}}));
    ns.wait_until("deployment/worker", |deployment| deployment["status"]["readyReplicas"] == 2);
    assert_eq!(revisions(&ns, "worker"), 1);

    // While the Stack is off, the change waits and nothing is amiss.
    ns.patch(&stack_of(&ns), &json!({"spec": {"version": "2", "disabled": true}}));
    ns.wait_condition("component/worker", "Ready", true, "Disabled");
    assert_eq!(revisions(&ns, "worker"), 1);
    ns.patch(&stack_of(&ns), &json!({"spec": {"disabled": false}}));
    wait_all_ready(&ns, 2);
    assert_eq!((image(&ns, "deployment/worker"), revisions(&ns, "worker")), (json!("nginx:2"), 2));
}

#[test]
fn a_bad_hook_inherit_or_roll_after_is_refused_at_its_field() {
    let ns = shared().namespace("hook-input");
    let web = Web::applied(&ns, MIGRATES);
    for (fields, field, message) in [
        ("name: Migrate, container: {args: [a]}", "name", "lower"),
        ("name: a", "container", "would run the application itself"),
        ("name: a, backoffLimit: -1, container: {args: [a]}", "backoffLimit", "use 0 or more"),
        ("name: a, condition: maybe, container: {args: [a]}", "condition", "true"),
        ("name: a, container: {args: ['{{ .Variables.wrokers }}']}", "container.args[0]", r#"did you mean "workers"?"#),
        ("name: a, container: {env: [{name: A, vaule: b}]}", "container.env[0].vaule", r#"did you mean "value"?"#),
    ] {
        let template = web.template(&format!("{{hooks: [{{when: BeforeRollout, {fields}}}]}}"));
        ns.rejects(&template, &format!("spec.hooks[0].{field}"), message);
    }
    let hook = "{name: a, when: AfterRollout, container: {args: [a]}}";
    ns.rejects(&web.template(&format!("{{hooks: [{hook}, {hook}]}}")), "spec.hooks[1].name", "another hook");
    ns.rejects(&web.template("{runtime: {inherit: workers}}"), "spec.runtime.inherit", "no variable of type component");
    ns.rejects(&web.component(&"a".repeat(56), "{}"), "metadata.name", "use at most 55 characters");
    ns.rejects(&web.component("web", "{rollAfter: [web]}"), "spec.rollAfter[0]", "makes a cycle: web -> web");

    let worker = Web::new("{}");
    ns.accepts(&worker.template(INHERITS));
    web.run(&ns, "web", "{}");
    ns.rejects(&worker.component("worker", "{config: {greting: hi}}"), "spec.config.greting", r#"mean "greeting"?"#);
    worker.run(&ns, "worker", "{}");
    ns.rejects(&web.component("web", "{rollAfter: [worker]}"), "spec.rollAfter[0]", "web -> worker -> web");
}
