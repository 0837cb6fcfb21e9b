//! `stackgate import`: Templates and Components for plain manifests, or for what runs in a namespace.

mod cluster;
mod report;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use serde_json::Value;
use stackgate_model::import::{Fault, Import, Options, Topic, import, to_yaml};
use stackgate_model::observed::Install;
use stackgate_model::{Observed, syntax};

use crate::check::{Diagnostic, Input, InputArgs, Report};
use crate::connection::Connection;
use crate::files::Node;
use crate::install::{DEFAULT_NAMESPACE, parse_namespace};
use crate::output::{print, wants_colour};
use crate::progress::Progress;

#[derive(clap::Args)]
pub struct Args {
    /// Files, folders (with all below them), or `-` for stdin
    #[arg(value_name = "PATH", required_unless_present = "from_cluster")]
    paths: Vec<PathBuf>,

    /// Import what runs in a namespace, as Components that adopt it
    #[arg(long, conflicts_with = "paths", help_heading = "Cluster")]
    from_cluster: bool,

    /// The namespace to import, or that of objects which name none [default: the context's]
    #[arg(short, long, value_name = "NAME", value_parser = parse_namespace)]
    namespace: Option<String>,

    /// The objects in the files run already, and the Components are to take them over
    #[arg(long)]
    adopt: bool,

    /// How the names of the Templates begin [default: the namespace, unless that is `default`]
    #[arg(long, value_name = "NAME", value_parser = parse_prefix)]
    prefix: Option<String>,

    #[command(flatten)]
    connection: Connection,
}

fn parse_prefix(text: &str) -> Result<String, String> {
    let prefix = text.trim_end_matches('-');
    if !prefix.is_empty() {
        syntax::dns_label(prefix)?;
    }
    Ok(prefix.to_owned())
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let options = Options { adopt: args.adopt, prefix: args.prefix.clone(), ..Options::default() };
    let imported =
        if args.from_cluster { Some(from_cluster(&args, options).await?) } else { from_files(&args, options)? };
    let Some(imported) = imported else { return Ok(ExitCode::FAILURE) };

    let mut yaml = String::new();
    for object in &imported.objects {
        yaml.push_str("---\n");
        yaml.push_str(&to_yaml(object)?);
    }
    print(&yaml)?;
    write!(io::stderr(), "{}", report::of(&imported))?;
    let is_incomplete = imported.objects.is_empty() || imported.notes.iter().any(|note| note.topic == Topic::Refused);
    Ok(if is_incomplete { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// Imports the objects in the files. If the files have errors, it prints them and returns `None`.
fn from_files(args: &Args, mut options: Options) -> Result<Option<Import>> {
    options.namespace = match &args.namespace {
        Some(namespace) => Some(namespace.clone()),
        None => args.connection.context_namespace()?,
    };
    let input = Input::load(&InputArgs {
        paths: args.paths.clone(),
        namespace: options.namespace.clone(),
        stackgate_namespace: DEFAULT_NAMESPACE.to_owned(),
        host_path_root: Install::default().host_path_root,
        connection: args.connection.clone(),
    })?;
    options.schemas = input.snapshot.schemas();
    let mut nodes: Vec<(usize, &Node)> = Vec::new();
    for (index, file) in input.files.iter().enumerate() {
        let objects =
            file.parsed.documents.iter().filter(|node| node.text("apiVersion").and(node.text("kind")).is_some());
        nodes.extend(objects.map(|node| (index, node)));
    }

    let mut diagnostics = input.diagnostics.clone();
    let mut imported = None;
    if !diagnostics.iter().any(Diagnostic::is_error) {
        let documents: Vec<Value> = nodes.iter().map(|(_, node)| node.to_json()).collect();
        match with_progress(&documents, &options) {
            Ok(result) => imported = Some(result),
            Err(faults) => {
                for Fault { document, problem } in faults {
                    let (file, node) = nodes[document];
                    diagnostics.push(Diagnostic::of(&problem, file, node));
                }
            }
        }
    }
    let report = Report::new(&input, diagnostics, Vec::new());
    write!(io::stderr(), "{}", report.problems(wants_colour(&io::stderr())))?;
    if imported.is_none() {
        writeln!(io::stderr(), "Nothing is imported.")?;
    }
    Ok(imported)
}

async fn from_cluster(args: &Args, options: Options) -> Result<Import> {
    let live = cluster::read(&args.connection, args.namespace.as_deref()).await?;
    for gap in &live.gaps {
        writeln!(io::stderr(), "warning: {gap}")?;
    }
    let options = Options {
        namespace: Some(live.namespace),
        adopt: true,
        existing_templates: live.templates,
        schemas: live.schemas.into(),
        ..options
    };
    with_progress(&live.objects, &options).map_err(|faults| {
        let describe = |Fault { document, problem }: &Fault| {
            let object = &live.objects[*document];
            format!("{} {}: {problem}", object["kind"].as_str().unwrap_or_default(), object["metadata"]["name"])
        };
        anyhow::anyhow!("cannot import {}", faults.iter().map(describe).collect::<Vec<_>>().join("; "))
    })
}

fn with_progress(documents: &[Value], options: &Options) -> Result<Import, Vec<Fault>> {
    let progress = Progress::start();
    import(documents, options, &mut |done, steps| {
        progress.show(format_args!("Importing: {}%", 100 * done / steps.max(1)));
    })
}
