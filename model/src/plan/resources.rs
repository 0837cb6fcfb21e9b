//! `resources`: which objects a Component has, and what each holds.

use std::collections::{BTreeMap, BTreeSet};

use base64::{Engine, prelude::BASE64_STANDARD};
use kube::core::DynamicObject;
use serde_json::{Value, json};

use super::{
    Child, ChildRole, Inputs, Object, Record,
    live_values::{LiveValues, Source},
};
use crate::{
    Cause, Id, Kind, Path, Problems,
    field::Renderer,
    inventory::Identity,
    labels,
    language::{Failure, Scope},
    monitors,
    observed::{LiveChild, NotReady},
    template::{
        child_rules,
        resources::{MOST_OBJECTS, Resource},
    },
};

/// One object that a resource gives. Its name is known, and its content is not rendered yet.
pub(super) struct Instance<'a> {
    pub resource: &'a Resource,
    pub id: Id,
    /// The scope with its `.Key` and `.Item`.
    scope: Scope,
}

/// What the controller needs to know of a resource's object, besides the [`Child`].
#[derive(Clone, Debug)]
pub(crate) struct PlannedResource {
    pub id: Id,
    /// The name of its entry in the Template's `resources`.
    pub name: String,
    /// The resources that it comes after, directly or indirectly.
    pub after: BTreeSet<String>,
    pub retained: bool,
    pub create_only: bool,
    /// Why the object must not be applied as planned, if there is a reason.
    pub hold: Option<Hold>,
    /// Why the object is not ready. This is `None` if it exists and is ready.
    pub not_ready: Option<NotReady>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Hold {
    UnknownKind(String),
    /// The object waits for a live value, and is rendered with placeholders.
    LiveValue(String),
    /// The object cannot be rendered even with placeholders, so its child has nothing but metadata.
    Unrendered(String),
}

impl Hold {
    pub fn why(&self) -> &str {
        let (Self::UnknownKind(why) | Self::LiveValue(why) | Self::Unrendered(why)) = self;
        why
    }
}

/// The objects that the conditions and loops give. They are incomplete if the renderer has failures afterwards.
pub(super) fn select<'a>(inputs: &Inputs<'a>, renderer: &mut Renderer) -> Vec<Instance<'a>> {
    let outer = renderer.scope.clone();
    let mut instances = Vec::new();
    let mut taken = BTreeMap::new();
    for resource in &inputs.compiled.resources {
        let failures = renderer.failures.len();
        let items = match &resource.for_each {
            Some(list) => monitors::entries(list, renderer).into_iter().map(Some).collect(),
            None => vec![None],
        };
        for item in items {
            if let Some((key, item)) = &item {
                renderer.scope = outer.with("Key", key).with("Item", item);
            }
            if let Some(instance) = Instance::of(inputs, resource, renderer) {
                if instances.len() == MOST_OBJECTS {
                    let message = format!("gives more than the limit of {MOST_OBJECTS} objects; split the Component");
                    renderer.failures.push(instance.failure_of_name(message));
                } else if let Some(other) = taken.insert(Identity::of(&instance.id), &resource.name) {
                    let fix =
                        if *other == resource.name { "put .Key or .Item in the name" } else { "give each its own" };
                    let message = format!("two objects would be {}; {fix}", instance.id);
                    renderer.failures.push(instance.failure_of_name(message));
                } else {
                    instances.push(instance);
                }
            }
            if renderer.failures.len() > failures {
                break;
            }
        }
        renderer.scope = outer.clone();
        blame_the_list(resource, &mut renderer.failures[failures..]);
    }
    instances
}

/// Adds the inputs of `forEach` to each failure, since a field that reads an item depends on them.
fn blame_the_list(resource: &Resource, failures: &mut [Failure]) {
    for failure in failures {
        failure.inputs.splice(0..0, resource.for_each.iter().flat_map(crate::field::Field::inputs).cloned());
    }
}

pub(super) fn render(
    inputs: &Inputs<'_>,
    instances: &[Instance<'_>],
    live: &LiveValues<'_>,
    record: &Record,
    renderer: &mut Renderer,
) -> (Vec<Child>, Vec<PlannedResource>) {
    let mut children = Vec::new();
    let mut planned = Vec::new();
    let mut failed = BTreeSet::new();
    for instance in instances {
        let resource = instance.resource;
        if failed.contains(&resource.name) || renderer.budget.exhausted() {
            continue;
        }
        match instance.render(inputs, instances, live, renderer) {
            Ok((mut child, resource)) => {
                if resource.retained {
                    child.record(record, true);
                }
                children.push(child);
                planned.push(resource);
            }
            Err(mut failures) => {
                blame_the_list(resource, &mut failures);
                renderer.failures.extend(failures);
                failed.insert(&resource.name);
            }
        }
    }
    (children, planned)
}

impl<'a> Instance<'a> {
    fn of(inputs: &Inputs<'_>, resource: &'a Resource, renderer: &mut Renderer) -> Option<Self> {
        if resource.condition.is_some() && renderer.optional(resource.condition.as_ref()) != Some(true) {
            return None;
        }
        let kind = resource.schema.kind;
        let name = match &resource.object_name {
            Some(name) => renderer.verbatim(name)?,
            None if kind.is_namespaced() => inputs.child_name(&resource.name),
            None => format!("{}.{}.{}", inputs.id.namespace, inputs.id.name, resource.name),
        };
        Some(Self { resource, id: kind.id(&inputs.id.namespace, &name), scope: renderer.scope.clone() })
    }

    fn failure_of_name(&self, message: String) -> Failure {
        let inputs = self.resource.object_name.as_ref().map(|name| name.inputs().to_vec()).unwrap_or_default();
        Failure { inputs, ..self.resource.object.failure(&Path::new("metadata.name"), message) }
    }

    fn existing(&self, inputs: &Inputs<'_>) -> Option<std::sync::Arc<LiveChild>> {
        inputs.observed.child(inputs.id, &self.id)
    }

    pub fn live_object(&self, inputs: &Inputs<'_>) -> Option<Value> {
        Some(self.existing(inputs)?.resource()?.object())
    }

    fn render(
        &self,
        inputs: &Inputs<'_>,
        all: &[Self],
        live: &LiveValues<'_>,
        renderer: &mut Renderer,
    ) -> Result<(Child, PlannedResource), Vec<Failure>> {
        let resource = self.resource;
        let (mut object, hold) = self.content(live, renderer)?;
        self.check(inputs, &object)?;
        let mut after = resource.after.clone();
        if resource.binds_own_role && !matches!(hold, Some(Hold::Unrendered(_))) {
            let role = self.own_role(&object, all)?;
            after.insert(role.name.clone());
        }
        if self.id.kind.built_in() == Some(Kind::Secret) {
            fold_string_data(&mut object);
        }
        let planned = PlannedResource {
            id: self.id.clone(),
            name: resource.name.clone(),
            after,
            retained: resource.retain,
            create_only: resource.create_only,
            hold: resource.unknown.clone().map(Hold::UnknownKind).or(hold),
            not_ready: self.not_ready(inputs, live, renderer),
        };
        Ok((self.child(inputs, object)?, planned))
    }

    /// The object, with placeholders if it has to wait for a live value.
    fn content(&self, live: &LiveValues<'_>, renderer: &mut Renderer) -> Result<(Value, Option<Hold>), Vec<Failure>> {
        let tree = &self.resource.object;
        let may_read = |name: &str| self.resource.after.contains(name);
        let mut awaited = live.absent(tree.texts().flat_map(|(_, text)| text.inputs()), may_read);
        if awaited.is_none() {
            match tree.render(&live.offer(&self.scope, Source::Live, may_read), &mut renderer.budget) {
                Ok(object) => return Ok((object, None)),
                Err(failures) if renderer.budget.exhausted() => return Err(failures),
                Err(failures) => awaited = Some(failures.iter().find_map(|one| live.awaited_by(one)).ok_or(failures)?),
            }
        }
        let awaited = awaited.unwrap_or_default();
        match tree.render(&live.offer(&self.scope, Source::Placeholders, may_read), &mut renderer.budget) {
            Ok(object) => Ok((object, Some(Hold::LiveValue(awaited)))),
            Err(mut failures) => {
                failures.retain(|failure| renderer.budget.exhausted() || live.awaited_by(failure).is_none());
                if failures.is_empty() { Ok((json!({}), Some(Hold::Unrendered(awaited)))) } else { Err(failures) }
            }
        }
    }

    /// Checks the rendered object again, since a template string can produce a whole map that the
    /// Template's check never saw.
    fn check(&self, inputs: &Inputs<'_>, object: &Value) -> Result<(), Vec<Failure>> {
        let mut named = object.clone();
        named["metadata"]["name"] = (*self.id.name).into();
        let mut faults = child_rules::faults(&named, self.id.kind);
        if object["metadata"]["namespace"].as_str().is_some_and(|namespace| namespace != &*inputs.id.namespace) {
            faults.push((Path::new("metadata.namespace"), child_rules::wrong_namespace(self.id.kind)));
        }
        let failure = |(path, message): (Path, String)| {
            if path == Path::new("metadata.name") {
                return self.failure_of_name(message);
            }
            self.resource.object.failure(&path, message)
        };
        if faults.is_empty() { Ok(()) } else { Err(faults.into_iter().map(failure).collect()) }
    }

    /// Finds the resource that creates the role which this binding refers to.
    fn own_role(&self, binding: &Value, all: &[Self]) -> Result<&'a Resource, Vec<Failure>> {
        let role = &binding["roleRef"];
        let is_the_role = |other: &&Self| {
            other.id.kind.group() == self.id.kind.group()
                && role["kind"] == other.id.kind.name()
                && role["name"] == *other.id.name
        };
        all.iter().find(is_the_role).map(|role| role.resource).ok_or_else(|| {
            let message =
                format!("{} is no role that this Component makes; bind only to one that it does", role["name"]);
            vec![self.resource.object.failure(&Path::new("roleRef.name"), message)]
        })
    }

    fn child(&self, inputs: &Inputs<'_>, mut object: Value) -> Result<Child, Vec<Failure>> {
        object["apiVersion"] = self.id.kind.resource().api_version.into();
        object["kind"] = self.id.kind.name().into();
        let mut object: DynamicObject = serde_json::from_value(object)
            .map_err(|error| vec![self.resource.object.failure(&Path::new("metadata"), error.to_string())])?;
        let metadata = std::mem::take(&mut object.metadata);
        let mut child = Child::new(self.id.clone(), Object::Custom(self.id.kind, Box::new(object)), inputs.id);
        child.label(metadata.labels.unwrap_or_default());
        child.label([(labels::RESOURCE.to_owned(), self.resource.name.clone())].into());
        child.annotate(metadata.annotations.unwrap_or_default());
        Ok(child)
    }

    fn not_ready(&self, inputs: &Inputs<'_>, live: &LiveValues<'_>, renderer: &mut Renderer) -> Option<NotReady> {
        let existing = self.existing(inputs);
        let Some((existing, state)) = existing.as_deref().and_then(|child| Some((child, child.resource()?))) else {
            return Some(NotReady::because("does not exist yet"));
        };
        if existing.terminating {
            return Some(NotReady::because("is being deleted"));
        }
        let by_status = state.not_ready(self.resource.schema.has_conditions());
        let Some(ready_when) = &self.resource.ready_when else { return by_status };
        if state.is_stale {
            return Some(NotReady::stale());
        }
        let scope = live.offer(&self.scope, Source::Live, |name| self.resource.after.contains(name));
        // The object's controller may write any status, so a `readyWhen` that fails to render does not make the
        // Component invalid.
        let mut test =
            Renderer { budget: renderer.budget.clone(), ..Renderer::new(scope.with("Object", &state.object())) };
        let is_ready = test.optional(Some(ready_when)) == Some(true);
        if !test.budget.exhausted() {
            renderer.budget = test.budget;
        }
        let detail = match test.failures.first() {
            Some(Failure { missing: Some(missing), .. }) => format!(": {missing} has no value"),
            Some(failure) => format!(": {}", failure.message),
            None => by_status.map(|other| format!(", and {}", other.why)).unwrap_or_default(),
        };
        (!is_ready).then(|| NotReady::because(format!("does not meet its readyWhen{detail}")))
    }
}

/// Moves `stringData` into `data`, as the API server would. No apply could drop an entry that was sent as `stringData`.
fn fold_string_data(secret: &mut Value) {
    let Some(Value::Object(entries)) = secret.as_object_mut().and_then(|fields| fields.remove("stringData")) else {
        return;
    };
    for (key, text) in entries {
        secret["data"][key] = BASE64_STANDARD.encode(text.as_str().unwrap_or_default()).into();
    }
}

/// Checks the resources against the other children, the newest Template, and what exists.
pub(super) fn check(inputs: &Inputs<'_>, instances: &[Instance<'_>], children: &[Child], problems: &mut Problems) {
    warn_of_deletions(inputs, instances, problems);
    if instances.is_empty() {
        return;
    }
    let template = inputs.template_id();
    let others = children.iter().filter(|child| child.role != ChildRole::Resource);
    let others: BTreeSet<Identity> = others.map(|child| Identity::of(&child.id)).collect();
    let is_unselective = inputs.newest_template().template.spec.namespace_selector.is_none();
    for Instance { resource, id, .. } in instances {
        if others.contains(&Identity::of(id)) {
            let message = format!(
                "{} of {template} would be {id}, which the Component has already; give it another name",
                resource.at
            );
            problems.invalid("spec.template", message);
        }
        if is_unselective && child_rules::needs_namespace_selector(id.kind) {
            let message = format!(
                "an earlier revision of {template} makes a {}, and the newest has no namespaceSelector",
                id.kind
            );
            problems.add(Cause::Forbidden, "spec.template", message);
        }
        if let Some(unknown) = &resource.unknown {
            problems.notice("spec.template", format!("{unknown} The resource {:?} waits for it", resource.name));
        }
    }
}

fn warn_of_deletions(inputs: &Inputs<'_>, instances: &[Instance<'_>], problems: &mut Problems) {
    let planned: BTreeSet<Identity> = instances.iter().map(|instance| Identity::of(&instance.id)).collect();
    for entry in crate::inventory::Inventory::of(inputs.component).0 {
        if entry.retained {
            let mut unretained = instances.iter().filter(|instance| !instance.resource.retain);
            if let Some(instance) =
                unretained.find(|instance| entry.identities().any(|kept| kept == Identity::of(&instance.id)))
            {
                problems.add(
                    Cause::Risk,
                    "spec.template",
                    format!("{} will no longer outlive its Component", instance.id),
                );
            }
            continue;
        }
        if !child_rules::may_hold_data(&entry.group, &entry.kind) {
            continue;
        }
        for dropped in entry.identities().filter(|identity| !planned.contains(identity)) {
            let message = format!("{dropped} will be deleted with whatever data it holds, since its `retain` is false");
            problems.add(Cause::Risk, "spec.template", message);
        }
    }
}
