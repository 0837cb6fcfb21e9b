//! The metadata that Stackgate keeps on its own kinds. The webhook injects it, and the controller keeps it current.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::{
    CachedObject, Observed, ResolvedComponent,
    api::{Role, Stored, Strings},
    labels, plan, syntax,
};

/// A key, with the value that it should have or none if it should be absent.
pub type Entry = (&'static str, Option<String>);

/// What has to change in an object's metadata.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct MetadataChanges {
    pub labels: Vec<Entry>,
    pub annotations: Vec<Entry>,
    pub finalizer: Option<&'static str>,
}

impl MetadataChanges {
    /// Returns the changes that an object needs. There are none if it is up to date, terminating, or of another kind.
    pub fn of(object: &CachedObject, observed: &dyn Observed) -> Self {
        let role = |role: Role| format!("{role:?}");
        match object {
            CachedObject::Component(component) if component.unreadable().is_none() => {
                let resolved = ResolvedComponent::new(component, observed);
                // A name from `generateName` is not known yet when the webhook mutates.
                let outline =
                    if component.name().is_empty() { plan::Outline::default() } else { plan::outline(&resolved) };
                let labels = vec![
                    (labels::TEMPLATE, Some(component.spec.template.clone())),
                    (labels::CATEGORY, resolved.category().map(str::to_owned)),
                    (labels::ROLE, resolved.role().map(role)),
                    (labels::STACK, Some(component.namespace().to_owned())),
                ];
                // An annotation whose value cannot be determined now is left as it is.
                let mut annotations = Vec::new();
                if let Some(hash) = outline.config_hash {
                    annotations.push((labels::CONFIG_HASH, Some(hash)));
                }
                if let Some(names) = outline.monitors {
                    annotations.push((labels::MONITORS, if names.is_empty() { None } else { Some(names.join(",")) }));
                }
                Self { labels, annotations, finalizer: Some(labels::COMPONENT_FINALIZER) }.lacking(&component.metadata)
            }
            CachedObject::Template(compiled) if compiled.template.unreadable().is_none() => {
                let spec = &compiled.template.spec;
                let labels = vec![(labels::CATEGORY, spec.category.clone()), (labels::ROLE, Some(role(spec.role)))];
                Self { labels, finalizer: Some(labels::TEMPLATE_FINALIZER), ..Self::default() }
                    .lacking(&compiled.template.metadata)
            }
            CachedObject::Stack(stack) => {
                let labels = vec![(labels::STACK, Some(stack.name().to_owned()))];
                Self { labels, finalizer: Some(labels::STACK_FINALIZER), ..Self::default() }.lacking(&stack.metadata)
            }
            _ => Self::default(),
        }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Keeps only what the object does not have yet.
    fn lacking(mut self, meta: &ObjectMeta) -> Self {
        if meta.deletion_timestamp.is_some() {
            return Self::default();
        }
        // A bad label would make the API server refuse the object before validation could say what is wrong.
        for (_, value) in &mut self.labels {
            value.take_if(|value| value.is_empty() || syntax::label_value(value).is_err());
        }
        let differs =
            |present: Option<&Strings>, (key, value): &Entry| present.and_then(|all| all.get(*key)) != value.as_ref();
        self.labels.retain(|entry| differs(meta.labels.as_ref(), entry));
        self.annotations.retain(|entry| differs(meta.annotations.as_ref(), entry));
        self.finalizer.take_if(|ours| meta.finalizers.iter().flatten().any(|present| present == ours));
        self
    }
}
