//! Rendering a HelmRelease's monitors, with errors that repeat nothing from a Secret.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::{Contents, is_confidential, values};
use crate::{
    Cause, CompiledTemplate, Problem, Problems,
    field::Renderer,
    language::{Failure, Scope},
    monitors::{FIXED_MESSAGES, Rendered},
    observed::HelmRelease,
};

const HIDDEN: &str =
    "cannot be rendered; the cause is not shown, since it may repeat a value from a Secret in valuesFrom";

/// What templates read beside `.Values`. These are Helm's built-in objects `.Release` and `.Chart`.
pub(super) struct BuiltIns<'a> {
    pub release_name: &'a str,
    pub namespace: &'a str,
    pub chart_name: &'a str,
    pub chart_version: &'a str,
    pub app_version: &'a str,
}

impl BuiltIns<'_> {
    pub fn renderer(&self, values: Map<String, Value>) -> Renderer {
        let mut scope = json!({
            "Release": {"Name": self.release_name, "Namespace": self.namespace, "Service": "Helm"},
            "Chart": {"Name": self.chart_name, "Version": self.chart_version, "AppVersion": self.app_version},
        });
        scope["Values"] = Value::Object(values);
        Renderer::new(Scope::new(scope))
    }
}

/// Renders a HelmRelease's monitors, and returns them by name.
pub(super) fn monitors(
    release: &HelmRelease,
    compiled: &CompiledTemplate,
    contents: &Contents,
) -> Result<BTreeMap<String, Rendered>, Problems> {
    let in_template = |Problem { path, message, cause, .. }| {
        Problem::new(cause, path, format!("{message} (in Template {:?})", compiled.name()))
    };
    let Some(monitors) = compiled.release() else {
        return Err(compiled.problems.refusals().cloned().map(in_template).collect());
    };
    let mut renderer = renderer(release, compiled, contents, true)?;
    let (_, version) = release.chart();
    let rendered = monitors.render(&BTreeMap::new(), Some(version), &mut renderer);
    if renderer.failures.is_empty() {
        return Ok(rendered);
    }
    let mut failures = renderer.failures;
    if is_confidential(release) {
        let (_, public) = without_secrets(release, compiled, contents);
        for failure in &mut failures {
            if may_hold_secret(failure, &public) {
                HIDDEN.clone_into(&mut failure.message);
            }
        }
    }
    let problems = failures.into_iter().map(|failure| Problem::new(Cause::Invalid, failure.path, failure.message));
    Err(problems.map(in_template).collect())
}

/// Whether a failure's message may quote a Secret. `public` are the failures of a render without the Secrets.
fn may_hold_secret(failure: &Failure, public: &[Failure]) -> bool {
    // The message about a missing value quotes only the Template's own text.
    let holds_no_value = failure.missing.is_some() || FIXED_MESSAGES.contains(&failure.message.as_str());
    !holds_no_value && !public.iter().any(|known| known.path == failure.path && known.message == failure.message)
}

/// Renders without the Secrets in `valuesFrom`, so all of the result is safe to show. Conditions are ignored, because
/// it may be a Secret that switches a monitor on.
pub(super) fn without_secrets(
    release: &HelmRelease,
    compiled: &CompiledTemplate,
    contents: &Contents,
) -> (BTreeMap<String, Rendered>, Vec<Failure>) {
    let Some(monitors) = compiled.release() else { return Default::default() };
    let Ok(mut renderer) = renderer(release, compiled, contents, false) else { return Default::default() };
    let rendered = monitors.render_unconditionally(&mut renderer);
    (rendered, renderer.failures)
}

fn renderer(
    release: &HelmRelease,
    compiled: &CompiledTemplate,
    contents: &Contents,
    with_secrets: bool,
) -> Result<Renderer, Problem> {
    let defaults = compiled.template.spec.release.as_ref().and_then(|release| release.defaults.clone());
    let values = values::merged(defaults.unwrap_or_default(), release, contents, with_secrets)?;
    let (chart_name, chart_version) = release.chart();
    let built_ins = BuiltIns {
        release_name: &release.release_name(),
        namespace: release.release_namespace(),
        chart_name,
        chart_version,
        app_version: release.deployed().map_or("", |revision| &revision.app_version),
    };
    Ok(built_ins.renderer(values))
}
