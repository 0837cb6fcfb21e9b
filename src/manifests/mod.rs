//! `stackgate manifests`: all that an install needs, in the order in which it can be applied.

mod cert_manager;
mod rbac;
mod webhooks;
mod workload;

use std::process::ExitCode;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Namespace;
use kube::api::ObjectMeta;
use serde::Serialize;
use stackgate_model::{api, syntax};

use crate::install::{self, Url};
use crate::output;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("server").required(true))]
pub struct Args {
    /// Run Stackgate in the cluster, from this image
    #[arg(long, group = "server", value_parser = parse_image)]
    image: Option<String>,

    /// Call a Stackgate that runs outside the cluster at this address, and print no Deployment
    #[arg(long, group = "server")]
    url: Option<Url>,

    /// Who issues the serving certificate
    #[arg(long, value_enum, default_value = "self")]
    tls: Tls,

    /// Stackgate's own namespace
    #[arg(long, short, default_value = install::DEFAULT_NAMESPACE, value_parser = install::parse_namespace)]
    namespace: String,

    /// How many pods serve the webhook
    #[arg(long, default_value_t = 2, conflicts_with = "url", value_parser = clap::value_parser!(i32).range(0..))]
    replicas: i32,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Tls {
    /// Stackgate, from a CA that it keeps in a Secret
    #[value(name = "self")]
    SelfManaged,
    /// cert-manager, which must be installed already
    CertManager,
}

fn parse_image(text: &str) -> Result<String, String> {
    syntax::image(text).map(|()| text.to_owned())
}

pub fn run(args: &Args) -> Result<ExitCode> {
    output::print(&render(args)?)?;
    Ok(ExitCode::SUCCESS)
}

fn render(args: &Args) -> Result<String> {
    let mut stream = Stream::default();
    if let Some(namespace) = namespace(&args.namespace) {
        stream.add(&namespace)?;
    }
    for mut crd in api::crds() {
        crd.metadata.labels.get_or_insert_default().extend(install::labels());
        stream.add(&crd)?;
    }
    rbac::add(&mut stream, args)?;
    if args.tls == Tls::CertManager {
        cert_manager::add(&mut stream, args)?;
    }
    if let Some(image) = &args.image {
        workload::add(&mut stream, args, image)?;
    }
    webhooks::add(&mut stream, args)?;
    Ok(stream.0)
}

/// Returns Stackgate's Namespace. Returns `None` for `default` and `kube-*`, where the `restricted` Pod Security level
/// would block other pods.
fn namespace(name: &str) -> Option<Namespace> {
    let mut metadata = metadata(name, None);
    metadata.labels.get_or_insert_default().insert("pod-security.kubernetes.io/enforce".into(), "restricted".into());
    (name != "default" && !name.starts_with("kube-")).then(|| Namespace { metadata, ..Namespace::default() })
}

fn metadata(name: &str, namespace: Option<&str>) -> ObjectMeta {
    ObjectMeta {
        name: Some(name.to_owned()),
        namespace: namespace.map(str::to_owned),
        labels: Some(install::labels()),
        ..ObjectMeta::default()
    }
}

fn strings(texts: &[&str]) -> Vec<String> {
    texts.iter().copied().map(str::to_owned).collect()
}

/// YAML documents.
#[derive(Default)]
struct Stream(String);

impl Stream {
    fn add(&mut self, object: &impl Serialize) -> Result<()> {
        self.add_with_comments(object, [])
    }

    fn add_with_comments(&mut self, object: &impl Serialize, comments: impl IntoIterator<Item = String>) -> Result<()> {
        self.0.push_str("---\n");
        self.0.extend(comments.into_iter().map(|comment| format!("# {comment}\n")));
        self.0.push_str(&serde_saphyr::to_string(object).context("cannot write YAML")?);
        Ok(())
    }
}
