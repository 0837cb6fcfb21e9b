//! Trying a `release` Template on its own defaults, so that a mistake shows before any HelmRelease matches.

use std::{collections::BTreeMap, sync::LazyLock};

use regex::Regex;
use serde_json::{Map, Value};

use super::render::BuiltIns;
use crate::{
    Cause, CompiledTemplate, Path, Problems,
    api::{Monitor, Release},
    field::DROP_QUOTE,
    language::Failure,
    monitors::Monitors,
};

/// Finds what would fail for a release that overrides no value. A problem has the cause [`Cause::Unmatched`] if
/// releases could avoid it by overriding the defaults.
pub(crate) fn check(compiled: &CompiledTemplate) -> Problems {
    let mut problems = Problems::default();
    let spec = &compiled.template.spec;
    let (Some(monitors), Some(release)) = (compiled.release(), &spec.release) else { return problems };
    for (index, monitor) in spec.monitors.iter().enumerate() {
        check_quotes(monitor, &Path::new("spec.monitors").index(index), &mut problems);
    }

    // The release's name and the chart's version are made up. A field is at fault only if it fails both with a word
    // and with a number in their place, since it may rightly expect either.
    let defaults = release.defaults.clone().unwrap_or_default();
    let with_word = failures(monitors, release, &defaults, "example", "1.0.0");
    let with_number = failures(monitors, release, &defaults, "1", "1");
    for failure in with_word {
        let is_reported = problems.iter().any(|problem| problem.path == failure.path);
        if is_reported || with_number.iter().all(|other| other.path != failure.path) {
            continue;
        }
        if let Some(cause) = cause(&failure, &defaults) {
            problems.add(
                cause,
                &failure.path,
                format!("fails with the values of release.defaults: {}", failure.message),
            );
        }
    }
    problems
}

fn failures(
    monitors: &Monitors,
    release: &Release,
    defaults: &Map<String, Value>,
    name: &str,
    version: &str,
) -> Vec<Failure> {
    let built_ins = BuiltIns {
        release_name: &format!("{}{name}", release.prefix.as_deref().unwrap_or_default()),
        namespace: name,
        chart_name: release.chart.as_deref().unwrap_or(name),
        chart_version: version,
        app_version: version,
    };
    let mut renderer = built_ins.renderer(defaults.clone());
    monitors.render(&BTreeMap::new(), Some(version), &mut renderer);
    renderer.failures
}

/// How serious a failure is. Returns `None` if the field reads a value that each release is meant to supply.
fn cause(failure: &Failure, defaults: &Map<String, Value>) -> Option<Cause> {
    if failure.message.ends_with(DROP_QUOTE) {
        return Some(Cause::Unmatched);
    }
    let mut is_certain = failure.missing.is_none();
    for input in &failure.inputs {
        let Some((root, path)) = input.split_first() else { continue };
        if root != "Values" {
            continue;
        }
        let Some((first, rest)) = path.split_first() else {
            // The field reads all values, as `index .Values "a-b"` does, and the defaults may lack the
            // one that it wants.
            return None;
        };
        let default = rest.iter().try_fold(defaults.get(first)?, |value, name| value.get(name))?;
        // Charts write null, "", {} and [] for what their users fill in. They may also use false and 0 for that, and a
        // map or list may lack just the entry that is read.
        match default {
            Value::Null => return None,
            Value::String(text) if text.is_empty() => return None,
            Value::Array(items) if items.is_empty() => return None,
            Value::Object(entries) if entries.is_empty() => return None,
            Value::Array(_) | Value::Object(_) | Value::Bool(false) => is_certain = false,
            number if *number == 0 => is_certain = false,
            _ => {}
        }
    }
    Some(if is_certain { Cause::Unmatched } else { Cause::Notice })
}

/// Refuses `quote` in fields that cannot hold a quotation mark. This also finds it where a trial render would not:
/// behind a false `condition`, in an empty `forEach`, or on a value that has no default.
fn check_quotes(monitor: &Monitor, at: &Path, problems: &mut Problems) {
    static ONE_QUOTED_ACTION: LazyLock<Result<Regex, regex::Error>> =
        LazyLock::new(|| Regex::new(r"^\s*\{\{[^{}=]*\|\s*s?quote\s*-?\}\}\s*$"));

    let mut sources = vec![(at.field("name"), &monitor.name)];
    let scalars =
        [("replicas", &monitor.replicas), ("minReplicas", &monitor.min_replicas), ("condition", &monitor.condition)];
    for (field, scalar) in scalars {
        sources.extend(scalar.as_ref().map(|scalar| (at.field(field), &scalar.0)));
    }
    for (key, source) in &monitor.labels {
        sources.push((at.field("labels").field(key), source));
    }
    if let Some(selector) = &monitor.selector {
        sources.extend(selector.equalities().map(|(key, source)| (at.field("selector").field(key), source)));
    }
    for (path, source) in sources {
        if ONE_QUOTED_ACTION.as_ref().is_ok_and(|form| form.is_match(source)) {
            problems.invalid(path, format!("cannot hold quotation marks; {DROP_QUOTE}"));
        }
    }
}
