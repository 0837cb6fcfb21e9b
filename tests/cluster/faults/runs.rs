//! What must never happen to Jobs and hooks: one that has succeeded runs again, or pods roll past one that has failed.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use stackgate_harness::condition;

/// The migration of the Component `app` always fails in this version.
pub const FAILING_VERSION: &str = "fails";

/// Takes every state of every ReplicaSet.
pub fn check_no_pod_passed_a_failed_hook(states: &[Value]) {
    for set in states.iter().filter(|set| set["metadata"]["labels"]["stackgate.dev/component"] == "app") {
        let image = &set["spec"]["template"]["spec"]["containers"][0]["image"];
        assert_ne!(*image, format!("app:{FAILING_VERSION}"), "pods have rolled past a failed hook: {set}");
    }
}

/// Takes every state of every Job, in order, and returns how many Jobs have succeeded.
pub fn check_none_ran_again(states: &[Value]) -> usize {
    let mut started = BTreeSet::new();
    let mut succeeded = BTreeSet::new();
    let mut last_success = BTreeMap::new();
    for job in states {
        let metadata = &job["metadata"];
        let uid = metadata["uid"].to_string();
        // A Component that is deleted and made again starts afresh.
        let Some(owner) = metadata["ownerReferences"][0]["uid"].as_str() else { continue };
        let key = (owner, metadata["name"].as_str());
        let cause = ["stackgate.dev/run", "stackgate.dev/rerun"].map(|key| &metadata["annotations"][key]);
        if started.insert(uid.clone()) {
            assert_ne!(last_success.get(&key), Some(&cause), "a Job has run again: {job}");
        }
        if condition(job, "Complete")["status"] == "True" && succeeded.insert(uid) {
            last_success.insert(key, cause);
        }
    }
    succeeded.len()
}
