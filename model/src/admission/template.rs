//! The checks of a Template that only admission makes. They never make a stored Template invalid.

use crate::{
    CachedObject, Cause, CompiledTemplate, Id, Observed, Problems,
    api::VariableType,
    language::ITEM,
    observed::{Revisioned, StoredRevision},
    release,
    template::variables::wiring::{self, Declaration},
    wording::suggest,
};

pub(super) fn check(compiled: &CompiledTemplate, observed: &dyn Observed) -> Problems {
    let mut problems = compiled.problems.clone();
    let monitors = compiled.release().or_else(|| compiled.runtime().map(|runtime| &runtime.monitors));
    if let Some(monitors) = monitors {
        problems.extend(monitors.malformed().cloned());
    }
    for mut problem in release::check_defaults(compiled) {
        if problem.cause == Cause::Unmatched {
            if super::relaxed(&compiled.template) {
                problem.cause = Cause::Notice;
            } else {
                problem.message = format!("{} (If every release overrides them, {}.)", problem.message, super::RELAX);
            }
        }
        problems.push(problem);
    }
    check_component_variables(compiled, observed, &mut problems);
    check_rollout(compiled, observed, &mut problems);
    problems
}

fn check_rollout(compiled: &CompiledTemplate, observed: &dyn Observed, problems: &mut Problems) {
    let spec = &compiled.template.spec;
    let Some(rollout) = &spec.rollout else { return };
    problems.extend(rollout.check());
    if spec.release.is_some() {
        problems.invalid("spec.rollout", "moves Components, and a Template with `release` has none; remove it");
    }
    // This only warns, because the same file applied to a new cluster starts again at revision 1.
    let template = Revisioned::from(&compiled.template);
    let newest = template.newest(observed);
    if let Some(number) = rollout.min_revision
        && number > newest
        && !template.is_offline()
    {
        let message = format!("is {number}, but this is revision {newest}; until then only the newest may be pinned");
        problems.notice("spec.rollout.minRevision", message);
    }
}

/// Refuses an edit of a revision's `spec`, since Components run that revision and roll back to it.
pub(super) fn check_revision(new: &StoredRevision, old: Option<&CachedObject>) -> Problems {
    let mut problems = Problems::default();
    if let Some(CachedObject::Revision(old)) = old
        && !old.has_the_spec_of(new)
    {
        let Id { kind, name, .. } = &old.owner;
        let undo = format!("stackgate rollout undo {}/{name} --to-revision N", kind.name().to_lowercase());
        let message =
            format!("a revision cannot be edited; edit {} to make a new one, or go back with `{undo}`", old.owner);
        problems.invalid("spec", message);
    }
    problems
}

/// Checks what is read of each `component` variable against the Template that the variable names.
fn check_component_variables(compiled: &CompiledTemplate, observed: &dyn Observed, problems: &mut Problems) {
    for Declaration { variable, at, route } in wiring::declarations(&compiled.template.spec.variables) {
        let (Some(name), Some(VariableType::Component)) = (&variable.template, variable.element_type()) else {
            continue;
        };
        let stored = observed.template(name);
        let Some(target) = (if name == compiled.name() { Some(compiled) } else { stored.as_deref() }) else {
            problems.add(Cause::Waiting, at.field("template"), format!("Template {name:?} does not exist yet"));
            continue;
        };
        let spec = &target.template.spec;
        if spec.release.is_some() && spec.runtime.is_none() {
            let message = format!("Template {name:?} is for HelmReleases; name one that has a `runtime`");
            problems.invalid(at.field("template"), message);
            continue;
        }
        if spec.unreadable.is_some() {
            continue;
        }
        let read = format!(".{}", route.join(".")).replace(".[]", "[]");
        for (at, input) in compiled.reads.iter().chain(&compiled.item_reads) {
            let Some(rest) = input.strip_prefix(&route[..]) else { continue };
            let steps: Vec<&str> = rest.iter().map(String::as_str).take_while(|step| *step != ITEM).collect();
            match steps[..] {
                ["Keys", key, ..] if spec.keys.iter().all(|known| known.name != key) => {
                    let fix = suggest(key, spec.keys.iter().map(|known| known.name.as_str()));
                    problems.invalid(at, format!("{read}.Keys.{key}: Template {name:?} has no such key; {fix}"));
                }
                ["Outputs", output, ..] if !spec.outputs.contains_key(output) => {
                    let fix = suggest(output, spec.outputs.keys().map(String::as_str));
                    problems
                        .invalid(at, format!("{read}.Outputs.{output}: Template {name:?} has no such output; {fix}"));
                }
                ["Port"] if spec.runtime.as_ref().is_none_or(|runtime| runtime.port.is_none()) => {
                    problems.invalid(at, format!("{read}.Port: Template {name:?} has no port; give it one"));
                }
                _ => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::world::World;

    #[test]
    fn a_component_variable_is_checked_against_the_template_that_it_names() {
        let world = World::of("{kind: Template, metadata: {name: chart}, spec: {release: {chart: a}}}").with(
            "{kind: Template, metadata: {name: job}, spec: {runtime: {pod: {containers: [{name: a, image: a}]}}}}",
        );
        let app = |target: &str, read: &str| {
            format!(
                "{{kind: Template, metadata: {{name: app}}, spec: {{variables: {{db: {{type: component, template: {target}}}}}, \
                 runtime: {{pod: {{containers: [{{name: a, image: a, args: ['{{{{ .Variables.db.{read} }}}}']}}]}}}}}}}}"
            )
        };
        assert!(world.accepts(&app("job", "Name")).is_empty());
        let warning = r#"spec.variables.db.template: Template "later" does not exist yet"#;
        assert_eq!(world.accepts(&app("later", "Port")).to_string(), warning);
        world.rejects(&app("chart", "Name"), "spec.variables.db.template", "is for HelmReleases");
        world.rejects(&app("job", "Port"), "spec.runtime.pod", r#"Template "job" has no port"#);
        world.rejects(&app("app", "Keys.a.Key"), "spec.runtime.pod", r#"Template "app" has no such key"#);
    }
}
