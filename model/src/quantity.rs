//! Kubernetes quantities, compared by value: `1024Mi` is `1Gi`.

use crate::wording::quoted;

const BILLION: i128 = 1_000_000_000;

/// A quantity in billionths, the finest step that Kubernetes keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Amount(i128);

impl Amount {
    pub const ZERO: Self = Self(0);

    pub fn parse(text: &str) -> Result<Self, String> {
        Self::read(text).ok_or_else(|| format!("{} {}", quoted(text), not_a_quantity(text)))
    }

    pub(crate) const fn whole(units: i64) -> Self {
        Self(units as i128 * BILLION)
    }

    pub(crate) fn plus(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }

    /// Subtracts `other`, and stops at zero.
    pub(crate) fn minus(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0).max(0))
    }

    pub(crate) fn times(self, count: i32) -> Self {
        Self(self.0.saturating_mul(count.into()))
    }

    /// Formats the amount in the units that are usual for this resource, such as `Mi` for `requests.memory`.
    pub(crate) fn show(self, resource: &str) -> String {
        let counts_bytes = ["memory", "storage", "hugepages"].iter().any(|word| resource.contains(word));
        let for_bytes =
            [("Ti", 1 << 40), ("Gi", 1 << 30), ("Mi", 1 << 20), ("G", BILLION), ("M", 1_000_000), ("Ki", 1 << 10)];
        let units = if counts_bytes && self != Self::ZERO { &for_bytes[..] } else { &[] };
        match units.iter().chain(&[("", 1)]).find(|(_, size)| self.0 % (size * BILLION) == 0) {
            Some((unit, size)) => format!("{}{unit}", self.0 / (size * BILLION)),
            None if counts_bytes => format!("{}Mi", (self.0 / BILLION) >> 20),
            None => format!("{}m", self.0 / 1_000_000),
        }
    }

    #[expect(clippy::cast_precision_loss, reason = "bounds need no more than 15 digits")]
    pub fn approximate(self) -> f64 {
        self.0 as f64 / 1e9
    }

    fn read(text: &str) -> Option<Self> {
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let end = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len());
        let (number, suffix) = unsigned.split_at(end);
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
        let (twos, tens) = scale(suffix)?;
        let tens = tens.checked_add(9)?.checked_sub(i32::try_from(fraction.len()).ok()?)?;
        let scaled = digits.checked_mul(1 << twos)?;
        let power = 10_u128.checked_pow(tens.unsigned_abs())?;
        let nanos = if tens < 0 { scaled.div_ceil(power) } else { scaled.checked_mul(power)? };
        let nanos = i128::try_from(nanos).ok()?;
        Some(Self(if text.starts_with('-') { -nanos } else { nanos }))
    }
}

/// Returns the rest of a sentence about a text that is not a quantity. It suggests the unit that the
/// author probably meant.
pub(crate) fn not_a_quantity(text: &str) -> &'static str {
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.' || c == ' ');
    match unit.to_ascii_lowercase().as_str() {
        _ if unit.len() == text.len() => "is not a quantity; write one like 500m, 2, 128Mi or 1.5Gi",
        "k" | "kb" | "ki" | "kib" => "is not a quantity; write the unit as Ki, right after the number",
        "mb" | "mi" | "mib" => "is not a quantity; write the unit as Mi, right after the number, as in 512Mi",
        "g" | "gb" | "gi" | "gib" => "is not a quantity; write the unit as Gi, right after the number, as in 2Gi",
        "t" | "tb" | "ti" | "tib" => "is not a quantity; write the unit as Ti, right after the number",
        _ => "is not a quantity; write one like 500m, 2, 128Mi or 1.5Gi",
    }
}

/// A suffix as powers of two and of ten.
fn scale(suffix: &str) -> Option<(u32, i32)> {
    let binary = (1..).zip(["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]).find(|(_, known)| *known == suffix);
    let decimal = (-3..).zip(["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]).find(|(_, known)| *known == suffix);
    match (binary, decimal) {
        (Some((step, _)), _) => Some((10 * step, 0)),
        (_, Some((step, _))) => Some((0, 3 * step)),
        _ => Some((0, suffix.strip_prefix(['e', 'E'])?.parse().ok()?)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_amount_are_equal() {
        for (left, right) in [("1024Mi", "1Gi"), ("1.5Gi", "1536Mi"), ("1", "1000m"), ("1e3", "1k"), (".5", "500m")] {
            assert_eq!(Amount::parse(left).unwrap(), Amount::parse(right).unwrap(), "{left}");
        }
        assert!(Amount::parse("1G").unwrap() < Amount::parse("1Gi").unwrap());
        assert!(Amount::parse("-1").unwrap() < Amount::ZERO);
    }

    #[test]
    fn other_text_is_refused() {
        for text in ["", "2Gx", "Gi", "1 Gi", "1.2.3", "1K", "1e", "1e999999999999", "--1", "1e2147483647"] {
            assert!(Amount::parse(text).unwrap_err().contains("is not a quantity"), "{text}");
        }
    }
}
