//! `stackgate schemas`, on a plain cluster and through a stand-in for kcp.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use serde_json::{Value, json};
use stackgate_harness::{Cluster, ControlPlane, Kcp, Output, Process, eventually};

use crate::STACKGATE;

const WIDGET: &str = "dev.toys.v1.Widget";
const GADGET: &str = "dev.tools.v1.Gadget";

/// `stackgate schemas` with a folder of its own.
struct Export {
    cluster: Cluster,
    dir: PathBuf,
    flags: &'static [&'static str],
}

impl Export {
    fn new(cluster: Cluster, flags: &'static [&'static str]) -> Self {
        Self { dir: cluster.sandbox().path().join("export/schemas"), cluster, flags }
    }

    fn command(&self) -> Command {
        let mut command = self.cluster.command(STACKGATE);
        command.args(["schemas", "--dir"]).arg(&self.dir).args(self.flags);
        command
    }

    fn once(&self) -> Output {
        Output::of(&mut self.command(), "")
    }

    fn watch(&self) -> Process {
        self.cluster.sandbox().spawn("schemas", self.command().arg("--watch"))
    }

    /// Null while there is no file. A file that is there must be whole.
    fn definitions(&self, file: &str) -> Value {
        let Ok(bytes) = fs::read(self.dir.join(file)) else { return Value::Null };
        serde_json::from_slice::<Value>(&bytes).unwrap()["definitions"].take()
    }

    #[track_caller]
    fn wait(&self, file: &str, key: &str, holds: impl Fn(&Value) -> bool) {
        eventually(&format!("{key} in {file} to be as expected"), || self.definitions(file)[key].clone(), holds);
    }

    fn files(&self) -> Vec<String> {
        let entries = fs::read_dir(&self.dir).into_iter().flatten();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.retain(|name| !name.starts_with('.'));
        names.sort();
        names
    }

    fn inode(&self, file: &str) -> u64 {
        fs::metadata(self.dir.join(file)).unwrap().ino()
    }
}

/// A CRD whose preferred version is `v1`, with one field in its spec.
fn crd(group: &str, kind: &str, field: &str) -> String {
    let plural = format!("{}s", kind.to_lowercase());
    let spec = json!({"type": "object", "properties": {field: {"type": "string"}}});
    let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}});
    let version = |name| json!({"name": name, "served": true, "storage": name == "v1", "schema": schema});
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural, "categories": ["toys"]},
            "versions": [version("v1beta1"), version("v1")],
        },
    });
    crd.to_string()
}

fn install_widgets(cluster: &Cluster) {
    cluster.install(&crd("toys.dev", "Widget", "colour"));
    let listed = || cluster.try_kubectl(&["get", "--raw=/apis"], "").stdout;
    eventually("discovery to list the group", listed, |groups| groups.contains(r#""toys.dev/v1""#));
}

fn assert_references_resolve(value: &Value, definitions: &Value) {
    if let Some(reference) = value["$ref"].as_str() {
        let key = reference.strip_prefix("#/definitions/");
        assert!(key.is_some_and(|key| definitions[key].is_object()), "{reference}");
    }
    assert!(!(value["allOf"][0]["$ref"].is_string() && value["allOf"][1].is_null()), "a lone allOf: {value}");
    let fields = value.as_object().into_iter().flat_map(|fields| fields.values());
    fields
        .chain(value.as_array().into_iter().flatten())
        .for_each(|inner| assert_references_resolve(inner, definitions));
}

#[test]
fn one_export_is_whole_sorted_and_written_only_when_it_changes() {
    let cluster = ControlPlane::without_controllers();
    install_widgets(&cluster);
    let export = Export::new(cluster.within("default").as_user("anyone"), &[]);
    export.once().succeeded();

    let all = export.definitions("kubernetes");
    let widget = &all[WIDGET];
    assert_eq!(
        widget["x-kubernetes-group-version-kind"],
        json!([{"group": "toys.dev", "version": "v1", "kind": "Widget"}])
    );
    assert_eq!(widget["x-kubernetes-scope"], "Namespaced");
    assert_eq!(widget["x-kubernetes-categories"], json!(["toys"]));
    assert_eq!(
        widget["properties"]["metadata"]["$ref"],
        "#/definitions/io.k8s.apimachinery.pkg.apis.meta.v1.ObjectMeta"
    );
    assert_eq!(all["dev.toys.v1beta1.Widget"], Value::Null);
    assert_eq!(all["io.k8s.api.core.v1.Node"]["x-kubernetes-scope"], "Cluster");
    assert_eq!(all["io.k8s.api.apps.v1.Deployment"]["x-kubernetes-categories"], json!(["all"]));
    assert_references_resolve(&all, &all);

    let mut sorted = json!({"definitions": all});
    sorted.sort_all_objects();
    let file = export.dir.join("kubernetes");
    assert!(fs::read_to_string(&file).unwrap() == format!("{sorted}\n"), "the file holds more, or is not sorted");
    assert_eq!(fs::metadata(&file).unwrap().mode() & 0o777, 0o644);
    assert_eq!(fs::read_dir(&export.dir).unwrap().count(), 1);

    let written = export.inode("kubernetes");
    assert_eq!(export.once().succeeded().stderr, "");
    assert_eq!(export.inode("kubernetes"), written);

    let elsewhere =
        Export { dir: cluster.sandbox().path().to_owned(), ..Export::new(export.cluster.within("default"), &[]) };
    let notes = cluster.sandbox().write("kubernetes", "my notes");
    let refused = elsewhere.once();
    assert!(refused.code == Some(2) && refused.stderr.contains("is someone else's"), "{refused}");
    assert_eq!(fs::read_to_string(notes).unwrap(), "my notes");

    cluster.stop_api_server();
    let failed = export.once();
    assert!(failed.code == Some(2) && failed.stderr.contains("cannot get /apis"), "{failed}");
    assert_eq!(export.inode("kubernetes"), written);
}

#[test]
fn each_gateway_gets_its_own_layout_and_only_the_credentials_that_were_named() {
    let cluster = ControlPlane::without_controllers();
    let export = Export::new(cluster.within("default"), &[]);
    let path = export.dir.join("kubernetes");
    let run = |flags: &[&str]| Output::of(export.command().args(flags), "");
    let read = || serde_json::from_slice::<Value>(&fs::read(&path).unwrap()).unwrap();
    let decoded = |value: &Value| String::from_utf8(BASE64.decode(value.as_str().unwrap()).unwrap()).unwrap();
    export.once().succeeded();
    let plain = read();

    let warned = run(&["--format=openmfp"]).succeeded();
    assert!(warned.stderr.contains("--gateway-kubeconfig"), "{warned}");
    let file = read();
    assert!(file["definitions"] == plain["definitions"], "the definitions differ");
    let metadata = &file["x-cluster-metadata"];
    assert_eq!((&metadata["host"], &metadata["auth"]), (&json!(cluster.url()), &Value::Null));
    assert!(decoded(&metadata["ca"]["data"]).starts_with("-----BEGIN CERTIFICATE-----"));

    let kubeconfig = cluster.sandbox().write("gateway-kubeconfig", "kind: Config");
    let credentials = format!("--gateway-kubeconfig={}", kubeconfig.display());
    run(&["--format=platform-mesh", &credentials]).succeeded();
    let file = read();
    let schemas = &file["components"]["schemas"];
    let deployment = &schemas["io.k8s.api.apps.v1.Deployment"];
    assert_eq!(deployment["x-kubernetes-scope"], "Namespaced");
    let key = deployment["properties"]["spec"]["allOf"][0]["$ref"].as_str().unwrap();
    assert!(schemas[key]["properties"]["replicas"].is_object(), "{key}");
    let auth = &file["x-cluster-metadata"]["auth"];
    assert_eq!((&auth["type"], &*decoded(&auth["kubeconfig"])), (&json!("kubeconfig"), "kind: Config"));
    assert_eq!(fs::metadata(&path).unwrap().mode() & 0o777, 0o640);

    let refused = run(&[&credentials]);
    assert!(refused.code == Some(2) && refused.stderr.contains("needs --format"), "{refused}");
}

#[test]
fn a_watch_with_the_example_rights_follows_crds_and_outlasts_a_failing_group() {
    let cluster = ControlPlane::without_controllers();
    let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/schemas/gateway.yaml");
    assert_eq!(cluster.accepts(&fs::read_to_string(example).unwrap()), [""; 0]);
    let export = Export::new(cluster.within("gateway").as_service_account("gateway"), &[]);
    let watch = export.watch();
    export.wait("kubernetes", "io.k8s.api.core.v1.Pod", Value::is_object);

    for field in ["colour", "weight"] {
        cluster.install(&crd("toys.dev", "Widget", field));
        export.wait("kubernetes", WIDGET, |widget| widget["properties"]["spec"]["properties"][field].is_object());
    }
    let good = export.definitions("kubernetes")[WIDGET].clone();

    let unserved = json!({
        "metadata": {"labels": {"kube-aggregator.kubernetes.io/automanaged": null}},
        "spec": {"service": {"namespace": "default", "name": "absent"}, "insecureSkipTLSVerify": true},
    });
    cluster.patch("apiservice/v1.toys.dev", &unserved);
    eventually("a warning", || watch.logs(), |log| log.contains("last good definitions: cannot get /apis/toys.dev/v1"));
    cluster.install(&crd("tools.dev", "Gadget", "size"));
    export.wait("kubernetes", GADGET, Value::is_object);
    let all = export.definitions("kubernetes");
    assert_eq!(all[WIDGET], good);
    assert_references_resolve(&all, &all);

    cluster.delete("crd/gadgets.tools.dev");
    export.wait("kubernetes", GADGET, Value::is_null);
    assert!(watch.stop().success());
    assert!(!watch.logs().contains("forbidden"), "{}", watch.logs());

    let restarted = export.once().succeeded();
    assert!(restarted.stderr.contains("/apis/toys.dev/v1"), "{restarted}");
    assert_eq!(export.definitions("kubernetes")[WIDGET], good);
}

fn workspace(path: &str) -> ControlPlane {
    let cluster = ControlPlane::without_controllers();
    cluster.install_crd("kcp-apibindings");
    cluster.install_crd("kcp-logicalclusters");
    create_logical_cluster(&cluster, path);
    bind(&cluster, "tenancy");
    cluster
}

fn create_logical_cluster(cluster: &Cluster, path: &str) {
    let metadata = json!({"name": "cluster", "annotations": {"kcp.io/path": path}});
    cluster.create(&json!({"apiVersion": "core.kcp.io/v1alpha1", "kind": "LogicalCluster", "metadata": metadata}));
}

fn bind(cluster: &Cluster, name: &str) {
    let spec = json!({"reference": {"export": {"name": name}}});
    let binding =
        json!({"apiVersion": "apis.kcp.io/v1alpha1", "kind": "APIBinding", "metadata": {"name": name}, "spec": spec});
    // Whichever version is preferred, this one is served.
    cluster.install(&binding.to_string());
}

fn delete_workspace(cluster: &Cluster) {
    cluster.delete("logicalcluster/cluster");
    for binding in cluster.names("apibindings", "") {
        cluster.delete(&format!("apibinding/{binding}"));
    }
}

#[test]
fn each_kcp_workspace_has_a_file_for_as_long_as_it_exists() {
    let (root, team) = (workspace("ignored"), workspace("root:org:team"));
    let kcp = Kcp::start(&[("root", &root), ("system:admin", &root), ("2x9f", &team)]);
    let export = Export::new(root.by_way_of(&format!("{}/clusters/root", kcp.url())), &["--kcp"]);
    (0..8).for_each(|number| bind(&team, &format!("api-{number}")));
    fs::create_dir_all(&export.dir).unwrap();
    fs::write(export.dir.join("root:foreign"), r#"{"definitions": {}}"#).unwrap();

    let watch = export.watch();
    eventually("both files", || export.files(), |files| *files == ["root", "root:foreign", "root:org:team"]);
    let rebuilds = || kcp.requests().iter().filter(|path| *path == "/clusters/2x9f/openapi/v3/api/v1").count();
    assert_eq!(rebuilds(), 1);

    install_widgets(&team);
    bind(&team, "toys");
    export.wait("root:org:team", WIDGET, Value::is_object);
    assert_eq!(export.definitions("root")[WIDGET], Value::Null);
    assert!(!kcp.requests().iter().any(|path| path.contains("system:")));

    // Root has a binding of the same name, and stays.
    delete_workspace(&team);
    eventually("the file to go", || export.files(), |files| *files == ["root", "root:foreign"]);
    create_logical_cluster(&team, "root:again");
    bind(&team, "tenancy");
    export.wait("root:again", WIDGET, Value::is_object);

    assert!(watch.stop().success());
    delete_workspace(&team);
    let watch = export.watch();
    eventually("the file to go after a restart", || export.files(), |files| *files == ["root", "root:foreign"]);
    watch.assert_running();
}

#[test]
fn a_kcp_workspace_that_fails_keeps_its_file_and_blocks_no_other() {
    let team = workspace("root:team");
    install_widgets(&team);
    let kcp = Kcp::start(&[("root", &team), ("2x9f", &team)]);
    let export = Export::new(team.by_way_of(kcp.url()), &["--kcp"]);
    export.once().succeeded();
    let written = export.inode("root:team");

    kcp.fail("/clusters/2x9f/openapi/v3/apis/toys.dev", 500);
    assert!(export.once().succeeded().stderr.contains("keeps its last good definitions"));
    kcp.fail("/clusters/2x9f/", 403);
    fs::remove_file(export.dir.join("root")).unwrap();
    assert_eq!(export.once().code, Some(1));
    assert_eq!((export.files(), export.inode("root:team")), (vec!["root".into(), "root:team".into()], written));
    kcp.fail("/clusters/2x9f/", 404);
    assert_eq!((export.once().code, export.inode("root:team")), (Some(1), written), "a proxy's 404 is no deletion");
    kcp.mend();

    team.patch("logicalcluster/cluster", &json!({"metadata": {"annotations": {"kcp.io/path": "../outside"}}}));
    let refused = export.once();
    assert!(refused.code == Some(1) && refused.stderr.contains(r#"the path "../outside" is refused"#), "{refused}");
    assert!(!export.dir.join("../outside").exists());

    // A workspace that has lost its last binding still exists.
    team.patch("logicalcluster/cluster", &json!({"metadata": {"annotations": {"kcp.io/path": "root:moved"}}}));
    team.delete("apibinding/tenancy");
    export.once().succeeded();
    assert_eq!(export.files(), ["root", "root:moved"]);
    kcp.fail("/clusters/2x9f/", 403);
    export.once().succeeded();
    assert_eq!(export.files(), ["root"]);
}
