//! What an unquoted YAML scalar means to kubectl, which follows YAML 1.1 and then converts to JSON.

use base64::Engine;
use serde_json::Number;

use super::Content;

/// A scalar without quotes or a tag.
pub fn plain(text: &str) -> Result<Content, String> {
    Ok(match text {
        "" | "~" | "null" | "Null" | "NULL" => Content::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => Content::Bool(true),
        "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => Content::Bool(false),
        _ if not_finite(text) => return Err("Kubernetes has no infinity or NaN; quote it if it is text".to_owned()),
        _ => number(text).map_or_else(|| Content::Text(text.into()), Content::Number),
    })
}

/// A scalar with one of YAML's own tags, such as `!!str`.
pub fn tagged(tag: &str, text: &str) -> Result<Content, String> {
    match tag {
        "binary" => {
            let bytes = base64::engine::general_purpose::STANDARD.decode(text.replace(['\r', '\n'], ""));
            let bytes = bytes.map_err(|_| "this !!binary value is not base64")?;
            Ok(Content::Text(String::from_utf8_lossy(&bytes).into()))
        }
        "null" | "bool" | "int" | "float" => match (tag, plain(text)?) {
            ("null", content @ Content::Null)
            | ("bool", content @ Content::Bool(_))
            | ("float", content @ Content::Number(_)) => Ok(content),
            ("int", Content::Number(number)) if !number.is_f64() => Ok(Content::Number(number)),
            _ => Err(format!("this value is no !!{tag}; remove the tag")),
        },
        _ => Ok(Content::Text(text.into())),
    }
}

fn not_finite(text: &str) -> bool {
    matches!(text, ".nan" | ".NaN" | ".NAN")
        || matches!(text.strip_prefix(['+', '-']).unwrap_or(text), ".inf" | ".Inf" | ".INF")
}

fn number(text: &str) -> Option<Number> {
    if !text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) {
        return None;
    }
    let text = text.replace('_', "");
    if let Some(integer) = integer(&text) {
        return Some(integer);
    }
    // Rust would also parse `-inf` and `+nan`, which are text in YAML.
    if !text.chars().all(|c| c.is_ascii_digit() || "+-.eE".contains(c)) {
        return None;
    }
    float(text.parse().ok()?)
}

/// Parses an integer with Go's prefixes: `0x1f`, `0b11`, `0o17`, and `017` for octal too.
fn integer(text: &str) -> Option<Number> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &unsigned[2..]),
        [b'0', b'o' | b'O', ..] => (8, &unsigned[2..]),
        [b'0', b'b' | b'B', ..] => (2, &unsigned[2..]),
        [b'0', _, ..] => (8, &unsigned[1..]),
        _ => (10, unsigned),
    };
    if digits.starts_with('+') {
        return None;
    }
    let size = i128::from(u64::from_str_radix(digits, radix).ok()?);
    Number::from_i128(if text.starts_with('-') { -size } else { size })
}

/// Go writes a whole float without its point, so `2.0` reaches the API server as an integer.
pub fn float(value: f64) -> Option<Number> {
    value.to_string().parse::<i64>().ok().map(Number::from).or_else(|| Number::from_f64(value))
}
