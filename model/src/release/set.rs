//! A `targetPath` and its value, which Flux hands to Helm as `--set path=value`.

use std::{iter::Peekable, str::Chars};

use serde_json::{Map, Value};

use crate::{language::MAX_DEPTH, problem::Step};

/// List indices may add at most this many null items, so that a short path cannot take much memory.
const MOST_PADDING: usize = 65_536;

/// Sets `path` to `value` as Helm's `--set` does. Returns `None` where Helm would refuse it.
pub fn assign(values: &mut Map<String, Value>, path: &str, value: &str, literal: bool) -> Option<()> {
    let quoted = ['"', '\''].iter().any(|quote| value.starts_with(*quote) && value.ends_with(*quote));
    let line = format!("{path}={}", if quoted { value.trim_matches(['"', '\'']) } else { value });
    let mut parser = Parser { rest: line.chars().peekable(), typed: !quoted };
    let (mut root, mut padding) = (Value::Object(std::mem::take(values)), MOST_PADDING);
    if literal {
        *place(&mut root, &parser.path()?, &mut padding)? = value.into();
    }
    // A comma begins another assignment.
    while !literal && parser.rest.peek().is_some() {
        let path = parser.path()?;
        *place(&mut root, &path, &mut padding)? = parser.value()?;
    }
    *values = std::mem::take(root.as_object_mut()?);
    Some(())
}

/// The steps to the map or list that a path sets a value in.
pub fn parents(path: &str) -> Option<Vec<Step>> {
    let mut steps = Parser { rest: format!("{path}=").chars().peekable(), typed: false }.path()?;
    steps.pop();
    Some(steps)
}

struct Parser<'a> {
    rest: Peekable<Chars<'a>>,
    /// Whether `1`, `true` and `null` are parsed as such, rather than as strings.
    typed: bool,
}

impl Parser<'_> {
    /// Returns the text up to the next unescaped character of `stops`, and that character.
    fn until(&mut self, stops: &str) -> (String, Option<char>) {
        let mut text = String::new();
        loop {
            match self.rest.next() {
                Some('\\') => text.extend(self.rest.next()),
                Some(c) if !stops.contains(c) => text.push(c),
                stop => return (text, stop),
            }
        }
    }

    fn path(&mut self) -> Option<Vec<Step>> {
        let mut steps = Vec::new();
        while steps.len() < MAX_DEPTH {
            let (name, mut stop) = self.until("=[,.");
            steps.push(Step::Field(Some(name).filter(|name| !name.is_empty())?.into()));
            while stop == Some('[') && steps.len() < MAX_DEPTH {
                steps.push(Step::Index(self.until("]").0.parse().ok()?));
                stop = self.rest.next();
            }
            match stop? {
                '=' => return Some(steps),
                '.' => {}
                _ => return None,
            }
        }
        None
    }

    fn value(&mut self) -> Option<Value> {
        if self.rest.next_if_eq(&'{').is_none() {
            let (text, _) = self.until(",");
            return Some(self.scalar(text));
        }
        let mut items = Vec::new();
        loop {
            let (text, stop) = self.until(",}");
            items.push(self.scalar(text));
            if stop? == '}' {
                self.rest.next_if_eq(&',');
                return Some(items.into());
            }
        }
    }

    fn scalar(&self, text: String) -> Value {
        match text.to_lowercase().as_str() {
            _ if !self.typed => text.into(),
            "true" => true.into(),
            "false" => false.into(),
            "null" => Value::Null,
            "0" => 0.into(),
            digits if digits.starts_with('0') => text.into(),
            digits => digits.parse::<i64>().map_or(text.into(), Value::from),
        }
    }
}

/// Returns the value at `path`, and creates missing maps and lists. Returns `None` if a value of
/// another type is in the way.
fn place<'a>(root: &'a mut Value, path: &[Step], padding: &mut usize) -> Option<&'a mut Value> {
    path.iter().try_fold(root, |parent, step| {
        if parent.is_null() {
            *parent = if matches!(step, Step::Field(_)) { Map::new().into() } else { Value::Array(Vec::new()) };
        }
        match step {
            Step::Field(name) => Some(parent.as_object_mut()?.entry(name.as_str()).or_insert(Value::Null)),
            Step::Index(index) => {
                let items = parent.as_array_mut()?;
                *padding = padding.checked_sub(index.saturating_sub(items.len()))?;
                items.resize(items.len().max(index + 1), Value::Null);
                items.get_mut(*index)
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn set(path: &str, value: &str, literal: bool) -> Option<Value> {
        let mut values = Map::new();
        assign(&mut values, path, value, literal).map(|()| values.into())
    }

    #[test]
    fn a_target_path_means_what_it_does_to_helm() {
        for (path, value, expected) in [
            ("a.b", "3", json!({"a": {"b": 3}})),
            ("a", "-3", json!({"a": -3})),
            ("a", "03", json!({"a": "03"})),
            ("a", "1.5", json!({"a": "1.5"})),
            ("a", "True", json!({"a": true})),
            ("a", "null", json!({"a": null})),
            ("a", "", json!({"a": ""})),
            ("a", "'3'", json!({"a": "3"})),
            ("a", "{x,2}", json!({"a": ["x", 2]})),
            ("a", r"x\,y", json!({"a": "x,y"})),
            ("a", "1,b=2", json!({"a": 1, "b": 2})),
            (r"a\.b.c", "x=y", json!({"a.b": {"c": "x=y"}})),
            ("a[1].b", "x", json!({"a": [null, {"b": "x"}]})),
            ("a[0][1]", "x", json!({"a": [[null, "x"]]})),
        ] {
            assert_eq!(set(path, value, false), Some(expected), "{path}={value}");
        }
    }

    #[test]
    fn a_literal_value_is_text_as_it_stands() {
        for value in ["3", "{x,y}", r"a\,b", "'q'"] {
            assert_eq!(set("a.b", value, true), Some(json!({"a": {"b": value}})));
        }
    }

    #[test]
    fn what_is_malformed_or_too_large_is_refused() {
        let deep = ["a"; 100].join(".");
        for (path, value) in
            [("a", "x,y"), ("a", "{x"), ("a[x]", "1"), ("a[99999]", "1"), ("a", "1,a.b=2"), (&deep, "1")]
        {
            assert_eq!(set(path, value, false), None, "{path}={value}");
        }
    }
}
