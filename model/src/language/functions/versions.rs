//! Semantic versions and constraints on them, by Helm's rules. Those differ from Cargo's, and accept `v1.2`.

use std::{cmp::Ordering, sync::Arc};

use gotmpl::Value;

use super::{Call, Error, Outcome};

/// The operators of a constraint. Each comes before its own prefixes, so that the longest one matches.
const OPERATORS: [&str; 11] = [">=", "=>", "<=", "=<", "!=", "~>", ">", "<", "=", "~", "^"];

struct Version<'a> {
    /// Major, minor and patch. One that is not given is 0.
    numbers: [u64; 3],
    /// How many of them are given. In a constraint the others are wildcards.
    given: usize,
    prerelease: &'a str,
    metadata: &'a str,
}

impl<'a> Version<'a> {
    fn parse(text: &'a str, allows_wildcards: bool) -> Option<Self> {
        let (text, metadata) = split_suffix(text.strip_prefix('v').unwrap_or(text), '+')?;
        let (text, prerelease) = split_suffix(text, '-')?;
        let mut version = Self { numbers: [0; 3], given: 0, prerelease, metadata };
        for (position, part) in text.split('.').enumerate() {
            let number = version.numbers.get_mut(position)?;
            if allows_wildcards && matches!(part, "x" | "X" | "*") {
                continue;
            }
            let parsed = part.parse().ok()?;
            if version.given == position {
                *number = parsed;
                version.given += 1;
            }
        }
        Some(version)
    }

    fn compare(&self, other: &Self) -> Ordering {
        // A release comes after its prereleases. Among those, numbers come before words.
        let key = |version: &Self| {
            let part = |part: &str| part.parse::<u64>().map_err(|_| part.to_owned());
            (
                version.numbers,
                version.prerelease.is_empty(),
                version.prerelease.split('.').map(part).collect::<Vec<_>>(),
            )
        };
        key(self).cmp(&key(other))
    }

    /// Compares only the first numbers.
    fn compare_first(&self, other: &Self, count: usize) -> Ordering {
        self.numbers[..count].cmp(&other.numbers[..count])
    }
}

/// Splits off a prerelease or metadata, which must be words with dots between them.
fn split_suffix(text: &str, mark: char) -> Option<(&str, &str)> {
    let Some((text, suffix)) = text.split_once(mark) else { return Some((text, "")) };
    let is_word = |word: &str| !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    suffix.split('.').all(is_word).then_some((text, suffix))
}

struct Comparison<'a> {
    operator: &'a str,
    bound: Version<'a>,
}

impl Comparison<'_> {
    fn holds(&self, version: &Version) -> bool {
        let bound = &self.bound;
        let order = version.compare(bound);
        let is_partial = bound.given < 3;
        let agrees_in = |count: usize| version.compare_first(bound, count).is_eq();
        let order_as_given = if is_partial { version.compare_first(bound, bound.given) } else { order };
        match self.operator {
            ">" => order_as_given.is_gt(),
            "<" => order.is_lt(),
            ">=" | "=>" => order.is_ge(),
            "<=" | "=<" => order_as_given.is_le(),
            "!=" if bound.given == 2 => !agrees_in(2) || version.prerelease != bound.prerelease,
            "!=" => order_as_given.is_ne(),
            "^" => {
                let first_not_zero = bound.numbers.iter().position(|number| *number > 0).unwrap_or(2);
                order.is_ge() && agrees_in((first_not_zero + 1).min(bound.given))
            }
            "~" | "~>" if bound.given == 3 && bound.numbers == [0; 3] => order.is_ge(),
            "" | "=" if !is_partial => order.is_eq(),
            _ => order.is_ge() && agrees_in(bound.given.min(2)),
        }
    }
}

/// Reads comparisons that must all hold, such as `>= 1.2, < 2` or `1.2 - 1.4`.
fn comparisons(text: &str) -> Option<Vec<Comparison<'_>>> {
    let mut all: Vec<Comparison> = Vec::new();
    let mut words = text.split([' ', '\t', '\n', ',']).filter(|word| !word.is_empty());
    while let Some(word) = words.next() {
        let mut operator = OPERATORS.into_iter().find(|operator| word.starts_with(operator)).unwrap_or_default();
        let mut bound = &word[operator.len()..];
        if word == "-" {
            all.last_mut().filter(|lower| lower.operator.is_empty())?.operator = ">=";
            operator = "<=";
            bound = "";
        }
        if bound.is_empty() {
            bound = words.next()?;
        }
        all.push(Comparison { operator, bound: Version::parse(bound, true)? });
    }
    (!all.is_empty()).then_some(all)
}

fn version<'a>(call: &mut Call<'a>, position: usize) -> Result<Version<'a>, Error> {
    Version::parse(call.string(position)?, false).ok_or_else(|| {
        Error::plain(format!("{} was given text that is no version; give it one like 1.2.3 or v1.2", call.name))
    })
}

pub fn compare(call: &mut Call) -> Outcome {
    let constraint = call.string(0)?;
    let version = version(call, 1)?;
    let mut holds = false;
    for alternative in constraint.split("||") {
        let Some(all) = comparisons(alternative) else {
            return Err(Error::plain("semverCompare was given text that is no constraint; give it one like >=1.2, <2"));
        };
        call.budget.steps(all.len().saturating_mul(1 + version.prerelease.len() / 8))?;
        // A prerelease counts only where the constraint names one, as in `>=1.29-0`.
        let is_eligible = version.prerelease.is_empty() || all.iter().any(|one| !one.bound.prerelease.is_empty());
        holds |= is_eligible && all.iter().all(|comparison| comparison.holds(&version));
    }
    Ok(Value::Bool(holds))
}

pub fn parse(call: &mut Call) -> Outcome {
    let version = version(call, 0)?;
    call.budget.steps(8)?;
    let [major, minor, patch] =
        version.numbers.map(|number| i64::try_from(number).map_or(Value::Uint(number), Value::Int));
    let parts = [
        ("Major", major),
        ("Minor", minor),
        ("Patch", patch),
        ("Prerelease", Value::String(version.prerelease.into())),
        ("Metadata", Value::String(version.metadata.into())),
        ("Original", call.value(0).clone()),
    ];
    Ok(Value::Map(Arc::new(parts.into_iter().map(|(name, part)| (name.into(), part)).collect())))
}
