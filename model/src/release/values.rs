//! `.Values`: the chart's defaults, then `valuesFrom`, then the inline values.

use std::collections::BTreeMap;

use serde_json::{Map, Value, value::RawValue};
use serde_saphyr::DuplicateKeyPolicy;

use super::set;
use crate::{
    Cause, Id, Kind, Path, Problem, bulk,
    observed::{Entries, HelmRelease, ValuesReference},
    problem::Step,
};

/// The entries of each ConfigMap and Secret. One that is not in this map does not exist.
pub type Contents = BTreeMap<Id, Entries>;

type Values = Map<String, Value>;

/// Merges the values as Flux and Helm do. The error never repeats anything that a source holds.
pub fn merged(
    mut defaults: Values,
    release: &HelmRelease,
    contents: &Contents,
    with_secrets: bool,
) -> Result<Values, Problem> {
    let mut given = Values::new();
    let mut inline = inline(release)?;
    for (index, (reference, id)) in release.spec.values_from.iter().zip(release.sources()).enumerate() {
        if with_secrets || id.kind != Kind::Secret {
            add(&mut given, &mut inline, reference, &id, contents)
                .map_err(|why| Problem::new(Cause::Waiting, Path::new("spec.valuesFrom").index(index), why))?;
        }
    }
    merge(&mut given, inline, false);
    merge(&mut defaults, given, true);
    Ok(defaults)
}

fn inline(release: &HelmRelease) -> Result<Values, Problem> {
    let json = release.spec.values.as_deref().map_or("{}", RawValue::get);
    let unreadable = |why| Problem::new(Cause::Waiting, "spec.values", why);
    bulk::check(json).map_err(unreadable)?;
    serde_json::from_str(json).map_err(|_| unreadable("is nested too deeply to be read"))
}

fn add(
    values: &mut Values,
    inline: &mut Values,
    reference: &ValuesReference,
    id: &Id,
    contents: &Contents,
) -> Result<(), String> {
    let key = if reference.values_key.is_empty() { "values.yaml" } else { &reference.values_key };
    let bytes = match contents.get(id).map(|entries| entries.get(key)) {
        Some(Some(bytes)) => bytes,
        _ if reference.optional => return Ok(()),
        Some(None) => return Err(format!("{id} has no key {key:?}; add it, or set `optional`")),
        None => return Err(format!("{id} does not exist; create it, or set `optional`")),
    };
    let text = String::from_utf8_lossy(bytes);
    if reference.target_path.is_empty() {
        merge(values, parse(&text).ok_or_else(|| format!("the key {key:?} of {id} is not a YAML map"))?, false);
        return Ok(());
    }
    let assign = |values: &mut Values| set::assign(values, &reference.target_path, &text, reference.literal);
    let wins = set::parents(&reference.target_path).is_some_and(|parents| only_inline(values, inline, &parents));
    merge(values, inline.clone(), false);
    assign(values).and_then(|()| if wins { assign(inline) } else { Some(()) }).ok_or_else(|| {
        format!("the key {key:?} of {id} and `targetPath` are not in Helm's --set syntax; `literal` takes any value")
    })
}

/// Whether a path leads through a map or list that comes from the inline values alone. Flux merges those in before
/// a `targetPath` without copying them, so it then sets the value in the inline values too.
fn only_inline(values: &Values, inline: &Values, path: &[Step]) -> bool {
    let [Step::Field(name), rest @ ..] = path else { return false };
    match (values.get(name.as_str()), inline.get(name.as_str())) {
        (Some(Value::Object(values)), Some(Value::Object(inline))) => only_inline(values, inline, rest),
        (_, inline) => matches!(inline, Some(Value::Object(_) | Value::Array(_))),
    }
}

fn parse(yaml: &str) -> Option<Values> {
    let options = serde_saphyr::options! {
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        legacy_octal_numbers: true,
        // Charts often use one YAML anchor many times, so the ratio is not limited. The absolute limits still hold.
        budget: serde_saphyr::budget! { enforce_alias_anchor_ratio: false },
    };
    let yaml = crate::yaml::blank_unspaced_comments(yaml);
    match serde_saphyr::from_multiple_with_options(&yaml, options).ok()?.into_iter().next() {
        None | Some(Value::Null) => Some(Values::new()),
        Some(Value::Object(values)) => Some(values),
        Some(_) => None,
    }
}

/// Merges maps deeply, and replaces all other values. Over a chart's defaults, Helm lets a null remove the key.
fn merge(base: &mut Values, over: Values, null_removes: bool) {
    for (key, value) in over {
        match (base.get_mut(&key), value) {
            (Some(Value::Object(base)), Value::Object(over)) => merge(base, over, null_removes),
            (Some(_), Value::Null) if null_removes => drop(base.remove(&key)),
            (_, value) => drop(base.insert(key, value)),
        }
    }
}
