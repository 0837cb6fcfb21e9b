//! The Jobs that Helm or Argo CD runs around an upgrade, as `hooks`.

use serde_json::{Value, json};

use super::Draft;
use crate::import::{
    json::{has_only, is_blank, items, push, put, text},
    names::{dns_label, first_free},
    owners::Bundle,
    source::{Image, Source},
};

/// Returns the hook time that matches a Job's events. A Job for the first install only has none, since Stackgate's
/// hooks run at each change of the pods.
fn time(job: &Source) -> Option<&'static str> {
    let events = job.hook_events();
    if events.contains(&"pre-upgrade") || events.contains(&"PreSync") {
        Some("BeforeRollout")
    } else if events.contains(&"post-upgrade") || events.contains(&"PostSync") {
        Some("AfterRollout")
    } else {
        None
    }
}

/// Returns the index of the bundle that can run this Job as a hook, or the reason why none can.
pub(in crate::import) fn owner(job: &Source, bundles: &[Bundle]) -> Result<usize, String> {
    let hook = format!("is a hook for {}", job.hook_events().join(", "));
    if time(job).is_none() {
        return Err(format!("{hook}, and Stackgate's hooks run at each change of the pods; run it yourself"));
    }
    let candidates = bundles.iter().enumerate().filter(|(_, bundle)| can_run_in(job, &bundle.main));
    // If several workloads fit, such as a web tier and its workers, the one whose name is most like the Job's wins. A
    // tie goes to the first.
    let likeness = |bundle: &Bundle| bundle.main.name.bytes().zip(job.name.bytes()).take_while(|(a, b)| a == b).count();
    let best = candidates.min_by_key(|(_, bundle)| std::cmp::Reverse(likeness(bundle)));
    best.map(|(position, _)| position).ok_or_else(|| {
        format!("{hook}, and no workload's pod has its image, mounts and identity; run it yourself, or write a hook")
    })
}

/// Returns true if the workload's pod has everything that the Job needs, since a hook's pod is made from it.
fn can_run_in(job: &Source, workload: &Source) -> bool {
    let [container] = items(&job.pod()["containers"]) else { return false };
    let first = &workload.pod()["containers"][0];
    let is_same = |own: &Value, other: &Value| own.is_null() || own == other;
    let is_within = |own: &Value, other: &Value| items(own).iter().all(|item| items(other).contains(item));
    let has_pod_fields = ["serviceAccountName", "securityContext", "initContainers", "hostNetwork", "nodeSelector"]
        .iter()
        .all(|field| is_same(&job.pod()[field], &workload.pod()[field]));
    job.namespace == workload.namespace
        && !workload.is_batch()
        && Image::parse(text(&container["image"])).repository == Image::parse(text(&first["image"])).repository
        && !has_only(container, &["name", "image", "imagePullPolicy", "envFrom", "resources"])
        && has_pod_fields
        && ["securityContext", "workingDir"].iter().all(|field| is_same(&container[field], &first[field]))
        && ["volumeMounts", "envFrom"].iter().all(|field| is_within(&container[field], &first[field]))
        && is_within(&job.pod()["volumes"], &workload.pod()["volumes"])
        // A hook gets an empty folder in place of a claim.
        && items(&job.pod()["volumes"]).iter().all(|volume| volume["persistentVolumeClaim"].is_null())
}

impl Draft {
    pub(super) fn add_hooks(&mut self, bundle: &Bundle) {
        let mut jobs: Vec<&Source> = bundle.hooks.iter().collect();
        jobs.sort_by_key(|job| (weight(job), &job.name));
        for job in jobs {
            let is_free = |name: &str| items(&self.spec["hooks"]).iter().all(|hook| hook["name"] != name);
            let name = first_free(&hook_name(job, &self.name), "-", is_free);
            let when = time(job).unwrap_or_default();
            let container = changes(&job.pod()["containers"][0], &bundle.main.pod()["containers"][0]);
            let mut hook = json!({"name": name, "when": when, "container": container});
            put(&mut hook, "backoffLimit", &job.spec()["backoffLimit"]);
            put(&mut hook, "activeDeadlineSeconds", &job.spec()["activeDeadlineSeconds"]);
            push(&mut self.spec, "hooks", hook);
            let message = format!(
                "becomes the {when} hook {name:?} of {}. It runs in that pod and with its environment, at the first \
                 install and whenever the pod changes",
                self.name
            );
            self.notes.differs(job, message);
        }
    }
}

fn weight(job: &Source) -> i64 {
    let keys = ["helm.sh/hook-weight", "argocd.argoproj.io/sync-wave"];
    keys.iter().find_map(|key| text(&job.annotations()[key]).parse().ok()).unwrap_or_default()
}

/// Returns the hook's name, such as `migrate` for the Job `shop-migrate` of the Component `shop-web`.
fn hook_name(job: &Source, component: &str) -> String {
    let shared = job.name.split('-').zip(component.split('-')).take_while(|(own, other)| own == other).count();
    let rest = job.name.split('-').skip(shared).collect::<Vec<_>>().join("-");
    let name = dns_label(&rest, 60_usize.saturating_sub(component.len()));
    if name.is_empty() { "hook".to_owned() } else { name }
}

/// Returns the fields that a hook must set to turn the workload's first container into the Job's.
fn changes(own: &Value, first: &Value) -> Value {
    let mut container = json!({});
    for (field, nothing) in
        [("image", Value::Null), ("command", json!([])), ("args", json!([])), ("resources", json!({}))]
    {
        if own[field] != first[field] {
            container[field] = if is_blank(&own[field]) { nothing } else { own[field].clone() };
        }
    }
    let added = items(&own["env"]).iter().filter(|variable| !items(&first["env"]).contains(variable));
    put(&mut container, "env", &added.cloned().collect());
    container
}
