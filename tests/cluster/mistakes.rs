//! Mistakes that only a cluster can show. The model's own tests have a case for each check.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use stackgate_harness::{Cluster, Output, Sandbox, eventually, unique};

use crate::{
    STACKGATE,
    fixtures::{Web, merged, object, relaxed, yaml},
    setup, shared,
};

/// A Template whose container has these further fields, and whose pod has those.
fn with_pod(container: &str, pod: &str) -> Web {
    let mut pod = yaml(&format!("{{{pod}}}"));
    pod["containers"] = json!([yaml(&format!("{{name: web, image: 'shop:{{{{ .Version }}}}', {container}}}"))]);
    Web::new(&json!({"runtime": {"expose": ["Ingress"], "pod": pod}}).to_string())
}

fn applied(ns: &Cluster, web: Web) -> Web {
    assert_eq!(ns.accepts(&web.template("{}")), [""; 0]);
    web
}

fn dry_run(ns: &Cluster, yaml: &str) -> Output {
    ns.apply(yaml, &["--dry-run=server"])
}

/// Waits until a dry run is admitted with warnings of just these codes, since what the checks watch may lag.
#[track_caller]
fn assert_warns(ns: &Cluster, yaml: &str, codes: &[&str]) -> String {
    let has_codes = |output: &Output| {
        let warnings = output.warnings();
        let ends_in = |(warning, code): (&String, &&str)| warning.ends_with(&format!(" [{code}]"));
        output.success() && warnings.len() == codes.len() && warnings.iter().zip(codes).all(ends_in)
    };
    eventually(&format!("the warnings {codes:?}"), || dry_run(ns, yaml), has_codes).stderr
}

#[track_caller]
fn assert_refuses(ns: &Cluster, yaml: &str, path: &str, part: &str) {
    eventually(part, || dry_run(ns, yaml), |output| !output.success() && output.stderr.contains(part))
        .denied(path, part);
}

#[test]
fn a_secret_is_looked_into_only_for_whoever_may_read_it() {
    let ns = shared().namespace("references");
    let web = applied(&ns, with_pod("env: [{name: A, valueFrom: {secretKeyRef: {name: api, key: tokne}}}]", ""));
    let component = web.component("web", "{}");
    assert_warns(&ns, &component, &["secret-missing"]);
    ns.kubectl(&["create", "secret", "generic", "api", "--from-literal=token=abc"]);
    assert!(assert_warns(&ns, &component, &["key-missing"]).contains(r#"did you mean "token"?"#));

    let user = unique("user");
    ns.kubectl(&["create", "role", "components", "--verb=get,create", "--resource=components.stackgate.dev"]);
    ns.kubectl(&["create", "rolebinding", "components", "--role=components", "--user", &user]);
    assert_warns(&ns.as_user(&user), &component, &[]);
    assert_warns(
        &ns,
        &merged(yaml(&component), "metadata: {annotations: {stackgate.dev/allow: key-missing}}").to_string(),
        &[],
    );
}

#[test]
fn enforced_pod_security_refuses_a_new_pod_and_no_later_edit() {
    let ns = shared().namespace("enforced");
    let web = with_pod("", "priorityClassName: comes-later");
    ns.accepts(&web.template("{runtime: {serviceAccount: {}}}"));
    ns.wait_for("serviceaccount/default");
    assert_warns(&ns, &web.component("old", "{}"), &["class-missing"]);
    ns.accepts(&web.component("old", "{}"));

    ns.kubectl(&["label", "namespace", ns.name(), "pod-security.kubernetes.io/enforce=restricted"]);
    assert_refuses(
        &ns,
        &web.component("new", "{}"),
        "spec.template",
        "refuses its Pod in preflight: violates PodSecurity",
    );
    ns.accepts(&web.component("idle", "{replicas: 0}"));
    ns.apply(&web.component("idle", "{replicas: 1}"), &[]).denied("spec.template", "violates PodSecurity");
    ns.accepts(&relaxed(&web.component("restored", "{}")));
    let warnings = ns.accepts(&web.component("old", "{version: '2'}"));
    assert!(warnings.iter().any(|warning| warning.contains("still refuses its Pod")), "{warnings:?}");
}

#[test]
fn quotas_and_limit_ranges_are_judged_for_all_pods_and_every_child() {
    let ns = shared().namespace("quota");
    let web = applied(&ns, with_pod("resources: {requests: {memory: '{{ .Variables.memory }}'}}", ""));
    ns.kubectl(&["create", "quota", "team", "--hard=requests.memory=1Gi,services=1"]);
    ns.wait_until("resourcequota/team", |quota| quota["status"]["used"].is_object());
    let sized = |spec: &str| web.component("web", spec);
    assert_warns(&ns, &sized("{replicas: 9}"), &["quota-exceeded"]);
    assert_refuses(&ns, &sized("{variables: {memory: 2Gi}}"), "spec.variables.memory", "[quota-too-small]");

    // The pod that runs holds the whole quota, and so does the one that will replace it.
    ns.accepts(&web.template("{runtime: {strategy: {type: Recreate}}}"));
    web.run(&ns, "web", "{variables: {memory: 1Gi}}");
    ns.wait_until("resourcequota/team", |quota| quota["status"]["used"]["requests.memory"] == "1Gi");
    assert_warns(&ns, &sized("{version: '2', variables: {memory: 1Gi}}"), &[]);
    assert_refuses(
        &ns,
        &web.component("second", "{}"),
        "spec.template",
        r#"refuses its Service "second" in preflight"#,
    );

    let limited = shared().namespace("limited");
    limited.create(&yaml("{apiVersion: v1, kind: LimitRange, metadata: {name: team}, spec: {limits: [{type: Container, default: {memory: 256Mi}}]}}"));
    assert_refuses(&limited, &sized("{variables: {memory: 1Gi}}"), "spec.variables.memory", "[limit-range]");
}

#[test]
fn a_templates_fault_goes_to_its_author_and_an_edit_names_the_components_that_it_hits() {
    let ns = shared().namespace("constant");
    ns.rejects(
        &with_pod("imagePullPolicy: always", "").template("{}"),
        "spec.runtime.pod.containers[0].imagePullPolicy",
        r#"did you mean "Always"? [invalid-field]"#,
    );
    let web = Web::applied(&ns, "{}");
    ns.rejects(&web.component("web", "{version: 1.10}"), "spec.version", "quote it");
    ns.rejects(&web.component("web", "{variables: {memory: 512MB}}"), "spec.variables.memory", "as in 512Mi");
    web.run(&ns, "web", "{}");

    let with = |fields: &str| {
        web.template(&format!("{{runtime: {{pod: {{containers: [{{name: web, image: shop, {fields}}}]}}}}}}"))
    };
    let tiny = with("resources: {limits: {memory: '{{ .Variables.workers }}'}}");
    ns.apply(&tiny, &[]).denied("spec.variables.workers", "[memory-limit]");
    let warnings = dry_run(&ns, &with("envFrom: [{configMapRef: {name: absent}}]")).succeeded().stderr;
    assert!(
        warnings.contains(&format!("{ns}/web: spec.template: ConfigMap \"absent\" does not exist yet")),
        "{warnings}"
    );
}

#[test]
fn a_strict_namespace_refuses_a_slip() {
    let ns = shared().namespace("strict");
    let web = Web::applied(&ns, "{}");
    let slip = web.component("web", "{config: {greeting: '{{ .Stack.Name }}'}}");
    assert_warns(&ns, &slip, &["template-in-value"]);
    ns.kubectl(&["label", "namespace", ns.name(), "stackgate.dev/admission=strict"]);
    assert_refuses(&ns, &slip, "spec.config.greeting", "[template-in-value]");
}

#[test]
fn an_ingress_is_held_against_its_certificate_and_other_peoples_routes() {
    let ns = shared().namespace("routes");
    let web = applied(&ns, with_pod("", ""));
    let domain = format!("{ns}.example.com");
    let issued = rcgen::generate_simple_self_signed([format!("*.{domain}")]).unwrap();
    let data = json!({"tls.crt": BASE64_STANDARD.encode(issued.cert.pem()), "tls.key": "eA=="});
    ns.create(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "tls"}, "data": data}));
    let at = |host: &str| web.component("web", &format!("{{ingress: {{host: {host}, tlsSecretName: tls}}}}"));
    assert_warns(&ns, &at(&domain), &["tls-secret"]);
    let host = format!("shop.{domain}");
    assert_warns(&ns, &at(&host), &[]);

    let other = shared().namespace("neighbour");
    other.kubectl(&["create", "ingress", "theirs", &format!("--rule={host}/*=theirs:80")]);
    let warning = assert_warns(&ns, &at(&host), &["host-taken"]);
    assert!(!warning.contains("theirs") && !warning.contains(other.name()), "{warning}");
}

#[test]
fn without_preflight_a_pod_that_refers_to_nothing_costs_no_request() {
    let cluster = setup().flag("--preflight=false").without_controllers().start();
    let ns = cluster.namespace("quiet");
    let web = Web::applied(&ns, "{}");
    ns.wait_ready(&format!("template/{}", web.name));
    let requests = || {
        let audit = cluster.audit_from_now();
        assert_warns(&ns, &web.component("web", "{}"), &[]);
        let mut requests = audit.requests();
        requests.retain(|request| request.verb != "watch" && request.resource != "leases");
        requests.iter().map(ToString::to_string).collect::<Vec<_>>()
    };
    eventually("a review without a request", requests, Vec::is_empty);

    let placed = applied(&ns, with_pod("", "nodeSelector: {disk: ssd}"));
    assert_warns(&ns, &placed.component("web", "{}"), &["no-node"]);
    cluster.kubelet.add_node("node-2", &[("disk", "ssd")]);
    assert_warns(&ns, &placed.component("web", "{}"), &[]);
}

#[test]
fn check_gives_codes_in_json_in_sarif_and_for_github() {
    let web = with_pod("envFrom: [{secretRef: {name: api}}, {configMapRef: {name: setings}}]", "");
    let files = Sandbox::create();
    let settings = "{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}}";
    let absent = object("Component", "other", "{template: web, replicas: -1}");
    files.write(
        "a, b.yaml",
        format!("# all\n{}\n---\n{}\n---\n{settings}\n---\n{absent}\n", web.template("{}"), web.component("web", "{}")),
    );
    let check = |format: &str| {
        let mut command = files.command(STACKGATE);
        let output = Output::of(command.args(["check", "-o", format, "./a, b.yaml"]).current_dir(files.path()), "");
        assert_eq!(output.code, Some(1), "{output}");
        output.stdout
    };
    let report: Value = serde_json::from_str(&check("json")).unwrap();
    let codes: Vec<&Value> = report["problems"].as_array().unwrap().iter().map(|problem| &problem["code"]).collect();
    assert_eq!(codes[..2], ["configmap-missing", "invalid"]);

    let sarif: Value = serde_json::from_str(&check("sarif")).unwrap();
    let result = &sarif["runs"][0]["results"][0];
    assert_eq!([&sarif["version"], &result["ruleId"], &result["level"]], ["2.1.0", "configmap-missing", "warning"]);
    let place = &result["locations"][0]["physicalLocation"];
    assert_eq!(
        (&place["artifactLocation"]["uri"], &place["region"]["startLine"]),
        (&json!("a%2C%20b.yaml"), &json!(4))
    );

    let github = check("github");
    assert!(github.starts_with("::warning file=a%2C b.yaml,line=4,col="), "{github}");
    assert!(github.contains(",title=invalid::spec.replicas: is -1"), "{github}");
}
