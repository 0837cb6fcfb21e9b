//! The cost of a namespace grows with the number of its Components, measured in the objects that are looked up.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::{POD, component, template};
use crate::{
    CachedObject, Id, Kind, Observed,
    admission::judge_object,
    decide::teardown::{self, Step},
    observed::{Install, Query},
    world::World,
};

struct Counting<'a> {
    base: &'a dyn Observed,
    objects: AtomicUsize,
}

impl Observed for Counting<'_> {
    fn install(&self) -> &Install {
        self.base.install()
    }

    fn get(&self, id: &Id) -> Option<CachedObject> {
        self.objects.fetch_add(1, Ordering::Relaxed);
        self.base.get(id)
    }

    fn find(&self, query: &Query) -> Vec<Id> {
        let found = self.base.find(query);
        self.objects.fetch_add(1 + found.len(), Ordering::Relaxed);
        found
    }

    fn serves(&self, kind: Kind) -> bool {
        self.base.serves(kind)
    }
}

/// The Components `c0` and so on. `spec` is given the name of the next one.
fn chain(declared: &str, length: usize, spec: impl Fn(&str) -> String) -> World {
    let link = |index: usize| component(&format!("c{index}"), "link", &spec(&format!("c{}", index + 1)));
    World::of(&template("link", declared)).with(&(0..length).map(link).collect::<Vec<_>>().join("---"))
}

fn listed(next: &str) -> String {
    format!("dependsOn: [{next}]")
}

fn wired(next: &str) -> String {
    format!("variables: {{next: {next}}}")
}

fn judge_stored(id: &Id, observed: &dyn Observed) -> bool {
    judge_object(&observed.get(id).unwrap(), None, observed).problems.refuses()
}

#[track_caller]
fn assert_linear(world: impl Fn(usize) -> World, each: impl Fn(&Id, &dyn Observed)) {
    let [few, many] = [200, 1000].map(|length| {
        let world = world(length);
        let counting = Counting { base: world.observed(), objects: AtomicUsize::new(0) };
        for id in world.observed().find(&Query::All(Kind::Component)) {
            each(&id, &counting);
        }
        counting.objects.into_inner()
    });
    assert!(many < few * 7, "{few} lookups for 200, and {many} for 1000");
}

#[test]
fn judging_a_chain_is_linear() {
    let admitted = |id: &Id, observed: &dyn Observed| assert!(!judge_stored(id, observed));
    assert_linear(|length| chain("", length, listed), admitted);
    assert_linear(|length| chain("variables: {next: {type: component}}", length, wired), admitted);
}

#[test]
fn planning_with_missing_dependencies_is_linear() {
    let world = |length| chain("", length, |next| listed(&format!("{next}x")));
    assert_linear(world, |id, observed| {
        assert!(!crate::plan(&observed.component(id).unwrap(), observed).unwrap().notices.is_empty());
    });
}

#[test]
fn a_port_is_followed_through_others_up_to_a_limit() {
    let declared =
        format!("variables: {{next: {{type: component}}}}, runtime: {{port: '{{{{ .Variables.next.Port }}}}', {POD}}}");
    let world = chain(&declared, 40, wired)
        .with(&template("end", &format!("runtime: {{port: 81, {POD}}}")))
        .with(&component("c40", "end", ""));
    assert_eq!(world.child("c8", Kind::Service, "c8")["spec"]["ports"][0]["port"], 81);
    assert!(world.plan("c7").unwrap_err().to_string().contains("more than the limit of 32"));
}

#[test]
fn a_long_cycle_is_refused_whoever_closes_it_and_found_if_it_is_stored() {
    let closing = component("c300", "link", &listed("c0"));
    let open = chain("", 300, listed);
    open.rejects(&closing, "spec.dependsOn[0]", "makes a cycle: c300 -> c0 -> c1");
    let ended = open.with(&component("c300", "link", ""));
    ended.rejects(&closing, "spec.dependsOn[0]", "makes a cycle: c300 -> c0 -> c1");
    let closed = ended.with(&closing);
    assert!(closed.observed().find(&Query::All(Kind::Component)).iter().any(|id| judge_stored(id, closed.observed())));
}

#[test]
fn a_teardown_step_of_a_long_chain_looks_at_each_component_a_few_times() {
    let world = chain("", 2000, listed).with("{kind: Stack, metadata: {name: shop}, spec: {}}");
    let counting = Counting { base: world.observed(), objects: AtomicUsize::new(0) };
    let step = teardown::next(&world.observed().stack("shop").unwrap(), &counting);
    assert_eq!(step, Step::Delete(vec![(Kind::Component.id("shop", "c0"), String::new())]));
    assert!(counting.objects.into_inner() < 5 * 2000);
}
