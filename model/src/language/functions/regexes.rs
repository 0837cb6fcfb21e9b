//! Regular expressions in Go's syntax. The pattern is the first argument, and the text the second.

use gotmpl::Value;
use regex::{Captures, Regex, RegexBuilder};

use super::{Budget, Call, Error, Outcome};

/// The size limits, in bytes, for compiling a pattern. Each is tried in turn, so that a small pattern costs few steps.
const SIZES: [usize; 5] = [4 << 10, 16 << 10, 64 << 10, 256 << 10, 1 << 20];

struct Search<'a> {
    regex: Regex,
    text: &'a str,
    /// The work of matching one byte, which grows with the pattern.
    weight: usize,
}

impl<'a> Search<'a> {
    fn of(call: &mut Call<'a>) -> Result<Self, Error> {
        let pattern = in_rust_syntax(call.string(0)?);
        let text = call.string(1)?;
        for size in SIZES {
            call.budget.bytes(size + pattern.len() * 64)?;
            match RegexBuilder::new(&pattern).size_limit(size).nest_limit(64).build() {
                Ok(regex) => {
                    let weight = size / 256;
                    call.budget.bytes(text.len().saturating_mul(weight))?;
                    return Ok(Self { regex, text, weight });
                }
                Err(regex::Error::CompiledTooBig(_)) => {}
                Err(error) => {
                    // Only the error's last line is kept, because the others quote the pattern.
                    let error = error.to_string();
                    let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
                    return Err(Error::plain(format!(
                        "{} was given no usable pattern: {cause}; use RE2 syntax",
                        call.name
                    )));
                }
            }
        }
        Err(Error::plain(format!(
            "{} was given a pattern past the limit of 1 MiB when compiled; simplify it",
            call.name
        )))
    }

    /// The first matches, or all of them if `most` is negative.
    fn matches(&self, most: i64, budget: &mut Budget) -> Result<Vec<Captures<'a>>, Error> {
        let mut all = Vec::new();
        for found in self.regex.captures_iter(self.text).take(usize::try_from(most).unwrap_or(usize::MAX)) {
            budget.steps(found.len())?;
            // Finding one match may scan all the rest of the text.
            budget.bytes((self.text.len() - found.get_match().end()).saturating_mul(self.weight) / 16)?;
            all.push(found);
        }
        Ok(all)
    }
}

/// Go's `\d`, `\w`, `\s` and `\b` know only ASCII, and it takes some characters literally that are operators in Rust.
fn in_rust_syntax(pattern: &str) -> String {
    let mut translated = String::new();
    let mut rest = pattern;
    let mut in_class = false;
    while let Some(c) = rest.chars().next() {
        let (length, replacement) = match (c, in_class) {
            ('\\', _) if let Some(quoted) = rest.strip_prefix(r"\Q") => {
                let literal = quoted.split(r"\E").next().unwrap_or_default();
                translated.push_str(&regex::escape(literal));
                rest = quoted.get(literal.len() + 2..).unwrap_or_default();
                continue;
            }
            ('\\', _) => escape_sequence(rest),
            ('[', false) => {
                in_class = true;
                let opening = ["[^]", "[]", "[^", "["].into_iter().find(|opening| rest.starts_with(opening));
                (opening.map_or(1, str::len), None)
            }
            ('[', true) if let Some(name) = named_class(rest) => (name.len(), None),
            ('[', true) => (1, Some(r"\[")),
            ('&', true) => (1, Some(r"\&")),
            ('~', true) => (1, Some(r"\~")),
            (']', true) => {
                in_class = false;
                (1, None)
            }
            ('{', false) if !is_repetition(rest) => (1, Some(r"\{")),
            _ => (c.len_utf8(), None),
        };
        translated.push_str(replacement.unwrap_or(&rest[..length]));
        rest = &rest[length..];
    }
    translated
}

/// The length of the sequence that `text` begins with, and what to write in its place.
fn escape_sequence(text: &str) -> (usize, Option<&'static str>) {
    let Some(c) = text.chars().nth(1) else { return (1, None) };
    let replacement = match c {
        'd' => "[0-9]",
        'D' => "[^0-9]",
        'w' => "[0-9A-Za-z_]",
        'W' => "[^0-9A-Za-z_]",
        's' => r"[\t\n\f\r ]",
        'S' => r"[^\t\n\f\r ]",
        'b' => r"(?-u:\b)",
        '<' => "<",
        '>' => ">",
        'p' | 'P' | 'x' if text[2..].starts_with('{') => {
            return (text.find('}').map_or(text.len(), |end| end + 1), None);
        }
        _ => return (1 + c.len_utf8(), None),
    };
    (2, Some(replacement))
}

/// A class such as `[:alpha:]` that `text` begins with.
fn named_class(text: &str) -> Option<&str> {
    let name = text.strip_prefix("[:")?;
    let after = name.trim_start_matches(|c: char| c.is_ascii_lowercase() || c == '^').strip_prefix(":]")?;
    Some(&text[..text.len() - after.len()])
}

/// Whether `text` begins like `{2}` or `{2,5}`.
fn is_repetition(text: &str) -> bool {
    let inner = &text[1..];
    inner.starts_with(|c: char| c.is_ascii_digit())
        && inner.trim_start_matches(|c: char| c.is_ascii_digit() || c == ',').starts_with('}')
}

pub fn is_match(call: &mut Call) -> Outcome {
    let search = Search::of(call)?;
    Ok(Value::Bool(search.regex.is_match(search.text)))
}

pub fn find(call: &mut Call) -> Outcome {
    let search = Search::of(call)?;
    call.give(search.regex.find(search.text).map_or("", |found| found.as_str()))
}

pub fn find_all(call: &mut Call) -> Outcome {
    let matches = Search::of(call)?.matches(call.integer(2)?, call.budget)?;
    Ok(Value::List(matches.iter().map(|found| Value::String(found[0].into())).collect()))
}

pub fn replace(call: &mut Call) -> Outcome {
    replace_each(call, true)
}

pub fn replace_literally(call: &mut Call) -> Outcome {
    replace_each(call, false)
}

/// `expands` is whether `$1` and `${name}` in the replacement stand for groups.
fn replace_each(call: &mut Call, expands: bool) -> Outcome {
    let search = Search::of(call)?;
    let replacement = call.string(2)?;
    let references = if expands { replacement.matches('$').count() } else { 0 };
    let matches = search.matches(-1, call.budget)?;
    call.build(|out| {
        let mut done = 0;
        for found in matches {
            let whole = found.get_match();
            out.push(&search.text[done..whole.start()])?;
            done = whole.end();
            if references == 0 {
                out.push(replacement)?;
                continue;
            }
            // This bounds the expansion before it is made.
            out.budget.bytes(replacement.len() + references.saturating_mul(whole.len()))?;
            let mut expanded = String::new();
            found.expand(replacement, &mut expanded);
            out.push(&expanded)?;
        }
        out.push(&search.text[done..])
    })
}

/// Gives at most as many pieces as the third argument says. An empty match at either end makes no piece.
pub fn split(call: &mut Call) -> Outcome {
    let search = Search::of(call)?;
    let most = usize::try_from(call.integer(2)?).unwrap_or(usize::MAX);
    let mut pieces = Vec::new();
    let mut done = 0;
    let mut is_at_end = false;
    for found in search.matches(-1, call.budget)? {
        if pieces.len() + 1 >= most {
            break;
        }
        let found = found.get_match();
        if found.end() > 0 {
            pieces.push(&search.text[done..found.start()]);
        }
        done = found.end();
        is_at_end = found.start() == search.text.len() && found.start() > 0;
    }
    if most > 0 && !is_at_end {
        pieces.push(&search.text[done..]);
    }
    Ok(Value::List(pieces.into_iter().map(|piece| Value::String(piece.into())).collect()))
}

pub fn quote(text: &str) -> String {
    let mut quoted = String::new();
    for c in text.chars() {
        if r"\.+*?()|[]{}^$".contains(c) {
            quoted.push('\\');
        }
        quoted.push(c);
    }
    quoted
}
