//! `storage`: claims that grow and never shrink.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::{
    api::core::v1::{PersistentVolumeClaim, PersistentVolumeClaimSpec, PodSpec, VolumeResourceRequirements},
    apimachinery::pkg::api::resource::Quantity,
};

use super::{Mount, Object, Planner, Record, host_path, mounts, wiring::mount_path};
use crate::{
    Cause, Fact, Id, Kind, Path, Problems,
    api::{AccessMode, Component, Storage, TemplateSpec},
    field::{self, Compiler, Field},
    labels,
    observed::{Claim, State},
    quantity::Amount,
    syntax,
    wording::{quoted, suggest},
};

#[derive(Debug)]
pub(super) struct Template {
    declared: Storage,
    size: Option<Field<String>>,
    class: Option<Field<String>>,
    host_path: Option<Field<bool>>,
}

/// A volume as the Component asks for it.
#[derive(Clone, Debug)]
pub(super) struct Volume {
    pub name: String,
    pub mount_path: Option<String>,
    pub host_path: bool,
    pub retain: bool,
    /// Empty until the pod is rendered.
    pub mounts: Vec<Mount>,
    /// None if there is a problem with it.
    size: Option<String>,
    class: Option<String>,
    access_modes: Vec<AccessMode>,
}

impl Volume {
    pub fn single_node(&self) -> bool {
        self.host_path || single_node(&self.access_modes)
    }
}

pub(crate) fn single_node(modes: &[AccessMode]) -> bool {
    let read_only = !modes.is_empty() && modes.iter().all(|mode| *mode == AccessMode::ReadOnlyMany);
    !read_only && !modes.contains(&AccessMode::ReadWriteMany)
}

fn size(text: &str) -> Result<String, String> {
    if Amount::parse(text)? <= Amount::ZERO {
        return Err(format!("{} is no size for a volume; use one like 1Gi", quoted(text)));
    }
    Ok(text.to_owned())
}

fn amount(size: &str) -> Amount {
    Amount::parse(size).unwrap_or(Amount::ZERO)
}

impl Template {
    pub fn compile(spec: &TemplateSpec, compiler: &mut Compiler) -> Vec<Self> {
        let mut names = BTreeSet::new();
        let mut mounts: BTreeSet<&str> = spec.config.iter().filter_map(|config| config.mount_path.as_deref()).collect();
        let mut compiled = Vec::new();
        for (index, declared) in spec.storage.iter().enumerate() {
            let at = Path::new("spec.storage").index(index);
            let template = Self {
                declared: declared.clone(),
                size: declared.size.as_ref().map(|source| compiler.field(at.field("size"), &source.0, size)),
                class: compiler.optional(
                    at.field("storageClassName"),
                    declared.storage_class_name.as_ref(),
                    field::name,
                ),
                host_path: compiler.optional(at.field("hostPath"), declared.host_path.as_ref(), field::flag),
            };
            let problems = &mut compiler.problems;
            problems.check(at.field("name"), syntax::dns_label(&declared.name));
            if declared.name == "config" {
                problems.invalid(at.field("name"), "\"config\" is reserved for the config files; choose another name");
            } else if !names.insert(&declared.name) {
                problems.invalid(at.field("name"), "another volume has this name; give each its own");
            }
            if let Some(path) = &declared.mount_path {
                problems.check(at.field("mountPath"), mount_path(path));
                if !mounts.insert(path) {
                    problems.invalid(
                        at.field("mountPath"),
                        "the config or another volume is mounted there; choose another",
                    );
                }
            }
            if declared.access_modes.len() > 1 && declared.access_modes.contains(&AccessMode::ReadWriteOncePod) {
                problems.invalid(at.field("accessModes"), "ReadWriteOncePod must stand alone; remove the others");
            }
            let class = template.class.as_ref().and_then(Field::constant).is_some();
            if template.host_path.as_ref().and_then(Field::constant) == Some(true)
                && let Some((field, message)) = host_path::fault(declared, class)
            {
                problems.add(Cause::Storage, at.field(field), message);
            }
            compiled.push(template);
        }
        compiled
    }
}

pub(super) fn check_sizes(component: &Component, problems: &mut Problems) {
    for (name, choice) in &component.spec.storage {
        if let Some(given) = &choice.size {
            problems.check(at(name).field("size"), size(&given.0));
        }
    }
}

fn at(volume: &str) -> Path {
    Path::new("spec.storage").field(volume)
}

impl Planner<'_> {
    pub(super) fn volumes(&mut self) -> Vec<Volume> {
        let (templates, choices) = (&self.workload.storage, &self.component().spec.storage);
        let names = || templates.iter().map(|template| template.declared.name.as_str());
        for name in choices.keys().filter(|name| names().all(|known| known != *name)) {
            self.problems
                .invalid(at(name), format!("{} has no such volume; {}", self.template(), suggest(name, names())));
        }
        let volumes: Vec<Volume> = templates.iter().map(|template| self.volume(template)).collect();
        if let Some(volume) = volumes.iter().find(|volume| volume.single_node())
            && let Some(replicas) = self.component().spec.replicas.filter(|replicas| *replicas > 1)
        {
            let message = format!(
                "is {replicas}, but the volume {:?} is for one node and two writers would corrupt it; \
                 use at most 1, or a ReadWriteMany volume",
                volume.name
            );
            self.problems.add(Cause::Storage, "spec.replicas", message);
        }
        volumes
    }

    fn volume(&mut self, template: &Template) -> Volume {
        let declared = &template.declared;
        let failures = self.renderer.failures.len();
        let size = match (self.chosen_size(&declared.name), &template.size) {
            (Some(chosen), _) => size(chosen).ok(),
            (None, field) => {
                let size = self.renderer.optional(field.as_ref());
                if size.is_none() && self.renderer.failures.len() == failures {
                    let message = format!("{} gives this volume no size; set one like 1Gi", self.template());
                    self.problems.invalid(at(&declared.name).field("size"), message);
                }
                size
            }
        };
        let host_path = self.renderer.optional(template.host_path.as_ref()).unwrap_or_default();
        let class = if host_path { None } else { self.renderer.optional(template.class.as_ref()) };
        if let Some((field, (_, message))) =
            template.host_path.as_ref().filter(|_| host_path).zip(host_path::fault(declared, false))
        {
            self.renderer.fail(field, message.to_owned());
        }
        let modes = &declared.access_modes;
        Volume {
            name: declared.name.clone(),
            mount_path: declared.mount_path.clone(),
            host_path,
            retain: declared.retain,
            mounts: Vec::new(),
            size: size.filter(|_| self.renderer.failures.len() == failures),
            class,
            access_modes: if modes.is_empty() { vec![AccessMode::ReadWriteOnce] } else { modes.clone() },
        }
    }

    fn chosen_size(&self, volume: &str) -> Option<&str> {
        Some(&self.component().spec.storage.get(volume)?.size.as_ref()?.0)
    }

    pub(super) fn check_mounts(&mut self, volume: &Volume, pod: &PodSpec) {
        let owner = &self.subject.id;
        let claim = Kind::PersistentVolumeClaim.id(&owner.namespace, &self.child_name(&volume.name));
        let holders = [claim, host_path::id(owner, &volume.name)];
        let Some(data) = holders.iter().find_map(|id| self.subject.observed.child(owner, id)) else { return };
        let planned = self.previous.and_then(|plan| plan.volumes.iter().find(|earlier| earlier.name == volume.name));
        let recorded = data.record.as_ref().map(|record| &record.mounts);
        if let Some(earlier) = planned.map(|planned| &planned.mounts).or(recorded) {
            mounts::check(&data.id, earlier, pod, &volume.name, &mut self.problems);
        }
    }

    pub(super) fn add_storage(&mut self, volumes: &[Volume], record: &Record) {
        let owner = &self.subject.id;
        for volume in volumes {
            let id = Kind::PersistentVolumeClaim.id(&owner.namespace, &self.child_name(&volume.name));
            let host = host_path::id(owner, &volume.name);
            let record = &Record { mounts: volume.mounts.clone(), ..record.clone() };
            let mut asked = volume.size.clone().unwrap_or_default();
            let mut claim = volume.claim(&host);
            if let Some((holder, fixed)) = self.fixed(volume, &id, &host).filter(|_| volume.size.is_some()) {
                claim = Claim { size: self.resize(volume, &holder, &fixed, &host), ..fixed };
                // Growth that has to wait is not noted yet, or it would later pass for a size lowered by hand.
                if !claim.bound && amount(&asked) > amount(&claim.size) {
                    asked.clone_from(&claim.size);
                }
            } else if let Some(class) = volume.class.as_ref().filter(|class| self.expandable(class).is_none()) {
                self.problems.notice(at(&volume.name), format!("StorageClass {class:?} does not exist yet"));
            }
            if volume.host_path && host_path::is_due(self.subject, &volume.name) {
                self.add_host_path(&volume.name, &id, &claim).record(record, true);
            }
            let spec = PersistentVolumeClaimSpec {
                access_modes: Some(mode_names(&claim.access_modes)),
                resources: Some(VolumeResourceRequirements { requests: Some(storage(&claim.size)), limits: None }),
                storage_class_name: claim.class,
                volume_name: claim.volume.filter(|_| volume.host_path),
                ..PersistentVolumeClaimSpec::default()
            };
            let object = PersistentVolumeClaim { spec: Some(spec), ..PersistentVolumeClaim::default() };
            let reminder = host_path::binding_reminder(self.subject, &volume.name);
            let child = self.add(&id.name, Object::PersistentVolumeClaim(Box::new(object)));
            child.annotate(reminder);
            child.record(record, volume.retain).annotate([(labels::SIZE.to_owned(), asked)]);
        }
    }

    /// What the volume is bound to be already: by its claim, by a `hostPath` that outlived it, or by the last plan.
    fn fixed(&self, volume: &Volume, id: &Id, host: &Id) -> Option<(Id, Claim)> {
        let child = |id| self.subject.observed.child(&self.subject.id, id).filter(|child| !child.terminating);
        if let Some(State::Claim(claim)) = child(id).as_ref().map(|child| &child.state) {
            return Some((id.clone(), (**claim).clone()));
        }
        if let Some(State::Volume(kept)) = child(host).as_ref().map(|child| &child.state) {
            let kept = Volume { host_path: true, size: Some(kept.size.clone()), ..volume.clone() };
            return Some((host.clone(), kept.claim(host)));
        }
        let earlier = self.previous?.volumes.iter().find(|earlier| earlier.name == volume.name)?;
        Some((id.clone(), earlier.claim(host)))
    }

    /// The size to apply to a claim that exists. All else about it must stay as it is.
    fn resize(&mut self, volume: &Volume, holder: &Id, claim: &Claim, host: &Id) -> String {
        let (at, has) = (at(&volume.name), &claim.size);
        let wanted = volume.size.as_deref().unwrap_or(has);
        let on_host = claim.volume.as_deref() == Some(&host.name);
        let class = claim.class.as_deref().unwrap_or_default();
        let modes = |modes: &[AccessMode]| modes.iter().copied().collect::<BTreeSet<_>>();
        let change = if on_host != volume.host_path {
            Some(format!("is {}a hostPath and cannot change that", if on_host { "" } else { "not " }))
        } else if let Some(other) = volume.class.as_ref().filter(|wanted| *wanted != class) {
            Some(format!("has the StorageClass {class:?} and cannot change its class to {other:?}"))
        } else if modes(&claim.access_modes) != modes(&volume.access_modes) {
            Some(format!("has the access modes {:?} and cannot change them", claim.access_modes))
        } else {
            None
        };
        let unused = !claim.bound && !on_host && claim.volume.is_none();
        if let Some(change) = change {
            let otherwise = if unused {
                "as it is not bound yet, delete the Component and then the claim"
            } else {
                "add a new volume and copy the data"
            };
            let message = format!("{holder} {change}; keep it as it is, or {otherwise}");
            self.problems.add(Cause::Storage, &at, message);
        }

        // A claim that was grown by hand is left alone, as long as the Component asks for nothing new.
        let asked = amount(claim.asked.as_ref().unwrap_or(has));
        let lowered = amount(wanted) < asked || (self.chosen_size(&volume.name).is_some() && amount(wanted) != asked);
        let refusal = match amount(wanted).cmp(&amount(has)) {
            std::cmp::Ordering::Equal => None,
            _ if on_host => Some(format!("a hostPath is fixed in size, and {holder} has {has}; keep {has}")),
            std::cmp::Ordering::Less if !lowered => None,
            std::cmp::Ordering::Less => match claim.capacity.as_deref() {
                // Kubernetes lets a request that has not been met be lowered, to anything above what the volume has.
                Some(capacity) if claim.bound && amount(wanted) > amount(capacity) => return wanted.to_owned(),
                Some(capacity) if amount(capacity) < amount(has) => Some(format!(
                    "{holder} has {capacity} and asks for {has}, and cannot shrink that request to {wanted}; use more than {capacity}"
                )),
                _ if unused => Some(format!(
                    "{holder} has {has} and cannot shrink to {wanted}; use at least {has}, or as it is not bound yet, delete the Component and then the claim"
                )),
                _ => Some(format!("{holder} has {has} and cannot shrink to {wanted}; use at least {has}")),
            },
            std::cmp::Ordering::Greater if claim.bound && amount(wanted) == asked => {
                let message =
                    format!("{holder} was lowered by hand from {wanted} to {has}, and stays so; set {has} here");
                self.problems.notice(at.field("size"), message);
                None
            }
            std::cmp::Ordering::Greater => match self.expandable(class) {
                Some(true) if claim.bound => return wanted.to_owned(),
                // The API server lets only a bound claim grow, so this one grows later.
                Some(true) => None,
                None if !claim.bound => None,
                _ => Some(format!(
                    "{holder} cannot grow to {wanted}: its StorageClass {class:?} does not allow volume expansion; keep {has}"
                )),
            },
        };
        if let Some(message) = refusal {
            self.problems.add(Cause::Storage, at.field("size"), message);
        }
        has.clone()
    }

    fn expandable(&self, class: &str) -> Option<bool> {
        match self.subject.observed.get(&Kind::StorageClass.named(class))? {
            Fact::StorageClass { expandable } => Some(expandable),
            _ => None,
        }
    }
}

impl Volume {
    /// The claim that would be made for it.
    fn claim(&self, host: &Id) -> Claim {
        Claim {
            size: self.size.clone().unwrap_or_default(),
            class: if self.host_path { Some(String::new()) } else { self.class.clone() },
            access_modes: self.access_modes.clone(),
            volume: self.host_path.then(|| host.name.to_string()),
            ..Claim::default()
        }
    }
}

pub(super) fn storage(size: &str) -> BTreeMap<String, Quantity> {
    [("storage".to_owned(), Quantity(size.to_owned()))].into()
}

pub(super) fn mode_names(modes: &[AccessMode]) -> Vec<String> {
    modes.iter().map(|mode| format!("{mode:?}")).collect()
}

#[cfg(test)]
mod tests {
    use crate::{Kind, world::World};

    /// The size that a claim gets, or the refusal. Its Component last `asked` for one size, and it `has` a request for another.
    fn resized(class: &str, phase: &str, [capacity, asked, has, wanted]: [&str; 4]) -> String {
        let world = World::of(&format!(
            "
            {{kind: StorageClass, metadata: {{name: grows}}, allowVolumeExpansion: true}}
            ---
            {{kind: StorageClass, metadata: {{name: fixed}}}}
            ---
            kind: Template
            metadata: {{name: db}}
            spec:
              storage: [{{name: data, size: {wanted}}}]
              runtime: {{pod: {{containers: [{{name: db, image: db}}]}}}}
            ---
            {{kind: Component, metadata: {{name: db}}, spec: {{template: db}}}}
            ---
            kind: PersistentVolumeClaim
            metadata:
              name: db-data
              labels: {{app.kubernetes.io/managed-by: stackgate, stackgate.dev/component: db}}
              annotations: {{stackgate.dev/size: {asked}}}
            spec: {{storageClassName: {class}, accessModes: [ReadWriteOnce], resources: {{requests: {{storage: {has}}}}}}}
            status: {{phase: {phase}, capacity: {{storage: {capacity}}}}}"
        ));
        if let Err(problems) = world.plan("db") {
            return problems.to_string();
        }
        world.child("db", Kind::PersistentVolumeClaim, "db-data")["spec"]["resources"]["requests"]["storage"]
            .to_string()
    }

    #[test]
    fn a_claim_grows_when_it_can_and_never_shrinks() {
        let table = [
            ("grows", "Bound", ["1Gi", "1Gi", "1Gi", "2Gi"], r#""2Gi""#),
            ("grows", "Pending", ["null", "1Gi", "1Gi", "2Gi"], r#""1Gi""#),
            ("grows", "Bound", ["5Gi", "1Gi", "5Gi", "2Gi"], r#""5Gi""#),
            ("grows", "Bound", ["2Gi", "2Gi", "2Gi", "1Gi"], "cannot shrink to 1Gi; use at least 2Gi"),
            ("fixed", "Bound", ["1Gi", "1Gi", "1Gi", "1024Mi"], r#""1Gi""#),
            ("fixed", "Bound", ["1Gi", "1Gi", "1Gi", "2Gi"], "does not allow volume expansion; keep 1Gi"),
            ("gone", "Bound", ["1Gi", "1Gi", "1Gi", "1Gi"], r#""1Gi""#),
            // A request that the storage has not met.
            ("grows", "Bound", ["10Gi", "20Ti", "20Ti", "20Gi"], r#""20Gi""#),
            ("grows", "Bound", ["10Gi", "20Ti", "20Ti", "10Gi"], "use more than 10Gi"),
            ("grows", "Pending", ["null", "20Ti", "20Ti", "20Gi"], "delete the Component and then the claim"),
            // It was lowered by hand.
            ("grows", "Bound", ["10Gi", "20Ti", "20Gi", "20Ti"], r#""20Gi""#),
            ("grows", "Bound", ["20Gi", "20Ti", "20Gi", "20Ti"], r#""20Gi""#),
            ("grows", "Bound", ["20Gi", "20Ti", "20Gi", "30Gi"], r#""30Gi""#),
        ];
        for (class, phase, sizes, expected) in table {
            let result = resized(class, phase, sizes);
            assert!(result.ends_with(expected), "{class} {phase} {sizes:?}: {result}");
        }
    }
}
