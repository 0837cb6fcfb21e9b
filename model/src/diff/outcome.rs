//! All that happens to one Component.

use serde::{Serialize, Serializer};

use super::{
    Comparison, FieldChange, SecretValues,
    children::{Planned, Transition, goes_with_its_component, holds_data, live_children},
    pods::SourceChange,
    revisions, secrets,
};
use crate::{
    Cause, Id, Kind, Observed, Problem, Problems, ResolvedComponent,
    admission::cannot_be_relaxed,
    api::{Component, DeletionPolicy, Stored},
    checks,
    decide::children::is_retained,
    labels,
    observed::Query,
    plan::{ChildRole, Hold, plan_after},
    wording::some_of,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Delete,
    Update,
    /// A Job is made, in place of its last run if that is still there.
    Run,
    Create,
}

/// What happens to one child.
#[derive(Clone, Debug)]
pub(super) struct Change {
    pub action: Action,
    pub object: Id,
    pub fields: Vec<FieldChange>,
}

impl Change {
    pub fn deletion(object: &Id) -> Self {
        Self { action: Action::Delete, object: object.clone(), fields: Vec::new() }
    }

    /// Whether the entries of a ConfigMap or Secret change.
    pub fn changes_content(&self) -> bool {
        self.fields.iter().any(|field| field.path.starts_with("data") || field.path.starts_with("binaryData"))
    }
}

/// The kinds of effect, the most serious first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum EffectKind {
    /// Admission refuses the files because of this Component.
    Refused,
    DataLoss,
    Delete,
    Stop,
    Restart,
    Run,
    /// The Component, or the rollout of its changes, waits for something.
    Held,
    Warning,
}

/// One thing that a reviewer should know before reading the changes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Effect {
    #[serde(rename = "effect")]
    pub kind: EffectKind,
    #[serde(serialize_with = "qualified")]
    pub component: Id,
    /// The affected child as `Kind name`, or else the reason for the effect.
    pub detail: String,
}

fn qualified<S: Serializer>(id: &Id, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&id.qualified())
}

#[derive(Debug, Default)]
pub struct Outcome {
    pub(super) changes: Vec<Change>,
    pub(super) effects: Vec<(EffectKind, String)>,
}

pub(super) fn of(id: &Id, comparison: &Comparison) -> Outcome {
    let before: &dyn Observed = &comparison.before;
    let after: &dyn Observed = &comparison.after;
    let stored = before.component(id);
    let Some(component) = after.component(id) else { return deletion(id, comparison) };
    if component.terminating() {
        return Outcome::default();
    }
    let earlier = stored.as_deref().map(|stored| {
        let resolved = ResolvedComponent::new(stored, before);
        plan_after(None, &resolved).map(|plan| Planned { resolved, plan })
    });
    let earlier_problems = earlier.as_ref().and_then(|earlier| earlier.as_ref().err());
    let earlier = earlier.as_ref().and_then(|earlier| earlier.as_ref().ok());

    let mut resolved = ResolvedComponent::new(&component, after);
    if let Some(earlier) = earlier
        && comparison.is_offline
    {
        resolved = revisions::keep_pin(resolved, &earlier.resolved);
    }
    let mut outcome = match plan_after(earlier.map(|earlier| &earlier.plan), &resolved) {
        Ok(plan) => transition(&Transition { comparison, earlier, next: &Planned { resolved, plan } }),
        Err(problems) => without_plan(&component, &problems, earlier_problems, comparison),
    };
    if let Some(problems) = earlier_problems
        && comparison.is_offline
        && !outcome.changes.is_empty()
    {
        outcome
            .add(EffectKind::Warning, format!("is shown as new, since the base gives it no plan: {}", why(problems)));
    }
    let mut secrets = SecretValues::default();
    secrets.add_those_of(id, before);
    secrets.add_those_of(id, after);
    outcome.hide(&secrets);
    outcome
}

fn why(problems: &Problems) -> String {
    some_of(problems.obstacles(), "; ")
}

fn describe(child: &Id) -> String {
    format!("{} {}", child.kind, child.name)
}

fn transition(transition: &Transition<'_>) -> Outcome {
    let Planned { resolved, plan } = transition.next;
    let mut outcome = Outcome { changes: transition.changes(), effects: Vec::new() };
    outcome.changes.extend(transition.manual_run());

    if let Some(reason) = transition.restart(&outcome.changes) {
        match transition.manual_update() {
            Some(obstacle) => outcome.add(EffectKind::Held, format!("{reason}, but no pod is replaced: {obstacle}")),
            None => outcome.add(EffectKind::Restart, reason),
        }
    }
    if transition.stops() {
        let reason = if resolved.disabled() { "its Stack is disabled" } else { "it wants no pods" };
        outcome.add(EffectKind::Stop, reason);
    }
    outcome.add_effects_of_changes(&resolved.id);

    // The changes are shown all the same, since they come as soon as the obstacle has gone.
    let mut obstacle = transition.failed_hook().map(|hook| format!("{} has succeeded", describe(&hook.id)));
    if resolved.skipped() {
        obstacle = Some(format!("{} is removed", labels::SKIP));
    }
    if let Some(obstacle) = obstacle
        && !(outcome.changes.is_empty() && outcome.effects.is_empty())
    {
        outcome.hold_until(&obstacle);
    }

    let was_secret = transition.earlier.is_some_and(|earlier| earlier.plan.secret_config);
    for change in &mut outcome.changes {
        let is_config = ChildRole::of(&change.object, &resolved.id) == ChildRole::Config;
        if change.object.kind.built_in() == Some(Kind::Secret) || (is_config && was_secret) {
            secrets::hide_entries(&mut change.fields);
        }
    }
    add_warnings(transition, &mut outcome);
    if !outcome.changes.is_empty() {
        outcome
            .effects
            .extend(new_mistakes(transition).map(|why| (EffectKind::Refused, format!("would break: {why}"))));
        outcome.effects.extend(transition.wave().map(|wave| (EffectKind::Held, wave)));
        let holds = plan.resources.iter().filter_map(|resource| Some((&resource.id, resource.hold.as_ref()?)));
        for (resource, hold) in holds {
            let verb = if matches!(hold, Hold::UnknownKind(_)) { "cannot be made yet: " } else { "" };
            outcome.add(EffectKind::Held, format!("{} {verb}{}", describe(resource), hold.why()));
        }
        outcome
            .effects
            .extend(plan.awaited_by_pods.iter().map(|one| (EffectKind::Held, format!("its pod {}", one.why))));
    }
    outcome
}

/// The mistakes that admission's checks refuse, and that an edit of something else brings into a Component's pod.
fn new_mistakes(transition: &Transition<'_>) -> Option<String> {
    let Transition { comparison, earlier, next } = transition;
    let earlier = earlier.map(|earlier| checks::Planned { resolved: &earlier.resolved, plan: &earlier.plan })?;
    let inputs = edited_inputs(&next.resolved, comparison);
    if comparison.is_edited(&next.resolved.id) || inputs.iter().all(|input| comparison.is_relaxed(input)) {
        return None;
    }
    let next = checks::Planned { resolved: &next.resolved, plan: &next.plan };
    let checked = checks::check_component(next, Some(earlier), &checks::ClusterObjects::default());
    let refusals: Vec<&Problem> = checked.problems.refusals().chain(checked.predicted.refusals()).collect();
    if refusals.is_empty() { None } else { Some(some_of(refusals, "; ")) }
}

/// Returns the objects that the files edit, among those that the Component's plan depends on.
fn edited_inputs(resolved: &ResolvedComponent<'_>, comparison: &Comparison) -> Vec<Id> {
    let mut inputs =
        vec![Kind::Template.named(&resolved.component.spec.template), Kind::Stack.named(&resolved.id.namespace)];
    inputs.extend(resolved.version_set.iter().map(|set| Kind::VersionSet.named(set.name())));
    for dependency in resolved.depends_on().iter().filter_map(|name| resolved.sibling(name)) {
        inputs.push(Kind::Template.named(&dependency.spec.template));
        inputs.push(Kind::Component.id_of(&*dependency));
    }
    inputs.retain(|input| comparison.is_edited(input));
    inputs
}

/// What the files do to existing data, short of deleting it.
fn add_warnings(transition: &Transition<'_>, outcome: &mut Outcome) {
    let Some(Planned { plan: earlier, .. }) = transition.earlier else { return };
    let is_new_risk = |notice: &&Problem| notice.cause == Cause::Risk && !earlier.notices.contains(notice);
    for risk in transition.next.plan.notices.iter().filter(is_new_risk) {
        outcome.add(EffectKind::Warning, risk.message.clone());
    }
    for child in transition.unplanned() {
        if child.id.kind.is_custom() && is_retained(&child) && earlier.resource(&child.id).is_some() {
            outcome.add(EffectKind::Warning, format!("{} is no longer managed, and stays", describe(&child.id)));
        }
    }
}

/// A Component without a plan keeps its children. Admission refuses the edit that breaks it, unless that is relaxed.
fn without_plan(
    component: &Component,
    problems: &Problems,
    earlier: Option<&Problems>,
    comparison: &Comparison,
) -> Outcome {
    let id = Kind::Component.id_of(component);
    let mut outcome = Outcome::default();
    if earlier == Some(problems) && !comparison.is_edited(&id) {
        return outcome;
    }
    let inputs = edited_inputs(&ResolvedComponent::new(component, &comparison.after), comparison);
    let is_refused = inputs.iter().any(|input| cannot_be_relaxed(problems) || !comparison.is_relaxed(input));
    // The Component's own edit is reported at its place in the files, and a Component that is already invalid does not
    // block an edit.
    let was_sound = !comparison.is_edited(&id) && earlier.is_none_or(|earlier| !earlier.refuses());
    if problems.refuses() && was_sound && is_refused {
        outcome.add(EffectKind::Refused, format!("would break: {}", why(problems)));
    } else {
        outcome.add(EffectKind::Held, format!("has no plan, so its children stay as they are: {}", why(problems)));
    }
    outcome
}

/// Returns the outcome for a Component that is deleted, because only the base has it.
fn deletion(id: &Id, comparison: &Comparison) -> Outcome {
    let before: &dyn Observed = &comparison.before;
    let after: &dyn Observed = &comparison.after;
    let deleted_stack = before.stack(&id.namespace).filter(|stack| after.stack(stack.name()).is_none());
    let loses_namespace = before.namespace(&id.namespace).is_some() && after.namespace(&id.namespace).is_none();
    let erases =
        loses_namespace || deleted_stack.is_some_and(|stack| stack.spec.deletion_policy == DeletionPolicy::Delete);

    let mut outcome = Outcome::default();
    outcome.add(EffectKind::Delete, describe(id));
    for child in live_children(id, before) {
        // A `hostPath` and the copies of its keys are never deleted.
        let is_erased = erases && (child.id.namespace == id.namespace || child.id.kind.is_custom());
        if is_erased || goes_with_its_component(&child, id) {
            outcome.changes.push(Change::deletion(&child.id));
        } else if child.id.namespace == id.namespace || child.id.kind.is_custom() {
            outcome.add(EffectKind::Warning, format!("{} is retained, and stays", describe(&child.id)));
        }
    }
    outcome.add_effects_of_changes(id);
    for user in after.find(&Query::Referring(id.clone())).iter().filter_map(|user| after.component(user)) {
        if ResolvedComponent::new(&user, after).depends_on().iter().any(|name| **name == *id.name) {
            outcome.add(EffectKind::Warning, format!("Component {} still depends on it", user.name()));
        }
    }
    outcome
}

impl Outcome {
    fn add(&mut self, kind: EffectKind, detail: impl Into<String>) {
        self.effects.push((kind, detail.into()));
    }

    fn add_effects_of_changes(&mut self, component: &Id) {
        for Change { action, object, .. } in &self.changes {
            if *action == Action::Delete && holds_data(object, component) {
                self.effects.push((EffectKind::DataLoss, describe(object)));
            }
            match action {
                Action::Delete => self.effects.push((EffectKind::Delete, describe(object))),
                Action::Run => self.effects.push((EffectKind::Run, describe(object))),
                Action::Create | Action::Update => {}
            }
        }
    }

    /// Turns the effects into ones that are held until `condition` is met, since nothing restarts, runs or is deleted
    /// before then.
    fn hold_until(&mut self, condition: &str) {
        let later = self.effects.drain(..).filter_map(|(kind, detail)| match kind {
            EffectKind::DataLoss => Some(format!("the data in {detail} is lost")),
            EffectKind::Delete => Some(format!("{detail} is deleted")),
            EffectKind::Stop => Some("it stops".to_owned()),
            EffectKind::Restart => Some("it restarts".to_owned()),
            EffectKind::Run => Some(format!("{detail} runs")),
            _ => None,
        });
        let later = some_of(later, ", ");
        let then = if later.is_empty() { String::new() } else { format!("; then {later}") };
        self.add(EffectKind::Held, format!("its changes wait until {condition}{then}"));
    }

    fn hide(&mut self, secrets: &SecretValues) {
        for field in self.changes.iter_mut().flat_map(|change| &mut change.fields) {
            secrets.hide_in_field(field);
        }
        // The other effects name only objects.
        for (kind, detail) in &mut self.effects {
            if matches!(kind, EffectKind::Refused | EffectKind::Held | EffectKind::Warning) {
                *detail = secrets.hide(detail);
            }
        }
    }

    /// The ConfigMaps and Secrets among its changes.
    pub(super) fn changed_sources(&self) -> Vec<(Id, SourceChange)> {
        let mut sources = Vec::new();
        for change in &self.changes {
            let Some(kind @ (Kind::ConfigMap | Kind::Secret)) = change.object.kind.built_in() else { continue };
            let id = Id { kind, ..change.object.clone() };
            if change.action != Action::Update {
                sources.push((id, SourceChange::ComesOrGoes));
            } else if change.changes_content() {
                sources.push((id, SourceChange::Content));
            }
        }
        sources
    }
}
