//! `stackgate render`: the children that the Components and HelmReleases in some files would get.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use k8s_openapi::ByteString;
use serde_json::{Map, Value};
use stackgate_model::decide::children::Manifest;
use stackgate_model::plan::Child;
use stackgate_model::{Cause, Kind, Observed, Plan, Problem, Problems, ResolvedComponent, plan};

use crate::check::{self, Diagnostic, FromCluster, InputArgs, Report};
use crate::output::{one_line, print, wants_colour};

const GENERATED: &str = "<made in the cluster>";
const HIDDEN: &str = "<secret; see --show-secrets>";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: InputArgs,

    #[command(flatten)]
    cluster: FromCluster,

    /// Print secret config too
    #[arg(long)]
    show_secrets: bool,
}

/// Prints all of the children or none, so that a pipe never gets half of them.
pub async fn run(args: &Args) -> Result<ExitCode> {
    let input = args.cluster.load(&args.input).await?;
    let observed: &dyn Observed = &input.snapshot;
    let mut diagnostics = check::diagnose(&input)?;
    let mut plans = Vec::new();
    if !diagnostics.iter().any(Diagnostic::is_error) {
        // Admission only warns about a missing dependency, which may be applied later. Here no more objects will come,
        // so it is an error.
        let mut refusals = Vec::new();
        for object in input.latest() {
            if object.name.kind == Kind::HelmRelease.name() {
                refusals.extend(as_errors(object, &object.problems));
            } else if object.name.kind == Kind::Component.name()
                && let Some(component) = observed.component(&object.name.id(Kind::Component))
            {
                match plan(&component, observed) {
                    Ok(plan) => plans.push((&object.name, component, plan)),
                    Err(problems) => refusals.extend(as_errors(object, &problems)),
                }
            }
        }
        let refused: BTreeSet<_> = refusals.iter().map(Diagnostic::finding).collect();
        diagnostics.retain(|warning| !refused.contains(&warning.finding()));
        diagnostics.extend(refusals);
    }
    let report = Report::new(&input, diagnostics, Vec::new());
    write!(io::stderr(), "{}", report.problems(wants_colour(&io::stderr())))?;
    if report.errors > 0 {
        writeln!(io::stderr(), "{}Nothing is rendered.", report.summary())?;
        return Ok(ExitCode::FAILURE);
    }
    if plans.is_empty() && input.monitors.is_empty() {
        let why = "the input holds no Component, and no HelmRelease that a Template matches";
        writeln!(io::stderr(), "warning: {why}, so there is nothing to render")?;
    }
    for (name, component, plan) in &plans {
        let resolved = ResolvedComponent::new(component, observed);
        for child in &plan.children {
            let mut manifest = Manifest::of(child, plan, &resolved, None).body;
            show_as_text(&mut manifest, child, plan, args.show_secrets);
            let yaml = to_yaml(&manifest)?;
            print(&format!("---\n# For {name}\n{yaml}"))?;
        }
    }
    for (release, monitors) in &input.monitors {
        for monitor in monitors {
            let yaml = to_yaml(&serde_json::to_value(&monitor.object)?)?;
            print(&format!("---\n# For HelmRelease {}\n{yaml}", one_line(&release.qualified())))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn as_errors(object: &check::Object, problems: &Problems) -> Vec<Diagnostic> {
    let error = |problem: &Problem| object.diagnostic(&Problem { cause: Cause::Invalid, ..problem.clone() });
    problems.obstacles().map(error).collect()
}

pub fn to_yaml(manifest: &Value) -> Result<String> {
    // kubectl cannot read a block that begins with a tab.
    let blocks = !manifest.to_string().contains(r"\t");
    Ok(serde_saphyr::to_string_with_options(manifest, serde_saphyr::ser_options! { prefer_block_scalars: blocks })?)
}

/// A Secret's entries are shown as text, or as a placeholder.
fn show_as_text(manifest: &mut Value, child: &Child, plan: &Plan, show_secrets: bool) {
    if child.id.kind.built_in() != Some(Kind::Secret) {
        return;
    }
    let Value::Object(fields) = manifest else { return };
    let data: BTreeMap<String, ByteString> =
        fields.remove("data").and_then(|data| serde_json::from_value(data).ok()).unwrap_or_default();
    let mut entries = Map::new();
    for (key, value) in &data {
        let text = if show_secrets { String::from_utf8_lossy(&value.0) } else { HIDDEN.into() };
        entries.insert(key.clone(), text.into());
    }
    for generated in plan.keys.iter().filter(|key| key.secret == child.id || key.copy.as_ref() == Some(&child.id)) {
        entries.insert(generated.key.entry().to_owned(), format!("{}{GENERATED}", generated.key.prefix).into());
    }
    fields.insert("stringData".to_owned(), entries.into());
}
