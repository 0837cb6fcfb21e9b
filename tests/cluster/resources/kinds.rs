//! Kinds that come, change and go, and the CRDs of other projects.

use serde_json::json;
use stackgate_harness::{eventually, kubernetes_has};

use super::{Fixture, allow_stackgate, assert_warns, wait_allowed};
use crate::{private, shared};

#[test]
fn a_kind_may_be_installed_after_its_template_and_removed_while_in_use() {
    let cluster = private();
    let it = Fixture::new(&cluster, "late");
    let template = |field: &str| {
        it.template(
            &r#"
            variables: {issuer: {type: boolean, default: true}}
            resources:
              - name: ca
                condition: "{{ .Variables.issuer }}"
                readyWhen: "true"
                object: {apiVersion: cert-manager.io/v1, kind: Issuer, spec: {ca: {FIELD: "{{ .Name }}"}}}
              - {name: other, object: {apiVersion: v1, kind: ConfigMap}}"#
                .replace("FIELD", field),
        )
    };
    assert_warns(&it.ns.accepts(&template("secretName")), "the kind Issuer of cert-manager.io/v1 is not known");
    it.ns.accepts(&it.component("off", &json!({"issuer": false})));
    it.ns.wait_ready("component/off");
    assert_warns(&it.ns.accepts(&it.component("app", &json!({}))), "is not known");
    assert!(it.ns.wait_condition("component/app", "Ready", false, "WaitingForDependency").contains("Issuer"));
    it.ns.wait_for("configmap/app-other");

    // Stackgate has no right to the kind yet, and prints the role that it needs.
    cluster.install_crd("cert-manager-issuers");
    it.wait_saying("app", "waits until Stackgate can watch its kind");
    it.ns
        .apply(&template("secretNmae"), &[])
        .denied("spec.resources[0].object.spec.ca.secretNmae", r#"did you mean "secretName"?"#);
    let edited = template("secretName").replace(r#""spec":{"resources""#, r#""spec":{"description":"x","resources""#);
    let warnings = it.ns.accepts(&edited);
    let role = warnings.iter().find_map(|warning| warning.split_once("apply this ClusterRole: ")).expect("a role").1;
    assert!(!role.contains('*') && !role.contains("escalate"), "{role}");
    it.ns.accepts(role);
    wait_allowed(&cluster, "cert-manager.io", "issuers");
    it.ns.wait_ready("component/app");
    assert_eq!(it.ns.get("issuers.cert-manager.io/app-ca")["spec"]["ca"]["secretName"], "app");

    cluster.kubectl(&["delete", "crd", "issuers.cert-manager.io"]);
    it.wait_saying("app", "is not known");
    it.ns.delete("configmap/app-other");
    it.ns.wait_for("configmap/app-other");
    it.ns.delete("component/app");
    it.ns.wait_gone("component/app");
}

#[test]
fn a_change_of_the_served_version_keeps_the_object() {
    let it = Fixture::with_clouds(shared(), "version");
    let template = |version: &str| {
        it.template(&format!(
            "resources: [{{name: db, retain: false, readyWhen: 'true', object: {{apiVersion: GROUP/{version}, kind: Cloud, spec: {{size: 2}}}}}}]"
        ))
    };
    it.ns.accepts(&template("v1"));
    it.ns.accepts(&it.component("app", &json!({})));
    it.ns.wait_ready("component/app");
    let uid = || it.ns.kubectl(&["get", &format!("clouds.v2.{}/app-db", it.group), "-o=jsonpath={.metadata.uid}"]);
    let first = it.ns.get(&it.cloud("app-db"))["metadata"]["uid"].clone();

    it.ns.install(&it.crd(&["v2"]));
    it.wait_saying("app", &format!(r#"did you mean apiVersion "{}/v2"?"#, it.group));
    it.ns.accepts(&template("v2"));
    it.ns.wait_ready("component/app");
    assert_eq!(first, uid());
}

#[test]
fn the_rules_of_a_crd_are_judged_when_the_component_is_applied() {
    let it = Fixture::with_clouds(shared(), "rules");
    it.ns.accepts(&it.template(
        r#"
        variables: {size: {type: integer, default: 1}, region: {default: north}, tier: {default: gold}}
        resources:
          - name: db
            retain: false
            readyWhen: "true"
            object: {CLOUD, spec: {size: "{{ .Variables.size }}", limit: 5, region: "{{ .Variables.region }}", tier: "{{ .Variables.tier }}"}}"#,
    ));
    let apply = |variables| it.ns.apply(&it.component("app", &variables), &[]);
    apply(json!({"tier": "glod"})).denied("spec.variables.tier", r#"did you mean "gold"?"#);
    apply(json!({"size": 6})).denied("spec.variables.size", "size is over the limit");
    apply(json!({})).succeeded();
    it.ns.wait_ready("component/app");
    let before = it.ns.get(&it.cloud("app-db"));
    apply(json!({"region": "south"})).denied("spec.variables.region", "region is unchangeable");
    assert_eq!(it.ns.get(&it.cloud("app-db")), before);
}

#[test]
fn a_helm_release_is_a_component_whose_values_keep_their_types() {
    let it = Fixture::new(shared(), "helm");
    allow_stackgate(shared(), "helm.toolkit.fluxcd.io", "helmreleases");
    let template = |more: &str| {
        it.template(
            &r#"
            variables: {replicas: {type: integer, default: 2}, debug: {type: boolean, default: false}}
            resources:
              - name: release
                retain: false
                object:
                  apiVersion: helm.toolkit.fluxcd.io/v2
                  kind: HelmRelease
                  spec: {
                    interval: 10m, chartRef: {kind: OCIRepository, name: app}, MORE
                    values: {replicas: "{{ .Variables.replicas }}", debug: "{{ .Variables.debug }}"}}"#
                .replace("MORE", more),
        )
    };
    assert_warns(&it.ns.accepts(&template("")), "Flux may install this HelmRelease as cluster-admin");
    let both =
        "chart: {spec: {chart: app, sourceRef: {kind: HelmRepository, name: app}}}, serviceAccountName: deployer,";
    it.ns.accepts(&template(both));
    let denial = it.ns.apply(&it.component("app", &json!({})), &[]);
    assert!(!denial.success() && denial.stderr.contains("chartRef"), "{denial}");

    assert_eq!(it.ns.accepts(&template("serviceAccountName: deployer,")), [] as [String; 0]);
    eventually("the edit to count", || it.ns.apply(&it.component("app", &json!({})), &[]).success(), |done| *done);
    let release = it.ns.wait_for("helmrelease/app-release");
    assert_eq!(release["spec"]["values"], json!({"replicas": 2, "debug": false}));
}

#[test]
fn a_pod_may_have_the_fields_that_only_its_cluster_knows() {
    let it = Fixture::new(shared(), "newer");
    let template = |field: &str| {
        it.template(
            &r#"
            variables: {memory: {type: quantity, default: 1Gi}}
            hooks: [{name: prepare, when: BeforeRollout, container: {args: [prepare]}}]
            runtime:
              pod:
                FIELD: {limits: {memory: "{{ .Variables.memory }}"}}
                containers: [{name: app, image: "app:1"}]"#
                .replace("FIELD", field),
        )
    };
    it.ns.accepts(&template("resources"));
    if !kubernetes_has(34, "a pod's own `resources`") {
        return;
    }
    it.ns.apply(&template("resuorces"), &[]).denied("spec.runtime.pod.resuorces", r#"did you mean "resources"?"#);
    for memory in ["1Gi", "2Gi"] {
        it.ns.accepts(&it.component("app", &json!({"memory": memory})));
        it.ns.wait_ready("component/app");
        let pod = &it.ns.get("deployment/app")["spec"]["template"];
        assert_eq!(pod["spec"]["resources"]["limits"]["memory"], memory);
        assert!(!pod["metadata"].to_string().contains("newer-fields"), "{pod}");
    }
}
