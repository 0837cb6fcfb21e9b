//! Whether a finding refuses, warns or is silenced.

use std::collections::BTreeSet;

use super::{Code, Severity};
use crate::{Cause, Path, Problem, Problems, ResolvedComponent, api::Stored, labels, wording::nearest};

/// The annotation on a Template, Component or VersionSet that lists the codes of the warnings to silence, separated by
/// commas.
pub(crate) const ALLOW: &str = "stackgate.dev/allow";

/// What an object, its Template and its namespace say about the checks.
#[derive(Debug, Default)]
pub struct Policy {
    allowed: BTreeSet<String>,
    /// Whether the namespace has the label `stackgate.dev/admission: strict`.
    is_strict: bool,
    /// Whether the object has the annotation `stackgate.dev/admission: warn`.
    is_relaxed: bool,
}

impl Policy {
    /// The policy for a cluster-scoped object.
    pub(super) fn of(object: &impl Stored) -> Self {
        let allowed = allowed_by(object).map(str::to_owned).collect();
        Self { allowed, is_strict: false, is_relaxed: object.annotation(labels::ADMISSION) == Some("warn") }
    }

    pub fn of_component(resolved: &ResolvedComponent<'_>) -> Self {
        let namespace = resolved.observed.namespace(&resolved.id.namespace);
        // The Stack's labels may not have reached the namespace yet.
        let from_stack = resolved.stack.iter().map(|stack| &stack.spec.namespace_labels);
        let mut all_labels = namespace.iter().map(|namespace| &namespace.labels).chain(from_stack);
        let is_strict = all_labels.any(|all| all.get(labels::ADMISSION).is_some_and(|value| value == "strict"));

        let mut policy = Self { is_strict, ..Self::of(resolved.component) };
        if is_strict {
            policy.allowed.clear();
        }
        if let Some(newest) = resolved.observed.template(&resolved.component.spec.template) {
            policy.allowed.extend(allowed_by(&newest.template).map(str::to_owned));
        }
        policy
    }

    pub(super) fn is_strict(&self) -> bool {
        self.is_strict
    }

    /// Whether this is a warning whose code is allowed.
    pub fn silences(&self, problem: &Problem) -> bool {
        !problem.cause.refuses() && problem.code.is_some_and(|code| self.allowed.contains(code))
    }

    /// Decides whether a finding refuses or warns under this policy. Returns `None` if it is silenced. Only a new
    /// finding can refuse.
    pub(super) fn apply(&self, code: Code, mut problem: Problem, is_new: bool) -> Option<Problem> {
        let severity = code.severity();
        let is_error = matches!(severity, Severity::Error | Severity::Predicted);
        if !is_error && self.allowed.contains(code.as_str()) {
            return None;
        }
        let refuses = is_new && !self.is_relaxed && (is_error || (self.is_strict && severity == Severity::Slip));
        if refuses && !is_error {
            problem.message += " (This namespace is strict: only the Template's stackgate.dev/allow lets it through.)";
        }
        problem.cause = if refuses { Cause::Invalid } else { Cause::Notice };
        Some(problem.with_code(code.as_str()))
    }
}

fn allowed_by(object: &impl Stored) -> impl Iterator<Item = &str> {
    object.annotation(ALLOW).unwrap_or_default().split(',').map(str::trim).filter(|code| !code.is_empty())
}

/// Warns of each code in the annotation that is a typo for a real one. Other unknown codes may belong to a later
/// version of Stackgate.
pub(super) fn check_allowed(object: &impl Stored, problems: &mut Problems) {
    let codes = || Code::ALL.iter().map(|code| code.as_str());
    for typed in allowed_by(object).take(Code::ALL.len()) {
        if let Some(likely) = nearest(typed, codes())
            && likely != typed
        {
            let message = format!("no check has the code {typed:?}; did you mean {likely:?}?");
            let problem = Problem::new(Cause::Notice, Path::new("metadata.annotations").field(ALLOW), message);
            problems.push(problem.with_code(Code::AllowUnknown.as_str()));
        }
    }
}

/// Returns true if an earlier version of the object had this fault too. That needs the same code, and either the same
/// field or the same message.
pub(super) fn was_there(earlier: &[Fault], fault: &Fault) -> bool {
    earlier.iter().any(|old| old.code == fault.code && (old.field == fault.field || old.message == fault.message))
}

/// A finding that has been traced to the field that it comes from.
#[derive(Debug)]
pub(super) struct Fault {
    pub code: Code,
    /// The field at fault. It is the Component's if `inputs` is `None`, and otherwise the Template's.
    pub field: Path,
    pub message: String,
    /// The inputs of the Template's fields that the fault depends on.
    pub inputs: Option<Vec<Vec<String>>>,
}
