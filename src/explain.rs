//! `stackgate explain`: a Template's inputs as comments, and then a Component to start from.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, bail};
use kube::Api;
use kube::api::{ApiResource, DynamicObject, ListParams};
use serde_json::{Value, json};
use stackgate_model::api::{API_VERSION, Release, Stored, Template, TemplateSpec, Variable, VariableType};
use stackgate_model::syntax;
use stackgate_model::wording::{clip, suggest};

use crate::connection::{Connection, explain, status_code};
use crate::files;
use crate::output::{columns, one_line, print};

const PLACEHOLDER: &str = "change-me";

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
    let comments = inputs(name, &template.spec).into_iter().map(|line| format!("# {line}").trim_end().to_owned());
    let lines: Vec<String> = comments.chain(starter(name, &template.spec)).collect();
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

fn inputs(name: &str, spec: &TemplateSpec) -> Vec<String> {
    let facts = [
        spec.runtime.as_ref().map(|_| format!("role {:?}", spec.role)),
        spec.category.as_ref().map(|category| format!("category {category}")),
        spec.version.as_ref().map(|version| format!("version {version}")),
        spec.namespace_selector.as_ref().map(|selector| format!("for namespaces with {selector}")),
    ];
    let mut lines = vec![one_line(&joined([Some(format!("Template {name}")), Some(joined(facts, ", "))], ": "))];
    lines.extend(spec.description.iter().flat_map(|text| text.lines()).map(one_line));

    let expose = spec.runtime.iter().flat_map(|runtime| &runtime.expose);
    for (title, rows) in [
        ("spec.variables", spec.variables.iter().map(variable).collect()),
        ("spec.config", config(spec)),
        ("spec.storage.<name>.size", storage(spec)),
        ("spec.keys.<name>.secretRef, in place of a generated key", keys(spec)),
        ("spec.serviceType and spec.ingress may ask for", expose.map(|way| row(&format!("{way:?}"), "", "")).collect()),
        (
            "It is not for Components. It attaches monitors to HelmReleases with",
            spec.release.iter().flat_map(release).collect(),
        ),
    ] {
        if !rows.is_empty() {
            lines.extend([String::new(), format!("{title}:")]);
            lines.extend(columns(&rows).iter().map(|cells| format!("  {}", cells.concat())));
        }
    }
    lines
}

type Row = [String; 3];

fn row(name: &str, value: &str, remark: &str) -> Row {
    [name, &clip(value, 60), remark].map(one_line)
}

fn joined(parts: impl IntoIterator<Item = Option<String>>, separator: &str) -> String {
    parts.into_iter().flatten().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(separator)
}

fn variable((name, variable): (&String, &Variable)) -> Row {
    let allowed = joined(variable.allowed.iter().map(|value| Some(value.0.clone())), " | ");
    let rules = [
        Some(variable.items.map_or_else(|| variable.type_.to_string(), |items| format!("array of {}", items.0))),
        variable.template.as_ref().map(|template| format!("of Template {template}")),
        (!allowed.is_empty()).then(|| format!("one of {allowed}")),
        variable.pattern.as_ref().map(|pattern| format!("matches {pattern}")),
        variable.minimum.as_ref().map(|least| format!("at least {}", least.0)),
        variable.maximum.as_ref().map(|most| format!("at most {}", most.0)),
        variable.immutable.then(|| "immutable".to_owned()),
    ];
    let default = variable.default.as_ref().map_or_else(|| "required".to_owned(), |value| format!("default {value}"));
    row(name, &default, &joined([Some(joined(rules, ", ")), variable.description.clone()], ". "))
}

fn config(spec: &TemplateSpec) -> Vec<Row> {
    let Some(config) = &spec.config else { return Vec::new() };
    let default = |value: &str| if config.secret { "secret".to_owned() } else { format!("default {}", json!(value)) };
    let known = config.defaults.iter().map(|(key, value)| row(key, &default(value), ""));
    known
        .chain(config.additional_keys.iter().map(|pattern| row("<other keys>", "", &format!("that match {pattern}"))))
        .collect()
}

fn storage(spec: &TemplateSpec) -> Vec<Row> {
    let rows = spec.storage.iter().map(|volume| {
        let size = volume.size.as_ref().map_or_else(|| "required".to_owned(), |size| format!("default {}", size.0));
        let fate = if volume.retain { "outlives the Component" } else { "deleted with the Component" };
        let place = volume.mount_path.as_ref().map(|path| format!("at {path}"));
        row(&volume.name, &size, &joined([place, Some(fate.to_owned())], ", "))
    });
    rows.collect()
}

fn keys(spec: &TemplateSpec) -> Vec<Row> {
    let rows = spec.keys.iter().map(|key| {
        let env = key.env.as_ref().map(|env| format!("in ${env}"));
        row(&key.name, &format!("key {}", key.entry()), &env.unwrap_or_default())
    });
    rows.collect()
}

fn release(release: &Release) -> Vec<Row> {
    let excluded = Some(release.exclude_prefixes.join(", ")).filter(|names| !names.is_empty());
    let rules = [
        ("chart", release.chart.clone()),
        ("name prefix", release.prefix.clone()),
        ("labels", release.selector.as_ref().map(ToString::to_string)),
        ("but no name prefix", excluded),
    ];
    rules.into_iter().filter_map(|(what, value)| Some(row(what, "", &value?))).collect()
}

/// A Component with what the Template requires and no more. Values are JSON, which every YAML reads alike.
fn starter(name: &str, spec: &TemplateSpec) -> Vec<String> {
    if spec.runtime.is_none() {
        return Vec::new();
    }
    let own_name = format!("my-{}", name.replace('.', "-"));
    let own_name = if own_name.len() <= 40 { own_name.as_str() } else { "my-component" };
    let mut lines = vec![
        format!("apiVersion: {API_VERSION}\nkind: Component\nmetadata:\n  name: {own_name}\nspec:"),
        format!("  template: {}", scalar(name)),
    ];
    if spec.version.is_none() && json!([spec.runtime, spec.config]).to_string().contains(".Version") {
        lines.push(format!("  version: {PLACEHOLDER}  # or remove it, if the Stack or its VersionSet gives one"));
    }
    let required = spec.variables.iter().filter(|(_, variable)| variable.default.is_none());
    let variables: Vec<_> = required.map(|(name, variable)| (name, annotated_example(variable))).collect();
    let sizes = spec.storage.iter().filter(|volume| volume.size.is_none());
    for (field, entries) in
        [("variables", variables), ("storage", sizes.map(|volume| (&volume.name, "{size: 1Gi}".to_owned())).collect())]
    {
        lines.extend((!entries.is_empty()).then(|| format!("  {field}:")));
        lines.extend(entries.iter().map(|(name, value)| format!("    {}: {value}", scalar(name))));
    }
    lines
}

/// Quoted unless kubectl would read it as this very text.
fn scalar(text: &str) -> String {
    let read = files::parse(text.as_bytes()).documents.first().map(files::Node::to_json);
    let safe = text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    if safe && read.is_some_and(|read| read == text) { text.to_owned() } else { json!(text).to_string() }
}

fn annotated_example(variable: &Variable) -> String {
    let pattern = variable.pattern.as_ref().map(|pattern| format!("  # must match {}", one_line(pattern)));
    format!("{}{}", example(variable), pattern.unwrap_or_default())
}

/// A value that keeps to the variable's type, choices and bounds. A pattern is left to the user.
fn example(variable: &Variable) -> Value {
    let hint = variable.allowed.first().or(variable.minimum.as_ref()).or(variable.maximum.as_ref());
    let hint = |otherwise: &'static str| hint.map_or(otherwise, |hint| hint.0.as_str());
    let typed = |text: &str| serde_json::from_str(text).unwrap_or_else(|_| json!(text));
    match variable.type_ {
        VariableType::String | VariableType::Component => json!(hint(PLACEHOLDER)),
        VariableType::Quantity => json!(hint("1")),
        VariableType::Integer | VariableType::Number => typed(hint("1")),
        VariableType::Boolean => typed(hint("false")),
        VariableType::Array => json!([]),
        VariableType::Object => json!({}),
    }
}
