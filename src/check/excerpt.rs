//! The line of a file that a diagnostic shows, without the secrets in it.

use std::ops::Range;

use crate::files::Span;

/// How much of a long line is shown on each side of the mark, and of the mark itself.
const CONTEXT: usize = 80;
const MASK: &str = "***";

/// A file's text, made ready for many excerpts.
pub struct Source<'a> {
    text: &'a str,
    line_starts: Vec<usize>,
    /// The spans to mask. They are sorted and do not overlap.
    secrets: Vec<Span>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Excerpt {
    /// The line and the column both count from 1. The column counts characters, not bytes.
    pub line: usize,
    pub column: usize,
    pub text: String,
    pub mark: Range<usize>,
}

impl<'a> Source<'a> {
    pub fn new(text: &'a str, mut secrets: Vec<Span>) -> Self {
        secrets.sort();
        secrets.dedup_by(|later, earlier| {
            let overlaps = later.start < earlier.end;
            if overlaps {
                earlier.end = earlier.end.max(later.end);
            }
            overlaps
        });
        let line_starts = [0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
        Self { text, line_starts, secrets }
    }

    pub fn excerpt(&self, span: Span) -> Excerpt {
        let text = self.text;
        // An error at the very end belongs to the last line that has something on it.
        let start = text.floor_char_boundary(span.start).min(text.trim_end().len());
        let number = self.line_starts.partition_point(|line| *line <= start);
        let line_start = self.line_starts[number - 1];
        let line_end = self.line_starts.get(number).map_or(text.len(), |next| next - 1);
        let end = text.floor_char_boundary(span.end.min(line_end).min(start + CONTEXT)).max(start);
        let from = text.floor_char_boundary(start.saturating_sub(CONTEXT)).max(line_start);
        let to = text.floor_char_boundary(end + CONTEXT).min(line_end);

        let before = format!("{}{}", if from > line_start { "..." } else { "" }, self.masked(from..start));
        let marked = self.masked(start..end);
        let shown = format!("{before}{marked}{}{}", self.masked(end..to), if to < line_end { "..." } else { "" });
        let shown = shown.trim_end_matches('\r').to_owned();
        let mark = before.len().min(shown.len())..(before.len() + marked.len()).min(shown.len());
        Excerpt { line: number, column: text[line_start..start].chars().count() + 1, text: shown, mark }
    }

    fn masked(&self, range: Range<usize>) -> String {
        let mut shown = String::new();
        let mut at = range.start;
        let first = self.secrets.partition_point(|secret| secret.end <= range.start);
        for secret in self.secrets[first..].iter().take_while(|secret| secret.start < range.end) {
            if secret.end > at && at < range.end {
                shown.extend([&self.text[at..secret.start.max(at)], MASK]);
                at = secret.end.min(range.end);
            }
        }
        shown + &self.text[at..range.end]
    }
}

/// Guesses where a secret is in text that could not be parsed. Returns the value on the line at `at`, if that line or
/// one that it is indented under may begin config or a Secret's data.
pub fn likely_secret(text: &str, at: usize) -> Option<Span> {
    const HOLDERS: [&str; 4] = ["config", "variables", "data", "stringData"];
    let at = text.floor_char_boundary(at).min(text.trim_end().len());
    let start = text[..at].rfind('\n').map_or(0, |end| end + 1);
    let end = text[at..].find('\n').map_or(text.len(), |length| at + length);
    let mut depth = usize::MAX;
    let upwards = text[..end].lines().rev().filter(|line| !line.trim().is_empty() && !line.trim().starts_with('#'));
    let outer = upwards.take_while(|line| !line.starts_with("---")).enumerate().filter(|(distance, line)| {
        let indent = line.len() - line.trim_start().len();
        // The line's own indentation is not trusted, since it may be the mistake.
        let outside = indent < depth;
        depth = if *distance == 0 { depth } else { depth.min(indent) };
        outside
    });
    let holds = |line: &str| line.split(|c: char| !c.is_ascii_alphanumeric()).any(|word| HOLDERS.contains(&word));
    let line = &text[start..end];
    let indent = line.len() - line.trim_start().len();
    let key = line[indent..]
        .split_once(": ")
        .filter(|(key, _)| !key.contains([' ', '=']))
        .map_or(0, |(key, _)| key.len() + 2);
    outer.map(|(_, line)| line).any(holds).then(|| Span::new(start + indent + key, end))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn span_of(text: &str, part: &str) -> Span {
        let start = text.find(part).unwrap();
        Span::new(start, start + part.len())
    }

    #[test]
    fn secrets_are_masked_inside_the_mark_and_beside_it() {
        let text = "a: 1\r\nö: {pin: hunter2, key: sesame}\r\n";
        let source = Source::new(text, vec![span_of(text, "sesame"), span_of(text, "hunter2")]);
        let excerpt = source.excerpt(span_of(text, "pin: hunter2"));
        assert_eq!((excerpt.line, excerpt.column, &*excerpt.text), (2, 5, "ö: {pin: ***, key: ***}"));
        assert_eq!(&excerpt.text[excerpt.mark], "pin: ***");
    }

    #[test]
    fn a_long_line_is_cut_around_the_mark() {
        let text = format!("{0}here{0}", "ü".repeat(5000));
        let excerpt = Source::new(&text, Vec::new()).excerpt(span_of(&text, "here"));
        assert_eq!((excerpt.column, excerpt.text), (5001, format!("...{0}here{0}...", "ü".repeat(40))));
    }

    #[test]
    fn in_broken_text_a_value_under_config_counts_as_secret() {
        let text = "spec:\n  config:\n    a: b\n  pin: \"hunter2\n---\nspec:\n  replicas: [1\n";
        assert_eq!(likely_secret(text, span_of(text, "hunter2").start), Some(span_of(text, "\"hunter2")));
        assert_eq!(likely_secret(text, text.len()), None);
        assert_eq!(likely_secret("metadata:\n\tname: a", 11), None);
    }
}
