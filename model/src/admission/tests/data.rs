//! Warnings and refusals that guard volumes and keys.

use super::{component, impact, template};
use crate::{Cause, Kind, world::World};

const VOLUME: &str = "storage: [{name: data, size: 1Gi}]";
const KEY: &str = "keys: [{name: admin}]";

/// Adds a Component's children of one kind, as the controller would make them.
fn with_children(mut world: World, name: &str, kind: Kind) -> World {
    for child in world.plan(name).unwrap().children.iter().filter(|child| child.id.kind == kind) {
        let mut object = serde_json::to_value(&child.object).unwrap();
        if kind == Kind::Secret {
            object["data"] = serde_json::json!({"admin": "eA=="});
        }
        world = world.with(&object.to_string());
    }
    world
}

#[test]
fn a_mount_that_goes_or_moves_is_warned_of_also_while_the_component_is_invalid() {
    let of = |path: &str, containers: &str| {
        let storage = format!("storage: [{{name: data, size: 1Gi, {path}}}]");
        template("db", &format!("{storage}, runtime: {{pod: {{containers: [{containers}]}}}}"))
    };
    let own = |mount: &str| format!("{{name: db, image: a, volumeMounts: [{{name: data, {mount}}}]}}");
    let plain = "{name: db, image: a}";
    let table = [
        (of("", plain), true),
        (of("mountPath: /new", plain), true),
        (of("mountPath: /data", &own("mountPath: /data, subPath: v2")), true),
        (of("mountPath: /data", &format!("{{name: proxy, image: a}}, {plain}")), true),
        (of("mountPath: /data/", plain), false),
        (of("", &own("mountPath: /data")), false),
        (of("mountPath: /data", &own("mountPath: /also")), false),
        (of("mountPath: /data", "{name: renamed, image: a}"), false),
    ];
    for (edited, warns) in table {
        for spec in ["", "variables: {unknown: x}"] {
            let world = World::of(&of("mountPath: /data", plain)).with(&component("db", "db", ""));
            let world = with_children(world, "db", Kind::PersistentVolumeClaim).with(&component("db", "db", spec));
            let report = impact(&world, &edited).to_string();
            assert_eq!(report.contains(r#""db-data" will no longer be mounted"#), warns, "{edited} {spec}: {report}");
        }
    }
}

#[test]
fn retained_data_that_reads_a_key_which_may_go_first_is_warned_of() {
    let env = "[{name: A, valueFrom: {secretKeyRef: {name: '{{ .Variables.app.Keys.admin.Secret }}', key: admin}}}]";
    let wired = format!(
        "variables: {{app: {{type: component}}}}, runtime: {{pod: {{containers: [{{name: a, image: a, env: {env}}}]}}}}"
    );
    let readers = [(KEY, "keys: {admin: {secretRef: {name: app-admin}}}"), (&wired, "variables: {app: app}")];
    let goes = r#"Secret "app-admin" goes with Component "app""#;
    for (declared, spec) in readers {
        let world = |app: &str, storage: &str| {
            let world = World::of(&template("app", app)).with(&component("app", "app", ""));
            with_children(world, "app", Kind::Secret).with(&template("db", &format!("{declared}, {storage}")))
        };
        let db = component("db", "db", spec);
        let retaining = format!("{KEY}, {VOLUME}");
        assert!(world(KEY, VOLUME).accepts(&db).to_string().contains(goes), "{spec}");
        assert!(world(KEY, "").accepts(&db).is_empty(), "{spec}");
        assert!(world(&retaining, VOLUME).accepts(&db).is_empty(), "{spec}");

        let running = world(&retaining, VOLUME).with(&db).with(&template("bare", KEY));
        assert!(impact(&running, &template("app", KEY)).to_string().contains(goes), "{spec}");
        assert!(impact(&running, &component("app", "bare", "")).to_string().contains(goes), "{spec}");
    }
}

#[test]
fn a_volume_or_key_without_its_labels_is_to_be_labelled_and_never_removed() {
    let both = "app.kubernetes.io/managed-by=stackgate stackgate.dev/component=db";
    let outside = format!("{both} stackgate.dev/namespace=shop");
    let table = [
        ("PersistentVolumeClaim", "db-data", format!("-n shop label --overwrite persistentvolumeclaim/db-data {both}")),
        ("Secret", "db-admin", format!("-n shop label --overwrite secret/db-admin {both}")),
        (
            "PersistentVolume",
            "stackgate.shop.db.data",
            format!("label --overwrite persistentvolume/stackgate.shop.db.data {outside}"),
        ),
        (
            "Secret",
            "key.shop.db.admin, namespace: stackgate-system",
            format!("-n stackgate-system label --overwrite secret/key.shop.db.admin {outside}"),
        ),
    ];
    for (kind, name, command) in table {
        for labels in ["", "app.kubernetes.io/managed-by: stackgate", "stackgate.dev/component: db"] {
            let declared = format!("{KEY}, storage: [{{name: data, size: 1Gi, hostPath: true}}]");
            let world = World::of(&template("db", &declared)).with(&component("db", "db", ""));
            let world = with_children(with_children(world, "db", Kind::Secret), "db", Kind::PersistentVolumeClaim)
                .with(&format!("{{kind: {kind}, metadata: {{name: {name}, labels: {{{labels}}}}}}}"));
            let problems = world.plan("db").unwrap_err();
            assert!(problems.iter().all(|problem| problem.cause == Cause::Conflict), "{problems}");
            let said = problems.to_string();
            assert!(said.contains(&format!("restore these labels: `kubectl {command}`")), "{said}");
            assert!(!said.contains("remove") && !said.contains("delete"), "{said}");
        }
    }
}

#[test]
fn nothing_is_planned_outside_the_namespace_before_the_claim_exists_and_then_the_copy_comes_first() {
    let stored = component("db, creationTimestamp: '2026-01-01T00:00:00Z'", "db", "");
    let declared = format!("{KEY}, storage: [{{name: data, size: 1Gi, hostPath: true}}]");
    let outside = |world: &World| -> Vec<Kind> {
        let children = world.plan("db").unwrap().children;
        children.iter().filter(|child| &*child.id.namespace != "shop").map(|child| child.id.kind).collect()
    };
    let world = with_children(World::of(&template("db", &declared)).with(&stored), "db", Kind::Secret);
    assert_eq!(outside(&world), []);
    let world = with_children(world, "db", Kind::PersistentVolumeClaim);
    assert_eq!(outside(&world), [Kind::Secret, Kind::PersistentVolume]);
}
