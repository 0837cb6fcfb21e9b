//! Objects that a cluster has stored: dumps of them, and `--from-cluster`.

use serde_json::{Value, json};
use stackgate_harness::{Cluster, Output};

use super::{Imported, TRAVEL};
use crate::{STACKGATE, shared};

const STORE: &str = "
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: store}
spec:
  replicas: 2
  serviceName: members
  selector: {matchLabels: {app: store}}
  template:
    metadata: {labels: {app: store}}
    spec:
      containers: [{name: store, image: 'store:4', volumeMounts: [{name: data, mountPath: /data}]}]
      volumes: [{name: settings, configMap: {name: store-settings}}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: v1
kind: Service
metadata: {name: members}
spec: {clusterIP: None, selector: {app: store}, ports: [{port: 7000}]}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: store-settings}
data: {peers: store-0.members}
---
apiVersion: v1
kind: Secret
metadata: {name: vault}
stringData: {password: kept-0ut-of-sight}
";

/// The travel agency, with a node port that no other test has.
fn running(ns: &Cluster, node_port: &str) {
    ns.accepts(&format!("{}---{STORE}", TRAVEL.replace("30080", node_port)));
    ns.wait_until("statefulset/store", |store| store["status"]["readyReplicas"] == 2);
    ns.wait_until("deployment/cache", |cache| cache["status"]["readyReplicas"] == 1);
}

#[test]
fn a_dump_loses_what_the_server_has_added_and_keeps_a_chosen_node_port() {
    let ns = shared().namespace("dump");
    running(&ns, "30071");
    ns.kubectl(&["expose", "deployment/flights", "--name=flights-debug", "--type=NodePort"]);
    let kinds = "all,configmaps,secrets,serviceaccounts,pvc,ingresses";
    let imported = Imported::of(&ns.kubectl(&["get", kinds, "-o=yaml", "--show-managed-fields"]), &[]);

    let added = [
        "clusterIP: 1",
        "clusterIPs",
        "creationTimestamp",
        "dnsPolicy",
        "imagePullPolicy",
        "ipFamilies",
        "last-applied",
        "managedFields",
        "protocol",
        "resourceVersion",
        "revision",
        "schedulerName",
        "status:",
        "successThreshold",
        "terminationMessage",
        "uid",
        "volumeMode",
        "volumeName",
        "defaultMode",
        "kept-0ut",
    ];
    for field in added {
        assert!(!imported.yaml.contains(field), "{field} is in\n{}", imported.yaml);
    }
    let node_ports: Vec<&str> = imported.yaml.lines().map(str::trim).filter(|line| line.contains("nodePort")).collect();
    assert_eq!(node_ports, ["nodePort: 30071"]);
    assert_eq!(imported.all("Component").len(), 10);
    imported.notes("Pod/store-0", "made by its owner, a StatefulSet");
    imported.notes("Deployment/site", "import it with --adopt");
}

#[test]
fn what_runs_in_a_namespace_becomes_ready_components_and_stays_the_same_objects() {
    let ns = shared().namespace("running");
    running(&ns, "30072");
    let identities = || -> Vec<Value> {
        let kinds = ["deployment", "statefulset", "cronjob", "service", "persistentvolumeclaim", "ingress"];
        let objects = kinds.into_iter().flat_map(|kind| ns.list(kind, ""));
        let identity = |object: Value| {
            let spec = &object["spec"];
            json!([
                object["metadata"]["uid"],
                spec["selector"],
                spec["clusterIP"],
                spec["serviceName"],
                spec["volumeName"]
            ])
        };
        objects.map(identity).collect()
    };
    let before = identities();

    let import = || Output::of(ns.command(STACKGATE).args(["import", "--from-cluster", "-n", ns.name()]), "");
    let imported = Imported::from(import());
    assert!(imported.all("Component").iter().all(|component| component["spec"]["adopt"] == true));
    ns.accepts(&imported.yaml);
    for component in imported.all("Component") {
        ns.wait_ready(&format!("component/{}", component["metadata"]["name"].as_str().unwrap()));
    }
    assert_eq!(identities(), before);
    assert_eq!(ns.get("service/site-public")["spec"]["ports"][0]["nodePort"], 30072);
    assert_eq!(ns.get("configmap/store-settings")["metadata"]["labels"]["stackgate.dev/component"], "store");
    assert!(ns.get("configmap/agency")["metadata"]["labels"].is_null());

    let again = import();
    assert!(again.stdout.is_empty() && again.stderr.contains("is Stackgate's already"), "{again}");
}

#[test]
fn a_user_who_may_not_read_the_workloads_is_told_so() {
    let ns = shared().namespace("closed");
    let mut command = ns.as_user("stranger").command(STACKGATE);
    let output = Output::of(command.args(["import", "--from-cluster", "-n", ns.name()]), "");
    assert!(output.code == Some(2) && output.stderr.contains("you may not read"), "{output}");
}
