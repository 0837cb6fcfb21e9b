//! `stackgate explain`: a Template's inputs as comments, and then a Component to start from.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, bail};
use kube::Api;
use kube::api::{ApiResource, DynamicObject, ListParams};
use serde_json::json;
use stackgate_model::api::{API_VERSION, Stored, Template, TemplateSpec};
use stackgate_model::explain::{Input, Starter, headline, sections};
use stackgate_model::syntax;
use stackgate_model::wording::{clip, suggest};

use crate::connection::{Connection, explain, status_code};
use crate::files;
use crate::output::{columns, one_line, print};

#[derive(clap::Args)]
pub struct Args {
    /// The Template's name
    template: String,

    /// Look in these files or folders, rather than in the cluster
    #[arg(short, long, value_name = "PATH")]
    filename: Vec<PathBuf>,

    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let name = &args.template;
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
