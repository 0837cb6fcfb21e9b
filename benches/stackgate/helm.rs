//! Helm as a peer: 200 releases of a chart that gives the same objects as the Template, against 200 Components.

use std::{
    path::{Path, PathBuf},
    thread,
    time::Instant,
};

use serde_json::{Value, json};
use stackgate_harness::{Cluster, Output, Tool, contains};

use crate::{
    figures::{Samples, Target, speedup},
    fleet::{create_namespaces, names, seconds_to_converge},
    load::{component, template},
    setup,
};

const INSTANCES: usize = 200;
const STACKGATE: &str = env!("CARGO_BIN_EXE_stackgate");
/// What each Component sets.
const VALUES: &str = "replicas=2,workers=4,memory=256Mi,config.greeting=welcome";

fn chart() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("benches/stackgate/chart")
}

fn helm(cluster: &Cluster, verb: &str, namespace: &str, name: &str, values: &str) -> String {
    let mut command = cluster.command(Tool::Helm.path());
    command.args([verb, name]).arg(chart()).args(["--namespace", namespace, "--set", VALUES, "--set", values]);
    Output::of(&mut command, "").succeeded().stdout
}

/// Runs helm once for each instance, on all cores at once, and returns the seconds that this took.
fn helm_for_each(cluster: &Cluster, verb: &str, version: &str) -> f64 {
    let instances: Vec<_> = names(INSTANCES).collect();
    let cores = thread::available_parallelism().unwrap().get();
    let started = Instant::now();
    thread::scope(|scope| {
        for share in instances.chunks(INSTANCES.div_ceil(cores)) {
            scope.spawn(move || {
                for (namespace, name) in share {
                    helm(cluster, verb, namespace, name, &format!("version={version}"));
                }
            });
        }
    });
    started.elapsed().as_secs_f64()
}

fn components() -> String {
    let documents = names(INSTANCES).map(|(namespace, name)| serde_saphyr::to_string(&component(&namespace, &name)));
    documents.map(Result::unwrap).collect::<Vec<_>>().join("---\n")
}

/// Fails unless the chart renders the same objects as the Template. Only labels and annotations may differ.
fn assert_same_objects(by_helm: &str, by_stackgate: &str) {
    let by_name = |text: &str| {
        let mut objects: Vec<Value> = serde_saphyr::from_multiple(text).unwrap();
        objects.sort_by_key(|object| (object["kind"].to_string(), object["metadata"]["name"].to_string()));
        objects
    };
    let [by_helm, by_stackgate] = [by_helm, by_stackgate].map(by_name);
    assert_eq!(by_helm.len(), by_stackgate.len());
    for (mut theirs, mut ours) in by_helm.into_iter().zip(by_stackgate) {
        for object in [&mut theirs, &mut ours] {
            object["metadata"] = json!({"name": object["metadata"]["name"]});
            if let Some(metadata) = object.pointer_mut("/spec/template/metadata") {
                metadata.take();
            }
        }
        assert!(contains(&theirs, &ours) && contains(&ours, &theirs), "the chart gives {theirs}, and we give {ours}");
    }
}

#[derive(Default)]
struct Seconds {
    install: Samples,
    upgrade: Samples,
    render: Samples,
}

fn measure_stackgate(seconds: &mut Seconds) -> String {
    let cluster = setup().start();
    create_namespaces(&cluster, INSTANCES);
    let [first, second] = ["1.27", "1.28"].map(template);
    let everything = format!("{}---\n{}", serde_saphyr::to_string(&first).unwrap(), components());
    // Helm applies on the server too.
    let apply = |yaml: &str| drop(cluster.apply(yaml, &["--server-side"]).succeeded());
    seconds.install.push(seconds_to_converge(&cluster, &first, || apply(&everything)));
    seconds.upgrade.push(seconds_to_converge(&cluster, &second, || apply(&second.to_string())));

    let started = Instant::now();
    let rendered = Output::of(cluster.command(STACKGATE).args(["render", "-"]), &everything).succeeded();
    seconds.render.push(started.elapsed().as_secs_f64());
    rendered.stdout
}

/// Also renders all instances as one release, which spares Helm its 200 starts.
fn measure_helm(seconds: &mut Seconds, as_one_release: &mut Samples) -> String {
    let cluster = setup().install();
    // Helm reads the cluster's API at each start, and should not pay for Stackgate's kinds.
    cluster.kubectl(&["delete", "customresourcedefinitions", "--all"]);
    create_namespaces(&cluster, INSTANCES);
    seconds.install.push(helm_for_each(&cluster, "install", "1.27"));
    seconds.upgrade.push(helm_for_each(&cluster, "upgrade", "1.28"));
    seconds.render.push(helm_for_each(&cluster, "template", "1.27"));

    let instances: Vec<String> = names(INSTANCES).map(|(_, name)| name).collect();
    let started = Instant::now();
    let rendered = helm(&cluster, "template", "default", "all", &format!("instances={{{}}}", instances.join(",")));
    as_one_release.push(started.elapsed().as_secs_f64());
    rendered
}

pub fn run(rounds: usize) {
    let mut ours = Seconds::default();
    let mut theirs = Seconds::default();
    let mut as_one_release = Samples::default();
    for _ in 0..rounds {
        let by_stackgate = measure_stackgate(&mut ours);
        let by_helm = measure_helm(&mut theirs, &mut as_one_release);
        assert_same_objects(&by_helm, &by_stackgate);
    }
    let tenfold = Target::AtLeast(10.0);
    speedup("200 Components, against 200 `helm install`", "s", &ours.install, &theirs.install, tenfold);
    speedup("one Template edit, against 200 `helm upgrade`", "s", &ours.upgrade, &theirs.upgrade, tenfold);
    let [render, one_by_one, as_one_release] =
        [&ours.render, &theirs.render, &as_one_release].map(|seconds| seconds.map(|seconds| 1000.0 * seconds));
    speedup("`render`, against 200 `helm template`", "ms", &render, &one_by_one, Target::AtLeast(50.0));
    speedup("`render`, against one `helm template` that loops over 200", "ms", &render, &as_one_release, Target::None);
}
