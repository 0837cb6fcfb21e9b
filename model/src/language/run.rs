//! Runs a compiled tree in `gotmpl`.
//!
//! Its functions get no context, and its table of them is costly to build. So there is one table, and the state of
//! a render lives in the thread while it lasts.

use std::cell::RefCell;
use std::fmt;
use std::sync::{Arc, LazyLock};

use gotmpl::parse::{ListNode, SmolStr};
use gotmpl::{Template, TemplateError, Value};

use super::argument::Argument;
use super::budget::too_deep;
use super::expansion::{Marks, Traced, Tracer};
use super::functions::{self, Call, Function};
use super::{Budget, Error, MAX_DEPTH, Scope};

// The calls that compiling adds. No source can spell their names.
pub(super) const STEP: &str = "#step";
pub(super) const NEED: &str = "#need";
pub(super) const SHOW: &str = "#show";
pub(super) const ENTER: &str = "#enter";
pub(super) const LEAVE: &str = "#leave";
pub(super) const INCLUDE: &str = "#include";
pub(super) const PUT: &str = "#put";

/// One `include` in a program.
pub(super) struct CallSite {
    pub name: SmolStr,
    /// Whether the name is a helper's, as opposed to that of a `define` in the same string.
    pub is_helper: bool,
    /// How deep the call stands in blocks and parentheses, itself included.
    pub levels: usize,
    pub argument: Argument,
}

#[derive(Default)]
struct Run {
    budget: Budget,
    depth: usize,
    tracer: Option<Tracer>,
    /// The program whose body is running: the string's own, or the helpers.
    current: Option<Program>,
    helpers: Option<Program>,
    /// The error that ended the render. It is kept here because `gotmpl` can only return its own error type.
    error: Option<Error>,
}

thread_local! {
    static RUN: RefCell<Run> = RefCell::default();
}

fn in_run<T>(work: impl FnOnce(&mut Run) -> Result<T, Error>) -> Result<T, TemplateError> {
    RUN.with_borrow_mut(|run| {
        work(run).map_err(|error| {
            run.error = Some(error);
            TemplateError::Write
        })
    })
}

static ENGINE: LazyLock<Template> = LazyLock::new(|| {
    let counter = |count: fn(&mut Run, usize) -> Result<(), Error>| {
        move |arguments: &[Value]| {
            let amount = arguments.first().and_then(Value::as_int).and_then(|amount| amount.try_into().ok());
            in_run(|run| count(run, amount.unwrap_or_default())).map(|()| Value::String(Arc::default()))
        }
    };
    let engine = Template::new("")
        .func(STEP, counter(|run, steps| run.budget.steps(steps)))
        .func(ENTER, counter(Run::enter))
        .func(LEAVE, counter(Run::leave))
        .func(INCLUDE, include)
        .func(PUT, |arguments| in_run(|run| run.call(&functions::PUT, arguments)))
        .func(NEED, |arguments| match arguments {
            [Value::String(name), Value::Nil] => in_run(|_| Err(Error::absent(name))),
            _ => Ok(arguments.last().cloned().unwrap_or(Value::Nil)),
        })
        .func(SHOW, |arguments| match arguments {
            [text @ Value::String(_)] => Ok(text.clone()),
            _ => in_run(|run| run.call(&functions::PRINT, arguments)),
        });
    functions::all().fold(engine, |engine, function| {
        engine.func(function.name, move |arguments| in_run(|run| run.call(function, arguments)))
    })
});

/// Runs a helper or a `define`, and returns what it prints. The arguments are the number of the call and the value.
fn include(arguments: &[Value]) -> Result<Value, TemplateError> {
    let [Value::Int(number), value] = arguments else { return Err(TemplateError::Write) };
    let (caller, helpers) = RUN.with_borrow(|run| (run.current.clone(), run.helpers.clone()));
    let caller = caller.ok_or(TemplateError::Write)?;
    let site =
        usize::try_from(*number).ok().and_then(|number| caller.0.calls.get(number)).ok_or(TemplateError::Write)?;
    let callee = if site.is_helper { helpers.ok_or(TemplateError::Write)? } else { caller.clone() };
    let mut output = in_run(|run| {
        run.enter(site.levels)?;
        run.current = Some(callee.clone());
        Ok(Output { text: Traced::new(run.tracer.is_some()), is_result: false })
    })?;
    if let Err(error) = callee.0.template.execute_template_fmt(&mut output, &site.name, value) {
        RUN.with_borrow_mut(|run| {
            if let Some(path) = run.error.as_ref().and_then(Error::missing) {
                run.error = Some(Error::absent(&site.argument.name_for_caller(path)));
            }
        });
        return Err(error);
    }
    in_run(|run| {
        run.leave(site.levels)?;
        run.current = Some(caller.clone());
        let text = Value::String(output.text.text.into());
        if let (Some(tracer), Some(shadow)) = (&mut run.tracer, output.text.shadow) {
            tracer.record(&text, &Value::String(shadow.into()));
        }
        Ok(text)
    })
}

impl Run {
    fn enter(&mut self, levels: usize) -> Result<(), Error> {
        self.depth += levels;
        if self.depth > MAX_DEPTH { Err(too_deep("calls of templates are")) } else { Ok(()) }
    }

    #[expect(clippy::unnecessary_wraps, reason = "it is called as `enter` is")]
    fn leave(&mut self, levels: usize) -> Result<(), Error> {
        self.depth = self.depth.saturating_sub(levels);
        Ok(())
    }

    fn call(&mut self, function: &Function, arguments: &[Value]) -> Result<Value, Error> {
        let apply = |arguments: &[Value], budget: &mut Budget| {
            (function.body)(&mut Call { name: function.name, arguments, budget })
        };
        let mut before = self.budget.clone();
        let result = apply(arguments, &mut self.budget)?;
        if let Some(tracer) = self.tracer.as_mut().filter(|_| function.copies_text) {
            arguments.iter().try_for_each(|argument| self.budget.walk(argument))?;
            tracer.follow(arguments, &result, |shadows| apply(shadows, &mut before).ok());
        }
        Ok(result)
    }
}

/// Compiled bodies by name: a string's main body and its `define`s, or a Template's helpers.
#[derive(Clone)]
pub(super) struct Program(Arc<Bodies>);

struct Bodies {
    template: Template,
    calls: Vec<CallSite>,
}

impl Program {
    /// The name under which the main body is kept beside the `define`s.
    pub const MAIN: &str = "\0main";

    pub fn new(bodies: impl IntoIterator<Item = (SmolStr, ListNode)>, calls: Vec<CallSite>) -> Self {
        let template =
            bodies.into_iter().fold(ENGINE.clone(), |engine, (name, body)| engine.add_parse_tree(&name, body));
        Self(Arc::new(Bodies { template, calls }))
    }

    pub fn run(
        &self,
        helpers: Option<&Self>,
        scope: &Scope,
        budget: &mut Budget,
        marks: Option<&Arc<Marks>>,
    ) -> Result<Traced, Error> {
        RUN.set(Run {
            budget: budget.clone(),
            tracer: marks.cloned().map(Tracer::new),
            current: Some(self.clone()),
            helpers: helpers.cloned(),
            ..Run::default()
        });
        let mut output = Output { text: Traced::new(marks.is_some()), is_result: true };
        let outcome = self.0.template.execute_template_fmt(&mut output, Self::MAIN, &scope.0);
        let run = RUN.take();
        *budget = run.budget;
        outcome.map(|()| output.text).map_err(|error| run.error.unwrap_or_else(|| error.into()))
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Program")
    }
}

struct Output {
    text: Traced,
    /// Whether this is the string's result, as opposed to that of an `include` on the way.
    is_result: bool,
}

impl fmt::Write for Output {
    fn write_str(&mut self, piece: &str) -> fmt::Result {
        let write = |run: &mut Run| {
            if self.is_result {
                run.budget.output(piece.len())?;
            } else {
                run.budget.room_for(self.text.text.len() + piece.len())?;
                run.budget.bytes(piece.len())?;
            }
            self.text.push(piece, run.tracer.as_ref().and_then(|tracer| tracer.shadow(piece)));
            Ok(())
        };
        in_run(write).map_err(|_| fmt::Error)
    }
}
