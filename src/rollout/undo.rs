//! `stackgate rollout undo`: the user's own edit of `spec`, which admission judges like any other.

use std::io::{self, Write};

use anyhow::{Context, Result, bail};
use kube::{
    Client, ResourceExt,
    api::{DynamicObject, Patch, PatchParams},
    core::Status,
};
use serde::Deserialize;
use serde_json::{Value, json};
use stackgate_model::decide::rollout::reported;

use super::target::{MANAGER, Target};
use crate::output::{one_line, print};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,

    /// The number or hash of the revision to go back to [default: the last other one that reached every Component]
    #[arg(long, value_name = "REVISION")]
    to_revision: Option<String>,

    /// Have the cluster judge the edit, and store nothing
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "server", value_parser = ["server"])]
    dry_run: Option<String>,
}

pub async fn run(args: Args) -> Result<()> {
    let target = &args.target;
    let client = target.connection.client().await?;
    let object = target.get(&client).await?;
    let revisions = target.revisions(&client).await?;

    let stored = &object.data["spec"];
    let mut present = stored.as_object().cloned().unwrap_or_default();
    let rollout = present.remove("rollout");
    let present = Value::Object(present);
    // The revisions after the stable one have failed or were superseded, so the default skips them.
    let stable = reported(&target.decode(&object)?).map_or(i64::MAX, |reported| reported.stable);
    // As in kubectl, revision 0 stands for the one before.
    let revision = match args.to_revision.as_deref() {
        None | Some("0") => revisions
            .iter()
            .rfind(|revision| revision.number <= stable && revision.data != present)
            .with_context(|| format!("{target} has no earlier revision to go back to"))?,
        Some(wanted) => target.find(&revisions, wanted)?,
    };
    if revision.data == present {
        return print(&format!("{target} already has the spec of revision {}\n", revision.number));
    }
    let mut spec = revision.data.as_object().cloned().unwrap_or_default();
    spec.extend(rollout.map(|rollout| ("rollout".to_owned(), rollout)));

    // The controller writes metadata and status all through a rollout, so only the generation has to be the same.
    let operations = json!([
        {"op": "test", "path": "/metadata/generation", "value": object.metadata.generation},
        {"op": "add", "path": "/spec", "value": spec},
    ]);
    edit(target, &client, &operations, args.dry_run.is_some()).await?;
    if let Some(tool) = applied_by(&object) {
        let warning = format!(
            "{tool} manages {target}, and will undo this at its next sync; revert the change in its source too"
        );
        writeln!(io::stderr(), "Warning: {warning}")?;
    }
    let dry_run = if args.dry_run.is_some() { " (server dry run)" } else { "" };
    print(&format!("{target} rolled back to the spec of revision {}{dry_run}\n", revision.number))
}

/// Sends a JSON patch, and prints admission's warnings, which kube's own calls would drop.
async fn edit(target: &Target, client: &Client, operations: &Value, dry_run: bool) -> Result<()> {
    let params = PatchParams { field_manager: Some(MANAGER.to_owned()), dry_run, ..PatchParams::default() };
    let patch = Patch::<()>::Json(json_patch::Patch::deserialize(operations)?);
    let request = target.id.requests().patch(&target.id.name, &params, &patch)?;
    let response = client.send(request.map(Into::into)).await.with_context(|| format!("cannot edit {target}"))?;
    for header in response.headers().get_all(http::header::WARNING) {
        let header = String::from_utf8_lossy(header.as_bytes());
        let quoted = header.trim_start_matches("299 - ");
        let text = serde_json::from_str::<String>(quoted).unwrap_or_else(|_| quoted.to_owned());
        writeln!(io::stderr(), "Warning: {}", one_line(&text))?;
    }
    let code = response.status();
    if !code.is_success() {
        let body = response.into_body().collect_bytes().await?;
        let status: Status = serde_json::from_slice(&body).with_context(|| format!("cannot edit {target}: {code}"))?;
        bail!("cannot edit {target}: {}", status.message);
    }
    Ok(())
}

/// Returns the GitOps tool that manages the object, judging by its labels and annotations.
fn applied_by(object: &DynamicObject) -> Option<&'static str> {
    let has = |key: &str| object.labels().contains_key(key) || object.annotations().contains_key(key);
    if has("kustomize.toolkit.fluxcd.io/name") || has("helm.toolkit.fluxcd.io/name") {
        Some("Flux")
    } else if has("argocd.argoproj.io/tracking-id") || has("argocd.argoproj.io/instance") {
        Some("Argo CD")
    } else if has("meta.helm.sh/release-name") {
        Some("Helm")
    } else if has("app.kubernetes.io/instance") {
        // Argo CD before 3.0 tracks by this label.
        Some("Argo CD")
    } else {
        None
    }
}
