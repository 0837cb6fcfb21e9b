//! Admission as a whole, on worlds written as YAML.

mod compat;
mod cost;
mod data;
mod one_commit;

use super::Edit;
use crate::{Problems, world::World};

const POD: &str = "pod: {containers: [{name: app, image: app}]}";

/// A Template. Unless `spec` has a `runtime`, it gets a plain one.
fn template(name: &str, spec: &str) -> String {
    let runtime = if spec.contains("runtime:") { String::new() } else { format!("runtime: {{{POD}}}, ") };
    format!("{{kind: Template, metadata: {{name: {name}}}, spec: {{{runtime}{spec}}}}}")
}

fn component(name: &str, template: &str, spec: &str) -> String {
    format!("{{kind: Component, metadata: {{name: {name}}}, spec: {{template: {template}, {spec}}}}}")
}

/// What the impact check says to applying an object.
fn impact(world: &World, yaml: &str) -> Problems {
    let (id, new) = world.read(yaml);
    let edit = Edit::new(id.clone(), world.observed().get(&id), new);
    edit.report(&edit.assess(&edit.affected(world.observed()), world.observed()))
}
