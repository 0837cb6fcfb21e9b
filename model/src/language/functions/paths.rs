//! Paths with `/` between their parts, and URLs. Only the text is looked at.

use std::sync::Arc;

use gotmpl::Value;
use percent_encoding::percent_decode_str;

use super::{Call, Outcome};

pub fn base(path: &str) -> String {
    match path.rsplit('/').find(|part| !part.is_empty()) {
        Some(last) => last.to_owned(),
        None => clean(path),
    }
}

pub fn dir(path: &str) -> String {
    clean(path.rfind('/').map_or("", |slash| &path[..=slash]))
}

pub fn ext(path: &str) -> String {
    let name = path.rsplit('/').next().unwrap_or_default();
    name.rfind('.').map_or("", |dot| &name[dot..]).to_owned()
}

pub fn clean(path: &str) -> String {
    let is_absolute = path.starts_with('/');
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            ".." if parts.last().is_some_and(|last| *last != "..") => drop(parts.pop()),
            ".." if is_absolute => {}
            "" | "." => {}
            _ => parts.push(part),
        }
    }
    match (is_absolute, parts.join("/")) {
        (true, path) => format!("/{path}"),
        (false, path) if path.is_empty() => ".".to_owned(),
        (false, path) => path,
    }
}

/// Takes a URL apart as it is written. A library would also normalize it, and drop a port such as 443.
pub fn parse_url(call: &mut Call) -> Outcome {
    let url = call.string(0)?;
    call.budget.steps(16)?;
    let (rest, fragment) = url.split_once('#').unwrap_or((url, ""));
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (scheme, rest) = rest.split_once(':').filter(|(scheme, _)| is_scheme(scheme)).unwrap_or(("", rest));
    let (authority, path, opaque) = match rest.strip_prefix("//") {
        Some(rest) => {
            let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
            (authority, path, "")
        }
        None if scheme.is_empty() || rest.starts_with('/') => ("", rest, ""),
        None => ("", "", rest),
    };
    let (userinfo, host) = authority.rsplit_once('@').unwrap_or(("", authority));
    let hostname = match host.rsplit_once(':') {
        Some((name, port)) if port.bytes().all(|byte| byte.is_ascii_digit()) => name,
        _ => host,
    };
    let decoded = |text| percent_decode_str(text).decode_utf8_lossy();
    let parts = [
        ("scheme", &*scheme.to_ascii_lowercase()),
        ("userinfo", userinfo),
        ("host", host),
        ("hostname", hostname.trim_matches(['[', ']'])),
        ("path", &decoded(path)),
        ("opaque", opaque),
        ("query", query),
        ("fragment", &decoded(fragment)),
    ];
    Ok(Value::Map(Arc::new(parts.into_iter().map(|(name, part)| (name.into(), Value::String(part.into()))).collect())))
}

fn is_scheme(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
}
