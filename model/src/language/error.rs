//! Why a template does not compile or render.

use std::fmt;

use gotmpl::TemplateError;

use crate::wording::clip;

/// One line that says what is wrong and what would be right.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(Reason);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Reason {
    /// A message that contains none of the user's text.
    Plain(String),
    /// May hold a name from the source, or a value.
    Revealing { message: String, redacted: String },
    /// The path of a missing value, or several joined by [`EITHER`] if it may have come from any of them.
    Missing(String),
}

/// The separator between the alternative paths of a missing value.
pub(super) const EITHER: &str = " or ";

impl Error {
    /// The path, such as `.Stack.Variables.tier`, when a missing value is the cause.
    pub fn missing(&self) -> Option<&str> {
        match &self.0 {
            Reason::Missing(paths) => paths.split(EITHER).next(),
            _ => None,
        }
    }

    /// A form that holds no rendered value and no source text.
    pub fn redacted(&self) -> String {
        match &self.0 {
            Reason::Plain(message) | Reason::Revealing { redacted: message, .. } => message.clone(),
            Reason::Missing(_) => {
                "the template uses a missing value; set it, or give a fallback with default".to_owned()
            }
        }
    }

    pub(super) fn plain(message: impl Into<String>) -> Self {
        Self(Reason::Plain(message.into()))
    }

    pub(super) fn revealing(message: &str, redacted: impl Into<String>) -> Self {
        let message = clip(message.trim(), 500).replace(|c: char| c.is_control(), " ");
        Self(Reason::Revealing { message, redacted: redacted.into() })
    }

    pub(super) fn absent(path: &str) -> Self {
        Self(Reason::Missing(path.to_owned()))
    }

    /// A mistake in the source. `what` may hold names from it.
    pub(super) fn syntax(line: usize, what: &str) -> Self {
        let redacted = format!("the template does not parse at line {line}");
        Self::revealing(&format!("{redacted}: {what}"), redacted)
    }
}

impl From<TemplateError> for Error {
    fn from(error: TemplateError) -> Self {
        match error {
            TemplateError::Parse { line, message, .. } | TemplateError::Lex { line, message, .. } => {
                // The parser's message quotes the source after these separators, so that part is cut off.
                let what = message.split(" (\"").next().and_then(|what| what.split(": ").next()).unwrap_or_default();
                Self::syntax(
                    line,
                    &format!("{what}; correct the action, or write {{{{ \"{{{{\" }}}} for literal braces"),
                )
            }
            TemplateError::NotIterable(kind) => {
                Self::plain(format!("range cannot go over a {kind}; give it a list, a map or a whole number"))
            }
            TemplateError::Exec(message) => Self::revealing(&message, "the template cannot be rendered"),
            other => Self::revealing(&other.to_string(), "the template cannot be rendered"),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Reason::Plain(message) | Reason::Revealing { message, .. } => f.write_str(message),
            Reason::Missing(path) => write!(f, "{path} has no value; set it, or give a fallback with default"),
        }
    }
}

impl std::error::Error for Error {}
