//! Checks that the names of a Component's children are not taken, or about to be taken, by someone else.

use super::{Child, GeneratedKey, claim_names, outline};
use crate::{
    CachedObject, Cause, Id, Kind, Observed, Problems, ResolvedComponent,
    api::{Component, Stored},
    inventory::{Identity, Inventory},
    labels,
    observed::Query,
};

/// The Components that might want a child with this name: `a` and `a-b` can both have a Secret `a-b-env`.
pub fn claimants(child: &Id, observed: &dyn Observed) -> Vec<Id> {
    if child.kind == Kind::WorkloadMonitor {
        return observed.find(&Query::Referring(child.clone()));
    }
    let ends = child.name.match_indices('-').map(|(end, _)| end).chain([child.name.len()]);
    let prefixes =
        ends.take_while(|end| *end <= 63).map(|end| Kind::Component.id(&child.namespace, &child.name[..end]));
    let mut claimants: Vec<Id> = prefixes.collect();
    if child.kind == Kind::PersistentVolumeClaim {
        claimants.extend(claim_names::possible_owners(child));
    }
    claimants
}

/// Whether a Component has, or would have, this child.
fn claims(resolved: &ResolvedComponent<'_>, child: &Id) -> bool {
    if child.kind == Kind::WorkloadMonitor {
        return outline(resolved).monitors.is_some_and(|names| names.iter().any(|name| **name == *child.name));
    }
    let Some(template) = resolved.template.as_ref().map(|compiled| &compiled.template.spec) else { return false };
    let kind = resolved.workload_kind();
    if child.kind == Kind::PersistentVolumeClaim {
        let per_pod = kind == Some(Kind::StatefulSet);
        return template
            .storage
            .iter()
            .any(|volume| claim_names::is_of(&child.name, resolved.component, &volume.name, per_pod));
    }
    if child.name == resolved.id.name {
        let has_port = template.runtime.as_ref().is_some_and(|runtime| runtime.port.is_some());
        return Some(child.kind) == kind || (child.kind == Kind::Service && has_port);
    }
    let suffix = child.name.strip_prefix(&*resolved.id.name).and_then(|rest| rest.strip_prefix('-'));
    let Some(suffix) = suffix else { return false };
    let spec = &resolved.component.spec;
    let config = template.config.as_ref().filter(|config| suffix == "config" || (suffix == "env" && config.env));
    match child.kind {
        Kind::ConfigMap => config.is_some_and(|config| !config.secret),
        Kind::Secret => {
            config.is_some_and(|config| config.secret)
                || template.keys.iter().any(|key| key.name == suffix && !spec.keys.contains_key(suffix))
                || (suffix == "tls" && spec.ingress.as_ref().is_some_and(|ingress| ingress.issuer_ref.is_some()))
        }
        Kind::Service => suffix == super::stateful_set::PEERS && kind == Some(Kind::StatefulSet),
        Kind::Job => template.hooks.iter().any(|hook| hook.name == suffix),
        _ => false,
    }
}

/// Whether `one` gets a free name that both want. The older wins, and a Component that is not stored
/// yet is the youngest.
fn precedes(one: &Component, other: &Component) -> bool {
    let age = |component: &Component| component.metadata.creation_timestamp.as_ref().map(|time| time.0);
    age(one).is_some() && (age(other).is_none() || (age(one), one.name()) < (age(other), other.name()))
}

/// The labels that make a child its Component's, as `kubectl label` takes them.
pub(super) fn labels_of(child: &Id, owner: &Id) -> String {
    let both = format!("{} {}={}", labels::OURS, labels::COMPONENT, owner.name);
    if child.namespace == owner.namespace { both } else { format!("{both} {}={}", labels::NAMESPACE, owner.namespace) }
}

/// Returns the message for a child's name that an object without Stackgate's labels has taken. That may be our own
/// object with its labels overwritten, so the message never advises deleting anything that may hold data or a key.
fn unlabelled(child: &Id, resolved: &ResolvedComponent<'_>, is_key: bool) -> String {
    let owner = &resolved.id;
    let taken = format!("it needs {child}, which exists and is someone else's");
    let mut rename = "choose another name for this Component".to_owned();
    if !resolved.component.spec.adopt
        && !is_key
        && !matches!(child.kind, Kind::Job | Kind::PersistentVolume | Kind::WorkloadMonitor | Kind::Secret)
    {
        rename += ", or set spec.adopt to take it over";
    }
    if child.kind.is_custom() {
        format!("{taken}; {rename}")
    } else if is_key || matches!(child.kind, Kind::PersistentVolumeClaim | Kind::PersistentVolume) {
        let namespace = if child.kind.is_namespaced() { format!(" -n {}", child.namespace) } else { String::new() };
        let object = format!("{}/{}", child.kind.name().to_lowercase(), child.name);
        let command = format!("kubectl{namespace} label --overwrite {object} {}", labels_of(child, owner));
        format!(
            "{taken}, or has lost its labels; if it is this Component's, restore these labels: `{command}`; if not, {rename}"
        )
    } else if child.kind == Kind::Secret {
        format!("{taken}; {rename}")
    } else {
        format!("{taken}; {rename}, or remove that {}", child.kind)
    }
}

pub(super) fn check(
    resolved: &ResolvedComponent<'_>,
    children: &[Child],
    keys: &[GeneratedKey],
    problems: &mut Problems,
) {
    let mut wanted: Vec<Id> = children.iter().map(|child| child.id.clone()).collect();
    for Child { id, .. } in children {
        // cert-manager writes this Secret, and would overwrite one that is there before the Certificate.
        if id.kind == Kind::Certificate && resolved.observed.child(&resolved.id, id).is_none() {
            wanted.push(Id { kind: Kind::Secret, ..id.clone() });
        }
    }
    for id in wanted {
        let is_key = keys.iter().any(|key| key.secret == id || key.copy.as_ref() == Some(&id));
        if let Some(conflict) = conflict(resolved, &id, is_key) {
            problems.add(Cause::Conflict, "metadata.name", conflict);
        }
    }
}

fn conflict(resolved: &ResolvedComponent<'_>, child: &Id, is_key: bool) -> Option<String> {
    if is_own_under_the_other_kind(resolved, child) {
        return Some(format!(
            "{child} would move between `resources` and the Template's other fields, which would replace it; give the new one \
             another name, or remove the old one in an edit of its own"
        ));
    }
    let holder = match resolved.observed.get(child) {
        None => return Some(taken(child, "would belong", &rival(resolved, child)?)),
        Some(CachedObject::Child(existing)) => existing.component.clone(),
        Some(_) => None,
    };
    match holder {
        Some(holder) if holder == resolved.id => None,
        // Outside the namespace, only a resource's name can be another Component's. A built-in child there has a name
        // that is unique to this Component, so any other holder means that its labels are wrong.
        Some(holder) if holder.namespace != resolved.id.namespace && child.kind.is_custom() => {
            Some(taken(child, "belongs", &holder.qualified()))
        }
        Some(holder) if child.namespace == resolved.id.namespace || child.kind.is_custom() => {
            Some(taken(child, "belongs", &holder.name))
        }
        _ => Some(unlabelled(child, resolved, is_key)),
    }
}

/// Whether the Component has this very object as a resource and now plans it as a built-in child, or the reverse.
fn is_own_under_the_other_kind(resolved: &ResolvedComponent<'_>, child: &Id) -> bool {
    let observed = resolved.observed;
    if child.kind.is_custom() {
        return child
            .kind
            .built_in()
            .is_some_and(|kind| observed.child(&resolved.id, &Id { kind, ..child.clone() }).is_some());
    }
    observed.existing(child).is_some_and(|existing| existing.component.is_none())
        && Inventory::of(resolved.component).identities().any(|identity| identity == Identity::of(child))
}

/// The name of another Component that would get a child which does not exist yet.
fn rival(resolved: &ResolvedComponent<'_>, child: &Id) -> Option<String> {
    // A child named like its Component can clash only if another Component could derive that name with a suffix.
    let may_be_derived = matches!(child.kind, Kind::WorkloadMonitor | Kind::Job) || child.name.ends_with("-peers");
    if (child.name == resolved.id.name && !may_be_derived) || child.namespace != resolved.id.namespace {
        return None;
    }
    let observed = resolved.observed;
    let others = claimants(child, observed).into_iter().filter(|id| *id != resolved.id);
    let mut older =
        others.filter_map(|id| observed.component(&id)).filter(|other| !precedes(resolved.component, other));
    let rival = older.find(|other| claims(&ResolvedComponent::new(other, observed), child))?;
    Some(rival.name().to_owned())
}

fn taken(child: &Id, verb: &str, other: &str) -> String {
    let fix = match child.kind {
        Kind::WorkloadMonitor => "the Template should put .Name in the monitor's name",
        Kind::Custom(_) => {
            "choose another name for this Component, or put .Name in the name that the Template gives it"
        }
        _ => "choose another name for this Component",
    };
    format!("it needs {child}, which {verb} to Component {other:?}; {fix}")
}
