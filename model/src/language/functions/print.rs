//! Values as text, the way that Go prints them.

use std::borrow::Cow;

use gotmpl::Value;

use super::{Budget, Buffer, Call, Error, Outcome};

/// What an action prints for a value.
pub fn plain<'a>(value: &'a Value, budget: &mut Budget) -> Result<Cow<'a, str>, Error> {
    if let Value::String(text) = value {
        budget.room_for(text.len())?;
        return Ok(Cow::Borrowed(text));
    }
    budget.walk(value)?;
    let mut out = Buffer::new(budget);
    write(value, &mut out)?;
    Ok(out.finish().into())
}

fn write(value: &Value, out: &mut Buffer) -> Result<(), Error> {
    out.budget.go_style += usize::from(matches!(value, Value::List(_) | Value::Map(_)));
    match value {
        Value::Nil => Err(holds_missing()),
        Value::String(text) => out.push(text),
        Value::Float(number) => out.push(&float(*number)),
        Value::List(items) => {
            out.push("[")?;
            separated(items.iter(), " ", out, write)?;
            out.push("]")
        }
        Value::Map(entries) => {
            out.push("map[")?;
            separated(entries.iter(), " ", out, |(key, item), out| {
                out.push(key)?;
                out.push(":")?;
                write(item, out)
            })?;
            out.push("]")
        }
        other => out.push(&other.to_string()),
    }
}

pub fn holds_missing() -> Error {
    Error::plain("a missing value in a list or map would be printed; give it a fallback with default, or use toJson")
}

/// Go's shortest form, except that a whole number never gets an exponent.
pub fn float(number: f64) -> String {
    let scientific = format!("{number:e}");
    match scientific.split_once('e').and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?))) {
        Some((digits, exponent)) if number.fract() != 0.0 && !(-4..6).contains(&exponent) => {
            format!("{digits}e{exponent:+03}")
        }
        _ => number.to_string(),
    }
}

pub fn separated<T>(
    items: impl IntoIterator<Item = T>,
    separator: &str,
    out: &mut Buffer,
    mut write: impl FnMut(T, &mut Buffer) -> Result<(), Error>,
) -> Result<(), Error> {
    for (position, item) in items.into_iter().enumerate() {
        if position > 0 {
            out.push(separator)?;
        }
        write(item, out)?;
    }
    Ok(())
}

fn push(value: &Value, out: &mut Buffer) -> Result<(), Error> {
    out.budget.walk(value)?;
    write(value, out)
}

pub fn print(call: &mut Call) -> Outcome {
    let values = call.arguments;
    call.build(|out| {
        let mut after_other = false;
        values.iter().try_for_each(|value| {
            let other = value.as_str().is_none();
            if std::mem::replace(&mut after_other, other) && other {
                out.push(" ")?;
            }
            push(value, out)
        })
    })
}

pub fn println(call: &mut Call) -> Outcome {
    let values = call.arguments;
    call.build(|out| separated(values, " ", out, push).and_then(|()| out.push("\n")))
}

/// Quotes each argument by itself.
pub fn each(call: &mut Call, quote: fn(&str) -> Result<String, Error>) -> Outcome {
    let values = call.arguments;
    call.build(|out| {
        separated(values, " ", out, |value, out| {
            let text = plain(value, out.budget)?;
            out.push(&quote(&text)?)
        })
    })
}

pub fn escaped(call: &mut Call, escape: fn(&str) -> String) -> Outcome {
    let printed = print(call)?;
    call.give(&escape(printed.as_str().unwrap_or_default()))
}

pub fn join(call: &mut Call) -> Outcome {
    let (separator, value) = (call.string(0)?, call.value(1));
    let items = call.list(1).unwrap_or(std::slice::from_ref(value));
    // As in Helm, missing items are left out. Each still costs a step.
    let present: Vec<&Value> = items.iter().filter(|item| !matches!(item, Value::Nil)).collect();
    call.budget.steps(items.len() - present.len())?;
    call.build(|out| separated(present, separator, out, push))
}
