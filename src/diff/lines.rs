//! The lines of one change, as in a unified diff: each begins with `-`, `+` or a space.

use serde_json::Value;
use similar::{ChangeTag, TextDiff};
use stackgate_model::diff::{FieldChange, Group};

use crate::render::to_yaml;

/// The unchanged lines that are shown around a changed one in a file.
const CONTEXT: usize = 2;

pub fn of(group: &Group) -> Vec<String> {
    let mut lines = Vec::new();
    for field in &group.fields {
        add_field(field, &mut lines);
        if group.varying.contains(&field.path) {
            lines.push(format!("  (as in {}; the others have other values)", group.components[0].qualified()));
        }
    }
    // Tabs and leading spaces are content, but no other control character may reach a terminal.
    let is_unprintable = |c: char| c != '\t' && (c.is_control() || matches!(c, '\u{2028}' | '\u{2029}'));
    lines.iter().map(|line| line.replace(is_unprintable, "\u{fffd}")).collect()
}

fn add_field(FieldChange { path, before, after }: &FieldChange, lines: &mut Vec<String>) {
    if let (Value::String(before), Value::String(after)) = (before, after)
        && (before.contains('\n') || after.contains('\n'))
    {
        lines.push(format!("  {path}: |"));
        return add_text(before, after, lines);
    }
    for (sign, value) in [('-', before), ('+', after)] {
        if !value.is_null() {
            add_value(sign, path, value, lines);
        }
    }
}

fn add_value(sign: char, path: &str, value: &Value, lines: &mut Vec<String>) {
    let is_block = match value {
        Value::Object(fields) => !fields.is_empty(),
        Value::Array(items) => items.iter().any(Value::is_object),
        _ => false,
    };
    if is_block {
        lines.push(format!("{sign} {path}:"));
        let yaml = to_yaml(value).unwrap_or_else(|_| value.to_string());
        lines.extend(yaml.lines().map(|line| format!("{sign}   {line}")));
    } else if let Some(text) = value.as_str().filter(|text| text.contains('\n')) {
        lines.push(format!("{sign} {path}: |"));
        lines.extend(text.lines().map(|line| format!("{sign}   {line}")));
    } else {
        lines.push(format!("{sign} {path}: {}", inline(value)));
    }
}

/// A string is quoted only where it could be taken for something else.
fn inline(value: &Value) -> String {
    match value.as_str() {
        Some(text) if !text.is_empty() && text.trim() == text && serde_json::from_str::<Value>(text).is_err() => {
            text.to_owned()
        }
        _ => value.to_string(),
    }
}

fn add_text(before: &str, after: &str, lines: &mut Vec<String>) {
    let diff = TextDiff::from_lines(before, after);
    for (index, hunk) in diff.grouped_ops(CONTEXT).iter().enumerate() {
        if index > 0 {
            lines.push("    ...".to_owned());
        }
        for change in hunk.iter().flat_map(|operation| diff.iter_changes(operation)) {
            let sign = match change.tag() {
                ChangeTag::Delete => '-',
                ChangeTag::Insert => '+',
                ChangeTag::Equal => ' ',
            };
            lines.push(format!("{sign}   {}", change.value().trim_end_matches('\n')));
        }
    }
}
