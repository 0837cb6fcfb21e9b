//! `release`: which HelmReleases a Template is for, and what its monitors may read.

use serde_json::{Map, Value};

use crate::{
    Path, Problems,
    api::{Release, Role, TemplateSpec},
    field::Compiler,
    language::Shape,
    monitors::Monitors,
    syntax,
    wording::quoted,
};

pub(super) fn compile(spec: &TemplateSpec, release: &Release, compiler: &mut Compiler) -> Monitors {
    check(spec, release, &mut compiler.problems);
    let fields = |names: [&str; 3]| Shape::Fields(names.map(|name| (name.to_owned(), Shape::Scalar)).into());
    compiler.offer("Release", Some(fields(["Name", "Namespace", "Service"])));
    compiler.offer("Chart", Some(fields(["Name", "Version", "AppVersion"])));
    compiler.offer("Values", Some(hinted(release.defaults.as_ref().unwrap_or(&Map::new()))));
    Monitors::compile(&spec.monitors, false, compiler)
}

fn hinted(defaults: &Map<String, Value>) -> Shape {
    let shape = |value: &Value| match value {
        Value::Object(fields) if !fields.is_empty() => hinted(fields),
        // Charts use `{}`, `[]` and null as placeholders for what their users fill in, so these may hold anything.
        Value::Object(_) | Value::Null => Shape::Any,
        Value::Array(_) => Shape::List(Box::new(Shape::Any)),
        _ => Shape::Scalar,
    };
    Shape::Hinted(defaults.iter().map(|(name, value)| (name.clone(), shape(value))).collect())
}

fn check(spec: &TemplateSpec, release: &Release, problems: &mut Problems) {
    let at = Path::new("spec.release");
    if release.chart.is_none() && release.prefix.is_none() && release.selector.is_none() {
        problems.invalid(&at, "would match every HelmRelease; give `chart`, `prefix` or `selector`");
    }
    if release.chart.as_deref() == Some("") {
        problems.invalid(at.field("chart"), "is empty; give the name in the chart's Chart.yaml");
    }
    if let Some(prefix) = &release.prefix {
        problems.check(at.field("prefix"), name_prefix(prefix));
    }
    for (index, excluded) in release.exclude_prefixes.iter().enumerate() {
        let at = at.field("excludePrefixes").index(index);
        let covers = release.prefix.as_ref().is_some_and(|prefix| prefix.starts_with(excluded));
        if problems.check(&at, name_prefix(excluded)).is_some() && covers {
            problems.invalid(at, "excludes all that `prefix` matches; make it longer, or remove it");
        }
    }
    if let Some(selector) = &release.selector {
        if selector.is_empty() {
            problems.invalid(at.field("selector"), "is empty; give the labels of the HelmReleases, or remove it");
        }
        selector.check(&at.field("selector"), problems);
    }
    let for_components = [
        ("spec.role", spec.role != Role::default()),
        ("spec.hooks", !spec.hooks.is_empty()),
        ("spec.resources", !spec.resources.is_empty()),
        ("spec.outputs", !spec.outputs.is_empty()),
        ("spec.version", spec.version.is_some()),
        ("spec.replaces", !spec.replaces.is_empty()),
        ("spec.variables", !spec.variables.is_empty()),
        ("spec.config", spec.config.is_some()),
        ("spec.keys", !spec.keys.is_empty()),
        ("spec.storage", !spec.storage.is_empty()),
    ];
    for (field, is_set) in for_components {
        if is_set {
            problems.invalid(field, "is for Components, and means nothing beside `release`; remove it");
        }
    }
}

fn name_prefix(prefix: &str) -> Result<(), String> {
    if !prefix.is_empty() && syntax::subdomain(&format!("{prefix}a")).is_ok() {
        return Ok(());
    }
    let prefix = quoted(prefix);
    Err(format!("{prefix} cannot begin a HelmRelease's name; use lower-case letters, digits, '-' and '.'"))
}
