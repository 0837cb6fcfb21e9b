//! Keeps Kubernetes from expanding a `$(X)` that came from a value.
//!
//! That takes knowing who wrote each `$`, `(` and `)` of the output. A string of the Template's has a *shadow*: the
//! same bytes, with those three replaced. A function that copies text is called again on the shadows, and where the
//! two results differ in just that way, the character is the Template's. So functions see true values, no value can
//! forge a mark, and whatever cannot be traced counts as a value.

use std::collections::HashMap;
use std::sync::Arc;

use gotmpl::Value;

/// Returns the byte that replaces this one in a shadow. Each stand-in is one byte long, and no function quotes it
/// unless it also quotes the original.
fn stand_in(byte: u8) -> u8 {
    match byte {
        b'$' => b'^',
        b'(' => b';',
        b')' => b'~',
        other => other,
    }
}

fn is_shadow(shadow: &str, text: &str) -> bool {
    let mut bytes = text.bytes().zip(shadow.bytes());
    shadow != text && shadow.len() == text.len() && bytes.all(|(byte, cast)| cast == byte || cast == stand_in(byte))
}

/// The shadows of strings, keyed by the string's address. Each string is kept alive, so that its address is not reused.
#[derive(Debug, Default)]
pub(super) struct Marks {
    shadows: HashMap<usize, (Arc<str>, Arc<str>)>,
    dollars: bool,
    /// The marks of the helpers, if the string calls any.
    helpers: Option<Arc<Self>>,
}

impl Marks {
    /// Records a text or a string literal of the Template.
    pub fn claim(&mut self, text: &Arc<str>) {
        if text.contains(['$', '(', ')']) {
            self.dollars |= text.contains('$');
            let shadow = String::from_utf8(text.bytes().map(stand_in).collect()).unwrap_or_default();
            self.insert(text, shadow.into());
        }
    }

    pub fn add_helpers(&mut self, helpers: &Arc<Self>) {
        self.dollars |= helpers.dollars;
        self.helpers = Some(Arc::clone(helpers));
    }

    /// Returns `None` if the template contains no `$`, since there is then nothing to trace.
    pub fn if_needed(self) -> Option<Arc<Self>> {
        self.dollars.then(|| Arc::new(self))
    }

    pub fn shadow(&self, text: &str) -> Option<&str> {
        self.get(text).map(AsRef::as_ref)
    }

    fn get(&self, text: &str) -> Option<&Arc<str>> {
        match self.shadows.get(&text.as_ptr().addr()) {
            Some((_, shadow)) => (shadow.len() == text.len()).then_some(shadow),
            None => self.helpers.as_ref()?.get(text),
        }
    }

    fn insert(&mut self, text: &Arc<str>, shadow: Arc<str>) {
        self.shadows.insert(text.as_ptr().addr(), (Arc::clone(text), shadow));
    }
}

/// The shadows of one render: those of the source, and those of what functions made of it.
pub(super) struct Tracer {
    source: Arc<Marks>,
    made: Marks,
}

impl Tracer {
    pub fn new(source: Arc<Marks>) -> Self {
        Self { source, made: Marks::default() }
    }

    pub fn shadow(&self, text: &str) -> Option<&str> {
        self.source.shadow(text).or_else(|| self.made.shadow(text))
    }

    /// Carries the marks of a call's arguments over to its result.
    pub fn follow(&mut self, arguments: &[Value], result: &Value, call: impl FnOnce(&[Value]) -> Option<Value>) {
        if arguments.iter().any(|argument| self.marked(argument)) {
            let shadows: Vec<Value> = arguments.iter().map(|argument| self.cast(argument)).collect();
            if let Some(shadow) = call(&shadows) {
                self.record(result, &shadow);
            }
        }
    }

    fn marked(&self, value: &Value) -> bool {
        match value {
            Value::String(text) => self.shadow(text).is_some(),
            Value::List(items) => items.iter().any(|item| self.marked(item)),
            Value::Map(entries) => entries.values().any(|item| self.marked(item)),
            _ => false,
        }
    }

    fn cast(&self, value: &Value) -> Value {
        match value {
            Value::String(text) => {
                Value::String(Arc::clone(self.source.get(text).or_else(|| self.made.get(text)).unwrap_or(text)))
            }
            Value::List(items) => Value::List(items.iter().map(|item| self.cast(item)).collect()),
            Value::Map(entries) => {
                Value::Map(Arc::new(entries.iter().map(|(key, item)| (Arc::clone(key), self.cast(item))).collect()))
            }
            other => other.clone(),
        }
    }

    /// Marks what differs between a result and its shadow.
    pub fn record(&mut self, result: &Value, shadow: &Value) {
        match (result, shadow) {
            (Value::String(text), Value::String(shadow)) if is_shadow(shadow, text) => {
                self.made.insert(text, Arc::clone(shadow));
            }
            (Value::List(items), Value::List(shadows)) if items.len() == shadows.len() => {
                items.iter().zip(shadows.iter()).for_each(|(item, shadow)| self.record(item, shadow));
            }
            (Value::Map(entries), Value::Map(shadows)) => {
                for (key, entry) in entries.iter() {
                    self.record(entry, shadows.get(key).unwrap_or(&Value::Nil));
                }
            }
            _ => {}
        }
    }
}

/// Rendered text, with its shadow if that was asked for and the Template has a `$` of its own.
#[derive(Debug)]
pub(super) struct Traced {
    pub text: String,
    pub shadow: Option<String>,
}

impl Traced {
    pub fn new(with_shadow: bool) -> Self {
        Self { text: String::new(), shadow: with_shadow.then(String::new) }
    }

    pub fn push(&mut self, piece: &str, shadow: Option<&str>) {
        self.text.push_str(piece);
        if let Some(all) = &mut self.shadow {
            all.push_str(shadow.unwrap_or(piece));
        }
    }
}

/// Escapes text so that the kubelet expands the Template's own `$(X)` references and leaves everything else unchanged.
pub(super) fn escape(text: &str, shadow: Option<&str>) -> String {
    let bytes = text.as_bytes();
    let own = |at: usize| shadow.and_then(|shadow| shadow.as_bytes().get(at)).is_some_and(|cast| *cast != bytes[at]);
    // The first `)` at or after a position. Kept between calls, or many `$(` would each search to the end.
    let mut closer = text.find(')');
    let mut escaped = String::with_capacity(text.len());
    let mut done = 0;
    while let Some(dollar) = text[done..].find('$').map(|found| done + found) {
        let next = dollar + 1;
        if closer.is_some_and(|closer| closer < next) {
            closer = text[next..].find(')').map(|found| next + found);
        }
        let untouched_until = match bytes.get(next) {
            _ if !own(dollar) => None,
            Some(b'$') => own(next).then_some(next + 1),
            // The kubelet replaces a reference or leaves it whole: it undoes no escape inside one.
            Some(b'(') if own(next) => closer.map_or(Some(next), |closer| own(closer).then_some(closer + 1)),
            // The kubelet garbles a multi-byte character that follows a lone `$`.
            Some(b'(' | 0x80..) => None,
            _ => Some(next),
        };
        let end = untouched_until.unwrap_or(next);
        escaped.push_str(&text[done..end]);
        if untouched_until.is_none() {
            escaped.push('$');
        }
        done = end;
    }
    escaped + &text[done..]
}
