//! A Kubernetes object, or a part of one, in which every string is a template and every result takes its field's type.

mod fields;
mod openapi;
mod part;
mod types;

use std::sync::Arc;

use serde_json::{Map, Value as Json};

use self::fields::REQUIRED;
pub(crate) use self::openapi::Schema;
pub(crate) use self::types::{PLACEHOLDER, Type};
use super::{Budget, Error, Helpers, MAX_OUTPUT, Scope, Shape, Text};
use crate::problem::{Cause, Path, Problem, Problems};

/// Bounds the failures of one render, whatever a value holds.
const MOST_FAILURES: usize = 100;

#[derive(Clone, Debug)]
pub(crate) struct Tree {
    root: Node,
    slots: Vec<Slot>,
    at: Path,
    /// How many bytes of the output need no rendering.
    fixed_bytes: usize,
}

/// What the strings of a tree may read and call.
#[derive(Clone, Copy)]
pub(crate) struct Environment<'a> {
    pub shape: &'a Shape,
    pub helpers: Option<&'a Helpers>,
}

impl<'a> From<&'a Shape> for Environment<'a> {
    fn from(shape: &'a Shape) -> Self {
        Self { shape, helpers: None }
    }
}

/// A field that could not be rendered.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub path: Path,
    /// What the field's template reads.
    pub inputs: Vec<Vec<String>>,
    pub message: String,
    /// The path of the missing value, if that is the cause.
    pub missing: Option<String>,
}

#[derive(Clone, Debug)]
enum Node {
    Fixed(Json),
    /// An index into the slots.
    Slot(usize),
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
}

/// A string with actions in it.
#[derive(Clone, Debug)]
struct Slot {
    text: Text,
    of: Arc<Type>,
    path: Path,
    required: bool,
}

impl Tree {
    /// Fails if there is an error. The warnings of the static check are then among the problems.
    /// `whose` names the whole in a message, as in "the pod's".
    pub fn compile<'a>(
        value: &Json,
        of: &Arc<Type>,
        at: &Path,
        environment: impl Into<Environment<'a>>,
        whose: &str,
    ) -> Result<Self, Problems> {
        // Compiled text takes many times the memory of its source.
        if text_bytes(value) > MAX_OUTPUT {
            let message = format!("{whose} text passes the limit of 1 MiB; shorten it");
            return Err(Problem::new(Cause::Invalid, at, message).into());
        }
        let mut builder = Builder {
            environment: environment.into(),
            slots: Vec::new(),
            fixed_bytes: 0,
            problems: Problems::default(),
        };
        match builder.node(value, of, at, true) {
            Some(root) if !builder.problems.refuses() => {
                Ok(Self { root, slots: builder.slots, at: at.clone(), fixed_bytes: builder.fixed_bytes })
            }
            _ => Err(builder.problems),
        }
    }

    pub fn render(&self, scope: &Scope, budget: &mut Budget) -> Result<Json, Vec<Failure>> {
        if let Err(error) = budget.output(self.fixed_bytes) {
            return Err(vec![Failure { inputs: Vec::new(), ..self.failure(&Path::default(), error.to_string()) }]);
        }
        let mut render = Render { slots: &self.slots, scope, budget, failures: Vec::new() };
        let json = render.node(&self.root).unwrap_or_default();
        if render.failures.is_empty() { Ok(json) } else { Err(render.failures) }
    }

    /// What is wrong with the result at a path within the tree.
    pub fn failure(&self, path: &Path, message: String) -> Failure {
        Failure { path: self.at.join(path), inputs: self.inputs_at(path), message, missing: None }
    }

    /// The inputs of the strings at, above or under a path within the tree.
    pub fn inputs_at(&self, path: &Path) -> Vec<Vec<String>> {
        let path = self.at.join(path);
        let related = self.slots.iter().filter(|slot| slot.path.starts_with(&path) || path.starts_with(&slot.path));
        let mut seen = std::collections::HashSet::new();
        related.flat_map(|slot| slot.text.inputs()).filter(|input| seen.insert(*input)).cloned().collect()
    }

    /// Each string with actions in it, and its whole path.
    pub fn texts(&self) -> impl Iterator<Item = (&Path, &Text)> {
        self.slots.iter().map(|slot| (&slot.path, &slot.text))
    }
}

fn text_bytes(value: &Json) -> usize {
    match value {
        Json::String(text) => text.len(),
        Json::Array(items) => items.iter().map(text_bytes).sum(),
        Json::Object(entries) => entries.values().map(text_bytes).sum(),
        _ => 0,
    }
}

struct Builder<'a> {
    environment: Environment<'a>,
    slots: Vec<Slot>,
    fixed_bytes: usize,
    problems: Problems,
}

impl Builder<'_> {
    /// Compiles one value. Returns `None` for null, and for a value that has an error.
    fn node(&mut self, value: &Json, of: &Arc<Type>, path: &Path, required: bool) -> Option<Node> {
        let compile = if **of == Type::Any { Text::compile_keeping_type } else { Text::compile_with };
        let fixed = match (&**of, value) {
            // Without a schema, null is kept because it may have a meaning. In a chart's values, for example, it
            // removes a default.
            (Type::Any, Json::Null) => Ok(Json::Null),
            (_, Json::Null) => return None,
            (_, Json::String(source)) => match compile(source, self.environment.helpers) {
                Ok(text) if text.literal().is_none() => {
                    return self.slot(Slot { text, of: of.clone(), path: path.clone(), required });
                }
                Ok(_) => of.read(source.clone()),
                Err(error) => Err(error.to_string()),
            },
            (_, Json::Array(items)) if let Some(of) = of.item() => {
                let node = |(index, item)| self.node(item, of, &path.index(index), false);
                return Some(Node::List(items.iter().enumerate().filter_map(node).collect()));
            }
            (Type::Map(_) | Type::Object(_) | Type::Any, Json::Object(entries)) => {
                return Some(self.map(entries, of, path));
            }
            (_, Json::Number(_) | Json::Bool(_)) if of.is_string() => {
                Err(format!("this field takes a string, and {value} is not one; quote it"))
            }
            _ => of.read_other(value),
        };
        self.fixed_bytes += value.as_str().map_or(0, str::len);
        self.problems.check(path, fixed).map(Node::Fixed)
    }

    fn map(&mut self, entries: &Map<String, Json>, of: &Type, path: &Path) -> Node {
        for name in of.required().iter().filter(|name| entries.get(*name).is_none_or(Json::is_null)) {
            self.problems.invalid(path.field(name), REQUIRED);
        }
        let entry = |(key, value): (&String, &Json)| {
            let path = path.field(key);
            if key.contains("{{") {
                self.problems.invalid(path, "a key cannot be a template; fill the whole map with one toJson action");
                return None;
            }
            let field = self.problems.check(&path, of.entry(key))?;
            Some((key.clone(), self.node(value, field, &path, of.required().contains(key))?))
        };
        Node::Map(entries.iter().filter_map(entry).collect())
    }

    fn slot(&mut self, slot: Slot) -> Option<Node> {
        for finding in slot.text.check(self.environment.shape) {
            if finding.warning {
                self.problems.notice(&slot.path, finding.message);
            } else {
                self.problems.invalid(&slot.path, finding.message);
            }
        }
        if !slot.of.is_scalar() && !slot.text.builds_json() {
            let fix = "write it out, or fill it with one toJson action";
            self.problems.invalid(&slot.path, format!("this field takes {}, not a string; {fix}", slot.of.name()));
            return None;
        }
        self.slots.push(slot);
        Some(Node::Slot(self.slots.len() - 1))
    }
}

struct Render<'a> {
    slots: &'a [Slot],
    scope: &'a Scope,
    budget: &'a mut Budget,
    failures: Vec<Failure>,
}

impl Render<'_> {
    fn node(&mut self, node: &Node) -> Option<Json> {
        match node {
            Node::Fixed(value) => Some(value.clone()),
            // Once a limit has been reported, the remaining fields are skipped, since each would report it again.
            Node::Slot(_) if !self.failures.is_empty() && self.budget.exhausted() => None,
            Node::Slot(index) => {
                let slot = &self.slots[*index];
                self.slot(slot)
                    .map_err(|error| self.fail(slot, slot.path.clone(), error.to_string(), error.missing()))
                    .ok()?
            }
            Node::List(items) => Some(items.iter().filter_map(|item| self.node(item)).collect()),
            Node::Map(entries) => {
                Some(entries.iter().filter_map(|(key, item)| Some((key.clone(), self.node(item)?))).collect())
            }
        }
    }

    fn slot(&mut self, slot: &Slot) -> Result<Option<Json>, Error> {
        let may_expand = matches!(*slot.of, Type::Expanded) || !slot.of.is_scalar();
        let rendered = slot.text.trace(self.scope, self.budget, may_expand)?;
        let stays_text = slot.of.is_string() && rendered.text.trim_start().starts_with(['[', '{']);
        let mut refuse = |path, message| self.fail(slot, path, message, None);
        // In a field that takes text, what a branch or a loop prints is text, even if it comes from `toJson`.
        let takes_text = slot.of.is_scalar() && *slot.of != Type::Any;
        let is_value = if takes_text { slot.text.is_json() } else { slot.text.builds_json() };
        if !is_value || stays_text {
            let value = slot.of.read_rendered(rendered.text, rendered.shadow.as_deref());
            return Ok(value.map_err(|message| refuse(slot.path.clone(), message)).ok());
        }
        let json = if rendered.text.trim().is_empty() { "null" } else { &rendered.text };
        let value = serde_json::from_str(json).map_err(|_| Error::plain("toJson gave no valid JSON"))?;
        let shadow = rendered.shadow.and_then(|shadow| serde_json::from_str(&shadow).ok()).unwrap_or_default();
        let filled = slot.of.fill(value, &shadow, &slot.path, &mut refuse);
        if filled.is_none() && slot.required {
            refuse(slot.path.clone(), "this field is required, but toJson gave null; set its input".to_owned());
        }
        Ok(filled)
    }

    fn fail(&mut self, slot: &Slot, path: Path, message: String, missing: Option<&str>) {
        if self.failures.len() < MOST_FAILURES {
            let (inputs, missing) = (slot.text.inputs().to_vec(), missing.map(str::to_owned));
            self.failures.push(Failure { path, inputs, message, missing });
        }
    }
}
