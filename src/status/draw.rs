//! A tree as text.

use anstyle::{AnsiColor, Style};
use stackgate_model::overview::{ComponentNode, FORBIDDEN, MonitorNode, RevisionNode, StackNode, State, Tree};

use crate::output::{columns, one_line};

/// The cells of a line: the object, its state, its ready count, its version and the reason.
type Row = [String; 5];

pub fn draw(tree: &Tree, colour: bool) -> String {
    if tree.stacks.is_empty() {
        return "No Stacks, Components or monitors.\n".to_owned();
    }
    let mut rows = Vec::new();
    for stack in &tree.stacks {
        stack_rows(stack, &mut rows);
    }
    let (states, rows): (Vec<&State>, Vec<Row>) = rows.into_iter().unzip();
    let line = |(state, [object, ready, count, version, why]): (&State, Row)| {
        let style = if colour { verdict(state).1.on_default() } else { Style::new() };
        format!("{object}{style}{ready}{style:#}{count}{version}{why}").trim_end().to_owned() + "\n"
    };
    states.into_iter().zip(columns(&rows)).map(line).collect()
}

fn stack_rows<'a>(stack: &'a StackNode, rows: &mut Vec<(&'a State, Row)>) {
    let object = format!("{} {}", if stack.standalone { "Namespace" } else { "Stack" }, stack.name);
    let ready = stack.components.iter().filter(|component| component.state.ready).count();
    rows.push(row(object, &stack.state, format!("{ready}/{}", stack.components.len()), None, None));
    for (index, component) in stack.components.iter().enumerate() {
        let last = index + 1 == stack.components.len() && stack.monitors.is_empty();
        let object = format!("{}{} ({})", branch(last), component.name, one_line(&component.template));
        let pods = format!("{}/{}", component.ready_replicas, component.replicas);
        rows.push(row(object, &component.state, pods, component.version.as_deref(), notes(component)));
        let indent = if last { "   " } else { "│  " };
        rows.extend(resource_rows(indent, component));
        rows.extend(monitor_rows(indent, &component.monitors));
    }
    rows.extend(monitor_rows("", &stack.monitors));
}

fn resource_rows<'a>(indent: &str, component: &'a ComponentNode) -> impl Iterator<Item = (&'a State, Row)> {
    component.resources.iter().enumerate().map(move |(index, resource)| {
        let last = index + 1 == component.resources.len() && component.monitors.is_empty();
        let object = one_line(&format!("{} {}", resource.kind, resource.name));
        row(format!("{indent}{}{object}", branch(last)), &resource.state, String::new(), None, None)
    })
}

fn monitor_rows<'a>(indent: &str, monitors: &'a [MonitorNode]) -> impl Iterator<Item = (&'a State, Row)> {
    monitors.iter().enumerate().map(move |(index, monitor)| {
        let object = format!("{indent}{}monitor {}", branch(index + 1 == monitors.len()), monitor.name);
        let pods = format!("{}/{}", monitor.available_replicas, monitor.observed_replicas);
        row(object, &monitor.state, pods, monitor.version.as_deref(), None)
    })
}

fn notes(component: &ComponentNode) -> Option<String> {
    let template = revision("revision", component.template_revision.as_ref());
    let version_set = revision("VersionSet revision", component.version_set_revision.as_ref());
    let notes: Vec<String> = [template, version_set, dependencies(component)].into_iter().flatten().collect();
    (!notes.is_empty()).then(|| notes.join("; "))
}

/// Describes the revision that a Component runs. Returns `None` if there has only ever been one and it is not pinned.
fn revision(noun: &str, revision: Option<&RevisionNode>) -> Option<String> {
    let RevisionNode { number, newest, pinned } = *revision?;
    let pinned_to = if pinned { "pinned to " } else { "" };
    match newest {
        Some(newest) if newest != number => Some(format!("{pinned_to}{noun} {number} of {newest}")),
        _ if number > 1 || pinned => Some(format!("{pinned_to}{noun} {number}")),
        _ => None,
    }
}

fn dependencies(component: &ComponentNode) -> Option<String> {
    if !component.waits_for.is_empty() {
        // With this reason, the controller's message already names the dependencies.
        let said = component.state.reason == "WaitingForDependency";
        return (!said).then(|| format!("waits for {}", component.waits_for.join(", ")));
    }
    let all: Vec<&str> = component.depends_on.iter().map(String::as_str).collect();
    (!all.is_empty()).then(|| format!("after {}", all.join(", ")))
}

fn row<'a>(
    object: String,
    state: &'a State,
    count: String,
    version: Option<&str>,
    note: Option<String>,
) -> (&'a State, Row) {
    let marks = [(state.skipped, "skipped"), (state.terminating, "being deleted")];
    let marks = marks.into_iter().filter(|(holds, _)| *holds).map(|(_, mark)| mark.to_owned());
    let notes: Vec<String> = marks.chain(note).collect();
    let notes = if notes.is_empty() { String::new() } else { format!(" ({})", notes.join("; ")) };
    let needs_no_message = state.ready && state.reason != FORBIDDEN;
    let message =
        if needs_no_message || state.message.is_empty() { String::new() } else { format!(": {}", state.message) };
    let why = one_line(&format!("{}{notes}{message}", state.reason));
    (state, [object, verdict(state).0.to_owned(), count, one_line(version.unwrap_or_default()), why])
}

fn branch(last: bool) -> &'static str {
    if last { "└─ " } else { "├─ " }
}

fn verdict(state: &State) -> (&'static str, AnsiColor) {
    match (state.ready, state.stalled) {
        (true, _) => ("Ready", AnsiColor::Green),
        (false, true) => ("Stalled", AnsiColor::Red),
        (false, false) => ("Waiting", AnsiColor::Yellow),
    }
}
