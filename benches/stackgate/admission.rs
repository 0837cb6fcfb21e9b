//! What admission adds to an apply, and how many reviews a core answers.

use std::net::SocketAddr;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use stackgate_harness::{Environment, Port, block_on, eventually, eventually_ok};
use stackgate_model::{
    CachedObject, Kind, Observed, Snapshot,
    admission::{Worlds, judge_object},
    decide::children::Manifest,
};

use crate::{
    do_nothing::{self, DryRun},
    figures::{Samples, Target, relative},
    fleet::{cpu_seconds, create_namespace},
    load::{API, component, direct, latencies, post, review, send_all, template},
    setup,
};

const APPLIES: usize = 2000;
const REVIEWS: usize = 40_000;

/// A pair of webhooks, which the API server calls for the namespace of that name.
struct Contender {
    namespace: &'static str,
    url: String,
    /// Whether it is registered as Stackgate is. The baseline has no `matchConditions`.
    conditions: bool,
}

fn register(cluster: &Environment, contenders: &[Contender], ca: &str) {
    let installed: Vec<Value> = serde_saphyr::from_multiple(cluster.stackgate.manifests()).unwrap();
    for (kind, route) in [("MutatingWebhookConfiguration", "mutate"), ("ValidatingWebhookConfiguration", "validate")] {
        let installed = &installed.iter().find(|object| object["kind"] == kind).unwrap()["webhooks"];
        let mut webhooks = Vec::new();
        for Contender { namespace, url, conditions } in contenders {
            for mut webhook in installed.as_array().unwrap().clone() {
                webhook["name"] = format!("{namespace}.{}", webhook["name"].as_str().unwrap()).into();
                webhook["namespaceSelector"] = json!({"matchLabels": {"kubernetes.io/metadata.name": namespace}});
                webhook["clientConfig"] =
                    json!({"url": format!("{url}/{route}"), "caBundle": BASE64_STANDARD.encode(ca)});
                webhook.as_object_mut().unwrap().retain(|field, _| *conditions || field != "matchConditions");
                webhooks.push(webhook);
            }
        }
        cluster.patch(&format!("{}/stackgate", kind.to_lowercase()), &json!({"webhooks": webhooks}));
    }
}

/// What preflight sends for the Component in this namespace: each child, and a pod.
fn dry_runs(namespace: &str) -> Vec<DryRun> {
    let mut world = Snapshot::default();
    world.read(Kind::Template.named("web"), &template("1.27").to_string()).unwrap();
    world.read(Kind::ServiceAccount.id(namespace, "default"), r#"{"metadata": {}}"#).unwrap();
    let id = Kind::Component.id(namespace, "storefront");
    let new = CachedObject::read(&id, &component(namespace, "storefront").to_string(), world.install()).unwrap();
    let manifests = judge_object(&new, None, &world).plans.unwrap().dry_runs(Worlds::unchanged(&world));
    let dry_run = |Manifest { id, body, .. }| {
        let collection = id.requests().url_path;
        let (method, path, content_type) = if id.kind == Kind::Pod {
            ("POST", format!("{collection}?"), "application/json")
        } else {
            ("PATCH", format!("{collection}/{}?force=true&", id.name), "application/apply-patch+yaml")
        };
        let path = format!("{path}dryRun=All&fieldManager=stackgate");
        DryRun { method: method.to_owned(), path, content_type: content_type.to_owned(), body }
    };
    manifests.into_iter().map(dry_run).collect()
}

pub fn run(rounds: usize) {
    let cluster = setup().install();
    let key = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let (ca, folder) = (key.cert.pem(), cluster.sandbox().path().display().to_string());
    cluster.sandbox().write("tls.crt", &ca);
    cluster.sandbox().write("tls.key", key.signing_key.serialize_pem());

    let [plain, preflight] = [false, true].map(|preflight| {
        let replica = cluster.stackgate.replica();
        replica.spawn(&["--tls-dir", &folder, &format!("--preflight={preflight}")]);
        replica.wait_ready();
        replica
    });
    let port = Port::reserve();
    let contender = |namespace, address: SocketAddr, path, conditions| {
        create_namespace(&cluster, namespace);
        Contender { namespace, url: format!("https://{address}{path}"), conditions }
    };
    let contenders = [
        contender("nothing", port.address(), "", false),
        contender("replay", port.address(), do_nothing::REPLAY, true),
        contender("plain", plain.address(), "", true),
        contender("preflight", preflight.address(), "", true),
        contender("floor", port.address(), do_nothing::PREFLIGHT, true),
    ];
    register(&cluster, &contenders[2..=2], &ca);
    eventually_ok("the API server to call Stackgate", || cluster.try_create(&template("1.27")));

    // As the API server sends it: with the managed fields and the copy that kubectl adds.
    let object = component("plain", "storefront");
    let flags = ["--dry-run=server", "--output=json", "--show-managed-fields"];
    let stamped: Value = serde_json::from_str(&cluster.apply(&object.to_string(), &flags).succeeded().stdout).unwrap();
    let mut unstamped = object.clone();
    unstamped["metadata"]["managedFields"] = stamped["metadata"]["managedFields"].clone();
    let pair = vec![review("/mutate", &unstamped, None), review("/validate", &stamped, None)];

    let answer: Value = block_on(direct(plain.address(), ca.as_bytes()).request(pair[0].clone())).unwrap();
    let mut command = cluster.sandbox().command(std::env::current_exe().unwrap());
    command.args([do_nothing::COMMAND, &port.to_string(), &folder, answer["response"]["patch"].as_str().unwrap()]);
    command.env("KUBECONFIG", cluster.stackgate.account().kubeconfig());
    cluster.sandbox().write(do_nothing::DRY_RUNS, json!(dry_runs("floor")).to_string());
    let floor = cluster.sandbox().spawn("do-nothing", &mut command);
    register(&cluster, &contenders, &ca);
    let tried = || cluster.apply(&component("replay", "a").to_string(), &["--dry-run=server", "--output=yaml"]);
    eventually("the API server to call the baseline", tried, |output| output.stdout.contains("config-hash"));

    let requests = contenders.map(|Contender { namespace, .. }| {
        let path = format!("{API}/namespaces/{namespace}/components?dryRun=All");
        (cluster.client(), post(&path, &component(namespace, "storefront")))
    });
    let (mut p50, mut p99) = <([Samples; 5], [Samples; 5])>::default();
    latencies(&requests, APPLIES / 5);
    for _ in 0..rounds {
        for (who, samples) in latencies(&requests, APPLIES).iter().enumerate() {
            p50[who].push(samples.median());
            p99[who].push(samples.percentile(99));
        }
    }
    report_latencies(&p50, &p99);

    let mut rates = <[Samples; 2]>::default();
    for _ in 0..rounds {
        for (rate, (address, process)) in
            rates.iter_mut().zip([(port.address(), floor.id()), (plain.address(), plain.process().id())])
        {
            let before = cpu_seconds(process);
            send_all(&direct(address, ca.as_bytes()), std::iter::repeat_n(pair.clone(), REVIEWS / 2));
            rate.push(REVIEWS as f64 / (cpu_seconds(process) - before));
        }
    }
    let [baseline, ours] = &rates;
    relative("reviews a second on one core with `--preflight=false`", "/s", ours, baseline, Target::AtLeast(0.6));
}

/// Takes the figures in the order of the contenders.
fn report_latencies(p50: &[Samples; 5], p99: &[Samples; 5]) {
    let [nothing, replay, plain, preflight, floor] = p50;
    relative("dry-run create, p50, against its floor", "ms", preflight, floor, Target::AtMost(1.3));
    relative("the same, against the do-nothing webhook", "ms", preflight, nothing, Target::None);
    relative("with `--preflight=false`, p50, against replaying the patch", "ms", plain, replay, Target::AtMost(1.05));
    relative("the same, against the do-nothing webhook", "ms", plain, nothing, Target::None);
    let [_, replay, plain, ..] = p99;
    relative("with `--preflight=false`, p99, against replaying the patch", "ms", plain, replay, Target::AtMost(1.3));
}
