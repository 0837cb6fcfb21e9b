//! The status of Templates and VersionSets, and when a Template's deletion may finish.

use crate::{
    CompiledTemplate, Id, Kind, Observed, Problems,
    api::{Health, Reason, RolloutStrategy, Stored, TemplateStatus, VersionSet, VersionSetStatus},
    observed::Query,
    wording::{NAMED, count, some_of},
};

/// Returns a Template's status without its conditions, and its health. Returns `None` if the Template is being deleted
/// and no Component uses it any more, so that its finalizer can be removed.
pub fn status(compiled: &CompiledTemplate, observed: &dyn Observed) -> Option<(TemplateStatus, Health)> {
    let template = &compiled.template;
    let mut users = observed.find(&Query::Referring(Kind::Template.id_of(template)));
    users.retain(|user| user.kind == Kind::Component);
    let mut status = TemplateStatus {
        observed_generation: template.generation(),
        components: users.len().try_into().unwrap_or(i64::MAX),
        conditions: Vec::new(),
        held_by: Vec::new(),
        ..template.status.clone().unwrap_or_default()
    };
    if !template.terminating() && compiled.awaits_schemas && compiled.problems.refuses() {
        return Some((status, Reason::Pending.reconciling("waits for the cluster's schemas")));
    }
    if !template.terminating() {
        return Some((status, validity(&problems(compiled))));
    }
    if users.is_empty() {
        return None;
    }
    status.held_by = users.iter().take(NAMED).map(Id::qualified).collect();
    let names = some_of(users.iter().map(Id::qualified), ", ");
    Some((status, Reason::InUse.reconciling(format!("waits for {} to go: {names}", count(users.len(), "Component")))))
}

/// Whether the Template is sound enough to be recorded and rolled out.
pub fn gets_a_revision(compiled: &CompiledTemplate) -> bool {
    !problems(compiled).refuses()
}

/// Returns the Template's problems, including those in `rollout`. Those are not in `compiled.problems`, because they
/// stop only the rollout and not the Components.
fn problems(compiled: &CompiledTemplate) -> Problems {
    let mut problems = compiled.problems.clone();
    problems.extend(compiled.template.spec.rollout.iter().flat_map(RolloutStrategy::check));
    problems
}

/// Returns a VersionSet's status without its conditions, and its health. `problems` are what admission finds in it.
pub fn version_set_status(
    set: &VersionSet,
    problems: &Problems,
    observed: &dyn Observed,
) -> (VersionSetStatus, Health) {
    let stacks = observed.find(&Query::Referring(Kind::VersionSet.id_of(set))).len().try_into().unwrap_or(i64::MAX);
    let last = set.status.clone().unwrap_or_default();
    (
        VersionSetStatus { observed_generation: set.generation(), conditions: Vec::new(), stacks, ..last },
        validity(problems),
    )
}

fn validity(problems: &Problems) -> Health {
    if problems.refuses() {
        Reason::Invalid.stalled(some_of(problems.refusals(), "; "))
    } else {
        Reason::Valid.ready("can be used")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::world::World;

    #[test]
    fn a_deleted_template_is_held_for_as_long_as_a_component_uses_it() {
        let template = "
            kind: Template
            metadata: {name: t, deletionTimestamp: '2026-01-01T00:00:00Z'}
            spec: {runtime: {pod: {containers: [{name: a, image: a}]}}}";
        let status = |world: &World| status(&world.observed().template("t").unwrap(), world.observed());
        assert_eq!(status(&World::of(template)), None);
        let used = World::of(template).with("{kind: Component, metadata: {name: web}, spec: {template: t}}");
        let (status, health) = status(&used).unwrap();
        assert_eq!(status.held_by, ["shop/web"]);
        assert_eq!(health, Reason::InUse.reconciling("waits for 1 Component to go: shop/web"));
    }
}
