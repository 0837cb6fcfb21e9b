//! The races between answers, watches, lists and restores, each played in a fixed order.

use std::{convert::Infallible, pin::pin};

use futures::FutureExt;
use kube::{client::Body, runtime::watcher::Event};
use serde_json::json;
use stackgate_model::labels;

use super::{
    object::{Object, Wire},
    reflector::OPTIONAL_ATTEMPTS,
    *,
};

const OURS: Reflector = Reflector { kind: Kind::ConfigMap, foreign: false };
const FOREIGN: Reflector = Reflector { kind: Kind::ConfigMap, foreign: true };
const VERSION_SETS: Reflector = Reflector { kind: Kind::VersionSet, foreign: false };
const CERTIFICATES: Reflector = Reflector { kind: Kind::Certificate, foreign: false };

/// A cache that has listed an empty cluster.
fn synced() -> Arc<Caches> {
    let caches = Caches::new(Install::default());
    list_nothing(&caches);
    Arc::new(caches)
}

fn list_nothing(caches: &Caches) {
    for reflector in Reflector::all() {
        list(caches, reflector, &[]);
    }
}

/// Returns the object `shop/web` as this reflector would receive it.
fn web(reflector: Reflector, version: u64) -> Object {
    let manager = if reflector.foreign { "someone" } else { labels::STACKGATE };
    let object = json!({"metadata": {
        "name": "web", "namespace": "shop", "uid": "1", "resourceVersion": version.to_string(),
        "labels": {labels::MANAGED_BY: manager},
    }});
    serde_json::from_str::<Wire<false>>(&object.to_string()).unwrap().0
}

fn id() -> Id {
    Kind::ConfigMap.id("shop", "web")
}

/// Lists `shop/web` at the given version, or nothing.
fn list(caches: &Caches, reflector: Reflector, versions: &[u64]) {
    let mut list = List::default();
    reflector.reflect(Event::Init, &mut list, caches);
    for version in versions {
        reflector.reflect(Event::InitApply(web(reflector, *version)), &mut list, caches);
    }
    reflector.reflect(Event::InitDone, &mut list, caches);
}

fn modified(caches: &Caches, reflector: Reflector, version: u64) {
    reflector.reflect(Event::Apply(web(reflector, version)), &mut List::default(), caches);
}

fn deleted(caches: &Caches, reflector: Reflector, version: u64) {
    reflector.reflect(Event::Delete(web(reflector, version)), &mut List::default(), caches);
}

fn answered(caches: &Caches, version: u64, asked: Instant) {
    caches.learn(&id(), web(OURS, version).json.get(), asked);
}

/// The reflector that the cached object belongs to, and its version.
fn cached(caches: &Caches) -> Option<(Reflector, u64)> {
    Some((Reflector::of(Kind::ConfigMap, &caches.get(&id())?), caches.version(&id())?))
}

/// A moment that is before whatever happens next, however coarse the clock is.
fn just_before() -> Instant {
    let moment = Instant::now();
    while Instant::now() == moment {}
    moment
}

fn allows_writes(caches: &Caches) -> bool {
    caches.status.borrow().allows_writes()
}

/// An API server that answers every request with this code, and is at this revision.
fn api_server(code: u16, revision: u64) -> Client {
    let answer = move |_| async move {
        let body = json!({"code": code, "metadata": {"resourceVersion": revision.to_string()}}).to_string();
        Ok::<_, Infallible>(http::Response::builder().status(code).body(Body::from(body.into_bytes())).unwrap())
    };
    Client::new(tower::service_fn(answer), "default")
}

#[test]
fn an_answer_is_cached_at_once_and_its_watch_event_is_no_second_change() {
    let caches = synced();
    let changes = caches.subscribe();
    answered(&caches, 5, Instant::now());
    assert_eq!(cached(&caches), Some((OURS, 5)));
    modified(&caches, OURS, 5);
    assert_eq!(changes.len(), 1);
}

#[test]
fn a_late_watch_event_does_not_undo_an_answer() {
    let caches = synced();
    answered(&caches, 9, Instant::now());
    modified(&caches, OURS, 5);
    assert_eq!(cached(&caches), Some((OURS, 9)));
    // The object was deleted, and we have made it again.
    deleted(&caches, OURS, 7);
    assert_eq!(cached(&caches), Some((OURS, 9)));
}

#[test]
fn a_late_answer_does_not_undo_a_watch_event() {
    let caches = synced();
    let asked = Instant::now();
    modified(&caches, OURS, 9);
    answered(&caches, 5, asked);
    assert_eq!(cached(&caches), Some((OURS, 9)));
}

#[test]
fn a_late_answer_does_not_bring_back_a_deleted_object() {
    let caches = synced();
    let asked = Instant::now();
    modified(&caches, OURS, 5);
    deleted(&caches, OURS, 6);
    answered(&caches, 5, asked);
    assert_eq!(cached(&caches), None);
}

#[test]
fn a_late_answer_does_not_bring_back_what_a_list_has_found_gone() {
    let caches = synced();
    let asked = just_before();
    list(&caches, OURS, &[]);
    answered(&caches, 5, asked);
    assert_eq!(cached(&caches), None);
}

#[test]
fn an_answer_that_arrives_while_an_older_event_is_decoded_stays() {
    let caches = synced();
    caches.store(OURS, id(), 5, false, |id| {
        answered(&caches, 9, Instant::now());
        caches.get(id)
    });
    assert_eq!(cached(&caches), Some((OURS, 9)));
}

#[test]
fn a_list_announces_only_what_has_changed_and_removes_only_its_own_objects() {
    let caches = synced();
    modified(&caches, OURS, 5);
    let changes = caches.subscribe();
    list(&caches, OURS, &[5]);
    list(&caches, FOREIGN, &[]);
    assert_eq!(cached(&caches), Some((OURS, 5)));
    assert_eq!(changes.len(), 0);

    list(&caches, OURS, &[]);
    assert_eq!(cached(&caches), None);
    assert_eq!(changes.len(), 1);
}

#[test]
fn an_object_that_gains_or_loses_our_label_moves_whichever_watch_is_first() {
    for (from, to) in [(OURS, FOREIGN), (FOREIGN, OURS)] {
        let caches = synced();
        modified(&caches, from, 5);
        deleted(&caches, from, 6);
        modified(&caches, to, 6);
        assert_eq!(cached(&caches), Some((to, 6)));

        let caches = synced();
        modified(&caches, to, 6);
        modified(&caches, from, 5);
        deleted(&caches, from, 6);
        assert_eq!(cached(&caches), Some((to, 6)));
    }
}

#[test]
fn a_label_that_is_removed_and_put_back_survives_a_slow_watch_of_foreign_objects() {
    let caches = synced();
    modified(&caches, OURS, 5);
    deleted(&caches, OURS, 6);
    modified(&caches, OURS, 7);
    modified(&caches, FOREIGN, 6);
    deleted(&caches, FOREIGN, 7);
    assert_eq!(cached(&caches), Some((OURS, 7)));
}

#[test]
fn after_a_restore_an_older_version_wins_even_from_the_other_reflector() {
    for reflector in [OURS, FOREIGN] {
        let caches = synced();
        modified(&caches, OURS, 900);
        caches.reset();
        list(&caches, reflector, &[5]);
        assert_eq!(cached(&caches), Some((reflector, 5)));
        modified(&caches, reflector, 6);
        assert_eq!(cached(&caches), Some((reflector, 6)));
    }
}

#[test]
fn after_a_restore_the_same_version_is_read_again_since_it_may_be_another_edit() {
    let caches = synced();
    modified(&caches, OURS, 900);
    caches.reset();
    let changes = caches.subscribe();
    list(&caches, OURS, &[900]);
    assert_eq!(changes.len(), 1);
}

#[test]
fn an_answer_from_before_a_restore_is_dropped() {
    let caches = synced();
    let asked = just_before();
    caches.reset();
    list(&caches, OURS, &[5]);
    answered(&caches, 900, asked);
    assert_eq!(cached(&caches), Some((OURS, 5)));
}

#[test]
fn another_projects_objects_outlast_a_failed_watch_but_not_a_failed_resync() {
    let caches = synced();
    let certificate = Kind::Certificate.id("shop", "web");
    modified(&caches, CERTIFICATES, 900);
    CERTIFICATES.failed(OPTIONAL_ATTEMPTS, &caches);
    assert!(caches.get(&certificate).is_some());

    caches.reset();
    CERTIFICATES.failed(1, &caches);
    assert!(caches.serves(Kind::Certificate));
    CERTIFICATES.failed(OPTIONAL_ATTEMPTS, &caches);
    assert!(caches.get(&certificate).is_none());
    assert!(!caches.has_listed(Kind::Certificate));
}

#[tokio::test]
async fn after_a_failed_watch_writes_go_on_only_if_the_api_server_is_there_and_has_not_gone_back() {
    for (code, revision, goes_on) in [(200, 900, true), (429, 0, true), (200, 899, false), (503, 0, false)] {
        let caches = synced();
        modified(&caches, VERSION_SETS, 900);
        // A built-in kind may be kept in another etcd.
        modified(&caches, OURS, 5000);
        OURS.failed(1, &caches);
        assert!(!allows_writes(&caches));
        caches.check_failures(&api_server(code, revision)).await;
        assert_eq!(allows_writes(&caches), goes_on, "{code} at {revision}");
    }
}

#[test]
fn work_starts_afresh_once_everything_has_been_listed_again_and_the_replica_stays_ready() {
    let caches = synced();
    let starts = Mutex::new(0);
    let mut running = pin!(caches.whenever_synced(|| {
        *starts.lock() += 1;
        std::future::pending()
    }));
    let mut starts_by_now = || {
        running.as_mut().now_or_never();
        *starts.lock()
    };
    assert_eq!(starts_by_now(), 1);

    caches.invalidate("a test");
    assert_eq!(starts_by_now(), 1);
    caches.reset();
    list(&caches, OURS, &[]);
    assert_eq!(starts_by_now(), 1);
    assert!(caches.filled());

    list_nothing(&caches);
    assert_eq!(starts_by_now(), 2);
}
