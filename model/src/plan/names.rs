//! Children's names, which nobody else may have or be about to have.

use super::{Planner, Recipe, outline};
use crate::{
    Cause, Fact, Id, Kind, Observed, Subject,
    api::{Component, Stored},
    labels,
    observed::Query,
};

/// The Components that might want a child with this name: `a` and `a-b` can both have a Secret `a-b-env`.
pub fn claimants(child: &Id, observed: &dyn Observed) -> Vec<Id> {
    if child.kind == Kind::WorkloadMonitor {
        return observed.find(&Query::Referring(child.clone()));
    }
    let ends = child.name.match_indices('-').map(|(end, _)| end).chain([child.name.len()]);
    ends.take_while(|end| *end <= 63).map(|end| Kind::Component.id(&child.namespace, &child.name[..end])).collect()
}

/// Whether a Component has, or would have, this child.
fn claims(subject: &Subject<'_>, child: &Id) -> bool {
    if child.kind == Kind::WorkloadMonitor {
        return outline(subject).monitors.is_some_and(|names| names.iter().any(|name| **name == *child.name));
    }
    let suffix = child.name.strip_prefix(&*subject.id.name).and_then(|rest| rest.strip_prefix('-'));
    let Some((suffix, blueprint)) = suffix.zip(subject.template.as_ref()) else { return false };
    let (template, spec) = (&blueprint.template.spec, &subject.component.spec);
    let config = template.config.as_ref().filter(|config| suffix == "config" || (suffix == "env" && config.env));
    match child.kind {
        Kind::ConfigMap => config.is_some_and(|config| !config.secret),
        Kind::Secret => {
            config.is_some_and(|config| config.secret)
                || template.keys.iter().any(|key| key.name == suffix && !spec.keys.contains_key(suffix))
                || (suffix == "tls" && spec.ingress.as_ref().is_some_and(|ingress| ingress.issuer_ref.is_some()))
        }
        Kind::PersistentVolumeClaim => template.storage.iter().any(|volume| volume.name == suffix),
        _ => false,
    }
}

/// Of two that want a free name, the older gets it. One that is not stored yet is the youngest.
fn precedes(one: &Component, other: &Component) -> bool {
    let age = |component: &Component| component.metadata.creation_timestamp.as_ref().map(|time| time.0);
    age(one).is_some() && (age(other).is_none() || (age(one), one.name()) < (age(other), other.name()))
}

/// The labels that make a child its Component's, as `kubectl label` takes them.
pub(super) fn labels_of(child: &Id, owner: &Id) -> String {
    let both = format!("{} {}={}", labels::OURS, labels::COMPONENT, owner.name);
    if child.namespace == owner.namespace { both } else { format!("{both} {}={}", labels::NAMESPACE, owner.namespace) }
}

/// The fix for a child that exists without Stackgate's labels. Nothing tells someone else's object from one whose
/// labels were overwritten, so the removal of what may hold data or a key is never advised.
fn unlabelled(child: &Id, owner: &Id, is_key: bool) -> String {
    let taken = format!("it needs {child}, which exists and is someone else's");
    let rename = "choose another name for this Component";
    if is_key || matches!(child.kind, Kind::PersistentVolumeClaim | Kind::PersistentVolume) {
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

impl Planner<'_> {
    pub(super) fn check_names(&mut self, keys: &[Recipe]) {
        let mut wanted: Vec<Id> = self.children.iter().map(|child| child.id.clone()).collect();
        // cert-manager writes this Secret, and would overwrite one that is there before the Certificate.
        let new =
            |id: &&Id| id.kind == Kind::Certificate && self.subject.observed.child(&self.subject.id, id).is_none();
        wanted.extend(wanted.iter().find(new).map(|id| Id { kind: Kind::Secret, ..id.clone() }));
        for id in wanted {
            let is_key = keys.iter().any(|key| key.secret == id || key.copy.as_ref() == Some(&id));
            if let Some(conflict) = self.conflict(&id, is_key) {
                self.problems.add(Cause::Conflict, "metadata.name", conflict);
            }
        }
    }

    fn conflict(&self, child: &Id, is_key: bool) -> Option<String> {
        let (subject, observed) = (self.subject, self.subject.observed);
        let taken = |verb: &str, other: &str| {
            let fix = match child.kind {
                Kind::WorkloadMonitor => "the Template should put .Name in the monitor's name",
                _ => "choose another name for this Component",
            };
            Some(format!("it needs {child}, which {verb} to Component {other:?}; {fix}"))
        };
        match observed.get(child) {
            Some(Fact::Child(ref existing)) if existing.component.as_ref() == Some(&subject.id) => None,
            // A name outside the namespace can only be this Component's, whatever the labels say.
            Some(Fact::Child(ref existing))
                if child.namespace == subject.id.namespace
                    && let Some(other) = &existing.component =>
            {
                taken("belongs", &other.name)
            }
            Some(_) => Some(unlabelled(child, &subject.id, is_key)),
            None if child.namespace != subject.id.namespace
                || child.name == subject.id.name && child.kind != Kind::WorkloadMonitor =>
            {
                None
            }
            None => {
                let others = claimants(child, observed).into_iter().filter(|id| *id != subject.id);
                let mut rivals =
                    others.filter_map(|id| observed.component(&id)).filter(|rival| !precedes(subject.component, rival));
                taken("would belong", rivals.find(|rival| claims(&Subject::new(rival, observed), child))?.name())
            }
        }
    }
}
