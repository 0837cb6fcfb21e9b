//! One status for all of a Stack's Components.

use super::readiness::current_health;
use crate::{
    Kind, Observed, ResolvedComponent,
    api::{Health, Member, Phase, Reason, Stack, StackStatus, Stored},
    observed::Query,
    wording::{clip, count, some_of},
};

/// Returns the Stack's status without its conditions, and the combined health of its Components.
pub fn rollup(stack: &Stack, observed: &dyn Observed) -> (StackStatus, Health) {
    let mut members = Vec::new();
    let mut behind = Vec::new();
    let mut stalled = false;
    for component in observed.components(&Query::In(Kind::Component, stack.name().into())) {
        let resolved = ResolvedComponent::new(&component, observed);
        let health = current_health(&resolved);
        stalled |= health.phase == Phase::Stalled;
        if health.phase != Phase::Ready {
            behind.push(format!("{} ({}: {})", component.name(), health.reason, clip(&health.message, 300)));
        }
        // The Component's own status has the version that runs, which may not be the one that it resolves to.
        let reported = component.status.as_ref().and_then(|status| status.version.clone());
        members.push(Member {
            name: component.name().to_owned(),
            template: component.spec.template.clone(),
            role: resolved.role(),
            version: reported.or_else(|| resolved.effective_version().ok().flatten()),
            ready: health.phase == Phase::Ready,
            reason: health.reason,
        });
    }
    let summary = format!("{}/{}", members.len() - behind.len(), members.len());
    let not_ready = || format!("not ready: {}", some_of(&behind, "; "));
    let health = if stalled {
        Reason::ComponentsNotReady.stalled(not_ready())
    } else if !behind.is_empty() {
        Reason::ComponentsNotReady.reconciling(not_ready())
    } else if stack.spec.disabled {
        Reason::Disabled.ready("its Modules run no pods")
    } else {
        Reason::Available.ready(format!("{} ready", count(members.len(), "Component")))
    };
    (
        StackStatus { observed_generation: stack.generation(), conditions: Vec::new(), summary, components: members },
        health,
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::world::World;

    /// A Component whose status was written for that generation of the Stack.
    fn component(name: &str, stack_generation: i64, ready: &str, reason: &str) -> String {
        let condition = |name, status| {
            format!(
                "{{type: {name}, status: '{status}', reason: {reason}, message: why, lastTransitionTime: '2026-01-01T00:00:00Z'}}"
            )
        };
        let stalled = if reason == "Invalid" { "True" } else { "False" };
        let conditions = [condition("Ready", ready), condition("Stalled", stalled)].join(", ");
        format!(
            "{{kind: Component, metadata: {{name: {name}, generation: 1}}, spec: {{template: t}}, \
             status: {{observedGeneration: 1, stackGeneration: {stack_generation}, conditions: [{conditions}]}}}}"
        )
    }

    #[test]
    fn a_stack_is_ready_when_all_its_components_are_for_its_generation() {
        let ready = component("a", 2, "True", "Available");
        let and = |other: String| vec![ready.clone(), other];
        let behind = |message: &str| Health::reconciling("ComponentsNotReady", format!("not ready: {message}"));
        let unapplied = behind("b (Progressing: the latest change is not applied yet)");
        let b = component("b", 2, "True", "Available");
        let table = [
            ("{}", vec![], "0/0", Health::ready("Available", "0 Components ready")),
            ("{}", and(b.clone()), "2/2", Health::ready("Available", "2 Components ready")),
            ("{disabled: true}", vec![ready.clone()], "1/1", Health::ready("Disabled", "its Modules run no pods")),
            ("{}", and(component("b", 1, "True", "Available")), "1/2", unapplied.clone()),
            ("{}", and(b.replace("name: b, generation: 1", "name: b, generation: 2")), "1/2", unapplied),
            ("{}", and(component("b", 2, "False", "Unschedulable")), "1/2", behind("b (Unschedulable: why)")),
            (
                "{}",
                and(b.replace("name: b", "name: b, deletionTimestamp: '2026-01-01T00:00:00Z'")),
                "1/2",
                behind("b (Deleting: is being deleted)"),
            ),
            (
                "{disabled: true}",
                and(component("b", 2, "False", "Invalid")),
                "1/2",
                Health::stalled("ComponentsNotReady", "not ready: b (Invalid: why)"),
            ),
            (
                "{}",
                and(component("b, namespace: other", 2, "False", "Invalid")),
                "1/1",
                Health::ready("Available", "1 Component ready"),
            ),
        ];
        for (spec, components, summary, expected) in table {
            let stack = format!("{{kind: Stack, metadata: {{name: shop, generation: 2}}, spec: {spec}}}");
            let world = components.iter().fold(World::of(&stack), |world, component| world.with(component));
            let (status, health) = rollup(&world.observed().stack("shop").unwrap(), world.observed());
            assert_eq!((status.summary.as_str(), health), (summary, expected), "{components:?}");
        }
    }
}
