//! The order in which a Stack is deleted. Each step follows from the objects that are left, so a restart loses nothing.

use std::collections::{BTreeMap, BTreeSet};

use petgraph::{algo::kosaraju_scc, graph::DiGraph};

use super::{
    children::taken_over,
    namespace::owns,
    readiness::{held, lingering},
};
use crate::{
    Id, Kind, Observed, ResolvedComponent,
    api::{Component, DeletionPolicy, Role, Stack, Stored},
    labels,
    observed::Query,
    wording::some_of,
};

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    /// The objects to delete now, each with its uid.
    Delete(Vec<(Id, String)>),
    /// Nothing can be deleted yet. The text says what the teardown waits for.
    Wait(String),
    Done,
}

pub fn next(stack: &Stack, observed: &dyn Observed) -> Step {
    let namespace = stack.name();
    let components = observed.components(&Query::In(Kind::Component, namespace.into()));
    let subjects: Vec<ResolvedComponent<'_>> =
        components.iter().map(|component| ResolvedComponent::new(component, observed)).collect();

    // A Component's finalizer waits for its pods, but may have been removed by hand.
    let mut leftover_pods = observed.pods(&Query::In(Kind::Pod, namespace.into()));
    leftover_pods.retain(|(_, pod)| {
        pod.component().is_some_and(|owner| {
            let orphaned = observed.workload(owner).is_some_and(|left| left.owner.is_none() && !left.terminating);
            observed.component(owner).is_none() && !orphaned && !taken_over(owner, observed)
        })
    });
    if !leftover_pods.is_empty() {
        return Step::Wait(lingering(&leftover_pods));
    }

    let (going, staying): (Vec<_>, Vec<_>) =
        due(&subjects).into_iter().partition(|resolved| resolved.component.terminating());
    if !staying.is_empty() {
        return Step::Delete(
            staying.iter().map(|resolved| (resolved.id.clone(), resolved.component.uid().to_owned())).collect(),
        );
    }
    if !going.is_empty() {
        return Step::Wait(some_of(going.iter().map(|resolved| awaiting(resolved.component, observed)), "; "));
    }
    if stack.spec.deletion_policy == DeletionPolicy::Retain { Step::Done } else { erase(stack, observed) }
}

/// Returns the Components to delete next: Modules before Resources, and of those, the ones that no other depends on.
/// The members of a cycle are deleted together.
fn due<'a>(subjects: &'a [ResolvedComponent<'a>]) -> Vec<&'a ResolvedComponent<'a>> {
    let (resources, modules): (Vec<_>, Vec<_>) =
        subjects.iter().partition(|resolved| resolved.role() == Some(Role::Resource));
    let candidates = if modules.is_empty() { resources } else { modules };

    let mut graph = DiGraph::<&ResolvedComponent<'_>, ()>::new();
    let nodes: BTreeMap<&str, _> =
        candidates.iter().map(|resolved| (&*resolved.id.name, graph.add_node(resolved))).collect();
    for node in graph.node_indices() {
        for name in graph[node].depends_on() {
            if let Some(dependency) = nodes.get(name.as_str()) {
                graph.add_edge(node, *dependency, ());
            }
        }
    }

    // This algorithm does not recurse, so a long chain cannot overflow the stack.
    let mut group_of = vec![0; graph.node_count()];
    for (group, members) in kosaraju_scc(&graph).into_iter().enumerate() {
        for member in members {
            group_of[member.index()] = group;
        }
    }
    let edges = graph.raw_edges().iter().map(|edge| (group_of[edge.source().index()], group_of[edge.target().index()]));
    let needed: BTreeSet<usize> = edges.filter(|(from, to)| from != to).map(|(_, to)| to).collect();
    graph.node_indices().filter(|node| !needed.contains(&group_of[node.index()])).map(|node| graph[node]).collect()
}

fn awaiting(component: &Component, observed: &dyn Observed) -> String {
    let id = Kind::Component.id_of(component);
    let ours = [labels::COMPONENT_FINALIZER, "foregroundDeletion"];
    let others: Vec<String> =
        component.finalizers().iter().filter(|name| !ours.contains(&name.as_str())).cloned().collect();
    let pods = observed.pods(&Query::Pods(id.clone()));
    let workload = observed.workload(&id).filter(|workload| workload.terminating);
    let behind = if pods.is_empty() {
        workload.map(|workload| held(&workload.id, &workload.finalizers))
    } else {
        Some(lingering(&pods))
    };
    held(&id, &others) + &behind.map(|behind| format!(" (it {behind})")).unwrap_or_default()
}

/// Carries out `deletionPolicy: Delete`. Claims go before their keys, so that no data is ever left
/// without its password.
fn erase(stack: &Stack, observed: &dyn Observed) -> Step {
    for kind in [Kind::PersistentVolumeClaim, Kind::Secret] {
        let found = observed.find(&Query::In(kind, stack.name().into()));
        let ours = found.iter().filter_map(|id| observed.existing(id));
        let ours = ours.filter(|child| child.component.is_some() && child.made_by_stackgate());
        let retained =
            ours.filter(|child| child.record.as_ref().map_or(kind != Kind::Secret, |record| record.retained));
        let (going, staying): (Vec<_>, Vec<_>) = retained.partition(|child| child.terminating);
        if !staying.is_empty() {
            return Step::Delete(staying.iter().map(|child| (child.id.clone(), child.uid.clone())).collect());
        }
        // In a namespace that the Stack owns there is no need to wait: deleting it also deletes whatever holds a claim.
        if !going.is_empty() && !observed.namespace(stack.name()).is_some_and(|namespace| owns(stack, &namespace)) {
            return Step::Wait(some_of(going.iter().map(|child| held(&child.id, &child.finalizers)), "; "));
        }
    }
    let id = Kind::Namespace.named(stack.name());
    match observed.namespace(stack.name()).filter(|namespace| owns(stack, namespace)) {
        Some(namespace) if namespace.terminating => {
            Step::Wait(format!("{}; its status says what is left in it", held(&id, &[])))
        }
        Some(namespace) => Step::Delete(vec![(id, namespace.uid.clone())]),
        None => Step::Done,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::world::World;

    const GOING: &str = "deletionTimestamp: '2026-01-01T00:00:00Z'";
    const OURS: &str = "labels: {stackgate.dev/component: db, app.kubernetes.io/managed-by: stackgate}";
    const OWNED: &str = "{kind: Namespace, metadata: {name: shop, annotations: {stackgate.dev/stack: shop}}}";

    fn world(policy: &str, objects: &[String]) -> World {
        let stack = format!("{{kind: Stack, metadata: {{name: shop}}, spec: {{deletionPolicy: {policy}}}}}");
        objects.iter().fold(World::of(&stack), |world, object| world.with(object))
    }

    fn step(world: &World) -> Step {
        next(&world.observed().stack("shop").unwrap(), world.observed())
    }

    /// Returns the names that each step deletes, assuming that every deletion finishes at once.
    fn steps(mut world: World) -> String {
        let mut steps = Vec::new();
        while let Step::Delete(to_delete) = step(&world) {
            steps.push(to_delete.iter().map(|(id, _)| &*id.name).collect::<Vec<_>>().join(" "));
            for (id, _) in &to_delete {
                world.0.remove(id);
            }
        }
        assert_eq!(step(&world), Step::Done);
        steps.join(" | ")
    }

    /// `a>b,c` depends on `b` and `c`. A name in capitals is a Resource's. Only its status says either.
    fn component(word: &str) -> String {
        let role = if word.starts_with(char::is_uppercase) { "Resource" } else { "Module" };
        let word = word.to_lowercase();
        let (name, needs) = word.split_once('>').unwrap_or((&word, ""));
        let status = format!("{{role: {role}, dependsOn: [{needs}]}}");
        format!("{{kind: Component, metadata: {{name: {name}}}, spec: {{template: gone}}, status: {status}}}")
    }

    #[test]
    fn modules_and_dependents_go_first_and_a_cycle_as_one() {
        let table = [
            ("", ""),
            ("a b", "a b"),
            ("A b", "b | a"),
            ("a>b b>c c", "a | b | c"),
            ("a b>a c>a d>b,c", "d | b c | a"),
            ("A B>a c d>c", "d | c | b | a"),
            ("a>absent", "a"),
            ("a>a b>a", "b | a"),
            ("a>b b>a", "a b"),
            ("top>a a>b b>c c>a,base base", "top | a b c | base"),
            ("a>b b>a,c c>d d>c", "a b | c d"),
            // Admission refuses these two, and the roles win.
            ("A>b b", "b | a"),
            ("A>b b>a", "b | a"),
        ];
        for (graph, expected) in table {
            let components: Vec<_> = graph.split_whitespace().map(component).collect();
            assert_eq!(steps(world("Retain", &components)), expected, "{graph}");
        }
    }

    #[test]
    fn it_says_what_it_waits_for() {
        let held = format!(
            "{{kind: Component, metadata: {{name: db, {GOING}, finalizers: [stackgate.dev/cleanup, a/b]}}, spec: {{template: t}}}}"
        );
        let pod = |set: &str| {
            let owner = format!("ownerReferences: [{{kind: ReplicaSet, name: {set}}}]");
            format!("{{kind: Pod, metadata: {{name: p, {OURS}, {owner}, finalizers: [c/d]}}}}")
        };
        let deployment = |metadata: &str| format!("{{kind: Deployment, metadata: {{name: db, {metadata}}}}}");
        let wait = |what: &str| Step::Wait(what.to_owned());
        let for_component = r#"waits for Component "db" to go, held by the finalizer a/b"#;
        let for_pod = r#"waits for Pod "p" to go, held by the finalizer c/d"#;
        let table = [
            (vec![held.clone(), component("Later")], wait(for_component)),
            (vec![held.clone(), pod("db-1")], wait(&format!("{for_component} (it {for_pod})"))),
            (
                vec![held, deployment(&format!("{OURS}, {GOING}"))],
                wait(&format!(r#"{for_component} (it waits for Deployment "db" to go)"#)),
            ),
            (vec![pod("db-1"), component("Later")], wait(for_pod)),
            // These pods are not waited for: one is orphaned, one was taken over, and one belongs to a copy.
            (vec![pod("db-1"), deployment(OURS)], Step::Done),
            (vec![pod("db-1"), deployment("")], Step::Done),
            (vec![pod("db-debug-1")], Step::Done),
        ];
        for (objects, expected) in table {
            assert_eq!(step(&world("Retain", &objects)), expected, "{objects:?}");
        }
    }

    #[test]
    fn only_delete_erases_and_only_what_is_the_stacks() {
        let record = r#"annotations: {stackgate.dev/applied: a/, stackgate.dev/record: '{"retained": true}'}"#;
        let contents = [
            component("Db"),
            format!("{{kind: PersistentVolumeClaim, metadata: {{name: claim, {OURS}, {record}}}}}"),
            format!("{{kind: Secret, metadata: {{name: key, {OURS}, {record}}}}}"),
            format!("{{kind: Secret, metadata: {{name: unrecorded, {OURS}}}}}"),
            format!("{{kind: Secret, metadata: {{name: elsewhere, namespace: other, {OURS}, {record}}}}}"),
            format!("{{kind: PersistentVolume, metadata: {{name: host, {OURS}, {record}}}}}"),
            format!("{{kind: PersistentVolumeClaim, metadata: {{name: copied-labels, {OURS}}}}}"),
            "{kind: PersistentVolumeClaim, metadata: {name: theirs}}".to_owned(),
        ];
        let table = [
            ("Retain", OWNED, "db"),
            ("Misspelt", OWNED, "db"),
            ("Delete", OWNED, "db | claim | key | shop"),
            ("Delete", "{kind: Namespace, metadata: {name: shop}}", "db | claim | key"),
            ("Delete", &OWNED.replace("stack: shop", "stack: other"), "db | claim | key"),
        ];
        for (policy, namespace, expected) in table {
            assert_eq!(steps(world(policy, &contents).with(namespace)), expected, "{policy} {namespace}");
        }
    }
}
