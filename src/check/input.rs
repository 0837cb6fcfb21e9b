//! The objects in the files, and the snapshot of a cluster that they make together.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use stackgate_model::checks::{ClusterKind, ClusterObject, ClusterObjects};
use stackgate_model::observed::Install;
use stackgate_model::plan::Child;
use stackgate_model::schemas::Schemas;
use stackgate_model::{Cause, Id, Kind, Observed, Path, Problem, Problems, Snapshot};

use super::diagnostic::{Diagnostic, Key};
use super::identity::{self, Identity};
use super::releases::{self, Document};
use super::{excerpt, metadata, schema};
use crate::connection::Connection;
use crate::files::paths::File;
use crate::files::{self, Node, Span};
use crate::install::{DEFAULT_NAMESPACE, parse_host_path_root, parse_namespace};

/// The API server's limit for one request.
const MOST_OBJECT_BYTES: usize = 3 << 20;

// The flags that `check`, `render` and `diff` share.
#[derive(clap::Args, Clone)]
pub struct InputArgs {
    /// Files, folders (with all below them), or `-` for stdin
    #[arg(required = true, value_name = "PATH")]
    pub paths: Vec<PathBuf>,

    /// The namespace of objects that name none [default: the kubeconfig context's, or else `default`]
    #[arg(short, long, value_name = "NAME", value_parser = parse_namespace)]
    pub namespace: Option<String>,

    /// The namespace that Stackgate runs in
    #[arg(long, value_name = "NAME", default_value = DEFAULT_NAMESPACE, value_parser = parse_namespace)]
    pub stackgate_namespace: String,

    /// As given to `stackgate serve`
    #[arg(long, value_name = "DIR", default_value_t = Install::default().host_path_root, value_parser = parse_host_path_root)]
    pub host_path_root: String,

    #[command(flatten)]
    pub connection: Connection,
}

impl InputArgs {
    /// The namespace of objects that name none.
    pub fn namespace(&self) -> Result<String> {
        match &self.namespace {
            Some(given) => Ok(given.clone()),
            None => Ok(self.connection.context_namespace()?.unwrap_or_else(|| "default".to_owned())),
        }
    }
}

/// An object of one of our kinds, or a HelmRelease that one of the Templates matches.
pub struct Object {
    pub file: usize,
    pub node: Node,
    pub name: Key,
    /// The object as the API server would send it to the webhook.
    pub json: String,
    /// The problems that the API server itself would report. If one is a refusal, the webhook is not asked. For a
    /// HelmRelease, these are the problems with its monitors.
    pub problems: Problems,
}

impl Object {
    pub fn diagnostic(&self, problem: &Problem) -> Diagnostic {
        Diagnostic { object: Some(self.name.clone()), ..Diagnostic::of(problem, self.file, &self.node) }
    }
}

pub struct Input {
    pub files: Vec<File>,
    pub objects: Vec<Object>,
    /// How many objects are of other kinds.
    pub others: usize,
    /// Stackgate's objects, and also the files' namespaces, storage classes and objects that could be children.
    pub snapshot: Snapshot,
    /// The objects of other kinds that the checks look at.
    pub cluster: ClusterObjects,
    /// The problems with the files' text, and with documents that are no object of ours.
    pub diagnostics: Vec<Diagnostic>,
    /// The monitors of each HelmRelease among the objects.
    pub monitors: BTreeMap<Id, Vec<Child>>,
    /// The documents of those other kinds that Stackgate reads, such as HelmReleases and ConfigMaps.
    documents: BTreeMap<Id, Document>,
}

impl Input {
    pub fn load(args: &InputArgs) -> Result<Self> {
        let mut input = Self::read(args)?;
        input.add_releases()?;
        Ok(input)
    }

    /// Does everything that `load` does except add the HelmReleases, so that the caller can add more Templates first.
    pub(super) fn read(args: &InputArgs) -> Result<Self> {
        let namespace = args.namespace()?;
        let files = files::paths::read(&args.paths)?;
        let install =
            Install { namespace: args.stackgate_namespace.clone(), host_path_root: args.host_path_root.clone() };
        let snapshot = Snapshot::new(install);
        let mut input = Self {
            files: Vec::new(),
            objects: Vec::new(),
            others: 0,
            snapshot,
            cluster: ClusterObjects::default(),
            diagnostics: Vec::new(),
            monitors: BTreeMap::new(),
            documents: BTreeMap::new(),
        };
        input.snapshot.set_schemas(with_crds(&files, Schemas::default()).into());
        for (index, file) in files.iter().enumerate() {
            for remark in &file.parsed.remarks {
                input.diagnostics.push(Diagnostic::new(remark.fatal, index, remark.span, &remark.message));
            }
            for document in &file.parsed.documents {
                input.add(document, index, file.named, &namespace);
            }
        }
        // Empty input is an error, or a failure earlier in a pipe would look like a clean check.
        ensure!(input.objects.len() + input.others + input.diagnostics.len() > 0, "the input holds no objects");
        Ok(Self { files, ..input })
    }

    /// Moves the HelmReleases that a Template matches from the other kinds to the objects.
    pub(super) fn add_releases(&mut self) -> Result<()> {
        for judged in releases::judge(&self.documents, &self.snapshot)? {
            let Document { file, node } = judged.document.clone();
            let name = Key {
                kind: Kind::HelmRelease.name(),
                namespace: Some(judged.id.namespace.to_string()),
                name: judged.id.name.to_string(),
            };
            let json = node.to_json().to_string();
            self.objects.push(Object { file, node, name, json, problems: judged.problems });
            self.others -= 1;
            self.monitors.insert(judged.id, judged.monitors);
        }
        Ok(())
    }

    /// Returns the objects, sorted by namespace and name. If an object appears twice, only the last is returned.
    pub fn latest(&self) -> impl Iterator<Item = &Object> {
        self.objects.iter().map(|object| (&object.name, object)).collect::<BTreeMap<_, _>>().into_values()
    }

    fn add(&mut self, node: &Node, file: usize, named: bool, namespace: &str) {
        let metadata =
            |key| node.get("metadata").and_then(|metadata| metadata.text(key)).filter(|text| !text.is_empty());
        let name = metadata("name").unwrap_or_default();
        let namespace = metadata("namespace").unwrap_or(namespace);
        let kind = node.text("apiVersion").zip(node.text("kind")).and_then(|(version, kind)| Kind::of(version, kind));
        let id = kind.map(|kind| kind.id(namespace, name));
        match identity::of(node) {
            Identity::Ours(kind) => {
                let namespace = schema::is_namespaced(kind).then(|| namespace.to_owned());
                let name = Key { kind, namespace, name: name.to_owned() };
                let (json, problems) = receive(node, &name);
                if let Some(id) = id {
                    // A decoding error is ignored here, since it is reported when the object itself is judged.
                    drop(self.snapshot.read(id, &json));
                }
                self.objects.push(Object { file, node: node.clone(), name, json, problems });
            }
            Identity::Other => {
                self.others += 1;
                if let Some(kind) = node
                    .text("apiVersion")
                    .zip(node.text("kind"))
                    .and_then(|(version, kind)| ClusterKind::of(version, kind))
                {
                    self.cluster.insert(ClusterObject::read(kind, namespace, &node.to_json()));
                }
                if let Some(id) = id {
                    // Whether another project's object is well formed is not ours to judge.
                    drop(self.snapshot.read(id.clone(), &node.to_json().to_string()));
                    self.documents.insert(id, Document { file, node: node.clone() });
                }
            }
            Identity::Misspelt(problem) => self.diagnostics.push(Diagnostic::of(&problem, file, node)),
            Identity::Unknown => {
                let consequence = if named { "" } else { ", so it is passed over" };
                let message = format!("this is no Kubernetes object: it lacks `apiVersion` or `kind`{consequence}");
                self.diagnostics.push(Diagnostic::new(
                    named,
                    file,
                    Span::new(node.span.start, node.span.start),
                    &message,
                ));
            }
        }
    }

    /// Returns the spans of a file that may hold secrets, which excerpts mask.
    pub fn secrets(&self, file: &File) -> Vec<Span> {
        let parsed = &file.parsed;
        let unreadable =
            parsed.remarks.iter().filter_map(|remark| excerpt::likely_secret(&parsed.text, remark.span.start));
        let mut spans: Vec<Span> = unreadable.collect();
        for document in &parsed.documents {
            let fields = self.secret_fields(document);
            let named = fields.iter().filter_map(|path| path.iter().try_fold(document, |node, field| node.get(field)));
            // A value under a misspelt or wrongly indented field may be a secret too.
            let astray = (!fields.is_empty()).then(|| schema::unknown_fields(document)).into_iter().flatten();
            named.chain(astray).for_each(|node| node.value_spans(&mut spans));
        }
        spans
    }

    /// Returns the paths of a document's fields that may hold secrets. Config counts as secret unless its Template is
    /// known and does not mark it as secret.
    fn secret_fields(&self, document: &Node) -> &'static [&'static [&'static str]] {
        const LAST_APPLIED: &[&str] = &["metadata", "annotations", "kubectl.kubernetes.io/last-applied-configuration"];
        let spec = document.get("spec");
        if let Some(template) = spec.and_then(|spec| spec.text("template")) {
            let plain = (&self.snapshot as &dyn Observed).template(template).is_some_and(|compiled| {
                let spec = &compiled.template.spec;
                spec.unreadable.is_none() && spec.config.as_ref().is_none_or(|config| !config.secret)
            });
            return if plain { &[] } else { &[&["spec", "config"], &["spec", "variables"], LAST_APPLIED] };
        }
        let secret =
            spec.and_then(|spec| spec.get("config")?.get("secret")).is_some_and(|flag| flag.to_json() != false);
        match document.text("kind") {
            Some("Template") if secret => {
                &[&["spec", "config", "defaults"], &["spec", "config", "files"], LAST_APPLIED]
            }
            Some("Template" | "Stack") => &[],
            Some("HelmRelease") => &[&["spec", "values"], LAST_APPLIED],
            _ => &[&["spec", "config"], &["data"], &["stringData"], LAST_APPLIED],
        }
    }
}

/// Returns the schemas of the CRDs among the files. A malformed CRD is not reported, and its kind stays unknown.
pub(super) fn with_crds(files: &[File], mut schemas: Schemas) -> Schemas {
    for document in files.iter().flat_map(|file| &file.parsed.documents) {
        if document.text("kind") == Some("CustomResourceDefinition")
            && let Ok(crd) = serde_json::from_value(document.to_json())
        {
            drop(schemas.add_crd(&crd));
        }
    }
    schemas
}

/// Does to an object what the API server does before admission.
fn receive(node: &Node, name: &Key) -> (String, Problems) {
    let mut object = node.to_json();
    let mut problems = Problems::default();
    let bytes = object.to_string().len();
    if bytes > MOST_OBJECT_BYTES {
        problems.invalid(Path::default(), format!("has {bytes} bytes, over the API server's limit of 3 MiB"));
    } else if bytes > metadata::MOST_ANNOTATION_BYTES {
        let message = format!("has {bytes} bytes, and past 256 KiB `kubectl apply` needs --server-side");
        problems.add(Cause::Notice, Path::default(), message);
    }
    if name.namespace.is_none()
        && let Some(Value::Object(fields)) = object.get_mut("metadata")
    {
        fields.remove("namespace");
    }
    let mut meta = metadata::read(&object["metadata"], &mut problems);
    meta.namespace.clone_from(&name.namespace);
    problems.extend(schema::check(name.kind, &mut object));
    object["metadata"] = json!(meta);
    (object.to_string(), problems)
}
