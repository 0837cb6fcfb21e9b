//! The Component `kit`, whose Template has resources. What they must be is worked out here, without the model.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use fastrand::Rng;
use serde_json::{Value, json};
use stackgate_harness::{Cluster, condition};

use crate::fixtures::yaml;

pub const KIT: &str = "kit";

/// Each shard and the pods read the seed's live uid, so they must follow when the seed is deleted and made again.
const TEMPLATE: &str = r#"
    variables:
      shards: {type: array, default: []}
      guarded: {type: boolean, default: false}
    runtime: {after: [seed]}
    resources:
      - name: seed
        object: {apiVersion: v1, kind: ConfigMap}
      - name: shard
        after: [seed]
        forEach: "{{ toJson .Variables.shards }}"
        object:
          apiVersion: v1
          kind: ConfigMap
          metadata: {name: "{{ .Name }}-shard-{{ .Item }}"}
          data: {seed: "{{ .Resources.seed.metadata.uid }}"}
      - name: policy
        condition: "{{ .Variables.guarded }}"
        object: {apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, spec: {podSelector: {}}}
      - name: data
        retain: true
        object: {apiVersion: v1, kind: Secret, stringData: {rows: precious}}"#;

/// Returns the Template's `spec` without its pod, and adds to the container.
pub fn template(rng: &mut Rng, container: &mut Value) -> Value {
    container["env"] = json!([{"name": "SEED", "value": "{{ .Resources.seed.metadata.uid }}"}]);
    let mut spec = yaml(TEMPLATE);
    spec["resources"][0]["object"]["data"] = json!({"edition": rng.choice(["first", "second"])});
    spec
}

pub fn variables(rng: &mut Rng) -> Value {
    let shards: Vec<&str> = ["a", "b", "c"].into_iter().filter(|_| rng.bool()).collect();
    json!({"shards": shards, "guarded": rng.bool()})
}

/// Checks a namespace at rest.
pub fn check(ns: &Cluster) -> Result<()> {
    let selector = format!("stackgate.dev/component={KIT}");
    let found: BTreeSet<String> =
        ["configmap", "networkpolicy"].into_iter().flat_map(|kind| ns.names(kind, &selector)).collect();
    let Some(kit) = ns.find("component/kit") else {
        ensure!(found.is_empty(), "in {ns}, {found:?} have outlived their Component");
        return Ok(());
    };
    let ready = condition(&kit, "Ready");
    ensure!(ready["observedGeneration"] == kit["metadata"]["generation"], "in {ns}, the status is old: {kit}");
    let Some(template) = ns.find("template/kit") else {
        ensure!(ready["reason"] == "TemplateNotFound", "in {ns}, it does not miss its Template: {kit}");
        return Ok(());
    };
    // Its Stack may name a VersionSet that has been deleted.
    if ready["reason"] == "WaitingForDependency" && ready["message"].to_string().contains("VersionSet") {
        return Ok(());
    }
    ensure!(ready["status"] == "True", "in {ns}, it is not Ready: {kit}");

    let variables = &kit["spec"]["variables"];
    let shards = variables["shards"].as_array().unwrap().iter();
    let shards: Vec<String> = shards.map(|shard| format!("kit-shard-{}", shard.as_str().unwrap())).collect();
    let mut wanted: BTreeSet<String> = shards.iter().cloned().collect();
    wanted.insert("kit-seed".to_owned());
    if variables["guarded"] == true {
        wanted.insert("kit-policy".to_owned());
    }
    ensure!(found == wanted, "in {ns}, there are {found:?} in place of {wanted:?}");
    ensure!(ns.exists("secret/kit-data"), "in {ns}, the retained resource is missing");

    let find = |name: &str| ns.find(name).unwrap_or_default();
    let seed = find("configmap/kit-seed");
    ensure!(seed["data"] == template["spec"]["resources"][0]["object"]["data"], "in {ns}, the seed is {seed}");
    let uid = &seed["metadata"]["uid"];
    for name in shards {
        let shard = find(&format!("configmap/{name}"));
        ensure!(shard["data"]["seed"] == *uid, "in {ns}, a shard does not follow the seed {uid}: {shard}");
    }
    let deployment = find("deployment/kit");
    let value = &deployment["spec"]["template"]["spec"]["containers"][0]["env"][0]["value"];
    ensure!(value == uid, "in {ns}, the pods do not follow the seed {uid}: {deployment}");
    Ok(())
}
