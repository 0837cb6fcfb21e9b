//! Whatever is written, and whatever others do in between, children end up exactly as planned and writes stop.

use serde_json::{Value, json};
use stackgate_harness::{Cluster, Fault, Requests, condition, eventually, unique};

use crate::{
    fixtures::{Web, merged, relaxed, revisions},
    neighbours::{Fighter, Mutator},
    setup, shared,
};

fn pod(deployment: &Value) -> &Value {
    &deployment["spec"]["template"]["spec"]
}

fn variables(deployment: &Value) -> Vec<&str> {
    let env = pod(deployment)["containers"][0]["env"].as_array().into_iter().flatten();
    env.filter_map(|variable| variable["name"].as_str()).collect()
}

/// A patch that gives the Template's container these further fields, in YAML.
fn container(fields: &str) -> String {
    format!("{{runtime: {{pod: {{containers: [{{name: web, image: 'nginx:{{{{ .Version }}}}', {fields}}}]}}}}}}")
}

/// Applies an edit of the Template, and waits until the Component `web` is Ready on it.
fn edit(ns: &Cluster, web: &Web, patch: &str) {
    ns.accepts(&web.template(patch));
    let generation = ns.get(&format!("template/{}", web.name))["metadata"]["generation"].clone();
    ns.wait_until("component/web", |now| {
        now["status"]["templateGeneration"] == generation && condition(now, "Ready")["status"] == "True"
    });
}

fn notes(ns: &Cluster, reason: &str) -> Vec<String> {
    let events = ns.list("event", "").into_iter().filter(|event| event["reason"] == reason);
    events.filter_map(|event| Some(event["message"].as_str()?.to_owned())).collect()
}

/// Waits until `cause` has made Stackgate write a resource so often, and asserts that the last write had to wait. The
/// audit log lags, so this is a lower bound on time that no load can break. The count starts before the first write,
/// since each one that it missed would double the wait.
fn assert_slows_down(ns: &Cluster, resource: &str, writes: usize, cause: impl FnOnce()) {
    let started = std::time::Instant::now();
    let audit = shared().audit_from_now();
    cause();
    let count = || audit.writes_in(ns).iter().filter(|write| write.resource == resource).count();
    eventually("more writes", count, |count| *count >= writes);
    assert!(started.elapsed().as_millis() >= 1000, "{writes} writes took only {:?}", started.elapsed());
}

#[test]
fn text_arrives_exactly_as_it_was_written() {
    let ns = shared().namespace("exact");
    let text = "a\u{85}b it\u{92}s \u{7f}\u{a0}\u{2028}\u{2029}\u{feff}\u{fffe}\u{ffff} é😀";
    // kubectl reads its input as YAML too, so this goes to the API directly.
    let web = Web::new("variables: {word: {type: string}}");
    let mut template: Value =
        serde_json::from_str(&web.template(&container("args: ['{{ .Variables.word }}']"))).unwrap();
    template["spec"]["runtime"]["annotations"] = json!({"word": text, "capacity": "1.10"});
    ns.create(&template);
    let mut component = web.object("web", "{}");
    component["spec"]["variables"] = json!({"word": text});
    component["spec"]["config"] = json!({"greeting": text});
    ns.create(&component);
    ns.wait_ready("component/web");
    assert_eq!(ns.get("configmap/web-env")["data"]["GREETING"], text);
    let deployment = ns.get("deployment/web");
    assert_eq!(pod(&deployment)["containers"][0]["args"][0], text);
    assert_eq!(deployment["spec"]["template"]["metadata"]["annotations"]["word"], text);

    ns.patch(&format!("template/{}", web.name), &json!({"spec": {"runtime": {"annotations": {"capacity": "1.1"}}}}));
    ns.wait_until("deployment/web", |now| now["spec"]["template"]["metadata"]["annotations"]["capacity"] == "1.1");
}

#[test]
fn a_map_that_server_side_apply_empties_means_what_an_empty_map_does() {
    let ns = shared().namespace("emptied");
    let apply = |object: &str| ns.apply(object, &["--server-side"]).succeeded();
    let web = Web::new("{}");
    apply(&web.template("{runtime: {serviceAccount: {annotations: {a: b}}}}"));
    apply(&web.component("web", "{config: {greeting: hi}}"));
    let account = ns.wait_until("serviceaccount/web", |now| now["metadata"]["annotations"]["a"] == "b");

    apply(&web.template("{runtime: {serviceAccount: {}}}"));
    apply(&web.component("web", "{config: {}}"));
    assert_eq!(ns.get(&format!("template/{}", web.name))["spec"]["runtime"]["serviceAccount"], json!({}));
    assert_eq!(ns.wait_ready("component/web")["spec"]["config"], json!({}));
    let after = ns.wait_until("serviceaccount/web", |now| now["metadata"]["annotations"]["a"].is_null());
    assert_eq!(after["metadata"]["uid"], account["metadata"]["uid"]);

    apply(&web.template("{runtime: {serviceAccount: {}, expose: [Ingress]}}"));
    apply(&web.component("web", "{ingress: {host: a.example.com}}"));
    ns.wait_for("ingress/web");
    apply(&web.component("web", "{ingress: null}"));
    ns.wait_gone("ingress/web");

    let name = unique("versions");
    apply(&crate::fixtures::object("VersionSet", &name, "{components: {web: '1'}}").to_string());
    apply(&crate::fixtures::object("VersionSet", &name, "{components: {}}").to_string());
    assert_eq!(ns.get(&format!("versionset/{name}"))["spec"], json!({"components": {}}));
}

#[test]
fn an_undo_is_reverted_with_all_that_it_brought_back() {
    let ns = shared().namespace("undo");
    let web = Web::new("{}");
    let old = container("env: [{name: KEPT, value: a}, {name: DROPPED, value: b}], securityContext: {runAsUser: 0}");
    ns.accepts(
        &merged(serde_json::from_str(&web.template(&old)).unwrap(), "spec: {runtime: {labels: {old: x}}}").to_string(),
    );
    web.run(&ns, "web", "{}");
    edit(&ns, &web, &container("env: [{name: KEPT, value: a}]"));
    let planned = ns.get("deployment/web")["spec"]["template"].take();

    ns.kubectl(&["rollout", "undo", "deployment/web"]);
    ns.wait_until("deployment/web", |now| now["spec"]["template"] == planned);
    eventually("the event", || notes(&ns, "DriftReverted"), |notes| notes.iter().any(|n| n.contains("rollout undo")));
    web.run(&ns, "web", "{version: '2'}");
    let deployment = ns.get("deployment/web");
    assert_eq!(variables(&deployment), ["KEPT"]);
    assert_eq!(pod(&deployment)["containers"][0]["securityContext"], Value::Null);
}

#[test]
fn a_dropped_field_goes_though_another_manager_owns_it_too_and_what_others_added_stays() {
    let ns = shared().namespace("co-owned");
    let web = Web::applied(&ns, &container("env: [{name: DROPPED, value: b}]"));
    web.run(&ns, "web", "{}");
    let containers =
        json!([{"name": "web", "env": [{"name": "DROPPED", "value": "b"}, {"name": "THEIRS", "value": "c"}]}]);
    let theirs = json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"},
        "spec": {"template": {"spec": {"containers": containers}}},
    });
    ns.apply(&theirs.to_string(), &["--server-side", "--field-manager=other"]).succeeded();
    edit(&ns, &web, &container("env: []"));
    assert_eq!(variables(&ns.get("deployment/web")), ["THEIRS"]);
}

#[test]
fn a_field_that_was_edited_by_hand_goes_when_the_plan_drops_it() {
    let ns = shared().namespace("hot-fix");
    let old = "{config: {defaults: {old: x}}, runtime: {pod: {securityContext: {runAsUser: 1000, runAsGroup: 1000}}}}";
    let web = Web::new("{}");
    ns.accepts(&web.template(old));
    web.run(&ns, "web", "{}");
    ns.kubectl(&["annotate", "component/web", "stackgate.dev/skip=true"]);
    ns.wait_condition("component/web", "Skipped", true, "Skipped");
    let hot_fix = json!({"securityContext": {"runAsUser": 0, "fsGroup": 5}});
    ns.patch("deployment/web", &json!({"spec": {"template": {"spec": hot_fix}}}));
    ns.patch("configmap/web-env", &json!({"data": {"OLD": "hot", "THEIRS": "kept"}}));

    ns.accepts(&web.template("{runtime: {pod: {securityContext: {runAsGroup: 1000}}}}"));
    ns.kubectl(&["annotate", "component/web", "stackgate.dev/skip-"]);
    ns.wait_until("deployment/web", |now| pod(now)["securityContext"] == json!({"runAsGroup": 1000, "fsGroup": 5}));
    assert_eq!(
        ns.get("configmap/web-env")["data"],
        json!({"GREETING": "hello", "LOG_LEVEL": "info", "THEIRS": "kept"})
    );
}

#[test]
fn a_refused_child_stops_neither_reloads_nor_a_true_version_and_reloads_are_no_contention() {
    let ns = shared().namespace("after");
    ns.kubectl(&["create", "configmap", "read", "--from-literal=a=0"]);
    ns.kubectl(&["create", "quota", "none", "--hard=count/ingresses.networking.k8s.io=0"]);
    ns.wait_until("resourcequota/none", |now| now["status"]["used"].is_object());
    let reads = merged(
        crate::fixtures::yaml(&container("envFrom: [{configMapRef: {name: read}}]")),
        "runtime: {expose: [Ingress]}",
    );
    let web = Web::applied(&ns, &reads.to_string());
    web.run(&ns, "web", "{}");
    let change = |value: usize| {
        let before = revisions(&ns, "web");
        ns.patch("configmap/read", &json!({"data": {"a": value.to_string()}}));
        eventually("the pods roll", || revisions(&ns, "web"), |now| *now > before);
    };
    (1..=7).for_each(change);
    assert_eq!(notes(&ns, "Contended"), [""; 0]);

    ns.accepts(&relaxed(&web.component("web", "{version: '2', ingress: {host: a.example.com}}")));
    ns.wait_condition("component/web", "Stalled", true, "Invalid");
    assert_eq!(ns.get("component/web")["status"]["version"], "2");
    eventually("the new version's pods", || revisions(&ns, "web"), |now| *now == 9);
    change(8);
}

#[test]
fn an_edit_that_collides_with_a_hand_edit_or_a_default_is_admitted_and_applied() {
    let ns = shared().namespace("collide");
    let web = Web::applied(&ns, "runtime: {pod: {volumes: [{name: v}]}}");
    web.run(&ns, "web", "{}");
    ns.kubectl(&["scale", "deployment/web", "--replicas=2"]);
    ns.kubectl(&["rollout", "restart", "deployment/web"]);
    edit(&ns, &web, "{runtime: {pod: {volumes: [{name: v, configMap: {name: other, optional: true}}]}}}");
    assert_eq!(pod(&ns.get("deployment/web"))["volumes"][0]["emptyDir"], Value::Null);

    ns.kubectl(&["set", "env", "deployment/web", "TOKEN=abc"]);
    edit(&ns, &web, &container("env: [{name: TOKEN, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]"));
    let deployment = ns.get("deployment/web");
    let token = &pod(&deployment)["containers"][0]["env"][0];
    assert!(token["valueFrom"].is_object() && token["value"].is_null(), "{token}");
    assert_eq!(deployment["spec"]["replicas"], 2);
    assert!(deployment["spec"]["template"]["metadata"]["annotations"]["kubectl.kubernetes.io/restartedAt"].is_string());

    // What the replacement wrote can be dropped like any other field.
    edit(&ns, &web, &container("env: []"));
    assert_eq!(variables(&ns.get("deployment/web")), [""; 0]);
}

#[test]
fn an_invalid_component_still_rolls_for_a_secret_and_says_what_is_not_restored() {
    let ns = shared().namespace("last-good");
    ns.kubectl(&["create", "secret", "generic", "token", "--from-literal=a=1"]);
    let web = Web::applied(&ns, &container("envFrom: [{secretRef: {name: token}}]"));
    web.run(&ns, "web", "{}");
    let invalid = web.object("web", "{version: '8.0', variables: {typo: 1}}");
    ns.accepts(&merged(invalid, "metadata: {annotations: {stackgate.dev/admission: warn}}").to_string());
    assert!(ns.wait_condition("component/web", "Stalled", true, "Invalid").contains("deleted is not restored"));
    assert_eq!(ns.get("component/web")["status"]["version"], "1.27");

    ns.patch("secret/token", &json!({"stringData": {"a": "2"}}));
    eventually("the pods roll", || revisions(&ns, "web"), |revisions| *revisions == 2);
    web.run(&ns, "web", "{}");
    assert_eq!(revisions(&ns, "web"), 2, "mending the Component does not roll them again");

    ns.patch(
        "component/web",
        &json!({
            "metadata": {"annotations": {"stackgate.dev/admission": "warn"}}, "spec": {"variables": {"typo": 1}},
        }),
    );
    ns.wait_condition("component/web", "Stalled", true, "Invalid");
    ns.delete("deployment/web");
    ns.wait_until("component/web", |now| condition(now, "Ready").to_string().contains("It has no Deployment"));
}

#[test]
fn a_skipped_component_reports_the_version_that_runs() {
    let ns = shared().namespace("skipped");
    let web = Web::applied(&ns, "{}");
    web.run(&ns, "web", "{}");
    let skipped =
        merged(web.object("web", "{version: '8.0'}"), "metadata: {annotations: {stackgate.dev/skip: 'true'}}");
    ns.accepts(&skipped.to_string());
    ns.wait_condition("component/web", "Ready", false, "Skipped");
    assert_eq!(ns.get("component/web")["status"]["version"], "1.27");
    assert_eq!(web.run(&ns, "web", "{version: '8.0'}")["status"]["observedGeneration"], 2);
    ns.wait_until("component/web", |now| now["status"]["version"] == "8.0");
}

#[test]
fn a_first_edit_that_the_api_server_refuses_is_invalid_and_backs_off() {
    let ns = shared().namespace("first-edit");
    let web = Web::applied(&ns, "{}");
    web.run(&ns, "web", "{replicas: 2, variables: {memory: 2Gi}}");
    let smaller =
        web.template(&container("resources: {requests: {memory: '{{ .Variables.memory }}'}, limits: {memory: 1Gi}}"));
    let relaxed = "metadata: {annotations: {stackgate.dev/admission: warn}}";
    // Each attempt is an apply and a replacement.
    assert_slows_down(&ns, "deployments", 18, || {
        ns.accepts(&merged(serde_json::from_str(&smaller).unwrap(), relaxed).to_string());
        assert!(ns.wait_condition("component/web", "Stalled", true, "Invalid").contains("less than or equal to"));
    });
    assert_eq!(ns.get("deployment/web")["spec"]["replicas"], 2);
}

#[test]
fn a_refusal_that_reads_differently_each_time_backs_off() {
    let ns = shared().namespace("uid");
    let name = unique("no-services");
    ns.accepts(&format!(
        r#"
        apiVersion: admissionregistration.k8s.io/v1
        kind: ValidatingAdmissionPolicy
        metadata: {{name: {name}}}
        spec:
          matchConstraints:
            namespaceSelector: {{matchLabels: {{kubernetes.io/metadata.name: {ns}}}}}
            resourceRules: [{{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [services]}}]
          validations: [{{expression: "false", messageExpression: "'not ' + object.metadata.uid", reason: Forbidden}}]
        ---
        apiVersion: admissionregistration.k8s.io/v1
        kind: ValidatingAdmissionPolicyBinding
        metadata: {{name: {name}}}
        spec: {{policyName: {name}, validationActions: [Deny]}}"#
    ));
    let probe = || ns.try_kubectl(&["create", "service", "clusterip", "probe", "--tcp=80", "--dry-run=server"], "");
    eventually("the policy is in force", probe, |output| !output.success());
    let web = Web::applied(&ns, "{}");
    assert_slows_down(&ns, "services", 9, || {
        ns.accepts(&relaxed(&web.component("web", "{}")));
        ns.wait_condition("component/web", "Stalled", true, "Invalid");
    });
    ns.delete(&format!("validatingadmissionpolicybinding/{name}"));
}

#[test]
fn a_fight_over_a_field_slows_down_names_the_other_manager_and_holds_up_no_edit() {
    let ns = shared().namespace("fight");
    let web = Web::applied(&ns, "{}");
    web.run(&ns, "web", "{}");
    let fighter = Fighter::start(&ns, "configmap/web-env", &json!({"data": {"LOG_LEVEL": "theirs"}}));
    let message = ns.wait_condition("component/web", "Reconciling", true, "Contended");
    assert!(message.contains(r#"ConfigMap "web-env""#) && message.contains(Fighter::MANAGER), "{message}");
    ns.accepts(&web.component("web", "{version: '2'}"));
    ns.wait_until("deployment/web", |now| pod(now)["containers"][0]["image"] == "nginx:2");

    drop(fighter);
    ns.wait_until("configmap/web-env", |now| now["data"]["LOG_LEVEL"] == "info");
    ns.wait_ready("component/web");
}

#[test]
fn a_webhook_that_undoes_each_write_is_reported_and_slows_it_down() {
    let ns = shared().namespace("mutated");
    let _mutator = Mutator::start(&ns, |deployment| deployment["spec"]["replicas"] = 2.into());
    ns.accepts(&Web::applied(&ns, "{}").component("web", "{replicas: 1}"));
    assert!(ns.wait_condition("component/web", "Reconciling", true, "Contended").contains("mutating webhook"));
    assert_slows_down(&ns, "deployments", 3, || {});
}

#[test]
fn children_get_the_category_at_once_and_pods_at_their_next_roll() {
    let ns = shared().namespace("category");
    // A webhook that rewrites the image makes the pods differ from the plan for good, which is no reason to roll.
    let _mutator = Mutator::start(&ns, |deployment| {
        let image = &mut deployment["spec"]["template"]["spec"]["containers"][0]["image"];
        *image = format!("mirror/{}", image.as_str().unwrap().trim_start_matches("mirror/")).into();
    });
    let web = Web::applied(&ns, "{}");
    web.run(&ns, "web", "{}");
    assert_eq!(ns.names("pod", "stackgate.dev/category=frontend").len(), 1);

    web.run(&ns, "web", "{category: edge}");
    edit(&ns, &web, "{runtime: {progressDeadlineSeconds: 500}}");
    for kind in ["deployment", "service", "configmap"] {
        assert!(!ns.names(kind, "stackgate.dev/category=edge").is_empty(), "{kind}");
    }
    assert_eq!(revisions(&ns, "web"), 1);

    web.run(&ns, "web", "{category: edge, version: '2'}");
    assert_eq!((ns.names("pod", "stackgate.dev/category=edge").len(), revisions(&ns, "web")), (1, 2));
    web.run(&ns, "web", "{version: '2'}");
    edit(&ns, &web, "{category: null}");
    ns.wait_until("service/web", |now| now["metadata"]["labels"]["stackgate.dev/category"].is_null());
}

#[test]
fn each_generated_key_has_an_event_of_its_own() {
    let ns = shared().namespace("events");
    Web::applied(&ns, "keys: [{name: first}, {name: second}]").run(&ns, "web", "{}");
    let mut notes = notes(&ns, "KeyGenerated");
    notes.sort();
    let expected = ["first", "second"].map(|key| format!(r#"generated the key "{key}" in Secret "web-{key}""#));
    assert_eq!(notes, expected);
}

#[test]
fn a_write_that_is_answered_with_404_shows_in_the_status_and_templates_go_without_field_selectors() {
    let cluster = setup().without_controllers().with_proxy().start();
    let ns = cluster.namespace("not-found");
    let web = Web::applied(&ns, "{}");
    // Kubernetes 1.30 answers this to a field selector on a custom resource.
    cluster.proxy().inject(Requests::to("fieldSelector=spec."), Fault::Status(400));
    let fault = cluster.proxy().inject(Requests::to("/services/web").method("PATCH"), Fault::Status(404));
    ns.accepts(&web.component("web", "{}"));
    ns.wait_until("component/web", |now| condition(now, "Ready").to_string().contains("404"));
    fault.lift();
    ns.wait_for("deployment/web");

    let unused = format!("template/{}", Web::applied(&ns, "{}").name);
    ns.delete(&unused);
    ns.wait_gone(&unused);
}
