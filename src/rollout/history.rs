//! `stackgate rollout history`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use kube::{
    Client, ResourceExt,
    api::{DynamicObject, ListParams},
};
use stackgate_model::Kind;

use super::target::{Target, api};
use crate::{
    connection::{explain, status_code},
    output::{columns, one_line, print},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,

    /// Print the spec of the revision with this number or hash
    #[arg(long, value_name = "REVISION")]
    revision: Option<String>,
}

pub async fn run(args: Args) -> Result<()> {
    let target = &args.target;
    let client = target.connection.client().await?;
    target.get(&client).await?;
    let revisions = target.revisions(&client).await?;
    if let Some(wanted) = &args.revision {
        return print(&serde_saphyr::to_string(&target.find(&revisions, wanted)?.data).context("cannot write YAML")?);
    }
    let users = match users(target, &client).await {
        Ok(users) => Some(users),
        // An app team may list only the Components of its own namespace.
        Err(error) if status_code(&error) == Some(403) => None,
        Err(error) => return Err(error.context("cannot count the Components")),
    };
    let mut rows = vec![["REVISION", "HASH", "COMPONENTS", "CHANGE-CAUSE"].map(str::to_owned)];
    for revision in &revisions {
        let running = users.as_ref().map(|users| users.get(&revision.number).unwrap_or(&0).to_string());
        rows.push([
            revision.number.to_string(),
            one_line(&revision.hash),
            running.unwrap_or_else(|| "<unknown>".to_owned()),
            one_line(revision.change_cause.as_deref().unwrap_or("<none>")),
        ]);
    }
    print(&columns(&rows).iter().map(|row| row.concat().trim_end().to_owned() + "\n").collect::<String>())
}

/// How many Components run each revision.
async fn users(target: &Target, client: &Client) -> Result<BTreeMap<i64, usize>> {
    let name = &*target.id.name;
    let mut components = list(client, Kind::Component).await?;
    let field = if target.id.kind == Kind::Template {
        components.retain(|component| component.data["spec"]["template"] == name);
        "templateRevision"
    } else {
        let mut stacks = list(client, Kind::Stack).await?;
        stacks.retain(|stack| stack.data["spec"]["versionsFrom"] == name);
        let namespaces: BTreeSet<String> = stacks.iter().map(ResourceExt::name_any).collect();
        components.retain(|component| component.namespace().is_some_and(|own| namespaces.contains(&own)));
        "versionSetRevision"
    };
    let mut users = BTreeMap::new();
    for number in components.iter().filter_map(|component| component.data["status"][field].as_i64()) {
        *users.entry(number).or_default() += 1;
    }
    Ok(users)
}

async fn list(client: &Client, kind: Kind) -> Result<Vec<DynamicObject>> {
    Ok(api(client, kind).list(&ListParams::default()).await.map_err(explain)?.items)
}
