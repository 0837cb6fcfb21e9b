//! The functions that templates call, with the meanings that they have in Helm.
//!
//! Go's built-ins are here too, since `gotmpl`'s own count nothing and put values into their errors.

mod case;
mod collections;
mod conditions;
mod decode;
mod floats;
mod json;
mod lists;
mod logic;
mod maps;
mod numbers;
mod paths;
mod print;
mod printf;
mod regexes;
mod sprig;
mod strings;
mod types;
mod versions;
mod yaml;

use std::collections::BTreeMap;
use std::sync::Arc;

use gotmpl::Value;

use super::budget::Buffer;
use super::{Budget, Error};
use crate::wording::count;

type Outcome = Result<Value, Error>;
type Body = fn(&mut Call) -> Outcome;
type Entries = BTreeMap<Arc<str>, Value>;

pub(super) struct Function {
    pub name: &'static str,
    pub body: Body,
    /// Whether its result may hold text of its arguments in a new string.
    pub copies_text: bool,
    fewest: usize,
    most: usize,
    /// The positions where a missing value is accepted.
    lenient: std::ops::Range<usize>,
}

const MANY: usize = usize::MAX;

/// A function that refuses missing values.
const fn strict(name: &'static str, fewest: usize, most: usize, body: Body) -> Function {
    Function { name, body, copies_text: false, fewest, most, lenient: 0..0 }
}

const fn lenient(name: &'static str, fewest: usize, most: usize, body: Body) -> Function {
    Function { lenient: 0..MANY, ..strict(name, fewest, most, body) }
}

const fn text(name: &'static str, fewest: usize, most: usize, body: Body) -> Function {
    Function { copies_text: true, ..strict(name, fewest, most, body) }
}

pub(super) const PRINT: Function = text("print", 0, MANY, print::print);

/// Puts a value into a map at a path of keys. Compiling adds it where `set` changes a part of a variable.
pub(super) const PUT: Function = lenient("set", 3, MANY, maps::put);

pub(super) fn all() -> impl Iterator<Item = &'static Function> {
    CORE.iter().chain(sprig::FUNCTIONS)
}

static CORE: &[Function] = &[
    lenient("and", 1, MANY, logic::short_circuit),
    lenient("or", 1, MANY, logic::short_circuit),
    lenient("not", 1, 1, logic::empty),
    lenient("eq", 2, MANY, logic::equal),
    lenient("ne", 2, 2, logic::unequal),
    strict("lt", 2, 2, |call| logic::order(call, std::cmp::Ordering::is_lt)),
    strict("le", 2, 2, |call| logic::order(call, std::cmp::Ordering::is_le)),
    strict("gt", 2, 2, |call| logic::order(call, std::cmp::Ordering::is_gt)),
    strict("ge", 2, 2, |call| logic::order(call, std::cmp::Ordering::is_ge)),
    strict("call", 1, MANY, |call| Err(call.wrong(0, "a function"))),
    lenient("default", 1, MANY, logic::default),
    lenient("empty", 1, 1, logic::empty),
    lenient("coalesce", 0, MANY, logic::coalesce),
    Function { lenient: 1..2, ..strict("required", 2, 2, logic::required) },
    Function { lenient: 0..2, ..strict("ternary", 3, 3, logic::ternary) },
    strict("fail", 1, 1, logic::fail),
    strict("add", 0, MANY, |call| numbers::fold(call, i64::wrapping_add)),
    strict("sub", 2, 2, |call| numbers::fold(call, i64::wrapping_sub)),
    strict("mul", 1, MANY, |call| numbers::fold(call, i64::wrapping_mul)),
    strict("div", 2, 2, |call| numbers::divide(call, i64::wrapping_div)),
    strict("mod", 2, 2, |call| numbers::divide(call, i64::wrapping_rem)),
    strict("add1", 1, 1, |call| numbers::shift(call, 1)),
    strict("sub1", 1, 1, |call| numbers::shift(call, -1)),
    strict("max", 1, MANY, |call| numbers::fold(call, i64::max)),
    strict("min", 1, MANY, |call| numbers::fold(call, i64::min)),
    strict("int", 1, 1, |call| numbers::shift(call, 0)),
    PRINT,
    text("println", 0, MANY, print::println),
    text("printf", 1, MANY, printf::printf),
    text("toString", 1, 1, print::print),
    text("quote", 0, MANY, |call| print::each(call, printf::quote)),
    text("squote", 0, MANY, |call| print::each(call, |text| Ok(format!("'{text}'")))),
    text("shellQuote", 1, MANY, |call| print::each(call, |text| Ok(format!("'{}'", text.replace('\'', r"'\''"))))),
    text("html", 0, MANY, |call| print::escaped(call, gotmpl::html_escape)),
    text("js", 0, MANY, |call| print::escaped(call, gotmpl::js_escape)),
    strict("urlquery", 0, MANY, |call| print::escaped(call, |text| gotmpl::url_encode(text).replace("%20", "+"))),
    text("join", 2, 2, print::join),
    Function { lenient: 0..1, ..text("toJson", 1, 1, json::to_json) },
    text("toYaml", 1, 1, yaml::to_yaml),
    text("upper", 1, 1, |call| strings::recase(call, char::to_uppercase)),
    text("lower", 1, 1, |call| strings::recase(call, char::to_lowercase)),
    text("trim", 1, 1, strings::trim),
    text("trimAll", 2, 2, strings::trim_all),
    text("trimPrefix", 2, 2, |call| strings::strip(call, |text, part| text.strip_prefix(part))),
    text("trimSuffix", 2, 2, |call| strings::strip(call, |text, part| text.strip_suffix(part))),
    strict("hasPrefix", 2, 2, |call| strings::test(call, |text, part| text.starts_with(part))),
    strict("hasSuffix", 2, 2, |call| strings::test(call, |text, part| text.ends_with(part))),
    strict("contains", 2, 2, |call| strings::test(call, |text, part| text.contains(part))),
    text("replace", 3, 3, strings::replace),
    text("trunc", 2, 2, strings::trunc),
    text("indent", 2, 2, |call| strings::indent(call, "")),
    text("nindent", 2, 2, |call| strings::indent(call, "\n")),
    text("splitList", 2, 2, strings::split_list),
    strict("b64enc", 1, 1, strings::b64enc),
    strict("sha256sum", 1, 1, strings::sha256sum),
    strict("len", 1, 1, collections::len),
    Function { lenient: 0..1, ..strict("index", 1, MANY, collections::index) },
    text("slice", 1, 4, collections::slice),
    lenient("list", 0, MANY, collections::list),
    strict("concat", 0, MANY, collections::concat),
    Function { lenient: 1..2, ..strict("append", 2, 2, collections::append) },
    lenient("has", 2, 2, collections::has),
    lenient("dict", 0, MANY, collections::dict),
    Function { lenient: 0..1, ..strict("hasKey", 2, 2, collections::has_key) },
    lenient("dig", 3, MANY, collections::dig),
    lenient("merge", 1, MANY, collections::merge),
    Function { lenient: 1..2, ..strict("condition", 2, 2, conditions::condition) },
];

impl Function {
    pub fn accepts_missing(&self, position: usize) -> bool {
        self.lenient.contains(&position)
    }

    pub fn check_count(&self, given: usize) -> Result<(), String> {
        let wanted = match (self.fewest, self.most) {
            (fewest, most) if (fewest..=most).contains(&given) => return Ok(()),
            (fewest, MANY) => format!("at least {}", count(fewest, "argument")),
            (fewest, most) if fewest == most => count(fewest, "argument"),
            (fewest, most) => format!("{fewest} to {most} arguments"),
        };
        Err(format!("{} takes {wanted}, not {given}; a piped value counts as the last", self.name))
    }
}

/// One call of a function. Compiling has checked the number of its arguments.
pub(super) struct Call<'a> {
    pub name: &'static str,
    pub arguments: &'a [Value],
    pub budget: &'a mut Budget,
}

impl<'a> Call<'a> {
    fn value(&self, position: usize) -> &'a Value {
        self.arguments.get(position).unwrap_or(&Value::Nil)
    }

    fn string(&mut self, position: usize) -> Result<&'a str, Error> {
        let text = self.value(position).as_str().ok_or_else(|| self.wrong(position, "a string (see toString)"))?;
        self.budget.bytes(text.len())?;
        Ok(text)
    }

    fn integer(&self, position: usize) -> Result<i64, Error> {
        match self.value(position) {
            Value::Int(number) => Ok(*number),
            _ => Err(self.wrong(position, "a whole number (see int)")),
        }
    }

    fn list(&self, position: usize) -> Result<&'a [Value], Error> {
        match self.value(position) {
            Value::List(items) => Ok(items),
            _ => Err(self.wrong(position, "a list")),
        }
    }

    /// A missing map counts as an empty one.
    fn map(&self, position: usize) -> Result<&'a Entries, Error> {
        static EMPTY: Entries = Entries::new();
        match self.value(position) {
            Value::Map(entries) => Ok(entries),
            Value::Nil => Ok(&EMPTY),
            _ => Err(self.wrong(position, "a map")),
        }
    }

    fn wrong(&self, position: usize, wanted: &str) -> Error {
        let given = kind(self.value(position));
        Error::plain(format!("argument {} of {} is {given}; give it {wanted}", position + 1, self.name))
    }

    /// Returns a string as the function's result. It is for strings that are at most a few times as long as an
    /// argument, since the limit is checked only after the string is built.
    fn give(&mut self, text: &str) -> Outcome {
        self.budget.room_for(text.len())?;
        self.budget.bytes(text.len())?;
        Ok(Value::String(text.into()))
    }

    /// Builds the function's result in a buffer that enforces the limits, for a string that could be of any length.
    fn build(&mut self, write: impl FnOnce(&mut Buffer) -> Result<(), Error>) -> Outcome {
        let mut buffer = Buffer::new(self.budget);
        write(&mut buffer)?;
        Ok(Value::String(buffer.finish().into()))
    }
}

fn kind(value: &Value) -> &'static str {
    match value {
        Value::Nil => "missing",
        Value::Bool(_) => "a boolean",
        Value::Int(_) | Value::Uint(_) => "a whole number",
        Value::Float(_) => "a fraction",
        Value::String(_) => "a string",
        Value::List(_) => "a list",
        Value::Map(_) => "a map",
        Value::Function(_) => "a function",
    }
}
