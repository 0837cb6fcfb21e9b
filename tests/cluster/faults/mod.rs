//! A model test: random edits and deletions go on while Stackgate and its way to the API server keep failing.
//!
//! A run is rounds of faults. After each round the faults end, and the cluster must come to rest as a fresh plan
//! says. What must never happen, even for a moment, is checked throughout. `docs/testing.md` has the settings.

mod adoption;
mod edits;
mod ledger;
mod neighbours;
mod outages;
mod resources;
mod rest;
mod rollouts;
mod runs;

use std::{
    env,
    io::{self, Write},
    thread,
    time::{Duration, Instant},
};

use fastrand::Rng;
use stackgate_harness::{HelmController, Injected};

use self::{
    adoption::Adoptions, edits::Editor, ledger::Ledger, neighbours::Neighbours, outages::Outage, rollouts::Rollouts,
};
use crate::{neighbours::Mutator, setup};

const ROUND: u64 = 100;
/// What is lost stays lost, so the data need only be looked at after so many faults.
const LOOK_EVERY: usize = 5;
/// A neighbour acts after so many faults.
const NEIGHBOUR_EVERY: usize = 3;
/// With so many faults, the Template with a rollout and the adopted application each get one edit.
const ROLLOUT_AND_ADOPTION_EVERY: usize = 6;
/// The least time between two faults, so that each meets some work.
const PACE: Duration = Duration::from_millis(100);

fn setting(name: &str, default: u64) -> u64 {
    let parse = |text: String| text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number, not {text:?}"));
    env::var(name).map_or(default, parse)
}

/// Shows even if the test passes, unlike the journal of edits and faults.
#[expect(clippy::explicit_write, reason = "the test runner captures `eprintln!`")]
fn announce(line: &str) {
    writeln!(io::stderr(), "faults: {line}").unwrap();
}

#[test]
fn the_cluster_converges_and_loses_nothing_whatever_fails() {
    let (seed, faults) = (setting("STACKGATE_TEST_SEED", 1), setting("STACKGATE_TEST_FAULTS", 60));
    announce(&format!("STACKGATE_TEST_SEED={seed} STACKGATE_TEST_FAULTS={faults}"));
    let mut rng = Rng::with_seed(seed);
    let cluster = setup().with_proxy().crd("flux-helmreleases").without_audit().start();
    let mut ledger = Ledger::default();
    let mut editor = Editor::new(&cluster, rng.fork());
    let jobs = cluster.record("batch", "v1", "Job");
    let replica_sets = cluster.record("apps", "v1", "ReplicaSet");
    editor.furnish(&mut ledger);
    let mut rollouts = Rollouts::start(cluster.namespace("fleet"), rng.fork());
    let mut adoptions = Adoptions::start(cluster.namespace("legacy"), rng.fork());
    let _flux = HelmController::start(editor.home());
    let mut neighbours = Neighbours::new(&cluster, rng.fork());
    // It changes something in every write, and adds to the pods what the plan does not have.
    let _mutator = Mutator::start(editor.home(), |deployment| {
        deployment["spec"]["template"]["metadata"]["labels"]["injected"] = "true".into();
    });
    rest::wait(&cluster, &mut ledger, || rollouts.check());
    ledger.check(&cluster);
    // Each Stack has two claims, a hostPath volume, a key and a key's copy. Two also have a retained resource,
    // and a StatefulSet's claims and key.
    assert!((26..=28).contains(&ledger.guarded()), "{} volumes and keys are watched over", ledger.guarded());

    let (started, mut felt) = (Instant::now(), 0);
    for (round, done) in (0..faults).step_by(ROUND.try_into().unwrap()).enumerate() {
        let count = ROUND.min(faults - done);
        let mut injected = Vec::new();
        // Restarting the API server costs as much as all the other faults of a round.
        for (index, outage) in Outage::deal(&mut rng, count, round % 2 == 0).into_iter().enumerate() {
            println!("{:.1?} {outage:?}", started.elapsed());
            let due = Instant::now() + PACE;
            let edit = || {
                editor.edit(&mut ledger);
                match index % ROLLOUT_AND_ADOPTION_EVERY {
                    1 => rollouts.edit(),
                    4 => adoptions.edit(),
                    _ => {}
                }
            };
            injected.extend(outage.cause(&cluster, edit));
            if index % NEIGHBOUR_EVERY == 0 {
                neighbours.act(&mut ledger);
            }
            if index % LOOK_EVERY == 0 {
                ledger.check(&cluster);
            }
            thread::sleep(due.saturating_duration_since(Instant::now()));
        }
        neighbours.rest();
        cluster.proxy().heal();
        felt += injected.iter().map(Injected::hits).sum::<usize>();
        let healed = Instant::now();
        rollouts.unpause();
        let mut adopted = 0;
        let compared = rest::wait(&cluster, &mut ledger, || {
            adopted = adoptions.check()?;
            rollouts.check()
        });
        let (good, bad) = rollouts.check_history();
        announce(&format!(
            "{adopted} applications were adopted; the canary has had {good} good and {bad} bad versions"
        ));
        runs::check_no_pod_passed_a_failed_hook(&replica_sets.states());
        let successes = runs::check_none_ran_again(&jobs.states());
        assert!(successes > 0, "no Job has run");
        announce(&format!("{successes} Jobs and hooks have succeeded, and none ran again"));
        announce(&format!(
            "{} faults have met {felt} requests and {} edits in {:.0?}; {compared} children were as planned {:.0?} after the last",
            done + count,
            editor.accepted,
            started.elapsed(),
            healed.elapsed(),
        ));
    }

    // In a short run, every bad version may be superseded before it reaches the canary.
    let (good, bad) = rollouts.check_history();
    assert!(faults < 5 * ROUND || (good > 1 && bad > 0), "the canary has had {good} good and {bad} bad versions");
    assert!(faults < ROUND || adoptions.check().unwrap() > 0, "nothing has been adopted");

    editor.delete_everything(&mut ledger);
    rest::wait(&cluster, &mut ledger, || Ok(()));
    assert!(!cluster.stackgate.logs().contains("panicked"), "Stackgate has panicked");
    assert!(felt > 0 && editor.accepted > faults / 3, "too little has happened to prove anything");
}
