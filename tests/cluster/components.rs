//! What becomes of a Component once it is admitted.

use serde_json::{Value, json};
use stackgate_harness::{Cluster, Fault, Requests, condition, eventually};

use crate::{
    fixtures::{Web, merged, relaxed, revisions, yaml},
    private, setup, shared,
};

fn pods_of(deployment: &Value) -> &Value {
    &deployment["spec"]["template"]
}

/// Waits until Stackgate has looked at a Component again: it puts back a label that was taken away.
fn reconcile_again(ns: &Cluster, component: &str) {
    ns.patch(component, &json!({"metadata": {"labels": {"stackgate.dev/role": null}}}));
    ns.wait_until(component, |now| now["metadata"]["labels"]["stackgate.dev/role"] == "Module");
}

#[test]
fn a_component_gets_its_children_and_becomes_ready() {
    let ns = shared().namespace("runs");
    let web = Web::applied(&ns, "keys: [{name: api, key: token, env: TOKEN, format: hex, length: 16, prefix: sk-}]");
    ns.accepts(
        &merged(
            web.object("web", "{replicas: 2, config: {greeting: 'yes'}}"),
            "metadata: {labels: {app.kubernetes.io/instance: argo}}",
        )
        .to_string(),
    );
    let component = ns.wait_ready("component/web");

    for child in ["deployment/web", "service/web", "configmap/web-env", "configmap/web-config", "secret/web-api"] {
        let metadata = &ns.get(child)["metadata"];
        assert_eq!(
            metadata["labels"],
            json!({"stackgate.dev/component": "web", "stackgate.dev/category": "frontend", "app.kubernetes.io/managed-by": "stackgate"})
        );
        assert_eq!(metadata["ownerReferences"][0]["uid"], component["metadata"]["uid"], "{child}");
    }
    assert_eq!(ns.get("configmap/web-env")["data"], json!({"GREETING": "yes", "LOG_LEVEL": "info"}));
    assert_eq!(ns.get("configmap/web-config")["data"], json!({"config.yaml": "greeting: \"yes\"\nlog.level: info\n"}));
    let token = ns.kubectl(&["get", "secret/web-api", "--output=go-template={{ .data.token | base64decode }}"]);
    assert!(token.len() == 19 && token.strip_prefix("sk-").is_some_and(|rest| hex::decode(rest).is_ok()), "{token}");

    let deployment = ns.get("deployment/web");
    let hash = |object: &Value| object["metadata"]["annotations"]["stackgate.dev/config-hash"].clone();
    assert_eq!(hash(pods_of(&deployment)), hash(&component));
    assert_eq!((revisions(&ns, "web"), &deployment["status"]["readyReplicas"]), (1, &json!(2)));
    let status = &component["status"];
    assert_eq!(
        (&status["role"], &status["version"], &status["templateGeneration"]),
        (&json!("Module"), &json!("1.27"), &json!(1))
    );
    assert_eq!(
        [&condition(&component, "Reconciling")["status"], &condition(&component, "Stalled")["status"]],
        ["False"; 2]
    );
    eventually(
        "the event",
        || ns.list("event", ""),
        |events| events.iter().any(|event| event["reason"] == "Available"),
    );

    web.run(&ns, "web", "{replicas: 2, config: {greeting: hi}}");
    assert_eq!(revisions(&ns, "web"), 2);
    assert_eq!(ns.kubectl(&["get", "secret/web-api", "--output=go-template={{ .data.token | base64decode }}"]), token);
}

#[test]
fn a_templates_edit_reaches_its_components_and_leaves_the_selector() {
    let ns = shared().namespace("edit");
    let web = Web::applied(&ns, "{}");
    web.run(&ns, "web", "{}");
    ns.accepts(
        &web.template(
            "{category: edge, config: {defaults: {greeting: null}}, runtime: {labels: {team: '{{ .Name }}'}}}",
        ),
    );
    let component = ns.wait_until("component/web", |now| {
        now["status"]["templateGeneration"] == 2 && condition(now, "Ready")["status"] == "True"
    });
    assert_eq!(component["metadata"]["labels"]["stackgate.dev/category"], "edge");
    assert_eq!(ns.list("pod", "team=web").len(), 1);
    assert_eq!(
        ns.get("deployment/web")["spec"]["selector"],
        json!({"matchLabels": {"stackgate.dev/component": "web"}})
    );
    assert_eq!(ns.get("configmap/web-env")["data"], json!({"LOG_LEVEL": "info"}));

    ns.accepts(&web.template("{config: null, runtime: {port: null, pod: {containers: [{name: web, image: nginx}]}}}"));
    for pruned in ["service/web", "configmap/web-env", "configmap/web-config"] {
        ns.wait_gone(pruned);
    }
}

#[test]
fn drift_is_mended_and_what_others_add_stays() {
    let ns = shared().namespace("drift");
    let web = Web::applied(&ns, "runtime: {serviceType: NodePort}");
    web.run(&ns, "web", "{replicas: 2}");
    let node_port = ns.get("service/web")["spec"]["ports"][0]["nodePort"].clone();
    ns.kubectl(&["annotate", "service/web", "theirs=kept"]);
    ns.kubectl(&["rollout", "restart", "deployment/web"]);

    ns.kubectl(&["set", "image", "deployment/web", "web=other"]);
    ns.wait_until("deployment/web", |now| pods_of(now)["spec"]["containers"][0]["image"] == "nginx:1.27");
    ns.kubectl(&["scale", "deployment/web", "--replicas=1"]);
    ns.wait_until("deployment/web", |now| now["spec"]["replicas"] == 2);
    ns.patch("configmap/web-env", &json!({"data": {"GREETING": null}}));
    ns.wait_until("configmap/web-env", |now| now["data"]["GREETING"] == "hello");
    ns.delete("configmap/web-config");
    ns.wait_for("configmap/web-config");
    ns.patch("service/web", &json!({"spec": {"selector": {"stackgate.dev/component": "other"}}}));
    let service = ns.wait_until("service/web", |now| now["spec"]["selector"]["stackgate.dev/component"] == "web");
    assert_eq!(
        (&service["metadata"]["annotations"]["theirs"], &service["spec"]["ports"][0]["nodePort"]),
        (&json!("kept"), &node_port)
    );

    ns.patch("service/web", &json!({"spec": {"selector": {"extra": "label"}}}));
    ns.wait_until("service/web", |now| now["spec"]["selector"] == json!({"stackgate.dev/component": "web"}));
    assert!(
        pods_of(&ns.get("deployment/web"))["metadata"]["annotations"]["kubectl.kubernetes.io/restartedAt"].is_string()
    );
}

#[test]
fn dropping_replicas_keeps_the_count_and_zero_is_ready() {
    let ns = shared().namespace("count");
    let web = Web::applied(&ns, "{}");
    web.run(&ns, "web", "{replicas: 3}");
    web.run(&ns, "web", "{version: '2'}");
    assert_eq!(ns.get("deployment/web")["spec"]["replicas"], 3);
    ns.accepts(&web.component("web", "{replicas: 0}"));
    ns.wait_condition("component/web", "Ready", true, "ScaledToZero");
    assert_eq!(ns.list("pod", ""), [] as [Value; 0]);
}

#[test]
fn a_stuck_rollout_is_not_ready_though_old_pods_serve_and_says_why() {
    let ns = shared().namespace("stuck");
    let web = Web::applied(&ns, "{}");
    web.run(&ns, "web", "{}");
    for (version, reason) in [("never-pulls", "ImagePullBackOff"), ("crash-loops", "CrashLoopBackOff")] {
        ns.accepts(&web.component("web", &format!("{{version: {version}}}")));
        assert!(ns.wait_condition("component/web", "Ready", false, reason).contains(r#"container "web""#));
        assert_eq!(ns.get("deployment/web")["status"]["availableReplicas"], 1);
    }
    let nowhere = Web::applied(&ns, "runtime: {progressDeadlineSeconds: 1, pod: {nodeSelector: {node: absent}}}");
    ns.accepts(&nowhere.component("nowhere", "{}"));
    ns.wait_condition("component/nowhere", "Stalled", true, "Unschedulable");

    ns.kubectl(&["label", "namespace", ns.name(), "pod-security.kubernetes.io/enforce=restricted"]);
    ns.accepts(&relaxed(&web.component("root", "{}")));
    assert!(ns.wait_condition("component/root", "Ready", false, "FailedCreate").contains("violates PodSecurity"));
}

#[test]
fn someone_elses_object_is_untouched_and_reported() {
    let ns = shared().namespace("foreign");
    let web = Web::new("config: {secret: true}");
    ns.accepts(&web.component("web", "{}"));
    ns.kubectl(&["create", "secret", "generic", "web-env", "--from-literal=theirs=1"]);
    let theirs = ns.get("secret/web-env");
    ns.accepts(&web.template("{}"));
    assert!(ns.wait_condition("component/web", "Ready", false, "Conflict").contains(r#"Secret "web-env""#));
    ns.delete("component/web");
    ns.wait_gone("component/web");
    assert_eq!(ns.get("secret/web-env"), theirs);

    ns.delete("secret/web-env");
    web.run(&ns, "web", "{}");
    ns.kubectl(&["label", "secret/web-env", "app.kubernetes.io/managed-by-"]);
    ns.wait_condition("component/web", "Ready", false, "Conflict");
    ns.delete("secret/web-env");
    ns.wait_ready("component/web");
}

#[test]
fn plain_config_goes_once_no_pod_needs_it() {
    let ns = shared().namespace("seal");
    let web = Web::applied(&ns, "{}");
    web.run(&ns, "web", "{}");
    let old = ns.names("pod", "").remove(0);
    shared().kubelet.hold_termination(&ns, &old);
    ns.accepts(&web.template("{config: {secret: true}}"));
    ns.wait_until("component/web", |now| {
        now["status"]["templateGeneration"] == 2 && condition(now, "Ready")["status"] == "True"
    });
    reconcile_again(&ns, "component/web");
    assert!(ns.exists("secret/web-env") && ns.exists("configmap/web-env") && ns.exists("configmap/web-config"));

    shared().kubelet.release_termination(&ns, &old);
    ns.wait_gone("configmap/web-env");
    ns.wait_gone("configmap/web-config");
}

#[test]
fn deleting_waits_for_the_pods_and_orphaning_leaves_them() {
    let ns = shared().namespace("delete");
    let web = Web::applied(&ns, "{}");
    web.run(&ns, "web", "{}");
    let pod = ns.names("pod", "").remove(0);
    shared().kubelet.hold_termination(&ns, &pod);
    ns.delete("component/web");
    ns.wait_until("component/web", |now| {
        condition(now, "Ready")["message"].as_str().is_some_and(|says| says.contains(&pod))
    });
    assert!(ns.exists("service/web"));
    shared().kubelet.release_termination(&ns, &pod);
    ns.wait_gone("component/web");
    assert!(!ns.exists("service/web") && !ns.exists(&format!("pod/{pod}")));

    web.run(&ns, "web", "{}");
    let pods = ns.names("pod", "");
    ns.kubectl(&["delete", "component/web", "--cascade=orphan"]);
    assert_eq!(ns.get("deployment/web")["metadata"]["deletionTimestamp"], Value::Null);
    let again = web.run(&ns, "web", "{}");
    assert_eq!(ns.get("deployment/web")["metadata"]["ownerReferences"][0]["uid"], again["metadata"]["uid"]);
    assert_eq!(ns.names("pod", ""), pods);
}

#[test]
fn nothing_is_written_at_rest_or_on_a_restart_and_only_ours_is_read_whole() {
    let cluster = private();
    let ns = cluster.namespace("rest");
    let web = Web::applied(
        &ns,
        r#"
        keys: [{name: api, env: TOKEN}]
        monitors: [{name: "{{ .Name }}"}]
        runtime:
          pod:
            hostNetwork: false
            containers:
              - name: web
                image: "nginx:{{ .Version }}"
                args: []
                env: [{name: EMPTY, value: ""}]
                readinessProbe: {tcpSocket: {port: 80}, initialDelaySeconds: 0}
                resources: {requests: {cpu: 1, memory: "{{ .Variables.memory }}"}, limits: {memory: 1.5Gi}}"#,
    );
    assert_eq!(ns.accepts(&web.component("web", "{variables: {memory: 1024Mi}}")), [] as [String; 0]);
    ns.wait_ready("component/web");
    ns.kubectl(&["scale", "deployment/web", "--replicas=5"]);
    let settled = ns.wait_until("component/web", |now| {
        now["status"]["readyReplicas"] == 5 && condition(now, "Ready")["status"] == "True"
    });
    ns.wait_until("workloadmonitor/web", |now| now["status"]["availableReplicas"] == 5);
    ns.wait_until(&format!("template/{}", web.name), |now| now["status"]["components"] == 1);
    cluster.stackgate.stop();

    // Times in a status have steps of one second, so a fresh one would show only later.
    let since: jiff::Timestamp =
        serde_json::from_value(condition(&settled, "Ready")["lastTransitionTime"].clone()).unwrap();
    eventually("two seconds pass", || jiff::Timestamp::now().as_second(), |now| *now >= since.as_second() + 2);
    let audit = cluster.audit_from_now();
    cluster.stackgate.start();
    reconcile_again(&ns, "component/web");
    let writes = eventually("the label's write", || audit.writes(), |writes| !writes.is_empty());
    let writes: Vec<_> = writes.into_iter().map(|write| (write.resource, write.subresource)).collect();
    assert_eq!(writes, [("components".to_owned(), String::new())]);
    assert_eq!(ns.get("component/web")["status"], settled["status"]);

    web.run(&ns, "web", "{version: '2'}");
    assert_eq!(ns.get("deployment/web")["spec"]["replicas"], 5);
    assert_eq!(cluster.audit().forbidden(), []);

    // Others' objects come as metadata alone, whose bulk here is the annotation that `kubectl apply` would leave.
    let (before, bulk) = (cluster.stackgate.peak_memory(), "x".repeat(100_000));
    for number in 0..250 {
        for (kind, data) in [("Secret", "stringData"), ("ConfigMap", "data")] {
            let metadata = json!({"name": format!("bulk-{number}"), "annotations": {"copy": bulk}});
            ns.create(&json!({"apiVersion": "v1", "kind": kind, "metadata": metadata, data: {"bulk": bulk}}));
        }
    }
    cluster.stackgate.restart();
    let grown = cluster.stackgate.peak_memory().saturating_sub(before);
    assert!(grown < 30 << 20, "100 MB of others' objects took {grown} bytes");
}

#[test]
fn an_object_that_does_not_decode_is_reported_and_stops_nothing() {
    let cluster = private();
    let ns = cluster.namespace("garbled");
    let web = Web::applied(&ns, "{}");
    web.run(&ns, "bad", "{}");
    let mut webhooks = ns.get("validatingwebhookconfiguration/stackgate")["webhooks"].take();
    webhooks.as_array_mut().unwrap().iter_mut().for_each(|webhook| webhook["rules"] = json!([]));
    ns.patch("validatingwebhookconfiguration/stackgate", &json!({"webhooks": webhooks}));
    let garble = yaml("spec: {storage: {data: {size: [1]}}}");
    stackgate_harness::eventually_ok("the webhook is off", || ns.try_patch("component/bad", &garble));
    let template = Web::applied(&ns, "runtime: {port: [80]}");
    cluster.stackgate.restart();

    assert!(ns.wait_condition("component/bad", "Stalled", true, "Invalid").starts_with("spec.storage.data.size: "));
    assert!(
        ns.wait_condition(&format!("template/{}", template.name), "Stalled", true, "Invalid")
            .starts_with("spec.runtime.port: ")
    );
    web.run(&ns, "good", "{}");
    assert!(ns.exists("deployment/bad"));
    ns.delete("component/bad");
    ns.wait_gone("component/bad");
    ns.wait_gone("deployment/bad");
}

#[test]
fn watches_that_are_refused_expire_or_go_silent_say_why_and_recover() {
    let cluster = setup().without_controllers().with_proxy().start();
    let (ns, proxy) = (cluster.namespace("watch"), cluster.proxy());
    let web = Web::applied(&ns, "{}");
    let arrives = |name: &str, mend: &dyn Fn()| {
        ns.accepts(&web.component(name, "{}"));
        mend();
        ns.wait_for(&format!("deployment/{name}"));
    };
    for (code, says) in [(403, "forbidden"), (429, "TooManyRequests")] {
        let fault = proxy.inject(Requests::to("/components").watch(true), Fault::Status(code));
        proxy.cut_watches("/components");
        let logged = || {
            cluster.stackgate.logs().lines().any(|line| line.contains("the watch has failed") && line.contains(says))
        };
        eventually("the cause is logged", logged, |logged| *logged);
        arrives(&format!("after-{code}"), &|| fault.lift());
    }
    assert!(cluster.stackgate.metric("stackgate_watch_failures_total", &[("kind", "Component")]) >= Some(2.0));

    // What goes while nobody watches is missed by no list that follows.
    eventually("the watch is open", || proxy.silence_watches("/configmaps"), |open| *open == 2);
    ns.delete("configmap/after-403-env");
    proxy.expire_watches("/configmaps");
    ns.wait_for("configmap/after-403-env");

    eventually("the watch is open", || proxy.silence_watches("/components"), |open| *open == 1);
    arrives("after-silence", &|| {});
    assert!(cluster.stackgate.logs().contains("idle timeout"));
}

#[test]
fn edits_that_the_plan_cannot_merge_with_are_mended_too() {
    let ns = shared().namespace("wedge");
    let web = Web::applied(&ns, "keys: [{name: api, env: TOKEN}]");
    web.run(&ns, "web", "{}");
    ns.kubectl(&["set", "env", "deployment/web", "TOKEN=debug"]);
    let token = |now: &Value| pods_of(now)["spec"]["containers"][0]["env"][0].clone();
    ns.wait_until("deployment/web", |now| token(now)["valueFrom"].is_object() && token(now)["value"].is_null());
    ns.patch("service/web", &json!({"spec": {"ports": [{"name": "main", "port": 8080}]}}));
    ns.wait_until("service/web", |now| {
        now["spec"]["ports"].as_array().unwrap().iter().map(|port| &port["port"]).eq([80])
    });
    web.run(&ns, "web", "{version: '2'}");

    ns.kubectl(&["rollout", "pause", "deployment/web"]);
    ns.accepts(&web.component("web", "{version: '3'}"));
    ns.wait_until("component/web", |now| {
        condition(now, "Ready")["message"].as_str().is_some_and(|says| says.contains("paused"))
    });
}

#[test]
fn a_refused_child_leaves_the_config_as_it_was_and_the_volume_to_one_writer() {
    let ns = shared().namespace("refused");
    let web = Web::applied(&ns, "storage: [{name: data, size: 1Gi, mountPath: /data}]");
    web.run(&ns, "db", "{}");
    ns.kubectl(&["create", "quota", "storage", "--hard=requests.storage=2Gi"]);
    let quota = |now: &Value| now["status"]["used"]["requests.storage"] == "1Gi";
    ns.wait_until("resourcequota/storage", quota);
    let grow = json!({"spec": {"resources": {"requests": {"storage": "5Gi"}}}}).to_string();
    let grows = || ns.try_kubectl(&["patch", "pvc/db-data", "--dry-run=server", "--patch", &grow], "").success();
    eventually("the quota is in force", grows, |grows| !grows);

    ns.accepts(&relaxed(&web.component("db", "{storage: {data: {size: 5Gi}}, config: {greeting: new}}")));
    assert!(ns.wait_condition("component/db", "Stalled", true, "Invalid").contains("exceeded quota"));
    assert_eq!(ns.get("configmap/db-env")["data"]["GREETING"], "hello");
    ns.kubectl(&["scale", "deployment/db", "--replicas=3"]);
    ns.wait_until("deployment/db", |now| now["spec"]["replicas"] == 1);
}
