//! A Component's plans before and after an edit, for the checks and for preflight.

use std::sync::Arc;

use k8s_openapi::api::apps::v1::Deployment;

use super::{Edit, preflight};
use crate::{
    CompiledTemplate, Id, Observed, Path, Plan, ResolvedComponent,
    api::Component,
    checks::{Checked, ClusterView, Planned, check_component},
    decide::children::Manifest,
    plan::plan_after,
};

#[derive(Debug)]
pub struct Plans {
    /// This is `None` if the Component is new, or had no plan.
    before: Option<Version>,
    after: Version,
}

#[derive(Debug)]
pub(super) struct Version {
    component: Arc<Component>,
    template: Option<Arc<CompiledTemplate>>,
    plan: Plan,
}

/// The rest of the cluster before and after an edit. The two are the same if the Component itself is edited.
#[derive(Clone, Copy)]
pub struct Worlds<'a> {
    pub before: &'a dyn Observed,
    pub after: &'a dyn Observed,
}

impl<'a> Worlds<'a> {
    pub fn unchanged(observed: &'a dyn Observed) -> Self {
        Self { before: observed, after: observed }
    }
}

impl Version {
    pub fn new(component: &Arc<Component>, resolved: &ResolvedComponent<'_>, plan: Plan) -> Self {
        Self { component: component.clone(), template: resolved.template.clone(), plan }
    }

    /// A stored Component with the plan that it has now, if it has one.
    pub fn of(component: &Arc<Component>, observed: &dyn Observed) -> Option<Self> {
        let resolved = ResolvedComponent::new(component, observed);
        Some(Self::new(component, &resolved, plan_after(None, &resolved).ok()?))
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    fn resolve<'a>(&'a self, observed: &'a dyn Observed) -> ResolvedComponent<'a> {
        let resolved = ResolvedComponent::new(&self.component, observed);
        match &self.template {
            Some(template) => resolved.with_template(template.clone()),
            None => resolved,
        }
    }
}

impl Plans {
    pub(super) fn new(before: Option<Version>, after: Version) -> Self {
        Self { before, after }
    }

    /// Plans a live Component before and after an edit of something that it depends on. Returns `None` if it has no
    /// plan afterwards.
    pub fn around(edit: &Edit, component: &Id, observed: &dyn Observed) -> Option<Self> {
        let component = observed.component(component)?;
        let after = Version::of(&component, &edit.after(observed))?;
        Some(Self { before: Version::of(&component, &edit.before(observed)), after })
    }

    /// The Component as it is after the edit.
    pub fn resolved<'a>(&'a self, worlds: Worlds<'a>) -> ResolvedComponent<'a> {
        self.after.resolve(worlds.after)
    }

    pub fn check(&self, worlds: Worlds<'_>, cluster: &dyn ClusterView) -> Checked {
        let resolved = self.resolved(worlds);
        let earlier = self.before.as_ref().map(|before| (before.resolve(worlds.before), &before.plan));
        let before = earlier.as_ref().map(|(resolved, plan)| Planned { resolved, plan });
        check_component(Planned { resolved: &resolved, plan: &self.after.plan }, before, cluster)
    }

    /// What preflight tries: each child that is new or changed, and a pod of each such workload or hook.
    pub fn dry_runs(&self, worlds: Worlds<'_>) -> Vec<Manifest> {
        let before = self.before.as_ref().map(Version::plan);
        preflight::changes(&self.resolved(worlds), &self.after.plan, before, self.is_scaled())
    }

    /// Returns the Deployment, if the edit leaves preflight anything to try.
    pub(crate) fn deployment_to_try(&self, worlds: Worlds<'_>) -> Option<Box<Deployment>> {
        if !self.is_scaled() && !preflight::is_needed(&self.after.plan, self.before.as_ref().map(Version::plan)) {
            return None;
        }
        preflight::deployment(&self.resolved(worlds), &self.after.plan)
    }

    fn is_scaled(&self) -> bool {
        self.before.as_ref().is_some_and(|before| before.component.spec.replicas != self.after.component.spec.replicas)
    }

    /// Returns the objects of [`Self::dry_runs`] as they were before the edit. Trying those shows whether the edit
    /// caused a refusal.
    pub fn earlier_dry_runs(&self, worlds: Worlds<'_>) -> Vec<Manifest> {
        let Some(before) = &self.before else { return Vec::new() };
        let mut earlier =
            preflight::changes(&before.resolve(worlds.before), &before.plan, Some(&self.after.plan), self.is_scaled());
        let tried = self.dry_runs(worlds);
        earlier.retain(|old| tried.iter().any(|new| new.id == old.id));
        earlier
    }

    /// Whether the refusal of a dry run should be ignored, because the child waits for another child or a live value.
    pub fn is_premature(&self, child: &Id, field: &Path, message: &str) -> bool {
        let Version { template, plan, .. } = &self.after;
        template.as_ref().is_some_and(|template| preflight::is_premature(template, plan, child, field, message))
    }

    pub fn had_plan(&self) -> bool {
        self.before.is_some()
    }
}
