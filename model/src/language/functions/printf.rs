//! `printf`. `gotmpl` formats each value; taking the format apart here lets the limits apply before text is made.

use std::sync::LazyLock;

use gotmpl::{Template, Value};
use regex::{Captures, Regex};

use super::{Buffer, Call, Error, Outcome, print};

const FLAGS: [char; 5] = ['+', '-', '#', ' ', '0'];
/// No 64-bit number has more digits after its point.
const MAX_PRECISION: usize = 1074;

fn format_one(format: &str, value: &Value) -> Result<String, Error> {
    static PRINTF: LazyLock<Result<Template, Error>> =
        LazyLock::new(|| Ok(Template::new("").parse("{{ printf (index . 0) (index . 1) }}")?));
    let arguments = Value::List([Value::String(format.into()), value.clone()].into());
    Ok(PRINTF.as_ref().map_err(Error::clone)?.execute_to_string(&arguments)?)
}

/// A string in Go's double quotes.
pub fn quote(text: &str) -> Result<String, Error> {
    /// Matches the invisible characters that Go escapes and `gotmpl` does not.
    static INVISIBLE: LazyLock<Result<Regex, regex::Error>> = LazyLock::new(|| Regex::new(r"[[\pC\pZ]--\x20]"));
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~') && !matches!(byte, b'"' | b'\\')) {
        return Ok(format!("\"{text}\""));
    }
    let quoted = format_one("%q", &Value::String(text.into()))?;
    let escape = |found: &Captures| match found[0].chars().next().map_or(0, u32::from) {
        code @ ..=0xffff => format!("\\u{code:04x}"),
        code => format!("\\U{code:08x}"),
    };
    Ok(INVISIBLE.as_ref().map(|invisible| invisible.replace_all(&quoted, escape).into_owned()).unwrap_or(quoted))
}

pub fn printf(call: &mut Call) -> Outcome {
    let mut format = Format { rest: call.string(0)?, values: &call.arguments[1..], next: 0, reordered: false };
    call.build(|out| format.write(out))
}

struct Format<'a> {
    rest: &'a str,
    values: &'a [Value],
    next: usize,
    reordered: bool,
}

struct Directive {
    flags: String,
    /// Negative to pad on the right.
    width: i64,
    precision: Option<usize>,
    verb: char,
}

impl<'a> Format<'a> {
    fn write(&mut self, out: &mut Buffer) -> Result<(), Error> {
        while let Some((text, rest)) = self.rest.split_once('%') {
            out.push(text)?;
            out.budget.steps(1)?;
            self.rest = rest;
            match self.directive() {
                None => out.push("%!(NOVERB)")?,
                Some(Directive { verb: '%', .. }) => out.push("%")?,
                Some(directive) => match self.take() {
                    Some(value) => {
                        out.budget.walk(value)?;
                        directive.write(value, out)?;
                    }
                    None if self.reordered => out.push(&format!("%!{}(BADINDEX)", directive.verb))?,
                    None => out.push(&format!("%!{}(MISSING)", directive.verb))?,
                },
            }
        }
        out.push(self.rest)?;
        if !self.reordered && self.next < self.values.len() {
            out.push("%!(EXTRA ")?;
            print::separated(&self.values[self.next..], ", ", out, |value, out| {
                let text = print::plain(value, out.budget)?;
                out.push(&format!("{}={text}", value.type_name()))
            })?;
            out.push(")")?;
        }
        Ok(())
    }

    fn directive(&mut self) -> Option<Directive> {
        let written = self.span(|c| FLAGS.contains(&c));
        let flags: String = FLAGS.into_iter().filter(|flag| written.contains(*flag)).collect();
        let width = self.number().unwrap_or(0);
        let precision = self.skip('.').then(|| self.number().unwrap_or(0)).and_then(|digits| digits.try_into().ok());
        self.position();
        let verb = self.rest.chars().next()?;
        self.skip(verb);
        let width = if flags.contains('-') { -width.saturating_abs() } else { width };
        Some(Directive { flags, width, precision, verb })
    }

    /// Digits, or a `*` that stands for the next value.
    fn number(&mut self) -> Option<i64> {
        self.position();
        if self.skip('*') {
            return self.take()?.as_int();
        }
        let digits = self.span(|c| c.is_ascii_digit());
        (!digits.is_empty()).then(|| digits.parse().unwrap_or(i64::MAX))
    }

    /// `[2]` picks the value that comes next.
    fn position(&mut self) {
        if self.skip('[') {
            let position = self.span(|c| c != ']').parse::<usize>().ok();
            self.skip(']');
            self.next = position.and_then(|position| position.checked_sub(1)).unwrap_or(usize::MAX);
            self.reordered = true;
        }
    }

    fn take(&mut self) -> Option<&'a Value> {
        self.values.get(self.next).inspect(|_| self.next += 1)
    }

    fn span(&mut self, within: impl Fn(char) -> bool) -> &'a str {
        let span;
        (span, self.rest) = self.rest.split_at(self.rest.find(|c| !within(c)).unwrap_or(self.rest.len()));
        span
    }

    fn skip(&mut self, c: char) -> bool {
        self.rest.strip_prefix(c).map(|rest| self.rest = rest).is_some()
    }
}

impl Directive {
    /// As in Go, a verb applies to each item of a list or map.
    fn write(&self, value: &Value, out: &mut Buffer) -> Result<(), Error> {
        match value {
            Value::Nil => Err(print::holds_missing()),
            Value::List(items) => {
                out.push("[")?;
                print::separated(items.iter(), " ", out, |item, out| self.write(item, out))?;
                out.push("]")
            }
            Value::Map(entries) => {
                out.push("map[")?;
                print::separated(entries.iter(), " ", out, |(key, item), out| {
                    self.write(&Value::String(key.clone()), out)?;
                    out.push(":")?;
                    self.write(item, out)
                })?;
                out.push("]")
            }
            scalar => {
                let text = self.scalar(scalar, out)?;
                self.pad(&text, scalar.as_float().is_some(), out)
            }
        }
    }

    fn scalar(&self, value: &Value, out: &mut Buffer) -> Result<String, Error> {
        let text = print::plain(value, out.budget)?;
        let signed = self.flags.contains(['+', ' ']);
        match (self.verb, value, self.precision) {
            ('s' | 'v', Value::String(_), Some(most)) => return Ok(text.chars().take(most).collect()),
            ('s' | 'v', Value::String(_), _) | ('v', _, None) => return Ok(text.into_owned()),
            ('d', Value::Int(_), None) if !signed => return Ok(text.into_owned()),
            ('q', Value::String(_), None) if !self.flags.contains('#') => return quote(&text),
            ('x' | 'X', Value::String(_), None) if self.flags == " " => {
                let digits = if self.verb == 'x' { hex::encode(&*text) } else { hex::encode_upper(&*text) };
                let spaced = digits
                    .char_indices()
                    .flat_map(|(at, digit)| (at > 0 && at % 2 == 0).then_some(' ').into_iter().chain([digit]));
                return Ok(spaced.collect());
            }
            ('T', ..) => return Ok(value.type_name().to_owned()),
            ('d' | 'x' | 'X' | 'o' | 'b' | 'c', Value::Float(_), _) => {
                return Ok(format!("%!{}(float64={text})", self.verb));
            }
            _ => {}
        }
        out.budget.steps(1)?;
        out.budget.bytes(text.len())?;
        let digits = self.precision.unwrap_or(0);
        out.budget.room_for(digits)?;
        if digits > MAX_PRECISION {
            return Err(Error::plain(format!("printf's precision passes the limit of {MAX_PRECISION}; lower it")));
        }
        let flags = self.flags.replace(['-', '0'], "");
        let precision = self.precision.map(|digits| format!(".{digits}")).unwrap_or_default();
        let verb = if self.verb == 'v' && matches!(value, Value::Float(_)) { 'g' } else { self.verb };
        let text = format_one(&format!("%{flags}{precision}{verb}"), value)?;
        if matches!((verb, value), ('d' | 'x' | 'X' | 'o' | 'b', Value::Int(_))) && !flags.contains('#') {
            let (sign, number) = split_sign(&text);
            return Ok(format!("{sign}{number:0>digits$}"));
        }
        Ok(text)
    }

    fn pad(&self, text: &str, number: bool, out: &mut Buffer) -> Result<(), Error> {
        let width = usize::try_from(self.width.unsigned_abs()).unwrap_or(usize::MAX);
        let gap = if width == 0 { 0 } else { width.saturating_sub(text.chars().count()) };
        let (before, fill, after) = match split_sign(text) {
            _ if self.width < 0 => (text, " ", ""),
            _ if !self.flags.contains('0') => ("", " ", text),
            (sign, digits) if number => (sign, "0", digits),
            _ => ("", "0", text),
        };
        out.push(before)?;
        out.repeat(fill, gap)?;
        out.push(after)
    }
}

fn split_sign(number: &str) -> (&str, &str) {
    number.split_at(usize::from(number.starts_with(['-', '+', ' '])))
}
