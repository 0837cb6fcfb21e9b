//! `stackgate check`: admission without a cluster.
//!
//! It has no rules of its own. `schema` and `metadata` play the API server, and then the model judges each object
//! just as it does for the webhook.

mod annotations;
mod diagnostic;
mod excerpt;
mod from_cluster;
mod identity;
mod input;
mod metadata;
mod releases;
mod schema;

use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::Result;
use stackgate_model::admission::{Judgement, Worlds, judge_object};
use stackgate_model::api::API_VERSION;
use stackgate_model::{CachedObject, Cause, Kind, Observed, Path, Problems};

pub use self::diagnostic::{Diagnostic, Report};
pub use self::from_cluster::FromCluster;
pub use self::input::{Input, InputArgs, Object};
use crate::output::{print, wants_colour};

#[derive(clap::ValueEnum, Clone, Copy, Default)]
enum Format {
    #[default]
    Text,
    Json,
    /// For code scanning
    Sarif,
    /// Annotations for GitHub Actions
    Github,
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: InputArgs,

    #[command(flatten)]
    cluster: FromCluster,

    /// For people, or for programs
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    output: Format,

    /// Exit with 1 for warnings too, such as for a Template that is not in the files
    #[arg(long)]
    warnings_as_errors: bool,
}

pub async fn run(args: &Args) -> Result<ExitCode> {
    let input = args.cluster.load(&args.input).await?;
    let report = Report::new(&input, diagnose(&input)?, cluster_only(&input));
    print(&match args.output {
        Format::Text => report.problems(wants_colour(&std::io::stdout())) + &report.summary(),
        Format::Json => serde_json::to_string_pretty(&report)? + "\n",
        Format::Sarif => serde_json::to_string_pretty(&annotations::sarif(&report))? + "\n",
        Format::Github => annotations::github(&report),
    })?;
    let failed = report.errors > 0 || (args.warnings_as_errors && report.warnings > 0);
    Ok(if failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

pub fn diagnose(input: &Input) -> Result<Vec<Diagnostic>> {
    let mut diagnostics = input.diagnostics.clone();
    let mut last_seen_in = BTreeMap::new();
    for object in &input.objects {
        let mut problems = object.problems.clone();
        if !problems.refuses() {
            problems.extend(admit(object, input)?);
        }
        if !object.name.name.is_empty()
            && let Some(earlier) = last_seen_in.insert(&object.name, object.file)
        {
            let message = format!("is also in {}, and this one replaces it; keep one", input.files[earlier].name);
            problems.add(Cause::Notice, "metadata.name", message);
        }
        diagnostics.extend(problems.iter().map(|problem| object.diagnostic(problem)));
    }
    Ok(diagnostics)
}

fn admit(object: &Object, input: &Input) -> Result<Problems> {
    let observed: &dyn Observed = &input.snapshot;
    let Some(kind) = Kind::of(API_VERSION, object.name.kind) else { return Ok(Problems::default()) };
    let mut cached = CachedObject::read(&object.name.id(kind), &object.json, observed.install())?;
    cached.apply_schemas(&observed.schemas());
    let Judgement { mut problems, plans, .. } = judge_object(&cached, None, observed);
    if let Some(plans) = plans {
        let checked = plans.check(Worlds::unchanged(observed), &input.cluster);
        problems.extend(checked.problems.into_iter().chain(checked.predicted).chain(checked.standing));
    }
    // A broken Template is reported once, in its own file, and not again for each of its Components.
    let at_template = Path::new("spec.template");
    if let CachedObject::Component(component) = &cached
        && problems.refusals().any(|problem| problem.path == at_template)
        && let Some(template) = observed.get(&Kind::Template.named(&component.spec.template))
        && judge_object(&template, None, observed).problems.refuses()
    {
        return Ok(problems.into_iter().filter(|problem| problem.path != at_template).collect());
    }
    Ok(problems)
}

/// Returns the checks that apply to this input but were not run, because they need a cluster.
fn cluster_only(input: &Input) -> Vec<&'static str> {
    let has = |kind: Kind| input.objects.iter().any(|object| object.name.kind == kind.name());
    let brings_keys = input.objects.iter().any(|object| {
        object.name.kind == Kind::Component.name()
            && object.node.get("spec").is_some_and(|spec| spec.get("keys").is_some())
    });
    let checks = [
        (has(Kind::Component), "preflight: the API server's own validation and policies, on each child and pod"),
        (
            has(Kind::Component),
            "what exists already: immutable values, volumes, names that are taken, namespace labels",
        ),
        (brings_keys, "your rights: whether you may read each secretRef"),
        (has(Kind::Stack), "your rights: whether you may do by hand what each Stack does"),
        (
            has(Kind::Template) || has(Kind::Stack) || has(Kind::VersionSet),
            "impact: whether live Components that are not in these files would break",
        ),
    ];
    checks.into_iter().filter_map(|(concerns, check)| concerns.then_some(check)).collect()
}
