//! YAML as kubectl reads it: cut at each `---` line first, and then each piece parsed alone.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use serde_saphyr::granit_parser::{self, ErrorKind, Event, Marker, Options, Parser, ScalarStyle, StrInput, Tag};
use stackgate_model::wording::quoted;
use stackgate_model::yaml::blank_unspaced_comments;

use super::node::Entry;
use super::{Content, DEEPEST, MOST_REMARKS, MOST_VALUES, Node, Reading, Remark, Span, json, scalar};

const MOST_ALIASED_MIB: usize = 16;
/// How many bytes a value counts for towards the limit on aliases, in addition to its text.
const VALUE_BYTES: usize = 16;

/// Reads a text from the offset `from` to its end.
pub(super) fn read(text: &str, from: usize, reading: &mut Reading) {
    let mut start = from;
    let mut at = from;
    for line in text[from..].split_inclusive('\n') {
        if let Some(rest) = line.strip_prefix("---").map(str::trim) {
            read_piece(text, Span::new(start, at), reading);
            start = at + line.len();
            if !rest.is_empty() && !rest.starts_with('#') {
                let message = "kubectl takes nothing but a comment after `---`; move the rest to the next line";
                reading.remarks.push(Remark::fault(Span::new(at, at + 3), message));
            }
            let hopeless =
                reading.remarks.len() > MOST_REMARKS && reading.remarks.last().is_some_and(|last| last.fatal);
            if hopeless || reading.values > MOST_VALUES {
                return;
            }
        }
        at += line.len();
    }
    read_piece(text, Span::new(start, at), reading);
}

fn read_piece(text: &str, piece: Span, reading: &mut Reading) {
    let text = &text[piece.start..piece.end];
    if text.is_empty() {
        return;
    }
    if text.starts_with("//") {
        let message = "neither YAML nor JSON has comments that begin with //; remove it";
        return reading.remarks.push(Remark::fault(Span::new(piece.start, piece.start + 2), message));
    }
    let result = refuse_control_characters(text, piece.start).and_then(|()| {
        let text = &*blank_unspaced_comments(text);
        let mut options = Options::default();
        options.set_emit_comments(false);
        let events = Parser::new_from_str_with_options(text, options);
        Reader { text, offset: piece.start, events, anchors: HashMap::new(), reading }.document()
    });
    if let Err(fault) = result {
        reading.remarks.push(json::describe_fault(text, piece.start).unwrap_or(fault));
    }
}

fn refuse_control_characters(text: &str, offset: usize) -> Result<(), Remark> {
    let forbidden = |c: &char| c.is_control() && !"\t\n\r\u{85}".contains(*c);
    let Some((at, found)) = text.char_indices().find(|(_, c)| forbidden(c)) else { return Ok(()) };
    let fix = if found == '\0' { "is this a binary file, or UTF-16 without a byte order mark?" } else { "remove it" };
    let message = format!("YAML does not allow the control character U+{:04X}; {fix}", u32::from(found));
    Err(Remark::fault(Span::new(offset + at, offset + at), message))
}

pub(super) fn warn_of_repeats<'a>(entries: impl Iterator<Item = &'a Entry>, reading: &mut Reading) {
    let mut seen = HashSet::new();
    for entry in entries.filter(|entry| !seen.insert(&entry.key)) {
        let message =
            format!("the key {} is repeated, and kubectl keeps only the last; remove one", quoted(&entry.key));
        reading.warn(entry.key_span, message);
    }
}

/// The size of a node once its aliases are expanded.
#[derive(Clone, Copy)]
struct Extent {
    bytes: usize,
    depth: usize,
}

impl Extent {
    fn hold(&mut self, inner: Self) {
        self.bytes += inner.bytes;
        self.depth = self.depth.max(inner.depth + 1);
    }
}

struct Reader<'a> {
    text: &'a str,
    /// Where `text` begins in the file.
    offset: usize,
    events: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, (Node, Extent)>,
    reading: &'a mut Reading,
}

impl<'a> Reader<'a> {
    fn document(mut self) -> Result<(), Remark> {
        let mut read = false;
        loop {
            match self.next()? {
                (Event::StreamEnd, _) => return Ok(()),
                (event, span) if event.is_node() && read => {
                    let bare_return = self.text.split('\r').skip(1).any(|rest| !rest.starts_with('\n'));
                    let fix = if bare_return {
                        "end lines with LF or CRLF, not CR alone"
                    } else {
                        "put `---` on a line before it"
                    };
                    self.reading
                        .warn(span, format!("kubectl ignores this document, and any up to the next `---` line; {fix}"));
                    return Ok(());
                }
                (event, span) if event.is_node() => {
                    let (document, _) = self.node(event, span, 0)?;
                    self.reading.add(document);
                    read = true;
                }
                _ => {}
            }
        }
    }

    fn next(&mut self) -> Result<(Event<'a>, Span), Remark> {
        match self.events.next() {
            Some(Ok((event, granit_parser::Span { start, end, .. }))) => {
                Ok((event, Span::new(self.place(&start), self.place(&end))))
            }
            Some(Err(error)) => {
                let at = self.place(error.marker());
                if matches!(error.kind(), ErrorKind::RecursionLimitExceeded) {
                    return Err(Remark::too_deep(Span::new(at, at)));
                }
                if matches!(error.kind(), ErrorKind::CommentNotSeparated) {
                    return Err(Remark::fault(Span::new(at, at), "invalid YAML: put a space before this comment's #"));
                }
                let line_start = self.text[..at - self.offset].rfind('\n').map_or(0, |end| end + 1);
                let hint = hint(self.text[line_start..].lines().next().unwrap_or_default());
                Err(Remark::fault(Span::new(at, at), format!("invalid YAML: {}{hint}", error.info())))
            }
            None => Err(Remark::fault(Span::new(self.offset, self.offset), "invalid YAML: the document is cut short")),
        }
    }

    fn place(&self, marker: &Marker) -> usize {
        let by_characters = || self.text.char_indices().nth(marker.index()).map_or(self.text.len(), |(at, _)| at);
        self.offset + self.text.floor_char_boundary(marker.byte_offset().unwrap_or_else(by_characters))
    }

    fn node(&mut self, event: Event<'a>, span: Span, depth: usize) -> Result<(Node, Extent), Remark> {
        self.reading.count_value(span)?;
        let anchor = event.anchor_id();
        let mut extent = Extent { bytes: VALUE_BYTES, depth: 0 };
        let (content, end) = match event {
            Event::Alias(anchor) => return self.alias(anchor, span, depth),
            Event::Scalar(text, style, _, tag) => {
                extent.bytes += text.len();
                if style == ScalarStyle::Plain && (text.starts_with('\u{a0}') || text.contains(":\u{a0}")) {
                    self.reading.warn(span, "YAML reads a no-break space (U+00A0) as text; use an ordinary space");
                }
                (resolve(&text, style, tag.as_deref()).map_err(|why| Remark::fault(span, why))?, span.end)
            }
            _ if depth >= DEEPEST => return Err(Remark::too_deep(span)),
            Event::SequenceStart(..) => self.list(depth + 1, &mut extent)?,
            Event::MappingStart(..) => self.map(depth + 1, &mut extent)?,
            _ => return Err(Remark::fault(span, "invalid YAML: expected a value")),
        };
        let node = Node { span: Span::new(span.start, end), content };
        self.anchors.extend(anchor.map(|anchor| (anchor, (node.clone(), extent))));
        Ok((node, extent))
    }

    fn alias(&mut self, anchor: usize, span: Span, depth: usize) -> Result<(Node, Extent), Remark> {
        let found = self.anchors.get(&anchor).cloned();
        let (node, extent) = found.ok_or_else(|| Remark::fault(span, "this alias stands inside its own anchor"))?;
        self.reading.aliased += extent.bytes;
        if self.reading.aliased > MOST_ALIASED_MIB << 20 {
            return Err(Remark::fault(span, format!("the file's aliases expand to more than {MOST_ALIASED_MIB} MiB")));
        }
        if depth + extent.depth > DEEPEST {
            return Err(Remark::too_deep(span));
        }
        Ok((node, extent))
    }

    fn list(&mut self, depth: usize, extent: &mut Extent) -> Result<(Content, usize), Remark> {
        let mut items = Vec::new();
        loop {
            let (event, span) = self.next()?;
            if matches!(event, Event::SequenceEnd) {
                return Ok((Content::List(items.into()), span.end));
            }
            let (item, inner) = self.node(event, span, depth)?;
            extent.hold(inner);
            items.push(item);
        }
    }

    fn map(&mut self, depth: usize, extent: &mut Extent) -> Result<(Content, usize), Remark> {
        let mut entries = Vec::new();
        // The positions of the entries that did not come from a merge.
        let mut written = Vec::new();
        loop {
            let (event, key_span) = self.next()?;
            if matches!(event, Event::MappingEnd) {
                warn_of_repeats(written.iter().map(|&index| &entries[index]), self.reading);
                return Ok((Content::map(entries), key_span.end));
            }
            let merges = event.scalar() == Some(("<<", ScalarStyle::Plain));
            let (key, inner) = self.node(event, key_span, depth)?;
            extent.hold(inner);
            let key = key_text(&key)?;
            let (event, span) = self.next()?;
            let (value, inner) = self.node(event, span, depth)?;
            extent.hold(inner);
            if merges {
                merge(&value, key_span, &mut entries)?;
            } else {
                written.push(entries.len());
                entries.push(Entry { key, key_span, value });
            }
        }
    }
}

/// The fix for a line that does not parse, where it shows a common slip.
fn hint(line: &str) -> &'static str {
    match line.trim_start() {
        line if line.starts_with("```") => "; remove the Markdown fence",
        line if line.contains("{{") => "; a value that begins with {{ needs quotes",
        _ if line.contains('\u{a0}') => "; the line has a no-break space (U+00A0), so use an ordinary one",
        _ => "",
    }
}

fn resolve(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Result<Content, String> {
    match tag {
        Some(tag) => scalar::tagged(&tag.suffix_in_namespace("tag:yaml.org,2002:").unwrap_or_default(), text),
        None if style == ScalarStyle::Plain => scalar::plain(text),
        None => Ok(Content::Text(text.into())),
    }
}

fn key_text(key: &Node) -> Result<Rc<str>, Remark> {
    match &key.content {
        Content::Text(text) => Ok(Rc::clone(text)),
        Content::Bool(value) => Ok(value.to_string().into()),
        Content::Number(number) => Ok(number.to_string().into()),
        Content::Null => Err(Remark::fault(key.span, "a key cannot be null; quote it")),
        Content::List(_) | Content::Map(_) => {
            Err(Remark::fault(key.span, "a key cannot be a list or a map; a value that begins with {{ needs quotes"))
        }
    }
}

/// Unlike in the YAML specification, kubectl lets `<<` replace the keys that stand before it.
fn merge(source: &Node, span: Span, entries: &mut Vec<Entry>) -> Result<(), Remark> {
    let sources = match &source.content {
        Content::List(items) => items,
        _ => std::slice::from_ref(source),
    };
    for source in sources.iter().rev() {
        let Content::Map(merged) = &source.content else {
            return Err(Remark::fault(span, "`<<` takes a map, or a list of maps"));
        };
        entries.extend(merged.iter().cloned());
    }
    Ok(())
}
