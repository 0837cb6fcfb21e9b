//! Stackgate may do much, and does for nobody what they may not do themselves.

use serde_json::{Value, json};
use stackgate_harness::{Cluster, ClusterOnly, eventually, unique};

use crate::{
    fixtures::{Web, merged, object},
    shared,
    stacks::{DATABASE, namespace_of, new_stack, stack, stack_of, wait_all_ready},
};

/// Lets a user do something, in one namespace or everywhere, and waits until that is in force.
pub fn grant(user: &str, within: Option<&Cluster>, verb: &str, group: &str, resource: &str) {
    let (cluster, kind) = within.map_or((&***shared(), "ClusterRole"), |ns| (ns, "Role"));
    let (version, metadata) = ("rbac.authorization.k8s.io/v1", json!({"name": unique("grant")}));
    let rules = json!([{"apiGroups": [group], "resources": [resource], "verbs": verb.split(' ').collect::<Vec<_>>()}]);
    cluster.create(&json!({"apiVersion": version, "kind": kind, "metadata": metadata, "rules": rules}));
    cluster.create(&json!({
        "apiVersion": version,
        "kind": format!("{kind}Binding"),
        "metadata": metadata,
        "roleRef": {"kind": kind, "name": metadata["name"]},
        "subjects": [{"kind": "User", "name": user}],
    }));
    let asked =
        json!({"verb": verb.split(' ').next(), "group": group, "resource": resource, "namespace": cluster.name()});
    let spec = json!({"user": user, "resourceAttributes": asked});
    let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": spec});
    eventually("the right to be in force", || cluster.create(&review), |answer| answer["status"]["allowed"] == true);
}

const WRITE: &str = "create get patch delete";

#[test]
fn a_stack_needs_each_right_that_it_would_use_whether_or_not_its_namespace_exists() {
    let user = unique("author");
    grant(&user, None, WRITE, "stackgate.dev", "stacks");
    let everything = "{namespaceLabels: {team: a}, adoptNamespace: true, deletionPolicy: Delete}";
    let (absent, present) = (shared().within(&unique("absent")), shared().namespace("present"));
    for ns in [&absent, &present] {
        let denial = ns.as_user(&user).apply(&stack(ns, everything), &[]);
        denial.denied("metadata.name", &format!("user {user:?} may not create namespaces"));
        denial.denied("metadata.name", &format!("may not delete components in namespace {:?}", ns.name()));
        denial.denied("spec.namespaceLabels", &format!("may not patch Namespace {:?}", ns.name()));
        denial.denied("spec.adoptNamespace", "the Stack would adopt it for you");
        denial.denied("spec.deletionPolicy", &format!("may not delete Namespace {:?}", ns.name()));
    }

    let author = present.as_user(&user);
    grant(&user, None, "create", "", "namespaces");
    grant(&user, Some(&present), "delete", "stackgate.dev", "components");
    author.accepts(&stack(&present, "{}"));
    author.rejects_in_cluster(ClusterOnly::Rights, &stack(&absent, "{}"), "metadata.name", "may not delete components");
    let relaxed = "metadata: {annotations: {stackgate.dev/admission: warn}}";
    let escalation = merged(object("Stack", present.name(), everything), relaxed).to_string();
    author.rejects_in_cluster(ClusterOnly::Rights, &escalation, "spec.deletionPolicy", "may not delete Namespace");
    grant(&user, Some(&present), "update delete", "", "namespaces");
    author.accepts(&stack(&present, everything));
}

#[test]
fn taking_a_label_off_needs_the_right_to_label() {
    let (user, enforce) = (unique("author"), "pod-security.kubernetes.io/enforce");
    let ns = shared().within(&unique("guarded"));
    ns.accepts(&stack(&ns, &format!("namespaceLabels: {{{enforce}: restricted}}")));
    ns.wait_ready(&stack_of(&ns));
    grant(&user, None, WRITE, "stackgate.dev", "*");
    grant(&user, None, "create", "", "namespaces");
    let author = ns.as_user(&user);
    author.rejects_in_cluster(
        ClusterOnly::Rights,
        &stack(&ns, "{}"),
        "spec.namespaceLabels",
        "may not patch Namespace",
    );

    // A Stack that is applied anew would own the retained namespace, and drop the label too.
    author.delete(&stack_of(&ns));
    ns.wait_gone(&stack_of(&ns));
    author.rejects_in_cluster(
        ClusterOnly::Rights,
        &stack(&ns, "{}"),
        "spec.namespaceLabels",
        "may not patch Namespace",
    );
    assert_eq!(ns.get(&namespace_of(&ns))["metadata"]["labels"][enforce], "restricted");
}

#[test]
fn a_user_of_one_namespace_reaches_nothing_outside_it() {
    let other = new_stack(shared(), "other", "{variables: {token: classified}}");
    let database = Web::new(DATABASE);
    other.accepts(&database.template(
        "{storage: [{name: data, size: 1Gi, mountPath: /data, hostPath: true}], \
         variables: {peer: {type: component, default: ''}}, \
         config: {defaults: {greeting: '{{ toJson .Stack }}'}}}",
    ));
    other.create(&database.object("db", "{}"));
    other.create(&database.object("ledger", "{}"));
    wait_all_ready(&other, 2);
    let system = other.within("stackgate-system");
    let (volume, copy) = (format!("pv/stackgate.{other}.db.data"), format!("secret/key.{other}.db.admin"));
    other.wait_until(&volume, |volume| !volume["spec"]["nodeAffinity"].is_null());
    let theirs = || -> Vec<Value> {
        let kinds = ["component", "deployment", "secret", "pvc"].iter().flat_map(|kind| other.list(kind, ""));
        let all = kinds.chain([other.get(&volume), system.get(&copy), other.get(&stack_of(&other))]);
        all.map(|object| merged(object, "{status: null, metadata: {resourceVersion: null, managedFields: null}}"))
            .collect()
    };
    let before = theirs();

    let (user, ns) = (unique("tenant"), shared().namespace("tenant"));
    grant(&user, Some(&ns), WRITE, "stackgate.dev", "components");
    let tenant = ns.as_user(&user);
    let refused = |spec: String, path, part| tenant.rejects(&database.component("db", &spec), path, part);
    let secret = |name: &str| format!("keys: {{admin: {{secretRef: {{name: {name}}}}}}}");
    refused(format!("dependsOn: [{other}/db]"), "spec.dependsOn[0]", "name");
    refused(format!("variables: {{peer: {other}/db}}"), "spec.variables.peer", "name one in this namespace");
    refused(secret(&format!("../../{other}/secrets/db-admin")), "spec.keys.admin.secretRef.name", "name");
    let borrowing = database.component("db", &secret("db-admin"));
    let forbidden = r#"may not get Secret "db-admin""#;
    tenant.rejects_in_cluster(ClusterOnly::Rights, &borrowing, "spec.keys.admin.secretRef", forbidden);
    let warnings = tenant.accepts(&database.component("nosy", "{variables: {peer: ledgr}}")).join("\n");
    assert!(warnings.contains("does not exist yet") && !warnings.contains("ledger"), "{warnings}");

    // Labels that point elsewhere count for nothing, on a Component or on what looks like a child.
    let labels = json!({
        "stackgate.dev/stack": other.name(),
        "stackgate.dev/namespace": other.name(),
        "stackgate.dev/component": "db",
        "app.kubernetes.io/managed-by": "stackgate",
    });
    let record = json!({"stackgate.dev/record": r#"{"template": "another", "retained": true}"#});
    let metadata = json!({"name": "lookalike", "labels": labels, "annotations": record});
    ns.create(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata}));
    other.apply(&database.component("db", "{version: '2'}"), &["--dry-run=server"]).succeeded();
    ns.delete("secret/lookalike");
    let mut twin = database.object("db", "{}");
    twin["metadata"]["labels"] = labels;
    tenant.accepts(&twin.to_string());
    assert_eq!(ns.wait_ready("component/db")["metadata"]["labels"]["stackgate.dev/stack"], ns.name());
    assert!(!ns.get("configmap/db-env").to_string().contains("classified"));
    assert_ne!(ns.get("secret/db-admin")["data"], other.get("secret/db-admin")["data"]);
    let own = ns.get(&format!("pv/{}", ns.get("pvc/db-data")["spec"]["volumeName"].as_str().unwrap()));
    assert_eq!(own["spec"]["hostPath"]["path"], format!("/var/lib/stackgate/{ns}/db/data"));
    tenant.delete("component/db");
    ns.wait_gone("component/db");

    assert_eq!(theirs(), before);
    wait_all_ready(&other, 2);
}
