//! What goes wrong.

use std::time::Duration;

use fastrand::Rng;
use stackgate_harness::{Environment, Fault, Injected, Requests};

const KINDS: [&str; 20] = [
    "/components",
    "/stacks",
    "/templates",
    "/versionsets",
    "revisions",
    "/configdigests",
    "/workloadmonitors",
    "/helmreleases",
    "/deployments",
    "/statefulsets",
    "/daemonsets",
    "/jobs",
    "/cronjobs",
    "/secrets",
    "/configmaps",
    "/persistentvolume",
    "/services",
    "/networkpolicies",
    "/pods",
    "/namespaces?",
];

#[derive(Debug)]
pub enum Outage {
    Kill,
    RestartApiServer,
    ExpireWatches(&'static str),
    /// One kind's watches break and take this long to come back, so its cache falls behind the others.
    Lag(&'static str, Duration),
    Requests(Requests, Fault),
}

impl Outage {
    /// So many in random order, with some of every sort unless they are very few.
    pub fn deal(rng: &mut Rng, count: u64, restart: bool) -> Vec<Self> {
        let mut deal = |index: u64| {
            let kind = rng.choice(KINDS).unwrap();
            let delay = Duration::from_millis(rng.u64(50..2000));
            let requests = match rng.u8(..6) {
                0 => Requests::to(""),
                1 => Requests::to("").method("DELETE"),
                2 => Requests::to("/status"),
                3 => Requests::to("").method("PATCH"),
                _ => Requests::to(kind),
            };
            let requests = requests.times(rng.usize(1..=3));
            match index % 20 {
                0 => Self::Kill,
                1 if index == 1 && restart => Self::RestartApiServer,
                1 if index == 21 => Self::ExpireWatches(""),
                1..=3 => Self::ExpireWatches(kind),
                4..=5 => Self::Lag(kind, delay),
                6..=7 => Self::Requests(requests.watch(false), Fault::Status(409)),
                8..=9 => Self::Requests(requests, Fault::Status(429)),
                10..=12 => Self::Requests(requests, Fault::Status(rng.choice([500, 503, 504]).unwrap())),
                13..=15 => Self::Requests(requests, Fault::Delay(delay)),
                16 => Self::Requests(requests, Fault::Cut),
                _ => Self::Requests(requests, Fault::LoseAnswer),
            }
        };
        let mut outages: Vec<Self> = (0..count).map(&mut deal).collect();
        rng.shuffle(&mut outages);
        outages
    }

    /// Makes it happen, with `edit` timed so that Stackgate has work in hand, or misses some.
    pub fn cause(self, cluster: &Environment, mut edit: impl FnMut()) -> Option<Injected> {
        let proxy = cluster.proxy();
        cluster.stackgate.process().assert_running();
        let injected = match self {
            Self::Kill => {
                edit();
                cluster.stackgate.kill();
                edit();
                cluster.stackgate.start();
                return None;
            }
            Self::RestartApiServer => {
                edit();
                cluster.restart_api_server();
                cluster.stackgate.wait_until_called();
                None
            }
            Self::ExpireWatches(kind) => {
                proxy.expire_watches(kind);
                None
            }
            Self::Lag(kind, delay) => {
                let slow = proxy.inject(Requests::to(kind).watch(true).times(2), Fault::Delay(delay));
                proxy.cut_watches(kind);
                Some(slow)
            }
            Self::Requests(requests, fault) => Some(proxy.inject(requests, fault)),
        };
        edit();
        injected
    }
}
