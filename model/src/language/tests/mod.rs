//! Tests of the language through its public API. `tests/cluster/helm.rs` compares its functions with Helm's.

mod expansion;
mod helpers;
mod limits;
mod pod;
mod reads;
mod text;

use k8s_openapi::api::core::v1::PodSpec;
use serde_json::{Value, json};

use super::*;
use crate::problem::Path;

fn render(source: &str, scope: Value) -> Result<String, Error> {
    Text::compile(source)?.render(&Scope::new(scope), &mut Budget::default())
}

fn refusal(source: &str, scope: Value) -> String {
    render(source, scope).map(|text| text.len()).expect_err(source).to_string()
}

/// A pod of one container that has these fields too.
fn pod_with(mut container: Value) -> Value {
    for (field, value) in [("name", "app"), ("image", "app:1")] {
        container.as_object_mut().unwrap().entry(field).or_insert(value.into());
    }
    json!({"containers": [container]})
}

fn compile_pod(pod: &Value) -> Pod {
    Pod::compile(pod, &Path::new("pod"), &Shape::Any).unwrap()
}

fn render_pod(pod: &Value, scope: Value) -> Result<PodSpec, Vec<Failure>> {
    compile_pod(pod).render(&Scope::new(scope), &mut Budget::default())
}

fn random_text(random: &mut fastrand::Rng, pieces: &[&str], most: usize) -> String {
    (0..random.usize(..=most)).map(|_| pieces[random.usize(..pieces.len())]).collect()
}

#[test]
fn every_type_can_be_shared_between_threads() {
    fn shareable<T: Send + Sync + std::fmt::Debug + Clone>() {}
    shareable::<(Scope, Budget, Error, Text, Shape, Finding, Pod, Failure)>();
}

#[test]
fn the_manual_names_every_function() {
    let manual = include_str!("../../../../docs/template-language.md");
    // The manual says once that `mustFirst` is `first`.
    let named = |name: &&str| {
        let name = name.strip_prefix("must").map_or((*name).to_owned(), |rest| rest[..1].to_lowercase() + &rest[1..]);
        manual.contains(&format!("`{name}`")) || manual.contains(&format!("`{name} "))
    };
    assert_eq!(function_names().filter(|name| !named(name)).collect::<Vec<_>>(), [""; 0]);
}
