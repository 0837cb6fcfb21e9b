//! For tests: a cluster written as YAML.

use std::sync::Arc;

use serde_json::Value;

use crate::{
    CachedObject, Id, Kind, Observed, Plan, Problems, Snapshot,
    admission::{Judgement, Worlds, judge_object},
    api::API_VERSION,
    api::Component,
    checks::ClusterObjects,
};

/// A test cluster. Objects need no `apiVersion`, and are in the namespace `shop` unless they name another.
#[derive(Default)]
pub struct World(pub Snapshot);

impl World {
    /// Documents may be indented, and are separated by `---`.
    pub fn of(yaml: &str) -> Self {
        Self::default().with(yaml)
    }

    pub fn with(mut self, yaml: &str) -> Self {
        for (id, cached) in yaml.split("---").map(|document| self.read(document)).collect::<Vec<_>>() {
            self.0.insert(id, cached, 0);
        }
        self
    }

    pub fn observed(&self) -> &dyn Observed {
        &self.0
    }

    /// Reads one object, without adding it.
    pub fn read(&self, yaml: &str) -> (Id, CachedObject) {
        let mut object: Value = serde_saphyr::from_str(yaml).unwrap_or_else(|error| panic!("{error}"));
        let kind = Kind::ALL.iter().find(|kind| object["kind"] == kind.name()).expect("a known kind");
        let metadata = &object["metadata"];
        let id = kind.id(metadata["namespace"].as_str().unwrap_or("shop"), metadata["name"].as_str().expect("a name"));
        if kind.is_namespaced() {
            object["metadata"]["namespace"] = (*id.namespace).into();
        }
        object["apiVersion"] = API_VERSION.into();
        let mut cached = CachedObject::read(&id, &object.to_string(), self.0.install()).unwrap();
        cached.apply_schemas(&self.0.schemas());
        (id, cached)
    }

    pub fn component(&self, name: &str) -> Arc<Component> {
        self.observed().component(&Kind::Component.id("shop", name)).expect("the Component")
    }

    pub fn plan(&self, name: &str) -> Result<Plan, Problems> {
        crate::plan(&self.component(name), &self.0)
    }

    /// One child of a Component's plan.
    pub fn child(&self, component: &str, kind: Kind, name: &str) -> Value {
        let plan = self.plan(component).unwrap_or_else(|problems| panic!("{problems}"));
        let child = plan.children.iter().find(|child| child.id.kind == kind && *child.id.name == *name);
        serde_json::to_value(&child.unwrap_or_else(|| panic!("no {kind} {name}")).object).unwrap()
    }

    /// What admission says to applying an object, impact aside.
    pub fn judge(&self, yaml: &str) -> Problems {
        let (id, new) = self.read(yaml);
        let Judgement { mut problems, plans, .. } = judge_object(&new, self.0.get(&id).as_ref(), &self.0);
        if let Some(plans) = plans {
            problems.extend(plans.check(Worlds::unchanged(&self.0), &ClusterObjects::default()).problems);
        }
        problems
    }

    /// Asserts that admission finds nothing to refuse, and gives the warnings.
    #[track_caller]
    pub fn accepts(&self, yaml: &str) -> Problems {
        let problems = self.judge(yaml);
        assert!(!problems.refuses(), "{problems}");
        problems
    }

    /// Asserts a refusal at exactly this path that says `part`.
    #[track_caller]
    pub fn rejects(&self, yaml: &str, path: &str, part: &str) {
        let problems = self.judge(yaml);
        let found =
            problems.refusals().any(|problem| problem.path.to_string() == path && problem.message.contains(part));
        assert!(found, "expected {path}: ...{part}..., got [{problems}] for {yaml}");
    }
}
