//! What programs that were written against the first release still get from admission.

#![allow(deprecated, reason = "the former names are what is tested")]

use super::{component, template};
use crate::{admission::judge, world::World};

#[test]
fn judge_gives_the_deployment_to_try_only_when_it_is_new_or_changed() {
    let world = World::of(&template("web", ""));
    let (_, new) = world.read(&component("front", "web", "replicas: 3"));
    let deployment = judge(&new, None, world.observed()).preflight.expect("a Deployment");
    assert_eq!(deployment.metadata.name.as_deref(), Some("front"));
    assert_eq!(deployment.spec.and_then(|spec| spec.replicas), Some(3));
    assert!(judge(&new, Some(&new), world.observed()).preflight.is_none());
}
