//! Ordinary sequences that must not cost a key or a volume.

use serde_json::{Value, json};
use stackgate_harness::{Cluster, ClusterOnly, Sandbox, eventually, kubernetes_has, unique};

use crate::{
    fixtures::{Web, merged, relaxed, revisions},
    private, shared,
    stacks::{assert_warns, wait_message},
};

const DATABASE: &str = "
keys: [{name: admin, key: password, env: PASSWORD}]
storage: [{name: data, size: 10Gi, mountPath: /data}]";
const ON_HOST: &str = "{storage: [{name: data, size: 1Gi, mountPath: /data, hostPath: true}]}";

fn dry_run(ns: &Cluster, object: &str) -> Vec<String> {
    ns.apply(object, &["--dry-run=server"]).succeeded().warnings()
}

/// Runs the kubectl command that a message has in backticks.
fn follow_advice(ns: &Cluster, message: &str) {
    let command = message.split('`').nth(1).unwrap_or_else(|| panic!("no command in {message}"));
    ns.kubectl(&command.strip_prefix("kubectl ").unwrap().split(' ').collect::<Vec<_>>());
}

#[test]
fn what_the_manual_restores_is_not_pruned_by_a_later_apply() {
    let page = include_str!("../../docs/storage-and-keys.md");
    let example = include_str!("../../examples/shop.yaml");
    let files = Sandbox::create();
    let cluster = private();
    let shop = cluster.within("shop");
    shop.accepts(example);
    shop.wait_ready("component/db");
    let password = shop.get("secret/db-admin")["data"].take();
    for step in ["Back up", "Erase", "Restore"] {
        cluster.follow(page, step, files.path());
    }
    shop.wait_ready("component/db");

    let pruned = shop.apply(example, &["--prune", "--all"]).succeeded().stdout;
    assert!(!pruned.contains("pruned"), "{pruned}");
    assert_eq!(shop.get("secret/db-admin")["data"], password);
    let kept = ["secret", "pvc", "pv"].map(|kind| cluster.list_everywhere(kind, "stackgate.dev/component=db")).concat();
    assert!(kept.len() >= 4, "{kept:?}");
    for object in kept {
        let annotations = &object["metadata"]["annotations"];
        assert!(annotations["kubectl.kubernetes.io/last-applied-configuration"].is_null(), "{annotations}");
    }
}

#[test]
fn retained_data_is_warned_of_a_key_that_goes_with_another_component() {
    let ns = shared().namespace("borrowed");
    let app = Web::applied(&ns, DATABASE);
    let database = Web::applied(&ns, DATABASE);
    app.run(&ns, "app", "{}");
    let db = database.component("db", "{keys: {admin: {secretRef: {name: app-admin}}}}");
    assert_eq!(ns.accepts(&db), [""; 0]);
    ns.wait_ready("component/db");

    let goes = r#"spec.keys.admin.secretRef: Secret "app-admin" goes with Component "app""#;
    let warnings = ns.accepts(&app.template("{storage: [{name: data, size: 10Gi, mountPath: /data, retain: false}]}"));
    assert_warns(&warnings, &format!("puts at risk the data of {ns}/db: {goes}"));
    ns.wait_until("secret/app-admin", |secret| secret["metadata"]["ownerReferences"].is_array());
    let warnings = ns.accepts(&database.component("second", "{keys: {admin: {secretRef: {name: app-admin}}}}"));
    assert_warns(&warnings, goes);
    assert_warns(&warnings, "copy it to a Secret of your own");
}

#[test]
fn a_mount_that_goes_or_moves_is_warned_of_with_its_claim() {
    let ns = shared().namespace("mounts");
    let web = Web::applied(&ns, DATABASE);
    web.run(&ns, "db", "{}");
    let warning = r#"PersistentVolumeClaim "db-data" will no longer be mounted as it was, at "/data""#;
    let moved = web.template("{storage: [{name: data, size: 10Gi, mountPath: /other}]}");
    assert_warns(&dry_run(&ns, &web.template("{storage: [{name: data, size: 10Gi}]}")), warning);
    assert_warns(&dry_run(&ns, &moved), warning);

    ns.delete("component/db");
    ns.wait_gone("component/db");
    ns.accepts(&moved);
    ns.wait_ready(&format!("template/{}", web.name));
    assert_warns(&dry_run(&ns, &web.component("db", "{}")), warning);
}

#[test]
fn a_volume_or_key_that_loses_its_labels_is_mended_by_the_command_in_the_status() {
    let ns = shared().namespace("labels");
    let web = Web::new(DATABASE);
    ns.accepts(&web.template(ON_HOST));
    web.run(&ns, "db", "{}");
    let password = ns.get("secret/db-admin")["data"].take();
    let mend = |name: &str| {
        let message = wait_message(&ns, "component/db", &format!("{name:?}, which exists"))["message"].take();
        let message = message.as_str().unwrap();
        assert!(message.contains("restore these labels") && !message.contains("remove"), "{message}");
        follow_advice(&ns, message);
        ns.wait_ready("component/db");
    };
    for (kind, name) in [("pvc", "db-data".to_owned()), ("pv", format!("stackgate.{ns}.db.data"))] {
        ns.kubectl(&["label", "--overwrite", kind, &name, "app.kubernetes.io/managed-by=Helm"]);
        mend(&name);
    }
    let bare = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "db-admin"}, "data": password});
    ns.try_kubectl(&["replace", "-f=-"], &bare.to_string()).succeeded();
    mend("db-admin");
    assert_eq!((ns.get("secret/db-admin")["data"].take(), revisions(&ns, "db")), (password, 1));
}

#[test]
fn a_size_that_the_storage_cannot_give_is_taken_back_by_an_edit_or_by_hand() {
    let ns = shared().namespace("too-large");
    // No driver serves this class, so no request to grow is ever met.
    let class = unique("stuck");
    ns.create(&json!({
        "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": class},
        "provisioner": "stuck.example.com", "allowVolumeExpansion": true,
    }));
    ns.create(&json!({
        "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": class},
        "spec": {
            "storageClassName": class, "capacity": {"storage": "10Gi"}, "accessModes": ["ReadWriteOnce"],
            "csi": {"driver": "stuck.example.com", "volumeHandle": class},
        },
    }));
    let web = Web::applied(&ns, &format!("storage: [{{name: data, size: 10Gi, storageClassName: {class}}}]"));
    let sized = |size: &str| web.component("db", &format!("{{storage: {{data: {{size: {size}}}}}}}"));
    let request = |claim: &Value| claim["spec"]["resources"]["requests"]["storage"].clone();
    let resize = |size: &str| {
        ns.accepts(&sized(size));
        ns.wait_until("pvc/db-data", |claim| request(claim) == size && claim["status"]["phase"] == "Bound");
    };
    resize("10Gi");
    resize("20Ti");
    if !kubernetes_has(32, "taking back a claim's expansion") {
        ns.rejects_in_cluster(ClusterOnly::LiveObject, &sized("20Gi"), "spec.storage", "less than previous value");
        return;
    }
    resize("20Gi");
    resize("30Ti");
    ns.rejects_in_cluster(ClusterOnly::LiveObject, &sized("10Gi"), "spec.storage.data.size", "use more than 10Gi");

    ns.patch("pvc/db-data", &json!({"spec": {"resources": {"requests": {"storage": "30Gi"}}}}));
    let rolled = merged(sized("30Ti").parse().unwrap(), "spec: {version: '1.28'}").to_string();
    eventually(
        "the warning",
        || dry_run(&ns, &rolled).concat(),
        |said| said.contains("lowered by hand from 30Ti to 30Gi"),
    );
    ns.accepts(&rolled);
    ns.wait_ready("component/db");
    assert_eq!(request(&ns.get("pvc/db-data")), "30Gi");
}

#[test]
fn a_host_path_whose_claim_is_refused_leaves_nothing_outside_its_namespace() {
    let ns = shared().namespace("quota");
    ns.kubectl(&["create", "quota", "none", "--hard=persistentvolumeclaims=0"]);
    ns.wait_until("resourcequota/none", |quota| quota["status"]["used"].is_object());
    let web = Web::new(DATABASE);
    ns.accepts(&web.template(ON_HOST));
    ns.accepts(&relaxed(&web.component("db", "{}")));
    wait_message(&ns, "component/db", "exceeded quota");
    ns.delete("component/db");
    ns.wait_gone("component/db");
    for kind in ["pv", "secret"] {
        assert_eq!(ns.list_everywhere(kind, &format!("stackgate.dev/namespace={ns}")), [Value::Null; 0]);
    }
}

#[test]
fn a_new_cloud_role_is_warned_of_with_the_command_that_makes_pods_take_it() {
    let ns = shared().namespace("identity");
    let web = Web::applied(
        &ns,
        "{variables: {role: {default: reader}}, runtime: {serviceAccount: {annotations: {role: '{{ .Variables.role }}'}}}}",
    );
    web.run(&ns, "web", "{}");
    let warning = "running pods keep the old identity until they restart";
    assert_warns(&dry_run(&ns, &web.template("{variables: {role: {default: writer}}}")), warning);
    assert_eq!(dry_run(&ns, &web.component("web", "{version: '1.28', variables: {role: writer}}")), [""; 0]);

    let warnings = ns.accepts(&web.component("web", "{variables: {role: writer}}"));
    assert_warns(&warnings, warning);
    ns.wait_until("serviceaccount/web", |account| account["metadata"]["annotations"]["role"] == "writer");
    follow_advice(&ns, &warnings[0]);
    eventually("new pods", || revisions(&ns, "web"), |count| *count == 2);
}
