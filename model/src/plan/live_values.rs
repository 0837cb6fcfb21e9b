//! `.Resources`: what a template can read of the live objects that it comes after.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{
    Child, ChildRole, Inputs,
    resources::{self, Instance},
};
use crate::{
    Kind, Path,
    field::Renderer,
    language::{Failure, Scope},
    template::resources::Resource,
};

/// Where the values of `.Resources` come from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Source {
    Live,
    /// Values that do not exist yet get a placeholder of their type. The result can be checked, but is never applied.
    Placeholders,
}

/// The resources that some template reads, by name. One whose `condition` is false is not among them.
pub(super) struct LiveValues<'a>(BTreeMap<&'a str, LiveValue>);

struct LiveValue {
    /// This is `None` until all of the resource's objects exist.
    live: Option<Scope>,
    with_placeholders: Scope,
}

fn is_live(input: &[String]) -> bool {
    input.first().is_some_and(|root| root == "Resources")
}

/// Whether an input reads this resource. An input of `.Resources` as a whole reads all of them.
fn reads_resource(input: &[String], name: &str) -> bool {
    is_live(input) && input.get(1).is_none_or(|read| read == name)
}

impl<'a> LiveValues<'a> {
    pub fn of(inputs: &Inputs<'a>, instances: &[Instance<'a>]) -> Self {
        let mut values = BTreeMap::new();
        for resource in &inputs.compiled.resources {
            let reads = inputs.compiled_template.reads.iter().map(|(_, input)| input);
            let reads: Vec<&Vec<String>> = reads.filter(|input| reads_resource(input, &resource.name)).collect();
            let own: Vec<&Instance<'_>> = instances.iter().filter(|one| one.resource.name == resource.name).collect();
            if !reads.is_empty() && (resource.for_each.is_some() || !own.is_empty()) {
                values.insert(resource.name.as_str(), LiveValue::of(inputs, resource, &own, &reads));
            }
        }
        Self(values)
    }

    /// Adds `.Resources` to a scope, with the resources that `may_read` allows.
    pub fn offer(&self, scope: &Scope, source: Source, may_read: impl Fn(&str) -> bool) -> Scope {
        if self.0.is_empty() {
            return scope.clone();
        }
        let entries = self.0.iter().filter(|(name, _)| may_read(name)).filter_map(|(name, value)| match source {
            Source::Live => Some((*name, value.live.as_ref()?)),
            Source::Placeholders => Some((*name, &value.with_placeholders)),
        });
        scope.with_all("Resources", entries)
    }

    /// Says which resource does not exist yet, of those that these inputs read and `may_read` allows.
    pub fn absent<'i>(
        &self,
        reads: impl IntoIterator<Item = &'i Vec<String>>,
        may_read: impl Fn(&str) -> bool,
    ) -> Option<String> {
        let absent = |input: &Vec<String>| {
            let mut values = self.0.iter().filter(|(name, value)| value.live.is_none() && may_read(name));
            values.find(|(name, _)| reads_resource(input, name)).map(|(name, _)| *name)
        };
        reads.into_iter().find_map(absent).map(|name| format!("waits for the resource {name:?} to exist"))
    }

    /// Says what a failed field waits for, if a change of a live object could still fix it.
    pub fn awaited_by(&self, failure: &Failure) -> Option<String> {
        let reads_one = |input: &Vec<String>| self.0.keys().any(|name| reads_resource(input, name));
        if !failure.inputs.iter().any(reads_one) {
            return None;
        }
        match &failure.missing {
            Some(missing) if missing.starts_with(".Resources") => Some(format!("waits for a value at {missing}")),
            Some(missing) if missing.starts_with('.') => None,
            _ => Some(format!("waits for a live value that fits {}: {}", failure.path, failure.message)),
        }
    }
}

/// A live value that the workload, its hooks or its config wait for. They are planned with a placeholder meanwhile.
#[derive(Clone, Debug)]
pub(crate) struct AwaitedByPods {
    pub why: String,
    /// Whether some field cannot be rendered with placeholders either, so that the children are incomplete.
    pub is_incomplete: bool,
    /// The other kinds of children that read live values.
    other_kinds: Vec<Kind>,
}

impl AwaitedByPods {
    /// Drops the failures that a placeholder may have caused, since those fields may accept the real value.
    pub(super) fn excuse_placeholders(&mut self, live: &LiveValues<'_>, renderer: &mut Renderer) {
        let failures = renderer.failures.len();
        renderer.failures.retain(|failure| live.awaited_by(failure).is_none());
        self.is_incomplete = renderer.failures.len() < failures;
    }

    /// Whether a child may hold a placeholder, and so must not be applied.
    pub fn holds(&self, child: &Child) -> bool {
        match child.role {
            ChildRole::Key | ChildRole::Resource => false,
            // A claim records where the pods mount it, which an incomplete pod does not show.
            ChildRole::Storage => self.is_incomplete,
            ChildRole::Other => self.other_kinds.contains(&child.id.kind),
            _ => true,
        }
    }
}

impl LiveValues<'_> {
    /// Gives the renderer the `.Resources` that the workload comes after, or placeholders if it has to wait for one.
    pub fn offer_to_pods(&self, inputs: &Inputs<'_>, renderer: &mut Renderer) -> Option<AwaitedByPods> {
        let may_read = |name: &str| inputs.compiled.workload_after.contains(name);
        let reads_under = |prefix: &str| {
            let prefix = Path::new(prefix);
            let reads = inputs.compiled_template.reads.iter();
            reads.filter(move |(at, input)| at.starts_with(&prefix) && is_live(input)).map(|(_, input)| input)
        };
        if self.0.is_empty() {
            return None;
        }
        let reads: Vec<_> = ["spec.runtime", "spec.config", "spec.hooks"].into_iter().flat_map(reads_under).collect();
        if reads.is_empty() {
            return None;
        }
        let live = self.offer(&renderer.scope, Source::Live, may_read);
        let why = self.absent(reads, may_read);
        let Some(why) = why.or_else(|| try_pod_fields(inputs, &live).iter().find_map(|one| self.awaited_by(one)))
        else {
            renderer.scope = live;
            return None;
        };
        renderer.scope = self.offer(&renderer.scope, Source::Placeholders, may_read);
        let others = [
            ("spec.runtime.serviceAccount", Kind::ServiceAccount),
            ("spec.runtime.serviceLabels", Kind::Service),
            ("spec.runtime.serviceAnnotations", Kind::Service),
            ("spec.runtime.ingressAnnotations", Kind::Ingress),
        ];
        let others = others.into_iter().filter(|(field, _)| reads_under(field).next().is_some());
        Some(AwaitedByPods { why, is_incomplete: false, other_kinds: others.map(|(_, kind)| kind).collect() })
    }
}

/// Gives the renderer the live values that a Component's config may read. Returns false if it waits for one.
pub(super) fn offer_to_config(inputs: &Inputs<'_>, renderer: &mut Renderer) -> bool {
    let config = Path::new("spec.config");
    if !inputs.compiled_template.reads.iter().any(|(at, input)| is_live(input) && at.starts_with(&config)) {
        return true;
    }
    let instances = resources::select(inputs, renderer);
    LiveValues::of(inputs, &instances).offer_to_pods(inputs, renderer).is_none()
}

/// Renders each field of the pods and their config that may read a live value, and returns the failures.
fn try_pod_fields(inputs: &Inputs<'_>, scope: &Scope) -> Vec<Failure> {
    let compiled = inputs.compiled;
    let mut renderer = Renderer::new(scope.clone());
    let mut maps = vec![&compiled.service.labels, &compiled.service.annotations, &compiled.service_account.annotations];
    maps.extend(inputs.component.spec.ingress.as_ref().map(|_| &compiled.ingress.annotations));
    maps.extend(compiled.pod.iter().flat_map(|pod| [&pod.labels, &pod.annotations]));
    maps.extend(compiled.config.iter().map(|config| &config.files));
    for map in maps {
        renderer.map(map);
    }
    for (key, default) in compiled.config.iter().flat_map(|config| &config.defaults) {
        if !inputs.component.spec.config.contains_key(key) {
            renderer.value(default);
        }
    }
    let mut pods = Vec::from_iter(compiled.pod.as_ref().map(|pod| &pod.spec));
    for hook in &compiled.hooks {
        if hook.condition.is_none() || renderer.optional(hook.condition.as_ref()) == Some(true) {
            pods.push(&hook.container);
        }
    }
    for pod in pods {
        let failures = pod.render(scope, &mut renderer.budget).err();
        renderer.failures.extend(failures.into_iter().flatten());
    }
    renderer.failures
}

impl LiveValue {
    fn of(inputs: &Inputs<'_>, resource: &Resource, instances: &[&Instance<'_>], reads: &[&Vec<String>]) -> Self {
        let objects: Vec<Option<Value>> = instances.iter().map(|instance| instance.live_object(inputs)).collect();
        let mut filled = Vec::new();
        for (instance, object) in instances.iter().zip(&objects) {
            let mut object = object.clone().unwrap_or_else(|| json!({"metadata": {"name": *instance.id.name}}));
            for read in reads {
                resource.schema.object.fill_placeholder(&mut object, read.get(2..).unwrap_or_default());
            }
            filled.push(object);
        }
        let scope = |mut objects: Vec<Value>| {
            Scope::new(if resource.for_each.is_some() { objects.into() } else { objects.pop().unwrap_or_default() })
        };
        Self { live: objects.into_iter().collect::<Option<_>>().map(scope), with_placeholders: scope(filled) }
    }
}
