//! Puts drafts through admission and `plan`, as `stackgate check` and `render` would.

use serde_json::{Value, json};

use super::{
    Options, compare, defaults,
    draft::{Draft, Fit},
    merge::Merged,
    notes::{Notes, Topic},
    owners::Bundle,
    secrets::Secrets,
    source::Source,
};
use crate::{
    CachedObject, Cause, Id, Kind, Observed, Path, Problem, Snapshot,
    admission::judge_object,
    plan,
    plan::{Child, ChildRole},
};

/// The Template's name while it is tried.
const TEMPLATE: &str = "imported";

/// A draft that is admitted, and gives every object that it should.
pub(super) struct Settled {
    pub draft: Draft,
    /// The Template that it has if it shares none.
    pub alone: Merged,
    children: Vec<Source>,
}

pub(super) struct Trial<'a> {
    pub options: &'a Options,
    pub secrets: &'a Secrets,
}

enum Setback {
    /// The companion at this position is refused as a resource.
    Companion(usize, String),
    /// The pod itself cannot work, whichever field it is put in.
    Pod(String),
    /// The draft fails with this `Fit`, but may succeed with a looser one.
    Fit(String),
}

impl Setback {
    fn of(problem: &Problem, draft: &Draft) -> Self {
        let whole = problem.to_string();
        // A problem of the Component names in its message the resource that it comes from.
        let is_at = |index: usize| whole.contains(&format!("spec.resources[{index}]"));
        let mut resources = draft.companions_as_resources.iter().enumerate();
        if let Some((_, Some(position))) = resources.find(|(index, _)| is_at(*index)) {
            return Self::Companion(*position, problem.message.clone());
        }
        let why = format!("Stackgate would refuse {whole}");
        if problem.path.starts_with(&Path::new("spec.runtime.pod")) { Self::Pod(why) } else { Self::Fit(why) }
    }
}

impl Trial<'_> {
    /// Finds the best form in which a bundle is admitted, and notes how its children differ from the input.
    pub fn settle(&self, mut bundle: Bundle, notes: &mut Notes) -> Option<Settled> {
        let mut reason = String::new();
        // A Job is never a resource.
        let is_job = bundle.main.is("Job");
        for fit in Fit::ALL.into_iter().filter(|fit| !(is_job && *fit == Fit::Nothing)) {
            match self.attempt_with_fewer_companions(&mut bundle, fit, notes) {
                Ok(settled) => {
                    self.report(&settled, &bundle, notes);
                    if fit == Fit::Nothing && bundle.main.is_workload() {
                        let message =
                            format!("is under `resources`, in a Template without a `runtime`, since {reason}");
                        notes.attention(&bundle.main, message);
                    }
                    return Some(settled);
                }
                Err(Setback::Pod(why)) => {
                    reason = why;
                    break;
                }
                Err(Setback::Fit(why) | Setback::Companion(_, why)) => reason = why,
            }
        }
        notes.add(Topic::Refused, &bundle.main, reason);
        for other in bundle.companions.iter().chain(&bundle.hooks) {
            notes.left_out(other, "belongs to a workload that is not imported");
        }
        None
    }

    /// Takes out of the bundle each companion that cannot be a resource.
    fn attempt_with_fewer_companions(
        &self,
        bundle: &mut Bundle,
        fit: Fit,
        notes: &mut Notes,
    ) -> Result<Settled, Setback> {
        loop {
            match self.attempt(bundle, fit) {
                Err(Setback::Companion(position, why)) => {
                    let companion = bundle.companions.remove(position);
                    notes.left_out(&companion, format!("cannot be a resource ({why}); keep applying it"));
                }
                result => return result,
            }
        }
    }

    fn attempt(&self, bundle: &Bundle, fit: Fit) -> Result<Settled, Setback> {
        let draft = Draft::new(bundle, fit, self.options, self.secrets).map_err(Setback::Fit)?;
        let alone = Merged::of(&[&draft], self.secrets).ok_or_else(|| Setback::Fit("it fits no Template".into()))?;
        let setback = |problem: Problem| Setback::of(&problem, &draft);
        let world = self.world_with(&alone.template(TEMPLATE, &[&draft])).map_err(setback)?;
        let children = self.children(&alone.component(TEMPLATE, 0, &draft), &draft, &world).map_err(setback)?;
        if let Some(lost) = draft.expected.iter().find(|source| compare::counterpart(source, &children).is_none()) {
            return Err(Setback::Fit(format!("its {} would get another name", lost.kind)));
        }
        Ok(Settled { draft, alone, children })
    }

    fn report(&self, settled: &Settled, bundle: &Bundle, notes: &mut Notes) {
        notes.extend(settled.draft.notes.clone());
        compare::report(&settled.draft, &settled.children, self.options, self.secrets, notes);
        for variable in settled.alone.credentials() {
            let message = format!(
                "the value of {variable} looks like a credential, so it is in the Component and not in the Template; \
                 move it to a Secret"
            );
            notes.attention(&bundle.main, message);
        }
    }

    /// One Template for a group, if that gives each member the very children that it has alone.
    pub fn share(&self, group: &[&Settled]) -> Option<Merged> {
        let drafts: Vec<&Draft> = group.iter().map(|member| &member.draft).collect();
        let merged = Merged::of(&drafts, self.secrets)?;
        let world = self.world_with(&merged.template(TEMPLATE, &drafts)).ok()?;
        for (position, member) in group.iter().enumerate() {
            let component = merged.component(TEMPLATE, position, &member.draft);
            let children = self.children(&component, &member.draft, &world).ok()?;
            if !children.iter().map(|child| &child.object).eq(member.children.iter().map(|child| &child.object)) {
                return None;
            }
        }
        Some(merged)
    }

    /// A cluster that has nothing but this Template.
    fn world_with(&self, template: &Value) -> Result<Snapshot, Problem> {
        let mut world = Snapshot::default();
        world.set_schemas(self.options.schemas.clone());
        let id = Kind::Template.named(TEMPLATE);
        let admitted = admit(&id, template, &world)?;
        world.insert(id, admitted, 0);
        Ok(world)
    }

    fn children(&self, component: &Value, draft: &Draft, world: &Snapshot) -> Result<Vec<Source>, Problem> {
        let mut component = component.clone();
        component["metadata"]["namespace"] = draft.namespace.as_str().into();
        let CachedObject::Component(component) =
            admit(&Kind::Component.id(&draft.namespace, &draft.name), &component, world)?
        else {
            return Ok(Vec::new());
        };
        match plan(&component, world) {
            Ok(mut plan) => {
                // A shared Template may have its resources in another order.
                plan.children.sort_by(|one, other| one.id.cmp(&other.id));
                Ok(plan.children.iter().map(|child| self.as_source(child)).collect())
            }
            Err(problems) => problems.obstacles().next().cloned().map_or(Ok(Vec::new()), Err),
        }
    }

    /// Converts a child to the form of the cleaned input, so that the two can be compared.
    fn as_source(&self, child: &Child) -> Source {
        let mut object = json!(child.object);
        object["apiVersion"] = child.id.kind.resource().api_version.into();
        object["kind"] = child.id.kind.name().into();
        let mut source = Source::new(object, self.options);
        defaults::strip_metadata(&mut source);
        compare::strip_our_metadata(&mut source.object);
        defaults::strip_defaults(&mut source);
        if matches!(child.role, ChildRole::Hook(_)) {
            compare::HOOK.clone_into(&mut source.kind);
        }
        source
    }
}

fn admit(id: &Id, object: &Value, world: &Snapshot) -> Result<CachedObject, Problem> {
    let read = CachedObject::read(id, &object.to_string(), world.install());
    let mut cached = read.map_err(|error| Problem::new(Cause::Invalid, "spec", error.to_string()))?;
    cached.apply_schemas(&world.schemas());
    let problems = judge_object(&cached, None, world).problems;
    if let Some(refusal) = problems.refusals().next() {
        return Err(refusal.clone());
    }
    Ok(cached)
}
