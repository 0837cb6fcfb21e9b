//! Reading manifests as kubectl does, and remembering where each field stood.
//!
//! ```text
//! paths ─▶ bytes ─▶ text ─▶ yaml | json ─▶ nodes ─▶ documents
//! ```
//!
//! [`parse`] is a function of bytes alone. Only [`paths`] touches the file system.

mod json;
mod node;
pub mod paths;
mod scalar;
#[cfg(test)]
mod tests;
mod text;
mod yaml;

use stackgate_model::Path;

pub use self::node::{Content, Node, Span};

pub const MOST_BYTES: usize = 64 << 20;
/// A value in memory is far larger than in a file, so their number has a bound of its own.
const MOST_VALUES: usize = 8_000_000;
const DEEPEST: usize = 100;
const MOST_REMARKS: usize = 100;

/// An error or warning about a file's syntax, as opposed to the objects in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Remark {
    pub span: Span,
    pub message: String,
    /// Whether the document is unreadable. Otherwise kubectl reads it, but maybe not as was meant.
    pub fatal: bool,
}

impl Remark {
    fn fault(span: Span, message: impl Into<String>) -> Self {
        Self { span, message: message.into(), fatal: true }
    }

    fn too_deep(span: Span) -> Self {
        Self::fault(span, format!("lists and maps are nested more than {DEEPEST} deep"))
    }
}

#[derive(Debug, Default)]
pub struct Parsed {
    /// The file as UTF-8. Spans are byte ranges in this.
    pub text: String,
    /// The documents that are not empty, with each list replaced by its items.
    pub documents: Vec<Node>,
    pub remarks: Vec<Remark>,
}

/// What the JSON and YAML readers have found so far, and the counts that the limits apply to.
#[derive(Default)]
struct Reading {
    documents: Vec<Node>,
    remarks: Vec<Remark>,
    values: usize,
    /// Roughly the bytes that aliases have added.
    aliased: usize,
}

impl Reading {
    fn count_value(&mut self, span: Span) -> Result<(), Remark> {
        self.values += 1;
        if self.values > MOST_VALUES {
            return Err(Remark::fault(span, format!("the file has more than {MOST_VALUES} values; split it")));
        }
        Ok(())
    }

    fn warn(&mut self, span: Span, message: impl Into<String>) {
        if self.remarks.len() < MOST_REMARKS {
            self.remarks.push(Remark { span, message: message.into(), fatal: false });
        }
    }

    /// Adds a document, or the items of a list. To kubectl, whatever has a `kind` and `items` is a list.
    fn add(&mut self, document: Node) {
        let (Some(kind), Some(items)) = (document.text("kind"), document.get("items")) else {
            if !matches!(document.content, Content::Null) {
                self.documents.push(document);
            }
            return;
        };
        let span = document.locate(&Path::new("items"));
        if document.get("spec").is_some() {
            self.warn(span, "kubectl takes an object with `items` for a list, and ignores its `spec`; remove one");
        }
        let items: &[Node] = match &items.content {
            Content::List(items) => items,
            Content::Null => &[],
            _ => return self.remarks.push(Remark::fault(span, "`items` must be a list; begin each object with `- `")),
        };
        // The API server's own lists name the kind once, for all of their items.
        let item_kind = kind.strip_suffix("List").unwrap_or(kind);
        let version = document.text("apiVersion").unwrap_or_default();
        for item in items {
            if item_kind.is_empty() || item.get("kind").is_some() || item.get("apiVersion").is_some() {
                self.add(item.clone());
            } else {
                self.add(item.with(&[("apiVersion", version), ("kind", item_kind)]));
            }
        }
    }
}

/// Reads a file by kubectl's rule: it is JSON if it begins with `{`, and what is not JSON is YAML.
pub fn parse(bytes: &[u8]) -> Parsed {
    let (text, damage) = text::decode(bytes);
    let mut reading = Reading::default();
    let json_end = if text.trim_start().starts_with('{') { json::read(&text, &mut reading) } else { 0 };
    yaml::read(&text, json_end, &mut reading);
    reading.remarks.extend(damage);
    Parsed { text, documents: reading.documents, remarks: reading.remarks }
}
