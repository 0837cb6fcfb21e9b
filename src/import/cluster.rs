//! Reads all that a namespace holds, except its Secrets. It never writes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::join_all;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResourceList;
use kube::Client;
use kube::core::{ApiResource, GroupVersion, GroupVersionKind};
use serde_json::Value;
use stackgate_model::Kind;
use stackgate_model::schemas::Schemas;
use tokio::time::timeout;

use crate::connection::{Connection, explain};
use crate::fetch::{Fetcher, Filter, describe_unseen};

const DEADLINE: Duration = Duration::from_mins(1);

/// The kinds that are not read. An import only refers to Secrets by name, and the other kinds are the cluster's own
/// records, of which there are many.
const NOT_READ: [&str; 6] = ["Secret", "Event", "Endpoints", "ControllerRevision", "Lease", "PodMetrics"];

/// The kinds that must be readable, since without them the result would be wrong and not just incomplete.
const NEEDED: [&str; 4] = ["Deployment", "StatefulSet", "Service", "PersistentVolumeClaim"];

pub struct Live {
    pub namespace: String,
    pub objects: Vec<Value>,
    /// The names of the cluster's Templates.
    pub templates: BTreeSet<String>,
    pub schemas: Schemas,
    /// What could not be read, each as a sentence.
    pub gaps: Vec<String>,
}

pub async fn read(connection: &Connection, namespace: Option<&str>) -> Result<Live> {
    let fetcher = Fetcher::connect(connection).await?;
    let namespace = namespace.unwrap_or(&fetcher.namespace).to_owned();
    let namespaces = BTreeSet::from([namespace.as_str().into()]);
    let mut gaps = Vec::new();
    let discovery = timeout(DEADLINE, kinds(connection.client().await?, &mut gaps)).await;
    let kinds = discovery.context("the cluster does not answer")??;

    let mut objects = Vec::new();
    let mut found_kinds = BTreeMap::new();
    for resource in &kinds {
        let kind = Kind::custom(resource, true);
        for (_, json) in fetcher.within(kind, &namespaces, Filter::default()).await? {
            // The items of a list have no `apiVersion` or `kind`.
            let mut object: Value = serde_json::from_str(&json)?;
            object["apiVersion"] = resource.api_version.as_str().into();
            object["kind"] = resource.kind.as_str().into();
            objects.push(object);
            found_kinds.insert(kind, GroupVersionKind::gvk(&resource.group, &resource.version, &resource.kind));
        }
    }
    let mut templates = BTreeSet::new();
    if kinds.iter().any(|resource| Kind::of(&resource.api_version, &resource.kind) == Some(Kind::Component)) {
        let filter = Filter { only_metadata: true, ..Filter::default() };
        let listed = fetcher.within(Kind::Template, &namespaces, filter).await?;
        templates.extend(listed.into_iter().map(|(id, _)| id.name.into()));
    }

    let unseen = fetcher.unseen();
    let forbidden = describe_unseen(&unseen).join("; ");
    ensure!(!unseen.iter().any(|id| NEEDED.contains(&id.kind.name())), "you may not read {forbidden}");
    if !unseen.is_empty() {
        gaps.push(format!("you may not read {forbidden}, so those are not imported"));
    }
    // The pod's schema lets a Template keep the fields that are newer than Stackgate.
    found_kinds.insert(Kind::Pod, GroupVersionKind::gvk("", "v1", "Pod"));
    let schemas = fetcher.schemas(found_kinds.values()).await?;
    Ok(Live { namespace, objects, templates, schemas, gaps })
}

/// The namespaced kinds that can be listed, in the versions that the cluster prefers.
async fn kinds(client: Client, gaps: &mut Vec<String>) -> Result<Vec<ApiResource>> {
    let failed = "cannot ask the cluster for its kinds";
    let mut lists = vec![client.list_core_api_resources("v1").await.map_err(explain).context(failed)?];
    let groups = client.list_api_groups().await.map_err(explain).context(failed)?.groups;
    let versions: Vec<String> =
        groups.into_iter().filter_map(|group| Some(group.preferred_version?.group_version)).collect();
    let answers = join_all(versions.iter().map(|version| client.list_api_group_resources(version))).await;
    for (version, answer) in versions.iter().zip(answers) {
        match answer {
            Ok(list) => lists.push(list),
            Err(error) => gaps.push(format!("the kinds of {version} are not imported: {}", explain(error))),
        }
    }
    let mut kinds = Vec::new();
    for APIResourceList { group_version, resources } in lists {
        let group_version: GroupVersion = group_version.parse()?;
        for resource in resources {
            let is_listable = resource.namespaced && resource.verbs.iter().any(|verb| verb == "list");
            if is_listable && !NOT_READ.contains(&resource.kind.as_str()) {
                let kind = group_version.clone().with_kind(&resource.kind);
                kinds.push(ApiResource::from_gvk_with_plural(&kind, &resource.name));
            }
        }
    }
    Ok(kinds)
}
