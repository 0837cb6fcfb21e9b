//! `make demo`: Stackgate at work on a throwaway control plane.

use std::{
    env,
    io::{self, IsTerminal},
    path::Path,
};

use anyhow::{Context, Result, bail};
use stackgate_harness::{Cluster, Setup, Tool, Tools, block_on};

const MISTAKES: &str = "\
apiVersion: stackgate.dev/v1alpha1
kind: Component
metadata:
  name: checkout
spec:
  template: web
  variables:
    wrokers: 4
    memory: 2Gx
";

fn main() -> Result<()> {
    let args: Vec<_> = env::args_os().skip(1).collect();
    let [stackgate, example] = &args[..] else {
        bail!("usage: stackgate-demo STACKGATE examples/shop.yaml (or run `make demo`)");
    };
    let example = Path::new(example);
    let yaml = std::fs::read_to_string(example).with_context(|| format!("cannot read {}", example.display()))?;
    // Here, a tool that cannot be had is a plain error rather than a panic.
    for tool in [Tool::Etcd, Tool::KubeApiserver, Tool::KubeControllerManager, Tool::Kubectl] {
        Tools::from_env()?.fetch(tool)?;
    }

    println!("Starting Kubernetes {} and Stackgate on 127.0.0.1.", Tool::KubeApiserver.version());
    println!("The control plane is real. The pods are simulated: no image is pulled and no container runs.");
    let cluster = Setup::new(stackgate).start();
    let shop = cluster.within("shop");

    step("Two Templates, and a Stack with a Component of each", &format!("apply -f {}", example.display()));
    let applied = shop.apply(&yaml, &[]).succeeded();
    print!("{}{}", applied.stderr, applied.stdout);

    step("Mistakes are refused, each with its field and its fix", &format!("apply -f - <<EOF\n{MISTAKES}EOF"));
    println!("{}", shop.rejects(MISTAKES, "spec.variables.wrokers", "workers"));

    let template = "{{range $key, $value := .metadata.labels}}{{$key}}: {{$value}}\n{{end}}\
        {{range $key, $value := .metadata.annotations}}{{$key}}: {{$value}}\n{{end}}";
    step("What is admitted gets labels and annotations", "get component storefront -o yaml | grep '^ *stackgate.dev/'");
    let metadata = shop.kubectl(&["get", "component", "storefront", "-o=go-template", "--template", template]);
    for line in metadata.lines().filter(|line| line.starts_with("stackgate.dev/")) {
        println!("    {line}");
    }

    shop.wait_ready("component/db");
    shop.wait_ready("component/storefront");
    show(&shop, "It gets its children, with simulated pods", "deployments,services,configmaps,secrets,pvc,pods");
    show(&shop, "And it becomes Ready", "stacks,components");

    if !(io::stdin().is_terminal() && io::stdout().is_terminal()) {
        println!("\nThere is no terminal, so the demo ends here. In one, it keeps the cluster for you to try.");
        return Ok(());
    }
    let kubectl = Tool::Kubectl.path();
    let folders = [&kubectl, Path::new(stackgate)].map(|program| program.parent().unwrap_or(program));
    println!("\nTry it from another terminal:\n");
    println!("  export KUBECONFIG={}", quote(shop.kubeconfig()));
    println!("  export PATH={}:\"$PATH\"", folders.map(quote).join(":"));
    println!("  kubectl edit component storefront");
    println!("  kubectl apply -f examples/forum.yaml   # a StatefulSet, a migration hook, workers and CronJobs");
    println!("\nCtrl-C stops everything and removes its data.");
    Ok(block_on(tokio::signal::ctrl_c())?)
}

fn step(title: &str, command: &str) {
    println!("\n# {title}\n$ kubectl {command}");
}

fn show(cluster: &Cluster, title: &str, kinds: &str) {
    step(title, &format!("get {kinds}"));
    print!("{}", cluster.kubectl(&["get", kinds]));
}

/// A path as one shell word.
fn quote(path: &Path) -> String {
    format!("'{}'", path.display().to_string().replace('\'', r"'\''"))
}
