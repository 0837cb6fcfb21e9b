//! What is wrong with an object, where, and what would be right.

use std::fmt;

use smol_str::SmolStr;

/// A field's place in an object, written as the API server writes it: `spec.storage[0].size`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Path(Vec<Step>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Step {
    /// A field name. Most paths are built for a problem that never occurs, so short names avoid an allocation.
    Field(SmolStr),
    Index(usize),
}

impl Path {
    /// A path of fixed field names, such as `spec.runtime.port`.
    pub fn new(dotted: &str) -> Self {
        Self(dotted.split('.').map(|name| Step::Field(name.into())).collect())
    }

    /// Adds a field or a map's key, which may hold dots.
    pub fn field(&self, name: &str) -> Self {
        self.then(Step::Field(name.into()))
    }

    pub fn index(&self, index: usize) -> Self {
        self.then(Step::Index(index))
    }

    pub fn join(&self, rest: &Self) -> Self {
        self.0.iter().chain(&rest.0).cloned().collect()
    }

    pub fn steps(&self) -> &[Step] {
        &self.0
    }

    pub fn starts_with(&self, prefix: &Self) -> bool {
        self.0.starts_with(&prefix.0)
    }

    fn then(&self, step: Step) -> Self {
        self.0.iter().cloned().chain([step]).collect()
    }
}

impl FromIterator<Step> for Path {
    fn from_iter<I: IntoIterator<Item = Step>>(steps: I) -> Self {
        Self(steps.into_iter().collect())
    }
}

impl From<&str> for Path {
    fn from(dotted: &str) -> Self {
        Self::new(dotted)
    }
}

impl From<&Path> for Path {
    fn from(path: &Path) -> Self {
        path.clone()
    }
}

impl From<&serde_path_to_error::Path> for Path {
    fn from(path: &serde_path_to_error::Path) -> Self {
        use serde_path_to_error::Segment;
        let step = |segment: &Segment| match segment {
            Segment::Seq { index } => Some(Step::Index(*index)),
            Segment::Map { key } => Some(Step::Field(key.as_str().into())),
            Segment::Enum { .. } | Segment::Unknown => None,
        };
        path.iter().filter_map(step).collect()
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, step) in self.0.iter().enumerate() {
            match step {
                Step::Field(name) if position == 0 => write!(f, "{}", name.escape_debug())?,
                Step::Field(name) => write!(f, ".{}", name.escape_debug())?,
                Step::Index(index) => write!(f, "[{index}]")?,
            }
        }
        Ok(())
    }
}

/// The kind of a problem. It decides whether admission refuses, and which reason a status shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Cause {
    /// A wrong value.
    Invalid,
    /// A variable or config key that is unknown or missing.
    Unmatched,
    /// An immutable value would change.
    Immutable,
    /// A rule that protects data is broken.
    Storage,
    /// The requester, or the namespace, is not allowed this.
    Forbidden,
    /// A child's name belongs to someone else.
    Conflict,
    /// A key that retained data depends on has vanished.
    KeyLost,
    /// The Template may simply not have been applied yet.
    TemplateNotFound,
    /// A dependency or VersionSet may simply not have been applied yet.
    Waiting,
    /// The edit is allowed, but may affect existing volumes or keys in a way that its author does not intend.
    Risk,
    /// A warning that blocks neither admission nor planning.
    Notice,
    /// A version or variable is missing, and the Stack that would give it may simply not have been applied yet.
    StackNotFound,
}

impl Cause {
    /// Whether admission refuses. The other causes are warnings there.
    pub fn refuses(self) -> bool {
        match self {
            Self::Invalid | Self::Unmatched | Self::Immutable | Self::Storage | Self::Forbidden | Self::Conflict => {
                true
            }
            Self::KeyLost
            | Self::TemplateNotFound
            | Self::StackNotFound
            | Self::Waiting
            | Self::Risk
            | Self::Notice => false,
        }
    }

    /// Whether it stands in the way of a plan.
    fn is_obstacle(self) -> bool {
        !matches!(self, Self::Risk | Self::Notice)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Problem {
    pub path: Path,
    /// What is wrong and what would be right. Never holds a config value or a Secret's content.
    pub message: String,
    pub cause: Cause,
    /// The code of the check that found it, which the message then ends with.
    pub code: Option<&'static str>,
}

impl Problem {
    pub fn new(cause: Cause, path: impl Into<Path>, message: impl Into<String>) -> Self {
        Self { path: path.into(), message: message.into(), cause, code: None }
    }

    #[must_use]
    pub fn with_code(self, code: &'static str) -> Self {
        Self { message: format!("{} [{code}]", self.message), code: Some(code), ..self }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.path, self.message)
    }
}

/// Problems in the order they were found, each once.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Problems(Vec<Problem>);

impl Problems {
    /// At most this many problems of one cause are kept. That bounds the size of a response, and the
    /// search for duplicates.
    pub(crate) const MOST_OF_A_CAUSE: usize = 100;

    pub fn push(&mut self, problem: Problem) {
        let alike = self.0.iter().filter(|known| known.cause == problem.cause).count();
        if alike < Self::MOST_OF_A_CAUSE && !self.0.contains(&problem) {
            self.0.push(problem);
        }
    }

    pub fn add(&mut self, cause: Cause, path: impl Into<Path>, message: impl Into<String>) {
        self.push(Problem::new(cause, path, message));
    }

    pub fn invalid(&mut self, path: impl Into<Path>, message: impl Into<String>) {
        self.add(Cause::Invalid, path, message);
    }

    pub fn notice(&mut self, path: impl Into<Path>, message: impl Into<String>) {
        self.add(Cause::Notice, path, message);
    }

    /// Records the failure of a check such as those in [`crate::syntax`], and gives its value otherwise.
    pub fn check<T>(&mut self, path: impl Into<Path>, result: Result<T, String>) -> Option<T> {
        result.map_err(|message| self.invalid(path, message)).ok()
    }

    pub fn iter(&self) -> std::slice::Iter<'_, Problem> {
        self.0.iter()
    }

    pub fn contains(&self, problem: &Problem) -> bool {
        self.0.contains(problem)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn refusals(&self) -> impl Iterator<Item = &Problem> {
        self.iter().filter(|problem| problem.cause.refuses())
    }

    pub fn warnings(&self) -> impl Iterator<Item = &Problem> {
        self.iter().filter(|problem| !problem.cause.refuses())
    }

    pub fn refuses(&self) -> bool {
        self.refusals().next().is_some()
    }

    /// All but risks and notices: what stands in the way of a plan.
    pub fn obstacles(&self) -> impl Iterator<Item = &Problem> {
        self.iter().filter(|problem| problem.cause.is_obstacle())
    }
}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.iter().map(Problem::to_string).collect::<Vec<_>>().join("; "))
    }
}

impl std::error::Error for Problems {}

impl From<Problem> for Problems {
    fn from(problem: Problem) -> Self {
        Self(vec![problem])
    }
}

impl Extend<Problem> for Problems {
    fn extend<I: IntoIterator<Item = Problem>>(&mut self, problems: I) {
        for problem in problems {
            self.push(problem);
        }
    }
}

impl FromIterator<Problem> for Problems {
    fn from_iter<I: IntoIterator<Item = Problem>>(problems: I) -> Self {
        let mut all = Self::default();
        all.extend(problems);
        all
    }
}

impl IntoIterator for Problems {
    type Item = Problem;
    type IntoIter = std::vec::IntoIter<Problem>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl<'a> IntoIterator for &'a Problems {
    type Item = &'a Problem;
    type IntoIter = std::slice::Iter<'a, Problem>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}
