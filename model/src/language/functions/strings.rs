//! Functions of strings. The string that they work on is the last argument, so that it can be piped.

use std::{collections::BTreeSet, sync::Arc};

use base64::Engine;
use gotmpl::Value;
use sha2::{Digest, Sha256};

use super::{Call, Entries, Error, Outcome, print};

/// Go maps one character to one, so `ß` stays as it is and `İ` loses its dot.
pub fn recase<Mapped: ExactSizeIterator<Item = char>>(call: &mut Call, map: fn(char) -> Mapped) -> Outcome {
    let single =
        |c: char| Some(map(c)).filter(|mapped| mapped.len() == 1 || c == 'İ').and_then(|mut mapped| mapped.next());
    let text: String = call.string(0)?.chars().map(|c| single(c).unwrap_or(c)).collect();
    call.give(&text)
}

pub fn trim(call: &mut Call) -> Outcome {
    let text = call.string(0)?;
    call.give(text.trim())
}

pub fn trim_all(call: &mut Call) -> Outcome {
    let mut unwanted = BTreeSet::new();
    unwanted.extend(call.string(0)?.chars());
    let text = call.string(1)?;
    call.give(text.trim_matches(|c| unwanted.contains(&c)))
}

pub fn strip(call: &mut Call, strip: for<'a> fn(&'a str, &str) -> Option<&'a str>) -> Outcome {
    let (part, text) = (call.string(0)?, call.string(1)?);
    call.give(strip(text, part).unwrap_or(text))
}

pub fn test(call: &mut Call, holds: fn(&str, &str) -> bool) -> Outcome {
    let (part, text) = (call.string(0)?, call.string(1)?);
    Ok(Value::Bool(holds(text, part)))
}

pub fn replace(call: &mut Call) -> Outcome {
    let (old, new, text) = (call.string(0)?, call.string(1)?, call.string(2)?);
    call.build(|out| {
        let mut pieces = text.split(old);
        out.push(pieces.next().unwrap_or_default())?;
        pieces.try_for_each(|piece| out.push(new).and_then(|()| out.push(piece)))
    })
}

/// Counts bytes as Helm does, but drops a character rather than cut it in two.
pub fn trunc(call: &mut Call) -> Outcome {
    let (length, text) = (call.integer(0)?, call.string(1)?);
    let kept = usize::try_from(length.unsigned_abs()).unwrap_or(usize::MAX).min(text.len());
    let part = if length < 0 {
        &text[text.ceil_char_boundary(text.len() - kept)..]
    } else {
        &text[..text.floor_char_boundary(kept)]
    };
    call.give(part)
}

pub fn indent(call: &mut Call, first: &str) -> Outcome {
    let width = usize::try_from(call.integer(0)?).map_err(|_| call.wrong(0, "one that is not negative"))?;
    let text = call.string(1)?;
    call.build(|out| {
        text.split('\n').enumerate().try_for_each(|(number, line)| {
            out.push(if number == 0 { first } else { "\n" })?;
            out.repeat(" ", width)?;
            out.push(line)
        })
    })
}

pub fn split_list(call: &mut Call) -> Outcome {
    let (separator, text) = (call.string(0)?, call.string(1)?);
    let pieces = || text.split(separator).filter(|piece| !(separator.is_empty() && piece.is_empty()));
    call.budget.steps(pieces().count())?;
    Ok(Value::List(pieces().map(|piece| Value::String(piece.into())).collect()))
}

pub fn b64enc(call: &mut Call) -> Outcome {
    let text = call.string(0)?;
    call.budget.room_for(text.len())?;
    call.give(&base64::engine::general_purpose::STANDARD.encode(text))
}

pub fn b32enc(call: &mut Call) -> Outcome {
    let text = call.string(0)?;
    call.budget.room_for(text.len())?;
    call.give(&data_encoding::BASE32.encode(text.as_bytes()))
}

pub fn sha256sum(call: &mut Call) -> Outcome {
    checksum::<Sha256>(call)
}

pub fn checksum<Hash: Digest>(call: &mut Call) -> Outcome {
    let digest = Hash::digest(call.string(0)?);
    call.give(&hex::encode(digest))
}

/// Applies a function that makes a string at most a few times as long.
pub fn map(call: &mut Call, change: fn(&str) -> String) -> Outcome {
    let text = call.string(0)?;
    call.budget.room_for(text.len())?;
    call.give(&change(text))
}

pub fn repeat(call: &mut Call) -> Outcome {
    let times = usize::try_from(call.integer(0)?).map_err(|_| call.wrong(0, "one that is not negative"))?;
    let text = call.string(1)?;
    // Repeating an empty string would take time without ever reaching the output limit.
    call.build(|out| out.repeat(text, if text.is_empty() { 0 } else { times }))
}

/// Counts bytes as Helm does, but drops a character rather than cut it in two.
pub fn substr(call: &mut Call) -> Outcome {
    let start = usize::try_from(call.integer(0)?).unwrap_or(0);
    let text = call.string(2)?;
    let end = usize::try_from(call.integer(1)?).map_or(text.len(), |end| end.min(text.len()));
    if start > end {
        return Err(Error::plain("substr was given a position that is out of range; test with len first"));
    }
    call.give(text.get(text.ceil_char_boundary(start)..text.floor_char_boundary(end)).unwrap_or_default())
}

pub fn abbrev(call: &mut Call) -> Outcome {
    let width = usize::try_from(call.integer(0)?).unwrap_or(0);
    let text = call.string(1)?;
    if width < 4 || text.len() <= width {
        return call.give(text);
    }
    call.give(&format!("{}...", &text[..text.floor_char_boundary(width - 3)]))
}

/// `wrap WIDTH S` leaves a long word whole, and `wrapWith WIDTH BREAK S` cuts it.
pub fn wrap(call: &mut Call) -> Outcome {
    let width = usize::try_from(call.integer(0)?).unwrap_or(0).max(1);
    let cuts_words = call.arguments.len() == 3;
    let line_break = if cuts_words { call.string(1)? } else { "" };
    let line_break = if line_break.is_empty() { "\n" } else { line_break };
    let mut rest = call.string(call.arguments.len() - 1)?;
    call.build(|out| {
        while rest.len() > width {
            if let Some(unindented) = rest.strip_prefix(' ') {
                rest = unindented;
                continue;
            }
            let full = rest.ceil_char_boundary(width);
            let (line, next) = match rest.as_bytes()[..=width].iter().rposition(|byte| *byte == b' ') {
                Some(space) => (space, space + 1),
                None if cuts_words => (full, full),
                None => match rest[full..].find(' ') {
                    Some(space) => (full + space, full + space + 1),
                    None => break,
                },
            };
            out.push(&rest[..line])?;
            out.push(line_break)?;
            rest = &rest[next..];
        }
        out.push(rest)
    })
}

pub fn cat(call: &mut Call) -> Outcome {
    print::each(call, |text| Ok(text.to_owned()))
}

pub fn plural(call: &mut Call) -> Outcome {
    let text = call.string(usize::from(call.integer(2)? != 1))?;
    call.give(text)
}

/// `split SEP S` and `splitn SEP N S` give a map with the keys `_0`, `_1` and so on.
pub fn split(call: &mut Call) -> Outcome {
    let separator = call.string(0)?;
    let mut most = usize::MAX;
    if call.arguments.len() == 3 {
        most = usize::try_from(call.integer(1)?).unwrap_or(usize::MAX);
    }
    let text = call.string(call.arguments.len() - 1)?;
    // With an empty separator Rust also gives an empty piece at each end.
    let pieces = text.splitn(most.saturating_add(usize::from(separator.is_empty())), separator);
    let pieces = pieces.filter(|piece| !(separator.is_empty() && piece.is_empty())).take(most);
    let mut entries = Entries::new();
    for (number, piece) in pieces.enumerate() {
        call.budget.steps(2)?;
        entries.insert(format!("_{number}").into(), Value::String(piece.into()));
    }
    Ok(Value::Map(Arc::new(entries)))
}
