//! `stackgate manifests`, as the API server takes it.

use serde_json::{Value, json};
use stackgate_harness::{ControlPlane, Output, Sandbox, eventually, kubernetes_has};

use crate::{STACKGATE, shared};

const IMAGE: &str = "--image=example.com/stackgate:1";

fn manifests(flags: &[&str]) -> Output {
    Output::of(Sandbox::create().command(STACKGATE).arg("manifests").args(flags), "")
}

fn objects(flags: &[&str]) -> Vec<Value> {
    serde_saphyr::from_multiple(&manifests(flags).succeeded().stdout).unwrap()
}

fn of_kind<'a>(objects: &'a [Value], kind: &str) -> Vec<&'a Value> {
    objects.iter().filter(|object| object["kind"] == kind).collect()
}

#[test]
fn an_install_applies_either_way_without_a_warning_and_its_pods_are_restricted() {
    let cluster = ControlPlane::without_controllers();
    cluster.install_crd("cert-manager-certificates");
    cluster.install_crd("cert-manager-issuers");
    let mut server_side = vec!["--server-side"];
    // Kubernetes 1.30 drops `selectableFields`, so the stored CRD always differs from the applied one.
    if !kubernetes_has(31, "changing to server-side apply without a conflict") {
        server_side.push("--force-conflicts");
    }
    for (namespace, tls) in [("stackgate-system", "--tls=self"), ("gate", "--tls=cert-manager")] {
        let yaml = manifests(&[IMAGE, "--namespace", namespace, tls]).succeeded().stdout;
        for flags in [&[][..], &[], &server_side] {
            assert_eq!(cluster.apply(&yaml, flags).succeeded().stderr, "");
        }
        let ns = cluster.within(namespace);
        let deployment = ns.get("deployment/stackgate");
        assert_eq!(deployment["spec"]["replicas"], 2);
        let pod = &deployment["spec"]["template"];
        assert_eq!(ns.get("service/stackgate")["spec"]["selector"], pod["metadata"]["labels"]);
        assert_eq!(ns.get("poddisruptionbudget/stackgate")["spec"]["selector"], deployment["spec"]["selector"]);

        let mut pod =
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"generateName": "a"}, "spec": pod["spec"]});
        ns.create(&pod);
        pod["spec"]["securityContext"] = json!({});
        let refusal = ns.try_create(&pod).unwrap_err().to_string();
        assert!(refusal.contains("restricted:latest"), "{refusal}");
    }
}

#[test]
fn with_cert_manager_the_chain_leads_from_a_self_signed_issuer_to_the_pods_tls_dir() {
    let objects = objects(&[IMAGE, "--tls=cert-manager"]);
    let named = |kind, name: &Value| {
        &of_kind(&objects, kind).into_iter().find(|object| object["metadata"]["name"] == *name).expect(kind)["spec"]
    };
    let serving = named("Certificate", &json!("stackgate"));
    let ca_secret = &named("Issuer", &serving["issuerRef"]["name"])["ca"]["secretName"];
    let ca = named("Certificate", ca_secret);
    assert_eq!((&ca["isCA"], &ca["secretName"]), (&json!(true), ca_secret));
    assert_eq!(*named("Issuer", &ca["issuerRef"]["name"]), json!({"selfSigned": {}}));

    let pod = &named("Deployment", &json!("stackgate"))["template"]["spec"];
    assert_eq!(pod["volumes"][0]["secret"]["secretName"], serving["secretName"]);
    let container = &pod["containers"][0];
    let flag = format!("--tls-dir={}", container["volumeMounts"][0]["mountPath"].as_str().unwrap());
    assert!(container["args"].as_array().unwrap().contains(&json!(flag)));
}

#[test]
fn a_server_outside_the_cluster_gets_no_pods_and_a_namespace_of_kubernetes_is_not_relabelled() {
    let objects = objects(&["--url=https://192.0.2.1:9443/", "--namespace=kube-system"]);
    for kind in ["Deployment", "Service", "PodDisruptionBudget", "Namespace"] {
        assert!(of_kind(&objects, kind).is_empty(), "{kind}");
    }
    let webhook = &of_kind(&objects, "MutatingWebhookConfiguration")[0]["webhooks"][0];
    assert_eq!(webhook["clientConfig"], json!({"url": "https://192.0.2.1:9443/mutate"}));
}

#[test]
fn wrong_flags_are_refused_with_the_reason() {
    for (flags, message) in [
        (&[][..], "<--image <IMAGE>|--url <URL>>"),
        (&[IMAGE, "--url=https://gate.example"], "cannot be used with"),
        (&["--url=https://gate.example", "--replicas=3"], "cannot be used with"),
        (&["--url=http://gate.example"], "the API server calls only https"),
        (&["--image=a b"], "invalid value 'a b' for '--image"),
        (&[IMAGE, "--namespace=Gate"], "invalid value 'Gate' for '--namespace"),
        (&[IMAGE, "--replicas=-1"], "-1 is not in 0.."),
    ] {
        let output = manifests(flags);
        assert!(output.code == Some(2) && output.stdout.is_empty() && output.stderr.contains(message), "{output:?}");
    }
}

#[test]
fn the_built_in_roles_cover_the_namespaced_kinds_only() {
    let ns = shared().namespace("roles");
    for role in ["view", "edit", "admin"] {
        // Bound cluster-wide, so that a rule for a cluster-scoped kind would show.
        let user = format!("{ns}-{role}");
        ns.kubectl(&["create", "clusterrolebinding", &user, "--clusterrole", role, "--user", &user]);
        let may = |verb: &str, resource: &str| {
            let attributes = json!({"group": "stackgate.dev", "resource": resource, "verb": verb});
            let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview",
                "spec": {"user": user, "resourceAttributes": attributes}});
            ns.create(&review)["status"]["allowed"] == true
        };
        eventually("the role to hold", || may("list", "components"), |allowed| *allowed);
        for resource in ["components", "workloadmonitors"] {
            assert_eq!((may("watch", resource), may("patch", resource)), (true, role != "view"), "{role} {resource}");
        }
        for resource in ["templates", "stacks", "versionsets", "configdigests"] {
            assert!(may("get", resource) == (resource == "templates") && !may("create", resource), "{role} {resource}");
        }
    }
}
