//! `toYaml`, laid out as Helm does it. Other writers order, quote and fold differently, which would change the hash
//! of a pasted config.

use std::sync::LazyLock;

use gotmpl::Value;
use regex::Regex;

use super::{Buffer, Call, Error, Outcome, print};

/// A scalar folds at its first single space past this column.
const WIDTH: usize = 80;

pub fn to_yaml(call: &mut Call) -> Outcome {
    let value = call.value(0);
    call.budget.walk(value)?;
    call.build(|out| Writer { out, column: 0, owes_break: false }.value(value, 0))
}

struct Writer<'a, 'b> {
    out: &'a mut Buffer<'b>,
    column: usize,
    /// Whether a line break is pending. It is written with the next text, so that the output does not end in one.
    owes_break: bool,
}

impl Writer<'_, '_> {
    fn put(&mut self, text: &str) -> Result<(), Error> {
        if std::mem::take(&mut self.owes_break) {
            self.out.push("\n")?;
        }
        self.column += text.chars().count();
        self.out.push(text)
    }

    fn line(&mut self, indent: usize) -> Result<(), Error> {
        self.put("")?;
        self.column = 0;
        self.owes_break = true;
        if indent > 0 { self.put(&" ".repeat(indent)) } else { Ok(()) }
    }

    fn value(&mut self, value: &Value, indent: usize) -> Result<(), Error> {
        match value {
            Value::Nil => self.put("null"),
            Value::String(text) => self.string(text, Some(indent.max(2))),
            Value::Float(number) => self.put(&print::float(*number)),
            Value::List(items) if items.is_empty() => self.put("[]"),
            Value::Map(entries) if entries.is_empty() => self.put("{}"),
            Value::List(items) => items.iter().enumerate().try_for_each(|(position, item)| {
                if position > 0 {
                    self.line(indent)?;
                }
                self.put("- ")?;
                self.value(item, indent + 2)
            }),
            Value::Map(entries) => {
                let mut entries: Vec<_> = entries.iter().collect();
                entries.iter().try_for_each(|(key, _)| self.out.budget.bytes(key.len()))?;
                entries.sort_by(|(left, _), (right, _)| natural_order(left).cmp(natural_order(right)));
                entries.into_iter().enumerate().try_for_each(|(position, (key, item))| {
                    if position > 0 {
                        self.line(indent)?;
                    }
                    self.entry(key, item, indent)
                })
            }
            other => self.put(&other.to_string()),
        }
    }

    fn entry(&mut self, key: &str, value: &Value, indent: usize) -> Result<(), Error> {
        self.string(key, None)?;
        self.put(":")?;
        let inner = if matches!(value, Value::List(_)) { indent } else { indent + 2 };
        if matches!(value, Value::List(_) | Value::Map(_)) && value.is_truthy() {
            self.line(inner)?;
        } else {
            self.put(" ")?;
        }
        self.value(value, inner)
    }

    /// Writes a string. `indent` is the indentation of its continuation lines, and is `None` for a key.
    fn string(&mut self, text: &str, indent: Option<usize>) -> Result<(), Error> {
        self.out.budget.room_for(text.len())?;
        let printable = text.chars().all(|c| c == '\n' || is_printable(c));
        if text.contains('\n') {
            if let Some(indent) = indent.filter(|_| printable && !text.ends_with(' ') && !text.contains(" \n")) {
                return self.block(text, indent);
            }
        } else if printable && !reads_as_another_type(text) {
            return if may_be_bare(text) {
                self.folded("", text, indent)
            } else {
                self.folded("'", &text.replace('\'', "''"), indent)
            };
        }
        self.folded("\"", &double_quoted(text), indent)
    }

    fn block(&mut self, text: &str, indent: usize) -> Result<(), Error> {
        self.put(if text.starts_with([' ', '\n']) { "|2" } else { "|" })?;
        let body = text.strip_suffix('\n');
        self.put(match body {
            None => "-",
            Some(body) if body.is_empty() || body.ends_with('\n') => "+",
            Some(_) => "",
        })?;
        body.unwrap_or(text).split('\n').try_for_each(|line| {
            self.line(if line.is_empty() { 0 } else { indent })?;
            self.put(line)
        })
    }

    fn folded(&mut self, quote: &str, text: &str, indent: Option<usize>) -> Result<(), Error> {
        self.put(quote)?;
        let mut done = 0;
        for (at, _) in text.match_indices(' ') {
            self.put(&text[done..at])?;
            done = at + 1;
            let before_space = text[done..].starts_with(' ');
            let inside = at > 0 && done < text.len() && !text[..at].ends_with(' ');
            match indent.filter(|_| inside && self.column > WIDTH && (quote == "\"" || !before_space)) {
                Some(indent) => self.line(indent).and_then(|()| self.put(if before_space { "\\" } else { "" }))?,
                None => self.put(" ")?,
            }
        }
        self.put(&text[done..])?;
        self.put(quote)
    }
}

/// Returns the sort key for a map's key: punctuation first, then numbers by value, then letters.
fn natural_order(key: &str) -> impl Iterator<Item = (bool, u64, usize, char)> {
    let mut rest = key;
    std::iter::from_fn(move || {
        let first = rest.chars().next()?;
        let digits = rest.bytes().take_while(u8::is_ascii_digit).count();
        let number = rest[..digits].parse().unwrap_or(0);
        rest = &rest[digits.max(first.len_utf8())..];
        Some((first.is_alphabetic(), number, digits, first))
    })
}

fn is_printable(c: char) -> bool {
    matches!(c, ' '..='~' | '\u{a0}'..='\u{fffd}') && !matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}')
}

fn may_be_bare(text: &str) -> bool {
    let opens_syntax = text.starts_with(|c| " #,[]{}&*!|>'\"%@`".contains(c))
        || ["---", "...", "- ", "? "].iter().any(|mark| text.starts_with(mark))
        || matches!(text, "-" | "?");
    !(opens_syntax || text.ends_with([' ', ':']) || text.contains(": ") || text.contains(" #"))
}

/// Whether YAML 1.1 would take the bare text for null, a boolean, a number or a time.
fn reads_as_another_type(text: &str) -> bool {
    static FORMS: LazyLock<Result<Regex, regex::Error>> = LazyLock::new(|| {
        let forms = [
            "|~|null|Null|NULL|[yYnN]|yes|Yes|YES|no|No|NO|on|On|ON|off|Off|OFF|true|True|TRUE|false|False|FALSE",
            r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)",
            "[-+]?0([xX][0-9a-fA-F_]+|[oO][0-7_]+|[bB][01_]+)",
            r"[-+]?(\.[0-9]+|[0-9][0-9_]*(\.[0-9_]*)?)([eE][-+]?[0-9]+)?",
            r"[-+]?[0-9][0-9_]*(:[0-5]?[0-9])+(\.[0-9_]*)?",
            r"[0-9]{4}-[0-9]{1,2}-[0-9]{1,2}([Tt][0-9:.]+(Z|[-+][0-9:]+)| [0-9]+:[0-9]+:[0-9.]+)?",
        ];
        Regex::new(&format!("^({})$", forms.join("|")))
    });
    FORMS.as_ref().map_or(true, |forms| forms.is_match(text))
}

fn double_quoted(text: &str) -> String {
    const NAMED: &str = "\0\x07\x08\t\n\x0b\x0c\r\x1b\"\\\u{85}\u{2028}\u{2029}";
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        match (NAMED.chars().zip("0abtnvfre\"\\NLP".chars()).find(|(named, _)| *named == c), u32::from(c)) {
            (Some((_, letter)), _) => escaped.extend(['\\', letter]),
            _ if is_printable(c) => escaped.push(c),
            (_, code @ ..=0xff) => escaped.extend(format!("\\x{code:02X}").drain(..)),
            (_, code @ ..=0xffff) => escaped.extend(format!("\\u{code:04X}").drain(..)),
            (_, code) => escaped.extend(format!("\\U{code:08X}").drain(..)),
        }
    }
    escaped
}
