//! What Stackgate may do and why, and what the built-in roles may do with its kinds.

use std::collections::BTreeMap;

use anyhow::Result;
use k8s_openapi::api::core::v1::ServiceAccount;
use k8s_openapi::api::rbac::v1::{
    AggregationRule, ClusterRole, ClusterRoleBinding, PolicyRule, Role, RoleBinding, RoleRef, Subject,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use stackgate_model::{api::GROUP, labels};

use super::{Args, Stream, Tls, metadata, strings};
use crate::install::NAME;

/// An RBAC rule and its reason. `resources` and `verbs` are space-separated lists.
struct Rule {
    group: &'static str,
    resources: &'static str,
    verbs: &'static str,
    /// The only object that the rule covers.
    name: Option<&'static str>,
    reason: &'static str,
}

const fn rule(group: &'static str, resources: &'static str, verbs: &'static str, reason: &'static str) -> Rule {
    Rule { group, resources, verbs, name: None, reason }
}

const READ: &str = "get list watch";
const MANAGE: &str = "get list watch create patch delete";
const CHECK_REFERENCES: &str = "Check at admission that what a Component refers to exists";
const CHECK_MAKERS: &str = "See at admission that a missing Secret is about to be made";
const RBAC: &str = "rbac.authorization.k8s.io";
const FLUX: &str = "helm.toolkit.fluxcd.io";

#[rustfmt::skip]
const CLUSTER: &[Rule] = &[
    rule(GROUP, "templates components stacks versionsets workloadmonitors configdigests", READ,
        "Review and reconcile Stackgate's own kinds"),
    rule(GROUP, "templates components stacks", "patch",
        "Keep their labels, annotations and finalizers current"),
    rule(GROUP, "templates/status components/status stacks/status versionsets/status workloadmonitors/status configdigests/status", "patch",
        "Report status"),
    rule(GROUP, "templaterevisions versionsetrevisions", MANAGE,
        "Keep the revisions of Templates and VersionSets"),
    rule(GROUP, "versionsets", "patch",
        "Record how far a rollout has got"),
    rule(GROUP, "components", "delete",
        "Tear down a Stack in order"),
    rule(GROUP, "workloadmonitors", "create patch delete",
        "Manage the monitors that Templates render"),
    rule(GROUP, "components/finalizers", "update",
        "Set owner references in clusters that enforce owner reference permissions"),
    rule("apps", "deployments statefulsets daemonsets", MANAGE,
        "Run Components, and try them as a dry run at admission"),
    rule("batch", "jobs cronjobs", MANAGE,
        "Run Components and their hooks, and try them as a dry run at admission"),
    rule("apps", "replicasets", "get delete",
        "Stop a deleted Deployment's pods if the garbage collector has missed them"),
    rule("", "services serviceaccounts persistentvolumeclaims", MANAGE,
        "Create, update and prune these children of Components"),
    rule("", "configmaps secrets", MANAGE,
        "Manage config, keys and the CA, and notice changes in what pods and releases read"),
    rule("networking.k8s.io", "ingresses", MANAGE,
        "Expose Components"),
    rule("policy", "poddisruptionbudgets", MANAGE,
        "Manage the disruption budgets of Components"),
    rule("cert-manager.io", "certificates", MANAGE,
        "Get certificates for Ingresses"),
    rule("", "namespaces", MANAGE,
        "Match namespace selectors, and create, label and delete the namespaces of Stacks"),
    rule("", "persistentvolumes", "get list watch create patch",
        "Make hostPath volumes and bind them again; it cannot delete one"),
    rule("", "pods", "list watch delete",
        "Count monitored pods, name the cause of a stuck one, see them gone, and delete one that blocks a StatefulSet"),
    rule("", "pods", "create",
        "Try a Component's pod as a dry run at admission; it never makes one"),
    rule("", "resourcequotas limitranges", "list watch",
        "Check at admission that a Component's pods fit their namespace"),
    rule("autoscaling", "horizontalpodautoscalers", "list watch",
        "Check at admission that an autoscaler can do its work"),
    rule("scheduling.k8s.io", "priorityclasses", "get",
        CHECK_REFERENCES),
    rule("node.k8s.io", "runtimeclasses", "get",
        CHECK_REFERENCES),
    rule("networking.k8s.io", "ingressclasses", "list",
        CHECK_REFERENCES),
    rule("cert-manager.io", "issuers clusterissuers", "get",
        CHECK_REFERENCES),
    rule("external-secrets.io", "externalsecrets", "list",
        CHECK_MAKERS),
    rule("bitnami.com", "sealedsecrets", "list",
        CHECK_MAKERS),
    rule("discovery.k8s.io", "endpointslices", "list watch",
        "See that a Service has a ready endpoint"),
    rule("apiextensions.k8s.io", "customresourcedefinitions", "list watch",
        "Notice Flux and cert-manager being installed or removed"),
    rule("storage.k8s.io", "storageclasses", READ,
        "Tell whether a claim can grow"),
    rule("", "nodes", "list watch",
        "Pin a hostPath volume to its node, see which nodes of a DaemonSet are Ready, and check that a pod fits one"),
    rule(FLUX, "helmreleases", "get list watch patch",
        "Attach monitors to releases, and ask for an upgrade when a digest changes"),
    rule(FLUX, "helmreleases/finalizers", "update",
        "Set owner references in clusters that enforce owner reference permissions"),
    rule("authorization.k8s.io", "subjectaccessreviews", "create",
        "Check that a requester could do by hand what they ask for"),
    rule("events.k8s.io", "events", "create patch",
        "Record events"),
];

/// The kinds that Templates can have as `resources` without a further ClusterRole, besides those above.
const RESOURCES: &[Rule] = &[
    rule("autoscaling", "horizontalpodautoscalers", MANAGE, AS_RESOURCES),
    rule("networking.k8s.io", "networkpolicies", MANAGE, AS_RESOURCES),
    rule("gateway.networking.k8s.io", "httproutes", MANAGE, AS_RESOURCES),
    rule("monitoring.coreos.com", "servicemonitors podmonitors", MANAGE, AS_RESOURCES),
];
const AS_RESOURCES: &str = "Create, update and prune these when a Template has them as resources";

/// The rule for writing `caBundle`. It is left out when cert-manager issues the certificate.
const SELF_MANAGED_TLS: Rule = Rule {
    name: Some(NAME),
    ..rule(
        "admissionregistration.k8s.io",
        "mutatingwebhookconfigurations validatingwebhookconfigurations",
        "get list watch patch",
        "Keep caBundle in place",
    )
};

const OWN_NAMESPACE: &[Rule] = &[
    rule("coordination.k8s.io", "leases", "create", "Make the Lease; RBAC cannot limit a create by name"),
    Rule { name: Some(NAME), ..rule("coordination.k8s.io", "leases", "get update", "Elect the leader") },
];

/// A cluster-scoped kind can reach into any namespace, so the built-in roles may write only these.
const NAMESPACED_KINDS: &str = "components components/scale workloadmonitors";
const VIEW: Rule = rule(GROUP, NAMESPACED_KINDS, READ, "Whoever may view a namespace may read these");
const EDIT: Rule = rule(
    GROUP,
    NAMESPACED_KINDS,
    "get list watch create update patch delete deletecollection",
    "Whoever may edit a namespace may write these",
);

const READ_TEMPLATES: Rule =
    rule(GROUP, "templates templaterevisions", READ, "Whoever writes a Component must see its Template's inputs");

impl Rule {
    fn policy(&self) -> PolicyRule {
        let words = |list: &str| list.split(' ').map(str::to_owned).collect::<Vec<_>>();
        PolicyRule {
            api_groups: Some(strings(&[self.group])),
            resources: Some(words(self.resources)),
            resource_names: self.name.map(words),
            verbs: words(self.verbs),
            non_resource_urls: None,
        }
    }

    fn comment(&self) -> String {
        format!("{}: {}.", self.resources.replace(' ', ", "), self.reason)
    }
}

pub fn add(stream: &mut Stream, args: &Args) -> Result<()> {
    let global = metadata(NAME, None);
    let local = metadata(NAME, Some(&args.namespace));
    let role_ref = |kind: &str| RoleRef { api_group: RBAC.into(), kind: kind.into(), name: NAME.into() };
    let subjects = Some(vec![service_account(args)]);
    stream.add(&ServiceAccount { metadata: local.clone(), ..ServiceAccount::default() })?;

    let rules = || CLUSTER.iter().chain((args.tls == Tls::SelfManaged).then_some(&SELF_MANAGED_TLS));
    let role = ClusterRole {
        metadata: global.clone(),
        rules: Some(rules().map(Rule::policy).collect()),
        aggregation_rule: None,
    };
    stream.add_with_comments(&role, rules().map(Rule::comment))?;
    stream.add(&ClusterRoleBinding {
        metadata: global,
        role_ref: role_ref("ClusterRole"),
        subjects: subjects.clone(),
    })?;

    let role = Role { metadata: local.clone(), rules: Some(OWN_NAMESPACE.iter().map(Rule::policy).collect()) };
    stream.add_with_comments(&role, OWN_NAMESPACE.iter().map(Rule::comment))?;
    stream.add(&RoleBinding { metadata: local, role_ref: role_ref("Role"), subjects })?;

    add_resource_roles(stream, args)?;
    add_user_roles(stream)
}

/// Adds the aggregated ClusterRole for Templates' `resources`. It collects the rules of every ClusterRole with our
/// label.
fn add_resource_roles(stream: &mut Stream, args: &Args) -> Result<()> {
    let label = BTreeMap::from([(labels::AGGREGATE.to_owned(), "true".to_owned())]);
    let mut default_kinds = metadata(&format!("{NAME}-default-resources"), None);
    default_kinds.labels.get_or_insert_default().extend(label.clone());
    let rules = Some(RESOURCES.iter().map(Rule::policy).collect());
    let role = ClusterRole { metadata: default_kinds, rules, aggregation_rule: None };
    stream.add_with_comments(&role, RESOURCES.iter().map(Rule::comment))?;

    let name = format!("{NAME}-resources");
    let selector = LabelSelector { match_labels: Some(label), match_expressions: None };
    let aggregation_rule = Some(AggregationRule { cluster_role_selectors: Some(vec![selector]) });
    stream.add(&ClusterRole { metadata: metadata(&name, None), rules: None, aggregation_rule })?;
    stream.add(&ClusterRoleBinding {
        metadata: metadata(&name, None),
        role_ref: RoleRef { api_group: RBAC.into(), kind: "ClusterRole".into(), name },
        subjects: Some(vec![service_account(args)]),
    })
}

fn service_account(args: &Args) -> Subject {
    Subject {
        api_group: None,
        kind: "ServiceAccount".into(),
        name: NAME.into(),
        namespace: Some(args.namespace.clone()),
    }
}

fn add_user_roles(stream: &mut Stream) -> Result<()> {
    add_aggregated_role(stream, &format!("{NAME}-view"), &VIEW, &["view"])?;
    add_aggregated_role(stream, &format!("{NAME}-edit"), &EDIT, &["edit", "admin"])?;

    // `view` and `edit` are mostly bound in one namespace, and such a binding grants nothing on a cluster-scoped kind.
    let name = format!("{NAME}-template-reader");
    add_aggregated_role(stream, &name, &READ_TEMPLATES, &["view"])?;
    let everyone = Subject {
        api_group: Some(RBAC.into()),
        kind: "Group".into(),
        name: "system:authenticated".into(),
        namespace: None,
    };
    stream.add(&ClusterRoleBinding {
        metadata: metadata(&name, None),
        role_ref: RoleRef { api_group: RBAC.into(), kind: "ClusterRole".into(), name },
        subjects: Some(vec![everyone]),
    })
}

/// Adds a ClusterRole whose rule Kubernetes copies into these built-in roles.
fn add_aggregated_role(stream: &mut Stream, name: &str, rule: &Rule, built_in: &[&str]) -> Result<()> {
    let mut metadata = metadata(name, None);
    let label = |role| (format!("{RBAC}/aggregate-to-{role}"), "true".to_owned());
    metadata.labels.get_or_insert_default().extend(built_in.iter().map(label));
    let role = ClusterRole { metadata, rules: Some(vec![rule.policy()]), aggregation_rule: None };
    stream.add_with_comments(&role, [rule.comment()])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_explains_every_rule() {
        let row = |rule: &Rule| {
            let named = rule.name.map(|name| format!(" named `{name}`")).unwrap_or_default();
            let [resources, verbs] = [rule.resources, rule.verbs].map(|list| list.replace(' ', ", "));
            format!("| {resources}{named} | {verbs} | {} |\n", rule.reason)
        };
        let table: String =
            CLUSTER.iter().chain(RESOURCES).chain([&SELF_MANAGED_TLS]).chain(OWN_NAMESPACE).map(row).collect();
        let manual = include_str!("../../docs/operations.md");
        assert!(manual.contains(&format!("---|\n{table}\n")), "docs/operations.md should have this table:\n{table}");
    }
}
