//! Following etcd's revision, which tells when each write happened and costs the cluster almost nothing.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::Result;
use serde_json::Value;
use stackgate_harness::{Cluster, block_on};

const POLL: Duration = Duration::from_millis(25);
/// The cluster is at rest if it has had only a Lease's renewals during so many polls.
const POLLS_AT_REST: usize = 120;
const LEASE_RENEWALS: u64 = 5;
/// A busy API server can stall for seconds, which looks like rest. So a wait gives up only after this many rests.
const RESTS: usize = 10;

/// etcd's revision at each poll.
#[derive(Default)]
pub struct Timeline(Vec<(Instant, u64)>);

impl Timeline {
    /// Runs `check` each time that the cluster has come to rest, until it succeeds. There is no deadline, since a large
    /// fleet takes minutes to converge.
    pub fn wait_for<T>(&mut self, what: &str, cluster: &Cluster, check: impl Fn() -> Result<T>) -> T {
        let mut rests = 0;
        loop {
            self.record_until_rest(cluster);
            rests += 1;
            match check() {
                Ok(value) => return value,
                Err(error) if rests < RESTS => eprintln!("the cluster rests, but {error:#}"),
                Err(error) => panic!("gave up waiting for {what}: {error:#}"),
            }
        }
    }

    fn record_until_rest(&mut self, cluster: &Cluster) {
        let client = cluster.client();
        let request = http::Request::get("/api/v1/namespaces?limit=1").body(Vec::new()).unwrap();
        let first = self.0.len();
        loop {
            let now = resource_version(&block_on(client.request(request.clone())).unwrap());
            self.0.push((Instant::now(), now));
            let earlier = self.0[first..].iter().nth_back(POLLS_AT_REST);
            if earlier.is_some_and(|(_, earlier)| now - earlier <= LEASE_RENEWALS) {
                return;
            }
            sleep(POLL);
        }
    }

    /// Returns when a poll first showed this revision.
    pub fn first_seen(&self, revision: u64) -> Instant {
        self.0.iter().find(|(_, seen)| *seen >= revision).map_or_else(Instant::now, |(at, _)| *at)
    }
}

pub fn resource_version(object: &Value) -> u64 {
    object["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap()
}
