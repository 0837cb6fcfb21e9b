//! The fields of a Template that may be template strings: checked once, then rendered for each use.

use serde_json::{Map, Value};

use crate::{
    Path, Problems,
    api::{Strings, WHOLE_MAP},
    language::{Budget, Environment, Error, Failure, Helpers, ITEM, Scope, Shape, Text},
    syntax,
    wording::{clip, quoted},
};

/// The limit on a Template's text outside the pod. Compiled templates stay in memory, at many times
/// their source's size.
const MOST_SOURCE: usize = 1 << 20;

/// The fix for a value that is wrong only in its quotes.
pub(crate) const DROP_QUOTE: &str = "drop `quote`: each field is rendered alone, so quotes become part of its value";

/// Turns a field's text into its value, or says what would be right.
pub type Parse<T> = fn(&str) -> Result<T, String>;

#[derive(Debug)]
pub struct Field<T> {
    pub path: Path,
    /// This is `None` if the field does not compile, in which case its Template is never rendered.
    text: Option<Text>,
    parse: Parse<T>,
    secret: bool,
}

impl<T> Field<T> {
    /// Returns the field's value if it is a literal, and so the same for every Component.
    pub fn constant(&self) -> Option<T> {
        (self.parse)(self.text.as_ref()?.literal()?).ok()
    }

    pub fn inputs(&self) -> &[Vec<String>] {
        self.text.as_ref().map_or(&[], Text::inputs)
    }

    pub(crate) fn reads_everything(&self) -> bool {
        self.text.as_ref().is_some_and(Text::reads_everything)
    }
}

/// Labels or annotations whose values are templates. A single template for the whole map is stored under the empty key.
pub type Fields = Vec<(String, Field<String>)>;

pub struct Compiler {
    /// What templates may read.
    pub shape: Shape,
    /// Whether the text is secret, so that problems must not quote it.
    pub secret: bool,
    pub problems: Problems,
    /// Each field, with each input that it reads.
    pub reads: Vec<(Path, Vec<String>)>,
    /// Each field, with each path that it reads inside the items of a list or map. The paths in `reads`
    /// stop at the list.
    pub(crate) item_reads: Vec<(Path, Vec<String>)>,
    helpers: Option<Helpers>,
    source_bytes: usize,
}

impl Compiler {
    pub fn new(shape: Shape, problems: Problems) -> Self {
        Self {
            shape,
            secret: false,
            problems,
            reads: Vec::new(),
            item_reads: Vec::new(),
            helpers: None,
            source_bytes: 0,
        }
    }

    /// Compiles `spec.helpers`, for the templates that are compiled from now on.
    pub(crate) fn compile_helpers(&mut self, sources: &Strings) {
        let at = Path::new("spec.helpers");
        let bytes = sources.iter().map(|(name, source)| name.len() + source.len()).sum();
        if sources.is_empty() || !self.has_room_for(bytes, &at) {
            return;
        }
        let (helpers, errors) = Helpers::compile(sources);
        for (name, error) in errors {
            self.problems.invalid(at.field(name), error.to_string());
        }
        self.helpers = Some(helpers);
    }

    pub(crate) fn environment(&self) -> Environment<'_> {
        Environment { shape: &self.shape, helpers: self.helpers.as_ref() }
    }

    /// Compiles a string without checking or recording what it reads.
    pub(crate) fn text(&self, source: &str) -> Result<Text, Error> {
        Text::compile_with(source, self.helpers.as_ref())
    }

    fn has_room_for(&mut self, bytes: usize, at: &Path) -> bool {
        self.source_bytes += bytes;
        if self.source_bytes > MOST_SOURCE {
            self.problems.invalid(at, "takes the templates outside the pod past their limit of 1 MiB; shorten them");
        }
        self.source_bytes <= MOST_SOURCE
    }

    /// Offers one more top-level field to the templates that are compiled from now on, or withdraws it.
    pub fn offer(&mut self, name: &str, shape: Option<Shape>) {
        if let Shape::Fields(fields) = &mut self.shape {
            match shape {
                Some(shape) => fields.insert(name.to_owned(), shape),
                None => fields.remove(name),
            };
        }
    }

    pub fn field<T>(&mut self, path: Path, source: &str, parse: Parse<T>) -> Field<T> {
        if !self.has_room_for(source.len(), &path) {
            return Field { path, text: None, parse, secret: self.secret };
        }
        let text = self.text(source).map_err(|error| describe(&error, self.secret));
        let text = self.problems.check(&path, text);
        if let Some(text) = &text {
            for finding in text.check(&self.shape) {
                if finding.warning {
                    self.problems.notice(&path, finding.message);
                } else {
                    self.problems.invalid(&path, finding.message);
                }
            }
            if let Some(literal) = text.literal() {
                self.problems.check(&path, parse(literal));
            }
            self.note_reads(&path, text);
        }
        Field { path, text, parse, secret: self.secret }
    }

    /// Records what the field at a path reads.
    pub(crate) fn note_reads(&mut self, path: &Path, text: &Text) {
        self.reads.extend(text.inputs().iter().map(|input| (path.clone(), input.clone())));
        let through_items = text.routes().into_iter().filter(|route| route.iter().any(|step| step == ITEM));
        self.item_reads.extend(through_items.map(|route| (path.clone(), route)));
    }

    /// Compiles a field that may be unset. An empty one counts as unset.
    pub fn optional<T>(&mut self, path: Path, source: Option<impl AsRef<str>>, parse: Parse<T>) -> Option<Field<T>> {
        let source = source?;
        if source.as_ref().is_empty() {
            return None;
        }
        Some(self.field(path, source.as_ref(), parse))
    }

    pub fn labels(&mut self, at: &Path, labels: &Strings) -> Fields {
        self.metadata(at, labels, label)
    }

    pub fn annotations(&mut self, at: &Path, annotations: &Strings) -> Fields {
        self.metadata(at, annotations, text)
    }

    pub(crate) fn metadata(&mut self, at: &Path, entries: &Strings, parse: Parse<String>) -> Fields {
        let entry = |(key, source): (&String, &String)| {
            if key == WHOLE_MAP {
                return (key.clone(), self.whole_map(at, source, parse));
            }
            self.problems.check(at.field(key), metadata_key(key));
            (key.clone(), self.field(at.field(key), source, parse))
        };
        entries.iter().map(entry).collect()
    }

    /// Compiles one template that renders a whole map. `parse` is applied to each of its values.
    fn whole_map(&mut self, at: &Path, source: &str, parse: Parse<String>) -> Field<String> {
        let field = self.field(at.clone(), source, text);
        if field.text.as_ref().is_some_and(|text| !text.builds_json()) {
            let message = "this field takes a map, not a string; write it out, or fill it with one toJson action";
            self.problems.invalid(at, message);
        }
        Field { parse, ..field }
    }
}

fn metadata_key(key: &str) -> Result<(), String> {
    if crate::labels::reserved(key) {
        return Err("is Stackgate's to set; choose another key".to_owned());
    }
    syntax::label_key(key)
}

fn describe(error: &Error, secret: bool) -> String {
    if secret { error.redacted() } else { error.to_string() }
}

/// Renders fields under one budget, and goes on after a failure so that all are reported at once.
pub struct Renderer {
    pub scope: Scope,
    pub budget: Budget,
    pub failures: Vec<Failure>,
}

impl Renderer {
    pub fn new(scope: Scope) -> Self {
        Self { scope, budget: Budget::default(), failures: Vec::new() }
    }

    /// Renders a field. Returns `None` if it fails, or gives `null` through `toJson`.
    pub fn value<T>(&mut self, field: &Field<T>) -> Option<T> {
        let text = self.run(field, Text::render_optional)??;
        self.parse(field, &text)
    }

    /// Like [`Self::value`], but also `None` if the field is unset or gives only white space.
    pub fn optional<T>(&mut self, field: Option<&Field<T>>) -> Option<T> {
        let field = field?;
        let text = self.run(field, Text::render_optional)??;
        if text.trim().is_empty() {
            return None;
        }
        self.parse(field, text.trim())
    }

    /// Renders a field, and parses exactly what the template prints.
    pub fn verbatim<T>(&mut self, field: &Field<T>) -> Option<T> {
        let text = self.run(field, Text::render)?;
        self.parse(field, &text)
    }

    pub fn map(&mut self, fields: &Fields) -> Strings {
        let mut map = Strings::new();
        for (key, field) in fields {
            if key == WHOLE_MAP {
                map.extend(self.whole_map(field));
            } else {
                map.extend(self.value(field).map(|value| (key.clone(), value)));
            }
        }
        map
    }

    /// Renders labels or annotations that are one template, and checks each as if it had been written out.
    fn whole_map(&mut self, field: &Field<String>) -> Strings {
        let mut map = Strings::new();
        let json = self.run(field, Text::render).unwrap_or_default();
        let json = if json.trim().is_empty() { "null" } else { &json };
        let Ok(entries) = serde_json::from_str::<Option<Map<String, Value>>>(json) else {
            self.fail(field, "this field takes a map; pass one to toJson".to_owned());
            return map;
        };
        let earlier = self.failures.len();
        for (key, value) in entries.into_iter().flatten() {
            let value = match value {
                Value::Null => continue,
                Value::String(text) => (field.parse)(&text),
                Value::Bool(_) | Value::Number(_) => (field.parse)(&value.to_string()),
                _ => Err("this field takes a string, not a list or a map".to_owned()),
            };
            match metadata_key(&key).and(value) {
                Ok(value) => drop(map.insert(key, value)),
                Err(_) if self.failures.len() - earlier >= Problems::MOST_OF_A_CAUSE => break,
                Err(message) => {
                    let path = field.path.field(&clip(&key, 320));
                    self.failures.push(Failure { path, ..failure(field, message, None) });
                }
            }
        }
        map
    }

    /// Reports what is wrong with a field's result.
    pub fn fail<T>(&mut self, field: &Field<T>, message: String) {
        self.failures.push(failure(field, message, None));
    }

    fn run<T, R>(&mut self, field: &Field<T>, how: fn(&Text, &Scope, &mut Budget) -> Result<R, Error>) -> Option<R> {
        // The field that ran out of budget has said so; the rest would only repeat it.
        if self.budget.exhausted() {
            return None;
        }
        let result = how(field.text.as_ref()?, &self.scope, &mut self.budget);
        let report = |error: Error| failure(field, describe(&error, field.secret), error.missing());
        result.map_err(|error| self.failures.push(report(error))).ok()
    }

    fn parse<T>(&mut self, field: &Field<T>, text: &str) -> Option<T> {
        let mut message = match (field.parse)(text) {
            Ok(value) => return Some(value),
            Err(message) => message,
        };
        if unquoted(text).is_some_and(|inner| (field.parse)(inner).is_ok()) {
            message = format!("{message}; {DROP_QUOTE}");
        }
        self.fail(field, message);
        None
    }
}

fn unquoted(text: &str) -> Option<&str> {
    ['"', '\''].into_iter().find_map(|quote| text.trim().strip_prefix(quote)?.strip_suffix(quote))
}

fn failure<T>(field: &Field<T>, message: String, missing: Option<&str>) -> Failure {
    Failure { path: field.path.clone(), inputs: field.inputs().to_vec(), message, missing: missing.map(str::to_owned) }
}

pub fn text(text: &str) -> Result<String, String> {
    Ok(text.to_owned())
}

pub fn label(text: &str) -> Result<String, String> {
    syntax::label_value(text).map(|()| text.to_owned())
}

pub fn name(text: &str) -> Result<String, String> {
    syntax::subdomain(text).map(|()| text.to_owned())
}

pub fn flag(text: &str) -> Result<bool, String> {
    match text.trim().to_lowercase().as_str() {
        "true" | "1" | "yes" => Ok(true),
        "" | "false" | "0" | "no" => Ok(false),
        _ => Err(format!("{} is neither true (true, 1, yes) nor false (nothing, false, 0, no)", quoted(text))),
    }
}

pub fn count(text: &str) -> Result<i32, String> {
    let count = text.parse().ok().filter(|count| *count >= 0);
    count.ok_or_else(|| format!("{} is not a count; use a whole number, 0 or more", quoted(text)))
}
