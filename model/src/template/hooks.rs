//! `hooks`: their names, limits and containers.

use std::collections::BTreeSet;

use serde_json::json;

use super::workload::at_least;
use crate::{
    Path, Problem,
    api::{Hook, TemplateSpec},
    field::{self, Compiler, Field},
    language::Pod,
    syntax,
};

#[derive(Debug)]
pub(crate) struct Template {
    pub declared: Hook,
    pub condition: Option<Field<bool>>,
    /// A pod with the hook's fields in its only container, so that they are typed and checked like any container's.
    pub container: Pod,
}

impl Template {
    pub fn compile_all(spec: &TemplateSpec, compiler: &mut Compiler) -> Vec<Self> {
        let mut names = BTreeSet::new();
        let mut hooks = Vec::new();
        for (index, hook) in spec.hooks.iter().enumerate() {
            let at = Path::new("spec.hooks").index(index);
            compiler.problems.check(at.field("name"), syntax::dns_label(&hook.name));
            if !names.insert(&hook.name) {
                compiler.problems.invalid(at.field("name"), "another hook has this name; give each its own");
            }
            at_least(0, hook.backoff_limit, at.field("backoffLimit"), &mut compiler.problems);
            at_least(1, hook.active_deadline_seconds, at.field("activeDeadlineSeconds"), &mut compiler.problems);
            hooks.extend(Self::compile(hook, &at, compiler));
        }
        hooks
    }

    fn compile(hook: &Hook, at: &Path, compiler: &mut Compiler) -> Option<Self> {
        let condition =
            hook.condition.as_ref().map(|source| compiler.field(at.field("condition"), &source.0, field::flag));
        let at = at.field("container");
        let mut container = json!(hook.container.clone().unwrap_or_default());
        // Without any of these the hook would be the application itself, which never ends.
        if ["image", "command", "args", "env"].iter().all(|field| container[field].is_null()) {
            compiler.problems.invalid(&at, "would run the application itself; give the hook's `command` or `args`");
        }
        container.as_object_mut()?.retain(|_, value| !value.is_null());
        container["name"] = "hook".into();
        container.as_object_mut()?.entry("image").or_insert("unused".into());
        match Pod::compile_for(None, &json!({"containers": [container]}), &at, compiler.environment()) {
            Ok(container) => {
                container.texts().for_each(|text| compiler.note_reads(&at, text));
                Some(Self { declared: hook.clone(), condition, container })
            }
            Err(problems) => {
                let problems = problems.into_iter().map(|problem| Problem { path: in_hook(&problem.path), ..problem });
                compiler.problems.extend(problems);
                None
            }
        }
    }
}

/// Converts a path in a hook's stand-in pod to the path in the Template, by removing `containers[0]` from
/// `spec.hooks[n].container.containers[0]`.
pub(crate) fn in_hook(path: &Path) -> Path {
    let steps = path.steps();
    steps.iter().take(4).chain(steps.iter().skip(6)).cloned().collect()
}
