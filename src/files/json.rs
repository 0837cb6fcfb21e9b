//! Reading a file that holds one JSON value, or several in a row.

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::Number;
use serde_json::value::RawValue;

use super::node::Entry;
use super::{Content, DEEPEST, Node, Reading, Remark, Span, scalar};

/// Reads the JSON values at the start of a text, and returns the offset from which the rest is YAML.
///
/// `{kind: Stack}`, and one JSON value before a `---`, begin as JSON does. So kubectl takes a syntax error for a
/// mistake only once it has read two values.
pub(super) fn read(text: &str, reading: &mut Reading) -> usize {
    let mut reader = Reader { text, reading };
    let mut end = 0;
    for (index, raw) in serde_json::Deserializer::from_str(text).into_iter::<&RawValue>().enumerate() {
        let document = match raw {
            Ok(raw) => reader.node(raw, 0),
            Err(_) if index < 2 => return end,
            Err(error) => Err(syntax_fault(text, 0, &error)),
        };
        match document {
            Ok(document) => {
                end = document.span.end;
                reader.reading.add(document);
            }
            Err(fault) => {
                reader.reading.remarks.push(fault);
                break;
            }
        }
    }
    text.len()
}

/// Describes a broken document in JSON's terms, if its first key is quoted as in JSON. It starts at `offset`.
pub(super) fn describe_fault(document: &str, offset: usize) -> Option<Remark> {
    if !document.trim_start().strip_prefix('{')?.trim_start().starts_with('"') {
        return None;
    }
    let error = serde_json::from_str::<&RawValue>(document).err()?;
    Some(syntax_fault(document, offset, &error))
}

fn syntax_fault(text: &str, offset: usize, error: &serde_json::Error) -> Remark {
    let line: usize = text.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
    let at = offset + text.floor_char_boundary(line + error.column().saturating_sub(1));
    fault(Span::new(at, at), error)
}

fn fault(span: Span, error: &serde_json::Error) -> Remark {
    let message = error.to_string();
    Remark::fault(span, format!("invalid JSON: {}", message.split(" at line ").next().unwrap_or_default()))
}

struct Reader<'a> {
    text: &'a str,
    reading: &'a mut Reading,
}

impl Reader<'_> {
    /// Returns a raw value's span. The value is a slice of the text, so its address gives its offset.
    fn span(&self, raw: &RawValue) -> Span {
        let start = raw.get().as_ptr().addr() - self.text.as_ptr().addr();
        Span::new(start, start + raw.get().len())
    }

    fn node(&mut self, raw: &RawValue, depth: usize) -> Result<Node, Remark> {
        let json = raw.get();
        let span = self.span(raw);
        let invalid = |error| fault(span, &error);
        self.reading.count_value(span)?;
        let content = match json.as_bytes().first() {
            Some(b'{' | b'[') if depth >= DEEPEST => return Err(Remark::too_deep(span)),
            Some(b'{') => {
                let mut entries = Vec::new();
                for (key, value) in serde_json::from_str::<Fields>(json).map_err(invalid)?.0 {
                    let key_span = self.span(key);
                    let key = serde_json::from_str(key.get()).map_err(invalid)?;
                    entries.push(Entry { key, key_span, value: self.node(value, depth + 1)? });
                }
                super::yaml::warn_of_repeats(entries.iter(), self.reading);
                Content::map(entries)
            }
            Some(b'[') => {
                let items: Vec<&RawValue> = serde_json::from_str(json).map_err(invalid)?;
                Content::List(items.into_iter().map(|item| self.node(item, depth + 1)).collect::<Result<_, _>>()?)
            }
            Some(b'"') => Content::Text(serde_json::from_str(json).map_err(invalid)?),
            Some(b't' | b'f') => Content::Bool(json == "true"),
            Some(b'n') => Content::Null,
            _ => {
                let number: Number = serde_json::from_str(json).map_err(invalid)?;
                match number.as_f64() {
                    Some(float) if number.is_f64() => Content::Number(scalar::float(float).unwrap_or(number)),
                    _ => Content::Number(number),
                }
            }
        };
        Ok(Node { span, content })
    }
}

/// An object's keys and values, unparsed and in their order.
struct Fields<'a>(Vec<(&'a RawValue, &'a RawValue)>);

impl<'de> Deserialize<'de> for Fields<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Fields<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(field) = map.next_entry()? {
            self.0.push(field);
        }
        Ok(self)
    }
}
