//! Whether a Component's pods are replaced or stopped, and why.

use serde_json::Value;

use super::{Action, children::Transition, outcome::Change};
use crate::{
    Id, Kind,
    api::{HookTime, Stored},
    decide::component::{RunState, run_state},
    labels,
    observed::LiveChild,
    plan::{Child, ChildRole},
};

/// What happens to a ConfigMap or Secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum SourceChange {
    Content,
    /// The object is created or deleted, which rolls only the pods that refer to it as optional.
    ComesOrGoes,
}

impl Transition<'_> {
    /// Why the running pods are replaced, if they are.
    pub fn restart(&self, changes: &[Change]) -> Option<String> {
        let planned = self.next.plan.workload()?;
        let live = self.next.resolved.workload()?;
        if !self.runs_pods(&live) || self.stops() {
            return None;
        }
        if live.id.kind != planned.id.kind {
            return Some(format!("its {} becomes a {}", live.id.kind, planned.id.kind));
        }
        if planned.id.kind.runs_to_completion() {
            return None;
        }
        let mut fields = changes.iter().filter(|change| change.object == planned.id).flat_map(|change| &change.fields);
        if fields.any(|field| field.path.starts_with("spec.template.")) {
            return Some("its pod changes".to_owned());
        }
        if self.config_changes(&live.id, changes) {
            return Some("its config changes".to_owned());
        }
        self.changed_source(&live).map(|source| format!("{} {} changes", source.kind, source.name))
    }

    /// Whether it runs pods now, and none afterwards.
    pub fn stops(&self) -> bool {
        let Some(live) = self.next.resolved.workload() else { return false };
        let Some(planned) = self.next.plan.workload() else { return self.runs_pods(&live) };
        let is_scaled_to_zero = self.replicas(planned).is_some_and(|[_, after]| after == 0);
        self.runs_pods(&live) && (is_scaled_to_zero || self.next.resolved.disabled())
    }

    fn runs_pods(&self, workload: &LiveChild) -> bool {
        let Some(status) = workload.workload() else { return false };
        // The node count of a DaemonSet that was not read is unknown, so it is assumed to have pods.
        let may_have_nodes = workload.id.kind == Kind::DaemonSet && self.is_blind_to(&workload.id);
        !workload.id.kind.runs_to_completion() && status.resume.is_none() && (status.wanted > 0 || may_have_nodes)
    }

    /// Says why a change reaches no running pod by itself, if that is so.
    pub fn manual_update(&self) -> Option<&'static str> {
        let planned = self.next.plan.workload()?;
        if self.existing(&planned.id)?.workload()?.paused {
            return Some("its Deployment is paused");
        }
        let object = serde_json::to_value(&planned.object).unwrap_or_default();
        let strategy = &object["spec"]["updateStrategy"];
        if strategy["type"] == "OnDelete" {
            return Some("its strategy is OnDelete");
        }
        let partition = strategy["rollingUpdate"]["partition"].as_i64()?;
        let [_, replicas] = self.replicas(planned)?;
        if partition >= replicas.into() { Some("its partition covers all pods") } else { None }
    }

    /// Whether the pods get another hash of their config.
    fn config_changes(&self, workload: &Id, changes: &[Change]) -> bool {
        let plan = &self.next.plan;
        let is_blind = self.is_blind_to(workload);
        if !plan.secret_config && !is_blind {
            let live = self.comparison.body(workload).unwrap_or(Value::Null);
            return live["spec"]["template"]["metadata"]["annotations"][labels::CONFIG_HASH] != plan.config_hash;
        }
        // Only the controller can make the hash of secret config, but the status says which plan the pods have.
        let applied = self.next.resolved.component.status().and_then(|status| status.pod_hash.as_ref());
        match self.earlier.map(|earlier| &earlier.plan) {
            Some(earlier) if is_blind || applied == Some(&earlier.pod_hash()) => {
                earlier.config_hash != plan.config_hash
            }
            _ if applied == Some(&plan.pod_hash()) => false,
            _ => {
                let is_config = |id: &Id| plan.children.iter().any(|c| c.id == *id && c.role == ChildRole::Config);
                changes.iter().any(|change| is_config(&change.object) && change.changes_content())
            }
        }
    }

    /// A ConfigMap or Secret that changes, and that the pods are reloaded for both now and afterwards.
    fn changed_source(&self, workload: &LiveChild) -> Option<&Id> {
        let plan = &self.next.plan;
        let followed: Vec<Id> = workload.workload()?.sources.ids(&workload.id.namespace).collect();
        let mut references = plan.references.iter().filter(|source| plan.reload && followed.contains(&source.id));
        let changed = references.find(|source| match self.comparison.sources.get(&source.id) {
            Some(SourceChange::Content) => true,
            Some(SourceChange::ComesOrGoes) => source.optional,
            None => false,
        });
        changed.map(|source| &source.id)
    }

    /// The `BeforeRollout` hook that has failed on this very plan, and so keeps the pods as they are.
    pub fn failed_hook(&self) -> Option<&Child> {
        let mut hooks = self.next.plan.hooks().filter(|hook| hook.role == ChildRole::Hook(HookTime::BeforeRollout));
        hooks.find(|hook| matches!(run_state(hook, &self.next.resolved), RunState::Failed(_)))
    }

    /// A run of its CronJob that the files ask for.
    pub fn manual_run(&self) -> Option<Change> {
        let cron_job = self.next.plan.workload().filter(|workload| workload.id.kind == Kind::CronJob)?;
        if !self.is_rerun() || self.next.resolved.disabled() {
            return None;
        }
        Some(Change { action: Action::Run, object: cron_job.id.clone(), fields: Vec::new() })
    }
}
