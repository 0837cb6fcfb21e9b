//! Whether a document is one of our kinds, someone else's, or meant to be ours and misspelt.

use stackgate_model::api::{API_VERSION, GROUP, VERSION};
use stackgate_model::wording::{nearest, quoted, suggest};
use stackgate_model::{Cause, Problem};

use super::schema;
use crate::files::{Content, Node};

#[derive(Debug, PartialEq, Eq)]
pub enum Identity {
    Ours(&'static str),
    Other,
    Misspelt(Problem),
    /// The document does not say what kind it is, as in a Helm values file.
    Unknown,
}

pub fn of(document: &Node) -> Identity {
    let given = |key| document.text(key).filter(|text| !text.is_empty());
    let api_version = given("apiVersion");
    let kind = given("kind");
    let known = schema::kinds().find(|known| kind == Some(known));
    let misspelt = |path, message| Identity::Misspelt(Problem::new(Cause::Invalid, path, message));
    match (api_version, kind, known) {
        (Some(API_VERSION), _, Some(kind)) => Identity::Ours(kind),
        (Some(API_VERSION), Some(kind), _) => {
            misspelt("kind", format!("{GROUP} has no kind {}; {}", quoted(kind), suggest(kind, schema::kinds())))
        }
        (Some(API_VERSION), None, _) => {
            misspelt("kind", format!("is required; use one of {}", schema::kinds().collect::<Vec<_>>().join(", ")))
        }
        (Some(version), ..) if resembles_ours(version) || (version == VERSION && known.is_some()) => {
            misspelt("apiVersion", format!("{} is not served; use {API_VERSION:?}", quoted(version)))
        }
        // OpenShift has had a `v1` Template, but no cluster has any of our other kinds in `v1`.
        (Some("v1"), _, Some(kind)) if kind != "Template" || document.get("spec").is_some() => {
            misspelt("apiVersion", format!("\"v1\" has no kind {kind}; use {API_VERSION:?}"))
        }
        // A list that has `items` was replaced by them when the file was read.
        (Some("v1"), Some(kind), _) if kind.eq_ignore_ascii_case("List") => {
            misspelt("items", "is required; put the list's objects under it".to_owned())
        }
        (Some(_), Some(_), _) => Identity::Other,
        (None, ..) if known.is_some() || mentions_our_version(document) => {
            misspelt("apiVersion", format!("is required; add `apiVersion: {API_VERSION}`"))
        }
        _ => Identity::Unknown,
    }
}

fn resembles_ours(api_version: &str) -> bool {
    let group = api_version.split('/').next().unwrap_or_default().to_lowercase();
    group == "stackgate" || group.starts_with("stackgate.") || nearest(&group, [GROUP]).is_some()
}

fn mentions_our_version(document: &Node) -> bool {
    document.entries().iter().any(|entry| matches!(&entry.value.content, Content::Text(text) if **text == *API_VERSION))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn identity(fields: &str) -> Identity {
        of(&crate::files::parse(format!("{{{fields}}}").as_bytes()).documents[0])
    }

    #[test]
    fn a_slip_in_the_kind_or_the_version_is_found() {
        for (fields, expected) in [
            (
                "apiVersion: stackgate.dev/v1alpha1, kind: Componet",
                r#"kind: stackgate.dev has no kind "Componet"; did you mean "Component"?"#,
            ),
            ("apiVersion: stackgate.dev/v1alpha1, Kind: Stack", "kind: is required"),
            ("apiVersion: stackgate.dev/v1, kind: Stack", r#"apiVersion: "stackgate.dev/v1" is not served"#),
            ("apiVersion: stakgate.dev/v1alpha1, kind: Stack", "apiVersion: "),
            ("apiVersion: stackgate.example.com/v1alpha1, kind: Stack", "apiVersion: "),
            ("apiVersion: v1alpha1, kind: Stack", "apiVersion: "),
            ("apiVersion: v1, kind: Component", "apiVersion: "),
            ("apiVersion: v1, kind: List, Items: []", "items: is required"),
            ("apiversion: stackgate.dev/v1alpha1, kind: stack", "apiVersion: is required"),
        ] {
            let Identity::Misspelt(problem) = identity(fields) else { panic!("{fields} passed") };
            assert!(problem.to_string().starts_with(expected), "{fields}: {problem}");
        }
    }

    #[test]
    fn other_projects_may_have_kinds_named_like_ours() {
        for fields in [
            "apiVersion: kustomize.config.k8s.io/v1alpha1, kind: Component",
            "apiVersion: pulumi.com/v1, kind: Stack",
            "apiVersion: v1, kind: Template, objects: []",
            "apiVersion: stackgres.io/v1, kind: SGCluster",
        ] {
            assert_eq!(identity(fields), Identity::Other, "{fields}");
        }
    }
}
