//! Seeded property tests: random fleets, edits, failures and restarts, played against [`next`].

use std::collections::BTreeMap;

use fastrand::Rng;
use jiff::SignedDuration;

use super::*;
use crate::{
    Kind, ResolvedComponent, Snapshot,
    api::{Phase, Reason, Step, Turn},
};

const SEEDS: u64 = 48;
/// Every simulation ends long before this many steps.
const MOST_STEPS: usize = 5000;
const TIMEOUT: i64 = 600;

/// A Component, with what only the simulation knows of it.
struct App {
    id: Id,
    object: Value,
    wave: usize,
    /// Whether it is down whatever it runs.
    is_broken: bool,
    /// The revision that its controller has last acted on, and since when it is Ready on that.
    runs: i64,
    ready_since: Option<i64>,
    /// The last revision on which it has been Ready.
    last_good: i64,
}

struct Simulation {
    seed: u64,
    rng: Rng,
    cluster: Snapshot,
    template: Value,
    apps: Vec<App>,
    key: HashKey,
    clocks: Clocks,
    seconds: i64,
    edits: usize,
    max_in_flight: usize,
    is_percentage: bool,
    soak: i64,
    max_failures: usize,
    /// What the Template has last reported. None means `Valid`.
    health: Option<Health>,
    turn_writes: usize,
}

impl Simulation {
    /// A fleet at rest on revision 1.
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let wave_count = rng.usize(0..4);
        let wave = |index| json!({"name": format!("w{index}"), "selector": {"wave": format!("{index}")}, "approve": rng.u8(..4) == 0});
        let waves: Vec<Value> = (0..wave_count).map(wave).collect();
        let is_percentage = rng.bool();
        let max_in_flight = if is_percentage { rng.usize(1..=100) } else { rng.usize(1..4) };
        let soak = rng.i64(0..3) * 30;
        let max_failures = usize::from(rng.u8(..4) == 0);
        let rollout = json!({
            "waves": waves,
            "maxInFlight": if is_percentage { json!(format!("{max_in_flight}%")) } else { json!(max_in_flight) },
            "soak": format!("{soak}s"),
            "maxFailures": max_failures,
            "onFailure": if rng.bool() { "Halt" } else { "Rollback" },
        });
        let pod = json!({"containers": [{"name": "app", "image": "app:{{ .Version }}"}]});
        let spec = json!({"version": "good", "runtime": {"pod": pod}, "rollout": rollout});
        let app = |number| {
            let wave = rng.usize(0..=wave_count);
            let name = format!("app-{number}");
            let metadata =
                json!({"name": name, "namespace": "shop", "generation": 1, "labels": {"wave": wave.to_string()}});
            let object = json!({"metadata": metadata, "spec": {"template": "t"}});
            let id = Kind::Component.id("shop", &name);
            App { id, object, wave, is_broken: rng.u8(..8) == 0, runs: 0, ready_since: None, last_good: 1 }
        };
        let apps = (0..=seed % 12).map(app).collect();
        let mut simulation = Self {
            seed,
            rng,
            cluster: Snapshot::default(),
            template: json!({"metadata": {"name": "t", "uid": "first", "generation": 1}, "spec": spec}),
            apps,
            key: HashKey::new(b"key").unwrap(),
            clocks: Clocks::default(),
            seconds: 0,
            edits: 0,
            max_in_flight,
            is_percentage,
            soak,
            max_failures,
            health: None,
            turn_writes: 0,
        };
        simulation.store_template();
        simulation.reconcile(usize::MAX);
        for index in 0..simulation.apps.len() {
            simulation.store_app(index);
            simulation.progress(index);
            simulation.progress(index);
        }
        simulation
    }

    fn store_template(&mut self) {
        self.cluster.read(Kind::Template.named("t"), &self.template.to_string()).unwrap();
    }

    fn store_app(&mut self, index: usize) {
        let app = &self.apps[index];
        self.cluster.read(app.id.clone(), &app.object.to_string()).unwrap();
    }

    fn annotate(&mut self, key: &str, value: &str) {
        self.template["metadata"]["annotations"][key] = value.into();
        self.store_template();
    }

    fn resume(&mut self) {
        self.annotate(labels::ROLLOUT, "");
        let request = self.rng.u64(..).to_string();
        self.annotate(labels::RESUME, &request);
    }

    fn edit(&mut self, quality: &str) {
        self.edits += 1;
        self.template["spec"]["version"] = format!("{quality}-{}", self.edits).into();
        self.store_template();
    }

    fn state(&self) -> RolloutState {
        let object = self.cluster.get(&Kind::Template.named("t")).unwrap();
        object.revisioned().unwrap().state().unwrap().clone()
    }

    fn is_halted(&self) -> bool {
        self.state().rollout.is_some_and(|rollout| rollout.halted.is_some())
    }

    fn says(&self, reason: Reason) -> bool {
        self.health.as_ref().is_some_and(|health| health.is(reason))
    }

    /// The revision that a Component is resolved to, and whether that is a bad one.
    fn resolved(&self, app: &App) -> (i64, bool) {
        let observed: &dyn Observed = &self.cluster;
        let component = observed.component(&app.id).unwrap();
        let resolved = ResolvedComponent::new(&component, observed);
        assert_eq!(resolved.revision_fault(), None, "seed {}", self.seed);
        let is_bad = resolved.version().unwrap().unwrap().starts_with("bad");
        (resolved.template_revision.unwrap().number.unwrap(), is_bad)
    }

    fn is_ready_on(app: &App, revision: i64) -> bool {
        app.runs == revision && app.ready_since.is_some()
    }

    /// Plays one step of a Component's controller and its pods.
    fn progress(&mut self, index: usize) {
        let (revision, is_bad) = self.resolved(&self.apps[index]);
        let app = &mut self.apps[index];
        let health = if app.is_broken || (app.runs == revision && is_bad) {
            Health::reconciling("CrashLoopBackOff", "it crashes")
        } else if app.runs != revision {
            Reason::Progressing.reconciling("rolling")
        } else {
            app.last_good = revision;
            Reason::Available.ready("")
        };
        app.runs = revision;
        app.ready_since = if health.phase == Phase::Ready { app.ready_since.or(Some(self.seconds)) } else { None };
        let since = Timestamp::UNIX_EPOCH + SignedDuration::from_secs(app.ready_since.unwrap_or_default());
        let conditions = health.conditions(false, 1, &[], since);
        app.object["status"] = json!({"observedGeneration": 1, "templateRevision": revision, "conditions": conditions});
        self.store_app(index);
    }

    /// Plays one round of the Template's controller, and writes only `writes` of the turns that it decides.
    fn reconcile(&mut self, writes: usize) {
        let object = self.cluster.get(&Kind::Template.named("t")).unwrap();
        for write in revision_writes(&object, &self.cluster) {
            match write {
                RevisionWrite::Create { id, object } => self.cluster.read(id, &object.to_string()).unwrap(),
                RevisionWrite::Delete { id, .. } => drop(self.cluster.remove(&id)),
                RevisionWrite::Adopt { .. } => {}
            }
        }
        let now = Timestamp::from_second(self.seconds).unwrap();
        let mut decision = next(&object, &self.cluster, &self.key, &mut self.clocks, now);
        self.health = decision.health;
        if let Some(patch) = decision.patch {
            self.annotate(
                labels::ROLLOUT_STATE,
                patch["metadata"]["annotations"][labels::ROLLOUT_STATE].as_str().unwrap(),
            );
        }
        self.rng.shuffle(&mut decision.turns);
        for (id, patch) in decision.turns.iter().take(writes) {
            let index = self.apps.iter().position(|app| app.id == *id).unwrap();
            let (before, _) = self.resolved(&self.apps[index]);
            self.apps[index].object["metadata"]["annotations"] = patch["metadata"]["annotations"].clone();
            self.store_app(index);
            self.turn_writes += 1;
            if self.resolved(&self.apps[index]).0 > before {
                self.check_move(&self.apps[index]);
            }
        }
    }

    fn turn(&self, app: &App) -> Turn {
        let observed: &dyn Observed = &self.cluster;
        Turn::read(&observed.component(&app.id).unwrap(), Kind::Template, "t").unwrap_or_default()
    }

    /// The properties that hold whenever a Component has just been moved forward.
    fn check_move(&self, moved: &App) {
        let seed = self.seed;
        let state = self.state();
        let target = state.revision;
        let rollout = state.rollout.expect("a rollout");
        assert_eq!(rollout.halted, None, "seed {seed}: {} has moved after a halt", moved.id);
        assert!(!state.paused && !rollout.restored, "seed {seed}: {} has moved during a pause", moved.id);

        let healthy = || self.apps.iter().filter(|app| !app.is_broken);
        let has_failed = |app: &App| self.turn(app).step == Step::Failed;
        let wave_size = self.apps.iter().filter(|app| app.wave == rollout.wave).count();
        let limit = if self.is_percentage { (wave_size * self.max_in_flight / 100).max(1) } else { self.max_in_flight };
        let is_in_flight = |app: &&App| {
            let is_of_this_attempt = self.turn(app).attempt == rollout.attempt;
            self.resolved(app).0 == target && is_of_this_attempt && !Self::is_ready_on(app, target) && !has_failed(app)
        };
        let in_flight = healthy().filter(is_in_flight).count();
        assert!(moved.is_broken || in_flight <= limit, "seed {seed}: {in_flight} are in flight, and {limit} may be");

        if self.turn(moved).first {
            return;
        }
        for earlier in healthy().filter(|app| app.wave < moved.wave && !has_failed(app)) {
            let has_soaked = earlier.ready_since.is_some_and(|since| since + self.soak <= self.seconds);
            assert!(earlier.runs == target && has_soaked, "seed {seed}: {} has overtaken {}", moved.id, earlier.id);
        }
        let is_gated = self.template["spec"]["rollout"]["waves"][moved.wave]["approve"] == true;
        assert!(!is_gated || rollout.approved > moved.wave, "seed {seed}: {} was not approved", moved.id);
    }

    /// One random event. Each Component's controller gets its turn well within the timeout.
    fn step(&mut self) {
        match self.rng.u8(..20) {
            0 => {
                let writes = self.rng.usize(..3);
                self.reconcile(writes);
                self.clocks = Clocks::default();
                self.seconds += self.rng.i64(0..2 * TIMEOUT);
            }
            1..4 => {
                for index in 0..self.apps.len() {
                    self.progress(index);
                }
                self.seconds += self.rng.i64(1..40);
            }
            4..12 => self.reconcile(usize::MAX),
            _ => {
                let index = self.rng.usize(..self.apps.len());
                self.progress(index);
            }
        }
    }

    /// Runs until the rollout has finished or halted, and approves each wave that waits.
    fn settle(&mut self) {
        for _ in 0..MOST_STEPS {
            self.reconcile(usize::MAX);
            if self.health.is_none() || self.is_halted() {
                return;
            }
            if self.says(Reason::RolloutPaused) {
                self.resume();
            }
            // The timeout restarts with each new leader, so restarts have to be rare here.
            if self.rng.u8(..10) == 0 {
                self.step();
            }
            for index in 0..self.apps.len() {
                self.progress(index);
            }
            self.seconds += TIMEOUT / 10;
        }
        panic!("seed {}: the rollout does not end: {:?}", self.seed, self.health);
    }

    fn assert_finished(&self) {
        let seed = self.seed;
        assert_eq!(self.health, None, "seed {seed}");
        let newest = self.state().revision;
        for app in &self.apps {
            assert_eq!(app.runs, newest, "seed {seed}: {}", app.id);
            // The rollout does not wait for one that was not Ready beforehand.
            assert!(app.ready_since.is_some() || self.turn(app).step == Step::Passed, "seed {seed}: {}", app.id);
        }
    }
}

#[test]
fn a_good_edit_always_finishes_whatever_came_before() {
    for seed in 0..SEEDS {
        let mut simulation = Simulation::new(seed);
        for _ in 0..200 {
            match simulation.rng.u8(..100) {
                0 | 1 => simulation.edit("good"),
                2 | 3 => simulation.edit("bad"),
                4 => simulation.annotate(labels::ROLLOUT, labels::PAUSED),
                5..9 => simulation.resume(),
                9 => simulation.settle(),
                _ => simulation.step(),
            }
        }
        simulation.edit("good");
        simulation.settle();
        simulation.assert_finished();
    }
}

#[test]
fn a_bad_edit_halts_and_a_rollback_returns_everyone() {
    for seed in 0..SEEDS {
        let mut simulation = Simulation::new(seed);
        simulation.edit("bad");
        simulation.settle();
        let healthy = simulation.apps.iter().filter(|app| !app.is_broken).count();
        assert_eq!(simulation.is_halted(), healthy > simulation.max_failures, "seed {seed}");
        if !simulation.is_halted() {
            continue;
        }
        for _ in 0..100 {
            simulation.step();
        }
        simulation.reconcile(usize::MAX);
        if simulation.template["spec"]["rollout"]["onFailure"] == "Rollback" {
            assert!(simulation.says(Reason::RolledBack), "seed {seed}: {:?}", simulation.health);
            assert!(simulation.apps.iter().all(|app| app.runs == 1), "seed {seed}");
        } else {
            assert!(simulation.says(Reason::RolloutHalted), "seed {seed}: {:?}", simulation.health);
        }

        // The failed ones are not Ready, and still have to prove the next revision.
        simulation.edit("bad");
        simulation.settle();
        assert!(simulation.is_halted(), "seed {seed}");
        assert!(simulation.apps.iter().all(|app| simulation.turn(app).from == app.last_good), "seed {seed}");
    }
}

#[test]
fn a_rollout_writes_each_component_at_most_twice() {
    for seed in 0..SEEDS {
        let mut simulation = Simulation::new(seed);
        simulation.edit("good");
        simulation.settle();
        simulation.assert_finished();
        assert!(simulation.turn_writes <= 2 * simulation.apps.len(), "seed {seed}: {}", simulation.turn_writes);
    }
}

#[test]
fn nothing_fails_in_a_pause_or_without_a_leader() {
    for seed in 0..SEEDS {
        let mut simulation = Simulation::new(seed);
        simulation.edit("bad");
        simulation.reconcile(usize::MAX);
        simulation.reconcile(usize::MAX);
        simulation.clocks = Clocks::default();
        simulation.seconds += 10 * TIMEOUT;
        simulation.reconcile(usize::MAX);
        simulation.annotate(labels::ROLLOUT, labels::PAUSED);
        simulation.reconcile(usize::MAX);
        simulation.seconds += 10 * TIMEOUT;
        simulation.reconcile(usize::MAX);
        simulation.resume();
        simulation.reconcile(usize::MAX);
        assert_eq!(simulation.state().failed, 0, "seed {seed}");
    }
}

#[test]
fn a_restore_without_status_or_hash_key_moves_nobody_until_it_is_resumed() {
    for seed in 0..SEEDS {
        let mut simulation = Simulation::new(seed);
        simulation.edit("good");
        simulation.reconcile(usize::MAX);
        for _ in 0..simulation.rng.usize(..40) {
            simulation.step();
        }
        let revisions = |simulation: &Simulation| -> BTreeMap<Id, i64> {
            simulation.apps.iter().map(|app| (app.id.clone(), simulation.resolved(app).0)).collect()
        };
        let before = revisions(&simulation);
        simulation.key = HashKey::new(b"another").unwrap();
        simulation.template["metadata"]["uid"] = "second".into();
        simulation.store_template();
        for index in 0..simulation.apps.len() {
            simulation.apps[index].object["status"].take();
            simulation.store_app(index);
        }
        for _ in 0..40 {
            simulation.step();
        }
        assert_eq!(revisions(&simulation), before, "seed {seed}");
        simulation.settle();
        for index in 0..simulation.apps.len() {
            simulation.progress(index);
        }
        simulation.assert_finished();
    }
}

#[test]
fn a_forged_turn_halts_nothing_and_escapes_no_rollout() {
    for seed in 0..SEEDS {
        let mut simulation = Simulation::new(seed);
        simulation.edit("good");
        simulation.reconcile(usize::MAX);
        let step = simulation.rng.choice([Step::Failed, Step::Passed, Step::Trying]).unwrap();
        let index = simulation.rng.usize(..simulation.apps.len());
        let app = &simulation.apps[index];
        if simulation.resolved(app).0 == 2 {
            continue;
        }
        let forged = serde_json::to_string(&Turn { step, wave: 0, ..simulation.turn(app) }).unwrap();
        simulation.apps[index].object["metadata"]["annotations"][labels::TEMPLATE_ROLLOUT] = forged.into();
        simulation.store_app(index);
        simulation.settle();
        simulation.assert_finished();
    }
}
