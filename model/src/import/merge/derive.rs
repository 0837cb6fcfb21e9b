//! Template strings that give each Component's value without a variable.

use serde_json::Value;

use super::rules::Place;
use crate::import::{draft::Draft, json::printed, names::common};

/// What a template can read besides its variables.
#[derive(Clone, Copy)]
pub(super) enum Input {
    Name,
    Namespace,
    Version,
    TargetPort,
    Port,
}

impl Input {
    fn action(self) -> &'static str {
        match self {
            Self::Name => "{{ .Name }}",
            Self::Namespace => "{{ .Namespace }}",
            Self::Version => "{{ .Version }}",
            Self::TargetPort => "{{ .TargetPort }}",
            Self::Port => "{{ .Port }}",
        }
    }

    fn of(self, draft: &Draft) -> String {
        match self {
            Self::Name => draft.name.clone(),
            Self::Namespace => draft.namespace.clone(),
            Self::Version => draft.image().version.to_owned(),
            Self::TargetPort => printed(&draft.spec["runtime"]["targetPort"]).unwrap_or_default(),
            Self::Port => printed(&draft.spec["runtime"]["port"]).unwrap_or_default(),
        }
    }
}

/// The template string that gives this text as it is.
pub(super) fn literal(text: &str) -> String {
    text.replace("{{", r#"{{ "{{" }}"#)
}

/// Returns a template for a field that identifies the Component, such as a label or a child's name. It is used even if
/// all Components have the same text, so that one which is added later gets labels and objects of its own.
pub(super) fn identity(place: &Place<'_>, drafts: &[&Draft], texts: &[String]) -> Option<String> {
    let holds = |condition: &dyn Fn(&Draft, &str) -> bool| drafts.iter().zip(texts).all(|(d, text)| condition(d, text));
    let field = place.fields.last().copied().unwrap_or_default();
    if place.is_label() && holds(&|draft, text| draft.name == text) {
        return Some(Input::Name.action().to_owned());
    }
    let kinds = place.named_kinds();
    if holds(&|draft, text| kinds.iter().any(|kind| draft.makes(kind, text))) {
        return with(&[Input::Name], drafts, texts);
    }
    if place.fields.ends_with(&["subjects", "namespace"]) && holds(&|draft, text| draft.namespace == text) {
        return Some(Input::Namespace.action().to_owned());
    }
    let is_version = |draft: &Draft, text: &str| {
        !text.is_empty() && draft.image().version == text && !draft.selector_keys.contains(field)
    };
    if place.is_label() && field == "app.kubernetes.io/version" && holds(&is_version) {
        return Some(Input::Version.action().to_owned());
    }
    None
}

/// A template for texts that differ only in what a template can read anyway.
pub(super) fn from_inputs(place: &Place<'_>, drafts: &[&Draft], texts: &[String]) -> Option<String> {
    let mut choices: Vec<&[Input]> = vec![&[Input::Name], &[Input::Namespace], &[Input::Name, Input::Namespace]];
    match place.fields[..] {
        ["runtime", "port"] => return None,
        ["runtime", "targetPort"] => choices.push(&[Input::Port]),
        // A label that selects pods must not change with a version or a port.
        _ if place.is_label() => {}
        _ => choices.extend([&[Input::TargetPort][..], &[Input::Port], &[Input::Version]]),
    }
    choices.into_iter().find_map(|inputs| with(inputs, drafts, texts))
}

/// The template that all texts become once these inputs are taken out of them, if they become the same.
pub(super) fn with(inputs: &[Input], drafts: &[&Draft], texts: &[String]) -> Option<String> {
    // A brace beside an action would change how that is read.
    if texts.iter().any(|text| text.contains(['{', '}'])) {
        return None;
    }
    let template = |(draft, text): (&&Draft, &String)| {
        inputs.iter().fold(text.clone(), |text, input| replace_word(&text, &input.of(draft), input.action()))
    };
    common(drafts.iter().zip(texts).map(template))
}

/// Replaces a word where it is not part of a longer word or number.
fn replace_word(text: &str, word: &str, replacement: &str) -> String {
    if word.is_empty() {
        return text.to_owned();
    }
    let mut result = String::new();
    let mut copied = 0;
    for (start, _) in text.match_indices(word) {
        let end = start + word.len();
        if !text[..start].ends_with(char::is_alphanumeric) && !text[end..].starts_with(char::is_alphanumeric) {
            result.push_str(&text[copied..start]);
            result.push_str(replacement);
            copied = end;
        }
    }
    result + &text[copied..]
}

/// A value that all Components have, as a Template writes it.
pub(super) fn constant(value: &Value) -> Value {
    match value {
        Value::String(text) => literal(text).into(),
        other => other.clone(),
    }
}
