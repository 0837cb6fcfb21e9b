//! Problems with their positions in files, printed as a compiler would or as JSON.

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use serde::Serialize;
use stackgate_model::checks::Code;
use stackgate_model::wording::{clip, count};
use stackgate_model::{Id, Kind, Path, Problem};

use super::excerpt::{Excerpt, Source};
use super::input::Input;
use super::metadata;
use crate::files::{Node, Span};
use crate::output::one_line;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Key {
    pub kind: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    pub name: String,
}

impl Key {
    pub fn id(&self, kind: Kind) -> Id {
        kind.id(self.namespace.as_deref().unwrap_or_default(), &self.name)
    }
}

/// Formats the key as `Component shop/web`.
impl std::fmt::Display for Key {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let namespace = self.namespace.as_ref().map(|namespace| format!("{namespace}/")).unwrap_or_default();
        f.write_str(&one_line(&clip(&format!("{} {namespace}{}", self.kind, self.name), 200)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
}

#[derive(Clone, Debug, Serialize)]
pub struct Diagnostic {
    pub severity: Severity,
    pub code: &'static str,
    #[serde(skip)]
    pub file: usize,
    #[serde(skip)]
    pub span: Span,
    pub object: Option<Key>,
    pub field: Option<String>,
    pub message: String,
}

impl Diagnostic {
    pub fn new(refuses: bool, file: usize, span: Span, message: &str) -> Self {
        let severity = if refuses { Severity::Error } else { Severity::Warning };
        Self {
            severity,
            code: Code::Input.as_str(),
            file,
            span,
            object: None,
            field: None,
            message: message.to_owned(),
        }
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    /// Returns the key for finding duplicates: the position and the message, but not the severity.
    pub fn finding(&self) -> (usize, Span, &str) {
        (self.file, self.span, &self.message)
    }

    pub fn of(problem: &Problem, file: usize, document: &Node) -> Self {
        let field = (problem.path != Path::default()).then(|| metadata::reported_path(&problem.path).to_string());
        Self {
            field,
            code: Code::of(problem),
            ..Self::new(problem.cause.refuses(), file, document.locate(&problem.path), &problem.message)
        }
    }
}

#[derive(Serialize)]
pub(super) struct Placed {
    pub file: String,
    pub line: usize,
    pub column: usize,
    #[serde(flatten)]
    pub diagnostic: Diagnostic,
    #[serde(skip)]
    excerpt: Excerpt,
}

/// The outcome of a check. This is also the JSON output.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub errors: usize,
    pub warnings: usize,
    checked: usize,
    passed_over: usize,
    pub(super) problems: Vec<Placed>,
    cluster_only: Vec<&'static str>,
}

impl Report {
    pub fn new(input: &Input, mut diagnostics: Vec<Diagnostic>, cluster_only: Vec<&'static str>) -> Self {
        diagnostics.sort_by_key(|diagnostic| (diagnostic.file, diagnostic.span));
        let errors = diagnostics.iter().filter(|diagnostic| diagnostic.is_error()).count();
        let mut problems = Vec::new();
        for in_file in diagnostics.chunk_by(|a, b| a.file == b.file) {
            let file = &input.files[in_file[0].file];
            let source = Source::new(&file.parsed.text, input.secrets(file));
            problems.extend(in_file.iter().cloned().map(|diagnostic| {
                let excerpt = source.excerpt(diagnostic.span);
                Placed { file: file.name.clone(), line: excerpt.line, column: excerpt.column, diagnostic, excerpt }
            }));
        }
        let checked = input.objects.len();
        let passed_over = input.others;
        Self { errors, warnings: problems.len() - errors, checked, passed_over, problems, cluster_only }
    }

    pub fn problems(&self, colour: bool) -> String {
        let renderer = if colour { Renderer::styled() } else { Renderer::plain() };
        self.problems.iter().map(|problem| problem.render(&renderer) + "\n\n").collect()
    }

    pub fn summary(&self) -> String {
        let passed_over = match self.passed_over {
            0 => String::new(),
            others => format!(" and passed over {others} of other kinds"),
        };
        let errors = count(self.errors, "error");
        let warnings = count(self.warnings, "warning");
        let mut lines = vec![format!("Checked {}{passed_over}: {errors}, {warnings}.", count(self.checked, "object"))];
        if !self.cluster_only.is_empty() {
            lines.push("Only a cluster can judge:".to_owned());
        }
        lines.extend(self.cluster_only.iter().map(|what| format!("  - {what}")));
        lines.join("\n") + "\n"
    }
}

impl Placed {
    /// Returns the message, after the field's path if there is one.
    pub fn title(&self) -> String {
        let Diagnostic { field, message, .. } = &self.diagnostic;
        field.as_ref().map_or_else(|| message.clone(), |field| format!("{}: {message}", clip(field, 400)))
    }

    fn render(&self, renderer: &Renderer) -> String {
        let Diagnostic { severity, object, .. } = &self.diagnostic;
        let level = if *severity == Severity::Error { Level::ERROR } else { Level::WARNING };
        let mark = AnnotationKind::Primary.span(self.excerpt.mark.clone());
        let mark = mark.label(object.as_ref().map(|object| format!("in {object}")));
        let snippet = Snippet::source(&self.excerpt.text).line_start(self.line).path(&self.file).annotation(mark);
        let text = renderer.render(&[level.primary_title(self.title()).element(snippet)]);
        // The renderer counts the column in what it shows, which is wrong once the line is cut or masked.
        let shown = self.excerpt.text[..self.excerpt.mark.start].chars().count() + 1;
        let place = |column: usize| format!("{}:{}:{column}", self.file, self.line);
        text.replacen(&place(shown), &place(self.column), 1)
    }
}
