//! What must hold once the faults have ended. The cluster is read anew and planned here, so nothing that Stackgate
//! remembers, has missed or was not woken for can hide.

use std::{collections::BTreeMap, thread, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use stackgate_harness::{Environment, Fault, Injected, Requests, contains, eventually_ok};
use stackgate_model::{
    CachedObject, Id, Kind, Observed, Plan, ResolvedComponent, Snapshot,
    api::{Component, ConfigDigest, DigestSource, Health, Phase, Stack, Stored},
    decide::{
        children::Digests,
        component::{self, Inputs, Next, Progress},
        force, monitor, namespace, readiness,
        reload::{self, HashKey},
        rollup::rollup,
    },
    metadata::MetadataChanges,
    observed::{Content, HelmRelease, Query},
    plan::{Child, ChildRole},
    release::{self, Contents},
};

use super::{
    edits::STACKS,
    ledger::{FOREIGN, Ledger},
    resources::{self, KIT},
    runs::FAILING_VERSION,
};

/// Waits until all is as it should be and `also` holds, and returns how many children were compared with their plan.
pub fn wait(cluster: &Environment, ledger: &mut Ledger, mut also: impl FnMut() -> Result<()>) -> usize {
    eventually_ok("the cluster to equal a fresh plan", || {
        // Each look is costly, and takes from what it waits for.
        let writes = ["PATCH", "DELETE"]
            .map(|method| cluster.proxy().inject(Requests::to("/api").method(method), Fault::Delay(Duration::ZERO)));
        thread::sleep(Duration::from_secs(1));
        cluster.stackgate.process().assert_running();
        ledger.check(cluster);
        ledger.check_foreign(cluster);
        let mut look = || {
            also()?;
            for (namespace, _) in STACKS {
                resources::check(&cluster.within(namespace))?;
            }
            Reading::take(cluster).check()
        };
        let compared = look();
        let writes: usize = writes.iter().inspect(|counter| counter.lift()).map(Injected::hits).sum();
        ensure!(compared.is_err() || writes == 0, "Stackgate still writes: {writes} times during this look");
        compared
    })
}

struct Reading {
    objects: BTreeMap<Id, Value>,
    snapshot: Snapshot,
}

impl Reading {
    fn take(cluster: &Environment) -> Self {
        let (mut objects, mut snapshot) = (BTreeMap::new(), Snapshot::default());
        for kind in Kind::ALL.iter().filter(|kind| **kind != Kind::Certificate) {
            for mut object in cluster.list_everywhere(&kind.resource().plural, "") {
                let text = |field: &str| object["metadata"][field].as_str().unwrap_or_default();
                let id = kind.id(text("namespace"), text("name"));
                // The items of a list do not say what they are.
                json_patch::merge(
                    &mut object,
                    &json!({"apiVersion": kind.resource().api_version, "kind": kind.name()}),
                );
                // The ledger watches over these. Some have our labels, and must not count as children here.
                if object["metadata"]["labels"].get(FOREIGN).is_some() {
                    object["metadata"]["labels"].take();
                }
                snapshot.read(id.clone(), &object.to_string()).unwrap();
                object["metadata"]["managedFields"].take();
                objects.insert(id, object);
            }
        }
        Self { objects, snapshot }
    }

    fn observed(&self) -> &dyn Observed {
        &self.snapshot
    }

    fn check(&self) -> Result<usize> {
        let (mut compared, mut faults) = (0, Vec::new());
        for (id, object) in &self.objects {
            match self.check_one(id, object) {
                Ok(children) => compared += children,
                Err(fault) => faults.push(format!("{} {}: {fault:#}\n{object}", id.kind, id.qualified())),
            }
        }
        ensure!(faults.is_empty(), "{}", faults.join("\n"));
        Ok(compared)
    }

    fn check_one(&self, id: &Id, object: &Value) -> Result<usize> {
        let observed = self.observed();
        let in_use = id.kind == Kind::Template && !observed.components(&Query::Referring(id.clone())).is_empty();
        ensure!(object["metadata"]["deletionTimestamp"].is_null() || in_use, "it is still terminating");
        let cached = observed.get(id).unwrap();
        let changes = MetadataChanges::of(&cached, observed);
        ensure!(changes.is_empty(), "it lacks {changes:?}");
        match &cached {
            // The resources and the rollout have checks of their own, which do not rest on the model.
            CachedObject::Component(component) if [KIT, "site"].contains(&component.spec.template.as_str()) => {}
            CachedObject::Component(component) => return self.check_component(component),
            CachedObject::HelmRelease(release) => return self.check_release(release),
            CachedObject::Stack(stack) => self.check_stack(stack)?,
            CachedObject::ConfigDigest(digest) => self.check_digest(digest)?,
            CachedObject::Template(_) | CachedObject::VersionSet(_) => {
                let users = observed.find(&Query::Referring(id.clone()));
                let (kind, field) = match id.kind {
                    Kind::Template => (Kind::Component, "components"),
                    _ => (Kind::Stack, "stacks"),
                };
                let count = users.iter().filter(|user| user.kind == kind).count();
                ensure!(object["status"][field] == count, "it has {count} {field}");
            }
            CachedObject::Child(child) => {
                let left = child.holder().is_some_and(|holder| observed.get(holder).is_none());
                // An adopted object stays if its Component was deleted before the first apply.
                let is_only_adopted = child.kept.is_some() && child.applied.is_empty();
                ensure!(!left || is_data(id) || is_only_adopted, "it has outlived its owner");
                if let Some(stored) = child.monitor() {
                    let (status, health) = monitor::status(stored, observed);
                    says(stored, status, &health)?;
                }
            }
            _ => {}
        }
        Ok(0)
    }

    fn check_component(&self, component: &Component) -> Result<usize> {
        let resolved = ResolvedComponent::new(component, self.observed());
        let planned = stackgate_model::plan(component, self.observed());
        let key = self.hash_key()?;
        let reads = component::reads(&resolved, &planned).sources.into_iter();
        let sources = reads.filter_map(|id| Some((id.clone(), self.digest(&key, &id)?))).collect();
        let inputs = Inputs {
            digests: Digests { key: &key, sources },
            replica_sets: BTreeMap::new(),
            is_rewritten: &|_, _| false,
            exits: BTreeMap::new(),
            located: BTreeMap::new(),
            now: jiff::Timestamp::now(),
            progress: &Progress::default(),
        };
        let (status, health) = match component::next(&resolved, &planned, &inputs) {
            Next::Report(report) => (report.status, report.health),
            next => bail!("it still needs {next:?}"),
        };
        says(component, status, &health)?;
        // Every pod here can start, so nothing but a missing or foreign object or a failing hook excuses a Component.
        let excused = ["TemplateNotFound", readiness::WAITING].contains(&health.reason.as_str())
            || (component.name() == "clash" && health.reason == "Conflict")
            || (component.spec.version.as_deref() == Some(FAILING_VERSION) && health.reason == "HookFailed");
        ensure!(health.phase == Phase::Ready || excused, "it is {health:?}");

        let deployment = self.objects.get(&Id { kind: Kind::Deployment, ..resolved.id.clone() });
        let size = if resolved.disabled() { Some(0) } else { component.spec.replicas.filter(|_| planned.is_ok()) };
        if let Some((deployment, size)) = deployment.zip(size) {
            ensure!(deployment["spec"]["replicas"] == size, "its Deployment should have {size} replicas");
        }
        let Ok(plan) = planned else { return Ok(0) };
        // A hook that has not succeeded holds changes back, and so does a Component that is inherited from.
        if ["app", "cron"].contains(&component.name()) && (health.phase != Phase::Ready || resolved.disabled()) {
            return Ok(0);
        }
        let awaited = !readiness::awaited(&resolved).is_empty();
        for child in &plan.children {
            match child.id.kind {
                // One that has finished may have been cleaned up. The status says how it ended.
                Kind::Job => {}
                _ if child.role == ChildRole::Workload && awaited => {}
                _ if child.role == ChildRole::Workload => {
                    self.check_child(&self.with_hashes(child, &plan)?, component.uid())?;
                }
                _ => self.check_child(child, component.uid())?,
            }
        }
        for generated in &plan.keys {
            let value =
                self.content(&generated.secret).and_then(|mut content| content.entries.remove(generated.key.entry()));
            ensure!(value.is_some_and(|value| value.len() == 32), "{} holds no key", generated.secret);
        }
        for child in self.observed().children(&resolved.id) {
            ensure!(plan.children.iter().any(|planned| planned.id == child.id), "{} is not in its plan", child.id);
        }
        Ok(plan.children.len())
    }

    /// With the hashes that it has if its pods have rolled for all that they read.
    fn with_hashes(&self, workload: &Child, plan: &Plan) -> Result<Child> {
        let (key, mut with_hashes) = (self.hash_key()?, workload.clone());
        let sources: Vec<_> = plan.references.iter().map(|source| (source, self.digest(&key, &source.id))).collect();
        let live = self.observed().existing(&workload.id);
        reload::add_restart_hashes(
            &mut with_hashes,
            plan,
            &key,
            &sources,
            live.as_ref().and_then(|live| live.workload()),
        );
        Ok(with_hashes)
    }

    fn check_child(&self, child: &Child, owner: &str) -> Result<()> {
        let live = self.objects.get(&child.id).with_context(|| format!("it lacks {}", child.id))?;
        let wanted = serde_json::to_value(&child.object)?;
        let same_data = wanted["data"].is_null() || wanted["data"] == live["data"];
        ensure!(contains(live, &wanted) && same_data, "{} should be\n{wanted}\nand is\n{live}", child.id);
        let owners = live["metadata"]["ownerReferences"].as_array().into_iter().flatten();
        let owners: Vec<_> = owners.filter_map(|owner| owner["uid"].as_str()).collect();
        ensure!(owners == Vec::from_iter((!child.retained).then_some(owner)), "{} is owned by {owners:?}", child.id);
        Ok(())
    }

    fn check_stack(&self, stack: &Stack) -> Result<()> {
        let present = self.observed().namespace(stack.name()).context("it has no namespace")?;
        let wanted = namespace::wanted(stack, Some(&present));
        ensure!(wanted == *present, "its namespace should be {wanted:?}, and is {present:?}");
        let (status, health) = rollup(stack, self.observed());
        says(stack, status, &health)
    }

    fn check_release(&self, release: &HelmRelease) -> Result<usize> {
        let sources = release::sources(release, self.observed()).into_iter();
        let contents: Contents = sources.filter_map(|id| Some((id.clone(), self.content(&id)?.entries))).collect();
        let attachment = release::attach(release, &contents, self.observed())?;
        ensure!(attachment.conflicts.is_empty(), "it has the conflicts {:?}", attachment.conflicts);
        ensure!(attachment.obsolete.is_empty(), "it still has {}", attachment.obsolete[0].id);
        for monitor in &attachment.monitors {
            self.check_child(monitor, &release.uid)?;
        }
        Ok(attachment.monitors.len())
    }

    fn check_digest(&self, object: &ConfigDigest) -> Result<()> {
        let key = self.hash_key()?;
        let sources = object.spec.sources.iter().map(DigestSource::id).map(|id| (id.clone(), self.digest(&key, &id)));
        let digest = force::digest(&key, &sources.collect());
        let status = object.status.as_ref().context("it has no status")?;
        ensure!(status.digest == digest, "its digest should be {digest}");
        ensure!(status.pending.iter().all(|release| release.reason == "Suspended"), "some releases are pending");
        let releases = self.observed().find(&Query::All(Kind::HelmRelease));
        let releases = releases.iter().filter_map(|id| self.observed().release(id));
        for release in releases.filter(|release| object.spec.targets(release) && !release.spec.suspend) {
            let carried = release.annotation(&format!("digest.stackgate.dev/{}", object.name()));
            ensure!(carried == Some(&digest), "{} has the digest {carried:?}", release.id);
        }
        Ok(())
    }

    fn content(&self, id: &Id) -> Option<Content> {
        Content::decode(id.kind, &self.objects.get(id)?.to_string())
    }

    fn digest(&self, key: &HashKey, id: &Id) -> Option<String> {
        self.content(id).map(|content| key.content(id, &content.entries))
    }

    fn hash_key(&self) -> Result<HashKey> {
        let secret = self.content(&Kind::Secret.id("stackgate-system", "stackgate-hash-key"));
        secret.and_then(|secret| HashKey::new(secret.entries.get("key")?)).context("there is no hash key")
    }
}

/// Whether it is a retained volume or a key.
fn is_data(id: &Id) -> bool {
    ["data", "admin", "rows"].iter().any(|suffix| id.name.ends_with(suffix)) || id.name.starts_with("data-store-")
}

/// Checks an object's whole status.
fn says<K: Stored>(object: &K, status: K::Status, health: &Health) -> Result<()> {
    let conditions = health.conditions(false, object.generation(), object.conditions(), jiff::Timestamp::UNIX_EPOCH);
    let status = K::with_conditions(status, conditions);
    ensure!(object.status() == Some(&status), "its status should be {}", json!(status));
    Ok(())
}
