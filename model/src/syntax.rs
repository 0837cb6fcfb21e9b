//! The forms that Kubernetes demands of names, labels and image references. Each error says what would be right.

use std::sync::LazyLock;

use regex::Regex;

use crate::wording::quoted;

fn lower_word(text: &str) -> bool {
    let edge = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.starts_with(edge) && text.ends_with(edge) && text.chars().all(|c| edge(c) || c == '-')
}

fn label_word(text: &str) -> bool {
    let edge = |c: char| c.is_ascii_alphanumeric();
    text.len() <= 63 && text.starts_with(edge) && text.ends_with(edge) && text.chars().all(key_character)
}

fn key_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.')
}

fn demand(holds: bool, text: &str, what: &str, form: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(format!("{} is not a valid {what}; use {form}", quoted(text))) }
}

/// The name of a namespace, container or volume (RFC 1123).
pub fn dns_label(text: &str) -> Result<(), String> {
    let form = "at most 63 lower-case letters, digits and '-', with a letter or digit at each end";
    demand(text.len() <= 63 && lower_word(text), text, "name", form)
}

/// A name that a Service can have (RFC 1035).
pub fn service_name(text: &str) -> Result<(), String> {
    let holds = dns_label(text).is_ok() && text.starts_with(|c: char| c.is_ascii_lowercase());
    let form = "at most 63 lower-case letters, digits and '-', starting with a letter and not ending in '-'";
    demand(holds, text, "name", form)
}

/// The name of most objects, and of a host.
pub fn subdomain(text: &str) -> Result<(), String> {
    let form = "at most 253 lower-case letters, digits, '-' and '.', with a letter or digit at each end of each part";
    demand(text.len() <= 253 && text.split('.').all(lower_word), text, "name", form)
}

/// Checks the name of an object of any kind. The rule is loose enough for RBAC roles, whose names may contain `:`.
pub fn object_name(text: &str) -> Result<(), String> {
    let holds = text.len() <= 253
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| key_character(c) || c == ':');
    demand(holds, text, "name", "at most 253 letters, digits, '-', '_', '.' and ':', starting with a letter or digit")
}

/// The name of a container's port.
pub fn port_name(text: &str) -> Result<(), String> {
    let holds = text.len() <= 15 && lower_word(text) && !text.contains("--") && text.contains(char::is_alphabetic);
    demand(holds, text, "port name", "at most 15 lower-case letters, digits and single '-', with at least one letter")
}

pub fn port_number(text: &str) -> Result<u16, String> {
    let port = text.parse().ok().filter(|port| *port > 0);
    port.ok_or_else(|| format!("{} is not a port; use a number from 1 to 65535", quoted(text)))
}

/// The key of a label or an annotation.
pub fn label_key(text: &str) -> Result<(), String> {
    let holds = match text.split_once('/') {
        Some((prefix, name)) => subdomain(prefix).is_ok() && label_word(name),
        None => label_word(text),
    };
    demand(holds, text, "key", "at most 63 letters, digits, '-', '_' and '.', after an optional \"example.com/\"")
}

pub fn label_value(text: &str) -> Result<(), String> {
    let form = "at most 63 letters, digits, '-', '_' and '.', with a letter or digit at each end";
    demand(text.is_empty() || label_word(text), text, "label value", form)
}

/// A key of a ConfigMap or Secret, which is also a file's name.
pub fn data_key(text: &str) -> Result<(), String> {
    let holds = (1..=253).contains(&text.len()) && text.chars().all(key_character);
    demand(
        holds && text != "." && !text.starts_with(".."),
        text,
        "key",
        "at most 253 letters, digits, '-', '_' and '.'",
    )
}

/// A name that `$(NAME)` and every supported Kubernetes version accept.
pub fn env_name(text: &str) -> Result<(), String> {
    let holds = data_key(text).is_ok() && !text.starts_with(|c: char| c.is_ascii_digit());
    demand(holds, text, "environment variable name", "letters, digits, '-', '_' and '.', not starting with a digit")
}

/// An image reference. The API server takes any text in a Deployment, and leaves the refusal to the kubelet.
pub fn image(text: &str) -> Result<(), String> {
    static REFERENCE: LazyLock<Result<Regex, regex::Error>> = LazyLock::new(|| {
        let host_part = "[a-zA-Z0-9](?:[a-zA-Z0-9-]*[a-zA-Z0-9])?";
        let port = "(?::[0-9]+)";
        let host = format!(r"(?:{host_part}(?:\.{host_part})*|\[[0-9a-fA-F:]+\]){port}?");
        let part = "[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*";
        let tag = "[a-zA-Z0-9_][a-zA-Z0-9_.-]{0,127}";
        let digest = "sha256:[0-9a-f]{64}|sha384:[0-9a-f]{96}|sha512:[0-9a-f]{128}";
        Regex::new(&format!("^(?:{host}/)?{part}(?:/{part})*(?::{tag})?(?:@(?:{digest}))?$"))
    });
    let holds = text.len() <= 520 && REFERENCE.as_ref().is_ok_and(|form| form.is_match(text));
    let form = "[registry/]name[:tag][@digest], with a lower-case name and a tag of letters, digits, '_', '.' and '-'";
    demand(holds, text, "image reference", form)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn image_references_are_held_to_the_registry_grammar() {
        let pinned = format!("ghcr.io/acme/app:1.0@sha256:{}", "a".repeat(64));
        for good in ["nginx", "nginx:1.27", "localhost:5000/a/b_c:V1", "[::1]:5000/app", &pinned] {
            assert_eq!(image(good), Ok(()));
        }
        for bad in ["", "a b", "x:", "Nginx", "nginx:1+2", "nginx:-1", "nginx@sha256:abc", "a//b", "nginx\n"] {
            assert!(image(bad).unwrap_err().contains("not a valid image reference"), "{bad}");
        }
    }

    #[test]
    fn names_end_at_their_limits() {
        assert!(service_name(&"a".repeat(63)).is_ok());
        for bad in [&"a".repeat(64), "a.b", "1web", "web-", ""] {
            assert!(service_name(bad).is_err(), "{bad}");
        }
        assert!(label_key("example.com/a_b").is_ok() && label_key("a/b/c").is_err());
        assert!(label_value("").is_ok() && label_value("1.2.3+abc").is_err());
        assert!(data_key(".env").is_ok() && data_key("..data").is_err());
    }
}
