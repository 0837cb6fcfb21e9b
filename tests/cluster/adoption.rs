//! `spec.adopt` and `claimName`: objects that run already become a Component's children.

use serde_json::{Value, json};
use stackgate_harness::{Cluster, ClusterOnly, Fault, Requests, eventually, unique};

use crate::{fixtures::object, setup, shared, tenancy::grant};

const LEGACY: &str = r#"
    apiVersion: apps/v1
    kind: Deployment
    metadata: {name: web}
    spec:
      replicas: 2
      selector: {matchLabels: {app: shop, app.kubernetes.io/managed-by: Helm}}
      template:
        metadata: {labels: {app: shop, tier: front, app.kubernetes.io/managed-by: Helm}}
        spec:
          containers: [{name: old, image: "web:1", env: [{name: LEFT, value: over}], ports: [{containerPort: 8080}]}]
          volumes: [{name: scratch, emptyDir: {}}]
    ---
    apiVersion: v1
    kind: Service
    metadata: {name: web}
    spec:
      type: NodePort
      selector: {tier: front}
      ports: [{port: 80, targetPort: 8080}]"#;

const WEB: &str = "
    runtime:
      port: 80
      targetPort: 8080
      serviceType: NodePort
      labels: {tier: front}
      pod: {containers: [{name: web, image: 'web:2', ports: [{containerPort: 8080}]}]}
    hooks: [{name: check, when: AfterRollout, container: {args: [check]}}]";

const STORED: &str = "
    keys: [{name: admin, env: PASSWORD}]
    storage: [{name: data, size: 1Gi, mountPath: /data}]
    runtime: {pod: {containers: [{name: db, image: 'db:1'}]}}";

fn template(ns: &Cluster, spec: &str) -> String {
    let name = unique("adopting");
    ns.accepts(&object("Template", &name, spec).to_string());
    name
}

fn component(name: &str, template: &str, more: &str) -> String {
    object("Component", name, &format!("{{template: {template}, {more}}}")).to_string()
}

fn run_legacy(ns: &Cluster) {
    ns.accepts(LEGACY);
    ns.wait_until("deployment/web", |now| now["status"]["availableReplicas"] == 2);
    eventually("endpoints", || ns.list("endpointslices", ""), |slices| slices.iter().any(has_ready_endpoint));
}

fn has_ready_endpoint(slice: &Value) -> bool {
    slice["endpoints"].as_array().is_some_and(|all| all.iter().any(|one| one["conditions"]["ready"] == true))
}

fn claim(ns: &Cluster, name: &str) -> Value {
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    ns.create(&json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec}))
}

fn uid(object: &Value) -> &Value {
    &object["metadata"]["uid"]
}

#[test]
fn a_deployment_and_its_service_keep_their_selectors_and_address_and_roll_once() {
    let ns = shared().namespace("adopt");
    run_legacy(&ns);
    let (deployment, service) = (ns.get("deployment/web"), ns.get("service/web"));
    let web = template(&ns, WEB);
    ns.apply(&component("web", &web, ""), &[]).denied("metadata.name", "set spec.adopt");

    let slices = ns.record("discovery.k8s.io", "v1", "EndpointSlice");
    assert_eq!(ns.accepts(&component("web", &web, "adopt: true")), [] as [String; 0]);
    ns.wait_ready("component/web");
    let now = ns.get("deployment/web");
    assert_eq!((uid(&now), &now["spec"]["selector"]), (uid(&deployment), &deployment["spec"]["selector"]));
    let pod = &now["spec"]["template"]["spec"];
    assert_eq!((pod["containers"].as_array().unwrap().len(), &pod["containers"][0]["name"]), (1, &json!("web")));
    assert!(pod["volumes"].is_null() && pod["containers"][0]["env"].is_null(), "{pod}");
    assert_eq!((ns.names("replicasets", "").len(), &now["spec"]["replicas"]), (2, &json!(2)));
    assert_eq!(ns.get("service/web")["spec"], service["spec"]);
    let mut states = slices.states();
    states.retain(|slice| slice["metadata"]["namespace"] == ns.name());
    assert!(!states.is_empty() && states.iter().all(has_ready_endpoint));
    let hook = &ns.get("job/web-check")["spec"]["template"]["metadata"]["labels"];
    assert!(hook["tier"].is_null() && hook["app"].is_null(), "{hook}");

    // What is kept does not depend on the field that asked for it.
    ns.accepts(&component("web", &web, ""));
    ns.wait_ready("component/web");
    assert_eq!(ns.get("deployment/web")["metadata"]["generation"], now["metadata"]["generation"]);
    ns.delete("component/web");
    ns.wait_gone("component/web");
    assert!(!ns.exists("deployment/web") && !ns.exists("service/web"));
}

#[test]
fn only_what_the_requester_may_change_by_hand_is_ever_taken() {
    let ns = shared().namespace("steal");
    run_legacy(&ns);
    let web = template(&ns, WEB);
    let name = unique("tenant");
    let tenant = ns.as_user(&name);
    grant(&name, Some(&ns), "create get patch", "stackgate.dev", "components");
    grant(&name, Some(&ns), "get update", "apps", "deployments");
    tenant
        .apply(&component("web", &web, "adopt: true"), &[])
        .denied("spec.adopt", r#"may not delete Deployment "web""#);

    // With no Template yet it is admitted, and the record of uids cannot be forged.
    let later = unique("later");
    tenant.accepts(&component("web", &later, "adopt: true"));
    let uids = [ns.get("deployment/web"), ns.get("service/web")].map(|one| uid(&one).as_str().unwrap().to_owned());
    let forged = format!("{}/{}", uids.join(","), "0".repeat(64));
    tenant.patch("component/web", &json!({"metadata": {"annotations": {"stackgate.dev/adoptable": forged}}}));
    ns.accepts(&object("Template", &later, WEB).to_string());
    ns.wait_condition("component/web", "Stalled", true, "Conflict");
    assert!(ns.get("deployment/web")["metadata"]["labels"].is_null());

    let owner = ns.create(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "operator"}}));
    let reference =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "operator", "uid": uid(&owner), "controller": true});
    ns.patch("service/web", &json!({"metadata": {"ownerReferences": [reference]}}));
    ns.apply(&component("web", &web, "adopt: true"), &[])
        .denied("spec.adopt", r#"is controlled by ConfigMap "operator""#);
}

#[test]
fn a_component_may_come_before_its_template_and_is_warned_of_helm() {
    let ns = shared().namespace("helm");
    run_legacy(&ns);
    ns.kubectl(&["annotate", "deployment/web", "service/web", "meta.helm.sh/release-name=shop"]);
    let later = unique("later");
    let warnings = ns.accepts(&component("web", &later, "adopt: true"));
    let step = format!("`kubectl -n {ns} delete secret -l owner=helm,name=shop`");
    assert_eq!(warnings.iter().filter(|warning| warning.contains(&step)).count(), 1, "{warnings:?}");
    ns.wait_condition("component/web", "Ready", false, "TemplateNotFound");
    assert!(ns.get("deployment/web")["metadata"]["labels"].is_null());
    ns.accepts(&object("Template", &later, WEB).to_string());
    ns.wait_ready("component/web");
}

#[test]
fn a_claim_of_another_name_is_adopted_only_with_the_key_that_opens_it() {
    let ns = shared().namespace("claim");
    let before = claim(&ns, "legacy");
    let db = template(&ns, STORED);
    let named = "storage: {data: {claimName: legacy}}";
    ns.rejects(&component("db", &db, named), "spec.keys.admin", "bring the present one with spec.keys.admin.secretRef");

    ns.kubectl(&["create", "secret", "generic", "old", "--from-literal=admin=opens"]);
    ns.accepts(&component("db", &db, &format!("{named}, keys: {{admin: {{secretRef: {{name: old}}}}}}")));
    ns.wait_ready("component/db");
    assert_eq!(ns.names("pvc", ""), ["legacy"]);
    let volumes = &ns.get("deployment/db")["spec"]["template"]["spec"]["volumes"];
    assert_eq!(volumes[0]["persistentVolumeClaim"]["claimName"], "legacy");
    let second = component("other", &db, &format!("{named}, keys: {{admin: {{secretRef: {{name: old}}}}}}"));
    ns.apply(&second, &[]).denied("metadata.name", r#"belongs to Component "db""#);
    ns.delete("component/db");
    ns.wait_gone("component/db");
    assert_eq!(uid(&ns.get("pvc/legacy")), uid(&before));
}

#[test]
fn a_stateful_set_keeps_its_claims_and_its_service_name() {
    let ns = shared().namespace("set");
    ns.accepts(
        "
        apiVersion: apps/v1
        kind: StatefulSet
        metadata: {name: db}
        spec:
          replicas: 2
          serviceName: db-headless
          persistentVolumeClaimRetentionPolicy: {whenScaled: Delete}
          selector: {matchLabels: {app: db}}
          template:
            metadata: {labels: {app: db}}
            spec: {containers: [{name: old, image: 'db:1', volumeMounts: [{name: data, mountPath: /data}]}]}
          volumeClaimTemplates:
            - metadata: {name: data}
              spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}",
    );
    let before = ns.wait_until("statefulset/db", |now| now["status"]["readyReplicas"] == 2);
    let claims = || ns.list("pvc", "").iter().map(|claim| uid(claim).clone()).collect::<Vec<_>>();
    let first = claims();
    let db = template(&ns, &STORED.replace("runtime: {", "runtime: {kind: StatefulSet, "));
    ns.apply(&component("db", &db, "adopt: true"), &[]).denied("spec.keys.admin", "would be generated anew");

    ns.kubectl(&["create", "secret", "generic", "old", "--from-literal=admin=opens"]);
    ns.accepts(&component("db", &db, "adopt: true, keys: {admin: {secretRef: {name: old}}}"));
    ns.wait_ready("component/db");
    let now = ns.get("statefulset/db");
    assert_eq!(
        (uid(&now), &now["spec"]["serviceName"], &now["status"]["readyReplicas"]),
        (uid(&before), &json!("db-headless"), &json!(2))
    );
    ns.kubectl(&["scale", "component/db", "--replicas=1"]);
    ns.wait_gone("pod/db-1");
    assert_eq!(ns.get("statefulset/db")["spec"]["persistentVolumeClaimRetentionPolicy"]["whenScaled"], "Retain");
    ns.delete("component/db");
    ns.wait_gone("component/db");
    assert_eq!(claims(), first);
}

#[test]
fn the_object_of_a_resource_is_adopted_too() {
    let ns = shared().namespace("policy");
    let policy = json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "app-deny"}, "spec": {"ingress": [{}]}});
    let before = ns.create(&policy);
    let spec = "resources: [{name: deny, object: {apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, spec: {policyTypes: [Egress]}}}]";
    ns.accepts(&component("app", &template(&ns, spec), "adopt: true"));
    ns.wait_ready("component/app");
    let now = ns.get("networkpolicy/app-deny");
    assert_eq!((uid(&now), &now["spec"]["policyTypes"]), (uid(&before), &json!(["Egress"])));
    assert!(now["spec"]["ingress"].is_null(), "{now}");
}

#[test]
fn what_would_strand_data_or_clients_is_said_and_no_entry_is_erased() {
    let ns = shared().namespace("strand");
    claim(&ns, "files");
    ns.accepts(&LEGACY.replace("emptyDir: {}", "persistentVolumeClaim: {claimName: files}"));
    ns.kubectl(&["create", "secret", "generic", "web-env", "--from-literal=ONLY_COPY=x"]);
    let apply = |spec: &str| ns.apply(&component("web", &template(&ns, spec), "adopt: true"), &["--dry-run=server"]);
    let with_volume = format!("{WEB}\n    storage: [{{name: data, size: 1Gi, mountPath: /data}}]");
    apply(&with_volume).denied("spec.storage.data.claimName", r#"have "files"; set this to that name"#);
    apply(&WEB.replace("port: 80\n", "port: 80\n      kind: DaemonSet\n"))
        .denied("spec.adopt", "would run on beside a new DaemonSet");
    let warnings = apply(&WEB.replace("8080", "3000")).succeeded().warnings().join("\n");
    assert!(
        warnings.contains("no longer reach the running pods on port 80") && warnings.contains("no longer mount"),
        "{warnings}"
    );

    let secret_config = template(&ns, &format!("{WEB}\n    config: {{secret: true, defaults: {{a: b}}}}"));
    ns.accepts(&component("web", &secret_config, "adopt: true"));
    ns.wait_ready("component/web");
    assert_eq!(ns.get("secret/web-env")["data"], json!({"A": "Yg==", "ONLY_COPY": "eA=="}));
}

#[test]
fn a_component_is_refused_if_a_failed_request_has_kept_its_objects_from_being_recorded() {
    let cluster = setup().with_proxy().start();
    let ns = cluster.namespace("unrecorded");
    run_legacy(&ns);
    let adopting = component("web", &template(&ns, WEB), "adopt: true");
    // The mutating webhook reads the hash key first, and the validating one then has no trouble.
    let hash_key = Requests::to("/secrets/stackgate-hash-key").method("GET").times(1);
    let fault = cluster.proxy().inject(hash_key, Fault::Status(500));
    ns.rejects_in_cluster(ClusterOnly::LiveObject, &adopting, "spec.adopt", "could not be recorded");
    assert_eq!(fault.hits(), 1);

    ns.accepts(&adopting);
    ns.wait_ready("component/web");
}
