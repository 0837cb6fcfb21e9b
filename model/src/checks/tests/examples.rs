//! No check finds fault with the files in `examples/`, in whichever order their objects are applied.

use std::fs;

use serde_json::Value;

use super::Whole;
use crate::{
    Kind,
    admission::{Judgement, Worlds, judge_object},
    world::World,
};

#[test]
fn the_examples_give_no_finding_in_any_order() {
    let mut planned = 0;
    for entry in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../examples")).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            continue;
        }
        let mut objects: Vec<Value> = serde_saphyr::from_multiple(&fs::read_to_string(&path).unwrap()).unwrap();
        objects.retain(|object| Kind::ALL.iter().any(|kind| object["kind"] == kind.name()));
        for seed in 0..8 {
            fastrand::Rng::with_seed(seed).shuffle(&mut objects);
            let mut world = World::default();
            // The second pass is a later apply of the same file, before the controller has made anything.
            for object in objects.iter().chain(&objects) {
                let (id, new) = world.read(&object.to_string());
                let Judgement { mut problems, plans, .. } = judge_object(&new, None, &world.0);
                if let Some(plans) = plans {
                    let checked = plans.check(Worlds::unchanged(&world.0), &Whole::default());
                    problems.extend(checked.problems.into_iter().chain(checked.predicted));
                    planned += 1;
                }
                assert!(problems.iter().all(|problem| problem.code.is_none()), "{}, {id}: {problems}", path.display());
                world.0.insert(id, new, 0);
            }
        }
    }
    assert!(planned > 0);
}
