//! The checks, on cases that are written as in `docs/checks.md`.

mod examples;
mod manual;
mod pairs;
mod policy;

use std::sync::Arc;

use serde_json::{Value, json};

use super::{ClusterKind, ClusterObject, ClusterObjects, ClusterView, Lookup};
use crate::{
    Kind, Observed, Problems,
    admission::{Judgement, Worlds, judge_object},
    world::World,
};

/// A case's objects need no `apiVersion`.
const GROUPS: [&str; 7] = [
    "v1",
    "autoscaling/v2",
    "scheduling.k8s.io/v1",
    "storage.k8s.io/v1",
    "networking.k8s.io/v1",
    "cert-manager.io/v1",
    "external-secrets.io/v1",
];

/// A cluster that has these objects and no others.
#[derive(Default)]
struct Whole(ClusterObjects);

impl ClusterView for Whole {
    fn find(&self, lookup: &Lookup) -> Option<Vec<Arc<ClusterObject>>> {
        Some(self.0.matching(lookup))
    }
}

/// What admission says to a case's Template and VersionSet, and to its Component.
struct Said {
    template: Problems,
    component: Problems,
}

impl Said {
    fn codes(&self) -> Vec<&'static str> {
        let all = self.template.iter().chain(&self.component);
        let mut codes: Vec<_> = all.map(|problem| problem.code.unwrap_or("no code")).collect();
        codes.sort_unstable();
        codes.dedup();
        codes
    }
}

impl std::fmt::Display for Said {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Template: {}\nComponent: {}", self.template, self.component)
    }
}

fn merge(into: &mut Value, patch: &Value) {
    for (key, value) in patch.as_object().into_iter().flatten() {
        match (&mut into[key], value) {
            (_, Value::Null) => drop(into.as_object_mut().unwrap().remove(key)),
            (known @ Value::Object(_), Value::Object(_)) => merge(known, value),
            (known, _) => *known = value.clone(),
        }
    }
}

fn template(case: &Value) -> String {
    let pod = json!({"containers": [{"name": "web", "image": "shop:{{ .Version }}"}]});
    let mut spec = json!({"version": "1", "runtime": {"port": 80, "expose": ["Ingress"], "pod": pod}});
    merge(&mut spec, &case["template"]);
    merge(&mut spec["runtime"], &case["runtime"]);
    merge(&mut spec["runtime"]["pod"], &case["pod"]);
    merge(&mut spec["runtime"]["pod"]["containers"][0], &case["container"]);
    let metadata = json!({"name": "web", "annotations": case["templateAnnotations"]});
    json!({"kind": "Template", "metadata": metadata, "spec": spec}).to_string()
}

fn component(case: &Value, key: &str) -> String {
    let mut spec = json!({"template": "web"});
    merge(&mut spec, &case[key]);
    json!({"kind": "Component", "metadata": {"name": "web", "annotations": case["annotations"]}, "spec": spec})
        .to_string()
}

fn run(case: &str) -> Said {
    let case: Value = serde_saphyr::from_str(case).unwrap_or_else(|error| panic!("{error}"));
    let mut world = World::default();
    let mut cluster = Whole::default();
    for object in case["cluster"].as_array().into_iter().flatten() {
        let kind = object["kind"].as_str().unwrap();
        if let Some(kind) = GROUPS.iter().find_map(|group| ClusterKind::of(group, kind)) {
            cluster.0.insert(ClusterObject::read(
                kind,
                object["metadata"]["namespace"].as_str().unwrap_or("shop"),
                object,
            ));
        }
        if Kind::ALL.iter().any(|known| known.name() == kind) {
            world = world.with(&object.to_string());
        }
    }
    let mut of_template = world.judge(&template(&case));
    world = world.with(&template(&case));
    if case["versionSet"].is_object() {
        of_template.extend(world.judge(
            &json!({"kind": "VersionSet", "metadata": {"name": "set"}, "spec": case["versionSet"]}).to_string(),
        ));
    }
    if case["before"].is_object() {
        world = world.with(&component(&case, "before"));
    }

    let (id, new) = world.read(&component(&case, "component"));
    let Judgement { mut problems, plans, .. } = judge_object(&new, world.0.get(&id).as_ref(), &world.0);
    if let Some(plans) = plans {
        let checked = plans.check(Worlds::unchanged(&world.0), &cluster);
        problems.extend(checked.problems.into_iter().chain(checked.predicted).chain(checked.standing));
    } else if of_template.refuses() {
        // No Component would get to use that Template.
        problems = Problems::default();
    }
    Said { template: of_template, component: problems }
}

/// Says what is wrong, unless the bad case gives just this code and the good one none.
fn compare(code: &str, bad: &str, good: &str) -> Option<String> {
    let [of_bad, of_good] = [bad, good].map(run);
    if of_bad.codes() != [code] {
        return Some(format!("expected only {code} for\n{bad}\n{of_bad}"));
    }
    (!of_good.codes().is_empty()).then(|| format!("expected nothing for\n{good}\n{of_good}"))
}
