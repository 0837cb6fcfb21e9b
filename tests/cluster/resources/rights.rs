//! Neither a tenant nor the author of a Template gains through resources what they could not do by hand.

use serde_json::json;
use stackgate_harness::{ClusterOnly, unique};

use super::{Fixture, allow_stackgate};
use crate::{shared, tenancy::grant};

const RBAC: &str = "rbac.authorization.k8s.io";
const ROLE: &str = "apiVersion: rbac.authorization.k8s.io/v1, kind: Role";

/// A Template with these resources, for any namespace. `free` is a variable without `enum`.
fn with_rbac(it: &Fixture, resources: &str) -> String {
    let variables = "{free: {default: a}, verb: {enum: [get, list], default: get}, list: {type: array, default: []}}";
    it.template(&format!(
        "{{namespaceSelector: {{}}, variables: {variables}, resources: [{}]}}",
        resources.replace("ROLE", ROLE)
    ))
}

const ROLE_FOR_PODS: &str = "
    {name: role, object: {ROLE, rules: [{apiGroups: [''], resources: [configmaps], verbs: ['{{ .Variables.verb }}']}]}},
    {name: binding, object: {ROLEBinding, roleRef: {kind: Role, name: '{{ .Name }}-role'},
      subjects: [{kind: ServiceAccount, name: '{{ .Name }}', namespace: '{{ .Namespace }}'}]}}";

#[test]
fn no_value_of_a_tenant_decides_what_is_granted() {
    let it = Fixture::new(shared(), "tenant");
    let view = "roleRef: {kind: ClusterRole, name: view}";
    let cases = [
        (
            "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, rules: [{apiGroups: [''], resources: [secrets], verbs: [get], resourceNames: ['{{ .Name }}']}]}",
            "rules[0].resourceNames[0]",
        ),
        (
            "{ROLE, rules: [{apiGroups: [''], resources: ['{{ .Variables.free }}'], verbs: [get]}]}",
            "rules[0].resources[0]",
        ),
        ("{ROLE, rules: '{{ toJson .Variables.list }}'}", "rules"),
        (
            "{ROLE, rules: [{apiGroups: [''], resources: [pods], verbs: ['{{ dig \"Variables\" \"free\" \"\" . }}']}]}",
            "rules[0].verbs[0]",
        ),
        ("{ROLEBinding, roleRef: {kind: ClusterRole, name: '{{ .Variables.free }}'}}", "roleRef.name"),
        ("{ROLEBinding, roleRef: {kind: ClusterRole, name: '{{ .Name }}'}}", "roleRef.name"),
        ("{ROLEBinding, VIEW, subjects: [{kind: Group, name: '{{ .Name }}'}]}", "subjects[0].name"),
        (
            "{ROLEBinding, VIEW, subjects: [{kind: ServiceAccount, name: a, namespace: '{{ .Stack.Variables.a }}'}]}",
            "subjects[0].namespace",
        ),
    ];
    for (object, path) in cases {
        let template = with_rbac(&it, &format!("{{name: a, object: {}}}", object.replace("VIEW", view)));
        it.ns.rejects(&template, &format!("spec.resources[0].object.{path}"), "a tenant could choose what is granted");
    }
    let ours = with_rbac(&it, "{name: a, object: {ROLEBinding, roleRef: {kind: ClusterRole, name: stackgate}}}");
    it.ns.rejects(&ours, "spec.resources[0].object.roleRef.name", "Stackgate's own roles");
    let anywhere = it.template(&format!("resources: [{{name: a, object: {{{ROLE}}}}}]"));
    it.ns.rejects(&anywhere, "spec.namespaceSelector", "is required");

    // A name that is meant for the Template's own role never reaches another.
    let by_name =
        "{name: role, object: {ROLE}}, {name: b, object: {ROLEBinding, roleRef: {kind: Role, name: '{{ .Name }}'}}}";
    it.ns.accepts(&with_rbac(&it, by_name));
    it.ns.rejects(&it.component("admin", &json!({})), "metadata.name", "is no role that this Component makes");
}

#[test]
fn a_pod_gets_a_role_that_its_tenant_could_not_make() {
    let it = Fixture::new(shared(), "role");
    allow_stackgate(shared(), RBAC, "roles");
    allow_stackgate(shared(), RBAC, "rolebindings");
    assert_eq!(it.ns.accepts(&with_rbac(&it, ROLE_FOR_PODS)), [] as [String; 0]);
    let tenant = unique("tenant");
    grant(&tenant, Some(&it.ns), "create get patch", "stackgate.dev", "components");
    let warnings = it.ns.as_user(&tenant).accepts(&it.component("app", &json!({"verb": "list"})));
    assert_eq!(warnings, [] as [String; 0]);
    it.ns.wait_ready("component/app");
    assert_eq!(it.ns.get("role/app-role")["rules"][0]["verbs"], json!(["list"]));
    assert_eq!(it.ns.get("rolebinding/app-binding")["subjects"][0]["namespace"], it.ns.name());
}

#[test]
fn the_author_of_a_template_must_be_able_to_make_and_grant_the_same_by_hand() {
    let it = Fixture::new(shared(), "author");
    let name = unique("author");
    let author = it.ns.as_user(&name);
    grant(&name, None, "create get patch", "stackgate.dev", "templates");
    let template = with_rbac(&it, ROLE_FOR_PODS);

    // A right in one namespace is not enough.
    grant(&name, Some(&it.ns), "create", RBAC, "roles");
    author.rejects_in_cluster(
        ClusterOnly::Rights,
        &template,
        "spec.resources[0].object.kind",
        &format!("may not create roles.{RBAC} in every namespace"),
    );
    grant(&name, None, "create", RBAC, "roles");
    grant(&name, None, "create", RBAC, "rolebindings");
    grant(&name, None, "get", "", "configmaps");
    author.rejects_in_cluster(
        ClusterOnly::Rights,
        &template,
        "spec.resources[0].object.rules",
        "may not list configmaps",
    );
    grant(&name, None, "list", "", "configmaps");
    author.accepts(&template);

    let admin = with_rbac(&it, "{name: a, object: {ROLEBinding, roleRef: {kind: ClusterRole, name: admin}}}");
    author.rejects_in_cluster(
        ClusterOnly::Rights,
        &admin,
        "spec.resources[0].object.roleRef",
        &format!(r#"may not bind clusterroles.{RBAC} "admin""#),
    );
    let unknown = it.template("resources: [{name: a, retain: false, object: {CLOUD}}]");
    author.rejects_in_cluster(ClusterOnly::Rights, &unknown, "spec.resources[0].object.kind", "may not create clouds");
}
