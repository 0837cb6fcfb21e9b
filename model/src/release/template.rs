//! Choosing the `release` Template for a HelmRelease.

use std::{cmp::Reverse, sync::Arc};

use crate::{
    CompiledTemplate, Observed,
    api::TemplateSpec,
    observed::{HelmRelease, Query},
};

/// The Template with the longest `prefix` among those that match, and of those the first by name.
pub fn matching(release: &HelmRelease, observed: &dyn Observed) -> Option<Arc<CompiledTemplate>> {
    if release.is_remote() || release.unreadable.is_some() {
        return None;
    }
    let templates = observed.find(&Query::ReleaseTemplates).into_iter().filter_map(|id| observed.template(&id.name));
    let ranked = templates.filter_map(|compiled| Some((rank(&compiled.template.spec, release, observed)?, compiled)));
    ranked.min_by_key(|(prefix, _)| Reverse(*prefix)).map(|(_, compiled)| compiled)
}

/// Returns the length of the Template's `prefix`, if the Template matches the release.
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
