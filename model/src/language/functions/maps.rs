//! Functions that read and change maps. Where Go's order is random, keys are sorted.

use std::sync::Arc;

use gotmpl::Value;

use super::{Budget, Call, Entries, Error, Outcome};

/// As in Helm, a key that is not there gives an empty string.
pub fn get(call: &mut Call) -> Outcome {
    let found = call.map(0)?.get(call.string(1)?);
    Ok(found.cloned().unwrap_or_else(|| Value::String(Arc::default())))
}

/// Takes a map, one or more keys, and the value to put at the end of them.
pub fn put(call: &mut Call) -> Outcome {
    let last = call.arguments.len() - 1;
    call.map(0)?;
    let mut whole = call.value(0).clone();
    let mut place = &mut whole;
    for position in 1..last {
        let Value::Map(entries) = place else {
            return Err(Error::plain("there is no map to change; put one there first, with set and dict"));
        };
        call.budget.items(entries.len() + 8)?;
        place = Arc::make_mut(entries).entry(call.string(position)?.into()).or_insert(Value::Nil);
    }
    *place = call.value(last).clone();
    call.budget.walk(&whole)?;
    Ok(whole)
}

pub fn pick(call: &mut Call) -> Outcome {
    let entries = call.map(0)?;
    let mut picked = Entries::new();
    for position in 1..call.arguments.len() {
        if let Some((key, value)) = entries.get_key_value(call.string(position)?) {
            picked.insert(Arc::clone(key), value.clone());
        }
    }
    Ok(Value::Map(Arc::new(picked)))
}

pub fn omit(call: &mut Call) -> Outcome {
    let entries = call.map(0)?;
    call.budget.items(entries.len() + 8)?;
    let mut kept = entries.clone();
    for position in 1..call.arguments.len() {
        kept.remove(call.string(position)?);
    }
    Ok(Value::Map(Arc::new(kept)))
}

pub fn pluck(call: &mut Call) -> Outcome {
    let mut values = Vec::new();
    for position in 1..call.arguments.len() {
        values.extend(call.map(position)?.get(call.string(0)?).cloned());
    }
    Ok(Value::List(values.into()))
}

pub fn keys(call: &mut Call) -> Outcome {
    let mut keys = Vec::new();
    for position in 0..call.arguments.len() {
        let entries = call.map(position)?;
        call.budget.items(entries.len())?;
        keys.extend(entries.keys().cloned().map(Value::String));
    }
    Ok(Value::List(keys.into()))
}

pub fn values(call: &mut Call) -> Outcome {
    let entries = call.map(0)?;
    call.budget.items(entries.len())?;
    Ok(Value::List(entries.values().cloned().collect()))
}

pub fn merge_overwrite(call: &mut Call) -> Outcome {
    call.arguments.iter().try_for_each(|map| call.budget.walk(map))?;
    let mut merged = call.map(0)?.clone();
    call.budget.steps(merged.len())?;
    for position in 1..call.arguments.len() {
        overwrite(&mut merged, call.map(position)?, call.budget)?;
    }
    Ok(Value::Map(Arc::new(merged)))
}

/// Merges `source` into `target`. A value in `source` wins, even if it is empty.
fn overwrite(target: &mut Entries, source: &Entries, budget: &mut Budget) -> Result<(), Error> {
    for (key, value) in source {
        budget.steps(1)?;
        budget.bytes(key.len())?;
        if let (Some(Value::Map(inner)), Value::Map(more)) = (target.get_mut(key), value) {
            // A copy of even a small map takes some hundred bytes.
            budget.steps(inner.len() + 8)?;
            overwrite(Arc::make_mut(inner), more, budget)?;
        } else {
            target.insert(Arc::clone(key), value.clone());
        }
    }
    Ok(())
}
