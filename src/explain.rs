//! `stackgate explain`: a Template's inputs as comments, and then a Component to start from. Or the inputs of
//! all Templates, as a JSON Schema.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, bail};
use kube::Api;
use kube::api::{ApiResource, DynamicObject, ListParams};
use serde_json::json;
use stackgate_model::api::{API_VERSION, Stored, Template, TemplateSpec};
use stackgate_model::explain::{Input, Starter, headline, sections};
use stackgate_model::observed::{Install, Query};
use stackgate_model::wording::{clip, suggest};
use stackgate_model::{Kind, Observed, Snapshot, json_schema, syntax};

use crate::check::{self, InputArgs, Report};
use crate::connection::{Connection, explain, status_code};
use crate::fetch::{Fetcher, Filter};
use crate::files;
use crate::output::{columns, one_line, print, wants_colour};

#[derive(clap::Args)]
pub struct Args {
    /// The Template's name. A JSON Schema needs none, and then covers all
    #[arg(required_unless_present = "output", required_if_eq("output", "text"))]
    template: Option<String>,

    /// For people, or for editors [default: text]
    #[arg(short, long, value_enum, value_name = "FORMAT")]
    output: Option<Format>,

    /// Look in these files or folders, rather than in the cluster
    #[arg(short, long, value_name = "PATH")]
    filename: Vec<PathBuf>,

    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::ValueEnum, Clone, Copy, PartialEq, Eq)]
enum Format {
    Text,
    Jsonschema,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    match (&args.template, args.output) {
        (Some(name), None | Some(Format::Text)) => print_inputs(name, &args).await,
        _ => print_schema(&args).await,
    }
}

async fn print_schema(args: &Args) -> Result<ExitCode> {
    let mut snapshot = Snapshot::default();
    if args.filename.is_empty() {
        let fetcher = Fetcher::connect(&args.connection).await?;
        for (id, json) in fetcher.within(Kind::Template, &BTreeSet::new(), Filter::default()).await? {
            snapshot.read(id, &json)?;
        }
        if !fetcher.unseen().is_empty() {
            bail!("you may not list Templates; ask for that right, or give their files with -f");
        }
    } else {
        let input = check::Input::load(&input_args(args))?;
        // Errors in Components are ignored, since the user wants the schema in order to fix them.
        let mut faults = check::diagnose(&input)?;
        faults.retain(|fault| {
            fault.is_error() && fault.object.as_ref().is_none_or(|key| key.kind == Kind::Template.name())
        });
        if !faults.is_empty() {
            write!(io::stderr(), "{}", Report::new(&input, faults, Vec::new()).problems(wants_colour(&io::stderr())))?;
            return Ok(ExitCode::FAILURE);
        }
        snapshot = input.snapshot;
    }

    let mut ids = snapshot.find(&Query::All(Kind::Template));
    if let Some(name) = &args.template {
        let fix = suggest(name, ids.iter().map(|id| &*id.name));
        ids.retain(|id| *id.name == **name);
        if ids.is_empty() {
            bail!("found no Template {name:?}; {fix}");
        }
    } else if ids.is_empty() {
        writeln!(io::stderr(), "warning: found no Template, so the schema takes any variables and config")?;
    }
    let compiled: Vec<_> = ids.iter().filter_map(|id| (&snapshot as &dyn Observed).template(&id.name)).collect();
    let templates: Vec<&Template> = compiled.iter().map(|compiled| &compiled.template).collect();
    print(&(serde_json::to_string_pretty(&json_schema::for_editors(&templates))? + "\n"))?;
    Ok(ExitCode::SUCCESS)
}

/// No Template's inputs depend on a namespace or on how Stackgate is installed.
fn input_args(args: &Args) -> InputArgs {
    let Install { namespace, host_path_root } = Install::default();
    InputArgs {
        paths: args.filename.clone(),
        namespace: Some("default".to_owned()),
        stackgate_namespace: namespace,
        host_path_root,
        connection: Connection::default(),
    }
}

async fn print_inputs(name: &str, args: &Args) -> Result<ExitCode> {
    syntax::subdomain(name).map_err(|why| anyhow!("no Template can have this name: {why}"))?;
    let json = if args.filename.is_empty() {
        in_cluster(name, &args.connection).await?
    } else {
        in_files(name, &args.filename)?
    };
    let template = Template::decode(&json)?;
    if let Some(problem) = template.unreadable() {
        bail!("Template {name:?} is invalid: {problem}");
    }
    let comments = comments(name, &template.spec);
    let mut lines: Vec<String> = comments.iter().map(|line| format!("# {line}").trim_end().to_owned()).collect();
    if let Some(starter) = Starter::of(name, &template.spec) {
        lines.extend(component(name, &starter));
    }
    print(&(lines.join("\n") + "\n"))?;
    Ok(ExitCode::SUCCESS)
}

async fn in_cluster(name: &str, connection: &Connection) -> Result<String> {
    let api = Api::<DynamicObject>::all_with(connection.client().await?, &ApiResource::erase::<Template>(&()));
    match api.get(name).await.map_err(explain) {
        Ok(template) => Ok(serde_json::to_string(&template)?),
        Err(error) if status_code(&error) == Some(404) => {
            match api.list_metadata(&ListParams::default()).await.map_err(explain) {
                Ok(all) => {
                    let known = all.iter().filter_map(|template| template.metadata.name.as_deref());
                    bail!("the cluster has no Template {name:?}; {}", suggest(name, known))
                }
                Err(error) if status_code(&error) == Some(404) => bail!("Stackgate is not installed in this cluster"),
                Err(_) => bail!("the cluster has no Template {name:?}"),
            }
        }
        Err(error) if status_code(&error) == Some(403) => {
            bail!("cannot read Template {name:?}: {error}; ask for that right, or give the Template's file with -f")
        }
        Err(error) => Err(error.context(format!("cannot read Template {name:?}"))),
    }
}

fn in_files(name: &str, paths: &[PathBuf]) -> Result<String> {
    let files = files::paths::read(paths)?;
    let documents = files.iter().flat_map(|file| &file.parsed.documents);
    let templates: Vec<_> = documents
        .filter(|document| {
            document.text("apiVersion") == Some(API_VERSION) && document.text("kind") == Some("Template")
        })
        .filter_map(|document| Some((document.get("metadata")?.text("name")?, document)))
        .collect();
    let (_, document) = templates.iter().rfind(|(known, _)| *known == name).with_context(|| {
        match files.iter().find(|file| file.parsed.remarks.iter().any(|remark| remark.fatal)) {
            Some(file) => {
                format!("found no Template {name:?}, and part of {} is unreadable; try `stackgate check`", file.name)
            }
            None => format!(
                "the input has no Template {name:?}; {}",
                suggest(name, templates.iter().map(|(known, _)| *known))
            ),
        }
    })?;
    Ok(document.to_json().to_string())
}

/// Lays out a Template's description and inputs, as the text of comments.
fn comments(name: &str, spec: &TemplateSpec) -> Vec<String> {
    let mut lines = vec![one_line(&headline(name, spec))];
    lines.extend(spec.description.iter().flat_map(|text| text.lines()).map(one_line));
    for section in sections(spec) {
        let cells = |input: &Input| [&input.name, &clip(&input.default, 60), &input.remark].map(|cell| one_line(cell));
        let rows: Vec<_> = section.inputs.iter().map(cells).collect();
        lines.extend([String::new(), format!("{}:", section.title)]);
        lines.extend(columns(&rows).iter().map(|cells| format!("  {}", cells.concat())));
    }
    lines
}

/// Writes the Component as lines of YAML. Its values are JSON, which every YAML parser reads alike.
fn component(template: &str, starter: &Starter) -> Vec<String> {
    let mut lines = vec![
        format!("apiVersion: {API_VERSION}\nkind: Component\nmetadata:\n  name: {}\nspec:", starter.name),
        format!("  template: {}", scalar(template)),
    ];
    if let Some(version) = starter.version {
        lines.push(format!("  version: {version}  # or remove it, if the Stack or its VersionSet gives one"));
    }
    if !starter.variables.is_empty() {
        lines.push("  variables:".to_owned());
    }
    for variable in &starter.variables {
        let comment = variable.pattern.map(|pattern| format!("  # must match {}", one_line(pattern)));
        lines.push(format!("    {}: {}{}", scalar(variable.name), variable.value, comment.unwrap_or_default()));
    }
    if !starter.unsized_volumes.is_empty() {
        lines.push("  storage:".to_owned());
    }
    for volume in &starter.unsized_volumes {
        lines.push(format!("    {}: {{size: 1Gi}}", scalar(volume)));
    }
    lines
}

/// Quotes a text, unless kubectl would read it unquoted as that same text.
fn scalar(text: &str) -> String {
    let read = files::parse(text.as_bytes()).documents.first().map(files::Node::to_json);
    let safe = text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    if safe && read.is_some_and(|read| read == text) { text.to_owned() } else { json!(text).to_string() }
}
