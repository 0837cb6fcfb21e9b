//! What outlives a Component, and how it is found again.

use serde_json::{Value, json};
use stackgate_harness::{Cluster, ClusterOnly, Output, PodStep, eventually, unique};

use crate::{
    fixtures::{Web, merged, revisions, yaml},
    setup, shared,
};

const DATABASE: &str = "
variables: {database: {default: shop, immutable: true}}
keys: [{name: admin, key: password, env: PASSWORD}]
storage: [{name: data, size: 1Gi, mountPath: /data}]";
const ON_HOST: &str = "{storage: [{name: data, size: 1Gi, mountPath: /data, hostPath: true}]}";

fn password(ns: &Cluster) -> String {
    ns.get("secret/db-admin")["data"]["password"].as_str().unwrap().to_owned()
}

fn uid(ns: &Cluster, object: &str) -> Value {
    ns.get(object)["metadata"]["uid"].take()
}

fn remove(ns: &Cluster, object: &str) {
    ns.delete(object);
    ns.wait_gone(object);
}

#[test]
fn a_recreated_component_finds_its_data_and_password_and_is_held_to_them() {
    let ns = shared().namespace("again");
    let web = Web::applied(&ns, DATABASE);
    web.run(&ns, "db", "{variables: {database: orders}}");
    let before = (uid(&ns, "pvc/db-data"), password(&ns));
    ns.kubectl(&["delete", "component/db", "--cascade=foreground"]);
    ns.wait_gone("configmap/db-env");

    let made_with = r#"keep "orders", which PersistentVolumeClaim "db-data" was made with"#;
    ns.rejects_in_cluster(ClusterOnly::LiveObject, &web.component("db", "{}"), "spec.variables.database", made_with);
    web.run(&ns, "db", "{variables: {database: orders}}");
    assert_eq!((uid(&ns, "pvc/db-data"), password(&ns)), before);
}

#[test]
fn without_a_retained_volume_claims_and_keys_go_with_the_component() {
    let ns = shared().namespace("scratch");
    let web = Web::new(DATABASE);
    ns.accepts(&web.template("{storage: [{name: data, size: 1Gi, retain: false}]}"));
    web.run(&ns, "db", "{}");
    web.run(&ns, "kept", "{}");
    remove(&ns, "component/db");
    ns.wait_gone("pvc/db-data");
    ns.wait_gone("secret/db-admin");

    ns.accepts(&web.template("{}"));
    for child in ["secret/kept-admin", "pvc/kept-data"] {
        ns.wait_until(child, |child| child["metadata"]["ownerReferences"].is_null());
    }
    remove(&ns, "component/kept");
    assert_eq!([ns.names("pvc", ""), ns.names("secret", "")], [["kept-data"], ["kept-admin"]]);
}

#[test]
fn a_key_that_a_template_drops_by_mistake_is_there_when_the_edit_is_taken_back() {
    let ns = shared().namespace("undo");
    let web = Web::new(&DATABASE.replace("mountPath: /data", "retain: false"));
    ns.accepts(&web.template("{}"));
    web.run(&ns, "db", "{}");
    let first = password(&ns);
    let warnings = ns.accepts(&web.template("{keys: []}")).join("\n");
    assert!(warnings.contains(r#"Secret "db-admin" will no longer be used"#), "{warnings}");
    let settle = |generation: i64| {
        ns.wait_until("component/db", |component| component["status"]["templateGeneration"] == generation);
        ns.wait_ready("component/db");
    };
    settle(2);
    ns.accepts(&web.template("{}"));
    settle(3);
    assert_eq!(password(&ns), first);
}

#[test]
fn another_template_takes_over_retained_data_only_if_it_replaces_the_first() {
    let ns = shared().namespace("replaces");
    let (old, new) = (Web::applied(&ns, DATABASE), Web::applied(&ns, DATABASE));
    old.run(&ns, "db", "{}");
    let before = (uid(&ns, "pvc/db-data"), password(&ns));
    let refusal = format!("holds retained data of Template {:?}", old.name);
    ns.rejects_in_cluster(ClusterOnly::LiveObject, &new.component("db", "{}"), "spec.template", &refusal);
    remove(&ns, "component/db");
    ns.rejects_in_cluster(ClusterOnly::LiveObject, &new.component("db", "{}"), "spec.template", &refusal);

    ns.accepts(&new.template(&format!("{{replaces: [{}]}}", old.name)));
    ns.rejects_in_cluster(
        ClusterOnly::LiveObject,
        &new.component("db", "{variables: {database: other}}"),
        "spec.variables.database",
        "cannot change once it is set",
    );
    new.run(&ns, "db", "{}");
    assert_eq!((uid(&ns, "pvc/db-data"), password(&ns)), before);
    ns.rejects_in_cluster(
        ClusterOnly::LiveObject,
        &old.component("db", "{}"),
        "spec.template",
        &format!("retained data of Template {:?}", new.name),
    );
}

#[test]
fn a_lost_key_is_never_made_anew_while_its_data_exists() {
    let ns = shared().namespace("lost");
    let web = Web::applied(&ns, DATABASE);
    web.run(&ns, "db", "{}");
    let (backup, first) = (backup(&ns, &["secret/db-admin"], false), password(&ns));
    ns.delete("secret/db-admin");
    let message = ns.wait_condition("component/db", "Ready", false, "KeyLost");
    assert!(message.contains(r#"Secret "db-admin" has lost its entry "password""#), "{message}");
    assert!(!ns.exists("secret/db-admin"));

    ns.accepts(&backup);
    ns.wait_ready("component/db");
    assert_eq!((password(&ns), revisions(&ns, "db")), (first.clone(), 1));

    remove(&ns, "component/db");
    ns.patch("secret/db-admin", &json!({"data": {"password": ""}}));
    ns.accepts(&web.component("db", "{}"));
    ns.wait_condition("component/db", "Stalled", true, "KeyLost");
    assert!(!ns.exists("deployment/db"));
    ns.delete("pvc/db-data");
    ns.wait_ready("component/db");
    assert!(![first, String::new()].contains(&password(&ns)));
}

#[test]
fn a_host_path_and_its_keys_outlive_the_namespace_until_an_administrator_erases_them() {
    let ns = shared().namespace("host");
    let web = Web::new(DATABASE);
    ns.accepts(&web.template(ON_HOST));
    web.run(&ns, "db", "{}");
    let (volume, copy) = (format!("pv/stackgate.{ns}.db.data"), format!("secret/key.{ns}.db.admin"));
    let system = ns.within("stackgate-system");
    ns.delete("secret/db-admin");
    ns.wait_for("secret/db-admin");
    assert_eq!(system.get(&copy)["data"]["password"], password(&ns));
    ns.patch("secret/db-admin", &json!({"stringData": {"password": "rotated"}}));
    system.wait_until(&copy, |copy| copy["data"]["password"] == password(&ns));
    let before = (uid(&ns, &volume), password(&ns));

    remove(&ns, &format!("namespace/{ns}"));
    ns.create(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": ns.name()}}));
    ns.rejects_in_cluster(
        ClusterOnly::LiveObject,
        &web.component("db", "{variables: {database: other}}"),
        "spec.variables.database",
        "cannot change once it is set",
    );
    web.run(&ns, "db", "{}");
    assert_eq!((uid(&ns, &volume), password(&ns)), before);

    // As docs/storage-and-keys.md has it.
    remove(&ns, "component/db");
    ns.kubectl(&["delete", "pvc,secret", "-l", "stackgate.dev/component=db"]);
    system.kubectl(&["delete", "pv,secret", "-l", &format!("stackgate.dev/component=db,stackgate.dev/namespace={ns}")]);
    web.run(&ns, "db", "{variables: {database: other}}");
    assert_ne!(password(&ns), before.1);
}

#[test]
fn a_secret_of_ones_own_stands_in_for_a_key_if_the_requester_may_read_it() {
    let ns = shared().namespace("own");
    let web = Web::applied(&ns, DATABASE);
    ns.kubectl(&["create", "secret", "generic", "mine", "--from-literal=pass=hunter2"]);
    let user = unique("developer");
    let grant = |role: &str, rule: &[&str]| {
        ns.kubectl(&[&["create", "role", role], rule].concat());
        ns.kubectl(&["create", "rolebinding", role, "--role", role, "--user", &user]);
    };
    let wait_allowed = |verb: &str, object: &str| {
        let ask = || ns.try_kubectl(&["auth", "can-i", verb, object, "--as", &user], "");
        eventually("the role to count", ask, Output::success);
    };
    grant("components", &["--verb=get,create,patch", "--resource=components.stackgate.dev"]);
    grant("another", &["--verb=get", "--resource=secrets", "--resource-name=another"]);
    wait_allowed("create", "components.stackgate.dev");
    let component = web.component("db", "{keys: {admin: {secretRef: {name: mine, key: pass}}}}");
    let refusal = format!(r#"user "{user}" may not get Secret "mine" in namespace "{ns}""#);
    let relaxed = merged(component.parse().unwrap(), "metadata: {annotations: {stackgate.dev/admission: warn}}");
    for component in [&component, &relaxed.to_string()] {
        ns.as_user(&user).rejects_in_cluster(ClusterOnly::Rights, component, "spec.keys.admin.secretRef", &refusal);
    }

    grant("mine", &["--verb=get", "--resource=secrets", "--resource-name=mine"]);
    wait_allowed("get", "secrets/mine");
    ns.as_user(&user).accepts(&component);
    ns.wait_ready("component/db");
    let variable = &ns.get("deployment/db")["spec"]["template"]["spec"]["containers"][0]["env"][0];
    assert_eq!(variable["valueFrom"]["secretKeyRef"], json!({"name": "mine", "key": "pass"}));
    assert_eq!(ns.names("secret", ""), ["mine"]);

    let warnings = ns.apply(&web.component("db", "{}"), &["--dry-run=server"]).succeeded().warnings().join("\n");
    assert!(warnings.contains(r#"was made with the key from Secret "mine""#), "{warnings}");
    remove(&ns, "component/db");
    assert!(ns.exists("secret/mine"));
}

/// The objects as a backup has them: without uid, status or field managers.
fn backup(ns: &Cluster, objects: &[&str], with_owners: bool) -> String {
    let saved = |name: &&str| {
        let patch =
            "{status: null, metadata: {uid: null, resourceVersion: null, managedFields: null, generation: null}}";
        let object = merged(ns.get(name), patch);
        if with_owners { object } else { merged(object, "metadata: {ownerReferences: null}") }
    };
    json!({"apiVersion": "v1", "kind": "List", "items": objects.iter().map(saved).collect::<Vec<_>>()}).to_string()
}

const FULL: &str = "
storage: [{name: data, size: 1Gi, mountPath: /data, hostPath: true}]
config: {defaults: {dropped: x}}
runtime:
  labels: {dropped: x}
  annotations: {dropped: x}
  serviceAnnotations: {dropped: x}
  extraPorts: [{name: dropped, port: 81}]
  disruptionBudget: {minAvailable: 1}
  pod: {hostname: dropped}";
const CHILDREN: [&str; 7] = [
    "secret/db-admin",
    "pvc/db-data",
    "configmap/db-env",
    "configmap/db-config",
    "service/db",
    "pdb/db",
    "deployment/db",
];

fn full_template(web: &Web) -> String {
    web.template(&yaml(FULL).to_string())
}

#[test]
fn children_restored_from_a_backup_are_adopted_as_they_are_and_follow_the_template_again() {
    let ns = shared().namespace("restore");
    let web = Web::new(DATABASE);
    ns.accepts(&full_template(&web));
    web.run(&ns, "db", "{}");
    ns.kubectl(&["annotate", "service/db", "theirs=kept"]);
    let (volume, first) = (format!("pv/stackgate.{ns}.db.data"), password(&ns));
    let children = backup(&ns, &[&[volume.as_str()], &CHILDREN[..]].concat(), false);
    let component = backup(&ns, &["component/db"], false);
    for object in ["component/db", "pvc/db-data", "secret/db-admin", &volume] {
        remove(&ns, object);
    }
    remove(&ns.within("stackgate-system"), &format!("secret/key.{ns}.db.admin"));

    // The volume still names the uid of the old claim, so the pod waits for Stackgate.
    ns.accepts(&children);
    let restored = CHILDREN.map(|child| uid(&ns, child));
    ns.accepts(&component);
    let owner = ns.wait_ready("component/db")["metadata"]["uid"].take();
    assert_eq!((CHILDREN.map(|child| uid(&ns, child)), password(&ns)), (restored, first));
    for (index, child) in CHILDREN.iter().enumerate() {
        let retained = index < 2;
        assert_eq!(
            ns.get(child)["metadata"]["ownerReferences"][0]["uid"],
            *if retained { &Value::Null } else { &owner }
        );
    }

    let audit = shared().audit_from_now();
    ns.bump_generation("component/db");
    ns.wait_ready("component/db");
    let mut writes = audit.writes_in(&ns);
    writes.retain(|write| !["components", "events"].contains(&write.resource.as_str()));
    assert_eq!(writes, []);
    assert_eq!((revisions(&ns, "db"), shared().kubelet.order(&ns, PodStep::Started).len()), (1, 2));

    ns.accepts(&web.template(&merged(yaml(ON_HOST), "runtime: {disruptionBudget: {maxUnavailable: 1}}").to_string()));
    ns.wait_until("pdb/db", |budget| budget["spec"]["minAvailable"].is_null());
    for child in CHILDREN {
        let mut object = ns.get(child);
        object["metadata"]["managedFields"].take();
        object["metadata"]["annotations"]["kubectl.kubernetes.io/last-applied-configuration"].take();
        assert!(!object.to_string().to_lowercase().contains("dropped"), "{object:#}");
    }
    assert_eq!(ns.get("service/db")["metadata"]["annotations"]["theirs"], "kept");
}

#[test]
fn children_that_name_their_former_owner_are_saved_from_the_garbage_collector() {
    // It starts last here, since it would otherwise race the restore.
    let cluster = setup().without_controllers().start();
    let ns = cluster.namespace("stale");
    let web = Web::new(DATABASE);
    ns.accepts(&full_template(&web));
    ns.accepts(&web.component("db", "{}"));
    ns.wait_for("pdb/db");
    let (first, children) = (password(&ns), backup(&ns, &CHILDREN[2..], true));
    ns.delete("component/db");
    ns.wait_until("deployment/db", |deployment| deployment["metadata"]["deletionTimestamp"].is_string());
    ns.patch("deployment/db", &json!({"metadata": {"finalizers": null}}));
    ns.wait_gone("component/db");

    ns.accepts(&children);
    let restored = CHILDREN.map(|child| uid(&ns, child));
    ns.accepts(&web.component("db", "{}"));
    let owner = uid(&ns, "component/db");
    for child in &CHILDREN[2..] {
        let adopted = ns.wait_until(child, |child| child["metadata"]["ownerReferences"][0]["uid"] == owner);
        assert_eq!(adopted["metadata"]["ownerReferences"].as_array().unwrap().len(), 1);
    }
    cluster.start_controllers();
    ns.wait_ready("component/db");
    assert_eq!((CHILDREN.map(|child| uid(&ns, child)), password(&ns), revisions(&ns, "db")), (restored, first, 1));
}
