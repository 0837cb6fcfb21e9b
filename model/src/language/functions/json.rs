//! `toJson` and its variants, byte for byte as Go writes them.

use gotmpl::Value;

use super::{Buffer, Call, Error, Outcome};
use crate::language::scope::whole;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    Compact,
    /// Compact, and with `<`, `>` and `&` as they are.
    Raw,
    Indented,
}

pub fn to_json(call: &mut Call) -> Outcome {
    styled(call, Style::Compact)
}

pub fn styled(call: &mut Call, style: Style) -> Outcome {
    let value = call.value(0);
    call.budget.walk(value)?;
    call.build(|out| style.write(value, 0, out))
}

impl Style {
    fn write(self, value: &Value, depth: usize, out: &mut Buffer) -> Result<(), Error> {
        match value {
            Value::Nil => out.push("null"),
            Value::String(text) => self.string(text, out),
            Value::Float(number) if let Some(number) = whole(*number) => out.push(&number.to_string()),
            Value::Float(number) if number.abs() < 1e-6 => out.push(&format!("{number:e}")),
            Value::List(items) => self.enclose(["[", "]"], items.iter().map(|item| (None, item)), depth, out),
            Value::Map(entries) => {
                self.enclose(["{", "}"], entries.iter().map(|(key, item)| (Some(&**key), item)), depth, out)
            }
            other => out.push(&other.to_string()),
        }
    }

    fn enclose<'a>(
        self,
        [open, close]: [&str; 2],
        members: impl Iterator<Item = (Option<&'a str>, &'a Value)>,
        depth: usize,
        out: &mut Buffer,
    ) -> Result<(), Error> {
        out.push(open)?;
        let mut is_empty = true;
        for (key, value) in members {
            if !std::mem::take(&mut is_empty) {
                out.push(",")?;
            }
            self.line(depth + 1, out)?;
            if let Some(key) = key {
                self.string(key, out)?;
                out.push(if self == Self::Indented { ": " } else { ":" })?;
            }
            self.write(value, depth + 1, out)?;
        }
        if !is_empty {
            self.line(depth, out)?;
        }
        out.push(close)
    }

    fn line(self, depth: usize, out: &mut Buffer) -> Result<(), Error> {
        if self != Self::Indented {
            return Ok(());
        }
        out.push("\n")?;
        out.repeat("  ", depth)
    }

    /// Go also escapes what is special in HTML and JavaScript.
    fn string(self, text: &str, out: &mut Buffer) -> Result<(), Error> {
        out.budget.room_for(text.len())?;
        let json = serde_json::Value::from(text).to_string();
        let is_special =
            |c| matches!(c, '\u{2028}' | '\u{2029}') || (self != Self::Raw && matches!(c, '<' | '>' | '&'));
        let mut done = 0;
        for (at, special) in json.char_indices().filter(|(_, c)| is_special(*c)) {
            out.push(&json[done..at])?;
            out.push(&format!("\\u{:04x}", u32::from(special)))?;
            done = at + special.len_utf8();
        }
        out.push(&json[done..])
    }
}
