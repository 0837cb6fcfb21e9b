//! What happens at `kubectl apply`.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use stackgate_harness::{ClusterOnly, Fault, Requests, eventually, unique};

use crate::{
    fixtures::{Web, merged, object, yaml},
    setup, shared,
};

fn review(object: &Value, namespace: &str) -> Value {
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {
        "uid": "the-uid", "operation": "CREATE", "name": object["metadata"]["name"], "namespace": namespace,
        "kind": {"group": "stackgate.dev", "version": "v1alpha1", "kind": object["kind"]}, "object": object,
    }})
}

#[test]
fn a_wrong_component_is_refused_with_every_field_and_its_fix() {
    let ns = shared().namespace("wrong");
    let web = Web::applied(&ns, "{}");
    let wrong = web.component("web", "{variables: {wrokers: 4, memory: 2Gx}, config: {greting: hi}}");
    let fix = format!(r#"Template "{}" has no such variable; did you mean "workers"?"#, web.name);
    let denial = ns.rejects(&wrong, "spec.variables.wrokers", &fix);
    assert!(denial.contains(r#"spec.variables.memory: "2Gx" is not a quantity"#), "{denial}");
    assert!(denial.contains("spec.config.greting: ") && denial.contains("stackgate.dev/admission: warn"), "{denial}");
    assert!(!ns.exists("component/web"));

    let response = &shared().stackgate.review("/validate", &review(&yaml(&wrong), ns.name()))["response"];
    let causes = response["status"]["details"]["causes"].as_array().unwrap();
    let fields: Vec<&Value> = causes.iter().map(|cause| &cause["field"]).collect();
    assert_eq!(fields, ["spec.variables.wrokers", "spec.variables.memory", "spec.config.greting"]);
}

#[test]
fn names_quantities_and_images_are_refused_at_the_input_that_made_them() {
    let ns = shared().namespace("forms");
    let web = Web::applied(&ns, "{}");
    for name in ["a".repeat(64).as_str(), "a.b", "1web"] {
        ns.rejects(&web.component(name, "{}"), "metadata.name", "not a valid name");
    }
    for memory in ["''", "2Gx"] {
        ns.rejects(
            &web.component("web", &format!("{{variables: {{memory: {memory}}}}}")),
            "spec.variables.memory",
            "not a quantity",
        );
    }
    ns.rejects(&web.component("web", "{version: a b}"), "spec.version", "not a valid image reference");
    for image in ["a b", "x:"] {
        let template =
            Web::new(&format!("runtime: {{pod: {{containers: [{{name: a, image: '{image}'}}]}}}}")).template("{}");
        ns.rejects(&template, "spec.runtime.pod.containers[0].image", "not a valid image reference");
    }
    web.run(&ns, &"a".repeat(63), "{}");
}

#[test]
fn a_wrong_template_is_refused_for_a_branch_that_never_runs() {
    let ns = shared().namespace("branch");
    let with = |text: &str| Web::new("{}").template(&format!("{{config: {{defaults: {{greeting: '{text}'}}}}}}"));
    let path = "spec.config.defaults.greeting";
    ns.rejects(&with("{{ if false }}{{ .Variables.wrokers }}{{ end }}"), path, r#"did you mean "workers"?"#);
    ns.rejects(&with("{{ if false }}{{ uper .Name }}{{ end }}"), path, "uper");
}

#[test]
fn a_right_component_is_stamped_and_nothing_else_of_it_changes() {
    let ns = shared().namespace("stamp");
    let web = Web::applied(&ns, "monitors: [{name: '{{ .Name }}-b'}, {name: '{{ .Name }}-a'}]");
    let sent = merged(
        web.object("web", "{config: {greeting: welcome}}"),
        "metadata: {labels: {team/name: a, stackgate.dev/role: Resource}}",
    );
    let stored = ns.create(&sent);
    assert_eq!(stored["spec"], sent["spec"]);
    assert_eq!(
        stored["metadata"]["labels"],
        json!({
            "team/name": "a", "stackgate.dev/template": web.name, "stackgate.dev/category": "frontend",
            "stackgate.dev/role": "Module", "stackgate.dev/stack": ns.name(),
        })
    );
    let hash = hex::encode(Sha256::digest("greeting: welcome\nlog.level: info\n"));
    assert_eq!(
        stored["metadata"]["annotations"],
        json!({"stackgate.dev/config-hash": hash, "stackgate.dev/monitors": "web-a,web-b"})
    );
    assert_eq!(stored["metadata"]["finalizers"], json!(["stackgate.dev/cleanup"]));

    let generated = ns.create(&merged(web.object("", "{}"), "metadata: {name: null, generateName: web-}"));
    let ready = ns.wait_ready(&format!("component/{}", generated["metadata"]["name"].as_str().unwrap()));
    assert!(ready["metadata"]["annotations"]["stackgate.dev/config-hash"].is_string());
}

#[test]
fn the_raw_response_echoes_the_uid_and_has_a_base64_patch_of_metadata_alone() {
    let ns = shared().namespace("raw");
    let web = Web::applied(&ns, "{}");
    for labels in ["", "labels: null", "labels: {}", "labels: {a/b: c}"] {
        let mut component = web.object("web", "{fromTheFuture: true}");
        component["metadata"] = yaml(&format!("{{name: web, {labels}}}"));
        let response = shared().stackgate.review("/mutate", &review(&component, ns.name()))["response"].take();
        assert_eq!((&response["uid"], &response["allowed"]), (&json!("the-uid"), &json!(true)));

        let patch: json_patch::Patch =
            serde_json::from_slice(&BASE64_STANDARD.decode(response["patch"].as_str().unwrap()).unwrap()).unwrap();
        assert!(patch.iter().all(|operation| operation.path().as_str().starts_with("/metadata/")), "{patch}");
        json_patch::patch(&mut component, &patch).unwrap();
        assert_eq!(component["metadata"]["labels"]["a/b"].is_string(), labels.contains("a/b"));
        assert_eq!(
            shared().stackgate.review("/mutate", &review(&component, ns.name()))["response"]["patch"],
            Value::Null
        );
    }
}

#[test]
fn server_side_apply_meets_no_conflict_and_no_diff() {
    let ns = shared().namespace("ssa");
    let web = Web::applied(&ns, "{}");
    let component = web.component("web", "{variables: {workers: 3}}");
    ns.apply(&component, &["--server-side"]).succeeded();
    let first = ns.wait_ready("component/web");
    for manager in ["kubectl", "flux"] {
        ns.apply(&component, &["--server-side", "--field-manager", manager]).succeeded();
    }
    let last = ns.get("component/web");
    for field in ["generation", "labels", "annotations", "finalizers"] {
        assert_eq!(last["metadata"][field], first["metadata"][field]);
    }
    assert_eq!(ns.try_kubectl(&["diff", "--server-side", "-f", "-"], &component).succeeded().stdout, "");
}

#[test]
fn a_component_before_its_template_is_admitted_with_a_warning_and_converges() {
    let ns = shared().namespace("early");
    let web = Web::new("{}");
    let file = format!("{}\n{}", web.component("web", "{}"), web.template("{}"));
    let warning = format!(r#"spec.template: Template "{}" does not exist yet"#, web.name);
    assert!(ns.apply(&file, &["--dry-run=server"]).succeeded().warnings()[0].starts_with(&warning));

    ns.accepts(&web.component("first", "{}"));
    ns.wait_condition("component/first", "Ready", false, "TemplateNotFound");
    assert!(ns.accepts(&file)[0].starts_with(&warning));
    ns.wait_ready("component/web");
    assert_eq!(ns.wait_ready("component/first")["metadata"]["labels"]["stackgate.dev/category"], "frontend");
}

#[test]
fn a_component_that_no_longer_fits_keeps_its_children_and_can_be_deleted() {
    let ns = shared().namespace("tight");
    let web = Web::applied(&ns, "{}");
    web.run(&ns, "web", "{variables: {workers: 9}}");
    let tight = yaml(&web.template("{variables: {workers: {maximum: 4}}}"));
    ns.accepts(&merged(tight, "metadata: {annotations: {stackgate.dev/admission: warn}}").to_string());
    assert!(ns.wait_condition("component/web", "Stalled", true, "Invalid").contains("use at most 4"));
    assert!(ns.exists("deployment/web"));

    ns.patch("component/web", &json!({"metadata": {"labels": {"still": "editable"}}}));
    ns.delete("component/web");
    for gone in ["component/web", "deployment/web", "service/web", "configmap/web-env"] {
        ns.wait_gone(gone);
    }
}

#[test]
fn warn_admits_a_component_that_is_ahead_of_its_template() {
    let ns = shared().namespace("ahead");
    let web = Web::applied(&ns, "{}");
    let ahead = merged(
        web.object("web", "{variables: {colour: red}}"),
        "metadata: {annotations: {stackgate.dev/admission: warn}}",
    );
    assert!(ns.accepts(&ahead.to_string())[0].starts_with("spec.variables.colour: "));
    ns.wait_condition("component/web", "Ready", false, "Invalid");
    ns.accepts(&web.template("{variables: {colour: {type: string}}}"));
    ns.wait_ready("component/web");
}

#[test]
fn a_name_that_is_taken_is_refused() {
    let ns = shared().namespace("taken");
    let web = Web::applied(&ns, "{config: {secret: true}, keys: [{name: api-token}, {name: token}]}");
    // A name that is free in the cache is not read again.
    let wait_taken = |name: &str| {
        let admitted = || ns.apply(&web.component(name, "{}"), &["--dry-run=server"]).success();
        eventually("the name to be seen as taken", admitted, |admitted| !admitted);
    };
    ns.kubectl(&["create", "secret", "generic", "web-env"]);
    wait_taken("web");
    ns.rejects_in_cluster(
        ClusterOnly::LiveObject,
        &web.component("web", "{}"),
        "metadata.name",
        r#"Secret "web-env", which exists and is someone else's"#,
    );
    ns.accepts(&web.component("shop", "{}"));
    wait_taken("shop-api");
    ns.rejects(&web.component("shop-api", "{}"), "metadata.name", r#"to Component "shop""#);
}

#[test]
fn a_template_is_used_only_in_the_namespaces_that_it_allows() {
    let ns = shared().namespace("where");
    let anywhere = Web::applied(&ns, "{}");
    ns.within("stackgate-system").rejects(
        &anywhere.component("web", "{}"),
        "spec.template",
        "Stackgate's own namespace",
    );
    let picky = Web::applied(&ns, "namespaceSelector: {matchLabels: {tier: gold}}");
    ns.rejects(&picky.component("web", "{}"), "spec.template", "namespaceSelector asks for tier=gold");
    ns.kubectl(&["label", "namespace", ns.name(), "tier=gold"]);
    picky.run(&ns, "web", "{}");
}

#[test]
fn preflight_brings_back_the_clusters_errors_and_warnings() {
    let ns = shared().namespace("preflight");
    let web = Web::applied(&ns, "{}");
    ns.rejects(
        &web.component("web", "{variables: {memory: 3Gi}}"),
        "spec.variables.memory",
        "must be less than or equal to memory limit",
    );

    ns.kubectl(&["label", "namespace", ns.name(), "pod-security.kubernetes.io/warn=restricted"]);
    let warns = |spec: &str| {
        ns.accepts(&web.component("web", spec)).iter().any(|warning| warning.contains("would violate PodSecurity"))
    };
    assert!(warns("{}"));
    assert!(!warns("{category: unchanged-deployment}"));

    let policy = unique("policy");
    ns.accepts(&format!(
        r#"
        apiVersion: admissionregistration.k8s.io/v1
        kind: ValidatingAdmissionPolicy
        metadata: {{name: {policy}}}
        spec:
          matchConstraints:
            namespaceSelector: {{matchLabels: {{kubernetes.io/metadata.name: {ns}}}}}
            resourceRules: [{{apiGroups: [apps], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [deployments]}}]
          validations:
            - {{expression: "!object.spec.template.spec.containers[0].image.endsWith(':latest')", message: pin the image, reason: Forbidden}}
        ---
        apiVersion: admissionregistration.k8s.io/v1
        kind: ValidatingAdmissionPolicyBinding
        metadata: {{name: {policy}}}
        spec: {{policyName: {policy}, validationActions: [Deny]}}"#
    ));
    let latest = || ns.apply(&web.component("web", "{version: latest}"), &["--dry-run=server"]);
    eventually("the policy is in force", || latest().success(), |admitted| !admitted);
    latest().denied("spec.template", "pin the image");
}

#[test]
fn secret_config_is_in_no_message_status_event_or_log() {
    let ns = shared().namespace("marker");
    let (web, marker) = (Web::applied(&ns, "config: {secret: true}"), unique("MARKER"));
    let spec = format!("{{config: {{greeting: {marker}, typo: {marker}}}, variables: {{wrokers: 1}}}}");
    let denial = ns.rejects(&web.component("web", &spec), "spec.config.typo", "no such config key");
    let warnings = ns.accepts(
        &merged(web.object("web", &spec), "metadata: {annotations: {stackgate.dev/admission: warn}}").to_string(),
    );
    let invalid = ns.wait_condition("component/web", "Ready", false, "Invalid");
    let ready = web.run(&ns, "web", &format!("{{config: {{greeting: {marker}}}}}"));

    let deployment = ns.get("deployment/web");
    let seen = json!([
        denial,
        warnings,
        invalid,
        ready["status"],
        deployment,
        ns.list("event", ""),
        shared().stackgate.logs()
    ]);
    assert!(!seen.to_string().contains(&marker));
    let plain_hash = ready["metadata"]["annotations"]["stackgate.dev/config-hash"].as_str().unwrap();
    let on_pods =
        deployment["spec"]["template"]["metadata"]["annotations"]["stackgate.dev/config-hash"].as_str().unwrap();
    assert!(on_pods.len() == 64 && on_pods != plain_hash, "{on_pods}");
}

#[test]
fn a_lagging_cache_refuses_nothing_and_a_failing_preflight_only_warns() {
    let cluster = setup().without_controllers().with_proxy().start();
    let ns = cluster.namespace("lag");
    let web = Web::applied(&ns, "{}");
    ns.wait_ready(&format!("template/{}", web.name));

    cluster.proxy().inject(Requests::to("/templates").watch(true), Fault::Silence);
    assert_eq!(cluster.proxy().silence_watches("/templates"), 1);
    ns.accepts(&web.template("{variables: {colour: {default: red}}}"));
    assert_eq!(ns.accepts(&web.component("web", "{variables: {colour: blue}}")), [] as [String; 0]);

    // The Secret will be made by a Component that only the API server knows of so far.
    cluster.proxy().inject(Requests::to("/components").watch(true), Fault::Silence);
    cluster.proxy().silence_watches("/components");
    ns.accepts(&Web::applied(&ns, "{keys: [{name: token}]}").component("db", "{}"));
    let container = "{name: web, image: 'nginx:1', envFrom: [{secretRef: {name: db-token}}]}";
    let reader = Web::applied(&ns, &format!("runtime: {{pod: {{containers: [{container}]}}}}"));
    assert_eq!(ns.accepts(&reader.component("reader", "{dependsOn: [db]}")), [] as [String; 0]);
    cluster.proxy().heal();

    let refused_by_the_cluster = web.component("big", "{variables: {memory: 3Gi}}");
    for fault in [Fault::Status(401), Fault::Status(403), Fault::Status(429), Fault::Status(500), Fault::Silence] {
        let fault = cluster.proxy().inject(Requests::to("dryRun"), fault);
        let warnings = ns.apply(&refused_by_the_cluster, &["--dry-run=server"]).succeeded().warnings();
        assert!(warnings.iter().any(|warning| warning.starts_with("preflight was skipped")), "{warnings:?}");
        fault.lift();
    }
}

#[test]
fn every_kind_is_in_the_category_and_explains_itself() {
    let ns = shared().namespace("explain");
    let kinds = ns.kubectl(&["api-resources", "--categories=stackgate", "--output=name"]);
    assert_eq!(kinds.lines().count(), 6, "{kinds}");
    assert!(ns.kubectl(&["explain", "components.stackgate.dev.spec.replicas"]).contains("autoscaler"));
    ns.rejects(&object("WorkloadMonitor", "all", "{selector: {}}").to_string(), "spec.selector", "every pod");
}
