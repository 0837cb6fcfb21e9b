//! The claim of a volume, which grows and never shrinks, and otherwise stays as it was made.

use std::{
    cmp::Ordering,
    collections::{BTreeMap, BTreeSet},
};

use k8s_openapi::{
    api::core::v1::{PersistentVolumeClaim, PersistentVolumeClaimSpec, VolumeResourceRequirements},
    apimachinery::pkg::api::resource::Quantity,
};

use super::{
    Child, Inputs, Object, Plan, Record, host_path,
    storage::{Volume, at},
};
use crate::{
    CachedObject, Cause, Id, Kind, Observed, Problem, Problems,
    api::AccessMode,
    labels,
    observed::{Claim, State},
    quantity::Amount,
};

/// The fix to suggest for a claim that was never bound, and that therefore holds no data.
const START_OVER: &str = "as it is not bound yet, delete the Component and then the claim";

/// Returns one claim of the volume, preceded by its PersistentVolume if it is a `hostPath`.
pub(super) fn children(
    inputs: &Inputs<'_>,
    id: &Id,
    volume: &Volume,
    record: &Record,
    previous: Option<&Plan>,
    problems: &mut Problems,
) -> Vec<Child> {
    let record = Record { mounts: volume.mounts.clone(), ..record.clone() };
    let mut claim = new_claim(inputs.id, volume);
    let mut asked = claim.size.clone();
    if volume.size.is_some()
        && let Some((holder, existing)) = existing_claim(inputs, id, volume, previous)
    {
        check_unchanged(inputs.id, volume, &holder, &existing, problems);
        claim = Claim { size: resize(inputs, volume, &holder, &existing, problems), ..existing };
        // An unbound claim cannot grow yet. Recording the larger size now would later look like a claim
        // lowered by hand.
        if !claim.bound && amount(&asked) > amount(&claim.size) {
            asked.clone_from(&claim.size);
        }
    } else if let Some(class) = &volume.class
        && is_expandable(class, inputs.observed).is_none()
    {
        let message = format!("StorageClass {class:?} does not exist yet");
        problems.push(Problem::new(Cause::Notice, at(&volume.name), message).with_code("class-missing"));
    }

    let mut children = Vec::new();
    if volume.host_path && host_path::is_due(inputs, &volume.name) {
        let mut child = host_path::child(inputs, &volume.name, &claim);
        child.record(&record, true);
        children.push(child);
    }
    let spec = spec(claim, volume.host_path);
    let object = PersistentVolumeClaim { spec: Some(spec), ..PersistentVolumeClaim::default() };
    let mut child = inputs.child(&id.name, Object::PersistentVolumeClaim(Box::new(object)));
    child.record(&record, volume.retain).annotate([(labels::SIZE.to_owned(), asked)]);
    if volume.host_path {
        child.annotate(host_path::binding_reminder(inputs, &volume.name));
    }
    children.push(child);
    children
}

pub(super) fn spec(claim: Claim, on_host: bool) -> PersistentVolumeClaimSpec {
    PersistentVolumeClaimSpec {
        access_modes: Some(mode_names(&claim.access_modes)),
        resources: Some(VolumeResourceRequirements { requests: Some(storage(&claim.size)), limits: None }),
        storage_class_name: claim.class,
        volume_name: if on_host { claim.volume } else { None },
        ..PersistentVolumeClaimSpec::default()
    }
}

/// The claim that would be made for a volume that has none.
pub(super) fn new_claim(component: &Id, volume: &Volume) -> Claim {
    Claim {
        size: volume.size.clone().unwrap_or_default(),
        class: if volume.host_path { Some(String::new()) } else { volume.class.clone() },
        access_modes: volume.access_modes.clone(),
        volume: volume.host_path.then(|| host_path::id(component, &volume.name).name.into()),
        ..Claim::default()
    }
}

/// Returns the settings that the volume already has, and the object that they come from: its claim, a `hostPath` that
/// outlived the claim, or the claim of the previous plan.
fn existing_claim(inputs: &Inputs<'_>, id: &Id, volume: &Volume, previous: Option<&Plan>) -> Option<(Id, Claim)> {
    let live = |id: &Id| inputs.observed.child(inputs.id, id).filter(|child| !child.terminating);
    if let Some(child) = live(id)
        && let State::Claim(claim) = &child.state
    {
        return Some((id.clone(), Claim::clone(claim)));
    }
    if let Some(child) = live(&host_path::id(inputs.id, &volume.name))
        && let State::Volume(kept) = &child.state
    {
        let kept = Volume { host_path: true, size: Some(kept.size.clone()), ..volume.clone() };
        return Some((child.id.clone(), new_claim(inputs.id, &kept)));
    }
    let previous = previous.filter(|plan| plan.children.iter().any(|child| child.id == *id))?;
    Some((id.clone(), new_claim(inputs.id, previous.volume(&volume.name)?)))
}

fn is_on_host(component: &Id, volume: &Volume, claim: &Claim) -> bool {
    claim.volume.as_deref() == Some(&host_path::id(component, &volume.name).name)
}

fn is_unused(claim: &Claim) -> bool {
    !claim.bound && claim.volume.is_none()
}

/// Refuses a change of anything but the size.
fn check_unchanged(component: &Id, volume: &Volume, holder: &Id, claim: &Claim, problems: &mut Problems) {
    let on_host = is_on_host(component, volume, claim);
    let class = claim.class.as_deref().unwrap_or_default();
    let modes = |modes: &[AccessMode]| modes.iter().copied().collect::<BTreeSet<_>>();
    let change = if on_host != volume.host_path {
        format!("is {}a hostPath and cannot change that", if on_host { "" } else { "not " })
    } else if let Some(wanted) = &volume.class
        && wanted != class
    {
        format!("has the StorageClass {class:?} and cannot change its class to {wanted:?}")
    } else if modes(&claim.access_modes) != modes(&volume.access_modes) {
        format!("has the access modes {:?} and cannot change them", claim.access_modes)
    } else {
        return;
    };
    let otherwise = if is_unused(claim) { START_OVER } else { "add a new volume and copy the data" };
    problems.add(Cause::Storage, at(&volume.name), format!("{holder} {change}; keep it as it is, or {otherwise}"));
}

/// The size to request for a claim that exists.
fn resize(inputs: &Inputs<'_>, volume: &Volume, holder: &Id, claim: &Claim, problems: &mut Problems) -> String {
    let at = at(&volume.name).field("size");
    let has = claim.size.as_str();
    let wanted = volume.size.as_deref().unwrap_or(has);
    // A claim that was resized by hand is left alone, as long as the Component asks for nothing new.
    let asked = amount(claim.asked.as_deref().unwrap_or(has));
    let asks_anew = amount(wanted) != asked;
    let size = match amount(wanted).cmp(&amount(has)) {
        Ordering::Equal => Ok(has),
        _ if is_on_host(inputs.id, volume, claim) => {
            Err(format!("a hostPath is fixed in size, and {holder} has {has}; keep {has}"))
        }
        Ordering::Less if amount(wanted) < asked || (volume.has_own_size && asks_anew) => lower(holder, claim, wanted),
        Ordering::Less => Ok(has),
        Ordering::Greater if claim.bound && !asks_anew => {
            let message = format!("{holder} was lowered by hand from {wanted} to {has}, and stays so; set {has} here");
            problems.notice(&at, message);
            Ok(has)
        }
        Ordering::Greater => raise(holder, claim, wanted, inputs.observed),
    };
    match size {
        Ok(size) => size.to_owned(),
        Err(message) => {
            problems.add(Cause::Storage, at, message);
            has.to_owned()
        }
    }
}

/// Lowers a claim's request. Kubernetes allows that while an expansion is unmet, down to just above the real capacity.
fn lower<'a>(holder: &Id, claim: &Claim, wanted: &'a str) -> Result<&'a str, String> {
    let has = &claim.size;
    let capacity = claim.capacity.as_ref().unwrap_or(has);
    if claim.bound && amount(wanted) > amount(capacity) {
        return Ok(wanted);
    }
    if amount(capacity) < amount(has) {
        return Err(format!(
            "{holder} has {capacity} and asks for {has}, and cannot shrink that request to {wanted}; \
             use more than {capacity}"
        ));
    }
    let otherwise = if is_unused(claim) { format!(", or {START_OVER}") } else { String::new() };
    Err(format!("{holder} has {has} and cannot shrink to {wanted}; use at least {has}{otherwise}"))
}

fn raise<'a>(holder: &Id, claim: &'a Claim, wanted: &'a str, observed: &dyn Observed) -> Result<&'a str, String> {
    let class = claim.class.as_deref().unwrap_or_default();
    match is_expandable(class, observed) {
        Some(true) if claim.bound => Ok(wanted),
        // The API server lets only a bound claim grow, so this one grows later.
        Some(true) | None if !claim.bound => Ok(&claim.size),
        _ => Err(format!(
            "{holder} cannot grow to {wanted}: its StorageClass {class:?} does not allow volume expansion; keep {}",
            claim.size
        )),
    }
}

/// Returns none if the class does not exist.
fn is_expandable(class: &str, observed: &dyn Observed) -> Option<bool> {
    match observed.get(&Kind::StorageClass.named(class))? {
        CachedObject::StorageClass { expandable } => Some(expandable),
        _ => None,
    }
}

fn amount(size: &str) -> Amount {
    Amount::parse(size).unwrap_or(Amount::ZERO)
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

    /// Returns the size that a claim gets, or the refusal. `asked` is the Component's last size, and `has` is the
    /// claim's request.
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
