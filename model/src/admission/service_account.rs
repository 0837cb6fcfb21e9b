//! Detects changes to a ServiceAccount's annotations, such as a cloud role. They affect only pods created afterwards.

use serde_json::json;

use crate::{
    Id, Kind, Plan, ResolvedComponent,
    api::Strings,
    plan::Object,
    wording::{count, some_of},
};

/// Whether going from `before` to `after` changes the annotations of a ServiceAccount that exists.
pub(super) fn changes(resolved: &ResolvedComponent<'_>, before: Option<&Plan>, after: &Plan) -> bool {
    // Each run of a Job or CronJob has a new pod.
    if after.workload().is_some_and(|workload| workload.id.kind.runs_to_completion()) {
        return false;
    }
    let Some(wanted) = annotations(after) else { return false };
    let id = Id { kind: Kind::ServiceAccount, ..resolved.id.clone() };
    let Some(live) = resolved.observed.child(&resolved.id, &id) else { return false };
    match before {
        Some(before) => annotations(before) != Some(wanted),
        None => !wanted.is_empty() && !live.fields.holds(&json!({"metadata": {"annotations": wanted}})),
    }
}

fn annotations(plan: &Plan) -> Option<Strings> {
    plan.children.iter().find_map(|child| match &child.object {
        Object::ServiceAccount(account) => Some(account.metadata.annotations.clone().unwrap_or_default()),
        _ => None,
    })
}

pub(super) fn warning<'a>(workloads: impl IntoIterator<Item = &'a Id>) -> String {
    let restart = |id: &Id| {
        format!("`kubectl -n {} rollout restart {}/{}`", id.namespace, id.kind.name().to_lowercase(), id.name)
    };
    let commands: Vec<String> = workloads.into_iter().map(restart).collect();
    format!(
        "the ServiceAccount's annotations change for {}, whose running pods keep the old identity until they \
         restart; run {}",
        count(commands.len(), "Component"),
        some_of(&commands, ", ")
    )
}
