//! A Component together with its Template, Stack and VersionSet.

pub(crate) mod revision;

use std::{collections::BTreeSet, sync::Arc};

use revision::RevisionInUse;

use crate::{
    CachedObject, Cause, CompiledTemplate, Id, Kind, Observed, Path, Problem,
    api::{Component, ComponentStatus, Role, Stack, Stored, VersionSet},
    observed::{LiveChild, Revisioned},
    template::variables::wiring::{self, Wire},
};

/// The longest chain of Components that inherit from each other.
pub(crate) const MOST_INHERITED: usize = 8;

pub struct ResolvedComponent<'a> {
    pub component: &'a Component,
    pub id: Id,
    /// The Template as it was at the revision that the Component runs.
    pub template: Option<Arc<CompiledTemplate>>,
    pub stack: Option<Arc<Stack>>,
    /// The VersionSet as it was at the revision that the Component runs.
    pub version_set: Option<Arc<VersionSet>>,
    pub observed: &'a dyn Observed,
    pub template_revision: Option<RevisionInUse>,
    pub version_set_revision: Option<RevisionInUse>,
}

impl<'a> ResolvedComponent<'a> {
    pub fn new(component: &'a Component, observed: &'a dyn Observed) -> Self {
        let stack = observed.stack(component.namespace());
        let versions_from = stack.as_ref().and_then(|stack| stack.spec.versions_from.as_deref());
        let template = observed.template(&component.spec.template);
        let version_set = versions_from.and_then(|name| observed.version_set(name));
        let mut resolved = Self {
            component,
            id: Kind::Component.id_of(component),
            template: template.clone(),
            version_set: version_set.clone(),
            stack,
            observed,
            template_revision: None,
            version_set_revision: None,
        };
        let template = template.as_ref().map(|compiled| Revisioned::from(&compiled.template));
        for owner in template.into_iter().chain(version_set.as_deref().map(Revisioned::from)) {
            let (in_use, earlier) = RevisionInUse::of(component, owner, observed);
            resolved.set_revision(owner.kind, in_use, earlier);
        }
        resolved
    }

    /// Resolves the Component to this revision of its Template or VersionSet, whichever revision it runs now.
    pub(crate) fn on_revision(mut self, owner: Revisioned<'_>, number: i64) -> Self {
        let (in_use, earlier) = RevisionInUse::numbered(number, owner, self.observed);
        self.set_revision(owner.kind, in_use, earlier.or_else(|| self.observed.get(&owner.id())));
        self
    }

    fn set_revision(&mut self, kind: Kind, in_use: RevisionInUse, object: Option<CachedObject>) {
        match object {
            Some(CachedObject::Template(compiled)) => self.template = Some(compiled),
            Some(CachedObject::VersionSet(set)) => self.version_set = Some(set),
            _ => {}
        }
        if kind == Kind::Template {
            self.template_revision = Some(in_use);
        } else {
            self.version_set_revision = Some(in_use);
        }
    }

    pub(crate) fn revision_of(&self, kind: Kind) -> Option<&RevisionInUse> {
        if kind == Kind::Template { self.template_revision.as_ref() } else { self.version_set_revision.as_ref() }
    }

    /// Returns why the revision that the Component should run is unavailable, if it is.
    pub(crate) fn revision_fault(&self) -> Option<&Problem> {
        self.template_revision.iter().chain(&self.version_set_revision).find_map(|in_use| in_use.fault.as_deref())
    }

    /// Takes this Template, such as an earlier revision, in place of the one that is stored. Where the Component may
    /// run and how it may be exposed still come from the stored one.
    #[must_use]
    pub fn with_template(self, template: Arc<CompiledTemplate>) -> Self {
        Self { template: Some(template), ..self }
    }

    fn readable_template(&self) -> Option<&crate::api::Template> {
        self.template.as_ref().map(|compiled| &compiled.template).filter(|template| template.unreadable().is_none())
    }

    /// Returns the Template's role. Without a readable Template, it is the role in the Component's status.
    pub fn role(&self) -> Option<Role> {
        self.readable_template().map(|template| template.spec.role).or_else(|| self.component.status.as_ref()?.role)
    }

    /// The kind of workload that its Template asks for.
    pub fn workload_kind(&self) -> Option<Kind> {
        Some(self.readable_template()?.spec.runtime.as_ref()?.kind.into())
    }

    /// Returns the live workload of the kind that the Template asks for, or else one of an earlier kind.
    pub fn workload(&self) -> Option<Arc<LiveChild>> {
        let planned =
            self.workload_kind().and_then(|kind| self.observed.child(&self.id, &Id { kind, ..self.id.clone() }));
        planned.or_else(|| self.observed.workload(&self.id))
    }

    /// The name of the Component whose config, keys and version it inherits.
    pub(crate) fn parent(&self) -> Option<&str> {
        let name = self.readable_template()?.spec.runtime.as_ref()?.inherit.as_ref()?;
        let wire = self.wires().into_iter().find(|wire| wire.variable() == name)?;
        Some(wire.target).filter(|name| !name.is_empty())
    }

    /// The values of type `component` among its variables.
    pub(crate) fn wires(&self) -> Vec<Wire<'_>> {
        let Some(template) = self.readable_template() else { return Vec::new() };
        let stack = self.stack.as_ref().map(|stack| &stack.spec.variables);
        wiring::wires(&template.spec.variables, &self.component.spec.variables, stack)
    }

    /// The names of the Components that every change of its pods waits for.
    pub(crate) fn rolls_after(&self) -> BTreeSet<&str> {
        self.component.spec.roll_after.iter().map(String::as_str).chain(self.parent()).collect()
    }

    /// The version that it runs: its own, or else that of the Component that it inherits from, or else
    /// [`Self::version`].
    pub fn effective_version(&self) -> Result<Option<String>, Problem> {
        self.inherited_version(MOST_INHERITED)
    }

    fn inherited_version(&self, depth: usize) -> Result<Option<String>, Problem> {
        let has_own = self.component.spec.version.as_ref().is_some_and(|version| !version.is_empty());
        if !has_own
            && depth > 0
            && let Some(parent) = self.parent().and_then(|name| self.sibling(name))
            && let Some(version) = ResolvedComponent::new(&parent, self.observed).inherited_version(depth - 1)?
        {
            return Ok(Some(version));
        }
        Ok(self.version()?.map(str::to_owned))
    }

    pub fn category(&self) -> Option<&str> {
        self.component.spec.category.as_deref().or_else(|| self.readable_template()?.spec.category.as_deref())
    }

    pub fn skipped(&self) -> bool {
        self.component.skipped() || self.stack.as_ref().is_some_and(|stack| stack.skipped())
    }

    /// Whether its Stack wants it to run no pods.
    pub fn disabled(&self) -> bool {
        self.role() == Some(Role::Module) && self.stack.as_ref().is_some_and(|stack| stack.spec.disabled)
    }

    /// Returns `.Version`, without regard to `inherit`. It fails if the Stack names a VersionSet that does not exist,
    /// since falling back to the Template's version could downgrade a database.
    pub fn version(&self) -> Result<Option<&str>, Problem> {
        fn given(version: Option<&String>) -> Option<&str> {
            version.map(String::as_str).filter(|version| !version.is_empty())
        }
        let spec = &self.component.spec;
        let stack = self.stack.as_ref().map(|stack| &stack.spec);
        if let Some(version) = given(spec.version.as_ref()) {
            return Ok(Some(version));
        }
        if self.role() == Some(Role::Module)
            && let Some(version) = given(stack.and_then(|stack| stack.version.as_ref()))
        {
            return Ok(Some(version));
        }
        let set = self.version_set.as_ref().filter(|set| set.unreadable().is_none()).map(|set| &set.spec);
        if let (None, Some(name)) = (set, given(stack.and_then(|stack| stack.versions_from.as_ref()))) {
            let message = format!("waits for VersionSet {name:?}, which its Stack names; apply it, or set a version");
            return Err(Problem::new(Cause::Waiting, "spec.version", message));
        }
        let pinned = set.and_then(|set| {
            given(set.components.get(self.component.name())).or_else(|| given(set.templates.get(&spec.template)))
        });
        Ok(pinned.or_else(|| given(self.readable_template()?.spec.version.as_ref())))
    }

    /// Each Component that it depends on, with the field that says so.
    pub fn dependencies(&self) -> Vec<(Path, &str)> {
        let spec = &self.component.spec;
        let listed = spec.depends_on.iter().enumerate();
        let listed = listed.map(|(index, name)| (Path::new("spec.dependsOn").index(index), name.as_str()));
        let rolled_after = spec.roll_after.iter().enumerate();
        let listed =
            listed.chain(rolled_after.map(|(index, name)| (Path::new("spec.rollAfter").index(index), &**name)));
        let wired = self.wires().into_iter().filter(|wire| !wire.target.is_empty()).map(|wire| (wire.at, wire.target));
        listed.chain(wired).collect()
    }

    /// The names of its dependencies, sorted. Without a Template to ask, those that were last recorded count too.
    pub fn depends_on(&self) -> Vec<String> {
        let mut names: Vec<String> = self.dependencies().into_iter().map(|(_, name)| name.to_owned()).collect();
        // A status without a role was written without the Template. It would only preserve names that
        // `dependsOn` has dropped.
        if self.readable_template().is_none()
            && let Some(status) = &self.component.status
            && status.role.is_some()
        {
            names.extend(status.depends_on.iter().cloned());
        }
        names.sort();
        names.dedup();
        names
    }

    /// A status with nothing but the generations and revisions of the Component and its inputs.
    pub(crate) fn input_versions(&self) -> ComponentStatus {
        let template = self.template_revision.as_ref();
        let version_set = self.version_set_revision.as_ref();
        ComponentStatus {
            observed_generation: self.component.generation(),
            template_generation: template.map(|in_use| in_use.generation),
            template_revision: template.and_then(|in_use| in_use.number),
            stack_generation: self.stack.as_ref().map(|stack| stack.generation()),
            version_set_generation: version_set.map(|in_use| in_use.generation),
            version_set_revision: version_set.and_then(|in_use| in_use.number),
            ..ComponentStatus::default()
        }
    }

    /// Whether this status was written for the Component and its inputs as they are now.
    pub(crate) fn is_reflected_in(&self, status: &ComponentStatus) -> bool {
        let reflects = |in_use: Option<&RevisionInUse>, generation: Option<i64>, revision| match in_use {
            Some(in_use) => in_use.is_reflected_in(generation, revision),
            None => generation.is_none(),
        };
        status.observed_generation == self.component.generation()
            && status.stack_generation == self.stack.as_ref().map(|stack| stack.generation())
            && reflects(self.template_revision.as_ref(), status.template_generation, status.template_revision)
            && reflects(self.version_set_revision.as_ref(), status.version_set_generation, status.version_set_revision)
    }

    pub fn sibling(&self, name: &str) -> Option<Arc<Component>> {
        self.observed.component(&Kind::Component.id(&self.id.namespace, name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::world::World;

    fn template(spec: &str) -> String {
        let runtime = "runtime: {pod: {containers: [{name: a, image: a}]}}";
        format!("{{kind: Template, metadata: {{name: t}}, spec: {{{runtime}, {spec}}}}}")
    }

    #[test]
    fn the_nearest_version_wins_and_an_absent_version_set_is_awaited() {
        let (both, from) = ("{components: {web: named}, templates: {t: shared}}", "versionsFrom: set");
        let table = [
            ("Module", "own", "version: stack, versionsFrom: set", both, Ok("own")),
            ("Module", "", "version: stack, versionsFrom: set", both, Ok("stack")),
            ("Resource", "", "version: stack, versionsFrom: set", both, Ok("named")),
            ("Resource", "", "version: stack", both, Ok("template")),
            ("Module", "", "version: '', versionsFrom: set", both, Ok("named")),
            ("Module", "", from, "{components: {other: named}, templates: {t: shared}}", Ok("shared")),
            ("Module", "", from, "{templates: {other: shared}}", Ok("template")),
            ("Module", "", "versionsFrom: ''", both, Ok("template")),
            ("Module", "", "versionsFrom: absent", both, Err(Cause::Waiting)),
            ("Module", "", from, "{components: unreadable}", Err(Cause::Waiting)),
            ("Module", "own", "versionsFrom: absent", both, Ok("own")),
            ("Module", "", "version: stack, versionsFrom: absent", both, Ok("stack")),
        ];
        for (role, own, stack, set, expected) in table {
            let world = World::of(&template(&format!("role: {role}, version: template")))
                .with(&format!("{{kind: Component, metadata: {{name: web}}, spec: {{template: t, version: '{own}'}}}}"))
                .with(&format!("{{kind: Stack, metadata: {{name: shop}}, spec: {{{stack}}}}}"))
                .with(&format!("{{kind: VersionSet, metadata: {{name: set}}, spec: {set}}}"));
            let component = world.component("web");
            let resolved = ResolvedComponent::new(&component, world.observed());
            let version = resolved.version().map(Option::unwrap).map_err(|problem| problem.cause);
            assert_eq!(version, expected, "{role} {own} {stack} {set}");
        }
    }

    #[test]
    fn recorded_dependencies_count_only_in_place_of_a_template_that_was_seen() {
        let wiring = template("variables: {db: {type: component}, cache: {type: component, default: usual}}");
        let table: [(bool, &str, &[&str]); 3] = [
            (true, "role: Module", &["listed", "usual", "wired"]),
            (false, "role: Module", &["listed", "recorded"]),
            (false, "", &["listed"]),
        ];
        for (has_template, role, expected) in table {
            let world = if has_template { World::of(&wiring) } else { World::default() }.with(&format!(
                "{{kind: Component, metadata: {{name: web}}, status: {{dependsOn: [recorded], {role}}}, \
                 spec: {{template: t, dependsOn: [listed], variables: {{db: wired}}}}}}"
            ));
            assert_eq!(ResolvedComponent::new(&world.component("web"), world.observed()).depends_on(), expected);
        }
    }
}
