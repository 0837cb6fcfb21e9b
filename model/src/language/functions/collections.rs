//! Functions of lists and maps.

use std::sync::Arc;

use gotmpl::Value;

use super::{Budget, Call, Entries, Error, Outcome, kind, numbers, print};

pub fn len(call: &mut Call) -> Outcome {
    let length = call.value(0).len().ok_or_else(|| call.wrong(0, "a string, a list or a map"))?;
    Ok(Value::Int(length.try_into().unwrap_or(i64::MAX)))
}

pub fn index(call: &mut Call) -> Outcome {
    let mut value = call.value(0).clone();
    for position in 1..call.arguments.len() {
        value = match &value {
            Value::Nil => break,
            Value::Map(entries) => entries.get(call.string(position)?).cloned().unwrap_or(Value::Nil),
            Value::List(_) | Value::String(_) => {
                value.index(&Value::Int(call.integer(position)?)).map_err(|_| out_of_range(call))?
            }
            other => {
                return Err(Error::plain(format!("index cannot look into {}; give it a list or a map", kind(other))));
            }
        };
    }
    Ok(value)
}

pub fn slice(call: &mut Call) -> Outcome {
    let whole = call.value(0);
    match whole {
        Value::List(items) => call.budget.items(items.len())?,
        Value::String(text) => call.budget.bytes(text.len())?,
        _ => return Err(call.wrong(0, "a list or a string")),
    }
    let from = bound(call, 1)?;
    let to = bound(call, 2)?;
    match whole.slice(from, to) {
        Ok(part) => Ok(part),
        // Helm does not check the positions in an empty list, and gives no value.
        Err(_) if matches!(whole, Value::List(items) if items.is_empty()) => Ok(Value::Nil),
        Err(_) => Err(out_of_range(call)),
    }
}

/// A position for `slice`, if one is given. Helm converts it as `int` does.
fn bound(call: &mut Call, position: usize) -> Result<Option<i64>, Error> {
    if position >= call.arguments.len() {
        return Ok(None);
    }
    numbers::cast(call, position).map(Some)
}

fn out_of_range(call: &Call) -> Error {
    Error::plain(format!("{} was given a position that is out of range; test with len first", call.name))
}

pub fn joined(call: &mut Call, parts: &[&[Value]]) -> Outcome {
    call.budget.items(parts.iter().map(|part| part.len()).sum())?;
    let list = Value::List(parts.iter().copied().flatten().cloned().collect());
    call.budget.walk(&list)?;
    Ok(list)
}

pub fn list(call: &mut Call) -> Outcome {
    joined(call, &[call.arguments])
}

pub fn concat(call: &mut Call) -> Outcome {
    let lists: Vec<&[Value]> =
        (0..call.arguments.len()).map(|position| call.list(position)).collect::<Result<_, _>>()?;
    joined(call, &lists)
}

pub fn append(call: &mut Call) -> Outcome {
    joined(call, &[call.list(0)?, std::slice::from_ref(call.value(1))])
}

pub fn has(call: &mut Call) -> Outcome {
    if matches!(call.value(1), Value::Nil) {
        return Ok(Value::Bool(false));
    }
    let (wanted, items) = (call.value(0), call.list(1)?);
    call.budget.walk(call.value(1))?;
    let found = items.iter().any(|item| same(wanted, item, call.budget));
    // A comparison that runs out of steps returns false, so the limit has to be checked here.
    call.budget.steps(0)?;
    Ok(Value::Bool(found))
}

pub fn same(left: &Value, right: &Value, budget: &mut Budget) -> bool {
    fn same_text(left: &str, right: &str, budget: &mut Budget) -> bool {
        left.len() == right.len() && budget.bytes(left.len()).is_ok() && left == right
    }
    match (left, right) {
        (Value::Nil, Value::Nil) => true,
        (Value::Bool(left), Value::Bool(right)) => left == right,
        (Value::Int(left), Value::Int(right)) => left == right,
        (Value::Uint(left), Value::Uint(right)) => left == right,
        (Value::Float(left), Value::Float(right)) => left.total_cmp(right).is_eq(),
        (Value::String(left), Value::String(right)) => same_text(left, right, budget),
        (Value::List(left), Value::List(right)) => {
            left.len() == right.len() && left.iter().zip(right.iter()).all(|(left, right)| same(left, right, budget))
        }
        (Value::Map(left), Value::Map(right)) => {
            let mut pairs = left.iter().zip(right.iter());
            left.len() == right.len()
                && pairs.all(|(left, right)| same_text(left.0, right.0, budget) && same(left.1, right.1, budget))
        }
        _ => false,
    }
}

pub fn dict(call: &mut Call) -> Outcome {
    let mut entries = Entries::new();
    for pair in call.arguments.chunks(2) {
        let key = print::plain(&pair[0], call.budget)?;
        call.budget.bytes(key.len())?;
        entries.insert(key.as_ref().into(), pair.get(1).cloned().unwrap_or_else(|| Value::String(Arc::default())));
    }
    let map = Value::Map(Arc::new(entries));
    call.budget.walk(&map)?;
    Ok(map)
}

pub fn has_key(call: &mut Call) -> Outcome {
    Ok(Value::Bool(call.map(0)?.contains_key(call.string(1)?)))
}

pub fn dig(call: &mut Call) -> Outcome {
    let keys = call.arguments.len().saturating_sub(2);
    let mut value = call.value(keys + 1);
    for position in 0..keys {
        let key = call.string(position)?;
        if !matches!(value, Value::Map(_) | Value::Nil) {
            return Err(Error::plain(format!("dig cannot look into {}; give it maps", kind(value))));
        }
        match value.field(key) {
            Some(inner) => value = inner,
            None => return Ok(call.value(keys).clone()),
        }
    }
    Ok(value.clone())
}

pub fn merge(call: &mut Call) -> Outcome {
    call.arguments.iter().try_for_each(|map| call.budget.walk(map))?;
    let mut merged = call.map(0)?.clone();
    call.budget.steps(merged.len())?;
    for position in 1..call.arguments.len() {
        fill_in(&mut merged, call.map(position)?, call.budget)?;
    }
    Ok(Value::Map(Arc::new(merged)))
}

/// Merges `source` into `target`. A value in `target` wins unless it is empty, which as in Helm includes `false` and
/// `0`.
fn fill_in(target: &mut Entries, source: &Entries, budget: &mut Budget) -> Result<(), Error> {
    for (key, value) in source {
        budget.steps(1)?;
        budget.bytes(key.len())?;
        match (target.get_mut(key), value) {
            (_, Value::Nil) => {}
            (Some(Value::Map(inner)), Value::Map(more)) => {
                // A copy of even a small map takes some hundred bytes.
                budget.steps(inner.len() + 8)?;
                fill_in(Arc::make_mut(inner), more, budget)?;
            }
            (Some(present), _) if present.is_truthy() => {}
            _ => drop(target.insert(Arc::clone(key), value.clone())),
        }
    }
    Ok(())
}
