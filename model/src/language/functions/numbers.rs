//! Arithmetic on 64-bit integers, which wraps as Go's does.

use gotmpl::Value;

use super::{Call, Error, Outcome};

pub fn fold(call: &mut Call, combine: fn(i64, i64) -> i64) -> Outcome {
    let mut total = cast(call, 0)?;
    for position in 1..call.arguments.len() {
        total = combine(total, cast(call, position)?);
    }
    Ok(Value::Int(total))
}

pub fn divide(call: &mut Call, divide: fn(i64, i64) -> i64) -> Outcome {
    match (cast(call, 0)?, cast(call, 1)?) {
        (_, 0) => Err(Error::plain(format!("{} divides by zero; test the divisor with if first", call.name))),
        (dividend, divisor) => Ok(Value::Int(divide(dividend, divisor))),
    }
}

pub fn shift(call: &mut Call, by: i64) -> Outcome {
    Ok(Value::Int(cast(call, 0)?.wrapping_add(by)))
}

/// Converts an argument to an integer. As in Helm, a fraction is truncated and anything that is not a number counts as
/// zero.
pub fn cast(call: &mut Call, position: usize) -> Result<i64, Error> {
    Ok(match call.value(position) {
        Value::Nil if !call.arguments.is_empty() => return Err(call.wrong(position, "a fallback with default")),
        Value::Bool(flag) => i64::from(*flag),
        Value::String(_) => parse(call.string(position)?).unwrap_or(0),
        other => other.as_int().unwrap_or(0),
    })
}

/// Parses text as an integer in this base. As in Helm, anything that is not a number counts as zero.
pub fn in_base(call: &mut Call, radix: u32) -> Outcome {
    let text = super::print::plain(call.value(0), call.budget)?;
    call.budget.bytes(text.len())?;
    Ok(Value::Int(i64::from_str_radix(&text, radix).unwrap_or(0)))
}

/// An integer as Go writes them, which may end in `.0`.
fn parse(text: &str) -> Option<i64> {
    let text = match text.split_once('.') {
        Some((whole, zeros)) if !zeros.is_empty() && zeros.bytes().all(|digit| digit == b'0') => whole,
        _ => text,
    };
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    if unsigned.starts_with('_') || unsigned.ends_with('_') || unsigned.contains("__") || unsigned.contains(['+', '-'])
    {
        return None;
    }
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &unsigned[2..]),
        [b'0', b'o' | b'O', ..] => (8, &unsigned[2..]),
        [b'0', b'b' | b'B', ..] => (2, &unsigned[2..]),
        [b'0', ..] => (8, unsigned),
        _ => (10, unsigned),
    };
    let magnitude = i128::from_str_radix(&digits.replace('_', ""), radix).ok()?;
    i64::try_from(if text.starts_with('-') { -magnitude } else { magnitude }).ok()
}
