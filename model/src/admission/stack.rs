//! Admission of Stacks and VersionSets.

use super::{Access, Judgement};
use crate::{
    CachedObject, Cause, Id, Kind, Observed, Path, Problems,
    api::{DeletionPolicy, RolloutStrategy, Stack, Stored, VersionSet},
    decide, labels,
    observed::Namespace,
    syntax,
};

pub(super) fn judge(stack: &Stack, old: Option<&CachedObject>, observed: &dyn Observed) -> Judgement {
    let mut problems = check(stack, observed.install().namespace.as_str());
    let name = stack.name();
    let spec = &stack.spec;
    if let Some(set) = spec.versions_from.as_ref().filter(|set| !set.is_empty())
        && problems.check("spec.versionsFrom", syntax::subdomain(set)).is_some()
        && observed.version_set(set).is_none()
    {
        let message =
            format!("VersionSet {set:?} does not exist yet; Components without a version of their own wait for it");
        problems.add(Cause::Waiting, "spec.versionsFrom", message);
    }
    // Removing a namespace label, such as pod security's, needs the same right as adding it.
    let mut labelled = matches!(old, Some(CachedObject::Stack(old)) if !old.spec.namespace_labels.is_empty());
    if let Some(namespace) = observed.namespace(name) {
        let owned = decide::namespace::will_own(stack, &namespace);
        labelled |= owned && namespace.annotations.contains_key(labels::NAMESPACE_LABELS);
        if let Some(conflict) = decide::namespace::conflict(stack, &namespace) {
            problems.notice("spec.adoptNamespace", conflict);
        } else if !owned && !spec.namespace_labels.is_empty() {
            let message =
                format!("have no effect, since namespace {name:?} exists and is not this Stack's; set adoptNamespace");
            problems.notice("spec.namespaceLabels", message);
        }
        if spec.deletion_policy == DeletionPolicy::Retain
            && let Some((tool, fix)) = pruner(&namespace)
        {
            let message = format!(
                "is Retain, but {tool} manages namespace {name:?} and could prune it with its data; \
                 annotate the namespace with {fix}"
            );
            problems.notice("spec.deletionPolicy", message);
        }
    }
    let access = if syntax::dns_label(name).is_ok() { access(stack, labelled) } else { Vec::new() };
    Judgement { problems, access, ..Judgement::default() }
}

/// Checks a Stack without looking at other objects. The controller does nothing for a Stack that this refuses.
pub fn check(stack: &Stack, own_namespace: &str) -> Problems {
    let mut problems: Problems = stack.unreadable().cloned().into_iter().collect();
    let name = stack.name();
    problems.check("metadata.name", syntax::dns_label(name).map_err(|fix| format!("names its namespace, and {fix}")));
    if name == "default" || name.starts_with("kube-") || name == own_namespace {
        let message = format!(
            "a Stack may not take the namespace {name:?}: default, kube-* and Stackgate's own are reserved; choose another name"
        );
        problems.invalid("metadata.name", message);
    }
    for (key, value) in &stack.spec.namespace_labels {
        let at = Path::new("spec.namespaceLabels").field(key);
        problems.check(&at, syntax::label_key(key).and(syntax::label_value(value)));
        if key == "kubernetes.io/metadata.name" {
            problems.invalid(at, "is the API server's to set; remove it");
        }
    }
    problems
}

/// Returns the access for everything that the Stack may ever do. It does not depend on whether the namespace exists
/// now, since that can change at any time.
fn access(stack: &Stack, labelled: bool) -> Vec<Access> {
    let name = stack.name();
    let spec = &stack.spec;
    // RBAC treats a request for a Namespace object as a request in that namespace.
    let namespace = Id { kind: Kind::Namespace, namespace: name.into(), name: name.into() };
    let need = |verbs, target: &Id, path: &str, what: &str| Access {
        verbs,
        target: target.clone(),
        path: path.into(),
        because: format!("the Stack would {what} for you; ask someone who may"),
    };
    let change: &[&str] = &["patch", "update"];
    let mut needs = vec![
        need(&["create"], &Kind::Namespace.named(""), "metadata.name", "create its namespace"),
        need(&["delete"], &Kind::Component.id(name, ""), "metadata.name", "delete its Components"),
    ];
    if labelled || !spec.namespace_labels.is_empty() {
        needs.push(need(change, &namespace, "spec.namespaceLabels", "change its labels"));
    }
    if spec.adopt_namespace {
        needs.push(need(change, &namespace, "spec.adoptNamespace", "adopt it"));
    }
    if spec.deletion_policy == DeletionPolicy::Delete {
        needs.push(need(&["delete"], &namespace, "spec.deletionPolicy", "delete it"));
    }
    needs
}

/// The GitOps tool that could delete a namespace, and the annotation that would stop it.
fn pruner(namespace: &Namespace) -> Option<(&'static str, &'static str)> {
    let marked = |key: &str| namespace.labels.get(key).or(namespace.annotations.get(key)).map(String::as_str);
    // Argo CD before 3.0 tracks by a label that charts set too, but it never leaves Helm's own annotation.
    let argo = marked("argocd.argoproj.io/tracking-id").or(marked("argocd.argoproj.io/instance")).is_some()
        || (marked("app.kubernetes.io/instance").is_some() && marked("meta.helm.sh/release-name").is_none());
    let argo_options = marked("argocd.argoproj.io/sync-options").unwrap_or_default();
    if marked("kustomize.toolkit.fluxcd.io/name").is_some() {
        (marked("kustomize.toolkit.fluxcd.io/prune") != Some("disabled"))
            .then_some(("Flux", "kustomize.toolkit.fluxcd.io/prune: disabled"))
    } else if marked("helm.toolkit.fluxcd.io/name").is_some() {
        (marked("helm.sh/resource-policy") != Some("keep")).then_some(("Flux", "helm.sh/resource-policy: keep"))
    } else {
        let protected = ["Prune=false", "Delete=false"].iter().all(|option| argo_options.contains(option));
        (argo && !protected).then_some(("Argo CD", "argocd.argoproj.io/sync-options: Prune=false,Delete=false"))
    }
}

pub fn check_versions(set: &VersionSet) -> Problems {
    let mut problems: Problems = set.unreadable().cloned().into_iter().collect();
    problems.extend(set.spec.rollout.iter().flat_map(RolloutStrategy::check));
    for (field, versions) in [("spec.components", &set.spec.components), ("spec.templates", &set.spec.templates)] {
        for (name, version) in versions {
            let at = Path::new(field).field(name);
            problems.check(&at, syntax::subdomain(name));
            if version.is_empty() {
                problems.invalid(at, "is empty; give a version, or remove the entry");
            }
        }
    }
    problems
}

#[cfg(test)]
mod tests {
    use crate::world::World;

    #[test]
    fn a_tool_that_could_prune_the_namespace_is_named_until_it_is_told_not_to() {
        let argo = "argocd.argoproj.io/tracking-id: a";
        let table = [
            ("", None),
            ("kustomize.toolkit.fluxcd.io/name: a", Some("kustomize.toolkit.fluxcd.io/prune: disabled")),
            ("kustomize.toolkit.fluxcd.io/name: a, kustomize.toolkit.fluxcd.io/prune: disabled", None),
            ("helm.toolkit.fluxcd.io/name: a", Some("helm.sh/resource-policy: keep")),
            ("helm.toolkit.fluxcd.io/name: a, helm.sh/resource-policy: keep", None),
            (argo, Some("Prune=false,Delete=false")),
            (&format!("{argo}, argocd.argoproj.io/sync-options: Prune=false"), Some("Prune=false,Delete=false")),
            (&format!("{argo}, argocd.argoproj.io/sync-options: 'Delete=false,Prune=false'"), None),
            ("app.kubernetes.io/instance: a", Some("Prune=false,Delete=false")),
            ("app.kubernetes.io/instance: a, meta.helm.sh/release-name: a", None),
        ];
        for (marks, fix) in table {
            let world = World::of(&format!("{{kind: Namespace, metadata: {{name: shop, annotations: {{{marks}}}}}}}"));
            let warnings = world.accepts("{kind: Stack, metadata: {name: shop}, spec: {}}").to_string();
            assert!(fix.map_or(warnings.is_empty(), |fix| warnings.ends_with(fix)), "{marks}: {warnings}");
        }
    }
}
