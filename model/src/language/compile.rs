//! One pass over a syntax tree that refuses what can never run, notes what is read, and adds the calls that count
//! steps and name a missing value.

use std::collections::BTreeSet;
use std::mem;

use gotmpl::parse::{ActionNode, BranchNode, CommandNode, Expr, ListNode, Node, Number, PipeNode, Pos, SmolStr};

use super::Error;
use super::error::EITHER;
use super::expansion::Marks;
use super::functions::{self, Function};
use super::reads::{Hop, Route, Use};
use super::run::{ENTER, LEAVE, NEED, SHOW, STEP};
use super::scope::whole;
use crate::wording::{clip, nearest, quoted, suggest};

/// What is known of an expression's value.
#[derive(Clone, Debug, Default)]
struct Known {
    route: Option<Route>,
    /// What to call it if it is missing. None if it never is.
    name: Option<String>,
    /// The step that it makes as a key of `index`.
    key: Option<SmolStr>,
}

impl Known {
    fn at(route: Route) -> Self {
        Self { name: Some(route.to_string()), route: Some(route), key: None }
    }

    fn named(name: &str) -> Self {
        Self { name: Some(clip(name, 200)), ..Self::default() }
    }

    /// A part of this value. `written` stands for the value where its route is not known.
    fn then(&self, hops: &[Hop], written: &str) -> Self {
        if hops.is_empty() {
            return self.clone();
        }
        self.route.as_ref().and_then(|route| route.then(hops.iter().cloned())).map_or_else(
            || Self::named(&format!("{written}{}", Route::default().then(hops.iter().cloned()).unwrap_or_default())),
            Self::at,
        )
    }
}

pub(super) struct Compiler<'a> {
    defines: &'a BTreeSet<SmolStr>,
    marks: &'a mut Marks,
    uses: Vec<Use>,
    variables: Vec<(SmolStr, Known)>,
    dot: Known,
    depth: usize,
    in_loop: bool,
    /// Of the list at hand, without the bodies in it, which count their own.
    steps: usize,
}

impl<'a> Compiler<'a> {
    /// Rewrites the main body or that of a `define`, and gives what it reads.
    pub fn body(list: &mut ListNode, defines: &'a BTreeSet<SmolStr>, marks: &'a mut Marks) -> Result<Vec<Use>, Error> {
        let dot = Known::at(Route::default());
        let variables = vec![("$".into(), dot.clone())];
        let mut compiler = Self { defines, marks, uses: vec![], variables, dot, depth: 0, in_loop: false, steps: 0 };
        compiler.list(list, 0)?;
        Ok(compiler.uses)
    }

    /// Makes a compiled body print the values of its own actions as JSON.
    pub fn print_as_json(list: &mut ListNode) {
        for node in &mut list.nodes {
            if let Node::Action(action) = node
                && let Some(last) = action.pipe.commands.last_mut()
                && matches!(last.args.first(), Some(Expr::Identifier(_, name)) if name == SHOW)
            {
                *last = call("toJson", []);
            }
        }
    }

    fn list(&mut self, list: &mut ListNode, entry_steps: usize) -> Result<(), Error> {
        let (outer_steps, variables) = (mem::replace(&mut self.steps, entry_steps), self.variables.len());
        for mut node in mem::take(&mut list.nodes) {
            self.node(&mut node)?;
            if let Node::Template(_) = node {
                list.nodes.extend([counter(ENTER, self.depth + 1), node, counter(LEAVE, self.depth + 1)]);
            } else {
                list.nodes.push(node);
            }
        }
        if self.steps > 0 {
            list.nodes.insert(0, counter(STEP, self.steps));
        }
        self.steps = outer_steps;
        self.variables.truncate(variables);
        Ok(())
    }

    fn node(&mut self, node: &mut Node) -> Result<(), Error> {
        match node {
            Node::Text(text) => self.marks.claim(&text.text),
            Node::Action(ActionNode { pipe, .. }) => {
                let known = self.pipe(pipe)?;
                if pipe.decl.is_empty() {
                    self.note(&known, Use::Whole);
                    pipe.commands.extend(known.name.map(|name| call(NEED, [string(&name)])));
                    pipe.commands.push(call(SHOW, []));
                } else {
                    self.declare(pipe, [known])?;
                }
            }
            Node::If(branch) => self.branch(branch, Opens::If)?,
            Node::With(branch) => self.branch(branch, Opens::With)?,
            Node::Range(branch) => self.branch(branch, Opens::Range)?,
            Node::Template(template) => {
                if !self.defines.contains(&template.name) {
                    let fix = suggest(&template.name, self.defines.iter().map(SmolStr::as_str));
                    let what = format!("this string has no define named {}; {fix}", quoted(&template.name));
                    return Err(Error::syntax(template.pos.line, &what));
                }
                self.count(template.name.len());
                // Without a value Go passes nil, and gotmpl the dot.
                let pipe = template.pipe.get_or_insert_with(|| pipeline(call("and", [Expr::Nil(NOWHERE)])));
                let known = self.pipe(pipe)?;
                self.uses.extend(known.route.map(|route| Use::Call(template.name.clone(), route)));
            }
            Node::Break(pos) | Node::Continue(pos) if !self.in_loop => {
                return Err(Error::syntax(pos.line, "break and continue belong inside a range"));
            }
            Node::List(list) => self.list(list, 0)?,
            Node::Break(_) | Node::Continue(_) | Node::Define(_) => {}
        }
        Ok(())
    }

    fn branch(&mut self, branch: &mut BranchNode, opens: Opens) -> Result<(), Error> {
        let (dot, in_loop, variables) = (self.dot.clone(), self.in_loop, self.variables.len());
        let mut known = self.pipe(&mut branch.pipe)?;
        if opens == Opens::Range {
            known = known.then(&[Hop::Item], "");
            self.in_loop = true;
        }
        let key = (branch.pipe.decl.len() > 1).then(Known::default);
        self.declare(&branch.pipe, key.into_iter().chain([known.clone()]))?;
        if opens != Opens::If {
            self.dot = known;
        }
        self.depth += 1;
        self.list(&mut branch.body, usize::from(opens == Opens::Range))?;
        (self.dot, self.in_loop) = (dot, in_loop);
        if let Some(otherwise) = &mut branch.else_body {
            self.list(otherwise, 0)?;
        }
        self.depth -= 1;
        self.variables.truncate(variables);
        Ok(())
    }

    fn declare(&mut self, pipe: &PipeNode, values: impl IntoIterator<Item = Known>) -> Result<(), Error> {
        for (name, known) in pipe.decl.iter().zip(values) {
            self.steps += name.len() / NAME_BYTES;
            if pipe.is_assign {
                // From here on it may hold either value.
                self.note(&known, Use::Whole);
                let before = mem::replace(self.variable(name, pipe.pos)?, Known::named(name));
                self.note(&before, Use::Whole);
            } else {
                self.variables.push((name.clone(), known));
            }
        }
        Ok(())
    }

    fn variable(&mut self, name: &str, pos: Pos) -> Result<&mut Known, Error> {
        let Some(position) = self.variables.iter().rposition(|(known, _)| known == name) else {
            let fix = nearest(name, self.variables.iter().skip(1).map(|(known, _)| known.as_str()))
                .map_or_else(|| "declare it first with :=".to_owned(), |near| format!("did you mean {near}?"));
            return Err(Error::syntax(pos.line, &format!("there is no variable {} here; {fix}", clip(name, 80))));
        };
        Ok(&mut self.variables[position].1)
    }

    fn pipe(&mut self, pipe: &mut PipeNode) -> Result<Known, Error> {
        let mut piped: Option<Known> = None;
        for mut command in mem::take(&mut pipe.commands) {
            let line = command.pos.line;
            piped = Some(match command.args.as_mut_slice() {
                [Expr::Identifier(_, name), arguments @ ..] => {
                    let function = function(name, arguments.len() + usize::from(piped.is_some()), line)?;
                    if !function.accepts_missing(arguments.len()) {
                        let name = piped.as_ref().and_then(|known| known.name.as_deref());
                        pipe.commands.extend(name.map(|name| call(NEED, [string(name)])));
                    }
                    let first = piped.is_none();
                    let known = self.call(function, arguments, piped)?;
                    if first && function.name == "merge" {
                        command = self.merge_in_place(command)?;
                    }
                    known
                }
                [Expr::Nil(_)] => return Err(Error::syntax(line, "nil is no value by itself; use it as an argument")),
                [operand] if piped.is_none() => self.operand(operand)?,
                _ => return Err(Error::syntax(line, "only a function takes arguments; put the function's name first")),
            });
            command.args.shrink_to_fit();
            pipe.commands.push(command);
        }
        Ok(piped.unwrap_or_default())
    }

    fn call(&mut self, function: &Function, arguments: &mut [Expr], piped: Option<Known>) -> Result<Known, Error> {
        self.count(0);
        let mut values = Vec::new();
        for (position, argument) in arguments.iter_mut().enumerate() {
            let known = self.operand(argument)?;
            if let Some(name) = known.name.as_deref().filter(|_| !function.accepts_missing(position)) {
                let bare = mem::replace(argument, Expr::Nil(NOWHERE));
                *argument = Expr::Pipe(NOWHERE, pipeline(call(NEED, [string(name), bare])));
            }
            values.push(known);
        }
        values.extend(piped);
        Ok(self.result(function, &values))
    }

    /// Helm's `merge` changes its first argument. Values here never change, so a variable is given the result.
    fn merge_in_place(&mut self, command: CommandNode) -> Result<CommandNode, Error> {
        match command.args.get(1) {
            Some(Expr::Variable(_, name, fields)) if fields.is_empty() && name != "$" => {
                let assignment = PipeNode { decl: vec![name.clone()], is_assign: true, ..pipeline(command) };
                self.declare(&assignment, [Known::default()])?;
                Ok(CommandNode { pos: NOWHERE, args: vec![Expr::Pipe(NOWHERE, assignment)] })
            }
            _ => Ok(command),
        }
    }

    /// Notes what a call reads, and tells what it gives.
    fn result(&mut self, function: &Function, values: &[Known]) -> Known {
        let hops = |keys: &[Known]| keys.iter().map(|key| key.key.clone().map_or(Hop::Item, Hop::Field)).collect();
        if let ("index", [collection, keys @ ..]) = (function.name, values) {
            let hops: Vec<Hop> = hops(keys);
            let known = collection.then(&hops, collection.name.as_deref().unwrap_or("(...)"));
            self.note(&known, Use::Passing);
            for key in keys {
                self.note(key, Use::Whole);
            }
            return known;
        }
        for value in values {
            self.note(value, Use::Whole);
        }
        let candidates = match (function.name, values) {
            ("required", [_, value]) => return Known { name: None, ..value.clone() },
            ("coalesce", _) if values.iter().all(|value| value.name.is_none()) => {
                return Known::named("coalesce's result");
            }
            ("default", [fallback, ..]) | ("dig", [.., fallback, _]) if fallback.name.is_some() => {
                std::slice::from_ref(fallback)
            }
            ("dig", _) => return Known::named("dig's result"),
            ("ternary", [branches @ .., _]) => branches,
            ("and" | "or" | "coalesce", _) => values,
            _ => &[],
        };
        let names: Vec<&str> = candidates.iter().filter_map(|value| value.name.as_deref()).take(4).collect();
        if names.is_empty() { Known::default() } else { Known::named(&names.join(EITHER)) }
    }

    fn operand(&mut self, operand: &mut Expr) -> Result<Known, Error> {
        let (start, written, fields) = match operand {
            Expr::Dot(_) => (self.dot.clone(), "", &[][..]),
            Expr::Field(_, fields) => (self.dot.clone(), "", &fields[..]),
            Expr::Variable(pos, name, fields) => (self.variable(name, *pos)?.clone(), name.as_str(), &fields[..]),
            Expr::Chain(_, inner, fields) => (self.operand(inner)?, "(...)", &fields[..]),
            Expr::Pipe(_, pipe) => return self.pipe(pipe),
            Expr::Identifier(pos, name) => return self.call(function(name, 0, pos.line)?, &mut [], None),
            Expr::String(_, text) => {
                self.marks.claim(text);
                (Known { key: Some(text.as_ref().into()), ..Known::default() }, "", &[][..])
            }
            Expr::Number(_, number) => {
                if let Number::Float(float) = *number {
                    *number = whole(float).map_or(*number, Number::Int);
                }
                (Known::default(), "", &[][..])
            }
            Expr::Bool(..) => (Known::default(), "", &[][..]),
            Expr::Nil(_) => (Known::named("nil"), "", &[][..]),
        };
        self.count(written.len() + fields.iter().map(|name| name.len() + 1).sum::<usize>());
        let known = start.then(&fields.iter().cloned().map(Hop::Field).collect::<Vec<_>>(), written);
        self.note(&known, Use::Passing);
        Ok(known)
    }

    fn note(&mut self, known: &Known, how: fn(Route) -> Use) {
        self.uses.extend(known.route.clone().map(how));
    }

    /// Counts an operand or a call that has to look up so many bytes of names.
    fn count(&mut self, name_bytes: usize) {
        self.steps += 1 + name_bytes / NAME_BYTES;
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Opens {
    If,
    With,
    Range,
}

const NAME_BYTES: usize = 64;
const NOWHERE: Pos = Pos { offset: 0, line: 0 };

fn function(name: &str, arguments: usize, line: usize) -> Result<&'static Function, Error> {
    let Some(function) = functions::ALL.iter().find(|function| function.name == name) else {
        // Two letters apart, short names are different functions: "first" is no slip for "list".
        let is_close =
            |known: &&str| name.len() > 6 || strsim::osa_distance(&name.to_lowercase(), &known.to_lowercase()) <= 1;
        let fix = nearest(name, super::function_names().filter(is_close)).map_or_else(
            || "see the template language's list of functions".to_owned(),
            |near| format!("did you mean {near:?}?"),
        );
        return Err(Error::syntax(line, &format!("there is no function {}; {fix}", quoted(name))));
    };
    function.check_count(arguments).map_err(|what| Error::syntax(line, &what))?;
    Ok(function)
}

fn string(text: &str) -> Expr {
    Expr::String(NOWHERE, text.into())
}

fn call<const N: usize>(name: &str, arguments: [Expr; N]) -> CommandNode {
    CommandNode { pos: NOWHERE, args: [Expr::Identifier(NOWHERE, name.into())].into_iter().chain(arguments).collect() }
}

fn pipeline(command: CommandNode) -> PipeNode {
    PipeNode { pos: NOWHERE, decl: Vec::new(), commands: vec![command], is_assign: false }
}

fn counter(name: &str, amount: usize) -> Node {
    let amount = Expr::Number(NOWHERE, Number::Int(amount.try_into().unwrap_or(i64::MAX)));
    Node::Action(ActionNode { pos: NOWHERE, pipe: pipeline(call(name, [amount])) })
}
