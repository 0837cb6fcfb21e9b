//! `after`: the order of a Template's resources and its workload, and who may read whose live values.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    Path, Problems,
    api::TemplateSpec,
    inventory::WORKLOAD,
    problem::Step,
    syntax,
    wording::{quoted, suggest},
};

/// What each resource, and the workload, names in its `after`.
pub(super) struct Order(BTreeMap<String, Vec<String>>);

impl Order {
    pub fn of(spec: &TemplateSpec, problems: &mut Problems) -> Self {
        let mut lists = Vec::new();
        let mut order = Self(BTreeMap::new());
        if let Some(runtime) = &spec.runtime {
            order.0.insert(WORKLOAD.to_owned(), runtime.after.clone());
            lists.push((Path::new("spec.runtime.after"), WORKLOAD, &runtime.after));
        }
        for (index, resource) in spec.resources.iter().enumerate().take(super::resources::MOST_OBJECTS) {
            let at = Path::new("spec.resources").index(index);
            problems.check(at.field("name"), syntax::dns_label(&resource.name));
            if resource.name == WORKLOAD {
                problems.invalid(at.field("name"), "is what `after` calls the pods; choose another");
            } else if order.0.insert(resource.name.clone(), resource.after.clone()).is_some() {
                problems.invalid(at.field("name"), "another resource has this name; give each its own");
            }
            lists.push((at.field("after"), &resource.name, &resource.after));
        }
        for (at, name, after) in &lists {
            for (index, earlier) in after.iter().enumerate().filter(|(_, earlier)| !order.0.contains_key(*earlier)) {
                let message = if earlier == WORKLOAD {
                    "this Template has no `runtime`, and so no workload; remove it".to_owned()
                } else {
                    format!(
                        "there is no resource {}; {}",
                        quoted(earlier),
                        suggest(earlier, order.0.keys().map(String::as_str))
                    )
                };
                problems.invalid(at.index(index), message);
            }
            if let Some(cycle) = order.cycle_through(name) {
                problems.invalid(at, format!("makes a cycle: {}; remove one of these steps", cycle.join(" -> ")));
            }
        }
        order
    }

    /// Returns each name that `name` comes after, directly or transitively, mapped to the name through which it was
    /// reached.
    fn search<'a>(&'a self, name: &'a str) -> BTreeMap<&'a str, &'a str> {
        let mut reached_from = BTreeMap::new();
        let mut open = vec![name];
        while let Some(later) = open.pop() {
            for earlier in self.0.get(later).into_iter().flatten() {
                if !reached_from.contains_key(earlier.as_str()) {
                    reached_from.insert(earlier.as_str(), later);
                    open.push(earlier);
                }
            }
        }
        reached_from
    }

    /// Returns the names that `name` comes after, directly or transitively.
    pub fn before(&self, name: &str) -> BTreeSet<String> {
        self.search(name).into_keys().map(str::to_owned).collect()
    }

    /// Returns a dependency cycle through `name`, with that name at both ends, if there is one.
    fn cycle_through<'a>(&'a self, name: &'a str) -> Option<Vec<&'a str>> {
        let reached_from = self.search(name);
        let mut cycle = vec![name, *reached_from.get(name)?];
        while let Some(&last) = cycle.last().filter(|last| **last != name) {
            cycle.push(*reached_from.get(last)?);
        }
        cycle.reverse();
        Some(cycle)
    }

    /// Refuses each read of `.Resources` that could come before the resource exists, or decide which children there are.
    pub fn check_reads(&self, spec: &TemplateSpec, reads: &[(Path, Vec<String>)], problems: &mut Problems) {
        for (at, input) in reads.iter().filter(|(_, input)| input.first().is_some_and(|root| root == "Resources")) {
            if at.starts_with(&Path::new("spec.outputs")) {
                continue;
            }
            let Some((reader, list)) = reader_at(spec, at) else {
                let message = "cannot read .Resources, since the set of children, with their names, ports and volumes, \
                               must be known at apply; use a variable";
                problems.invalid(at, message);
                continue;
            };
            if let Some(read) = input.get(1)
                && self.0.contains_key(read)
                && !self.search(reader).contains_key(read.as_str())
            {
                problems.invalid(
                    at,
                    format!("reads .Resources.{read}, but does not come after it; add {read:?} to {list}"),
                );
            }
        }
    }
}

/// The fields of `runtime` that may read live values.
const LIVE_IN_RUNTIME: [&str; 7] =
    ["pod", "labels", "annotations", "serviceAccount", "serviceLabels", "serviceAnnotations", "ingressAnnotations"];

/// Returns the resource or workload that a field belongs to, with the path of its `after`. Returns `None` for a field
/// that must not read live values.
fn reader_at<'a>(spec: &'a TemplateSpec, at: &Path) -> Option<(&'a str, Path)> {
    let field = |position: usize| match at.steps().get(position) {
        Some(Step::Field(name)) => name.as_str(),
        _ => "",
    };
    if let ("resources", Some(Step::Index(index))) = (field(1), at.steps().get(2)) {
        let is_name = field(4) == "metadata" && ["name", "namespace"].contains(&field(5));
        let may_read = field(3) == "readyWhen" || (field(3) == "object" && !is_name);
        let reader =
            (spec.resources.get(*index)?.name.as_str(), Path::new("spec.resources").index(*index).field("after"));
        return may_read.then_some(reader);
    }
    let may_read = match field(1) {
        "config" => spec.runtime.is_some(),
        "hooks" => field(3) == "container",
        "runtime" => LIVE_IN_RUNTIME.contains(&field(2)),
        _ => false,
    };
    may_read.then(|| (WORKLOAD, Path::new("spec.runtime.after")))
}
