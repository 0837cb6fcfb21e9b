use super::*;
use crate::{observed::Content, world::World};

const NOW: &str = "2026-01-01T00:01:00Z";
const ASKED: &str = "2026-01-01T00:00:59Z";

fn digest_of(sources: &[(Kind, &str, Option<&str>)]) -> String {
    let key = HashKey::new(b"key").unwrap();
    let source = |&(kind, name, json): &(Kind, &str, Option<&str>)| {
        let id = kind.id("shop", name);
        let content = json.map(|json| key.content(&id, &Content::decode(kind, json).unwrap().entries));
        (id, content)
    };
    digest(&key, &sources.iter().map(source).collect())
}

#[test]
fn the_digest_is_frozen_because_a_change_would_force_users_releases() {
    let sources = [
        (Kind::Secret, "token", Some(r#"{"data": {"t": "aGk="}}"#)),
        (Kind::ConfigMap, "brand", Some(r#"{"data": {"title": "Shop"}, "binaryData": {"logo": "AAE="}}"#)),
        (Kind::ConfigMap, "missing", None),
    ];
    assert_eq!(digest_of(&sources), "dfd749127b2d932e0a0a75534c2153deb3f6858803198e0525efc062872c31f8");
}

#[test]
fn every_difference_in_content_changes_the_digest_and_none_in_metadata() {
    let of = |json| digest_of(&[(Kind::ConfigMap, "a", json)]);
    let contents = [
        "{}",
        r#"{"data": {"a": ""}}"#,
        r#"{"data": {"a": "bc"}}"#,
        r#"{"data": {"ab": "c"}}"#,
        r#"{"data": {"a": "", "bc": ""}}"#,
        r#"{"binaryData": {"a": "YmM="}}"#,
    ];
    let all: std::collections::BTreeSet<String> = contents.into_iter().map(Some).chain([None]).map(of).collect();
    assert_eq!(all.len(), contents.len() + 1);
    assert_eq!(of(Some("{}")), of(Some(r#"{"metadata": {"labels": {"a": "b"}, "resourceVersion": "7"}, "data": {}}"#)));
}

#[test]
fn sources_that_are_never_quiet_still_get_through() {
    let wait =
        |last, first| debounce(Duration::from_secs(2), Duration::from_secs(last), Duration::from_secs(first)).as_secs();
    assert_eq!([wait(0, 0), wait(1, 30), wait(2, 30), wait(0, 59), wait(0, 60)], [2, 1, 0, 1, 0]);
}

/// Builds a release at revision 5, modified by `words`. `asked` is a request for the present digest, made a second ago.
fn release(name: &str, words: &str) -> String {
    let mut annotations = json!({"digest.stackgate.dev/d": "old"});
    let mut status = json!({"history": [{"version": 5, "status": "deployed", "firstDeployed": "May"}]});
    let mut spec = json!({});
    for word in words.split_whitespace() {
        let request =
            |at, attempt| json!({"at": at, "revision": 5, "installed": "May", "attempt": attempt}).to_string().into();
        match word.split_once('=').unwrap_or((word, "")) {
            ("asked", _) => {
                annotations =
                    json!({"digest.stackgate.dev/d": "new", labels::REQUESTED_AT: ASKED, labels::FORCE_AT: ASKED});
                annotations["forced.stackgate.dev/d"] = request(ASKED, 1);
            }
            ("long-ago", attempt) => {
                annotations["forced.stackgate.dev/d"] = request("2026-01-01T00:00:00Z", attempt.parse().unwrap());
            }
            ("last-attempt", generation) => {
                let seen = json!({"generation": generation.parse::<i64>().unwrap(), "readySince": ""});
                let request = json!({"at": "2026-01-01T00:00:00Z", "revision": 5, "attempt": 3, "lastSeen": seen});
                annotations["forced.stackgate.dev/d"] = request.to_string().into();
            }
            ("retries", retries) => spec["upgrade"]["remediation"]["retries"] = retries.parse::<i64>().unwrap().into(),
            ("ignore-tests", _) => spec["test"] = json!({"ignoreFailures": true}),
            ("tests-failed", _) => status["history"][0]["testHooks"] = json!({"smoke": {"phase": "Failed"}}),
            ("new-values", _) => status["history"][0]["configDigest"] = "other".into(),
            (type_ @ ("Stalled" | "Remediated"), reason) => {
                let condition = json!({"type": type_, "status": "True", "reason": reason});
                status["conditions"].as_array_mut().unwrap().push(condition);
            }
            ("digest", digest) => annotations["digest.stackgate.dev/d"] = digest.into(),
            ("unannotated", _) => annotations = json!({}),
            ("overwritten", _) => annotations[labels::REQUESTED_AT] = "by hand".into(),
            ("handled", _) => status["lastHandledForceAt"] = ASKED.into(),
            ("uninstalled", _) => status["history"] = json!([]),
            ("suspend", value) => spec["suspend"] = if value.is_empty() { true.into() } else { value.into() },
            ("reconciling", _) => {
                let reconciling = json!({"type": "Reconciling", "status": "True", "reason": "Progressing"});
                status["conditions"] = json!([{"type": "Ready", "status": "True"}, reconciling]);
            }
            (ready @ ("True" | "False" | "Unknown"), reason) => {
                status["conditions"] = json!([{"type": "Ready", "status": ready, "reason": reason}]);
            }
            (version, outcome) => {
                let (outcome, action) = if outcome == "rollback" { ("deployed", outcome) } else { (outcome, "") };
                let revision = json!({"version": version.parse::<i64>().unwrap(), "status": outcome, "action": action});
                status["history"].as_array_mut().unwrap().insert(0, revision);
            }
        }
    }
    let metadata = json!({"name": name, "resourceVersion": "9", "annotations": annotations});
    json!({"kind": "HelmRelease", "metadata": metadata, "spec": spec, "status": status}).to_string()
}

fn upgrades(limit: Option<i32>, releases: &[&str]) -> ForcedUpgrades<'static> {
    upgrades_after(&Value::Null, limit, releases)
}

fn upgrades_after(status: &Value, limit: Option<i32>, releases: &[&str]) -> ForcedUpgrades<'static> {
    let spec = json!({"sources": [], "targets": [{"namespace": "shop"}], "maxInFlight": limit});
    let object = json!({"metadata": {"name": "d"}, "spec": spec, "status": status});
    let bystander = World::of("{kind: HelmRelease, metadata: {name: bystander, namespace: other}}");
    let world = releases
        .iter()
        .zip('a'..)
        .fold(bystander, |world, (words, name)| world.with(&release(&name.to_string(), words)));
    ForcedUpgrades::new(
        &ConfigDigest::decode(&object.to_string()).unwrap(),
        "new",
        world.observed(),
        NOW.parse().unwrap(),
    )
}

#[test]
fn a_release_is_current_only_once_flux_has_really_upgraded_it() {
    let dropped = |attempt, seconds| ReleaseState::Dropped { attempt, wait: Duration::from_secs(seconds) };
    for (words, expected) in [
        ("", ReleaseState::Due { in_flight: false }),
        ("unannotated", ReleaseState::Due { in_flight: false }),
        ("digest=new", ReleaseState::Current),
        ("uninstalled", ReleaseState::NotInstalled),
        ("unannotated uninstalled Unknown", ReleaseState::NotInstalled),
        ("uninstalled Unknown", ReleaseState::Busy { in_flight: false }),
        ("6=pending-upgrade", ReleaseState::Busy { in_flight: false }),
        ("suspend", ReleaseState::Suspended),
        ("suspend=garbage", ReleaseState::Unreadable),
        ("asked", ReleaseState::Requested),
        ("asked False=UpgradeFailed", ReleaseState::Requested),
        ("asked digest=old", ReleaseState::Due { in_flight: true }),
        ("asked digest=old handled Unknown", ReleaseState::Busy { in_flight: true }),
        ("asked handled Unknown", ReleaseState::Upgrading),
        ("asked handled", dropped(1, 2)),
        ("asked overwritten", dropped(1, 2)),
        ("asked handled long-ago=20", dropped(20, 0)),
        ("asked handled long-ago=99 False=DependencyNotReady", ReleaseState::Blocked),
        ("asked handled False=SourceNotReady", ReleaseState::Blocked),
        ("asked handled False=AccessDenied Stalled=AccessDenied", ReleaseState::Blocked),
        ("asked handled last-attempt=0", ReleaseState::Ignored),
        ("asked handled last-attempt=7", dropped(3, 0)),
        ("asked handled last-attempt=0 6=deployed", ReleaseState::Current),
        ("asked handled Unknown Stalled=RetriesExceeded", ReleaseState::Failed),
        ("Unknown Stalled=RetriesExceeded", ReleaseState::Due { in_flight: false }),
        ("uninstalled Unknown Stalled=RetriesExceeded", ReleaseState::Due { in_flight: false }),
        ("asked handled suspend", ReleaseState::Suspended),
        ("asked handled 6=deployed", ReleaseState::Current),
        ("asked handled 6=deployed suspend", ReleaseState::Current),
        ("asked handled 6=deployed Unknown=AwaitingTests", ReleaseState::Upgrading),
        ("asked handled 6=failed", ReleaseState::Failed),
        ("asked handled False=UpgradeFailed", ReleaseState::Failed),
        ("asked handled 6=failed 7=rollback", ReleaseState::Failed),
        ("asked handled 6=failed 7=deployed False=RollbackSucceeded", ReleaseState::Failed),
        ("asked handled 6=deployed False=TestFailed", ReleaseState::Failed),
        ("asked handled 6=failed 7=deployed", ReleaseState::Current),
        ("asked handled 6=deployed 7=failed False=UpgradeFailed", ReleaseState::Current),
        ("asked handled uninstalled 1=deployed", ReleaseState::Current),
        ("asked handled uninstalled 5=deployed", ReleaseState::Current),
        ("asked handled 6=superseded 7=rollback", ReleaseState::Failed),
        ("asked handled 6=superseded 7=failed False=RollbackFailed", ReleaseState::Failed),
        ("asked handled 6=superseded 7=superseded 8=rollback", ReleaseState::Current),
        ("asked handled long-ago=1 reconciling", ReleaseState::Upgrading),
        ("uninstalled False=InstallFailed", ReleaseState::Due { in_flight: false }),
    ] {
        assert_eq!(upgrades(None, &[words]).targets[0].state, expected, "{words}");
    }
}

#[test]
fn a_rollback_is_told_from_an_upgrade_without_the_action_that_flux_2_8_records() {
    for (words, expected) in [
        ("6=failed 7=deployed Unknown=Progressing Remediated=RollbackSucceeded", ReleaseState::Failed),
        ("6=failed 7=deployed Unknown=Progressing", ReleaseState::Failed),
        ("6=failed 7=deployed False=SourceNotReady Remediated=RollbackSucceeded", ReleaseState::Failed),
        ("6=failed 7=deployed True=UpgradeSucceeded retries=1", ReleaseState::Failed),
        ("6=superseded tests-failed 7=deployed True=UpgradeSucceeded retries=1", ReleaseState::Failed),
        ("6=failed 7=deployed 8=failed False=UpgradeFailed", ReleaseState::Failed),
        ("uninstalled 7=superseded 8=failed 9=deployed False=RollbackSucceeded", ReleaseState::Failed),
        ("6=failed 7=deployed True=UpgradeSucceeded", ReleaseState::Current),
        ("6=failed 7=deployed new-values True=UpgradeSucceeded retries=1", ReleaseState::Current),
        ("6=failed 7=superseded 8=deployed True=UpgradeSucceeded retries=1", ReleaseState::Current),
        ("6=deployed tests-failed ignore-tests True=UpgradeSucceeded retries=1", ReleaseState::Current),
        ("6=failed 7=deployed Unknown=Progressing digest=old", ReleaseState::Busy { in_flight: true }),
    ] {
        assert_eq!(upgrades(None, &[&format!("asked handled {words}")]).targets[0].state, expected, "{words}");
    }
}

#[test]
fn places_go_to_as_many_as_max_in_flight_allows() {
    let (done, failed, dropped) = ("asked 6=deployed", "asked handled 6=failed", "asked handled long-ago=1");
    let waiting = "asked handled long-ago=1 False=DependencyNotReady";
    for (limit, releases, patched, reason) in [
        (None, &["", "", done][..], "ab", "Progressing"),
        (Some(2), &["", "", ""], "ab", "Progressing"),
        (Some(2), &["", "", "asked"], "a", "Progressing"),
        (Some(1), &["", dropped], "b", "Progressing"),
        (Some(1), &["", "asked digest=old"], "b", "Progressing"),
        (Some(1), &["asked handled suspend", "suspend", "suspend=garbage", ""], "d", "Progressing"),
        (Some(1), &["uninstalled", "", ""], "ab", "Progressing"),
        (Some(1), &["False=DependencyNotReady", ""], "b", "Progressing"),
        (Some(1), &["", "6=failed False=UpgradeFailed"], "b", "Progressing"),
        (Some(1), &[waiting, ""], "b", "Progressing"),
        (Some(1), &["asked handled False=SourceNotReady", ""], "b", "Progressing"),
        (Some(1), &["asked handled last-attempt=0", ""], "b", "Progressing"),
        (Some(1), &[dropped, "asked"], "", "Progressing"),
        (Some(1), &["", "asked handled digest=old 6=failed 7=deployed True retries=1"], "b", "Progressing"),
        (Some(1), &[waiting, "6=failed False=UpgradeFailed"], "b", "Progressing"),
        (Some(1), &[waiting, "asked"], "", "Progressing"),
        (Some(5), &[failed, ""], "", "UpgradeFailed"),
        (None, &[failed, ""], "b", "UpgradeFailed"),
        (Some(1), &[done], "", "UpToDate"),
        (None, &[], "", "NoTargets"),
    ] {
        let upgrades = upgrades(limit, releases);
        let names: String =
            upgrades.patches(NOW.parse().unwrap()).iter().map(|patch| &*patch.release.id.name).collect();
        let (_, health) = upgrades.status(&BTreeMap::new());
        assert_eq!((&*names, &*health.reason), (patched, reason), "{releases:?}");
        assert_eq!(health.phase == crate::api::Phase::Stalled, limit.is_some() && releases.contains(&failed));
    }
}

#[test]
fn an_upgrade_that_was_reported_still_counts_when_the_history_has_lost_it() {
    let later = ["asked handled uninstalled 8=rollback 9=failed 10=rollback"];
    let state = |status| upgrades_after(&status, Some(1), &later).targets[0].state;
    assert_eq!(state(json!({"digest": "new"})), ReleaseState::Current);
    let pending = json!([{"namespace": "shop", "name": "a", "reason": "Failed", "message": ""}]);
    assert_eq!(state(json!({"digest": "new", "pending": pending})), ReleaseState::Failed);
}

#[test]
fn an_install_that_may_have_read_earlier_sources_gets_their_digest() {
    let given = |status, words| {
        let patch = upgrades_after(&status, None, &[words]).patches(NOW.parse().unwrap()).remove(0);
        assert!(!patch.forces);
        patch.body["metadata"]["annotations"]["digest.stackgate.dev/d"].clone()
    };
    assert_eq!(given(json!({"digest": "old"}), "unannotated uninstalled Unknown"), "old");
    assert_eq!(given(json!({"digest": "old"}), "unannotated uninstalled"), "new");
    assert_eq!(given(Value::Null, "unannotated uninstalled Unknown"), "new");

    // If the patch does not get through, the status has the new digest by the next try.
    let installing = "unannotated uninstalled Unknown";
    let conflict = BTreeMap::new();
    let refusal = BTreeMap::from([(Kind::HelmRelease.id("shop", "a"), "refused".to_owned())]);
    for (before, unpatched, expected) in
        [("old", &conflict, OUTDATED), ("old", &refusal, OUTDATED), ("new", &conflict, "new")]
    {
        let (status, _) = upgrades_after(&json!({"digest": before}), None, &[installing]).status(unpatched);
        assert_eq!(given(json!(status), installing), expected);
    }
}

#[test]
fn one_patch_sets_the_digest_and_asks_for_the_upgrade() {
    let patches = upgrades(None, &["", "uninstalled"]).patches(NOW.parse().unwrap());
    let annotations = json!({
        "digest.stackgate.dev/d": "new",
        "forced.stackgate.dev/d": format!(r#"{{"at":"{NOW}","revision":5,"installed":"May","attempt":1}}"#),
        "reconcile.fluxcd.io/requestedAt": NOW,
        "reconcile.fluxcd.io/forceAt": NOW,
    });
    assert_eq!(patches[0].body, json!({"metadata": {"resourceVersion": "9", "annotations": annotations}}));
    assert_eq!(
        patches[1].body["metadata"]["annotations"],
        json!({"digest.stackgate.dev/d": "new", "forced.stackgate.dev/d": null})
    );
}

#[test]
fn a_bad_spec_is_refused_at_its_field() {
    let source = json!({"kind": "Secret", "namespace": "shop", "name": "a"});
    let object = |field: &str, value: &Value| {
        let mut spec = json!({"sources": [source], "targets": [{"name": "web"}]});
        spec[field] = value.clone();
        json!({"kind": "ConfigDigest", "metadata": {"name": "d"}, "spec": spec}).to_string()
    };
    let world = World::default();
    for (field, value, path, part) in [
        ("sources", json!([]), "spec.sources", "is empty"),
        ("sources", json!([source, source]), "spec.sources[1]", "listed twice"),
        (
            "sources",
            json!([{"kind": "Secret", "namespace": "shop", "name": "a/b"}]),
            "spec.sources[0].name",
            "not a valid name",
        ),
        ("targets", json!([]), "spec.targets", "is empty"),
        ("targets", json!([{"name": "a"}, {"selector": {}}]), "spec.targets[1]", "every HelmRelease"),
        ("targets", json!([{"namespace": ""}]), "spec.targets[0].namespace", "not a valid name"),
        ("targets", json!([{"selector": {"a": "b c"}}]), "spec.targets[0].selector.a", "not a valid label value"),
        ("debounce", json!("2"), "spec.debounce", "not a duration"),
        ("debounce", json!("-2s"), "spec.debounce", "not a duration"),
        ("maxInFlight", json!(0), "spec.maxInFlight", "use 1 or more"),
    ] {
        world.rejects(&object(field, &value), path, part);
    }
    let long = object("debounce", &json!("2s")).replace(r#""d""#, &format!("{:?}", "d".repeat(64)));
    world.rejects(&long, "metadata.name", "at most 63");
    for debounce in ["0s", "500ms", "1.5s", "1m30s"] {
        let warnings = world.accepts(&object("debounce", &json!(debounce))).to_string();
        assert_eq!(warnings, "spec.sources[0]: Secret shop/a does not exist yet, and counts as absent");
    }
}
