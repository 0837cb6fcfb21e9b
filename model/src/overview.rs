//! The tree that `stackgate status` draws: Stacks, their Components in dependency order, and their monitors.
//!
//! These types are also the command's JSON output.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::Serialize;

use crate::{
    Kind, Observed, ResolvedComponent,
    api::{Component, Health, Phase, Reason, ResourceStatus, Role, Stack, Stored, WorkloadMonitor},
    decide::readiness::current_health,
    labels,
    observed::Query,
    resolved::revision::{pin, reported},
};

/// The reason shown for a Stack that the user may not read.
pub const FORBIDDEN: &str = "Forbidden";

#[derive(Debug, Serialize)]
pub struct Tree {
    pub stacks: Vec<StackNode>,
}

#[derive(Debug, Serialize)]
pub struct StackNode {
    pub name: String,
    /// Whether this is a namespace with no sign of a Stack.
    pub standalone: bool,
    #[serde(flatten)]
    pub state: State,
    pub components: Vec<ComponentNode>,
    /// The monitors that belong to no Component.
    pub monitors: Vec<MonitorNode>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ComponentNode {
    pub name: String,
    pub template: String,
    pub role: Option<Role>,
    pub version: Option<String>,
    #[serde(flatten)]
    pub state: State,
    pub replicas: i32,
    pub ready_replicas: i32,
    pub depends_on: BTreeSet<String>,
    /// The dependencies that are missing or not ready, while it is not ready itself.
    pub waits_for: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub resources: Vec<ResourceNode>,
    pub monitors: Vec<MonitorNode>,
    pub template_revision: Option<RevisionNode>,
    pub version_set_revision: Option<RevisionNode>,
}

/// The revision of a Template or VersionSet that a Component runs.
#[derive(Debug, Serialize)]
pub struct RevisionNode {
    pub number: i64,
    /// None if the user may not read the Template or VersionSet.
    pub newest: Option<i64>,
    pub pinned: bool,
}

#[derive(Debug, Serialize)]
pub struct ResourceNode {
    /// Its entry in the Template's `resources`.
    pub resource: String,
    pub kind: String,
    pub name: String,
    #[serde(flatten)]
    pub state: State,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MonitorNode {
    pub name: String,
    pub version: Option<String>,
    #[serde(flatten)]
    pub state: State,
    pub available_replicas: i32,
    pub observed_replicas: i32,
}

#[derive(Debug, Default, Serialize)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts of the JSON output")]
pub struct State {
    pub ready: bool,
    pub stalled: bool,
    pub skipped: bool,
    pub terminating: bool,
    pub reason: String,
    pub message: String,
}

impl State {
    fn new(object: &impl Stored, health: Health) -> Self {
        let conditions = object.conditions();
        Self {
            ready: health.phase == Phase::Ready,
            stalled: health.phase == Phase::Stalled,
            skipped: conditions.iter().any(|condition| condition.type_ == "Skipped" && condition.status == "True"),
            terminating: object.terminating(),
            reason: health.reason,
            message: health.message,
        }
    }
}

fn pending() -> Health {
    Reason::Pending.reconciling("Stackgate has not seen the latest change")
}

/// Returns what an object's conditions say, unless they were written for an earlier generation.
fn reported_health(object: &impl Stored, observed_generation: Option<i64>) -> Health {
    match Health::of(object.conditions()) {
        Some(health) if observed_generation == Some(object.generation()) => health,
        _ => pending(),
    }
}

/// The objects of one namespace.
#[derive(Default)]
struct Members {
    stack: Option<Arc<Stack>>,
    components: Vec<Arc<Component>>,
    monitors: Vec<WorkloadMonitor>,
}

impl Tree {
    /// Builds the tree. `forbidden` holds the kinds that the user may not list, so their absence from
    /// `observed` means nothing.
    pub fn of(observed: &dyn Observed, forbidden: &[Kind]) -> Self {
        let mut namespaces: BTreeMap<String, Members> = BTreeMap::new();
        for id in observed.find(&Query::All(Kind::Stack)) {
            namespaces.entry(id.name.to_string()).or_default().stack = observed.stack(&id.name);
        }
        for component in observed.components(&Query::All(Kind::Component)) {
            namespaces.entry(component.namespace().to_owned()).or_default().components.push(component);
        }
        for id in observed.find(&Query::All(Kind::WorkloadMonitor)) {
            let monitor = observed.existing(&id).and_then(|existing| existing.monitor().cloned());
            namespaces.entry(id.namespace.to_string()).or_default().monitors.extend(monitor);
        }
        let stacks = namespaces.into_iter().map(|(name, members)| StackNode::of(name, &members, observed, forbidden));
        Self { stacks: stacks.collect() }
    }
}

impl StackNode {
    fn of(name: String, members: &Members, observed: &dyn Observed, forbidden: &[Kind]) -> Self {
        let mut components = BTreeMap::new();
        for component in &members.components {
            components.insert(component.name(), ComponentNode::of(component, observed, forbidden));
        }
        let mut monitors = Vec::new();
        for monitor in &members.monitors {
            match monitor.label(labels::COMPONENT).and_then(|owner| components.get_mut(owner)) {
                Some(owner) => owner.monitors.push(MonitorNode::of(monitor)),
                None => monitors.push(MonitorNode::of(monitor)),
            }
        }
        let ready: BTreeSet<&str> =
            components.iter().filter(|(_, node)| node.state.ready).map(|(name, _)| *name).collect();
        for node in components.values_mut().filter(|node| !node.state.ready) {
            node.waits_for = node.depends_on.iter().filter(|on| !ready.contains(on.as_str())).cloned().collect();
        }

        let components_ready = ready.len() == components.len();
        let all_ready = components_ready && monitors.iter().all(|monitor| monitor.state.ready);
        let (standalone, state) = match &members.stack {
            Some(stack) => (false, State::new(&**stack, stack_health(stack, components_ready))),
            None if forbidden.contains(&Kind::Stack) => {
                let has_stack = members.components.iter().any(|component| has_seen_a_stack(component));
                let stack = if has_stack { "it has a Stack" } else { "it may have a Stack" };
                let message = format!("{stack}, but you may not read it; this line sums up those below");
                (!has_stack, State { ready: all_ready, reason: FORBIDDEN.to_owned(), message, ..State::default() })
            }
            None => (true, State { ready: all_ready, reason: "Standalone".to_owned(), ..State::default() }),
        };
        Self { name, standalone, state, components: in_dependency_order(components), monitors }
    }
}

fn has_seen_a_stack(component: &Component) -> bool {
    component.status.as_ref().is_some_and(|status| status.stack_generation.is_some())
}

/// A Stack's status sums up its Components, so it is out of date if it says Ready while one of them is not.
fn stack_health(stack: &Stack, components_ready: bool) -> Health {
    let health = reported_health(stack, stack.status.as_ref().map(|status| status.observed_generation));
    if health.phase == Phase::Ready && !components_ready { pending() } else { health }
}

impl ComponentNode {
    fn of(component: &Component, observed: &dyn Observed, forbidden: &[Kind]) -> Self {
        let status = component.status.clone().unwrap_or_default();
        let resolved = ResolvedComponent::new(component, observed);
        let revision = |kind| {
            let newest = resolved.revision_of(kind).map(|in_use| in_use.newest);
            Some(RevisionNode { number: reported(component, kind)?, newest, pinned: pin(component, kind).is_some() })
        };
        Self {
            name: component.name().to_owned(),
            template: component.spec.template.clone(),
            role: status.role,
            version: status.version,
            state: State::new(component, component_health(component, observed, forbidden)),
            replicas: status.replicas,
            ready_replicas: status.ready_replicas,
            depends_on: component.spec.depends_on.iter().cloned().chain(status.depends_on).collect(),
            waits_for: Vec::new(),
            resources: status.resources.into_iter().map(ResourceNode::of).collect(),
            monitors: Vec::new(),
            template_revision: revision(Kind::Template),
            version_set_revision: revision(Kind::VersionSet),
        }
    }
}

fn component_health(component: &Component, observed: &dyn Observed, forbidden: &[Kind]) -> Health {
    // The generation of an object that the user may not read cannot be compared, so it is left out on both sides.
    let mut component = component.clone();
    if let Some(status) = &mut component.status {
        if forbidden.contains(&Kind::Template) {
            status.template_generation = None;
        }
        if forbidden.contains(&Kind::Stack) {
            status.stack_generation = None;
        }
        // Only the Stack says which VersionSet counts.
        if forbidden.contains(&Kind::Stack) || forbidden.contains(&Kind::VersionSet) {
            status.version_set_generation = None;
        }
    }
    // Without the revisions a pin cannot be looked up, so only the generations are compared.
    if forbidden.contains(&Kind::TemplateRevision)
        && component.spec.template_revision.is_some()
        && let Some(status) = &mut component.status
    {
        status.template_revision = None;
    }
    let health = current_health(&ResolvedComponent::new(&component, observed));
    let is_reported = Health::of(component.conditions()).as_ref() == Some(&health);
    if is_reported || component.terminating() { health } else { pending() }
}

impl ResourceNode {
    fn of(ResourceStatus { resource, kind, name, ready, message }: ResourceStatus) -> Self {
        let reason = if ready { Reason::Available } else { Reason::ResourceNotReady }.as_str().to_owned();
        Self { resource, kind, name, state: State { ready, reason, message, ..State::default() } }
    }
}

impl MonitorNode {
    fn of(monitor: &WorkloadMonitor) -> Self {
        let status = monitor.status.clone().unwrap_or_default();
        Self {
            name: monitor.name().to_owned(),
            version: monitor.spec.version.clone(),
            state: State::new(monitor, reported_health(monitor, Some(status.observed_generation))),
            available_replicas: status.available_replicas,
            observed_replicas: status.observed_replicas,
        }
    }
}

/// Puts each Component after all that it depends on, and otherwise sorts by name. What a cycle holds up comes last.
fn in_dependency_order(mut nodes: BTreeMap<&str, ComponentNode>) -> Vec<ComponentNode> {
    let mut dependents: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    let mut unplaced_dependencies: BTreeMap<&str, usize> = BTreeMap::new();
    for (&name, node) in &nodes {
        for (&dependency, _) in node.depends_on.iter().filter_map(|on| nodes.get_key_value(on.as_str())) {
            dependents.entry(dependency).or_default().push(name);
            *unplaced_dependencies.entry(name).or_default() += 1;
        }
    }
    let mut ordered = Vec::new();
    let mut free: BTreeSet<&str> =
        nodes.keys().copied().filter(|name| !unplaced_dependencies.contains_key(name)).collect();
    while !free.is_empty() {
        for name in std::mem::take(&mut free) {
            ordered.extend(nodes.remove(name));
            for dependent in dependents.remove(name).unwrap_or_default() {
                let count = unplaced_dependencies.entry(dependent).or_default();
                *count -= 1;
                if *count == 0 {
                    free.insert(dependent);
                }
            }
        }
    }
    ordered.extend(nodes.into_values());
    ordered
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::world::World;

    const READY: &str = "conditions: [{type: Ready, status: 'True', reason: Available, message: '', \
                         lastTransitionTime: '2026-01-01T00:00:00Z'}], observedGeneration: 1";

    fn component(name: &str, depends_on: &str, generation: i64) -> String {
        format!(
            "{{kind: Component, metadata: {{name: {name}, generation: {generation}}}, \
             spec: {{template: t, dependsOn: [{depends_on}]}}, status: {{{READY}}}}}"
        )
    }

    /// A Ready Component that has seen generation 1 of all its inputs, beside those inputs at these generations.
    fn shop(inputs: &[(Kind, i64)]) -> World {
        let mut world = World::of(&format!(
            "{{kind: Component, metadata: {{name: web, generation: 1}}, spec: {{template: shop}}, \
             status: {{{READY}, templateGeneration: 1, stackGeneration: 1, versionSetGeneration: 1}}}}"
        ));
        for (kind, generation) in inputs {
            let spec = if *kind == Kind::Stack { "versionsFrom: shop" } else { "" };
            world = world.with(&format!(
                "{{kind: {kind}, metadata: {{name: shop, generation: {generation}}}, spec: {{{spec}}}, status: {{{READY}}}}}"
            ));
        }
        world
    }

    fn node(world: &World, forbidden: &[Kind]) -> StackNode {
        Tree::of(world.observed(), forbidden).stacks.remove(0)
    }

    #[test]
    fn dependencies_come_first_and_a_cycle_loses_nobody() {
        let all = [("a", "z"), ("b", "c"), ("c", "b"), ("z", "absent")].map(|(name, on)| component(name, on, 1));
        let stack = node(&World::of(&all.join("---")), &[]);
        assert_eq!(stack.components.iter().map(|node| &node.name).collect::<Vec<_>>(), ["z", "a", "b", "c"]);
    }

    #[test]
    fn a_status_of_an_earlier_generation_is_not_ready() {
        let stack = node(&World::of(&component("db", "", 1)).with(&component("web", "db, absent", 2)), &[]);
        assert!(stack.components[0].state.ready);
        assert_eq!(stack.components[1].state.reason, "Pending");
        assert_eq!(stack.components[1].waits_for, ["absent"]);
        assert_eq!(stack.state.reason, "Standalone");
    }

    #[test]
    fn an_edit_of_any_input_makes_the_component_and_its_stack_pending() {
        let unchanged = [(Kind::Template, 1), (Kind::Stack, 1), (Kind::VersionSet, 1)];
        assert!(node(&shop(&unchanged), &[]).state.ready);
        for edited in 0..unchanged.len() {
            let mut inputs = unchanged;
            inputs[edited].1 = 2;
            let stack = node(&shop(&inputs), &[]);
            assert_eq!([&stack.state.reason, &stack.components[0].state.reason], ["Pending"; 2], "{inputs:?}");
        }
    }

    #[test]
    fn what_may_not_be_read_is_not_taken_for_absent() {
        let stack = node(&shop(&[(Kind::Stack, 1)]), &[Kind::Template, Kind::VersionSet]);
        assert!(stack.state.ready);

        let stack = node(&shop(&[(Kind::Template, 1), (Kind::VersionSet, 1)]), &[Kind::Stack]);
        assert!(stack.state.ready && !stack.standalone);
        assert_eq!(stack.state.reason, FORBIDDEN);
    }
}
