//! Reading JSON, YAML and base64. No error repeats the text, which may be secret.

use std::sync::Arc;

use data_encoding::Encoding;
use gotmpl::Value;
use serde_json::Value as Json;
use serde_saphyr::DuplicateKeyPolicy;

use super::{Call, Error, Outcome, kind};
use crate::language::{MAX_DEPTH, MAX_OUTPUT, scope::convert};

/// The work of reading one byte, which may become a value of its own.
const WORK_PER_BYTE: usize = 16;

fn source<'a>(call: &mut Call<'a>) -> Result<&'a str, Error> {
    let text = call.string(0)?;
    call.budget.bytes(text.len().saturating_mul(WORK_PER_BYTE))?;
    Ok(text)
}

fn give(call: &mut Call, json: &Json) -> Outcome {
    let value = convert(json);
    call.budget.walk(&value)?;
    Ok(value)
}

pub fn json(call: &mut Call) -> Outcome {
    let json = serde_json::from_str(source(call)?).map_err(|error| {
        let place = format!("line {}, column {}", error.line(), error.column());
        Error::plain(format!("{} was given text that is no JSON, at {place}; correct it", call.name))
    })?;
    give(call, &json)
}

/// Reads the first document, by YAML 1.1 as Helm does.
pub fn yaml(call: &mut Call) -> Outcome {
    let text = crate::yaml::blank_unspaced_comments(source(call)?);
    let options = serde_saphyr::options! {
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        legacy_octal_numbers: true,
        budget: serde_saphyr::budget! { max_depth: MAX_DEPTH, max_nodes: 100_000, max_total_scalar_bytes: MAX_OUTPUT },
    };
    let documents: Vec<Json> = serde_saphyr::from_multiple_with_options(&text, options).map_err(|error| {
        let place = error.location().map(|at| format!(", at line {}", at.line())).unwrap_or_default();
        Error::plain(format!("{} was given text that is no YAML, or is too large{place}; correct it", call.name))
    })?;
    // Aliases can make the values much larger than their text.
    let length: usize = documents.iter().map(|document| document.to_string().len()).sum();
    call.budget.bytes(length.saturating_sub(text.len()).saturating_mul(WORK_PER_BYTE))?;
    give(call, documents.first().unwrap_or(&Json::Null))
}

pub fn as_map(call: &Call, value: Value) -> Outcome {
    match value {
        Value::Map(_) => Ok(value),
        Value::Nil => Ok(Value::Map(Arc::default())),
        other => {
            Err(Error::plain(format!("{0} reads a map, not {1}; for a list use {0}Array", call.name, kind(&other))))
        }
    }
}

pub fn as_list(call: &Call, value: Value) -> Outcome {
    match value {
        Value::List(_) => Ok(value),
        Value::Nil => Ok(Value::List(Arc::default())),
        other => Err(Error::plain(format!("{} reads a list, not {}; give it one", call.name, kind(&other)))),
    }
}

/// As in Go, line breaks are passed over.
pub fn bytes(call: &mut Call, encoding: &Encoding) -> Outcome {
    let encoded = call.string(0)?.replace(['\r', '\n'], "");
    let decoded = encoding.decode(encoded.as_bytes()).ok().and_then(|bytes| String::from_utf8(bytes).ok());
    let Some(text) = decoded else {
        return Err(Error::plain(format!(
            "{} was given something that does not decode to text; correct it",
            call.name
        )));
    };
    call.give(&text)
}
