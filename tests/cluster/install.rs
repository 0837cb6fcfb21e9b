//! What users install from: `manifests/`, its kustomization, the Helm chart and the image. `tests/e2e` runs them.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use stackgate_harness::{ControlPlane, Output, Sandbox, Tool};

use crate::STACKGATE;

const CHART: &str = "manifests/chart";
const IMAGE: &str = concat!("--image=localhost/stackgate:", env!("CARGO_PKG_VERSION"));
const DEPLOYMENT: &str = "Deployment/stackgate";

/// By `Kind/name`.
type Objects = BTreeMap<String, Value>;

fn run(program: impl AsRef<Path>, args: &[&str]) -> Output {
    Output::of(Sandbox::create().command(program.as_ref()).args(args), "")
}

fn objects(output: Output) -> Objects {
    let objects: Vec<Value> = serde_saphyr::from_multiple(&output.succeeded().stdout).unwrap();
    let key = |object: &Value| {
        format!("{}/{}", object["kind"].as_str().unwrap(), object["metadata"]["name"].as_str().unwrap())
    };
    objects.into_iter().map(|object| (key(&object), object)).collect()
}

fn generated(flags: &[&str]) -> Objects {
    objects(run(STACKGATE, &[&["manifests"], flags].concat()))
}

fn helm_template(namespace: &str, values: &Value) -> Output {
    let args = ["template", "stackgate", CHART, "--namespace", namespace, "--values=-"];
    Output::of(Sandbox::create().command(Tool::Helm.path()).args(args), values.to_string())
}

/// Asserts that the objects of these kinds have an annotation, and removes all of theirs.
fn take_annotations(objects: &mut Objects, kinds: &[&str], key: &str, value: &str) {
    for (name, object) in objects.iter_mut().filter(|(_, object)| kinds.iter().any(|kind| object["kind"] == *kind)) {
        let annotations = object["metadata"].as_object_mut().unwrap().remove("annotations").unwrap_or_default();
        assert_eq!(annotations[key], value, "{name}");
    }
}

#[track_caller]
fn assert_same(actual: &Objects, expected: &Objects) {
    assert_eq!(actual.keys().collect::<Vec<_>>(), expected.keys().collect::<Vec<_>>());
    for (name, object) in actual {
        assert!(
            *object == expected[name],
            "{name} differs; has `make manifests` been run?\n{object}\n{}",
            expected[name]
        );
    }
}

#[test]
fn the_generated_files_are_current() {
    let sandbox = Sandbox::create();
    let fresh = sandbox.path().join("manifests");
    let fresh = fresh.to_str().unwrap();
    run("cp", &["-R", "manifests", fresh]).succeeded();
    run("scripts/generate-manifests", &[STACKGATE, fresh]).succeeded();
    let diff = run("diff", &["-ru", "manifests", fresh]);
    assert!(diff.success(), "manifests/ is stale; run `make manifests`\n{}", diff.stdout);
}

#[test]
fn an_overlay_sets_the_image_and_the_namespace_and_gitops_never_prunes_what_holds_data() {
    let sandbox = Sandbox::create();
    run("cp", &["-R", "manifests", sandbox.path().to_str().unwrap()]).succeeded();
    let image = json!({"name": "localhost/stackgate", "newName": "example.com/gate", "newTag": "2"});
    let overlay = json!({"resources": ["manifests"], "namespace": "gate", "images": [image]});
    sandbox.write("kustomization.yaml", overlay.to_string());
    let mut built = objects(run(Tool::Kubectl.path(), &["kustomize", sandbox.path().to_str().unwrap()]));

    let kept = ["CustomResourceDefinition", "Namespace"];
    take_annotations(&mut built, &kept, "kustomize.toolkit.fluxcd.io/prune", "disabled");
    let container = &mut built.get_mut(DEPLOYMENT).unwrap()["spec"]["template"]["spec"]["containers"][0];
    let env = container.as_object_mut().unwrap().remove("env").unwrap();
    assert_eq!(env, json!([{"name": "POD_NAMESPACE", "valueFrom": {"fieldRef": {"fieldPath": "metadata.namespace"}}}]));
    container["args"] = container["args"].to_string().replace("$(POD_NAMESPACE)", "gate").parse().unwrap();
    let mut expected = generated(&["--image=example.com/gate:2", "--namespace=gate"]);
    let labels = expected.get_mut("Namespace/gate").unwrap()["metadata"]["labels"].as_object_mut().unwrap();
    labels.remove("pod-security.kubernetes.io/enforce").unwrap();
    assert_same(&built, &expected);
}

#[test]
fn the_chart_gives_what_the_binary_prints_but_for_the_namespace_and_keeping_the_crds() {
    for (namespace, values, flags) in [
        ("stackgate-system", json!({}), &[][..]),
        ("gate", json!({"tls": "cert-manager"}), &["--tls=cert-manager"]),
        ("123", json!({"replicas": 0}), &["--replicas=0"]),
    ] {
        let mut rendered = objects(helm_template(namespace, &values));
        take_annotations(&mut rendered, &["CustomResourceDefinition"], "helm.sh/resource-policy", "keep");
        let mut expected = generated(&[&[IMAGE, "--namespace", namespace], flags].concat());
        expected.remove(&format!("Namespace/{namespace}")).unwrap();
        assert_same(&rendered, &expected);
    }
}

#[test]
fn every_value_reaches_the_pods_and_none_breaks_their_selector() {
    let digest = format!("sha256:{}", "0".repeat(64));
    let values = json!({
        "image": {"repository": "example.com:5000/gate", "tag": "2", "digest": digest, "pullPolicy": "Always"},
        "imagePullSecrets": [{"name": "registry"}],
        "tls": "cert-manager",
        "crds": {"install": false},
        "extraArgs": ["--client-ca=/ca/{{ kept }}"],
        "extraEnv": [{"name": "RUST_LOG", "value": "debug"}],
        "extraVolumes": [{"name": "ca", "configMap": {"name": "ca"}}],
        "extraVolumeMounts": [{"name": "ca", "mountPath": "/ca"}],
        "resources": {"requests": {"cpu": 1}, "limits": null},
        "podSecurityContext": {"runAsUser": null, "runAsGroup": 1_000_000_000},
        "podLabels": {"team": "no", "app.kubernetes.io/name": "other"},
        "podAnnotations": {"prometheus.io/port": "8080"},
        "priorityClassName": "high",
        "nodeSelector": {"pool": "system"},
        "tolerations": [{"operator": "Exists"}],
        "affinity": {"nodeAffinity": {}},
    });
    let rendered = objects(helm_template("gate", &values));
    assert!(rendered.keys().all(|name| !name.starts_with("CustomResourceDefinition/")));
    let template = &rendered[DEPLOYMENT]["spec"]["template"];
    assert_eq!(template["metadata"]["labels"], json!({"team": "no", "app.kubernetes.io/name": "stackgate"}));
    assert_eq!(template["metadata"]["annotations"], values["podAnnotations"]);

    let pod = &template["spec"];
    for field in ["imagePullSecrets", "priorityClassName", "tolerations", "affinity"] {
        assert_eq!(pod[field], values[field], "{field}");
    }
    assert_eq!(pod["nodeSelector"], json!({"pool": "system", "kubernetes.io/os": "linux"}));
    let security =
        json!({"runAsNonRoot": true, "runAsGroup": 1_000_000_000, "seccompProfile": {"type": "RuntimeDefault"}});
    assert_eq!(pod["securityContext"], security);
    assert_eq!((&pod["volumes"][0]["name"], &pod["volumes"][1]), (&json!("tls"), &values["extraVolumes"][0]));

    let container = &pod["containers"][0];
    assert_eq!(container["image"], format!("example.com:5000/gate:2@{digest}"));
    assert_eq!(container["imagePullPolicy"], "Always");
    assert_eq!(container["resources"], json!({"requests": {"cpu": 1, "memory": "64Mi"}}));
    assert_eq!(container["args"][0], "serve");
    for (field, value) in [("args", "extraArgs"), ("env", "extraEnv"), ("volumeMounts", "extraVolumeMounts")] {
        assert_eq!(container[field].as_array().unwrap().last(), values[value].get(0), "{field}");
    }
}

#[test]
fn a_wrong_value_is_refused_by_its_name() {
    for (values, message) in [
        (json!({"replicaCount": 3}), "'replicaCount' not allowed"),
        (json!({"replicas": -1}), "/replicas"),
        (json!({"tls": "certmanager"}), "'self', 'cert-manager'"),
        (json!({"image": {"tag": 1.10}}), "/image/tag"),
        (json!({"image": {"repository": "example.com/gate:2"}}), "/image/repository"),
        (json!({"podLabels": {"debug": true}}), "/podLabels/debug"),
    ] {
        let output = helm_template("gate", &values);
        assert!(!output.success() && output.stderr.contains(message), "{output}");
    }
}

#[test]
fn helm_upgrades_the_crds_changes_the_tls_mode_and_keeps_the_crds_on_uninstall() {
    let cluster = ControlPlane::without_controllers();
    cluster.install_crd("cert-manager-certificates");
    cluster.install_crd("cert-manager-issuers");
    let ns = cluster.namespace("helm");
    let helm = |args: &[&str]| {
        Output::of(ns.command(Tool::Helm.path()).args(args).args(["--namespace", ns.name()]), "").succeeded()
    };
    let older = cluster.sandbox().path().join("older");
    run("cp", &["-R", CHART, older.to_str().unwrap()]).succeeded();
    let crds = older.join("generated/crds.yaml");
    fs::write(&crds, fs::read_to_string(&crds).unwrap().replace("name: Age", "name: Older")).unwrap();
    let is_older = || ns.get("crd/stacks.stackgate.dev")["spec"].to_string().contains("\"Older\"");

    helm(&["install", "stackgate", older.to_str().unwrap()]);
    assert!(is_older());
    helm(&["upgrade", "stackgate", CHART, "--set=tls=cert-manager"]);
    assert!(!is_older());
    assert!(ns.exists("certificate/stackgate"));

    let ours = "app.kubernetes.io/name=stackgate";
    helm(&["uninstall", "stackgate"]);
    for kind in ["deployment", "certificate", "clusterrole", "validatingwebhookconfiguration"] {
        assert_eq!(ns.names(kind, ours), [""; 0], "{kind}");
    }
    let kept = ns.list("crd", ours);
    assert_eq!(kept.iter().filter(|crd| crd["metadata"]["deletionTimestamp"].is_null()).count(), 8);

    helm(&["install", "stackgate", CHART]);
    helm(&["upgrade", "stackgate", CHART, "--set=crds.install=false"]);
    assert_eq!(ns.list("crd", ours).len(), kept.len());
}

#[test]
fn the_archive_is_reproducible_and_starts_as_the_dockerfile_does() {
    let sandbox = Sandbox::create();
    let [first, second] = ["first", "second"].map(|name| sandbox.path().join(name).display().to_string());
    // Any program will do here, and a small one is quick.
    let build = |name: &str, archive: &str| run("scripts/build-image", &["/bin/sh", name, archive]);
    build("example.com:5000/gate:2", &first).succeeded();
    build("example.com:5000/gate:2", &second).succeeded();
    assert!(fs::read(&first).unwrap() == fs::read(&second).unwrap());

    let file = |path: &str| run("tar", &["-xOf", &first, path]).succeeded().stdout.parse::<Value>().unwrap();
    let blob =
        |descriptor: &Value| file(&format!("blobs/{}", descriptor["digest"].as_str().unwrap().replace(':', "/")));
    let config = &blob(&blob(&file("index.json")["manifests"][0])["config"])["config"];
    let (user, env) = (config["User"].as_str().unwrap(), config["Env"][0].as_str().unwrap());
    let ending = format!("USER {user}\nENV {env}\nENTRYPOINT {}\nCMD {}\n", config["Entrypoint"], config["Cmd"]);
    assert!(fs::read_to_string("Dockerfile").unwrap().ends_with(&ending), "the Dockerfile should end:\n{ending}");

    let refused = build("example.com:5000/gate", &second);
    assert!(refused.code == Some(2) && refused.stderr.contains("no image name with a tag"), "{refused}");
}
