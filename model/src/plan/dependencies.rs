//! `dependsOn`, and the variables of type `component` that imply it.

use std::{
    collections::{BTreeMap, VecDeque},
    hash::{DefaultHasher, Hash, Hasher},
};

use super::Plan;
use crate::{
    Path, Problems, ResolvedComponent,
    api::{Component, Role, Stored},
    observed::Query,
    syntax,
};

/// The search for a cycle visits this many Components before it starts to leave some out.
const NEARBY: usize = 32;

/// Checks the names in `dependsOn` and `rollAfter`, without looking at other Components.
pub(super) fn check_names(component: &Component, problems: &mut Problems) {
    let lists = [("spec.dependsOn", &component.spec.depends_on), ("spec.rollAfter", &component.spec.roll_after)];
    for (list, index, name) in lists.iter().flat_map(|(list, names)| (0..).zip(*names).map(move |(i, n)| (list, i, n)))
    {
        let at = Path::new(list).index(index);
        problems.check(&at, syntax::service_name(name));
        if name == component.name() {
            problems.invalid(at, makes_a_cycle(&[name.clone(), name.clone()]));
        }
    }
}

pub(super) fn check(resolved: &ResolvedComponent<'_>, previous: Option<&Plan>, problems: &mut Problems) {
    let dependencies = resolved.dependencies();
    if dependencies.is_empty() {
        return;
    }
    for (at, name) in &dependencies {
        if syntax::service_name(name).is_err() {
            continue;
        }
        let Some(sibling) = resolved.sibling(name) else {
            // A variable that names no Component is reported where it is resolved.
            if !at.starts_with(&"spec.variables".into()) && *name != resolved.component.name() {
                problems.notice(at, absent(resolved, name));
            }
            continue;
        };
        if resolved.role() == Some(Role::Resource)
            && ResolvedComponent::new(&sibling, resolved.observed).role() == Some(Role::Module)
        {
            let message = format!(
                "a Resource cannot depend on the Module {name:?}, since Modules are stopped first; \
                 remove the dependency, or make {name:?} a Resource"
            );
            problems.invalid(at, message);
        }
    }
    if let Some(cycle) = cycle(resolved, may_close_a_cycle(resolved, previous))
        && let Some((at, _)) = dependencies.iter().find(|(_, name)| cycle.get(1).is_some_and(|next| next == name))
    {
        problems.invalid(at, makes_a_cycle(&cycle));
    }
}

/// The message for a dependency that does not exist.
pub(crate) fn absent(resolved: &ResolvedComponent<'_>, name: &str) -> String {
    // A workload starts only once its dependencies are Ready, so the dependency has probably been deleted since.
    let is_recorded =
        resolved.component.status.as_ref().is_some_and(|status| status.depends_on.iter().any(|known| known == name));
    if is_recorded && resolved.workload().is_some() {
        return format!(
            "Component {name:?} does not exist, though this one runs and depends on it; apply it again, or remove the dependency"
        );
    }
    format!("Component {name:?} does not exist yet; this one waits for it")
}

fn makes_a_cycle(names: &[String]) -> String {
    format!("makes a cycle: {}; remove one of these dependencies", names.join(" -> "))
}

/// Whether this is an edit that changes the dependencies of a Component that others depend on.
fn may_close_a_cycle(resolved: &ResolvedComponent<'_>, previous: Option<&Plan>) -> bool {
    let observed = resolved.observed;
    let before = match previous {
        Some(previous) => Some(previous.depends_on.clone()),
        None => observed.component(&resolved.id).map(|stored| ResolvedComponent::new(&stored, observed).depends_on()),
    };
    before != Some(resolved.depends_on()) && !observed.find(&Query::Referring(resolved.id.clone())).is_empty()
}

/// Returns a dependency cycle through this Component, with its name at both ends.
///
/// If every Component of a long chain followed it to its end, the cost would be quadratic. So beyond [`NEARBY`], a
/// search that is not `exhaustive` passes only through Components of a higher [`rank`]. The lowest member of a cycle
/// still finds it, and the other members wait for that one.
fn cycle(resolved: &ResolvedComponent<'_>, exhaustive: bool) -> Option<Vec<String>> {
    let start = resolved.component.name();
    let mut reached_from = BTreeMap::new();
    let mut queue = VecDeque::from([(start.to_owned(), resolved.depends_on())]);
    while let Some((from, targets)) = queue.pop_front() {
        for target in targets {
            if target == start {
                let back = std::iter::successors(Some(from), |name| reached_from.get(name).cloned());
                let mut path: Vec<String> = [target].into_iter().chain(back).collect();
                path.reverse();
                return Some(path);
            }
            let is_followed = exhaustive || reached_from.len() < NEARBY || rank(&target) >= rank(start);
            if is_followed
                && !reached_from.contains_key(&target)
                && let Some(sibling) = resolved.sibling(&target)
            {
                reached_from.insert(target.clone(), from.clone());
                queue.push_back((target, ResolvedComponent::new(&sibling, resolved.observed).depends_on()));
            }
        }
    }
    None
}

/// Orders names independently of their position in a chain, so that most searches end early.
fn rank(name: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    name.hash(&mut hasher);
    hasher.finish()
}
