//! `stackgate diff`, against a cluster and against other files.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use stackgate_harness::{Cluster, Output, Sandbox, eventually, unique};

use crate::fixtures::{Web, merged, object};
use crate::{STACKGATE, shared};

fn diff(cluster: &Cluster, files: &str, flags: &[&str]) -> Output {
    Output::of(cluster.command(STACKGATE).args(["diff", "-"]).args(flags), files)
}

#[track_caller]
fn expect(output: Output, code: i32, parts: &[&str]) -> Output {
    assert_eq!(output.code, Some(code), "{output}");
    for part in parts {
        assert!(output.stdout.contains(part) || output.stderr.contains(part), "no {part:?} in {output}");
    }
    output
}

/// `--base` with the given text.
fn base(cluster: &Cluster, text: &str) -> String {
    format!("--base={}", cluster.sandbox().write(&format!("{}.yaml", unique("base")), text).display())
}

/// Without the first separator, an older kubectl would take objects in JSON for a stream that allows no others.
fn files(objects: &[&str]) -> String {
    format!("---\n{}", objects.join("\n---\n"))
}

#[test]
fn a_change_is_shown_once_with_who_gets_it_and_nothing_is_written() {
    let ns = shared().namespace("diff");
    let web = Web::applied(&ns, "{}");
    ns.accepts(&files(&[
        &web.component("a", "{}"),
        &web.component("b", "{}"),
        &web.component("c", "{version: '1.0'}"),
    ]));
    for name in ["a", "b", "c"] {
        ns.wait_ready(&format!("component/{name}"));
    }
    expect(
        diff(&ns, &files(&[&web.template("{}"), &web.component("a", "{}")]), &[]),
        0,
        &["No changes in 3 Components."],
    );

    // This user may only read, so any write would fail the command.
    let reader = format!("{ns}-reader");
    ns.kubectl(&["create", "clusterrole", &reader, "--verb=get,list", "--resource=*.*"]);
    ns.kubectl(&["create", "clusterrolebinding", &reader, "--clusterrole", &reader, "--user", &reader]);
    let edit = web.template("{version: '1.28'}");
    let is_allowed = |output: &Output| !output.stdout.contains("Could not see");
    let text = eventually("the role to count", || diff(&ns.as_user(&reader), &edit, &[]), is_allowed);
    let expected = format!(
        "2 of 3 Components would change.\n\n\
         Restarts:\n  {ns}/a: its pod changes\n  {ns}/b: its pod changes\n\n\
         update Deployment <name> of 2 Components ({ns}/a, {ns}/b)\n  \
         - spec.template.spec.containers[web].image: nginx:1.27\n  \
         + spec.template.spec.containers[web].image: nginx:1.28\n"
    );
    assert_eq!((text.code, &text.stdout), (Some(1), &expected), "{text}");
    expect(
        diff(&ns, &edit, &["-o=markdown"]),
        1,
        &["**Restarts**", "```diff\n- spec.template.spec.containers[web].image"],
    );
    expect(diff(&ns, &web.component("new", "{}"), &[]), 1, &["create Deployment new of", "image: nginx:1.27"]);
}

const ALL_KINDS: [&str; 5] = ["Deployment", "StatefulSet", "DaemonSet", "Job", "CronJob"];

/// A Template whose variables each change one thing.
fn versatile(name: &str, kind: &str) -> String {
    let mut template = object(
        "Template",
        name,
        r#"
        version: "1"
        variables: {note: {default: a}, extra: {type: boolean, default: true}, motd: {default: hello}}
        config: {secret: true, defaults: {level: info}}
        runtime:
          pod:
            containers:
              - {name: app, image: "app:{{ .Version }}", envFrom: [{configMapRef: {name: "{{ .Name }}-motd"}}, {secretRef: {name: shared}}]}
        resources:
          - {name: motd, object: {apiVersion: v1, kind: ConfigMap, data: {MOTD: "{{ .Variables.motd }}"}}}
          - name: extra
            condition: "{{ .Variables.extra }}"
            object:
              apiVersion: networking.k8s.io/v1
              kind: NetworkPolicy
              metadata: {annotations: {note: "{{ .Variables.note }}"}}
              spec: {podSelector: {}, ingress: [{ports: [{port: 80}]}]}"#,
    );
    template["spec"]["runtime"]["kind"] = kind.into();
    match kind {
        "CronJob" => template["spec"]["runtime"]["schedule"] = "0 0 29 2 *".into(),
        "Job" => {}
        _ => {
            template["spec"]["hooks"] =
                json!([{"name": "migrate", "when": "BeforeRollout", "container": {"args": ["migrate"]}}]);
        }
    }
    template.to_string()
}

/// By `Kind name`: the uid of each child, and the pod template of those that keep pods running.
fn children(ns: &Cluster) -> BTreeMap<String, (Value, Value)> {
    let mut children = BTreeMap::new();
    for kind in ALL_KINDS.into_iter().chain(["ConfigMap", "Secret", "NetworkPolicy"]) {
        for child in ns.list(kind, "stackgate.dev/component") {
            let metadata = &child["metadata"];
            let pods = if kind == "Job" { Value::Null } else { child["spec"]["template"].clone() };
            children.insert(format!("{kind} {}", metadata["name"].as_str().unwrap()), (metadata["uid"].clone(), pods));
        }
    }
    children
}

fn effects(output: &Output) -> BTreeSet<String> {
    let report: Value = serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{output}"));
    let describe = |effect: &Value| match effect["effect"].as_str().unwrap() {
        "restart" => format!("restart {}", effect["component"].as_str().unwrap().rsplit('/').next().unwrap()),
        other => format!("{other} {}", effect["detail"].as_str().unwrap()),
    };
    report["effects"].as_array().unwrap().iter().map(describe).collect()
}

fn what_happened(
    before: &BTreeMap<String, (Value, Value)>,
    after: &BTreeMap<String, (Value, Value)>,
) -> BTreeSet<String> {
    let mut happened = BTreeSet::new();
    for (name, (uid, pods)) in before {
        match after.get(name) {
            None if !name.starts_with("Job ") => happened.insert(format!("delete {name}")),
            Some((new_uid, _)) if new_uid != uid => happened.insert(format!("run {name}")),
            Some((_, new_pods)) if new_pods != pods => {
                happened.insert(format!("restart {}", name.split_once(' ').unwrap().1))
            }
            _ => continue,
        };
    }
    happened
}

#[test]
fn what_it_predicts_of_every_kind_of_workload_is_what_then_happens() {
    let ns = shared().namespace("diff");
    let prefix = unique("kinds");
    let everything = |spec: &str, password: &str| {
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "shared"}, "stringData": {"P": password}});
        let mut objects = vec![secret.to_string()];
        for kind in ALL_KINDS {
            let name = kind.to_lowercase();
            objects.push(versatile(&format!("{prefix}-{name}"), kind));
            objects.push(object("Component", &name, &format!("{{template: {prefix}-{name}, {spec}}}")).to_string());
        }
        format!("---\n{}", objects.join("\n---\n"))
    };
    let settle = |files: &str| {
        for kind in ALL_KINDS {
            ns.wait_ready(&format!("component/{}", kind.to_lowercase()));
        }
        eventually("nothing to be left to do", || diff(&ns, files, &[]), |output| output.code == Some(0));
    };
    let mut applied = everything("", "one");
    ns.accepts(&applied);
    settle(&applied);

    let steps = [
        ("variables: {note: b}", "one", 0),
        ("variables: {extra: false}", "one", 5),
        ("variables: {extra: false, motd: bye}", "one", 3),
        ("variables: {extra: false, motd: bye}", "two", 3),
        ("variables: {extra: false, motd: bye}, config: {level: debug}", "two", 7),
    ];
    for (spec, password, how_many) in steps {
        let next = everything(spec, password);
        let predicted = effects(&expect(diff(&ns, &next, &["-o=json"]), 1, &[]));
        assert_eq!(predicted.len(), how_many, "{spec}: {predicted:?}");
        assert_eq!(effects(&diff(&ns, &next, &["-o=json", &base(&ns, &applied)])), predicted, "{spec}");

        let before = children(&ns);
        ns.accepts(&next);
        eventually("the prediction", || what_happened(&before, &children(&ns)), |happened| *happened == predicted);
        settle(&next);
        assert_eq!(what_happened(&before, &children(&ns)), predicted, "{spec}");
        applied = next;
    }
}

#[test]
fn it_opens_with_the_data_that_is_lost_and_that_is_what_goes() {
    let ns = shared().namespace("diff");
    let volumes =
        "[{name: data, size: 1Gi, mountPath: /data}, {name: cache, size: 1Gi, mountPath: /cache, retain: false}]";
    let web = Web::applied(&ns, &format!("{{storage: {volumes}}}"));
    web.run(&ns, "web", "{}");
    expect(diff(&ns, &web.component("web", "{storage: {data: {size: 2Gi}}}"), &[]), 1, &["requests.storage: 2Gi"]);
    expect(diff(&ns, &web.component("web", "{storage: {data: {size: 1Mi}}}"), &[]), 2, &["cannot shrink"]);

    let edit = web.template("{storage: null}");
    let opening =
        format!("1 of 1 Component would change.\n\nLoses data:\n  {ns}/web: PersistentVolumeClaim web-cache\n\n");
    expect(diff(&ns, &edit, &[]), 1, &[&opening, r#""web-data" will no longer be mounted, and stays"#]);
    ns.accepts(&edit);
    ns.wait_gone("persistentvolumeclaim/web-cache");
    assert!(ns.exists("persistentvolumeclaim/web-data"));
}

#[test]
fn no_secret_value_is_in_a_diff_or_in_an_error() {
    let ns = shared().namespace("diff");
    let spec = r#"{
        variables: {password: {}, token: {pattern: "^[a-z-]+$"}},
        config: {secret: true, defaults: {url: "db://{{ .Variables.password }}@db"}},
        runtime: {annotations: {careless: "is {{ .Variables.password }}"}},
        resources: [{name: api, object: {apiVersion: v1, kind: Secret, stringData: {token: "{{ .Variables.token }}"}}}]}"#;
    let web = Web::applied(&ns, spec);
    let component = |age: &str, token: &str| {
        let variables = format!("{{password: marker-{age}-password, token: {token}}}");
        web.component("web", &format!("{{config: {{greeting: marker-{age}}}, variables: {variables}}}"))
    };
    let secret = |field: &str, value: Value| {
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "own"}, field: {"key": value}}).to_string()
    };
    let old = files(&[&component("old", "marker-old-token"), &secret("stringData", json!("marker-own"))]);
    ns.accepts(&old);
    ns.wait_ready("component/web");

    let offline = base(&ns, &files(&[&web.template("{}"), &old]));
    let cases = [
        (old.clone(), 0, ""),
        (component("new", "marker-new-token"), 1, "data.token"),
        (component("new", "marker-NOT-A-TOKEN"), 2, "spec.variables.token"),
        (secret("data", json!("marker is no base64")), 2, "base64"),
        (secret("stringData", json!(["marker"])), 2, "must be strings"),
        (files(&[&old, &web.template("{config: {secret: false}}")]), 1, "web-env"),
    ];
    for (edit, code, part) in cases {
        for flags in [&["-o=text"][..], &["-o=markdown"], &["-o=json", &offline]] {
            let with_template =
                if edit.contains(r#""Template""#) { edit.clone() } else { files(&[&web.template("{}"), &edit]) };
            let output = expect(diff(&ns, &with_template, flags), code, &[part]);
            let printed = format!("{}{}", output.stdout, output.stderr);
            assert!(!printed.contains("marker") && !printed.contains("bWFya2Vy"), "{output}");
        }
    }
}

#[test]
fn it_compares_with_the_live_object_and_keeps_what_others_have_set() {
    let ns = shared().namespace("diff");
    let web = Web::applied(&ns, "{}");
    web.run(&ns, "web", "{}");
    ns.kubectl(&["scale", "component/web", "--replicas=2"]);
    ns.wait_ready("component/web");
    expect(diff(&ns, &web.component("web", "{}"), &[]), 0, &[]);

    ns.kubectl(&["annotate", "component/web", "stackgate.dev/skip=true"]);
    ns.wait_until("component/web", |now| stackgate_harness::condition(now, "Skipped")["status"] == "True");
    ns.kubectl(&["set", "image", "deployment/web", "web=nginx:by-hand"]);
    ns.kubectl(&["set", "env", "deployment/web", "THEIRS=stays"]);
    let parts = [
        "- spec.template.spec.containers[web].image: nginx:by-hand",
        "stackgate.dev/skip is removed; then it restarts",
    ];
    let output = expect(diff(&ns, &web.component("web", "{}"), &[]), 1, &parts);
    assert!(!output.stdout.contains("THEIRS") && !output.stdout.contains("Restarts"), "{output}");
}

#[test]
fn what_admission_would_refuse_exits_with_2_and_says_why() {
    let ns = shared().namespace("diff");
    let web = Web::applied(&ns, "{runtime: {kind: StatefulSet}}");
    web.run(&ns, "web", "{variables: {workers: 8}}");
    expect(
        diff(&ns, &web.component("web", "{variables: {wrokers: 8}}"), &[]),
        2,
        &["did you mean \"workers\"?", "<stdin>:1:"],
    );

    let immutable = web.template("{runtime: {podManagementPolicy: Parallel}}");
    let output = expect(diff(&ns, &immutable, &[]), 2, &["Refused:", "cannot change the podManagementPolicy"]);
    assert!(!output.stdout.contains("Deletes"), "{output}");
    ns.apply(&immutable, &[]).denied("spec", "podManagementPolicy");

    let probe = "{name: web, image: web, readinessProbe: {httpGet: {port: '{{ .Name }}'}}}";
    let mistaken = web.template(&format!("{{runtime: {{pod: {{containers: [{probe}]}}}}}}"));
    expect(diff(&ns, &mistaken, &[]), 2, &["would break", "readinessProbe"]);
    ns.apply(&mistaken, &[]).denied("spec", "readinessProbe");

    let tighter = web.template("{variables: {workers: {maximum: 4}}}");
    expect(diff(&ns, &tighter, &[]), 2, &[&format!("{ns}/web: would break: spec.variables.workers")]);
    let relaxed =
        merged(serde_json::from_str(&tighter).unwrap(), "metadata: {annotations: {stackgate.dev/admission: warn}}");
    expect(diff(&ns, &relaxed.to_string(), &[]), 1, &["Waits:", "its children stay as they are"]);
    expect(diff(&ns, "kind: [", &[]), 2, &["<stdin>:1:"]);
}

#[test]
fn a_user_with_rights_in_one_namespace_gets_a_diff_and_is_told_what_it_lacks() {
    let ns = shared().namespace("diff");
    let spec = "{config: {secret: true}, keys: [{name: admin}], storage: [{name: data, size: 1Gi, mountPath: /data}]}";
    let web = Web::applied(&ns, spec);
    ns.accepts(&object("Stack", ns.name(), "{version: '9'}").to_string());
    web.run(&ns, "web", "{}");
    ns.kubectl(&["create", "rolebinding", "viewer", "--clusterrole=view", &format!("--user={ns}")]);
    let viewer = ns.as_user(ns.name());

    let unchanged = web.component("web", "{}");
    let output = eventually("the role to count", || diff(&viewer, &unchanged, &[]), |output| output.code == Some(0));
    expect(output, 0, &[&format!("secrets in {ns}"), &format!("Stack {ns}")]);
    let output =
        expect(diff(&viewer, &web.component("web", "{config: {greeting: hi}}"), &[]), 1, &["its config changes"]);
    assert!(!output.stdout.contains("image"), "{output}");
    let edit = web.template("{variables: {workers: {default: 3}}}");
    expect(diff(&viewer, &edit, &[]), 1, &["env[WORKERS].value: \"3\"", "components in other namespaces"]);
}

#[test]
fn it_looks_past_a_staged_rollout_to_its_end_but_not_past_a_pin() {
    let ns = shared().namespace("diff");
    let web = Web::applied(&ns, "{rollout: {waves: [{name: gate, approve: true}]}}");
    web.run(&ns, "free", "{}");
    web.run(&ns, "pinned", "{templateRevision: 1}");
    let components = files(&[&web.component("free", "{}"), &web.component("pinned", "{templateRevision: 1}")]);
    let offline = base(&ns, &files(&[&web.template("{}"), &components]));
    let edit = files(&[&web.template("{version: '1.28'}"), &components]);
    let parts = ["1 of 2 Components", &format!("{ns}/free: changes with the wave \"gate\""), "nginx:1.28"];
    expect(diff(&ns, &edit, &[]), 1, &parts);
    expect(diff(&ns, &edit, &[&offline]), 1, &parts);

    ns.accepts(&edit);
    ns.wait_condition(&format!("template/{}", web.name), "Reconciling", true, "RolloutPaused");
    expect(diff(&ns, &edit, &[]), 1, &parts);
    expect(diff(&ns, &web.component("pinned", "{}"), &[]), 1, &[&format!("{ns}/pinned: its pod changes")]);
}

#[test]
fn a_revision_that_was_rolled_back_is_not_foreseen_again() {
    let ns = shared().namespace("diff");
    let web = Web::applied(&ns, "{rollout: {timeout: 1s, onFailure: Rollback}}");
    let component = web.component("web", "{}");
    web.run(&ns, "web", "{}");
    let bad = web.template("{version: never-pulls}");
    ns.accepts(&bad);
    ns.wait_condition(&format!("template/{}", web.name), "Stalled", true, "RolledBack");
    ns.wait_until("component/web", |component| component["status"]["templateRevision"] == 1);
    ns.wait_ready("component/web");
    expect(diff(&ns, &files(&[&bad, &component]), &[]), 0, &[]);
    expect(diff(&ns, &web.component("new", "{}"), &[]), 1, &["create Deployment new"]);
    expect(diff(&ns, &web.template("{version: '1.28'}"), &[]), 1, &["nginx:1.28"]);
}

#[test]
fn an_adopted_object_is_shown_as_changed_and_not_as_new() {
    let ns = shared().namespace("diff");
    let web = Web::applied(&ns, "{}");
    ns.kubectl(&["create", "deployment", "web", "--image=old:1"]);
    expect(diff(&ns, &web.component("web", "{}"), &[]), 2, &["set spec.adopt"]);
    let parts = ["Restarts:", "update Deployment web", "- spec.template.spec.containers[old]:"];
    expect(diff(&ns, &web.component("web", "{adopt: true}"), &[]), 1, &parts);
}

#[test]
fn only_against_a_base_is_an_absent_object_deleted_and_a_thousand_changes_fit_a_page() {
    let ns = shared().namespace("diff");
    let web = Web::new("{}");
    let components: Vec<String> =
        (0..1000).map(|n| web.component(&format!("web-{n}"), &format!("{{version: v{n}}}"))).collect();
    let before = base(&ns, &files(&[&web.template("{}"), &components.join("\n---\n")]));
    let edit = web.template("{runtime: {labels: {version: '{{ .Version }}'}}}");
    let after = files(&[&edit, &components[1..].join("\n---\n")]);

    let parts =
        ["Deletes:", &format!("{ns}/web-0: Deployment web-0"), "999 Components (", "the others have other values"];
    let output = expect(diff(&ns, &after, &[&before]), 1, &parts);
    assert!(output.stdout.lines().count() < 40, "{output}");
    expect(diff(&ns, &edit, &["--base=no-such-folder"]), 2, &["cannot use the base", "no-such-folder"]);
}

#[test]
fn check_and_render_take_what_the_files_lack_from_the_cluster() {
    let ns = shared().namespace("fetch");
    let db = Web::applied(&ns, "{}");
    let spec = format!(
        "{{variables: {{db: {{type: component, template: {}}}}}, config: {{defaults: {{db: '{{{{ .Variables.db.Port }}}}'}}}}}}",
        db.name
    );
    let web = Web::applied(&ns, &spec);
    let set = unique("versions");
    ns.accepts(&object("VersionSet", &set, "{components: {web: '7.7'}}").to_string());
    ns.accepts(&object("Stack", ns.name(), &format!("{{versionsFrom: {set}}}")).to_string());
    ns.accepts(&db.component("store", "{}"));
    let run =
        |args: &[&str], spec: &str| Output::of(ns.command(STACKGATE).args(args).arg("-"), web.component("web", spec));

    let wired = "{variables: {db: store}}";
    expect(run(&["render"], wired), 1, &["Nothing is rendered"]);
    let output = expect(run(&["render", "--cluster"], wired), 0, &["nginx:7.7", &format!("namespace: {ns}")]);
    assert!(!output.stdout.contains("/store"), "{output}");
    expect(run(&["render", "--cluster", "-n", "elsewhere"], wired), 1, &["store"]);
    let misspelt = "{variables: {db: store, wrokers: 1}}";
    expect(run(&["check"], misspelt), 0, &[&format!("in Component {ns}/web")]);
    expect(run(&["check", "--cluster"], misspelt), 1, &["did you mean \"workers\"?"]);

    let mut offline = ns.sandbox().command(STACKGATE);
    offline.env("KUBECONFIG", "no-such-file").args(["check", "-"]);
    expect(Output::of(&mut offline, web.component("web", "{}")), 0, &["in Component default/web"]);
}

#[test]
fn the_manual_shows_what_is_printed() {
    let page = include_str!("../../docs/diff.md");
    let shown = page.split_once("```console\n").unwrap().1.split_once("```").unwrap().0;
    let (line, expected) = shown.strip_prefix("$ ").unwrap().split_once('\n').unwrap();
    let sandbox = Sandbox::create();
    let mut shell = sandbox.command("sh");
    shell.args(["-c", &line.replace("stackgate", STACKGATE)]).current_dir(env!("CARGO_MANIFEST_DIR"));
    let output = Output::of(&mut shell, "");
    assert_eq!((output.code, &*output.stdout), (Some(1), expected), "{output}");
}
