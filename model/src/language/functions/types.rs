//! Tests of a value's type, in Go's names.

use gotmpl::Value;

use super::{Call, Outcome, collections::same};

pub fn kind_of(value: &Value) -> &'static str {
    match value {
        Value::Nil => "invalid",
        Value::Bool(_) => "bool",
        Value::Int(_) | Value::Uint(_) => "int",
        Value::Float(_) => "float64",
        Value::String(_) => "string",
        Value::List(_) => "slice",
        Value::Map(_) => "map",
        Value::Function(_) => "func",
    }
}

pub fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Nil => "<nil>",
        Value::List(_) => "[]interface {}",
        Value::Map(_) => "map[string]interface {}",
        other => kind_of(other),
    }
}

/// In Helm a whole number is an `int`, an `int64` or a `float64`, depending on where it came from. Here it is all three.
pub fn is(call: &mut Call, name_of: fn(&Value) -> &'static str) -> Outcome {
    let wanted = call.string(0)?;
    let name = name_of(call.value(1));
    Ok(Value::Bool(name == wanted || (name == "int" && matches!(wanted, "int64" | "float64"))))
}

pub fn deep_equal(call: &mut Call) -> Outcome {
    call.budget.walk(call.value(0))?;
    let is_same = same(call.value(0), call.value(1), call.budget);
    // A comparison that runs out of steps returns false, so the limit has to be checked here.
    call.budget.steps(0)?;
    Ok(Value::Bool(is_same))
}
