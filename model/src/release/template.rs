//! Checking a `release` Template, and choosing the one for a HelmRelease.

use std::{cmp::Reverse, sync::Arc};

use serde_json::{Map, Value};

use crate::{
    CompiledTemplate, Observed, Path, Problems,
    api::{Release, Role, TemplateSpec},
    field::Compiler,
    language::Shape,
    monitors::Monitors,
    observed::{HelmRelease, Query},
};

pub fn compile(spec: &TemplateSpec, release: &Release, compiler: &mut Compiler) -> Monitors {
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
        // Charts write `{}`, `[]` and null for what their users fill in.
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
    if !prefix.is_empty() && crate::syntax::subdomain(&format!("{prefix}a")).is_ok() {
        return Ok(());
    }
    let prefix = crate::wording::quoted(prefix);
    Err(format!("{prefix} cannot begin a HelmRelease's name; use lower-case letters, digits, '-' and '.'"))
}

/// The Template with the longest `prefix` among those that match, and of those the first by name.
pub fn matching(release: &HelmRelease, observed: &dyn Observed) -> Option<Arc<CompiledTemplate>> {
    if release.is_remote() || release.unreadable.is_some() {
        return None;
    }
    let templates = observed.find(&Query::ReleaseTemplates).into_iter().filter_map(|id| observed.template(&id.name));
    let ranked = templates.filter_map(|compiled| Some((rank(&compiled.template.spec, release, observed)?, compiled)));
    ranked.min_by_key(|(prefix, _)| Reverse(*prefix)).map(|(_, compiled)| compiled)
}

/// The length of its prefix, if it matches.
fn rank(spec: &TemplateSpec, release: &HelmRelease, observed: &dyn Observed) -> Option<usize> {
    let (wanted, id) = (spec.release.as_ref()?, &release.id);
    let prefix = wanted.prefix.as_deref().unwrap_or_default();
    let allowed = || match &spec.namespace_selector {
        None => *id.namespace != observed.install().namespace,
        Some(selector) => observed
            .namespace(&id.namespace)
            .is_some_and(|namespace| selector.matches(|key| namespace.labels.get(key).map(String::as_str))),
    };
    let matches = id.name.starts_with(prefix)
        && !wanted.exclude_prefixes.iter().any(|excluded| id.name.starts_with(excluded))
        && wanted.chart.as_ref().is_none_or(|chart| chart == release.chart().0)
        && wanted.selector.as_ref().is_none_or(|selector| selector.matches(|key| release.label(key)))
        && allowed();
    matches.then_some(prefix.len())
}
