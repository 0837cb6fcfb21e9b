//! One pass over a syntax tree that refuses what can never run, notes what is read, and adds the calls that count
//! steps and name a missing value.

use std::collections::BTreeSet;
use std::mem;

use gotmpl::parse::{ActionNode, BranchNode, CommandNode, Expr, ListNode, Node, Number, PipeNode, Pos, SmolStr};

use super::Error;
use super::argument::Argument;
use super::error::EITHER;
use super::expansion::Marks;
use super::functions::{self, Function};
use super::reads::{Hop, Route, Use};
use super::run::{CallSite, ENTER, INCLUDE, LEAVE, NEED, PUT, SHOW, STEP};
use super::scope::whole;
use crate::wording::{clip, nearest, quoted, suggest};

/// What is known of an expression's value.
#[derive(Clone, Debug, Default)]
struct Known {
    route: Option<Route>,
    /// The name to report if the value is missing. It is `None` if the value can never be missing.
    name: Option<String>,
    /// The field that this value selects when it is used as a key of `index`.
    key: Option<SmolStr>,
    /// If it is a `dict`: the entries that are parts of the scope. `include` follows them into the helper.
    entries: Vec<(SmolStr, Route)>,
}

impl Known {
    fn at(route: Route) -> Self {
        Self { name: Some(route.to_string()), route: Some(route), ..Self::default() }
    }

    fn named(name: &str) -> Self {
        Self { name: Some(clip(name, 200)), ..Self::default() }
    }

    fn argument(&self) -> Argument {
        self.route.clone().map_or_else(|| Argument::Entries(self.entries.clone()), Argument::Route)
    }

    /// Returns what is known of a part of this value. `written` is the value's source text, which names it if its route
    /// is unknown.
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

/// The names that `template` and `include` may call.
#[derive(Clone, Copy)]
pub(super) struct Callable<'a> {
    pub defines: &'a BTreeSet<SmolStr>,
    pub helpers: &'a BTreeSet<SmolStr>,
}

/// What the bodies of one program need beside their syntax trees when they run.
#[derive(Default)]
pub(super) struct Products {
    pub marks: Marks,
    pub calls: Vec<CallSite>,
}

pub(super) struct Compiler<'a> {
    callable: Callable<'a>,
    products: &'a mut Products,
    uses: Vec<Use>,
    variables: Vec<(SmolStr, Known)>,
    dot: Known,
    depth: usize,
    parentheses: usize,
    in_loop: bool,
    /// The steps of the list that is being compiled. Nested bodies count their own.
    steps: usize,
}

impl<'a> Compiler<'a> {
    /// Rewrites the main body or that of a `define`, and returns what it reads.
    pub fn body(list: &mut ListNode, callable: Callable<'a>, products: &'a mut Products) -> Result<Vec<Use>, Error> {
        let dot = Known::at(Route::default());
        let variables = vec![("$".into(), dot.clone())];
        let mut compiler = Self {
            callable,
            products,
            uses: vec![],
            variables,
            dot,
            depth: 0,
            parentheses: 0,
            in_loop: false,
            steps: 0,
        };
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
            // The helpers are a program of their own, which only `include` reaches.
            if let Node::Template(template) = &mut node
                && !self.callable.defines.contains(&template.name)
            {
                let argument = template.pipe.take().map_or(Expr::Nil(NOWHERE), |pipe| Expr::Pipe(NOWHERE, pipe));
                let include = CommandNode { pos: template.pos, ..call("include", [string(&template.name), argument]) };
                node = Node::Action(ActionNode { pos: template.pos, pipe: pipeline(include) });
            }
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
            Node::Text(text) => self.products.marks.claim(&text.text),
            Node::Action(ActionNode { pipe, .. }) => {
                check_change_is_kept(pipe)?;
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
                self.count(template.name.len());
                // For a `template` call without an argument Go passes nil, but gotmpl passes the dot, so nil is made
                // explicit.
                let pipe = template.pipe.get_or_insert_with(|| pipeline(call("and", [Expr::Nil(NOWHERE)])));
                let known = self.pipe(pipe)?;
                // A `dict` argument is not traced here, since the static check would then refuse stored Templates that
                // work.
                match known.route {
                    Some(route) => self.uses.push(Use::Call(template.name.clone(), Argument::Route(route))),
                    None => self.note(&known, Use::Whole),
                }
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
            known = self.part(&known, &[Hop::Item], "");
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
                // After an assignment the variable may hold the old or the new value, so both count as read whole.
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
        let commands = mem::take(&mut pipe.commands);
        let length = commands.len();
        for (position, mut command) in commands.into_iter().enumerate() {
            let line = command.pos.line;
            piped = Some(match command.args.as_mut_slice() {
                [Expr::Identifier(_, name), ..] if name == "include" => {
                    self.include(&mut command, piped)?;
                    Known::default()
                }
                [Expr::Identifier(_, name), arguments @ ..] => {
                    let function = function(name, arguments.len() + usize::from(piped.is_some()), line)?;
                    if !function.accepts_missing(arguments.len()) {
                        let name = piped.as_ref().and_then(|known| known.name.as_deref());
                        pipe.commands.extend(name.map(|name| call(NEED, [string(name)])));
                    }
                    let changed = changed_variable(function.name, arguments, position == 0, position + 1 == length);
                    let known = self.call(function, arguments, piped)?;
                    if let Some((name, fields)) = changed {
                        pipe.commands.push(command);
                        command = self.assign_result(mem::take(&mut pipe.commands), name, fields)?;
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

    /// Compiles `include NAME VALUE` into a call by number.
    fn include(&mut self, command: &mut CommandNode, piped: Option<Known>) -> Result<(), Error> {
        let line = command.pos.line;
        function("include", command.args.len() - 1 + usize::from(piped.is_some()), line)?;
        let Some(Expr::String(_, name)) = command.args.get(1) else {
            return Err(Error::syntax(line, "include takes a name that is written out; choose among helpers with if"));
        };
        let name = SmolStr::new(name);
        let Callable { defines, helpers } = self.callable;
        if !defines.contains(&name) && !helpers.contains(&name) {
            let fix = suggest(&name, helpers.iter().chain(defines).map(SmolStr::as_str));
            let what = format!("there is no helper and no define named {}; {fix}", quoted(&name));
            return Err(Error::syntax(line, &what));
        }
        let known = match command.args.get_mut(2) {
            Some(operand) => self.operand(operand)?,
            None => piped.unwrap_or_default(),
        };
        self.count(name.len());
        self.uses.push(Use::Call(name.clone(), known.argument()));
        command.args[0] = Expr::Identifier(NOWHERE, INCLUDE.into());
        command.args[1] = number(self.products.calls.len());
        let levels = self.depth + self.parentheses + 1;
        self.products.calls.push(CallSite {
            is_helper: helpers.contains(&name),
            name,
            levels,
            argument: known.argument(),
        });
        Ok(())
    }

    /// Compiles `set` or `merge` into an assignment. In Helm they change their first argument, but values here are
    /// immutable. So the result of `commands` is assigned to the variable `name`, at `fields` within it.
    fn assign_result(
        &mut self,
        mut commands: Vec<CommandNode>,
        name: SmolStr,
        fields: Vec<SmolStr>,
    ) -> Result<CommandNode, Error> {
        if !fields.is_empty() {
            let mut put = call(PUT, [Expr::Variable(NOWHERE, name.clone(), Vec::new())]);
            put.args.extend(fields.iter().map(|field| string(field)));
            commands.push(put);
        }
        let assignment = PipeNode { pos: NOWHERE, decl: vec![name], commands, is_assign: true };
        self.declare(&assignment, [Known::default()])?;
        let mut result = Expr::Pipe(NOWHERE, assignment);
        if !fields.is_empty() {
            result = Expr::Chain(NOWHERE, Box::new(result), fields);
        }
        Ok(CommandNode { pos: NOWHERE, args: vec![result] })
    }

    /// A part of a value. Where that cannot be followed, as into a `dict`, the whole counts as read.
    fn part(&mut self, whole: &Known, hops: &[Hop], written: &str) -> Known {
        let part = whole.then(hops, written);
        if part.route.is_none() && !hops.is_empty() {
            self.note(whole, Use::Whole);
        }
        part
    }

    /// Remembers which parts of the scope a small `dict` holds, as in `include "name" (dict "root" $)`.
    fn dict(&mut self, values: &[Known]) -> Option<Known> {
        let pairs = values.chunks(2);
        if pairs.len() > MOST_ENTRIES || pairs.clone().any(|pair| pair[0].key.is_none()) {
            return None;
        }
        let mut entries = Vec::new();
        for pair in pairs {
            let [Known { key: Some(key), .. }, value] = pair else { continue };
            match &value.route {
                Some(route) => entries.push((key.clone(), route.clone())),
                None => self.note(value, Use::Whole),
            }
        }
        Some(Known { entries, ..Known::default() })
    }

    /// Records what a call reads, and returns what is known of its result.
    fn result(&mut self, function: &Function, values: &[Known]) -> Known {
        let hops = |keys: &[Known]| keys.iter().map(|key| key.key.clone().map_or(Hop::Item, Hop::Field)).collect();
        if let ("index", [collection, keys @ ..]) = (function.name, values) {
            let hops: Vec<Hop> = hops(keys);
            let known = self.part(collection, &hops, collection.name.as_deref().unwrap_or("(...)"));
            self.note(&known, Use::Passing);
            for key in keys {
                self.note(key, Use::Whole);
            }
            return known;
        }
        if function.name == "dict"
            && let Some(known) = self.dict(values)
        {
            return known;
        }
        for value in values {
            self.note(value, Use::Whole);
        }
        let candidates = match (function.name, values) {
            ("first" | "mustFirst" | "last" | "mustLast", [list]) => {
                return self.part(list, &[Hop::Item], list.name.as_deref().unwrap_or("(...)"));
            }
            ("get", _) => return Known::named("get's result"),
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
            Expr::Pipe(_, pipe) => {
                self.parentheses += 1;
                let known = self.pipe(pipe);
                self.parentheses -= 1;
                return known;
            }
            Expr::Identifier(pos, name) => return self.call(function(name, 0, pos.line)?, &mut [], None),
            Expr::String(_, text) => {
                self.products.marks.claim(text);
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
        let known = self.part(&start, &fields.iter().cloned().map(Hop::Field).collect::<Vec<_>>(), written);
        self.note(&known, Use::Passing);
        Ok(known)
    }

    fn note(&mut self, known: &Known, how: fn(Route) -> Use) {
        self.uses.extend(known.argument().routes().into_iter().map(how));
    }

    /// Counts the steps of an operand or a call, whose names are `name_bytes` long.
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

/// The most entries of a `dict` that are traced. A larger one counts as a read of everything in it.
const MOST_ENTRIES: usize = 16;
const NAME_BYTES: usize = 64;
const NOWHERE: Pos = Pos { offset: 0, line: 0 };

fn function(name: &str, arguments: usize, line: usize) -> Result<&'static Function, Error> {
    let Some(function) = functions::all().find(|function| function.name == name) else {
        // Short names that differ by two letters are different functions: "first" is not a typo for "list".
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

/// The functions that change their first argument in Helm, besides `merge`.
const CHANGING: [&str; 5] = ["set", "unset", "mustMerge", "mergeOverwrite", "mustMergeOverwrite"];

/// The variable that a call changes, with the fields within it. `is_first` and `is_last` tell its place in the pipeline.
fn changed_variable(
    function: &str,
    arguments: &[Expr],
    is_first: bool,
    is_last: bool,
) -> Option<(SmolStr, Vec<SmolStr>)> {
    let Some(Expr::Variable(_, name, fields)) = arguments.first() else { return None };
    let changes = if function == "merge" {
        is_first && fields.is_empty()
    } else {
        CHANGING.contains(&function) && (is_first || is_last)
    };
    (changes && name != "$").then(|| (name.clone(), fields.clone()))
}

/// Refuses `$_ := set .Variables ...`, which would change the scope in Helm and do nothing here.
fn check_change_is_kept(pipe: &PipeNode) -> Result<(), Error> {
    if let Some(command) = pipe.commands.last()
        && let Some(Expr::Identifier(_, name)) = command.args.first()
        && CHANGING.contains(&name.as_str())
        && pipe.decl == ["$_"]
        && changed_variable(name, &command.args[1..], true, true).is_none()
    {
        let what = format!("{name} can change only a variable; declare one with := and give it that");
        return Err(Error::syntax(command.pos.line, &what));
    }
    Ok(())
}

fn number(value: usize) -> Expr {
    Expr::Number(NOWHERE, Number::Int(value.try_into().unwrap_or(i64::MAX)))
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
    Node::Action(ActionNode { pos: NOWHERE, pipe: pipeline(call(name, [number(amount)])) })
}
