//! Changes of a text's case, word by word.

/// Converts a character to upper case. As in Go, one that would become several characters stays as it is.
fn upper(c: char) -> char {
    let mut mapped = c.to_uppercase();
    if mapped.len() == 1 { mapped.next().unwrap_or(c) } else { c }
}

fn lower(c: char) -> char {
    c.to_lowercase().next().unwrap_or(c)
}

fn is_connector(c: char) -> bool {
    c == '-' || c == '_' || c.is_whitespace()
}

/// Changes each character that comes first, or after a separator.
fn at_word_starts(text: &str, is_separator: fn(char) -> bool, change: fn(char) -> char) -> String {
    let previous = [' '].into_iter().chain(text.chars());
    previous.zip(text.chars()).map(|(previous, c)| if is_separator(previous) { change(c) } else { c }).collect()
}

pub fn title(text: &str) -> String {
    at_word_starts(text, |c| c.is_whitespace() || (c.is_ascii() && !c.is_alphanumeric() && c != '_'), upper)
}

pub fn untitle(text: &str) -> String {
    at_word_starts(text, char::is_whitespace, lower)
}

pub fn initials(text: &str) -> String {
    text.split_whitespace().filter_map(|word| word.chars().next()).collect()
}

/// `http_server` becomes `HttpServer`. Of the connectors before a word only the last is dropped, and none at either end.
pub fn camel(text: &str) -> String {
    let words = text.trim_start_matches(is_connector);
    let mut result = text[..text.len() - words.len()].to_owned();
    let mut previous = None;
    // The capitals that a word begins with, as in `HTTP`, count as one.
    let mut in_capitals = false;
    for c in words.chars() {
        if is_connector(c) {
            result.push(c);
        } else if previous.is_none_or(is_connector) {
            if previous.is_some() {
                result.pop();
            }
            in_capitals = c.is_uppercase();
            result.push(upper(c));
        } else {
            in_capitals &= c.is_uppercase();
            result.push(if in_capitals { lower(c) } else { c });
        }
        previous = Some(c);
    }
    result
}

/// `HTTPServer` becomes `http_server`. A number is a word of its own only with small letters after it, as in `http_2xx`.
pub fn separated(text: &str, separator: char) -> String {
    let chars: Vec<char> = text.chars().collect();
    let mut result = String::new();
    let mut in_number_word = false;
    for (position, &c) in chars.iter().enumerate() {
        let previous = position.checked_sub(1).map_or(' ', |position| chars[position]);
        let mut following = chars[position + 1..].iter();
        let starts_word = if c.is_uppercase() {
            previous.is_alphanumeric()
                && (!previous.is_uppercase() || following.next().is_some_and(|c| c.is_lowercase()))
        } else if c.is_numeric() && previous.is_alphabetic() && !in_number_word {
            following.find(|c| !c.is_numeric()).is_some_and(|c| c.is_lowercase())
        } else {
            false
        };
        if starts_word || !previous.is_alphanumeric() {
            in_number_word = c.is_numeric();
        }
        if starts_word {
            result.push(separator);
        }
        result.push(if is_connector(c) { separator } else { lower(c) });
    }
    result
}
