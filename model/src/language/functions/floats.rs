//! Arithmetic on fractions. As in Helm it is decimal, so that `addf 0.1 0.2` is `0.3`.

use gotmpl::Value;
use num_bigint::{BigInt, Sign};

use super::{Call, Error, Outcome};

/// The digits after the point that a division keeps.
const QUOTIENT_DIGITS: i32 = 16;

/// `digits` times ten to the power of `exponent`.
pub struct Decimal {
    digits: BigInt,
    exponent: i32,
}

impl Decimal {
    /// The shortest decimal that reads back as this number.
    fn of(number: f64) -> Self {
        let text = format!("{number:e}");
        let (mantissa, exponent) = text.split_once('e').unwrap_or_default();
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        Self {
            digits: format!("{whole}{fraction}").parse().unwrap_or_default(),
            exponent: exponent.parse().unwrap_or(0) - i32::try_from(fraction.len()).unwrap_or(0),
        }
    }

    /// Returns the digits scaled to `exponent`, which must not be larger than the number's own.
    fn scaled(&self, exponent: i32) -> BigInt {
        &self.digits * BigInt::from(10).pow(self.exponent.abs_diff(exponent))
    }

    #[expect(clippy::unnecessary_wraps, reason = "all operations have one signature")]
    pub fn add(&self, other: &Self) -> Option<Self> {
        let exponent = self.exponent.min(other.exponent);
        Some(Self { digits: self.scaled(exponent) + other.scaled(exponent), exponent })
    }

    pub fn subtract(&self, other: &Self) -> Option<Self> {
        self.add(&Self { digits: -&other.digits, exponent: other.exponent })
    }

    #[expect(clippy::unnecessary_wraps, reason = "all operations have one signature")]
    pub fn multiply(&self, other: &Self) -> Option<Self> {
        Some(Self { digits: &self.digits * &other.digits, exponent: self.exponent.saturating_add(other.exponent) })
    }

    /// Rounds half away from zero. Returns none for a division by zero.
    pub fn divide(&self, other: &Self) -> Option<Self> {
        let shifted = Self { digits: self.digits.clone(), exponent: self.exponent + QUOTIENT_DIGITS };
        let exponent = shifted.exponent.min(other.exponent);
        let doubled: BigInt = (shifted.scaled(exponent) * 2_i32).checked_div(&other.scaled(exponent))?;
        let away_from_zero = if doubled.sign() == Sign::Minus { -1 } else { 1 };
        Some(Self { digits: (doubled + away_from_zero) / 2, exponent: -QUOTIENT_DIGITS })
    }

    fn to_float(&self) -> f64 {
        format!("{}e{}", self.digits, self.exponent).parse().unwrap_or(f64::NAN)
    }
}

/// Converts an argument to a float. As in Helm, anything that is not a number counts as zero.
fn cast(call: &mut Call, position: usize) -> Result<f64, Error> {
    let number = match call.value(position) {
        Value::Bool(flag) => f64::from(*flag),
        Value::String(_) => call.string(position)?.parse().unwrap_or(0.0),
        other => other.as_float().unwrap_or(0.0),
    };
    finite(call, number)
}

fn finite(call: &Call, number: f64) -> Result<f64, Error> {
    if number.is_finite() {
        return Ok(number);
    }
    Err(Error::plain(format!("{} meets a number that is too large, or none at all; use smaller ones", call.name)))
}

pub fn fold(call: &mut Call, combine: fn(&Decimal, &Decimal) -> Option<Decimal>) -> Outcome {
    let mut total = Decimal::of(cast(call, 0)?);
    for position in 1..call.arguments.len() {
        let Some(next) = combine(&total, &Decimal::of(cast(call, position)?)) else {
            return Err(Error::plain(format!("{} divides by zero; test the divisor with if first", call.name)));
        };
        call.budget.bytes(usize::try_from(next.digits.bits()).unwrap_or(usize::MAX))?;
        total = next;
    }
    finite(call, total.to_float()).map(Value::Float)
}

pub fn add_one(call: &mut Call) -> Outcome {
    let arguments = [call.value(0).clone(), Value::Int(1)];
    fold(&mut Call { name: call.name, arguments: &arguments, budget: call.budget }, Decimal::add)
}

pub fn pick(call: &mut Call, pick: fn(f64, f64) -> f64) -> Outcome {
    let mut picked = cast(call, 0)?;
    for position in 1..call.arguments.len() {
        picked = pick(picked, cast(call, position)?);
    }
    Ok(Value::Float(picked))
}

pub fn map(call: &mut Call, change: fn(f64) -> f64) -> Outcome {
    Ok(Value::Float(change(cast(call, 0)?)))
}

/// `round NUMBER PLACES [THRESHOLD]`. Helm rounds every negative fraction down, and so does this.
pub fn round(call: &mut Call) -> Outcome {
    let scale = 10_f64.powi(i32::try_from(call.integer(1)?).unwrap_or(i32::MAX));
    let threshold = if call.arguments.len() == 3 { cast(call, 2)? } else { 0.5 };
    let scaled = cast(call, 0)? * scale;
    let rounded = if scaled.fract() >= threshold { scaled.ceil() } else { scaled.floor() };
    finite(call, rounded / scale).map(Value::Float)
}
