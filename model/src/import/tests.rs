use serde_json::{Value, json};

use super::{Import, Options, Topic, import, source::Image};

fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap()
}

fn object(api_version: &str, kind: &str, name: &str, spec: &str) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": yaml(spec)})
}

/// A Deployment whose pod and container have these further fields.
fn deployment(name: &str, pod: &str, container: &str) -> Value {
    let pod = format!("{{containers: [{{name: main, image: 'app:1', {container}}}], {pod}}}");
    let template = format!("{{metadata: {{labels: {{app: {name}, tier: web}}}}, spec: {pod}}}");
    object(
        "apps/v1",
        "Deployment",
        name,
        &format!("{{selector: {{matchLabels: {{app: {name}}}}}, template: {template}}}"),
    )
}

fn job(name: &str, events: &str, container: &str) -> Value {
    let template =
        format!("{{metadata: {{labels: {{app: web}}}}, spec: {{restartPolicy: Never, containers: [{container}]}}}}");
    let mut job = object("batch/v1", "Job", name, &format!("template: {template}"));
    job["metadata"]["annotations"] = json!({"helm.sh/hook": events});
    job
}

fn imported(documents: &[Value]) -> Import {
    import(documents, &Options::default(), &mut |_, _| {}).unwrap()
}

impl Import {
    fn specs(&self, kind: &str) -> Vec<&Value> {
        self.objects.iter().filter(|object| object["kind"] == kind).map(|object| &object["spec"]).collect()
    }

    #[track_caller]
    fn assert_note(&self, topic: Topic, object: &str, part: &str) {
        let found =
            self.notes.iter().any(|note| note.topic == topic && note.object == object && note.message.contains(part));
        assert!(found, "{:#?}", self.notes);
    }
}

#[test]
fn workloads_that_differ_in_a_security_setting_share_no_template() {
    let settings = [
        ("securityContext: {runAsUser: VALUE}", ""),
        ("serviceAccountName: account-VALUE", ""),
        ("priorityClassName: class-VALUE", ""),
        ("tolerations: [{key: taint-VALUE}]", ""),
        ("volumes: [{name: host, hostPath: {path: /srv/VALUE}}]", ""),
        ("", "securityContext: {runAsGroup: VALUE}"),
        ("", "ports: [{containerPort: 80, hostPort: VALUE}]"),
    ];
    for (pod, container) in settings {
        // Each value is in its workload's name too, and must not be derived from that.
        let with = |value: &str| {
            deployment(&format!("account-{value}"), &pod.replace("VALUE", value), &container.replace("VALUE", value))
        };
        assert_eq!(imported(&[with("1"), with("2")]).specs("Template").len(), 2, "{pod}{container}");
    }
}

#[test]
fn a_differing_value_is_a_variable_unless_kubernetes_would_expand_it() {
    let with = |name, value: &str| deployment(name, "", &format!("env: [{{name: LOG_LEVEL, value: '{value}'}}]"));
    let result = imported(&[with("a", "info"), with("b", "debug"), with("c", "info"), with("d", "$(OTHER)")]);
    let [shared, own] = result.specs("Template")[..] else { panic!("{result:?}") };
    let expected = "logLevel: {type: string, default: info, description: The environment variable LOG_LEVEL.}";
    assert_eq!(shared["variables"], yaml(expected));
    assert_eq!(own["runtime"]["pod"]["containers"][0]["env"][0]["value"], "$(OTHER)");
}

#[test]
fn an_environment_with_other_names_is_one_variable() {
    let with = |name: &str| deployment(name, "", &format!("env: [{{name: {}_HOST, value: db}}]", name.to_uppercase()));
    let result = imported(&[with("a"), with("b")]);
    let pod = &result.specs("Template")[0]["runtime"]["pod"];
    assert_eq!(pod["containers"][0]["env"], "{{ toJson .Variables.env }}");
    assert!(result.specs("Template")[0]["variables"]["env"]["properties"]["valueFrom"].is_null());
    assert_eq!(result.specs("Template")[0]["variables"]["env"]["properties"]["value"]["type"], "string");
}

#[test]
fn an_autoscaler_that_only_some_have_is_behind_a_variable_and_a_network_policy_never_is() {
    let autoscaler = |name: &str, most: u8| {
        let spec = format!("{{scaleTargetRef: {{kind: Deployment, name: {name}}}, maxReplicas: {most}}}");
        object("autoscaling/v2", "HorizontalPodAutoscaler", name, &spec)
    };
    let policy = object("networking.k8s.io/v1", "NetworkPolicy", "d", "podSelector: {matchLabels: {app: d}}");
    let mut documents = ["a", "b", "c", "d"].map(|name| deployment(name, "", "")).to_vec();
    documents.extend([autoscaler("b", 3), autoscaler("c", 9), policy]);
    let result = imported(&documents);
    assert_eq!(result.specs("Template").len(), 2);
    let variables: Vec<&Value> = result.specs("Component").iter().map(|spec| &spec["variables"]).collect();
    assert_eq!(json!(variables), yaml("[null, {withAutoscaler: true}, {withAutoscaler: true, maxReplicas: 9}, null]"));
}

#[test]
fn a_credential_is_in_the_component_and_never_in_the_template() {
    for container in [
        "env: [{name: DB_PASSWORD, value: hunter22}]",
        "env: [{name: URL, value: 'amqp://app:hunter22@queue'}]",
        "args: [--password=hunter22]",
        "args: [--api-key, hunter22]",
    ] {
        let other = deployment("other", "", "args: [a, b, c], env: [{name: A, value: b}, {name: C, value: d}]");
        let result = imported(&[deployment("a", "", container), deployment("b", "", container), other]);
        assert!(!json!(result.specs("Template")).to_string().contains("hunter22"), "{container}");
        assert!(result.specs("Component")[0].to_string().contains("hunter22"), "{container}");
        result.assert_note(Topic::Attention, "Deployment/a", "looks like a credential");
    }
}

#[test]
fn a_service_of_several_workloads_is_a_component_of_its_own_with_its_selector() {
    let service = object("v1", "Service", "web", "{selector: {tier: web}, ports: [{port: 80}]}");
    let result = imported(&[deployment("web", "", ""), deployment("canary", "", ""), service]);
    let templates = result.specs("Template");
    assert!(templates[0]["runtime"]["port"].is_null());
    assert_eq!(templates[1]["resources"][0]["object"]["spec"]["selector"], json!({"tier": "web"}));
    assert_eq!(result.objects.last().unwrap()["metadata"]["name"], "web-service");
}

#[test]
fn what_a_workload_that_is_left_out_uses_too_is_only_referred_to() {
    let reads = "envFrom: [{configMapRef: {name: settings}}]";
    let mut operated = deployment("operated", "", reads);
    operated["metadata"]["ownerReferences"] = json!([{"kind": "Database"}]);
    let settings = yaml("{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}}");
    let result = imported(&[deployment("web", "", reads), operated, settings]);
    result.assert_note(Topic::LeftOut, "Deployment/operated", "made by its owner, a Database");
    result.assert_note(Topic::LeftOut, "ConfigMap/settings", "is shared");
}

#[test]
fn an_object_that_is_refused_as_a_resource_is_left_out_and_its_workload_is_not() {
    let account = yaml("{apiVersion: v1, kind: ServiceAccount, metadata: {name: stackgate}}");
    let binding = yaml(
        "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: stackgate},
          roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view},
          subjects: [{kind: ServiceAccount, name: stackgate, namespace: default}]}",
    );
    let result = imported(&[deployment("stackgate", "serviceAccountName: stackgate", ""), account, binding]);
    result.assert_note(Topic::LeftOut, "ClusterRoleBinding/stackgate", "cannot be a resource");
    assert_eq!(result.specs("Component").len(), 1);
}

#[test]
fn a_suspended_cron_job_stays_suspended() {
    let pod = "{restartPolicy: Never, containers: [{name: a, image: a}]}";
    let spec = format!("{{schedule: '@daily', suspend: true, jobTemplate: {{spec: {{template: {{spec: {pod}}}}}}}}}");
    let result = imported(&[object("batch/v1beta1", "CronJob", "purge", &spec)]);
    assert_eq!(result.specs("Template")[0]["resources"][0]["object"]["spec"]["suspend"], true);
    result.assert_note(Topic::Attention, "CronJob/purge", "no field for spec.suspend");
    result.assert_note(Topic::Difference, "CronJob/purge", "apiVersion is batch/v1");
}

#[test]
fn a_claim_that_several_pods_mount_on_one_node_stays_a_claim_and_is_retained() {
    let mut web = deployment("web", "volumes: [{name: data, persistentVolumeClaim: {claimName: files}}]", "");
    web["spec"]["replicas"] = 2.into();
    let claim = "{accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}";
    let result = imported(&[web, object("v1", "PersistentVolumeClaim", "files", claim)]);
    let resource = &result.specs("Template")[0]["resources"][0];
    assert_eq!((&resource["retain"], &resource["object"]["metadata"]["name"]), (&json!(true), &json!("files")));
}

#[test]
fn only_a_job_that_fits_its_workloads_pod_and_runs_at_upgrades_becomes_a_hook() {
    let result = imported(&[
        deployment("web", "", ""),
        object("v1", "Service", "public", "{selector: {app: web}, ports: [{port: 80}]}"),
        job("web-smoke", "post-upgrade", "{name: a, image: 'app:2', args: [smoke]}"),
        job("web-seed", "post-install", "{name: a, image: 'app:1', args: [seed]}"),
        job("web-backup", "pre-upgrade", "{name: a, image: 'other:1', args: [backup]}"),
    ]);
    let template = result.specs("Template")[0];
    assert_eq!(
        template["hooks"],
        yaml("[{name: smoke, when: AfterRollout, container: {image: 'app:2', args: [smoke]}}]")
    );
    assert_eq!(template["resources"][0]["object"]["spec"]["selector"]["stackgate.dev/component"], "{{ .Name }}");
    result.assert_note(Topic::LeftOut, "Job/web-seed", "run at each change");
    result.assert_note(Topic::LeftOut, "Job/web-backup", "no workload's pod has its image");
}

#[test]
fn a_job_with_the_applications_labels_or_name_takes_neither_its_service_nor_its_name() {
    let service = object("v1", "Service", "web", "{selector: {app: web}, ports: [{port: 80}]}");
    let result = imported(&[deployment("web", "", ""), service, job("web", "", "{name: a, image: a}")]);
    assert_eq!(result.specs("Template")[0]["runtime"]["port"], 80);
    result.assert_note(Topic::Difference, "Job/web", "is called web-job");
}

#[test]
fn an_unknown_field_is_dropped_with_a_note_and_a_pod_that_cannot_work_is_refused() {
    let result = imported(&[
        deployment("slip", "", "readinesProbe: {}"),
        deployment("broken", "", "volumeMounts: [{name: data, mountPath: /data}]"),
    ]);
    result.assert_note(Topic::Difference, "Deployment/slip", r#"did you mean "readinessProbe"?"#);
    result.assert_note(Topic::Refused, "Deployment/broken", r#"the pod has no volume "data""#);
    assert_eq!(result.specs("Component").len(), 1);
}

#[test]
fn a_template_never_gets_the_name_of_one_that_exists() {
    let options = Options { existing_templates: ["web".to_owned()].into(), ..Options::default() };
    let result = import(&[deployment("web", "", "")], &options, &mut |_, _| {}).unwrap();
    assert_eq!(result.specs("Component")[0]["template"], "web-2");
}

#[test]
fn an_images_version_is_its_tag_with_any_digest() {
    for (reference, version) in [("a", ""), ("host:5000/a", ""), ("host:5000/a:1", "1"), ("a:1@sha256:f", "1@sha256:f")]
    {
        assert_eq!(Image::parse(reference).version, version);
    }
}
