//! `stackgate diff`: what applying some files would in the end change. The rules are in the model's `diff`.

mod base;
mod cluster;
mod lines;
mod page;
mod parallel;

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use serde::Serialize;
use serde_json::Value;
use stackgate_model::api::API_VERSION;
use stackgate_model::diff::{Comparison, Diff};
use stackgate_model::observed::Content;
use stackgate_model::{Id, Kind};

use self::page::Page;
use crate::check::{Diagnostic, Input, InputArgs, Report};
use crate::fetch::{Fetcher, describe_unseen};
use crate::output::{COULD_NOT_RUN, print, wants_colour};

#[derive(clap::Args)]
#[command(after_help = "The exit status is 0 for no change, 1 for changes, and 2 if the files would be refused or \
                        the diff could not be made.")]
pub struct Args {
    #[command(flatten)]
    input: InputArgs,

    /// Compare with these files rather than with the cluster. What only they hold counts as deleted
    #[arg(long, value_name = "PATH")]
    base: Vec<PathBuf>,

    /// For a terminal, for a pull request, or for programs
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    output: Format,

    /// Show every change in full, however long that gets
    #[arg(long)]
    full: bool,
}

#[derive(clap::ValueEnum, Clone, Copy, Default)]
enum Format {
    #[default]
    Text,
    Markdown,
    Json,
}

/// The JSON output.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Summary<'a> {
    refused: bool,
    #[serde(flatten)]
    diff: &'a Diff,
    not_seen: &'a [String],
    problems: Value,
}

pub async fn run(args: &Args) -> Result<ExitCode> {
    let mut not_seen = Vec::new();
    let (input, mut comparison) = if args.base.is_empty() {
        let fetcher = Fetcher::connect(&args.input.connection).await?;
        let input_args = args.input.or_namespace(&fetcher.namespace);
        let input = Input::load(&input_args)?;
        let namespace = input_args.namespace()?;
        let comparison = cluster::compare(&input, &namespace, &fetcher).await?;
        not_seen = describe_unseen(&cluster::worth_telling(&input, fetcher.unseen()));
        (input, comparison)
    } else {
        let input = Input::load(&args.input)?;
        let comparison = base::compare(&input, &args.input, &args.base)?;
        (input, comparison)
    };
    comparison.complete();

    let secrets = comparison.secret_values();
    let mut diagnostics = diagnose(&input, &comparison);
    for diagnostic in &mut diagnostics {
        diagnostic.message = secrets.hide(&diagnostic.message);
    }
    let report = Report::new(&input, diagnostics, Vec::new());
    let mut diff = Diff::default();
    if report.errors == 0 {
        diff = comparison.diff(|ids, compare| parallel::map("Comparing Components", ids, compare));
    }
    let is_refused = report.errors > 0 || diff.is_refused();

    let page = Page { diff: &diff, errors: report.errors, not_seen: &not_seen, is_full: args.full };
    match args.output {
        Format::Text => {
            write!(io::stderr(), "{}", secrets.hide(&report.problems(wants_colour(&io::stderr()))))?;
            print(&page.text(wants_colour(&io::stdout())))?;
        }
        Format::Markdown => print(&page.markdown(&secrets.hide(&report.problems(false))))?,
        Format::Json => {
            let problems = serde_json::to_value(&report)?["problems"].take();
            let summary = Summary { refused: is_refused, diff: &diff, not_seen: &not_seen, problems };
            print(&(serde_json::to_string_pretty(&summary)? + "\n"))?;
        }
    }
    // Freeing the objects of a large cluster one by one would take a noticeable time.
    std::mem::forget(comparison);
    Ok(if is_refused { ExitCode::from(COULD_NOT_RUN) } else { ExitCode::from(u8::from(diff.changed > 0)) })
}

/// What the API server and admission would say of the files.
fn diagnose(input: &Input, comparison: &Comparison) -> Vec<Diagnostic> {
    let mut diagnostics = input.diagnostics.clone();
    let mut seen = BTreeSet::new();
    for object in input.objects.iter().rev() {
        let Some(kind) = Kind::of(API_VERSION, object.name.kind) else { continue };
        let mut problems = object.problems.clone();
        if !seen.insert(&object.name) {
            problems.notice("metadata.name", "comes again further on, and only the last one counts; keep one");
        } else if !problems.refuses() {
            problems.extend(comparison.judge(&object.name.id(kind)));
        }
        diagnostics.extend(problems.iter().map(|problem| object.diagnostic(problem)));
    }
    diagnostics
}

/// Returns the objects in the files that can affect a Component, in the order in which they appear.
fn objects(input: &Input, namespace: &str) -> Result<Vec<(Id, Value)>> {
    let mut objects = Vec::new();
    for file in &input.files {
        for document in &file.parsed.documents {
            let kind = document.text("apiVersion").zip(document.text("kind"));
            let Some(kind) = kind.and_then(|(version, kind)| Kind::of(version, kind)) else { continue };
            let metadata = |key| document.get("metadata")?.text(key).filter(|text| !text.is_empty());
            let Some(name) = metadata("name") else { continue };
            let id = kind.id(metadata("namespace").unwrap_or(namespace), name);
            let object = document.to_json();
            ensure!(
                !matches!(kind, Kind::ConfigMap | Kind::Secret) || Content::decode(kind, &object.to_string()).is_some(),
                "{id} in {} would be refused; its values must be strings, and in a Secret's `data` base64",
                file.name
            );
            objects.push((id, object));
        }
    }
    Ok(objects)
}
