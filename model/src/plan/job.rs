//! A Job or a CronJob around the pod template.

use k8s_openapi::{
    api::{
        batch::v1::{CronJob, CronJobSpec, Job, JobSpec, JobTemplateSpec},
        core::v1::PodTemplateSpec,
    },
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use serde::Serialize;
use sha2::{Digest, Sha256};

use super::{Child, Inputs, Object, child::ownership};
use crate::{api::JobSettings, field::Renderer, labels};

/// The limit on a Job's name, which Kubernetes uses as a label value on its pods.
pub(super) const LONGEST_NAME: usize = 63;

/// Returns the hash that decides whether a Job runs again. It must give the same result in every release of Stackgate.
pub(super) fn hash(value: &impl Serialize) -> String {
    // A `Value` sorts its keys, so the hash does not depend on the order of a type's fields.
    let json = serde_json::to_value(value).unwrap_or_default();
    hex::encode(&Sha256::digest(json.to_string())[..12])
}

/// Builds a Job. `run` is the hash of everything whose change makes it run again.
pub(super) fn child(inputs: &Inputs<'_>, name: &str, pod: PodTemplateSpec, settings: &JobSettings, run: &str) -> Child {
    let job = Job { spec: Some(spec(pod, settings)), ..Job::default() };
    let mut child = inputs.child(name, Object::Job(Box::new(job)));
    child.annotate([(labels::RUN.to_owned(), run.to_owned()), (labels::ATTEMPT.to_owned(), hash(&(run, settings)))]);
    child
}

pub(super) fn cron_job(inputs: &Inputs<'_>, pod: PodTemplateSpec, pod_hash: &str, renderer: &mut Renderer) -> Child {
    let runtime = inputs.runtime;
    let fields = &inputs.compiled.schedule;
    let failures = renderer.failures.len();
    let schedule = renderer.optional(fields.schedule.as_ref());
    if schedule.is_none()
        && renderer.failures.len() == failures
        && let Some(field) = &fields.schedule
    {
        renderer.fail(field, "gives no schedule; set one like \"30 2 * * *\"".to_owned());
    }
    let time_zone = renderer.optional(fields.time_zone.as_ref());
    let settings = runtime.job.clone().unwrap_or_default();
    // Each run carries this, so that the failure of an earlier spec does not count against the present one.
    let attempt = hash(&(pod_hash, &settings, &schedule, &time_zone));
    let metadata = ObjectMeta {
        labels: Some(ownership(inputs.id)),
        annotations: Some([(labels::ATTEMPT.to_owned(), attempt)].into()),
        ..ObjectMeta::default()
    };
    let spec = CronJobSpec {
        schedule: schedule.unwrap_or_default(),
        time_zone,
        concurrency_policy: Some(format!("{:?}", runtime.concurrency_policy.unwrap_or_default())),
        starting_deadline_seconds: runtime.starting_deadline_seconds.or(Some(300)),
        job_template: JobTemplateSpec { metadata: Some(metadata), spec: Some(spec(pod, &settings)) },
        ..CronJobSpec::default()
    };
    inputs.child(&inputs.id.name, Object::CronJob(Box::new(CronJob { spec: Some(spec), ..CronJob::default() })))
}

fn spec(mut pod: PodTemplateSpec, settings: &JobSettings) -> JobSpec {
    // With `OnFailure`, Kubernetes deletes the pod and its logs when the Job fails.
    if let Some(pod) = &mut pod.spec {
        pod.restart_policy.get_or_insert_with(|| "Never".to_owned());
    }
    JobSpec {
        template: pod,
        backoff_limit: settings.backoff_limit,
        active_deadline_seconds: settings.active_deadline_seconds,
        completions: settings.completions,
        parallelism: settings.parallelism,
        // A pod that is still stopping is not replaced yet, so that two never do the same work at once.
        pod_replacement_policy: Some("Failed".to_owned()),
        ..JobSpec::default()
    }
}

#[cfg(test)]
mod tests {
    use crate::{Kind, labels, world::World};

    const TASK: &str = "
        kind: Template
        metadata: {name: task}
        spec:
          version: '1'
          config: {mountPath: /etc/task, defaults: {greeting: hello}}
          keys: [{name: admin, env: PASSWORD}]
          storage: [{name: data, size: 1Gi, mountPath: /data}]
          hooks: [{name: migrate, when: BeforeRollout, container: {args: [migrate]}}]
          runtime:
            kind: Job
            serviceAccount: {}
            pod: {containers: [{name: task, image: 'task:{{ .Version }}', resources: {limits: {memory: 1Gi}}}]}
        ---
        {kind: Component, metadata: {name: task}, spec: {template: task}}";

    fn hashes(world: &World, job: &str) -> [String; 2] {
        let job = world.child("task", Kind::Job, job);
        [labels::RUN, labels::ATTEMPT].map(|key| job["metadata"]["annotations"][key].as_str().unwrap().to_owned())
    }

    /// If this fails, an upgrade would run every user's Jobs and migrations again. Mend the change, not the values.
    #[test]
    fn the_hashes_of_a_run_are_the_same_in_every_release() {
        let world = World::of(TASK);
        assert_eq!(
            [hashes(&world, "task"), hashes(&world, "task-migrate")],
            [
                ["9772f35c00b9821ccbb8ec6b", "d7208fd95914546607b7974e"],
                ["5651683f0c422b9f9961d04f", "43fab0200965086175ecce83"]
            ]
        );
    }

    #[test]
    fn only_the_pod_and_its_config_make_another_run() {
        let [first, _] = hashes(&World::of(TASK), "task");
        for (from, to, runs_again) in [
            ("version: '1'", "version: '2'", true),
            ("greeting: hello", "greeting: hi", true),
            ("version: '1'", "version: '1'\n          category: batch", false),
            ("size: 1Gi", "size: 2Gi", false),
            ("kind: Job", "kind: Job\n            job: {backoffLimit: 1}", false),
        ] {
            let [run, _] = hashes(&World::of(&TASK.replace(from, to)), "task");
            assert_eq!(run != first, runs_again, "{to}");
        }
    }
}
