//! One template string.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};

use gotmpl::Value;
use gotmpl::parse::{DefineNode, Expr, ListNode, Node, Parser, SmolStr};

use super::compile::{Callable, Compiler, Products};
use super::expansion::{Marks, Traced};
use super::helpers::{Helpers, defined_twice};
use super::output::{Output, Outputs};
use super::reads::Reads;
use super::run::Program;
use super::{Budget, Error, Finding, MAX_SOURCE, Scope, Shape, nesting};
use crate::wording::quoted;

/// A compiled template string.
#[derive(Clone, Debug)]
pub struct Text(Form);

#[derive(Clone, Debug)]
enum Form {
    Literal(String),
    Actions(Arc<Actions>),
}

#[derive(Debug)]
struct Actions {
    program: Program,
    /// The Template's helpers, if it calls any.
    helpers: Option<Program>,
    /// The template as plain pieces, if it has only text and fields. Most do, and are rendered without the engine.
    pieces: Option<Vec<Piece>>,
    marks: Option<Arc<Marks>>,
    reads: Reads,
    output: Output,
}

#[derive(Debug)]
enum Piece {
    Text(Arc<str>),
    Field(Vec<SmolStr>),
}

impl Text {
    pub fn compile(source: &str) -> Result<Self, Error> {
        Self::compile_with(source, None)
    }

    pub(crate) fn compile_with(source: &str, helpers: Option<&Helpers>) -> Result<Self, Error> {
        Self::build(source, helpers, false)
    }

    /// Compiles a string that is one action as if that ended in `toJson`, so that its value keeps its type. A missing
    /// value is still an error.
    pub(super) fn compile_keeping_type(source: &str, helpers: Option<&Helpers>) -> Result<Self, Error> {
        Self::build(source, helpers, true)
    }

    fn build(source: &str, helpers: Option<&Helpers>, keep_type: bool) -> Result<Self, Error> {
        static NO_HELPERS: LazyLock<Helpers> = LazyLock::new(Helpers::default);
        if source.len() <= MAX_SOURCE && !source.contains("{{") {
            return Ok(Self(Form::Literal(source.to_owned())));
        }
        let helpers = helpers.unwrap_or(&NO_HELPERS);
        let (mut main, mut defines) = parse(source)?;
        let names: BTreeSet<SmolStr> = defines.keys().cloned().collect();
        if let Some(name) = names.intersection(&helpers.names).next() {
            return Err(defined_twice(name));
        }
        let mut pieces = main.nodes.iter().map(Piece::of).collect();
        let mut output = Outputs::new(&defines, &helpers.outputs).of_list(&main);
        let keep_type = keep_type && output == Output::Text && is_one_action(&main);

        let callable = Callable { defines: &names, helpers: &helpers.names };
        let mut products = Products::default();
        let uses = Compiler::body(&mut main, callable, &mut products)?;
        if keep_type {
            Compiler::print_as_json(&mut main);
            pieces = None;
            output = Output::PlainJson;
        }
        let mut uses_in_defines = BTreeMap::new();
        for (name, body) in &mut defines {
            uses_in_defines.insert(name.clone(), Compiler::body(body, callable, &mut products)?);
        }
        let reads = Reads::new(&uses, &uses_in_defines, &helpers.uses);

        let Products { mut marks, calls } = products;
        let mut called_helpers = None;
        if calls.iter().any(|call| call.is_helper) {
            helpers.count_followed(reads.followed)?;
            marks.add_helpers(&helpers.marks);
            called_helpers.clone_from(&helpers.program);
        }
        defines.insert(Program::MAIN.into(), main);
        let program = Program::new(defines, calls);
        let actions = Actions { program, helpers: called_helpers, pieces, marks: marks.if_needed(), reads, output };
        Ok(Self(Form::Actions(Arc::new(actions))))
    }

    /// The text, if there is no action in it.
    pub fn literal(&self) -> Option<&str> {
        match &self.0 {
            Form::Literal(text) => Some(text),
            Form::Actions(_) => None,
        }
    }

    /// Whether it is one `toJson` action, with at most white space around it.
    pub fn is_json(&self) -> bool {
        self.actions().is_some_and(|actions| actions.output == Output::PlainJson)
    }

    /// Whether its only output is one `toJson` action, perhaps after loops or in a branch. It may so print nothing.
    pub(crate) fn builds_json(&self) -> bool {
        self.actions().is_some_and(|actions| matches!(actions.output, Output::PlainJson | Output::Json))
    }

    /// The paths that it may read in any branch, in source order, such as `["Variables", "workers"]`.
    pub fn inputs(&self) -> &[Vec<String>] {
        self.actions().map_or(&[], |actions| &actions.reads.inputs)
    }

    /// Like [`Self::inputs`], but going on through items, as in `["Variables", "peers", "[]", "Port"]`.
    pub(crate) fn routes(&self) -> Vec<Vec<String>> {
        self.actions().map_or_else(Vec::new, |actions| actions.reads.routes())
    }

    /// Whether it hands the whole scope to a function, as `toJson .` does, and so may read anything.
    pub(crate) fn reads_everything(&self) -> bool {
        self.actions().is_some_and(|actions| actions.reads.everything)
    }

    /// Finds the fields and variables, in any branch, that a scope of this shape does not have.
    pub fn check(&self, shape: &Shape) -> Vec<Finding> {
        self.actions().map_or_else(Vec::new, |actions| actions.reads.check(shape))
    }

    pub fn render(&self, scope: &Scope, budget: &mut Budget) -> Result<String, Error> {
        self.trace(scope, budget, false).map(|traced| traced.text)
    }

    /// Renders a scalar field: one `toJson` action gives nothing for null, and a string without its quotes.
    pub fn render_optional(&self, scope: &Scope, budget: &mut Budget) -> Result<Option<String>, Error> {
        let text = self.render(scope, budget)?;
        Ok(if self.is_json() {
            serde_json::from_str(&text).unwrap_or_else(|_| Some(text.trim().to_owned()))
        } else {
            Some(text)
        })
    }

    pub(super) fn trace(&self, scope: &Scope, budget: &mut Budget, with_shadow: bool) -> Result<Traced, Error> {
        match &self.0 {
            Form::Literal(text) => budget.output(text.len()).map(|()| Traced { text: text.clone(), shadow: None }),
            Form::Actions(actions) => {
                let marks = actions.marks.as_ref().filter(|_| with_shadow);
                let joined = actions.pieces.as_deref().and_then(|pieces| join(pieces, scope, budget, marks));
                joined.map_or_else(|| actions.program.run(actions.helpers.as_ref(), scope, budget, marks), Ok)
            }
        }
    }

    fn actions(&self) -> Option<&Actions> {
        match &self.0 {
            Form::Literal(_) => None,
            Form::Actions(actions) => Some(actions),
        }
    }
}

impl Piece {
    fn of(node: &Node) -> Option<Self> {
        match node {
            Node::Text(text) => Some(Self::Text(Arc::clone(&text.text))),
            Node::Action(action) if action.pipe.decl.is_empty() => match action.pipe.commands.as_slice() {
                [command] => match command.args.as_slice() {
                    [Expr::Field(_, fields)] => Some(Self::Field(fields.clone())),
                    _ => None,
                },
                _ => None,
            },
            _ => None,
        }
    }
}

/// Joins text, strings and integers. Anything else, and every error, is left to the engine.
fn join(pieces: &[Piece], scope: &Scope, budget: &mut Budget, marks: Option<&Arc<Marks>>) -> Option<Traced> {
    let (mut output, mut spent) = (Traced::new(marks.is_some()), budget.clone());
    for piece in pieces {
        let digits;
        let text: &str = match piece {
            Piece::Text(text) => text,
            Piece::Field(fields) => {
                spent.steps(1).ok()?;
                match fields.iter().try_fold(&scope.0, |value, name| value.field(name))? {
                    Value::String(text) => text,
                    Value::Int(number) => {
                        digits = number.to_string();
                        &digits
                    }
                    _ => return None,
                }
            }
        };
        spent.output(text.len()).ok()?;
        output.push(text, marks.and_then(|marks| marks.shadow(text)));
    }
    *budget = spent;
    Some(output)
}

/// The main body of a source, and its `define`s by name.
pub(super) fn parse(source: &str) -> Result<(ListNode, BTreeMap<SmolStr, ListNode>), Error> {
    if source.len() > MAX_SOURCE {
        return Err(Error::plain("the template string passes the limit of 64 KiB; shorten or split it"));
    }
    nesting::check(source)?;
    let (main, defines) = Parser::new(source, "{{", "}}")?.parse()?;
    Ok((main, by_name(defines)?))
}

/// Indexes the `define`s by name. As in Go, an empty one is replaced by another of the same name.
fn by_name(defines: Vec<DefineNode>) -> Result<BTreeMap<SmolStr, ListNode>, Error> {
    let mut bodies: BTreeMap<SmolStr, ListNode> = BTreeMap::new();
    for define in defines {
        if bodies.get(&define.name).is_none_or(ListNode::is_empty_tree) {
            bodies.insert(define.name, define.body);
        } else if !define.body.is_empty_tree() {
            let what = format!("{} is defined twice; rename one", quoted(&define.name));
            return Err(Error::syntax(define.pos.line, &what));
        }
    }
    Ok(bodies)
}

/// Whether all that it prints is one action, without even white space around it.
fn is_one_action(main: &ListNode) -> bool {
    let mut printing = main.nodes.iter().filter(|node| match node {
        Node::Text(text) => !text.text.is_empty(),
        Node::Action(action) => action.pipe.decl.is_empty(),
        _ => true,
    });
    matches!((printing.next(), printing.next()), (Some(Node::Action(_)), None))
}
