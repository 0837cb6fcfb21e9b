//! Reading the conditions of a Kubernetes object.

use gotmpl::Value;

use super::{Call, Outcome};

/// Whether an object has a condition that is `True` for its present generation. A Gateway API route has conditions for
/// each of its parents, and then all of them must have it.
pub fn condition(call: &mut Call) -> Outcome {
    let wanted = call.string(0)?;
    call.map(1)?;
    let object = call.value(1);
    let Some(status) = object.field("status") else { return Ok(Value::Bool(false)) };
    call.budget.walk(status)?;
    let generation = object.field("metadata").and_then(|metadata| integer(metadata, "generation"));
    let holds = |holder: &Value| {
        items(holder, "conditions").iter().any(|condition| {
            let is_stale = integer(condition, "observedGeneration").is_some_and(|seen| Some(seen) < generation);
            text(condition, "type") == Some(wanted) && text(condition, "status") == Some("True") && !is_stale
        })
    };
    let parents = items(status, "parents");
    Ok(Value::Bool(holds(status) || (!parents.is_empty() && parents.iter().all(holds))))
}

fn items<'a>(map: &'a Value, name: &str) -> &'a [Value] {
    if let Some(Value::List(items)) = map.field(name) { items } else { &[] }
}

fn text<'a>(map: &'a Value, name: &str) -> Option<&'a str> {
    map.field(name)?.as_str()
}

fn integer(map: &Value, name: &str) -> Option<i64> {
    map.field(name)?.as_int()
}
