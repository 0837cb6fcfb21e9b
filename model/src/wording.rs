//! The pieces that messages share.

use std::fmt::Display;

/// The fix for a name that is not among `known`: the nearest one, or else all of them.
pub fn suggest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<&str> = known.into_iter().collect();
    match nearest(typed, known.iter().copied()) {
        Some(name) => format!("did you mean {name:?}?"),
        None if known.is_empty() => "there are none".to_owned(),
        None => format!("it has {}", some_of(known.iter().map(|name| format!("{name:?}")), ", ")),
    }
}

/// Returns the known name that `typed` is most likely a typo of.
pub fn nearest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    let tolerance = typed.len().div_ceil(3).min(3);
    known
        .into_iter()
        .filter(|name| name.len().abs_diff(typed.len()) <= tolerance && name.len() <= 253)
        .map(|name| (strsim::osa_distance(&typed, &name.to_lowercase()), name))
        .filter(|(distance, _)| *distance <= tolerance)
        .min()
        .map(|(_, name)| name)
}

/// How many items a message names before it only counts.
pub const NAMED: usize = 10;

/// The first [`NAMED`] items, and a count of the rest.
pub fn some_of(items: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    let mut items = items.into_iter();
    let named: Vec<String> = items.by_ref().take(NAMED).map(|item| item.to_string()).collect();
    match items.count() {
        0 => named.join(separator),
        rest => format!("{}{separator}and {rest} more", named.join(separator)),
    }
}

/// Formats a count with its noun, as in `1 Component` or `2 Components`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Cuts text to at most `most` characters and marks the cut.
pub fn clip(text: &str, most: usize) -> String {
    match text.char_indices().nth(most) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}

/// A user's value, quoted and short enough for a message.
pub fn quoted(value: &str) -> String {
    format!("{:?}", clip(value, 80))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slip_gets_the_nearest_name_and_anything_else_the_list() {
        assert_eq!(suggest("wrokers", ["memory", "workers"]), r#"did you mean "workers"?"#);
        assert_eq!(suggest("LOG_LEVEL", ["log.level"]), r#"did you mean "log.level"?"#);
        assert_eq!(suggest("colour", ["memory", "workers"]), r#"it has "memory", "workers""#);
        assert_eq!(suggest("colour", []), "there are none");
    }

    #[test]
    fn long_lists_and_texts_are_cut() {
        assert_eq!(some_of(1..=12, ", "), "1, 2, 3, 4, 5, 6, 7, 8, 9, 10, and 2 more");
        assert_eq!(clip("größe", 3), "grö...");
    }
}
