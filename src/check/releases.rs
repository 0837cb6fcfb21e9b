//! The monitors that the `release` Templates in the files give to the HelmReleases in the files.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::json;
use stackgate_model::observed::{Content, HelmRelease, Overlay};
use stackgate_model::plan::Child;
use stackgate_model::release::{self, Contents};
use stackgate_model::{CachedObject, Cause, Id, Kind, Observed, Path, Problems};

use crate::files::Node;

#[derive(Clone)]
pub struct Document {
    pub file: usize,
    pub node: Node,
}

pub struct JudgedRelease<'a> {
    pub id: Id,
    pub document: &'a Document,
    pub monitors: Vec<Child>,
    pub problems: Problems,
}

/// Renders the monitors of each HelmRelease that a Template matches, as the controller would.
pub fn judge<'a>(documents: &'a BTreeMap<Id, Document>, observed: &dyn Observed) -> Result<Vec<JudgedRelease<'a>>> {
    let mut judged = Vec::new();
    // Each release sees the monitors of those before it, so a name that two of them want is a conflict.
    let mut created = BTreeMap::new();
    for (id, document) in documents.iter().filter(|(id, _)| id.kind == Kind::HelmRelease) {
        let Some(release) = observed.release(id) else { continue };
        let Some(template) = release::matching(&release, observed) else { continue };
        // A broken Template is reported once, in its own file, and not again for each of its releases.
        if template.problems.refuses() {
            continue;
        }
        let CachedObject::HelmRelease(release) = once_installed(&release, document, observed)? else { continue };
        let mut problems = Problems::default();
        let contents = contents(&release, documents, observed, &mut problems);
        let mut monitors = Vec::new();
        if problems.iter().next().is_none() {
            match release::attach(&release, &contents, &Overlay { base: observed, changes: &created }) {
                Ok(attachment) => {
                    monitors = attachment.monitors;
                    problems.extend(attachment.conflicts.into_values());
                }
                Err(found) => problems.extend(found),
            }
        }
        for monitor in &monitors {
            let cached = CachedObject::read(&monitor.id, &serde_json::to_string(&monitor.object)?, observed.install())?;
            created.insert(monitor.id.clone(), Some(cached));
        }
        judged.push(JudgedRelease { id: id.clone(), document, monitors, problems });
    }
    Ok(judged)
}

/// Gives a release the status that Flux would write, since monitors in another namespace wait for an install there.
fn once_installed(release: &HelmRelease, document: &Document, observed: &dyn Observed) -> Result<CachedObject> {
    let mut object = document.node.to_json();
    if release.deployed().is_none() {
        let (chart, _) = release.chart();
        let version = object.pointer("/spec/chart/spec/version").and_then(|version| version.as_str());
        let install = json!({
            "status": "deployed",
            "namespace": release.release_namespace(),
            "chartName": chart,
            "chartVersion": version.filter(|version| is_exact(version)).unwrap_or_default(),
        });
        object["status"] = json!({"history": [install]});
    }
    Ok(CachedObject::read(&release.id, &object.to_string(), observed.install())?)
}

/// Whether a chart's version is one version, such as `1.2.3-rc.1`, rather than a range such as `1.x` or `>=1.2.3`.
fn is_exact(version: &str) -> bool {
    let core = version.trim_start_matches('v').split(['-', '+']).next().unwrap_or_default();
    core.split('.').count() == 3 && core.split('.').all(|number| number.parse::<u64>().is_ok())
}

/// Decodes the ConfigMaps and Secrets of a release's `valuesFrom` that are in the files.
fn contents(
    release: &HelmRelease,
    documents: &BTreeMap<Id, Document>,
    observed: &dyn Observed,
    problems: &mut Problems,
) -> Contents {
    let mut contents = Contents::new();
    for source in release::sources(release, observed) {
        let Some(document) = documents.get(&source) else { continue };
        if let Some(content) = Content::decode(source.kind, &document.node.to_json().to_string()) {
            contents.insert(source, content.entries);
        } else {
            let fix = "its values must be strings, and in a Secret's `data` base64";
            problems.add(Cause::Waiting, Path::new("spec.valuesFrom"), format!("{source} cannot be read; {fix}"));
        }
    }
    contents
}
