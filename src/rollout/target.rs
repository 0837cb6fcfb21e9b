//! The Template or VersionSet that a `rollout` command is about.

use std::fmt;

use anyhow::{Context, Result};
use kube::{
    Api, Client, ResourceExt,
    api::{DynamicObject, ListParams, Patch, PatchParams},
};
use serde::Deserialize;
use serde_json::{Value, json};
use stackgate_model::{CachedObject, Id, Kind, labels, observed::Install, syntax, wording::some_of};

use crate::connection::{Connection, explain};

/// The field manager of the edits that a person makes with this command.
pub const MANAGER: &str = "stackgate-rollout";

#[derive(clap::Args)]
pub struct Target {
    /// template/NAME or versionset/NAME
    #[arg(value_name = "KIND/NAME", value_parser = parse)]
    pub id: Id,

    #[command(flatten)]
    pub connection: Connection,
}

/// A `TemplateRevision` or `VersionSetRevision`.
#[derive(Deserialize)]
pub struct Revision {
    #[serde(alias = "versionSet")]
    template: String,
    #[serde(rename = "revision")]
    pub number: i64,
    pub hash: String,
    pub data: Value,
    #[serde(skip)]
    pub change_cause: Option<String>,
}

fn parse(text: &str) -> Result<Id, String> {
    let (kind, name) = text.split_once('/').ok_or("write it as template/NAME or versionset/NAME")?;
    let kind = match kind.to_lowercase().trim_end_matches(".stackgate.dev") {
        "template" | "templates" => Kind::Template,
        "versionset" | "versionsets" => Kind::VersionSet,
        _ => return Err("only a template/NAME or a versionset/NAME has rollouts".to_owned()),
    };
    syntax::subdomain(name)?;
    Ok(kind.named(name))
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.id.kind.name().to_lowercase(), self.id.name)
    }
}

pub fn api(client: &Client, kind: Kind) -> Api<DynamicObject> {
    Api::all_with(client.clone(), &kind.resource())
}

impl Target {
    pub async fn get(&self, client: &Client) -> Result<DynamicObject> {
        let object = api(client, self.id.kind).get(&self.id.name).await;
        object.map_err(explain).with_context(|| format!("cannot read {self}"))
    }

    pub fn decode(&self, object: &DynamicObject) -> Result<CachedObject> {
        let json = serde_json::to_string(object)?;
        CachedObject::read(&self.id, &json, &Install::default()).with_context(|| format!("cannot read {self}"))
    }

    pub async fn annotate(&self, client: &Client, annotations: Value) -> Result<()> {
        let params = PatchParams { field_manager: Some(MANAGER.to_owned()), ..PatchParams::default() };
        let patch = Patch::Merge(json!({"metadata": {"annotations": annotations}}));
        let patched = api(client, self.id.kind).patch(&self.id.name, &params, &patch).await;
        patched.map(drop).map_err(explain).with_context(|| format!("cannot annotate {self}"))
    }

    /// Lists the target's revisions, oldest first.
    pub async fn revisions(&self, client: &Client) -> Result<Vec<Revision>> {
        let kind = if self.id.kind == Kind::Template { Kind::TemplateRevision } else { Kind::VersionSetRevision };
        let listed = api(client, kind).list(&ListParams::default()).await;
        let mut revisions = Vec::new();
        for object in listed.map_err(explain).with_context(|| format!("cannot list the revisions of {self}"))? {
            if let Ok(revision) = Revision::deserialize(&object.data["spec"])
                && *revision.template == *self.id.name
            {
                let change_cause = object.annotations().get(labels::CHANGE_CAUSE).cloned();
                revisions.push(Revision { change_cause, ..revision });
            }
        }
        revisions.sort_by_key(|revision| revision.number);
        Ok(revisions)
    }

    /// The newest of the revisions with this number or content hash.
    pub fn find<'a>(&self, revisions: &'a [Revision], wanted: &str) -> Result<&'a Revision> {
        let found = revisions.iter().rfind(|revision| revision.number.to_string() == wanted || revision.hash == wanted);
        found.with_context(|| {
            let kept = some_of(revisions.iter().rev().map(|revision| revision.number), ", ");
            format!("{self} has no revision {wanted:?}; it keeps these: {kept}")
        })
    }
}
