//! The notes of an import, for people to read. What holds for several objects is said once.

use std::collections::{BTreeMap, BTreeSet};

use stackgate_model::import::{Import, Note, Topic};
use stackgate_model::wording::count;

use crate::output::one_line;

const WIDTH: usize = 120;
const INDENT: &str = "    ";

pub fn of(imported: &Import) -> String {
    let notes = &imported.notes;
    let mut namespaces: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
    for note in notes {
        namespaces.entry(&note.object).or_default().insert(&note.namespace);
    }
    let name = |note: &Note| {
        let is_ambiguous = namespaces[note.object.as_str()].len() > 1;
        one_line(&if is_ambiguous { format!("{} in {}", note.object, note.namespace) } else { note.object.clone() })
    };
    let mut lines = Vec::new();
    for of_topic in notes.chunk_by(|one, other| one.topic == other.topic) {
        lines.push(heading(of_topic[0].topic).to_owned());
        for alike in of_topic.chunk_by(|one, other| one.message == other.message) {
            lines.push(format!("  {}", one_line(&alike[0].message)));
            lines.extend(wrapped(alike.iter().map(name)));
        }
        lines.push(String::new());
    }
    lines.push(summary(imported));
    lines.join("\n") + "\n"
}

fn heading(topic: Topic) -> &'static str {
    match topic {
        Topic::Difference => "Differences from the input:",
        Topic::LeftOut => "Left out:",
        Topic::Attention => "Before you apply it:",
        Topic::Refused => "Not imported:",
    }
}

fn wrapped(names: impl Iterator<Item = String>) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for name in names {
        match lines.last_mut() {
            Some(line) if line.len() + name.len() + 2 <= WIDTH => {
                line.push_str(", ");
                line.push_str(&name);
            }
            _ => lines.push(format!("{INDENT}{name}")),
        }
    }
    lines
}

fn summary(imported: &Import) -> String {
    if imported.objects.is_empty() {
        return "Nothing is imported: no workload or Service of the input can become a Component.".to_owned();
    }
    let number = |kind: &str| count(imported.objects.iter().filter(|object| object["kind"] == kind).count(), kind);
    format!("Imported {} with {}.", number("Component"), number("Template"))
}
