//! Jobs and CronJobs: when they run, when they must not, and what the status says of a run.

use serde_json::{Value, json};
use stackgate_harness::{Cluster, PodStep, eventually};

use crate::{
    fixtures::{Web, merged},
    shared,
    stacks::{new_stack, stack_of, wait_message},
};

/// Makes a [`Web`] a Job. Its version decides how a run ends.
pub const JOB: &str = "
runtime:
  kind: Job
  port: null
  job: {backoffLimit: 0}
  pod: {containers: [{name: task, image: 'task:{{ .Version }}'}]}";

/// Makes a [`Web`] a CronJob that runs only on request, unless a Component sets the variable `schedule`.
pub const CRON_JOB: &str = "
variables:
  schedule: {type: string, default: '0 0 29 2 *'}
  zone: {type: string, default: Europe/Berlin}
runtime:
  kind: CronJob
  port: null
  schedule: '{{ .Variables.schedule }}'
  timeZone: '{{ .Variables.zone }}'
  job: {backoffLimit: 0}
  pod: {containers: [{name: task, image: 'task:{{ .Version }}'}]}";

pub fn set_version(ns: &Cluster, object: &str, version: &str) {
    ns.patch(object, &json!({"spec": {"version": version}}));
}

pub fn rerun(ns: &Cluster, component: &str, value: &str) {
    ns.patch(component, &json!({"metadata": {"annotations": {"stackgate.dev/rerun": value}}}));
}

/// The first container of a Deployment, Job or CronJob.
pub fn container(workload: &Value) -> &Value {
    let holder = workload["spec"].get("jobTemplate").unwrap_or(workload);
    &holder["spec"]["template"]["spec"]["containers"][0]
}

/// Asserts that another look at these Components writes nothing but their status.
#[track_caller]
pub fn assert_at_rest(ns: &Cluster, components: &[&str]) {
    let look_again = || {
        for component in components {
            ns.bump_generation(component);
            ns.wait_ready(component);
        }
    };
    // The first look lets the writes that follow `Ready` end.
    look_again();
    let audit = shared().audit_from_now();
    look_again();
    look_again();
    let mut writes = audit.writes_in(ns);
    writes.retain(|write| write.subresource != "status" && write.resource != "events");
    writes.retain(|write| write.query("dryRun").is_none());
    assert_eq!(writes, []);
}

fn runs(ns: &Cluster) -> usize {
    shared().kubelet.order(ns, PodStep::Started).len()
}

fn wait_runs(ns: &Cluster, count: usize) {
    assert_eq!(eventually("another run", || runs(ns), |runs| *runs >= count), count);
}

/// How often the Job has run, once the controller has looked again and found it completed.
fn completed_runs(ns: &Cluster) -> usize {
    ns.bump_generation("component/task");
    ns.wait_condition("component/task", "Ready", true, "Completed");
    runs(ns)
}

#[test]
fn a_job_runs_once_and_again_for_a_change_or_on_request_but_not_for_its_clean_up() {
    let ns = shared().namespace("job");
    Web::applied(&ns, JOB).run(&ns, "task", "{}");
    assert_eq!(completed_runs(&ns), 1);
    assert!(!ns.exists("service/task"));
    assert_at_rest(&ns, &["component/task"]);

    ns.delete("job/task");
    ns.wait_gone("job/task");
    assert_eq!(completed_runs(&ns), 1);
    assert!(!ns.exists("job/task"));
    assert_at_rest(&ns, &["component/task"]);

    for (version, count) in [("2", 2), ("3", 3)] {
        set_version(&ns, "component/task", version);
        assert_eq!(completed_runs(&ns), count);
        assert_eq!(container(&ns.get("job/task"))["image"], format!("task:{version}"));
    }
    ns.patch("component/task", &json!({"spec": {"config": {"greeting": "hi"}}}));
    assert_eq!(completed_runs(&ns), 4);
    rerun(&ns, "component/task", "once");
    assert_eq!(completed_runs(&ns), 5);
    assert_eq!(completed_runs(&ns), 5);
}

#[test]
fn a_job_does_not_run_again_for_a_reload_or_because_its_stack_was_off() {
    let ns = new_stack(shared(), "job-still", "{}");
    ns.create(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "rules"}, "data": {"a": "1"}}));
    let task = Web::new(JOB);
    ns.accepts(&task.template("{runtime: {pod: {volumes: [{name: rules, configMap: {name: rules}}]}}}"));
    task.run(&ns, "task", "{}");
    ns.patch("configmap/rules", &json!({"data": {"a": "2"}}));
    assert_eq!(completed_runs(&ns), 1);

    ns.patch(&stack_of(&ns), &json!({"spec": {"disabled": true}}));
    ns.wait_condition("component/task", "Ready", true, "Disabled");
    ns.patch(&stack_of(&ns), &json!({"spec": {"disabled": false}}));
    assert_eq!(completed_runs(&ns), 1);
}

#[test]
fn a_job_and_its_hook_do_not_run_again_when_they_are_restored_or_their_component_is_replaced() {
    let ns = shared().namespace("job-backup");
    let task =
        Web::applied(&ns, &format!("{JOB}\nhooks: [{{name: seed, when: BeforeRollout, container: {{args: [a]}}}}]"));
    task.run(&ns, "task", "{}");
    assert_at_rest(&ns, &["component/task"]);
    ns.try_kubectl(&["replace", "-f", "-"], &task.component("task", "{}")).succeeded();
    assert_eq!(completed_runs(&ns), 2);

    let afresh = "{status: null, metadata: {uid: null, resourceVersion: null, managedFields: null, namespace: null}}";
    let backup = merged(ns.get("component/task"), afresh);
    let restored = shared().namespace("job-restored");
    restored.apply(&backup.to_string(), &["--server-side"]).succeeded();
    assert_eq!(completed_runs(&restored), 0);
    set_version(&restored, "component/task", "2");
    assert_eq!(completed_runs(&restored), 2);
}

#[test]
fn a_failed_job_keeps_its_pod_says_why_and_holds_back_what_depends_on_it() {
    let ns = shared().namespace("job-fails");
    ns.accepts(&Web::applied(&ns, JOB).component("task", "{version: fails}"));
    ns.accepts(&Web::applied(&ns, "{}").component("web", "{dependsOn: [task]}"));
    let message = ns.wait_condition("component/task", "Stalled", true, "JobFailed");
    for part in ["code 3", "it has failed", &format!("kubectl -n {ns} logs job/task")] {
        assert!(message.contains(part), "no {part:?} in {message:?}");
    }
    assert_eq!(ns.list("pod", "job-name=task")[0]["status"]["phase"], "Failed");
    wait_message(&ns, "component/web", "waits for task (JobFailed)");
    assert!(!ns.exists("deployment/web"));

    ns.delete("job/task");
    ns.wait_gone("job/task");
    ns.bump_generation("component/task");
    assert_eq!(ns.wait_condition("component/task", "Ready", false, "JobFailed"), message);
    assert_eq!(runs(&ns), 1);

    set_version(&ns, "component/task", "2");
    ns.wait_ready("component/web");
    assert_eq!(shared().kubelet.order(&ns, PodStep::Started), ["task", "task", "web"]);
}

#[test]
fn a_job_or_a_run_that_cannot_start_stalls_after_the_deadline() {
    let ns = shared().namespace("job-stalls");
    for (name, kind) in [("task", JOB), ("cron", CRON_JOB)] {
        let web = Web::new(kind);
        ns.accepts(&web.template("{runtime: {progressDeadlineSeconds: 1}}"));
        ns.accepts(&web.component(name, "{version: never-pulls}"));
    }
    rerun(&ns, "component/cron", "now");
    for component in ["component/task", "component/cron"] {
        ns.wait_condition(component, "Stalled", true, "ImagePullBackOff");
    }
}

#[test]
fn an_edit_replaces_a_job_that_cannot_start_and_waits_for_one_that_runs() {
    let ns = shared().namespace("job-edit");
    ns.accepts(&Web::applied(&ns, JOB).component("task", "{version: never-pulls}"));
    ns.wait_condition("component/task", "Ready", false, "ImagePullBackOff");
    set_version(&ns, "component/task", "keeps-running");
    let running = ns.wait_until("job/task", |job| job["status"]["ready"] == 1);

    set_version(&ns, "component/task", "2");
    wait_message(&ns, "component/task", "starts once the run before it has ended");
    assert_eq!(ns.get("job/task")["metadata"], running["metadata"]);
    shared().kubelet.finish(&ns, "", 0);
    ns.wait_condition("component/task", "Ready", true, "Completed");
    assert_eq!(container(&ns.get("job/task"))["image"], "task:2");
}

#[test]
fn deleting_a_component_takes_its_running_job_along() {
    let ns = shared().namespace("job-gone");
    ns.accepts(&Web::applied(&ns, JOB).component("task", "{version: keeps-running}"));
    wait_runs(&ns, 1);
    ns.delete("component/task");
    ns.wait_gone("component/task");
    assert!(ns.names("pod", "").is_empty());
    ns.wait_gone("job/task");
}

#[test]
fn a_cron_job_is_scheduled_with_safe_defaults_and_runs_once_for_each_request() {
    let ns = shared().namespace("cron");
    Web::applied(&ns, CRON_JOB).run(&ns, "task", "{}");
    assert!(ns.wait_condition("component/task", "Ready", true, "Scheduled").contains("0 0 29 2 *"));
    let spec = &ns.get("cronjob/task")["spec"];
    let settings = ["timeZone", "concurrencyPolicy", "startingDeadlineSeconds"].map(|field| &spec[field]);
    assert_eq!(json!(settings), json!(["Europe/Berlin", "Forbid", 300]));
    assert_eq!(runs(&ns), 0);

    for (request, count) in [("one", 1), ("two", 2)] {
        rerun(&ns, "component/task", request);
        wait_runs(&ns, count);
    }
    assert_at_rest(&ns, &["component/task"]);
    assert_eq!(ns.names("job", "").len(), 2);

    ns.delete("component/task");
    ns.wait_gone("component/task");
    eventually("its runs to go", || ns.names("job", ""), Vec::is_empty);
}

#[test]
fn a_cron_job_has_failed_until_a_run_succeeds_or_its_spec_changes() {
    let ns = shared().namespace("cron-fails");
    let kubelet = &shared().kubelet;
    Web::applied(&ns, CRON_JOB).run(&ns, "task", "{version: keeps-running}");
    kubelet.finish(&ns, "", 7);
    rerun(&ns, "component/task", "one");
    let failed = wait_message(&ns, "component/task", "code 7");
    assert_eq!(failed["reason"], "JobFailed");
    let message = failed["message"].as_str().unwrap();
    assert!(message.contains(&format!("logs job/{}", ns.names("job", "")[0])), "{message}");

    kubelet.keep_running(&ns, "");
    rerun(&ns, "component/task", "two");
    wait_runs(&ns, 2);
    ns.bump_generation("component/task");
    ns.wait_condition("component/task", "Ready", false, "JobFailed");
    kubelet.finish(&ns, "", 0);
    ns.wait_condition("component/task", "Ready", true, "Scheduled");

    set_version(&ns, "component/task", "fails");
    ns.wait_ready("component/task");
    rerun(&ns, "component/task", "three");
    ns.wait_condition("component/task", "Ready", false, "JobFailed");
    set_version(&ns, "component/task", "2");
    ns.wait_condition("component/task", "Ready", true, "Scheduled");
    assert_eq!(runs(&ns), 3);
}

#[test]
fn a_scheduled_run_that_cannot_start_is_reported_and_does_not_block_the_fix() {
    let ns = shared().namespace("cron-stuck");
    let spec = "{version: never-pulls, variables: {schedule: '@every 3s'}}";
    ns.accepts(&Web::applied(&ns, CRON_JOB).component("task", spec));
    ns.wait_condition("component/task", "Ready", false, "ImagePullBackOff");
    set_version(&ns, "component/task", "2");
    ns.wait_until("cronjob/task", |cron_job| cron_job["status"]["lastSuccessfulTime"].is_string());
    ns.wait_condition("component/task", "Ready", true, "Scheduled");
    ns.delete("component/task");
    ns.wait_gone("component/task");
}

#[test]
fn a_disabled_stack_suspends_a_cron_job_and_puts_off_a_requested_run() {
    let ns = new_stack(shared(), "cron-off", "{}");
    Web::applied(&ns, CRON_JOB).run(&ns, "task", "{}");
    ns.patch(&stack_of(&ns), &json!({"spec": {"disabled": true}}));
    ns.wait_condition("component/task", "Ready", true, "Disabled");
    rerun(&ns, "component/task", "now");
    set_version(&ns, "component/task", "2");
    assert_at_rest(&ns, &["component/task"]);
    assert_eq!(ns.get("cronjob/task")["spec"]["suspend"], true);
    assert!(ns.names("job", "").is_empty());

    ns.patch(&stack_of(&ns), &json!({"spec": {"disabled": false}}));
    ns.wait_condition("component/task", "Ready", true, "Scheduled");
    assert_eq!(ns.get("cronjob/task")["spec"]["suspend"], false);
    wait_runs(&ns, 1);
}

#[test]
fn what_makes_no_sense_for_a_job_or_cron_job_is_refused_at_its_field() {
    let ns = shared().namespace("job-input");
    let job = Web::applied(&ns, JOB);
    let cron_job = Web::applied(&ns, CRON_JOB);
    for (template, runtime, field, message) in [
        (&job, "{port: 80}", "port", "a Job has no such field"),
        (&job, "{schedule: '@daily'}", "schedule", "set spec.runtime.kind to CronJob"),
        (&job, "{job: {backoffLimit: -1}}", "job.backoffLimit", "use 0 or more"),
        (&job, "{pod: {restartPolicy: Always}}", "pod.restartPolicy", "would never let a run end"),
        (&cron_job, "{schedule: null}", "schedule", "is required for a CronJob"),
        (&cron_job, "{schedule: '0 24 * * *'}", "schedule", "for the hour, use * or numbers from 0 to 23"),
        (&cron_job, "{schedule: '0 0 30 2 *'}", "schedule", "that date never comes"),
        (&cron_job, "{timeZone: Europe/Berln}", "timeZone", r#"did you mean "Europe/Berlin"?"#),
    ] {
        ns.rejects(&template.template(&format!("{{runtime: {runtime}}}")), &format!("spec.runtime.{field}"), message);
    }
    for (variable, message) in [("schedule", "is not a schedule"), ("zone", "is not a time zone")] {
        let component = cron_job.component("task", &format!("{{variables: {{{variable}: nightly}}}}"));
        ns.rejects(&component, &format!("spec.variables.{variable}"), message);
    }
    ns.rejects(&job.component("task", "{replicas: 2}"), "spec.replicas", "Job");
    ns.rejects(&cron_job.component(&"a".repeat(53), "{}"), "metadata.name", "use at most 52");
    let longest = "a".repeat(52);
    cron_job.run(&ns, &longest, "{}");
    rerun(&ns, &format!("component/{longest}"), "now");
    wait_runs(&ns, 1);
}
