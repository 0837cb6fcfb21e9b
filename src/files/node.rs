//! A JSON value that knows its place in a file.

use std::rc::Rc;

use serde_json::{Number, Value};
use stackgate_model::problem::{Path, Step};

/// A range of bytes in a file's text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    pub start: usize,
    pub end: usize,
}

impl Span {
    pub fn new(start: usize, end: usize) -> Self {
        Self { start, end: end.max(start) }
    }
}

#[derive(Clone, Debug)]
pub struct Node {
    pub span: Span,
    pub content: Content,
}

/// Cheap to clone, so that an alias shares what its anchor holds.
#[derive(Clone, Debug)]
pub enum Content {
    Null,
    Bool(bool),
    Number(Number),
    Text(Rc<str>),
    List(Rc<[Node]>),
    /// Sorted by key, each key once.
    Map(Rc<[Entry]>),
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub key: Rc<str>,
    pub key_span: Span,
    pub value: Node,
}

impl Content {
    /// Builds a map. If several entries have the same key, the last one wins.
    pub(super) fn map(mut entries: Vec<Entry>) -> Self {
        entries.reverse();
        entries.sort_by(|a, b| a.key.cmp(&b.key));
        entries.dedup_by(|a, b| a.key == b.key);
        Self::Map(entries.into())
    }
}

impl Node {
    pub fn entries(&self) -> &[Entry] {
        match &self.content {
            Content::Map(entries) => entries,
            _ => &[],
        }
    }

    fn entry(&self, key: &str) -> Option<&Entry> {
        let entries = self.entries();
        entries.get(entries.binary_search_by(|entry| (*entry.key).cmp(key)).ok()?)
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        self.entry(key).map(|entry| &entry.value)
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        match &self.get(key)?.content {
            Content::Text(text) => Some(text),
            _ => None,
        }
    }

    /// Returns a copy of the map with these fields added. Their spans point to the start of the map.
    pub(super) fn with(&self, fields: &[(&str, &str)]) -> Self {
        let span = Span::new(self.span.start, self.span.start);
        let added = fields.iter().map(|&(key, text)| Entry {
            key: key.into(),
            key_span: span,
            value: Self { span, content: Content::Text(text.into()) },
        });
        Self { span: self.span, content: Content::map(self.entries().iter().cloned().chain(added).collect()) }
    }

    /// Returns the span to highlight for a field: its key, and its value if that is a scalar. For a missing field, it
    /// returns the span of the nearest parent that exists.
    pub fn locate(&self, path: &Path) -> Span {
        let mut node = self;
        let mut span = self.entry("kind").map_or(self.span, Entry::span);
        for step in path.steps() {
            let inner = match (step, &node.content) {
                (Step::Field(key), _) => node.entry(key).map(|entry| (&entry.value, entry.span())),
                (Step::Index(index), Content::List(items)) => items.get(*index).map(|item| (item, item.span)),
                (Step::Index(_), _) => None,
            };
            let Some(inner) = inner else { break };
            (node, span) = inner;
        }
        span
    }

    /// Adds the spans of all scalar values in this node to `spans`. Keys are left out.
    pub fn value_spans(&self, spans: &mut Vec<Span>) {
        match &self.content {
            Content::List(items) => items.iter().for_each(|item| item.value_spans(spans)),
            Content::Map(entries) => entries.iter().for_each(|entry| entry.value.value_spans(spans)),
            Content::Null => {}
            _ => spans.push(self.span),
        }
    }

    pub fn to_json(&self) -> Value {
        match &self.content {
            Content::Null => Value::Null,
            Content::Bool(value) => (*value).into(),
            Content::Number(number) => number.clone().into(),
            Content::Text(text) => (**text).into(),
            Content::List(items) => items.iter().map(Self::to_json).collect(),
            Content::Map(entries) => entries.iter().map(|entry| (&*entry.key, entry.value.to_json())).collect(),
        }
    }
}

impl Entry {
    fn span(&self) -> Span {
        let scalar = !matches!(self.value.content, Content::List(_) | Content::Map(_) | Content::Null);
        // An alias's value has the span of its anchor, which ends before the key does.
        Span::new(self.key_span.start, self.key_span.end.max(if scalar { self.value.span.end } else { 0 }))
    }
}
