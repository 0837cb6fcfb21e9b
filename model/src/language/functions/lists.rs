//! Functions that reorder, filter and make lists.

use gotmpl::Value;

use super::{
    Budget, Call, Error, Outcome,
    collections::{joined, same},
    print,
};

pub fn rest(call: &mut Call) -> Outcome {
    joined(call, &[call.list(0)?.get(1..).unwrap_or_default()])
}

pub fn initial(call: &mut Call) -> Outcome {
    joined(call, &[call.list(0)?.split_last().map_or(&[], |(_, initial)| initial)])
}

pub fn prepend(call: &mut Call) -> Outcome {
    joined(call, &[std::slice::from_ref(call.value(1)), call.list(0)?])
}

pub fn reverse(call: &mut Call) -> Outcome {
    let items = call.list(0)?;
    call.budget.items(items.len())?;
    Ok(Value::List(items.iter().rev().cloned().collect()))
}

pub fn compact(call: &mut Call) -> Outcome {
    let items = call.list(0)?;
    call.budget.items(items.len())?;
    Ok(Value::List(items.iter().filter(|item| item.is_truthy()).cloned().collect()))
}

fn is_among(value: &Value, others: &[Value], budget: &mut Budget) -> Result<bool, Error> {
    budget.items(1)?;
    for other in others {
        budget.walk(other)?;
        if same(value, other, budget) {
            return Ok(true);
        }
    }
    // A comparison that runs out of steps returns false, so the limit has to be checked here.
    budget.steps(0).map(|()| false)
}

pub fn uniq(call: &mut Call) -> Outcome {
    let mut kept = Vec::new();
    for item in call.list(0)? {
        if !is_among(item, &kept, call.budget)? {
            kept.push(item.clone());
        }
    }
    Ok(Value::List(kept.into()))
}

pub fn without(call: &mut Call) -> Outcome {
    let mut kept = Vec::new();
    for item in call.list(0)? {
        if !is_among(item, &call.arguments[1..], call.budget)? {
            kept.push(item.clone());
        }
    }
    Ok(Value::List(kept.into()))
}

pub fn chunk(call: &mut Call) -> Outcome {
    let size = usize::try_from(call.integer(0)?).unwrap_or(0);
    if size == 0 {
        return Err(call.wrong(0, "one that is 1 or more"));
    }
    let items = call.list(1)?;
    call.budget.steps(items.len())?;
    let chunks = Value::List(items.chunks(size).map(|chunk| Value::List(chunk.into())).collect());
    call.budget.walk(&chunks)?;
    Ok(chunks)
}

/// As in Helm, a single value counts as a list of one, and missing items are left out.
fn strings(call: &mut Call) -> Result<Vec<Value>, Error> {
    let items = call.list(0).unwrap_or(std::slice::from_ref(call.value(0)));
    call.budget.steps(items.len())?;
    let mut strings = Vec::new();
    for item in items.iter().filter(|item| !matches!(item, Value::Nil)) {
        let text = print::plain(item, call.budget)?;
        call.budget.bytes(text.len())?;
        strings.push(if item.as_str().is_some() { item.clone() } else { Value::String(text.into()) });
    }
    Ok(strings)
}

pub fn to_strings(call: &mut Call) -> Outcome {
    Ok(Value::List(strings(call)?.into()))
}

pub fn sort_alpha(call: &mut Call) -> Outcome {
    let mut strings = strings(call)?;
    strings.sort_by(|left, right| left.as_str().cmp(&right.as_str()));
    Ok(Value::List(strings.into()))
}

/// The numbers from `start` up to but without `stop`. There are none if the step leads away from it.
fn numbers(start: i64, stop: i64, step: i64, budget: &mut Budget) -> Result<Vec<Value>, Error> {
    let mut numbers = Vec::new();
    let mut next = Some(start);
    while let Some(number) = next
        && ((step > 0 && number < stop) || (step < 0 && number > stop))
    {
        budget.items(1)?;
        numbers.push(Value::Int(number));
        next = number.checked_add(step);
    }
    Ok(numbers)
}

pub fn until(call: &mut Call) -> Outcome {
    let stop = call.integer(0)?;
    Ok(Value::List(numbers(0, stop, stop.signum(), call.budget)?.into()))
}

pub fn until_step(call: &mut Call) -> Outcome {
    Ok(Value::List(numbers(call.integer(0)?, call.integer(1)?, call.integer(2)?, call.budget)?.into()))
}

/// `seq [START [STEP]] END` gives text, as the shell's command does, with the end included.
pub fn seq(call: &mut Call) -> Outcome {
    let count = call.arguments.len();
    let start = if count > 1 { call.integer(0)? } else { 1 };
    let end = call.integer(count - 1)?;
    let direction = if end < start { -1 } else { 1 };
    let step = if count == 3 { call.integer(1)? } else { direction };
    let numbers = numbers(start, end.saturating_add(direction), step, call.budget)?;
    call.build(|out| print::separated(&numbers, " ", out, |number, out| out.push(&number.to_string())))
}
